//! `reprolab new`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Outcome, output};
use crate::error::InputError;
use crate::import::{Draft, ImportOptions, Paste, STARTER};
use crate::scenario::{self};
use crate::util::files;
use crate::util::text::{printable, shell_line};

#[derive(clap::Args)]
pub struct Args {
    /// A .yaml file, or a folder for scenario.yaml
    #[arg(value_name = "PATH", default_value = "scenario.yaml")]
    path: PathBuf,
    /// curl commands: the text, a file that holds it, or - for stdin. Nothing in it is run
    #[arg(long, value_name = "TEXT")]
    from_curl: Option<String>,
    /// A request log with one JSON object on each line, or - for stdin
    #[arg(long, value_name = "FILE", conflicts_with = "from_curl")]
    from_jsonl: Option<PathBuf>,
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
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    fn file(&self) -> PathBuf {
        if crate::util::files::is_yaml(&self.path) {
            self.path.clone()
        } else {
            self.path.join("scenario.yaml")
        }
    }

    fn draft(self, folder: &Path) -> Result<Draft, InputError> {
        let given = [
            &self.from_curl, &self.server, &self.source, &self.model, &self.lab,
            &self.fails_with_log,
        ];
        if given.iter().all(|flag| flag.is_none())
            && self.from_jsonl.is_none()
            && self.fails.is_empty()
        {
            return Ok(Draft { yaml: STARTER.into(), ..Draft::default() });
        }
        let paste = |flag, value: Option<String>| {
            value.map(|value| Paste::of_flag(flag, &value)).transpose()
        };
        let options = ImportOptions {
            curl: paste("--from-curl", self.from_curl)?,
            jsonl: self.from_jsonl.as_deref().map(Paste::read).transpose()?,
            server: paste("--server", self.server)?,
            lab: self.lab,
            source: self.source,
            model: self.model,
            fails: self.fails,
            fails_with_log: self.fails_with_log,
        };
        Draft::new(&options, folder.to_owned())
    }
}

pub fn main(args: Args) -> Outcome {
    let (file, force, named) = (args.file(), args.force, args.path.display().to_string());
    if !force && file.symlink_metadata().is_ok() {
        return Err(InputError::new(format!("{} exists already", file.display()))
            .hint("choose another path, or replace it with --force")
            .into());
    }
    let absolute = std::path::absolute(&file)?;
    let draft = args.draft(absolute.parent().unwrap_or(&absolute))?;
    let mut made = Vec::new();
    if let Err(error) = save(&draft, &absolute, force, &mut made) {
        for path in made.iter().rev() {
            fs::remove_file(path).or_else(|_| fs::remove_dir(path)).ok();
        }
        return Err(error);
    }
    draft.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    let exports: String = draft.secrets.iter().map(|name| format!("  export {name}=…\n")).collect();
    output::print(&printable(&format!(
        "wrote {}; next:\n{exports}  reprolab run {}\n",
        file.display(),
        shell_line(&[named])
    )));
    Ok(0)
}

/// The file gets its name only once it has proved to be a valid scenario. All else that is made on
/// the way is added to `made`.
fn save(draft: &Draft, file: &Path, force: bool, made: &mut Vec<PathBuf>) -> anyhow::Result<()> {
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
    scenario::load(trial.path(), &[]).map_err(|mut error| {
        // A place in a file that is never written would only mislead.
        error.place.take_if(|place| place.file.path.file_name() == trial.path().file_name());
        error
    })?;
    let saved = if force { trial.persist(file) } else { trial.persist_noclobber(file) };
    saved.map(drop).map_err(|failure| failure.error).with_context(unwritable)
}
