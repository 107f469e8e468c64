//! Slurm, through `srun`, `squeue` and `scancel`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Plan;
use reprolab_core::scenario::library::LibraryKind;
use reprolab_core::util::text::slug;
use serde::{Deserialize, Serialize};

use super::ssh::{Login, Prompts};
use super::transport::{Stage, Transport};

/// Beyond the engine's limit, so that its own limit is the one that it meets.
const HEADROOM_BYTES: u64 = 1 << 30;
/// For each CPU, if an engine is compiled.
const COMPILER_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Slurm {
    pub partition: String,
    /// They come last, and so override what the lab asks for.
    pub args: Vec<String>,
    pub gres: Vec<Gres>,
}

/// What a cluster calls a device.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Gres {
    need: String,
    name: String,
}

impl FromStr for Gres {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let kinds = LibraryKind::Devices.names(&std::env::current_dir().unwrap_or_default());
        match text.split_once('=').filter(|(need, _)| kinds.contains(*need)) {
            Some((need, name)) => Ok(Self { need: need.into(), name: name.into() }),
            None => Err(format!(
                "write it like gaudi=gpu:hl225:1; the devices are {}",
                Vec::from_iter(kinds).join(", ")
            )),
        }
    }
}

impl Slurm {
    /// One job that has room for each of `plans` in turn.
    pub(super) fn job<'a>(
        &self,
        title: &str,
        plans: &[&Plan],
        login: Option<Login<'a>>,
    ) -> Job<'a> {
        let name = format!("reprolab-{}-{:012x}", slug(title), fastrand::u64(..1 << 48));
        let cpus = plans.iter().filter_map(|plan| cpus(plan)).max();
        let memory = plans.iter().filter_map(|plan| memory(plan, cpus.unwrap_or(1))).max();
        let gres = self.gres(plans);

        let mut srun = vec!["srun".to_owned(), format!("--partition={}", self.partition)];
        srun.extend(cpus.map(|count| format!("--cpus-per-task={count}")));
        // srun refuses two ways of asking for memory, whichever comes last.
        if !self.args.iter().any(|arg| arg.starts_with("--mem-per-")) {
            srun.extend(memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))));
        }
        if !gres.is_empty() {
            srun.push(format!("--gres={}", gres.join(",")));
        }
        srun.extend(self.args.iter().cloned());
        srun.extend(["--nodes=1".into(), "--ntasks=1".into(), format!("--job-name={name}")]);
        Job { name, srun, login }
    }

    /// The most of each resource that any of the plans needs.
    fn gres(&self, plans: &[&Plan]) -> Vec<String> {
        let mut counts = BTreeMap::new();
        for need in plans.iter().flat_map(|plan| plan.needs()) {
            let stated = self.gres.iter().rfind(|gres| gres.need == need.kind);
            let for_one = stated.map(|gres| gres.name.clone()).or(need.profile.gres);
            for entry in for_one.iter().flat_map(|all| all.split(',')).filter(|it| !it.is_empty()) {
                let counted =
                    entry.rsplit_once(':').and_then(|(name, n)| Some((name, n.parse().ok()?)));
                let (name, each): (&str, usize) = counted.unwrap_or((entry, 1));
                let most: &mut usize = counts.entry(name.to_owned()).or_default();
                *most = each.saturating_mul(need.count).max(*most);
            }
        }
        counts.iter().map(|(name, count)| format!("{name}:{count}")).collect()
    }
}

fn cpus(plan: &Plan) -> Option<u64> {
    let by_quota = plan.limits.cpu_quota.map(|percent| u64::from(percent.0.div_ceil(100)));
    plan.limits
        .cpus
        .as_ref()
        .map(|cpus| cpus.0.len() as u64)
        .max(by_quota)
        .or(plan.lab.wants_cpus.map(u64::from))
}

fn memory(plan: &Plan, cpus: u64) -> Option<u64> {
    let engine = plan.limits.memory_max.or(plan.limits.memory_high)?.0 + HEADROOM_BYTES;
    let compiles =
        plan.lab.build.is_some() && plan.source.as_ref().is_some_and(|from| !from.is_prebuilt());
    Some(if compiles { engine.max(cpus * COMPILER_BYTES) } else { engine })
}

