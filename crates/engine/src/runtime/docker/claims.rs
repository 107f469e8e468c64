//! Marks the images that the tool builds as this cache's, and as in use.
//!
//! A Docker engine serves every cache on its machine. So an image counts as this cache's only if a
//! record in `images/` says that it was built for it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use reprolab_core::util::locks::{manifest_file, open_lock, use_lock};
use reprolab_core::util::{files, text};

use super::Daemon;

pub const KIND: &str = "images";
/// The base image is not among them: it may have been made by hand, where nothing can be pulled.
const REPOSITORIES: [&str; 2] = ["reprolab-engine:", "reprolab-lab:"];

/// The use locks of the images that this process may yet start a container from.
static CLAIMED: Mutex<BTreeMap<String, File>> = Mutex::new(BTreeMap::new());

pub fn is_prunable(tag: &str) -> bool {
    REPOSITORIES.iter().any(|repository| tag.starts_with(repository))
}

pub fn place(tag: &str) -> PathBuf {
    files::cache_dir().join(KIND).join(text::slug(tag))
}

impl Daemon {
    /// Finds an image that the caller builds if it is missing, and keeps `clean` from removing it.
    pub(super) async fn claim_image(&self, tag: &str) -> Result<Option<String>> {
        if !is_prunable(tag) {
            return self.find_image(tag).await;
        }
        let lock = open_lock(&use_lock(&place(tag))).context("can't write to the cache")?;
        lock.lock_shared()?;
        lock.set_modified(SystemTime::now()).ok();
        CLAIMED.lock().expect("nothing panics under it").insert(tag.into(), lock);
        let found = self.find_image(tag).await?;
        if found.is_none() {
            files::write_json(&manifest_file(&place(tag)), &serde_json::json!({"tag": tag}))?;
        }
        Ok(found)
    }
}
