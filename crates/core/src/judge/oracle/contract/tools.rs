//! Tool calls: whether they come, whom they call, and with what.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{CheckOutcome, Pair, SchemaJudge, breach, quoted, worst};
use crate::dialect::{Asked, Choice, End, ToolCall, ToolChoice};
use crate::scenario::Lab;
use crate::util::text::plural;

pub const NO_REQUIRED_CALL: &str = "no required call";

/// A few words may come before a call. A cut-off reply with more than these has answered in prose.
const MAX_PREAMBLE_WORDS: usize = 15;

pub fn choice(pair @ Pair { asked, .. }: Pair) -> Option<CheckOutcome> {
    if asked.tools.is_empty() {
        return None;
    }
    pair.in_choices(|choice| {
        let calls = &choice.calls;
        if asked.allows_one_call_only && calls.len() > 1 {
            let evidence = format!("{} came, with parallel calls off", plural(calls.len(), "call"));
            return Some(breach("several calls", evidence));
        }
        let (what, wanted) = match &asked.tool_choice {
            ToolChoice::Auto => return asked.allows_one_call_only.then_some(CheckOutcome::Passed),
            ToolChoice::None => {
                return Some(calls.first().map_or(CheckOutcome::Passed, |call| {
                    breach("call despite none", format!("{:?} was called, for none", call.name))
                }));
            }
            ToolChoice::Required => (NO_REQUIRED_CALL, "a tool call".to_owned()),
            ToolChoice::Named(name) => {
                let is_other = |call: &&ToolCall| !fits(pair, choice, call, name);
                if let Some(other) = calls.iter().find(is_other) {
                    let evidence = format!("{:?} was called, for {name:?}", other.name);
                    return Some(breach("no named call", evidence));
                }
                ("no named call", format!("a call of {name:?}"))
            }
        };
        Some(if !calls.is_empty() {
            CheckOutcome::Passed
        } else if might_still_call(pair, choice) {
            CheckOutcome::Unobserved("the reply ended early, before any tool call".into())
        } else {
            let evidence = format!("no tool was called; the text is {}", quoted(&choice.text));
            breach(what, evidence).wanted(wanted)
        })
    })
}

fn might_still_call(pair: Pair, choice: &Choice) -> bool {
    let is_unfinished = pair.was_cut_off(choice)
        || choice.end() == Some(End::Other)
        || !pair.asked.stops.is_empty();
    // Markup may be the start of a call, or reasoning, that the server didn't get to parse.
    let is_prose = !choice.text.contains(['<', '{', '['])
        && choice.text.split_whitespace().count() > MAX_PREAMBLE_WORDS;
    is_unfinished && !is_prose
}

/// Whether a limit or a stop string may have ended the reply inside this call.
fn may_be_cut(pair: Pair, choice: &Choice, call: &ToolCall) -> bool {
    let is_at_limit =
        pair.asked.max_tokens.is_some() && pair.reply.tokens() >= pair.asked.max_tokens;
    (pair.was_cut_off(choice) || is_at_limit || !pair.asked.stops.is_empty())
        && choice.calls.last().is_some_and(|last| std::ptr::eq(last, call))
}

fn fits(pair: Pair, choice: &Choice, call: &ToolCall, name: &str) -> bool {
    let is_begun = call.arguments.is_empty() && name.starts_with(&call.name);
    call.name == name || (is_begun && may_be_cut(pair, choice, call))
}

pub fn names(pair @ Pair { asked, .. }: Pair) -> Option<CheckOutcome> {
    in_calls(pair, |choice, call| {
        // A tool that the server provides itself has no name in the request.
        let is_offered = |name: &str| name.is_empty() || fits(pair, choice, call, name);
        if asked.tools.iter().any(|tool| is_offered(&tool.name)) {
            return Some(CheckOutcome::Passed);
        }
        let offered: Vec<_> = asked.tools.iter().map(|tool| &tool.name).collect();
        let outcome =
            breach("unknown tool", format!("{:?} was called, and not offered", call.name));
        Some(outcome.wanted(format!("one of {offered:?}")))
    })
}

