//! Slurm, through `srun`, `sbatch`, `squeue` and `scancel`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::library::LibraryKind;
use reprolab_core::scenario::{Plan, Time};
use reprolab_core::util::text::{shell_line, slug};
use serde::{Deserialize, Serialize};

use super::array::Member;
use super::ssh::{Login, Prompts};
use super::transport::{HOLD, Stage, Transport, Wanted};

/// Beyond the engine's limit, so that its own limit is the one that it meets.
const HEADROOM_BYTES: u64 = 1 << 30;
/// For each CPU, if an engine is compiled.
const COMPILER_BYTES: u64 = 2 << 30;
/// While an array's task is pending.
const BETWEEN_POLLS: Duration = Duration::from_secs(5);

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
    /// One job that has room for each of the plans in turn.
    pub(super) fn job<'a>(
        &self,
        wanted: &Wanted<'a>,
        login: Option<Login<'a>>,
        lost_after: Time,
    ) -> Job<'a> {
        let Wanted { title, plans, member, .. } = *wanted;
        let name = format!("reprolab-{}-{:012x}", slug(title), Member::suffix(member));
        let cpus = plans.iter().filter_map(|plan| cpus(plan)).max();
        let memory = plans.iter().filter_map(|plan| memory(plan, cpus.unwrap_or(1))).max();
        let gres = self.gres(plans);

        let mut request = vec![format!("--partition={}", self.partition)];
        request.extend(cpus.map(|count| format!("--cpus-per-task={count}")));
        // srun refuses two ways of asking for memory, whichever comes last.
        if !self.args.iter().any(|arg| arg.starts_with("--mem-per-")) {
            request.extend(memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))));
        }
        if !gres.is_empty() {
            request.push(format!("--gres={}", gres.join(",")));
        }
        request.extend(self.args.iter().cloned());
        request.extend(["--nodes=1".into(), "--ntasks=1".into(), format!("--job-name={name}")]);
        Job { name, request, login, member, lost_after }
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
    /// The options of srun or sbatch.
    request: Vec<String>,
    member: Option<Member<'a>>,
    lost_after: Time,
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

    async fn command(&self, _: Stage, argv: &[String], progress: &Progress) -> Result<Command> {
        let options = match self.member {
            Some(member) => self.step_in(member, progress).await?,
            None => self.request.clone(),
        };
        Ok(self.on_login_host(&[&["srun".into()], &options[..], argv].concat(), Prompts::Allowed))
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
        let mut words = vec!["scancel".to_owned(), "--quiet".into()];
        if let Some(Member { array, index }) = self.member {
            let Some(id) = array.id() else { return };
            words.push(format!("{id}_{index}"));
        }
        self.ask(&Vec::from_iter(words.iter().map(String::as_str))).await;
    }

    /// A task that waits in the queue has no step whose end would end it.
    async fn remove(&self, _: &Progress) {
        if self.member.is_some() {
            self.cancel().await;
        }
    }
}

impl Job<'_> {
    /// Waits for the member's task, and returns what makes srun start a step in it. An array's tasks
    /// have no stdin, so each only holds its place, and the step carries the link.
    async fn step_in(&self, member: Member<'_>, progress: &Progress) -> Result<Vec<String>> {
        member.array.make(self.submit(member.array.size)).await?;
        let started = async {
            let mut shown = String::new();
            loop {
                match self.state().await {
                    Some(state) if state.is_running() => return Ok(state.id),
                    Some(state) if !["PENDING", "CONFIGURING"].contains(&&*state.state) => {
                        bail!("{state}")
                    }
                    Some(state) if state.to_string() != shown => {
                        shown = state.to_string();
                        progress.activity(&shown);
                    }
                    Some(_) => {}
                    None => bail!("Slurm doesn't list the array {}", self.name),
                }
                tokio::time::sleep(BETWEEN_POLLS).await;
            }
        };
        let id = progress.unless_stopped(started).await?;
        let (job, pid_file) =
            (format!("--jobid={id}"), format!("/tmp/{}.{}", self.name, member.index));
        // Others can read the name, so the file must be a new one.
        let note_pid = r#"(set -C; echo $$ >"$0") && exec "$@""#;
        Ok([&job, "--overlap", "--nodes=1", "--ntasks=1", "sh", "-c", note_pid, &pid_file]
            .map(String::from)
            .into())
    }

    async fn submit(&self, size: usize) -> Result<String> {
        let hold = shell_line(
            &["sh", "-c", HOLD, "sh", &format!("/tmp/{}.", self.name)].map(String::from),
        );
        let patience = (self.lost_after.0 + 4 * BETWEEN_POLLS).as_secs();
        let mut argv = ["sbatch", "--parsable", "--no-requeue", "--output=/dev/null"]
            .map(String::from)
            .to_vec();
        argv.extend(self.request.iter().cloned());
        argv.push(format!("--array=0-{}", size - 1));
        argv.push(format!(r#"--wrap=exec {hold}"$SLURM_ARRAY_TASK_ID" {patience}"#));
        let mut command =
            tokio::process::Command::from(self.on_login_host(&argv, Prompts::Allowed));
        let output = command.stdin(Stdio::null()).output().await;
        let output = output.map_err(|error| {
            LabError::new(format!("can't run sbatch: {error}"), self.program().1)
        })?;
        let [printed, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(output.status.success(), "sbatch refused the array: {}", complaint.trim());
        // A cluster's name may follow the id.
        Ok(printed.lines().last().unwrap_or_default().split(';').next().unwrap_or_default().into())
    }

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
        let squeue =
            ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%K|%A|%T|%r"];
        let (listed, index) =
            (self.ask(&squeue).await?, self.member.map(|it| format!("{}|", it.index)));
        let line =
            listed.lines().rfind(|line| index.as_ref().is_none_or(|it| line.starts_with(it)))?;
        let mut fields = line.splitn(4, '|').skip(1).map(|field| field.trim().to_owned());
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
