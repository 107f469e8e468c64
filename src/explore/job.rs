//! One of a hunt's jobs: engine after engine, case after case, and a look into each new failure.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use reprolab_core::error::LabError;
use reprolab_core::judge::oracle::{CheckOutcome, process};
use reprolab_core::progress::Progress;
use reprolab_core::record::Start;
use reprolab_core::scenario::built_in::{RESPONSIVE, STARTS, SURVIVES};
use tokio::time::Instant;

use super::bench::Bench;
use super::case::{Case, Setup};
use super::confirm::{self, Found};
use super::coverage::{self, Coverage};
use super::findings::{Fate, Findings};
use super::generate::{self, Generator};
use super::shrink::{Failing, Shrinker, attempt_case};
use super::signature::{Seen, Signature, symptom};
use super::trial::{self, ForbiddenLines};

/// A failure that doesn't come alone is tried after this many of the cases before it.
const HISTORY: usize = 12;

/// What the jobs share.
pub struct Hunt<'a> {
    pub seed: u64,
    pub cases: Option<u64>,
    pub cases_per_engine: u64,
    pub end: Option<Instant>,
    pub lines: ForbiddenLines,
    pub findings: RefCell<Findings>,
    pub replays: RefCell<VecDeque<Found>>,
    pub next_engine: Cell<u64>,
    /// The engines in between are those of other hosts.
    pub engine_stride: u64,
    /// A server under `--url` has died, or a job has failed.
    pub is_over: Cell<bool>,
    pub progress: &'a Progress,
}

