//! The requests of JavaScript's `fetch`, axios and the openai package. Only literals, and variables
//! that are made of them and never changed, have a known value.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::escape;
use serde_json::{Map, Value, json};

use super::Problem;
use super::python::{binary, pairs, shown, unescape, unknown};
use super::request::{Body, Loop, Request, Step};

const MAX_DEPTH: usize = 60;
const MAX_COPIED_BYTES: usize = 64 << 20;
const SDK_ROUTES: [&str; 4] = ["chat.completions", "completions", "embeddings", "responses"];

/// A comment, a string, a dotted name or a number, or a mark.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let strings = r#""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\]|\\.)*`"#;
    Regex::new(&format!(r"(?s)//[^\n]*|/\*.*?\*/|{strings}|\.\.\.|[\w$.]+|[-+=!<>]=+|=>|\S"))
        .expect("valid")
});

/// `source` starts at the paste's line `first_line`.
pub fn steps(source: &str, first_line: usize, problems: &mut Vec<Problem>) -> Vec<Step> {
    let (mut line, mut done, mut tokens) = (first_line, 0, Vec::new());
    for token in TOKEN.find_iter(source) {
        line += source[done..token.start()].matches('\n').count();
        done = token.start();
        if !["//", "/*"].iter().any(|it| token.as_str().starts_with(it)) {
            tokens.push((token.as_str(), line));
        }
    }
    let mut script = Script {
        tokens,
        problems,
        names: HashMap::new(),
        steps: Vec::new(),
        at: 0,
        depth: 0,
        copied: 0,
        in_loop: None,
    };
    while script.at < script.tokens.len() {
        script.skip_to(&[]);
        script.at += 1;
    }
    script.steps
}

struct Script<'a> {
    tokens: Vec<(&'a str, usize)>,
    problems: &'a mut Vec<Problem>,
    names: HashMap<&'a str, Value>,
    steps: Vec<Step>,
    at: usize,
    depth: usize,
    copied: usize,
    in_loop: Option<Loop>,
}

