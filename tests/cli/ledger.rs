//! What becomes of a finding over many hunts: the ledger, accepting it, and its bundle.

use serde_json::Value;

use crate::gate::{hunt, reprolab, with_faults};
use crate::hunt::with_toy;
use crate::support::{Project, repository};

const ACCEPT: &str = "--reason Planted --link https://example.com/1";

fn bugs(project: &Project) -> Vec<Value> {
    let mut listed = reprolab(project, "findings --json").exits(0).json();
    serde_json::from_value(listed["findings"].take()).unwrap()
}

fn states(project: &Project) -> Vec<String> {
    bugs(project).iter().map(|it| it["state"].as_str().unwrap().to_owned()).collect()
}

fn first_id(project: &Project) -> String {
    bugs(project)[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_bug_is_new_then_fixed_then_back() {
    let project = with_faults("", "miscount=stream");
    reprolab(&project, "findings").exits(0).says("no hunt in artifacts has found a bug");
    let first = hunt(&project, "--cases 100").exits(1).json();
    assert_eq!(states(&project), ["new"]);

    project.write("new/faults", "");
    let second = hunt(&project, "--cases 100").exits(0).json();
    assert_ne!(first["seed"], second["seed"]);
    assert_eq!(states(&project), ["fixed"]);
    assert_eq!(second["fixed"][0]["id"], first["findings"][0]["id"]);
    assert_eq!(hunt(&project, "--cases 8").json()["fixed"].as_array().unwrap().len(), 0);

    project.write("new/faults", "miscount=stream");
    // One case can't find it by chance, so this is the ledger's own case.
    hunt(&project, "--cases 1").exits(1);
    reprolab(&project, "findings").says("back again").says("0 new, 1 back again");
    let bug = bugs(&project).remove(0);
    assert_eq!(
        (&bug["id"], bug["history"].as_array().unwrap().len()),
        (&first["findings"][0]["id"], 3)
    );
}

#[test]
fn a_pass_with_other_arguments_fixes_nothing() {
    let project = with_faults("", "miscount=stream");
    hunt(&project, "--cases 100").exits(1);
    hunt(&project, "--cases 100 -- miscount=never").exits(0);
    assert_eq!(states(&project), ["new"]);
}

#[test]
fn an_accepted_bug_fails_no_hunt_until_its_day_and_hides_no_other() {
    let project = with_faults("", "miscount=stream");
    hunt(&project, "--cases 100").exits(1);
    let id = first_id(&project);
    reprolab(&project, &format!("findings accept {id}x {ACCEPT}")).exits(2).says(&id);
    reprolab(&project, &format!("findings accept {id} {ACCEPT} --until 2001-01-01"))
        .exits(2)
        .says("that day has passed");
    project.write("reprolab-accepted.yaml", "# Ours.\r\n- signature: other\r\n  reason: Old.\r\n");
    reprolab(&project, &format!("findings accept {id} {ACCEPT} --until 2999-01-01")).exits(0);
    let file = project.read("reprolab-accepted.yaml");
    assert!(file.starts_with("# Ours.") && file.contains("https://example.com/1"), "{file}");
    assert_eq!(states(&project), ["accepted"]);

    for _ in 0..2 {
        let ran = reprolab(&project, "hunt --source path:new --lab quick --cases 100");
        assert!(!ran.exits(0).says("1 known finding").stdout.contains(&id), "{ran}");
    }
    project.write("reprolab-accepted.yaml", file.replace("2999", "2001"));
    hunt(&project, "--cases 1").exits(1);
    assert_eq!(states(&project), ["new"]);

    project.write("reprolab-accepted.yaml", file);
    project.write("new/faults", "miscount=stream fail=frequency_penalty:-2");
    hunt(&project, "--cases 200").exits(1);
    assert_eq!(states(&project), ["new", "accepted"]);
}

#[test]
fn the_worst_comes_first_and_its_id_makes_a_bundle() {
    let project = with_toy("token-limit, status-ok, survives");
    let result = reprolab(&project, "hunt --lab toy --cases 150 --json").exits(1).json();
    let severities = result["findings"].as_array().unwrap().iter().map(|it| &it["severity"]);
    assert_eq!(Vec::from_iter(severities), ["critical", "medium", "low"]);

    reprolab(&project, &format!("bundle {} -o b.zip", first_id(&project))).exits(0);
    project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
    let draft = project.read("b/issue.md");
    assert!(draft.contains("curl ") && draft.contains("kills the server"), "{draft}");

    let page = project.read(format!("{}/report.html", result["output"].as_str().unwrap()));
    assert!(page.contains(&format!("id=\"{}\"", first_id(&project))) && page.contains("curl "));
}

#[test]
fn a_finding_that_no_longer_shows_makes_no_bundle() {
    let project = with_faults("", "miscount=stream");
    hunt(&project, "--cases 100").exits(1);
    project.write("new/faults", "");
    reprolab(&project, &format!("bundle {} -o b.zip", first_id(&project)))
        .exits(1)
        .says("no bundle was written");
    assert!(!project.path("b.zip").exists());
}

#[test]
fn only_old_hunts_that_nothing_needs_are_pruned() {
    let project = with_faults("", "miscount=stream");
    let folder = |flags: &str| {
        let result = hunt(&project, &format!("--keep-for 0s {flags}")).json();
        project.path(result["output"].as_str().unwrap())
    };
    let with_bug = folder("--cases 100");
    project.write("new/faults", "");
    let (chosen, spare) = (folder("--cases 1 -o artifacts/mine"), folder("--cases 1"));
    let last = Vec::from_iter((0..10).map(|_| folder("--cases 1")));
    assert!(with_bug.exists() && chosen.exists() && last.iter().all(|it| it.exists()));
    assert!(!spare.exists());
}

#[test]
fn a_ledger_of_format_1_opens_and_a_damaged_one_is_kept() {
    let project = with_toy("survives");
    let stored = std::fs::read_to_string(repository("tests/fixtures/ledger-1.json")).unwrap();
    project.write("artifacts/ledger.json", &stored);
    assert_eq!(states(&project), ["new", "fixed"]);

    let cut = &stored[..stored.len() / 2];
    project.write("artifacts/ledger.json", cut);
    reprolab(&project, "hunt --lab toy --cases 1").exits(2).says("ledger.json");
    assert_eq!(project.read("artifacts/ledger.json"), cut);
}
