//! Results go to stdout, and all else to stderr. A reader that has gone away is no error.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use console::style;
use reprolab_core::judge::Verdicts;
use reprolab_core::record::Record;
use reprolab_core::util::files;
use reprolab_core::util::text::printable;
use reprolab_evidence::report::{junit, terminal};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn print(text: &str) {
    std::io::stdout().write_all(text.as_bytes()).ok();
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"));
    Ok(())
}

pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{}", printable(text)).ok();
}

pub fn error(text: &str) {
    writeln!(
        std::io::stderr(),
        "{} {}",
        style("error:").red().bold().for_stderr(),
        printable(text)
    )
    .ok();
}

pub fn verdicts(verdicts: &Verdicts, as_json: bool) -> Result<()> {
    if as_json {
        return json(verdicts);
    }
    print(&terminal::render(verdicts));
    Ok(())
}

/// Only the tool's own events are shown: those of its libraries could hold a key.
pub fn start_tracing(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    // A target matches by its start, so this takes in `reprolab_core` and the other crates.
    let own = Targets::new().with_target("reprolab", level);
    tracing_subscriber::registry().with(lines).with(own).init();
}

pub fn write_junit(file: &Path, record: &Record, verdicts: &Verdicts) -> Result<()> {
    write_file(file, &junit::render(record, verdicts)?)
}

/// A write that fails leaves the old file whole. A pipe or a device is written in place.
pub fn write_file(file: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        if file.starts_with("/dev/fd")
            || file.parent() == Some(Path::new("/dev"))
            || file.metadata().is_ok_and(|it| !it.is_file())
        {
            return std::fs::write(file, &content);
        }
        // Through a link, and with the old file's permissions.
        let target = file.canonicalize().or_else(|_| std::path::absolute(file))?;
        let before = target.metadata();
        target.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        files::write_atomically(&target, content.as_ref())?;
        before.map_or(Ok(()), |before| std::fs::set_permissions(&target, before.permissions()))
    };
    write().with_context(|| format!("can't write {}", file.display()))
}
