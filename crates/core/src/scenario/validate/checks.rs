//! Rules for the names that checks and expectations use.

use super::{Checked, Written, regex, require, require_known, require_variants};
use crate::dialect::Api;
use crate::scenario::built_in::{self, STARTS};
use crate::scenario::check::{EVERY_REQUEST, Overlap};
use crate::scenario::yaml::Node;
use crate::scenario::{Check, Filter, Plan, Request, Subject, template};

pub fn validate(plan: &Plan, written: &Written, variants: &[String]) -> Checked {
    for (name, found) in plan.all_checks() {
        let node = written.check(name);
        require(
            !built_in::spoils(name),
            node,
            &format!("`{name}` is a built-in check"),
            "give yours another name",
        )?;
        require(
            template::secrets_in(found).iter().all(|name| name.starts_with(template::WRITTEN)),
            node,
            "a check can't read a secret",
            "secrets are scrubbed before anything is judged",
        )?;
        require_variants(&found.variants, variants, node)?;
        names(found, node, plan, variants)?;
    }
    for entry in written.root.get("checks").map_or(&[][..], Node::entries) {
        let switches_off = written.lab.near("checks").get(&entry.key).is_some()
            || plan.switched_off.contains(&entry.key);
        require(
            !entry.value.is_null() || switches_off || built_in::find(&entry.key).is_none(),
            &entry.value,
            &format!("`{}` can't be switched off", entry.key),
            "name it in `expect`, or give the request the `status` that is fine",
        )?;
        require(
            !entry.value.is_null() || switches_off,
            &entry.value,
            "the check is empty",
            "give it a subject and a predicate",
        )?;
    }
    let node = written.root.near("fail_on");
    let remarks: Vec<_> = built_in::all().filter(|name| built_in::is_remark(name)).collect();
    plan.fail_on.iter().try_for_each(|name| require_known("remark", name, &remarks, node))
}

fn names(check: &Check, node: &Node, plan: &Plan, variants: &[String]) -> Checked {
    let requests: Vec<_> = plan.requests().map(|(name, _)| name).collect();
    let steps: Vec<_> = plan.steps.iter().map(|step| &step.name).collect();
    let probes: Vec<_> =
        plan.steps.iter().filter(|step| step.probe().is_some()).map(|step| &step.name).collect();
    match &check.subject {
        Subject::Reply { request, .. } if request == EVERY_REQUEST => {}
        Subject::Service(name) => require_known(
            "service",
            name,
            &Vec::from_iter(plan.services.keys()),
            node.near("service"),
        )?,
        Subject::Reply { request, .. } => {
            require_known("request", request, &requests, node.near("request"))?;
            let reads_events = check.filters.iter().any(|it| matches!(it, Filter::EachEvent(_)));
            require(
                !reads_events || plan.request(request).is_none_or(Request::may_stream),
                node.near("each_event"),
                "the request is not streamed",
                "give it `stream: true`, or use `json`",
            )?;
        }
        Subject::Probe { step, .. } => {
            require_known("exec step", step, &probes, node.near("exec"))?
        }
        Subject::Log { step, .. } | Subject::Resource { step, .. } => step
            .iter()
            .try_for_each(|name| require_known("step", name, &steps, node.near("step")))?,
        Subject::Overlap(pair) => overlap(pair, node, plan, &requests)?,
        Subject::Numerics(_) => require(
            plan.lab.api != Api::Openai,
            node.near("numerics"),
            "the OpenAI API can't force tokens through an engine",
            "`numerics` needs a lab with `api: llama-cpp`, `vllm` or `ollama`",
        )?,
        Subject::AnyOf(checks) => {
            for (index, inner) in checks.iter().enumerate() {
                names(inner, node.near("any_of").near_item(index), plan, variants)?;
            }
        }
    }
    for peer in check.peers() {
        let node = node.near("same_as");
        peer.request.iter().try_for_each(|name| require_known("request", name, &requests, node))?;
        peer.exec.iter().try_for_each(|name| require_known("exec step", name, &probes, node))?;
    }
    check.other_variants().try_for_each(|name| require_known("variant", name, variants, node))
}

fn overlap(overlap: &Overlap, node: &Node, plan: &Plan, requests: &[&String]) -> Checked {
    let node = node.near("overlap");
    for name in [&overlap.prefill, &overlap.first_token] {
        require_known("request", name, requests, node)?;
    }
    let together =
        plan.step_of_request(&overlap.prefill) == plan.step_of_request(&overlap.first_token);
    require(
        together && overlap.prefill != overlap.first_token,
        node,
        "`overlap` needs two requests of one step",
        "send both in one `send`",
    )?;
    require(
        plan.request(&overlap.prefill).is_some_and(Request::may_stream),
        node,
        &format!("`{}` is not streamed, so the end of its prefill can't be seen", overlap.prefill),
        "give it `stream: true`",
    )
}

/// Checks a plan that is narrowed to its variant.
pub fn expectation(plan: &Plan, written: &Written) -> Checked {
    for (name, check) in plan.all_checks() {
        for peer in
            check.leaves().into_iter().flat_map(Check::peers).filter(|peer| peer.variant.is_none())
        {
            let runs = peer.request.iter().all(|name| plan.request(name).is_some())
                && peer.exec.iter().all(|name| plan.step(name).is_some());
            require(
                runs,
                written.check(name),
                &format!("`{}` doesn't run what this is compared with", plan.name),
                "limit the check with `variants`",
            )?;
        }
    }
    let Some(expected) = plan.expect.failure() else { return Ok(()) };
    let node = written.variant.near("expect");
    let symptoms = expected.symptoms();
    require(
        !symptoms.is_empty(),
        node,
        "no failure is expected",
        "add `fails` or `fails_any`, or write `expect: pass`",
    )?;
    let known: Vec<&str> = plan
        .all_checks()
        .filter(|(_, check)| !check.trigger)
        .map(|(name, _)| name.as_str())
        .chain(plan.built_ins().map(|name| -> &str { name }))
        .collect();
    for (name, pattern) in symptoms.iter().copied() {
        let is_trigger = plan.all_checks().any(|(other, check)| other == name && check.trigger);
        require(
            !is_trigger,
            node,
            &format!("`{name}` is a trigger, which never fails"),
            "expect a check that is not one",
        )?;
        require_known("check for this variant", name, &known, node)?;
        pattern.iter().try_for_each(|pattern| regex(pattern, node).map(drop))?;
        require(
            name != STARTS || pattern.is_some_and(|pattern| !pattern.is_empty()),
            node,
            "expecting `starts` to fail needs a regex, or any mistake in the flags would \
             reproduce it",
            "write it like fails: {starts: 'failed to load'}",
        )?;
    }
    let written_checks =
        written.root.near("checks").entries().iter().map(|entry| entry.key.as_str());
    let tolerable: Vec<&str> = known.iter().copied().chain(written_checks).collect();
    expected.may_fail.iter().try_for_each(|name| require_known("check", name, &tolerable, node))
}
