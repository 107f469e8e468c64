//! What a release stored is written the same way today, so no field was renamed or lost.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Entry, JOURNAL_FILE, SCENARIO_FILE};
use crate::scenario::Scenario;

/// Whether `new` has all of `old`. Fields may be added.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

fn assert_survives<T: Serialize + DeserializeOwned>(text: &str) {
    let written = serde_json::to_value(serde_json::from_str::<T>(text).unwrap()).unwrap();
    assert!(holds(&written, &serde_json::from_str(text).unwrap()), "{text}\nbecame\n{written}");
}

#[test]
fn stored_scenarios_and_journals_are_written_back_as_they_were() {
    let mut seen = 0;
    for file in walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures"))
    {
        let path = file.unwrap().into_path();
        let read = || std::fs::read_to_string(&path).unwrap();
        if path.ends_with(SCENARIO_FILE) {
            assert_survives::<Scenario>(&read());
            seen += 1;
        } else if path.ends_with(JOURNAL_FILE) {
            read().lines().for_each(assert_survives::<Entry>);
            seen += 1;
        }
    }
    assert!(seen > 10);
}
