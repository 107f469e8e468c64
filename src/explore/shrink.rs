//! From a failure in an engine's life to the least case that shows it on a new engine.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use reprolab_core::judge::oracle::{CheckOutcome, process};
use reprolab_core::scenario::built_in::STARTS;
use tokio::time::Instant;

use super::bench::Bench;
use super::case::{Case, Setup};
use super::coverage::Coverage;
use super::cuts;
use super::signature::{Seen, family, symptom};
use super::trial::{self, ForbiddenLines};

/// For a case whose result depends on timing.
const TIMED_TRIES: u32 = 4;
const MAX_TRIES: u32 = 200;
/// Where each try takes a new engine.
const MAX_FRESH_TRIES: u32 = 24;
/// Shrinking one failure may take this long, or as long as this many starts.
const TIME_LIMIT: Duration = Duration::from_secs(40);
const STARTS_OF_TIME: u32 = 2;

/// A case that shows a failure.
#[derive(Clone)]
pub struct Failing {
    pub setup: Setup,
    pub case: Case,
    pub seen: Seen,
}

impl Failing {
    fn family(&self) -> Option<&'static str> {
        family(&self.seen, self.seen.ask.and_then(|index| self.case.asks().nth(index)))
    }
}

pub struct Shrinker<'a> {
    pub bench: &'a mut Bench,
    pub lines: &'a ForbiddenLines,
    /// Those that the engine answers.
    pub routes: &'a [String],
}

impl Shrinker<'_> {
    /// The failure on a new engine: alone, or else after `earlier` cases. None if it doesn't come.
    pub async fn repeat(&mut self, failing: &Failing, earlier: &[Case]) -> Result<Option<Failing>> {
        let (plainest, is_slow) = (self.bench.plainest(), self.bench.starts_slowly());
        let Failing { setup, case, .. } = failing;
        let steps = earlier.iter().chain([case]).flat_map(|case| case.steps.clone());
        let in_history = Case { steps: steps.collect() };
        let mut tries = vec![(&plainest, case), (setup, case), (setup, &in_history)];
        tries.drain(..usize::from(is_slow));
        tries.dedup();
        for (setup, case) in tries {
            if let Some(again) = self.shows(failing, setup, case, !is_slow).await? {
                return Ok(Some(again));
            }
        }
        Ok(None)
    }

    /// Returns the least that was seen to fail.
    pub async fn shrink(&mut self, mut best: Failing, end: Option<Instant>) -> Result<Failing> {
        let own_end = Instant::now() + TIME_LIMIT.max(self.bench.start_time * STARTS_OF_TIME);
        // Past the hunt's end, what takes only moments is still done.
        let end = end
            .map_or(own_end, |end| own_end.min(end.max(Instant::now()) + Duration::from_secs(5)));
        let has_cheap_starts = !self.bench.starts_slowly();
        if has_cheap_starts && best.case.steps.len() < 8 {
            best = self.shrink_setup(best, end).await?;
        }
        let (mut tried, mut tries) = (HashSet::new(), 0);
        'cuts: loop {
            // What one request leaves behind must not stand in for another that was cut.
            let is_stateful = best.case.steps.len() > 1 || best.seen.ask.is_none();
            let is_short = best.case.steps.len() < 8;
            let most = if is_stateful && is_short { MAX_FRESH_TRIES } else { MAX_TRIES };
            for case in cuts::of_case(&best.case, best.seen.ask, self.routes) {
                if Instant::now() > end || tries >= most {
                    break 'cuts;
                } else if !tried.insert(serde_json::to_string(&case)?) {
                    continue;
                }
                tries += u32::from(is_short);
                if let Some(smaller) =
                    self.shows_with_some_seed(&best, case, is_stateful && has_cheap_starts).await?
                {
                    best = smaller;
                    continue 'cuts;
                }
            }
            break;
        }
        if has_cheap_starts { self.shrink_setup(best, end).await } else { Ok(best) }
    }

    async fn shrink_setup(&mut self, mut best: Failing, end: Instant) -> Result<Failing> {
        let mut index = 0;
        while index <= best.setup.flags.len() && Instant::now() < end {
            let mut setup = best.setup.clone();
            match index < setup.flags.len() {
                true => drop(setup.flags.remove(index)),
                false => setup.model = self.bench.installation.models.keys().next().cloned(),
            }
            let is_new = setup != best.setup;
            match if is_new { self.shows(&best, &setup, &best.case, true).await? } else { None } {
                Some(smaller) => best = smaller,
                None => index += 1,
            }
        }
        Ok(best)
    }

    /// A cut changes what is sampled, and the fault may show in only some samples.
    async fn shows_with_some_seed(
        &mut self,
        best: &Failing,
        mut case: Case,
        is_fresh: bool,
    ) -> Result<Option<Failing>> {
        let seeded = |case: &Case| {
            case.asks().position(|ask| ask.get("seed").is_u64() && *ask.get("temperature") != 0)
        };
        for _ in 0..if best.family().is_some() { 3 } else { 1 } {
            if let Some(smaller) = self.shows(best, &best.setup, &case, is_fresh).await? {
                return Ok(Some(smaller));
            }
            let Some((index, mut ask)) =
                seeded(&case).and_then(|at| Some((at, case.asks().nth(at)?.clone())))
            else {
                break;
            };
            ask.set("seed", (ask.get("seed").as_u64().unwrap_or(0) + 1) % 1000);
            case = case.replacing(index, Some(ask));
        }
        Ok(None)
    }

    /// Whether this fails as `like` does.
    pub async fn shows(
        &mut self,
        like: &Failing,
        setup: &Setup,
        case: &Case,
        is_fresh: bool,
    ) -> Result<Option<Failing>> {
        let is_alike = |other: &Failing| {
            symptom(&other.seen) == symptom(&like.seen)
                || (like.family().is_some() && other.family() == like.family())
        };
        let tries = if case.is_timed() && case.steps.len() < 8 { TIMED_TRIES } else { 1 };
        for attempt in 0..tries {
            let (is_fresh, counts) = (is_fresh && attempt == 0, &mut Coverage::default());
            let all = attempt_case(self.bench, self.lines, (setup, case), is_fresh, counts).await?;
            let failing = |seen| Failing { setup: setup.clone(), case: case.clone(), seen };
            if let Some(alike) = all.into_iter().map(failing).find(is_alike) {
                return Ok(Some(alike));
            }
        }
        Ok(None)
    }
}

/// What fails in a case, on a new engine or on the one that is running.
pub async fn attempt_case(
    bench: &mut Bench,
    lines: &ForbiddenLines,
    (setup, case): (&Setup, &Case),
    is_fresh: bool,
    counts: &mut Coverage,
) -> Result<Vec<Seen>> {
    if (is_fresh || !bench.is_running(setup))
        && let Some(start) = bench.start(setup).await?
    {
        let CheckOutcome::Failed(failure) = process::start(&start) else { return Ok(Vec::new()) };
        return Ok(vec![Seen { check: STARTS.into(), failure: *failure, ask: None }]);
    }
    trial::run(bench, case, lines, counts).await
}
