//! Judging from the record alone.

use std::collections::HashSet;
use std::fs;

use serde_json::Value;

use crate::support::{Project, repository};

#[test]
fn judge_gives_the_same_verdicts_with_nothing_but_the_record() {
    let project = Project::new();
    let ran = project
        .run("steps: [{rounds: 3, send: {a: {prompt: hi, body: {fault: crash, every: 2}}}}]");
    for gone in ["labs", ".cache"] {
        fs::remove_dir_all(project.path(gone)).unwrap();
    }
    fs::remove_file(project.path("s.yaml")).unwrap();
    assert_eq!(project.reprolab(&["judge", "latest", "--json"]).exits(1).json(), ran.json());
    assert!(!project.path(".cache").exists());
}

#[test]
fn edited_checks_apply_to_an_old_record() {
    let project = Project::new();
    let steps = "steps: [{send: {a: {prompt: hi}}}]\n";
    project.run(steps).verdicts(&["clean"]);
    let judge = |rest: &str| {
        project.write("edited.yaml", format!("lab: scripted\n{rest}"));
        project.reprolab(&["judge", "latest", "--scenario", "edited.yaml", "--json"])
    };
    judge(&format!("{steps}checks: {{c: {{request: a, matches: Goodbye}}}}"))
        .verdicts(&["regressed"]);
    judge(&format!("{steps}checks: {{c: {{request: a, same_as: solo}}}}"))
        .verdicts(&["inconclusive"]);
    judge("steps: [{send: {b: {prompt: hi}}}]\nchecks: {c: {request: b, not_matches: x}}")
        .verdicts(&["inconclusive"]);
    judge(&format!("{steps}variants: {{other: {{}}}}")).exits(2);
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let project = Project::new();
    let fixture = repository("tests/fixtures/record-1");
    let stored: Value =
        serde_json::from_slice(&fs::read(format!("{fixture}/verdicts.json")).unwrap()).unwrap();
    let judged = project.reprolab(&["judge", &fixture, "--json"]).json();
    let items = |list: &Value| list.as_array().unwrap().clone();
    let gist = |verdicts: &Value| {
        let gist = |result: &Value| {
            ["variant", "verdict", "hits", "trials"].map(|field| result[field].clone())
        };
        items(&verdicts["results"]).iter().map(gist).collect::<Vec<_>>()
    };
    assert_eq!(gist(&judged), gist(&stored));
    // Today's judge has more checks, and says what they measured.
    for (now, then) in items(&judged["results"]).iter().zip(items(&stored["results"])) {
        let mut checks = items(&now["checks"]);
        checks.iter_mut().for_each(|it| drop(it.as_object_mut().unwrap().shift_remove("measured")));
        for check in items(&then["checks"]) {
            assert!(checks.contains(&check), "{check} is not in {now}");
        }
    }
    let verdicts: HashSet<_> = gist(&judged).into_iter().map(|[_, verdict, ..]| verdict).collect();
    assert_eq!(verdicts.len(), 8);

    project.reprolab(&["report", &fixture, "-o", "report.html"]).exits(0);
    assert!(project.read("report.html").contains("killed by SIGSEGV"));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let project = Project::new();
    project.write("run/run.json", r#"{"format": 99}"#);
    project.reprolab(&["judge", "run"]).exits(2).says("upgrade reprolab");
}

/// Removes one member or item from somewhere in a JSON value.
fn remove_something(value: &mut Value, rng: &mut fastrand::Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Object(map) => map.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => return,
    };
    let Some(index) = rng.choice(0..children.len()) else { return };
    let child = children.into_iter().nth(index).unwrap();
    if (child.is_object() || child.is_array()) && rng.u8(..4) > 0 {
        return remove_something(child, rng);
    }
    match value {
        Value::Object(map) => drop(map.shift_remove(&map.keys().nth(index).unwrap().clone())),
        Value::Array(items) => drop(items.remove(index)),
        _ => {}
    }
}

#[test]
fn removing_data_never_turns_another_verdict_into_clean() {
    let project = Project::new();
    let ran = project.run(
        "vars: {body: {}}
variants:
  logs: {vars: {body: {log: oops}}}
  crashes: {vars: {body: {fault: crash, every: 3}}}
  says: {vars: {body: {say: wrong}}}
  sometimes: {vars: {body: {fault: http-500, every: 2}}, expect: {fails: [status-ok]}}
  unproven: {}
steps: [{rounds: 3, send: {a: {prompt: hi, body: '{{ body }}'}}}]
checks: {quiet: {log: oops, equals: 0}, right: {request: a, not_matches: wrong}}",
    );
    ran.verdicts(&["regressed", "regressed", "regressed", "reproduced", "inconclusive"]);
    let walk = walkdir::WalkDir::new(project.path(&ran.run_dir()))
        .sort_by_file_name()
        .into_iter()
        .flatten();
    let files: Vec<_> = walk
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
        .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for (trial, file) in files.iter().cycle().take(files.len() * 5).enumerate() {
        let original = fs::read(file).unwrap();
        let mut lines: Vec<Vec<u8>> =
            original.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
        let line = rng.usize(..lines.len().max(1));
        match (trial / files.len(), serde_json::from_slice::<Value>(&original)) {
            (0, _) => fs::remove_file(file),
            (1, _) => fs::write(file, &original[..rng.usize(..=original.len())]),
            (_, Ok(mut json)) => {
                remove_something(&mut json, &mut rng);
                fs::write(file, json.to_string())
            }
            (kind, Err(_)) if !lines.is_empty() => {
                match serde_json::from_slice::<Value>(&lines[line]) {
                    Ok(mut json) if kind > 2 => {
                        remove_something(&mut json, &mut rng);
                        lines[line] = format!("{json}\n").into_bytes();
                    }
                    _ => drop(lines.remove(line)),
                }
                fs::write(file, lines.concat())
            }
            _ => continue,
        }
        .unwrap();
        let judged = project.reprolab(&["judge", &ran.run_dir(), "--json"]);
        assert!(
            matches!(judged.code, Some(1 | 2 | 4))
                && !judged.stdout.contains(r#""verdict": "clean""#),
            "{}\n{judged}",
            file.display()
        );
        fs::write(file, original).unwrap();
    }
}

#[test]
fn what_a_file_may_no_longer_say_gets_an_error_that_names_the_change() {
    let project = Project::new();
    project.run("checks: {c: {log: x, equals: 0, added: true}}").exits(2).says("has been removed");
    project.run_with("lab: {extends: scripted, needs: [none]}", &[]).exits(2).says("`needs: []`");
}
