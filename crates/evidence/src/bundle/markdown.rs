//! Puts text into Markdown so that it stays text.

use reprolab_core::util::text::{clip, printable};

fn ticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

/// A code span on one line.
pub fn span(text: &str, limit: usize) -> String {
    let text = clip(printable(text).replace(['\n', '\t'], " ").trim(), limit);
    let ticks = ticks(&text, 1);
    match ticks.len() {
        _ if text.is_empty() => String::new(),
        1 => format!("`{text}`"),
        _ => format!("{ticks} {text} {ticks}"),
    }
}

/// A code span for a table.
pub fn cell(text: &str, limit: usize) -> String {
    // Renderers disagree on escaped bars, so one that looks alike stands in.
    span(&text.replace('|', "¦"), limit)
}

pub fn block(language: &str, text: &str, limit: usize) -> String {
    let text = clip(printable(text).trim_end(), limit);
    let fence = ticks(&text, 3);
    format!("{fence}{language}\n{text}\n{fence}")
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn text_cannot_close_its_own_quotes() {
        assert_eq!(span("a `b`\n# c", 99), "`` a `b` # c ``");
        assert_eq!(cell("a | b", 99), "`a ¦ b`");
        assert_eq!(block("text", "````\n<b>\x1b", 99), "`````text\n````\n<b>\\u{1b}\n`````");
    }
}
