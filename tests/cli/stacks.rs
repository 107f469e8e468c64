//! Stacks of crashes and hangs, from a small C program and from the scripted server.

use serde_json::Value;

use crate::support::{Project, Ran, lacks_docker, succeeds};

/// With tests/support/faulty.c compiled to bin/faulty.
fn with_program(flags: &[&str]) -> Project {
    let project = Project::new();
    let source = project.write("bin/faulty.c", include_str!("../support/faulty.c"));
    let (source, program) = (source.to_str().unwrap(), project.path("bin/faulty"));
    let words = [flags, &["-g", "-pthread", source, "-o", program.to_str().unwrap()]].concat();
    assert!(succeeds("cc", &words));
    project
}

fn probing(fault: &str) -> String {
    format!("steps: [{{exec: ['{{{{ here }}}}/bin/faulty', {fault}], timeout: 3s}}]")
}

fn failure(ran: &Ran) -> Value {
    ran.result(0)["failed"][0]["examples"][0].clone()
}

#[test]
fn a_crash_keeps_its_signal_and_gains_its_frames() {
    let project = with_program(&[]);
    for (fault, signature) in [
        ("read", "killed by SIGSEGV in read_null ← main"),
        ("call", "killed by SIGSEGV in call_null ← main"),
        ("overflow", "killed by SIGSEGV in recurse"),
        ("assert", "killed by SIGABRT: Assertion `count == N' failed"),
    ] {
        let ran = project.run(&probing(fault));
        let failed = ["exec-ok", "no-fatal-log"];
        ran.fails(&failed[..if fault == "assert" { 2 } else { 1 }]).says("bin/faulty.c:");
        assert_eq!(failure(&ran)["signature"]["detail"], signature);
        let log = project.read(format!("{}/s/default/engine.log", ran.run_dir()));
        assert!(log.contains("last words"), "buffered output was lost");
    }
}

#[test]
fn expect_matches_a_frame_or_the_signal_alone() {
    let project = with_program(&[]);
    for (pattern, verdict) in [
        ("read_null", "reproduced"),
        ("(?m)SIGSEGV$", "reproduced"),
        ("write_null", "other-failure"),
    ] {
        let expect = format!("variants: {{v: {{expect: {{fails: {{exec-ok: '{pattern}'}}}}}}}}");
        project.run(&format!("{expect}\n{}", probing("read"))).verdicts(&[verdict]);
    }
    let anchored = "variants: {v: {expect: {fails: {exec-ok: SIGSEGV$}}}}";
    project.run(&format!("{anchored}\n{}", probing("read"))).exits(1).says("only after `(?m)`");
}

#[test]
fn a_hang_has_every_thread() {
    let ran = with_program(&[]).run(&probing("hang"));
    ran.says("timed out").says("1 thread of `faulty` in wait_for_ever").says("`faulty` in main");
    let steps = "steps: [{timeout: 300ms, send: {a: {prompt: hi, body: {fault: hang}}}}]";
    Project::new()
        .run(steps)
        .fails(&["responsive"])
        .says("Python thread")
        .says("complete ← do_POST");
}

#[test]
fn python_gives_its_own_frames() {
    let project = Project::new();
    let steps = "steps: [{send: {a: {prompt: hi, body: {fault: crash}}}}]";
    project.run(steps).fails(&["survives"]).says("in die ← complete");
    project.write("raises.py", "def divide():\n    return 1 / 0\n\n\ndivide()\n");
    let ran = project.run("steps: [{exec: [python3, '{{ here }}/raises.py']}]");
    let wanted = "exited with status 1: ZeroDivisionError in divide ← <module>";
    assert_eq!(failure(&ran)["signature"]["detail"], wanted);
}

#[test]
fn the_users_own_sitecustomize_still_runs() {
    let project = Project::new();
    project.write("site/sitecustomize.py", "print('mine')");
    let steps = "steps: [{name: p, exec: [python3, -c, ''], env: {PYTHONPATH: '{{ here }}/site'}}]";
    project
        .run(&format!("{steps}\nchecks: {{c: {{exec: p, matches: mine}}}}"))
        .verdicts(&["clean"]);
}

#[test]
fn a_sanitizers_report_is_the_evidence() {
    let ran = with_program(&["-fsanitize=address"]).run(&probing("overrun"));
    let wanted =
        "exited with status 1: AddressSanitizer: heap-buffer-overflow in read_past_end ← main";
    assert_eq!(failure(&ran)["signature"]["detail"], wanted);
    ran.says("READ of size 4");
}

#[test]
fn where_there_is_no_stack_it_says_why() {
    with_program(&["-static"]).run(&probing("read")).says("linked statically");
    let project = with_program(&[]);
    project.run(&format!("stacks: false\n{}", probing("read"))).says("`stacks: false`");
    assert_eq!(project.journal("scope")[0]["takes_stacks"], false);
    let paused = "steps: [{signal: SIGSTOP}, {timeout: 300ms, send: {a: {prompt: hi}}}]";
    project.run(paused).fails(&["responsive"]).says("it may be stopped");
}

#[test]
fn stacks_are_taken_in_a_container() {
    if lacks_docker() {
        return;
    }
    let project = with_program(&[]);
    let contained = |steps: &str| project.run_with(&format!("lab: contained\n{steps}"), &[]);
    contained(&probing("read")).says("in read_null ← main").says("bin/faulty.c:");
    contained(&probing("hang")).says("in wait_for_ever");
    contained("steps: [{send: {a: {prompt: hi, body: {fault: crash}}}}]").says("in die ← complete");
}

#[test]
fn bisect_follows_one_crash_and_tells_of_another() {
    let project = with_program(&[]);
    let commit = |fault: &str, tag: &str| {
        project.write("engine/fault", fault);
        let git = "git -c user.name=t -c user.email=t@example.org";
        let script = format!(
            "cd {}; git init -q; git add .; {git} commit -q --allow-empty -m {fault}; git tag {tag}",
            project.path("engine").display()
        );
        assert!(succeeds("sh", &["-ec", &script]));
    };
    for (index, fault) in ["none", "write", "write", "none", "read"].iter().enumerate() {
        commit(fault, &format!("v{index}"));
    }
    project.write(
        "s.yaml",
        format!(
            "lab: {{api: openai, serve: [none], build: {{run: [[cp, fault, '{{{{ prefix }}}}']]}}}}
source: {{git: '{}', rev: v4}}
variants: {{v: {{expect: {{fails: {{exec-ok: SIGSEGV}}}}}}}}
steps: [{{exec: [sh, -c, 'exec $0 $(cat $1/fault)', '{{{{ here }}}}/bin/faulty', '{{{{ prefix }}}}']}}]",
            project.path("engine").display()
        ),
    );
    let found = project.reprolab(&[
        "bisect", "s.yaml", "--good", "v0", "--bad", "v4", "--json", "--runtime", "process",
    ]);
    found.exits(0).says("another crash: killed by SIGSEGV in write_null");
    assert_eq!(found.json()["changes"][0]["candidates"][0]["title"], "read");
}

#[test]
fn shrink_does_not_slip_to_another_crash() {
    let project = with_program(&[]);
    project.write(
        "s.yaml",
        "lab: scripted
variants: {v: {expect: {fails: {exec-ok: SIGSEGV}}}}
steps:
  - exec: [touch, needed]
  - exec: [sh, -c, 'test -e needed && exec $0 read; exec $0 write', '{{ here }}/bin/faulty']",
    );
    project.reprolab(&["shrink", "s.yaml", "-o", "small.yaml"]).exits(0).says("in write_null");
    assert!(project.read("small.yaml").contains("touch"));
}
