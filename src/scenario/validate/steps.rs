//! Rules for steps and requests.

use std::collections::HashSet;

use super::{
    Checked, Written, exactly_one, only_with, require, require_commands, require_env,
    require_known, require_schema, require_variants,
};
use crate::scenario::yaml::Node;
use crate::scenario::{After, Plan, Request, Rounds, Step};

const MAX_IN_FLIGHT: u32 = 10_000;
const MAX_PROMPT_TOKENS: u32 = 4_000_000;
const MAX_BODY_FILE_BYTES: u64 = 64 << 20;

pub fn validate(plan: &Plan, written: &Written, variants: &[String]) -> Checked {
    let (mut step_names, mut request_names) = (HashSet::new(), HashSet::new());
    for (index, step) in plan.steps.iter().enumerate() {
        let node = written.root.near("steps").near_item(index);
        let twice = |what: &str, name: &str| format!("two {what} are named `{name}`");
        require(
            step_names.insert(&step.name),
            node.near("name"),
            &twice("steps", &step.name),
            "rename one",
        )?;
        require_variants(&step.variants, variants, node)?;
        shape(plan, step, node)?;
        for (name, found) in &step.send {
            let node = node.near("send").near(name);
            require(
                request_names.insert(name),
                node,
                &twice("requests", name),
                "request names are unique in a scenario",
            )?;
            request(found, node)?;
            timing(name, found, step, node)?;
        }
    }
    Ok(())
}

fn shape(plan: &Plan, step: &Step, node: &Node) -> Checked {
    let kind = exactly_one(node, "a step", &["send", "exec", "restart", "wait", "signal"])?;
    let work: &[&str] = &["send", "exec"];
    only_with(
        node,
        kind,
        &[
            ("rounds", work),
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
    let auto = matches!(step.rounds, Some(Rounds::Auto(_)));
    require(
        !auto || plan.flaky.is_some(),
        node.near("rounds"),
        "`rounds: auto` needs `flaky`",
        "add `flaky: 0.2`, the share of trials that show the bug",
    )?;
    require(
        kind != "signal" || step.parsed_signal().is_some(),
        node.near("signal"),
        "unknown signal",
        "write it like SIGSTOP, SIGCONT or SIGTERM",
    )?;
    require_commands(&step.exec, node.near("exec"))?;
    require_env(&step.env, node)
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
    let mergeable = request.body.as_ref().is_none_or(|body| body.is_object());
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
    if let Some(file) = &request.body_file {
        let size = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len());
        let here = node.near("body_file");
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
    let tokens = request.prompt_tokens().unwrap_or(0);
    require(
        tokens <= MAX_PROMPT_TOKENS,
        node.near("prompt"),
        "the prompt is past the limit of 4000000 tokens",
        "ask for fewer",
    )?;
    request.schema.iter().try_for_each(|schema| require_schema(schema, node.near("schema")))
}

fn timing(name: &str, request: &Request, step: &Step, node: &Node) -> Checked {
    let at_once = request
        .concurrency
        .map_or(if request.rate.is_some() { 0 } else { request.copies() }, |limit| limit.get());
    require(
        at_once <= MAX_IN_FLIGHT,
        node,
        "more than 10000 copies would be in flight at once",
        "add `concurrency: 64`",
    )?;
    let bounded = request.rate.is_none() || request.count.is_some() || step.duration.is_some();
    require(
        bounded,
        node.near("rate"),
        "`rate` doesn't say when to stop",
        "add `count`, or give the step a `duration`",
    )?;

    let node = node.near("after").near("first_token");
    let (mut waiting, known) = (request, step.send.keys().collect::<Vec<_>>());
    for _ in 0..step.send.len() {
        let Some(After::Event(event)) = &waiting.after else { break };
        require_known("request of this step", &event.first_token, &known, node)?;
        require(
            event.first_token != name,
            node,
            "requests wait for each other in a circle",
            "let one of them go first",
        )?;
        waiting = &step.send[&event.first_token];
        require(
            waiting.may_stream(),
            node,
            &format!("`{}` is not streamed, so its first token can't be seen", event.first_token),
            "give it `stream: true`",
        )?;
    }
    Ok(())
}
