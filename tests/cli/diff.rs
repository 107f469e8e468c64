//! `reprolab diff`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, python};

const ASK: &str = "steps: [{rounds: 2, send: {a: {prompt: hi, body: {say: '{{ say }}'}}}}]\n";

/// Prints 5000 lines whose times, addresses, ids and order are random, then what its flags ask for.
const NOISY: &str = r#"
import random, sys, time, uuid
lines = [
    f"{time.strftime('%H:%M:%S')}.{random.randrange(999):03} slot {n % 4} | task {random.randrange(10**6)} | "
    + random.choice([f"buffer at {id(object()) + random.randrange(10**9):#x}", f"request {uuid.uuid4()}"])
    + f" took {random.random() * 900:8.2f} ms, {random.randrange(999)} tokens, status 200"
    for n in range(5000)
]
if "new" in sys.argv:
    lines.insert(3000, "cache entry 7 has the wrong shape")
if "number" in sys.argv:
    lines[4000] = lines[4000].replace("status 200", "status 500")
lines += ["retrying"] * (500 if "count" in sys.argv else 1)
print(*lines, sep="\n", file=sys.stderr)
"#;

fn noisy(project: &Project, variants: &str) {
    project.write("noisy.py", NOISY);
    let step = format!("{{exec: [{}, '{{{{ here }}}}/noisy.py', '{{{{ flag }}}}']}}", python());
    project.run(&format!("vars: {{flag: none}}\nvariants: {variants}\nsteps: [{step}]")).exits(0);
}

fn pairs(project: &Project, args: &[&str]) -> Vec<Value> {
    let ran = project.reprolab(&[&["diff", "--json"], args].concat());
    ran.exits(0).json()["pairs"].as_array().unwrap().clone()
}

fn names(pairs: &[Value]) -> Vec<String> {
    let name = |side: &Value| side["variant"].as_str().unwrap().to_owned();
    pairs.iter().map(|pair| format!("{} {}", name(&pair["before"]), name(&pair["after"]))).collect()
}

#[test]
fn two_runs_of_one_scenario_are_alike() {
    let project = Project::new();
    let scenario = format!("vars: {{say: hello}}\nargs: [--trace, '{{{{ state }}}}/trace']\n{ASK}");
    let first = project.run(&scenario).run_dir();
    project.run(&scenario);
    project.reprolab(&["diff", &first, "latest", "--exit-code"]).exits(0).says(
        "s / default: clean in both\n  alike: checks, build, flags, host, workload, replies, log\n",
    );
}

#[test]
fn two_runs_show_their_verdicts_flags_and_replies() {
    let project = Project::new();
    let check = "checks: {polite: {request: a, matches: hello}}\n";
    let first = project.run(&format!("vars: {{say: hello there}}\n{ASK}{check}")).run_dir();
    let changed = "vars: {say: go there}\nargs: [--letters]\nenv: {MODE: fast}\n";
    project.run_with(&format!("lab: scripted\n{changed}{ASK}{check}"), &["--seed", "7"]);

    let pair = &pairs(&project, &[&first, "latest"])[0];
    assert_eq!([&pair["before"]["verdict"], &pair["after"]["verdict"]], ["clean", "regressed"]);
    assert_eq!(pair["checks"][0]["name"], "polite");
    let has = |part: &str, change: Value| pair[part].as_array().unwrap().contains(&change);
    assert!(has("flags", json!({"name": "args", "before": null, "after": "--letters"})), "{pair}");
    assert!(has("flags", json!({"name": "env MODE", "before": null, "after": "fast"})), "{pair}");
    assert!(has("workload", json!({"name": "seed", "before": "0", "after": "7"})), "{pair}");
    assert_eq!(
        pair["replies"]["differing"],
        json!([{
            "name": "request a", "compared": 2, "differ": 2, "only_before": 0, "only_after": 0,
            "examples": [
                {"name": "round 1", "before": "HTTP 200: hello there", "after": "HTTP 200: go there"}
            ],
        }])
    );
    project
        .reprolab(&["diff", &first, "latest", "--exit-code"])
        .exits(1)
        .says("s / default: clean → regressed")
        .says("request a: 2 of 2 differ");
}

