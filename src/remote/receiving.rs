//! The agent's end of a manifest. Files that its cache has are not asked for.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use reprolab_core::progress::Progress;
use reprolab_core::util::{digest, files, text};
use reprolab_engine::build::cache;

use super::link::Link;
use super::manifest::{FileManifest, Item};
use super::protocol::{Order, Report};

pub type AgentLink = Link<Order, Report>;

/// In a cache entry that was received: the list of its files, and the folder that they are in.
const LIST_FILE: &str = "received.json";
const CONTENT_DIR: &str = "content";
/// How many earlier entries are searched for files that a new one shares.
const EARLIER_ENTRIES: usize = 16;

/// Files that are here already, by digest and executable bit.
type Known = HashMap<(String, bool), PathBuf>;

pub struct Receiver<'a> {
    link: &'a mut AgentLink,
    progress: &'a Progress,
    /// Kept from pruning for as long as the variant runs.
    held: Vec<cache::Entry>,
}

impl<'a> Receiver<'a> {
    pub fn new(link: &'a mut AgentLink, progress: &'a Progress) -> Self {
        Self { link, progress, held: Vec::new() }
    }

    pub fn into_entries(self) -> Vec<cache::Entry> {
        self.held
    }

    /// Whether the same files are at the same place here, as on a shared file system.
    pub fn has_in_place(&self, manifest: &FileManifest) -> bool {
        manifest.files.iter().all(|item| {
            let sum = cache::remembered_digest(&manifest.root.join(&item.name));
            sum.is_ok_and(|sum| sum == item.sha256)
        })
    }

    /// Puts the manifest's files in the cache's folder for `kind`, and returns the path for the
    /// plan to name.
    pub async fn store_in_cache(
        &mut self,
        manifest: &FileManifest,
        kind: &str,
        what: &str,
    ) -> Result<PathBuf> {
        let (progress, key) = (self.progress, digest::of_json(&(&manifest.files, &manifest.links)));
        let make = async |dir: &Path| {
            let known = received_earlier(&files::cache_dir().join(kind));
            let sent = self.unpack(manifest, &dir.join(CONTENT_DIR), &known, what).await?;
            let (count, bytes) = (sent.len(), sent.iter().map(|item| item.bytes).sum());
            if count > 0 {
                progress.note(format!(
                    "sent {what}: {count} of {}, {}",
                    text::plural(manifest.files.len(), "file"),
                    text::bytes(bytes)
                ));
            }
            Ok(files::write_json(&dir.join(LIST_FILE), &manifest.files)?)
        };
        let entry = cache::entry(progress, kind, &key, make).await?;
        let path = manifest.path_in(&entry.dir.join(CONTENT_DIR));
        self.held.push(entry);
        Ok(path)
    }

    /// Writes the manifest to `folder`, and returns the files that had to be sent.
    pub async fn unpack<'p>(
        &mut self,
        manifest: &'p FileManifest,
        folder: &Path,
        known: &Known,
        what: &str,
    ) -> Result<Vec<&'p Item>> {
        let place = |name: &Path| {
            ensure!(files::stays_inside(name), "{} is outside its folder", name.display());
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            Ok(path)
        };
        fs::create_dir_all(folder)?;
        let mut wanted = Vec::new();
        for item in &manifest.files {
            let path = place(&item.name)?;
            let earlier = known.get(&(item.sha256.clone(), item.executable));
            let is_reused = earlier.is_some_and(|earlier| {
                digest::of_file(earlier).is_ok_and(|sum| sum == item.sha256)
                    && fs::hard_link(earlier, &path).is_ok()
            });
            if !is_reused {
                wanted.push(item);
            }
        }
        self.progress.activity(format!("sending {what}"));
        let sums = wanted.iter().map(|item| item.sha256.clone()).collect();
        self.link.outbox.send(&Report::Want(sums));
        let mut count = (0, wanted.iter().map(|item| item.bytes).sum());
        for item in &wanted {
            let taken = self.take(item, &folder.join(&item.name), &mut count).await;
            taken.with_context(|| format!("can't receive {}", item.name.display()))?;
        }
        for (name, target) in &manifest.links {
            std::os::unix::fs::symlink(target, place(name)?)?;
        }
        Ok(wanted)
    }

    async fn take(
        &mut self,
        item: &Item,
        path: &Path,
        (done, total): &mut (u64, u64),
    ) -> Result<()> {
        let mode = if item.executable { 0o777 } else { 0o666 };
        let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        let (mut hasher, end, progress) =
            (digest::Hasher::default(), *done + item.bytes, self.progress);
        while *done < end {
            let (Order::Content, bytes) = progress.unless_stopped(self.link.receive()).await?
            else {
                bail!("the client sent something else");
            };
            file.write_all(&bytes)?;
            hasher.update(&bytes);
            *done += bytes.len() as u64;
            progress.emit(reprolab_core::progress::Event::Advanced {
                done: *done,
                total: Some(*total),
                bytes: true,
            });
        }
        ensure!(hasher.finish() == item.sha256, "it changed while it was being sent");
        Ok(())
    }
}

fn received_earlier(kind: &Path) -> Known {
    let dirs = fs::read_dir(kind).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut dated: Vec<_> = dirs
        .filter_map(|dir| Some((dir.join(LIST_FILE).metadata().ok()?.modified().ok()?, dir)))
        .collect();
    dated.sort();
    let mut known = Known::new();
    for (_, dir) in &dated[dated.len().saturating_sub(EARLIER_ENTRIES)..] {
        let list = fs::read(dir.join(LIST_FILE)).unwrap_or_default();
        for item in serde_json::from_slice::<Vec<Item>>(&list).unwrap_or_default() {
            known.insert((item.sha256, item.executable), dir.join(CONTENT_DIR).join(item.name));
        }
    }
    known
}
