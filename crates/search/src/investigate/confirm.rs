//! Runs a case as the scenario that it will be written as, and stores it if that shows the failure.

use std::num::NonZeroU32;

use anyhow::Result;
use reprolab_core::judge::Verdict;
use reprolab_core::judge::oracle::Kind;
use reprolab_core::scenario::built_in::{SCHEMA_VALID, STATUS_OK, STREAM_INTACT, SURVIVES};
use reprolab_core::scenario::expect::{ExpectedFailure, Failing as Checks};
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{Action, Expect, Rounds, Step};
use reprolab_core::util::digest;
use serde_json::Value;

use super::Investigation;
use super::sides::Sides;
use crate::assess::{CaseFailure, Failing, ReplayResult};
use crate::case::{Case, Setup};
use crate::generate::option_values;
use crate::generated::MINIATURE;
use crate::impact::Needs;
use crate::lower::Workload;
use crate::runner::{Isolation, Runner};
use crate::signature::{Condition, MODEL, Signature, model_name};
use crate::store::{Event, Finding, Sighting};
use crate::title::{exception, title};

/// A failure that depends on timing gets this many tries in its scenario.
const REPEATS: u32 = 8;
/// If it showed in less than half of them.
const REPEATS_IF_RARE: u32 = 32;

impl<R: Runner> Investigation<'_, '_, R> {
    /// Returns the finding's signature, or None if the run doesn't show the failure.
    pub(super) async fn keep(
        &mut self,
        failing: &Failing,
        sides: Sides,
        is_minimal: bool,
        first: Option<&Sighting>,
    ) -> Result<Option<Signature>> {
        let case =
            failing.case.comparing_only(failing.seen.request.filter(|_| failing.is_of_relation()));
        let (is_timed, is_slow) = (case.needs_tries(), self.is_slow());
        let has_rounds = self.has_rounds(&failing.case);
        let repeat = |workload: &mut Workload, rounds: u32| match &mut workload.steps[..] {
            [Step { action: Action::Send(load), .. }, ..] if has_rounds => {
                load.rounds = NonZeroU32::new(rounds).map(Rounds::Count)
            }
            _ if is_timed => workload.repeat = rounds,
            _ => {}
        };
        let is_same = |it: &Failing| {
            it.is_like(failing) || (it.seen.check == failing.seen.check && it.is_of_relation())
        };
        let is_costly = is_timed && is_slow && !has_rounds;
        let (tries, mut shown) = (if is_costly { &[1, REPEATS / 2][..] } else { &[REPEATS] }, None);
        for rounds in tries {
            let trial =
                self.session.run_with(&case, Isolation::Whole, |it| repeat(it, *rounds)).await?;
            let again = trial.assessed[0].failing(&case).find(is_same);
            shown = again.map(|again| (trial, again));
            if shown.is_some() {
                break;
            }
        }
        let Some((trial, again)) = shown else { return Ok(None) };
        let failed = trial.result(&Expect::default()).failed;
        let mut others = Vec::from_iter(failed.iter().map(|it| &*it.check));
        // At another moment, the same fault may break a reply in another way.
        others.extend([STATUS_OK, SCHEMA_VALID].into_iter().filter(|_| is_timed));
        let expect = expectation(&again.seen, others);
        let result = trial.result(&expect);
        if result.verdict != Verdict::Reproduced {
            return Ok(None);
        }
        let mut workload = trial.recorded[0].workload.clone();
        // The run has ended at its first crash, and whoever repeats it pays a start for each.
        let until_crash = (result.rate.trials as u32).max(REPEATS / 2);
        let has_crashed = has_rounds && failing.seen.check == SURVIVES;
        repeat(&mut workload, if has_crashed { until_crash } else { tries[tries.len() - 1] });
        if workload.repeat > 1 && result.rate.hits * 2 < result.rate.trials {
            workload.repeat = REPEATS_IF_RARE;
        }
        let is_new = self.campaign.is_comparison()
            && failing.case.subject().engine == 0
            && sides.other_side.is_some_and(|it| !it.is_failure());
        let is_of_miniature = failing.case.subject().model.as_deref() == Some(MINIATURE);
        let with_own_setup = match is_new || is_of_miniature {
            true if first.is_some_and(|it| it.with_own_setup) => Some(true),
            true => self.on_own_setup(failing).await?,
            false => None,
        };
        let signature = self.signature_of(failing, sides).await?;
        let mut needs = self.needs_of(failing, is_minimal).await?;
        needs.your_setup = with_own_setup.or(needs.your_setup);
        let error_lines = self.error_lines(failing, &trial.recorded[0].files.open());
        // The run's evidence, with the request by its place in the minimised case.
        let seen = CaseFailure { request: failing.seen.request, ..again.seen };
        let mut finding = Finding {
            other_side: sides.other_side,
            may_be_chance: sides.may_be_chance,
            with_own_setup,
            is_minimal,
            is_confirmed: true,
            needs,
            error_lines,
            ..self.finding(
                Failing { case: failing.case.clone(), seen },
                signature.clone(),
                workload,
                expect,
            )
        };
        let seen_on = first.and_then(|it| it.failing.case.subject().architecture());
        finding.architectures.extend(seen_on.map(String::from));
        if self.campaign.is_comparison() {
            finding.id = format!("{}-{}", self.side_of(&finding), finding.id);
        }
        // One that only adds its model to a finding must not replace that finding's record.
        if self.campaign.store.borrow().state.findings.iter().all(|it| !it.covers(&finding)) {
            self.campaign.store.borrow_mut().write(trial.as_event(&finding.id, &case))?;
        }
        self.store(finding).map(|()| Some(signature))
    }

