//! Checks a subject's values against a check's predicates.

use crate::scenario::check::Peer;
use regex::Regex;
use serde_json::Value;

use super::compare::alike;
use super::schema::{Complaint, SchemaJudge};
use super::select::{Selection, as_text, number};
use super::show::{as_lines, diff, show, show_number, with_final_newline};
use super::{CheckOutcome, Kind};
use crate::judge::mask;
use crate::scenario::{Bound, Check, Filter, JsonType, Predicate, Unit, Values};
use crate::util::text::{self, clip};

/// A predicate on one value, ready to apply.
enum Test {
    Equals(Value),
    NotEquals(Value),
    OneOf(Vec<Value>),
    Matches(Regex),
    NotMatches(Regex),
    AtLeast(Limit),
    AtMost(Limit),
    Type(JsonType),
    Schema {
        judge: Box<SchemaJudge>,
        wants: Wants,
    },
    /// What it compares with is missing, for this reason.
    Undecidable(String),
}

/// What a schema is written for.
#[derive(Clone, Copy, PartialEq)]
enum Wants {
    String,
    /// It has no `type`, and keywords that mean something only for objects.
    Object,
    Other,
}

impl Wants {
    fn of(schema: &Value) -> Self {
        let has = |keyword: &&str| schema.get(keyword).is_some();
        match &schema["type"] {
            kind if kind == "string" => Self::String,
            Value::Null if ["required", "properties"].iter().any(has) => Self::Object,
            _ => Self::Other,
        }
    }
}

struct Limit {
    number: f64,
    /// With its unit, and where it came from.
    shown: String,
}

/// Every predicate of a check but `same_as`, compiled.
pub struct Predicates {
    exists: Option<bool>,
    tests: Vec<Test>,
    /// The golden's text, or why there is none.
    golden: Option<Result<String, String>>,
    /// Whether any predicate is undecided without a value.
    needs_value: bool,
    /// Whether a number is one of matching log lines.
    is_of_log_lines: bool,
    reads_json: bool,
    within: Option<f64>,
    unit: Unit,
    run_values: Option<Values>,
}

