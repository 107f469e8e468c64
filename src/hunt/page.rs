//! A hunt's report, as one page.

use std::collections::BTreeSet;

use anyhow::Result;
use minijinja::context;
use minijinja::value::Serde;
use reprolab_core::record::Record;
use reprolab_evidence::bundle;
use reprolab_evidence::report::html;
use reprolab_search::known::Known;
use serde_json::json;

use super::HuntResult;
use crate::ledger::Ledger;
use crate::search::ReportedFinding;

const PARTS: [(&str, &str); 5] = [
    ("conditions.html", include_str!("../search/conditions.html")),
    ("findings.html", include_str!("page/findings.html")),
    ("coverage.html", include_str!("page/coverage.html")),
    ("ledger.html", include_str!("page/ledger.html")),
    ("hunt.html", include_str!("page/hunt.html")),
];

pub fn render(result: &HuntResult, ledger: &Ledger, known: &[Known]) -> Result<String> {
    let mut templates = html::templates()?;
    PARTS.into_iter().try_for_each(|(name, text)| templates.add_template(name, text))?;
    let entry = |it: &ReportedFinding| {
        let record = it.record.as_ref().and_then(|dir| Record::open(dir).ok());
        let commands = record.and_then(|it| bundle::shell_commands(&it).ok());
        json!({"finding": it, "title": it.marked_title(), "detail": it.detail, "scenario": it.text, "commands": commands})
    };
    let grid = result.coverage.architectures.values();
    let features = BTreeSet::from_iter(grid.flat_map(|it| it.features.keys()));
    let architectures = BTreeSet::from_iter(ledger.architectures.values().flat_map(|it| it.keys()));
    let page = context! {
        features => Serde(features),
        hunt => Serde(result),
        entries => Serde(Vec::from_iter(result.findings.iter().map(entry))),
        kinds => Serde(BTreeSet::from_iter(result.findings.iter().map(|it| it.focus))),
        bugs => Serde(ledger.rows(known)),
        hunts => Serde(Vec::from_iter(ledger.hunts.iter().rev().take(30))),
        backends => Serde(&ledger.architectures),
        architectures => Serde(architectures),
        conditions => Serde(result.conditions.lines(usize::MAX)),
        headline => result.headline(),
        tone => html::tone(result.exit_code()),
        tool => env!("CARGO_PKG_VERSION"),
    };
    Ok(templates.get_template("hunt.html")?.render(page)?)
}
