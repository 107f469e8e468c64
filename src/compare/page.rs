//! The pages of a comparison, and of the trend of many.

use anyhow::Result;
use minijinja::context;
use minijinja::value::Serde;
use reprolab_core::util::text::bytes;
use reprolab_evidence::report::html;
use serde_json::{Value, json};

use super::plot::{Axis, Plot};
use super::result::{Comparison, Sorted};
use super::summary;
use crate::timing::Speed;

/// A logarithmic axis has no place for 0.
const LEAST_KL: f64 = 1e-9;

fn kl_axis(limit: Option<f64>) -> Axis {
    Axis { is_logarithmic: true, limit, label: |kl| format!("{kl:.0e}") }
}

const BYTES: Axis = Axis { is_logarithmic: false, limit: None, label: |count| bytes(count as u64) };

fn render(page: minijinja::Value) -> Result<String> {
    let mut templates = html::templates()?;
    templates.add_template("conditions.html", include_str!("../search/conditions.html"))?;
    templates.add_template("compare.html", include_str!("page.html"))?;
    Ok(templates.get_template("compare.html")?.render(page)?)
}

pub fn of_comparison(comparison: &Comparison) -> Result<String> {
    let mut plots = Vec::new();
    if let Some(figures) = &comparison.numerics.figures {
        let line = |name: &str, all: &[f64]| {
            (name.into(), all.iter().map(|it| Some(it.max(LEAST_KL))).collect())
        };
        let series = vec![
            line("rounding alone", &figures.control_by_position),
            line("candidate", &figures.by_position),
        ];
        let title = "Divergence from the baseline at each forced place; the limit is for the mean";
        plots.extend(Plot::new(
            title,
            series,
            &kl_axis(Some(figures.limit)),
            ["prefill", "decode"].map(String::from),
        ));
    }
    if let Some(memory) = &comparison.memory.figures {
        let line = |(name, all): (&str, &Vec<u64>)| {
            (name.into(), all.iter().map(|it| Some(*it as f64)).collect())
        };
        let series =
            ["baseline", "candidate"].into_iter().zip(&memory.by_request).map(line).collect();
        let ends = ["first request", "last"].map(String::from);
        plots.extend(Plot::new("Anonymous memory over like requests", series, &BYTES, ends));
    }
    let finding = |sorted: &Sorted| {
        let Sorted { finding, .. } = sorted;
        json!({
            "title": summary::title(sorted), "evidence": finding.evidence, "wanted": finding.wanted,
            "texts": [finding.detail, summary::commands(sorted).join("\n"), finding.text],
        })
    };
    let regressions = summary::regressions(comparison).into_iter();
    let others = [
        ("accepted", "expected", &comparison.accepted),
        ("fixed", "good", &comparison.fixed),
        ("shared", "expected", &comparison.shared),
        ("untried", "unsure", &comparison.untried),
    ];
    let lists = regressions
        .map(|(name, all)| (name, "failed", all))
        .chain(others.map(|(name, tone, all)| (name, tone, all.iter().collect())))
        .map(|(name, tone, all)| json!({"name": name, "tone": tone, "all": Vec::from_iter(all.into_iter().map(finding))}));
    let unconfirmed = comparison.not_confirmed.iter().map(|it| {
        let record = it.record.iter().map(|dir| format!("record: {}", dir.display()));
        json!({"title": it.title, "evidence": it.symptom, "wanted": null, "texts": Vec::from_iter(record)})
    });
    let unconfirmed =
        json!({"name": "not confirmed", "tone": "unsure", "all": Vec::from_iter(unconfirmed)});
    let lists = Vec::from_iter(lists.chain([unconfirmed]));
    render(context! {
        title => format!("{} → {}", comparison.baseline, comparison.candidate),
        meta => format!("{} · seed {}", comparison.started.format("%Y-%m-%d %H:%M UTC"), comparison.seed),
        headline => format!("{}: {}", comparison.verdict, summary::answer(comparison)),
        tone => html::tone(comparison.exit_code()),
        error => comparison.error.clone(),
        rows => Serde(Vec::from_iter(summary::rows(comparison).into_iter().chain(summary::left_out(comparison)))),
        conditions => Serde(comparison.conditions.lines(usize::MAX)),
        speed => Serde(comparison.speed.figures.as_ref().map(intervals)),
        plots => Serde(plots),
        lists => Serde(lists),
    })
}

