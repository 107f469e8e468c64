use serde_json::{Value, json};

use crate::support::Project;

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
}
