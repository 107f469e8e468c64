//! A key that is planted in any input appears in no output of any command.

use std::io::Read;

use crate::support::{Project, Ran, python};

/// Every planted key begins so, and nothing else does.
const MARK: &str = "Zq9";

fn project() -> Project {
    let project = Project::new();
    project.write("labs/telling.py", include_str!("../support/telling_server.py"));
    let serve = format!("[{}, -S, '{{{{ here }}}}/telling.py', '{{{{ port }}}}']", python());
    let rest = "api: openai\nruntimes: [process]\ntimeouts: {settle: 1ms}\nhunt: {jobs: 1}";
    project.write("labs/telling.yaml", format!("serve: {serve}\n{rest}"));
    project
}

fn keys<const N: usize>(seed: u64) -> [String; N] {
    let mut random = fastrand::Rng::with_seed(seed);
    [(); N].map(|()| {
        let length = random.usize(9..30);
        MARK.to_owned() + &String::from_iter((0..length).map(|_| random.alphanumeric()))
    })
}

/// Runs a command, and holds that it prints no key.
#[track_caller]
fn quiet(project: &Project, words: &str, more: &[&str], env: &[(&str, &str)]) -> Ran {
    let words = Vec::from_iter(words.split_whitespace().chain(more.iter().copied()));
    let ran = Ran::from(project.command(&words).envs(env.iter().copied()).output().unwrap());
    assert!(!ran.to_string().contains(MARK), "{ran}");
    ran
}

/// Looks in all that was written below `artifacts`, and in its zips.
#[track_caller]
fn assert_no_file_has_a_key(project: &Project) {
    let mut count = 0;
    for entry in walkdir::WalkDir::new(project.path("artifacts")).into_iter().flatten() {
        let mut bytes = std::fs::read(entry.path()).unwrap_or_default();
        if let Ok(mut zip) = zip::ZipArchive::new(std::io::Cursor::new(bytes.clone())) {
            bytes.clear();
            (0..zip.len()).for_each(|at| drop(zip.by_index(at).unwrap().read_to_end(&mut bytes)));
        }
        let text = String::from_utf8_lossy(&bytes);
        let line = text.lines().find(|line| line.contains(MARK));
        assert_eq!(line, None, "in {}", entry.path().display());
        count += 1;
    }
    assert!(count > 10);
}

