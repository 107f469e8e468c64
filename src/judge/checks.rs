//! Evaluates all of a variant's checks, in one pass over its record.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::built_in::{BuiltIns, Causes, Standing};
use super::compare::same;
use super::observe::{Observer, Sighting, observe};
use super::predicates::{self, Predicates};
use super::subjects::{Found, Selector};
use super::tally::{Finding, Mark, Per, Tally};
use super::{Case, overlap, solo, stats};
use crate::dialect::Reply;
use crate::record::{Exchange, Integrity, Round};
use crate::scenario::{Check, SameAs, SameAsWord, Stat};

pub struct Findings {
    /// The built-in checks, then the scenario's, then the lab's.
    pub tallies: Vec<Tally>,
    /// False if a part of the record could not be read.
    pub whole: bool,
}

/// (repeat, round within the step, copy): where the like value lies in another step or variant.
type Position = (u32, u32, u32);

fn position(check: &Check, sighting: &Sighting) -> Position {
    let index = if per(check) == Per::Round { sighting.round.index } else { 0 };
    (sighting.round.repeat, index, sighting.request.map_or(0, |(exchange, _)| exchange.copy))
}

fn per(check: &Check) -> Per {
    if check.log.is_some() || check.resource.is_some() || check.stat.is_some() {
        Per::Repeat
    } else {
        Per::Round
    }
}

/// The check with the templates that the run filled.
pub fn as_run(case: &Case, check: &Check) -> Result<Check, String> {
    let values = case.record().scopes.first().map(|scope| scope.values.clone()).unwrap_or_default();
    values.fill_all(check).map_err(|error| error.to_string())
}

/// Every value of a check's subject in a variant, for others to be compared with.
pub fn collect(case: &Case, check: &Check) -> Result<BTreeMap<Position, Found>, String> {
    struct Collector<'a>(&'a Check, BTreeMap<Position, Found>);
    impl Observer for Collector<'_> {
        fn sighting(&mut self, _: usize, sighting: Sighting) {
            let position = position(self.0, &sighting);
            self.1.extend(sighting.looked.ok().map(|found| (position, found)));
        }
    }
    let record = case.record();
    if record.integrity != Integrity::Sealed || record.error.is_some() || record.skipped.is_some() {
        return Err(format!("`{}` did not run to its end", case.plan().name));
    }
    let mut collector = Collector(check, BTreeMap::new());
    observe(case, &Causes::of(case), &[&Selector::new(check)?], &mut collector);
    Ok(collector.1)
}

fn folded(stat: Stat, found: &BTreeMap<Position, Found>) -> Option<f64> {
    stats::fold(
        stat,
        &mut found
            .values()
            .flat_map(|found| &found.values)
            .filter_map(predicates::number)
            .collect::<Vec<_>>(),
    )
}

enum Comparison {
    Solo,
    /// By copy: the first round's values and trial, and whether a later round was held against them.
    Rounds(HashMap<u32, (Vec<Value>, usize, bool)>),
    Peer(String, Result<BTreeMap<Position, Found>, String>),
}

/// A check with one subject, under way.
struct Leaf {
    selector: Selector,
    predicates: Predicates,
    comparison: Option<Comparison>,
    /// For `stat`: the numbers so far, and the last round that gave one.
    numbers: (Vec<f64>, Option<u32>),
}

impl Leaf {
    fn new(case: &Case, written: &Check) -> Result<Self, String> {
        let check = &as_run(case, written)?;
        let elsewhere = |variant: Option<&str>, check: &Check| {
            let other = variant.map_or(Some(*case), |name| case.sibling(name));
            collect(
                &other.ok_or_else(|| {
                    format!("`{}` is not in this run", variant.unwrap_or_default())
                })?,
                check,
            )
        };
        let in_variant = |name: &str| {
            folded(check.stat.unwrap_or(Stat::Median), &elsewhere(Some(name), check)?)
                .ok_or_else(|| format!("`{name}` gave no value to compare with"))
        };
        let comparison = check.same_as.as_ref().map(|same_as| match same_as {
            SameAs::Word(SameAsWord::Solo) => Comparison::Solo,
            SameAs::Word(SameAsWord::Rounds) => Comparison::Rounds(HashMap::new()),
            SameAs::Peer(peer) => {
                let twin = Check {
                    request: peer.request.clone().or(check.request.clone()),
                    exec: peer.exec.clone().or(check.exec.clone()),
                    ..check.clone()
                };
                let values =
                    elsewhere(peer.variant.as_deref(), &twin).map(|found| match check.stat {
                        Some(stat) => folded(stat, &found)
                            .map(|number| ((0, 0, 0), Found::one(number)))
                            .into_iter()
                            .collect(),
                        None => found,
                    });
                let names: Vec<_> = [&peer.request, &peer.exec, &peer.variant]
                    .into_iter()
                    .flatten()
                    .map(|name| format!("`{name}`"))
                    .collect();
                Comparison::Peer(names.join(" in "), values)
            }
        });
        let golden = written.golden.as_ref().and_then(|file| case.plan().goldens.get(&file.0));
        let values = case.record().scopes.first().map(|scope| &scope.values);
        Ok(Self {
            selector: Selector::new(check)?,
            predicates: Predicates::new(check, golden, values, in_variant)?,
            comparison,
            numbers: Default::default(),
        })
    }

