//! How far apart two values are.

use serde_json::Value;

use super::select::{Selection, number};
use super::show::{as_lines, diff, show, show_number};
use super::{CheckOutcome, Kind};
use crate::dialect::End;
use crate::scenario::{Check, Unit};
use crate::util::text::clip;

/// Equality in which 40 is 40.0, and numbers may differ by `within`.
pub fn alike(a: &Value, b: &Value, within: Option<f64>, is_text: bool) -> bool {
    distance(a, b, is_text && (within.is_some() || !b.is_string()))
        .is_some_and(|distance| distance <= within.unwrap_or(0.0))
}

/// The largest difference between numbers in like places. None if they differ in any other way.
fn distance(a: &Value, b: &Value, read_text: bool) -> Option<f64> {
    match (a, b) {
        _ if a == b => Some(0.0),
        (Value::String(_), _) | (_, Value::String(_)) if read_text => {
            distance(&read(a), &read(b), false)
        }
        // Whole numbers past 2^53, such as hashes, may differ and still be the same float.
        (Value::Number(x), Value::Number(y)) => match x.as_i128().zip(y.as_i128()) {
            Some((x, y)) => Some(x.abs_diff(y) as f64),
            None => Some((x.as_f64()? - y.as_f64()?).abs()),
        },
        (Value::Array(x), Value::Array(y)) if x.len() == y.len() => {
            largest(x.iter().zip(y).map(|(x, y)| distance(x, y, false)))
        }
        (Value::Object(x), Value::Object(y)) if x.len() == y.len() => {
            largest(x.iter().map(|(key, x)| distance(x, y.get(key)?, false)))
        }
        _ => None,
    }
}

fn largest(mut distances: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    distances.try_fold(0.0, |most, next| Some(f64::max(most, next?)))
}

/// Text as the JSON, or the list of numbers, that it spells.
fn read(value: &Value) -> Value {
    let Some(text) = value.as_str() else { return value.clone() };
    let words = text.split([' ', ',', '\n', '\t']).filter(|word| !word.is_empty());
    let numbers = || {
        words
            .map(|word| number(&word.into()).map(Value::from))
            .collect::<Option<Vec<_>>>()
            .filter(|list| !list.is_empty())
    };
    let parsed = serde_json::from_str(text).ok().or_else(|| number(value).map(Value::from));
    parsed.or_else(|| numbers().map(Value::from)).unwrap_or_else(|| value.clone())
}

/// Whether two selections are the same, for `same_as`. `other` names the second.
pub fn same(ours: &Selection, theirs: &Selection, check: &Check, other: &str) -> CheckOutcome {
    if let Some(min) = check.cosine {
        return same_directions(&ours.values, &theirs.values, min, other);
    }
    let within = check.within;
    let read_text = ours.is_text && within.is_some();
    same_values(ours.compared(), theirs.compared(), read_text, within, other).and(|| {
        match (&ours.comparable, &theirs.comparable) {
            (Some((_, ours)), Some((_, theirs))) => same_ends(ours, theirs, other),
            _ => CheckOutcome::Passed,
        }
    })
}

/// Each list of numbers in these, however deep. Bare numbers make one together.
fn vectors(values: &[Value]) -> Option<Vec<Vec<f64>>> {
    if let Some(numbers) = values.iter().map(Value::as_f64).collect::<Option<Vec<_>>>() {
        return (!numbers.is_empty()).then(|| vec![numbers]);
    }
    let inside = |value: &Value| vectors(read(value).as_array()?);
    Some(values.iter().map(inside).collect::<Option<Vec<_>>>()?.concat())
}

