//! Users' reports and clients, on real llama.cpp.

use std::process::Command;

use crate::support::{Project, Ran, python, succeeds};

const ENGINE: &str = "lab: llama-cpp-cpu\nsource: conda:llama.cpp=9222";

fn is_clean(yaml: &str) {
    Project::with_shared_cache()
        .run_with(&format!("{ENGINE}\n{yaml}"), &["--runtime", "process"])
        .verdicts(&["clean"]);
}

#[test]
fn the_reported_bugs_reproduce() {
    Project::with_shared_cache().reprolab(&["run", "reported", "--runtime", "process"]).exits(0);
}

#[test]
fn a_router_loads_the_model_of_a_written_preset_and_a_second_turn_has_the_first() {
    is_clean(
        r#"model: smollm2-135m-q8
files: {presets.ini: "[small]\nmodel = {{ model }}\nthreads = 1\nctx-size = 256\n"}
args: [--models-preset, presets.ini]
env: {LLAMA_CACHE: "{{ state }}"}
steps:
  - send: {idle: {path: /models, headers: {Origin: "http://page"}}}
  - send: {first: {prompt: Name a colour., body: {model: small, max_tokens: 8}, save: {turn: "$.choices[0].message"}}}
  - send:
      second:
        messages: [{role: user, content: Name a colour.}, "{{ turn }}", {role: user, content: Another.}]
        body: {model: small, max_tokens: 2}
checks:
  is-a-router: {request: idle, json: "$.data[?@.id == 'small'].status.value", equals: unloaded}
  allows-the-page: {request: idle, header: Access-Control-Allow-Origin, equals: "http://page"}
  is-longer: {request: second, json: $.usage.prompt_tokens, at_least: {request: first, times: 1.3}}"#,
    );
}

#[test]
fn the_shipped_embedding_and_ranking_models_know_what_fits() {
    is_clean(
        r#"model: minilm-rank
args: [-t, 1, --reranking]
steps: [{send: {rank: {path: /v1/rerank, body: {query: How is tea made?, documents: [The train leaves at nine., Tea is made by steeping leaves in hot water.]}}}}]
checks:
  fits: {request: rank, json: "$.results[?@.index == 1].relevance_score", equals: 0.94, within: 0.1}
  does-not: {request: rank, json: "$.results[?@.index == 0].relevance_score", at_most: -2}"#,
    );
    let yaml = format!(
        r#"{ENGINE}
model: minilm-embed
args: [-t, 1, --embeddings]
steps: [{{send: {{a: {{path: &path /v1/embeddings, prompt: The cat is asleep.}}, b: {{path: *path, prompt: A cat sleeps.}}, c: {{path: *path, prompt: Taxes are due.}}}}}}]
checks:
  near: {{request: a, json: &vector "$.data[0].embedding", same_as: {{request: b}}, cosine: 0.7}}
  far: {{request: a, json: *vector, same_as: {{request: c}}, cosine: 0.3}}"#
    );
    Project::with_shared_cache().run_with(&yaml, &["--runtime", "process"]).fails(&["far"]);
}

const CLIENT: &str = r#"
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="sk-hunter2hunter2hunter2", max_retries=0)
turns = [{"role": "user", "content": "Name a colour."}]
chunks = client.chat.completions.create(model="m", messages=turns, max_tokens=6, stream=True)
turns.append({"role": "assistant", "content": "".join(it.choices[0].delta.content or "" for it in chunks)})
turns.append({"role": "user", "content": "Another."})
client.chat.completions.create(model="m", messages=turns, max_tokens=0, temperature=0.5)
client.models.list()
"#;

#[test]
#[ignore = "takes minutes; run with `just labs`"]
fn a_conversation_of_the_openai_client_is_recorded_and_shrunk() {
    let project = Project::with_shared_cache();
    let packages = project.path("packages").display().to_string();
    assert!(succeeds(
        python(),
        &[
            "-m", "pip", "install", "--quiet", "--no-compile", "--target", &packages,
            "openai==2.8.1"
        ]
    ));
    // A probe stands between the client and the engine that the tool has started.
    project.write("client.py", CLIENT);
    let script = r#"cd "$0"; "$1" record --to "http://127.0.0.1:$2" -o seen.yaml --source conda:llama.cpp=9222 --model smollm2-135m-q8 \
    --server 'llama-server -t 1 -c 512' --fails token-limit 2>proxy &
until grep -q listening proxy; do sleep 0.1; done
PYTHONPATH=packages "$3" client.py "$(grep -o 'http://[0-9.:]*' proxy)" && kill -TERM $! && wait $!"#;
    let probe = serde_json::json!([
        "sh",
        "-c",
        script,
        project.path(""),
        env!("CARGO_BIN_EXE_reprolab"),
        "{{ port }}",
        python()
    ]);
    let yaml = format!(
        "{ENGINE}\nmodel: smollm2-135m-q8\nargs: [-t, 1, -c, 512]\nstacks: false\nsteps: [{{exec: {probe}}}]"
    );
    project.run_with(&yaml, &["--runtime", "process"]).verdicts(&["clean"]);
    let seen = project.read("seen.yaml");
    assert!(
        seen.matches("path: /v1/").count() == 3
            && !seen.contains("hunter")
            && !seen.contains("disconnect"),
        "{seen}"
    );

    let mut shrink: Command =
        project.command(&["shrink", "seen.yaml", "-o", "small.yaml", "--runtime", "process"]);
    Ran::from(shrink.env("API_KEY", "hunter2hunter2").output().unwrap()).exits(0);
    let small = project.read("small.yaml");
    assert!(small.matches("path: /v1/").count() == 1 && small.contains("max_tokens: 0"), "{small}");
}

#[test]
fn a_reply_with_its_own_adapter_is_held_against_the_same_request_alone() {
    let ask = |prompt: &str, scale: u8| {
        let body = format!("{{n_predict: 8, temperature: 0, lora: [{{id: 0, scale: {scale}}}]}}");
        format!("{{path: /completion, prompt: {prompt}, body: {body}}}")
    };
    // The server's prompt cache gives the last request what the first computed with the adapter.
    let story = "Far out at sea a small boat waited for the wind to turn and the old sailor said";
    let (first, between, last) = (ask(story, 1), ask("Hello", 0), ask(story, 0));
    let scenario = format!(
        "{ENGINE}
model: smollm2-135m-q8
models: {{noise: smollm2-noise-adapter}}
args: [-t, 1, -c, 256, -np, 1, --lora, '{{{{ models.noise }}}}', --lora-init-without-apply]
steps: [send: {{first: {first}}}, send: {{between: {between}}}, send: {{last: {last}}}]
checks: {{control: {{request: first, same_as: solo}}, alone: {{request: last, same_as: solo}}}}"
    );
    Project::with_shared_cache().run_with(&scenario, &["--runtime", "process"]).fails(&["alone"]);
}
