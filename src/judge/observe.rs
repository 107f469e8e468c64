//! One pass over a variant's record that gives each check the values of its subject.

use regex::{Regex, RegexSet};
use serde_json::Value;

use super::Case;
use super::built_in::{Causes, Standing};
use super::subjects::{Found, Looked, Selector};
use crate::dialect::Reply;
use crate::record::{Exchange, Round};
use crate::util::text::clip;

const MAX_QUOTED_LINES: usize = 3;
const MAX_CAPTURES: usize = 200_000;

/// A subject's values at one place.
pub struct Sighting<'a> {
    /// For a whole-run subject, the round of its first matching line, or the last one.
    pub round: &'a Round,
    pub request: Option<(&'a Exchange, &'a Reply)>,
    pub looked: Looked,
}

pub trait Observer {
    /// `selector` is an index into the selectors.
    fn sighting(&mut self, selector: usize, sighting: Sighting);

    /// Every request, failed ones too.
    fn request(&mut self, _: &Round, _: &Exchange, _: &Reply, _: &Standing) {}
}

/// Returns false if a part of the record could not be read.
pub fn observe(
    case: &Case,
    causes: &Causes,
    selectors: &[&Selector],
    observer: &mut impl Observer,
) -> bool {
    probes(case, causes, selectors, observer);
    resources(case, selectors, observer);
    logs(case, selectors, observer);

    let (plan, record) = (case.plan(), case.record());
    let mut whole = true;
    let readable = record.each_exchange(|round, exchange| {
        let (Some(request), Some(bytes)) =
            (plan.request(&exchange.name), record.bytes(exchange.reply))
        else {
            whole = false;
            return;
        };
        let reply = Reply::parse(&exchange.path, exchange.content_type.as_deref(), bytes);
        let standing = causes.standing(round, request, exchange, &reply);
        observer.request(round, exchange, &reply, &standing);
        for (index, selector) in selectors.iter().enumerate() {
            if matches!(standing, Standing::Sound)
                && selector.check.request.as_ref() == Some(&exchange.name)
            {
                observer.sighting(
                    index,
                    Sighting {
                        round,
                        request: Some((exchange, &reply)),
                        looked: selector.in_reply(request, exchange, &reply),
                    },
                );
            }
        }
    });
    whole && readable
}

fn probes(case: &Case, causes: &Causes, selectors: &[&Selector], observer: &mut impl Observer) {
    let record = case.record();
    for exec in &record.execs {
        let was_cut_short =
            exec.exit.is_none_or(|exit| exit.code() != 0 && causes.ran_out_of_memory(exec.round));
        let Some(round) = record.rounds.get(exec.round as usize).filter(|_| !was_cut_short) else {
            continue;
        };
        for (index, selector) in
            selectors.iter().enumerate().filter(|(_, selector)| selector.check.exec == round.step)
        {
            observer.sighting(
                index,
                Sighting { round, request: None, looked: selector.in_probe(exec, record) },
            );
        }
    }
}

/// The rounds that a whole-run check looks at, repeat by repeat.
fn scopes<'a>(case: &Case<'a>, selector: &Selector) -> Vec<Vec<&'a Round>> {
    let within =
        |round: &&Round| selector.check.step.is_none() || selector.check.step == round.step;
    let repeats = case.record().rounds.chunk_by(|a, b| a.repeat == b.repeat);
    repeats
        .map(|rounds| rounds.iter().filter(within).collect::<Vec<_>>())
        .filter(|rounds| !rounds.is_empty())
        .collect()
}

fn resources(case: &Case, selectors: &[&Selector], observer: &mut impl Observer) {
    for (index, selector) in selectors.iter().enumerate() {
        let Some(resource) = selector.check.resource else { continue };
        for rounds in scopes(case, selector) {
            let looked = match case.record().is_external() {
                true => Err("a server under --url has no scope to measure".into()),
                false => selector.in_rounds(resource, &rounds, case.record()),
            };
            observer.sighting(
                index,
                Sighting { round: rounds[rounds.len() - 1], request: None, looked },
            );
        }
    }
}

#[derive(Clone, Default)]
struct Matches {
    count: u64,
    found: Found,
    first_round: Option<u32>,
}

