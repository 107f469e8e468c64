//! Says how each patch of a stack fits a source, and goes on past those that don't.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use reprolab_core::progress::Interrupted;
use reprolab_core::scenario::{FilePath, OBJECTS_FILE};
use reprolab_core::util::files;
use serde::Serialize;

use super::jobs::{HOST, Place};
use super::{JobRunner, git, patch};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Applies,
    AlreadyUpstream,
    ThreeWay,
    /// Git lacks the files that it was made from, and it fits with one line of context.
    LessContext,
    Conflicts,
}

#[derive(Clone, Debug, Serialize)]
pub struct Fitted {
    pub patch: String,
    pub result: Fit,
    /// Where it doesn't apply as it is.
    pub reason: Option<String>,
    /// The patch as it would be after merging.
    #[serde(skip)]
    pub merged: Option<Vec<u8>>,
    /// The file that holds that.
    pub offered: Option<PathBuf>,
}

#[derive(Default)]
pub struct Fitting {
    /// A repository that may have the files that the patches were made from.
    pub repository: Option<PathBuf>,
    pub results: RefCell<Vec<Fitted>>,
}

impl Fitting {
    /// A diff is tried on `tree` on this machine, and a fix folder on `tree` in `place`. What can be
    /// merged is, so that later patches meet it.
    pub async fn try_patch(
        &self,
        jobs: &JobRunner,
        place: Place<'_>,
        patch: &FilePath,
        tree: &Path,
    ) -> Result<()> {
        let (result, reason, merged) = match patch::apply(jobs, place, patch, tree).await {
            Ok(()) => (Fit::Applies, None, None),
            Err(_) if jobs.progress.cancel.is_cancelled() => return Err(Interrupted.into()),
            Err(error) if patch.is_dir() => (Fit::Conflicts, Some(format!("{error:#}")), None),
            Err(_) if patch::is_in_place(jobs, patch, tree).await => {
                let reason = format!("{} is in the source already\nhint: drop it", patch.name());
                (Fit::AlreadyUpstream, Some(reason), None)
            }
            Err(error) => {
                // A file that is no diff can't be merged either.
                let merge = self.merge(jobs, patch, tree).await.ok().flatten();
                let (result, merged) = merge.unzip();
                (result.unwrap_or(Fit::Conflicts), Some(format!("{error:#}")), merged)
            }
        };
        let fitted = Fitted { patch: patch.name(), result, reason, merged, offered: None };
        self.results.borrow_mut().push(fitted);
        Ok(())
    }

    async fn merge(
        &self,
        jobs: &JobRunner,
        patch: &FilePath,
        tree: &Path,
    ) -> Result<Option<(Fit, Vec<u8>)>> {
        let (own, objects) = (tree.with_extension("git"), self.objects(jobs, patch).await);
        files::remove(&own)?;
        let git = async |args: &[&str]| {
            let job = git::command(tree, args.iter().copied())
                .with("GIT_DIR", &own)
                .with("GIT_WORK_TREE", tree)
                .with("GIT_ALTERNATE_OBJECT_DIRECTORIES", &objects);
            jobs.run_in(HOST, &job).await
        };
        git(&["init", "-q"]).await?;
        for name in patch::files_of_diff(jobs, patch, tree).await? {
            git(&["update-index", "--add", "--remove", "--", &name.to_string_lossy()]).await?;
        }
        let before = String::from_utf8(git(&["write-tree"]).await?)?;
        let (strip, file) = patch::copy_beside(patch, tree)?;
        for (fit, option) in [(Fit::ThreeWay, "--3way"), (Fit::LessContext, "-C1")] {
            if git(&["apply", "--index", "--whitespace=nowarn", option, strip, &file]).await.is_ok()
            {
                let diff = ["diff-index", "--cached", "--patch", "--binary", before.trim()];
                return Ok(Some((fit, git(&diff).await?)));
            } else if !git(&["ls-files", "--unmerged"]).await?.is_empty() {
                git(&["read-tree", "--reset", "-u", before.trim()]).await?;
                break;
            }
        }
        Ok(None)
    }

    /// The folders of git's objects that may help, as a list for git.
    async fn objects(&self, jobs: &JobRunner, patch: &FilePath) -> String {
        let mut all = Vec::from_iter(std::fs::read_to_string(patch.with_file_name(OBJECTS_FILE)));
        for folder in self.repository.as_deref().into_iter().chain(patch.parent()) {
            let ask = ["rev-parse", "--path-format=absolute", "--git-path", "objects"];
            all.extend(jobs.run(&git::command(folder, ask)).await);
        }
        all.join(":")
    }
}
