//! Loops, branches, functions and tasks.

use serde_json::{Value, json};
use tree_sitter::Node;

use super::values::{truth, unknown};
use super::{Arguments, Script, children, line_of};

const MAX_TURNS: usize = 1000;

/// Why the statements at hand are skipped.
#[derive(PartialEq)]
pub enum Exit {
    Continue,
    Break,
    Return(Value),
}

impl<'a> Script<'a> {
    /// For what may not run. All that it assigns is unknown afterwards.
    pub(super) fn uncertainly(&mut self, work: impl FnOnce(&mut Self)) {
        let (was, before) = (std::mem::replace(&mut self.is_uncertain, true), self.names.clone());
        self.work += before.values().map(|it| it.to_string().len()).sum::<usize>();
        work(self);
        self.is_uncertain = was;
        self.may_have_returned |= matches!(self.exit.take(), Some(Exit::Return(_)));
        for (name, value) in &mut self.names {
            if before.get(name) != Some(value) {
                *value = unknown();
            }
        }
    }

    /// For a loop whose turns are not known.
    pub(super) fn repeatedly(&mut self, node: Node<'a>, body: Option<Node<'a>>) {
        let outer = self.loop_line.replace(line_of(node));
        self.uncertainly(|script| body.into_iter().for_each(|body| drop(script.visit(body))));
        self.loop_line = outer;
    }

    /// Returns whether the loop goes on.
    fn turn(&mut self, body: Node<'a>) -> bool {
        self.visit(body);
        let exit = self.exit.take_if(|exit| !matches!(exit, Exit::Return(_)));
        exit != Some(Exit::Break) && self.exit.is_none()
    }

    /// Only a loop that counts is written out.
    pub(super) fn while_statement(&mut self, node: Node<'a>) -> Option<()> {
        let (condition, body) =
            (node.child_by_field_name("condition")?, node.child_by_field_name("body")?);
        for _ in 0..MAX_TURNS {
            match truth(&self.visit(condition))
                .filter(|_| condition.kind() == "comparison_operator")
            {
                Some(true) if self.turn(body) => {}
                Some(_) => return Some(()),
                None => break,
            }
        }
        self.repeatedly(node, Some(body));
        Some(())
    }

    pub(super) fn for_statement(&mut self, node: Node<'a>) -> Option<()> {
        let (target, body) = (node.child_by_field_name("left")?, node.child_by_field_name("body")?);
        match self.visit_field(node, "right") {
            Value::Array(items) if items.len() <= MAX_TURNS => {
                for item in items {
                    self.assign(target, item);
                    if !self.turn(body) {
                        break;
                    }
                }
            }
            _ => {
                self.assign(target, unknown());
                self.repeatedly(node, Some(body));
            }
        }
        Some(())
    }