fn logs(case: &Case, selectors: &[&Selector], observer: &mut impl Observer) {
    let record = case.record();
    let readers: Vec<(usize, &Selector, &Regex)> = selectors
        .iter()
        .enumerate()
        .filter_map(|(index, selector)| Some((index, *selector, selector.log.as_ref()?)))
        .collect();
    if readers.is_empty() {
        return;
    }
    // Most lines match nothing, and one search says so for all the checks.
    let any = RegexSet::new(readers.iter().map(|(.., regex)| regex.as_str())).ok();
    // A line that the expected evidence is in must be quoted, even if it isn't among the first.
    let symptoms =
        case.plan().expect.failure().map(|failure| failure.symptoms()).unwrap_or_default();
    let telling: Vec<Regex> =
        symptoms.iter().filter_map(|(_, pattern)| Regex::new((*pattern)?).ok()).collect();
    let mut matches = vec![vec![Matches::default(); case.repeats()]; readers.len()];
    record.each_log_line(|line| {
        let text = std::str::from_utf8(line.text)
            .map_or_else(|_| String::from_utf8_lossy(line.text), Into::into);
        let Some(round) = any
            .as_ref()
            .is_none_or(|any| any.is_match(&text))
            .then(|| record.round_at(line.at))
            .flatten()
        else {
            return;
        };
        for ((_, selector, regex), by_repeat) in readers.iter().zip(&mut matches) {
            let in_step = selector.check.step.is_none() || selector.check.step == round.step;
            let Some((at, kept)) =
                regex.find(&text).filter(|_| in_step).zip(by_repeat.get_mut(round.repeat as usize))
            else {
                continue;
            };
            kept.count += 1;
            kept.first_round.get_or_insert(round.id);
            let is_news = |regex: &Regex| {
                regex.is_match(&text)
                    && kept.found.lines.iter().all(|(_, quoted)| !regex.is_match(quoted))
            };
            let quoted = kept.found.lines.len();
            if quoted < MAX_QUOTED_LINES
                || (quoted < 2 * MAX_QUOTED_LINES && telling.iter().any(is_news))
            {
                let start = (0..=at.start().saturating_sub(300))
                    .rev()
                    .find(|start| text.is_char_boundary(*start))
                    .unwrap_or(0);
                kept.found.lines.push((line.number, clip(&text[start..], 1000)));
            }
            match &selector.capture {
                _ if kept.found.values.len() > MAX_CAPTURES => {}
                Some(capture) => kept.found.values.extend(
                    capture
                        .captures_iter(&text)
                        .filter_map(|groups| Some(Value::from(groups.get(1)?.as_str()))),
                ),
                None if selector.check.golden.is_some() => {
                    kept.found.values.push(text.as_ref().into())
                }
                None => {}
            }
        }
    });
    for ((index, selector, regex), mut by_repeat) in readers.into_iter().zip(matches) {
        for rounds in scopes(case, selector) {
            let last = rounds[rounds.len() - 1];
            let Matches { count, mut found, first_round } =
                by_repeat.get_mut(last.repeat as usize).map(std::mem::take).unwrap_or_default();
            let is_cut = record
                .seal
                .log_complete_for
                .as_ref()
                .is_some_and(|kept| !kept.iter().any(|pattern| pattern == regex.as_str()));
            let looked = if record.is_external() && !is_probe_step(case, selector) {
                Err("a server under --url gives no log".into())
            } else if is_cut && !(count > 0 && forbids_any(selector)) {
                Err("the record holds only a part of the log".into())
            } else if found.values.len() > MAX_CAPTURES {
                Err(format!("more than {MAX_CAPTURES} values were captured"))
            } else {
                found.is_text = selector.capture.is_some();
                let is_empty = if found.is_text { found.values.is_empty() } else { count == 0 };
                found.lacking = is_empty.then(|| "no matching line".into());
                if !found.is_text && selector.check.golden.is_none() {
                    found.values = vec![count.into()];
                }
                Ok(found)
            };
            let round = first_round.map_or(last, |id| &record.rounds[id as usize]);
            observer.sighting(index, Sighting { round, request: None, looked });
        }
    }
}

fn is_probe_step(case: &Case, selector: &Selector) -> bool {
    let plan = case.plan();
    selector
        .check
        .step
        .as_ref()
        .and_then(|name| plan.step_index(name))
        .is_some_and(|step| plan.steps[step].exec.is_some())
}

/// Then one line in a part of the log decides the check.
fn forbids_any(selector: &Selector) -> bool {
    let check = &selector.check;
    selector.capture.is_none()
        && (check.equals == Some(0.into())
            || check.exists == Some(false)
            || check.at_most == Some(crate::scenario::Bound::Number(0.0)))
}
