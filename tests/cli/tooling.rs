//! `schema`, `completions`, colour, and the cache in `clean`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::{self, BINARY, Project, Ran, eventually, python, repository};

fn validator(kind: &str) -> jsonschema::Validator {
    jsonschema::validator_for(&Project::new().reprolab(&["schema", kind]).exits(0).json()).unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { strict_booleans: true })
        .unwrap()
}

fn yaml_files(folder: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(repository(folder)).into_iter().flatten();
    entries
        .map(|entry| entry.path().to_owned())
        .filter(|path| path.extension().is_some_and(|kind| kind == "yaml"))
        .collect()
}

#[test]
fn every_shipped_file_follows_its_schema() {
    let (models, labs) = yaml_files("labs")
        .into_iter()
        .filter(|path| !path.starts_with(repository("labs/devices")))
        .partition(|path| path.starts_with(repository("labs/models")));
    let scenarios =
        [yaml_files("scenarios"), yaml_files("crates/import/src/starter.yaml")].concat();
    for (kind, files) in [("scenario", scenarios), ("lab", labs), ("model", models)] {
        let validator = validator(kind);
        assert!(files.len() > 3, "{files:?}");
        for file in files {
            let value = yaml(&std::fs::read_to_string(&file).unwrap());
            validator.validate(&value).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        }
    }
}

