//! Lays patches over a prebuilt image.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use reprolab_core::error::LabError;
use reprolab_core::record::NamedDigest;
use reprolab_core::scenario::Plan;
use reprolab_core::util::{digest, files};

use super::fitting::Fitting;
use super::jobs::{HOST, Place};
use super::{JobRunner, patch};
use crate::runtime::docker::DockerRuntime;
use crate::runtime::lease::Lease;
use crate::runtime::{Job, Mount, Sandbox, Spec};

const COPY_OUT: &str = r#"to=$1; shift
for file; do
    if [ -e "./$file" ]; then mkdir -p "$(dirname "$to/$file")"; cp -p "./$file" "$to/$file"; fi
done
chmod -R a+rwX "$to""#;

/// Writes into the files that are there, so that they keep their owners.
const COPY_IN: &str = r#"from=$1; shift
for file; do
    if [ ! -e "$from/$file" ]; then rm -f "./$file"; continue; fi
    mkdir -p "$(dirname "./$file")"
    cat "$from/$file" >"./$file"
    if [ -x "$from/$file" ]; then chmod a+x "./$file"; else chmod a-x "./$file"; fi
done"#;

/// The runtime in an image with the plan's patches applied. With `trial` they are only tried.
pub async fn patch_image(
    jobs: &JobRunner,
    plan: &Plan,
    base: &DockerRuntime,
    trial: Option<&Fitting>,
) -> Result<DockerRuntime> {
    let digests = patch::digests(&plan.patches)?;
    let sums: Vec<_> = digests.iter().map(|patch| &patch.sha256).collect();
    let key = plan.fingerprint(&(&base.image, &plan.lab.patch_root, sums));
    let tag = format!("reprolab-engine:{}", digest::short(&key));
    let mut lease = Lease::new()?;
    let patched = async {
        let exchange = lease.folder()?;
        let named = plan.paths_named_in(&plan.lab.patch_root);
        let inputs = plan.patches.iter().map(|patch| &patch.0).chain(&named);
        let mounts = inputs.map(|path| Mount::read_only(path)).chain([Mount::writable(&exchange)]);
        let spec = Spec { mounts: mounts.collect(), ..Spec::default() };
        let change = async |container: &dyn Sandbox| {
            jobs.progress.activity("patching the image");
            apply(jobs, plan, Place::Within(container), &exchange, trial).await?;
            patch::require_unchanged(&plan.patches, &digests)
        };
        base.modified(trial.is_none().then_some(&tag), &spec, change).await
    };
    let patched = patched.await;
    let released = lease.release().await;
    patched.and_then(|runtime| released.map(|()| runtime))
}

/// In a pod, this process runs in the image itself, and the changes go with its container.
pub async fn patch_this_container(
    jobs: &JobRunner,
    plan: &Plan,
    digests: &[NamedDigest],
) -> Result<()> {
    jobs.progress.activity("patching the image");
    let mut lease = Lease::new()?;
    let patched = apply(jobs, plan, HOST, &lease.folder()?, None).await;
    patched.and(patch::require_unchanged(&plan.patches, digests)).and(lease.release().await)
}

async fn apply(
    jobs: &JobRunner,
    plan: &Plan,
    inside: Place<'_>,
    exchange: &Path,
    trial: Option<&Fitting>,
) -> Result<()> {
    let command = reprolab_core::scenario::Values::default()
        .fill_all(plan.lab.patch_root.as_ref().context("the lab has no `patch_root`")?)?;
    let printed = String::from_utf8(jobs.run_in(inside, &Job::of(command)).await?)?;
    let root = Path::new(printed.lines().last().context("`patch_root` printed no folder")?.trim());
    // A fix that finds nothing there might report that it isn't needed.
    let is_folder = Job::of(["sh", "-c", r#"[ -d "$1" ]"#, "sh", &root.to_string_lossy()]);
    ensure!(
        root.is_absolute() && jobs.attempt_in(inside, &is_folder).await?.failure.is_none(),
        LabError::new(
            format!("`patch_root` printed `{}`, which is no folder of the image", root.display()),
            "it must print an absolute path as its last line"
        )
    );
    let tree = exchange.join("tree");
    let apply_to = async |patch, tree: &Path| match trial {
        Some(fitting) => fitting.try_patch(jobs, inside, patch, tree).await,
        None => patch::apply(jobs, inside, patch, tree).await,
    };
    for patch in &plan.patches {
        if patch.is_dir() {
            apply_to(patch, root).await?;
            continue;
        }
        // The image may have no git, so the files that the diff touches come out, and go back.
        files::recreate_dir(&tree)?;
        let names = patch::files_of_diff(jobs, patch, &tree).await?;
        let copy = |script| {
            Job::of(
                ["sh", "-ec", script, "sh"]
                    .map(Path::new)
                    .into_iter()
                    .chain([&*tree])
                    .chain(names.iter().map(|name| &**name)),
            )
            .within(root)
        };
        jobs.run_in(inside, &copy(COPY_OUT)).await?;
        apply_to(patch, &tree).await?;
        jobs.run_in(inside, &copy(COPY_IN)).await?;
    }
    Ok(())
}
