//! Applies unified diffs, with no fuzz, and fix folders.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use reprolab_core::error::LabError;
use reprolab_core::record::{Exit, NamedDigest};
use reprolab_core::scenario::FilePath;
use reprolab_core::util::digest;

use super::jobs::{Attempt, HOST, Place};
use super::{JobRunner, git};
use crate::runtime::{Job, Mount};

pub fn digests(patches: &[FilePath]) -> Result<Vec<NamedDigest>> {
    let named = |patch: &FilePath| {
        let sha256 =
            digest::of_path(patch).with_context(|| format!("can't read {}", patch.display()))?;
        Ok(NamedDigest { name: patch.name(), sha256 })
    };
    patches.iter().map(named).collect()
}

/// A cache entry is keyed by the digests that were taken before the patches were applied.
pub fn require_unchanged(patches: &[FilePath], before: &[NamedDigest]) -> Result<()> {
    ensure!(
        digests(patches)? == before,
        LabError::new("a patch changed while it was being applied", "run again")
    );
    Ok(())
}

/// A patch's bytes, with the line ends and the encoding that it had before an editor saved it.
fn read_diff(patch: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(patch)?;
    // git writes its own lines with LF, even in a diff of CRLF files.
    let resaved = bytes
        .split(|byte| *byte == b'\n')
        .any(|line| line.starts_with(b"@@ ") && line.ends_with(b"@@\r"))
        || memchr::memchr_iter(b'\n', &bytes).all(|at| at > 0 && bytes[at - 1] == b'\r');
    let is_reencoded =
        bytes.starts_with(b"\xef\xbb\xbf") || bytes.iter().take(4).any(|byte| *byte == 0);
    let mut bytes = match reprolab_core::util::text::decode(&bytes) {
        Ok(text) if resaved || is_reencoded => text.into_bytes(),
        Err(problem) if is_reencoded => {
            anyhow::bail!("{}: {problem}; save it as UTF-8", patch.display())
        }
        // A diff of files in another encoding is applied byte for byte.
        _ => bytes,
    };
    if !bytes.ends_with(b"\n") {
        bytes.push(b'\n');
    }
    Ok(bytes)
}

/// How many leading folders the diff's paths have: `a/` and `b/`, or none.
fn strip_level(diff: &str) -> &'static str {
    let paths =
        |marker| diff.lines().filter_map(move |line| line.strip_prefix(marker)?.split('\t').next());
    let same_on_both_sides = paths("--- ").zip(paths("+++ ")).any(|(old, new)| old == new);
    if same_on_both_sides { "-p0" } else { "-p1" }
}

/// Which hunk git's complaint is about.
fn failed_hunk(diff: &str, complaint: &str) -> Option<String> {
    let found = Regex::new(r"patch failed: (.+):(\d+)").expect("valid").captures(complaint)?;
    let names_file = |line: &&str| {
        (line.starts_with("--- ") || line.starts_with("+++ "))
            && line.split('\t').next().is_some_and(|name| name.ends_with(&found[1]))
    };
    let hunks =
        diff.lines().skip_while(|line| !names_file(line)).filter(|line| line.starts_with("@@ -"));
    let (index, header) = hunks
        .enumerate()
        .find(|(_, line)| line[4..].split([',', ' ']).next() == Some(&found[2]))?;
    let range = header.find(" @@").map_or(header, |end| &header[..end + 3]);
    Some(format!("hunk {} ({range}) of {}", index + 1, &found[1]))
}

/// A diff is applied to `tree` on this machine, and a fix folder to `tree` in `place`.
pub async fn apply(
    jobs: &JobRunner,
    place: Place<'_>,
    patch: &FilePath,
    tree: &Path,
) -> Result<()> {
    if patch.is_dir() {
        apply_fix(jobs, place, patch, tree).await
    } else {
        git_apply(jobs, patch, tree, &[]).await.map(drop)
    }
}

/// Whether the tree has what the diff would make of it.
pub async fn is_in_place(jobs: &JobRunner, patch: &FilePath, tree: &Path) -> bool {
    git_apply(jobs, patch, tree, &["--check", "--reverse"]).await.is_ok()
}