impl<'a> Script<'a> {
    fn peek(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.at + ahead).map_or("", |(token, _)| token)
    }

    fn line(&self) -> usize {
        self.tokens.get(self.at).map_or(0, |(_, line)| *line)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek(0) == token;
        self.at += usize::from(found);
        found
    }

    /// Follows statements up to one of `ends`, or to a closing bracket.
    fn skip_to(&mut self, ends: &[&str]) {
        while !["", ")", "]", "}"].contains(&self.peek(0)) && !ends.contains(&self.peek(0)) {
            let (token, line) = (self.peek(0), self.line());
            if ["const", "let", "var"].contains(&token) && self.peek(2) == "=" {
                let name = self.peek(1);
                self.at += 3;
                let value = self.sum();
                self.names.insert(name, if self.is_changed(name) { unknown() } else { value });
            } else if ["for", "while", "function"].contains(&token) {
                let (outer, name) = (self.in_loop, self.peek(1));
                let calls = self.tokens.iter().filter(|(it, _)| *it == name).count();
                if token != "function" || calls > 2 || self.has_loop() {
                    self.in_loop = Some(Loop { line, is_concurrent: self.has("Promise.all") });
                }
                self.at += 1;
                self.nested(|script| script.skip_to(&["{", ";"]));
                self.operand();
                self.in_loop = outer;
            } else {
                self.operand();
            }
        }
    }

    fn has(&self, end: &str) -> bool {
        self.tokens.iter().any(|(it, _)| it.ends_with(end))
    }

    fn has_loop(&self) -> bool {
        [".map", ".forEach", "Array.from", "setInterval", "Promise.all"]
            .iter()
            .any(|it| self.has(it))
            || self.tokens.windows(2).any(|it| it[0].0 == "for" && it[1].0 == "(")
    }

    fn is_changed(&self, name: &str) -> bool {
        let changes =
            self.tokens.windows(2).filter(|pair| match (pair[0].0.strip_prefix(name), pair[1].0) {
                (Some(""), next) => ["=", "+=", "-=", "["].contains(&next),
                (Some(rest), next) if rest.starts_with('.') => {
                    ["=", "+="].contains(&next)
                        || [".push", ".unshift", ".pop", ".shift", ".splice"]
                            .iter()
                            .any(|it| rest.ends_with(it))
                }
                _ => false,
            });
        changes.count() > 1
    }

    fn nested<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth > MAX_DEPTH {
            let error =
                InputError::new("this is nested too deeply").hint("write the request as curl");
            self.problems.push((self.line(), error));
            self.at = self.tokens.len();
            return T::default();
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Any other operator makes the value unknown.
    fn sum(&mut self) -> Value {
        let mut value = self.operand();
        while self.eat("+") {
            let right = self.operand();
            value = match value.is_string() || right.is_string() {
                true => (shown(&value) + &shown(&right)).into(),
                false => binary(value, "+", right),
            };
        }
        let goes_on =
            self.peek(0).starts_with(['*', '/', '-', '?', '|', '&', '%', '[', '<', '>', '=']);
        if goes_on { unknown() } else { value }
    }

    /// The values between commas, up to a closing bracket. In an object each has a name.
    fn items(&mut self, is_object: bool) -> Option<Vec<(String, Value)>> {
        let mut items = Some(Vec::new());
        while !["", ")", "]", "}"].contains(&self.peek(0)) {
            let (is_spread, name) = (self.eat("..."), self.peek(0));
            if ["const", "let", "var", "for", "while", "function"].contains(&name)
                && self.peek(1) != ":"
            {
                self.skip_to(&[]);
                items = None;
                break;
            }
            self.at += if is_object && self.peek(1) == ":" { 2 } else { 0 };
            let mut value = self.sum();
            if ![",", ")", "]", "}"].contains(&self.peek(0)) {
                self.skip_to(&[","]);
                value = unknown();
            }
            match (items.as_mut(), is_spread, value) {
                (Some(all), true, Value::Object(fields)) => all.extend(fields),
                (Some(all), true, Value::Array(more)) => {
                    all.extend(more.into_iter().map(|it| (String::new(), it)))
                }
                (Some(all), false, value) => {
                    all.push((escape(name.trim_matches(['"', '\''])), value))
                }
                _ => items = None,
            }
            self.eat(",");
        }
        self.at += 1;
        items
    }

    fn list(&mut self) -> Option<Vec<Value>> {
        Some(self.nested(|script| script.items(false))?.into_iter().map(|(_, it)| it).collect())
    }

    fn operand(&mut self) -> Value {
        let (token, line) = (self.peek(0), self.line());
        if ["", ")", "]", "}"].contains(&token) {
            return unknown();
        }
        self.at += 1;
        let mut value = match token {
            "await" | "new" | "async" => self.nested(Self::operand),
            "-" => format!("-{}", self.nested(Self::operand)).parse().unwrap_or_else(|_| unknown()),
            "{" => self
                .nested(|script| script.items(true))
                .map_or_else(unknown, |all| Map::from_iter(all).into()),
            "[" => self.list().map_or_else(unknown, Value::from),
            "(" => self
                .list()
                .filter(|all| all.len() == 1)
                .map_or_else(unknown, |mut all| all.remove(0)),
            "=>" => {
                let outer = self.in_loop;
                let around = Loop { line, is_concurrent: self.has("Promise.all") };
                self.in_loop = outer.or(self.has_loop().then_some(around));
                self.nested(Self::sum);
                self.in_loop = outer;
                unknown()
            }
            _ if token.len() > 1 && token.starts_with(['"', '\'', '`']) => self.string(token),
            _ if token.starts_with(|c: char| c.is_alphabetic() || c == '.') && self.eat("(") => {
                let given = self.list();
                self.call(token, given, line)
            }
            _ => token.parse().unwrap_or_else(|_| self.variable(token)),
        };
        while self.peek(0).starts_with('.') && self.peek(0) != "..." {
            let method = self.peek(0);
            self.at += 1;
            value = match (method, self.eat("(").then(|| self.list()).flatten().as_deref()) {
                (".repeat", Some([times])) => binary(value, "*", times.clone()),
                _ => unknown(),
            };
        }
        value
    }

    fn variable(&mut self, name: &str) -> Value {
        if let Some(name) = name.strip_prefix("process.env.") {
            return format!("{{{{ secret.{name} }}}}").into();
        }
        let mut parts = name.split('.');
        let whole = self.names.get(parts.next().unwrap_or_default());
        let value = parts
            .fold(whole, |value, key| value?.get(key))
            .map(Value::to_string)
            .unwrap_or_default();
        self.copied += value.len();
        // Parsing refuses what is nested too deeply to handle.
        value.parse().ok().filter(|_| self.copied < MAX_COPIED_BYTES).unwrap_or_else(unknown)
    }

    fn string(&mut self, token: &str) -> Value {
        let literal = |text: &str| {
            shown(
                &unescape(&text.replace("\\`", "`").replace("\\/", "/"))
                    .map_or_else(unknown, |it| escape(&it).into()),
            )
        };
        let inside = &token[1..token.len() - 1];
        if !token.starts_with('`') {
            return literal(inside).into();
        }
        let mut pieces = inside.split("${");
        let mut text = literal(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
            text += &(shown(&self.variable(name.trim())) + &literal(rest));
        }
        text.into()
    }

    fn call(&mut self, name: &str, given: Option<Vec<Value>>, line: usize) -> Value {
        let route = SDK_ROUTES.iter().find(|it| name.ends_with(&format!(".{it}.create")));
        let given = given.unwrap_or_else(|| vec![unknown(), unknown()]);
        let [first, second, third] = [0, 1, 2].map(|at| given.get(at).cloned().unwrap_or_default());
        let json = |body: Value| Value::from(body.to_string());
        let (url, options) = match (name, route) {
            ("JSON.stringify", _) => return json(first),
            ("OpenAI" | "Headers", _) => return first,
            ("fetch", _) => (first, second),
            ("axios.post", _) => (
                first,
                json!({"method": "POST", "body": json(second), "headers": third["headers"]}),
            ),
            ("axios.get", _) => (first, second),
            (_, Some(route)) => {
                let key = self
                    .variable(&format!("{}.apiKey", name.split('.').next().unwrap_or_default()));
                let headers = (key != unknown())
                    .then(|| json!({"Authorization": format!("Bearer {}", shown(&key))}));
                (
                    format!("/v1/{}", route.replace('.', "/")).into(),
                    json!({"body": json(first), "headers": headers}),
                )
            }
            _ => {
                let text = name.strip_suffix(".repeat").map(|owner| self.variable(owner));
                return text.map_or_else(unknown, |text| binary(text, "*", first));
            }
        };
        if !options.is_null() && !options.is_object() {
            let error = InputError::new("the arguments of this call can't be read");
            self.problems.push((line, error.hint("write them out")));
            return unknown();
        }
        let text = |key: &str| Some(&options[key]).filter(|it| !it.is_null()).map(shown);
        self.steps.push(Step::Send(vec![Request {
            line,
            method: text("method"),
            url: shown(&url),
            headers: pairs(options.get("headers")),
            body: text("body").map(Body::Text),
            in_loop: self.in_loop,
            ..Request::default()
        }]));
        unknown()
    }
}
