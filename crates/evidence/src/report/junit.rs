//! JUnit XML: a suite for each scenario, and a case for each variant.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use reprolab_core::judge::{Verdict, Verdicts};
use reprolab_core::record::{Record, VariantRecord};
use reprolab_core::util::text::{clip, printable};

use super::diff::Variant;
use super::summary;

pub fn render(record: &Record, verdicts: &Verdicts) -> Result<String> {
    let mut report = Report::new("reprolab");
    report.set_timestamp(record.info.started);
    let mut total = Duration::ZERO;
    for variants in Variant::all(record, verdicts).chunk_by(Variant::is_sibling_of) {
        let cases: Vec<TestCase> = variants.iter().map(case).collect();
        let time = cases
            .iter()
            .filter_map(|case| case.time)
            .fold(Duration::ZERO, Duration::saturating_add);
        total = total.saturating_add(time);
        let mut suite = TestSuite::new(text(&variants[0].result.scenario));
        suite.set_time(time).add_test_cases(cases);
        report.add_test_suite(suite);
    }
    Ok(report.set_time(total).to_string()?)
}

fn case(variant: &Variant) -> TestCase {
    let result = variant.result;
    let mut status = match result.verdict {
        Verdict::Clean | Verdict::Reproduced => TestCaseStatus::success(),
        Verdict::Regressed | Verdict::NotReproduced | Verdict::OtherFailure => {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        }
        // CI systems show a skip as green, and an inconclusive run has proved nothing.
        Verdict::Error | Verdict::Inconclusive => {
            TestCaseStatus::non_success(NonSuccessKind::Error)
        }
        Verdict::Skipped => TestCaseStatus::skipped(),
    };
    let explanation = text(&summary::explanation(result));
    let failure = result.failed.first().map(|check| format!("{}: {}", check.check, check.evidence));
    let why = result.reason.clone().or(failure).unwrap_or_default();
    let message = format!("{}: {}", result.verdict, why.lines().next().unwrap_or_default());
    status
        .set_type(result.verdict.to_string())
        .set_message(text(&clip(&message, 300)))
        .set_description(&explanation);

    let mut case = TestCase::new(text(&result.variant), status);
    let ended = VariantRecord::open_unchecked(variant.dir()).rounds.last().map(|round| round.ended);
    case.set_classname(text(&result.scenario))
        .set_time(Duration::from_micros(ended.unwrap_or(0)))
        .add_properties([
            ("verdict".to_owned(), result.verdict.to_string()),
            ("expect".to_owned(), text(&result.expect)),
            ("hits".to_owned(), result.rate.hits.to_string()),
            ("trials".to_owned(), result.rate.trials.to_string()),
        ]);
    if summary::is_as_expected(result) && !explanation.is_empty() {
        case.set_system_out(explanation);
    }
    case
}

/// XML has no way to hold these two characters, and quick-junit lets them through.
pub fn text(text: &str) -> String {
    printable(text).replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}")
}
