//! `reprolab new`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use reprolab_core::error::InputError;
use reprolab_core::scenario::{self};
use reprolab_core::util::files;
use reprolab_core::util::text::{printable, shell_line};
use reprolab_import::{Draft, ImportOptions, Paste};

use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// A .yaml file, or a folder for scenario.yaml
    #[arg(value_name = "PATH", default_value = "scenario.yaml")]
    path: PathBuf,
    /// A whole issue or any part of one, or - for stdin. Nothing in it is run
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from_curl", "from_jsonl"])]
    from: Option<String>,
    /// curl commands: the text, a file that holds it, or - for stdin. Nothing in it is run
    #[arg(long, value_name = "TEXT")]
    from_curl: Option<String>,
    /// A request log with one JSON object on each line, or - for stdin
    #[arg(long, value_name = "FILE", conflicts_with = "from_curl")]
    from_jsonl: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineFlags,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

/// What a written scenario runs on, and expects.
#[derive(clap::Args, Default, PartialEq)]
pub struct EngineFlags {
    /// The `llama-server …` or `vllm serve …` command: the text, a file, or - for stdin
    #[arg(long, value_name = "TEXT")]
    server: Option<String>,
    /// The engine that fails: conda:NAME=VERSION, git:URL#REV, git:URL#pr=N, path:DIR,
    /// pypi:NAME==VERSION or image:REF [default: the lab's]
    #[arg(long, value_name = "KIND:WHAT")]
    source: Option<String>,
    /// In place of the server's model: a shipped one, a path, a URL or hf:OWNER/REPO[/FILE]
    #[arg(long)]
    model: Option<String>,
    /// A lab's name or file [default: the CPU lab of the server]
    #[arg(long)]
    lab: Option<String>,
    /// A check that the bug fails, and a regex for its evidence, like survives=SIGSEGV (repeatable)
    #[arg(long, value_name = "CHECK[=REGEX]")]
    fails: Vec<String>,
    /// The bug writes a log line that matches this
    #[arg(long, value_name = "REGEX")]
    fails_with_log: Option<String>,
}

impl EngineFlags {
    pub fn options(self) -> Result<ImportOptions, InputError> {
        let Self { server, source, model, lab, fails, fails_with_log } = self;
        let server = server.map(|value| Paste::of_flag("--server", &value)).transpose()?;
        Ok(ImportOptions {
            server,
            lab,
            source,
            model,
            fails,
            fails_with_log,
            ..ImportOptions::default()
        })
    }
}

impl Args {
    fn draft(self, folder: &Path) -> Result<Draft, InputError> {
        let has_paste =
            self.from.is_some() || self.from_curl.is_some() || self.from_jsonl.is_some();
        if !has_paste && self.engine == EngineFlags::default() {
            return Ok(Draft::starter());
        }
        let paste = |flag, value: Option<String>| {
            value.map(|value| Paste::of_flag(flag, &value)).transpose()
        };
        let options = ImportOptions {
            report: paste("--from", self.from)?,
            curl: paste("--from-curl", self.from_curl)?,
            jsonl: self.from_jsonl.as_deref().map(Paste::of_log).transpose()?,
            ..self.engine.options()?
        };
        Draft::new(&options, folder.to_owned())
    }
}

pub fn main(args: Args) -> Outcome {
    let target = Target::new(&args.path, args.force)?;
    target.write(&args.draft(&target.folder)?)
}

/// Where a scenario is to be written.
pub struct Target {
    named: PathBuf,
    pub file: PathBuf,
    /// Absolute.
    pub folder: PathBuf,
    force: bool,
}

impl Target {
    /// `path` is a .yaml file, or a folder for scenario.yaml.
    pub fn new(path: &Path, force: bool) -> anyhow::Result<Self> {
        let file = if files::is_yaml(path) { path.to_owned() } else { path.join("scenario.yaml") };
        if !force && file.symlink_metadata().is_ok() {
            return Err(InputError::new(format!("{} exists already", file.display()))
                .hint("choose another path, or replace it with --force")
                .into());
        }
        let absolute = std::path::absolute(&file)?;
        let folder = absolute.parent().unwrap_or(&absolute).to_owned();
        Ok(Self { named: path.into(), file, folder, force })
    }

    /// Whether something that may not be replaced has the file's name.
    pub fn is_taken(&self) -> bool {
        self.file.symlink_metadata().is_ok_and(|it| !self.force || it.is_dir())
    }

    /// Fails as `write` would, and leaves nothing.
    pub fn try_with(&self, draft: &Draft) -> anyhow::Result<()> {
        self.save(draft, None)
    }

    fn save(&self, draft: &Draft, force: Option<bool>) -> anyhow::Result<()> {
        let mut made = Vec::new();
        let saved = save(draft, &std::path::absolute(&self.file)?, force, &mut made);
        for path in made.iter().rev().filter(|_| saved.is_err() || force.is_none()) {
            fs::remove_file(path).or_else(|_| fs::remove_dir(path)).ok();
        }
        saved
    }

    pub fn write(&self, draft: &Draft) -> Outcome {
        self.save(draft, Some(self.force))?;
        draft.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
        let exports: String =
            draft.secrets.iter().map(|name| format!("  export {name}=…\n")).collect();
        let blanks: String =
            draft.blanks.iter().map(|it| format!(" --set {}=…", it.name)).collect();
        output::print(&printable(&format!(
            "wrote {}; next:\n{exports}  reprolab run {}{blanks}\n",
            self.file.display(),
            shell_line(&[self.named.display().to_string()])
        )));
        Ok(0)
    }
}

/// The file gets its name only once it has proved to be a valid scenario. All else that is made on
/// the way is added to `made`. With no `force`, it is only proved.
fn save(
    draft: &Draft,
    file: &Path,
    force: Option<bool>,
    made: &mut Vec<PathBuf>,
) -> anyhow::Result<()> {
    let folder = file.parent().unwrap_or(file);
    let unwritable = || format!("can't write {}", file.display());
    let mut prepare = |path: &Path| {
        let missing: Vec<_> = path.ancestors().take_while(|path| !path.exists()).collect();
        made.extend(missing.into_iter().rev().filter(|path| *path != file).map(Path::to_owned));
        fs::create_dir_all(path.parent().unwrap_or(path)).with_context(unwritable)
    };
    prepare(file)?;
    for (name, bytes) in &draft.files {
        prepare(&folder.join(name))?;
        files::write_atomically(&folder.join(name), bytes).with_context(unwritable)?;
    }
    let mut trial = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .with_context(unwritable)?;
    trial.write_all(draft.yaml.as_bytes()).with_context(unwritable)?;
    scenario::load(trial.path(), &draft.blanks).map_err(|mut error| {
        // A place in a file that is never written would only mislead.
        error.place.take_if(|place| place.file.path.file_name() == trial.path().file_name());
        error
    })?;
    let Some(force) = force else { return Ok(()) };
    let saved = if force { trial.persist(file) } else { trial.persist_noclobber(file) };
    saved.map(drop).map_err(|failure| failure.error).with_context(unwritable)
}
