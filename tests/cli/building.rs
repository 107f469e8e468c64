//! Sources, patches, models and the cache, with a C program that stands in for an engine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;
use sha2::{Digest, Sha256};

use crate::support::{Project, Ran, eventually, lacks_docker, signal};

const MAKEFILE: &str =
    "$(B)/engine: $(B)/main.o $(B)/word.o\n\tcc $^ -o $@\n$(B)/%.o: %.c\n\tcc -c $< -o $@\n";
const LAB: &str = r#"api: openai
serve: ["false"]
build:
  run:
    - [make, "B={{ build }}"]
    - [cp, "{{ build }}/engine", "{{ prefix }}/engine"]
"#;

fn word(word: &str) -> String {
    format!("const char *word(void) {{ return \"{word}\"; }}\n")
}

fn diff(from: &str, to: &str) -> String {
    format!("--- a/word.c\n+++ b/word.c\n@@ -1 +1 @@\n-{}+{}", word(from), word(to))
}

fn tiny_engine() -> Project {
    let project = Project::new();
    project.write("labs/tiny.yaml", LAB);
    project.write("my engine/Makefile", MAKEFILE);
    project.write(
        "my engine/main.c",
        "#include <stdio.h>\nconst char *word(void);\nint main(void) { puts(word()); }\n",
    );
    project.write("my engine/word.c", word("stock"));
    project.write("one.patch", diff("stock", "one"));
    project.write("two.patch", diff("one", "two"));
    project
}

/// A scenario that is clean if the engine prints `expected`.
fn printing(expected: &str, keys: &str) -> String {
    format!(
        "lab: tiny\n{keys}\nsteps: [{{name: p, exec: ['{{{{ prefix }}}}/engine']}}]\nchecks: {{c: {{exec: p, equals: {expected}}}}}"
    )
}

fn run(project: &Project, expected: &str, keys: &str) -> Ran {
    project.run_with(&printing(expected, keys), &["--runtime", "process"])
}

fn compiled(project: &Project, ran: &Ran) -> Vec<String> {
    let log = project.read(format!("{}/s/default/build.log", ran.run_dir()));
    log.lines()
        .filter_map(|line| Some(line.split_once("cc -c ")?.1.split(' ').next()?.to_owned()))
        .collect()
}

const LOCAL: &str = "source: {path: my engine}";

fn shares_objects_and_is_never_stale(runtime: &str) {
    let project = tiny_engine();
    let build = |expected: &str, patches: &str| {
        let ran = project.run_with(
            &printing(expected, &format!("{LOCAL}\npatches: [{patches}]")),
            &["--runtime", runtime],
        );
        assert_eq!(ran.verdicts(&["clean"]).result(0)["runtime"], runtime);
        compiled(&project, &ran)
    };
    assert_eq!(build("stock", ""), ["main.c", "word.c"]);
    assert_eq!(build("two", "one.patch, two.patch"), ["word.c"]);
    assert_eq!(build("one", "one.patch"), ["word.c"]);
    assert!(build("stock", "").is_empty());
    // The same name and size, and an older time.
    let old = std::fs::File::open(project.write("one.patch", diff("stock", "uno"))).unwrap();
    old.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(build("uno", "one.patch"), ["word.c"]);
    assert_eq!(project.read("my engine/word.c"), word("stock"));
}

#[test]
fn patches_share_objects_as_processes() {
    shares_objects_and_is_never_stale("process");
}

#[test]
fn patches_share_objects_in_containers() {
    if !lacks_docker() {
        shares_objects_and_is_never_stale("docker");
    }
}

#[test]
fn auto_says_why_it_chose_processes() {
    let project = tiny_engine();
    project.write("s.yaml", printing("stock", LOCAL));
    let without_docker = |flags: &[&str]| {
        let mut command = project.command(&[&["run", "s.yaml", "--json"], flags].concat());
        Ran::from(
            command
                .env("DOCKER_HOST", format!("unix://{}", project.path("none.sock").display()))
                .output()
                .unwrap(),
        )
    };
    without_docker(&[])
        .verdicts(&["clean"])
        .says("runtime: process (auto: no Docker engine answers");
    without_docker(&["--runtime", "docker"]).verdicts(&["error"]);
}

#[test]
fn failures_of_the_lab_are_errors_and_never_reproductions() {
    let project = tiny_engine();
    let expecting = |patches: &str| {
        format!("{LOCAL}\npatches: [{patches}]\nvariants: {{default: {{expect: {{fails: [c]}}}}}}")
    };
    run(&project, "x", &expecting("two.patch"))
        .verdicts(&["error"])
        .says("two.patch does not apply: hunk 1 (@@ -1 +1 @@) of word.c");
    project.write("typo.patch", diff("stock", "\" oops"));
    run(&project, "x", &expecting("typo.patch"))
        .verdicts(&["error"])
        .exits(3)
        .says("the build failed")
        .says("word.c:1");
    project.write("empty.patch", "no diff here\n");
    run(&project, "x", &expecting("empty.patch")).verdicts(&["error"]);
    run(&project, "stock", LOCAL).verdicts(&["clean"]);
}

