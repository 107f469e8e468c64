//! The one way in which a case is run: lowered to plans, recorded by a `Runner`, and judged.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use reprolab_core::dialect::Api;
use reprolab_core::judge::{self, VariantResult};
use reprolab_core::record::{RecordFiles, VariantRecord};
use reprolab_core::scenario::check::EVERY_REQUEST;
use reprolab_core::scenario::model::Recipe;
use reprolab_core::scenario::{Check, Expect, Plan, Predicate, Scenario, Time};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::assess::Assessment;
use crate::case::{Case, CaseRequest, Setup};
use crate::generate::Capabilities;
use crate::generated::{Generated, Learnt, Survey};
use crate::lower::{Lowering, Workload, plan_for};
use crate::reach::Reach;
use crate::store::Event;
use crate::turns::{Turns, Written};

/// More would not fit in a scenario.
const MOST_IN_HISTORY: usize = 1000;
/// With longer starts, a failure is minimised on the running engine.
const SLOW_START: Duration = Duration::from_secs(8);
/// A search stops hundreds of engines, and a late crash shows in its next case anyway.
const QUICK_SETTLE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    /// On the engine that earlier cases have used, if it has the case's setup.
    Shared,
    /// On a new engine, which is left running.
    Fresh,
    /// Just as `reprolab run` does it.
    Whole,
}

/// Keeps one server of each engine running, and records what plans do to it.
#[allow(async_fn_in_trait)]
pub trait Runner {
    /// With `stops`, the server is then asked to end.
    async fn run(
        &mut self,
        engine: usize,
        plan: &Plan,
        isolation: Isolation,
        stops: bool,
    ) -> Result<RecordFiles>;

    fn is_up(&self, engine: usize) -> bool;

    /// The bytes that the running server holds. None if its memory can't be capped.
    fn capped_memory_in_use(&self, engine: usize) -> Option<u64>;

    /// What the running server calls its model.
    fn served_model(&self, engine: usize) -> Option<String>;

    /// Asks the running server for its context size and its tokens.
    async fn describe(&mut self, engine: usize) -> Capabilities;

    /// The numbers of the watched lines that its servers have run since it was last asked.
    fn take_reached(&mut self, engine: usize) -> Result<Vec<u32>>;

    /// Asks the learner of the engine under test.
    async fn learn(&self, question: &Recipe) -> Result<Value>;
}

type EngineAndModel = (usize, Option<String>);

/// What is known of the engines, whichever runner learnt it.
pub struct Engines {
    /// The engine under test, and then a comparison's baseline.
    pub plans: Vec<Plan>,
    pub turns: Turns,
    pub reach: RefCell<Reach>,
    served_models: RefCell<HashMap<EngineAndModel, Option<String>>>,
    /// By the question that the learner was asked. An error is its reason to refuse.
    learnt: RefCell<HashMap<String, Result<Rc<Learnt>, String>>>,
    /// The shortest so far.
    start_time: Cell<Option<Duration>>,
}

impl Engines {
    pub fn new(plans: Vec<Plan>) -> Self {
        Self {
            plans,
            turns: Turns::default(),
            reach: RefCell::default(),
            served_models: RefCell::default(),
            learnt: RefCell::default(),
            start_time: Cell::default(),
        }
    }

    /// For the setup at `place` in the case.
    pub fn workload(&self, case: &Case, place: usize, salt: &str) -> Workload {
        let (setup, names) = (&case.setups[place], self.served_models.borrow());
        let served_model =
            names.get(&(setup.engine, setup.model.clone())).and_then(Option::as_deref);
        let write = &|request: &CaseRequest| self.write_turn(setup, request).ok();
        let lowering = Lowering { base: &self.plans[setup.engine], served_model, salt, write };
        Workload { recipe: self.recipe_of(setup), ..lowering.workload(case, place) }
    }

    /// What the learner is asked for a setup's model. None if that is not made from a recipe.
    fn question_for(&self, setup: &Setup) -> Option<Recipe> {
        let model = self.plans[setup.engine].models.get(&setup.model_key()?)?;
        let mut question = model.recipe_to_learn()?.clone();
        if let Some(generated) = setup.generated.as_ref().filter(|_| question.is_empty()) {
            question.insert("architecture".into(), json!(setup.model));
            question.insert("variations".into(), json!(generated.variations));
            question.insert("rounds".into(), generated.rounds.into());
        }
        Some(question)
    }

    fn recipe_of(&self, setup: &Setup) -> Option<Recipe> {
        let question = json!(self.question_for(setup)?).to_string();
        let mut recipe = self.learnt.borrow().get(&question)?.as_ref().ok()?.recipe.clone();
        if let Some(Generated { seed, only_layer, rounds, .. }) = setup.generated {
            recipe.extend((seed > 0).then(|| ("seed".into(), seed.into())));
            recipe.extend(only_layer.map(|layer| ("only_layer".into(), layer.into())));
            recipe.retain(|key, _| rounds || key != "weights");
        }
        Some(recipe)
    }

