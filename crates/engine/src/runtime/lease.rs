//! Leases: what a run has made, written down before it is made.
//!
//! A lease's file is locked for as long as its owner lives. So a file that can be locked is a dead
//! run's, and what it lists may be removed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::util::files;
use serde::{Deserialize, Serialize};

use super::{docker_api, kill};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Cgroup(PathBuf),
    /// The processes that carry this mark in their environment.
    Processes(String),
    Container {
        name: String,
        docker_host: Option<String>,
    },
    Folder(PathBuf),
}

impl Resource {
    async fn remove(&self) -> Result<()> {
        match self {
            Self::Cgroup(dir) => kill::remove_cgroup(dir).await,
            Self::Processes(mark) => kill::kill_until_gone(|| kill::marked(mark, &[])).await,
            Self::Container { name, docker_host } => {
                docker_api::remove_container(docker_host.as_deref(), name).await
            }
            Self::Folder(dir) => {
                files::remove(dir).with_context(|| format!("can't remove {}", dir.display()))
            }
        }
    }
}

pub struct Lease {
    /// Unique, and fit to name a cgroup or a container.
    pub id: String,
    file: File,
    resources: Vec<Resource>,
}

/// The cache may be shared between machines, and each can only see its own processes.
fn folder() -> PathBuf {
    let host = nix::unistd::gethostname().unwrap_or_default();
    files::cache_dir().join("leases").join(reprolab_core::util::text::slug(&host.to_string_lossy()))
}

impl Lease {
    pub fn new() -> Result<Self> {
        let id = format!("reprolab-{}-{:012x}", std::process::id(), fastrand::u64(..1 << 48));
        let folder = folder();
        let create = || {
            fs::create_dir_all(&folder)?;
            // Locked before it gets its name, or another run could take it for a dead one's.
            let file = tempfile::NamedTempFile::new_in(&folder)?;
            file.as_file().lock()?;
            std::io::Result::Ok(file.persist(folder.join(&id))?)
        };
        let file = create().with_context(|| {
            format!("can't write to {} (REPROLAB_CACHE chooses another place)", folder.display())
        })?;
        Ok(Self { id, file, resources: Vec::new() })
    }

    pub fn add(&mut self, resource: Resource) -> Result<()> {
        let line = serde_json::to_string(&resource)? + "\n";
        self.file.write_all(line.as_bytes()).context("can't write to the cache")?;
        tracing::debug!(?resource, "leased");
        self.resources.push(resource);
        Ok(())
    }

    /// An empty folder that goes with the lease.
    pub fn folder(&mut self) -> Result<PathBuf> {
        let dir =
            files::cache_dir().join("state").join(format!("{}-{}", self.id, self.resources.len()));
        self.add(Resource::Folder(dir.clone()))?;
        fs::create_dir_all(&dir).with_context(|| format!("can't make {}", dir.display()))?;
        Ok(dir)
    }

    /// Removes everything, newest first. What can't be removed stays listed, for a later run.
    pub async fn release(self) -> Result<()> {
        remove_all(&self.resources, &folder().join(&self.id)).await
    }
}

async fn remove_all(resources: &[Resource], lease_file: &Path) -> Result<()> {
    let mut result = Ok(());
    for resource in resources.iter().rev() {
        result = result.and(resource.remove().await);
    }
    result?;
    Ok(files::remove(lease_file)?)
}

#[derive(Default)]
pub struct Reaped {
    pub removed: Vec<Resource>,
    pub failures: Vec<anyhow::Error>,
}

/// Removes what dead runs left behind.
pub async fn reap() -> Reaped {
    let mut dead = Vec::new();
    for entry in fs::read_dir(folder()).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("reprolab-")
            && let Ok(file) = File::options().read(true).write(true).open(entry.path())
            && file.try_lock().is_ok()
            && let Ok(text) = fs::read_to_string(entry.path())
        {
            let resources: Vec<Resource> =
                text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
            dead.push((resources, entry.path(), file));
        }
    }
    // Folders go last: an engine that is still running would fill them again.
    dead.sort_by_key(|(resources, ..)| {
        resources.iter().all(|resource| matches!(resource, Resource::Folder(_)))
    });
    let mut reaped = Reaped::default();
    for (resources, path, _lock) in dead {
        match remove_all(&resources, &path).await {
            Ok(()) => reaped.removed.extend(resources),
            Err(error) => reaped.failures.push(error),
        }
    }
    reaped
}