#[test]
fn patches_apply_as_people_save_them() {
    let project = tiny_engine();
    let plain = diff("stock", "one");
    let utf16: Vec<u8> = format!("\u{feff}{}", plain.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let mail = format!(
        "From 0123 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] One\n\nWhy.\n---\n word.c | 2 +-\n\ndiff --git a/word.c b/word.c\n{plain}-- \n2.39.0\n"
    );
    let texts = [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        mail.replace('\n', "\r\n"),
        mail,
        plain.trim_end().into(),
        plain.replace(" a/", " ").replace(" b/", " "),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        project.write("saved.patch", bytes);
        run(&project, "one", &format!("{LOCAL}\npatches: [saved.patch]")).verdicts(&["clean"]);
    }
}

#[test]
fn a_fix_folder_is_applied_and_then_checked() {
    let project = tiny_engine();
    let fix = |apply: &str| {
        let script = format!(
            "import pathlib, sys\nfile = pathlib.Path(sys.argv[-1], 'word.c')\nif '--check' in sys.argv: sys.exit(0 if 'fixed' in file.read_text() else 1)\n{apply}\n"
        );
        project.write("fix/apply.py", script);
        run(&project, "fixed", &format!("{LOCAL}\npatches: [fix]"))
    };
    fix("file.write_text(file.read_text().replace('stock', 'fixed'))").verdicts(&["clean"]);
    fix("sys.exit(2)").verdicts(&["error"]).says("drifted");
    fix("pass").verdicts(&["error"]).says("is not in place");
}

#[test]
fn git_sources_by_commit_branch_and_pull_request() {
    let project = tiny_engine();
    let git = |args: &[&str]| {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
        let output = Command::new("git")
            .args(identity)
            .args(args)
            .current_dir(project.path("my engine"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let commit = |text: &str| {
        project.write("my engine/word.c", word(text));
        git(&["add", "."]);
        git(&["commit", "-m", text]);
        git(&["rev-parse", "--short", "HEAD"])
    };
    git(&["init", "-b", "main"]);
    let first = commit("first");
    git(&["update-ref", "refs/pull/7/head", &commit("proposed")]);
    git(&["reset", "--hard", &first]);
    commit("second");
    let url = format!("'file://{}'", project.path("my engine").display());
    for repository in ["my engine", &url] {
        run(&project, "first", &format!("source: {{git: {repository}, rev: {first}}}"))
            .verdicts(&["clean"]);
        run(&project, "proposed", &format!("source: {{git: {repository}, pr: 7}}"))
            .verdicts(&["clean"]);
        run(&project, "second", &format!("source: {{git: {repository}}}")).verdicts(&["clean"]);
        run(&project, "x", &format!("source: {{git: {repository}, rev: nowhere}}"))
            .verdicts(&["error"])
            .says("has no commit `nowhere`");
    }
    commit("moved");
    run(&project, "moved", &format!("source: {{git: {url}, rev: main}}")).verdicts(&["clean"]);
    project.write("my engine/word.c", word("uncommitted"));
    run(&project, "uncommitted", LOCAL).verdicts(&["clean"]);
    assert_eq!(git(&["status", "--short"]), "M word.c");
}

/// Serves `bytes` on loopback. The first `cut` replies stop half-way.
fn serve(bytes: Vec<u8>, cut: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file.tar.gz", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, mut stream) in listener.incoming().flatten().enumerate() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .count();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                bytes.len()
            )
            .ok();
            stream.write_all(if index < cut { &bytes[..bytes.len() / 2] } else { &bytes }).ok();
        }
    });
    url
}

#[test]
fn downloads_are_checked_and_a_cut_one_is_never_kept() {
    let project = tiny_engine();
    let archive = Command::new("tar")
        .args(["-cz", "my engine"])
        .current_dir(project.path(""))
        .output()
        .unwrap()
        .stdout;
    let (sum, url) = (hex::encode(Sha256::digest(&archive)), serve(archive.clone(), 4));
    let source = |sum: &str| format!("source: {{url: '{url}', sha256: '{sum}'}}");
    run(&project, "stock", &source(&sum)).verdicts(&["error"]).says("can't download");
    run(&project, "stock", &source(&sum)).verdicts(&["clean"]);
    run(&project, "stock", &source(&"0".repeat(64))).verdicts(&["error"]).says("wrong checksum");
}

