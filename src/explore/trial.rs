//! Sends a case to a live engine, and holds what comes against the judge's oracles.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use regex::Regex;
use reprolab_core::dialect::{Asked, Choice, Reply, scoring};
use reprolab_core::judge::oracle::contract::Contract;
use reprolab_core::judge::oracle::delivery::{self, Delivery};
use reprolab_core::judge::oracle::select::Selector;
use reprolab_core::judge::oracle::{CheckOutcome, Kind, compare, process, solo};
use reprolab_core::judge::patterns::FATAL_LINES;
use reprolab_core::record::{Entry, Observation, Purpose};
use reprolab_core::scenario::built_in::*;
use reprolab_core::scenario::{Check, Plan, Predicate, Request, Step};
use reprolab_core::util::text::clip;
use reprolab_engine::engine::{self, HttpRequest, LiveEngine, Timeouts};
use reprolab_engine::workload;

use super::bench::Bench;
use super::case::{Ask, Case, Twin, Wrapping};
use super::coverage::{self, Coverage};
use super::signature::{Seen, error_class};

/// The lines that a lab forbids, by the check's name.
pub struct ForbiddenLines(Vec<(String, Regex)>);

impl ForbiddenLines {
    pub fn of(plan: &Plan) -> Self {
        let forbids =
            |check: &Check| !check.trigger && check.predicates == [Predicate::Equals(0.into())];
        let of_lab = plan.lab.checks.iter().filter(|(_, check)| forbids(check));
        let patterns = of_lab.filter_map(|(name, check)| Some((&**name, check.log_pattern()?)));
        let fatal =
            plan.built_ins().find(|name| *name == NO_FATAL_LOG).map(|name| (name, FATAL_LINES));
        let compile = |(name, pattern): (&str, &str)| {
            Some((name.to_owned(), Regex::new(&format!("(?m){pattern}")).ok()?))
        };
        Self(fatal.into_iter().chain(patterns).filter_map(compile).collect())
    }
}

struct Sent {
    request: Request,
    http: HttpRequest,
    observation: Observation,
}

struct Trial<'a> {
    engine: &'a LiveEngine,
    wrapping: Wrapping<'a>,
    round: u32,
    coverage: &'a mut Coverage,
    seen: Vec<Seen>,
}

/// A crash voids the case's other failures.
pub async fn run(
    bench: &mut Bench,
    case: &Case,
    lines: &ForbiddenLines,
    coverage: &mut Coverage,
) -> Result<Vec<Seen>> {
    let is_external = bench.is_external();
    let (engine, wrapping) = bench.parts()?;
    let round = engine.begin_round(&Step::just_start(), 0, true).await?;
    let mut trial = Trial { engine, wrapping, round: round.id, coverage, seen: Vec::new() };
    trial.send_case(case).await?;
    let mut seen = trial.seen;
    engine.end_round(round, false).await?;
    let is_broken = |seen: &Seen| {
        seen.failure.signature.as_ref().is_some_and(|it| it.kind == Kind::BrokenConnection)
    };
    if seen.iter().any(is_broken) {
        engine.confirm_alive().await?;
    }

    let end = engine.take_end().and_then(|entry| of_end(&entry, engine.plan()));
    if let Some((check, finding)) = end {
        seen.clear();
        note(&mut seen, coverage, check, None, finding);
    } else {
        note(&mut seen, coverage, SURVIVES, None, CheckOutcome::Passed);
        let log = engine.log_of_round();
        for (check, regex) in lines.0.iter().filter(|_| !is_external) {
            let finding = regex.find(&log).map_or(CheckOutcome::Passed, |found| {
                let line = log[found.start()..].lines().next().unwrap_or_default();
                CheckOutcome::failed(Kind::FatalLine.of_message(line), clip(line, 400))
            });
            note(&mut seen, coverage, check, None, finding);
        }
    }
    if seen.iter().any(|it| [SURVIVES, WITHIN_MEMORY, RESPONSIVE].contains(&&*it.check)) {
        engine.kill().await?;
    }
    Ok(seen)
}

