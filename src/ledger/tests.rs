use std::time::Duration;

use chrono::{TimeDelta, Utc};
use reprolab_search::{Case, Failing};
use serde_json::json;

use super::*;
use crate::search::ReportedFinding;

/// A hunt on a build, in which the one bug's case failed or passed.
fn hunt(ledger: &mut Ledger, build: &str, setup: &str, fails: bool) -> State {
    let finding = ReportedFinding { signature: "crash: x".into(), ..ReportedFinding::default() };
    let failing = Failing { case: Case::default(), seen: Default::default() };
    ledger.add(&Outcome {
        engine: "llama-cpp".into(),
        setup: setup.into(),
        sighting: Sighting { build: build.into(), digest: Some(build.into()), at: Utc::now() },
        findings: Vec::from_iter(fails.then_some((&finding, &failing))),
        passed: Vec::from_iter((!fails).then(|| finding.signature.clone().into())),
        renamed: Vec::new(),
    });
    assert_eq!(ledger.bugs.len(), 1);
    ledger.bugs[0].state()
}

#[test]
fn only_a_pass_on_a_later_build_with_the_same_setup_is_a_fix() {
    let ledger = &mut Ledger::default();
    assert_eq!(hunt(ledger, "b900", "a", true), State::New);
    assert_eq!(hunt(ledger, "b900", "a", false), State::New);
    assert_eq!(hunt(ledger, "b800", "a", false), State::New);
    assert_eq!(hunt(ledger, "b1000", "other flags", false), State::New);
    assert_eq!(hunt(ledger, "b1000", "a", false), State::Fixed);
    assert_eq!(hunt(ledger, "b1100", "a", true), State::Back);
    assert_eq!([&ledger.bugs[0].first.build, &ledger.bugs[0].last.build], ["b900", "b1100"]);
}

#[test]
fn pruning_spares_the_newest_the_users_and_what_is_no_longer_ours() {
    let store = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::read(store.path()).unwrap();
    for number in 0..14 {
        let (folder, started) =
            (store.path().join(format!("h{number}")), Utc::now() - TimeDelta::days(9));
        let header = json!({"kind": "hunt", "subject": "", "started": started, "command": [], "directory": "."});
        std::fs::create_dir(&folder).unwrap();
        let name = if number == 2 { "notes.json" } else { "search.json" };
        std::fs::write(folder.join(name), header.to_string()).unwrap();
        let hunt = PastHunt {
            folder,
            started,
            build: String::new(),
            seed: number,
            findings: 0,
            is_kept: number == 0,
        };
        ledger.add_hunt(hunt, &[store.path().join("h1")]);
    }
    assert_eq!((ledger.prune(Duration::from_secs(10 * 86_400)), ledger.unused_seed()), (0, 14));
    assert_eq!(ledger.prune(Duration::from_secs(86_400)), 1);
    assert!(!store.path().join("h3").exists());
}
