//! `bundle`, `verify` and `replay`, with the scripted server.

mod draft;
mod keys;
mod repro_agrees;
mod repro_sh;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;

use crate::support::*;

const CRASH: &str = "
name: crash
variants:
  fine: {vars: {fault: prose}}
  broken: {vars: {fault: crash}, expect: {fails: {survives: SIGSEGV}}}
steps: [{send: {ask: {prompt: Hello, body: {fault: '{{ fault }}'}}}}]
";

/// The files of a bundle, by their names inside its folder.
struct Contents(BTreeMap<String, Vec<u8>>);

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Contents {
    fn of(project: &Project) -> Self {
        let mut zip = zip::ZipArchive::new(File::open(project.path("b.zip")).unwrap()).unwrap();
        let count = zip.len();
        let file = |index| {
            let (mut entry, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
            entry.read_to_end(&mut bytes).unwrap();
            (entry.name().unwrap().strip_prefix("b/").unwrap().to_owned(), bytes)
        };
        Self((0..count).map(file).collect())
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.0[name]).into_owned()
    }

    fn replace(&mut self, name: &str, old: &str, new: &str) {
        let text = self.text(name);
        assert!(text.contains(old), "no {old:?} in {name}");
        self.0.insert(name.into(), text.replace(old, new).into_bytes());
    }

    /// Makes the sums right again, after `edit` has changed the manifest.
    fn resum(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut manifest: Value =
            serde_json::from_slice(&self.0.remove("manifest.json").unwrap()).unwrap();
        manifest.as_object_mut().unwrap().shift_remove("self");
        for (name, bytes) in &self.0 {
            manifest["files"][name] =
                json!({"sha256": sha256(bytes), "bytes": bytes.len(), "executable": false});
        }
        edit(&mut manifest);
        manifest["self"] = sha256(manifest.to_string().as_bytes()).into();
        self.0.insert("manifest.json".into(), manifest.to_string().into_bytes());
    }

    fn zip(&self, more: impl FnOnce(&mut zip::ZipWriter<std::io::Cursor<Vec<u8>>>)) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for (name, bytes) in &self.0 {
            zip.start_file(format!("b/{name}"), SimpleFileOptions::default()).unwrap();
            zip.write_all(bytes).unwrap();
        }
        more(&mut zip);
        zip.finish().unwrap().into_inner()
    }
}

fn bundle(project: &Project, flags: &[&str]) -> Ran {
    project.reprolab(&[&["bundle", "latest", "-o", "b.zip"], flags].concat())
}

fn bundled(yaml: &str) -> Project {
    let project = Project::new();
    project.run(yaml).json();
    bundle(&project, &[]).exits(0);
    project
}

/// An empty folder that has only the bundle. The author's folder is gone.
fn stranger(author: Project) -> Project {
    let project = Project::new();
    fs::remove_dir_all(project.path("labs")).unwrap();
    fs::copy(author.path("b.zip"), project.path("b.zip")).unwrap();
    project
}

#[test]
fn a_bundle_verifies_and_replays_in_an_empty_folder() {
    let project = stranger(bundled(CRASH));
    project.reprolab(&["verify", "b.zip"]).exits(0).says("broken: reproduced (1/1, survives)");
    let replayed = project.reprolab(&["replay", "b.zip", "--trust", "--json"]);
    replayed.exits(0).verdicts(&["clean", "reproduced"]);
    assert_eq!(replayed.json()["same_verdicts"], true);

    project.repro_sh(&[], &[]).exits(0).says("killed by SIGSEGV").says("SYMPTOM SHOWN: broken");
    project.repro_sh(&["fine"], &[]).exits(0).says("AS RECORDED: nothing failed");
    project.repro_sh(&["other"], &[]).exits(2).says("one of: fine broken");
}