#[test]
fn a_key_in_a_scenario_reaches_the_server_and_no_output() {
    for seed in 0..2 {
        let project = project();
        let [key, env, query, body, file, set, script, comment] = keys(seed);
        let header = ["Authorization: ApiKey", "X-Api-Key:"][seed as usize];
        project.write("body.json", format!(r#"{{"api_key": "{file}"}}"#));
        // It fails unless it has the key itself, and not a placeholder.
        project.write("probe/run.sh", format!("TOKEN={script}\necho $TOKEN | grep '^Zq[9]'"));
        project.write(
            "s.yaml",
            format!(
                r#"# The old one was api_key={comment}
lab: telling
vars: {{token: none}}
args: [--api-key, {key}]
env: {{HUB_TOKEN: {env}, OTHER: 'token={{{{ token }}}}'}}
steps:
  - send:
      ask:
        prompt: Hi
        stream: true
        headers: {{{header} {key}}}
        body: {{api_key: {body}}}
      file: {{path: "/v1/other?api_key={query}", body_file: body.json, status: 401}}
  - exec: [sh, -c, 'sh $0/run.sh', '{{{{ here }}}}/probe']
checks:
  told: {{request: ask, matches: '^I have {key} and'}}
  polite: {{request: ask, matches: Hello}}
variants: {{rude: {{expect: {{fails: {{polite: have {key}}}}}}}}}"#
            ),
        );
        let set = format!("token={set}");
        quiet(&project, "check s.yaml --set", &[&set], &[]).exits(0);
        let ran =
            quiet(&project, "run s.yaml -vv --json --junit artifacts/j.xml --set", &[&set], &[]);
        ran.verdicts(&["reproduced"]).says("export WRITTEN_HUB_TOKEN=");
        for words in [
            "judge latest",
            "judge latest --scenario s.yaml",
            "report latest",
            "report latest --format md",
            "diff latest latest",
            "runs",
            "bundle latest -o artifacts/b.zip",
            "replay artifacts/b.zip --trust --json",
        ] {
            let ran = quiet(&project, words, &[], &[]);
            // A bundle has a plain word for each key, which the probe does not accept.
            ran.exits(if words.starts_with("replay") { 1 } else { 0 });
        }

        std::fs::remove_file(project.path(&format!("{}/s/rude/seal.json", ran.run_dir()))).unwrap();
        let resume = format!("run --json --resume {}", ran.run_dir());
        quiet(&project, &resume, &[], &[]).exits(2).says("export WRITTEN_");
        let names = ran.stderr.split("export ").skip(1).map(|it| it.split('=').next().unwrap());
        let exported = Vec::from_iter(names.map(|name| (name, format!("{MARK}-new-{name}-0"))));
        let exported = Vec::from_iter(exported.iter().map(|(name, key)| (*name, &**key)));
        quiet(&project, &resume, &[], &exported).verdicts(&["reproduced"]);
        assert_no_file_has_a_key(&project);
    }
}

#[test]
fn a_search_and_a_shrink_write_scenarios_that_name_the_key() {
    let (project, [key]) = (project(), keys(2));
    let header = format!("Authorization: Bearer {key}");
    let more = ["--header", &header, "--", "--api-key", &key];
    let hunted = quiet(&project, "hunt --lab telling --cases 2 --json -o artifacts/h", &more, &[]);
    hunted.exits(1).says("export WRITTEN_AUTHORIZATION=");
    let finding = hunted.json()["findings"][0]["scenario"].as_str().unwrap().to_owned();
    let exported = [("WRITTEN_AUTHORIZATION", &*key)];
    quiet(&project, "run --json", &[&finding], &exported).verdicts(&["reproduced"]);
    quiet(&project, "hunt --resume artifacts/h", &[], &[]).exits(2).says("WRITTEN_AUTHORIZATION");
    quiet(&project, "hunt --resume artifacts/h", &[], &exported).exits(1);

    project.write(
        "s.yaml",
        format!(
            "lab: telling\nargs: [--api-key, {key}]
steps: [send: {{ask: {{prompt: Hi, headers: {{{header}}}}}}}]
variants: {{old: {{expect: {{fails: {{status-ok: '500'}}}}}}, new: {{}}}}"
        ),
    );
    let compare = "compare s.yaml --only behaviour --cases 2 --junit artifacts/c.xml";
    quiet(&project, compare, &[], &[]).says("report: ");
    quiet(&project, "shrink s.yaml --no-control --budget 0s -o artifacts/s.yaml", &[], &[])
        .exits(0);
    assert!(project.read("artifacts/s.yaml").contains("Bearer {{ secret.WRITTEN_"));
    assert_no_file_has_a_key(&project);
}

#[test]
fn an_error_quotes_no_key() {
    let (project, [key]) = (project(), keys(3));
    project.write("s.yaml", format!("lab: telling\nargz: [{}, --api-key, {key}]", "x".repeat(114)));
    quiet(&project, "run s.yaml", &[], &[]).exits(2).says("argz");
    quiet(&project, "hunt --url", &[&format!("http://me:{key}@127.0.0.1:1")], &[]).exits(2);

    // Nothing listens there.
    let source = format!("source: {{git: 'http://me:{key}@127.0.0.1:1/r.git', rev: main}}");
    project.write("s.yaml", format!("lab: telling\n{source}"));
    quiet(&project, "run s.yaml -v --json", &[], &[]).verdicts(&["error"]);
    quiet(&project, "report latest", &[], &[]).exits(0);
    assert_no_file_has_a_key(&project);
}

#[test]
fn a_secret_is_never_filled_in_a_servers_text() {
    let (project, [key, mine]) = (project(), keys(4));
    let heard = project.path("heard");
    project.write(
        "s.yaml",
        format!(
            "lab: telling
args: [--api-key, '{{{{ secret.KEY }}}}']
env: {{HEARD: {}, MINE: '{{{{ secret.MINE }}}}'}}
steps:
  - send:
      ask:
        prompt: Hi
        stream: true
        headers: &key {{Authorization: 'Bearer {{{{ secret.KEY }}}}'}}
      models: {{path: /v1/models, save: {{name: '$.data[0].id'}}}}
  - send: {{again: {{prompt: 'Are you {{{{ name }}}}?', stream: true, headers: *key}}}}",
            heard.display()
        ),
    );
    let env = [("KEY", &*key), ("MINE", &*mine)];
    quiet(&project, "run s.yaml --json", &[], &env).verdicts(&["clean"]);
    assert!(project.read(&heard).contains("Are you {{ secret.MINE }}?"));
    quiet(&project, "hunt s.yaml --cases 2", &[], &env).exits(1);
    let heard = project.read(&heard);
    assert!(heard.contains(r#""model":"{{ secret.MINE }}""#), "{heard}");
    assert!(!heard.contains(MARK) && !heard.contains("!secret"), "{heard}");
    assert_no_file_has_a_key(&project);
}

#[test]
fn a_bundle_holds_no_private_text_in_pieces_or_in_a_binary_file() {
    let project = project();
    project.write("data.bin", "\0project-x\0");
    project.write(
        "s.yaml",
        "lab: telling\nargs: [--any, Zq9-plain, '{{ here }}/data.bin']
steps: [send: {ask: {prompt: Hi, stream: true, headers: {X-Any: Zq9-plain}}}]
checks: {polite: {request: ask, matches: Hello}}",
    );
    project.reprolab(&["run", "s.yaml", "--artifacts", "runs"]).exits(1);
    let bundle = "bundle latest --artifacts runs -o b.zip --redact Zq9-plain";
    quiet(&project, bundle, &["--redact", "project-x"], &[]).exits(2).says("binary file");
    quiet(&project, bundle, &[], &[]).exits(0);
    let file = std::fs::File::open(project.path("b.zip")).unwrap();
    let mut zip = zip::ZipArchive::new(file).unwrap();
    let issue = std::io::read_to_string(zip.by_name("b/issue.md").unwrap()).unwrap();
    assert!(issue.contains("I have redacted-1") && !issue.contains(MARK), "{issue}");
}