    /// The items that `clauses` make of `body`, if they are known.
    pub(super) fn comprehension(
        &mut self,
        body: Node<'a>,
        clauses: &[Node<'a>],
    ) -> Option<Vec<Value>> {
        let Some((clause, rest)) = clauses.split_first() else {
            return Some(vec![self.visit(body)]);
        };
        let is_shallow = clauses.len() < 8;
        let Some(target) = clause.child_by_field_name("left") else {
            return match truth(&self.visit(*children(*clause).first()?)).filter(|_| is_shallow) {
                Some(true) => self.comprehension(body, rest),
                Some(false) => Some(Vec::new()),
                None => {
                    self.uncertainly(|script| drop(script.visit(body)));
                    None
                }
            };
        };
        let (Value::Array(items), true) = (self.visit_field(*clause, "right"), is_shallow) else {
            self.assign(target, unknown());
            self.repeatedly(*clause, Some(body));
            return None;
        };
        let turn = |item| {
            self.assign(target, item);
            self.comprehension(body, rest)
        };
        let turns = Vec::from_iter(items.into_iter().map(turn));
        Some(turns.into_iter().collect::<Option<Vec<_>>>()?.concat())
    }

    pub(super) fn if_statement(&mut self, node: Node<'a>) {
        let clauses = children(node).into_iter().filter(|it| it.kind().ends_with("_clause"));
        let mut is_certain = true;
        for clause in [node].into_iter().chain(clauses) {
            let condition = clause.child_by_field_name("condition");
            let holds = condition.map_or(Some(true), |it| truth(&self.visit(it)));
            let body = if condition.is_some() { "consequence" } else { "body" };
            is_certain &= holds.is_some();
            match holds {
                Some(false) => continue,
                _ if is_certain => drop(self.visit_field(clause, body)),
                _ => self.uncertainly(|script| drop(script.visit_field(clause, body))),
            }
            if holds == Some(true) {
                break;
            }
        }
    }

    pub(super) fn as_task(&mut self, work: impl FnOnce(&mut Self) -> Value) -> Value {
        let is_new = self.schedule.begin_task();
        let value = work(self);
        if is_new {
            self.schedule.end_task();
        }
        value
    }

    /// `Thread(target=f)`, `pool.submit(f)` and `pool.map(f)`. None for any other call.
    pub(super) fn start_tasks(
        &mut self,
        call: Node<'a>,
        name: &str,
        given: &Arguments,
    ) -> Option<Value> {
        let handed = children(call.child_by_field_name("arguments")?).into_iter();
        let mut handed = handed.map(|it| it.child_by_field_name("value").unwrap_or(it));
        let (own, function) = handed.find_map(|it| match it.kind() {
            "lambda" => Some(("", it)),
            _ => self.function(self.text(it)),
        })?;
        let rest = given.positional.get(1..).unwrap_or_default();
        let list =
            |value: Option<&Value>| value.map_or(Some(Vec::new()), |it| it.as_array().cloned());
        let (calls, named) = match name.rsplit('.').next()? {
            "Thread" | "Process" => (
                list(given.named.get("args")).map(|it| vec![it]),
                given.named.get("kwargs").cloned(),
            ),
            "submit" | "to_thread" => (Some(vec![rest.to_vec()]), Some(json!(given.named))),
            "map" | "imap" if name.contains('.') && rest.len() == 1 => {
                (list(rest.first()).map(|all| all.into_iter().map(|it| vec![it]).collect()), None)
            }
            _ => return None,
        };
        let named = named.and_then(|it| it.as_object().cloned()).unwrap_or_default();
        let outer = self.loop_line;
        self.loop_line = outer.or(calls.is_none().then(|| line_of(call)));
        let known =
            |positional| Some(Arguments { positional, named: named.clone(), has_unknown: false });
        for given in calls.map_or(vec![None], |calls| calls.into_iter().map(known).collect()) {
            self.as_task(|script| script.run_function(own, function, given));
        }
        self.loop_line = outer;
        if name.ends_with("map") {
            self.schedule.join();
        }
        Some(unknown())
    }

    pub(super) fn function(&self, name: &str) -> Option<(&'a str, Node<'a>)> {
        self.functions.iter().rfind(|(own, _)| *own == name).copied()
    }

    /// With no `given`, the script hands the function to something else, or never uses it.
    pub(super) fn run_function(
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
            if name.starts_with("**") && is_known {
                let name = &name[2..];
                shadowed.push((name, self.names.insert(name, std::mem::take(&mut named).into())));
                continue;
            }
            let value = positional
                .next()
                .or_else(|| named.shift_remove(name))
                .unwrap_or_else(|| self.visit_field(parameter, "value"));
            let value = if is_known && !name.starts_with('*') { value } else { unknown() };
            let name = name.trim_start_matches('*');
            shadowed.push((name, self.names.insert(name, value)));
        }
        let outer = std::mem::take(&mut self.may_have_returned);
        let of_lambda = self.visit_field(function, "body");
        let returned =
            match (self.exit.take(), std::mem::replace(&mut self.may_have_returned, outer)) {
                (Some(Exit::Return(value)), false) => value,
                _ if function.kind() == "lambda" => of_lambda,
                _ => unknown(),
            };
        for (name, earlier) in shadowed {
            self.names.insert(name, earlier.unwrap_or_else(unknown));
        }
        returned
    }
}

/// Whether a coroutine is only made here, to run beside others.
pub fn is_left_running(call: Node, source: &str) -> bool {
    let Some(parent) = call.parent() else { return false };
    let outer = parent.parent().and_then(|it| it.child_by_field_name("function"));
    let outer = outer.map_or("", |it| &source[it.byte_range()]);
    parent.kind() != "await"
        && !["run", "run_until_complete", "wait_for"].iter().any(|it| outer.ends_with(it))
}