/// Those that would redirect or label the link, or put the work into a job that the user is in.
fn misleading_variables() -> Vec<OsString> {
    let in_job = std::env::var_os("SLURM_JOB_ID").is_some();
    let misleads = |name: &OsString| match name.to_str().and_then(|n| n.strip_prefix("SLURM_")) {
        None | Some("CONF" | "CONF_SERVER" | "CLUSTERS" | "JWT") => false,
        Some("LABELIO" | "UNBUFFEREDIO" | "STDINMODE" | "STDOUTMODE" | "STDERRMODE") => true,
        Some(_) => in_job,
    };
    std::env::vars_os().map(|(name, _)| name).filter(misleads).collect()
}

pub struct Job<'a> {
    /// Unique, so that the job can be found before srun has told its number.
    name: String,
    /// The command to put before the job's own.
    srun: Vec<String>,
    /// None where this host has Slurm's commands.
    login: Option<Login<'a>>,
}

struct State {
    id: String,
    state: String,
    reason: String,
}

impl State {
    fn is_running(&self) -> bool {
        self.state == "RUNNING"
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "job {} is {}", self.id, self.state.to_lowercase())?;
        if self.reason == "None" { Ok(()) } else { write!(out, " ({})", self.reason) }
    }
}

#[async_trait(?Send)]
impl Transport for Job<'_> {
    fn program(&self) -> (&'static str, &'static str) {
        let own = ("srun", "go through a login host, with --on slurm://LOGIN-HOST/PARTITION");
        self.login.as_ref().map_or(own, Login::program)
    }

    async fn command(&self, _: Stage, argv: &[String], _: &Progress) -> Result<Command> {
        Ok(self.on_login_host(&[&self.srun, argv].concat(), Prompts::Allowed))
    }

    async fn show_queue(&self, progress: &Progress) -> Infallible {
        let (mut pause, mut shown) = (Duration::from_secs(1), String::new());
        loop {
            tokio::time::sleep(pause).await;
            // The controller serves a whole cluster.
            pause = (pause * 2).min(Duration::from_secs(30));
            let waiting = self.state().await.filter(|state| !state.is_running());
            if let Some(text) = waiting.map(|state| state.to_string()).filter(|text| *text != shown)
            {
                progress.activity(&text);
                shown = text;
            }
        }
    }

    /// Slurm marks a job as ended before it signals the job's processes. So if the job is running
    /// now, Slurm had no hand in what happened to the engine.
    async fn confirm(&self) -> Result<()> {
        match self.state().await {
            Some(state) if !state.is_running() => bail!("{state}"),
            _ => Ok(()),
        }
    }

    /// srun has no exit code for this.
    fn remedy(&self, line: &str) -> Option<&'static str> {
        line.contains("Invalid generic resource")
            .then_some("--slurm-gres says what the cluster calls a device")
    }

    async fn cancel(&self) {
        self.ask(&["scancel", "--quiet"]).await;
    }
}

impl Job<'_> {
    fn on_login_host(&self, argv: &[String], prompts: Prompts) -> Command {
        if let Some(login) = &self.login {
            return login.run(argv, prompts);
        }
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).process_group(0);
        for name in misleading_variables() {
            command.env_remove(name);
        }
        command
    }

    /// None if Slurm doesn't answer, or doesn't know the job.
    async fn state(&self) -> Option<State> {
        let squeue = ["squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r"];
        let listed = self.ask(&squeue).await?;
        let mut fields = listed.lines().last()?.splitn(3, '|').map(|field| field.trim().to_owned());
        Some(State { id: fields.next()?, state: fields.next()?, reason: fields.next()? })
    }

    async fn ask(&self, words: &[&str]) -> Option<String> {
        let mut argv: Vec<String> = words.iter().map(|word| word.to_string()).collect();
        argv.push(format!("--name={}", self.name));
        let mut command = tokio::process::Command::from(self.on_login_host(&argv, Prompts::Never));
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(Duration::from_secs(30), output).await.ok()?.ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