impl Hunt<'_> {
    fn goes_on(&self) -> bool {
        !self.is_over.get() && self.end.is_none_or(|end| Instant::now() < end)
    }

    pub async fn work(&self, bench: &mut Bench) -> Result<()> {
        loop {
            let Some(known) = self.replays.borrow_mut().pop_front() else { break };
            self.replay(bench, known).await?;
        }
        while self.goes_on() {
            let number = self.next_engine.replace(self.next_engine.get() + self.engine_stride);
            let left = self.cases.map(|cases| cases.saturating_sub(number * self.cases_per_engine));
            match left.unwrap_or(u64::MAX).min(self.cases_per_engine) {
                0 => break,
                count => self.use_engine(bench, number, count).await?,
            }
            self.findings.borrow_mut().save_coverage()?;
        }
        Ok(())
    }

    /// Only a case that is tried and passes shows that its finding has gone.
    async fn replay(&self, bench: &mut Bench, known: Found) -> Result<()> {
        let Found { mut setup, case, signature, check, .. } = known;
        let models = &bench.installation.models;
        setup.model =
            setup.model.filter(|name| models.contains_key(name)).or(models.keys().next().cloned());
        let (mut counts, mut others) = (Coverage::default(), Vec::new());
        let mut attempt = 0;
        while attempt < replays(bench, &case) && !self.is_over.get() {
            let is_resampled = attempt > 0 && case.is_sampled();
            let is_fresh = (attempt % 4 == 0 && !is_resampled) || case.steps.len() > 1;
            // With the same seed, another build may sample its way past the same fault.
            let case = if is_resampled { case.with_seed(attempt) } else { case.clone() };
            let all =
                attempt_case(bench, &self.lines, (&setup, &case), is_fresh, &mut counts).await?;
            for seen in all {
                let now = Signature::of(&setup, &case, &seen);
                if now.symptom != signature.symptom {
                    others.push(seen.check);
                    continue;
                } else if !self.findings.borrow().explains(&now) {
                    self.settle(bench, &[&Failing { setup, case, seen }]).await?;
                }
                return self.findings.borrow_mut().add_retried(signature, Fate::Fails);
            }
            if others.iter().any(|it| [STARTS, RESPONSIVE].contains(&&**it)) {
                break;
            }
            attempt += 1;
        }
        match fate(&check, &counts, &others) {
            Some(fate) => self.findings.borrow_mut().add_retried(signature, fate),
            None => Ok(()),
        }
    }

    /// The engine's number and the seed decide its flags and cases, whichever job takes it.
    async fn use_engine(&self, bench: &mut Bench, number: u64, count: u64) -> Result<()> {
        let rng =
            Rng::with_seed(self.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(number))
                .fork();
        let plan = &bench.installation.plan;
        let (lab, models) =
            (plan.lab.hunt.clone(), Vec::from_iter(bench.installation.models.keys()));
        let drawn = generate::setup(self.seed, number, &lab, &models, &plan.args);
        let setup = self.start(bench, drawn).await?;
        let traits = bench.traits().await?;
        ensure!(
            traits.answers_any(),
            LabError::new(
                "the server refused the least request on every route",
                "if it needs a key, pass --header 'Authorization: Bearer {{ secret.KEY }}'"
            )
        );
        tracing::debug!(number, ?setup, "engine");
        let mut generator = Generator::new(rng, &lab, &traits);
        let (mut earlier, mut put_off) = (Vec::<Case>::new(), Vec::new());
        for _ in 0..count {
            let Some((kind, case)) = generator.case().filter(|_| self.goes_on()) else { break };
            if bench.starts_slowly() && self.findings.borrow().may_crash_again(&case) {
                let kinds = &mut self.findings.borrow_mut().outcome.coverage.kinds;
                coverage::count(kinds, "left out, as they may repeat a crash");
                continue;
            }
            if !bench.is_running(&setup) {
                earlier.clear();
                ensure!(
                    bench.start(&setup).await?.is_none(),
                    "an engine that had started did not start again"
                );
            }
            let mut counts = Coverage { cases: 1, ..Default::default() };
            let began = Instant::now();
            let all = trial::run(bench, &case, &self.lines, &mut counts).await?;
            tracing::debug!(kind, ms = began.elapsed().as_millis(), failures = all.len(), "case");
            counts.kinds.insert(kind.into(), 1);
            counts.routes.extend(traits.routes.iter().cloned());
            self.findings.borrow_mut().outcome.coverage.add(counts);
            self.progress.advanced(self.findings.borrow().outcome.coverage.cases, self.cases);
            for seen in all {
                let failing = Failing { setup: setup.clone(), case: case.clone(), seen };
                if self.is_in_hand(&symptom(&failing.seen)) {
                    put_off.push((failing, earlier.clone()));
                } else {
                    self.look_into(bench, failing, &earlier, &traits.routes).await?;
                }
            }
            earlier.push(case);
            earlier.drain(..earlier.len().saturating_sub(HISTORY));
        }
        for (failing, earlier) in put_off {
            self.look_into(bench, failing, &earlier, &traits.routes).await?;
        }
        Ok(())
    }

    /// Whether another job is looking into it. What that job finds out may explain this failure.
    fn is_in_hand(&self, symptom: &str) -> bool {
        self.findings.borrow().in_hand.contains(symptom)
    }

    /// Drops the flags that this build refuses, and returns what it started with.
    async fn start(&self, bench: &mut Bench, mut setup: Setup) -> Result<Setup> {
        while let Some(start) = bench.start(&setup).await? {
            let failure = start.failure.clone().unwrap_or_default();
            let plainest = bench.installation.models.keys().next().cloned();
            let refused = if let Some(index) = refused_flag(&setup, &failure) {
                self.look_into_start(bench, &setup, &start).await?;
                setup.flags.remove(index).join(" ")
            } else if setup.model != plainest {
                format!(
                    "the model {}",
                    std::mem::replace(&mut setup.model, plainest).unwrap_or_default()
                )
            } else {
                bail!("the engine {failure}");
            };
            coverage::count(
                &mut self.findings.borrow_mut().outcome.coverage.refused_flags,
                &refused,
            );
        }
        self.findings.borrow_mut().outcome.coverage.engines += 1;
        Ok(setup)
    }

    /// A build may refuse a flag, and may not crash on it.
    async fn look_into_start(&self, bench: &mut Bench, setup: &Setup, start: &Start) -> Result<()> {
        let has_crashed =
            start.stack.as_ref().is_some_and(|it| it.report.is_none() && !start.timed_out);
        match process::start(start) {
            CheckOutcome::Failed(failure) if has_crashed => {
                let seen = Seen { check: STARTS.into(), failure: *failure, ask: None };
                let failing = Failing { setup: setup.clone(), case: Case::default(), seen };
                self.look_into(bench, failing, &[], &[]).await
            }
            _ => Ok(()),
        }
    }

    async fn look_into(
        &self,
        bench: &mut Bench,
        first: Failing,
        earlier: &[Case],
        routes: &[String],
    ) -> Result<()> {
        let [exact, broad] = Signature::before_shrinking(&first.setup, &first.case, &first.seen);
        let name = symptom(&first.seen);
        while self.is_in_hand(&name) && !self.is_over.get() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if self.is_over.get()
            || [&exact, &broad].iter().any(|it| self.findings.borrow().explains(it))
        {
            return Ok(());
        }
        if bench.is_external() && first.seen.check == SURVIVES {
            return self.settle(bench, &[&first]).await.map(drop);
        }
        let (mut gave_news, mut is_explained) = (false, false);
        if self.findings.borrow_mut().is_worth_a_look(&name) {
            self.findings.borrow_mut().in_hand.insert(name.clone());
            let (mut shrinker, began) =
                (Shrinker { bench, lines: &self.lines, routes }, Instant::now());
            if let Some(again) = shrinker.repeat(&first, earlier).await? {
                let least = shrinker.shrink(again.clone(), self.end).await?;
                is_explained = self
                    .findings
                    .borrow()
                    .explains(&Signature::of(&least.setup, &least.case, &least.seen));
                // With slow starts the flags were not shrunk, so they are first left out all at once.
                let bare = Failing { setup: bench.plainest(), ..least.clone() };
                let skipped = usize::from(!bench.starts_slowly() || bare.setup == least.setup);
                let candidates = &[&bare, &least, &again][skipped..];
                gave_news = !is_explained && self.settle(bench, candidates).await?;
            }
            tracing::debug!(
                name,
                ms = began.elapsed().as_millis(),
                gave_news,
                is_explained,
                "look"
            );
            self.findings.borrow_mut().note_look(&name, gave_news);
        }
        let stack = first.seen.failure.stack.as_ref().filter(|_| first.seen.check == SURVIVES);
        is_explained |= stack.is_some_and(|stack| self.findings.borrow().has_crash_at(stack));
        if !gave_news && !is_explained {
            coverage::count(&mut self.findings.borrow_mut().outcome.coverage.unconfirmed, &name);
        }
        Ok(())
    }

    /// Keeps the first of these that a run confirms, and returns whether there was one.
    async fn settle(&self, bench: &mut Bench, candidates: &[&Failing]) -> Result<bool> {
        for Failing { setup, case, seen } in candidates {
            let found = if bench.is_external() && seen.check == SURVIVES {
                self.is_over.set(true);
                self.progress.note("the server no longer answers, so the hunt ends here");
                let scenario = case.as_scenario(bench.parts()?.1, None);
                Some(confirm::unconfirmed(bench, setup, case, seen, scenario))
            } else {
                confirm::confirm(bench, setup, case, seen).await?
            };
            let Some(found) = found else { continue };
            if !self.findings.borrow().explains(&found.signature) {
                self.progress.note(format!("found: {}", found.title));
                self.findings.borrow_mut().add(found)?;
            }
            return Ok(true);
        }
        Ok(false)
    }
}

