use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Project, Ran, eventually, lacks_docker, signal, succeeds};

/// The engine is a folder. A file in it is a bug, another bug, or code that doesn't build.
const SCENARIO: &str = r#"
lab:
  api: openai
  serve: [unused]
  build: {run: [[sh, -c, "test ! -e unbuildable && cp -r . {{ prefix }}"]]}
source: {git: repo}
variants:
  broken: {expect: {fails: [healthy]}}
steps:
  - {name: probe, exec: [sh, "{{ here }}/probe.sh", "{{ prefix }}", "{{ here }}"]}
checks:
  healthy: {exec: probe, not_matches: bug}
"#;

const PROBE: &str = r#"
echo >> "$2/.runs"
runs=$(wc -l < "$2/.runs")
if [ -e "$2/.pause" ] && [ "$runs" = 4 ]; then sleep 600; fi
if [ -e "$1/bug" ]; then echo bug; fi
if [ -e "$1/flaky" ] && [ $((runs % 3)) = 0 ]; then echo bug; fi
test ! -e "$1/crash"
"#;

struct Repository(Project);

impl Repository {
    /// Each commit is tagged `cN`, and has the files that its entry names.
    fn with(commits: &[&str]) -> Self {
        let repository = Self(Project::new());
        repository.0.write("s.yaml", SCENARIO);
        repository.0.write("probe.sh", PROBE);
        repository.0.write("repo/readme", "");
        repository.git(&["init", "-q", "-b", "main"]);
        for (index, files) in commits.iter().enumerate() {
            for name in ["bug", "flaky", "crash", "unbuildable"] {
                std::fs::remove_file(repository.0.path(&format!("repo/{name}"))).ok();
            }
            repository.commit(&format!("c{index}"), files);
        }
        repository
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = std::process::Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
        let ran = Ran::from(git.args(args).current_dir(self.0.path("repo")).output().unwrap());
        ran.exits(0).stdout.trim().to_owned()
    }

