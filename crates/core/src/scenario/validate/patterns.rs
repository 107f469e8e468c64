//! Rules for regexes: each must compile, and be able to match.

use regex::Regex;
use regex_syntax::hir::{Hir, HirKind, Look};

use super::{Checked, require};
use crate::error::InputError;
use crate::scenario::yaml::Node;
use crate::scenario::{Values, template};

pub fn regex(pattern: &str, node: &Node) -> Result<Regex, InputError> {
    let stand_ins =
        template::RUN_NAMES.iter().fold(Values::default(), |values, name| values.with(name, "0"));
    let regex =
        Regex::new(&stand_ins.fill(&crate::scenario::template::escape_secrets_in_regex(pattern)))
            .map_err(|error| {
            let reason =
                error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            node.error(format!("invalid regex: {reason}"))
                .hint("put `\\` before a literal ( [ { . * + or ?, inside single quotes")
        })?;
    require(
        !pattern.contains('\x08') || pattern == "\x08",
        node,
        "the regex has a backspace, so it can't match",
        "in double quotes, YAML reads \\b so; use single quotes",
    )?;
    require(
        can_match(&regex, true),
        node,
        "the regex can never match",
        "^ and $ stand only at the ends; put `\\` before a literal one, or begin with (?m)",
    )?;
    Ok(regex)
}

pub fn require_one_line(regex: &Regex, node: &Node) -> Checked {
    require(
        can_match(regex, false),
        node,
        "the regex needs a line end, and a log is searched line by line",
        "a block that starts with `|` ends in one; write `|-`, or one line in single quotes",
    )
}

fn can_match(regex: &Regex, has_newlines: bool) -> bool {
    regex_syntax::parse(regex.as_str()).map_or(true, |hir| is_possible(&hir, has_newlines))
}

fn is_possible(hir: &Hir, has_newlines: bool) -> bool {
    let possible = |part: &Hir| is_possible(part, has_newlines);
    match hir.kind() {
        HirKind::Literal(literal) => has_newlines || !literal.0.contains(&b'\n'),
        HirKind::Class(class) => !class.is_empty(),
        HirKind::Repetition(repetition) => repetition.min == 0 || possible(&repetition.sub),
        HirKind::Capture(capture) => possible(&capture.sub),
        HirKind::Alternation(branches) => branches.iter().any(possible),
        HirKind::Concat(parts) => parts.iter().all(possible) && !has_inner_anchor(parts),
        HirKind::Empty | HirKind::Look(_) => true,
    }
}

fn has_inner_anchor(parts: &[Hir]) -> bool {
    let take_text = |parts: &[Hir]| parts.iter().any(|it| it.properties().minimum_len() > Some(0));
    parts.iter().enumerate().any(|(at, part)| match part.kind() {
        HirKind::Look(Look::Start) => take_text(&parts[..at]),
        HirKind::Look(Look::End) => take_text(&parts[at..]),
        _ => false,
    })
}
