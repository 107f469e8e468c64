//! Hunts on a toy engine with planted faults.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Project, Ran, eventually, python, signal};

const TOY: &str = include_str!("../support/toy_engine.py");

/// With the lab `toy`, which has these faults.
pub fn with_toy(faults: &str) -> Project {
    let project = Project::new();
    project.write("labs/toy.py", TOY);
    plant(&project, faults);
    project
}

fn plant(project: &Project, faults: &str) {
    let lab = format!(
        "api: openai
serve: [{}, '{{{{ here }}}}/toy.py', '{{{{ port }}}}', {faults}]
timeouts: {{settle: 1ms}}
hunt: {{uncached: {{cache_prompt: false}}, force_text: {{grammar: root ::= $JSON}}}}",
        python()
    );
    project.write("labs/toy.yaml", lab);
}

fn hunt(project: &Project, flags: &str) -> Ran {
    let fixed = ["hunt", "--lab", "toy", "--json", "--jobs", "2"];
    project.reprolab(&fixed.into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
}

fn of_findings(ran: &Ran, field: &str) -> BTreeSet<String> {
    let text = |finding: &Value| finding[field].as_str().unwrap().to_owned();
    ran.json()["findings"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn a_healthy_engine_gives_nothing_and_the_result_says_what_was_judged() {
    let project = with_toy("none");
    let result = hunt(&project, "--cases 150 -o out").exits(0).json();
    assert_eq!((&result["cases"], &result["findings"]), (&150.into(), &Value::Array(vec![])));
    assert_eq!(result["unconfirmed"], serde_json::json!({}));
    assert!(result["oracles"]["stream-like-whole"]["passed"].as_u64() > Some(5), "{result}");
    assert!(result["refused"]["not supported"].as_u64() > Some(5), "{result}");
    assert!(project.read("out/report.html").contains("judged nothing"));
    hunt(&project, "--cases 1 -o out").exits(2).says("holds an earlier hunt");
}

#[test]
fn each_oracle_catches_its_planted_fault_and_each_finding_runs() {
    let project = with_toy("most");
    let ran = hunt(&project, "--cases 500");
    let wanted = "survives status-ok stream-intact schema-valid token-limit stop-strings \
        result-count finish-reason usage-valid logprobs-valid vectors-valid stream-order tool-choice \
        tool-names tool-arguments output-format no-fatal-log stream-like-whole seed-repeats \
        defaults-like-unset api-like-chat batch-like-single cached-like-fresh together-like-alone";
    let found = of_findings(ran.exits(1), "check");
    let missed: Vec<&str> = wanted.split(' ').filter(|check| !found.contains(*check)).collect();
    assert_eq!(missed, [""; 0], "{ran}");
    let files = of_findings(&ran, "scenario");
    let run: Vec<&str> =
        ["run", "--json"].into_iter().chain(files.iter().map(|it| &**it)).collect();
    project.reprolab(&run).verdicts(&vec!["reproduced"; files.len()]);
}

#[test]
fn a_request_that_eats_memory_meets_a_cap_that_fits_the_engine() {
    let project = with_toy("within-memory");
    let ran = hunt(&project, "--focus limits --cases 96");
    assert_eq!(Vec::from_iter(of_findings(ran.exits(1), "check")), ["within-memory"]);
    let scenario = project.read(ran.json()["findings"][0]["scenario"].as_str().unwrap());
    assert!(scenario.contains("memory_max: 2G"), "{scenario}");
}

#[test]
fn a_hang_is_a_finding() {
    let project = with_toy("responsive");
    project.write("s.yaml", "lab: toy\ntimeouts: {request: 1s}");
    let ran = hunt(&project, "s.yaml --cases 60");
    assert!(of_findings(ran.exits(1), "check").contains("responsive"), "{ran}");
}

#[test]
fn one_bug_is_one_short_finding_whatever_the_seed_and_bundle_takes_it() {
    let project = with_toy("survives, stop-strings");
    let [first, second] = ["1", "2"].map(|it| hunt(&project, &format!("--cases 150 --seed {it}")));
    assert_eq!(of_findings(&first, "signature").len(), 2, "{first}");
    assert_eq!(of_findings(&first, "signature"), of_findings(&second, "signature"));
    let crash = &first.json()["findings"][0];
    let title = "A chat request with presence_penalty 2 kills the server: SIGSEGV in chat";
    assert_eq!(crash["title"], title);
    let file = crash["scenario"].as_str().unwrap();
    assert!(project.read(file).lines().count() < 20, "{}", project.read(file));
    project.reprolab(&["run", file]).exits(0);
    project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
}

#[test]
fn only_new_findings_fail_and_those_that_have_gone_are_named() {
    let project = with_toy("token-limit, usage-valid");
    let first = hunt(&project, "--cases 150 -o first");
    assert_eq!(of_findings(first.exits(1), "check").len(), 2, "{first}");

    plant(&project, "token-limit");
    // Its one case can't find the fault by chance: the earlier case is tried again.
    let again = hunt(&project, "--cases 1 --known first").exits(0).json();
    assert_eq!(again["findings"][0]["known"], true);
    assert_eq!(again["gone"][0]["retried"], true);
    assert!(again["gone"][0]["signature"].as_str().unwrap().starts_with("usage-valid"));

    let signature = &again["findings"][0]["signature"];
    project.write("known.yaml", format!("- {{signature: {signature}, reason: harmless}}"));
    let accepted = hunt(&project, "--cases 150 --known known.yaml").exits(0).json();
    assert_eq!(accepted["findings"][0]["reason"], "harmless");
    plant(&project, "token-limit, status-ok");
    hunt(&project, "--cases 100 --known known.yaml").exits(1);
    project.write("known.yaml", format!("- {{signature: {signature}}}"));
    hunt(&project, "--known known.yaml").exits(2).says("reason").says("known.yaml:1");
}

#[test]
fn a_running_server_is_warned_about_and_the_hunt_ends_with_it() {
    let project = Project::new();
    let server = project.serve_script(TOY, &["0", "survives"]);
    let ran = project.reprolab(&["hunt", "--url", &server.url, "--cases", "500", "--json"]);
    ran.exits(1).says("a hunt may crash the server");
    assert_eq!(Vec::from_iter(of_findings(&ran, "check")), ["survives"]);
    assert!(ran.json()["cases"].as_u64() < Some(500));
}

#[test]
fn another_address_needs_consent() {
    // The name can't resolve, and the refusal comes before any use of it.
    let ran = Project::new().reprolab(&["hunt", "--url", "http://server.invalid:8080"]);
    ran.exits(2).says("--may-crash-server");
}

#[test]
fn a_key_is_sent_and_never_written() {
    let project = with_toy("token-limit");
    project.write("s.yaml", "lab: toy\nenv: {TOY_KEY: '{{ secret.KEY }}'}");
    let run = |flags: &[&str]| -> Ran {
        let words = [&["hunt", "s.yaml", "--cases", "150", "--json"], flags].concat();
        project.command(&words).env("KEY", "MadeUp123456").output().unwrap().into()
    };
    run(&[]).exits(3).says("--header");
    let ran = run(&["--header", "Authorization: Bearer {{ secret.KEY }}", "-o", "out"]);
    let scenario = project.read(of_findings(ran.exits(1), "scenario").first().unwrap());
    assert!(scenario.contains("Bearer {{ secret.KEY }}"), "{scenario}");
    for file in walkdir::WalkDir::new(project.path("out")).into_iter().flatten() {
        assert!(!project.read(file.path()).contains("MadeUp"), "{}", file.path().display());
    }
}

#[test]
fn an_interrupt_keeps_what_was_found() {
    let project = with_toy("token-limit");
    let mut command = project.command(&["hunt", "--lab", "toy", "--budget", "1h", "--json"]);
    let child =
        command.stderr(std::fs::File::create(project.path("err")).unwrap()).spawn().unwrap();
    eventually("something is found", || project.read("err").contains("found: "));
    signal(&child, Signal::SIGINT);
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!(ran.exits(130).json()["finished"], false);
    let file = of_findings(&ran, "scenario").pop_first().unwrap();
    project.reprolab(&["run", &file, "--json"]).verdicts(&["reproduced"]);
}

#[test]
fn a_flag_may_be_refused_and_may_not_crash_the_start() {
    let project = with_toy("none");
    let sets = "[{share: 1, one_of: [[--crash]]}, {share: 1, one_of: [[starts]]}]";
    project.write(
        "s.yaml",
        format!("lab: {{extends: toy, hunt: {{flags: {sets}, cases_per_engine: 2}}}}"),
    );
    let ran = project.reprolab(&["hunt", "s.yaml", "--cases", "6", "--json"]);
    assert_eq!(Vec::from_iter(of_findings(ran.exits(1), "check")), ["starts"]);
    assert_eq!(
        (&ran.json()["cases"], &ran.json()["refused_flags"]["starts"]),
        (&6.into(), &2.into())
    );
    let file = of_findings(&ran, "scenario").pop_first().unwrap();
    project.reprolab(&["run", &file, "--json"]).verdicts(&["reproduced"]);
}

#[test]
fn a_file_with_no_model_is_hunted_on_the_labs_own() {
    let project = with_toy("none");
    project.write("labs/models/small.yaml", "path: ../toy.py");
    let lab = "{extends: toy, env: {MODEL: '{{ model }}'}, hunt: {models: [small]}}";
    project.write("s.yaml", format!("lab: {lab}"));
    let ran = project.reprolab(&["hunt", "s.yaml", "--cases", "3", "--json"]);
    assert_eq!(ran.exits(0).json()["cases"], 3);
    project.reprolab(&["run", "s.yaml"]).exits(2).says("`{{ model }}` is used, and has no value");
}
