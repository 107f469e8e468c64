//! An engine that stays up while many smaller scenarios are tried against it.

use anyhow::{Result, anyhow};
use reqwest::Url;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::cause::Subject;
use crate::cause::runner::Runner;
use crate::record::Writer;
use crate::run::{self, variant};
use crate::runtime::lease::Lease;
use crate::scenario::Check;
use crate::scenario::check::{SCHEMA_VALID, STATUS_OK, STREAM_INTACT};
use crate::workload::bench::Bench;
use crate::workload::server::Server;

pub struct KeptEngine {
    pub url: Url,
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<Result<()>>,
}

impl KeptEngine {
    /// Whether the failure shows in replies alone, and the steps leave the engine running.
    pub fn suits(subject: &Subject, runner: &Runner) -> bool {
        let plan = subject.plan();
        let in_reply = |check: &Check| check.request.is_some() && !check.is_solo();
        let shows_in_replies = |(name, _): &(&str, Option<&str>)| {
            [STATUS_OK, STREAM_INTACT, SCHEMA_VALID].contains(name)
                || plan.checks.get(*name).is_some_and(|own| own.leaves().into_iter().all(in_reply))
        };
        let only_sends = plan
            .steps
            .iter()
            .all(|step| !step.fresh && (step.wait.is_some() || !step.send.is_empty()));
        let templates = crate::scenario::template::names_in(&plan.steps);
        runner.executor.target.is_none()
            && subject.scenario.variants.len() == 1
            && plan.setup.is_empty()
            && only_sends
            && templates.iter().all(|name| name.starts_with("secret."))
            && plan.expect.failure().is_some_and(|it| it.symptoms().iter().all(shows_in_replies))
    }

    /// Must be called inside a `LocalSet`.
    pub async fn start(subject: &Subject, runner: &Runner) -> Result<Self> {
        let (plan, options) = (subject.plan().clone(), runner.executor.options.clone());
        let secrets = run::preflight(std::slice::from_ref(&subject.scenario), &options)?;
        let record = Writer::create(&options.artifacts.join("kept-engine"), secrets)?;
        let progress = runner.quiet.clone();
        let ((tell_url, url), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let serve = async move |bench: &Bench<'_>| {
            let server = Server::start(bench, Some(0)).await?;
            let server = server.map_err(|failure| anyhow!("the engine {failure}"))?;
            tell_url.send(bench.base_url()).ok();
            stopped.await.ok();
            server.stop(bench).await
        };
        let keeper = tokio::task::spawn_local(async move {
            variant::on_site(&plan, &record, &options, &progress, async |site| {
                let mut lease = Lease::new()?;
                let state = lease.folder()?;
                let served = site.on_bench(&state, serve).await;
                served.and(lease.release().await)
            })
            .await
        });
        match url.await {
            Ok(url) => Ok(Self { url: url.parse()?, stop, keeper }),
            Err(_) => Err(keeper.await?.err().unwrap_or_else(|| anyhow!("the engine ended"))),
        }
    }

    pub async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.keeper.await?
    }
}
