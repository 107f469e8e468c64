//! A check's regexes as they are searched for.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use regex::{Regex, RegexSet};

use super::scan::lines;
use crate::record::{Secrets, VariantRecord};
use crate::scenario::template::escape_secrets_in_regex;
use crate::scenario::{Check, Predicate, Scenario, Subject};

/// What `no-fatal-log` looks for.
pub const FATAL_LINES: &str = concat!(
    r"(?:ERROR|WARNING|FATAL): [A-Za-z]+Sanitizer|:[0-9]+: runtime error: |",
    r"Assertion [`'].*' failed|double free or corruption|free\(\): (?:invalid|double free)|",
    r"(?:malloc|realloc|munmap_chunk|malloc_consolidate|tcache_thread_shutdown)\(\): |",
    r"corrupted (?:size vs\. prev_size|double-linked list|top size)|",
    r"\*\*\* (?:stack smashing|buffer overflow) detected|Fatal glibc error"
);

/// A search judges thousands of records by the same few regexes, and compiling one takes longer
/// than the judging.
pub fn compiled(pattern: &str) -> Option<Rc<Regex>> {
    thread_local!(static KNOWN: RefCell<HashMap<String, Option<Rc<Regex>>>> = RefCell::default());
    let compile = || Regex::new(pattern).ok().map(Rc::new);
    KNOWN.with_borrow_mut(|known| known.entry(pattern.into()).or_insert_with(compile).clone())
}

/// The check with the templates that the run filled, and its regexes widened to what they mean.
pub fn as_run(check: &Check, record: &VariantRecord) -> Result<Check, String> {
    let values = record.values().cloned().unwrap_or_default();
    let mut filled: Check = values.fill_all(check).map_err(|error| error.to_string())?;
    // A scrubbed secret still matches what its value would have.
    let with_secrets = |written: &str, pattern: &mut String| {
        *pattern = escape_secrets_in_regex(pattern);
        let hidden = record.scopes.first().and_then(|scope| scope.hidden_secrets.get(written));
        for name in hidden.into_iter().flatten() {
            *pattern += &format!("|{}", regex::escape(&Secrets::placeholder(name)));
        }
    };
    if let (Subject::Log { pattern, .. }, Some(written)) =
        (&mut filled.subject, check.log_pattern())
    {
        or_as_pasted(pattern);
        with_secrets(written, pattern);
    }
    for pair in filled.predicates.iter_mut().zip(&check.predicates) {
        match pair {
            (Predicate::Matches(pattern), Predicate::Matches(written)) => {
                with_secrets(written, pattern)
            }
            (Predicate::NotMatches(pattern), Predicate::NotMatches(written)) => {
                or_as_pasted(pattern);
                with_secrets(written, pattern);
            }
            _ => {}
        }
    }
    Ok(filled)
}

/// A line that is pasted as a regex doesn't match itself if it has brackets, or a line end from its
/// block. Such a pattern also matches its own text.
fn or_as_pasted(pattern: &mut String) {
    let line = pattern.strip_suffix('\n').unwrap_or(pattern);
    let is_prose = line.contains(' ') || line.len() < pattern.len();
    let is_pasted =
        is_prose && line.contains(char::is_alphabetic) && !line.contains(['\\', '^', '$']);
    if is_pasted && compiled(pattern).is_some_and(|regex| !regex.is_match(line)) {
        let end = if line.len() < pattern.len() { "$" } else { "" };
        *pattern += &format!("|{}{end}", regex::escape(line));
    }
}

/// Every regex that may be matched against a variant's log: a sibling's check may read it too.
pub fn of_logs(checks: &[&Check], record: &VariantRecord) -> BTreeSet<String> {
    let written = checks.iter().filter_map(|check| {
        as_run(check, record)
            .ok()?
            .log_pattern()
            .map(str::to_owned)
            .filter(|it| Regex::new(it).is_ok())
    });
    written.collect()
}

/// A scenario's checks of the log, one for each regex.
pub fn log_checks(scenario: &Scenario) -> Vec<&Check> {
    let mut seen = BTreeSet::new();
    let all = scenario.variants.iter().flat_map(|plan| plan.leaf_checks());
    all.filter(|check| check.log_pattern().is_some_and(|pattern| seen.insert(pattern))).collect()
}

/// Whether a check with one of these regexes would see the line.
pub fn any_matches(regexes: &RegexSet, line: &str) -> bool {
    regexes.is_match(line) || lines::as_shown(line).iter().flatten().any(|it| regexes.is_match(it))
}
