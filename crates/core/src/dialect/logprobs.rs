//! The likelihoods that come with a reply's tokens.

use serde_json::Value;

use super::{items, text};

/// One generated token. What is no number is NaN here.
#[derive(Clone, Debug, PartialEq)]
pub struct Scored {
    pub token: String,
    pub logprob: f64,
    pub alternatives: Vec<f64>,
}

/// Reads a list of tokens, `{content: […]}`, or the parallel lists of text completions.
pub fn read(logprobs: &Value) -> Option<Vec<Scored>> {
    if let Some(entries) = logprobs.as_array().or(logprobs["content"].as_array()) {
        return Some(entries.iter().map(entry).collect());
    }
    let scored = |(index, logprob): (usize, &Value)| {
        let alternatives = logprobs["top_logprobs"][index].as_object().into_iter().flatten();
        Scored {
            token: text(&logprobs["tokens"][index]).to_owned(),
            logprob: number(logprob),
            alternatives: alternatives.map(|(_, logprob)| number(logprob)).collect(),
        }
    };
    Some(logprobs["token_logprobs"].as_array()?.iter().enumerate().map(scored).collect())
}

fn entry(entry: &Value) -> Scored {
    // llama.cpp gives plain probabilities when it is asked for those after sampling.
    let logprob = |token: &Value| match token["prob"].as_f64() {
        Some(probability) => probability.ln().max(f64::MIN),
        None => number(&token["logprob"]),
    };
    let alternatives = [&entry["top_logprobs"], &entry["top_probs"]].into_iter().flat_map(items);
    Scored {
        token: text(&entry["token"]).to_owned(),
        logprob: logprob(entry),
        alternatives: alternatives.map(logprob).collect(),
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}
