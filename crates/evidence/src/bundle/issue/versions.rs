//! What a bisection learnt, as a draft says it.

use serde_json::Value;

use crate::bundle::markdown::span;

/// `found` is a stored bisection.
pub fn lines(found: &Value) -> Vec<String> {
    let rows = found["revisions"].as_array().map_or(&[][..], Vec::as_slice);
    let name = |row: &Value| span(row["revision"].as_str().unwrap_or_default(), 200);
    let with_rate =
        |row: &Value| format!("{} (failed in {} of {} runs)", name(row), row["hits"], row["runs"]);
    let (is_bad, is_good) = (|it: &Value| it["state"] == "bad", |it: &Value| it["state"] == "good");
    let bisected = |key: &str, what: &str| {
        found[key].as_str().map(|it| format!("{what}, by bisection: {}", span(it, 200)))
    };
    let (first_bad, first_fixed) =
        (bisected("first_bad", "First bad"), bisected("first_fixed", "First fixed"));
    let (Some(first), Some(last)) = (rows.iter().position(is_bad), rows.iter().rposition(is_bad))
    else {
        return first_bad.into_iter().chain(first_fixed).collect();
    };
    let good = rows[..first].iter().rfind(|it| is_good(it));
    let mut lines = Vec::from_iter(good.map(|it| format!("Last good: {}", with_rate(it))));
    lines.push(
        first_bad.unwrap_or(format!("Oldest that was seen to be bad: {}", with_rate(&rows[first]))),
    );
    lines.push(first_fixed.unwrap_or(match rows[last..].iter().find(|it| is_good(it)) {
        Some(later) => format!("Good again: {}", with_rate(later)),
        None => format!("Still bad: {}", with_rate(&rows[last])),
    }));
    // Only commits have titles, and between releases lie commits that nobody has run.
    if rows.iter().all(|it| it["title"].is_null()) {
        let state =
            |it: &Value| format!("{} {}", name(it), it["state"].as_str().unwrap_or_default());
        lines.push(format!(
            "Only these releases were tried: {}.",
            Vec::from_iter(rows.iter().take(40).map(state)).join(", ")
        ));
    }
    lines
}
