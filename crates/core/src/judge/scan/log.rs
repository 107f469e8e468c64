//! The values of `log` checks, from one pass over the log.

use std::rc::Rc;

use regex::Regex;

use super::lines::{self, Echoes};
use super::{Reading, Span, Visitor, looks_at, spans};
use crate::judge::oracle::select::{Selected, Selection, Selector, first_groups};
use crate::judge::{VariantView, patterns};
use crate::scenario::{Bound, Predicate};
use crate::util::text::clip;

const MAX_QUOTED_LINES: usize = 3;
const MAX_CAPTURES: usize = 200_000;

/// One check's search of the log.
struct Search<'a> {
    index: usize,
    selector: &'a Selector,
    regex: Rc<Regex>,
    /// Only for a check that forbids the engine's words about a fault.
    echoes: Option<Echoes<'a>>,
    by_repeat: Vec<Matches>,
}

#[derive(Clone, Default)]
struct Matches {
    count: u64,
    selection: Selection,
    first_round: Option<u32>,
}

pub fn scan(view: &VariantView, selectors: &[Selector], visitor: &mut impl Visitor) {
    let search = |index: usize| {
        let selector = &selectors[index];
        let regex = patterns::compiled(selector.check.log_pattern()?)?;
        let echoes = (forbids_every_line(selector) && names_a_fault(view, selector))
            .then(|| Echoes::new(view, &regex));
        Some(Search {
            index,
            selector,
            regex,
            echoes,
            by_repeat: vec![Matches::default(); view.repeats()],
        })
    };
    let mut searches: Vec<Search> = (0..selectors.len()).filter_map(search).collect();
    if searches.is_empty() {
        return;
    }
    // Most lines match nothing, and one search says so for all the checks.
    let each = Vec::from_iter(searches.iter().map(|search| format!("(?:{})", search.regex)));
    let any = patterns::compiled(&each.join("|"));
    let symptoms = view.plan.expect.failure().map(|failure| failure.symptoms()).unwrap_or_default();
    let expected: Vec<Regex> =
        symptoms.iter().filter_map(|(_, pattern)| Regex::new((*pattern)?).ok()).collect();
    view.record.each_log_line(|line| {
        let text = lines::decode(line.text);
        if any.as_ref().is_some_and(|any| lines::find(any, &text).is_none()) {
            return;
        }
        let Some(round) = view.record.round_at(line.at) else { return };
        for search in searches.iter_mut().filter(|search| looks_at(&search.selector.check, &round))
        {
            if let Some((text, start)) = lines::find(&search.regex, &text)
                && !search.echoes.as_ref().is_some_and(|echoes| echoes.explain(&text))
                && let Some(matches) = search.by_repeat.get_mut(round.repeat as usize)
            {
                matches.first_round.get_or_insert(round.id);
                matches.quote(line.number, &text, start, &expected);
                matches.add(search.selector, &text);
            }
        }
    });
    for mut search in searches {
        for Span { last, .. } in spans(view, &search.selector.check) {
            let matches = search
                .by_repeat
                .get_mut(last.repeat as usize)
                .map(std::mem::take)
                .unwrap_or_default();
            let round = matches.first_round.and_then(|id| view.round(id)).unwrap_or(last);
            let selected = matches.into_selection(view, search.selector);
            visitor.reading(search.index, Reading { round: &round, observation: None, selected });
        }
    }
}

impl Matches {
    /// Keeps the first few lines, and a later one if it is the first with the `expected` evidence.
    fn quote(&mut self, number: u64, text: &str, match_start: usize, expected: &[Regex]) {
        let lines = &mut self.selection.lines;
        let is_news = |regex: &Regex| {
            regex.is_match(text) && lines.iter().all(|(_, quoted)| !regex.is_match(quoted))
        };
        if lines.len() < MAX_QUOTED_LINES
            || (lines.len() < 2 * MAX_QUOTED_LINES && expected.iter().any(is_news))
        {
            let start =
                (0..=match_start.saturating_sub(300)).rfind(|at| text.is_char_boundary(*at));
            lines.push((number, clip(&text[start.unwrap_or(0)..], 1000)));
        }
    }

    fn add(&mut self, selector: &Selector, text: &str) {
        self.count += 1;
        let values = &mut self.selection.values;
        match &selector.capture {
            _ if values.len() > MAX_CAPTURES => {}
            Some(capture) => values.extend(first_groups(capture, text)),
            None if selector.check.golden().is_some() => values.push(text.into()),
            None => {}
        }
    }

    fn into_selection(self, view: &VariantView, selector: &Selector) -> Selected {
        let Self { count, mut selection, .. } = self;
        let check = &selector.check;
        let is_of_probe = check.step().and_then(|name| view.plan.step(name)?.probe()).is_some();
        if view.record.is_external() && !is_of_probe {
            return Err("a server under --url gives no log".into());
        }
        let is_kept = |kept: &String| check.log_pattern() == Some(kept);
        let complete_for = view.record.seal.log_complete_for.as_ref();
        let is_cut = complete_for.is_some_and(|kept| !kept.iter().any(is_kept));
        if is_cut && !(count > 0 && forbids_every_line(selector)) {
            return Err("the record holds only a part of the log".into());
        }
        if selection.values.len() > MAX_CAPTURES {
            return Err(format!("more than {MAX_CAPTURES} values were captured"));
        }
        selection.is_text = selector.capture.is_some();
        let is_empty = if selection.is_text { selection.values.is_empty() } else { count == 0 };
        selection.lacking = is_empty.then(|| "no matching line".into());
        if !selection.is_text && check.golden().is_none() {
            selection.values = vec![count.into()];
        }
        Ok(selection)
    }
}

/// Any other check may be looking for the prompt itself, to see that it is not logged.
fn names_a_fault(view: &VariantView, selector: &Selector) -> bool {
    let words =
        "(?i)assert|abort|error|fatal|fail|traceback|exception|panic|segv|segfault|sanitizer";
    let pattern = selector.check.log_pattern().unwrap_or_default();
    view.plan.lab.checks.values().any(|check| check.log_pattern() == Some(pattern))
        || Regex::new(words).expect("valid").is_match(pattern)
}

/// Such a check fails on one matching line, even if the rest of the log is missing.
fn forbids_every_line(selector: &Selector) -> bool {
    let forbidding = [
        Predicate::Equals(0.into()),
        Predicate::Exists(false),
        Predicate::AtMost(Bound::Number(0.0)),
    ];
    selector.capture.is_none() && selector.check.predicates.iter().any(|it| forbidding.contains(it))
}