    fn take(&mut self, case: &Case, sighting: Sighting, tally: &mut Tally) {
        let round = sighting.round;
        let trial = if tally.per == Per::Round { round.id } else { round.repeat } as usize;
        let found = match &sighting.looked {
            Ok(found) => found,
            Err(reason) => return tally.note(trial, Finding::Unobserved(reason.clone())),
        };
        if self.selector.check.stat.is_some() {
            match found
                .values
                .iter()
                .map(predicates::number)
                .collect::<Option<Vec<_>>>()
                .filter(|numbers| !numbers.is_empty())
            {
                Some(numbers) => self.numbers.0.extend(numbers),
                None => {
                    tally.note(trial, Finding::Unobserved("a round gave no number to fold".into()))
                }
            }
            self.numbers.1 = Some(round.id);
            return;
        }
        let finding =
            self.predicates.judge(found).and(|| self.compare(case, &sighting, found, trial)).with(
                |failure| {
                    failure.at = sighting.request.map(|(exchange, _)| exchange.ended);
                    failure.log_line = found.lines.first().map(|(number, _)| *number);
                },
            );
        tally.note(
            trial,
            finding.in_round(
                case,
                round,
                sighting.request.map(|(exchange, _)| (&*exchange.name, exchange.copy)),
            ),
        );
    }

    fn compare(
        &mut self,
        case: &Case,
        sighting: &Sighting,
        found: &Found,
        trial: usize,
    ) -> Finding {
        let (check, position) = (&self.selector.check, position(&self.selector.check, sighting));
        match (&mut self.comparison, sighting.request) {
            (Some(Comparison::Solo), Some((exchange, reply))) => {
                solo::judge(case, &self.selector, exchange, reply, found)
            }
            (Some(Comparison::Rounds(first)), _) => {
                let (values, first_trial, compared) =
                    first.entry(position.2).or_insert_with(|| (found.values.clone(), trial, false));
                *compared |= *first_trial != trial;
                same(found, values, check.within, "the first round")
            }
            (Some(Comparison::Peer(name, theirs)), _) => {
                let (repeat, index, _) = position;
                let nearest = |theirs: &BTreeMap<Position, Found>| {
                    [position, (repeat, index, 0), (repeat, 0, 0), (0, 0, 0)]
                        .iter()
                        .find_map(|at| theirs.get(at).cloned())
                };
                match theirs.as_ref().map(nearest) {
                    Ok(twin) => same(found, &twin.unwrap_or_default().values, check.within, name),
                    Err(reason) => Finding::Unobserved(reason.clone()),
                }
            }
            _ => Finding::Passed,
        }
    }

    fn finish(mut self, case: &Case, tally: &mut Tally) {
        let last = self.numbers.1.and_then(|id| case.record().rounds.get(id as usize));
        if let (Some(stat), Some(round)) = (self.selector.check.stat, last)
            && let Some(number) = stats::fold(stat, &mut self.numbers.0)
        {
            let (found, trial) = (Found::one(number), round.repeat as usize);
            let sighting = Sighting { round, request: None, looked: Ok(found.clone()) };
            let place = format!(
                "{} of {}",
                format!("{stat:?}").to_lowercase(),
                crate::util::text::plural(self.numbers.0.len(), "value")
            );
            let finding =
                self.predicates.judge(&found).and(|| self.compare(case, &sighting, &found, trial));
            tally.note(trial, finding.with(|failure| failure.place = place));
        }
        if let Some(Comparison::Rounds(first)) = &self.comparison
            && first.values().all(|(.., compared)| !compared)
        {
            first.values().for_each(|(_, trial, _)| {
                tally.note(
                    *trial,
                    Finding::Unobserved("`same_as: rounds` needs two rounds or more".into()),
                )
            });
        }
    }
}

struct Pass<'a> {
    case: Case<'a>,
    built_ins: BuiltIns<'a>,
    /// Each with the index of its tally.
    leaves: Vec<(usize, Leaf)>,
    overlaps: Vec<(usize, overlap::Watch<'a>)>,
    tallies: Vec<Tally>,
}

impl Observer for Pass<'_> {
    fn sighting(&mut self, index: usize, sighting: Sighting) {
        let (tally, leaf) = &mut self.leaves[index];
        leaf.take(&self.case, sighting, &mut self.tallies[*tally]);
    }

    fn request(&mut self, round: &Round, exchange: &Exchange, reply: &Reply, standing: &Standing) {
        self.built_ins.judge_request(round, exchange, reply, standing);
        for (tally, watch) in &mut self.overlaps {
            watch.take(round, exchange, standing, &mut self.tallies[*tally]);
        }
    }
}