/// Returns git's option for the diff's paths, and the copy's name.
pub fn copy_beside(patch: &FilePath, tree: &Path) -> Result<(&'static str, String)> {
    let (bytes, copy) = (read_diff(patch)?, tree.with_extension("diff"));
    fs::write(&copy, &bytes)?;
    Ok((strip_level(&String::from_utf8_lossy(&bytes)), copy.to_string_lossy().into_owned()))
}

/// Runs `git apply` with `options` on a copy of the patch beside `tree`.
async fn git_apply(
    jobs: &JobRunner,
    patch: &FilePath,
    tree: &Path,
    options: &[&str],
) -> Result<Vec<u8>> {
    let (strip, file) = copy_beside(patch, tree)?;
    let diff = String::from_utf8_lossy(&fs::read(&file)?).into_owned();
    let attempt = async |options: &[&str]| {
        let args = ["-c", "apply.ignoreWhitespace=no", "apply", "--whitespace=nowarn", strip];
        // Inside a repository, git would pass over paths that it takes to be outside the folder.
        let job =
            git::command(tree, args.into_iter().chain(options.iter().copied()).chain([&*file]))
                .with("GIT_DIR", "/dev/null");
        jobs.attempt_in(HOST, &job).await
    };
    let applies_but_for_white_space =
        async || anyhow::Ok(attempt(&["--check", "--ignore-whitespace"]).await?.failure.is_none());
    let Attempt { failure, stdout, tail: complaint } = attempt(options).await?;
    match (failure, failed_hunk(&diff, &complaint)) {
        (None, _) => Ok(stdout),
        (_, Some(hunk)) if applies_but_for_white_space().await? => bail!(LabError::new(
            format!(
                "{} does not apply: {hunk} differs from the source only in white space",
                patch.name()
            ),
            "an editor or a paste may have changed its tabs or line ends; save the raw patch again"
        )),
        (_, Some(hunk)) => bail!(LabError::new(
            format!("{} does not apply: {hunk} doesn't match the source", patch.name()),
            "patches apply in order and with no fuzz; make it again from this source"
        )),
        _ => bail!("{} does not apply\n{complaint}", patch.name()),
    }
}

/// The files that a diff reads or writes. `tree` is any empty folder.
pub async fn files_of_diff(
    jobs: &JobRunner,
    patch: &FilePath,
    tree: &Path,
) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    // In reverse, a renamed file is listed by its old name.
    for options in [&["--numstat", "-z"][..], &["--numstat", "-z", "--reverse"]] {
        let listed = String::from_utf8(git_apply(jobs, patch, tree, options).await?)?;
        names.extend(
            listed.split('\0').filter_map(|row| row.splitn(3, '\t').nth(2)).map(PathBuf::from),
        );
    }
    names.sort();
    names.dedup();
    ensure!(
        names.iter().all(|name| reprolab_core::util::files::stays_inside(name)),
        "{} names a file outside the tree",
        patch.name()
    );
    Ok(names)
}

/// Runs a fix folder's apply.py on `root`, then has it check its own work.
async fn apply_fix(jobs: &JobRunner, place: Place<'_>, fix: &FilePath, root: &Path) -> Result<()> {
    let script = fix.join("apply.py").to_string_lossy().into_owned();
    let root = root.to_string_lossy();
    for check in [None, Some("--check")] {
        let mut job =
            Job::of(["python3", "-B", &script].into_iter().chain(check).chain(["--root", &root]));
        job.mounts.push(Mount::read_only(fix));
        let Attempt { failure, tail, .. } = jobs.attempt_in(place, &job).await?;
        let problem = match (failure.map(|failed| failed.exit), check) {
            (None, _) => continue,
            (Some(Exit::Code(2)), _) => {
                "found that the source has drifted from what it was written for".to_owned()
            }
            (Some(exit), None) => format!("was not applied: apply.py {exit}"),
            (Some(exit), Some(_)) => {
                format!("is not in place after it was applied: apply.py --check {exit}")
            }
        };
        bail!("the fix {} {problem}\n{tail}", fix.name());
    }
    Ok(())
}