#[test]
fn a_run_against_a_url_is_replayed_against_another() {
    let (author, yaml) = (
        Project::new(),
        "lab: llama-cpp-cpu
model: smollm2-135m-q8
variants: {v: {expect: {fails: {status-ok: HTTP 500}}}}
steps: [{send: {ask: {prompt: {tokens: 9}, body: {fault: http-500}}}}]",
    );
    author.run_with(yaml, &["--url", &author.serve().url]).verdicts(&["reproduced"]);
    bundle(&author, &[]).exits(0);
    let project = stranger(author);
    project.reprolab(&["replay", "b.zip", "--trust"]).exits(2).says("pass --url");
    project.repro_sh(&[], &[]).exits(3).says("set REPRO_URL");

    let server = project.serve();
    let replayed = project.reprolab(&["replay", "b.zip", "--trust", "--url", &server.url]);
    replayed.exits(0).says("the same as in the bundle");
    project.repro_sh(&[], &[("REPRO_URL", &server.url)]).exits(0).says("SYMPTOM SHOWN");
}

#[test]
fn a_bundle_of_format_1_still_verifies_and_replays() {
    let (project, fixture) = (Project::new(), repository("tests/fixtures/bundle-v1.zip"));
    let verified = project.reprolab(&["verify", &fixture, "--json"]);
    verified.exits(0).verdicts(&["clean", "reproduced"]);
    assert_eq!(verified.json()["manifest"]["format"], 1);
    project.reprolab(&["replay", &fixture, "--trust"]).exits(0).says("the same as in the bundle");
}

#[test]
fn a_record_of_format_2_opens_whole() {
    let (project, fixture) = (Project::new(), repository("tests/fixtures/bundle-v1-record-2.zip"));
    let verdicts = ["clean", "regressed", "reproduced", "reproduced"];
    project.reprolab(&["verify", &fixture, "--json"]).exits(0).verdicts(&verdicts);
    assert!(crate::support::succeeds(
        "unzip",
        &["-q", &fixture, "-d", project.path("").to_str().unwrap()]
    ));
    let judged = project.reprolab(&["judge", "bundle-v1-record-2/run", "--json"]);
    judged
        .verdicts(&verdicts)
        .says("mean KL 1.2e-2")
        .says("in common_context_seq_rm")
        .says("8.52 MiB");
}

#[test]
fn a_bundle_of_another_judge_verifies_and_shows_both_verdicts() {
    let (project, fixture) = (Project::new(), repository("tests/fixtures/bundle-v1-judge-1.zip"));
    let verified = project.reprolab(&["verify", &fixture, "--json"]);
    verified.exits(0).verdicts(&["inconclusive", "other-failure", "other-failure"]);
    assert_eq!(verified.json()["same_verdicts"], false);
    assert_eq!(verified.json()["manifest"]["verdicts"][0]["verdict"], "clean");
    let shown = project.reprolab(&["verify", &fixture]);
    shown
        .exits(0)
        .says("does not confirm")
        .says("uncounted: clean")
        .says("uncounted: inconclusive");

    // Its stored plan has a key that scenarios no longer have, and can be bundled again.
    fs::copy(&fixture, project.path("b.zip")).unwrap();
    let mut contents = Contents::of(&project);
    contents.0.iter().for_each(|(name, bytes)| drop(project.write(&format!("b/{name}"), bytes)));
    project.reprolab(&["bundle", "b/run", "-o", "again.zip"]).exits(0);
    project.reprolab(&["verify", "again.zip"]).exits(0).says("follow from its record");

    let mut refuses = |edit: &dyn Fn(&mut Contents), reason: &str| {
        edit(&mut contents);
        project.write("edited.zip", contents.zip(|_| {}));
        project.reprolab(&["verify", "edited.zip"]).exits(2).says(reason);
    };
    let judge = Contents::of(&bundled(CRASH)).text("manifest.json");
    let judge = serde_json::from_str::<Value>(&judge).unwrap()["judge"].clone();
    refuses(&|all| all.resum(|it| it["judge"] = judge.clone()), "its record gives inconclusive");
    let restate = |manifest: &mut Value| {
        manifest["judge"] = 1.into();
        manifest["verdicts"][0]["verdict"] = "regressed".into();
    };
    refuses(&|all| all.resum(restate), "verdicts.json doesn't say");
    let edit_reply = |all: &mut Contents| {
        all.replace("run/rejudged/logs/replies.dat", "Go away", "Hello, ");
        all.resum(|_| {});
    };
    refuses(&edit_reply, "doesn't match its seal");
}