    /// Which of a runner's servers has this setup.
    fn slot_of(&self, setup: &Setup) -> usize {
        if setup.on_cpu { self.plans.len() } else { setup.engine }
    }

    /// The error says why the setup's template doesn't write the request's turn.
    pub fn write_turn(&self, setup: &Setup, request: &CaseRequest) -> Result<Written, String> {
        let model = setup.model_key().and_then(|key| self.plans[setup.engine].models.get(&key));
        let (file, turn) = model
            .and_then(|it| it.last_argument())
            .zip(request.turn())
            .ok_or("it has no template")?;
        self.turns.write(file, request.get("tools"), turn)
    }

    pub fn start_time(&self) -> Duration {
        self.start_time.get().unwrap_or_default()
    }

    pub fn restart_slowly(&self) -> bool {
        self.start_time() > SLOW_START
    }

    pub fn start_slowly(&self) -> bool {
        // A forked start still takes seconds, and each finding costs an ordinary one.
        self.restart_slowly() || !self.plans[0].lab.fork_server.is_empty()
    }
}

/// What one setup was given, and did.
pub struct Recorded {
    pub workload: Workload,
    pub files: RecordFiles,
    /// The cases that its server had before.
    pub history: Vec<Rc<Case>>,
    /// Lines of the source.
    pub reached: Vec<u32>,
    plan: Plan,
    record: VariantRecord,
}

/// A case that has run on all its setups.
pub struct Trial {
    pub recorded: Vec<Recorded>,
    pub assessed: Vec<Assessment>,
}

impl Trial {
    /// A pure function of the records.
    pub fn judge(case: &Case, mut recorded: Vec<Recorded>) -> Self {
        let records = Vec::from_iter(recorded.iter_mut().map(|it| std::mem::take(&mut it.record)));
        let variants = recorded.iter().map(|it| it.plan.clone()).collect();
        let outcomes = judge::outcomes(&Scenario { variants, ..Scenario::default() }, &records);
        let assess = |((own, record), outcomes): ((&Recorded, _), _)| {
            Assessment::new(case, (&own.plan, &own.workload), record, outcomes)
        };
        let assessed = recorded.iter().zip(&records).zip(outcomes).map(assess).collect();
        Self { recorded, assessed }
    }

    /// The subject's verdict, if it had this expectation.
    pub fn result(&self, expect: &Expect) -> VariantResult {
        let mut variants = Vec::from_iter(self.recorded.iter().map(|it| it.plan.clone()));
        variants[0].expect = expect.clone();
        let records = Vec::from_iter(self.recorded.iter().map(|it| it.files.open()));
        judge::judge_variants(&Scenario { variants, ..Scenario::default() }, &records).remove(0)
    }

    pub fn as_event(&self, id: &str, case: &Case) -> Event {
        let all = case.setups.iter().zip(&self.recorded);
        let setups = all.map(|(setup, it)| (setup.clone(), it.workload.clone(), it.files.clone()));
        Event::Record { id: id.into(), setups: setups.collect() }
    }
}

/// A runner, with what its servers have been sent since they started.
pub struct Session<'a, R> {
    runner: &'a mut R,
    engines: &'a Engines,
    /// By slot.
    histories: [VecDeque<Rc<Case>>; 3],
}

impl<'a, R: Runner> Session<'a, R> {
    pub fn new(runner: &'a mut R, engines: &'a Engines) -> Self {
        Self { runner, engines, histories: Default::default() }
    }

    /// The setups of its servers that are up.
    pub fn running(&self) -> Vec<Setup> {
        let last = |slot: usize| {
            let setups = &self.histories[slot].back()?.setups;
            setups.iter().find(|it| self.engines.slot_of(it) == slot && self.runner.is_up(slot))
        };
        (0..self.histories.len()).filter_map(last).cloned().collect()
    }

    /// The inner error says why the engine's architectures can't be told.
    pub async fn survey(&self) -> Result<Result<Survey, String>> {
        self.runner.learn(&Recipe::new()).await.and_then(answer_or_refusal)
    }

    /// None if the setup's model has no recipe. The inner error says why none can be made.
    pub async fn learn(&self, setup: &Setup) -> Result<Option<Result<Rc<Learnt>, String>>> {
        let Some(question) = self.engines.question_for(setup) else { return Ok(None) };
        let key = json!(question).to_string();
        if !self.engines.learnt.borrow().contains_key(&key) {
            let answer = answer_or_refusal(self.runner.learn(&question).await?)?;
            self.engines.learnt.borrow_mut().insert(key.clone(), answer.map(Rc::new));
        }
        Ok(self.engines.learnt.borrow().get(&key).cloned())
    }

    /// Whether the case's model can be made, and its turns written.
    pub async fn can_run(&self, case: &Case) -> Result<bool> {
        let mut turns = case.requests().filter(|it| it.turn().is_some());
        Ok(turns.all(|it| self.engines.write_turn(case.subject(), it).is_ok())
            && !matches!(self.learn(case.subject()).await?, Some(Err(_))))
    }

    /// That of the largest of these servers.
    pub fn capped_memory_in_use(&self, setups: &[Setup]) -> Option<u64> {
        let slots = setups.iter().map(|it| self.engines.slot_of(it));
        slots.filter_map(|it| self.runner.capped_memory_in_use(it)).max()
    }

