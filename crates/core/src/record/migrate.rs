//! Brings what an earlier record format stored up to date, so that no other code knows of formats.

use serde_json::Value;

use super::VariantRecord;
use crate::scenario::Scenario;
use crate::scenario::device::Profile;

/// Reads the content of scenario.json.
pub fn scenario(mut json: Value, format: u64) -> serde_json::Result<Scenario> {
    if format < 3 {
        for plan in json.get_mut("variants").and_then(Value::as_array_mut).into_iter().flatten() {
            for place in ["/checks", "/lab/checks"] {
                let checks = plan.pointer_mut(place).and_then(Value::as_object_mut);
                checks.into_iter().flat_map(|checks| checks.values_mut()).for_each(remove_added);
            }
        }
    }
    let mut scenario: Scenario = serde_json::from_value(json)?;
    // Format 1 stored the names of devices without their profiles.
    for plan in scenario.variants.iter_mut().filter(|_| format == 1) {
        for kind in &plan.lab.needs {
            if let Some(profile) = Profile::shipped(kind) {
                plan.devices.entry(kind.clone()).or_insert(profile);
            }
        }
    }
    Ok(scenario)
}

/// Checks have no `added` key any more.
fn remove_added(check: &mut Value) {
    let Some(check) = check.as_object_mut() else { return };
    check.shift_remove("added");
    check
        .get_mut("any_of")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(remove_added);
}

pub(super) fn variant(mut record: VariantRecord, format: u64) -> VariantRecord {
    // Before the `lost` entry, only the error's first words said so.
    if format < 3 && record.error.as_ref().is_some_and(|it| it.starts_with("no result from ")) {
        record.was_lost = true;
    }
    // Format 1 listed the patterns of a cut log as written, and not as they are searched for.
    if let Some(kept) = record.seal.log_complete_for.as_mut().filter(|_| format == 1) {
        let widened = kept.iter().map(|pattern| format!("{pattern}|{}", regex::escape(pattern)));
        kept.extend(widened.collect::<Vec<_>>());
    }
    record
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::record::JOURNAL_FILE;

    #[test]
    fn only_a_record_before_format_3_is_lost_by_the_words_of_its_error() {
        let was_lost = |entry: &str, format| {
            let files = HashMap::from([(JOURNAL_FILE, format!("{entry}\n").into_bytes())]);
            variant(VariantRecord::in_memory(files), format).was_lost
        };
        let error = r#"{"error": "no result from ssh://lab: it hung up"}"#;
        assert!(was_lost(error, 2) && !was_lost(error, 3));
        assert!(was_lost(r#"{"lost": "any words"}"#, 3));
        assert!(!was_lost(r#"{"error": "no compiler"}"#, 2));
    }
}
