//! `--resume` of a hunt or a comparison: the command line that it began with is read again.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use reprolab_core::error::InputError;
use reprolab_core::record::Secrets;
use reprolab_core::scenario::template::{WRITTEN, secrets_in};
use reprolab_core::util::text::shell_line;

use super::{Cli, Command};
use crate::search::folder::Header;

/// Any other command comes back as it is.
pub(super) fn as_it_began(command: Command) -> Result<Command> {
    let (name, resume, json) = match &command {
        Command::Hunt(args) => ("hunt", &args.searching.resume, args.json),
        Command::Compare(args) => ("compare", &args.searching.resume, args.json),
        _ => return Ok(command),
    };
    let Some(folder) = resume else { return Ok(command) };
    let header = Header::read(folder)?;
    let is_free = |word: &str| {
        ["--json", "--verbose", "-v", "-vv"].contains(&word)
            || word.starts_with("--resume")
            || Path::new(word) == folder
    };
    let written = secrets_in(&header.command).into_iter().filter(|it| it.starts_with(WRITTEN));
    let keys = Secrets::from_environment(written)?;
    let began = Vec::from_iter(header.command.iter().map(|word| keys.restore(word)));
    let mut given = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    if let Some(word) =
        given
            .find(|word| !is_free(word) && !began.contains(word))
            .or((header.kind.name() != name).then(|| name.into()))
    {
        return Err(InputError::new(format!(
            "the search began without `{word}`, as: {}",
            shell_line(&header.command)
        ))
        .hint("leave it out: --resume keeps the flags that the search began with")
        .into());
    }
    // Its paths are relative to the folder that it began in.
    let folder = if std::env::current_dir()? == header.directory {
        folder.clone()
    } else {
        folder.canonicalize()?
    };
    std::env::set_current_dir(&header.directory).with_context(|| {
        format!("can't go on in {}, where the search began", header.directory.display())
    })?;
    let mut command = Cli::try_parse_from(&began)?.command;
    match &mut command {
        Command::Hunt(args) => (args.searching.resume, args.json) = (Some(folder), json),
        Command::Compare(args) => (args.searching.resume, args.json) = (Some(folder), json),
        _ => anyhow::bail!("{} holds no hunt or comparison", folder.display()),
    }
    Ok(command)
}
