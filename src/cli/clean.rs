//! `reprolab clean`.

use std::time::Duration;

use reprolab_core::scenario::{Size, Time};
use reprolab_core::util::text::{bytes, plural, printable};
use reprolab_engine::build::prune::{self, Amount, Policy, Summary};
use reprolab_evidence::report::terminal::table;

use super::{Outcome, output, session};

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

pub fn main(args: Args) -> Outcome {
    let policy = Policy {
        older_than: args.older_than.map(|Time(age)| age).or(args.all.then_some(Duration::ZERO)),
        max_bytes: args.max_size.map(|Size(bytes)| bytes),
        foreign_images: args.foreign_images,
        dry_run: args.dry_run,
    };
    let summary = session::with_progress(async |progress| prune::clean(&policy, progress).await)?;
    if args.json {
        output::json(&summary)?;
    } else {
        output::print(&render(&summary, &args));
    }
    summary.failures.iter().for_each(|error| output::error(&format!("{error:#}")));
    Ok(session::interrupted_code().unwrap_or(if summary.failures.is_empty() { 0 } else { 3 }))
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
