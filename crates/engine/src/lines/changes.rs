//! The lines in which one patched source differs from another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use regex::Regex;
use reprolab_core::scenario::{Plan, Source};
use reprolab_core::util::files;
use similar::{DiffTag, TextDiff};

use crate::build::{JobRunner, engine, source};

/// So many lines around a change may name the flag or the key that leads to it.
const CONTEXT: usize = 6;

#[derive(Default)]
pub struct Changes {
    /// By path in the later source. Where lines were only removed, the two beside the gap count.
    pub lines: BTreeMap<String, BTreeSet<u32>>,
    /// Those lines and their neighbours.
    pub text: String,
}

/// The candidate's changes against the baseline, or else against its own source without patches.
pub async fn between(
    jobs: &JobRunner,
    (baseline, candidate): (Option<&Plan>, &Plan),
    counts: &Regex,
    scratch: &Path,
) -> Result<Changes> {
    let unpatched = Plan { patches: Vec::new(), ..candidate.clone() };
    let is_source = |plan: &&Plan| plan.source.as_ref().is_some_and(|it| !Source::is_prebuilt(it));
    let (earlier, mut changes) =
        (baseline.filter(is_source).unwrap_or(&unpatched), Changes::default());
    let mut staged = Vec::new();
    if (&earlier.source, &earlier.patches) == (&candidate.source, &candidate.patches) {
        return Ok(changes);
    }
    for (plan, name) in [(earlier, "earlier"), (candidate, "later")] {
        let Some(own) = &plan.source else { return Ok(changes) };
        let tree = source::identify(jobs, own).await?;
        staged.push(engine::stage(jobs, plan, own, &tree, &scratch.join(name)).await?);
    }
    let [earlier, later] = [0, 1].map(|side| staged[side].0.join("tree"));
    for name in
        files::list(&later)?.iter().filter_map(|it| it.to_str()).filter(|it| counts.is_match(it))
    {
        let [old, new] =
            [&earlier, &later].map(|it| std::fs::read(it.join(name)).unwrap_or_default());
        if old == new {
            continue;
        }
        let [old, new] = [&old, &new].map(|it| String::from_utf8_lossy(it));
        let lines = Vec::from_iter(new.lines());
        for change in
            TextDiff::from_lines(&old, &new).ops().iter().filter(|it| it.tag() != DiffTag::Equal)
        {
            let mut range = change.new_range();
            if range.is_empty() {
                range = range.start.saturating_sub(1)..range.end + 1;
            }
            let around =
                lines.iter().take(range.end + CONTEXT).skip(range.start.saturating_sub(CONTEXT));
            around.for_each(|line| changes.text += &format!("{line}\n"));
            changes.lines.entry(name.into()).or_default().extend(range.map(|it| it as u32 + 1));
        }
    }
    Ok(changes)
}
