//! The values of Python's expressions, as JSON whose strings are template text.

use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use reprolab_core::scenario::Values;
use reprolab_core::scenario::template::{escape, names_in};
use serde_json::{Map, Value, json};
use tree_sitter::Node;

use super::flow::is_left_running;
use super::text::unescape;
use super::{Arguments, Script, children};
use crate::replies;
use crate::shell::UNREAD;

const MAX_TEXT_BYTES: usize = 8 << 20;
const MAX_RANGE: usize = 200_000;
/// The key of a value that stands for an open file, or for its bytes.
pub const FILE: &str = "{{ unread }} file";

pub fn unknown() -> Value {
    UNREAD.into()
}

pub fn binary(left: Value, operator: &str, right: Value) -> Value {
    let fits =
        |text: &str, times: u64| (text.len() as u64).saturating_mul(times) <= MAX_TEXT_BYTES as u64;
    let numbers = left.as_i64().zip(right.as_i64());
    match (left, operator, right) {
        (Value::String(a), "+", Value::String(b)) => (a + &b).into(),
        (Value::Array(a), "+", Value::Array(b)) => [a, b].concat().into(),
        (Value::Object(a), "|", Value::Object(b)) => a.into_iter().chain(b).collect(),
        (Value::String(text), "*", times) | (times, "*", Value::String(text)) => {
            let times = times.as_u64().filter(|times| fits(&text, *times));
            times.map_or_else(unknown, |times| text.repeat(times as usize).into())
        }
        (Value::Array(items), "*", times) => {
            match times.as_u64().filter(|times| fits(&json!(items).to_string(), *times)) {
                Some(times) => (0..times).flat_map(|_| items.clone()).collect(),
                None => unknown(),
            }
        }
        _ => {
            let number = numbers.and_then(|(a, b)| match operator {
                "+" => a.checked_add(b),
                "-" => a.checked_sub(b),
                "*" => a.checked_mul(b),
                "//" if b > 0 => a.checked_div_euclid(b),
                "%" if b > 0 => a.checked_rem_euclid(b),
                "**" => a.checked_pow(b.try_into().ok()?),
                _ => None,
            });
            number.map_or_else(unknown, Value::from)
        }
    }
}

fn is_known(value: &Value) -> bool {
    names_in(value).is_empty()
}

pub fn truth(value: &Value) -> Option<bool> {
    let falsy = [json!(null), json!(false), json!(0), json!(0.0), json!(""), json!([]), json!({})];
    (!value.is_string() || is_known(value)).then(|| !falsy.contains(value))
}

fn compare(left: &Value, operator: &str, right: &Value) -> Option<bool> {
    let order = left.as_f64().zip(right.as_f64()).and_then(|(a, b)| a.partial_cmp(&b));
    let is_equal = order.map_or(left == right, |it| it.is_eq());
    match operator {
        _ if !is_known(left) || !is_known(right) => None,
        "==" | "is" => Some(is_equal),
        "!=" | "is not" => Some(!is_equal),
        "<" => Some(order?.is_lt()),
        "<=" => Some(order?.is_le()),
        ">" => Some(order?.is_gt()),
        ">=" => Some(order?.is_ge()),
        _ => None,
    }
}

fn range(given: &[Value]) -> Option<Value> {
    let (start, end, step) = match given.iter().map(Value::as_i64).collect::<Option<Vec<_>>>()?[..]
    {
        [end] => (0, end, 1),
        [start, end] => (start, end, 1),
        [start, end, step] if step > 0 => (start, end, step as usize),
        _ => return None,
    };
    let numbers = Vec::from_iter((start..end).step_by(step).take(MAX_RANGE + 1));
    (numbers.len() <= MAX_RANGE).then(|| numbers.into())
}

