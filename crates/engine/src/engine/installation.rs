//! All that a variant's engine needs, obtained and held, from which live engines are opened.

use crate::runtime::devices::Claim;
use std::any::Any;
use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use reprolab_core::record::Entry;
use reprolab_core::scenario::{Model, Plan, Values};
use reqwest::Url;

use crate::build::learner::Learner;
use crate::lines::LineWatch;
use crate::runtime::lease::Lease;
use crate::runtime::{Pod, Runtime, Spec};
use crate::stacks::Stacks;

#[derive(Clone)]
pub enum Kind {
    /// The tool starts it, and sees its log, its resources and its end.
    Managed,
    /// It is running already. The sandbox is for probes alone.
    External(Url),
}

/// What an engine is opened for. Each role has a state folder of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The steps of this repeat.
    Subject { repeat: u32 },
    /// Tokenizing, solo replies and re-scoring. Its log is not judged.
    Reference,
}

#[derive(Clone)]
pub struct Installation {
    /// Only its command, environment, `setup`, limits and time-outs are used, and not its steps.
    pub plan: Plan,
    pub kind: Kind,
    pub runtime: Rc<dyn Runtime>,
    pub spec: Spec,
    /// The templates that are known before a sandbox is made.
    pub values: Values,
    pub allow_unenforced_limits: bool,
    /// Rounds measure nothing and wait for nothing, since a whole run confirms each failure.
    pub has_quick_rounds: bool,
    /// For a run that only asks whether a failure shows, where each start is costly.
    pub skips_rounds_after_crash: bool,
    /// Of the engines that were opened from it or its copies, and closed. None if it can't be seen.
    pub cpu_time: Rc<Cell<Option<Duration>>>,
    /// What a record says about the host, the build and the model.
    pub facts: Vec<Entry>,
    pub devices: Rc<Claim>,
    pub learner: Option<Rc<Learner>>,
    /// The built or installed engine, as the host sees it.
    pub prefix: Option<PathBuf>,
    /// For an engine that only explores.
    pub line_watch: Option<Rc<LineWatch>>,
    /// Cache entries, which stay locked for as long as this lives.
    pub _held: Rc<Vec<Box<dyn Any>>>,
    pub state: Rc<StateFolders>,
}

impl Installation {
    /// For a plan that differs only in how the same build is started and used. A model that is
    /// neither this one's nor one of its `models` is left to the caller.
    pub fn for_plan(&self, plan: &Plan) -> Self {
        let mut changed = Self { plan: plan.clone(), ..self.clone() };
        let is_new = plan.model != self.plan.model;
        changed.facts.retain(|it| match it {
            Entry::Model(_) => !is_new,
            other => !matches!(other, Entry::OtherModel(..)),
        });
        let installed = |model: &Model| {
            let name = self.plan.models.iter().find(|it| it.1 == model)?.0;
            let facts = self.facts.iter().find_map(|fact| match fact {
                Entry::OtherModel(other, facts) if other == name => Some(facts.clone()),
                _ => None,
            });
            self.values.0.get(&format!("models.{name}")).zip(facts)
        };
        if let Some((path, facts)) = plan.model.as_ref().filter(|_| is_new).and_then(installed) {
            changed.values.set("model", path);
            changed.facts.push(Entry::Model(facts));
        }
        for (name, model) in &plan.models {
            let Some((path, facts)) = installed(model) else { continue };
            changed.values.set(&format!("models.{name}"), path);
            changed.facts.push(Entry::OtherModel(name.clone(), facts));
        }
        changed
    }

    /// Two servers may not fit on a device, and in a pod they would share one limit.
    pub fn must_run_alone(&self) -> bool {
        !self.plan.lab.needs.is_empty() || Pod::this().is_some()
    }

    /// The same engine with state of its own, so that both can run at once. The caller must release
    /// that state.
    pub fn beside(&self) -> Result<Self> {
        Ok(Self { state: Rc::new(StateFolders::new(&self.plan)?), ..self.clone() })
    }
}

pub struct StateFolders {
    subject: PathBuf,
    reference: PathBuf,
    /// Or why there are none.
    pub stacks: Result<Stacks, String>,
    lease: Cell<Option<Lease>>,
}

impl StateFolders {
    pub fn new(plan: &Plan) -> Result<Self> {
        let mut lease = Lease::new()?;
        Ok(Self {
            subject: lease.folder()?,
            reference: lease.folder()?,
            stacks: match plan.stacks {
                Some(false) => Err("the scenario has `stacks: false`".into()),
                _ => Stacks::prepare(lease.folder()?)?,
            },
            lease: Cell::new(Some(lease)),
        })
    }

    pub fn of(&self, role: Role) -> &PathBuf {
        if role == Role::Reference { &self.reference } else { &self.subject }
    }

    pub async fn release(&self) -> Result<()> {
        match self.lease.take() {
            Some(lease) => lease.release().await,
            None => Ok(()),
        }
    }
}
