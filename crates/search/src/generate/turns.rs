//! An assistant's messages with awkward values, which a template writes and a server must read back.

use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::scenario::scripting::{Call, Message};
use serde_json::{Map, Value, json};

use super::Generator;
use super::structured::response_format;
use crate::case::{Case, CaseRequest, Script, Turn};

/// In a value, this stands for one of the template's own markers.
pub const A_MARKER: char = '\u{e000}';
/// Every turn that is generated has fewer tokens.
pub const ROOM: u64 = 600;
pub const THINKING_KEY: &str = "chat_template_kwargs";

/// The kinds of character that a format may have to escape, or a parser may take for markup.
pub const AWKWARD: [(&str, &str); 11] = [
    ("a space", " "),
    ("a line break", "\n"),
    ("a tab", "\t"),
    ("a quote", "\""),
    ("an apostrophe", "'"),
    ("a backslash", "\\"),
    ("a bracket", "{}[]()"),
    ("an angle bracket", "<>"),
    ("punctuation", ",:=&%#`/|"),
    ("a character beyond ASCII", "é語🎉"),
    ("a marker", "\u{e000}"),
];

/// A way of asking, and what the plainest turns showed of it.
#[derive(Clone, Debug, Default)]
pub struct Mode {
    pub route: String,
    /// If not, the request says so.
    pub thinks: bool,
    pub has_calls: bool,
    pub has_reasoning: bool,
}

impl Mode {
    /// Each character is a token, so that a grammar which forbids one of them can't go unnoticed.
    pub fn request(&self, message: Message, offers_tools: bool) -> CaseRequest {
        let mut request = CaseRequest::new(
            &self.route,
            json!({"prompt": "Go.", "max_tokens": ROOM, "temperature": 0}),
        );
        if !self.thinks {
            request.set(THINKING_KEY, json!({"enable_thinking": false}));
        }
        if offers_tools {
            request.set("tools", Value::Null);
        }
        with_turn(&request, Turn { message, thinks: self.thinks, split: 1, ..Turn::default() })
    }
}

/// The plainest messages: of text, with a call, and with reasoning.
pub fn controls() -> [Message; 3] {
    let text = Message { content: "Hello there".into(), ..Message::default() };
    let call =
        Call { name: "put".into(), arguments: Map::from_iter([("value".into(), "Paris".into())]) };
    let reasoned = Message { reasoning: "Let me see".into(), ..text.clone() };
    [text, Message { tool_calls: vec![call], ..Message::default() }, reasoned]
}

/// If the request offers tools, they become those that the turn calls.
pub fn with_turn(request: &CaseRequest, turn: Turn) -> CaseRequest {
    let mut request = request.clone();
    if request.body.contains_key("tools") {
        let [_, usual, _] = controls();
        let calls =
            [&turn.message, &usual].into_iter().map(|it| &it.tool_calls).find(|it| !it.is_empty());
        let tool = |call: &Call| {
            let parameters = object_schema(&call.arguments, turn.is_terse);
            let function =
                json!({"name": call.name, "description": "Does it.", "parameters": parameters});
            json!({"type": "function", "function": function})
        };
        request.set("tools", Value::from_iter(calls.into_iter().flatten().map(tool)));
    }
    if request.body.contains_key("response_format") {
        let fields = serde_json::from_str(&turn.message.content).unwrap_or_default();
        request.set("response_format", response_format(&object_schema(&fields, true)));
    }
    request.body.shift_remove("parallel_tool_calls");
    // Anthropic's API allows several calls unless it is told not to.
    if turn.message.tool_calls.len() > 1 {
        let mut parallel = request.clone();
        parallel.set("parallel_tool_calls", true);
        request = if parallel.can_be_sent() { parallel } else { request };
    }
    CaseRequest { script: Some(Script::Turn(turn)), ..request }
}

