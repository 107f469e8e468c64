//! Puts a script into a request, so that a scripted model says it.
//!
//! The user's text becomes `PAD cells… text PAD… dial`. The dial holds the distance from the prompt's
//! last token back to the first cell, so the engine is asked how it tokenizes the rest.
//! labs/models/tiny/scripted_vocabulary.py has these tokens.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::scoring::{Caller, Scorer};
use super::translate::{MESSAGES_PATH, RESPONSES_PATH};
use super::{Asked, CHAT_PATH, content_text, items, route, text, user_message};
use crate::scenario::scripting::Say;

const END: u64 = 256;
const CELLS: u64 = 512;
const NARROW_CELLS: u64 = 1024;
const DIALS: u64 = 1152;
const PAD: u64 = 1664;
const DIAL_STEP: u64 = 8;
const MOST_DISTANCE: u64 = (PAD - DIALS) * DIAL_STEP;
const FIRST_CHARACTER: u64 = 0x3400;
/// Of a token that is said narrowly: each of its nine bits is right by 1.5 nats.
pub const NARROW_LOGPROB: f64 = -1.813;
/// The model says this after it was fed another token than the one that it had said.
pub const ALARM: &str = "⟦misfed";

/// The engine's model has no tokens for a script.
#[derive(Debug, thiserror::Error)]
#[error("`say` needs a scripted model")]
pub struct NotScripted;

fn spelt(tokens: impl IntoIterator<Item = u64>) -> String {
    let character = |token: u64| char::from_u32((FIRST_CHARACTER + token - CELLS) as u32);
    tokens.into_iter().filter_map(character).collect()
}

/// The tokens that the script in a request's body has, with its end. None if it has no script.
pub fn length_in(body: &str) -> Option<u64> {
    let token = |character: char| (u64::from(character) + CELLS).wrapping_sub(FIRST_CHARACTER);
    let cells = body.chars().map(token).skip_while(|it| *it != PAD).skip(1);
    Some(cells.take_while(|it| (CELLS..DIALS).contains(it)).count() as u64).filter(|it| *it > 0)
}

/// The JSON pointer of the text that the script goes into: the prompt, or the user's last words.
fn place_in(body: &Value) -> Option<String> {
    let of_list = |key: &&str| {
        let last = body[*key].as_array()?.iter().rposition(|it| it["role"] == "user")?;
        let content = format!("/{key}/{last}/content");
        let mut parts = body.pointer(&content)?.as_array().into_iter().flatten();
        Some(match parts.position(|part| part["text"].is_string()) {
            Some(part) => format!("{content}/{part}/text"),
            None => content,
        })
    };
    let listed = ["messages", "input"].iter().find_map(of_list);
    let mut places = listed.into_iter().chain(["/prompt", "/input"].map(String::from));
    places.find(|place| body.pointer(place).is_some_and(Value::is_string))
}

