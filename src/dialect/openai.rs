//! The list of `choices` that OpenAI's chat and completions routes share.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Reply;

/// Just the fields that every judgement needs. Building a whole tree for each event costs far more.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Option<Vec<EventChoice<'a>>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    usage: Option<Counts>,
    timings: Option<Counts>,
}

#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Deserialize)]
pub struct Counts {
    #[serde(alias = "predicted_n")]
    pub completion_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct EventChoice<'a> {
    index: Option<usize>,
    #[serde(borrow, alias = "message")]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning: Option<Text<'a>>,
    tool_calls: Option<Vec<serde::de::IgnoredAny>>,
}

impl EventChoice<'_> {
    fn text(&self) -> &str {
        let content = self.delta.as_ref().and_then(|delta| delta.content.as_ref());
        content.or(self.text.as_ref()).map_or("", |text| &text.0)
    }

    fn has_extras(&self) -> bool {
        self.delta.as_ref().is_some_and(|delta| {
            delta.reasoning_content.iter().chain(&delta.reasoning).any(|text| !text.0.is_empty())
                || delta.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty())
        })
    }
}

pub fn read_event(data: &[u8], reply: &mut Reply) {
    let Some(event) = reply.parse_object::<Event>(data) else { return };
    reply.note_error(event.error);
    let mut counts = event.usage.iter().chain(&event.timings);
    reply.note_count(counts.find_map(|counts| counts.completion_tokens));
    let choices = event.choices.unwrap_or_default();
    reply
        .note_tokens(choices.iter().any(|choice| !choice.text().is_empty() || choice.has_extras()));
    for (position, part) in choices.into_iter().enumerate() {
        let Some(choice) = reply.choice(part.index.unwrap_or(position)) else { return };
        choice.text += part.text();
        choice.has_extras |= part.has_extras();
        choice.finish = part.finish_reason.or(choice.finish.take());
    }
}

pub fn early_end(reply: &Reply) -> Option<&'static str> {
    reply.lacks_finish().or((!reply.saw_done).then_some("without [DONE]"))
}

pub fn generated(whole: &Value) -> Option<Value> {
    let first_text = |values: [&Value; 2]| {
        Value::from(values.into_iter().find_map(Value::as_str).unwrap_or_default())
    };
    let of_choice = |choice: &Value| {
        let message = &choice["message"];
        let calls = message["tool_calls"].as_array().into_iter().flatten();
        json!({
            "reasoning": first_text([&message["reasoning_content"], &message["reasoning"]]),
            "content": first_text([&message["content"], &choice["text"]]),
            "tool_calls": calls.map(|call| &call["function"]).collect::<Vec<_>>(),
        })
    };
    Some(whole["choices"].as_array()?.iter().map(of_choice).collect())
}
