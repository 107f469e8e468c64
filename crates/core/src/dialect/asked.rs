//! What a request asks of its reply, in any dialect.

use serde_json::{Value, json};

use super::{Choice, Reply, items, text};

/// Where a body may hold the schema of its reply, as JSON pointers.
pub const SCHEMA_PLACES: [&str; 9] = [
    "/response_format/json_schema/schema",
    "/response_format/schema",
    "/json_schema",
    "/guided_json",
    "/structured_outputs/json",
    "/text/format/schema",
    "/output_config/format/schema",
    "/output_format/schema",
    "/format",
];

/// The keys under which a body holds what the model reads.
const PROMPT_KEYS: [&str; 12] = [
    "messages", "prompt", "input", "system", "instructions", "query", "documents", "texts",
    "content", "input_prefix", "input_suffix", "suffix",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asked {
    pub streams: bool,
    /// For each choice.
    pub max_tokens: Option<u64>,
    /// Whether usage may count tokens that are not returned, as with beams.
    pub counts_unreturned_tokens: bool,
    /// Whether a reply may be `completed` though its limit cut it off.
    pub may_hide_cut_off: bool,
    pub stops: Vec<String>,
    /// Whether the text may hold a stop string: it is asked for, or a minimum length goes before it.
    pub keeps_stops: bool,
    /// Whether the text may begin with a part of the prompt.
    pub echoes: bool,
    pub ignores_end: bool,
    /// How many choices, vectors or scores.
    pub results: Option<u64>,
    /// How many there are to choose the results from.
    pub candidates: Option<u64>,
    pub wants_usage: bool,
    /// With how many alternatives for each token.
    pub logprobs: Option<u64>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub allows_one_call_only: bool,
    /// Whether the dialect has a finish reason that says that a tool was called.
    pub has_reason_for_calls: bool,
    pub schema: Option<Value>,
    /// JSON mode, with no schema of its own.
    pub wants_object: bool,
    pub format: Option<Format>,
    pub dimensions: Option<u64>,
    pub wants_base64: bool,
    /// Whether the reply's id is the client's own choice.
    pub names_its_id: bool,
    /// Whether the reply has a shape of its own that is not judged, as for a job in the background.
    pub is_unusual: bool,
    /// The body could not be read, so nothing is known of what it asks.
    pub is_unread: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    /// Null if it has no schema.
    pub parameters: Value,
    pub is_strict: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

/// Structured output that is not JSON.
#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Regex(String),
    Choice(Vec<String>),
    Grammar(String),
}

impl Asked {
    pub fn read(path: &str, body: &Value) -> Self {
        let dialect = super::of_path(path);
        let mut asked = Self {
            streams: body["stream"].as_bool().unwrap_or(dialect.streams_by_default()),
            counts_unreturned_tokens: body["best_of"].as_u64() > Some(1)
                || body["use_beam_search"] == true,
            stops: [&body["stop"], &body["stop_sequences"]].into_iter().flat_map(strings).collect(),
            keeps_stops: body["include_stop_str_in_output"] == true
                || body["no_stop_trim"] == true
                || body["min_tokens"].as_u64() > Some(0),
            echoes: body["echo"] == true
                || items(&body["messages"]).last().is_some_and(|last| last["role"] == "assistant"),
            ignores_end: body["ignore_eos"] == true && body["stop_token_ids"].is_null(),
            tools: [&body["tools"], &body["functions"]].into_iter().flat_map(tools).collect(),
            tool_choice: tool_choice(&body["tool_choice"]),
            allows_one_call_only: body["parallel_tool_calls"] == false
                || body["tool_choice"]["disable_parallel_tool_use"] == true,
            format: format(body),
            names_its_id: !body["request_id"].is_null() || !body["rid"].is_null(),
            ..Self::default()
        };
        asked.read_schema(body);
        dialect.read_request(body, &mut asked);
        // vLLM lists the named tokens in place of the best ones, and gives no logprobs at all where
        // they would show hidden reasoning.
        let names_alternatives = !items(&body["logprob_token_ids"]).is_empty();
        asked.logprobs = (asked.logprobs.filter(|_| body["include_reasoning"] != false))
            .map(|count| if names_alternatives { 0 } else { count });
        asked
    }

    fn read_schema(&mut self, body: &Value) {
        let schema_at = |place: &&str| match body.pointer(place)? {
            Value::String(text) => serde_json::from_str(text).ok(),
            schema => Some(schema.clone()).filter(|schema| !schema.is_null()),
        };
        self.schema = SCHEMA_PLACES.iter().find_map(schema_at);
        if self.schema.is_some() {
            return;
        }
        self.wants_object = body["response_format"]["type"] == "json_object"
            || body["text"]["format"]["type"] == "json_object"
            || body["structured_outputs"]["json_object"] == true
            || body["format"] == "json";
        self.schema = self.wants_object.then(|| json!({}));
    }

    /// Sets the limit from the largest of these, since engines differ in which one wins.
    pub(super) fn limit_by(&mut self, limits: &[&Value]) {
        let given = limits.iter().filter(|limit| !limit.is_null());
        // A negative limit means none.
        let limits: Option<Vec<u64>> = given.map(|limit| limit.as_u64()).collect();
        self.max_tokens = limits.and_then(|limits| limits.into_iter().max());
    }

    pub fn was_cut_off(&self, reply: &Reply, choice: &Choice) -> bool {
        let is_at_limit = self.max_tokens.is_some() && reply.tokens() >= self.max_tokens;
        choice.was_cut_off() || (self.may_hide_cut_off && is_at_limit)
    }

    /// Whether a limit or a stop string may have ended it. Most dialects give a stop string the
    /// same finish reason as the model's own end.
    pub fn may_be_unfinished(&self, reply: &Reply, choice: &Choice) -> bool {
        let says_own_end =
            matches!(choice.finish.as_deref(), Some("eos" | "eos_token" | "end_turn"))
                && choice.stop_string.is_none();
        self.was_cut_off(reply, choice) || !(self.stops.is_empty() || says_own_end)
    }

    /// Every text in a body that the model reads.
    pub fn prompts(body: &Value) -> Vec<&str> {
        let (mut texts, mut open) = (Vec::new(), PROMPT_KEYS.map(|key| &body[key]).to_vec());
        while let Some(value) = open.pop() {
            match value {
                Value::String(text) => texts.push(text.as_str()),
                Value::Array(items) => open.extend(items),
                Value::Object(fields) => open.extend(fields.values()),
                _ => {}
            }
        }
        texts
    }

    /// Whether a body that can't be parsed seems to ask for a schema.
    pub fn mentions_schema(body: &str) -> bool {
        ["schema\"", "\"json_object\"", "\"guided_json\"", "\"structured_outputs\""]
            .iter()
            .any(|key| body.contains(key))
    }
}

/// One string or a list of them, without the empty ones.
pub(super) fn strings(value: &Value) -> impl Iterator<Item = String> {
    let all = items(value).iter().chain([value]).map(text);
    all.filter(|text| !text.is_empty()).map(str::to_owned)
}

/// How many prompts a `prompt` or an `input` holds. A list with token ids in it is one.
pub(super) fn count_prompts(prompt: &Value) -> Option<u64> {
    match prompt {
        Value::Array(items) if !items.iter().any(Value::is_number) => {
            Some(items.len() as u64).filter(|count| *count > 0)
        }
        Value::Null => None,
        _ => Some(1),
    }
}

fn tools(list: &Value) -> impl Iterator<Item = Tool> {
    items(list).iter().map(|tool| {
        let function = tool.get("function").or(tool.get("custom")).unwrap_or(tool);
        let parameters = function.get("parameters").unwrap_or(&function["input_schema"]);
        Tool {
            name: text(&function["name"]).to_owned(),
            parameters: parameters.clone(),
            is_strict: function["strict"] == true,
        }
    })
}

fn tool_choice(choice: &Value) -> ToolChoice {
    if let Some(name) = choice["function"]["name"].as_str().or(choice["name"].as_str()) {
        return ToolChoice::Named(name.to_owned());
    }
    match choice.as_str().unwrap_or(text(&choice["type"])) {
        "none" => ToolChoice::None,
        "required" | "any" => ToolChoice::Required,
        _ => ToolChoice::Auto,
    }
}

fn format(body: &Value) -> Option<Format> {
    let given = |kind: &str| {
        let places = [&body["structured_outputs"][kind], &body[format!("guided_{kind}")]];
        places.into_iter().chain([&body[kind]]).find(|value| !value.is_null() && *value != "")
    };
    let written = |kind: &str| given(kind)?.as_str().map(str::to_owned);
    // A lazy grammar holds only from a trigger on.
    let grammar = written("grammar").filter(|_| body["grammar_lazy"] != true);
    let choice = || Some(Format::Choice(strings(given("choice")?).collect()));
    written("regex").map(Format::Regex).or(grammar.map(Format::Grammar)).or_else(choice)
}