    /// For a server that the search can't start again.
    pub(super) fn keep_unconfirmed(&mut self, failing: &Failing) -> Result<()> {
        self.campaign.is_over.set(true);
        self.campaign.progress.note("the server no longer answers, so the hunt ends here");
        let workload = self.campaign.engines.workload(&failing.case.comparing_only(None), 0, "");
        let seen = CaseFailure { check: SURVIVES.into(), ..CaseFailure::default() };
        let expect = expectation(&seen, vec![STATUS_OK, STREAM_INTACT]);
        self.store(self.finding(failing.clone(), Signature::of(failing), workload, expect))
    }

    fn finding(
        &self,
        failing: Failing,
        signature: Signature,
        workload: Workload,
        expect: Expect,
    ) -> Finding {
        let setup = failing.case.subject();
        let model = setup
            .model
            .as_deref()
            .or(Some("your model"))
            .filter(|_| setup.model != self.campaign.plainest_model() && setup.is_ordinary());
        let templates = setup.template().map(String::from).into_iter().collect();
        let architectures = setup.architecture().map(String::from).into_iter().collect();
        let real_models = self.real_models(setup);
        Finding {
            id: format!("{}-{:.6}", failing.seen.check, digest::of_bytes(signature.to_string())),
            title: title(&failing, model),
            signature,
            failing,
            workload,
            expect,
            other_side: None,
            may_be_chance: false,
            with_own_setup: None,
            is_minimal: false,
            is_confirmed: false,
            templates,
            architectures,
            real_models,
            needs: Needs::default(),
            error_lines: Vec::new(),
        }
    }

