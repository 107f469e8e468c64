//! Hugging Face, with the login and the cache that its own clients use.
//!
//! The hf-hub crate would add nearly 300 crates, and its older releases fail on mirrors that give a
//! file's tag only to HEAD.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use reprolab_core::error::LabError;
use reprolab_core::progress::Progress;
use reprolab_core::scenario::Model;
use reprolab_core::scenario::model::parts_of;
use reprolab_core::util::{digest, files, locks};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache;
use super::download::{self, Download};

const USUAL_ENDPOINT: &str = "https://huggingface.co";
/// Draft heads and importance matrices lie beside a model, and llama.cpp passes over them too.
const COMPANION: &str = "(imatrix|mtp-|eagle3-|dflash-|dspark-)[^/]*$";
/// Weights in formats that no engine here reads, and what only a person looks at.
const UNWANTED: &str = r"(?x) (^|/)\. | ^(onnx|openvino|original|coreml|runs)/ | (^|/)consolidated[^/]*$
    | \.(bin|pt|pth|ckpt|h5|msgpack|ot|onnx|onnx_data|gguf|tflite|npz|tar|gz|zip|md|png|jpe?g|gif|webp|mp4|pdf)$";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|it| !it.is_empty())
}

fn home() -> PathBuf {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    variable("HF_HOME").map_or_else(|| caches.join("huggingface"), PathBuf::from)
}

fn endpoint() -> String {
    variable("HF_ENDPOINT").map_or(USUAL_ENDPOINT.into(), |it| it.trim_end_matches('/').into())
}

fn token() -> Option<String> {
    let file = variable("HF_TOKEN_PATH").map_or_else(|| home().join("token"), PathBuf::from);
    let of_login = || Some(std::fs::read_to_string(file).ok()?.trim().to_owned());
    variable("HF_TOKEN")
        .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(of_login)
        .filter(|it| !it.is_empty())
}

/// The model that a link to one of the hub's files stands for, as a browser shows it too.
pub fn model_at(url: &str) -> Option<Model> {
    let path = [USUAL_ENDPOINT, &endpoint()].iter().find_map(|it| url.strip_prefix(it))?;
    let pattern = Regex::new(r"^/([^/]+/[^/]+)/(?:blob|resolve)/([^/]+)/([^?#%]+)(?:[?#].*)?$")
        .expect("valid");
    let found = pattern.captures(path).filter(|it| files::stays_inside(Path::new(&it[3])))?;
    let part = |index: usize| Some(found[index].replace("%2F", "/"));
    Some(Model { hf: part(1), rev: part(2), file: part(3), ..Model::default() })
}

/// A repository at one commit.
#[derive(Default, Deserialize, Serialize)]
pub struct Snapshot {
    repository: String,
    revision: String,
    /// None if the hub can't be asked. Then nothing is shared with its cache.
    pub commit: Option<String>,
    names: Vec<String>,
}

impl Snapshot {
    /// A revision is resolved once, and then stays as it was.
    pub async fn of(progress: &Progress, repository: &str, model: &Model) -> Result<Self> {
        let revision = model.rev.clone().unwrap_or("main".into());
        let unresolved = Self { repository: repository.into(), revision, ..Self::default() };
        let key = digest::of_json(&(endpoint(), &unresolved));
        let listed = cache::entry(progress, "sources", &key, async |dir| {
            std::fs::create_dir_all(dir)?;
            let snapshot = progress.unless_stopped(unresolved.ask()).await?;
            Ok(files::write_json(&dir.join("snapshot.json"), &snapshot)?)
        });
        match listed.await {
            Ok(entry) => {
                Ok(serde_json::from_slice(&std::fs::read(entry.dir.join("snapshot.json"))?)?)
            }
            Err(error) if progress.cancel.is_cancelled() => Err(error),
            Err(error) => {
                let snapshot = unresolved.with_cached();
                let names_files = model.file.is_some() || !model.files.is_empty();
                let is_enough = names_files || !snapshot.names.is_empty();
                if is_enough {
                    Ok(snapshot)
                } else {
                    Err(error.context(format!("can't list the files of {repository}")))
                }
            }
        }
    }

