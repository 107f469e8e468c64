//! Markdown for a CI summary or a comment on a pull request.

use reprolab_core::judge::{VariantResult, Verdicts};
use reprolab_core::util::text::{clip, plural, printable};

use super::summary;

/// A comment on GitHub holds 65,536 characters.
const MAX_BYTES: usize = 60_000;
const MAX_TABLE_BYTES: usize = MAX_BYTES / 2;
const MAX_EXPLANATION_CHARS: usize = 6000;

pub fn render(verdicts: &Verdicts) -> String {
    let mut by_urgency: Vec<&VariantResult> = verdicts.results.iter().collect();
    by_urgency.sort_by_key(|result| summary::urgency(result));

    let mut out = format!("## reprolab: {}\n\n", summary::headline(verdicts));
    out += "| | scenario | variant | verdict | hits/trials (95%) | failed |\n";
    out += "|---|---|---|---|---|---|\n";
    let mut rows: Vec<String> = verdicts.results.iter().map(row).collect();
    if out.len() + rows.iter().map(String::len).sum::<usize>() > MAX_TABLE_BYTES {
        rows = by_urgency.iter().copied().map(row).collect();
    }
    append_within(&mut out, MAX_TABLE_BYTES, rows.into_iter(), "more variant");
    append_within(&mut out, MAX_BYTES, by_urgency.into_iter().filter_map(section), "more section");
    out
}

fn append_within(out: &mut String, limit: usize, parts: impl Iterator<Item = String>, noun: &str) {
    let mut omitted = 0;
    for part in parts {
        if omitted == 0 && out.len() + part.len() <= limit {
            *out += &part;
        } else {
            omitted += 1;
        }
    }
    if omitted > 0 {
        *out += &format!("\n… and {}, left out for length.\n", plural(omitted, noun));
    }
}

fn row(result: &VariantResult) -> String {
    let mark = match result.verdict.exit_code(false) {
        0 => "✅",
        4 => "⚠️",
        _ => "❌",
    };
    let mut failed: Vec<_> = result.failed.iter().take(5).map(|check| code(&check.check)).collect();
    if result.failed.len() > failed.len() {
        failed.push("…".into());
    }
    format!(
        "| {mark} | {} | {} | **{}** | {} | {} |\n",
        code(&result.scenario),
        code(&result.variant),
        result.verdict,
        summary::rate(result),
        failed.join(", ")
    )
}

fn section(result: &VariantResult) -> Option<String> {
    let text = clip(&summary::explanation(result), MAX_EXPLANATION_CHARS);
    let title = format!("{} / {}", code(&result.scenario), code(&result.variant));
    (!text.is_empty()).then(|| format!("\n### {title}: {}\n{}", result.verdict, fenced(&text)))
}

/// A block of plain text, after an empty line.
pub fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("\n{fence}text\n{}\n{fence}\n", printable(text))
}

/// As code, in which GitHub makes no links, mentions or emoji.
pub fn code(name: &str) -> String {
    let name = printable(&clip(name, 160)).replace('\n', "\\n");
    if !name.is_empty() && !name.contains(['`', '|', '\\']) {
        return format!("`{name}`");
    }
    // Parsers disagree on how these are escaped in a table's code span; all of them read entities.
    let escape = |c: char| match c.is_ascii_punctuation() {
        true => format!("&#{};", u32::from(c)),
        false => c.into(),
    };
    format!("<code>{}</code>", name.chars().map(escape).collect::<String>())
}
