//! Lines by which sanitizers and the C library say that memory is corrupt or an assertion failed.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::{self, Echoes};
use crate::judge::VariantView;
use crate::judge::oracle::{CheckOutcome, Kind};
use crate::judge::patterns::FATAL_LINES;
use crate::record::{Round, VariantRecord};
use crate::util::text::clip;

/// False if the log was cut in a way that may have lost such lines.
pub fn is_in_record(record: &VariantRecord) -> bool {
    record.seal.log_complete_for.is_none() || record.seal.keeps_fatal_lines
}

pub fn scan(view: &VariantView, mut visit: impl FnMut(&Round, CheckOutcome)) {
    static REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new(FATAL_LINES).expect("valid"));
    let echoes = Echoes::new(view, &REGEX);
    view.record.each_log_line(|line| {
        let text = lines::decode(line.text);
        if let Some((shown, start)) = lines::find(&REGEX, &text)
            && !echoes.explain(&shown)
            && let Some(round) = view.record.round_at(line.at)
        {
            let outcome = CheckOutcome::failed(
                Kind::FatalLine.of_message(&shown[start..]),
                clip(&shown, 1000),
            );
            visit(&round, outcome.at(line.at).with(|failure| failure.log_line = Some(line.number)));
        }
    });
}
