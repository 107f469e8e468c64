//! How repro.sh obtains an engine, sends and judges, with the scripted server and a tiny C engine.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use super::{bundle, sha256, stranger};
use crate::support::{Project, lacks_docker};

#[test]
fn repro_sh_sends_the_recorded_bytes_in_the_planned_order() {
    let project = Project::new();
    let trace = project.path("trace");
    project
        .run(&format!(
            "args: [--trace={}]
steps:
  - rounds: 2
    send:
      second: {{prompt: Two, after: {{first_token: first}}}}
      first: {{prompt: {{tokens: 9}}, stream: true, body: {{delay: 0.3}}}}
  - restart: {{}}
  - send: {{many: {{prompt: More, count: 4, concurrency: 2}}}}",
            trace.display()
        ))
        .verdicts(&["clean"]);
    let sent = || -> Vec<String> {
        let lines = fs::read_to_string(&trace).unwrap();
        fs::remove_file(&trace).unwrap();
        lines.lines().filter(|line| line.starts_with("POST /v1/chat")).map(str::to_owned).collect()
    };
    let recorded = sent();
    assert_eq!(recorded.len(), 8);
    bundle(&project, &[]).exits(0);
    project.repro_sh(&[], &[]).exits(0);
    assert_eq!(sent(), recorded);
}

const ENGINE: &str = "#include <stdio.h>\nint main(void) {\n    puts(\"42\");\n}\n";
const PATCH: &str = "--- a/main.c\n+++ b/main.c\n@@ -1,4 +1,4 @@\n #include <stdio.h>\n int main(void) {\n-    puts(\"42\");\n+    puts(\"41\");\n }\n";

/// A stock and a patched build of the C engine in engine/, from `source`.
fn run_c_engine(project: &Project, source: &str) {
    project.write("bug.patch", PATCH);
    let yaml = format!(
        "lab:
  api: openai
  serve: ['{{{{ prefix }}}}/engine']
  tools: {{run: [[sh, -c, 'echo -O1 >\"$0/flags\"', '{{{{ tools }}}}']]}}
  build: {{env: {{CC: cc}}, run: [[sh, -c, '$CC $(cat \"$1/flags\") main.c -o \"$0/engine\"', '{{{{ prefix }}}}', '{{{{ tools }}}}']]}}
source: {source}
setup: [[cp, '{{{{ prefix }}}}/engine', copy]]
variants:
  stock: {{}}
  patched: {{patches: [bug.patch], expect: {{fails: [answer]}}}}
steps: [{{name: ask, exec: [./copy]}}]
checks: {{answer: {{exec: ask, same_as: {{variant: stock}}, variants: [patched]}}}}"
    );
    project.run_with(&yaml, &["--runtime", "process"]).verdicts(&["clean", "reproduced"]);
    bundle(project, &[]).exits(0);
}

fn inside(project: &Project, script: &str) {
    let status = Command::new("sh").args(["-ec", script]).current_dir(project.path("")).status();
    assert!(status.unwrap().success(), "{script}");
}

#[test]
fn repro_sh_builds_the_recorded_commit_with_its_patch() {
    let project = Project::new();
    project.write("engine/main.c", ENGINE);
    let commit = "git add . && git -c user.name=t -c user.email=t@example.org commit -qm change";
    inside(&project, &format!("cd engine && git init -qb main && {commit}"));
    run_c_engine(
        &project,
        &format!("{{git: 'file://{}', rev: main}}", project.path("engine").display()),
    );
    // The branch moves on, to a source that the patch doesn't fit.
    project.write("engine/main.c", ENGINE.replace("42", "7"));
    inside(&project, &format!("cd engine && {commit}"));

    project.repro_sh(&[], &[]).exits(0).says("differs from `stock`: \"41\"").says("SYMPTOM SHOWN");
    project.repro_sh(&["stock"], &[]).exits(0).says("  42\n");
    project.repro_sh(&[], &[("REPRO_SOURCE", "engine")]).exits(3).says("does not apply");
    project.reprolab(&["replay", "b.zip", "--trust", "--json"]).verdicts(&["clean", "reproduced"]);

    let run = project.reprolab(&["judge", "latest", "--json"]).run_dir();
    project.write(&format!("{run}/s/files/scenario/bug.patch"), PATCH.replace("41", "40"));
    bundle(&project, &[]).exits(2).says("bug.patch is not as the run left it");
}

#[test]
fn a_local_source_is_asked_for() {
    let author = Project::new();
    author.write("engine/main.c", ENGINE);
    run_c_engine(&author, "{path: engine}");
    let project = stranger(author);
    project.reprolab(&["replay", "b.zip", "--trust"]).exits(2).says("--source PATH");
    project.repro_sh(&[], &[]).exits(3).says("set REPRO_SOURCE");
    project.write("mine/main.c", ENGINE);
    project.reprolab(&["replay", "b.zip", "--trust", "--source", "mine"]).exits(0);
    project.repro_sh(&[], &[("REPRO_SOURCE", "mine")]).exits(0).says("SYMPTOM SHOWN");
    assert_eq!(project.read("mine/main.c"), ENGINE);
}

#[test]
fn repro_sh_fetches_an_archive_and_checks_its_sum() {
    let project = Project::new();
    project.write("engine-1/src/main.c", ENGINE);
    inside(&project, "tar -czf engine.tar.gz engine-1");
    let archive = fs::read(project.path("engine.tar.gz")).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!(
        "{{url: 'http://{}/engine.tar.gz', sha256: '{}', subdir: src}}",
        listener.local_addr().unwrap(),
        sha256(&archive)
    );
    let server = std::thread::spawn(move || {
        for body in [&archive[..], b"something else", &archive] {
            let (mut stream, mut head) = (listener.accept().unwrap().0, Vec::new());
            while !head.ends_with(b"\r\n\r\n") {
                let mut byte = [0];
                stream.read_exact(&mut byte).unwrap();
                head.extend(byte);
            }
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    run_c_engine(&project, &source);
    project.repro_sh(&[], &[]).exits(3).says("doesn't have the recorded sha256");
    project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
    server.join().unwrap();
}

#[test]
fn repro_sh_patches_and_runs_an_image() {
    if lacks_docker() {
        return;
    }
    let project = Project::new();
    project.write("server.py", include_str!("../../support/server.py"));
    project.write("bug.patch", "--- /dev/null\n+++ b/broken\n@@ -0,0 +1 @@\n+yes\n");
    let yaml = "
lab:
  api: llama-cpp
  patch_root: [echo, /opt]
  serve: [sh, -c, 'cat /opt/broken; exec python3 \"$@\"', sh, '{{ here }}/server.py', '{{ port }}', --host, '{{ host }}']
source: {image: 'reprolab-base:bookworm'}
patches: [bug.patch]
limits: {memory_max: 512M}
variants: {v: {expect: {fails: {survives: SIGSEGV, whole: ''}}}}
steps: [{send: {ask: {prompt: Hi, body: {fault: crash}}}}]
checks: {whole: {log: ^yes$, equals: 0}}";
    project.run_with(yaml, &[]).verdicts(&["reproduced"]);
    bundle(&project, &[]).exits(0);
    project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
    let mounted = format!("volume={}", project.path("b/work").display());
    let left = Command::new("docker").args(["ps", "-aq", "--filter", &mounted]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&left.stdout), "");
}
