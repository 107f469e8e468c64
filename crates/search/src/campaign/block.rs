//! One block: its servers are started, asked what they can do, given their cases, and stopped.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use reprolab_core::dialect::translate;
use reprolab_core::error::LabError;
use reprolab_core::scenario::built_in::STARTS;
use reprolab_core::scenario::hunt::Focus;

use super::Campaign;
use super::sightings::Pending;
use crate::assess::{Assessment, Class};
use crate::case::{Case, CaseRequest, Setup};
use crate::coverage::{self, Coverage};
use crate::generate::{Capabilities, Drawn, Generator};
use crate::reach::Example;
use crate::runner::{Isolation, Runner, Session, Trial, do_nothing};
use crate::store::Event;

/// A server that turns nine requests in ten away must not be taken for one that answers none.
const PROBES: u32 = 50;
const SAVE_EVERY: Duration = Duration::from_secs(1);

impl Campaign<'_> {
    /// Failures are looked into on the job's `own` servers, so that they don't end the `lasting` one.
    /// Returns whether it had a case to send.
    pub(super) async fn run_block<'s, R: Runner>(
        &self,
        number: u64,
        own: &mut Session<'s, R>,
        mut lasting: Option<&mut Session<'s, R>>,
    ) -> Result<bool> {
        let (order, plan) = (self.order, &self.engines.plans[0]);
        let (lab, is_slow) = (&plan.lab.hunt, self.engines.start_slowly());
        let (focus, index) = order.place_of(number);
        let (mut pending, mut counts) =
            (Vec::new(), Coverage { engines: 1, ..Coverage::default() });
        let mut rng =
            Rng::with_seed(order.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(number));
        let (rng, mut aiming) = (rng.fork(), rng.fork());
        let aimed = self
            .engines
            .reach
            .borrow()
            .setups_for(focus, &mut aiming)
            .filter(|_| !order.is_lasting(number) && focus != Focus::Limits);
        let drawn = match focus {
            _ if aimed.is_some() => aimed.unwrap_or_default(),
            Focus::Architectures => {
                Box::pin(self.generated_setups(own, index, &mut counts)).await?
            }
            _ => self.on_each_engine(&self.setup_of(number)),
        };
        let keeps_server = lasting.is_some() || is_slow || self.is_external;
        if is_slow
            && lasting.is_none()
            && own.running().first().is_some_and(|it| Some(it) != drawn.first())
        {
            self.stop_and_investigate(own, None).await?;
        }
        let session = lasting.as_deref_mut().unwrap_or(own);
        let isolation = if keeps_server { Isolation::Shared } else { Isolation::Fresh };
        let mut setups =
            Box::pin(self.start(session, focus, drawn, isolation, &mut counts, &mut pending))
                .await?;
        let mut capabilities = match setups.first() {
            None => Capabilities { focus, ..Capabilities::default() },
            Some(setup) if setup.is_ordinary() => {
                self.probe(session, &setups, &mut pending).await?
            }
            Some(_) if focus == Focus::Architectures => {
                Box::pin(self.calibrate(session, &setups, &mut counts, &mut pending)).await?
            }
            Some(setup) => {
                Box::pin(self.try_controls(session, setup, &mut counts, &mut pending)).await?
            }
        };
        (capabilities.focus, capabilities.surface) = (focus, self.surface());
        capabilities.aim = self.engines.reach.borrow().aim(focus);
        if focus == Focus::Limits {
            self.fit_cap(session, &mut setups);
            capabilities.extremes = self.extremes_of(index, &capabilities);
        }
        tracing::debug!(number, ?setups, "block");
        counts.routes.extend(capabilities.routes.iter().cloned());

        if (focus, index) == (Focus::Api, 0) {
            let kinds = Generator::new(rng.clone(), lab, &capabilities, 0).kinds();
            counts.kinds.extend(kinds.into_iter().map(|kind| (kind.into(), 0)));
        }
        // The user's model may be too slow to get through every kind, so the next block does too.
        let earlier = index.saturating_sub(order.has_own_model.into()) * lab.cases_per_engine();
        let generator = Generator::new(rng, lab, &capabilities, earlier);
        let (mut done, mut saved) =
            (order.earlier.done.get(&number).copied().unwrap_or(0), Instant::now());
        let size = match focus {
            _ if setups.is_empty() => 0,
            Focus::Load if capabilities.routes.is_empty() => 0,
            _ => self.size_of(number),
        };
        let (mut skipped, done_earlier) = (0, done);
        let mut cases = generator.block(size).skip_while(|it| {
            skipped += it.case.weight(focus);
            skipped <= done_earlier
        });
        // Where the two servers don't fit together, each gets the whole block in its turn.
        let at_once = if self.is_exclusive && self.is_comparison() { usize::MAX } else { 1 };
        let mut has_sent = false;
        while self.goes_on() {
            let mut batch = Vec::from_iter(cases.by_ref().take(at_once));
            if batch.is_empty() {
                done = self.size_of(number);
                break;
            }
            batch.retain_mut(|Drawn { case, .. }| {
                case.setups = setups.clone();
                let is_first = done == 0;
                done += case.weight(focus);
                self.prepare(case, is_first)
            });
            let trials = self.run_batch(lasting.as_deref_mut().unwrap_or(own), &batch).await?;
            let before = pending.len();
            for (Drawn { kind, case }, trial) in batch.iter().zip(trials) {
                has_sent = true;
                counts.add_case(focus, kind, case, &trial.assessed);
                self.note_tried(case, &mut counts);
                self.learn_from(focus, case, Some(kind), &trial);
                counts.own_cases += u64::from(self.is_own(case.subject()));
                pending.extend(self.sight(case, trial)?);
            }
            if pending.len() > before || saved.elapsed() > SAVE_EVERY {
                self.save(number, done, &mut counts)?;
                saved = Instant::now();
            }
            if keeps_server {
                self.investigate_all(own, std::mem::take(&mut pending)).await?;
            }
        }
        self.save(number, done, &mut counts)?;
        if !keeps_server {
            pending.extend(self.stop(own).await?);
        }
        self.investigate_all(own, pending).await.map(|()| has_sent)
    }

    /// `kind` is None for a start.
    fn learn_from(&self, focus: Focus, case: &Case, kind: Option<&'static str>, trial: &Trial) {
        let reached = &trial.recorded[0].reached;
        if !reached.is_empty() {
            let example = Example {
                focus,
                setups: case.setups.clone(),
                case: kind.map(|it| (it, case.clone())),
            };
            self.engines.reach.borrow_mut().learn_from(reached, example);
        }
    }

    /// Keeps a case from running into what was found already. Returns whether any of it is left to send.
    fn prepare(&self, case: &mut Case, is_first: bool) -> bool {
        let (state, is_slow) = (&self.store.borrow().state, self.engines.start_slowly());
        match case.focus() {
            Focus::Architectures => true,
            Focus::Limits => !state.has_extreme_like(case),
            Focus::Api | Focus::Features => !(is_slow && state.may_crash_again(case)),
            Focus::Load => {
                state.avoid_findings(case, &self.engines.plans[0].lab.hunt, is_slow || is_first);
                !case.steps.is_empty()
            }
            Focus::Templates => {
                case.requests().all(|it| self.engines.write_turn(case.subject(), it).is_ok())
            }
        }
    }

    pub(super) fn save(&self, block: u64, done: u64, counts: &mut Coverage) -> Result<()> {
        let coverage = Box::new(Coverage { seconds: self.seconds(), ..std::mem::take(counts) });
        let store = &mut self.store.borrow_mut();
        store.write(Event::Progress { block, done, coverage })?;
        let left = self.end.map(|end| end.saturating_duration_since(Instant::now()));
        self.progress.searched(store.state.coverage.cases, store.state.findings.len(), left);
        Ok(())
    }

    /// One setup after the other. The first stops at half of the time that is left.
    async fn run_batch<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        batch: &[Drawn],
    ) -> Result<Vec<Trial>> {
        let half = self.end.map(|end| end - end.saturating_duration_since(Instant::now()) / 2);
        let mut all = Vec::new();
        for Drawn { case, .. } in batch {
            all.push(vec![session.record(case, 0, Isolation::Shared, &do_nothing).await?]);
            if half.is_some_and(|half| Instant::now() > half) {
                break;
            }
        }
        let mut trials = Vec::new();
        for (Drawn { case, .. }, mut recorded) in batch.iter().zip(all) {
            for place in 1..case.setups.len() {
                recorded.push(session.record(case, place, Isolation::Shared, &do_nothing).await?);
            }
            trials.push(Trial::judge(case, recorded));
        }
        Ok(trials)
    }

    /// Leaves out the flags and models that an engine won't start with, and returns what is left.
    /// Nothing is left if it refuses a scripted model.
    async fn start<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        focus: Focus,
        mut setups: Vec<Setup>,
        mut isolation: Isolation,
        counts: &mut Coverage,
        pending: &mut Vec<Pending>,
    ) -> Result<Vec<Setup>> {
        while !setups.is_empty() {
            let case = Case::default().on(&setups);
            let trial =
                session.run(&case, std::mem::replace(&mut isolation, Isolation::Shared)).await?;
            let failed = trial.assessed.iter().enumerate().find_map(|(place, side)| {
                Some((
                    place,
                    side.failures.iter().find(|it| it.check == STARTS)?.failure.evidence.clone(),
                ))
            });
            let is_placed =
                failed.is_some() || self.note_placement(&setups[0], &trial.recorded[0], counts);
            self.learn_from(focus, &case, None, &trial);
            let side = &trial.assessed[0];
            setups[0].architecture().inspect(|name| counts.add_failures(name, "start", side));
            pending.extend(self.sight(&case, trial)?);
            let Some((place, why)) = failed else {
                return Ok(if is_placed { setups } else { Vec::new() });
            };
            let mut less = setups[place].clone();
            let refused = match refused_flag(&less, &why) {
                Some(0) if less.feature.is_some() => {
                    coverage::count(&mut counts.refused_flags, &less.flags[0].join(" "), 1);
                    return Ok(Vec::new());
                }
                Some(index) => less.flags.remove(index).join(" "),
                None if !less.is_ordinary() => {
                    counts.note_unusable(&less, &why);
                    return Ok(Vec::new());
                }
                None if less.model == self.own_setup().model => {
                    bail!("the engine doesn't start: {why}")
                }
                None => {
                    let model = std::mem::replace(&mut less.model, self.own_setup().model);
                    format!("the model {}", model.unwrap_or_default())
                }
            };
            // What only the baseline refuses is new in the engine under test, and is searched too.
            setups[place..].iter_mut().for_each(|it| {
                *it = Setup { engine: it.engine, on_cpu: it.on_cpu, ..less.clone() }
            });
            if place == 0 {
                coverage::count(&mut counts.refused_flags, &refused, 1);
            }
        }
        Ok(setups)
    }

    /// A route counts if any of the engines answers it, so that one which is lost shows.
    async fn probe<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        setups: &[Setup],
        pending: &mut Vec<Pending>,
    ) -> Result<Capabilities> {
        let plan = &self.engines.plans[0];
        let (lab, setup) = (&plan.lab.hunt, &setups[0]);
        let mut capabilities = Capabilities {
            is_tiny: setup.model.is_some(),
            is_inexact: lab.is_inexact(&plan.args) || lab.is_inexact(&setup.flags.concat()),
            starts_slowly: self.engines.start_slowly(),
            has_reference: setups
                .get(1)
                .is_some_and(|it| (&it.model, &it.flags) == (&setup.model, &setup.flags)),
            ..session.describe(setups).await
        };
        capabilities.feature = setup.feature_in(&plan.lab).cloned();
        let keys = capabilities
            .feature
            .iter()
            .flat_map(|it| it.keys.first().cloned())
            .next()
            .unwrap_or_default();
        let smallest = |route: &&str| {
            let (path, body) = translate::smallest_request(route);
            let mut request = CaseRequest::new(&path, body);
            request.body.extend(keys.clone());
            request.can_be_sent().then_some(request)
        };
        let mut routes = lab.routes_or_standard();
        routes.retain(|it| smallest(it).is_some());
        let case = Case::in_turn(routes.iter().filter_map(smallest)).on(setups);
        for _ in 0..if setup.flags.is_empty() { PROBES } else { PROBES / 10 } {
            let trial = session.run(&case, Isolation::Shared).await?;
            let answers = |index: usize, side: &Assessment| {
                let mut own = side.failures.iter().filter(|it| it.request == Some(index));
                !own.any(|it| matches!(it.class, Class::Refusal | Class::Denial))
            };
            let answered = routes
                .iter()
                .enumerate()
                .filter(|(at, _)| trial.assessed.iter().any(|it| answers(*at, it)));
            capabilities.routes = answered.map(|(_, route)| (*route).into()).collect();
            pending.extend(self.sight(&case, trial)?);
            if capabilities.answers_any() {
                break;
            }
        }
        // A flag may leave it nothing to answer, which the plain engine has shown to be no rule.
        ensure!(
            capabilities.answers_any() || !setup.flags.is_empty(),
            LabError::new(
                "the server refused the smallest request on every route",
                "if it needs a key, pass --header 'Authorization: Bearer {{ secret.KEY }}'"
            )
        );
        Ok(capabilities)
    }

    async fn stop<R: Runner>(&self, session: &mut Session<'_, R>) -> Result<Vec<Pending>> {
        let case = Case { stops: true, ..Case::default() }.on(&session.running());
        if case.setups.is_empty() || self.is_external {
            return Ok(Vec::new());
        }
        self.sight(&case, session.run(&case, Isolation::Shared).await?)
    }

    pub(super) async fn stop_and_investigate<'s, R: Runner>(
        &self,
        own: &mut Session<'s, R>,
        lasting: Option<&mut Session<'s, R>>,
    ) -> Result<()> {
        let pending = self.stop(lasting.unwrap_or(own)).await?;
        self.investigate_all(own, pending).await
    }
}

/// The one that the engine's complaint names, or else the last.
fn refused_flag(setup: &Setup, complaint: &str) -> Option<usize> {
    let last_lines = complaint.lines().rev().take(8);
    let mut words = last_lines.flat_map(|line| line.split([' ', '"', ':']));
    let named = words.find_map(|word| {
        setup.flags.iter().position(|flag| flag.first().is_some_and(|it| it == word))
    });
    // Without these, the engine's cases would make no sense.
    let needed = setup.generated.as_ref().map_or(0, |it| it.needed_flags);
    named.or(setup.flags.len().checked_sub(1)).filter(|at| *at >= needed)
}
