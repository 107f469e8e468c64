//! Judges a reply against its schema, whole or cut off.
//!
//! A beginning is refused only for what no continuation could fix. Keywords that are undecided
//! until a value ends, such as `pattern` and `required`, are not applied to a value that is still
//! open.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::LazyLock;

use jsonschema::Validator;
use regex::Regex;
use serde_json::{Value, json};

use super::partial_json::{self, Member, Partial};
use super::{CheckOutcome, Kind};
use crate::dialect::{Choice, Reply};
use crate::util::text::clip;

/// Bounds the work on schemas that refer to themselves.
const MAX_VISITS: u32 = 20_000;
const MAX_DEPTH: u32 = 400;

pub struct SchemaJudge {
    schema: Value,
    whole: Validator,
    /// Also asserts `format`. None if the schema has none.
    with_formats: Option<Validator>,
    /// By JSON pointer. None where a part can't stand alone.
    parts: RefCell<HashMap<String, Option<Validator>>>,
    visits: Cell<u32>,
}

#[derive(Debug, PartialEq)]
pub struct Complaint {
    /// The schema's keyword that is broken, or `json` for text that is none.
    keyword: String,
    text: String,
}

impl Complaint {
    pub fn new(keyword: &str, text: impl Into<String>) -> Self {
        Self { keyword: keyword.into(), text: text.into() }
    }

    pub fn about(self, shown: &str) -> CheckOutcome {
        CheckOutcome::failed(
            Kind::Schema.of(self.keyword),
            format!("{}: {shown}", clip(&self.text, 300)),
        )
    }
}

fn with_huge_numbers(text: &str) -> Option<Value> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    match partial_json::parse(&format!("{text} "))? {
        Partial::Whole(value) => Some(value),
        _ => None,
    }
}

impl SchemaJudge {
    pub fn new(schema: &Value) -> Result<Self, String> {
        Self::ignoring(schema, &[])
    }

    /// `formats` are not asserted.
    pub fn ignoring(schema: &Value, formats: &[String]) -> Result<Self, String> {
        let whole = jsonschema::validator_for(schema)
            .map_err(|error| format!("the schema is invalid: {error}"))?;
        let with_formats = schema
            .to_string()
            .contains("\"format\"")
            .then(|| asserting_formats(schema, formats))
            .flatten();
        Ok(Self {
            schema: schema.clone(),
            whole,
            with_formats,
            parts: RefCell::default(),
            visits: Cell::new(0),
        })
    }

    /// Whether every choice of a reply follows the schema.
    pub fn judge(&self, reply: &Reply, was_cut_off: impl Fn(&Choice) -> bool) -> CheckOutcome {
        if reply.choices.is_empty() {
            return CheckOutcome::Unobserved("the reply has no generated text".into());
        }
        CheckOutcome::all(&reply.choices, |choice| self.judge_choice(choice, was_cut_off(choice)))
    }

    fn judge_choice(&self, choice: &Choice, was_cut_off: bool) -> CheckOutcome {
        let never_got_to_text = was_cut_off || !choice.calls.is_empty();
        if choice.text.is_empty() && !choice.has_only_text() && never_got_to_text {
            let reason = "the reply has only reasoning or tool calls, and no text to check against \
                the schema";
            return CheckOutcome::Unobserved(reason.into());
        }
        // llama.cpp lets a model open a code fence, and removes it once any JSON has followed.
        let begun = choice.text.trim();
        if was_cut_off && !begun.is_empty() && "```json".starts_with(begun) {
            return CheckOutcome::Unobserved("the limit ended the reply before any JSON".into());
        }
        match self.complaint_about_text(&choice.text, was_cut_off) {
            Some(complaint) => complaint.about(&format!("{:?}", clip(&choice.text, 300))),
            None => CheckOutcome::Passed,
        }
    }

