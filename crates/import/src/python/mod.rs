//! The requests that a Python script would send. It is parsed, and never run.
//!
//! Statements are followed in order, and a value is known only if it is made of literals. What an
//! undecided branch or loop assigns is unknown, so no request gets a value that it may not have had.

mod clients;
mod flow;
mod schedule;
mod text;
mod values;

use std::collections::{HashMap, HashSet};

use reprolab_core::error::InputError;
use serde_json::Value;
use tree_sitter::{Node, Parser};

pub use self::clients::pairs;
use self::flow::Exit;
use self::schedule::Schedule;
pub use self::text::unescape;
pub use self::values::{binary, shown, unknown};
use super::files::Files;
use super::request::Step;
use super::{Notes, Problem};

const MAX_DEPTH: usize = 100;
const MAX_BYTES: usize = 4 << 20;
/// Of nodes that are visited, and of the bytes of values that are copied.
const MAX_WORK: usize = 64 << 20;

pub fn steps(
    source: &str,
    files: &Files,
    notes: &mut Notes,
    problems: &mut Vec<Problem>,
) -> Vec<Step> {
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
        files,
        names: HashMap::from([("__name__", "__main__".into())]),
        functions: Vec::new(),
        called: HashSet::new(),
        schedule: Schedule::default(),
        sent: 0,
        loop_line: None,
        exit: None,
        may_have_returned: false,
        is_uncertain: false,
        depth: 0,
        work: 0,
    };
    script.visit(tree.root_node());
    script.exit = None;
    script.schedule.join();
    for (name, function) in script.functions.clone() {
        if !script.called.contains(name) {
            script.uncertainly(|script| drop(script.run_function(name, function, None)));
        }
    }
    if script.work > MAX_WORK {
        let line = source.lines().position(|line| !line.trim().is_empty()).unwrap_or(0) + 1;
        let error = InputError::new("this script does too much to be followed");
        script
            .problems
            .push((line, error.hint("`reprolab record` writes down what any client sends")));
        return Vec::new();
    }
    script.schedule.steps
}

struct Script<'a> {
    source: &'a str,
    notes: &'a mut Notes,
    problems: &'a mut Vec<Problem>,
    names: HashMap<&'a str, Value>,
    functions: Vec<(&'a str, Node<'a>)>,
    called: HashSet<&'a str>,
    files: &'a Files,
    schedule: Schedule,
    sent: usize,
    /// Of the loop at hand, if its turns are not known.
    loop_line: Option<usize>,
    exit: Option<Exit>,
    may_have_returned: bool,
    /// The statement at hand may never run.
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

    /// Follows a statement, or gives an expression's value.
    fn visit(&mut self, node: Node<'a>) -> Value {
        self.work += 16;
        if self.depth > MAX_DEPTH || self.work > MAX_WORK || self.exit.is_some() {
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
            "if_statement" => self.if_statement(node),
            "for_statement" => self.for_statement(node)?,
            "while_statement" => self.while_statement(node)?,
            "list_comprehension" | "generator_expression" => {
                let parts = children(node);
                let (body, clauses) = parts.split_first()?;
                return Some(self.comprehension(*body, clauses).map_or_else(unknown, Value::from));
            }
            "with_statement" => {
                self.visit_all(node);
                if self.text(node).lines().next()?.contains("Pool") {
                    self.schedule.join();
                }
            }
            // It runs when it is handed to a thread. Else it may, or may not.
            "lambda" if self.is_handed_to_thread(node) => {}
            "except_clause" | "lambda" => {
                let returned = self.may_have_returned;
                self.uncertainly(|script| drop(script.visit_all(node)));
                // A request that raises an error fails the run, so what follows doesn't matter.
                self.may_have_returned = returned;
            }
            "conditional_expression" => {
                let [yes, condition, no] = children(node)[..] else { return None };
                match values::truth(&self.visit(condition)) {
                    Some(holds) => return Some(self.visit(if holds { yes } else { no })),
                    None => self.uncertainly(|script| drop([yes, no].map(|it| script.visit(it)))),
                }
            }
            "break_statement" => self.exit = Some(Exit::Break),
            "continue_statement" => self.exit = Some(Exit::Continue),
            "return_statement" => {
                let value = children(node).first().map_or(Value::Null, |it| self.visit(*it));
                self.exit = Some(Exit::Return(value));
            }
            "delete_statement" => {
                children(node).into_iter().for_each(|target| self.assign(target, unknown()))
            }
            _ => return None,
        }
        Some(unknown())
    }

    fn is_handed_to_thread(&self, lambda: Node) -> bool {
        let call = std::iter::successors(Some(lambda), Node::parent)
            .take(4)
            .find(|it| it.kind() == "call");
        let name = call.map_or("", |call| self.field(call, "function"));
        ["Thread", ".submit", ".map"].iter().any(|it| name.ends_with(it))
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
            _ => {
                let parts = children(target);
                let items = value.as_array().filter(|items| items.len() == parts.len());
                for (at, part) in parts.into_iter().enumerate() {
                    self.assign(part, items.map_or_else(unknown, |items| items[at].clone()));
                }
            }
        }
    }

    fn arguments(&mut self, call: Node<'a>) -> Arguments {
        let mut all = Arguments::default();
        let each = |list: Node<'a>| {
            if list.kind() == "argument_list" { children(list) } else { vec![list] }
        };
        for node in call.child_by_field_name("arguments").map(each).unwrap_or_default() {
            match node.kind() {
                "keyword_argument" => drop(
                    all.named
                        .insert(self.field(node, "name").into(), self.visit_field(node, "value")),
                ),
                "dictionary_splat" | "list_splat" => {
                    match children(node).first().map(|it| self.visit(*it)) {
                        Some(Value::Object(fields)) => all.named.extend(fields),
                        Some(Value::Array(items)) => all.positional.extend(items),
                        _ => all.has_unknown = true,
                    }
                }
                _ => all.positional.push(self.visit(node)),
            }
        }
        all
    }
}
