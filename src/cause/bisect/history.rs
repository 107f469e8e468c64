//! The revisions to search: commits from git, or the versions that the user listed.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use reprolab_core::error::InputError;
use reprolab_core::progress::Interrupted;
use reprolab_core::scenario::source::Revision as GitRevision;
use reprolab_core::scenario::{Plan, Source, source_of_word};
use reprolab_core::util::text::suggest;
use reprolab_engine::build::{JobRunner, git};

use super::search::{Change, line};

const MAX_COMMITS: usize = 20_000;

pub struct Revision {
    /// A commit's full id, or a version as it was written.
    pub name: String,
    /// A commit's subject.
    pub title: Option<String>,
    pub source: Source,
}

/// Oldest first.
pub struct History {
    pub revisions: Vec<Revision>,
    pub parents: Vec<Vec<usize>>,
    /// None if nothing is known of its ends.
    pub change: Option<Change>,
}

/// The source whose revisions are searched: the variant's own, or the repository of `--git`.
pub fn base_source(plan: &Plan, repository: Option<&str>) -> Result<Option<Source>, InputError> {
    let (checkout, subdir) = match &plan.source {
        Some(Source::Path { path, subdir }) => (Some(path.to_string_lossy()), subdir.clone()),
        Some(Source::Git { subdir, .. }) => (None, subdir.clone()),
        // An archive's `subdir` says nothing about a repository.
        _ => (None, None),
    };
    let Some(repository) = repository.or(checkout.as_deref()) else {
        return Ok(plan.source.clone());
    };
    require_word(repository)?;
    let local = Path::new(repository).canonicalize();
    let url = local.map_or(repository.into(), |path| path.to_string_lossy().into_owned());
    Ok(Some(Source::Git { url, revision: GitRevision::Head, subdir }))
}

fn require_word(word: &str) -> Result<(), InputError> {
    if word.is_empty() || word.starts_with('-') || word.contains(char::is_control) {
        return Err(InputError::new(format!("`{word}` is no version, commit or repository"))
            .hint("it can't be empty or start with `-`"));
    }
    Ok(())
}

/// A bare version takes the place of the one in `base`. A package or an image may be named whole.
fn at_version(base: Option<&Source>, version: &str) -> Result<Source, InputError> {
    require_word(version)?;
    let subdir = base.and_then(Source::subdir).map(str::to_owned);
    if let Ok(mut named) = source_of_word(version) {
        if ["pypi", "git"].iter().any(|kind| named.get(kind).is_some()) {
            named["subdir"] = subdir.into();
        }
        return serde_json::from_value(named).map_err(|error| InputError::new(error.to_string()));
    }
    Ok(match base {
        Some(Source::Git { url, .. }) if !version.contains('=') => {
            Source::Git { url: url.clone(), revision: GitRevision::Named(version.into()), subdir }
        }
        _ if version.contains(['=', ':', '/']) => {
            return Err(InputError::new(format!("`{version}` is no bare version"))
                .hint("put its kind before it: `conda:`, `pypi:` or `image:`"));
        }
        Some(Source::Conda(spec)) => {
            let parts: Vec<&str> = spec.split('=').filter(|part| !part.is_empty()).collect();
            // An exact build string belongs to one version.
            let build = parts.get(2).filter(|build| build.contains('*'));
            let build = build.map(|build| format!("={build}")).unwrap_or_default();
            Source::Conda(format!("{}={version}{build}", parts.first().unwrap_or(&"")))
        }
        Some(Source::Pypi { requirement, .. }) => {
            let name = requirement.split("==").next().unwrap_or_default();
            Source::Pypi { requirement: format!("{name}=={version}"), sha256: None, subdir }
        }
        Some(Source::Image(image)) => {
            let image = image.split('@').next().unwrap_or(image);
            let untagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            Source::Image(format!("{}:{version}", untagged.map_or(image, |(name, _)| name)))
        }
        _ => {
            return Err(InputError::new(format!(
                "the variant's source has no version `{version}`"
            ))
            .hint(
                "name a package or an image whole, like conda:llama.cpp=9222, or pass --git URL",
            ));
        }
    })
}

impl History {
    /// With `ends`, the good one and the bad one, only the versions from one to the other.
    pub fn of_versions(
        base: Option<&Source>,
        versions: &[String],
        ends: Option<(&str, &str)>,
    ) -> Result<Self, InputError> {
        let mut seen = HashSet::new();
        if let Some(twice) = versions.iter().find(|version| !seen.insert(*version)) {
            return Err(InputError::new(format!("--versions has `{twice}` twice"))
                .hint("list each once, oldest first"));
        }
        let place = |end: &str| {
            versions.iter().position(|version| version == end).ok_or_else(|| {
                InputError::new(format!("`{end}` is not in --versions"))
                    .hint(suggest(end, versions))
            })
        };
        let (versions, change) = match ends {
            None => (versions, None),
            Some((good, bad)) => match (place(good)?, place(bad)?) {
                (good, bad) if good < bad => (&versions[good..=bad], Some(Change::Came)),
                (good, bad) if bad < good => (&versions[bad..=good], Some(Change::Went)),
                _ => return Err(same_ends()),
            },
        };
        let revision = |name: &String| {
            Ok(Revision { name: name.clone(), title: None, source: at_version(base, name)? })
        };
        let revisions = versions.iter().map(revision).collect::<Result<_, InputError>>()?;
        Ok(Self { revisions, parents: line(versions.len()), change })
    }