    /// What is wrong with a value.
    pub fn complaint(&self, value: &Value) -> Option<Complaint> {
        let of_format = || self.with_formats.as_ref()?.validate(value).err();
        let error = self.whole.validate(value).err().or_else(of_format)?;
        let text = match error.instance_path().to_string() {
            path if path.is_empty() => error.to_string(),
            path => format!("at {path}, {error}"),
        };
        Some(Complaint::new(error.kind().keyword(), text))
    }

    /// What is wrong with a reply's text.
    pub fn complaint_about_text(&self, text: &str, cut_off: bool) -> Option<Complaint> {
        if !cut_off {
            let value = serde_json::from_str(text).ok().or_else(|| with_huge_numbers(text));
            return value
                .map_or(Some(Complaint::new("json", "not JSON")), |it| self.complaint(&it));
        }
        self.visits.set(0);
        // A character that the token limit cut in half is shown as a replacement mark.
        let text = text.strip_suffix('\u{fffd}').unwrap_or(text);
        match partial_json::parse(text) {
            None => Some(Complaint::new("json", "not JSON, nor the beginning of it")),
            Some(Partial::Whole(value)) => self.complaint(&value),
            Some(partial) => (!self.may_begin("", &partial, 0)).then(|| {
                Complaint::new("beginning", "cut off, and nothing that fits the schema begins so")
            }),
        }
    }

    fn fits(&self, pointer: &str, value: &Value) -> bool {
        let mut parts = self.parts.borrow_mut();
        let part = parts.entry(pointer.to_owned()).or_insert_with(|| self.validator_at(pointer));
        part.as_ref().is_none_or(|part| part.is_valid(value))
    }

    /// It refers to a part of the whole schema, so that the part's own references still resolve.
    fn validator_at(&self, pointer: &str) -> Option<Validator> {
        let mut whole = self.schema.clone();
        let id = whole.as_object_mut()?.entry("$id").or_insert("json-schema:///whole".into());
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let target =
            format!("{}#{}", id.as_str()?, pointer.bytes().map(escape).collect::<String>());
        let part = json!({"$id": "json-schema:///part", "$ref": target, "$defs": {"whole": whole}});
        jsonschema::validator_for(&part).ok()
    }