#[test]
fn models_are_local_downloaded_or_converted_with_checksums() {
    let project = Project::new();
    project.write("weights", "abc");
    let (sum, url) = (hex::encode(Sha256::digest("abc")), serve(b"abc".to_vec(), 0));
    let run = |model: &str, holds: &str| {
        project.run(&format!("model: {model}\nsteps: [{{name: p, exec: [cat, '{{{{ model }}}}']}}]\nchecks: {{c: {{exec: p, equals: {holds}}}}}"))
    };
    let ran = run(&format!("{{path: weights, sha256: '{sum}'}}"), "abc");
    assert!(
        project
            .read(format!("{}/s/default/journal.jsonl", ran.verdicts(&["clean"]).run_dir()))
            .contains(&sum)
    );
    run(&format!("{{url: '{url}', sha256: '{sum}'}}"), "abc").verdicts(&["clean"]);
    let converted = "{path: weights, convert: {run: [[sh, '{{ here }}/convert.sh', '{{ input }}', '{{ output }}']], output: made}}";
    for (script, holds) in [("tr a-z A-Z <$1 >$2", "ABC"), ("tr a-c x-z <$1 >$2", "xyz")] {
        project.write("convert.sh", script);
        run(converted, holds).verdicts(&["clean"]);
    }
    project.write("weights", "abd");
    run(&format!("{{path: weights, sha256: '{sum}'}}"), "abd")
        .verdicts(&["error"])
        .says("wrong checksum");
    run("{path: missing}", "x").verdicts(&["error"]).says("can't read the model");
}

#[test]
fn a_limit_that_cannot_be_enforced_costs_no_build() {
    let project = tiny_engine();
    run(&project, "stock", &format!("{LOCAL}\nlimits: {{cpus: 4000-4001}}"))
        .verdicts(&["error"])
        .says("the limit cpus can't be enforced");
    assert!(!project.path(".cache/workspaces").exists());
}

#[test]
fn a_damaged_entry_is_made_again() {
    let project = tiny_engine();
    run(&project, "stock", LOCAL).verdicts(&["clean"]);
    let entries = std::fs::read_dir(project.path(".cache/engines")).unwrap().flatten();
    let binary =
        entries.map(|entry| entry.path().join("engine")).find(|path| path.exists()).unwrap();
    let mut bytes = std::fs::read(&binary).unwrap();
    let at = memchr::memmem::find(&bytes, b"stock").unwrap();
    bytes[at] = b'x';
    std::fs::write(&binary, bytes).unwrap();
    run(&project, "stock", LOCAL).verdicts(&["clean"]).says("is damaged");
}

#[test]
fn a_certificate_that_the_host_adds_is_no_damage() {
    let project = tiny_engine();
    project.write("labs/tiny.yaml", format!("{LAB}    - [cp, -r, certifi, '{{{{ prefix }}}}']\n"));
    project.write("my engine/certifi/cacert.pem", "public roots\n");
    run(&project, "stock", LOCAL).verdicts(&["clean"]);
    let store = project.journal("scope")[0]["values"]["prefix"].as_str().unwrap().to_owned();
    project.write(&format!("{store}/certifi/cacert.pem"), "public roots\nthe proxy's\n");
    run(&project, "stock", LOCAL).verdicts(&["clean"]);
    assert_eq!(project.journal("built")[0]["cached"], true);
}

#[test]
fn runs_at_once_each_get_their_own_engine() {
    let project = tiny_engine();
    let start = |(index, name): (usize, &str)| {
        project.write(&format!("{index}.patch"), diff("stock", name));
        project.write(
            &format!("{index}.yaml"),
            printing(name, &format!("{LOCAL}\npatches: [{index}.patch]")),
        );
        project
            .command(&["run", &format!("{index}.yaml"), "--json", "--runtime", "process"])
            .spawn()
            .unwrap()
    };
    let runs: Vec<_> = ["a", "b", "c", "a", "b"].into_iter().enumerate().map(start).collect();
    for run in runs {
        Ran::from(run.wait_with_output().unwrap()).verdicts(&["clean"]);
    }
}

#[test]
fn half_an_object_from_a_killed_build_is_never_used() {
    for how in [Signal::SIGKILL, Signal::SIGINT] {
        let project = tiny_engine();
        let (hold, held) = (project.write("hold", ""), project.path("held"));
        let rule = format!(
            "\tif [ -e {} ]; then echo half > $@; echo $$$$ > {}; exec sleep 600; fi\n\tcc -c",
            hold.display(),
            held.display()
        );
        project.write("my engine/Makefile", MAKEFILE.replace("\tcc -c", &rule));
        project.write("s.yaml", printing("stock", LOCAL));
        let mut killed =
            project.command(&["run", "s.yaml", "--runtime", "process"]).spawn().unwrap();
        eventually("the build is under way", || project.read("held").ends_with('\n'));
        signal(&killed, how);
        killed.wait().unwrap();
        project.reprolab(&["judge", "latest", "--json"]).verdicts(&["inconclusive"]);
        std::fs::remove_file(hold).unwrap();
        run(&project, "stock", LOCAL).verdicts(&["clean"]);
        assert!(!crate::support::is_alive(project.read("held").trim()));
    }
}

#[test]
fn a_path_from_set_is_relative_to_the_current_folder() {
    let project = tiny_engine();
    let keys = "vars: {from: null}\nsource: {path: '{{ from }}/my engine'}\npatches: ['{{ from }}/one.patch']";
    project.write("deep/s.yaml", printing("one", keys));
    project.reprolab(&["check", "deep/s.yaml"]).exits(2).says("pass --set from=");
    project.reprolab(&["check", "deep/s.yaml", "--set", "from=."]).exits(0);
}