#[test]
fn a_bisection_of_format_1_is_bundled_whole_and_a_newer_one_is_refused() {
    let project = Project::new();
    let file =
        format!("{}/bisect.json", project.run(&CRASH.replace("name: crash", "name: s")).run_dir());
    let stored = project.read(repository("tests/fixtures/causes-1/bisect.json"));
    project.write(&file, &stored);
    bundle(&project, &["--keep", "/tmp/project"]).exits(0);
    let contents = Contents::of(&project);
    assert_eq!(contents.text("run/bisect.json"), stored);
    assert!(contents.text("issue.md").contains("First bad, by bisection: `b068670b"));
    project.write(&file, r#"{"format": 2}"#);
    bundle(&project, &[]).exits(2).says("upgrade reprolab");
}

#[test]
fn a_symptom_that_has_gone_is_reported_as_gone() {
    // Beside the scenario, the file would be packed with it.
    let (project, elsewhere) = (Project::new(), Project::new());
    let flag = elsewhere.write("flag", "");
    let probe = format!("[sh, -c, '! test -e \"$FLAG\"']\n    env: {{FLAG: {}}}", flag.display());
    project
        .run(&format!(
            "variants: {{v: {{expect: {{fails: [exec-ok]}}}}}}\nsteps:\n  - exec: {probe}"
        ))
        .verdicts(&["reproduced"]);
    bundle(&project, &[]).exits(0);
    project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
    fs::remove_file(flag).unwrap();
    project.repro_sh(&[], &[]).exits(1).says("SYMPTOM NOT SHOWN");
    let replayed = project.reprolab(&["replay", "b.zip", "--trust"]);
    replayed.exits(1).says("was reproduced (1/1, exec-ok), is not-reproduced");
}

#[test]
fn private_text_is_removed_and_listed_and_the_bundle_still_works() {
    let (project, token) = (Project::new(), format!("hf_{}", "Q".repeat(34)));
    let private =
        ["marguerite", "/srv/people", &token, "swordfish99", "hunter2hunter2", "project-x"];
    project.write(
        "s.yaml",
        format!(
            "lab: scripted
env: {{SERVER_API_KEY: swordfish99}}
steps:
  - send:
      echo:
        path: /echo
        headers: {{Authorization: Bearer swordfish99, X-Other: '{{{{ secret.PASS }}}}'}}
        body: {{text: \"by\\nmarguerite in /srv/people/marguerite/m.gguf with {token} for project-x\"}}
      ask: {{prompt: Hi, body: {{say: marguerite}}}}
checks:
  keyed: {{request: echo, matches: Bearer swordfish99}}
  named: {{request: ask, equals: marguerite}}
  logged: {{log: project-x, at_least: 1}}"
        ),
    );
    let run = |args: &[&str]| -> Ran {
        let env = [
            ("USER", "marguerite"),
            ("HOME", "/srv/people/marguerite"),
            ("PASS", "hunter2hunter2"),
        ];
        project.command(args).envs(env).output().unwrap().into()
    };
    run(&["run", "s.yaml"]).exits(0);
    let made = run(&["bundle", "latest", "-o", "b.zip", "--redact", "project-x"]);
    for what in [
        "a user name", "the home folder", "a host name", "a Hugging Face token",
        "a key or password", "--redact",
    ] {
        made.exits(0).says(what);
    }
    let contents = Contents::of(&project);
    for name in contents.0.keys() {
        for text in private {
            assert!(!contents.text(name).contains(text), "{text} is in {name}");
        }
    }
    assert!(contents.text("run/s/default/journal.jsonl").contains(r#""name":"redacted-host""#));
    let mut replay = project.command(&["replay", "b.zip", "--trust", "--secret", "PASS", "--json"]);
    Ran::from(replay.env("PASS", "another-one").output().unwrap()).verdicts(&["clean"]);
    project.repro_sh(&[], &[]).exits(3).says("set PASS");
    // The echo has this run's port, so it is not the recorded reply.
    project.repro_sh(&[], &[("PASS", "another-one")]).exits(4).says("Bearer redacted-");
}

#[test]
fn a_removal_that_would_change_a_verdict_is_refused() {
    let project = Project::new();
    let yaml = "steps: [{send: {ask: {prompt: Hi, body: {say: marguerite}}}}]
checks: {flower: {request: ask, matches: '^marg.*te$'}}";
    project.run(yaml).verdicts(&["clean"]);
    let bundle = |flags: &[&str]| -> Ran {
        let mut command = project.command(&[&["bundle", "latest", "-o", "b.zip"], flags].concat());
        command.env("USER", "marguerite").output().unwrap().into()
    };
    bundle(&[]).exits(2).says("would be regressed").says("--keep");
    assert!(!project.path("b.zip").exists());
    bundle(&["--keep", "marguerite"]).exits(0);
}

#[test]
fn a_long_log_is_cut_and_keeps_what_the_checks_used() {
    let project = Project::new();
    let chatter = "import random
random.seed(1)
for n in range(12000):
    print('FATAL midway' if n % 4000 == 2000 else f'line {n} {random.getrandbits(400):x}')";
    project.write("chatter.py", chatter);
    let serve = format!(
        "{0} {{{{ here }}}}/chatter.py; exec {0} {{{{ here }}}}/labs/server.py {{{{ port }}}}",
        python()
    );
    let yaml = format!(
        "lab: {{api: llama-cpp, serve: [sh, -c, '{serve}']}}
variants: {{v: {{expect: {{fails: {{calm: 3 matching}}}}}}}}
checks: {{calm: {{log: FATAL, equals: 0}}, unseen: {{log: 'left out|panic', equals: 0}}}}"
    );
    project.run_with(&yaml, &[]).verdicts(&["reproduced"]);
    bundle(&project, &["--max-size", "300K"]).exits(0).says("lines of run/s/v/engine.log");
    assert!(project.path("b.zip").metadata().unwrap().len() <= 300 << 10);
    let contents = Contents::of(&project);
    let log = contents.text("run/s/v/engine.log");
    for kept in ["line 0 ", "line 5999 ", "line 6001 ", "line 11999 ", "lines left out"] {
        assert!(log.contains(kept), "{kept}");
    }
    assert!(!log.contains("line 4000 "));
    let cut: Value = serde_json::from_str(&contents.text("manifest.json")).unwrap();
    let kept = log.lines().filter(|line| !line.starts_with('[')).count() as u64;
    assert_eq!(
        cut["cut"][0]["of"].as_u64().unwrap() - cut["cut"][0]["lines"].as_u64().unwrap(),
        kept
    );
    project.reprolab(&["verify", "b.zip", "--json"]).verdicts(&["reproduced"]);

    // A new check can't pass on lines that are gone, even after the cut record is bundled again.
    contents.0.iter().for_each(|(name, bytes)| drop(project.write(&format!("b/{name}"), bytes)));
    project.reprolab(&["bundle", "b/run", "-o", "b.zip"]).exits(0);
    assert_eq!(
        serde_json::from_str::<Value>(&Contents::of(&project).text("run/s/v/seal.json")).unwrap()["log_complete_for"],
        json!(["FATAL", "left out|panic"])
    );
    project.write(
        "s.yaml",
        "lab: scripted\nvariants: {v: {}}\nchecks: {new: {log: 'line 4000 ', equals: 0}}",
    );
    project
        .reprolab(&["judge", "b/run", "--scenario", "s.yaml", "--json"])
        .verdicts(&["inconclusive"]);

    bundle(&project, &["--max-size", "2K"]).exits(2).says("doesn't fit");
}

#[test]
fn a_damaged_record_is_refused_and_an_unfinished_one_stays_so() {
    let project = Project::new();
    let run = project.run(CRASH).run_dir();
    fs::remove_file(project.path(&format!("{run}/crash/broken/seal.json"))).unwrap();
    bundle(&project, &[]).exits(0).says("did not finish");
    assert!(!Contents::of(&project).0.contains_key("run/crash/broken/seal.json"));
    let verified = project.reprolab(&["verify", "b.zip", "--json"]);
    verified.verdicts(&["inconclusive", "inconclusive"]);

    let before = fs::read(project.path("b.zip")).unwrap();
    project.write(&format!("{run}/crash/fine/engine.log"), "");
    bundle(&project, &[]).exits(2).says("`fine` is damaged: engine.log");
    assert_eq!(fs::read(project.path("b.zip")).unwrap(), before);
}

#[test]
fn a_bad_bundle_is_refused_and_nothing_is_written() {
    let project = bundled(CRASH);
    let whole = fs::read(project.path("b.zip")).unwrap();
    let edited = |edit: &dyn Fn(&mut Contents)| {
        let mut contents = Contents::of(&project);
        edit(&mut contents);
        contents.zip(|_| {})
    };
    let with_file = |name: &str| {
        Contents::of(&project)
            .zip(|zip| zip.start_file(name, SimpleFileOptions::default()).unwrap())
    };
    let resummed = |name: &str, old: &str, new: &str| {
        edited(&|contents| {
            contents.replace(name, old, new);
            contents.resum(|_| {});
        })
    };
    let cases = [
        (whole[..whole.len() / 2].to_vec(), "truncated"),
        (Vec::new(), "no zip file"),
        (vec![0; 25_000_001], "larger than the 25 MB"),
        (
            edited(&|contents| contents.replace("repro.sh", "set -eu", "set -ex")),
            "repro.sh doesn't match",
        ),
        (edited(&|contents| drop(contents.0.remove("issue.md"))), "issue.md is missing"),
        (edited(&|contents| drop(contents.0.remove("manifest.json"))), "no manifest.json"),
        (
            edited(&|contents| contents.replace("manifest.json", "a host name", "nothing")),
            "manifest.json was edited",
        ),
        (with_file("b/extra"), "not in its manifest"),
        (with_file("b/../../escaped"), "could leave its folder"),
        (with_file(&project.path("escaped").to_string_lossy()), "could leave its folder"),
        (
            Contents::of(&project)
                .zip(|zip| zip.add_symlink("b/link", "..", SimpleFileOptions::default()).unwrap()),
            "is a link",
        ),
        (edited(&|contents| contents.resum(|all| all["format"] = 2.into())), "upgrade reprolab"),
        (
            edited(&|contents| {
                contents.resum(|all| all["files"]["issue.md"]["bytes"] = (1u64 << 40).into())
            }),
            "would unpack to more",
        ),
        (
            edited(&|contents| {
                contents.resum(|all| all["verdicts"][0]["verdict"] = "regressed".into())
            }),
            "its record gives clean",
        ),
        (resummed("run/verdicts.json", "\"clean\"", "\"regressed\""), "verdicts.json doesn't say"),
        (
            resummed("run/crash/broken/journal.jsonl", "\"signal\":11", "\"signal\":6"),
            "doesn't match its seal",
        ),
        (
            resummed(
                "run/crash/scenario.json",
                "{{ files }}/scenario/s.yaml",
                "{{ files }}/../s.yaml",
            ),
            "outside its folder",
        ),
    ];
    let empty = Project::new();
    fs::create_dir(empty.path("tmp")).unwrap();
    for (bytes, reason) in cases {
        empty.write("bad.zip", bytes);
        for args in [&["verify", "bad.zip"][..], &["replay", "bad.zip", "--trust"]] {
            let output = empty.command(args).env("TMPDIR", empty.path("tmp")).output().unwrap();
            Ran::from(output).exits(2).says(reason);
        }
        let count = |folder: &str| fs::read_dir(empty.path(folder)).unwrap().count();
        assert_eq!((count(""), count("tmp")), (3, 0), "{reason}");
    }
    assert!(!project.path("escaped").exists());
}

#[test]
fn replay_shows_what_it_would_do_and_waits_for_a_yes() {
    let project = Project::new();
    let mark = project.path("mark");
    project
        .run(&format!("setup: [[sh, -c, 'touch \"$MARK\"']]\nenv: {{MARK: {}}}", mark.display()))
        .verdicts(&["clean"]);
    bundle(&project, &[]).exits(0);
    fs::remove_file(&mark).unwrap();
    let answer = |text: &str| -> Ran {
        let mut child =
            project.command(&["replay", "b.zip"]).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    };
    for refusal in ["", "\n", "no\n"] {
        answer(refusal)
            .exits(2)
            .says("touch \"$MARK\"")
            .says("server.py")
            .says("Devices: none")
            .says("--trust");
        assert!(!mark.exists());
    }
    answer("yes\n").exits(0);
    assert!(mark.exists());
}

#[test]
fn replay_hands_over_only_the_named_secrets() {
    let project = Project::new();
    // A converter runs on the host, where a run would give it the whole environment.
    project.write(
        "s.yaml",
        "lab: scripted
model: {convert: {run: [[sh, -c, 'echo \"$KEY,$OTHER\" >\"$0\"', '{{ output }}']], output: seen}}
steps: [{name: look, exec: [cat, '{{ model }}'], env: {GIVEN: '{{ secret.KEY }}'}}]
checks: {only-named: {exec: look, matches: '^.+,$'}}",
    );
    Ran::from(project.command(&["run", "s.yaml"]).env("KEY", "the-authors").output().unwrap())
        .exits(0);
    bundle(&project, &[]).exits(0);
    let project = stranger(project);
    let replay = |flags: &[&str]| -> Ran {
        let mut command =
            project.command(&[&["replay", "b.zip", "--trust", "--json"], flags].concat());
        command.envs([("KEY", "the-maintainers"), ("OTHER", "not-for-it")]).output().unwrap().into()
    };
    replay(&[]).exits(2).says("--secret KEY");
    replay(&["--secret", "KEY"]).verdicts(&["clean"]);
}

#[test]
fn issue_md_follows_the_upstream_form_and_names_the_first_bad_commit() {
    let project = Project::new();
    let run = project.run(CRASH).run_dir();
    let found = json!({"scenario": "crash", "first_bad": "0123abc", "first_fixed": null});
    project.write(&format!("{run}/bisect.json"), found.to_string());
    bundle(&project, &[]).exits(0);
    let issue = Contents::of(&project).text("issue.md");
    for part in [
        "Misc. bug:",
        "### Command line",
        "in your own words",
        "killed by SIGSEGV",
        "### First Bad Commit\n\nFirst bad, by bisection: `0123abc`\n\n#",
    ] {
        assert!(issue.contains(part), "no {part:?} in {issue}");
    }

    project.write("m.gguf", "weights");
    project.run(&format!("model: {{path: m.gguf}}{CRASH}")).exits(0);
    bundle(&project, &[]).exits(0);
    let contents = Contents::of(&project);
    let issue = contents.text("issue.md");
    assert!(issue.contains("Eval bug:") && issue.contains(&sha256(b"weights")), "{issue}");
    assert!(contents.0.keys().all(|name| !name.ends_with(".gguf")));
    let lacking = stranger(project);
    lacking.reprolab(&["replay", "b.zip", "--trust"]).exits(2).says("--model PATH");
    lacking.repro_sh(&[], &[]).exits(3).says("set REPRO_MODEL");
    lacking.write("mine.gguf", "other weights");
    lacking.reprolab(&["replay", "b.zip", "--trust", "--model", "mine.gguf"]).exits(0);
    lacking.repro_sh(&[], &[("REPRO_MODEL", "mine.gguf")]).exits(0).says("not the recorded one");

    lacking.run_with("lab: {api: vllm, serve: [sh, -c, 'exit 1']}", &[]).exits(1);
    bundle(&lacking, &[]).exits(0);
    assert!(Contents::of(&lacking).text("issue.md").contains("### Your current environment"));
}

#[test]
fn issue_md_has_a_later_request_that_the_failed_check_compares_with() {
    let project = bundled(
        "variants: {found: {expect: {fails: [alike]}}}
steps:
  - send: {first: {prompt: a, body: {say: one}}}
  - send: {second: {prompt: b, body: {say: two}}}
  - send: {third: {prompt: c}}
checks: {alike: {request: first, same_as: {request: second}}}",
    );
    let issue = Contents::of(&project).text("issue.md");
    assert!(issue.contains("# second\n") && !issue.contains("# third"), "{issue}");
    assert!(issue.contains("equal: the reply to `first`, and the reply to `second`."), "{issue}");
}

#[test]
fn issue_md_has_no_request_that_names_the_model_by_its_path() {
    let project = Project::new();
    project.write("m.gguf", "weights");
    project
        .run(&format!("model: {{path: m.gguf}}\nargs: [--name, '{{{{ model }}}}']{CRASH}"))
        .exits(0);
    bundle(&project, &[]).exits(0);
    let issue = Contents::of(&project).text("issue.md");
    assert!(issue.contains("--name MODEL") && !issue.contains(r#""model":"#), "{issue}");
}

#[test]
fn text_from_users_and_engines_stays_text() {
    let (project, odd) =
        (Project::new(), "``` <script>x</script> $(touch pwned) `touch pwned` '\" \u{1b}[2J");
    let (name, flood) = ("a $(touch pwned) 'b", format!("{}\n", "`".repeat(900)).repeat(200));
    let scenario = json!({
        "lab": "scripted",
        "env": {"ODD": odd},
        "variants": {name: {}},
        "model": {"convert": {"run": [["sh", "-c", "echo \"$1\" >\"$0\"", "{{ output }}", odd]], "output": "m"}},
        "steps": [{"send": {"ask": {"prompt": odd.repeat(500), "count": 9, "body": {"say": odd, "log": flood + odd}}}}],
        "checks": {"plain": {"request": "ask", "equals": "no"}},
    });
    project.run_with(&scenario.to_string(), &[]).verdicts(&["regressed"]);
    bundle(&project, &[]).exits(0);
    let issue = Contents::of(&project).text("issue.md");
    assert!(issue.chars().count() < 65_536 && !issue.contains('\u{1b}'));
    let mut fence = None;
    for line in issue.lines() {
        let ticks = line.len() - line.trim_start_matches('`').len();
        match fence {
            Some(open) if ticks >= open => fence = None,
            None if ticks >= 3 => fence = Some(ticks),
            None => assert!(!line.contains("<script>"), "{line}"),
            Some(_) => {}
        }
    }
    let shown = project.repro_sh(&[name], &[]);
    shown.exits(0).says("SYMPTOM SHOWN");
    let asked = project.reprolab(&["replay", "b.zip"]);
    assert!(!shown.stdout.contains('\u{1b}') && !asked.stderr.contains('\u{1b}'));
    assert!(
        walkdir::WalkDir::new(project.path(""))
            .into_iter()
            .flatten()
            .all(|entry| entry.file_name() != "pwned")
    );
}
