//! Files that commands write: tried first, never over the user's own, and never at a verdict's cost.

use crate::gate::reprolab;
use crate::support::Project;

#[test]
fn a_place_that_cannot_be_written_is_refused_before_the_work() {
    let project = Project::new();
    let scenario = "lab: scripted\nsteps: [exec: ['true']]";
    project.write("s.yaml", scenario);
    for command in [
        "run s.yaml --junit",
        "compare s.yaml --junit",
        "bisect s.yaml --versions 1,2 --junit",
        "judge latest --junit",
        "replay b.zip --junit",
        "report latest -o",
        "bundle latest -o",
        "shrink s.yaml -o",
        "runs --trend",
    ] {
        reprolab(&project, &format!("{command} s.yaml/x")).exits(2).says("can't write s.yaml/x");
        reprolab(&project, &format!("{command} labs")).exits(2).says("is a folder");
    }
    reprolab(&project, "run --junit s.yaml s.yaml").exits(2).says("would replace");
    assert_eq!(project.read("s.yaml"), scenario);
    assert!(!project.path("artifacts").exists());
}

#[test]
fn a_write_that_fails_at_the_end_keeps_the_verdict() {
    let project = Project::new();
    for (probe, verdict, code) in [("false", "regressed", 1), ("true", "clean", 3)] {
        let yaml = format!("lab: scripted\nsteps: [exec: ['{probe}']]");
        let ran = project.run_with(&yaml, &["--junit", "/dev/full"]);
        ran.verdicts(&[verdict]).exits(code).says("can't write /dev/full");
    }
}

#[test]
fn a_bundle_replaces_only_a_bundle_unless_it_is_told_to() {
    let project = Project::new();
    let zip = project.run("steps: [exec: ['false']]").run_dir() + ".zip";
    reprolab(&project, "bundle latest").exits(0);
    reprolab(&project, "bundle latest").exits(0);
    project.write(&zip, "my own");
    reprolab(&project, "bundle latest").exits(2).says("would be replaced");
    assert_eq!(project.read(&zip), "my own");
}

#[test]
fn shrink_neither_replaces_nor_uses_other_files_in_its_folder() {
    let project = Project::new();
    let own = project.write("small.files/patched-mixed-load/notes.txt", "my own");
    reprolab(&project, "shrink patched-mixed-load -o small.yaml").exits(2).says("other files");
    assert_eq!(project.read(own), "my own");
}