    async fn ask(&self) -> Result<Self> {
        let Self { repository, revision, .. } = self;
        let url = format!(
            "{}/api/models/{repository}/revision/{}",
            endpoint(),
            revision.replace('/', "%2F")
        );
        let info: Value =
            serde_json::from_slice(&download::to_memory(&url, token().as_deref()).await?)?;
        let names = info["siblings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["rfilename"].as_str());
        Ok(Self {
            repository: repository.clone(),
            revision: revision.clone(),
            commit: info["sha"].as_str().filter(|it| is_digest(it)).map(str::to_owned),
            names: names
                .filter(|it| files::stays_inside(Path::new(it)))
                .map(str::to_owned)
                .collect(),
        })
    }

    /// What the hub's own cache knows, for a machine that is offline.
    fn with_cached(self) -> Self {
        let named = std::fs::read_to_string(self.folder().join("refs").join(&self.revision));
        let commit = Some(named.unwrap_or(self.revision.clone()).trim().to_owned())
            .filter(|it| is_digest(it));
        let listed = commit
            .iter()
            .flat_map(|it| files::list(&self.folder().join("snapshots").join(it)))
            .flatten();
        Self { names: listed.map(|it| it.to_string_lossy().into_owned()).collect(), commit, ..self }
    }

    fn folder(&self) -> PathBuf {
        let root = variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from);
        root.join(format!("models--{}", self.repository.replace('/', "--")))
    }

    /// The files that make up `model`. For a GGUF, the first is the one to load.
    pub fn files_of(&self, model: &Model) -> Result<Vec<String>> {
        if let Some(file) = &model.file {
            return Ok(parts_of(file));
        } else if let Some(quant) = &model.quant {
            return Ok(parts_of(self.gguf(quant)?));
        } else if !model.files.is_empty() {
            return Ok(model.files.keys().cloned().collect());
        }
        let unwanted = Regex::new(UNWANTED).expect("valid");
        let has_shards =
            self.names.iter().any(|it| it.starts_with("model") && it.ends_with(".safetensors"));
        let is_wanted = |name: &&String| {
            !unwanted.is_match(name) || (!has_shards && name.ends_with(".safetensors"))
        };
        let wanted: Vec<String> = self.names.iter().filter(is_wanted).cloned().collect();
        ensure!(
            wanted.iter().any(|name| name.ends_with(".safetensors")),
            LabError::new(
                format!("{} has no safetensors weights", self.repository),
                "name the model's file with `file:` or `quant:`"
            )
        );
        Ok(wanted)
    }

    fn gguf(&self, quant: &str) -> Result<&String> {
        let is_model = |name: &&String| {
            name.ends_with(".gguf")
                && !name.contains("mmproj")
                && (!name.contains("-of-") || name.contains("-00001-of-"))
        };
        let mut all: Vec<&String> = self.names.iter().filter(is_model).collect();
        let companion = Regex::new(COMPANION).expect("valid");
        // A repository of draft heads alone is asked for one of them.
        if !all.iter().all(|name| companion.is_match(name)) {
            all.retain(|name| !companion.is_match(name));
        }
        let with = |quant: &str| {
            let tag = Regex::new(&format!(
                r"(?i)(^|[-._/]){}(-00001-of-\d+)?\.gguf$",
                regex::escape(quant)
            ))
            .expect("valid");
            // UD-Q4_K_M ends like Q4_K_M.
            all.iter().copied().filter(|name| tag.is_match(name)).min_by_key(|name| name.len())
        };
        let found = if quant == "default" {
            with("Q4_K_M").or_else(|| with("Q8_0")).or(all.first().copied())
        } else {
            with(quant)
        };
        let Some(found) = found else {
            let names: Vec<&str> = all.iter().take(30).map(|name| name.as_str()).collect();
            bail!(LabError::new(
                format!("{} has no GGUF of {quant}", self.repository),
                format!("it has: {}", names.join(", "))
            ));
        };
        Ok(found)
    }