    fn may_begin(&self, pointer: &str, partial: &Partial, depth: u32) -> bool {
        self.visits.update(|visits| visits + 1);
        let Some(schema) = self
            .schema
            .pointer(pointer)
            .filter(|_| self.visits.get() < MAX_VISITS && depth < MAX_DEPTH)
        else {
            return true;
        };
        if let Some(allows) = schema.as_bool() {
            return allows;
        }
        let branches = |keyword: &'static str| {
            let count = schema[keyword].as_array().map_or(0, Vec::len);
            (0..count).map(move |index| {
                self.may_begin(&format!("{pointer}/{keyword}/{index}"), partial, depth + 1)
            })
        };
        let one_of = |keyword| schema.get(keyword).is_none() || branches(keyword).any(|fits| fits);
        let listed = schema["enum"]
            .as_array()
            .map(Vec::as_slice)
            .or(schema.get("const").map(std::slice::from_ref));
        let referred = schema["$ref"]
            .as_str()
            .and_then(|target| target.strip_prefix('#'))
            .filter(|target| target.is_empty() || target.starts_with('/'));
        has_type(&schema["type"], partial)
            && listed.is_none_or(|values| values.iter().any(|value| begins(value, partial)))
            && referred.is_none_or(|target| self.may_begin(target, partial, depth + 1))
            && branches("allOf").all(|fits| fits)
            && one_of("anyOf")
            && one_of("oneOf")
            && self.contents_may_begin(pointer, schema, partial, depth + 1)
    }

    fn contents_may_begin(
        &self,
        pointer: &str,
        schema: &Value,
        partial: &Partial,
        depth: u32,
    ) -> bool {
        let at_most = |keyword: &str, count: usize| {
            schema[keyword].as_u64().is_none_or(|most| count as u64 <= most)
        };
        match partial {
            Partial::Text(text) => at_most("maxLength", text.chars().count()),
            Partial::List { items, open } => {
                let place = |index: usize| {
                    let (tuple, rest) = if schema["items"].is_array() {
                        ("items", "additionalItems")
                    } else {
                        ("prefixItems", "items")
                    };
                    if schema[tuple].get(index).is_some() {
                        format!("{pointer}/{tuple}/{index}")
                    } else {
                        format!("{pointer}/{rest}")
                    }
                };
                at_most("maxItems", items.len() + usize::from(open.is_some()))
                    && items
                        .iter()
                        .enumerate()
                        .all(|(index, item)| self.fits_if_given(&place(index), item))
                    && open
                        .as_ref()
                        .is_none_or(|open| self.may_begin(&place(items.len()), open, depth))
            }
            Partial::Object { members, open } => {
                let by_pattern = schema.get("patternProperties").is_some();
                let place = |key: &str| match schema["properties"].get(key) {
                    Some(_) => Some(format!(
                        "{pointer}/properties/{}",
                        key.replace('~', "~0").replace('/', "~1")
                    )),
                    None => (!by_pattern).then(|| format!("{pointer}/additionalProperties")),
                };
                let is_closed = schema["additionalProperties"] == false && !by_pattern;
                let mut known = schema["properties"]
                    .as_object()
                    .into_iter()
                    .flat_map(|properties| properties.keys());
                members.iter().all(|(key, value)| {
                    place(key).is_none_or(|place| self.fits_if_given(&place, value))
                }) && match open {
                    Member::Undecided => true,
                    Member::Key(begun) => !is_closed || known.any(|key| key.starts_with(begun)),
                    Member::Value(key, value) => {
                        place(key).is_none_or(|place| self.may_begin(&place, value, depth))
                    }
                }
            }
            Partial::Whole(value) => self.fits(pointer, value),
            Partial::Nothing | Partial::Number(_) => true,
        }
    }

    fn fits_if_given(&self, pointer: &str, value: &Value) -> bool {
        self.schema.pointer(pointer).is_none() || self.fits(pointer, value)
    }
}

/// Engines constrain dates and times by their shape, and know no calendar, so only that is asked.
fn asserting_formats(schema: &Value, ignored: &[String]) -> Option<Validator> {
    const DATE: &str = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])";
    const TIME: &str =
        r"([01][0-9]|2[0-3]):[0-5][0-9]:([0-5][0-9]|60)(\.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2})?";
    static SHAPES: LazyLock<[(&str, Regex); 3]> = LazyLock::new(|| {
        [("date", DATE), ("time", TIME), ("date-time", &format!("{DATE}[Tt ]{TIME}"))]
            .map(|(format, shape)| (format, Regex::new(&format!("^{shape}$")).expect("valid")))
    });
    let mut options = jsonschema::options().should_validate_formats(true);
    for (format, shape) in SHAPES.iter() {
        options = options.with_format(*format, |text: &str| shape.is_match(text));
    }
    for format in ignored {
        options = options.with_format(format.clone(), |_: &str| true);
    }
    options.build(schema).ok()
}

fn has_type(types: &Value, partial: &Partial) -> bool {
    let possible: &[&str] = match partial {
        Partial::Text(_) => &["string"],
        Partial::Number(_) => &["number", "integer"],
        Partial::List { .. } => &["array"],
        Partial::Object { .. } => &["object"],
        Partial::Nothing | Partial::Whole(_) => return true,
    };
    let allowed = types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice);
    types.is_null() || allowed.iter().any(|name| possible.iter().any(|possible| name == possible))
}

fn begins(value: &Value, partial: &Partial) -> bool {
    match (value, partial) {
        (Value::String(whole), Partial::Text(begun)) => whole.starts_with(begun),
        (Value::Number(_), Partial::Number(_))
        | (Value::Array(_), Partial::List { .. })
        | (Value::Object(_), Partial::Object { .. }) => true,
        (_, partial) => matches!(partial, Partial::Nothing | Partial::Whole(_)),
    }
}
