//! The keys of a request, from their defaults or from an OpenAPI document.

use reprolab_core::dialect::CHAT_PATH;
use serde_json::{Map, Value, json};

/// The generators choose these, and the checks rely on what they choose.
pub const OF_GENERATORS: [&str; 14] = [
    "messages", "model", "prompt", "max_tokens", "max_completion_tokens", "n_predict", "stream",
    "stream_options", "logprobs", "top_logprobs", "response_format", "tools", "tool_choice",
    "seed",
];
/// A schema may refer to itself.
const MOST_DEPTH: u32 = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub name: String,
    /// Ordinary ones, without its default.
    pub values: Vec<Value>,
}

impl Key {
    pub fn with_default(name: &str, default: &Value) -> Self {
        let kind = match default {
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            _ => "",
        };
        Self::of_schema(name, &json!({"type": kind, "default": default}))
    }

    fn of_schema(name: &str, schema: &Value) -> Self {
        let forms = schema["anyOf"].as_array().cloned().unwrap_or(vec![schema.clone()]);
        let of_form = |form: &Value| match (form["enum"].as_array(), form["type"].as_str()) {
            (Some(all), _) => json!(all),
            (_, Some("boolean")) => json!([true, false]),
            (_, Some("integer")) => json!([1, 2, 7, 0]),
            (_, Some("number")) => json!([0.5, 1.5, 0.05, 0]),
            (_, Some("array")) if form["items"]["type"] == "integer" => json!([[300], [300, 301]]),
            (_, Some("array")) if form["items"]["type"] == "string" => {
                json!([["the"], ["a", " b"]])
            }
            _ => json!([]),
        };
        let all = forms.iter().flat_map(|it| of_form(it).as_array().cloned().unwrap_or_default());
        Self { name: name.into(), values: all.filter(|it| *it != schema["default"]).collect() }
    }

    pub fn is_numeric(&self) -> bool {
        self.values.iter().any(Value::is_number)
    }
}

fn resolved<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    let target =
        schema["$ref"].as_str().and_then(|it| document.pointer(it.trim_start_matches('#')));
    target.unwrap_or(schema)
}

fn body_schema<'a>(document: &'a Value, route: &'a Value) -> &'a Value {
    resolved(document, &route["post"]["requestBody"]["content"]["application/json"]["schema"])
}

pub fn of_chat(document: &Value) -> Vec<Key> {
    let all = body_schema(document, &document["paths"][CHAT_PATH])["properties"].as_object();
    all.into_iter()
        .flatten()
        .map(|(name, it)| Key::of_schema(name, resolved(document, it)))
        .collect()
}

/// For each route that takes a POST: a body with all that is required, if one can be made up.
pub fn smallest_requests(document: &Value) -> Vec<(String, Option<Value>)> {
    let routes =
        document["paths"].as_object().into_iter().flatten().filter(|it| it.1.get("post").is_some());
    let body = |path: &str, route| {
        instance(document, body_schema(document, route), 0)
            .filter(|it| it.is_object() && !path.contains('{'))
    };
    routes.map(|(path, route)| (path.clone(), body(path, route))).collect()
}

fn instance(document: &Value, schema: &Value, depth: u32) -> Option<Value> {
    let (schema, inner) = (resolved(document, schema), |it| instance(document, it, depth + 1));
    if depth > MOST_DEPTH {
        return None;
    } else if let Some(forms) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return forms.iter().find_map(inner);
    } else if let Some(only) = schema.get("const").or(schema["enum"].get(0)) {
        return Some(only.clone());
    }
    Some(match schema["type"].as_str()? {
        "string" => "Hi".into(),
        "integer" | "number" => 1.into(),
        "boolean" => false.into(),
        "array" => json!([inner(&schema["items"])?]),
        "object" => {
            let required =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let fields =
                required.map(|name| Some((name.to_owned(), inner(&schema["properties"][name])?)));
            fields.collect::<Option<Map<_, _>>>()?.into()
        }
        _ => return None,
    })
}
