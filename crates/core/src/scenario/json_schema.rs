//! JSON Schemas of the files that people write, for their editors.
//!
//! They are derived from the types, and then widened by all that happens to a file before it is
//! given types: `extends`, templates, and scalars that are read as text.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::syntax::ScenarioFile;
use super::{Lab, Model};

pub fn of_scenario() -> Value {
    of::<ScenarioFile>("reprolab scenario")
}

pub fn of_lab() -> Value {
    of::<Lab>("reprolab lab")
}

pub fn of_model() -> Value {
    of::<Model>("reprolab model")
}

fn of<T: JsonSchema>(title: &str) -> Value {
    // The draft that every YAML language server knows.
    let mut schema =
        SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value();
    let own = T::schema_name();
    for name in ["Lab", "Model"] {
        let pointer = if own == name { String::new() } else { format!("/definitions/{name}") };
        if let Some(definition) = schema.pointer_mut(&pointer) {
            let_inherit(definition, name);
        }
    }
    widen(&mut schema);
    if let Some(source) = schema.pointer_mut("/definitions/Source") {
        let word = json!({"type": "string", "pattern": "^(conda|git|path|pypi|image):"});
        *source = json!({"anyOf": [source.take(), word]});
    }
    schema["title"] = title.into();
    schema["definitions"]["Deferred"] = json!({
        "description": "A template like \"{{ name }}\", or null to remove an inherited value.",
        "type": ["string", "null"],
        "pattern": "\\{\\{.*\\}\\}",
    });
    schema
}

fn let_inherit(schema: &mut Value, name: &str) {
    schema["properties"]["extends"] =
        json!({"description": "Another file, whose keys this one inherits.", "type": "string"});
    if name == "Lab" {
        schema["properties"]["vars"] = json!({
            "description": "Values for `{{ name }}`, which a scenario may override.",
            "type": "object",
        });
    }
    // What is required may come from the file that is extended, or from one that extends this.
    schema.as_object_mut().map(|schema| schema.shift_remove("required"));
}

fn widen(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    // Rust's number formats mean nothing to an editor.
    keywords.shift_remove("format");
    let is_word = keywords.contains_key("enum") || keywords.contains_key("const");
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("type", kind) if !is_word && (*kind == "string" || kind[0] == "string") => {
                *kind = json!(["string", "number", "boolean"]);
            }
            ("definitions", Value::Object(named)) => named.values_mut().for_each(widen),
            ("anyOf" | "oneOf" | "allOf", Value::Array(choices)) => {
                choices.iter_mut().for_each(widen)
            }
            ("properties", Value::Object(named)) => named.values_mut().for_each(widen_value),
            ("items" | "additionalProperties", value) => widen_value(value),
            _ => {}
        }
    }
}

/// For a schema that a whole value must follow.
fn widen_value(schema: &mut Value) {
    widen(schema);
    let Some(keywords) = schema.as_object_mut() else { return };
    let description = keywords.shift_remove("description");
    keywords.shift_remove("default");
    *schema = json!({"anyOf": [schema.take(), {"$ref": "#/definitions/Deferred"}]});
    if let Some(text) = description {
        schema["description"] = text;
    }
}
