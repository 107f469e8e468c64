//! Rules for checks and expectations.

use regex::Regex;
use serde::de::Error;

use super::{
    Checked, Written, exactly_one, only_with, require, require_known, require_schema,
    require_variants,
};
use crate::scenario::check::{BUILT_IN, STARTS};
use crate::scenario::yaml::Node;
use crate::scenario::{Bound, Check, InputError, Part, Plan, Request, Values, template};

pub fn validate(plan: &Plan, written: &Written, variants: &[String]) -> Checked {
    for (name, found) in plan.all_checks() {
        let node = written.check(name);
        require(
            !BUILT_IN.contains(&name.as_str()),
            node,
            &format!("`{name}` is a built-in check"),
            "give yours another name",
        )?;
        require(
            template::secrets_in(found).is_empty(),
            node,
            "a check can't read a secret",
            "secrets are scrubbed before anything is judged",
        )?;
        require_variants(&found.variants, variants, node)?;
        check(found, node, plan, variants)?;
    }
    for entry in written.root.get("checks").map_or(&[][..], Node::entries) {
        let switches_off = written.lab.near("checks").get(&entry.key).is_some();
        require(
            !entry.value.is_null() || switches_off,
            &entry.value,
            "the check is empty",
            "give it a subject and a predicate",
        )?;
    }
    Ok(())
}

fn check(found: &Check, node: &Node, plan: &Plan, variants: &[String]) -> Checked {
    let kind = exactly_one(
        node,
        "the check's subject",
        &["request", "log", "exec", "resource", "overlap", "any_of"],
    )?;
    let valued: &[&str] = &["request", "log", "exec", "resource"];
    let narrowing: [(&str, &[&str]); 6] = [
        ("step", &["log", "resource"]),
        ("part", &["request", "exec"]),
        ("json", &["request", "exec"]),
        ("each_event", &["request"]),
        ("capture", &["request", "exec", "log"]),
        ("stat", valued),
    ];
    only_with(node, kind, &narrowing)?;
    if valued.contains(&kind) {
        require(
            found.has_predicate(),
            node,
            "the check has no predicate",
            "add one, like `equals: 0` or `matches: REGEX`",
        )?;
    } else {
        require(
            !found.has_predicate(),
            node,
            &format!("`{kind}` takes no predicate"),
            "it holds or fails by itself",
        )?;
    }
    require(
        kind != "any_of" || !found.any_of.is_empty(),
        node,
        "`any_of` is empty",
        "list the checks",
    )?;
    for (index, inner) in found.any_of.iter().enumerate() {
        let node = node.near("any_of").near_item(index);
        require(
            !inner.trigger && inner.variants.is_empty(),
            node,
            "`trigger` and `variants` mean nothing here",
            "put them beside `any_of`",
        )?;
        check(inner, node, plan, variants)?;
    }
    names(found, node, plan, variants)?;
    selectors(found, node, plan)?;
    predicates(found, node, kind)
}

