//! One table, run by reprolab's judge and by repro.sh. The script may not know, and may not differ.

use super::bundle;
use crate::support::Project;

const SHOWN: &str = "SYMPTOM SHOWN";
const GONE: &str = "SYMPTOM NOT SHOWN";
const OPEN: &str = "CAN'T TELL";
const SAME: &str = "\nAS RECORDED";
const WORSE: &str = "NOT AS RECORDED";

/// A written check, what is expected to fail, and how the server behaves: first in the recorded
/// run, and then in later ones, each with the script's answer.
type Row = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const ENDS_AND_STATUSES: &[Row] = &[
    (
        "",
        "[survives]",
        &[(r#""fault": "crash""#, SHOWN), ("", GONE), (r#""fault": "http-500""#, OPEN)],
    ),
    ("", "[responsive]", &[(r#""fault": "hang""#, SHOWN), ("", GONE)]),
    (
        "",
        "{status-ok: '500'}",
        &[(r#""fault": "http-500""#, SHOWN), ("", GONE), (r#""fault": "http-400""#, OPEN)],
    ),
    (
        "",
        "{status-ok: error frame}",
        &[(r#""fault": "error-frame", "stream": true"#, SHOWN), (r#""stream": true"#, GONE)],
    ),
    (
        "",
        "[stream-intact]",
        &[(r#""fault": "cut", "stream": true"#, SHOWN), (r#""stream": true"#, OPEN)],
    ),
];

const CONTENTS: &[Row] = &[
    (
        "{request: a, matches: '^yes$'}",
        "[mine]",
        &[(r#""say": "yes\n""#, SHOWN), (r#""say": "yes""#, OPEN)],
    ),
    ("{request: a, json: $..role, equals: nobody}", "[mine]", &[("", SHOWN)]),
    ("{request: a, part: duration, at_most: 50ms}", "[mine]", &[(r#""delay": 0.1"#, OPEN)]),
    (
        "{log: '^FATAL [[:digit:]]', equals: 0}",
        "{mine: FATAL 1}",
        &[
            (r#""log": "\u001b[31mFATAL 1""#, SHOWN),
            (r#""log": "FATAL x""#, GONE),
            (r#""log": "FATAL 2""#, OPEN),
        ],
    ),
    (
        "{request: a, matches: '^[[:alpha:] .]+$'}",
        "",
        &[("", SAME), (r#""say": "12""#, OPEN), (r#""fault": "crash""#, WORSE)],
    ),
];

fn both_run(rows: &[Row]) {
    for (check, fails, behaviours) in rows {
        let (project, elsewhere) = (Project::new(), Project::new());
        let expect = if fails.is_empty() { "pass".into() } else { format!("{{fails: {fails}}}") };
        let checks =
            if check.is_empty() { String::new() } else { format!("checks: {{mine: {check}}}") };
        let scenario = format!(
            "args: [--script={}]\nvariants: {{v: {{expect: {expect}}}}}\n{checks}
steps: [{{timeout: 2s, send: {{a: {{prompt: hi, body: {{stream: {}}}}}}}}}]",
            elsewhere.path("script").display(),
            behaviours[0].0.contains("stream"),
        );
        for (index, (behaviour, answer)) in behaviours.iter().enumerate() {
            elsewhere.write("script", format!("{{{behaviour}}}"));
            let judged = project.run(&scenario);
            let verdict = match *answer {
                SHOWN => Some("reproduced"),
                GONE => Some("not-reproduced"),
                SAME => Some("clean"),
                WORSE => Some("regressed"),
                _ => None,
            };
            if let Some(verdict) = verdict {
                judged.verdicts(&[verdict]);
            }
            if index == 0 {
                bundle(&project, &[]).exits(0);
            }
            let script = project.repro_sh(&[], &[]);
            script.says(answer);
            if *answer == OPEN {
                script.exits(4).says("a, recorded:").says("a, live:");
            }
        }
    }
}

#[test]
fn both_agree_on_ends_and_statuses() {
    both_run(ENDS_AND_STATUSES);
}

#[test]
fn both_agree_on_contents() {
    both_run(CONTENTS);
}

#[test]
fn the_script_repeats_a_stop_step() {
    let project = Project::new();
    project.run("args: [--crash-on-term]\nsteps: [{stop: {}}]").fails(&["stops"]);
    bundle(&project, &[]).exits(0);
    project.repro_sh(&[], &[]).exits(0).says(SHOWN);
}
