//! Engines that misbehave, each with the one check that must name it.

use std::net::TcpListener;

use crate::support::{Project, eventually, is_alive, lacks, lacks_root, succeeds};

fn with_fault(fault: &str, stream: bool, timeouts: &str) -> String {
    format!(
        "timeouts: {{{timeouts}}}
steps: [{{send: {{a: {{prompt: hi, stream: {stream}, schema: {{type: object}}, body: {{fault: {fault}}}}}}}}}]
checks: {{own: {{request: a, equals: never}}}}"
    )
}

#[test]
fn a_root_cause_hides_its_consequences() {
    let project = Project::new();
    for (fault, stream, check, evidence) in [
        ("crash", true, "survives", "killed by SIGSEGV"),
        ("error-then-die", true, "survives", "killed by SIGSEGV"),
        ("fail-then-die", false, "survives", "killed by SIGSEGV"),
        ("error-frame", true, "status-ok", "error frame"),
        ("http-400", false, "status-ok", "HTTP 400"),
        ("hang-up", false, "status-ok", "no whole reply"),
        ("not-json", false, "status-ok", "invalid JSON"),
        ("cut", true, "stream-intact", "early end"),
        ("garbage", true, "stream-intact", "invalid JSON"),
        ("no-done", true, "stream-intact", "without [DONE]"),
    ] {
        project
            .run(&with_fault(fault, stream, ""))
            .verdicts(&["regressed"])
            .fails(&[check])
            .says(evidence);
    }
}

#[test]
fn an_engine_that_never_finishes_is_unresponsive() {
    let project = Project::new();
    for (fault, timeouts, evidence) in [
        ("hang", "request: 1s", "timed out"),
        ("stall", "stall: 1s", "stalled"),
        ("keep-alive", "stall: 1s", "stalled"),
        ("drip", "request: 2s", "timed out"),
        ("endless", "", "size limit"),
    ] {
        project
            .run(&with_fault(fault, true, timeouts))
            .verdicts(&["regressed"])
            .fails(&["responsive"])
            .says(evidence);
    }
}

#[test]
fn an_engine_starts_again_for_the_round_after_a_crash() {
    let ran = Project::new()
        .run("steps: [{rounds: 4, send: {a: {prompt: hi, body: {fault: crash, every: 2}}}}]");
    let failed = &ran.fails(&["survives"]).result(0)["failed"][0];
    assert_eq!((failed["hits"].as_u64(), failed["trials"].as_u64()), (Some(2), Some(4)));
}

#[test]
fn an_engine_that_does_not_start_fails_starts_alone() {
    let project = Project::new();
    let steps =
        "steps: [{send: {a: {prompt: {tokens: 5}}}}]\nchecks: {c: {request: a, same_as: solo}}";
    let expecting = |pattern| {
        format!(
            "args: [--fail-start, no model]\nvariants: {{v: {{expect: {{fails: {{starts: {pattern}}}}}}}}}\n{steps}"
        )
    };
    project
        .run(&expecting("no model"))
        .verdicts(&["reproduced"])
        .fails(&["starts"])
        .says("exited with status 1");
    project.run(&expecting("bad flag")).verdicts(&["other-failure"]);
    project
        .run("args: [--never-ready]\ntimeouts: {start: 1s}")
        .fails(&["starts"])
        .says("not ready after 1s");
}

#[test]
fn floods_endless_lines_and_binary_logs_are_judged_like_any_other() {
    let project = Project::new();
    for kind in ["lines", "one-line", "binary"] {
        project.run(&format!("args: [--flood, {kind}]\nchecks: {{last: {{log: '^end of the flood$', equals: 1}}}}")).verdicts(&["clean"]);
    }
    project
        .run("args: [--flood, lines]\nchecks: {all: {log: the same line, equals: 200000}}")
        .verdicts(&["clean"]);
    project.write(
        "s.yaml",
        "lab: scripted\nargs: [--flood, binary]\nchecks: {none: {log: not text, equals: 0}}",
    );
    let ran = project.reprolab(&["run", "s.yaml"]);
    assert!(!ran.exits(1).says("200000 matching lines").stdout.contains('\x1b'));
}

#[test]
fn an_engine_that_ignores_sigterm_or_forks_away_is_killed() {
    let project = Project::new();
    let pids = project.path("pids").display().to_string();
    project
        .run(&format!("args: [--ignore-term, --pid-file, {pids}, --fork-away, {pids}]"))
        .verdicts(&["clean"]);
    assert_eq!(project.read("pids").lines().map(is_alive).collect::<Vec<_>>(), [false, false]);
}

#[test]
fn a_port_that_someone_else_took_is_an_error_and_no_verdict() {
    // The setup step tells the test the port, and waits until the test has taken it.
    let setup = r#"setup: [[sh, -c, "echo {{ port }} > {{ here }}/port; until [ -e {{ here }}/taken ]; do sleep 0.05; done"]]"#;
    for shares in [false, true] {
        let project = Project::new();
        project.write(
            "s.yaml",
            format!("lab: scripted\nargs: [{}]\n{setup}", if shares { "--share-port" } else { "" }),
        );
        let run = project.command(&["run", "s.yaml", "--json"]).spawn().unwrap();
        eventually("the port is known", || project.read("port").ends_with('\n'));
        let _stranger = project.serve_with(&[project.read("port").trim(), "--share-port"]);
        project.write("taken", "");
        let ran = crate::support::Ran::from(run.wait_with_output().unwrap());
        ran.verdicts(&["error"]).says("was taken by a process that is not the engine's");
    }
}

#[test]
fn no_server_at_the_url_is_an_error() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    Project::new()
        .run_with("lab: scripted", &["--url", &format!("http://{closed}")])
        .verdicts(&["error"])
        .says("no server answers");
}

#[test]
fn a_full_disk_is_an_error_and_never_clean() {
    if lacks_root() || lacks("mount namespaces", succeeds("unshare", &["--mount", "true"])) {
        return;
    }
    let project = Project::new();
    project.write(
        "s.yaml",
        format!(
            "lab: scripted\nargs: [--flood, lines, --pid-file, {}]",
            project.path("pid").display()
        ),
    );
    let script = r#"mkdir small && mount -t tmpfs -o size=1m none small && { "$0" run s.yaml --artifacts small; echo "run: $?"; "$0" judge latest --artifacts small --json; }"#;
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script, crate::support::BINARY])
        .current_dir(project.path(""))
        .env("REPROLAB_CACHE", project.path(".cache"));
    let ran = crate::support::Ran::from(command.output().unwrap());
    ran.says("No space left on device").says("run: 3");
    assert!(!ran.stdout.contains(r#""clean""#) && !is_alive(project.read("pid").trim()), "{ran}");
}
