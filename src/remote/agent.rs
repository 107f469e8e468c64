//! The far side: runs variants beside the engine, and streams their records home.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reprolab_core::error::LabError;
use reprolab_core::progress::{Event, Progress};
use reprolab_core::record::{
    FILES_DIR, Host, SCENARIO_FILE, SEAL_FILE, Secrets, VariantRecord, written_keys,
};
use reprolab_core::scenario::{FilePath, Plan, Scenario, Source};
use reprolab_core::util::files;
use reprolab_core::util::json::map_strings;
use reprolab_engine::runtime::lease::Lease;
use tokio::signal::unix::{SignalKind, signal};

use super::allocation::Allocation;
use super::link::{Link, Outbox};
use super::manifest::FileManifest;
use super::protocol::{LocalInputs, Order, Report, VERSION, Work};
use super::receiving::{AgentLink, Receiver};
use crate::local::{self, Job, Variant};

const SEND_EVERY: Duration = Duration::from_secs(1);
/// A shutdown signals every process, and the engine may get its signal before the agent does.
const SETTLE: Duration = Duration::from_millis(200);
const FLUSH_LIMIT: Duration = Duration::from_secs(10);

pub struct Agent {
    link: AgentLink,
    allocation: Option<Allocation>,
}

impl Agent {
    pub fn new(input: File, output: File, patience: Duration, in_job: bool) -> Self {
        Self { link: Link::new(input, output, patience), allocation: in_job.then(Allocation::this) }
    }

    pub fn observer(&self) -> impl Fn(Event) + Send + Sync + use<> {
        let outbox = self.link.outbox.clone();
        move |event| outbox.send(&Report::Event(event))
    }

    /// Returns, with nothing left running, when the client is gone or a signal comes.
    pub async fn serve(mut self, progress: &Progress) -> Result<()> {
        let (ended, cancel) = (self.link.ended.clone(), progress.cancel.clone());
        tokio::spawn(async move {
            ended.cancelled().await;
            cancel.cancel();
        });
        self.link.outbox.send(&Report::Hello { version: VERSION.into(), host: Host::this().name });
        local::sweep(progress).await;
        let mut lease = Lease::new()?;
        let folder = lease.folder()?;
        while let Ok((order, _)) = progress.unless_stopped(self.link.receive()).await {
            // Content that comes now is the rest of a transfer that failed.
            let Order::Run(work) = order else { continue };
            let outcome = self.run(*work, &folder, progress).await;
            if progress.cancel.is_cancelled() {
                break;
            }
            self.link.outbox.send(&match outcome {
                Ok(report) => report,
                Err(error) => Report::Failed {
                    reason: format!("{error:#}"),
                    has_hint: error.is::<LabError>(),
                },
            });
        }
        self.link.flush(FLUSH_LIMIT).await;
        lease.release().await
    }

    async fn run(&mut self, mut work: Work, folder: &Path, progress: &Progress) -> Result<Report> {
        let mut receiver = Receiver::new(&mut self.link, progress);

        let package = folder.join("package");
        let variants = open_package(&mut receiver, &work.package, &package).await?;
        let secrets = Secrets::new(work.secrets.clone());
        written_keys::restore_in_copies(&package.join(FILES_DIR), &secrets)?;
        work.options.job = std::mem::take(&mut work.job);
        let only_installs = matches!(work.options.job, Job::Install);
        let (mut plans, in_job) = (Vec::new(), self.allocation.is_some());
        let baseline = work.baseline.as_ref().map(|(index, inputs)| (*index, inputs));
        for (index, inputs) in [(work.variant, &work.inputs)].into_iter().chain(baseline) {
            let mut plan = variants.get(index).context("the scenario has no such variant")?.clone();
            if only_installs {
                // Only the next stage has the devices, and is held to the limits.
                (plan.lab.needs, plan.limits) = Default::default();
            }
            if local::can_run_here(&plan, &work.options) {
                has_its_input(&plan, &work)?;
                plan = relocate(plan, inputs, &mut receiver, in_job).await?;
            }
            plans.push(plan);
        }
        let _held = receiver.into_entries();
        if let Some(allocation) = &mut self.allocation {
            plans.iter_mut().for_each(|plan| allocation.admit(plan, &mut work.options, progress));
        }
        let variant = Variant { plan: &plans[0], index: work.variant, baseline: plans.get(1) };

        // Beside scenario.json, which the seal covers.
        let dir = package.join(work.variant.to_string());
        let mut sender =
            RecordSender { dir: &dir, outbox: &self.link.outbox, sent: HashMap::new() };
        let mut continued = signal(SignalKind::from_raw(libc::SIGCONT))?;
        let ran = tokio::select! {
            ran = local::run_variant(variant, &dir, &secrets, &work.options, progress) => ran,
            never = sender.keep_sending() => match never {},
        };
        ran.and(sender.send_new())?;
        self.allocation
            .iter()
            .try_for_each(|allocation| allocation.check_memory(&plans[0], &dir))?;
        // Requests time out while a job is suspended, and the engine is not to blame.
        let was_suspended = tokio::time::timeout(SETTLE, continued.recv()).await.is_ok();
        ensure!(!was_suspended, "the work was suspended, so its times mean nothing");
        if only_installs && VariantRecord::open_unchecked(&dir).error.is_none() {
            return Ok(Report::Installed);
        }
        Ok(Report::Finished(fs::read_to_string(dir.join(SEAL_FILE))?))
    }
}

