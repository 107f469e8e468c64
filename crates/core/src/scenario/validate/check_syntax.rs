//! Rules for one check by itself, as it is written.

use crate::scenario::check::EVERY_REQUEST;
use serde::de::Error;

use super::{Checked, exactly_one, only_with, patterns, regex, require, require_schema};
use crate::error::InputError;
use crate::scenario::syntax::{Check, Part, SameAs};
use crate::scenario::yaml::{Entry, Node};
use crate::scenario::{self as typed, Bound};

pub fn check(found: &Check, node: &Node) -> Checked {
    let kind = exactly_one(
        node,
        "the check's subject",
        &["request", "log", "exec", "service", "resource", "overlap", "numerics", "any_of"],
    )?;
    let valued: &[&str] = &["request", "log", "exec", "service", "resource"];
    let narrowing: [(&str, &[&str]); 7] = [
        ("header", &["request"]),
        ("step", &["log", "resource"]),
        ("part", &["request", "exec"]),
        ("json", &["request", "exec"]),
        ("each_event", &["request"]),
        ("capture", &["request", "exec", "log", "service"]),
        ("stat", valued),
    ];
    only_with(node, kind, &narrowing)?;
    no_empty_predicate(found, node)?;
    if valued.contains(&kind) {
        require(
            !found.predicates().is_empty(),
            node,
            "the check has no predicate",
            "add one, like `equals: 0` or `matches: REGEX`",
        )?;
    } else {
        require(
            found.predicates().is_empty(),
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
        check(inner, node)?;
    }
    selectors(found, node)?;
    predicates(found, node, kind)
}

/// Such a predicate would be dropped, or hold for everything.
fn no_empty_predicate(check: &Check, node: &Node) -> Checked {
    let is_empty = |entry @ Entry { key, value, .. }: &&Entry| match key.as_str() {
        "matches" | "not_matches" => value.is_null() || value.spelling() == Some(""),
        "one_of" => value.items().is_empty(),
        "schema" => {
            value.is_null() || check.schema == Some(serde_json::json!({})) && !reads_text(check)
        }
        "exists" | "at_least" | "at_most" | "golden" | "same_as" => value.is_null(),
        "equals" | "not_equals" | "type" => entry.is_left_blank(),
        _ => false,
    };
    match node.entries().iter().find(is_empty) {
        Some(entry) => Err(entry
            .key_place
            .error(format!("`{}` is empty", entry.key))
            .hint("give it a value; one that starts with # needs quotes, or it is a comment")),
        None => Ok(()),
    }
}

/// Of text, an empty schema still asks that it is JSON.
fn reads_text(check: &Check) -> bool {
    check.capture.is_some() || (check.json.is_none() && check.each_event.is_none())
}

fn selectors(check: &Check, node: &Node) -> Checked {
    let of_probe = matches!(check.part, Some(Part::Stdout | Part::Stderr | Part::ExitCode));
    let fits =
        check.part.is_none_or(|part| part == Part::Duration || of_probe == check.exec.is_some());
    require(
        fits,
        node.near("part"),
        "the subject has no such part",
        "a request has text, status, body, ttft, duration and tokens_per_second; a probe has stdout, \
         stderr, exit_code and duration",
    )?;
    let textual = matches!(check.part, None | Some(Part::Body | Part::Stdout | Part::Stderr));
    let paths = check.json.iter().chain(&check.each_event).count();
    require(
        check.header.is_none() || (paths == 0 && check.part.is_none()),
        node.near("header"),
        "`header` goes with no `json`, `each_event` or `part`",
        "keep one",
    )?;
    require(
        paths <= usize::from(textual),
        node,
        "`json`, `each_event` and this `part` exclude each other",
        "keep one",
    )?;
    let of_peer = if let Some(SameAs::Peer(peer)) = &check.same_as { &peer.json } else { &None };
    for (key, path) in
        [("json", &check.json), ("each_event", &check.each_event), ("same_as", of_peer)]
    {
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
            let compiled = regex(pattern, node.near(key))?;
            if key == "log" {
                patterns::require_one_line(&compiled, node.near(key))?;
            }
            let groups = compiled.captures_len() - 1;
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
    let lowered = typed::Check::try_from(check.clone()).map_err(|problem| node.error(problem))?;
    for (key, bound) in [("at_least", &check.at_least), ("at_most", &check.at_most)] {
        if let Some(Bound::Quantity(text)) = bound
            && let Err(problem) = lowered.unit().parse(text)
        {
            return Err(InputError::custom(problem).or_at(&node.near(key).place));
        }
    }
    check.schema.iter().try_for_each(|schema| require_schema(schema, node.near("schema")))?;
    require(
        check.exists != Some(false) || lowered.predicates.len() == 1,
        node,
        "`exists: false` leaves no value for the other predicates",
        "keep one",
    )?;
    let same_as = node.near("same_as");
    require(
        !lowered.is_solo() || (kind == "request" && check.stat.is_none()),
        same_as,
        "`same_as: solo` needs a `request`, without `stat`",
        "only a request can be sent alone",
    )?;
    let is_text_of_variant = lowered.peer().is_some_and(|peer| peer.variant.is_some())
        && kind == "request"
        && matches!(check.part, None | Some(Part::Text))
        && lowered.filters.is_empty()
        && check.within.is_none();
    require(
        lowered.is_solo() || (!check.exact && (check.margin.is_none() || is_text_of_variant)),
        node,
        "`exact` and `margin` go with `same_as: solo`",
        "`margin` also goes with a reply's text in another variant; other comparisons are exact, \
         or `within` a number",
    )?;
    require(
        check.cosine.is_none_or(|min| {
            (-1.0..=1.0).contains(&min)
                && check.same_as.is_some()
                && check.within.or(check.margin).is_none()
        }),
        node.near("cosine"),
        "`cosine` is a number up to 1, beside `same_as` and in place of `within`",
        "write it like `cosine: 0.999`",
    )?;
    require(
        check.numerics.as_ref().and_then(|it| it.times).is_none_or(|times| times >= 1.0),
        node.near("numerics"),
        "below the noise floor, a healthy engine would fail",
        "give `times` 1 or more",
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
    require(
        lowered.request() != Some(EVERY_REQUEST)
            || (check.same_as.is_none() && lowered.relatives().next().is_none()),
        node.near("request"),
        "a check of every request can't compare with something else",
        "write one check for each request",
    )?;
    lowered.peers().try_for_each(|peer| {
        let is_like = (peer.request.is_none() || kind == "request")
            && (peer.exec.is_none() || kind == "exec");
        let is_plain = ["request", "exec"].contains(&kind)
            && matches!(check.part, None | Some(Part::Text | Part::Stdout | Part::Duration))
            && (&check.each_event, &check.header, check.margin) == (&None, &None, None);
        let named = [&peer.request, &peer.exec].into_iter().flatten().count();
        require(
            (is_like || is_plain) && named < 2 && (named == 1 || peer.variant.is_some()),
            same_as,
            "a comparison must name something that has the subject's kind of value",
            "write {request: X}, {exec: X} or {variant: V}",
        )
    })
}