pub fn evaluate(case: &Case) -> Findings {
    let (plan, causes) = (case.plan(), Causes::of(case));
    // Under --url the lab is not what runs, so its fatal lines are nobody's. Its triggers still stand.
    let applies = |(name, check): &(&String, &Check)| {
        !case.record().is_external() || check.trigger || plan.checks.contains_key(*name)
    };
    let checks: Vec<_> = plan.all_checks().filter(applies).collect();
    let mut pass = Pass {
        case: *case,
        built_ins: BuiltIns::new(case, &causes),
        leaves: Vec::new(),
        overlaps: Vec::new(),
        tallies: Vec::new(),
    };
    for (name, check) in &checks {
        for leaf in check.leaves() {
            let is_alone = check.any_of.is_empty();
            let (index, mut tally) =
                (pass.tallies.len(), Tally::new(case, if is_alone { name } else { "" }, per(leaf)));
            tally.by_trial = (!is_alone).then(HashMap::new);
            match &leaf.overlap {
                Some(pair) => pass.overlaps.push((index, overlap::Watch::new(case, pair))),
                None => match Leaf::new(case, leaf) {
                    Ok(leaf) => pass.leaves.push((index, leaf)),
                    Err(reason) => tally.unobserved = Some(reason),
                },
            }
            pass.tallies.push(tally);
        }
    }
    let selectors: Vec<Selector> =
        pass.leaves.iter().map(|(_, leaf)| leaf.selector.clone()).collect();
    let whole = observe(case, &causes, &selectors.iter().collect::<Vec<_>>(), &mut pass);
    let Pass { built_ins, leaves, overlaps, mut tallies, .. } = pass;
    leaves.into_iter().for_each(|(index, leaf)| leaf.finish(case, &mut tallies[index]));
    overlaps.into_iter().for_each(|(index, mut watch)| watch.close_round(&mut tallies[index]));

    let (mut all, mut tallies) = (built_ins.into_tallies(), tallies.into_iter());
    for (name, check) in checks {
        let mut leaves: Vec<Tally> = tallies.by_ref().take(check.leaves().len()).collect();
        let mut tally = if check.any_of.is_empty() {
            leaves.remove(0)
        } else {
            any_of(case, name, check, &leaves)
        };
        tally.trigger = check.trigger;
        all.push(tally);
    }
    Findings { tallies: all, whole }
}

/// Round by round if all the leaves look at one step; else repeat by repeat.
fn any_of(case: &Case, name: &str, check: &Check, leaves: &[Tally]) -> Tally {
    let (plan, rounds) = (case.plan(), &case.record().rounds);
    let step = |leaf: &&Check| {
        let request = leaf.request.as_ref().or(leaf.overlap.as_ref().map(|pair| &pair.prefill));
        request
            .and_then(|name| plan.step_of_request(name))
            .or_else(|| plan.step_index(leaf.exec.as_ref()?))
            .filter(|_| per(leaf) == Per::Round)
    };
    let steps: Vec<_> = check.leaves().iter().map(step).collect();
    let mut tally = Tally::new(
        case,
        name,
        if steps.iter().all(|step| step.is_some() && *step == steps[0]) {
            Per::Round
        } else {
            Per::Repeat
        },
    );
    for trial in 0..tally.marks.len() {
        let worst = |leaf: &Tally| match leaf.per == tally.per {
            true => (leaf.marks[trial], trial),
            false => {
                let of_repeat = rounds.iter().filter(|round| round.repeat as usize == trial);
                of_repeat
                    .map(|round| (leaf.marks[round.id as usize], round.id as usize))
                    .max()
                    .unwrap_or_default()
            }
        };
        let marks: Vec<(Mark, usize)> = leaves.iter().map(worst).collect();
        let has = |wanted| marks.iter().any(|(mark, _)| *mark == wanted);
        if has(Mark::Passed) {
            tally.note(trial, Finding::Passed);
        } else if marks.iter().all(|(mark, _)| mark.is_failure()) {
            let failures: Vec<_> = leaves
                .iter()
                .zip(&marks)
                .filter_map(|(leaf, (_, at))| leaf.by_trial.as_ref()?.get(at))
                .collect();
            let evidence =
                failures.iter().map(|failure| &*failure.evidence).collect::<Vec<_>>().join("\n");
            let wanted = Some(
                failures
                    .iter()
                    .filter_map(|failure| failure.wanted.clone())
                    .collect::<Vec<_>>()
                    .join(", or "),
            )
            .filter(|text| !text.is_empty());
            let first = failures.first().map(|first| (*first).clone()).unwrap_or_default();
            tally.note(
                trial,
                Finding::Failed(Box::new(super::Failure { evidence, wanted, ..first })),
            );
        } else if marks.iter().any(|(mark, _)| *mark != Mark::Absent) {
            let reason = leaves.iter().find_map(|leaf| leaf.unobserved.clone());
            tally.note(
                trial,
                Finding::Unobserved(
                    reason.unwrap_or_else(|| "one of its checks had nothing to look at".into()),
                ),
            );
        }
    }
    tally
}