    pub async fn of_commits(
        jobs: &JobRunner,
        base: Option<&Source>,
        good: &str,
        bad: &str,
    ) -> Result<Self> {
        let Some(base @ Source::Git { url, subdir, .. }) = base else {
            return Err(InputError::new("--good and --bad are commits, and the source is not git")
                .hint("pass --git URL, or list the releases with --versions A,B,…")
                .into());
        };
        let named = |rev: &str| GitRevision::Named(rev.into());
        let at = |rev: &str| Source::Git {
            url: url.clone(),
            revision: named(rev),
            subdir: subdir.clone(),
        };
        let resolve = async |rev: &str| {
            require_word(rev)?;
            git::resolve_commit(jobs, url, &named(rev)).await.map_err(|error| {
                let is_unknown =
                    error.is::<git::UnknownCommit>() && !jobs.progress.cancel.is_cancelled();
                if is_unknown {
                    InputError::new(format!("{base} has no commit `{rev}`"))
                        .hint("--good and --bad take a commit, a tag or a branch")
                        .into()
                } else {
                    error
                }
            })
        };
        let ((_, good), (repository, bad)) = (resolve(good).await?, resolve(bad).await?);
        if good == bad {
            return Err(same_ends().into());
        }
        let git =
            async |args: &[&str]| jobs.run(&git::command(&repository, args.iter().copied())).await;
        let fork = match git(&["merge-base", &good, &bad]).await {
            Err(error) if !error.is::<Interrupted>() => {
                return Err(InputError::new("--good and --bad share no history")
                    .hint("in a shallow clone, run `git fetch --unshallow`")
                    .into());
            }
            fork => fork?,
        };
        let (change, newest) =
            if fork == bad { (Change::Went, &good) } else { (Change::Came, &bad) };
        if fork != good && fork != bad {
            jobs.progress.note(format!(
                "--good is on another branch, so the good end is their merge base, {fork:.12}"
            ));
        }
        let log = ["log", "--no-show-signature", "--format=%H%x09%P%x09%s"];
        let range = format!("{fork}..{newest}");
        let mut args = [&log[..], &["--topo-order", "--reverse", &range]].concat();
        // A branch that forked before the bug came is good without holding the fix.
        args.extend((change == Change::Went).then_some("--ancestry-path"));
        args.push("--");
        let oldest = git(&[&log[..], &["-1", &fork, "--"]].concat()).await?;
        let later = git(&args).await?;
        if later.lines().count() > MAX_COMMITS {
            return Err(InputError::new(format!("the range has more than {MAX_COMMITS} commits"))
                .hint("narrow it first, with --versions and some tags")
                .into());
        }

        let mut history = Self { revisions: Vec::new(), parents: Vec::new(), change: Some(change) };
        let mut places = HashMap::new();
        for (index, commit) in oldest.lines().chain(later.lines()).enumerate() {
            let mut fields = commit.splitn(3, '\t');
            let [id, parents, title] = [(); 3].map(|()| fields.next().unwrap_or_default());
            history
                .parents
                .push(parents.split(' ').filter_map(|id| places.get(id)).copied().collect());
            history.revisions.push(Revision {
                name: id.into(),
                title: Some(title.into()),
                source: at(id),
            });
            places.insert(id, index);
        }
        Ok(history)
    }
}

fn same_ends() -> InputError {
    InputError::new("--good and --bad are the same revision")
        .hint("name one with the failure, and one without")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_takes_the_place_of_the_sources_own() {
        for (base, version, expected) in [
            (json!({"conda": "llama.cpp=7700"}), "9222", "conda llama.cpp=9222"),
            (json!({"conda": "llama.cpp==7700=cpu*"}), "9222", "conda llama.cpp=9222=cpu*"),
            (json!({"conda": "llama.cpp=7700=cpu_h1"}), "9222", "conda llama.cpp=9222"),
            (json!({"pypi": "vllm==0.1", "sha256": "00"}), "0.2", "pypi vllm==0.2"),
            (json!({"pypi": "vllm==0.1"}), "conda:llama.cpp=1", "conda llama.cpp=1"),
            (json!({"image": "host:5000/vllm:v1@sha256:00"}), "v2", "image host:5000/vllm:v2"),
            (json!({"image": "host:5000/vllm"}), "v2", "image host:5000/vllm:v2"),
            (json!({"image": "vllm:v1"}), "image:other/vllm:v2", "image other/vllm:v2"),
            (json!({"git": "repo", "pr": 7}), "origin/b1", "git repo at origin/b1"),
        ] {
            let source = at_version(Some(&serde_json::from_value(base).unwrap()), version).unwrap();
            let source_sha256 =
                reprolab_core::scenario::syntax::Source::from(source.clone()).sha256;
            assert_eq!((source.to_string().as_str(), source_sha256), (expected, None));
        }
    }
}
