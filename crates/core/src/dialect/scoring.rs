//! Each engine's way to tokenize, and to give the likelihood of the tokens after a prefix.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::chat::Chat;
use super::{Api, Dialect, items, route};

/// Posts JSON to an idle engine.
pub trait Caller {
    fn post(&self, path: &str, body: Value) -> impl Future<Output = Result<Value>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub id: u64,
    pub bytes: Vec<u8>,
    pub logprob: f64,
    /// It may end the reply.
    pub ends: bool,
}

/// The engine's view at one place in a reply.
#[derive(Clone, Debug)]
pub struct Position {
    /// What it would generate.
    pub best: Token,
    /// The token after which the next position follows.
    pub followed: Token,
    pub listed: Vec<Token>,
}

/// Settings that make the sampler's choice differ from the model's likelihoods, with their neutral
/// values.
const SAMPLER_SETTINGS: [(&str, f64); 7] = [
    ("presence_penalty", 0.0),
    ("frequency_penalty", 0.0),
    ("repeat_penalty", 1.0),
    ("repetition_penalty", 1.0),
    ("dry_multiplier", 0.0),
    ("xtc_probability", 0.0),
    ("min_tokens", 0.0),
];
const CONSTRAINTS: [&str; 8] = [
    "logit_bias", "grammar", "structured_outputs", "guided_regex", "guided_choice",
    "guided_grammar", "allowed_token_ids", "bad_words",
];

/// Why replies to this body can't be judged by likelihood.
fn obstacle(body: &Value) -> Option<String> {
    if body["temperature"].as_f64().is_none_or(|temperature| temperature > 0.0)
        && body["top_k"] != 1
    {
        return Some("the request is not greedy (it needs temperature 0)".into());
    }
    let mut parts = items(&body["messages"]).iter().flat_map(|message| items(&message["content"]));
    if parts.any(|part| part["text"].is_null()) {
        return Some("the request has a picture or a sound, which tokens alone don't carry".into());
    }
    let skews = SAMPLER_SETTINGS
        .iter()
        .find(|(key, neutral)| body[key].as_f64().is_some_and(|value| value != *neutral));
    let key =
        skews.map(|(key, _)| key).or(CONSTRAINTS.iter().find(|key| !body[**key].is_null()))?;
    Some(format!("`{key}` changes which token is best"))
}

/// Whether it chooses its own adapters. What other requests left in the cache is then no reference.
pub fn chooses_adapters(body: &Value) -> bool {
    !body["lora"].is_null()
}

/// What a greedy request says about how its reply may end.
pub struct Greedy {
    pub has_stop_strings: bool,
    /// End tokens are never chosen, however likely.
    pub ignores_end: bool,
}

impl Greedy {
    /// Fails if the most likely token is not the one that this body asks for.
    pub fn of(body: &Value) -> Result<Self> {
        if let Some(obstacle) = obstacle(body) {
            bail!(obstacle);
        }
        Ok(Self {
            has_stop_strings: !body["stop"].is_null(),
            ignores_end: body["ignore_eos"] == true,
        })
    }
}

pub struct Scorer<'a, C> {
    pub api: Api,
    pub caller: &'a C,
    pub model: Option<&'a str>,
}

