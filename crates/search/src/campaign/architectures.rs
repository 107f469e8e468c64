//! Which model a block of `architectures` gets, and whether a fault could show on that model.

use anyhow::{Result, bail};
use fastrand::Rng;
use reprolab_core::error::LabError;
use reprolab_core::scenario::hunt::{FlagSet, Focus};
use reprolab_core::scenario::{Check, Predicate};
use reprolab_core::util::text::{clip, suggest};
use serde_json::json;
use serde_json_path::JsonPath;

use super::Campaign;
use super::sightings::Pending;
use crate::case::{Case, Relation, Setup};
use crate::coverage::Coverage;
use crate::generate::tokens::{self, Calibration};
use crate::generate::{self, Capabilities};
use crate::generated::{Aspect, Generated, Likeness, MINIATURE, Memory, Survey};
use crate::lower::compared_numbers;
use crate::runner::{Isolation, Recorded, Runner, Session};

/// Plain models come first, each architecture in turn. One block in so many has a varied one.
const VARIED_EVERY: u64 = 4;
const VARIED_EVERY_ON_A_DEVICE: u64 = 2;
/// So many architectures are tried for one that takes a variation.
const MOST_DRAWS: usize = 6;
/// Few have experts, and a recipe with no variation is quickly learnt.
const MOST_DRAWS_FOR_EXPERTS: usize = 20;
/// The limit of a difference is this many times the noise, but stays between two shares of what
/// one wrong token does.
const TIMES_THE_NOISE: f64 = 30.0;
const LEAST_SHARE: f64 = 0.02;
const MOST_SHARE: f64 = 0.4;
/// A model whose numbers move less than this for a wrong token shows nothing.
const LEAST_SENSITIVITY: f64 = 1e-3;