impl Predicates {
    /// `of_peer` gives the value that a bound is a multiple of.
    pub fn new(
        check: &Check,
        golden: Option<&String>,
        run_values: Option<&Values>,
        of_peer: impl Fn(&Peer) -> Result<f64, String>,
    ) -> Result<Self, String> {
        let regex = |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string());
        let limit = |bound: &Bound| limit(bound, check.unit(), &of_peer);
        let mut compiled = Self {
            exists: None,
            tests: Vec::new(),
            golden: None,
            needs_value: check
                .predicates
                .iter()
                .any(|it| !matches!(it, Predicate::Exists(_) | Predicate::SameAs(_))),
            is_of_log_lines: check.log_pattern().is_some() && check.stat().is_none(),
            reads_json: check
                .filters
                .iter()
                .any(|it| matches!(it, Filter::Json(_) | Filter::EachEvent(_))),
            within: check.within,
            unit: check.unit(),
            run_values: run_values.cloned(),
        };
        for predicate in &check.predicates {
            let test = match predicate {
                Predicate::Equals(value) => Test::Equals(value.clone()),
                Predicate::NotEquals(value) => Test::NotEquals(value.clone()),
                Predicate::OneOf(values) => Test::OneOf(values.clone()),
                Predicate::Matches(pattern) => Test::Matches(regex(pattern)?),
                Predicate::NotMatches(pattern) => Test::NotMatches(regex(pattern)?),
                Predicate::AtLeast(bound) => {
                    limit(bound).map_or_else(Test::Undecidable, Test::AtLeast)
                }
                Predicate::AtMost(bound) => {
                    limit(bound).map_or_else(Test::Undecidable, Test::AtMost)
                }
                Predicate::Type(kind) => Test::Type(*kind),
                Predicate::Schema(schema) => Test::Schema {
                    judge: Box::new(SchemaJudge::new(schema)?),
                    wants: Wants::of(schema),
                },
                Predicate::Exists(exists) => {
                    compiled.exists = Some(*exists);
                    continue;
                }
                Predicate::Golden(file) => {
                    let missing =
                        format!("there is no golden file {}; --bless writes it", file.name());
                    compiled.golden = Some(golden.cloned().ok_or(missing));
                    continue;
                }
                Predicate::SameAs(_) => continue,
            };
            compiled.tests.push(test);
        }
        Ok(compiled)
    }

    pub fn judge(&self, selection: &Selection) -> CheckOutcome {
        let Selection { values, lacking, .. } = selection;
        let counts_lines = self.is_of_log_lines && !selection.is_text;
        let is_present = if counts_lines { lacking.is_none() } else { !values.is_empty() };
        let signature = Kind::Predicate.of("exists");
        let existence = match (self.exists, lacking) {
            (Some(true), Some(lacking)) => {
                CheckOutcome::failed(signature, lacking).wanted("a value")
            }
            (Some(false), _) if is_present => {
                CheckOutcome::failed(signature, self.show(&values[0], selection)).wanted("no value")
            }
            _ => CheckOutcome::Passed,
        };
        // A log with no matching line still has a golden: the empty one.
        if values.is_empty() && self.needs_value && !(counts_lines && self.golden.is_some()) {
            let lacking = lacking.as_deref().unwrap_or("nothing was seen");
            return existence.and(|| CheckOutcome::Unobserved(format!("no such value: {lacking}")));
        }
        let judge_value =
            |value| CheckOutcome::all(&self.tests, |test| self.apply(test, value, selection));
        existence
            .and(|| CheckOutcome::all(values, judge_value))
            .and(|| self.forbidden_in_spelt(selection))
            .and(|| self.against_golden(selection))
    }

    fn forbidden_in_spelt(&self, selection: &Selection) -> CheckOutcome {
        CheckOutcome::all(&self.tests, |test| match test {
            Test::NotMatches(regex) => {
                CheckOutcome::all(&selection.spelt, |text| forbidden(regex, &as_text(text)))
            }
            _ => CheckOutcome::Passed,
        })
    }

    fn apply(&self, test: &Test, value: &Value, selection: &Selection) -> CheckOutcome {
        let shown = || self.show(value, selection);
        let as_number =
            |other: &Value| number(other).filter(|_| value.is_number()).map(Value::from);
        let spells = |other: &Value| {
            as_number(other).is_some_and(|it| alike(value, &it, self.within, false))
        };
        // A count or a status has no type to get wrong, so a number in quotes is that number.
        let equals = |other: &Value| {
            alike(value, other, self.within, selection.is_text)
                || (!self.reads_json && spells(other))
        };
        let (key, wanted) = match test {
            Test::Equals(other) if !equals(other) => ("equals", other.to_string()),
            Test::NotEquals(other) if equals(other) || spells(other) => {
                ("not_equals", format!("anything but {other}"))
            }
            Test::OneOf(others) if !others.iter().any(equals) => {
                ("one_of", format!("one of {}", Value::from(others.clone())))
            }
            Test::Matches(regex) if !regex.is_match(&as_text(value)) => {
                ("matches", format!("a match for /{regex}/"))
            }
            Test::NotMatches(regex) => return forbidden(regex, &as_text(value)),
            Test::AtLeast(_) | Test::AtMost(_) if is_broken_number(value) => {
                return CheckOutcome::failed(Kind::Predicate.of("number"), shown())
                    .wanted("a finite number");
            }
            Test::AtLeast(_) | Test::AtMost(_) if number(value).is_none() => {
                return CheckOutcome::Unobserved(format!("{} is not a number", shown()));
            }
            Test::AtLeast(limit) if number(value) < Some(limit.number) => {
                ("at_least", format!("at least {}", limit.shown))
            }
            Test::AtMost(limit) if number(value) > Some(limit.number) => {
                ("at_most", format!("at most {}", limit.shown))
            }
            Test::Type(kind) if !is_or_spells(value, *kind, selection.is_text) => {
                ("type", format!("a value of type {kind:?}").to_lowercase())
            }
            Test::Schema { judge, wants } => {
                let complaint = schema_complaint(judge, *wants, value, selection.is_text);
                return complaint
                    .map_or(CheckOutcome::Passed, |complaint| complaint.about(&shown()));
            }
            Test::Undecidable(reason) => return CheckOutcome::Unobserved(reason.clone()),
            _ => return CheckOutcome::Passed,
        };
        CheckOutcome::failed(Kind::Predicate.of(key), shown()).wanted(wanted)
    }

    fn against_golden(&self, selection: &Selection) -> CheckOutcome {
        let golden = match &self.golden {
            None => return CheckOutcome::Passed,
            Some(Err(reason)) => return CheckOutcome::Unobserved(reason.clone()),
            Some(Ok(golden)) => with_final_newline(golden),
        };
        let actual = golden_text(selection, self.run_values.as_ref());
        // A golden that was written by hand may hold times and ids.
        let masked = || with_final_newline(&mask::mask(&golden));
        let golden = if selection.is_generated || golden == actual { golden } else { masked() };
        if golden == actual {
            return CheckOutcome::Passed;
        }
        let is_spacing = golden.split_whitespace().eq(actual.split_whitespace());
        let how = if is_spacing { " only in white space" } else { "" };
        let evidence = format!(
            "differs from the golden file{how}\n{}",
            diff(&golden, &actual, "golden", "actual")
        );
        CheckOutcome::failed(Kind::Predicate.of("golden"), evidence)
    }

    fn show(&self, value: &Value, selection: &Selection) -> String {
        match value.as_f64() {
            Some(count) if self.is_of_log_lines && !selection.is_text => {
                let lines = selection.lines.iter().map(|(_, line)| format!("\n{line}"));
                text::plural(count as u64, "matching line") + &lines.collect::<String>()
            }
            Some(number) => show_number(number, self.unit),
            None => show(value),
        }
    }
}

