//! `reprolab new --from`, on pastes that are shaped like public reports.

use regex::Regex;
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::support::Project;

/// Each paste is followed by what must hold: `? PATH = JSON` of the plan, where `@` stands for the
/// list of its requests, or `! TEXT` that is said. `$.blanks` lists the variables that a run
/// needs, and is empty unless a paste says otherwise. They are set to 7, `/` or `{path: /filled}`.
const PASTES: &str = include_str!("pastes.txt");

#[test]
fn each_paste_is_read_right_however_it_was_saved() {
    let (project, mut faults) = (Project::new(), Vec::new());
    project.write("cat.png", "png");
    project.write("draft.gguf", "");
    let claim = Regex::new(r"(?m)^(?:\? (\S+) = (.*)|! (.*))\n").unwrap();
    let blank = Regex::new(r"--set (\w+)=").unwrap();
    for (number, case) in PASTES.split("\n==== ").skip(1).enumerate() {
        let (name, case) = case.split_once('\n').unwrap();
        let text = claim.replace_all(case, "");
        project.write(
            "paste",
            if number % 2 == 0 {
                text.to_string()
            } else {
                format!("\u{feff}{}", text.replace('\n', "\r\n"))
            },
        );
        let ran = project.reprolab(&["new", "--force", "--from", "paste"]);
        let mut plan = Value::Null;
        if ran.code == Some(0) {
            let blanks =
                Vec::from_iter(blank.captures_iter(&ran.stdout).map(|it| it[1].to_owned()));
            let settings = Vec::from_iter(blanks.iter().map(|name| match name.split('_').next() {
                Some("request") => format!("--set={name}={{path: /filled}}"),
                Some("path") => format!("--set={name}=/"),
                _ => format!("--set={name}=7"),
            }));
            let check = ["check", "scenario.yaml", "--json"].into_iter();
            let check = Vec::from_iter(check.chain(settings.iter().map(String::as_str)));
            plan = project.reprolab(&check).json()["scenarios"][0]["variants"][0].take();
            plan["blanks"] = blanks.into();
            plan["requests"] = found(&plan, "$.steps[*].send.*").into();
        }
        if !case.contains("$.blanks") && plan["blanks"].get(0).is_some() {
            faults.push(format!("{name}: {}{}", plan["blanks"], ran.stderr));
        }
        for parts in claim.captures_iter(case) {
            let holds = match parts.get(3) {
                Some(said) => ran.stderr.contains(said.as_str()),
                None => {
                    let (mut all, wanted) = (
                        found(&plan, &parts[1].replace('@', "$.requests")),
                        parts[2].parse::<Value>().unwrap(),
                    );
                    wanted == if all.len() == 1 { all.remove(0) } else { all.into() }
                }
            };
            faults.extend((!holds).then(|| {
                format!("{name}: {}{}{} {}", &parts[0], ran.stderr, plan["steps"], plan["blanks"])
            }));
        }
        assert!(claim.is_match(case), "{name} claims nothing");
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

fn found(json: &Value, path: &str) -> Vec<Value> {
    JsonPath::parse(path).unwrap().query(json).all().into_iter().cloned().collect()
}

#[test]
fn every_name_that_list_prints_can_be_checked_and_extended() {
    let project = Project::new();
    let listed = project.reprolab(&["list", "--json"]).json();
    let names = found(&listed, "$.scenarios[*].name");
    let names: Vec<&str> = names.iter().map(|name| name.as_str().unwrap()).collect();
    let checked = project.reprolab(&[&["check", "--json"], &names[..]].concat()).exits(0).json();
    assert_eq!(found(&checked, "$.scenarios[*].name"), names);
    for name in ["workload-schemas", "zero-tokens", "workloads/streaming"] {
        project.write("s.yaml", format!("extends: {name}"));
        project.reprolab(&["check", "s.yaml"]).exits(0);
    }
}