/// `str.format`, for fields that have no format of their own.
fn formatted(text: &str, positional: &[Value], named: &Map<String, Value>) -> String {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([^{}]*)\}").expect("valid"));
    let (mut next, mut room) = (positional.iter(), MAX_TEXT_BYTES);
    let field = |found: &Captures| {
        let value = match found[1].parse::<usize>() {
            _ if found[1].is_empty() => next.next(),
            Ok(at) => positional.get(at),
            Err(_) => named.get(&found[1]),
        };
        let text = value.filter(|_| room > 0).map_or(UNREAD.into(), shown);
        room = room.saturating_sub(text.len());
        text
    };
    FIELD.replace_all(text, field).into_owned()
}

/// As an f-string shows it.
pub fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => UNREAD.into(),
    }
}

impl<'a> Script<'a> {
    pub(super) fn expression(&mut self, node: Node<'a>) -> Value {
        let text = self.text(node);
        match node.kind() {
            _ if node.has_error()
                && !["module", "block", "expression_statement", "call", "ERROR"]
                    .contains(&node.kind()) =>
            {
                self.visit_all(node)
            }
            "true" | "false" => (text == "True").into(),
            "none" => Value::Null,
            "integer" => {
                text.replace('_', "").parse::<u64>().map_or_else(|_| unknown(), Value::from)
            }
            "float" => text
                .replace('_', "")
                .parse::<f64>()
                .ok()
                .filter(|it| it.is_finite())
                .map_or_else(unknown, Value::from),
            "unary_operator" if text.starts_with('-') => match self.visit_field(node, "argument") {
                number if number.is_f64() => json!(number.as_f64().map(|it| -it)),
                number => binary(0.into(), "-", number),
            },
            "string" => self.string(node).unwrap_or(UNREAD.into()).into(),
            "concatenated_string" => children(node)
                .into_iter()
                .map(|part| shown(&self.visit(part)))
                .collect::<String>()
                .into(),
            "list" | "tuple" | "expression_list" => self.items(node),
            "dictionary" => self.fields(node).map_or_else(unknown, Value::from),
            "identifier" | "attribute" if self.names.contains_key(text) => {
                let value = self.names[text].clone();
                let written = value.to_string();
                self.work += written.len();
                // Parsing refuses what is nested too deeply to handle.
                serde_json::from_str(&written).unwrap_or_else(|_| unknown())
            }
            "attribute" => {
                let whole = self.visit_field(node, "object");
                let name = self.field(node, "attribute");
                // These belong to the library's object, and not to the reply's JSON.
                let is_of_library =
                    ["status_code", "status", "ok", "headers", "output_text", "elapsed"]
                        .contains(&name)
                        || (["text", "content"].contains(&name)
                            && whole.as_str().is_some_and(|it| it.ends_with("$ }}")));
                replies::part(&whole, &name.into())
                    .filter(|_| !is_of_library)
                    .unwrap_or_else(unknown)
            }
            "not_operator" => {
                truth(&self.visit_field(node, "argument")).map_or_else(unknown, |it| (!it).into())
            }
            "boolean_operator" => {
                let left = self.visit_field(node, "left");
                match truth(&left) {
                    Some(holds) if holds == (self.field(node, "operator") == "or") => left,
                    known => Some(self.visit_field(node, "right"))
                        .filter(|_| known.is_some())
                        .unwrap_or_else(unknown),
                }
            }
            "comparison_operator" => {
                let [left, right] = children(node)[..] else { return self.visit_all(node) };
                let operator = self.source[left.end_byte()..right.start_byte()].trim();
                compare(&self.visit(left), operator, &self.visit(right))
                    .map_or_else(unknown, Value::from)
            }
            "parenthesized_expression" | "await" => {
                children(node).first().map_or_else(unknown, |inner| self.visit(*inner))
            }
            "binary_operator" => {
                let (left, right) =
                    (self.visit_field(node, "left"), self.visit_field(node, "right"));
                binary(left, self.field(node, "operator"), right)
            }
            "subscript" => {
                let (whole, key) =
                    (self.visit_field(node, "value"), self.visit_field(node, "subscript"));
                if let Some(part) = replies::part(&whole, &key) {
                    return part;
                }
                match key.as_str() {
                    Some(name) if self.field(node, "value") == "os.environ" => {
                        format!("{{{{ secret.{name} }}}}").into()
                    }
                    Some(key) => whole.get(key).cloned().unwrap_or_else(unknown),
                    None => key
                        .as_u64()
                        .and_then(|index| whole.get(index as usize))
                        .cloned()
                        .unwrap_or_else(unknown),
                }
            }
            "call" => self.call(node),
            _ => self.visit_all(node),
        }
    }