fn object_schema(fields: &Map<String, Value>, is_terse: bool) -> Value {
    let properties =
        Value::from_iter(fields.iter().map(|(name, it)| (name.clone(), schema_of(it, is_terse))));
    json!({"type": "object", "properties": properties, "required": Vec::from_iter(fields.keys())})
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn schema_of(value: &Value, is_terse: bool) -> Value {
    let mut schema = match value {
        _ if is_terse => return json!({"type": type_of(value)}),
        Value::Object(fields) => object_schema(fields, false),
        Value::Array(items) => {
            json!({"type": "array", "items": schema_of(items.first().unwrap_or(&json!("")), false)})
        }
        _ => json!({"type": type_of(value)}),
    };
    schema["description"] = "A value.".into();
    schema
}

fn text(generator: &mut Generator, may_have_marker: bool) -> String {
    let mut parts = ["", "ab", "", "cd", ""].map(String::from);
    for _ in 0..generator.pick(&[0, 1, 1, 1, 2, 3]) {
        let (_, characters) =
            generator.pick(&AWKWARD[..AWKWARD.len() - usize::from(!may_have_marker)]);
        let character = generator.pick(&Vec::from_iter(characters.chars()));
        parts[generator.pick(&[0, 2, 4])].push(character);
    }
    parts.concat()
}

fn value(generator: &mut Generator, depth: u32) -> Value {
    match generator.rng.u32(0..if depth == 0 { 14 } else { 9 }) {
        0 => generator.any(json!([0, -7, 1.5, true, false])),
        1..9 => text(generator, true).into(),
        9 => generator.any(json!([0, 12, -0.25, true, false, null, "", [], {}])),
        // Text that would be another value without its quotes.
        10 => value(generator, 1).to_string().replace(A_MARKER, "").into(),
        11 => generator.any(json!(["12", "true", "null", "[1]", "{}"])),
        12 => json!([text(generator, false), text(generator, false)]),
        _ => json!({"inner": value(generator, 1)}),
    }
}

fn message(generator: &mut Generator, mode: &Mode) -> Message {
    let count = if mode.has_calls { generator.pick(&[0, 1, 1, 1, 1, 2]) } else { 0 };
    let call = |name: &&str| {
        let names = &["alpha", "beta", "gamma"][..generator.pick(&[0, 1, 1, 2, 2, 3])];
        Call {
            name: (*name).into(),
            arguments: names.iter().map(|it| ((*it).into(), value(generator, 0))).collect(),
        }
    };
    let mut message = Message {
        tool_calls: ["put", "get_more"][..count].iter().map(call).collect(),
        ..Message::default()
    };
    if count == 0 && generator.chance(0.2) {
        message.content = json!({"alpha": 1}).to_string();
    } else if count == 0 || generator.chance(0.15) {
        message.content = text(generator, false).trim().into();
    }
    if mode.has_reasoning && generator.chance(0.4) {
        message.reasoning = text(generator, false).trim().into();
    }
    message
}

pub fn turn(generator: &mut Generator) -> Option<Case> {
    let all = &generator.capabilities.modes;
    let of_chat = all.iter().filter(|it| it.route == CHAT_PATH);
    let mode = generator.rng.choice(Vec::from_iter(all.iter().chain(of_chat)))?;
    let message = message(generator, mode);
    let offers_tools = !message.tool_calls.is_empty() || (mode.has_calls && generator.chance(0.6));
    let mut request = mode.request(message.clone(), offers_tools);
    if !offers_tools && message.content.starts_with("{\"") && generator.chance(0.7) {
        request.set("response_format", Value::Null);
    } else if !offers_tools && message.reasoning.is_empty() && generator.chance(0.3) {
        let begun = message.content.get(..1)?;
        request.body.shift_remove("prompt");
        request.set(
            "messages",
            json!([{"role": "user", "content": "Go."}, {"role": "assistant", "content": begun}]),
        );
    }
    if generator.chance(0.5) {
        request.set("stream", true);
    }
    if generator.chance(0.15) {
        request.set("max_tokens", generator.rng.u32(1..80));
    }
    let split = [0, 0, 1, generator.rng.u32(2..1000)][generator.rng.usize(..4)];
    let turn = Turn { message, thinks: mode.thinks, split, is_terse: generator.chance(0.2) };
    Some(Case::of(with_turn(&request, turn)))
}
