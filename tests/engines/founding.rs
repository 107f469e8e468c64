//! The founding bugs. OpenVINO and vLLM take too long to build for CI, so `just labs` runs those.

use crate::support::{Project, Ran, lacks_docker, repository};

fn run(scenario: &str, flags: &[&str]) -> Ran {
    Project::with_shared_cache().reprolab(
        &[&["run", &repository(&format!("scenarios/{scenario}")), "--json"], flags].concat(),
    )
}

#[test]
fn mrope_pos_overread() {
    run("mrope-pos-overread", &["--runtime", "process"]).exits(0).says("Invalid read of size 4");
}

#[test]
#[ignore = "builds llama.cpp once more; run with `just labs`"]
fn mrope_pos_overread_in_docker() {
    if !lacks_docker() {
        run("mrope-pos-overread", &["--runtime", "docker"]).exits(0).says("Invalid read of size 4");
    }
}

#[test]
#[ignore = "builds OpenVINO's backend; run with `just labs`"]
fn openvino_split_boundary() {
    run("openvino-split-boundary", &["--runtime", "process"]).exits(0);
}

#[test]
#[ignore = "installs vLLM; run with `just labs`"]
fn so_row_owners() {
    run("so-row-owners", &[]).verdicts(&["clean", "reproduced"]);
}

#[test]
#[ignore = "installs vLLM; run with `just labs`"]
fn so_row_owners_without_the_prefill_threshold_is_inconclusive() {
    run("so-row-owners", &["--set", "threshold=0", "--variant", "stock"])
        .verdicts(&["inconclusive"])
        .says("never held");
}