    fn string(&mut self, node: Node<'a>) -> Option<String> {
        let prefix = self.text(node).split(['"', '\'']).next()?.to_lowercase();
        let mut text = String::new();
        for part in children(node) {
            match part.kind() {
                "string_content" => {
                    let mut written = self.text(part).to_owned();
                    if prefix.contains('f') {
                        written = written.replace("{{", "{").replace("}}", "}");
                    }
                    text +=
                        &escape(&if prefix.contains('r') { written } else { unescape(&written)? });
                }
                "interpolation"
                    if children(part).len() == 1 && !self.text(part).ends_with("=}") =>
                {
                    text += &shown(&self.visit_field(part, "expression"))
                }
                "interpolation" => return None,
                _ => {}
            }
        }
        Some(text)
    }

    fn items(&mut self, node: Node<'a>) -> Value {
        let mut items = Vec::new();
        for child in children(node) {
            match children(child)
                .first()
                .filter(|_| child.kind() == "list_splat")
                .map(|it| self.visit(*it))
            {
                Some(Value::Array(more)) => items.extend(more),
                Some(_) => return unknown(),
                None => items.push(self.visit(child)),
            }
        }
        items.into()
    }

    fn fields(&mut self, node: Node<'a>) -> Option<Map<String, Value>> {
        let mut fields = Map::new();
        for child in children(node) {
            if child.kind() == "pair" {
                let key = shown(&self.visit_field(child, "key"));
                fields.insert(key, self.visit_field(child, "value"));
            } else {
                fields.extend(self.visit(*children(child).first()?).as_object()?.clone());
            }
        }
        Some(fields)
    }

    fn pasted_file(&mut self, file: &Value) -> Option<String> {
        let text = self.files.find(file[FILE].as_str()?, self.notes)?;
        self.work += text.len();
        Some(text.clone())
    }

