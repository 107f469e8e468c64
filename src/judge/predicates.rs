//! Holds a subject's values against a check's predicates.

use regex::Regex;
use serde_json::Value;
use similar::TextDiff;

use super::compare::alike;
use super::subjects::{Found, as_text};
use super::tally::Finding;
use super::{SchemaJudge, mask};
use crate::scenario::{Bound, Check, JsonType, Unit, Values};
use crate::util::text::{self, clip};

/// A bound as a number, with where it came from. The error says why there is none.
pub type Limit = Result<(f64, String), String>;

/// Every predicate but `same_as`, compiled.
pub struct Predicates {
    check: Check,
    matches: Option<Regex>,
    not_matches: Option<Regex>,
    schema: Option<SchemaJudge>,
    at_least: Option<Limit>,
    at_most: Option<Limit>,
    golden: Option<Result<String, String>>,
    values: Option<Values>,
}

impl Predicates {
    /// `in_variant` gives the subject's value in another variant.
    pub fn new(
        check: &Check,
        golden: Option<&String>,
        values: Option<&Values>,
        in_variant: impl Fn(&str) -> Result<f64, String>,
    ) -> Result<Self, String> {
        let regex = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(|error| error.to_string())
        };
        let unit = check.unit();
        let limit = |bound: &Bound| match bound {
            Bound::Number(number) => Ok((*number, show_number(*number, unit))),
            Bound::Quantity(text) => unit.parse(text).map(|number| (number, text.clone())),
            Bound::Relative(relative) => in_variant(&relative.variant).map(|theirs| {
                let times = relative.times.unwrap_or(1.0);
                (
                    theirs * times,
                    format!(
                        "{} ({times} times the {} of `{}`)",
                        show_number(theirs * times, unit),
                        show_number(theirs, unit),
                        relative.variant
                    ),
                )
            }),
        };
        Ok(Self {
            matches: regex(&check.matches)?,
            not_matches: regex(&check.not_matches)?,
            schema: check.schema.as_ref().map(SchemaJudge::new).transpose()?,
            at_least: check.at_least.as_ref().map(limit),
            at_most: check.at_most.as_ref().map(limit),
            golden: check.golden.as_ref().map(|file| {
                golden.cloned().ok_or_else(|| {
                    format!("there is no golden file {}; --bless writes it", file.name())
                })
            }),
            values: values.cloned(),
            check: check.clone(),
        })
    }

    pub fn judge(&self, found: &Found) -> Finding {
        let counts_lines = self.check.log.is_some() && !found.is_text && self.check.stat.is_none();
        let present = if counts_lines { found.lacking.is_none() } else { !found.values.is_empty() };
        let existence = match (self.check.exists, &found.lacking) {
            (Some(true), Some(lacking)) => wanting(Finding::failed(lacking), "a value".into()),
            (Some(false), _) if present => {
                wanting(Finding::failed(self.show(&found.values[0], found)), "no value".into())
            }
            _ => Finding::Passed,
        };
        if found.values.is_empty()
            && self.check.needs_value()
            && !(counts_lines && self.golden.is_some())
        {
            return existence.and(|| {
                Finding::Unobserved(format!(
                    "no such value: {}",
                    found.lacking.as_deref().unwrap_or("nothing was seen")
                ))
            });
        }
        found
            .values
            .iter()
            .fold(existence, |finding, value| finding.and(|| self.judge_value(value, found)))
            .and(|| self.against_golden(found))
    }

    fn judge_value(&self, value: &Value, found: &Found) -> Finding {
        let check = &self.check;
        let unless = |holds: bool, wanted: &dyn Fn() -> String| {
            if holds {
                Finding::Passed
            } else {
                wanting(Finding::failed(self.show(value, found)), wanted())
            }
        };
        let equals = |other: &Value| alike(value, other, check.within, found.is_text);
        let as_json = || {
            value
                .as_str()
                .filter(|_| found.is_text)
                .and_then(|text| serde_json::from_str::<Value>(text).ok())
        };
        let bounded = |limit: &Option<Limit>, word: &str, holds: fn(f64, f64) -> bool| match (
            limit,
            number(value),
        ) {
            (None, _) => Finding::Passed,
            (Some(Err(reason)), _) => Finding::Unobserved(reason.clone()),
            (_, None) => {
                Finding::Unobserved(format!("{} is not a number", self.show(value, found)))
            }
            (Some(Ok((limit, shown))), Some(number)) => {
                unless(holds(number, *limit), &|| format!("{word} {shown}"))
            }
        };
        let each = |predicate: Option<Finding>| predicate.unwrap_or(Finding::Passed);
        each(check.equals.as_ref().map(|other| unless(equals(other), &|| other.to_string())))
            .and(|| {
                each(
                    check
                        .not_equals
                        .as_ref()
                        .map(|other| unless(!equals(other), &|| format!("anything but {other}"))),
                )
            })
            .and(|| {
                each(check.one_of.as_ref().map(|others| {
                    unless(others.iter().any(equals), &|| {
                        format!("one of {}", Value::from(others.clone()))
                    })
                }))
            })
            .and(|| {
                each(self.matches.as_ref().map(|regex| {
                    unless(regex.is_match(&as_text(value)), &|| format!("a match for /{regex}/"))
                }))
            })
            .and(|| each(self.not_matches.as_ref().map(|regex| forbidden(regex, &as_text(value)))))
            .and(|| bounded(&self.at_least, "at least", |number, limit| number >= limit))
            .and(|| bounded(&self.at_most, "at most", |number, limit| number <= limit))
            .and(|| {
                each(check.json_type.map(|kind| {
                    let holds = has_type(value, kind)
                        || as_json().is_some_and(|json| has_type(&json, kind));
                    unless(holds, &|| {
                        format!("a value of type {}", format!("{kind:?}").to_lowercase())
                    })
                }))
            })
            .and(|| {
                each(self.schema_complaint(value, found.is_text).map(|complaint| {
                    Finding::failed(format!(
                        "{}: {}",
                        clip(&complaint, 300),
                        self.show(value, found)
                    ))
                }))
            })
    }

    /// Keywords for objects accept any string, so text is read as JSON unless a string is asked for.
    fn schema_complaint(&self, value: &Value, is_text: bool) -> Option<String> {
        let judge = self.schema.as_ref()?;
        let wants_string = self.check.schema.as_ref()?["type"] == "string";
        let Some(text) = value.as_str() else { return judge.complaint(value) };
        match serde_json::from_str::<Value>(text) {
            Ok(inner @ Value::String(_)) if is_text => judge.complaint(&inner),
            _ if wants_string => judge.complaint(value),
            // A JSONPath may lead to text that holds JSON, as a tool call's arguments do.
            Ok(inner) if is_text || inner.is_object() || inner.is_array() => {
                judge.complaint(&inner)
            }
            Err(_) if is_text => Some("not JSON".into()),
            _ => judge.complaint(value),
        }
    }

    fn against_golden(&self, found: &Found) -> Finding {
        match &self.golden {
            None => Finding::Passed,
            Some(Err(reason)) => Finding::Unobserved(reason.clone()),
            Some(Ok(golden)) => {
                let (golden, actual) = (
                    with_final_newline(&mask::mask(golden)),
                    golden_text(found, self.values.as_ref()),
                );
                if golden == actual {
                    Finding::Passed
                } else {
                    Finding::failed(format!(
                        "differs from the golden file\n{}",
                        diff(&golden, &actual, "golden", "actual")
                    ))
                }
            }
        }
    }

    fn show(&self, value: &Value, found: &Found) -> String {
        match (value.as_f64(), self.check.log.is_some() && self.check.stat.is_none()) {
            (Some(count), true) if !found.is_text => {
                let lines = found.lines.iter().map(|(_, line)| format!("\n{line}"));
                text::plural(count as u64, "matching line") + &lines.collect::<String>()
            }
            (Some(number), _) => show_number(number, self.check.unit()),
            (None, _) => show(value),
        }
    }
}

