//! A diff for the terminal.

use console::{Style, style};
use reprolab_core::util::text::{plural, printable};

use super::logs::{Line, Listed};
use super::{Change, Diff, LogDiff, Marked, Pair};
use crate::report::terminal::paint;

/// Values up to this long share a line.
const SHORT_CHARS: usize = 70;

impl Diff {
    pub fn render(&self) -> String {
        let mut lines = Vec::new();
        if self.before != self.after {
            lines.push(format!("before: {}", one_line(&self.before.to_string_lossy())));
            lines.push(format!("after:  {}", one_line(&self.after.to_string_lossy())));
        }
        for pair in &self.pairs {
            lines.push(String::new());
            lines.extend(pair_lines(pair, self.limit));
        }
        for (side, names) in [("before", &self.only_before), ("after", &self.only_after)] {
            if !names.is_empty() {
                lines.push(format!("\nonly {side}: {}", one_line(&names.join(", "))));
            }
        }
        lines.join("\n").trim_start().to_owned() + "\n"
    }
}

/// A line break in a value must not pass for a line of the diff.
fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

fn pair_lines(pair: &Pair, limit: usize) -> Vec<String> {
    let (old, new) = (&pair.before, &pair.after);
    let name = |old: &String, new: &String| match old == new {
        true => one_line(old),
        false => one_line(&format!("{old} → {new}")),
    };
    let title =
        format!("{} / {}", name(&old.scenario, &new.scenario), name(&old.variant, &new.variant));
    let verdict = match old.verdict == new.verdict {
        true => format!("{} in both", paint(new.verdict)),
        false => format!("{} → {}", paint(old.verdict), paint(new.verdict)),
    };
    let mut lines = vec![format!("{}: {verdict}", style(title).bold())];
    let caveats = pair.caveats.iter();
    lines.extend(caveats.map(|text| format!("  {} {}", style("note:").yellow(), one_line(text))));

    for (name, changes) in pair.sections().into_iter().filter(|(_, changes)| !changes.is_empty()) {
        lines.push(heading(name, ""));
        lines.extend(changes.iter().take(limit).flat_map(|change| change_lines(change, 4)));
        lines.extend(more(changes.len().saturating_sub(limit)));
    }
    if !pair.replies.differing.is_empty() {
        lines.push(heading("replies", ""));
    }
    for request in &pair.replies.differing {
        lines.push(format!("    {}: {}", one_line(&request.name), request.summary()));
        lines.extend(request.examples.iter().flat_map(|change| change_lines(change, 6)));
    }
    lines.extend(more(pair.replies.omitted));
    lines.extend(log_lines(&pair.log));
    let alike = pair.alike();
    if !alike.is_empty() {
        lines.push(format!("  {}", style(format!("alike: {}", alike.join(", "))).dim()));
    }
    lines
}

fn heading(name: &str, remark: &str) -> String {
    format!("  {}{}", style(name).bold(), style(remark).dim())
}

fn more(omitted: usize) -> Option<String> {
    (omitted > 0).then(|| format!("    {}", style(format!("… and {omitted} more")).dim()))
}

fn change_lines(change: &Change, indent: usize) -> Vec<String> {
    let paint = |pieces: Option<Vec<Marked>>, colour: Style| {
        let piece = |piece: &Marked| {
            let look =
                if piece.differs { colour.clone().bold().underlined() } else { colour.clone() };
            look.apply_to(one_line(&piece.text)).to_string()
        };
        pieces.map(|pieces| pieces.iter().map(piece).collect::<String>())
    };
    let [old, new] = change.marked();
    let name = format!("{:indent$}{}", "", one_line(&change.name));
    let length: usize = change.before.iter().chain(&change.after).map(String::len).sum();
    match (paint(old, Style::new().red()), paint(new, Style::new().green())) {
        (Some(old), Some(new)) if length > SHORT_CHARS => {
            vec![name, format!("{:indent$}  - {old}", ""), format!("{:indent$}  + {new}", "")]
        }
        (old, new) => {
            let [old, new] = [old, new].map(|value| value.unwrap_or_else(|| "(none)".into()));
            vec![format!("{name}: {old} → {new}")]
        }
    }
}

fn log_lines(log: &LogDiff) -> Vec<String> {
    let mut lines = Vec::new();
    let mut kinds = |name: &str, of: u64, sign: char, colour: Style, listed: &Listed<Line>| {
        if listed.total() > 0 {
            let remark =
                format!(": {} among {}", plural(listed.total(), "kind"), plural(of, "line"));
            lines.push(heading(name, &remark));
        }
        for line in &listed.shown {
            let look = if line.alarming { colour.clone().bold() } else { colour.clone() };
            let count = if line.count > 1 { format!("  ×{}", line.count) } else { String::new() };
            lines.push(format!(
                "    {} {}{}",
                style(format!("{:>6}", line.line)).dim(),
                look.apply_to(format!("{sign} {}", one_line(&line.text))),
                style(count).dim()
            ));
        }
        lines.extend(more(listed.omitted));
    };
    kinds("log, new", log.lines[1], '+', Style::new().green(), &log.new);
    kinds("log, gone", log.lines[0], '-', Style::new().red(), &log.gone);
    if log.changed.total() > 0 {
        lines.push(heading("log, other numbers", ""));
    }
    lines.extend(log.changed.shown.iter().flat_map(|change| change_lines(change, 4)));
    lines.extend(more(log.changed.omitted));
    if log.repeated.total() > 0 {
        lines.push(heading("log, other counts", ""));
    }
    for kind in &log.repeated.shown {
        lines.push(format!(
            "    ×{} → ×{}  {}",
            kind.counts[0],
            kind.counts[1],
            one_line(&kind.text)
        ));
    }
    lines.extend(more(log.repeated.omitted));
    lines
}
