//! Rules for how steps and requests fit together.

use std::collections::{BTreeSet, HashSet};

use super::{Checked, Written, require, require_known, require_variants};
use crate::scenario::yaml::Node;
use crate::scenario::{After, Plan, Request, Rounds, Step, template};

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
            shared_prompt(found, plan, node.near("prompt"))?;
            let with_port: Vec<_> =
                plan.services.keys().filter(|it| plan.service_listens(it)).collect();
            found.via.iter().try_for_each(|name| {
                require_known("service with a port", name, &with_port, node.near("via"))
            })?;
        }
    }
    Ok(())
}

fn shared_prompt(request: &Request, plan: &Plan, node: &Node) -> Checked {
    let Some(seeded) = request.seeded() else { return Ok(()) };
    let is_own =
        |it: &Request| it.seeded().is_some_and(|it| it.from.is_none() && it.shared.is_none());
    let origins: Vec<_> =
        plan.requests().filter(|(_, it)| is_own(it)).map(|(name, _)| name).collect();
    seeded.from.iter().try_for_each(|name| {
        require_known("request with a plain {tokens: N}", name, &origins, node.near("from"))
    })?;
    let theirs = seeded.from.as_ref().and_then(|name| plan.request(name)?.prompt_tokens());
    require(
        seeded
            .shared
            .is_none_or(|it| it < seeded.tokens && theirs.is_none_or(|all| it.get() <= all)),
        node.near("shared"),
        "more tokens are shared than there are",
        "give `shared` less than `tokens`, or leave it out to share all",
    )
}

/// Of a plan that is narrowed to its variant: only a later step has a saved value.
pub fn saved_names(plan: &Plan, written: &Written, names: &BTreeSet<String>) -> Checked {
    let outside =
        (plan.start_commands(), &plan.env, &plan.setup, &plan.files, &plan.services, &plan.checks);
    if let Some(name) = template::names_in(&outside).intersection(names).next() {
        let problem = format!("`{name}` is saved from a reply, so only a later step can use it");
        return Err(written
            .root
            .error(problem)
            .hint("to check a reply against another, use `same_as`"));
    }
    let mut pending = names.clone();
    let nodes = written.root.near("steps");
    for step in &plan.steps {
        if let Some(name) = template::names_in(step).intersection(&pending).next() {
            let is_it = |(index, node): &(usize, &Node)| {
                let given = node.get("name").and_then(Node::spelling);
                given.map_or(format!("step-{}", index + 1), str::to_owned) == step.name
            };
            let node = nodes.items().iter().enumerate().find(is_it).map_or(nodes, |(_, node)| node);
            let problem = format!("`{name}` is used before a step of `{}` has saved it", plan.name);
            return Err(node
                .error(problem)
                .hint("requests of one step leave together; make two steps"));
        }
        pending.retain(|name| step.requests().all(|(_, it)| !it.save.contains_key(name)));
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
