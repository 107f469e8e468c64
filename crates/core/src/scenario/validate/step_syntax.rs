//! Rules for one step by itself, as it is written.

use super::{
    Checked, exactly_one, only_with, require, require_commands, require_env, require_known,
    require_schema,
};
use crate::scenario::request::Prompt;
use crate::scenario::shutdown::parse_signal;
use crate::scenario::syntax::{Request, Step};
use crate::scenario::yaml::Node;
use crate::scenario::{After, Shutdown};

const MAX_PROMPT_TOKENS: u32 = 4_000_000;
const MAX_BODY_FILE_BYTES: u64 = 64 << 20;

pub fn step(step: &Step, node: &Node) -> Checked {
    let sends_or_stops =
        if step.stop.is_some() && node.get("send").is_none() { "stop" } else { "send" };
    let kind = exactly_one(node, "a step", &[sends_or_stops, "exec", "restart", "wait", "signal"])?;
    let work: &[&str] = &["send", "exec"];
    only_with(
        node,
        kind,
        &[
            ("rounds", &["send", "exec", "stop"]),
            ("stop", &["send", "stop"]),
            ("timeout", work),
            ("duration", &["send"]),
            ("fresh", &["send"]),
            ("env", &["exec"]),
        ],
    )?;
    require(
        kind != "send" || !step.send.is_empty(),
        node,
        "`send` has no requests",
        "write it like send: {hi: {prompt: Hello}}",
    )?;
    require(
        step.rounds.is_none() || step.duration.is_none(),
        node,
        "a step has `rounds` or `duration`",
        "keep one",
    )?;
    require(
        kind != "signal" || step.parsed_signal().is_some(),
        node.near("signal"),
        "unknown signal",
        "write it like SIGSTOP, SIGCONT or SIGTERM",
    )?;
    step.stop.iter().try_for_each(|stop| shutdown(stop, step, node.near("stop")))?;
    require_commands(&step.exec, node.near("exec"))?;
    require_env(&step.env, node)?;
    step.send.iter().try_for_each(|(name, found)| request(found, node.near("send").near(name)))
}

fn shutdown(stop: &Shutdown, step: &Step, node: &Node) -> Checked {
    require(
        stop.signal.as_deref().is_none_or(|name| parse_signal(name).is_some()),
        node.near("signal"),
        "unknown signal",
        "write it like SIGTERM or SIGINT",
    )?;
    require(
        stop.status.as_ref().is_none_or(|it| it.codes().is_some_and(|codes| !codes.is_empty())),
        node.near("status"),
        "this is no status or signal",
        "write it like 0, SIGTERM or [0, 130]",
    )?;
    require(
        !stop.during_start || step.send.is_empty(),
        node.near("during_start"),
        "an engine that is starting takes no request",
        "move `send` to a step of its own",
    )?;
    let Some(After::Event(event)) = &stop.after else { return Ok(()) };
    let names: Vec<_> = step.send.keys().collect();
    require_known("request of this step", &event.first_token, &names, node.near("after"))
}

fn request(request: &Request, node: &Node) -> Checked {
    require(
        request.prompt.is_none() || request.messages.is_none(),
        node,
        "a request has `prompt` or `messages`",
        "keep one",
    )?;
    let composed = request.prompt.is_some()
        || request.messages.is_some()
        || request.schema.is_some()
        || request.stream.is_some();
    require(
        request.form.is_empty()
            || (request.path.is_some()
                && !composed
                && request.body.is_none()
                && request.body_file.is_none()),
        node.near("form"),
        "`form` needs `path`, and is the whole body",
        "put every field in `form`",
    )?;
    for (name, path) in &request.save {
        serde_json_path::JsonPath::parse(path).map_err(|error| {
            let here = node.near("save").near(name);
            here.error(format!("invalid JSONPath: {error}"))
                .hint("write it like $.choices[0].message")
        })?;
    }
    let mergeable = request.body.as_ref().is_none_or(|body| body.is_object());
    if let Some(say) = &request.say {
        let here = node.near("say");
        require(
            mergeable && request.body_file.is_none() && request.form.is_empty(),
            here,
            "this body is sent as it is, so no script can be put into it",
            "write `body` as a map",
        )?;
        require(
            !say.is_narrow() || say.text().is_ascii(),
            here,
            "only ASCII can be said narrowly",
            "write `say: TEXT`",
        )?;
    }
    match &request.path {
        Some(path) => {
            require(
                path.starts_with('/'),
                node.near("path"),
                "`path` must start with `/`",
                "write it like /completion; to name a server, use --url",
            )?;
            require(
                request.body.is_none() || request.body_file.is_none(),
                node,
                "a request has `body` or `body_file`",
                "keep one",
            )?;
            let verbatim = request.body_file.is_some() || !mergeable;
            require(
                !(verbatim && composed),
                node,
                "this body is sent as it is, so nothing can be merged into it",
                "move prompt, messages, schema and stream into the body",
            )?;
        }
        None => {
            require(
                request.body_file.is_none(),
                node.near("body_file"),
                "`body_file` needs `path`",
                "add `path: /v1/chat/completions`",
            )?;
            require(
                mergeable,
                node.near("body"),
                "`body` must be a map",
                "to send text as it is, add `path`",
            )?;
            let asks = request.prompt.is_some()
                || request.messages.is_some()
                || node.near("body").get("messages").is_some();
            require(asks, node, "the request asks nothing", "add `prompt`, `messages` or `path`")?;
        }
    }
    for file in crate::scenario::Request::from(request.clone()).files() {
        let size = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len());
        let here = node.near(if request.form.is_empty() { "body_file" } else { "form" });
        require(
            size.is_some(),
            here,
            &format!("there is no file {}", file.display()),
            "its path is relative to this file",
        )?;
        require(
            size <= Some(MAX_BODY_FILE_BYTES),
            here,
            "the body is past the limit of 64 MiB",
            "send less",
        )?;
    }
    let method = request.method.as_deref().unwrap_or("GET");
    require(
        reqwest::Method::from_bytes(method.as_bytes()).is_ok(),
        node.near("method"),
        "this is no HTTP method",
        "write it like PUT",
    )?;
    for (name, value) in &request.headers {
        let valid = name.parse::<reqwest::header::HeaderName>().is_ok()
            && !value.contains(char::is_control);
        require(
            valid,
            node.near("headers").near(name),
            "this is no HTTP header",
            "write it as Name: value, on one line",
        )?;
    }
    let tokens =
        if let Some(Prompt::Seeded(seeded)) = &request.prompt { seeded.tokens.get() } else { 0 };
    require(
        tokens <= MAX_PROMPT_TOKENS,
        node.near("prompt"),
        "the prompt is past the limit of 4000000 tokens",
        "ask for fewer",
    )?;
    request.schema.iter().try_for_each(|schema| require_schema(schema, node.near("schema")))
}