/// How often a known finding's case is tried.
fn replays(bench: &Bench, case: &Case) -> u32 {
    if case.is_timed() {
        // They miss a failure that shows in one try of five less than once in 200 times.
        24
    } else if case.is_sampled() {
        // The same holds for one that shows with one seed of eight.
        40
    } else if bench.starts_slowly() {
        2
    } else {
        8
    }
}

/// Of a finding that did not show again, while the checks in `others` failed. None if its own check
/// could not decide.
fn fate(check: &str, counts: &Coverage, others: &[String]) -> Option<Fate> {
    let has = |wanted: &str| others.iter().any(|it| it == wanted);
    let has_passed = counts.oracles.get(check).is_some_and(|it| it.passed > 0 && it.failed == 0);
    if has(STARTS) || !counts.refused.is_empty() {
        Some(Fate::CannotBeAsked)
    } else if has(SURVIVES) || has(RESPONSIVE) {
        Some(Fate::FailsOtherwise)
    } else if has_passed || (check == STARTS && counts.oracles.contains_key(SURVIVES)) {
        Some(Fate::Passes)
    } else {
        (!others.is_empty()).then_some(Fate::FailsOtherwise)
    }
}

/// The one that the engine's complaint names, or else the last.
fn refused_flag(setup: &Setup, failure: &str) -> Option<usize> {
    let is_complaint =
        |line: &&str| ["error", "invalid", "unrecognized"].iter().any(|it| line.contains(it));
    let words =
        || failure.lines().filter(is_complaint).flat_map(|line| line.split([' ', '"', ':']));
    let named = setup
        .flags
        .iter()
        .position(|flag| words().any(|word| flag.first().is_some_and(|it| it == word)));
    named.or(setup.flags.len().checked_sub(1))
}