fn same_directions(ours: &[Value], theirs: &[Value], min: f64, other: &str) -> CheckOutcome {
    let Some((ours, theirs)) = vectors(ours).zip(vectors(theirs)) else {
        return CheckOutcome::Unobserved(format!("this and {other} are not both vectors"));
    };
    if !ours.iter().map(Vec::len).eq(theirs.iter().map(Vec::len)) {
        return CheckOutcome::failed(
            Kind::Differs.of("value"),
            format!("has another shape than {other}"),
        );
    }
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(x, y)| x * y).sum::<f64>();
    CheckOutcome::all(ours.iter().zip(&theirs).enumerate(), |(index, (a, b))| {
        // A vector of zeros has no direction, and its cosine is no number.
        let cosine = dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
        if cosine >= min - 1e-12 {
            return CheckOutcome::Passed;
        }
        let evidence = format!("vector {} has a cosine of {cosine:.6} with {other}", index + 1);
        CheckOutcome::failed(Kind::Differs.of("numbers"), evidence)
            .wanted(format!("at least {min}"))
    })
}

/// A reply with tool calls has different reasons in different dialects, so only limits are told
/// from the rest.
pub fn same_ends(ours: &[Option<End>], theirs: &[Option<End>], other: &str) -> CheckOutcome {
    let is_cut = |end: &Option<End>| end.map(|end| end == End::Limit);
    let mut pairs = ours.iter().map(is_cut).zip(theirs.iter().map(is_cut));
    let Some((ours, _)) = pairs.find(|(a, b)| a.zip(*b).is_some_and(|(a, b)| a != b)) else {
        return CheckOutcome::Passed;
    };
    let how = if ours == Some(true) { "a limit ended it" } else { "it ended by itself" };
    CheckOutcome::failed(
        Kind::Differs.of("finish reason"),
        format!("differs from {other} in its finish reason: {how}"),
    )
}

fn same_values(
    ours: &[Value],
    theirs: &[Value],
    read_text: bool,
    within: Option<f64>,
    other: &str,
) -> CheckOutcome {
    let whole = |values: &[Value]| if let [one] = values { one.clone() } else { values.into() };
    if ours.is_empty() || theirs.is_empty() {
        return CheckOutcome::Unobserved(format!("no value to compare with {other}"));
    }
    let distances = ours
        .iter()
        .zip(theirs)
        .map(|(a, b)| distance(a, b, read_text))
        .collect::<Option<Vec<f64>>>()
        .filter(|_| ours.len() == theirs.len());
    let (ours, theirs) = (whole(ours), whole(theirs));
    match distances.map(|distances| distances.into_iter().fold(0.0, f64::max)) {
        Some(distance) if distance <= within.unwrap_or(0.0) => CheckOutcome::Passed,
        Some(distance) => {
            let (place, ours, theirs) = farthest(&read(&ours), &read(&theirs));
            let place = if place.is_empty() { place } else { format!(" at {place}") };
            let distance = show_number(distance, Unit::Plain);
            let evidence = format!("differs from {other} by up to {distance}: {ours}{place}");
            CheckOutcome::failed(Kind::Differs.of("numbers"), evidence).wanted(theirs.to_string())
        }
        None => {
            let evidence = format!("differs from {other}: {}", clip(&show(&ours), 300));
            let diff = diff(&as_lines(&theirs), &as_lines(&ours), other, "this");
            CheckOutcome::failed(Kind::Differs.of("value"), evidence)
                .with(|it| it.detail = Some(diff))
        }
    }
}

/// Where two values of one shape differ most, and what each has there.
fn farthest(a: &Value, b: &Value) -> (String, Value, Value) {
    let parts: Vec<(String, &Value, &Value)> = match (a, b) {
        (Value::Array(x), Value::Array(y)) => x
            .iter()
            .zip(y)
            .enumerate()
            .map(|(index, (x, y))| (format!("[{index}]"), x, y))
            .collect(),
        (Value::Object(x), _) => x.iter().map(|(key, x)| (format!(".{key}"), x, &b[key])).collect(),
        _ => Vec::new(),
    };
    let apart = |(_, x, y): &(String, &Value, &Value)| distance(x, y, true).unwrap_or(0.0);
    match parts.into_iter().max_by(|first, second| apart(first).total_cmp(&apart(second))) {
        Some((step, x, y)) => {
            let (place, x, y) = farthest(x, y);
            (step + &place, x, y)
        }
        None => (String::new(), a.clone(), b.clone()),
    }
}
