//! Finds, pulls and builds images.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bollard::query_parameters::{BuildImageOptionsBuilder, CreateImageOptionsBuilder};
use futures_util::{StreamExt, TryFutureExt};
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Image;
use reprolab_core::util::digest;

use super::{Daemon, LABEL, PREFIX, has_status, layer};

pub const BASE_IMAGE: &str = "reprolab-base:bookworm";
/// scripts/base-image.sh makes the same where nothing can be pulled.
const BASE_FROM: &str = "debian:bookworm-slim";
const BASE_RUN: &str = "apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates g++ libc6-dbg make python3 && rm -rf /var/lib/apt/lists/*";

impl Daemon {
    pub async fn find_image(&self, name: &str) -> Result<Option<String>> {
        match self.api.inspect_image(name).await {
            Ok(image) => Ok(image.id),
            Err(error) if has_status(&error, 404) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("can't look up the image {name}")),
        }
    }

    /// The id of the image that an engine is built in, or that is the engine.
    pub(super) async fn foundation(
        &self,
        prebuilt: Option<&str>,
        lab: Option<&Image>,
        base: Option<&str>,
        may_make_base: bool,
        progress: &Progress,
    ) -> Result<String> {
        let (from, run) = match lab {
            Some(Image::Named(name)) => (Some(name.as_str()), &[][..]),
            Some(Image::Derived(derived)) => (derived.from.as_deref(), &derived.run[..]),
            None => (None, &[][..]),
        };
        let id = match (prebuilt.or(from).or(base), self.find_image(BASE_IMAGE).await?) {
            (Some(name), _) => self.obtain(name, progress).await?,
            (None, Some(id)) => id,
            (None, None) => {
                let missing = || {
                    format!(
                        "{} has no base image {BASE_IMAGE} (`just setup` makes it, and \
                         --base-image names another)",
                        self.name
                    )
                };
                ensure!(may_make_base, missing());
                let debian = self.obtain(BASE_FROM, progress).await.with_context(missing)?;
                let dockerfile = format!("FROM {debian}\nRUN {BASE_RUN}\n");
                self.find_or_make(BASE_IMAGE, self.build(BASE_IMAGE, &dockerfile, None), progress)
                    .await?
            }
        };
        if run.is_empty() {
            return Ok(id);
        }
        let lines: String = run
            .iter()
            .map(|line| format!("RUN {}\n", serde_json::json!(["sh", "-ec", line])))
            .collect();
        let dockerfile = format!("FROM {id}\n{lines}");
        let tag = format!("reprolab-lab:{}", digest::short(&digest::of_bytes(&dockerfile)));
        self.find_or_make(&tag, self.build(&tag, &dockerfile, None), progress).await
    }

    pub(super) async fn engine_image(
        &self,
        base: &str,
        prefix: &Path,
        digest: &str,
        progress: &Progress,
    ) -> Result<String> {
        let tag = format!("reprolab-engine:{}", digest::short(&digest::of_json(&(base, digest))));
        let dockerfile = format!("FROM {base}\nCOPY engine {PREFIX}\n");
        let make = self
            .load_over(base, prefix, &tag)
            .or_else(|_| self.build(&tag, &dockerfile, Some(prefix)));
        self.find_or_make(&tag, make, progress).await
    }

    async fn obtain(&self, name: &str, progress: &Progress) -> Result<String> {
        if let Some(id) = self.find_image(name).await? {
            return Ok(id);
        }
        progress.activity(format!("pulling {name}"));
        // With no tag, Docker would pull every tag.
        let tagged = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let options = CreateImageOptionsBuilder::new()
            .from_image(name)
            .tag(if tagged { "" } else { "latest" })
            .build();
        let mut updates = self.api.create_image(Some(options), None, None);
        let mut layers = HashMap::new();
        while let Some(update) = updates.next().await {
            let update = update.with_context(|| {
                format!("can't pull {name} (for a private registry, `docker pull` it first)")
            })?;
            if let Some((layer, detail)) =
                update.id.zip(update.progress_detail).filter(|(_, detail)| detail.total.is_some())
            {
                layers.insert(
                    layer,
                    (detail.current.unwrap_or(0) as u64, detail.total.unwrap_or(0) as u64),
                );
                let (done, total) =
                    layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
                progress.emit(reprolab_core::progress::Event::Advanced {
                    done,
                    total: Some(total),
                    bytes: true,
                });
            }
        }
        self.find_image(name).await?.with_context(|| format!("{name} is missing after its pull"))
    }

    async fn find_or_make(
        &self,
        tag: &str,
        make: impl Future<Output = Result<String>>,
        progress: &Progress,
    ) -> Result<String> {
        if let Some(id) = self.claim_image(tag).await? {
            return Ok(id);
        }
        progress.activity(format!("building the image {tag}"));
        make.await
    }

    /// `engine` is a folder for the build context.
    async fn build(&self, tag: &str, dockerfile: &str, engine: Option<&Path>) -> Result<String> {
        let context = context(dockerfile, engine)
            .and_then(layer::upload)
            .context("can't pack the image's files")?;
        let labels = HashMap::from([(LABEL, "image")]);
        // The `docker` command passes these on by itself, and the API doesn't.
        let is_proxy =
            |name: &str| ["http_proxy", "https_proxy", "no_proxy"].contains(&&*name.to_lowercase());
        let proxies: HashMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, _)| is_proxy(name))
            .collect();
        let options = BuildImageOptionsBuilder::new()
            .dockerfile("Dockerfile")
            .t(tag)
            .rm(true)
            .forcerm(true)
            .labels(&labels)
            .buildargs(&proxies)
            .build();
        let mut updates =
            self.api.build_image(options, None, Some(bollard::body_try_stream(context)));
        let mut output = String::new();
        while let Some(update) = updates.next().await {
            match update {
                Ok(update) => output += &update.stream.unwrap_or_default(),
                Err(error) => {
                    let lines: Vec<&str> = output.lines().collect();
                    bail!(
                        "building the image {tag} failed: {error}\n{}",
                        lines[lines.len().saturating_sub(25)..].join("\n")
                    );
                }
            }
        }
        self.find_image(tag).await?.with_context(|| format!("{tag} is missing after its build"))
    }
}

fn context(dockerfile: &str, engine: Option<&Path>) -> std::io::Result<tar::Builder<File>> {
    let mut archive = layer::archive()?;
    layer::append_text(&mut archive, "Dockerfile", dockerfile)?;
    if let Some(engine) = engine {
        archive.append_dir_all("engine", engine)?;
    }
    Ok(archive)
}
