//! Scenario files as people write and save them.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Project, Ran};

const CLEAN: &str = "# Größe 世界
lab: scripted
args: [-c, 512]
limits: {memory_max: 29G}
steps:
  - send:
      hi:
        prompt: |
          Grüße,
          世界
";

fn check(project: &Project, file: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    project.write("s.yaml", file);
    project.reprolab(&[&["check", "s.yaml", "--json"], flags].concat())
}

/// The plans of a scenario for the scripted lab.
#[track_caller]
fn plans(project: &Project, yaml: &str, flags: &[&str]) -> Vec<Value> {
    let json = check(project, format!("lab: scripted\n{yaml}"), flags).exits(0).json();
    json["scenarios"][0]["variants"].as_array().unwrap().clone()
}

#[track_caller]
fn plan(yaml: &str) -> Value {
    plans(&Project::new(), yaml, &[]).remove(0)
}

/// Each case follows a line for the lab. Its last line is the one at fault.
#[track_caller]
fn refuses(cases: &[(&str, &str)]) {
    let project = Project::new();
    for (yaml, cause) in cases {
        let place = format!("--> s.yaml:{}:", 1 + yaml.lines().count());
        let ran = check(&project, format!("lab: scripted\n{yaml}\n"), &[]);
        ran.exits(2).says(cause).says(&place).says("hint: ");
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn every_way_to_save_a_file_gives_the_same_plan() {
    let project = Project::new();
    let expected = check(&project, CLEAN, &[]).exits(0).json();
    let (crlf, marked) = (CLEAN.replace('\n', "\r\n"), format!("\u{feff}{CLEAN}"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let saved: [Vec<u8>; 10] = [
        utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        crlf.into(),
        marked.into(),
        CLEAN.replace('\n', "\r").into(),
        format!("---\n{CLEAN}...\n").into(),
        format!("{CLEAN}checks:\n  # none yet\ntags:\n").into(),
        CLEAN.replace("29G", "29GiB").into(),
        CLEAN.replace("29G", "29g").into(),
        CLEAN.replace("29G", "'29 GB'").into(),
    ];
    for (index, bytes) in saved.iter().enumerate() {
        assert_eq!(check(&project, bytes, &[]).exits(0).json(), expected, "form {index}");
    }
    check(&project, b"lab: scripted\nabout: Gr\xfc\xdfe\n", &[])
        .exits(2)
        .says("line 2 is not UTF-8");
    check(&project, utf16(CLEAN, u16::to_le_bytes), &[]).exits(2).says("no byte-order mark");
    check(&project, "# nothing\n", &[]).exits(2).says("the file is empty");
    check(&project, format!("```yaml\n{CLEAN}```\n"), &[]).exits(2).says("remove the ``` lines");
}

#[test]
fn scalars_keep_their_spelling_where_text_is_wanted() {
    let words = "off No 1.10 010 0x1F 1_000 +1 .5 True 1:30 2026-01-01 930e2 930e2fa 1234e56 1234e567 \
        12345678901234567890123 1234567890123456789012345678901234567890";
    let words: Vec<_> = words.split_whitespace().collect();
    assert_eq!(plan(&format!("args: [{}]", words.join(", ")))["args"], json!(words));
    assert_eq!(plan("source: {git: u, rev: 1234e56}")["source"]["rev"], "1234e56");
    let body = plan("steps: [{send: {a: {path: /x, body: {a: off, b: 1.10, c: true}}}}]");
    assert_eq!(body["steps"][0]["send"]["a"]["body"], json!({"a": "off", "b": 1.1, "c": true}));
}

#[test]
fn paths_with_spaces_are_relative_to_their_file() {
    let project = Project::new();
    project.write("my bugs/día 1/the body.json", "{\"n\": 7}");
    project.write(
        "my bugs/día 1/scenario.yaml",
        "lab: scripted
setup: [[test, -f, '{{ here }}/the body.json']]
steps: [{send: {a: {path: /echo, body_file: the body.json}}}]
checks: {sent: {request: a, json: $.body, matches: '7'}}",
    );
    project.reprolab(&["run", "my bugs", "--json"]).exits(0).verdicts(&["clean"]);
}

#[test]
fn misspelt_keys_and_names_suggest_the_right_one() {
    let send = "steps:\n  - name: first\n    send: {hello: {prompt: Hi}}";
    refuses(&[
        ("stpes: []", "did you mean `steps`?"),
        ("Args: []", "did you mean `args`?"),
        ("limits:\n  memory-max: 2G", "did you mean `memory_max`?"),
        ("steps:\n  - send:\n      a:\n        promt: Hi", "did you mean `prompt`?"),
        ("model: smollm2-135m-q4", "did you mean `smollm2-135m-q8`?"),
        ("variants:\n  a: {lab: llama-cpp-gpu}", "did you mean `llama-cpp-cpu`?"),
        ("variants:\n  a: {expect: Pass}", "did you mean `pass`?"),
        ("variants:\n  a: {expect: {fails: [survive]}}", "did you mean `survives`?"),
        ("variants: {fixed: {}}\nsteps: [{wait: 1s, variants: [fixd]}]", "did you mean `fixed`?"),
        ("vars: {slots: 4}\nargs: ['{{ slot }}']", "did you mean `slots`"),
        (&format!("{send}\nchecks:\n  a: {{request: helo, matches: x}}"), "did you mean `hello`?"),
        (
            &format!("{send}\nchecks:\n  a: {{log: x, step: frist, equals: 0}}"),
            "did you mean `first`?",
        ),
        ("checks:\n  a: {resource: memory_peek, at_most: 1G}", "did you mean `memory_peak`?"),
    ]);
    let project = Project::new();
    project.reprolab(&["check", "schema-patern"]).exits(2).says("did you mean `schema-pattern`?");
    let yaml = "lab: scripted\nvars: {slots: 1}\ntags: [release]\nvariants: {fixed: {}}";
    for (flag, value, meant) in [
        ("--set", "slot=2", "slots"),
        ("--tag", "relase", "release"),
        ("--variant", "fixd", "fixed"),
    ] {
        check(&project, yaml, &[flag, value]).exits(2).says(&format!("did you mean `{meant}`?"));
    }
}

#[test]
fn mistakes_get_their_line_and_their_cause() {
    refuses(&[
        ("env:\n\tA: b", "not tabs"),
        ("env:\n\u{a0}\u{a0}A: b", "no-break space"),
        ("env: {A:\u{a0}b}", "no-break space"),
        ("args: [“-c”, 512]", "typographic"),
        ("args: []\nargs: []", "only once"),
        ("args: -c 512", "a list, like [a, b]"),
        ("about: \"\\d\"", "single quotes"),
        ("vars: {n: 1}\nrepeat: {{ n }}", "put quotes around"),
        ("repeat: '3'", "without quotes"),
        ("steps: [{rounds: '3', exec: [x]}]", "without quotes"),
        ("steps: [{fresh: yes}]", "true or false"),
        ("steps: [{wait: 50}]", "with a unit"),
        ("limits: {memory_max: 29}", "would be bytes"),
        ("limits: {memory_max: '1,5G'}", "like 512M"),
        ("limits: {cpu_quota: 4}", "400% for four"),
        ("version: 2", "version 1"),
    ]);
}

#[test]
fn a_slip_in_a_body_is_not_sent() {
    let request = |body: &str| format!("steps: [{{send: {{a: {{path: /x, body: {body}}}}}}}]");
    refuses(&[
        (&request("{max_tokens:24}"), "a space after the colon"),
        (&request("{prompt: Hello, world}"), "text that has a comma"),
        (&request("{seed: 12345678901234567890123}"), "too long to hold exactly"),
    ]);
    let meant = plan("vars:\n  a: '“x”'\n  b: |-\n    “x”\n  c: {\"n\":1, 'k:1': null}");
    assert_eq!(meant["vars"], json!({"a": "“x”", "b": "“x”", "c": {"n": 1, "k:1": null}}));
}

#[test]
fn an_error_shows_the_line_and_points_into_it() {
    let ran = check(&Project::new(), "lab: scripted\nlimits: {memroy_max: 2G}\n", &[]);
    let expected = "error: unknown key `memroy_max`
  --> s.yaml:2:10
   2 | limits: {memroy_max: 2G}
     |          ^
  hint: did you mean `memory_max`?
";
    assert_eq!(ran.stderr, expected);
}

#[test]
fn a_mistake_in_the_last_variant_of_the_last_file_stops_the_run_before_any_build() {
    let project = Project::new();
    project.write("tree/file", "");
    let good = "lab: {extends: scripted, build: {run: [[touch, '{{ here }}/built']]}}\nsource: {path: tree}\n";
    project.write("good.yaml", good);
    project
        .write("bad.yaml", format!("{good}variants:\n  a: {{}}\n  b: {{patches: [gone.patch]}}"));
    project
        .reprolab(&["run", "good.yaml", "bad.yaml", "--runtime", "process"])
        .exits(2)
        .says("bad.yaml:5:");
    assert!(!project.path("built").exists() && !project.path("artifacts").exists());
    project.reprolab(&["run", "good.yaml", "--runtime", "process"]).exits(0);
    assert!(project.path("built").exists());
}

#[test]
fn extends_merges_maps_replaces_lists_and_keeps_paths_with_their_file() {
    let project = Project::new();
    let body = project.write("base/body.json", "{}");
    project.write(
        "base/scenario.yaml",
        "name: base
args: [--old]
env: {KEPT: 1, CHANGED: 1, DROPPED: 1}
variants: {a: {env: {OWN: 1}}, b: {}}
steps: [{send: {a: {path: /x, body_file: body.json}}}]",
    );
    let over = "extends: base\nargs: [--new]\nenv: {CHANGED: 2, DROPPED: null}\nvariants: {a: {args: [-a]}, b: null}";
    let [plan] = &plans(&project, over, &[])[..] else { panic!("`b` is still there") };
    assert_eq!((&plan["scenario"], &plan["args"]), (&json!("s"), &json!(["--new", "-a"])));
    assert_eq!(plan["env"], json!({"KEPT": "1", "CHANGED": "2", "OWN": "1"}));
    assert_eq!(plan["steps"][0]["send"]["a"]["body_file"], json!(body));

    project.write("loop.yaml", "extends: s.yaml");
    check(&project, "extends: loop.yaml", &[]).exits(2).says("in a circle").says("loop.yaml:1:");
    project.write("typo.yaml", "lab: scripted\narsg: []");
    check(&project, "extends: typo.yaml", &[]).exits(2).says("typo.yaml:2:1");
    check(&project, "extends: mixed-load", &[]).exits(0).says("plain-undisturbed");
}

#[test]
fn a_matrix_multiplies_variants_and_set_pins_an_axis() {
    let project = Project::new();
    let yaml =
        "matrix: {n: [1, 2]}\nargs: ['{{ n }}']\nvariants: {a: {}, b: {matrix: {fa: [on, off]}}}";
    let names = |flags| {
        plans(&project, yaml, flags).iter().map(|plan| plan["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        names(&[]),
        ["a[n=1]", "a[n=2]", "b[n=1,fa=on]", "b[n=1,fa=off]", "b[n=2,fa=on]", "b[n=2,fa=off]"]
    );
    assert_eq!(names(&["--set", "n=8", "--variant", "a"]), ["a[n=8]"]);
    assert_eq!(plans(&project, yaml, &[])[1]["args"], json!(["2"]));
    refuses(&[("matrix: {n: []}", "a list of values"), ("matrix: {port: [1]}", "built-in")]);
}

#[test]
fn templates_keep_types_and_spellings() {
    let yaml = "vars: {n: 3, v: 1.10, both: 'n={{ n }}'}
args: ['{{ v }}', '{{both}}', '{{ port }}']
steps: [{rounds: '{{ n }}', send: {a: {path: /x, body: {n: '{{ n }}', text: '#{{ n }}'}}}}]";
    let plan = plans(&Project::new(), yaml, &["--set", "n=5"]).remove(0);
    assert_eq!(plan["args"], json!(["1.10", "n=5", "{{ port }}"]));
    assert_eq!(plan["steps"][0]["rounds"], 5);
    assert_eq!(plan["steps"][0]["send"]["a"]["body"], json!({"n": 5, "text": "#5"}));
    refuses(&[
        ("args: ['{{ a }}']\nvars: {a: '{{ b }}', b: '{{ a }}'}", "refers to itself"),
        ("args: ['{{ bos_token }}']", "for literal braces"),
    ]);
}

/// Variables, each of which names the one before nine times.
fn laughs(levels: usize, define: fn(usize, String) -> String, name: fn(usize) -> String) -> String {
    let level =
        |n: usize| define(n, vec![if n == 0 { "ha".into() } else { name(n - 1) }; 9].join(","));
    format!("vars:\n{}", (0..levels).map(level).collect::<String>())
}

#[test]
fn input_past_a_limit_is_refused_before_it_is_expanded() {
    let aliased = |levels| {
        laughs(levels, |n, items| format!("  a{n}: &a{n} [{items}]\n"), |n| format!("*a{n}"))
    };
    let templated =
        laughs(12, |n, text| format!("  a{n}: '{text}'\n"), |n| format!("{{{{ a{n} }}}}"));
    let axes = |count| {
        let axes: String = (0..count).map(|n| format!("  m{n}: [0,1,2,3,4,5,6,7,8,9]\n")).collect();
        format!("matrix:\n{axes}")
    };
    let cases = [
        ("#".repeat(16 << 20), "limit of 16 MiB"),
        (format!("args: {}", "[".repeat(100_000)), "64 levels"),
        (format!("args:\n{}x", "- ".repeat(100_000)), "64 levels"),
        (format!("about: &a x\nargs: [{}]", "*a,".repeat(1001)), "1000 aliases"),
        (aliased(12), "500000 keys and values"),
        (format!("about: &a {}\nargs: [{}]", "x".repeat(1 << 20), "*a,".repeat(900)), "16 MiB"),
        (templated + "args: ['{{ a11 }}']", "64 MiB"),
        (axes(20), "1000 variants"),
        (aliased(4) + &axes(3), "times its variants"),
    ];
    let project = Project::new();
    for (yaml, limit) in cases {
        project.write("s.yaml", format!("lab: scripted\n{yaml}"));
        // Expanded, most of these would take gigabytes.
        let mut capped = Command::new("sh");
        capped.args(["-c", r#"ulimit -d 200000 && exec "$0" check s.yaml"#, BINARY]);
        capped.current_dir(project.path("")).env("REPROLAB_CACHE", project.path(".cache"));
        Ran::from(capped.output().unwrap()).exits(2).says(limit).says("hint: ");
    }
    project.reprolab(&["check", "/dev/zero"]).exits(2).says("limit of 16 MiB");
    assert_eq!(plans(&project, &axes(3), &[]).len(), 1000);
}
