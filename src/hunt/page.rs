//! A hunt's report, as one page.

use std::collections::BTreeSet;

use anyhow::Result;
use minijinja::context;
use minijinja::value::Serde;
use reprolab_evidence::report::html;

use super::HuntResult;

pub fn render(result: &HuntResult) -> Result<String> {
    let mut templates = html::templates()?;
    templates.add_template("conditions.html", include_str!("../search/conditions.html"))?;
    templates.add_template("hunt.html", include_str!("page.html"))?;
    let texts: Vec<_> = result.findings.iter().map(|it| [&it.detail, &it.text]).collect();
    let grid = result.coverage.architectures.values();
    let features = BTreeSet::from_iter(grid.flat_map(|it| it.features.keys()));
    let page = context! {
        features => Serde(features),
        hunt => Serde(result),
        conditions => Serde(result.conditions.lines(usize::MAX)),
        texts => Serde(texts),
        headline => result.headline(),
        tone => html::tone(result.exit_code()),
        tool => env!("CARGO_PKG_VERSION"),
    };
    Ok(templates.get_template("hunt.html")?.render(page)?)
}