    fn side_of(&self, finding: &Finding) -> &'static str {
        match finding.engine() {
            _ if !self.campaign.is_comparison() => "found",
            _ if finding.is_shared() => "both",
            0 => "candidate",
            _ => "baseline",
        }
    }

    fn store(&self, finding: Finding) -> Result<()> {
        if self.campaign.store.borrow().state.findings.iter().all(|it| it.id != finding.id) {
            self.campaign.progress.note(format!(
                "{}: {} ({})",
                self.side_of(&finding),
                finding.title,
                finding.id
            ));
            self.campaign.turns.borrow_mut().note_yield(finding.failing.case.focus());
        }
        self.campaign.store.borrow_mut().write(Event::Found(Box::new(finding)))
    }

    /// Tries the other values of each key that is left, and the other models, so that the signature
    /// says which of them matter.
    async fn signature_of(&mut self, failing: &Failing, sides: Sides) -> Result<Signature> {
        let (mut signature, case) = (Signature::of(failing), &failing.case);
        if case.focus() != Focus::Api {
            signature.conditions.extend(self.layers_of(failing).await?);
            return Ok(signature);
        }
        let (mut pool, mut trials) =
            (option_values(&self.campaign.engines.plans[0].lab.hunt), Vec::new());
        for key in self.campaign.surface().keys.iter() {
            let known = pool[&key.name].as_array().cloned().unwrap_or_default();
            let more = key.values.iter().filter(|it| !known.contains(it)).cloned();
            pool[&key.name] = known.iter().cloned().chain(more).collect();
        }
        let index = failing.seen.request.unwrap_or(case.requests().count().saturating_sub(1));
        for condition in signature.conditions.clone() {
            let (Condition::Key { name, .. }, Some(request)) =
                (&condition, case.requests().nth(index))
            else {
                continue;
            };
            let with = |value: &Value| {
                let mut request = request.clone();
                request.set(name, value.clone());
                (value.clone(), case.replacing(index, Some(request)))
            };
            signature.conditions.remove(&condition);
            let others =
                pool[name].as_array().into_iter().flatten().filter(|it| *it != request.get(name));
            trials.push((name.clone(), others.chain([request.get(name)]).map(with).collect()));
        }
        let is_plainest = case.subject().model == self.campaign.plainest_model();
        let is_exact = !(failing.needs_certain_text()
            || case.is_timed()
            || (failing.is_of_relation() && is_plainest));
        if is_exact
            && case.subject().companions().is_empty()
            && case.is_short()
            && !failing.is_placed()
            && !self.is_slow()
        {
            let models = self.campaign.order.models.iter().map(|it| Some(it.clone()));
            let own = case.subject().model.is_none().then_some(None);
            let with = |model| {
                let setup = Setup { model, ..case.subject().clone() };
                (model_name(&setup), case.started_like(&setup))
            };
            trials
                .push((MODEL.into(), Vec::<(Value, Case)>::from_iter(models.chain(own).map(with))));
        }
        for (name, cases) in trials {
            let (mut values, mut is_any) = (Vec::new(), true);
            for (value, other) in cases {
                let mut shown = other == *case;
                if !shown
                    && let Some(again) =
                        self.shows_somehow(failing, &other, Isolation::Shared).await?
                {
                    shown = sides.other_side != Some(ReplayResult::Passes)
                        || self.on_other_side(&again, Isolation::Shared).await? == sides.other_side;
                }
                is_any &= shown;
                values.extend(shown.then_some(value));
            }
            if !is_any || name != MODEL {
                signature
                    .conditions
                    .insert(Condition::key(&name, values.into_iter().filter(|_| !is_any)));
            }
        }
        Ok(signature)
    }
}

/// `others` may fail beside it.
fn expectation(seen: &CaseFailure, mut others: Vec<&str>) -> Expect {
    let failure = &seen.failure;
    let ending =
        seen.end.map(|(exit, _)| exit.crash_signal().map_or(exit.to_string(), |it| it.to_string()));
    let pattern = match seen.kind() {
        Some(Kind::HttpStatus) => seen.status.map(|status| status.to_string()),
        Some(Kind::Exit) => exception(failure).or(ending.as_deref()).map(regex::escape),
        Some(Kind::FailedStart) => failure.evidence.lines().next().map(regex::escape),
        _ => None,
    };
    others.retain(|it| *it != seen.check);
    others.sort();
    others.dedup();
    Expect::Failure(ExpectedFailure {
        fails: match pattern
            .filter(|it| regex::Regex::new(it).is_ok_and(|it| it.is_match(&failure.evidence)))
        {
            Some(pattern) => Checks::Patterns([(seen.check.clone(), Some(pattern))].into()),
            None => Checks::Names(vec![seen.check.clone()]),
        },
        may_fail: others.into_iter().map(String::from).collect(),
        ..ExpectedFailure::default()
    })
}