impl<C: Caller> Scorer<'_, C> {
    /// The OpenAI API can't continue from a prefix, so only a reply's first difference is judged.
    pub fn can_continue(&self) -> bool {
        self.api.takes_tokens()
    }

    pub async fn tokenize(&self, text: &str, as_prompt: bool) -> Result<Vec<u64>> {
        let llama = json!({"content": text, "add_special": as_prompt, "parse_special": as_prompt, "model": self.model});
        let vllm = json!({"prompt": text, "add_special_tokens": as_prompt, "model": self.model});
        let body = match (self.api, llama, vllm) {
            (Api::LlamaCpp, body, _) | (Api::Vllm, _, body) => body,
            // The OpenAI API has no tokenizer, but many servers have one of these two.
            (Api::Openai, Value::Object(llama), Value::Object(vllm)) => {
                llama.into_iter().chain(vllm).collect()
            }
            _ => bail!("the server has no tokenizer route"),
        };
        ids(&self.caller.post("/tokenize", body).await?["tokens"])
    }

    /// The tokens of a chat whose one message is `text`, by the reply's own count. The server
    /// computes them all, so this is far slower than `tokenize`.
    pub async fn count_in_chat(&self, text: &str) -> Result<u64> {
        let (key, messages) = super::user_message(text);
        let request = json!({"model": self.model, key: messages, "max_tokens": 1, "stream": false});
        let reply = self.caller.post(super::CHAT_PATH, request).await?;
        reply["usage"]["prompt_tokens"].as_u64().context("the server counts no tokens")
    }

    /// The tokens that the engine makes of a request's prompt.
    pub async fn prompt_of(&self, path: &str, body: &Value) -> Result<Vec<u64>> {
        match (Chat.serves(route(path)), self.api) {
            (_, Api::Openai | Api::Ollama) => Ok(Vec::new()),
            (true, Api::LlamaCpp) => {
                let templated = self.caller.post("/apply-template", body.clone()).await?;
                self.tokenize(
                    templated["prompt"].as_str().context("/apply-template gave no prompt")?,
                    true,
                )
                .await
            }
            (true, Api::Vllm) => {
                let keys = [
                    "model", "messages", "tools", "chat_template", "chat_template_kwargs",
                    "add_generation_prompt", "continue_final_message", "add_special_tokens",
                    "reasoning_effort", "documents",
                ];
                let request = keys
                    .into_iter()
                    .filter_map(|key| Some((key.to_owned(), body.get(key)?.clone())))
                    .collect();
                ids(&self.caller.post("/tokenize", Value::Object(request)).await?["tokens"])
            }
            _ => match body["prompt"].as_str().filter(|_| !path.contains("infill")) {
                Some(text) => self.tokenize(text, true).await,
                None => ids(&body["prompt"]).context("the request has no single prompt"),
            },
        }
    }

    /// Positions from the end of `prefix` on. `rest` is what remains of the reply that is being
    /// scored.
    pub async fn positions(
        &self,
        path: &str,
        body: &Value,
        prefix: &[u64],
        rest: &[u8],
    ) -> Result<Vec<Position>> {
        match self.api {
            Api::LlamaCpp => self.continue_greedily(body, prefix, rest).await,
            Api::Vllm => self.score_as_prompt(body, prefix, rest).await,
            Api::Openai | Api::Ollama => self.solo_with_logprobs(path, body).await,
        }
    }

    async fn continue_greedily(
        &self,
        body: &Value,
        prefix: &[u64],
        rest: &[u8],
    ) -> Result<Vec<Position>> {
        // Whatever is generated after the next difference is wasted.
        let length = (rest.len() / 3 + 1).min(16);
        let mut request = json!({
            "model": self.model, "prompt": prefix, "n_predict": length, "temperature": 0,
            "n_probs": 64, "return_tokens": true, "cache_prompt": !chooses_adapters(body),
            "ignore_eos": body["ignore_eos"] == true,
        });
        if chooses_adapters(body) {
            request["lora"] = body["lora"].clone();
        }
        let reply = self.caller.post("/completion", request).await?;
        let mut entries =
            reply["completion_probabilities"].as_array().into_iter().flatten().peekable();
        let mut positions = Vec::new();
        for id in ids(&reply["tokens"])? {
            let (best, listed) = match entries.next_if(|entry| entry["id"] == id) {
                Some(entry) => {
                    let listed = listed_tokens(entry);
                    (
                        listed
                            .iter()
                            .find(|token| token.id == id)
                            .cloned()
                            .or_else(|| token(entry))
                            .context("a token has no logprob")?,
                        listed,
                    )
                }
                // The server gives no likelihoods for a token that ends inside a character.
                None => (self.piece(id).await?, Vec::new()),
            };
            positions.push(Position { followed: best.clone(), best, listed });
        }
        Ok(positions)
    }

    async fn piece(&self, id: u64) -> Result<Token> {
        let request = json!({"content": [id], "with_pieces": true, "model": self.model});
        let reply = self.caller.post("/tokenize", request).await?;
        let piece = &reply["tokens"][0]["piece"];
        let bytes = piece
            .as_str()
            .map(|text| text.as_bytes().to_vec())
            .or_else(|| bytes(piece))
            .context("/tokenize gave no piece")?;
        Ok(Token { id, bytes, logprob: 0.0, ends: false })
    }

    async fn score_as_prompt(
        &self,
        body: &Value,
        prefix: &[u64],
        rest: &[u8],
    ) -> Result<Vec<Position>> {
        let text = std::str::from_utf8(rest).context("a token ends inside a character")?;
        let proposed =
            if text.is_empty() { Vec::new() } else { self.tokenize(text, false).await? };
        let request = json!({
            "model": body["model"], "prompt": ([prefix, &proposed].concat()), "max_tokens": 1,
            "temperature": 0, "prompt_logprobs": 20, "logprobs": 20, "skip_special_tokens": false,
        });
        let reply = self.caller.post("/v1/completions", request).await?;
        let choice = &reply["choices"][0];
        let scored = choice["prompt_logprobs"]
            .as_array()
            .and_then(|all| all.get(prefix.len()..))
            .filter(|scored| scored.len() == proposed.len());
        let mut positions = Vec::new();
        for (id, entry) in proposed.iter().zip(scored.context("the reply has no prompt_logprobs")?)
        {
            let listed = entry.as_object().into_iter().flatten().filter_map(|(id, token)| {
                named(id.parse().ok()?, token["decoded_token"].as_str()?, &token["logprob"])
            });
            let listed: Vec<Token> = listed.collect();
            let followed = listed
                .iter()
                .find(|token| token.id == *id)
                .context("a token has no logprob")?
                .clone();
            positions.push(Position { best: most_likely(&listed)?, followed, listed });
        }
        let last = choice["logprobs"]["top_logprobs"][0].as_object().into_iter().flatten();
        let listed: Vec<Token> =
            last.filter_map(|(text, logprob)| named(u64::MAX, text, logprob)).collect();
        let mut best = most_likely(&listed)?;
        best.ends |= choice["finish_reason"] == "stop";
        positions.push(Position { followed: best.clone(), best, listed });
        Ok(positions)
    }

    async fn solo_with_logprobs(&self, path: &str, body: &Value) -> Result<Vec<Position>> {
        ensure!(Chat.serves(route(path)), "only chat replies can be scored through the OpenAI API");
        let mut request = body.as_object().context("the body is no object")?.clone();
        request.shift_remove("stream_options");
        request.extend(
            [("stream", json!(false)), ("logprobs", json!(true)), ("top_logprobs", json!(20))]
                .map(|(key, value)| (key.to_owned(), value)),
        );
        let reply = self.caller.post(path, request.into()).await?;
        let Some(entries) = reply["choices"][0]["logprobs"]["content"].as_array() else {
            bail!("the server gives no logprobs")
        };
        let position = |entry| {
            token(entry).map(|best| Position {
                followed: best.clone(),
                best,
                listed: listed_tokens(entry),
            })
        };
        entries.iter().map(position).collect::<Option<_>>().context("a token has no logprob")
    }
}