    fn commit(&self, tag: &str, files: &str) {
        for name in files.split_whitespace().chain([tag]) {
            self.0.write(&format!("repo/{name}"), "");
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", tag]);
        self.git(&["tag", tag]);
    }

    fn id(&self, tag: &str) -> String {
        self.git(&["rev-parse", tag])
    }

    fn bisect(&self, flags: &str) -> Ran {
        self.0.reprolab(&Self::args(flags))
    }

    fn args(flags: &str) -> Vec<&str> {
        ["bisect", "s.yaml", "--runtime", "process"].into_iter().chain(flags.split(' ')).collect()
    }
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn it_finds_a_commit_on_a_merged_branch_and_leaves_the_answer_for_bundle() {
    let repository = Repository::with(&["", "", ""]);
    repository.git(&["checkout", "-qb", "side", "c0"]);
    [("s1", ""), ("s2", "bug"), ("s3", "")].iter().for_each(|(t, f)| repository.commit(t, f));
    repository.git(&["checkout", "-q", "main"]);
    repository.git(&["merge", "-qm", "merge", "side"]);
    repository.commit("last", "");

    let ran = repository.bisect("--good c1 --bad main --json");
    let found = ran.exits(0).json();
    assert_eq!(found["first_bad"], repository.id("s2"));
    assert_eq!(found["first_fixed"], Value::Null);
    assert!(found["changes"][0]["confidence"].as_f64() >= Some(0.99));
    let note = repository.0.read(format!("{}/bisect.json", ran.run_dir()));
    let mut note: Value = serde_json::from_str(&note).unwrap();
    assert_eq!(note.as_object_mut().unwrap().shift_remove("format"), Some(1.into()));
    assert_eq!(note, found);
    repository.0.reprolab(&["judge", &ran.run_dir(), "--json"]).verdicts(&["reproduced"]);
}

#[test]
fn a_good_end_that_is_newer_asks_for_the_fix() {
    let repository = Repository::with(&["bug", "bug", "bug", "", ""]);
    let answer = format!("first fixed: {} c3", repository.id("c3"));
    repository.bisect("--good c4 --bad c0").exits(0).says(&answer).says("reprolab bundle ");
}

#[test]
fn a_failed_build_and_another_failure_are_skipped_and_leave_a_range() {
    let repository = Repository::with(&["", "", "unbuildable", "bug crash", "bug", "bug"]);
    let found = repository.bisect("--good c0 --bad c5 --json").exits(4).json();
    assert_eq!((&found["conclusion"], &found["first_bad"]), (&json!("range"), &Value::Null));
    assert_eq!(column(&found["changes"][0]["candidates"], "title"), json!(["c2", "c3", "c4"]));
}

#[test]
fn both_ends_are_confirmed() {
    let repository = Repository::with(&["", "", "bug", "bug", "unbuildable"]);
    repository.bisect("--good c0 --bad c1").exits(1).says("did not show the failure in 3 runs");
    repository.bisect("--good c2 --bad c3").exits(1).says("shows the failure too");
    repository.bisect("--good c0 --bad c4").exits(3).says("can't be tested").says("build failed");
}

#[test]
fn a_bug_that_shows_in_one_run_of_three_is_found() {
    let repository = Repository::with(&["", "", "flaky", "flaky", "flaky", "flaky"]);
    repository.0.write("s.yaml", format!("{SCENARIO}flaky: 0.3"));
    let found = repository.bisect("--good c0 --bad c5 --json").exits(0).json();
    assert_eq!(found["first_bad"], repository.id("c2"));
}

#[test]
fn versions_show_a_bug_that_came_and_went() {
    let repository = Repository::with(&["", "bug", "unbuildable", "bug", ""]);
    let found = repository.bisect("--versions c0,c1,c2,c3,c4 --json").exits(0).json();
    assert_eq!((&found["first_bad"], &found["first_fixed"]), (&json!("c1"), &json!("c4")));
    let states = json!(["good", "bad", "skipped", "bad", "good"]);
    assert_eq!(column(&found["revisions"], "state"), states);

    let ran = repository.bisect("--versions c3,c4 --json");
    assert_eq!(ran.exits(0).says("c3 is bad already").json()["first_bad"], Value::Null);
    repository.bisect("--versions c0,c4").exits(1).says("no version shows the failure");
    repository.bisect("--versions c0,c1,c3 --good c0 --bad c3").exits(0).says("first bad: c1 ");
}

#[test]
fn a_repository_is_searched_by_its_url_as_it_grows() {
    let repository = Repository::with(&["", "", "bug", "bug"]);
    let git = format!("--git file://{} --json", repository.0.path("repo").display());
    let found = repository.bisect(&format!("{git} --good c0 --bad main")).exits(0).json();
    assert_eq!(found["first_bad"], repository.id("c2"));

    repository.git(&["rm", "-q", "bug"]);
    ["c4", "c5"].iter().for_each(|tag| repository.commit(tag, ""));
    let found = repository.bisect(&format!("{git} --good main --bad c2")).exits(0).json();
    assert_eq!(found["first_fixed"], repository.id("c4"));
}

/// Removed at the end of the test.
struct Images(Vec<String>);

impl Drop for Images {
    fn drop(&mut self) {
        std::process::Command::new("docker").arg("rmi").args(&self.0).output().ok();
    }
}

#[test]
fn images_are_searched_by_their_tags() {
    if lacks_docker() {
        return;
    }
    let (project, name) = (Project::new(), format!("reprolab-test-{:x}", fastrand::u64(..)));
    let mut images = Images(Vec::new());
    for (tag, state) in [("1.9", "fine"), ("1.10", "bug"), ("2.0", "fine")] {
        images.0.push(format!("{name}:{tag}"));
        let script = format!(
            "docker create --name {name} reprolab-base:bookworm true \
             && docker commit -c 'ENV STATE={state}' {name} {name}:{tag} && docker rm {name}"
        );
        assert!(succeeds("sh", &["-c", &script]));
    }
    project.write(
        "s.yaml",
        format!(
            "lab: {{api: openai, serve: [unused]}}
source: {{image: '{name}:2.0'}}
variants: {{broken: {{expect: {{fails: [healthy]}}}}}}
steps: [{{name: probe, exec: [printenv, STATE]}}]
checks: {{healthy: {{exec: probe, not_matches: bug}}}}"
        ),
    );
    let ran = project.reprolab(&["bisect", "s.yaml", "--versions", "1.9,1.10,2.0", "--json"]);
    let found = ran.exits(0).json();
    assert_eq!((&found["first_bad"], &found["first_fixed"]), (&json!("1.10"), &json!("2.0")));
}

#[test]
fn it_goes_on_after_an_interrupt_and_after_its_limit() {
    let repository = Repository::with(&["", "", "", "", "", "bug", "bug", "bug"]);
    let (project, flags) = (&repository.0, "--good c0 --bad c7 --json");
    let runs = || project.read(".runs").len() as u64;
    project.write(".pause", "");
    let child = project.command(&Repository::args(flags)).spawn().unwrap();
    eventually("the fourth run has begun", || runs() == 4);
    signal(&child, Signal::SIGINT);
    Ran::from(child.wait_with_output().unwrap()).exits(130);

    let limited = repository.bisect(&format!("{flags} --max-runs 4"));
    assert_eq!(limited.exits(4).says("resuming after 3 runs").json()["first_bad"], Value::Null);
    let found = repository.bisect(flags).exits(0).says("resuming after 4 runs").json();
    assert_eq!(found["first_bad"], repository.id("c5"));
    assert_eq!(found["runs"], runs() - 1, "only the interrupted run was lost");
}

#[test]
fn bad_input_exits_2() {
    let repository = Repository::with(&["", "bug"]);
    for (flags, message) in [
        ("--good c0 --bad nowhere", "has no commit `nowhere`"),
        ("--good c0 --bad c0", "the same revision"),
        ("--versions c0,c0", "twice"),
        ("--versions llama.cpp=1,llama.cpp=2", "put its kind before it: `conda:`"),
        ("--versions c0,,c1", "can't be empty"),
        ("--versions c0,c1 --good c0 --bad c2", "not in --versions"),
        ("--versions c0,c1 --confidence 1", "below 1"),
    ] {
        repository.bisect(flags).exits(2).says(message);
    }
    repository.0.write("s.yaml", SCENARIO.replace("{expect: {fails: [healthy]}}", "{}"));
    repository.bisect("--versions c0,c1").exits(2).says("no variant expects a failure");
}