    /// With the smallest context of these servers.
    pub async fn describe(&mut self, setups: &[Setup]) -> Capabilities {
        let mut all = Capabilities::default();
        for setup in setups {
            let slot = self.engines.slot_of(setup);
            if self.runner.is_up(slot) {
                let own = self.runner.describe(slot).await;
                all = Capabilities {
                    context: all.context.into_iter().chain(own.context).min(),
                    ..own
                };
            }
        }
        all
    }

    pub async fn run(&mut self, case: &Case, isolation: Isolation) -> Result<Trial> {
        self.run_with(case, isolation, |_| ()).await
    }

    /// `adjust` may change each setup's workload.
    pub async fn run_with(
        &mut self,
        case: &Case,
        isolation: Isolation,
        adjust: impl Fn(&mut Workload),
    ) -> Result<Trial> {
        let mut recorded = Vec::new();
        for place in 0..case.setups.len() {
            recorded.push(self.record(case, place, isolation, &adjust).await?);
        }
        Ok(Trial::judge(case, recorded))
    }

    /// Runs a case on the setup at `place`.
    pub async fn record(
        &mut self,
        case: &Case,
        place: usize,
        mut isolation: Isolation,
        adjust: &impl Fn(&mut Workload),
    ) -> Result<Recorded> {
        let (setup, engines) = (&case.setups[place], self.engines);
        let (base, key) = (&engines.plans[setup.engine], (setup.engine, setup.model.clone()));
        if let Some(Err(why)) = self.learn(setup).await? {
            anyhow::bail!("the model {} can't be made: {why}", key.1.unwrap_or_default());
        }
        if !case.steps.is_empty() && !engines.served_models.borrow().contains_key(&key) {
            let start = Case::default().on(&case.setups);
            let started =
                Box::pin(self.record(&start, place, Isolation::Shared, &do_nothing)).await?;
            if started.record.starts.iter().any(|it| it.ready.is_some())
                && isolation == Isolation::Fresh
            {
                isolation = Isolation::Shared;
            }
        }
        let is_whole = isolation == Isolation::Whole;
        let salt = if is_whole { String::new() } else { format!("{:x}-", fastrand::u32(..)) };
        let mut workload = engines.workload(case, place, &salt);
        adjust(&mut workload);
        let mut plan = plan_for(base, setup, place, &workload);
        if !is_whole {
            for_part_of_a_life(&mut plan);
        }
        let slot = engines.slot_of(setup);
        let files = self.runner.run(slot, &plan, isolation, case.stops).await?;
        let (record, reached) = (files.open(), self.runner.take_reached(slot)?);
        engines.reach.borrow_mut().note(&reached);
        tracing::debug!(
            requests = case.requests().count(),
            ?isolation,
            starts = record.starts.len(),
            deaths = record.deaths.len(),
            "recorded"
        );

        let (history, start) = (&mut self.histories[slot], record.starts.last());
        if is_whole {
            return Ok(Recorded { workload, files, history: Vec::new(), reached, plan, record });
        } else if let Some(start) = start {
            history.clear();
            let time = start.ready.map(|at| Duration::from_micros(at.saturating_sub(start.at)));
            engines.start_time.update(|least| least.into_iter().chain(time).min());
        }
        if let Some(name) = self.runner.served_model(slot) {
            // A name that is this machine's path would be wrong elsewhere, and such servers need none.
            let is_needed = base.lab.api != Api::LlamaCpp && !name.starts_with('/');
            engines.served_models.borrow_mut().insert(key, is_needed.then_some(name));
        } else if record.rounds.iter().any(|round| round.engine.is_some()) {
            engines.served_models.borrow_mut().entry(key).or_default();
        }
        let earlier = history.iter().cloned().collect();
        history.push_back(Rc::new(case.clone()));
        history.drain(..history.len().saturating_sub(MOST_IN_HISTORY));
        Ok(Recorded { workload, files, history: earlier, reached, plan, record })
    }
}

fn answer_or_refusal<T: DeserializeOwned>(answer: Value) -> Result<Result<T, String>> {
    Ok(match answer["refused"].as_str() {
        Some(why) => Err(why.into()),
        None => Ok(serde_json::from_value(answer).context("the lab's learner makes no sense")?),
    })
}

pub fn do_nothing(_: &mut Workload) {}

/// Such a record has neither the engine's start nor its end, so of the lab's checks only those stay
/// that must hold at every moment.
fn for_part_of_a_life(plan: &mut Plan) {
    let always_holds = |check: &Check| {
        let forbids =
            check.log_pattern().is_some() && check.predicates == [Predicate::Equals(0.into())];
        !check.trigger && (forbids || check.request() == Some(EVERY_REQUEST))
    };
    plan.lab.checks.retain(|_, check| always_holds(check));
    plan.env.extend(plan.lab.hunt.env.clone());
    plan.timeouts.settle = Some(Time(plan.timeouts.settle().min(QUICK_SETTLE)));
}
