//! Lists what a variant needs from the client's disk.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprolab_core::record::{FILES_DIR, SCENARIO_FILE, ScenarioRecord};
use reprolab_core::scenario::model::parts_of;
use reprolab_core::scenario::{Plan, Source};
use reprolab_core::util::{digest, files};
use reprolab_engine::build::{self, JobRunner, cache};
use reprolab_engine::runtime::lease::Lease;

use super::manifest::FileManifest;
use super::protocol::LocalInputs;

pub fn package(recorded: &ScenarioRecord) -> Result<FileManifest> {
    let files = files::list(&recorded.dir.join(FILES_DIR))?;
    let names = files.iter().map(|name| Path::new(FILES_DIR).join(name));
    FileManifest::of(&recorded.dir, names.chain([SCENARIO_FILE.into()]).collect(), fresh_digest)
}

fn fresh_digest(path: &Path) -> Result<String> {
    Ok(digest::of_file(path)?)
}

#[derive(Default)]
pub struct Packed {
    pub inputs: LocalInputs,
    /// The commit or tree that the source was, if it is sent.
    pub source_digest: Option<String>,
}

pub struct Packer<'a> {
    jobs: &'a JobRunner,
    /// Holds the copies of sources.
    lease: &'a mut Lease,
    /// What `{{ here }}` stood for.
    folders: &'a BTreeSet<PathBuf>,
    /// Each source is copied once, so that edits made during the run reach no variant.
    sources: HashMap<String, (FileManifest, String)>,
    /// Told in notes, once each: a spinner would run on over a prompt of ssh's.
    told: BTreeSet<PathBuf>,
}

impl<'a> Packer<'a> {
    pub fn new(jobs: &'a JobRunner, lease: &'a mut Lease, folders: &'a BTreeSet<PathBuf>) -> Self {
        Self { jobs, lease, folders, sources: HashMap::new(), told: BTreeSet::new() }
    }

    /// A model that doesn't exist here is left for the target to find.
    pub async fn pack(&mut self, plan: &Plan) -> Result<Packed> {
        let (source, source_digest) = match plan.source.as_ref().filter(|from| is_local(from)) {
            Some(source) => Some(self.source(source).await?),
            None => None,
        }
        .unzip();
        let model = plan.model.as_ref().and_then(|model| model.path.as_deref());
        let model = model.filter(|path| path.exists()).map(|path| self.in_place(path));
        let (large_folders, large_files): (Vec<_>, Vec<_>) =
            self.left_out_of_record(plan).into_iter().partition(|path| path.is_dir());
        let large_files =
            large_files.iter().map(|path| self.in_place(path)).collect::<Result<_>>()?;
        let mut models = Vec::new();
        for (name, model) in &plan.models {
            if let Some(path) = model.path.as_deref().filter(|path| path.exists()) {
                models.push((name.clone(), self.in_place(path)?));
            }
        }
        let inputs =
            LocalInputs { source, model: model.transpose()?, models, large_files, large_folders };
        Ok(Packed { inputs, source_digest })
    }

    async fn source(&mut self, source: &Source) -> Result<(FileManifest, String)> {
        let key = digest::of_json(source);
        if let Some(known) = self.sources.get(&key) {
            return Ok(known.clone());
        }
        self.jobs.progress.note(format!("reading {source}"));
        let (tree, copy) =
            (build::source::identify(self.jobs, source).await?, self.lease.folder()?.join("tree"));
        build::source::copy_tree(self.jobs, source, &tree, &copy).await?;
        let (links, names): (Vec<_>, Vec<_>) =
            files::list(&copy)?.into_iter().partition(|name| copy.join(name).is_symlink());
        let mut manifest = FileManifest::of(&copy, names, fresh_digest)?;
        for name in links {
            manifest.links.push((name.clone(), fs::read_link(copy.join(name))?));
        }
        Ok(self.sources.entry(key).or_insert((manifest, tree.digest)).clone())
    }

    /// A file or folder that is too large to copy first.
    fn in_place(&mut self, path: &Path) -> Result<FileManifest> {
        if self.told.insert(path.to_owned()) {
            self.jobs.progress.note(format!("reading {}", path.display()));
        }
        if path.is_dir() {
            let mut names = files::list(path)?;
            names.retain(|name| path.join(name).is_file());
            return FileManifest::of(path, names, cache::remembered_digest);
        }
        let (root, name) = path.parent().zip(path.file_name()).context("the path names no file")?;
        let manifest = FileManifest::of(
            root,
            parts_of(&name.to_string_lossy()).into_iter().map(PathBuf::from).collect(),
            cache::remembered_digest,
        )?;
        Ok(FileManifest { named: Some(name.into()), ..manifest })
    }

    /// In a packed plan, these are the only paths that still lead to the user's folders.
    fn left_out_of_record(&self, plan: &Plan) -> BTreeSet<PathBuf> {
        let mut plan = plan.clone();
        plan.folders = self.folders.iter().cloned().collect();
        let convert =
            Vec::from_iter(plan.model.iter().chain(plan.models.values()).map(|it| &it.convert));
        let building = (&plan.lab.build, &plan.lab.tools, &plan.tools, &plan.patches, convert);
        plan.paths_named_in(&(building, plan.as_run())).into_iter().collect()
    }
}

fn is_local(source: &Source) -> bool {
    match source {
        Source::Path { path, .. } => path.is_dir(),
        Source::Git { url, .. } => Path::new(url).is_dir(),
        _ => false,
    }
}
