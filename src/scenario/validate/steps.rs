//! Rules for how steps and requests fit together.

use std::collections::HashSet;

use super::{Checked, Written, require, require_known, require_variants};
use crate::scenario::yaml::Node;
use crate::scenario::{After, Plan, Request, Rounds, Step};

const MAX_IN_FLIGHT: u32 = 10_000;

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
        let auto = matches!(step.rounds(), Some(Rounds::Auto(_)));
        require(
            !auto || plan.flaky.is_some(),
            node.near("rounds"),
            "`rounds: auto` needs `flaky`",
            "add `flaky: 0.2`, the share of trials that show the bug",
        )?;
        for (name, found) in step.requests() {
            let node = node.near("send").near(name);
            require(
                request_names.insert(name),
                node,
                &twice("requests", name),
                "request names are unique in a scenario",
            )?;
            timing(name, found, step, node)?;
        }
    }
    Ok(())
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
    let bounded = request.rate.is_none() || request.count.is_some() || step.duration().is_some();
    require(
        bounded,
        node.near("rate"),
        "`rate` doesn't say when to stop",
        "add `count`, or give the step a `duration`",
    )?;

    let node = node.near("after").near("first_token");
    let known: Vec<_> = step.requests().map(|(name, _)| name).collect();
    let mut waiting = request;
    for _ in 0..known.len() {
        let Some(After::Event(event)) = &waiting.after else { break };
        require_known("request of this step", &event.first_token, &known, node)?;
        require(
            event.first_token != name,
            node,
            "requests wait for each other in a circle",
            "let one of them go first",
        )?;
        waiting = step.request(&event.first_token).unwrap_or(waiting);
        require(
            waiting.may_stream(),
            node,
            &format!("`{}` is not streamed, so its first token can't be seen", event.first_token),
            "give it `stream: true`",
        )?;
    }
    Ok(())
}
