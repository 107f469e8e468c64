//! The images that the tool has built, as items of the cache.
//!
//! A Docker engine serves every cache on its machine. So an image counts as this cache's only if a
//! record in `images/` says that it was built for it.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use bollard::query_parameters::{ListImagesOptionsBuilder, RemoveImageOptions};

use super::layer::OF_THE_BASE;
use super::{Daemon, LABEL, has_status};
use crate::build::cache::{manifest_file, open_lock, use_lock};
use crate::build::prune::{self, Item, Seized};
use crate::util::{files, text};

pub const KIND: &str = "images";
/// The base image is not among them: it may have been made by hand, where nothing can be pulled.
const REPOSITORIES: [&str; 2] = ["reprolab-engine:", "reprolab-lab:"];

/// The use locks of the images that this process may yet start a container from.
static CLAIMED: Mutex<BTreeMap<String, File>> = Mutex::new(BTreeMap::new());

fn is_prunable(tag: &str) -> bool {
    REPOSITORIES.iter().any(|repository| tag.starts_with(repository))
}

fn place(tag: &str) -> PathBuf {
    files::cache_dir().join(KIND).join(text::slug(tag))
}

fn tag_of(item: &Item) -> String {
    let name = item.dir.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('-').map(|(repository, tag)| format!("{repository}:{tag}")).unwrap_or_default()
}

pub fn has_records() -> bool {
    prune::folders_in(&files::cache_dir().join(KIND)).any(|dir| manifest_file(&dir).exists())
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

    /// This cache's images, or with `of_any_cache` all that the tool has built.
    pub async fn image_items(&self, of_any_cache: bool) -> Result<Vec<Item>> {
        let filters = HashMap::from([("label", vec![LABEL])]);
        let options = ListImagesOptionsBuilder::new().filters(&filters).build();
        let images = self.api.list_images(Some(options)).await.context("can't list images")?;
        let is_recorded = |tag: &str| fs::exists(manifest_file(&place(tag))).unwrap_or(false);
        let mut items = Vec::new();
        for tag in images.into_iter().flat_map(|image| image.repo_tags) {
            if is_prunable(&tag) && (of_any_cache || is_recorded(&tag)) {
                items.push(Item::new(KIND, place(&tag), self.own_bytes(&tag).await));
            }
        }
        Ok(items)
    }

    /// The size of the layers above the image that it was built on.
    async fn own_bytes(&self, tag: &str) -> u64 {
        let layers = self.api.image_history(tag).await.unwrap_or_default();
        let own = layers.iter().enumerate().take_while(|(at, layer)| {
            *at == 0 || (layer.tags.is_empty() && layer.comment != OF_THE_BASE)
        });
        own.map(|(_, layer)| layer.size.max(0) as u64).sum()
    }

    /// False if a container uses it.
    pub async fn remove_image(&self, item: &Item, seized: &Seized) -> Result<bool> {
        let tag = tag_of(item);
        match self.api.remove_image(&tag, None::<RemoveImageOptions>, None).await {
            Err(error) if has_status(&error, 409) => return Ok(false),
            Err(error) if !has_status(&error, 404) => {
                return Err(error).with_context(|| format!("can't remove the image {tag}"));
            }
            _ => item.remove_files(seized)?,
        }
        Ok(true)
    }
}
