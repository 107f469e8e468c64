//! `bisect`, `shrink` and `run --placebo` on real llama.cpp.

use serde_json::{Value, json};

use crate::support::{Project, Ran, repository};

fn reprolab(project: &Project, line: &str) -> Ran {
    let flags = ["--runtime", "process", "--json"];
    project.reprolab(&line.split(' ').chain(flags).collect::<Vec<_>>())
}

#[test]
fn bisect_finds_where_ignore_eos_broke_and_was_fixed() {
    let project = Project::with_shared_cache();
    let found = reprolab(&project, "bisect ignore-eos --versions 7423,7700,9222").exits(0).json();
    assert_eq!((&found["first_bad"], &found["first_fixed"]), (&json!("7700"), &json!("9222")));
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn bisect_finds_a_planted_commit_in_the_real_source_without_building_it_all_again() {
    let project = Project::with_shared_cache();
    // Without a build, the engine is the source tree itself.
    let export = r#"
lab: {extends: llama-cpp-cpu, build: null, tools: null}
steps: [exec: [cp, -r, "{{ prefix }}", REPO]]
"#;
    project.write("export.yaml", export.replace("REPO", project.path("repo").to_str().unwrap()));
    reprolab(&project, "run export.yaml").exits(0);
    let history = r#"
        set -e; rm -rf .git; git init -q -b main; git add -Af
        commit() { git -c user.name=test -c user.email=test@example.invalid commit -qam "$1"; }
        main=tools/server/main.cpp
        commit import
        echo 'this does not compile' >> $main; commit break
        sed -i '$s|.*|// fixed|' $main; commit fix
        sed -i '1i #include <stdlib.h>' $main
        sed -i 's|return|setenv("LLAMA_ARG_ENDPOINT_SLOTS", "0", 0); &|' $main; commit plant
    "#;
    let mut shell = std::process::Command::new("sh");
    Ran::from(shell.args(["-c", history]).current_dir(project.path("repo")).output().unwrap())
        .exits(0);
    let scenario = r#"
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 512]
variants: {broken: {expect: {fails: {status-ok: "501"}}}}
steps: [send: {slots: {path: /slots}}]
"#;
    project.write("s.yaml", scenario);
    let ran = reprolab(&project, "bisect s.yaml --git repo --good main~3 --bad main");
    let found = ran.exits(0).json();
    assert_eq!(found["changes"][0]["candidates"][0]["title"], "plant", "{ran}");

    let search = project.path(found["search_dir"].as_str().unwrap());
    let files = walkdir::WalkDir::new(search).into_iter().flatten();
    let logs = files.filter(|file| file.file_name() == "build.log");
    let compiled: Vec<usize> =
        logs.map(|log| project.read(log.path()).matches("] Building C").count()).collect();
    assert!(compiled.iter().filter(|files| **files > 0).count() >= 3, "{compiled:?}");
    assert!(compiled.iter().filter(|files| **files > 100).count() <= 1, "{compiled:?}");
}

#[test]
fn shrink_finds_the_one_request_that_shows_the_usage_chunk() {
    let project = Project::with_shared_cache();
    let padded = r#"
extends: usage-chunk
args: []
lab: {extends: llama-cpp-cpu, env: {LLAMA_ARG_THREADS: 1, LLAMA_ARG_CTX_SIZE: 512}}
steps:
  - send: {before: {prompt: Hello., count: 2, body: {max_tokens: 1}}}
  - send:
      hi: {prompt: Say hi., stream: true, body: {max_tokens: 2}}
      beside: {prompt: Hello., body: {max_tokens: 1}}
"#;
    project.write("padded.yaml", padded);
    let shrunk = reprolab(&project, "shrink padded.yaml -o small.yaml").exits(0).json();
    assert_eq!(
        (&shrunk["before"]["requests"], &shrunk["after"]["requests"]),
        (&json!(4), &json!(1))
    );
    assert!(shrunk["runs_on_kept_engine"].as_u64() > Some(0));
    reprolab(&project, "run small.yaml").exits(0).verdicts(&["reproduced", "clean"]);
}

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn placebo_flags_the_mrope_overread_and_not_its_control() {
    let project = Project::with_shared_cache();
    let probe = std::fs::read(repository("scenarios/mrope-pos-overread/probe.c")).unwrap();
    project.write("probe.c", probe);
    let scenario = r#"
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-mrope
setup:
  - [cc, -std=c11, "{{ here }}/probe.c", -o, probe, "-I{{ prefix }}/include", "-L{{ prefix }}/lib",
     "-Wl,-rpath,{{ prefix }}/lib", -lllama, -lm]
variants:
  control: {vars: {batch: embeddings-4n}}
  stock: {vars: {batch: embeddings}, expect: {fails: [bit-identical]}}
steps:
  - {name: sweep, exec: [./probe, "{{ model }}", "{{ batch }}", 1, 2, 3, 5, 8, 16, 32, 64]}
checks:
  bit-identical: {exec: sweep, json: $.bit_identical, equals: true}
"#;
    project.write("s.yaml", scenario);
    let ran = reprolab(&project, "run s.yaml --placebo");
    let found = ran.exits(0).json()["placebo"].clone();
    let effects: Value =
        found.as_array().unwrap().iter().map(|one| one["effect"].clone()).collect();
    assert_eq!(effects, json!(["steady", "layout-dependent"]), "{ran}");
}
