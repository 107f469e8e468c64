//! A written check with one subject: its predicates, and what it is compared with.

use std::collections::{BTreeMap, HashMap};

use super::VariantView;
use super::contracts;
use super::oracle::compare::same;
use super::oracle::predicates::Predicates;
use super::oracle::select::{Selection, Selector, number};
use super::oracle::show::show_number;
use super::oracle::{CheckOutcome, drift, solo};
use super::root_causes::RootCauses;
use super::scan::{Reading, Visitor, scan};
use super::tally::{Per, Tally};
use crate::dialect::scoring;
use crate::record::{Integrity, Observation, Round};
use crate::scenario::check::{Peer, ProbePart, ReplyPart};
use crate::scenario::{Check, Filter, Predicate, Reference, Stat, Subject, Unit};
use crate::util::text::plural;

/// Where a value lies, so that its like can be found in another step or variant.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    repeat: u32,
    /// Within the step.
    round: u32,
    copy: u32,
}

impl Position {
    fn of(check: &Check, round: &Round, observation: Option<&Observation>) -> Self {
        Self {
            repeat: round.repeat,
            round: if Per::of(check) == Per::Round { round.index } else { 0 },
            copy: observation.map_or(0, |observation| observation.exchange.copy),
        }
    }
}

type Selections = BTreeMap<Position, Selection>;

/// Every value of a check's subject in a variant.
pub fn collect(view: &VariantView, check: &Check) -> Result<Selections, String> {
    struct Collector<'a>(&'a Check, Selections);
    impl Visitor for Collector<'_> {
        fn reading(&mut self, _: usize, reading: Reading) {
            if let Ok(mut selection) = reading.selected {
                selection.scored = reading.observation.and_then(|it| scored(self.0, it));
                self.1.insert(Position::of(self.0, reading.round, reading.observation), selection);
            }
        }
    }
    let record = view.record;
    if record.integrity != Integrity::Sealed || record.error.is_some() || record.skipped.is_some() {
        return Err(format!("`{}` did not run to its end", view.plan.name));
    }
    let mut collector = Collector(check, BTreeMap::new());
    scan(view, &RootCauses::of(view), &[Selector::new(check)?], &mut collector);
    Ok(collector.1)
}

fn scored(check: &Check, observation: &Observation) -> Option<(String, String)> {
    check.peer_margin()?;
    let [choice] = &observation.reply().choices[..] else { return None };
    let key = scoring::reply_key(&observation.exchange.key, choice);
    choice.has_only_text().then(|| (choice.text.clone(), key))
}

fn collect_in(view: &VariantView, variant: &str, check: &Check) -> Result<Selections, String> {
    collect(&view.sibling(variant).ok_or_else(|| format!("`{variant}` is not in this run"))?, check)
}

fn folded(stat: Stat, selections: &Selections) -> Option<f64> {
    let values = selections.values().flat_map(|selection| &selection.values);
    stat.fold(&mut values.filter_map(number).collect::<Vec<_>>())
}

/// Whether a request is compared with a probe, or a probe with a request.
fn is_of_other_kind(check: &Check, peer: &Peer) -> bool {
    if check.request().is_some() { peer.exec.is_some() } else { peer.request.is_some() }
}

/// Every value that `check` would have if its subject were the peer.
fn collect_peer(view: &VariantView, check: &Check, peer: &Peer) -> Result<Selections, String> {
    let mut twin = check.clone();
    let is_timed = check.unit() == Unit::Seconds;
    twin.subject = match (check.subject.clone(), peer.request.clone(), peer.exec.clone()) {
        (Subject::Reply { part, .. }, Some(request), _) => Subject::Reply { request, part },
        (Subject::Probe { part, .. }, _, Some(step)) => Subject::Probe { step, part },
        (_, Some(request), _) => Subject::Reply {
            request,
            part: if is_timed { ReplyPart::Duration } else { ReplyPart::Text },
        },
        (_, _, Some(step)) => Subject::Probe {
            step,
            part: if is_timed { ProbePart::Duration } else { ProbePart::Stdout },
        },
        (same, None, None) => same,
    };
    if let Some(path) = &peer.json {
        twin.filters.retain(|filter| !matches!(filter, Filter::Json(_) | Filter::EachEvent(_)));
        twin.filters.push(Filter::Json(path.clone()));
    }
    match &peer.variant {
        Some(variant) => collect_in(view, variant, &twin),
        None => collect(view, &twin),
    }
}

/// The values of the peer that `check` is compared with.
fn peer_values(view: &VariantView, check: &Check, peer: &Peer) -> Result<Selections, String> {
    let all = collect_peer(view, check, peer)?;
    let Some(stat) = check.stat() else { return Ok(all) };
    Ok(folded(stat, &all)
        .map(|number| (Position::default(), Selection::one(number)))
        .into_iter()
        .collect())
}