fn in_calls(
    pair: Pair,
    rule: impl Fn(&Choice, &ToolCall) -> Option<CheckOutcome>,
) -> Option<CheckOutcome> {
    pair.in_choices(|choice| worst(choice.calls.iter().filter_map(|call| rule(choice, call))))
}

pub struct ToolJudge {
    /// By tool: its whole schema, and the part of it that the server must hold a call to.
    schemas: HashMap<String, (SchemaJudge, Option<SchemaJudge>)>,
    any_object: Option<SchemaJudge>,
}

impl ToolJudge {
    pub fn new(asked: &Asked, lab: &Lab) -> Self {
        let judge = |schema: &Value| SchemaJudge::ignoring(schema, &lab.ignored_formats).ok();
        let schemas = asked.tools.iter().filter_map(|tool| {
            let is_binding = tool.is_strict || lab.constrains_tool_calls;
            let binding = is_binding.then(|| judge(&enforced_part(&tool.parameters, lab)));
            Some((tool.name.clone(), (judge(&tool.parameters)?, binding.flatten())))
        });
        let any_object = (!asked.tools.is_empty()).then(|| judge(&json!({"type": "object"})));
        Self { schemas: schemas.collect(), any_object: any_object.flatten() }
    }

    pub fn arguments(&self, pair: Pair) -> Option<CheckOutcome> {
        in_calls(pair, |choice, call| {
            Some(against(self.binding(call)?, call, may_be_cut(pair, choice, call)))
        })
    }

    fn binding(&self, call: &ToolCall) -> Option<&SchemaJudge> {
        let own = self.schemas.get(&call.name).and_then(|(_, binding)| binding.as_ref());
        own.or(self.any_object.as_ref())
    }

    /// Where the server only passes on what the model wrote, a miss is the model's.
    pub fn loose_arguments(&self, pair: Pair) -> Option<CheckOutcome> {
        in_calls(pair, |choice, call| {
            let (schema, _) = self.schemas.get(&call.name)?;
            let arguments = serde_json::from_str(&call.arguments).ok()?;
            let is_allowed = self.binding(call)?.complaint(&arguments).is_none();
            is_allowed.then(|| against(schema, call, may_be_cut(pair, choice, call)))
        })
    }
}

/// A chat template that puts each argument between tags leaves a string as free text. The record
/// doesn't say which kind of template a model has.
fn enforced_part(schema: &Value, lab: &Lab) -> Value {
    let mut enforced = schema.clone();
    let arguments = enforced.get_mut("properties").and_then(Value::as_object_mut);
    for (_, argument) in arguments.filter(|_| lab.frees_string_arguments).into_iter().flatten() {
        if may_be_string(argument, schema, 0) {
            *argument = json!({"if": {"type": "string"}, "else": argument});
        }
    }
    enforced
}

fn may_be_string(part: &Value, whole: &Value, depth: u32) -> bool {
    let list = |key: &str| part[key].as_array().into_iter().flatten().chain(part.get(key));
    let referred = part["$ref"].as_str().and_then(|it| whole.pointer(it.strip_prefix('#')?));
    let mut inner = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(list).chain(referred);
    list("type").any(|name| name == "string")
        || list("enum").chain(part.get("const")).any(Value::is_string)
        || ["pattern", "minLength", "maxLength"].iter().any(|key| part.get(key).is_some())
        || (depth < 4 && inner.any(|it| may_be_string(it, whole, depth + 1)))
}

fn against(schema: &SchemaJudge, call: &ToolCall, may_be_cut: bool) -> CheckOutcome {
    // A call with no arguments may have no text for them.
    let text = if call.arguments.trim().is_empty() && !may_be_cut { "{}" } else { &call.arguments };
    // Some servers close the braces of a call that was cut off.
    let open = text.trim_end().strip_suffix('}').filter(|_| may_be_cut);
    let complaint = schema
        .complaint_about_text(text, may_be_cut)
        .filter(|_| open.is_none_or(|open| schema.complaint_about_text(open, true).is_some()));
    complaint.map_or(CheckOutcome::Passed, |complaint| {
        complaint.about(&format!("{}({})", call.name, quoted(&call.arguments)))
    })
}
