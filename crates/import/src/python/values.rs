//! The values of Python's expressions, as JSON whose strings are template text.

use reprolab_core::scenario::template::escape;
use serde_json::{Map, Value, json};
use tree_sitter::Node;

use super::text::unescape;
use super::{Arguments, Script, children};
use crate::shell::UNREAD;

const MAX_TEXT_BYTES: usize = 8 << 20;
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
                "**" => a.checked_pow(b.try_into().ok()?),
                _ => None,
            });
            number.map_or_else(unknown, Value::from)
        }
    }
}

/// As an f-string shows it.
fn shown(value: &Value) -> String {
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
            "list" | "tuple" => self.items(node),
            "dictionary" => self.fields(node).map_or_else(unknown, Value::from),
            "identifier" | "attribute" if self.names.contains_key(text) => {
                let value = self.names[text].clone();
                let written = value.to_string();
                self.work += written.len();
                // Parsing refuses what is nested too deeply to handle.
                serde_json::from_str(&written).unwrap_or_else(|_| unknown())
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

    fn call(&mut self, node: Node<'a>) -> Value {
        let Some(function) = node.child_by_field_name("function") else { return unknown() };
        let (name, owner) = (self.text(function), function.child_by_field_name("object"));
        let (of_owner, method) = (
            owner.map_or_else(unknown, |owner| self.visit(owner)),
            self.field(function, "attribute"),
        );
        let given = self.arguments(node);
        if let Some((name, function)) =
            self.functions.iter().rfind(|(own, _)| *own == name).copied()
        {
            return self.run_function(name, function, Some(given));
        } else if let Some(value) = self.call_client(node, name, &given) {
            return value;
        }
        let Arguments { positional, named, has_unknown } = given;
        match (name, method, of_owner, &positional[..]) {
            _ if has_unknown => unknown(),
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
            (_, "read" | "read_bytes", file, []) if file[FILE].is_string() => file,
            (_, "decode" | "encode", Value::String(text), _) => text.into(),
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
