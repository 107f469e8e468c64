//! JSON Schemas as applications write them.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::material::{PATTERNS, PROPERTY_NAMES};
use super::pick;

pub fn object(properties: Map<String, Value>) -> Value {
    let required: Vec<_> = properties.keys().cloned().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub fn with_one(name: &str, value: Value) -> Value {
    object(Map::from_iter([(name.to_owned(), value)]))
}

/// An object with a property or two. `is_supported` is asked about each property's schema, and
/// the share `referred` of them stand in `$defs`.
pub fn schema(rng: &mut Rng, referred: f64, is_supported: &impl Fn(&Value) -> bool) -> Value {
    let (mut properties, mut definitions) = (Map::new(), Map::new());
    for index in 0..pick(rng, &[1, 1, 1, 2]) {
        let mut value =
            std::iter::repeat_with(|| leaf(rng)).take(50).find(is_supported).unwrap_or(json!({}));
        // Each item is another draw from the same grammar.
        if value["type"] != "array" && rng.f64() < 0.4 {
            value = json!({"type": "array", "items": value, "minItems": 4, "maxItems": 4});
        }
        // Generators of schemas give their definitions much the same names.
        if rng.f64() < referred {
            definitions.insert(format!("Item{index}"), value);
            value = json!({"$ref": format!("#/$defs/Item{index}")});
        } else if rng.f64() < 0.03 {
            let next = json!({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Node"}]});
            definitions.insert("Node".into(), with_one("next", next));
            value = json!({"$ref": "#/$defs/Node"});
        }
        properties.insert(pick(rng, &PROPERTY_NAMES).into(), value);
    }
    let mut schema = object(properties);
    if !definitions.is_empty() {
        schema["$defs"] = definitions.into();
    }
    schema
}

fn leaf(rng: &mut Rng) -> Value {
    let digit = json!({"type": "integer", "minimum": 0, "maximum": 9});
    let few = rng.u64(0..4);
    match rng.u32(0..20) {
        0..5 => json!({"type": "string", "pattern": pick(rng, &PATTERNS)}),
        5..9 => integer(rng),
        9..11 => {
            let most = few + pick(rng, &[0, 2, 255, 2000, 4096, 65535]);
            json!({"type": "string", "minLength": few, "maxLength": most})
        }
        11 => {
            json!({"type": "string", "format": pick(rng, &["date", "time", "date-time", "uuid"])})
        }
        12 => {
            let values = json!(["a", "b c", "ñ", "q\"", "a\\b", "1\n2", "", 3, 0.5, null, true]);
            let count = rng.usize(1..4);
            json!({"enum": rng.choose_multiple(values.as_array().into_iter().flatten(), count)})
        }
        13 => pick(
            rng,
            &[
                json!({"type": "array", "items": digit, "minItems": few, "maxItems": few + 1}),
                json!({"type": "array", "prefixItems": [digit, {"type": "boolean"}], "minItems": 2, "maxItems": 2}),
                json!({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": true}),
                json!({"type": "array"}),
            ],
        ),
        14..17 => {
            let branches =
                [digit.clone(), json!({"enum": ["a", "b"]}), with_one("n", digit.clone())];
            let mut branches = vec![pick(rng, &branches)];
            let keyword = pick(rng, &["allOf", "anyOf", "oneOf"]);
            branches.extend((keyword != "allOf").then(|| json!({"type": "null"})));
            json!({keyword: branches})
        }
        _ => pick(
            rng,
            &[
                json!({"type": "string"}),
                json!({"type": "boolean"}),
                json!({"type": "number"}),
                json!({"type": "number", "minimum": 0, "maximum": 1}),
                json!({"type": "integer", "multipleOf": 5}),
                json!({"type": ["string", "null"]}),
                json!({"const": "ok"}),
                json!({"const": [1, "二"]}),
                json!({"description": "Anything."}),
                json!({"type": "object"}),
                json!({"type": "object", "additionalProperties": digit}),
                json!({"type": "object", "properties": {"a": digit, "b": digit}}),
            ],
        ),
    }
}

/// Bounds lie where the number of digits changes.
fn integer(rng: &mut Rng) -> Value {
    let bound = (10i64.pow(rng.u32(0..4)) + rng.i64(-1..=1)) * pick(rng, &[1, 1, -1]);
    let other = bound + pick(rng, &[0, 1, 9, 90, 1000]);
    match rng.u32(0..6) {
        0 => json!({"type": "integer", "minimum": bound, "maximum": other}),
        1 => {
            json!({"type": "integer", "exclusiveMinimum": bound - 1, "exclusiveMaximum": other + 1})
        }
        2 => json!({"type": "integer", "exclusiveMinimum": bound}),
        3 => json!({"type": "integer", "maximum": bound}),
        _ => json!({"type": "integer", "minimum": bound}),
    }
}

/// Visits a schema and those in it, each with its JSON pointer.
pub fn walk<'a>(
    schema: &'a Value,
    pointer: &str,
    visit: &mut impl FnMut(&str, &'a Map<String, Value>),
) {
    let Some(keywords) = schema.as_object() else { return };
    visit(pointer, keywords);
    for (keyword, value) in keywords {
        let pointer = format!("{pointer}/{keyword}");
        match (&**keyword, value) {
            ("properties" | "$defs", Value::Object(named)) => {
                named.iter().for_each(|(name, it)| walk(it, &format!("{pointer}/{name}"), visit))
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                (0..).zip(listed).for_each(|(at, it)| walk(it, &format!("{pointer}/{at}"), visit))
            }
            ("items" | "additionalProperties", _) => walk(value, &pointer, visit),
            _ => {}
        }
    }
}
