//! One engine at a time for one of a hunt's jobs, started anew whenever that is needed.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reprolab_core::dialect::Api;
use reprolab_core::dialect::translate;
use reprolab_core::progress::Progress;
use reprolab_core::record::{Secrets, Start, VariantRecord, Writer};
use reprolab_core::scenario::{Env, Time};
use reprolab_engine::engine::{HttpRequest, Installation, Kind, LiveEngine, Role};
use reprolab_engine::workload;

use super::case::{Ask, Setup, Wrapping};
use super::generate::{STEERED, Traits};

/// A tiny model answers in milliseconds, so a hang need not be waited for as long as usual.
const TINY_TIME_LIMIT: Time = Time(Duration::from_secs(30));

pub struct Bench {
    pub installation: Installation,
    /// The same, for confirming a finding with a run of its scenario.
    pub for_runs: Installation,
    pub progress: Progress,
    pub secrets: Secrets,
    /// Holds the record of the running engine, and no earlier one.
    pub scratch: PathBuf,
    engine: Option<LiveEngine>,
    setup: Setup,
    pub headers: Env,
    /// What the requests call the model.
    pub model_name: Option<String>,
    /// How long the last engine took to get ready.
    pub start_time: Duration,
    quickest_start: Option<Duration>,
}

/// An installation that starts its engine so.
pub fn set_up(base: &Installation, setup: &Setup) -> Installation {
    let mut installation = base.clone();
    let plan = &mut installation.plan;
    plan.args = [plan.lab.hunt.args.clone(), setup.flags.concat(), plan.args.clone()].concat();
    plan.hunt = None;
    if let Some(path) = setup.model.as_ref().and_then(|name| base.models.get(name)) {
        installation.values.set("model", path);
        plan.timeouts.request = plan.timeouts.request.or(Some(TINY_TIME_LIMIT));
        plan.timeouts.stall = plan.timeouts.stall.or(Some(TINY_TIME_LIMIT));
    }
    installation
}

impl Bench {
    /// The caller must `close` it.
    pub fn new(
        base: &Installation,
        secrets: &Secrets,
        scratch: &Path,
        progress: &Progress,
    ) -> Result<Self> {
        let mut installation = base.beside()?;
        installation.plan.env.extend(base.plan.lab.hunt.env.clone());
        installation.only_explores = true;
        // Each case ends by catching up with the log.
        installation.spec.pause_between_reads = Duration::from_millis(200);
        Ok(Self {
            installation,
            for_runs: base.beside()?,
            progress: Progress::new(|_| (), progress.cancel.clone()),
            secrets: secrets.clone(),
            scratch: scratch.into(),
            engine: None,
            setup: Setup::default(),
            headers: Env::new(),
            model_name: None,
            start_time: Duration::ZERO,
            quickest_start: None,
        })
    }

    pub async fn close(&mut self) -> Result<()> {
        let closed = match self.engine.take() {
            Some(engine) => engine.close(Ok(())).await,
            None => Ok(()),
        };
        closed.and(self.installation.state.release().await).and(self.for_runs.state.release().await)
    }

    /// Then a failure is shrunk on the running engine, and only confirmed on a new one.
    pub fn starts_slowly(&self) -> bool {
        self.start_time > Duration::from_secs(8)
    }

    /// The lab's plainest model, with none of its flags.
    pub fn plainest(&self) -> Setup {
        Setup { model: self.installation.models.keys().next().cloned(), flags: Vec::new() }
    }

    pub fn is_external(&self) -> bool {
        matches!(self.installation.kind, Kind::External(_))
    }

    pub fn engine(&mut self) -> Result<&mut LiveEngine> {
        self.engine.as_mut().context("no engine was started")
    }

    pub fn parts(&mut self) -> Result<(&mut LiveEngine, Wrapping<'_>)> {
        let lab = &self.installation.plan.lab.hunt;
        let wrapping = Wrapping { lab, headers: &self.headers, model: self.model_name.as_deref() };
        Ok((self.engine.as_mut().context("no engine was started")?, wrapping))
    }

    pub fn is_running(&self, setup: &Setup) -> bool {
        self.setup == *setup && self.engine.as_ref().is_some_and(LiveEngine::is_up)
    }

    /// Starts a new engine with empty state. Returns its start, if that failed.
    pub async fn start(&mut self, setup: &Setup) -> Result<Option<Start>> {
        let installation = Rc::new(set_up(&self.installation, setup));
        let record = Rc::new(Writer::create(&self.scratch.join("engine"), self.secrets.clone())?);
        let engine = match &mut self.engine {
            Some(engine) => {
                engine.reopen(&installation, &record).await?;
                engine
            }
            none => {
                let role = Role::Subject { repeat: 0 };
                none.insert(LiveEngine::open(&installation, role, &record, &self.progress).await?)
            }
        };
        self.setup = setup.clone();
        // A hunt starts hundreds, and asking too early is much of its own work.
        engine.quiet_start = self.quickest_start.unwrap_or_default().mul_f64(0.9);
        let began = Instant::now();
        if engine.start(Some(0)).await?.is_some() {
            let starts = VariantRecord::open_unchecked(&record.dir).starts;
            return Ok(starts.last().map(|start| (*start).clone()));
        }
        self.start_time = began.elapsed();
        self.quickest_start =
            Some(self.start_time.min(self.quickest_start.unwrap_or(Duration::MAX)));
        self.headers = engine.credentials();
        // A name that is this machine's path would be wrong elsewhere, and such servers need none.
        let needs_name = installation.plan.lab.api != Api::LlamaCpp;
        self.model_name = engine.model.clone().filter(|name| needs_name && !name.starts_with('/'));
        Ok(None)
    }

    /// Asks the running engine what it can do.
    pub async fn traits(&mut self) -> Result<Traits> {
        let is_tiny = self.setup.model.is_some();
        let plan = self.engine()?.plan().clone();
        let (lab, api) = (&plan.lab.hunt, plan.lab.api);
        let is_inexact = plan.args.iter().any(|word| lab.inexact_flags.contains(word));
        let mut traits = Traits {
            is_tiny,
            is_inexact,
            starts_slowly: self.starts_slowly(),
            ..Traits::default()
        };

        let listed: Vec<&str> = lab.routes.iter().map(String::as_str).collect();
        for route in if listed.is_empty() { &translate::STANDARD[..] } else { &listed } {
            let (engine, wrapping) = self.parts()?;
            let (path, body) = translate::least_request(route);
            let body = &Ask::new(&path, body).as_request(wrapping, Some("probe"))["body"];
            match engine.ask(&HttpRequest::post(&path, wrapping.headers.clone(), body)).await {
                Ok((300..=499 | 501, _)) => continue,
                Ok(_) => {}
                // A route that breaks the engine is answered, and a case will find that out.
                Err(_) => drop(self.start(&self.setup.clone()).await?),
            }
            traits.routes.push((*route).into());
        }
        let (engine, wrapping) = self.parts()?;
        let answer =
            engine.ask(&HttpRequest::get(api.context_path(), wrapping.headers.clone())).await;
        traits.context = answer.ok().and_then(|(_, body)| translate::context_size(&body));

        let scorer = workload::scorer(engine);
        // What the tokenizer puts before any text.
        if let Ok(before) = scorer.tokenize("", true).await {
            for text in STEERED {
                let tokens = scorer.tokenize(text, true).await.unwrap_or_default();
                traits
                    .tokens
                    .insert(text, tokens.strip_prefix(&before[..]).unwrap_or(&tokens).into());
            }
        }
        Ok(traits)
    }
}
