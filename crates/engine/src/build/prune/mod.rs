//! `clean`: removes what killed runs left, and what the cache no longer needs.

mod images;
mod item;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use reprolab_core::progress::Progress;
use reprolab_core::util::files;
use reprolab_core::util::text::{bytes, plural};
use serde::Serialize;

use self::item::Item;
use crate::runtime::docker::{Daemon, claims};
use crate::runtime::lease::{self, Resource};

/// Which items go. With neither bound, none does.
pub struct Policy {
    pub older_than: Option<Duration>,
    pub max_bytes: Option<u64>,
    /// Also counts the images that were built for other caches.
    pub foreign_images: bool,
    pub dry_run: bool,
}

impl Policy {
    /// Items are to be offered least recently used first, with the size of all that is still there.
    fn should_evict(&self, item: &Item, total_bytes: u64) -> bool {
        self.older_than.is_some_and(|age| item.unused_for >= age)
            || self.max_bytes.is_some_and(|most| total_bytes > most)
    }
}

#[derive(Default, Serialize)]
pub struct Amount {
    pub items: usize,
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, item: &Item) {
        self.items += 1;
        self.bytes += item.bytes;
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} ({})", plural(self.items, "item"), bytes(self.bytes))
    }
}

/// The field names are those of `--json`.
#[derive(Default, Serialize)]
pub struct Summary {
    pub cache: String,
    pub dry_run: bool,
    /// What killed runs had left.
    pub containers: usize,
    pub process_scopes: usize,
    #[serde(skip)]
    pub reaped_any: bool,
    pub removed: Amount,
    /// What would have gone, if no run were using it.
    pub in_use: Amount,
    pub kept: BTreeMap<&'static str, Amount>,
    #[serde(skip)]
    pub failures: Vec<anyhow::Error>,
}

pub async fn clean(policy: &Policy, progress: &Progress) -> Result<Summary> {
    let cache = files::cache_dir();
    let mut summary = Summary {
        cache: cache.display().to_string(),
        dry_run: policy.dry_run,
        ..Summary::default()
    };
    // First, since a killed run's engine still uses files whose locks died with the run.
    if !policy.dry_run {
        let reaped = lease::reap().await;
        let count =
            |wanted: fn(&Resource) -> bool| reaped.removed.iter().filter(|r| wanted(r)).count();
        summary.containers = count(|resource| matches!(resource, Resource::Container { .. }));
        summary.process_scopes = count(|resource| matches!(resource, Resource::Processes(_)));
        (summary.reaped_any, summary.failures) = (!reaped.removed.is_empty(), reaped.failures);
    }

    let mut items = item::items(&cache);
    let mut docker = None;
    if policy.foreign_images || images::has_records() {
        match Daemon::connect().await {
            Ok(daemon) => {
                items.extend(docker.insert(daemon).image_items(policy.foreign_images).await?)
            }
            Err(error) => progress.note(format!("images are left out: {error}")),
        }
    }
    items.sort_by_key(|item| std::cmp::Reverse(item.unused_for));
    let total: u64 = items.iter().map(|item| item.bytes).sum();
    for item in &items {
        if policy.should_evict(item, total - summary.removed.bytes)
            && !progress.cancel.is_cancelled()
        {
            match remove(item, docker.as_ref(), policy.dry_run).await {
                Ok(true) => {
                    summary.removed.add(item);
                    continue;
                }
                Ok(false) => summary.in_use.add(item),
                Err(error) => summary.failures.push(error),
            }
        }
        summary.kept.entry(item.kind).or_default().add(item);
    }
    Ok(summary)
}

/// False if the item is in use.
async fn remove(item: &Item, docker: Option<&Daemon>, dry_run: bool) -> Result<bool> {
    let failed = || format!("can't remove {}", item.dir.display());
    let Some(seized) = item.seize().with_context(failed)? else { return Ok(false) };
    match docker.filter(|_| item.kind == claims::KIND) {
        _ if dry_run => Ok(true),
        Some(daemon) => daemon.remove_image(item, &seized).await,
        None => item.remove_files(&seized).map(|()| true).with_context(failed),
    }
}