impl Campaign<'_> {
    /// The plainest comes first, so that a fault of all is known as such from the start.
    pub(super) async fn survey<R: Runner>(&self, session: &Session<'_, R>) -> Result<()> {
        let (mut survey, asked) = (Survey::default(), &self.order.architectures);
        match session.survey().await? {
            Ok(found) => survey = found,
            Err(why) => self.progress.note(format!("no architecture can be judged: {why}")),
        }
        let is_unknown = |it: &&String| *it != MINIATURE && !survey.architectures.contains(it);
        if let Some(name) = asked.iter().find(is_unknown) {
            let hint = suggest(name, &survey.architectures);
            bail!(LabError::new(format!("this build has no architecture `{name}`"), hint));
        }
        if asked.is_empty() {
            Rng::with_seed(self.order.seed).shuffle(&mut survey.architectures);
            let aim = self.engines.reach.borrow().aim(Focus::Architectures);
            survey
                .architectures
                .sort_by_key(|it| (!aim.names(it), it != self.plainest_architecture()));
        } else {
            survey.architectures.clone_from(asked);
        }
        let mut counts = Coverage::default();
        counts
            .architectures
            .extend(survey.architectures.iter().map(|it| (it.clone(), Default::default())));
        self.survey.get_or_init(|| survey);
        self.save(0, 0, &mut counts)
    }

    pub(crate) fn plainest_architecture(&self) -> &str {
        &self.engines.plans[0].lab.hunt.architectures.plainest
    }

    /// Whether each case is compared with the same on the CPU.
    fn has_device(&self) -> bool {
        !self.engines.plans[0].lab.backend.on_cpu.is_empty() && !self.is_comparison()
    }

    /// Whether the device, or the user's own arguments, keep the engine from being exact.
    fn always_rounds(&self) -> bool {
        let plan = &self.engines.plans[0];
        let lab = &plan.lab.hunt.architectures;
        let mut words =
            lab.rounding.iter().flat_map(|it| it.one_of.iter().flatten()).chain(&lab.exact);
        let is_overridden = words.any(|it| it.starts_with('-') && plan.args.contains(it));
        self.has_device() || lab.exact.is_empty() || !plan.lab.needs.is_empty() || is_overridden
    }

    /// The setups of the block that has `index` blocks of architectures before it.
    pub(super) async fn generated_setups<R: Runner>(
        &self,
        session: &Session<'_, R>,
        index: u64,
        counts: &mut Coverage,
    ) -> Result<Vec<Setup>> {
        let survey = self.survey.get().filter(|it| !it.architectures.is_empty());
        let Some(Survey { architectures: names, variations }) = survey else {
            return Ok(Vec::new());
        };
        // The architectures that a change names get every other block.
        let aim = self.engines.reach.borrow().aim(Focus::Architectures);
        let named = names.iter().filter(|it| aim.names(it) && *it != self.plainest_architecture());
        let named = Vec::from_iter(named.cloned());
        let (names, index) = match named.is_empty() {
            true => (names, index),
            false => ([&named, names][index as usize % 2], index / 2),
        };
        let mut rng = Rng::with_seed(self.order.seed.rotate_left(17) ^ index).fork();
        let every = if self.has_device() { VARIED_EVERY_ON_A_DEVICE } else { VARIED_EVERY };
        let (is_varied, varied_before) = (index % every == every - 1, index / every);
        let (round, place) = (
            (index - varied_before) / names.len() as u64,
            (index - varied_before) as usize % names.len(),
        );
        let mut wanted = Generated {
            seed: (round / 3) as u32,
            rounds: self.always_rounds(),
            ..Generated::default()
        };
        wanted.aspect = [Aspect::Generation, Aspect::Shift, Aspect::Embeddings][round as usize % 3];
        // A device's second round is for its split graphs.
        if self.has_device() && round % 6 == 1 {
            wanted.aspect = Aspect::Generation;
        }
        // Experts are what is most often left on the CPU. Any other variation could hide that fault.
        let is_split = self.has_device() && is_varied && varied_before.is_multiple_of(2);
        if is_split {
            wanted.aspect = Aspect::Generation;
        } else if is_varied && varied_before % 4 == 3 && !self.has_device() {
            wanted.aspect = Aspect::Embeddings;
        } else if is_varied {
            // Each variation meets both aspects, with and without rounding, before any does twice.
            let (weights, shapes): (Vec<_>, Vec<_>) = variations.iter().partition(|it| it.1.rounds);
            let number = if self.has_device() {
                varied_before / 2
            } else {
                varied_before - varied_before / 4
            };
            let (turn, shape) =
                (number / shapes.len().max(1) as u64, number as usize % shapes.len().max(1));
            wanted.aspect =
                if turn % 4 < 2 && !self.has_device() { Aspect::Shift } else { Aspect::Generation };
            wanted.rounds |= turn % 2 == 1;
            let weights = Vec::from_iter(
                weights.into_iter().flat_map(|it| std::iter::repeat_n(it, it.1.share)),
            );
            let weights = rng.choice(weights).filter(|_| wanted.rounds && rng.f64() < 0.8);
            wanted.variations = shapes
                .get(shape)
                .copied()
                .into_iter()
                .chain(weights)
                .map(|it| it.0.clone())
                .collect();
        }
        let draws = if is_split { MOST_DRAWS_FOR_EXPERTS } else { MOST_DRAWS };
        for draw in 1..=if is_varied { draws } else { 1 } {
            let name = &names[if is_varied { rng.usize(..names.len()) } else { place }];
            let mut generated = wanted.clone();
            generated.variations.retain(|_| name != MINIATURE);
            let mut setup = Setup {
                model: Some(name.clone()),
                generated: Some(generated.clone()),
                ..Setup::default()
            };
            setup.focus = Focus::Architectures;
            let learnt = match session.learn(&setup).await? {
                Some(Ok(learnt)) => learnt,
                Some(Err(why)) if !is_varied => {
                    counts.architectures.entry(name.clone()).or_default().reason =
                        Some(clip(&why, 160));
                    continue;
                }
                _ => continue,
            };
            if is_split && !learnt.has_experts && draw < draws {
                continue;
            }
            let lab = &self.engines.plans[0].lab.hunt.architectures;
            let can_shift = learnt.memory == Memory::Cache && !lab.shift.is_empty();
            generated.aspect = match generated.aspect {
                _ if learnt.memory == Memory::None => Aspect::Embeddings,
                Aspect::Shift
                    if !can_shift && is_varied && draw < MOST_DRAWS && !lab.shift.is_empty() =>
                {
                    continue;
                }
                Aspect::Shift
                    if !can_shift
                        && !is_varied
                        && !self.has_device()
                        && !lab.embeddings.is_empty() =>
                {
                    Aspect::Embeddings
                }
                Aspect::Shift if !can_shift => Aspect::Generation,
                Aspect::Embeddings if lab.embeddings.is_empty() => Aspect::Generation,
                aspect => aspect,
            };
            if generated.aspect == Aspect::Shift {
                let layers = &learnt.attending_layers;
                generated.only_layer =
                    if round == 1 && !is_varied { layers.last() } else { rng.choice(layers) }
                        .copied();
            }
            if name != self.plainest_architecture() {
                generated.traits = learnt.traits();
            }
            let is_first = round == 0 && !is_varied;
            setup.flags = self.flags_for(&mut generated, index, is_varied && !is_split, is_first);
            setup.generated = Some(generated);
            let on_cpu = self.has_device().then(|| Setup { on_cpu: true, ..setup.clone() });
            return Ok(self.on_each_engine(&setup).into_iter().chain(on_cpu).collect());
        }
        Ok(Vec::new())
    }

    fn flags_for(
        &self,
        generated: &mut Generated,
        index: u64,
        is_varied: bool,
        is_first: bool,
    ) -> Vec<Vec<String>> {
        let plan = &self.engines.plans[0];
        let lab = &plan.lab.hunt.architectures;
        let needed =
            [(&lab.exact, !generated.rounds), (&lab.shift, generated.aspect == Aspect::Shift)];
        let mut flags = Vec::from_iter(
            needed.iter().filter(|it| it.1 && !it.0.is_empty()).map(|it| it.0.clone()),
        );
        generated.needed_flags = flags.len();
        let own = if generated.aspect == Aspect::Embeddings { &lab.embeddings } else { &lab.flags };
        let mut sets: Vec<FlagSet> = own.clone();
        // A device's grid is first of all about the flags that most people have.
        sets.retain(|it| it.is_usual() || !(is_first && self.has_device()));
        sets.extend(plan.lab.backend.flags.iter().filter(|_| !is_first).cloned());
        // An engine that doesn't start loses its last flags first, and devices often refuse these.
        sets.extend(lab.rounding.iter().filter(|_| generated.rounds && is_varied).cloned());
        let taken = [&plan.args[..], &flags.concat()].concat();
        flags.extend(generate::flags(self.order.seed, index, &sets, &taken));
        flags
    }

    /// Reads in the log of a start whether the device got the work.
    pub(super) fn note_placement(
        &self,
        setup: &Setup,
        start: &Recorded,
        counts: &mut Coverage,
    ) -> bool {
        let (Some(name), lab) = (setup.architecture(), &self.engines.plans[0].lab) else {
            return true;
        };
        let mut log = String::new();
        start
            .files
            .open()
            .each_log_line(|line| log += &(String::from_utf8_lossy(line.text) + "\n"));
        let holds = |check: &Check| {
            let pattern = check.log_pattern().and_then(|it| regex::Regex::new(it).ok());
            let forbids = check.predicates == [Predicate::Equals(0.into())];
            pattern.is_none_or(|it| log.lines().any(|line| it.is_match(line)) != forbids)
        };
        let used = counts.architectures.entry(name.into()).or_default();
        let unmet = lab.checks.iter().find(|(_, check)| check.trigger && !holds(check));
        if let Some((check, _)) = unmet.filter(|_| !log.is_empty()) {
            used.reason = Some(format!("the lab's trigger `{check}` did not hold"));
            return false;
        }
        let is_split =
            lab.backend.flags.iter().flat_map(|it| &it.one_of).any(|it| setup.flags.contains(it));
        used.falls_back =
            !is_split && lab.backend.falls_back.as_ref().is_some_and(|it| it.0.is_match(&log));
        true
    }

    /// Measures how far a wrong token moves the model's numbers, and how far rounding does.
    pub(super) async fn calibrate<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        setups: &[Setup],
        counts: &mut Coverage,
        pending: &mut Vec<Pending>,
    ) -> Result<Capabilities> {
        let (lab, reference) = (&self.engines.plans[0].lab.hunt, &setups[setups.len() - 1..]);
        let Generated { aspect, rounds, variations, .. } =
            setups[0].generated.clone().unwrap_or_default();
        let count = Some(3).filter(|_| aspect != Aspect::Embeddings);
        let (mut rng, length) = (Rng::with_seed(self.order.seed), 40);
        let prompt = tokens::random(&mut rng, length);
        let ask = |prompt: &[u64]| tokens::ask(&lab.architectures, json!(prompt), count);
        let mut changed = |back: usize| {
            let mut other = prompt.clone();
            other.splice(length - back..length - back + 2, tokens::random(&mut rng, 2));
            ask(&other)
        };
        let afresh = ask(&prompt).with_relation(Relation::Logprobs(Likeness::default())).other();
        let case = Case::in_turn([ask(&prompt), changed(5), changed(12)].into_iter().chain(afresh));
        let case = case.on(reference);
        let trial = session.run(&case, Isolation::Shared).await?;

        let (record, mut all) = (trial.recorded[0].files.open(), Vec::new());
        record.each_exchange(|_, it| all.extend(record.observation(it)));
        let numbers = all.iter().zip(case.requests()).map(|(seen, request)| {
            let path = JsonPath::parse(&compared_numbers(lab, request)).ok()?;
            let found = json!(path.query(seen.reply().json()?).all());
            let list = found.get(0).filter(|it| it.is_array()).unwrap_or(&found).clone();
            serde_json::from_value::<Vec<f64>>(list).ok().filter(|it| !it.is_empty())
        });
        let numbers: Option<Vec<Vec<f64>>> = numbers.collect();
        let failure = trial.assessed[0].failures.first().map(|it| it.failure.evidence.clone());
        let name = setups[0].model.clone().unwrap_or_default();
        counts.add_failures(&name, "first request", &trial.assessed[0]);
        pending.extend(self.sight(&case, trial)?);
        let (mut found, used) =
            (session.describe(setups).await, counts.architectures.entry(name).or_default());
        found.focus = setups[0].focus;
        let Some([base, near, far, afresh]) = numbers.as_deref() else {
            let why = failure.unwrap_or("its replies have no numbers".into());
            used.reason = Some(clip(why.lines().next().unwrap_or_default(), 160));
            return Ok(found);
        };
        let gap =
            |other: &[f64]| base.iter().zip(other).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        let (sensitivity, noise, is_across) =
            (gap(near).max(gap(far)), gap(afresh), setups.len() > 1);
        let [least, most] = [LEAST_SHARE, MOST_SHARE].map(|share| share * sensitivity);
        let within = if rounds { most } else { (TIMES_THE_NOISE * noise).clamp(least, most) };
        // Where nothing should round, much noise is itself the fault.
        let shows_faults = sensitivity >= LEAST_SENSITIVITY && (!rounds || noise * 4.0 <= within);
        if !shows_faults {
            used.reason = Some(format!(
                "a wrong token moves its numbers by {sensitivity:.1e}, and rounding by {noise:.1e}"
            ));
        }
        if aspect != Aspect::Shift && variations.is_empty() && used.sensitivity.is_none() {
            (used.sensitivity, used.noise) = (Some(sensitivity), Some(noise));
        }
        found.calibration = Some(Calibration {
            aspect,
            within: format!("{within:.1e}").parse().ok().filter(|_| shows_faults),
            is_across,
            has_probe: !lab.architectures.probe.is_empty()
                && !is_across
                && aspect == Aspect::Generation,
        });
        Ok(found)
    }
}
