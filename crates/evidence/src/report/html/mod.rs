//! One page that works offline: no script, and nothing to fetch.
//!
//! The modules here turn a record into small, bounded views. The templates escape every value.

mod comparison;
mod evidence;
mod grid;
mod resources;
mod scale;
mod timeline;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value, context, escape_formatter};
use reprolab_core::judge::location::locate;
use reprolab_core::judge::{VariantResult, Verdict, Verdicts};
use reprolab_core::record::Record;
use reprolab_core::util::text::{clip, plural, printable, shell_line};
use serde::Serialize;

use super::diff::{Opened, Variant};
use super::{facts, summary};

/// Once the variants' sections fill this, the rest appear in the grid alone.
const MAX_SECTION_BYTES: usize = 3 << 20;
const MAX_FACTS: usize = 100;

const TEMPLATES: [(&str, &str); 4] = [
    ("page.html", include_str!("page.html")),
    ("variant.html", include_str!("variant.html")),
    ("parts.html", include_str!("parts.html")),
    ("style.css", include_str!("style.css")),
];

pub fn render(record: &Record, verdicts: &Verdicts) -> Result<String> {
    let templates = templates()?;
    let variants = Variant::all(record, verdicts);
    let sections = sections(&templates, &variants)?;
    let page = Page {
        title: match &record.scenarios[..] {
            [only] => clip(&only.scenario.name, 200),
            all => plural(all.len(), "scenario"),
        },
        headline: summary::headline(verdicts),
        tone: tone(verdicts.exit_code(false)),
        started: record.info.started.format("%Y-%m-%d %H:%M:%S UTC").to_string(),
        seed: record.info.seed,
        tool: &record.info.tool,
        command: clip(&shell_line(record.info.command.get(1..).unwrap_or_default()), 1000),
        grids: grid::all(&variants, |index| sections[index].is_some()),
        omitted: sections.iter().filter(|section| section.is_none()).count(),
    };
    let sections: Vec<Value> =
        sections.into_iter().flatten().map(Value::from_safe_string).collect();
    let location = locate(record, &verdicts.results).as_ref().map(super::location::View::new);
    let all = context!(page => Serde(page), location => Serde(location), sections);
    Ok(templates.get_template("page.html")?.render(all)?)
}

pub fn templates() -> Result<Environment<'static>> {
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // Escaping leaves control characters, and those that reorder text, as they are.
    templates.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => escape_formatter(out, state, &printable(text).into()),
        _ => escape_formatter(out, state, value),
    });
    for (name, source) in TEMPLATES {
        templates.add_template(name, source)?;
    }
    Ok(templates)
}

/// In the variants' order. Where not all fit, the most urgent are kept.
fn sections(templates: &Environment, variants: &[Variant]) -> Result<Vec<Option<String>>> {
    let template = templates.get_template("variant.html")?;
    let mut order: Vec<usize> = (0..variants.len()).collect();
    order.sort_by_key(|index| summary::urgency(variants[*index].result));
    let (mut sections, mut size) = (vec![None; variants.len()], 0);
    let mut baseline: Option<Opened> = None;
    for index in order {
        if size > MAX_SECTION_BYTES {
            break;
        }
        // Neighbours share a baseline, whose log is then read once.
        baseline = variants[index].baseline(variants).map(|wanted| {
            baseline
                .take()
                .filter(|open| open.variant.dir() == wanted.dir())
                .unwrap_or_else(|| wanted.open())
        });
        let mut section = Section::new(index, &variants[index].open(), baseline.as_ref());
        section.is_open |= variants.len() == 1;
        let html = template.render(context!(section => Serde(section)))?;
        size += html.len();
        sections[index] = Some(html);
    }
    Ok(sections)
}

/// The CSS class for an exit code.
pub fn tone(exit_code: u8) -> &'static str {
    match exit_code {
        0 => "good",
        4 => "unsure",
        _ => "bad",
    }
}

#[derive(Serialize)]
struct Page<'a> {
    title: String,
    headline: String,
    tone: &'static str,
    started: String,
    seed: u64,
    tool: &'a str,
    command: String,
    grids: Vec<grid::Grid>,
    /// Variants that have no section.
    omitted: usize,
}

#[derive(Serialize)]
struct Badge {
    verdict: Verdict,
    tone: &'static str,
}

impl Badge {
    fn new(verdict: Verdict) -> Self {
        Self { verdict, tone: tone(verdict.exit_code(false)) }
    }
}

/// All that is shown of one variant.
#[derive(Serialize)]
struct Section {
    index: usize,
    scenario: String,
    name: String,
    about: Option<String>,
    badge: Badge,
    expect: String,
    is_open: bool,
    remarks: Vec<String>,
    evidence: evidence::Evidence,
    timelines: timeline::Timelines,
    resources: Option<resources::Resources>,
    comparison: Option<comparison::Comparison>,
    facts: Vec<(&'static str, Vec<(String, String)>)>,
}

impl Section {
    fn new(index: usize, opened: &Opened, baseline: Option<&Opened>) -> Self {
        let (plan, record) = (opened.variant.plan(), &opened.record);
        let result: &VariantResult = opened.variant.result;
        let mut remarks = summary::notes(result);
        if result.reason.is_none() {
            remarks.extend(opened.caveat());
        }
        let facts = [
            ("Build", facts::build(plan, record)),
            ("Flags", facts::flags(plan, record)),
            ("Host", facts::host(record)),
            ("Workload", facts::workload(plan)),
        ];
        let shown = |facts: facts::Facts| {
            let omitted = facts.0.len().saturating_sub(MAX_FACTS);
            let first = facts.0.iter().take(MAX_FACTS);
            let more = (omitted > 0).then(|| ("…".into(), format!("and {omitted} more")));
            first.map(|(name, value)| (clip(name, 100), clip(value, 600))).chain(more).collect()
        };
        let has_run = |side: &Opened| !side.record.rounds.is_empty();
        Self {
            index,
            scenario: clip(&result.scenario, 200),
            name: clip(&result.variant, 200),
            about: plan.about.as_ref().map(|about| clip(about, 500)),
            badge: Badge::new(result.verdict),
            expect: clip(&result.expect, 500),
            is_open: result.verdict != Verdict::Clean,
            remarks,
            evidence: evidence::gather(result, record),
            timelines: timeline::draw(plan, result, record),
            resources: resources::draw(plan, result, record),
            comparison: baseline
                .filter(|baseline| has_run(baseline) && has_run(opened))
                .map(|baseline| comparison::Comparison::new(baseline, opened)),
            facts: facts.map(|(name, facts)| (name, shown(facts))).into(),
        }
    }
}
