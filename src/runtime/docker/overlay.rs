//! Lays patches over a prebuilt image.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bollard::models::ContainerConfig;
use bollard::query_parameters::CommitContainerOptionsBuilder;

use super::container::Container;
use super::{DockerRuntime, LABEL, request};
use crate::build::{Builder, Job, Mount, Shell, patch};
use crate::progress::Progress;
use crate::record::{Exit, Output};
use crate::runtime::lease::{self, Lease};
use crate::runtime::{Sandbox, Spec, shell};
use crate::scenario::Plan;
use crate::util::{digest, files};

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

/// Runs every job in the one container, whose changes are kept.
struct Inside<'a>(&'a Container, &'a Progress);

#[async_trait(?Send)]
impl Shell for Inside<'_> {
    async fn run(&self, job: &Job, output: Arc<dyn Output>) -> Result<Option<(usize, Exit)>> {
        self.1.unless_stopped(shell::run_job(self.0, job, output)).await
    }

    async fn reap(&self) {
        lease::reap().await;
    }
}

impl DockerRuntime {
    /// The runtime in an image with the plan's patches applied. With `keep` false they are only tried.
    pub async fn patched(&self, plan: &Plan, builder: &Builder<'_>, keep: bool) -> Result<Self> {
        let digests = patch::digests(&plan.patches)?;
        let sums: Vec<_> = digests.iter().map(|patch| &patch.sha256).collect();
        let key = plan.fingerprint(&(&self.image, &plan.lab.patch_root, sums));
        let tag = format!("reprolab-engine:{}", digest::short(&key));
        if keep && let Some(image) = self.daemon.claim_image(&tag).await? {
            return Ok(Self { image, ..self.clone() });
        }
        builder.progress.activity("patching the image");
        let mut lease = Lease::new()?;
        let result = async {
            let exchange = lease.folder()?;
            let named = plan.paths_named_in(&plan.lab.patch_root);
            let inputs = plan
                .patches
                .iter()
                .map(|patch| &patch.0)
                .chain(&named)
                .map(|path| Mount::read_only(path));
            let spec = Spec {
                mounts: inputs.chain([Mount::writable(&exchange)]).collect(),
                ..Spec::default()
            };
            // An image's own user may not be allowed to change what is installed.
            let own_user = self.own_user().await?;
            let user = own_user.as_ref().map(|_| request::ROOT.to_owned());
            let container = Container::create(&Self { user, ..self.clone() }, &spec).await?;
            let result = async {
                apply(plan, builder, &Inside(&container, builder.progress), &exchange).await?;
                ensure!(
                    patch::digests(&plan.patches)? == digests,
                    "a patch changed while it was being applied\nhint: run again"
                );
                if keep { self.commit(&container, &tag, own_user).await } else { Ok(()) }
            }
            .await;
            result.and(Box::new(container).destroy().await)
        }
        .await;
        result.and(lease.release().await)?;
        if !keep {
            return Ok(self.clone());
        }
        let image = self.daemon.find_image(&tag).await?;
        Ok(Self { image: image.context("the patched image was removed")?, ..self.clone() })
    }

    async fn own_user(&self) -> Result<Option<String>> {
        let image = self.daemon.api.inspect_image(&self.image).await?;
        Ok(image.config.and_then(|config| config.user).filter(|user| !user.is_empty()))
    }

    async fn commit(&self, container: &Container, tag: &str, user: Option<String>) -> Result<()> {
        let (repository, tag) = tag.split_once(':').unwrap_or((tag, "latest"));
        let options = CommitContainerOptionsBuilder::new()
            .container(container.name())
            .repo(repository)
            .tag(tag)
            .build();
        let config = ContainerConfig {
            labels: Some([(LABEL.to_owned(), "image".to_owned())].into()),
            user,
            ..ContainerConfig::default()
        };
        self.daemon
            .api
            .commit_container(options, config)
            .await
            .map(drop)
            .context("can't store the patched image")
    }
}

async fn apply(
    plan: &Plan,
    builder: &Builder<'_>,
    inside: &Inside<'_>,
    exchange: &Path,
) -> Result<()> {
    let command = crate::scenario::Values::default()
        .fill_all(plan.lab.patch_root.as_ref().context("the lab has no `patch_root`")?)?;
    let printed = String::from_utf8(builder.run_in(inside, &Job::of(command)).await?)?;
    let root = Path::new(printed.lines().last().context("`patch_root` printed no folder")?.trim());
    // A fix that finds nothing there might report that it isn't needed.
    let is_folder = Job::of(["sh", "-c", r#"[ -d "$1" ]"#, "sh", &root.to_string_lossy()]);
    ensure!(
        root.is_absolute() && builder.attempt_in(inside, &is_folder).await?.0.is_none(),
        "`patch_root` printed `{}`, which is no folder of the image\nhint: it must print an absolute path as its last line",
        root.display()
    );
    let tree = exchange.join("tree");
    for patch in &plan.patches {
        if patch.is_dir() {
            builder.apply_fix(inside, patch, root).await?;
            continue;
        }
        // The image may have no git, so the files that the diff touches come out, and go back.
        files::recreate_dir(&tree)?;
        let names = builder.files_of_diff(patch, &tree).await?;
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
        builder.run_in(inside, &copy(COPY_OUT)).await?;
        builder.apply_diff(patch, &tree).await?;
        builder.run_in(inside, &copy(COPY_IN)).await?;
    }
    Ok(())
}