fn has_one_round(view: &VariantView, check: &Check, peer: &Peer) -> bool {
    let plan =
        peer.variant.as_ref().and_then(|name| view.sibling(name)).map_or(view.plan, |it| it.plan);
    let step = match (
        peer.request.as_deref().or(check.request().filter(|_| peer.exec.is_none())),
        peer.exec.as_deref().or(check.step()),
    ) {
        (Some(request), _) => plan.step_of_request(request),
        (None, step) => step.and_then(|name| plan.step(name)),
    };
    check.stat().is_some()
        || step.is_none_or(|step| plan.rounds(step) == 1 && step.duration().is_none())
}

enum Comparison {
    Solo,
    /// By copy.
    Rounds(HashMap<u32, FirstRound>),
    Peer {
        name: String,
        /// Whether its plan has one round, which every round here is then compared with.
        has_one_round: bool,
        values: Result<Selections, String>,
    },
}

struct FirstRound {
    selection: Selection,
    trial: usize,
    /// Whether a later round was compared with it.
    was_compared: bool,
}

pub struct Assertion<'a> {
    view: VariantView<'a>,
    pub selector: Selector,
    predicates: Predicates,
    comparison: Option<Comparison>,
    /// For `stat`: the numbers so far, and the last round that gave one.
    numbers: Vec<f64>,
    last_round: Option<u32>,
    /// The smallest and the largest value that was compared with a bound.
    range: Option<(f64, f64)>,
}

impl<'a> Assertion<'a> {
    /// The error says why the check can't be decided in any trial.
    pub fn new(view: &VariantView<'a>, written: &Check) -> Result<Self, String> {
        let mut check = view.as_run(written)?;
        // A probe prints text, and has none of the rest that a whole reply is compared by.
        if written.peer().is_some_and(|peer| is_of_other_kind(written, peer) || peer.json.is_some())
            && let Subject::Reply { part: part @ ReplyPart::Default, .. } = &mut check.subject
        {
            *part = ReplyPart::Text;
        }
        let check = &check;
        let of_peer = |peer: &Peer| {
            let number =
                folded(check.stat().unwrap_or(Stat::Median), &collect_peer(view, check, peer)?);
            number.ok_or_else(|| format!("{peer} gave no value to compare with"))
        };
        let comparison = check.same_as().map(|reference| match reference {
            Reference::Solo { .. } => Comparison::Solo,
            Reference::Rounds => Comparison::Rounds(HashMap::new()),
            Reference::Peer { peer, .. } => Comparison::Peer {
                name: peer.to_string(),
                has_one_round: has_one_round(view, check, peer),
                values: peer_values(view, check, peer),
            },
        });
        let golden = written.golden().and_then(|file| view.plan.goldens.get(&file.0));
        Ok(Self {
            view: *view,
            selector: Selector::new(check)?,
            predicates: Predicates::new(check, golden, view.record.values(), of_peer)?,
            comparison,
            numbers: Vec::new(),
            last_round: None,
            range: None,
        })
    }

    pub fn take(&mut self, reading: Reading, tally: &mut Tally) {
        let Reading { round, observation, selected } = reading;
        let (trial, exchange) = (tally.per.trial(round), observation.map(|it| &it.exchange));
        let selection = match selected {
            Ok(selection) => selection,
            Err(reason) => {
                return tally.note_for(trial, exchange, CheckOutcome::Unobserved(reason));
            }
        };
        if self.selector.check.stat().is_some() {
            match selection.values.iter().map(number).collect::<Option<Vec<_>>>() {
                Some(numbers) if !numbers.is_empty() => self.numbers.extend(numbers),
                _ => tally
                    .note(trial, CheckOutcome::Unobserved("a round gave no number to fold".into())),
            }
            self.last_round = Some(round.id);
            return;
        }
        let line = selection.lines.first().map(|(number, _)| *number);
        let outcome =
            self.judge(&selection, round, observation, trial).with(|it| it.log_line = line);
        tally.note_for(trial, exchange, self.view.placed(outcome, round, exchange));
    }

