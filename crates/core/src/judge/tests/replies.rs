//! One answer as each dialect gives it, whole and streamed.

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Answer {
    pub text: &'static str,
    pub reasoning: &'static str,
    /// A tool's name, and its arguments.
    pub call: Option<(&'static str, &'static str)>,
    pub is_cut_off: bool,
    pub tokens: i64,
}

pub const PLAIN: Answer =
    Answer { text: "Hello there", reasoning: "", call: None, is_cut_off: false, tokens: 2 };

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const NATIVE: &str = "/completion";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const OLLAMA: &str = "/api/chat";
pub const ROUTES: [&str; 6] = [CHAT, COMPLETIONS, NATIVE, RESPONSES, MESSAGES, OLLAMA];
pub const ROUTES_WITH_TOOLS: [&str; 4] = [CHAT, RESPONSES, MESSAGES, OLLAMA];

pub fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

impl Answer {
    fn finish(&self, [stop, limit, call]: [&'static str; 3]) -> &'static str {
        match self.call {
            _ if self.is_cut_off => limit,
            Some(_) => call,
            None => stop,
        }
    }

    fn calls(&self, shape: impl Fn(&str, &str) -> Value) -> Vec<Value> {
        self.call.iter().map(|(name, arguments)| shape(name, arguments)).collect()
    }

    pub fn whole(&self, path: &str) -> Value {
        let Self { text, reasoning, tokens, .. } = *self;
        let finish = self.finish(["stop", "length", "tool_calls"]);
        let usage =
            json!({"prompt_tokens": 5, "completion_tokens": tokens, "total_tokens": tokens + 5});
        let parsed = |text: &str| serde_json::from_str(text).unwrap_or(json!(text));
        match path {
            CHAT => {
                let calls = self.calls(|name, arguments| {
                    json!({"id": "c", "function": {"name": name, "arguments": arguments}})
                });
                let message =
                    json!({"content": text, "reasoning_content": reasoning, "tool_calls": calls});
                json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
            }
            COMPLETIONS => {
                json!({"choices": [{"text": text, "finish_reason": finish}], "usage": usage})
            }
            NATIVE => json!({
                "content": text, "stop": true, "stop_type": self.finish(["eos", "limit", ""]),
                "tokens_evaluated": 5, "tokens_predicted": tokens,
            }),
            RESPONSES => {
                let mut output = self.calls(|name, arguments| {
                    json!({"type": "function_call", "name": name, "arguments": arguments})
                });
                output.push(json!({"type": "reasoning", "content": [{"text": reasoning}]}));
                output.push(json!({"type": "message", "content": [{"text": text}]}));
                let status = self.finish(["completed", "incomplete", "completed"]);
                let usage = json!({"input_tokens": 5, "output_tokens": tokens});
                json!({"status": status, "output": output, "usage": usage})
            }
            MESSAGES => {
                let mut content = self.calls(|name, arguments| {
                    json!({"type": "tool_use", "id": "c", "name": name, "input": parsed(arguments)})
                });
                content.push(json!({"type": "thinking", "thinking": reasoning}));
                content.push(json!({"type": "text", "text": text}));
                let reason = self.finish(["end_turn", "max_tokens", "tool_use"]);
                let usage = json!({"input_tokens": 5, "output_tokens": tokens});
                json!({"content": content, "stop_reason": reason, "usage": usage})
            }
            _ => {
                let calls = self.calls(|name, arguments| {
                    json!({"function": {"name": name, "arguments": parsed(arguments)}})
                });
                json!({
                    "message": {"content": text, "thinking": reasoning, "tool_calls": calls},
                    "done": true, "done_reason": self.finish(["stop", "length", "stop"]),
                    "prompt_eval_count": 5, "eval_count": tokens,
                })
            }
        }
    }

    /// The text comes a word at a time.
    pub fn streamed(&self, path: &str) -> String {
        let words = self.text.split_inclusive(' ');
        let mut last = Self { text: "", ..self.clone() }.whole(path);
        let events: Vec<Value> = match path {
            CHAT => {
                let choice = last["choices"][0].as_object_mut().unwrap();
                let delta = choice.remove("message").unwrap();
                choice.insert("delta".into(), delta);
                let event = |word| json!({"choices": [{"delta": {"content": word}}]});
                words.map(event).chain([last]).collect()
            }
            COMPLETIONS => {
                words.map(|word| json!({"choices": [{"text": word}]})).chain([last]).collect()
            }
            NATIVE => {
                words.map(|word| json!({"content": word, "stop": false})).chain([last]).collect()
            }
            RESPONSES => {
                let whole = self.whole(path);
                let kind = format!("response.{}", whole["status"].as_str().unwrap());
                let event = |word| json!({"type": "response.output_text.delta", "delta": word});
                let opening = [json!({"type": "response.created"})].into_iter();
                let closing = json!({"type": kind, "response": whole});
                opening.chain(words.map(event)).chain([closing]).collect()
            }
            MESSAGES => self.message_events(last),
            _ => {
                let line = |word| json!({"message": {"content": word}, "done": false});
                return words.map(line).chain([last]).map(|line| format!("{line}\n")).collect();
            }
        };
        sse(&events) + if [CHAT, COMPLETIONS].contains(&path) { "data: [DONE]\n\n" } else { "" }
    }

    fn message_events(&self, last: Value) -> Vec<Value> {
        let mut events = vec![json!({"type": "message_start", "message": {"content": []}})];
        for (index, block) in last["content"].as_array().unwrap().iter().enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            for word in self.text.split_inclusive(' ').filter(|_| block["type"] == "text") {
                let delta = json!({"type": "text_delta", "text": word});
                events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            }
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta = json!({"stop_reason": last["stop_reason"]});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": last["usage"]}));
        events.push(json!({"type": "message_stop"}));
        events
    }
}