async fn open_package(
    receiver: &mut Receiver<'_>,
    package: &FileManifest,
    folder: &Path,
) -> Result<Vec<Plan>> {
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        files::recreate_dir(&partial)?;
        fs::create_dir(partial.join(FILES_DIR))?;
        receiver.unpack(package, &partial, &HashMap::new(), "the scenario").await?;
        fs::rename(partial, folder)?;
    }
    let packed: Scenario = serde_json::from_slice(&fs::read(folder.join(SCENARIO_FILE))?)?;
    Ok(packed.unpack(&folder.join(FILES_DIR))?.variants)
}

/// The client can't check this for a variant that needs a device, which might have been skipped.
fn has_its_input(plan: &Plan, work: &Work) -> Result<()> {
    if let Some(name) = plan.unset.first() {
        bail!(LabError::new(
            format!("the variable `{name}` has no value"),
            format!("run it afresh with --set {name}=…")
        ));
    }
    if let Some(name) = plan.secrets().iter().find(|name| !work.secrets.contains_key(*name)) {
        bail!(LabError::new(format!("the secret {name} is not set"), format!("export {name}=…")));
    }
    Ok(())
}

/// Fetches the inputs, and returns the plan with its paths on this host.
async fn relocate(
    mut plan: Plan,
    inputs: &LocalInputs,
    receiver: &mut Receiver<'_>,
    may_share_files: bool,
) -> Result<Plan> {
    for folder in &inputs.large_folders {
        ensure!(
            folder.is_dir(),
            LabError::new(
                format!(
                    "{} is too large to send, and the target has no such folder",
                    folder.display()
                ),
                "name the files in it that are needed"
            )
        );
    }
    if let Some(manifest) = &inputs.source {
        let path = receiver.store_in_cache(manifest, "sources", "the source").await?;
        plan.source = Some(Source::Path { path: FilePath(path), subdir: None });
    }
    let mut fetch = async |manifest: &FileManifest, what: &str| {
        if may_share_files && receiver.has_in_place(manifest) {
            return Ok(manifest.path_in(&manifest.root));
        }
        receiver.store_in_cache(manifest, "models", what).await
    };
    let mut folders: Vec<PathBuf> = inputs.large_folders.clone();
    for manifest in &inputs.large_files {
        let (old, new) = (manifest.path_in(&manifest.root), fetch(manifest, "a large file").await?);
        let mut json = serde_json::to_value(&plan)?;
        map_strings(&mut json, &mut |text| {
            text.replace(&*old.to_string_lossy(), &new.to_string_lossy())
        });
        plan = serde_json::from_value(json)?;
        folders.extend(new.parent().map(Path::to_owned));
    }
    plan.folders.extend(folders);
    if let Some((manifest, model)) = inputs.model.as_ref().zip(plan.model.as_mut()) {
        model.path = Some(FilePath(fetch(manifest, "the model").await?));
    }
    for (name, manifest) in &inputs.models {
        let path = fetch(manifest, "a model").await?;
        plan.models.entry(name.clone()).and_modify(|model| model.path = Some(FilePath(path)));
    }
    Ok(plan)
}

/// Follows a variant's files, which only ever grow.
struct RecordSender<'a> {
    dir: &'a Path,
    outbox: &'a Outbox<Report>,
    sent: HashMap<String, u64>,
}

impl RecordSender<'_> {
    async fn keep_sending(&mut self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(SEND_EVERY).await;
            // What fails now is tried again at the end.
            self.send_new().ok();
        }
    }

    fn send_new(&mut self) -> Result<()> {
        for entry in fs::read_dir(self.dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let metadata = entry.metadata()?;
            if name == SEAL_FILE || name.starts_with('.') || !metadata.is_file() {
                continue;
            }
            let message = Report::Append(name.clone());
            match self.sent.insert(name, metadata.len()).unwrap_or(0) {
                // An empty file is a part of the record too.
                0 if metadata.len() == 0 => self.outbox.send(&message),
                sent => self.outbox.send_file(&message, entry.path(), sent..metadata.len()),
            }
        }
        Ok(())
    }
}