fn of_end(entry: &Entry, plan: &Plan) -> Option<(&'static str, CheckOutcome)> {
    Some(match entry {
        Entry::Death(death) => (SURVIVES, process::death(death)),
        Entry::ProcessEnd(end) => (SURVIVES, process::other_end(end)?),
        Entry::Unhealthy(unhealthy) => (SURVIVES, process::unhealthy(unhealthy)),
        Entry::OomKill(kill) => (WITHIN_MEMORY, process::oom_kill(kill, plan.limits.memory_max)),
        _ => return None,
    })
}

fn note(
    seen: &mut Vec<Seen>,
    coverage: &mut Coverage,
    check: &str,
    ask: Option<usize>,
    finding: CheckOutcome,
) {
    let judged = coverage.oracles.entry(check.into()).or_default();
    match finding {
        CheckOutcome::Passed => judged.passed += 1,
        CheckOutcome::Unobserved(_) => judged.undecided += 1,
        CheckOutcome::Failed(failure) => {
            judged.failed += 1;
            seen.push(Seen { check: check.into(), failure: *failure, ask });
        }
    }
}

impl Trial<'_> {
    async fn send_case(&mut self, case: &Case) -> Result<()> {
        let mut all = Vec::new();
        for step in &case.steps {
            let sending = step.iter().map(|ask| self.send(ask, ask.is_uncached()));
            for sent in try_join_all(sending).await? {
                all.push((self.judge(all.len(), &sent), sent));
            }
            if self.seen.iter().any(|seen| seen.check == RESPONSIVE) {
                return Ok(());
            }
        }
        for (index, (ask, (is_sound, sent))) in case.asks().zip(&all).enumerate() {
            let Some((twin, other)) = ask.twin.as_ref().zip(ask.other()) else { continue };
            let theirs = self.send(&other, true).await?;
            if self.judge(index, &theirs) && *is_sound {
                let finding = self.compare(ask, sent, &theirs).await?;
                self.note(twin.check(), index, finding.unwrap_or_else(CheckOutcome::Unobserved));
            }
        }
        Ok(())
    }

    async fn send(&self, ask: &Ask, is_uncached: bool) -> Result<Sent> {
        let salt = is_uncached.then(|| format!("{:x}", fastrand::u64(..)));
        let request: Request =
            serde_json::from_value(ask.as_request(self.wrapping, salt.as_deref()))?;
        let http = HttpRequest::compose(&request, None, None)?;
        if ask.after_ms > 0 {
            tokio::time::sleep(Duration::from_millis(ask.after_ms)).await;
        }
        let disconnect = ask.hang_up_ms.map(Duration::from_millis);
        let timeouts = Timeouts { disconnect, ..Timeouts::new(self.engine.plan(), None) };
        let case = engine::Outgoing {
            purpose: Purpose::Round(self.round),
            name: "",
            copy: 0,
            request: &http,
            timeouts,
        };
        let observation = self.engine.send(case, || ()).await?;
        Ok(Sent { request, http, observation })
    }

    fn note(&mut self, check: &str, index: usize, finding: CheckOutcome) {
        let plan = self.engine.plan();
        if !plan.only_remarks_on(check) && plan.switched_off.iter().all(|off| off != check) {
            note(&mut self.seen, self.coverage, check, Some(index), finding);
        }
    }

    /// Returns whether the reply can be compared with another.
    fn judge(&mut self, index: usize, Sent { request, http, observation }: &Sent) -> bool {
        self.coverage.requests += 1;
        let reply = observation.reply();
        let lab = &self.engine.plan().lab;
        let contract = Contract::new(&http.path, &http.body, lab);
        let fault = match delivery::judge(lab, request, &contract.asked, observation) {
            Delivery::Exempt => return false,
            Delivery::Failed(check, finding) => (check, finding),
            Delivery::Sound => {
                let streams = reply.is_stream().then_some(STREAM_INTACT);
                let delivered = [RESPONSIVE, STATUS_OK].into_iter().chain(streams);
                let findings = delivered.map(|check| (check, CheckOutcome::Passed));
                let of_schema = contract.judge_schema(reply).map(|it| (SCHEMA_VALID, it));
                for (check, finding) in findings.chain(of_schema).chain(contract.judge(reply)) {
                    // Random weights may talk for ever before a call, and that is not the
                    // server's doing.
                    let is_open =
                        check == TOOL_CHOICE && ran_out_before_a_call(&contract.asked, reply);
                    let open = || CheckOutcome::Unobserved("the limit came before any call".into());
                    self.note(check, index, if is_open { open() } else { finding });
                }
                return true;
            }
        };
        let (check, CheckOutcome::Failed(failure)) = fault else { return false };
        let is_listed = |text: &String| failure.evidence.contains(text);
        if failure.status.is_some_and(|status| (400..500).contains(&status) || status == 501) {
            coverage::count(&mut self.coverage.refused, &error_class(&failure.evidence));
        } else if let Some(text) =
            self.wrapping.lab.documented_errors.iter().find(|it| is_listed(it))
        {
            coverage::count(&mut self.coverage.documented, text);
        } else {
            self.note(check, index, CheckOutcome::Failed(failure));
        }
        false
    }

    /// The inner error says why the two can't be compared.
    async fn compare(
        &mut self,
        ask: &Ask,
        ours: &Sent,
        theirs: &Sent,
    ) -> Result<Result<CheckOutcome, String>> {
        let check: Check = serde_json::from_value(ask.as_check("ask").unwrap_or_default())?;
        let selector = Selector::new(&check).map_err(anyhow::Error::msg)?;
        if check.is_solo() {
            return Ok(self.against_solo(&selector, ours, theirs).await);
        }
        let same = |a: &Sent, b: &Sent| {
            let [a, b] = [a, b].map(|it| selector.in_reply(&it.request, &it.observation));
            Ok(compare::same(&a?, &b?, &check, "its twin"))
        };
        let finding = same(ours, theirs);
        if !matches!(finding, Ok(CheckOutcome::Failed(_))) {
            return Ok(finding);
        }
        if [ours, theirs].iter().any(|sent| ends_in_the_middle(ask, sent)) {
            return Ok(Err("the limit cut a character or a structure in half".into()));
        }
        // Where the cache can't be left aside, the first of two requests meets another state.
        let lab = self.wrapping.lab;
        let is_exact =
            ask.twin == Some(Twin::Again) && (lab.salt.is_some() || !lab.uncached.is_empty());
        if !is_exact
            && matches!(same(&self.send(ask, true).await?, theirs), Ok(CheckOutcome::Passed))
        {
            return Ok(Err("they differed only while the cache did".into()));
        }
        Ok(finding)
    }

    async fn against_solo(
        &self,
        selector: &Selector,
        ours: &Sent,
        theirs: &Sent,
    ) -> Result<CheckOutcome, String> {
        let (loaded, solo) = (&ours.observation, &theirs.observation);
        let mut scores = Vec::new();
        if loaded.reply().generated() != solo.reply().generated() {
            let (scorer, margin) = (workload::scorer(self.engine), selector.check.margin());
            for choice in [loaded, solo].iter().filter_map(|it| it.reply().choices.first()) {
                let key = scoring::reply_key("", choice);
                scores.push(workload::rescore(&scorer, &ours.http, choice, margin, key).await);
            }
        }
        let twins = solo::Twins {
            lab: &self.engine.plan().lab,
            request: &ours.request,
            asked: &Contract::new(&ours.http.path, &ours.http.body, &self.engine.plan().lab).asked,
            schema: None,
            loaded,
            solo,
        };
        let scores_of = |choice: &Choice| {
            let key = scoring::reply_key("", choice);
            scores.iter().find(|it| it.key == key).ok_or_else(|| "it was not scored".to_owned())
        };
        solo::judge(&twins, selector, &selector.in_reply(&ours.request, loaded)?, scores_of)
    }
}

/// A stream and a whole reply may each show such an end in their own way.
fn ends_in_the_middle(ask: &Ask, sent: &Sent) -> bool {
    let is_structured = !ask.get("tools").is_null() || !ask.get("response_format").is_null();
    let choices = &sent.observation.reply().choices;
    choices.iter().any(|it| it.was_cut_off() && (is_structured || it.text.ends_with('\u{fffd}')))
}

fn ran_out_before_a_call(asked: &Asked, reply: &Reply) -> bool {
    let is_at_limit = asked.max_tokens.is_some() && reply.tokens() >= asked.max_tokens;
    reply.choices.iter().any(|it| it.calls.is_empty() && (it.was_cut_off() || is_at_limit))
}
