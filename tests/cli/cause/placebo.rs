use serde_json::{Value, json};

use crate::support::{Project, repository};

const PROBE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    unsigned char *block = malloc(4000);
    if (strcmp(argv[1], "steady") == 0) memset(block, 7, 4000);
    printf("%d\n", strcmp(argv[1], "noisy") == 0 ? getpid() : block[2000]);
}
"#;

const SCENARIO: &str = r#"
lab: {api: openai, serve: [unused]}
matrix: {kind: [steady, noisy, uninitialised]}
steps:
  - {name: probe, exec: ["{{ here }}/probe", "{{ kind }}"]}
"#;

#[test]
fn it_tells_a_read_of_uninitialised_memory_from_noise_and_from_a_steady_probe() {
    let project = Project::new();
    let (source, probe) = (project.write("probe.c", PROBE), project.path("probe"));
    assert!(crate::support::succeeds(
        "cc",
        &[source.to_str().unwrap(), "-o", probe.to_str().unwrap()]
    ));
    let ran = project.run_with(SCENARIO, &["--placebo", "--runtime", "process"]);
    let found = ran.exits(4).verdicts(&["clean"; 3]).json()["placebo"].clone();
    let column =
        |key| found.as_array().unwrap().iter().map(|one| one[key].clone()).collect::<Value>();
    assert_eq!(column("effect"), json!(["steady", "noisy", "layout-dependent"]));
    assert_eq!(column("runs"), json!([8, 24, 24]));
    assert_eq!(found[2]["settings"], json!(["MALLOC_PERTURB_=85", "MALLOC_PERTURB_=170"]));
}

#[test]
fn a_failure_that_comes_with_the_size_of_the_environment_is_flagged() {
    let project = Project::new();
    let probe = r#"[sh, -c, "[ ${#PLACEBO_PADDING} != 600 ]"]"#;
    project
        .write("s.yaml", format!("lab: {{api: openai, serve: [unused]}}\nsteps: [exec: {probe}]"));
    let ran = project.reprolab(&["run", "s.yaml", "--placebo", "--runtime", "process"]);
    ran.exits(4).says("depends on memory layout").says("the check `exec-ok`").says("valgrind");
    ran.says("with: PLACEBO_PADDING of length 600\n");

    // The file still says all that one of format 1 said of this probe.
    let run = project.reprolab(&["judge", "latest", "--json"]).run_dir();
    let read = |file: String| serde_json::from_str::<Value>(&project.read(file)).unwrap();
    let now = read(format!("{run}/placebo.json"));
    let then = read(repository("tests/fixtures/causes-1/placebo.json"));
    assert_eq!(now["format"], 2);
    for (key, value) in then[1].as_object().unwrap() {
        let kept = now["placebo"][0].get(key).unwrap();
        assert!(kept == value || ["variant", "p", "runs"].contains(&key.as_str()), "{key}: {now}");
    }
}

#[test]
fn a_stray_read_that_also_finds_a_pointer_is_still_flagged() {
    let project = Project::new();
    let probe = PROBE.replace("printf(\"%d\\n\",", "printf(\"%lu %d\\n\", (unsigned long)block,");
    let source = project.write("probe.c", probe);
    let output = project.path("probe");
    assert!(crate::support::succeeds(
        "cc",
        &[source.to_str().unwrap(), "-o", output.to_str().unwrap()]
    ));
    let flags = ["--placebo", "--runtime", "process", "--set", "kind=uninitialised"];
    let ran = project.run_with(SCENARIO, &flags);
    assert_eq!(ran.exits(4).json()["placebo"][0]["effect"], "layout-dependent", "{ran}");
}

#[test]
fn a_weak_sign_gets_twice_the_runs() {
    let project = Project::new();
    // Every run differs, but for those of one setting. Its first sweep is spoilt.
    let probe = r#"echo >> "$1"; n=$(wc -l < "$1")
        if [ "$MALLOC_PERTURB_" = 85 ] && [ $n -gt 8 ]; then echo filled; else echo run $n; fi"#;
    project.write("probe.sh", probe);
    let yaml = r#"
lab: {api: openai, serve: [unused]}
steps: [exec: [sh, "{{ here }}/probe.sh", "{{ here }}/runs"]]"#;
    let ran = project.run_with(yaml, &["--placebo", "--runtime", "process"]);
    let found = &ran.exits(4).json()["placebo"][0];
    assert_eq!((&found["effect"], &found["runs"]), (&json!("layout-dependent"), &json!(48)));
}