fn ids(list: &Value) -> Result<Vec<u64>> {
    list.as_array()
        .and_then(|list| list.iter().map(Value::as_u64).collect())
        .context("the engine gave no list of tokens")
}

fn bytes(list: &Value) -> Option<Vec<u8>> {
    list.as_array()?.iter().map(|byte| byte.as_u64()?.try_into().ok()).collect()
}

/// An end token is shown as nothing, or by a name in brackets.
fn looks_like_an_end(text: &[u8]) -> bool {
    matches!(text, [] | [b'<', _, _, .., b'>'] | [b'[', _, _, .., b']'])
}

fn named(id: u64, text: &str, logprob: &Value) -> Option<Token> {
    Some(Token {
        id,
        bytes: text.into(),
        logprob: logprob.as_f64()?,
        ends: looks_like_an_end(text.as_bytes()),
    })
}

fn token(entry: &Value) -> Option<Token> {
    let bytes = bytes(&entry["bytes"]).or_else(|| Some(entry["token"].as_str()?.into()))?;
    Some(Token {
        id: entry["id"].as_u64().unwrap_or(u64::MAX),
        ends: looks_like_an_end(&bytes),
        bytes,
        logprob: entry["logprob"].as_f64()?,
    })
}

fn listed_tokens(entry: &Value) -> Vec<Token> {
    entry["top_logprobs"].as_array().into_iter().flatten().filter_map(token).collect()
}

fn most_likely(tokens: &[Token]) -> Result<Token> {
    tokens
        .iter()
        .max_by(|a, b| a.logprob.total_cmp(&b.logprob))
        .cloned()
        .context("the engine listed no tokens")
}

/// Names a reply in the record's re-scorings.
pub fn reply_key(request_key: &str, choice: &super::Choice) -> String {
    crate::util::digest::short(&crate::util::digest::of_json(&(
        request_key, &choice.text, &choice.finish,
    )))
    .to_owned()
}
