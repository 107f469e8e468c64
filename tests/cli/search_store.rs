//! What hunts and comparisons store: going on after a kill, known findings, and older formats.

use nix::sys::signal::Signal;

use crate::gate::{hunt, reprolab, signatures, with_faults};
use crate::hunt::with_toy;
use crate::support::{eventually, repository, signal};

#[test]
fn a_search_that_is_killed_goes_on_where_it_was() {
    for (name, command) in [
        ("hunt", "hunt --source path:new"),
        ("compare", "compare path:old path:new --only behaviour"),
    ] {
        let project = with_faults("sleep=0.001", "sleep=0.001 miscount=stream");
        let words = format!("{command} --lab quick --cases 150 -o artifacts/out");
        let mut child = project.command(&Vec::from_iter(words.split(' ')));
        let mut child =
            child.stderr(std::fs::File::create(project.path("err")).unwrap()).spawn().unwrap();
        eventually("something is found", || project.read("err").contains(": A streamed"));
        signal(&child, Signal::SIGKILL);
        child.wait().unwrap();
        reprolab(&project, "runs").says("unfinished, ");
        reprolab(&project, &words).exits(2).says("--resume");
        reprolab(&project, &format!("{name} --resume artifacts/out --seed 9"))
            .exits(2)
            .says("began without `--seed`");

        let result =
            reprolab(&project, &format!("{name} --resume artifacts/out --json")).exits(1).json();
        let (coverage, list) =
            if name == "hunt" { (&result, "findings") } else { (&result["coverage"], "new") };
        assert_eq!(
            (&coverage["cases"], &result[list][0]["check"]),
            (&150.into(), &"usage-valid".into())
        );
        let record = result[list][0]["record"].as_str().unwrap();
        project.reprolab(&["judge", record, "--json"]).verdicts(&["reproduced"]);

        project.write("new/faults", "sleep=0.001");
        reprolab(&project, &format!("{name} --resume artifacts/out"))
            .says("has changed since the search began");
    }
}

#[test]
fn a_known_finding_outlives_a_new_wording_and_hides_nothing_else() {
    let project = with_faults("", "fail=frequency_penalty:-2");
    let first = hunt(&project, "--cases 150 -o first").exits(1).json();
    assert_eq!(
        signatures(&first["findings"]),
        ["server error: it went wrong | when frequency_penalty in [-2]"]
    );
    project.write(
        "known.yaml",
        format!("- {{signature: {}, reason: Nobody sends it.}}", first["findings"][0]["signature"]),
    );
    for known in ["first", "known.yaml"] {
        project.write("new/faults", "fail=frequency_penalty:-2 say=reworded");
        let again = hunt(&project, &format!("--cases 150 --known {known}")).exits(0).json();
        assert_eq!(again["findings"][0]["known"], true);
        for worse in ["fail", "fail=frequency_penalty:-2+stream"] {
            project.write("new/faults", worse);
            hunt(&project, &format!("--cases 24 --known {known}")).exits(1);
        }
    }
}

#[test]
fn no_file_of_the_users_is_replaced() {
    let project = with_faults("", "");
    project.write("out/summary.md", "Mine");
    project.write("out/report.html", "Mine");
    hunt(&project, "--cases 1 -o out").exits(2).says("report.html would be replaced");
    std::fs::remove_file(project.path("out/report.html")).unwrap();
    reprolab(&project, "compare path:old path:new --lab quick -o out")
        .exits(2)
        .says("summary.md would be replaced");
    assert_eq!(project.read("out/summary.md"), "Mine");
}

#[test]
fn what_format_1_stored_still_opens() {
    let project = with_toy("survives, status-ok, token-limit");
    let fixture = |name: &str| repository(&format!("tests/fixtures/{name}"));
    let folder = format!("hunt --lab toy --cases 1 --json --known {}", fixture("hunt-1"));
    let result = reprolab(&project, &folder).exits(0).json();
    assert_eq!(result["findings"].as_array().unwrap().len(), 3, "{result}");
    assert_eq!(result["gone"][0]["retried"], true, "{result}");
    let file =
        format!("hunt --lab toy --cases 100 --json --known {}", fixture("known-findings-1.yaml"));
    assert_eq!(
        reprolab(&project, &file).exits(0).json()["findings"][0]["reason"],
        "The fault is planted."
    );

    let listed =
        reprolab(&project, &format!("runs --trend trend.html --artifacts {}", fixture("")));
    listed.exits(0).says("4 findings").says("regressed");
    project.write("later/one/findings.json", r#"{"format": 99}"#);
    reprolab(&project, "runs --artifacts later").exits(2).says("upgrade reprolab");
}