    fn call(&mut self, node: Node<'a>) -> Value {
        let Some(function) = node.child_by_field_name("function") else { return unknown() };
        let (name, owner) = (self.text(function), function.child_by_field_name("object"));
        let (of_owner, method) = (
            owner.map_or_else(unknown, |owner| self.visit(owner)),
            self.field(function, "attribute"),
        );
        let given = self.arguments(node);
        if let Some((name, function)) = self.function(name) {
            let run = |script: &mut Self| script.run_function(name, function, Some(given));
            let is_task =
                self.text(function).starts_with("async") && is_left_running(node, self.source);
            return if is_task { self.as_task(run) } else { run(self) };
        } else if let Some(value) =
            self.start_tasks(node, name, &given).or_else(|| self.call_client(node, name, &given))
        {
            return value;
        }
        let waits = ["gather", "wait", "as_completed", "result"]
            .contains(&name.rsplit('.').next().unwrap_or(name));
        if waits || (method == "join" && given.positional.is_empty()) {
            self.schedule.join();
        }
        let Arguments { positional, named, has_unknown } = given;
        match (name, method, of_owner, &positional[..]) {
            _ if has_unknown => unknown(),
            ("time.sleep" | "asyncio.sleep" | "sleep", .., [seconds]) => {
                let seconds = seconds.as_f64().filter(|it| (0.001..1e6).contains(it));
                seconds.into_iter().for_each(|it| self.schedule.sleep(Duration::from_secs_f64(it)));
                unknown()
            }
            ("range", .., given) => {
                let numbers = range(given);
                self.work += numbers.as_ref().and_then(Value::as_array).map_or(0, Vec::len) * 16;
                numbers.unwrap_or_else(unknown)
            }
            ("list" | "tuple" | "tqdm", .., [items @ Value::Array(_)]) => items.clone(),
            ("enumerate", .., [Value::Array(items), start @ ..]) => {
                let start = start.first().or(named.get("start")).cloned().unwrap_or(0.into());
                items
                    .iter()
                    .enumerate()
                    .map(|(at, it)| json!([binary(at.into(), "+", start.clone()), it]))
                    .collect()
            }
            ("zip", .., [Value::Array(a), Value::Array(b)]) => {
                a.iter().zip(b).map(|it| json!(it)).collect()
            }
            ("len", .., [Value::Array(items)]) => items.len().into(),
            ("str", .., [value]) => shown(value).into(),
            (_, "items", Value::Object(fields), []) => {
                fields.into_iter().map(|it| json!(it)).collect()
            }
            (_, "json" | "model_dump" | "to_dict" | "read", reply, [])
                if replies::part(&reply, &0.into()).is_some() =>
            {
                reply
            }
            ("json.load" | "json.loads", .., [reply])
                if reply.as_str().is_some_and(|it| it.ends_with("$ }}")) =>
            {
                reply.clone()
            }
            ("json.load", .., [file]) => {
                let text = self.pasted_file(file).map(|it| Values::default().fill(&it));
                let mut json = text.and_then(|it| it.parse().ok()).unwrap_or_default();
                reprolab_core::util::json::map_strings(&mut json, &mut |text| escape(text));
                if json.is_null() { unknown() } else { json }
            }
            ("dict", .., []) => named.into(),
            ("json.dumps", .., [value]) => value.to_string().into(),
            ("json.loads", .., [Value::String(text)]) => {
                serde_json::from_str(text).unwrap_or_else(|_| unknown())
            }
            ("os.getenv" | "os.environ.get", .., [_, default]) => default.clone(),
            ("os.getenv" | "os.environ.get", .., [Value::String(name)]) => {
                format!("{{{{ secret.{name} }}}}").into()
            }
            ("open" | "Path" | "pathlib.Path", .., [Value::String(file), ..]) => {
                json!({FILE: file})
            }
            ("base64.b64encode" | "b64encode", .., [bytes]) if bytes[FILE].is_string() => {
                format!("{{{{ base64:{} }}}}", shown(&bytes[FILE])).into()
            }
            (_, "read" | "read_bytes" | "read_text", file, []) if file[FILE].is_string() => {
                self.pasted_file(&file).map_or(file, Value::from)
            }
            (_, "decode" | "encode", Value::String(text), _) => text.into(),
            (_, "format", Value::String(text), given) if !text.contains("{{") => {
                formatted(&text, given, &named).into()
            }
            (_, "strip", Value::String(text), []) => text.trim().into(),
            (_, "copy", whole, []) => whole,
            (_, "join", Value::String(mark), [Value::Array(items)]) => {
                Vec::from_iter(items.iter().map(shown)).join(&mark).into()
            }
            (_, method, whole @ (Value::Array(_) | Value::Object(_)), given)
                if self.client_of(name).is_none()
                    && !["get", "keys", "items", "values"].contains(&method) =>
            {
                let changed = match (method, given) {
                    ("append", [item]) => binary(whole, "+", json!([item])),
                    ("extend", [items]) => binary(whole, "+", items.clone()),
                    ("update", [fields]) => binary(whole, "|", fields.clone()),
                    _ => unknown(),
                };
                owner.into_iter().for_each(|owner| self.assign(owner, changed.clone()));
                unknown()
            }
            _ => unknown(),
        }
    }
}
