//! Numerics and drift on real llama.cpp.

use crate::support::Project;

const ENGINE: &str =
    "lab: llama-cpp-cpu\nsource: conda:llama.cpp=9222\nargs: [-t, 1, -c, 512, -np, 1]";

#[test]
fn numerics_pass_other_kernels_and_fail_a_wrong_rope_base() {
    let project = Project::with_shared_cache();
    let variants =
        "{plain: {}, no-flash: {args: [-fa, 'off']}, wrong: {args: [--rope-freq-base, 9000]}}";
    let yaml = format!(
        "{ENGINE}\nmodel: tiny-llama\nvariants: {variants}\nchecks: {{n: {{numerics: {{variant: plain}}}}}}"
    );
    project.run_with(&yaml, &["--runtime", "process"]).verdicts(&["clean", "clean", "regressed"]);
    let line = "compare s.yaml --variants plain,wrong --only numerics --runtime process --json";
    let result = project.reprolab(&Vec::from_iter(line.split(' '))).exits(1).json();
    for phase in ["prefill_kl", "decode_kl"] {
        assert!(
            result["numerics"][phase].as_f64() > result["numerics"]["limit"].as_f64(),
            "{result}"
        );
    }
}

#[test]
fn a_margin_forgives_drift_between_variants_and_no_more() {
    let yaml = format!(
        "{ENGINE}
model: smollm2-135m-q8
variants: {{plain: {{args: [-fa, 'off']}}, flash: {{args: [-fa, 'on']}}, wrong: {{args: [--rope-freq-base, 10]}}}}
steps:
  - send: {{a: {{prompt: Tell me about otters., body: {{max_tokens: 24}}}}}}
  - send: {{b: {{prompt: Describe a harbour at night., body: {{max_tokens: 24}}}}}}
checks:
  a: {{request: a, same_as: {{variant: plain}}, margin: 1}}
  b: {{request: b, same_as: {{variant: plain}}, margin: 1}}"
    );
    let project = Project::with_shared_cache();
    project.run_with(&yaml, &["--runtime", "process"]).verdicts(&["clean", "clean", "regressed"]);
}
