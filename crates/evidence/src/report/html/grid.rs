//! The verdict grid: for each scenario, its variants against its checks.

use indexmap::IndexSet;
use reprolab_core::judge::{Status, VariantResult};
use reprolab_core::util::text::clip;
use serde::Serialize;

use super::Badge;
use crate::report::diff::Variant;
use crate::report::summary;

const MAX_COLUMNS: usize = 24;
const MAX_LINKS: usize = 10;

#[derive(Serialize)]
pub struct Grid {
    name: String,
    about: Option<String>,
    links: Vec<Link>,
    columns: Vec<String>,
    omitted_columns: usize,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Link {
    text: String,
    /// Any other scheme could run code, so it is shown and not linked.
    is_web: bool,
}

#[derive(Serialize)]
struct Row {
    /// The index of its section, if it has one.
    section: Option<usize>,
    name: String,
    badge: Badge,
    rate: String,
    cells: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    class: &'static str,
    text: String,
}

pub fn all(variants: &[Variant], has_section: impl Fn(usize) -> bool) -> Vec<Grid> {
    let mut sections = (0..).map(|index| has_section(index).then_some(index));
    variants.chunk_by(Variant::is_sibling_of).map(|group| grid(group, &mut sections)).collect()
}

fn grid(variants: &[Variant], sections: &mut impl Iterator<Item = Option<usize>>) -> Grid {
    let scenario = &variants[0].scenario.scenario;
    let checks = || variants.iter().flat_map(|variant| &variant.result.checks);
    let mut columns: IndexSet<&String> = checks().map(|check| &check.check).collect();
    let omitted_columns = columns.len().saturating_sub(MAX_COLUMNS);
    if omitted_columns > 0 {
        let troubled = checks().filter(|check| check.status != Status::Passed);
        columns = troubled.map(|check| &check.check).chain(columns).collect();
        columns.truncate(MAX_COLUMNS);
    }
    let row = |(variant, section): (&Variant, _)| Row {
        section,
        name: clip(&variant.result.variant, 200),
        badge: Badge::new(variant.result.verdict),
        rate: summary::rate(variant.result),
        cells: columns.iter().map(|name| cell(variant.result, name)).collect(),
    };
    let link = |text: &String| Link {
        text: clip(text, 500),
        is_web: text.len() <= 500
            && ["https://", "http://"].iter().any(|web| text.starts_with(web)),
    };
    Grid {
        name: clip(&scenario.name, 200),
        about: scenario.about.as_ref().map(|about| clip(about, 500)),
        links: scenario.links.iter().take(MAX_LINKS).map(link).collect(),
        rows: variants.iter().zip(sections).map(row).collect(),
        columns: columns.iter().map(|name| clip(name, 60)).collect(),
        omitted_columns,
    }
}

fn cell(result: &VariantResult, name: &str) -> Cell {
    let Some(check) = result.checks.iter().find(|check| check.check == name) else {
        return Cell { class: "absent", text: "–".into() };
    };
    let is_expected = result.failed.iter().any(|failed| failed.check == name && failed.expected);
    let (class, text) = match check.status {
        Status::Unobserved => ("unobserved", "unobserved".into()),
        status if check.trigger => (
            if status == Status::Passed { "trigger" } else { "unobserved" },
            format!("held {}/{}", check.trials.saturating_sub(check.hits), check.trials),
        ),
        Status::Passed => ("passed", "✓".into()),
        Status::Failed => (
            if is_expected { "expected" } else { "failed" },
            format!("✗ {}/{}", check.hits, check.trials),
        ),
    };
    Cell { class, text }
}
