//! One Job, from its making to its removal.

use std::cell::{Cell, OnceCell};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Time;
use reprolab_engine::runtime::Pod;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::settings::Kubernetes;
use super::status::PodStatus;
use super::{kubectl, manifest};
use crate::remote::array::Member;
use crate::remote::transport::{Loss, Stage, Transport, Wanted};

const TICK: Duration = Duration::from_millis(100);
const BETWEEN_EVENTS: Duration = Duration::from_secs(5);

/// How many of this process's pods have a node. While one does, another may be waiting for its
/// device.
static PLACED: AtomicUsize = AtomicUsize::new(0);

pub struct Job<'a> {
    cluster: &'a Kubernetes,
    name: String,
    member: Option<Member<'a>>,
    manifest: Value,
    usual_runtime_class: Option<String>,
    /// When the cluster was asked to make it.
    made: OnceCell<Instant>,
    /// As it was last seen, which holds its last words once it has been deleted.
    pod: watch::Sender<PodStatus>,
    watcher: OnceCell<JoinHandle<()>>,
    stage: Cell<Stage>,
    is_placed: Cell<bool>,
}

impl<'a> Job<'a> {
    pub fn new(cluster: &'a Kubernetes, wanted: &Wanted<'a>, lost_after: Time) -> Result<Self> {
        let name = manifest::job_name(wanted.title, Member::suffix(wanted.member));
        let manifest = manifest::job(&name, cluster, wanted, lost_after)?;
        wanted.member.inspect(|it| it.array.join());
        Ok(Self {
            manifest,
            member: wanted.member,
            usual_runtime_class: manifest::usual_runtime_class(wanted),
            cluster,
            name,
            made: OnceCell::new(),
            pod: watch::Sender::default(),
            watcher: OnceCell::new(),
            stage: Cell::new(Stage::Prepare),
            is_placed: Cell::new(false),
        })
    }

    async fn kubectl(&self, args: &[&str]) -> Result<String> {
        kubectl::run(&self.cluster.namespace, args, "").await
    }

    fn selector(&self) -> String {
        let index =
            self.member.map(|it| format!(",batch.kubernetes.io/job-completion-index={}", it.index));
        format!("--selector=job-name={}{}", self.name, index.unwrap_or_default())
    }

    /// A cluster whose default runtime hands devices over has no such class, and would refuse the pod.
    async fn runtime_class(&self) -> Option<&String> {
        if self.cluster.runtime_class.is_some() {
            return self.cluster.runtime_class.as_ref();
        }
        let usual = self.usual_runtime_class.as_ref()?;
        self.kubectl(&["get", "runtimeclass", usual, "--output=name"]).await.ok().map(|_| usual)
    }

