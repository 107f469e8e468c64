//! A hunt, or with two engines a comparison: blocks of cases, shared out among jobs.
//!
//! A block's number and the seed decide its setup and its cases, whichever job or host takes it.

mod architectures;
mod block;
mod controls;
mod learning;
mod limits;
mod schedule;
mod sightings;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use reprolab_core::lines::SourceLines;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{Plan, Size, Time};
use serde::{Deserialize, Serialize};

use self::schedule::Turns;
use self::sightings::Pending;
use crate::case::{Case, Setup};
use crate::generated::{MINIATURE, Survey};
use crate::investigate::Investigation;
use crate::known::Known;
use crate::reach::Reach;
use crate::runner::{Engines, Isolation, Runner, Session};
use crate::signature::Symptom;
use crate::store::{Event, State, Store};
use crate::surface::Surface;
use crate::turns::Renderer;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Order {
    pub seed: u64,
    pub cases: Option<u64>,
    /// No case is begun after this long, earlier attempts included.
    pub budget: Option<Time>,
    /// Among how many hosts the blocks are shared out.
    pub parts: u64,
    /// The lab's own, the plainest first. With none, the plan's is used.
    pub models: Vec<String>,
    /// The plan's model is the user's, and is used beside those.
    pub has_own_model: bool,
    /// The turn in which blocks get each focus. With none, all are `api`.
    pub focus: Vec<Focus>,
    pub scripted_models: Vec<String>,
    pub templates: Vec<String>,
    /// With none, all that the engine knows.
    pub architectures: Vec<String>,
    /// The lab's features can be switched on.
    pub has_features: bool,
    /// The engine gets none of the flags that it names itself.
    pub has_fixed_args: bool,
    /// Their cases are tried first.
    pub known: Vec<Known>,
    /// The ledger's bugs. They are tried next, in this order, for at most half of the budget.
    pub open: Vec<Known>,
    pub earlier: State,
}

pub struct Campaign<'a> {
    pub store: RefCell<Store>,
    /// The server can't be started again.
    pub is_external: bool,
    /// Only one server fits at a time.
    pub is_exclusive: bool,
    /// The engine runs in a container, where a flag can't harm the host.
    pub is_sandboxed: bool,
    pub(crate) order: &'a Order,
    pub(crate) engines: Engines,
    pub(crate) end: Option<Instant>,
    pub(crate) progress: &'a Progress,
    /// A server that can't be started again has died, or a job has failed.
    pub(crate) is_over: Cell<bool>,
    lacks_miniature: Cell<bool>,
    began: Instant,
    /// On failures that can't decide a comparison.
    spent_aside: Cell<Duration>,
    part: u64,
    pub(crate) survey: OnceCell<Survey>,
    surface: OnceCell<Rc<Surface>>,
    /// Those of plain requests, in their order.
    extremes: OnceCell<Vec<Case>>,
    measured_cap: OnceCell<Option<Size>>,
    /// Those that come whether or not a feature is on.
    pub(crate) usual_refusals: RefCell<HashSet<Symptom>>,
    pub(crate) turns: RefCell<Turns>,
    /// The symptoms that a job is looking into.
    in_hand: RefCell<HashSet<Symptom>>,
    /// By symptom: how often it did not come again.
    misses: RefCell<HashMap<Symptom, u32>>,
    /// By remark: how often only the engine under test had it, and how often only the baseline.
    remarks: RefCell<HashMap<(String, bool), [u32; 2]>>,
}

/// What the first job that is free takes.
struct Shared<'s, R> {
    /// The last is next. Each with whether it must be tried, however late that is.
    replays: RefCell<Vec<(&'s Known, bool)>>,
    /// What an earlier attempt saw, and did not look into.
    left: Cell<Vec<Pending>>,
    has_lasting: bool,
    lasting: RefCell<Option<Session<'s, R>>>,
}

impl<'a> Campaign<'a> {
    /// `plans` are of the engine under test and of any baseline. This host is number `part`.
    pub fn new(
        order: &'a Order,
        plans: Vec<Plan>,
        part: u64,
        store: Store,
        progress: &'a Progress,
    ) -> Self {
        let began = Instant::now();
        let spent = Duration::from_secs_f64(order.earlier.coverage.seconds);
        Self {
            store: RefCell::new(store),
            is_external: false,
            is_exclusive: false,
            is_sandboxed: false,
            order,
            engines: Engines::new(plans),
            end: order.budget.and_then(|budget| began.checked_add(budget.0.saturating_sub(spent))),
            progress,
            is_over: Cell::new(false),
            lacks_miniature: Cell::new(false),
            began,
            spent_aside: Cell::default(),
            part,
            survey: OnceCell::new(),
            surface: OnceCell::new(),
            extremes: OnceCell::new(),
            measured_cap: OnceCell::new(),
            usual_refusals: RefCell::default(),
            turns: RefCell::default(),
            in_hand: RefCell::default(),
            misses: RefCell::default(),
            remarks: RefCell::default(),
        }
    }

    pub fn render_with(&mut self, renderer: Renderer) {
        self.engines.turns.renderer = Some(renderer);
    }

    /// From now on, the runners say which of these lines each case reaches.
    pub fn measure(&mut self, source: SourceLines) {
        self.engines.reach.replace(Reach::new(source));
    }

    /// For lines that ran outside any case.
    pub fn note_reached(&self, lines: &[u32]) {
        self.engines.reach.borrow_mut().note(lines);
    }

