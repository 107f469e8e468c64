//! Bundles of the shipped scenarios, opened in an empty folder.

use crate::support::*;

/// Runs a scenario, and returns an empty folder with its bundle, replayed there.
fn replayed(scenario: &str, variant: &str, verdicts: &[&str]) -> Project {
    let (author, stranger) = (Project::with_shared_cache(), Project::with_shared_cache());
    let run = ["run", scenario, "--variant", variant, "--runtime", "process", "--json"];
    author.reprolab(&run).verdicts(verdicts);
    let zip = stranger.path("b.zip");
    author.reprolab(&["bundle", "latest", "-o", zip.to_str().unwrap()]).exits(0);
    drop(author);

    let replay = stranger.reprolab(&["replay", "b.zip", "--trust", "--json"]);
    replay.exits(0).verdicts(verdicts);
    assert_eq!(replay.json()["same_verdicts"], true);
    stranger
}

#[test]
fn schema_pattern_replays_and_its_script_shows_the_crash() {
    let project = replayed("schema-pattern", "crashes", &["reproduced"]);
    project.repro_sh(&[], &[]).exits(0).says("killed by SIGSEGV").says("SYMPTOM SHOWN");
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn patched_mixed_load_replays() {
    replayed("patched-mixed-load", "planted", &["reproduced"]);
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn mrope_pos_overread_replays() {
    replayed("mrope-pos-overread", "stock", &["clean", "reproduced"]);
}
