//! Results go to stdout, and all else to stderr. A reader that has gone away is no error.

use std::io::Write;

use console::style;
use serde::Serialize;

use crate::judge::Verdicts;
use crate::report::terminal;
use crate::util::text::printable;

pub fn print(text: &str) {
    std::io::stdout().write_all(text.as_bytes()).ok();
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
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

pub fn verdicts(verdicts: &Verdicts, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return json(verdicts);
    }
    print(&terminal::render(verdicts));
    Ok(())
}
