//! Chooses the runtime for a variant, and says why.

use anyhow::{Context, Result, bail};
use reprolab_core::error::LabError;
use reprolab_core::progress::{Interrupted, Progress};
use reprolab_core::scenario::{Plan, RuntimeKind};

use super::Pod;
use super::docker::{self, DockerRuntime};

#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct Preferences {
    /// None for `auto`.
    pub runtime: Option<RuntimeKind>,
    pub base_image: Option<String>,
}

pub struct Choice {
    /// None for the process runtime.
    pub docker: Option<DockerRuntime>,
    pub reason: String,
}

impl Choice {
    pub fn kind(&self) -> RuntimeKind {
        if self.docker.is_some() { RuntimeKind::Docker } else { RuntimeKind::Process }
    }
}

pub async fn choose(
    plan: &Plan,
    preferences: &Preferences,
    allow_unenforced_limits: bool,
    progress: &Progress,
) -> Result<Choice> {
    use RuntimeKind::{Docker, Process};
    let process = |reason: String| Ok(Choice { docker: None, reason });
    if let Some(pod) = Pod::this() {
        return process(format!("in a pod of {}", pod.image));
    }
    if plan.source.is_none() && plan.lab.image.is_none() {
        return process("the lab has no source or image".into());
    }
    let only_an_image = plan.source.is_none() || plan.engine_image().is_some();
    let required = match plan.lab.runtimes[..] {
        _ if only_an_image => Some((Docker, "the engine is an image")),
        [only] => Some((only, "the lab works in no other")),
        _ => None,
    };
    let decided = match (required, preferences.runtime) {
        (Some((kind, why)), Some(asked)) if kind != asked => {
            bail!(LabError::new(
                format!("this variant needs the {kind} runtime, since {why}"),
                format!("use --runtime {kind}")
            ))
        }
        (_, Some(asked)) => Some((asked, "as asked")),
        (required, None) => required,
    };
    let open = async |may_make_base| {
        progress
            .unless_stopped(DockerRuntime::open(
                plan,
                preferences.base_image.as_deref(),
                may_make_base,
                progress,
            ))
            .await
    };
    match decided {
        Some((Process, why)) => process(why.into()),
        Some((Docker, why)) => {
            let docker = open(true).await.context("can't use Docker")?;
            Ok(Choice {
                reason: format!("{why}; {}", docker.daemon().title()),
                docker: Some(docker),
            })
        }
        None if !allow_unenforced_limits && needs_root_in_docker(plan).await => {
            process("auto: in Docker, only root can set these limits".into())
        }
        None => match open(false).await {
            Ok(docker) => Ok(Choice {
                reason: format!("auto: {} answers and has the image", docker.daemon().title()),
                docker: Some(docker),
            }),
            Err(error)
                if error.is::<Interrupted>()
                    || (preferences.base_image.is_some()
                        && docker::Daemon::connect().await.is_ok()) =>
            {
                Err(error)
            }
            Err(error) => process(format!(
                "auto: {}",
                format!("{error:#}").lines().next().unwrap_or_default()
            )),
        },
    }
}

async fn needs_root_in_docker(plan: &Plan) -> bool {
    !plan.limits.entries().is_empty()
        && docker::Daemon::connect().await.is_ok_and(|daemon| !daemon.can_set(&plan.limits))
}
