//! Results go to stdout, and all else to stderr. A reader that has gone away is no error.
//! Secrets are scrubbed from all of it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use console::style;
use reprolab_core::judge::Verdicts;
use reprolab_core::record::{Record, Secrets};
use reprolab_core::util::files;
use reprolab_core::util::text::printable;
use reprolab_evidence::report::{junit, terminal};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::unwritten;

pub fn print(text: &str) {
    std::io::stdout().write_all(&Secrets::known().scrub(text.as_bytes())).ok();
}

pub fn json(value: &impl Serialize) -> Result<()> {
    let secrets = Secrets::known();
    let text = match secrets.is_empty() {
        true => serde_json::to_string_pretty(value)?,
        false => serde_json::to_string_pretty(&secrets.scrubbed(value)?)?,
    };
    std::io::stdout().write_all((text + "\n").as_bytes()).ok();
    Ok(())
}

/// Text as a terminal may show it.
pub fn shown(text: &str) -> String {
    printable(&Secrets::known().scrub_text(text))
}

pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{}", shown(text)).ok();
}

pub fn error(text: &str) {
    let label = style("error:").red().bold().for_stderr();
    writeln!(std::io::stderr(), "{label} {}", shown(text)).ok();
}

/// Says which variables stand for the keys that were written out.
pub fn note_written_keys() {
    let secrets = Secrets::known().written();
    for name in secrets.values().keys().filter(|name| std::env::var_os(name).is_none()) {
        note(&format!(
            "note: a key that was written out is stored as {}. To resume, or to run a scenario \
             that reprolab wrote: export {name}=…",
            Secrets::placeholder(name)
        ));
    }
}

/// Takes one whole event at a time.
struct TracingLines;

impl Write for TracingLines {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(&Secrets::known().scrub(event)).map(|()| event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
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
    let lines = tracing_subscriber::fmt::layer().with_writer(|| TracingLines);
    // A target matches by its start, so this takes in `reprolab_core` and the other crates.
    let own = Targets::new().with_target("reprolab", level);
    tracing_subscriber::registry().with(lines).with(own).init();
}

pub fn write_junit(file: &Path, record: &Record, verdicts: &Verdicts) {
    write_report(file, junit::render(record, verdicts));
}

/// For a file beside a result. If it can't be written, the result stands.
pub fn write_report(file: &Path, text: Result<String>) {
    unwritten::note(text.and_then(|text| write_file(file, Secrets::known().scrub_text(&text))));
}

fn is_device(file: &Path) -> bool {
    file.starts_with("/dev/fd")
        || file.parent() == Some(Path::new("/dev"))
        || file.metadata().is_ok_and(|it| !it.is_file())
}

/// Parses a flag that names a file to write, and tries the place before any work starts.
pub fn writable(text: &str) -> Result<PathBuf, String> {
    let file = Path::new(text);
    if file.is_dir() || text.ends_with('/') {
        return Err("it is a folder; name a file".into());
    } else if text == "-" || is_device(file) {
        return Ok(file.into());
    }
    let attempt = || {
        let target = file.canonicalize().or_else(|_| std::path::absolute(file))?;
        let mut folders = target.ancestors().skip(1);
        let nearest = folders.find(|it| it.symlink_metadata().is_ok()).unwrap_or(&target);
        tempfile::tempfile_in(nearest)?;
        // This tells of a name that is too long, for example.
        target.metadata().map(drop).or_else(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    };
    attempt().map_err(|error| format!("can't write {text}: {error}; name another place"))?;
    Ok(file.into())
}

/// The same for what is no scenario. `--junit a.yaml b.yaml` has lost the flag's own value.
pub fn writable_report(text: &str) -> Result<PathBuf, String> {
    match files::is_yaml(text) && Path::new(text).exists() {
        true => Err("that would replace a YAML file; name another file".into()),
        false => writable(text),
    }
}

/// A write that fails leaves the old file whole. A pipe or a device is written in place.
pub fn write_file(file: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        if is_device(file) {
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

/// What a hunt or a comparison ran, as lines for the terminal.
pub fn conditions(conditions: &crate::search::Conditions) -> String {
    let line = |(label, text): (String, String)| {
        let text = reprolab_core::util::text::clip(&shown(&text), 200);
        format!("{}\n", console::style(format!("{label:9}  {text}")).dim())
    };
    conditions.lines(1).into_iter().map(line).collect()
}

/// Where the first few failures that were not confirmed are recorded.
pub fn unconfirmed_records(all: &[crate::search::Unconfirmed]) -> String {
    let mut out = String::new();
    for record in all.iter().filter_map(|it| it.record.as_ref()).take(3) {
        let path = reprolab_core::util::text::printable(&record.to_string_lossy());
        out += &format!("record of a failure that was not confirmed: {path}\n");
    }
    out
}

pub fn changed_lines(changed: Option<&reprolab_search::ChangedLines>) -> String {
    const MOST_SHOWN: usize = 8;
    let Some(reprolab_search::ChangedLines { count, not_reached }) = changed else {
        return String::new();
    };
    let mut line = format!("changed lines: {} of {} ran", count.reached, count.total);
    if !not_reached.is_empty() {
        let more = if not_reached.len() > MOST_SHOWN { ", …" } else { "" };
        line +=
            &format!("; not {}{more}", not_reached[..not_reached.len().min(MOST_SHOWN)].join(", "));
    }
    printable(&line) + "\n"
}

pub fn severity(severity: reprolab_search::Severity) -> String {
    use reprolab_search::Severity::{Critical, High, Low, Medium};
    let word = console::style(severity);
    match severity {
        Critical => word.red().bold(),
        High => word.red(),
        Medium => word.yellow(),
        Low => word,
    }
    .to_string()
}