/// Ratios along a logarithmic axis, on which twice as slow and twice as fast lie equally far.
fn intervals(speed: &Speed) -> Value {
    let ratios = speed.measures.iter().flat_map(|it| &it.ratios);
    let reach =
        ratios.map(|ratio| ratio.ln().abs()).fold(speed.limit.ln() * 2.0, f64::max).max(0.1) * 1.15;
    let left = |ratio: f64| (50.0 + 50.0 * ratio.ln() / reach).clamp(0.0, 100.0);
    let rows = speed.measures.iter().map(|timing| {
        let [from, to] = timing.interval.map(left);
        json!({
            "name": timing.name, "status": timing.status, "left": from, "width": to - from,
            "turns": Vec::from_iter(timing.ratios.iter().copied().map(left)),
            "text": format!("{:.2} ({:.2} to {:.2})", timing.ratio, timing.interval[0], timing.interval[1]),
        })
    });
    json!({"rows": Vec::from_iter(rows), "limit": left(speed.limit), "times": speed.limit, "pairs": speed.pairs})
}

/// `all` are stored comparisons, the oldest first.
pub fn of_trend(all: &[Value]) -> Result<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let day = |it: Option<&Value>| {
        format!("{:.10}", it.map(|it| text(&it["started"])).unwrap_or_default())
    };
    let line = |name: &str, value: &dyn Fn(&Value) -> Option<f64>| {
        (name.to_owned(), all.iter().map(value).collect())
    };
    let at = |name: &str, pointer: &'static str| line(name, &|it| it.pointer(pointer)?.as_f64());
    let count = |name: &'static str| {
        let has_hunted = |it: &Value| it["cases"][1].as_u64() > Some(0);
        line(name, &|it| Some(it[name].as_array().filter(|_| has_hunted(it))?.len() as f64))
    };
    let timing = |name: &'static str| {
        line(name, &|it| {
            it["speed"]["measures"].as_array()?.iter().find(|it| it["name"] == name)?["ratio"]
                .as_f64()
        })
    };
    let kl = |name: &str, key: &'static str| {
        line(name, &|it| Some(it["numerics"][key].as_f64()?.max(LEAST_KL)))
    };
    let limit = all.iter().rev().find_map(|it| it["speed"]["limit"].as_f64());
    let ratios = Axis { is_logarithmic: true, limit, label: |ratio| format!("{ratio:.2}") };
    let counts = Axis { is_logarithmic: false, limit: None, label: |count| count.to_string() };
    let peaks = vec![
        at("baseline", "/memory/peak/baseline_bytes"),
        at("candidate", "/memory/peak/candidate_bytes"),
    ];
    let plots = [
        ("Failures", ["shared", "new", "fixed"].map(count).to_vec(), &counts),
        ("Mean divergence", vec![kl("limit", "limit"), kl("candidate", "mean_kl")], &kl_axis(None)),
        (
            "Time, as a multiple of the baseline's",
            ["prefill", "decode", "first token"].map(timing).to_vec(),
            &ratios,
        ),
        ("The same under mixed load", vec![timing("mixed load")], &ratios),
        ("Peak memory", peaks, &BYTES),
    ];
    let plots = plots.map(|(title, series, axis)| {
        Plot::new(title, series, axis, [day(all.first()), day(all.last())])
    });
    let row = |it: &Value| {
        let status = match it["verdict"].as_str() {
            Some("clean") => "passed",
            Some("regressed") => "failed",
            _ => "unobserved",
        };
        let sides = format!("{} → {}", text(&it["baseline"]), text(&it["candidate"]));
        json!({"part": day(Some(it)), "status": status, "word": it["verdict"], "lines": [sides]})
    };
    render(context! {
        title => "Trend of comparisons",
        meta => format!("{} to {}", day(all.first()), day(all.last())),
        headline => reprolab_core::util::text::plural(all.len(), "comparison"),
        tone => "",
        error => (),
        rows => Serde(Vec::from_iter(all.iter().rev().take(30).map(row))),
        conditions => (),
        speed => (),
        plots => Serde(Vec::from_iter(plots.into_iter().flatten())),
        lists => Serde([0; 0]),
    })
}
