//! The requests that a Python script would send. It is parsed, and never run.
//!
//! Statements are followed in order, and a value is known only if it is made of literals. What a
//! branch or a loop assigns is unknown, so no request is written with a value that it may not have had.

mod clients;
mod text;
mod values;

use std::collections::{HashMap, HashSet};

use reprolab_core::error::InputError;
use serde_json::Value;
use tree_sitter::{Node, Parser};

use self::values::unknown;
use super::request::Request;
use super::{Notes, Problem};

const MAX_DEPTH: usize = 100;
const MAX_BYTES: usize = 4 << 20;
/// Of nodes that are visited, and of the bytes of values that are copied.
const MAX_WORK: usize = 64 << 20;

pub fn requests(source: &str, notes: &mut Notes, problems: &mut Vec<Problem>) -> Vec<Request> {
    if source.trim().is_empty() {
        return Vec::new();
    }
    let mut parser = Parser::new();
    let language = parser.set_language(&tree_sitter_python::LANGUAGE.into()).ok();
    let Some(tree) =
        language.filter(|()| source.len() <= MAX_BYTES).and_then(|()| parser.parse(source, None))
    else {
        problems
            .push((1, InputError::new("the script is past the limit of 4 MiB").hint("paste less")));
        return Vec::new();
    };
    let mut script = Script {
        source,
        notes,
        problems,
        names: HashMap::new(),
        functions: Vec::new(),
        called: HashSet::new(),
        requests: Vec::new(),
        is_uncertain: false,
        depth: 0,
        work: 0,
    };
    script.visit(tree.root_node());
    for (name, function) in script.functions.clone() {
        if !script.called.contains(name) {
            script.uncertainly(|script| drop(script.run_function(name, function, None)));
        }
    }
    if script.work > MAX_WORK || (script.requests.is_empty() && script.problems.is_empty()) {
        let line = source.lines().position(|line| !line.trim().is_empty()).unwrap_or(0) + 1;
        let error = InputError::new(
            "no request of openai, anthropic, requests or httpx was found in this Python",
        );
        script
            .problems
            .push((line, error.hint("`reprolab record` writes down what any client sends")));
        return Vec::new();
    }
    script.requests
}

struct Script<'a> {
    source: &'a str,
    notes: &'a mut Notes,
    problems: &'a mut Vec<Problem>,
    names: HashMap<&'a str, Value>,
    functions: Vec<(&'a str, Node<'a>)>,
    called: HashSet<&'a str>,
    requests: Vec<Request>,
    /// The statement at hand may run never, or many times.
    is_uncertain: bool,
    depth: usize,
    work: usize,
}

/// What a call is given.
#[derive(Default)]
struct Arguments {
    positional: Vec<Value>,
    named: serde_json::Map<String, Value>,
    /// `*args` or `**kwargs` that are not known.
    has_unknown: bool,
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn line_of(node: Node) -> usize {
    node.start_position().row + 1
}

impl<'a> Script<'a> {
    fn text(&self, node: Node) -> &'a str {
        &self.source[node.byte_range()]
    }

    fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.text(child))
    }

    fn visit_field(&mut self, node: Node<'a>, name: &str) -> Value {
        node.child_by_field_name(name).map_or_else(unknown, |child| self.visit(child))
    }

    fn uncertainly(&mut self, work: impl FnOnce(&mut Self)) {
        let (was, before) = (std::mem::replace(&mut self.is_uncertain, true), self.names.clone());
        self.work += before.values().map(|it| it.to_string().len()).sum::<usize>();
        work(self);
        self.is_uncertain = was;
        for (name, value) in &mut self.names {
            if before.get(name) != Some(value) {
                *value = unknown();
            }
        }
    }

    /// Follows a statement, or gives an expression's value.
    fn visit(&mut self, node: Node<'a>) -> Value {
        self.work += 16;
        if self.depth > MAX_DEPTH || self.work > MAX_WORK {
            return unknown();
        }
        self.depth += 1;
        let value = self.statement(node).unwrap_or_else(|| self.expression(node));
        self.depth -= 1;
        value
    }

    fn visit_all(&mut self, node: Node<'a>) -> Value {
        children(node).into_iter().for_each(|child| drop(self.visit(child)));
        unknown()
    }

    /// None for an expression.
    fn statement(&mut self, node: Node<'a>) -> Option<Value> {
        match node.kind() {
            "function_definition" => self.functions.push((self.field(node, "name"), node)),
            "assignment" => {
                let value = self.visit_field(node, "right");
                self.assign(node.child_by_field_name("left")?, value);
            }
            "augmented_assignment" => {
                let (left, right) =
                    (self.visit_field(node, "left"), self.visit_field(node, "right"));
                let operator = self.field(node, "operator").trim_end_matches('=');
                self.assign(
                    node.child_by_field_name("left")?,
                    values::binary(left, operator, right),
                );
            }
            "as_pattern" => {
                let value = self.visit(*children(node).first()?);
                self.names.insert(self.field(node, "alias"), value);
            }
            "if_statement" if self.field(node, "condition").contains("__name__") => {
                drop(self.visit_all(node))
            }
            "for_statement"
            | "list_comprehension"
            | "generator_expression"
            | "while_statement"
            | "if_statement"
            | "except_clause"
            | "lambda"
            | "conditional_expression" => {
                let clauses = children(node)
                    .into_iter()
                    .filter(|it| it.kind() == "for_in_clause")
                    .chain([node]);
                for target in
                    clauses.filter_map(|it| it.child_by_field_name("left")).collect::<Vec<_>>()
                {
                    self.assign(target, unknown());
                }
                // What is looped over is made once.
                let right = node.child_by_field_name("right");
                right.into_iter().for_each(|right| drop(self.visit(right)));
                for child in children(node).into_iter().filter(|child| Some(*child) != right) {
                    self.uncertainly(|script| drop(script.visit(child)));
                }
            }
            "delete_statement" => {
                children(node).into_iter().for_each(|target| self.assign(target, unknown()))
            }
            _ => return None,
        }
        Some(unknown())
    }

    fn assign(&mut self, target: Node<'a>, value: Value) {
        match (target.kind(), target.child_by_field_name("value")) {
            ("identifier" | "attribute", _) => drop(self.names.insert(self.text(target), value)),
            ("subscript", Some(owner)) => {
                let (mut whole, key) = (self.visit(owner), self.visit_field(target, "subscript"));
                match (whole.as_object_mut(), key.as_str()) {
                    (Some(fields), Some(key)) => drop(fields.insert(key.into(), value)),
                    _ => whole = unknown(),
                }
                self.assign(owner, whole);
            }
            _ => children(target).into_iter().for_each(|part| self.assign(part, unknown())),
        }
    }

    fn arguments(&mut self, call: Node<'a>) -> Arguments {
        let mut all = Arguments::default();
        for node in call.child_by_field_name("arguments").map(children).unwrap_or_default() {
            match node.kind() {
                "keyword_argument" => drop(
                    all.named
                        .insert(self.field(node, "name").into(), self.visit_field(node, "value")),
                ),
                "dictionary_splat" | "list_splat" => {
                    match children(node).first().map(|it| self.visit(*it)) {
                        Some(Value::Object(fields)) => all.named.extend(fields),
                        _ => all.has_unknown = true,
                    }
                }
                _ => all.positional.push(self.visit(node)),
            }
        }
        all
    }

    /// With no `given`, the script hands the function to something else, or never uses it.
    fn run_function(
        &mut self,
        name: &'a str,
        function: Node<'a>,
        given: Option<Arguments>,
    ) -> Value {
        self.called.insert(name);
        let is_known = given.as_ref().is_some_and(|it| !it.has_unknown);
        let Arguments { positional, mut named, .. } = given.unwrap_or_default();
        let (mut positional, mut shadowed) = (positional.into_iter(), Vec::new());
        for parameter in
            function.child_by_field_name("parameters").map(children).unwrap_or_default()
        {
            let name = self.text(parameter).split([':', '=']).next().unwrap_or_default().trim();
            let value = positional
                .next()
                .or_else(|| named.shift_remove(name))
                .unwrap_or_else(|| self.visit_field(parameter, "value"));
            let value = if is_known && !name.starts_with('*') { value } else { unknown() };
            let name = name.trim_start_matches('*');
            shadowed.push((name, self.names.insert(name, value)));
        }
        let mut returned = unknown();
        let body = function.child_by_field_name("body");
        let returns_once = body.is_some_and(|body| self.text(body).matches("return").count() == 1);
        for statement in body.map(children).unwrap_or_default() {
            match children(statement)
                .first()
                .filter(|_| statement.kind() == "return_statement" && returns_once)
            {
                Some(value) => returned = self.visit(*value),
                None => drop(self.visit(statement)),
            }
        }
        for (name, earlier) in shadowed {
            self.names.insert(name, earlier.unwrap_or_else(unknown));
        }
        returned
    }
}