    pub fn store_reached(&self) -> Result<()> {
        let lines = self.engines.reach.borrow().stored();
        lines.map_or(Ok(()), |it| self.store.borrow_mut().write(Event::Reached(it)))
    }

    pub(crate) fn surface(&self) -> Rc<Surface> {
        self.surface.get().cloned().unwrap_or_default()
    }

    /// Each of `runners` is a job. `lasting` keeps the server that lives for the whole search.
    pub async fn run<R: Runner>(&self, runners: &mut [R], lasting: Option<&mut R>) -> Result<()> {
        let mut jobs = Vec::from_iter(runners.iter_mut().map(|it| Session::new(it, &self.engines)));
        let mut lasting = lasting.map(|it| Session::new(it, &self.engines));
        if let Some(Err(why)) = jobs[0].learn(&self.setup_with(Some(MINIATURE.into()))).await? {
            self.progress.note(format!("your model has no miniature: {why}"));
            self.lacks_miniature.set(true);
        }
        let first = Case::default().on(&[self.setup_of(0)]);
        lasting = lasting.filter(|_| self.order.has_focus(Focus::Api));
        let is_lasting = self.order.is_lasting(0);
        let starter = lasting.as_mut().filter(|_| is_lasting).unwrap_or(&mut jobs[0]);
        starter.run(&first, Isolation::Shared).await?;
        Box::pin(self.learn_surface(starter, first.subject())).await?;
        // Such engines are large too, so the one that has started becomes a job's.
        if let Some(started) =
            lasting.take_if(|_| self.engines.start_slowly() && !self.order.has_own_model)
            && is_lasting
        {
            jobs[0] = started;
        }
        if self.order.has_focus(Focus::Architectures) {
            self.survey(&jobs[0]).await?;
        }
        let earlier = &self.order.earlier;
        let is_new = |known: &&Known| earlier.replayed.iter().all(|it| it.known != known.signature);
        let left = earlier.sightings.iter().filter(|it| !it.was_retried && self.part == 0);
        let own = self.order.open.iter().skip(self.part as usize);
        let open = own.step_by(self.order.parts.max(1) as usize).rev().map(|it| (it, false));
        let known = self.order.known.iter().filter(|_| self.part == 0).map(|it| (it, true));
        let replays = open.chain(known).filter(|it| is_new(&it.0));
        let shared = Shared {
            replays: RefCell::new(replays.collect()),
            left: Cell::new(left.cloned().map(Pending::from).collect()),
            has_lasting: lasting.is_some(),
            lasting: RefCell::new(lasting),
        };
        let work = jobs
            .iter_mut()
            .map(|job| self.work(job, &shared).inspect_err(|_| self.is_over.set(true)));
        join_all(work).await.into_iter().collect::<Result<()>>()?;
        match shared.lasting.into_inner() {
            Some(mut lasting) => self.stop_and_investigate(&mut jobs[0], Some(&mut lasting)).await,
            None => Ok(()),
        }
    }

    async fn work<'s, R: Runner>(
        &self,
        own: &mut Session<'s, R>,
        shared: &Shared<'s, R>,
    ) -> Result<()> {
        let next_replay = || shared.replays.borrow_mut().pop();
        let is_early =
            || self.order.budget.is_none_or(|it| self.seconds() * 2.0 < it.0.as_secs_f64());
        while let Some((known, _)) = next_replay().filter(|it| it.1 || is_early()) {
            Investigation::new(self, own).replay(known).await?;
        }
        self.investigate_all(own, shared.left.take()).await?;
        let next_block =
            || self.take_block(!shared.has_lasting || shared.lasting.borrow().is_some());
        while let Some(number) = next_block() {
            let mut taken = shared.lasting.borrow_mut().take_if(|_| self.order.is_lasting(number));
            let sent = self.run_block(number, own, taken.as_mut()).await?;
            self.turns.borrow_mut().end_block(number, sent);
            if taken.is_some() {
                shared.lasting.replace(taken);
            }
        }
        self.stop_and_investigate(own, None).await
    }

    /// Since the search began, without the pauses between its attempts.
    pub fn seconds(&self) -> f64 {
        self.order.earlier.coverage.seconds + self.began.elapsed().as_secs_f64()
    }

    pub(crate) fn goes_on(&self) -> bool {
        !self.is_over.get() && self.end.is_none_or(|end| Instant::now() < end)
    }

    pub(crate) fn plainest_model(&self) -> Option<String> {
        self.setup_with(self.order.models.first().cloned()).model
    }

    /// The user's own model stands in for a miniature that can't be made.
    fn setup_with(&self, model: Option<String>) -> Setup {
        let model = model.filter(|it| it != MINIATURE || !self.lacks_miniature.get());
        Setup { model, ..Setup::default() }
    }

    /// The user's own model and flags, as far as they gave any.
    pub(crate) fn own_setup(&self) -> Setup {
        Setup {
            model: self.plainest_model().filter(|_| !self.order.has_own_model),
            ..Setup::default()
        }
    }

    pub(crate) fn is_own(&self, setup: &Setup) -> bool {
        setup.focus == Focus::Api
            && setup.flags.is_empty()
            && (setup.model.is_none() || !self.order.has_own_model)
    }

    pub(crate) fn is_comparison(&self) -> bool {
        self.engines.plans.len() > 1
    }

    fn on_each_engine(&self, setup: &Setup) -> Vec<Setup> {
        (0..self.engines.plans.len()).map(|engine| Setup { engine, ..setup.clone() }).collect()
    }
}
