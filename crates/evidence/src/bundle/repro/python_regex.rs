//! Spells a regex so that Python reads it as Rust does. The two differ in classes, anchors and flags.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

/// None for what has no exact match in Python, such as a word boundary.
pub fn translate(pattern: &str) -> Option<String> {
    spell(&regex_syntax::parse(pattern).ok()?)
}

fn spell(part: &Hir) -> Option<String> {
    let each = |parts: &[Hir]| parts.iter().map(spell).collect::<Option<Vec<_>>>();
    Some(match part.kind() {
        HirKind::Empty => String::new(),
        HirKind::Literal(text) => std::str::from_utf8(&text.0).ok()?.chars().map(letter).collect(),
        HirKind::Class(Class::Unicode(class)) if !class.ranges().is_empty() => {
            let range = |it: &regex_syntax::hir::ClassUnicodeRange| {
                letter(it.start()) + "-" + &letter(it.end())
            };
            format!("[{}]", class.iter().map(range).collect::<String>())
        }
        HirKind::Look(Look::Start) => r"\A".into(),
        HirKind::Look(Look::End) => r"\Z".into(),
        HirKind::Class(_) | HirKind::Look(_) => return None,
        HirKind::Repetition(times) => {
            let most = times.max.map(|most| most.to_string()).unwrap_or_default();
            format!("(?:{}){{{},{most}}}", spell(&times.sub)?, times.min)
        }
        HirKind::Capture(group) => spell(&group.sub)?,
        HirKind::Concat(parts) => each(parts)?.concat(),
        HirKind::Alternation(parts) => format!("(?:{})", each(parts)?.join("|")),
    })
}

fn letter(c: char) -> String {
    if c.is_ascii_alphanumeric() || c == ' ' {
        c.into()
    } else {
        format!(r"\U{:08x}", u32::from(c))
    }
}