/// JSON has no NaN or infinity, so servers write null for them.
fn is_broken_number(value: &Value) -> bool {
    let spelt = value.as_str().and_then(|text| text.trim().parse::<f64>().ok());
    value.is_null() || spelt.is_some_and(|number| !number.is_finite())
}

fn limit(
    bound: &Bound,
    unit: Unit,
    of_peer: impl Fn(&Peer) -> Result<f64, String>,
) -> Result<Limit, String> {
    Ok(match bound {
        Bound::Number(number) => Limit { number: *number, shown: show_number(*number, unit) },
        Bound::Quantity(text) => Limit { number: unit.parse(text)?, shown: text.clone() },
        Bound::Relative(relative) => {
            let theirs = of_peer(&relative.peer())?;
            let times = relative.times.unwrap_or(1.0);
            let [ours, base] = [theirs * times, theirs].map(|number| show_number(number, unit));
            let shown = format!("{ours} ({times} times the {base} of {})", relative.peer());
            Limit { number: theirs * times, shown }
        }
    })
}

/// Keywords for objects accept any string, so text is read as JSON unless a string is asked for.
fn schema_complaint(
    judge: &SchemaJudge,
    wants: Wants,
    value: &Value,
    is_text: bool,
) -> Option<Complaint> {
    let Some(text) = value.as_str() else { return judge.complaint(value) };
    match serde_json::from_str::<Value>(text) {
        Ok(inner @ Value::String(_)) if is_text => judge.complaint(&inner),
        _ if wants == Wants::String => judge.complaint(value),
        // A JSONPath may lead to text that holds JSON, as a tool call's arguments do.
        Ok(inner) if is_text || inner.is_object() || inner.is_array() => judge.complaint(&inner),
        Err(_) if is_text || wants == Wants::Object => Some(Complaint::new("json", "not JSON")),
        _ => judge.complaint(value),
    }
}

/// Quotes the text around the match, which may lie far into it.
fn forbidden(regex: &Regex, text: &str) -> CheckOutcome {
    let Some(found) = regex.find(text) else { return CheckOutcome::Passed };
    let line_start = text[..found.start()].rfind('\n').map_or(0, |newline| newline + 1);
    let start = (line_start.max(found.start().saturating_sub(200))..)
        .find(|start| text.is_char_boundary(*start))
        .unwrap_or(0);
    let excerpt = format!("{}{}", if start > 0 { "…" } else { "" }, clip(&text[start..], 1000));
    CheckOutcome::failed(Kind::Predicate.of("not_matches"), excerpt)
        .wanted(format!("no match for /{regex}/"))
}

/// Text from the engine has a type if it spells JSON of that type.
fn is_or_spells(value: &Value, kind: JsonType, is_text: bool) -> bool {
    let spelt = value.as_str().filter(|_| is_text).and_then(|text| serde_json::from_str(text).ok());
    has_type(value, kind) || spelt.is_some_and(|json| has_type(&json, kind))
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

/// What a golden file holds for these values. In generated text, a time or an id is content.
pub fn golden_text(selection: &Selection, run_values: Option<&Values>) -> String {
    let lines: Vec<_> = selection.values.iter().map(as_lines).collect();
    let text = with_final_newline(&lines.join("\n"));
    if selection.is_generated {
        text
    } else {
        with_final_newline(&mask::mask_with(&text, run_values))
    }
}
