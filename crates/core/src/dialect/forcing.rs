//! Each engine's way to force tokens through it, and to say what it expected at each place.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scoring::{Caller, Scorer};
use super::{Api, items};
use crate::util::digest;

/// The most that vLLM gives by default.
const LISTED: usize = 20;
/// From this many tokens on, engines use their kernels for batches.
const CHUNK: usize = 32;
const PREFILLED: usize = 6 * CHUNK;
/// They fit in the smallest context that a slot of llama.cpp has.
const FORCED_TOKENS: usize = 250;
const PREFILLED_WORDS: usize = 5 * CHUNK;
const FORCED_WORDS: usize = 210;

/// The likeliest next tokens, the likeliest first.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Distribution {
    /// Whether the token before it was computed alone, and not in a batch.
    pub is_decode: bool,
    /// Ids with their logprobs. One that is no number is left out.
    pub top: Vec<(u64, f64)>,
}

impl Distribution {
    fn new(is_decode: bool, top: impl Iterator<Item = Option<(u64, f64)>>) -> Self {
        let mut top: Vec<_> = top.flatten().collect();
        top.sort_by(|a, b| b.1.total_cmp(&a.1));
        top.truncate(LISTED);
        Self { is_decode, top }
    }
}

impl<C: Caller> Scorer<'_, C> {
    /// Returns what the engine made of `text`, which two must share to be compared, and what it
    /// expected at each place.
    pub async fn force(&self, text: &str) -> Result<(Vec<u64>, Vec<Distribution>)> {
        if self.api == Api::Ollama {
            return self.force_by_growing_text(text).await;
        }
        ensure!(self.api.takes_tokens(), "the OpenAI API can't force tokens");
        let all = self.tokenize(text, true).await?;
        let ids = all.get(..FORCED_TOKENS).context("the tokenizer gave too few tokens")?;
        let places = match self.api {
            Api::Vllm => {
                [self.force_as_prompt(ids).await?, self.force_repeats(ids).await?].concat()
            }
            _ => self.force_by_growing_prompts(ids).await?,
        };
        Ok((ids.into(), places))
    }

    /// Ollama takes and gives only text, so a prompt grows by words, and a token is known by its
    /// bytes. The prompts' lengths in tokens show how it was split.
    async fn force_by_growing_text(&self, text: &str) -> Result<(Vec<u64>, Vec<Distribution>)> {
        let ends: Vec<usize> = text.match_indices(' ').map(|(at, _)| at).collect();
        let (mut lengths, mut places) = (Vec::<u64>::new(), Vec::new());
        for words in (CHUNK..PREFILLED_WORDS).step_by(CHUNK).chain(PREFILLED_WORDS..FORCED_WORDS) {
            let request = json!({
                "model": self.model, "prompt": text[..ends[words]], "raw": true, "stream": false,
                "logprobs": true, "top_logprobs": LISTED, "truncate": false,
                "options": {"num_predict": 1, "temperature": 0},
            });
            let reply = self.caller.post("/api/generate", request).await?;
            let length = reply["prompt_eval_count"].as_u64().context("the reply has no count")?;
            let is_decode = lengths.last().is_some_and(|before| before + 1 == length);
            lengths.push(length);
            // An end token, or a part of a character, comes with no likelihoods.
            let Some(listed) = reply["logprobs"][0]["top_logprobs"].as_array() else {
                lengths.push(0);
                continue;
            };
            let entry = |it: &Value| {
                let name = digest::of_json(&(&it["token"], &it["bytes"]));
                u64::from_str_radix(&name[..12], 16).ok().zip(it["logprob"].as_f64())
            };
            // Several parts of characters are all shown as the same mark.
            let is_whole = |it: &&Value| !super::text(&it["token"]).contains('\u{fffd}');
            places.push(Distribution::new(is_decode, listed.iter().filter(is_whole).map(entry)));
        }
        ensure!(!places.is_empty(), "/api/generate gave no logprobs; Ollama has them from 0.12.11");
        Ok((lengths, places))
    }

    /// Makes llama.cpp compute the first chunk of `ids`, and then two tokens of its own choice.
    pub async fn prefill_and_decode(&self, ids: &[u64]) -> Result<()> {
        let prompt = ids.get(..CHUNK).context("the tokenizer gave too few tokens")?;
        let request =
            json!({"prompt": prompt, "n_predict": 3, "temperature": 0, "ignore_eos": true});
        self.caller.post("/completion", request).await.map(drop)
    }

    /// The server scores no prompt, so its cache is made to grow by chunks, and then by tokens.
    async fn force_by_growing_prompts(&self, ids: &[u64]) -> Result<Vec<Distribution>> {
        let letter =
            self.tokenize("a", false).await?.pop().context("the tokenizer gave no token")?;
        let mut places = Vec::new();
        for length in (CHUNK..PREFILLED).step_by(CHUNK).chain(PREFILLED..ids.len()) {
            // A token that ends inside a character would come with no likelihoods. They are from
            // before the bias.
            let request = json!({
                "prompt": ids[..length], "n_predict": 1, "n_probs": LISTED, "temperature": 0,
                "cache_prompt": true, "id_slot": 0, "logit_bias": [[letter, 1000]],
            });
            let reply = self.caller.post("/completion", request).await?;
            ensure!(reply["truncated"] != true, "the context has no room for {} tokens", ids.len());
            let listed = reply["completion_probabilities"][0]["top_logprobs"].as_array();
            let entry = |it: &Value| it["id"].as_u64().zip(it["logprob"].as_f64());
            let top = listed.context("/completion gave no logprobs")?.iter().map(entry);
            places.push(Distribution::new(reply["timings"]["prompt_n"] == 1, top));
        }
        Ok(places)
    }

    async fn force_as_prompt(&self, ids: &[u64]) -> Result<Vec<Distribution>> {
        let request = json!({
            "model": self.model, "prompt": ids[..PREFILLED], "max_tokens": 1, "prompt_logprobs": LISTED,
        });
        let reply = self.caller.post("/v1/completions", request).await?;
        let scored = items(&reply["choices"][0]["prompt_logprobs"]);
        ensure!(scored.len() == PREFILLED, "the reply has no prompt_logprobs");
        let place = |listed: &Value| {
            let entry = |(id, it): (&String, &Value)| id.parse().ok().zip(it["logprob"].as_f64());
            Distribution::new(false, listed.as_object().into_iter().flatten().map(entry))
        };
        Ok(scored[CHUNK..].iter().step_by(4).map(place).collect())
    }

    /// vLLM can't be given the tokens to decode, and can be allowed only one.
    async fn force_repeats(&self, ids: &[u64]) -> Result<Vec<Distribution>> {
        let mut places = Vec::new();
        for length in (PREFILLED..ids.len()).step_by(10) {
            let request = json!({
                "model": self.model, "prompt": ids[..length], "max_tokens": 5, "temperature": 0,
                "logprobs": LISTED, "allowed_token_ids": [ids[length]], "return_tokens_as_token_ids": true,
            });
            let reply = self.caller.post("/v1/completions", request).await?;
            let scored = items(&reply["choices"][0]["logprobs"]["top_logprobs"]);
            ensure!(scored.len() == 5, "the reply has no logprobs");
            let entry = |(name, logprob): (&String, &Value)| {
                name.strip_prefix("token_id:")?.parse().ok().zip(logprob.as_f64())
            };
            for listed in &scored[1..] {
                places.push(Distribution::new(
                    true,
                    listed.as_object().into_iter().flatten().map(entry),
                ));
            }
        }
        Ok(places)
    }
}