pub fn wanting(finding: Finding, wanted: String) -> Finding {
    finding.with(|failure| failure.wanted = Some(clip(&wanted, 400)))
}

/// Quotes the text around the match, which may lie far into it.
fn forbidden(regex: &Regex, text: &str) -> Finding {
    let Some(found) = regex.find(text) else { return Finding::Passed };
    let line_start = text[..found.start()].rfind('\n').map_or(0, |newline| newline + 1);
    let start = (line_start.max(found.start().saturating_sub(200))..)
        .find(|start| text.is_char_boundary(*start))
        .unwrap_or(0);
    let excerpt = format!("{}{}", if start > 0 { "…" } else { "" }, clip(&text[start..], 1000));
    wanting(Finding::failed(excerpt), format!("no match for /{regex}/"))
}

pub fn show(value: &Value) -> String {
    match value.as_str() {
        Some(text) if text.contains('\n') => clip(text, 1000),
        Some(text) => format!("\"{}\"", clip(text, 1000)),
        None => clip(&value.to_string(), 1000),
    }
}

pub fn show_number(number: f64, unit: Unit) -> String {
    match unit {
        Unit::Bytes => {
            format!("{}{}", if number < 0.0 { "-" } else { "" }, text::bytes(number.abs() as u64))
        }
        Unit::Seconds => format!("{number:.3}s"),
        Unit::Plain if number.abs() >= 1.0 && number.to_string().len() > 12 => {
            format!("{number:.3}")
        }
        Unit::Plain => number.to_string(),
    }
}

pub fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok().filter(|number: &f64| number.is_finite()))
}

fn has_type(value: &Value, kind: JsonType) -> bool {
    match kind {
        JsonType::Null => value.is_null(),
        JsonType::Boolean => value.is_boolean(),
        JsonType::Integer => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        JsonType::Number => value.is_number(),
        JsonType::String => value.is_string(),
        JsonType::Array => value.is_array(),
        JsonType::Object => value.is_object(),
    }
}

fn with_final_newline(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\n').to_owned() + "\n"
}

/// What a golden file holds for these values.
pub fn golden_text(found: &Found, values: Option<&Values>) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
    with_final_newline(&mask::mask_with(
        &found.values.iter().map(text).collect::<Vec<_>>().join("\n"),
        values,
    ))
}

pub fn diff(old: &str, new: &str, old_name: &str, new_name: &str) -> String {
    let (old, new) = (with_final_newline(old), with_final_newline(new));
    let diff =
        TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let unified = diff.unified_diff().context_radius(2).header(old_name, new_name).to_string();
    unified.lines().take(60).map(|line| clip(line, 600)).collect::<Vec<_>>().join("\n")
}