    pub async fn fetch(
        &self,
        progress: &Progress,
        name: &str,
        sha256: Option<&str>,
        to: &Path,
    ) -> Result<()> {
        let (url, token) = (self.url_of(name), token());
        let download = Download { url: &url, sha256, bearer: token.as_deref() };
        let shared = self
            .commit
            .as_ref()
            .map(|commit| self.folder().join("snapshots").join(commit).join(name));
        let Some(shared) = shared.filter(|it| {
            it.exists() || std::fs::create_dir_all(self.folder().join("blobs")).is_ok()
        }) else {
            return download::to_file(progress, download, to).await;
        };
        if shared.exists() {
            download::require_sum(&shared, sha256)?;
        } else {
            self.add_to_cache(progress, download, &shared).await?;
        }
        let stored = shared.canonicalize()?;
        std::fs::create_dir_all(to.parent().unwrap_or(to))?;
        (std::fs::hard_link(&stored, to).or_else(|_| std::fs::copy(&stored, to).map(drop)))
            .with_context(|| format!("can't copy {}", stored.display()))
    }

    fn url_of(&self, name: &str) -> String {
        let revision = self.commit.as_ref().unwrap_or(&self.revision).replace('/', "%2F");
        format!("{}/{}/resolve/{revision}/{name}", endpoint(), self.repository)
    }

    pub async fn beginning_of(&self, name: &str, most: usize) -> Result<Vec<u8>> {
        download::beginning(&self.url_of(name), token().as_deref(), most).await
    }

    /// A file's content lies in `blobs` under its tag, and each commit that has it links there.
    async fn add_to_cache(
        &self,
        progress: &Progress,
        download: Download<'_>,
        link: &Path,
    ) -> Result<()> {
        let (folder, sha256) = (self.folder(), download.sha256);
        let tag = progress.unless_stopped(async { Ok(download::tag_of(&download).await) }).await?;
        let tag = tag.filter(|it| is_digest(it)).unwrap_or_else(|| digest::of_bytes(download.url));
        let blob = folder.join("blobs").join(&tag);
        let all_locks =
            folder.with_file_name(".locks").join(folder.file_name().unwrap_or_default());
        std::fs::create_dir_all(&all_locks)?;
        let lock = locks::open_lock(&all_locks.join(format!("{tag}.lock")))?;
        while let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
            progress.activity("waiting for another download of the model");
            progress
                .unless_stopped(async {
                    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                    Ok(())
                })
                .await?;
        }
        if blob.exists() {
            download::require_sum(&blob, sha256)?;
        } else {
            // A large file's tag is its SHA-256, which guards a download that went on from another.
            let is_sum = tag.len() == 64 && tag != digest::of_bytes(download.url);
            let (part, sha256) =
                (blob.with_extension("incomplete"), sha256.or(is_sum.then_some(&tag)));
            download::to_file(progress, Download { sha256, ..download }, &part).await?;
            std::fs::rename(part, &blob)?;
        }
        let parent = link.parent().unwrap_or(link);
        let up = "../".repeat(parent.strip_prefix(&folder)?.components().count());
        std::fs::create_dir_all(parent)?;
        files::remove(link)?;
        std::os::unix::fs::symlink(format!("{up}blobs/{tag}"), link)?;
        // A branch that the user's own clients have resolved stays theirs.
        let named = folder.join("refs").join(&self.revision);
        if let Some(commit) = self.commit.as_ref().filter(|it| {
            **it != self.revision
                && !named.exists()
                && files::stays_inside(Path::new(&self.revision))
        }) {
            std::fs::create_dir_all(named.parent().unwrap_or(&named))?;
            std::fs::write(named, commit)?;
        }
        Ok(())
    }
}

fn is_digest(text: &str) -> bool {
    text.len() >= 40 && text.chars().all(|c| c.is_ascii_hexdigit())
}