    async fn make(&self) -> Result<()> {
        let mut manifest = self.manifest.clone();
        if let Some(class) = self.runtime_class().await {
            manifest["spec"]["template"]["spec"]["runtimeClassName"] = class.as_str().into();
        }
        let (namespace, manifest) = (&self.cluster.namespace, manifest.to_string());
        // This shows a wrong context or a missing right before anything is made.
        self.kubectl(&["get", "pods", &self.selector(), "--output=name"]).await?;
        self.made.get_or_init(Instant::now);
        let create =
            kubectl::run(namespace, &["create", "--validate=false", "--filename=-"], &manifest);
        match self.member {
            Some(member) => drop(member.array.make(create).await?),
            None => drop(create.await?),
        }
        let args = ["get", "pods", &self.selector(), "--watch", r#"--output=jsonpath={@}{"\n"}"#];
        let pod = self.pod.clone();
        let note = move |line: &str| {
            if let Ok(seen) = serde_json::from_str(line) {
                pod.send_replace(PodStatus(seen));
            }
        };
        let watching = kubectl::watch(namespace.clone(), args.map(String::from).into(), note);
        self.watcher.get_or_init(|| tokio::spawn(watching));
        Ok(())
    }

    fn seen(&self) -> PodStatus {
        self.pod.borrow().clone()
    }

    fn disruption(&self, pod: &PodStatus) -> Option<anyhow::Error> {
        let deadline = self.cluster.deadline;
        if self.made.get().is_some_and(|made| made.elapsed() >= deadline.0) {
            let problem = format!("the Job passed its deadline of {deadline}");
            return Some(
                LabError::new(problem, "run it again with a longer --k8s-deadline").into(),
            );
        }
        pod.disruption().map(anyhow::Error::msg)
    }

    /// The newest warning about the Job or its pod, such as a quota's refusal.
    async fn warning(&self, pod: &PodStatus) -> Option<String> {
        let name = if pod.name().is_empty() { &self.name } else { pod.name() };
        let fields = format!("--field-selector=type=Warning,involvedObject.name={name}");
        let output = r#"--output=jsonpath={range .items[*]}{.message}{"\n"}{end}"#;
        let listed = self.kubectl(&["get", "events", &fields, output]).await.ok()?;
        listed.lines().rfind(|line| !line.is_empty()).map(str::to_owned)
    }

    async fn await_container(&self, container: &str, progress: &Progress) -> Result<PodStatus> {
        let (mut waiting_since, mut asked) = (Instant::now(), Instant::now());
        let (mut warning, mut shown) = (None, String::new());
        loop {
            let pod = self.seen();
            if let Some(cause) = self.disruption(&pod) {
                return Err(cause);
            } else if let Some(failure) = pod.failure_to_start(container) {
                bail!(failure);
            }
            if !pod.node().is_empty() && !self.is_placed.replace(true) {
                PLACED.fetch_add(1, Ordering::Relaxed);
                (warning, waiting_since) = (None, Instant::now());
            }
            if pod.is_running(container) {
                return Ok(pod);
            }
            if asked.elapsed() > BETWEEN_EVENTS {
                warning = self.warning(&pod).await.filter(|it| !it.contains("nodes are available"));
                asked = Instant::now();
            }
            let obstacle = pod.unschedulable().or(warning.as_deref());
            // A large image takes long to pull, and a pod of ours will give its device back.
            let has_hope = match self.is_placed.get() {
                true => obstacle.is_none(),
                false => PLACED.load(Ordering::Relaxed) > 0,
            };
            if has_hope {
                waiting_since = Instant::now();
            } else if waiting_since.elapsed() > self.cluster.wait.0 {
                let verb = if self.is_placed.get() { "started" } else { "scheduled" };
                let why = obstacle.unwrap_or("the cluster doesn't say why");
                bail!(LabError::new(
                    format!("the pod could not be {verb} in {}: {why}", self.cluster.wait),
                    "--k8s-wait waits longer; --k8s-node-selector and --k8s-toleration choose nodes"
                ));
            }
            let text = obstacle
                .map_or("waiting for the pod".into(), |why| format!("the pod waits: {why}"));
            if text != shown {
                progress.activity(&text);
                shown = text;
            }
            tokio::time::sleep(TICK).await;
        }
    }
}

#[async_trait(?Send)]
impl Transport for Job<'_> {
    fn program(&self) -> (&'static str, &'static str) {
        kubectl::PROGRAM
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Prepare, Stage::Run]
    }

    async fn command(&self, stage: Stage, argv: &[String], progress: &Progress) -> Result<Command> {
        // An interrupt waits for this, or the Job might appear after its removal.
        if self.made.get().is_none() {
            self.make().await?;
        }
        let container = manifest::container_name(stage);
        let pod = progress.unless_stopped(self.await_container(container, progress)).await?;
        self.stage.set(stage);
        let image_id = format!("{}={}", Pod::IMAGE_ID_VARIABLE, pod.image_id(container));
        let exec = ["exec", "--stdin", pod.name(), "--container", container, "--"];
        let mut command = kubectl::command(&self.cluster.namespace, &exec);
        command.args(["env", &image_id, "sh", "-c", r#"echo $$ >"$0" && exec "$@""#]);
        command.arg(manifest::pid_file(stage)).args(argv);
        Ok(command)
    }

    /// The cluster marks a pod before it signals its processes, but for a node's own eviction,
    /// which ends the agent with the engine.
    async fn confirm(&self) -> Result<()> {
        let listed = self.kubectl(&["get", "pods", &self.selector(), "--output=json"]).await;
        let listed = listed.ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let now = listed.map(|list| PodStatus(list["items"][0].clone()));
        let cause = now.iter().chain([&self.seen()]).find_map(|pod| self.disruption(pod));
        cause.map_or(Ok(()), Err)?;
        now.is_none_or(|pod| !pod.name().is_empty()).then_some(()).context("the pod was deleted")
    }

    fn remedy(&self, line: &str) -> Option<&'static str> {
        kubectl::remedy(line)
    }

    async fn explain(&self, patience: Duration) -> Option<Loss> {
        let (began, stage) = (Instant::now(), self.stage.get());
        let container = manifest::container_name(stage);
        loop {
            let pod = self.seen();
            if let Some(cause) = self.disruption(&pod) {
                return Some(Loss::Other(cause));
            } else if pod.ran_out_of_memory(container) {
                return Some(match stage {
                    Stage::Run => Loss::OutOfMemory,
                    Stage::Prepare => Loss::Other(anyhow!(LabError::new(
                        "the pod ran out of memory while it fetched or built the engine",
                        "raise the namespace's default limit, or use a larger node"
                    ))),
                });
            } else if pod.has_settled(container) || began.elapsed() >= patience {
                return None;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn remove(&self, progress: &Progress) {
        self.watcher.get().map(JoinHandle::abort);
        let is_ours_to_remove = match self.member {
            Some(Member { array, .. }) => {
                array.leave() && (array.id().is_some() || self.made.get().is_some())
            }
            None => self.made.get().is_some(),
        };
        if is_ours_to_remove {
            let flags = ["--ignore-not-found", "--cascade=foreground", "--timeout=20s"];
            let removed =
                self.kubectl(&[&["delete", "job", &self.name], &flags[..]].concat()).await;
            // A Job that was refused needs no word about its removal.
            if let Some(error) = removed.err().filter(|_| self.watcher.get().is_some()) {
                progress.note(format!("the Job {} is not gone yet: {error:#}", self.name));
            }
        }
        PLACED.fetch_sub(self.is_placed.take().into(), Ordering::Relaxed);
    }
}