impl<C: Caller> Scorer<'_, C> {
    /// Returns the body with the script in it.
    pub async fn scripted(&self, path: &str, body: &Value, say: &Say) -> Result<Value> {
        let place =
            place_in(body).context("the request has no text of a user's to hold a script")?;
        let own = text(body.pointer(&place).unwrap_or_default());
        let cells = Vec::from_iter(self.cells(say).await?.into_iter().chain([CELLS + END]));
        let with_distance = |pads: u64, distance: u64| {
            let start = spelt([PAD].into_iter().chain(cells.clone()));
            let end = (0..pads).map(|_| PAD).chain([DIALS + distance / DIAL_STEP - 1]);
            let mut body = body.clone();
            let whole = Value::from(start + own + &spelt(end));
            body.pointer_mut(&place).into_iter().for_each(|it| *it = whole.clone());
            body
        };
        let least = match self.api.takes_tokens() {
            true => self.distance_in(path, &with_distance(0, DIAL_STEP), &place).await?,
            false => cells.len() as u64 + self.tokens_from(own).await?,
        };
        let distance = least.next_multiple_of(DIAL_STEP);
        ensure!(
            distance <= MOST_DISTANCE,
            "the script and the prompt after it have {least} tokens, and the most is {MOST_DISTANCE}"
        );
        Ok(with_distance(distance - least, distance))
    }

    async fn cells(&self, say: &Say) -> Result<Vec<u64>> {
        if say.is_narrow() || !self.api.takes_tokens() {
            let first = if say.is_narrow() { NARROW_CELLS } else { CELLS };
            return Ok(say.text().bytes().map(|byte| first + u64::from(byte)).collect());
        }
        let pad = spelt([PAD]);
        let tokens = self.tokenize(&(say.pieces().join(&pad) + &pad), true).await?;
        ensure!(tokens.last() == Some(&PAD), NotScripted);
        let said = Vec::from_iter(tokens.into_iter().filter(|it| *it != PAD));
        ensure!(
            said.iter().all(|it| *it < CELLS),
            "the characters from U+3400 up to U+3880 can't be said"
        );
        Ok(said.into_iter().map(|token| CELLS + token).collect())
    }

    /// From the first cell to the prompt's last token, by the engine's own tokens.
    async fn distance_in(&self, path: &str, body: &Value, place: &str) -> Result<u64> {
        let tokens = match route(path) {
            // Servers turn these into a chat, and have no route that shows their prompt.
            MESSAGES_PATH | RESPONSES_PATH => {
                let (key, mut messages) =
                    user_message(text(body.pointer(place).unwrap_or_default()));
                let last = items(&body["messages"]).iter().chain(items(&body["input"])).next_back();
                let begun = last.filter(|it| it["role"] == "assistant");
                let begun = begun.map(
                    |it| json!({"role": "assistant", "content": content_text(&it["content"])}),
                );
                messages.as_array_mut().into_iter().for_each(|all| all.extend(begun.clone()));
                let mut chat = json!({"model": self.model, key: messages});
                let tools = Asked::read(path, body).tools.into_iter().map(|it| {
                    let function =
                        json!({"name": it.name, "description": "", "parameters": it.parameters});
                    json!({"type": "function", "function": function})
                });
                let tools = Vec::from_iter(tools);
                if !tools.is_empty() {
                    chat["tools"] = tools.into();
                }
                self.prompt_of(CHAT_PATH, &chat).await?
            }
            _ => self.prompt_of(path, body).await?,
        };
        let is_start = |pair: &[u64]| pair[0] == PAD && (CELLS..DIALS).contains(&pair[1]);
        let start = tokens.windows(2).rposition(is_start).ok_or(NotScripted)?;
        Ok((tokens.len() - start - 2) as u64)
    }

    /// Without a tokenizer: the tokens of `own`, and those that a chat puts after the dial.
    async fn tokens_from(&self, own: &str) -> Result<u64> {
        const RULER: std::ops::Range<u64> = 33..127;
        const DISTANCE: u64 = 96;
        let padded = |text: &str| spelt([PAD]) + text + &spelt([PAD]);
        let of_own = self.count_in_chat(&padded(own)).await?;
        // The model reads one place of a ruler, which tells how much the template has added.
        let ruler = [PAD].into_iter().chain(RULER.map(|it| CELLS + it));
        let ruler = spelt(ruler.chain([PAD, PAD, DIALS + DISTANCE / DIAL_STEP - 1]));
        let (key, messages) = user_message(&ruler);
        let request =
            json!({"model": self.model, key: messages, "max_tokens": 1, "temperature": 0});
        let reply = self.caller.post(CHAT_PATH, request).await?;
        let read = text(&reply["choices"][0]["message"]["content"]).bytes().next().map(u64::from);
        let added = read.filter(|it| RULER.contains(it)).ok_or(NotScripted)? - RULER.start;
        let of_ruler = reply["usage"]["prompt_tokens"].as_u64().ok_or(NotScripted)?;
        let around = of_ruler.checked_sub(ruler.chars().count() as u64).ok_or(NotScripted)?;
        Ok(of_own.saturating_sub(around + 2) + added)
    }
}