    fn judge(
        &mut self,
        selection: &Selection,
        round: &Round,
        observation: Option<&Observation>,
        trial: usize,
    ) -> CheckOutcome {
        let position = Position::of(&self.selector.check, round, observation);
        let check = &self.selector.check;
        let has_bound = |it: &Predicate| matches!(it, Predicate::AtLeast(_) | Predicate::AtMost(_));
        let counts_lines = check.log_pattern().is_some() && check.filters.is_empty();
        if check.predicates.iter().any(has_bound) && !counts_lines {
            for value in selection.values.iter().filter_map(number) {
                let (min, max) = self.range.unwrap_or((value, value));
                self.range = Some((min.min(value), max.max(value)));
            }
        }
        self.predicates.judge(selection).and(|| match (&mut self.comparison, observation) {
            (Some(Comparison::Solo), Some(loaded)) => {
                against_solo(&self.view, &self.selector, loaded, selection)
                    .unwrap_or_else(CheckOutcome::Unobserved)
            }
            (Some(Comparison::Rounds(by_copy)), _) => {
                let this =
                    || FirstRound { selection: selection.clone(), trial, was_compared: false };
                let first = by_copy.entry(position.copy).or_insert_with(this);
                first.was_compared |= first.trial != trial;
                same(selection, &first.selection, check, "the first round")
            }
            (Some(Comparison::Peer { values: Err(reason), .. }), _) => {
                CheckOutcome::Unobserved(reason.clone())
            }
            (Some(Comparison::Peer { name, has_one_round, values: Ok(theirs) }), _) => {
                let round = if *has_one_round { 0 } else { position.round };
                let nearest = [
                    Position { round, ..position },
                    Position { round, copy: 0, ..position },
                    Position { round, copy: 0, repeat: 0 },
                ];
                // Other copies and repeats have other generated prompts.
                let is_seeded = observation
                    .and_then(|it| self.view.plan.request(&it.exchange.name)?.prompt_tokens())
                    .is_some();
                let twin =
                    nearest[..if is_seeded { 1 } else { 3 }].iter().find_map(|at| theirs.get(at));
                let outcome = same(selection, twin.unwrap_or(&Selection::default()), check, name);
                let ours = observation.and_then(|it| scored(check, it));
                match (outcome, ours.zip(twin.and_then(|it| it.scored.clone()))) {
                    (CheckOutcome::Failed(_), Some((ours, theirs))) if ours.0 != theirs.0 => {
                        against_drift(&self.view, check, &ours, &theirs, name)
                            .unwrap_or_else(CheckOutcome::Unobserved)
                    }
                    (outcome, _) => outcome,
                }
            }
            _ => CheckOutcome::Passed,
        })
    }

    /// Judges what could be decided only when every round was seen.
    pub fn finish(mut self, tally: &mut Tally) {
        if let Some(stat) = self.selector.check.stat()
            && let Some(round) = self.last_round.and_then(|id| self.view.round(id))
            && let Some(number) = stat.fold(&mut self.numbers)
        {
            let trial = round.repeat as usize;
            let place =
                format!("{stat:?} of {}", plural(self.numbers.len(), "value")).to_lowercase();
            let outcome = self.judge(&Selection::one(number), &round, None, trial);
            tally.note(trial, outcome.with(|failure| failure.place = place));
        }
        tally.measured = self.range.map(|range| {
            let [min, max] =
                [range.0, range.1].map(|it| show_number(it, self.selector.check.unit()));
            if min == max { min } else { format!("{min} to {max}") }
        });
        if let Some(Comparison::Rounds(by_copy)) = &self.comparison
            && by_copy.values().all(|first| !first.was_compared)
        {
            for first in by_copy.values() {
                tally.note(
                    first.trial,
                    CheckOutcome::Unobserved("`same_as: rounds` needs two rounds or more".into()),
                );
            }
        }
    }
}

/// Finds the solo twin and the scores in the record, for the oracle.
fn against_solo(
    view: &VariantView,
    selector: &Selector,
    loaded: &Observation,
    selection: &Selection,
) -> Result<CheckOutcome, String> {
    let VariantView { plan, record, .. } = view;
    let exchange = &loaded.exchange;
    let missing = |what: &str| match &record.reference_failure {
        Some(reason) => format!("{what}: {}", reason.lines().next().unwrap_or_default()),
        None => format!("{what} in this record"),
    };
    let solo = record.solos.get(&exchange.key).and_then(|twin| record.observation(twin));
    let twins = solo::Twins {
        lab: &view.plan.lab,
        solo: &solo.ok_or_else(|| missing("the request was not sent alone"))?,
        request: plan.request(&exchange.name).ok_or("the request is not in the plan")?,
        asked: &contracts::read(view, exchange).asked,
        schema: plan.schemas.get(&exchange.name),
        loaded,
    };
    solo::judge(&twins, selector, selection, |choice| {
        let scores = record.rescores.get(&scoring::reply_key(&exchange.key, choice));
        scores.ok_or_else(|| missing("the reply differs from solo, and was not re-scored"))
    })
}

/// Each reply is a text, and its name among its own variant's scores.
fn against_drift(
    view: &VariantView,
    check: &Check,
    ours: &(String, String),
    theirs: &(String, String),
    name: &str,
) -> Result<CheckOutcome, String> {
    let missing = || format!("the reply differs from {name}, and was not scored");
    let sibling =
        check.other_variants().last().and_then(|it| view.sibling(it)).ok_or_else(missing)?;
    let our_scores = view.record.rescores.get(&ours.1).ok_or_else(missing)?;
    let their_scores = sibling.record.rescores.get(&theirs.1).ok_or_else(missing)?;
    let margin = check.peer_margin().unwrap_or_default();
    drift::judge((&ours.0, our_scores), (&theirs.0, their_scores), margin, name)
}
