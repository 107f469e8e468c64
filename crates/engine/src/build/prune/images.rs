//! The Docker images that the tool has built, as items of the cache.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use bollard::query_parameters::{ListImagesOptionsBuilder, RemoveImageOptions};
use reprolab_core::util::files;
use reprolab_core::util::locks::manifest_file;

use super::item::{Item, Seized, folders_in};
use crate::runtime::docker::claims::{KIND, is_prunable, place};
use crate::runtime::docker::{Daemon, LABEL, OF_THE_BASE};
use crate::runtime::docker_api::has_status;

fn tag_of(item: &Item) -> String {
    let name = item.dir.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('-').map(|(repository, tag)| format!("{repository}:{tag}")).unwrap_or_default()
}

pub fn has_records() -> bool {
    folders_in(&files::cache_dir().join(KIND)).any(|dir| manifest_file(&dir).exists())
}

impl Daemon {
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
