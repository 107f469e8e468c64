//! `reprolab clean`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Outcome, output, session};
use crate::build::prune::{self, Item, Policy};
use crate::progress::Progress;
use crate::report::terminal::table;
use crate::runtime::docker::{Daemon, prune as images};
use crate::runtime::lease::{self, Resource};
use crate::scenario::{Size, Time};
use crate::util::files;
use crate::util::text::{bytes, plural, printable};

#[derive(clap::Args)]
pub struct Args {
    /// Remove what no run has used for this long, like 30d
    #[arg(long, value_name = "AGE")]
    older_than: Option<Time>,
    /// Remove what was used least recently, until the cache is no larger than this, like 20G
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// Remove all of the cache that is not in use
    #[arg(long, conflicts_with_all = ["older_than", "max_size"])]
    all: bool,
    /// Also count the Docker images that reprolab built for other caches and users
    #[arg(long)]
    foreign_images: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Amount {
    items: usize,
    bytes: u64,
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

#[derive(Default, Serialize)]
struct Summary {
    cache: String,
    dry_run: bool,
    /// What killed runs had left.
    containers: usize,
    process_scopes: usize,
    #[serde(skip)]
    reaped_any: bool,
    removed: Amount,
    /// What would have gone, if no run were using it.
    in_use: Amount,
    kept: BTreeMap<&'static str, Amount>,
    #[serde(skip)]
    failures: Vec<anyhow::Error>,
}

pub fn main(args: Args) -> Outcome {
    let summary = session::with_progress(async |progress| clean(&args, progress).await)?;
    if args.json {
        output::json(&summary)?;
    } else {
        output::print(&render(&summary, &args));
    }
    summary.failures.iter().for_each(|error| output::error(&format!("{error:#}")));
    Ok(session::interrupted_code().unwrap_or(if summary.failures.is_empty() { 0 } else { 3 }))
}

async fn clean(args: &Args, progress: &Progress) -> Result<Summary> {
    let cache = files::cache_dir();
    let mut summary =
        Summary { cache: cache.display().to_string(), dry_run: args.dry_run, ..Summary::default() };
    // First, since a killed run's engine still uses files whose locks died with the run.
    if !args.dry_run {
        let reaped = lease::reap().await;
        let count =
            |wanted: fn(&Resource) -> bool| reaped.removed.iter().filter(|r| wanted(r)).count();
        summary.containers = count(|resource| matches!(resource, Resource::Container { .. }));
        summary.process_scopes = count(|resource| matches!(resource, Resource::Processes(_)));
        (summary.reaped_any, summary.failures) = (!reaped.removed.is_empty(), reaped.failures);
    }

    let (mut items, mut docker) = (prune::items(&cache), None);
    if args.foreign_images || images::has_records() {
        match Daemon::connect().await {
            Ok(daemon) => {
                items.extend(docker.insert(daemon).image_items(args.foreign_images).await?)
            }
            Err(error) => output::note(&format!("images are left out: {error}")),
        }
    }
    let policy = Policy {
        older_than: args.older_than.map(|Time(age)| age).or(args.all.then_some(Duration::ZERO)),
        max_bytes: args.max_size.map(|Size(bytes)| bytes),
    };
    items.sort_by_key(|item| std::cmp::Reverse(item.unused_for));
    let total: u64 = items.iter().map(|item| item.bytes).sum();
    for item in &items {
        if policy.dooms(item, total - summary.removed.bytes) && !progress.cancel.is_cancelled() {
            match remove(item, docker.as_ref(), args.dry_run).await {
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
    match docker.filter(|_| item.kind == images::KIND) {
        _ if dry_run => Ok(true),
        Some(daemon) => daemon.remove_image(item, &seized).await,
        None => item.remove_files(&seized).map(|()| true).with_context(failed),
    }
}

fn render(summary: &Summary, args: &Args) -> String {
    let mut text = match (args.dry_run, summary.reaped_any) {
        (true, _) => String::new(),
        (_, false) => "nothing was left behind\n".into(),
        (_, true) => format!(
            "removed {} and {} of killed runs\n",
            plural(summary.containers, "container"),
            plural(summary.process_scopes, "process scope")
        ),
    };
    let prunes = args.all || args.older_than.is_some() || args.max_size.is_some();
    let (removed, holds) =
        if args.dry_run && prunes { ("would remove", "would hold") } else { ("removed", "holds") };
    if prunes {
        text += &format!("{removed} {} from the cache\n", summary.removed);
    }
    if summary.in_use.items > 0 {
        text += &format!("kept {} in use\n", summary.in_use);
    }
    let total = summary.kept.values().map(|amount| amount.bytes).sum();
    text += &format!("the cache {} {holds} {}\n", printable(&summary.cache), bytes(total));
    if summary.kept.is_empty() {
        return text;
    }
    let row = |(kind, amount): (&&str, &Amount)| {
        vec![(*kind).to_owned(), amount.items.to_string(), bytes(amount.bytes)]
    };
    text += &format!("\n{}", table(&["kind", "items", "size"], summary.kept.iter().map(row)));
    if !prunes {
        text += "\nto free some of it, add --older-than 30d, --max-size 20G or --all\n";
    }
    text
}
