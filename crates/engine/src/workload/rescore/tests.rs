use reprolab_core::dialect::Api;
use serde_json::json;

use super::*;

const VOCABULARY: [&str; 6] = ["", " cat", " cats", "s", " purr", " {"];

/// Speaks llama.cpp's API for a model that knows only its last token.
struct Bigrams;

impl Caller for Bigrams {
    async fn post(&self, _: &str, body: Value) -> Result<Value> {
        let listed: &[(usize, f64)] =
            match body["prompt"].as_array().unwrap().last().unwrap().as_u64() {
                Some(1) => &[(4, -0.1), (0, -4.0), (3, -6.0)],
                Some(2) => &[(4, -0.1), (5, -3.1)],
                Some(4) => &[(0, -0.1), (1, -8.0)],
                _ => &[(1, -0.6), (2, -0.9), (4, -5.0)],
            };
        let token = |(id, logprob): &(usize, f64)| json!({"id": id, "token": VOCABULARY[*id], "logprob": logprob});
        let mut best = token(&listed[0]);
        best["top_logprobs"] = listed.iter().map(token).collect();
        Ok(json!({"tokens": [listed[0].0], "completion_probabilities": [best]}))
    }
}

async fn score(text: &str, finish: &str, temperature: f64) -> Rescore {
    let body = json!({"prompt": [9], "temperature": temperature}).to_string().into();
    let request = HttpRequest {
        via: None,
        method: "POST".into(),
        path: "/completion".into(),
        headers: Default::default(),
        body,
    };
    let reply = Choice { text: text.into(), finish: Some(finish.into()), ..Choice::default() };
    rescore(
        &Scorer { api: Api::LlamaCpp, caller: &Bigrams, model: None },
        &request,
        &reply,
        1.0,
        String::new(),
    )
    .await
}

#[tokio::test]
async fn a_near_tie_passes_though_the_best_token_is_its_beginning() {
    let scored = score(" cats purr", "stop", 0.0).await;
    let texts: Vec<_> = scored.tokens.iter().map(|token| token.text.as_str()).collect();
    assert_eq!((scored.complete, texts), (true, vec![" cats", " purr", "(end of reply)"]));
}

#[tokio::test]
async fn corruption_is_found_behind_a_harmless_difference() {
    for (text, finish, token, gap, at_least) in [
        (" cats { purr", "limit", " {", 3.0, false),
        (" cats purr zebra", "limit", " zebra", 7.9, true),
        (" cat", "stop", "(end of reply)", 3.9, false),
    ] {
        let scored = score(text, finish, 0.0).await;
        let last = scored.tokens.last().unwrap();
        assert_eq!((scored.complete, &*last.text, last.at_least), (false, token, at_least));
        assert!((last.gap - gap).abs() < 1e-9);
    }
}

#[tokio::test]
async fn a_sampled_reply_is_not_scored() {
    let scored = score(" cats { purr", "limit", 0.8).await;
    assert!(scored.tokens.is_empty() && scored.obstacle.unwrap().contains("not greedy"));
}

/// Answers as vLLM 0.30.0 did with SmolLM2-135M-Instruct, and only what it was asked then.
struct Recorded(&'static str);

impl Caller for Recorded {
    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let mut calls = self.0.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let call = calls.find(|call| call["path"] == path && call["request"] == body);
        Ok(call.with_context(|| format!("not recorded: {path} {body}"))?["reply"].take())
    }
}

async fn score_recorded(api: Api, calls: &'static str, text: &str, margin: f64) -> Rescore {
    let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let body =
        json!({"model": "m", "temperature": 0, "messages": messages, "max_tokens": 7, "user": api});
    let request = HttpRequest::post(reprolab_core::dialect::CHAT_PATH, Default::default(), &body);
    let reply = Choice { text: text.into(), finish: Some("length".into()), ..Choice::default() };
    let scorer = Scorer { api, caller: &Recorded(calls), model: Some("m") };
    rescore(&scorer, &request, &reply, margin, String::new()).await
}

#[tokio::test]
async fn vllm_gives_the_exact_gap_of_a_swapped_word() {
    let calls = include_str!("rescore-vllm.jsonl");
    let scored = score_recorded(Api::Vllm, calls, "The capital of France is zebra.", 1.0).await;
    let (last, before) = scored.tokens.split_last().unwrap();
    assert_eq!(
        (scored.complete, &*last.text, &*last.best, last.at_least),
        (false, " zebra", " Paris", false)
    );
    assert!((last.gap - 28.67).abs() < 0.01 && before.iter().all(|token| token.gap == 0.0));

    let lenient = score_recorded(Api::Vllm, calls, "The capital of France is zebra.", 30.0).await;
    assert_eq!((lenient.complete, lenient.tokens.len()), (true, 7));
}

#[tokio::test]
async fn the_openai_api_gives_a_lower_bound_at_the_first_difference() {
    let calls = include_str!("rescore-openai.jsonl");
    let scored = score_recorded(Api::Openai, calls, "The capital of France is zebra.", 1.0).await;
    let last = scored.tokens.last().unwrap();
    assert_eq!((scored.complete, &*last.text, last.at_least), (false, " zebra", true));
    assert!((last.gap - 9.02).abs() < 0.01);
    assert!(
        score_recorded(Api::Openai, calls, "The capital of France is Paris.", 1.0).await.complete
    );
}

/// Answers only for the model and the adapter that the scored request chose.
struct Router;

impl Caller for Router {
    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        ensure!(body["model"] == "second", "{path} went to another model");
        if path == "/tokenize" {
            return Ok(json!({"tokens": [9]}));
        }
        ensure!(body["lora"][0]["id"] == 1 && body["cache_prompt"] == false, "another adapter");
        Bigrams.post(path, body).await
    }
}

#[tokio::test]
async fn a_reply_is_scored_with_its_own_model_and_adapter() {
    let body = json!({"model": "second", "prompt": "A", "temperature": 0, "lora": [{"id": 1}]});
    let request = HttpRequest::post("/completion", Default::default(), &body);
    let reply =
        Choice { text: " cats {".into(), finish: Some("limit".into()), ..Choice::default() };
    let scorer = Scorer { api: Api::LlamaCpp, caller: &Router, model: Some("first") };
    let scored = rescore(&scorer, &request, &reply, 1.0, String::new()).await;
    assert_eq!((scored.obstacle, &*scored.tokens[1].text, scored.complete), (None, " {", false));
}