fn names(check: &Check, node: &Node, plan: &Plan, variants: &[String]) -> Checked {
    let requests: Vec<_> = plan.requests().map(|(name, _)| name).collect();
    let steps: Vec<_> = plan.steps.iter().map(|step| &step.name).collect();
    let probes: Vec<_> =
        plan.steps.iter().filter(|step| step.exec.is_some()).map(|step| &step.name).collect();
    let (peer, same_as) = (check.peer().cloned().unwrap_or_default(), node.near("same_as"));
    for (what, name, known, node) in [
        ("request", &check.request, &requests, node.near("request")),
        ("request", &peer.request, &requests, same_as),
        ("exec step", &check.exec, &probes, node.near("exec")),
        ("exec step", &peer.exec, &probes, same_as),
        ("step", &check.step, &steps, node.near("step")),
    ] {
        name.iter().try_for_each(|name| require_known(what, name, known, node))?;
    }
    check.other_variants().try_for_each(|name| require_known("variant", name, variants, node))?;
    let Some(overlap) = &check.overlap else { return Ok(()) };
    let node = node.near("overlap");
    for name in [&overlap.prefill, &overlap.first_token] {
        require_known("request", name, &requests, node)?;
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

fn selectors(check: &Check, node: &Node, plan: &Plan) -> Checked {
    let of_probe = matches!(check.part, Some(Part::Stdout | Part::Stderr | Part::ExitCode));
    let fits =
        check.part.is_none_or(|part| part == Part::Duration || of_probe == check.exec.is_some());
    require(
        fits,
        node.near("part"),
        "the subject has no such part",
        "a request has status, body, ttft, duration and tokens_per_second; a probe has stdout, stderr, exit_code and duration",
    )?;
    let textual = matches!(check.part, None | Some(Part::Body | Part::Stdout | Part::Stderr));
    let paths = check.json.iter().chain(&check.each_event).count();
    require(
        paths <= usize::from(textual),
        node,
        "`json`, `each_event` and this `part` exclude each other",
        "keep one",
    )?;
    let streamed =
        check.request.as_ref().and_then(|name| plan.request(name)).is_none_or(Request::may_stream);
    require(
        check.each_event.is_none() || streamed,
        node.near("each_event"),
        "the request is not streamed",
        "give it `stream: true`, or use `json`",
    )?;
    for (key, path) in [("json", &check.json), ("each_event", &check.each_event)] {
        if let Some(Err(error)) = path.as_deref().map(serde_json_path::JsonPath::parse) {
            return Err(node
                .near(key)
                .error(format!("invalid JSONPath: {error}"))
                .hint("write it like $.choices[0].message"));
        }
    }
    for (key, pattern) in [
        ("log", &check.log),
        ("capture", &check.capture),
        ("matches", &check.matches),
        ("not_matches", &check.not_matches),
    ] {
        if let Some(pattern) = pattern {
            let groups = regex(pattern, node.near(key))?.captures_len() - 1;
            require(
                key != "capture" || groups > 0,
                node.near(key),
                "`capture` has no group",
                "put ( ) around the part to keep",
            )?;
        }
    }
    let counts = check.log.is_some() && check.capture.is_none();
    require(
        !counts || (check.matches.is_none() && check.not_matches.is_none()),
        node,
        "`log` gives a number of lines, which a regex doesn't fit",
        "use `equals: 0` or `at_least: 1`, or add `capture`",
    )
}

fn predicates(check: &Check, node: &Node, kind: &str) -> Checked {
    for (key, bound) in [("at_least", &check.at_least), ("at_most", &check.at_most)] {
        if let Some(Bound::Quantity(text)) = bound {
            check
                .unit()
                .parse(text)
                .map_err(|problem| InputError::custom(problem).or_at(&node.near(key).place))?;
        }
    }
    check.schema.iter().try_for_each(|schema| require_schema(schema, node.near("schema")))?;
    require(
        check.exists != Some(false) || !check.needs_value(),
        node,
        "`exists: false` leaves no value for the other predicates",
        "keep one",
    )?;
    let same_as = node.near("same_as");
    require(
        !check.is_solo() || (kind == "request" && check.stat.is_none()),
        same_as,
        "`same_as: solo` needs a `request`, without `stat`",
        "only a request can be sent alone",
    )?;
    require(
        check.is_solo() || (!check.exact && check.margin.is_none()),
        node,
        "`exact` and `margin` go with `same_as: solo`",
        "other comparisons are exact, or `within` a number",
    )?;
    let compares = check.same_as.is_some()
        || check.equals.is_some()
        || check.not_equals.is_some()
        || check.one_of.is_some();
    require(
        check.within.is_none() || compares,
        node.near("within"),
        "`within` has nothing to compare",
        "add `same_as` or `equals`",
    )?;
    require(
        check.within.iter().chain(&check.margin).all(|n| *n >= 0.0),
        node,
        "a tolerance can't be negative",
        "write 0 or more",
    )?;
    let Some(peer) = check.peer() else { return Ok(()) };
    let fits =
        (peer.request.is_none() || kind == "request") && (peer.exec.is_none() || kind == "exec");
    require(
        fits && *peer != Default::default(),
        same_as,
        "`same_as` must name something of the subject's kind",
        "write {request: X} for a request, {exec: X} for a probe, or {variant: V}",
    )
}

fn regex(pattern: &str, node: &Node) -> Result<Regex, InputError> {
    let stand_ins =
        template::RUN_NAMES.iter().fold(Values::default(), |values, name| values.with(name, "0"));
    Regex::new(&stand_ins.fill(pattern)).map_err(|error| {
        let reason = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        node.error(format!("invalid regex: {reason}"))
            .hint("put `\\` before a literal ( [ { . * + or ?, inside single quotes")
    })
}

/// Checks a plan that is narrowed to its variant.
pub fn expectation(plan: &Plan, written: &Written) -> Checked {
    for (name, check) in plan.all_checks() {
        for peer in
            check.leaves().into_iter().filter_map(Check::peer).filter(|peer| peer.variant.is_none())
        {
            let runs = peer.request.iter().all(|name| plan.request(name).is_some())
                && peer.exec.iter().all(|name| plan.step_index(name).is_some());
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
        .chain(BUILT_IN)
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
            "expecting `starts` to fail needs a regex, or any mistake in the flags would reproduce it",
            "write it like fails: {starts: 'failed to load'}",
        )?;
    }
    let written_checks =
        written.root.near("checks").entries().iter().map(|entry| entry.key.as_str());
    let tolerable: Vec<&str> = known.iter().copied().chain(written_checks).collect();
    expected.may_fail.iter().try_for_each(|name| require_known("check", name, &tolerable, node))
}