#[test]
fn the_schema_takes_templates_and_refuses_mistakes() {
    let scenario = validator("scenario");
    let valid = [
        "steps: [{rounds: '{{ n }}', fresh: '{{ cold }}', send: {a: {prompt: {tokens: '{{ n }}'}}}}]",
        "{args: [-c, 512, true], env: {A: 1}, source: {git: x, rev: 1234}}",
        "lab: {extends: llama-cpp-cpu, vars: {opt: -O3}}",
        "{extends: base.yaml, env: {A: null}, checks: {a: null}}",
    ];
    let invalid = [
        "stpes: []",
        "steps: [{send: {a: {promt: Hi}}}]",
        "steps: [{rounds: many}]",
        "steps: [{fresh: yes please}]",
        "variants: {a: {expect: {fail: [survives]}}}",
        "checks: {a: {resource: memory}}",
        "lab: {api: llama-cpp, server: [x]}",
    ];
    for text in valid.into_iter().chain(invalid) {
        assert_eq!(scenario.is_valid(&yaml(text)), valid.contains(&text), "{text}");
    }
    assert!(!validator("lab").is_valid(&json!({"api": "vllm", "sreve": ["x"]})));
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str| {
        let script = format!(
            r#"source <("$0" completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _reprolab reprolab "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        Ran::from(Command::new("bash").args(["-c", &script, BINARY]).output().unwrap()).stdout
    };
    assert_eq!(complete("reprolab bu"), "bundle\n");
    assert_eq!(complete("reprolab new --from-c"), "--from-curl\n");
    assert_eq!(complete("reprolab run --runtime d"), "docker\n");
    assert_eq!(complete("reprolab ag"), "\n");
    for shell in ["zsh", "fish"] {
        Project::new().reprolab(&["completions", shell]).exits(0).says("from-curl");
    }
}

#[test]
fn colour_is_for_terminals_without_no_color() {
    let project = Project::new();
    project.write("s.yaml", "lab: scripted\nsteps: [{send: {hi: {prompt: Hi}}}]");
    let colour = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap();
    for args in [&["run", "s.yaml"][..], &["check", "s.yaml"], &["check", "gone"], &["--help"]] {
        let on_terminal = |no_color: bool| {
            let mut command = Command::new(python());
            command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", BINARY]).args(args);
            command.current_dir(project.path("")).env("REPROLAB_CACHE", project.path(".cache"));
            command.env("TERM", "xterm").env_remove("NO_COLOR").env_remove("CLICOLOR");
            command.env_remove("CLICOLOR_FORCE").envs(no_color.then_some(("NO_COLOR", "1")));
            Ran::from(command.output().unwrap()).stdout
        };
        assert!(colour.is_match(&on_terminal(false)), "{args:?}");
        let plain = on_terminal(true);
        assert!(!plain.is_empty() && !colour.is_match(&plain), "{plain:?}");
        assert!(!project.reprolab(args).to_string().contains('\x1b'), "{args:?}");
    }
}

/// A scenario whose engine is a copy of the folder `name`, with a MiB in it, and whose probe
/// reads that after `script`.
fn write_engine(project: &Project, name: &str, script: &str) -> String {
    project.write(&format!("{name}/data"), vec![b'x'; 1 << 20]);
    // No other test's image has this content, or so this tag.
    project.write(&format!("{name}/origin"), project.path(name).to_str().unwrap());
    let file = format!("{name}.yaml");
    let lab = "lab: {api: openai, serve: [unused]}";
    let probe = json!(["sh", "-ec", format!("{script} test -s {{{{ prefix }}}}/data")]);
    project.write(&file, format!("{lab}\nsource: {{path: {name}}}\nsteps: [{{exec: {probe}}}]"));
    file
}

/// Runs it, and returns its folder in the cache.
fn cache_engine(project: &Project, name: &str, days_ago: u64) -> PathBuf {
    project.reprolab(&["run", &write_engine(project, name, ""), "--runtime", "process"]).exits(0);
    let entries = std::fs::read_dir(project.path(".cache/engines")).unwrap().flatten();
    let is_ours = |dir: &PathBuf| project.read(dir.join("origin")).ends_with(name);
    let dir = entries.map(|entry| entry.path()).find(is_ours).unwrap();
    let then = SystemTime::now() - Duration::from_secs(days_ago * 24 * 3600);
    File::open(dir.with_extension("used")).unwrap().set_modified(then).unwrap();
    dir
}

fn clean(project: &Project, flags: &[&str]) -> Value {
    project.reprolab(&[&["clean", "--json"], flags].concat()).exits(0).json()
}

#[test]
fn clean_shows_the_cache_and_prunes_it_only_on_request() {
    let project = Project::new();
    let engines = [("old", 40), ("stale", 10), ("fresh", 0)]
        .map(|(name, age)| cache_engine(&project, name, age));
    let stranger = project.write(".cache/models/mine/weights", "not the tool's");
    let present = || engines.each_ref().map(|dir| Path::exists(dir));

    project.reprolab(&["clean"]).exits(0).says("nothing was left behind").says("holds 3.0");
    assert_eq!(clean(&project, &["--all", "--dry-run"])["removed"]["items"], 3);
    assert_eq!(present(), [true, true, true]);
    assert_eq!(clean(&project, &["--older-than", "30d"])["kept"]["engines"]["items"], 2);
    assert_eq!(present(), [false, true, true]);
    clean(&project, &["--max-size", "1.5M"]);
    assert_eq!(present(), [false, false, true]);
    assert_eq!(clean(&project, &["--all"])["kept"], json!({}));
    assert_eq!(present(), [false, false, false]);

    assert!(stranger.exists());
    assert!(cache_engine(&project, "old", 0).exists());
    project.reprolab(&["clean", "--older-than", "30"]).exits(2).says("with a unit");
}

#[test]
fn clean_leaves_what_a_run_is_using() {
    let project = Project::new();
    let idle = cache_engine(&project, "idle", 0);
    let (began, go) = (project.path("began"), project.path("go"));
    let wait = format!("touch {began:?}; until [ -e {go:?} ]; do sleep 0.05; done;");
    let file = write_engine(&project, "busy", &wait);
    let run = project.command(&["run", &file, "--runtime", "process"]).spawn().unwrap();
    eventually("the probe runs", || began.exists());
    let summary = clean(&project, &["--all"]);
    project.write("go", "");
    Ran::from(run.wait_with_output().unwrap()).exits(0);
    assert_eq!((&summary["removed"]["items"], &summary["in_use"]["items"]), (&json!(1), &json!(1)));
    assert!(!idle.exists());
}

#[test]
fn clean_removes_only_the_images_of_its_own_cache() {
    if support::lacks_docker() {
        return;
    }
    let projects = [Project::new(), Project::new()];
    let tags = projects.each_ref().map(|project| {
        project
            .reprolab(&["run", &write_engine(project, "engine", ""), "--runtime", "docker"])
            .exits(0);
        let records = std::fs::read_dir(project.path(".cache/images")).unwrap().flatten();
        let mut records = records
            .filter_map(|entry| serde_json::from_str::<Value>(&project.read(entry.path())).ok());
        records.next().unwrap()["tag"].as_str().unwrap().to_owned()
    });
    let present =
        || tags.each_ref().map(|tag| support::succeeds("docker", &["image", "inspect", tag]));

    let own = &clean(&projects[0], &[])["kept"]["images"];
    assert!(
        own["items"] == 1 && (1 << 20..2 << 20).contains(&own["bytes"].as_u64().unwrap()),
        "{own}"
    );
    assert!(
        clean(&projects[0], &["--foreign-images"])["kept"]["images"]["items"].as_u64() >= Some(2)
    );
    clean(&projects[0], &["--all"]);
    assert_eq!(present(), [false, true]);
    clean(&projects[1], &["--all"]);
    assert_eq!(present(), [false, false]);
    assert!(!support::lacks_docker());
}

#[test]
fn a_lab_that_adds_to_its_hunt_keeps_what_it_inherits() {
    let project = Project::new();
    project
        .write("s.yaml", "lab: vllm-cpu\nmodel: tiny-llama-hf\nsteps: [{send: {a: {prompt: Hi}}}]");
    let scenario = reprolab_core::scenario::load(&project.path("s.yaml"), &[]).unwrap();
    let hunt = &scenario.variants[0].lab.hunt;
    assert!(!hunt.documented_errors.is_empty());
    assert_eq!(hunt.scripted_models, ["scripted-hf"]);
}