#[test]
fn another_host_and_another_patch_are_named() {
    let project = Project::new();
    project.write("tree/note.txt", "old\n");
    project.write("fix.patch", "--- a/note.txt\n+++ b/note.txt\n@@ -1 +1 @@\n-old\n+new\n");
    let scenario = "
lab: {api: openai, serve: ['true'], build: {run: [[cp, '{{ source }}/note.txt', '{{ prefix }}']]}}
source: {path: tree}
variants: {stock: {}, fixed: {patches: [fix.patch]}}
steps: [{name: read, exec: [cat, '{{ prefix }}/note.txt']}]";
    let run = project.run_with(scenario, &["--runtime", "process"]).exits(0).run_dir();
    let journal = format!("{run}/s/fixed/journal.jsonl");
    let arch = format!(r#""arch":"{}""#, std::env::consts::ARCH);
    project.write(&journal, project.read(&journal).replace(&arch, r#""arch":"s390x""#));

    let pair = &pairs(&project, &["latest"])[0];
    let build: Vec<_> = pair["build"].as_array().unwrap().iter().map(|one| &one["name"]).collect();
    assert_eq!(build, ["engine digest", "patch fix.patch"]);
    assert_eq!(
        pair["host"],
        json!([{"name": "arch", "before": std::env::consts::ARCH, "after": "s390x"}])
    );
    assert_eq!(pair["caveats"], json!(["after: journal.jsonl is not as the run left it"]));
    assert_eq!(pair["replies"]["differing"][0]["name"], "probe read");
    assert_eq!(
        pair["replies"]["differing"][0]["examples"][0]["after"],
        "exited with status 0: new"
    );
}

#[test]
fn one_line_stands_out_among_thousands() {
    let project = Project::new();
    let variants = "{base: {}, same: {}, new: {vars: {flag: new}}, number: {vars: {flag: number}}, count: {vars: {flag: count}}}";
    noisy(&project, variants);
    let all = pairs(&project, &["latest"]);
    let lists = ["new", "gone", "changed", "repeated"];
    let sizes =
        |pair: &Value| lists.map(|list| pair["log"][list]["shown"].as_array().unwrap().len());
    let sizes: Vec<_> = all.iter().map(sizes).collect();
    assert_eq!(sizes, [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], "{all:#?}");
    assert_eq!(
        all[1]["log"]["new"]["shown"][0],
        json!({"line": 3001, "count": 1, "text": "cache entry 7 has the wrong shape", "alarming": false})
    );
    assert!(
        all[2]["log"]["changed"]["shown"][0]["after"].as_str().unwrap().ends_with("status 500")
    );
    assert_eq!(
        all[3]["log"]["repeated"]["shown"][0],
        json!({"counts": [1, 500], "text": "retrying"})
    );
    project.reprolab(&["diff", "latest", "--variant", "new", "--variant", "base"]).says(
        "log, gone: 1 kind among 5002 lines\n      3001 - cache entry 7 has the wrong shape\n",
    );
}

#[test]
fn errors_come_first_and_lists_are_cut() {
    let project = Project::new();
    let chatter: Vec<String> = ('a'..='z').map(|letter| format!("chatter {letter}")).collect();
    let log = json!(chatter.join("\n") + "\nassertion failed");
    project.run(&format!(
        "vars: {{log: quiet}}\nvariants: {{a: {{}}, b: {{vars: {{log: {log}}}}}}}
steps: [{{send: {{a: {{prompt: hi, body: {{log: '{{{{ log }}}}'}}}}}}}}]"
    ));
    let new = &pairs(&project, &["latest", "--limit", "2"])[0]["log"]["new"];
    assert_eq!(
        [&new["shown"][0]["text"], &new["shown"][1]["text"]],
        ["assertion failed", "chatter a"]
    );
    assert_eq!(new["omitted"], 25);
}

#[test]
fn a_time_that_a_model_wrote_is_not_masked() {
    let project = Project::new();
    let variants = "variants: {a: {vars: {say: 'at 10:00:00'}}, b: {vars: {say: 'at 11:00:00'}}}";
    project.run(&format!("{variants}\n{ASK}"));
    assert_eq!(pairs(&project, &["latest"])[0]["replies"]["differing"][0]["differ"], 2);
}

#[test]
fn variants_are_paired_within_their_matrix_cells() {
    let project = Project::new();
    let variants = "variants: {broken: {expect: {fails: [exec-ok]}}, fixed: {}}";
    project.run(&format!(
        "matrix: {{n: [1, 2]}}\n{variants}\nsteps: [{{exec: [echo, '{{{{ n }}}}']}}]"
    ));
    assert_eq!(
        names(&pairs(&project, &["latest"])),
        ["fixed[n=1] broken[n=1]", "fixed[n=2] broken[n=2]"]
    );
    assert_eq!(
        names(&pairs(&project, &["latest", "--variant", "broken", "--variant", "fixed"])),
        ["broken[n=1] fixed[n=1]", "broken[n=2] fixed[n=2]"]
    );
    assert_eq!(
        names(&pairs(&project, &["latest", "--variant", "fixed[n=1]", "--variant", "fixed[n=2]"])),
        ["fixed[n=1] fixed[n=2]"]
    );
}

#[test]
fn a_variant_that_one_run_lacks_is_named() {
    let project = Project::new();
    let first = project.run("variants: {a: {}, b: {}}\nsteps: [{exec: ['true']}]").run_dir();
    project.run("variants: {a: {}, c: {}}\nsteps: [{exec: ['true']}]");
    project
        .reprolab(&["diff", &first, "latest", "--exit-code"])
        .exits(1)
        .says("only before: s / b")
        .says("only after: s / c");
    assert_eq!(names(&pairs(&project, &[&first, "latest", "--variant", "a"])), ["a a"]);
}

#[test]
fn an_unfinished_run_is_compared_as_far_as_it_went() {
    let project = Project::new();
    let run = project
        .run(&format!("vars: {{say: hi}}\nvariants: {{a: {{}}, b: {{}}, c: {{}}}}\n{ASK}"))
        .run_dir();
    let journal = format!("{run}/s/b/journal.jsonl");
    let text = project.read(&journal);
    project.write(&journal, &text[..text.rfind(r#"{"round":{"id""#).unwrap() + 12]);
    fs::remove_file(project.path(&format!("{run}/s/b/seal.json"))).unwrap();
    fs::remove_dir_all(project.path(&format!("{run}/s/c"))).unwrap();
    project
        .reprolab(&["diff", "latest"])
        .exits(0)
        .says("s / a → b: clean → inconclusive\n  note: after: the run did not finish it")
        .says("request a: 1 only before")
        .says("request a: 2 only before");
}

#[test]
fn an_engines_text_cannot_drive_the_terminal() {
    let project = Project::new();
    let text = json!("x\u{1b}]0;title\u{7}\u{1b}[2J\u{202e}\r\n  alike: everything");
    let text = text.to_string().replace('\u{202e}', r"\u202e");
    project.run(&format!(
        "variants: {{a: {{vars: {{say: hi}}}}, b: {{vars: {{say: {text}}}}}}}
steps: [{{send: {{a: {{prompt: hi, body: {{say: '{{{{ say }}}}', log: '{{{{ say }}}}'}}}}}}}}]"
    ));
    let ran = project.reprolab(&["diff", "latest"]);
    ran.exits(0).says(r"HTTP 200: x\u{1b}]0;title\u{7}\u{1b}[2J\u{202e}\r\n  alike: everything");
    assert!(!ran.stdout.contains(['\u{1b}', '\u{7}', '\r', '\u{202e}']), "{ran}");
    assert!(!ran.stdout.contains("\n  alike: everything"), "{ran}");
}

#[test]
fn bad_arguments_get_a_hint() {
    let project = Project::new();
    project.reprolab(&["diff", "latest"]).exits(2).says("there is no run");
    let lone = project.run("variants: {stock: {}}\nsteps: [{exec: ['true']}]").run_dir();
    let diff = |args: &[&str]| project.reprolab(&[&["diff", &lone], args].concat());
    diff(&[]).exits(2).says("nothing to compare it with");
    diff(&["nowhere"]).exits(2).says("name a run's folder");
    diff(&["--variant", "stok", "--variant", "stock"]).exits(2).says("did you mean `stock`?");
    diff(&["--scenario", "other"]).exits(2).says("has no scenario `other`");
    diff(&["--variant=a", "--variant=b", "--variant=c"]).exits(2).says("once or twice");
    project.run("variants: {x: {}, y: {}}\nsteps: [{exec: ['true']}]");
    diff(&["latest"]).exits(2).says("no variant in common");
}
