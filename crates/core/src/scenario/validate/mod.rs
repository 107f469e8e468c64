//! The rules that types can't express. Every error points at the line that broke the rule.

mod check_syntax;
mod checks;
mod engine;
mod patterns;
mod step_syntax;
mod steps;

use std::collections::HashSet;

use self::patterns::regex;
use super::yaml::Node;
use super::{Plan, Scenario};
use crate::error::InputError;
use crate::util::text::suggest;

pub use checks::expectation;
pub use engine::source;

pub use steps::saved_names;

type Checked = Result<(), InputError>;

/// The trees that a plan was made from, with templates filled.
pub struct Written {
    pub root: Node,
    pub variant: Node,
    pub lab: Node,
    pub model: Option<Node>,
    pub models: Vec<Node>,
}

impl Written {
    pub fn source(&self) -> &Node {
        let written = [&self.variant, &self.root, &self.lab]
            .into_iter()
            .filter_map(|node| node.get("source"));
        written.into_iter().find(|node| !node.is_null()).unwrap_or(&self.root)
    }

    fn check(&self, name: &str) -> &Node {
        self.root.near("checks").get(name).unwrap_or_else(|| self.lab.near("checks").near(name))
    }
}

/// Checks each step and check as it is written, so that lowering it can't fail.
pub fn shapes(root: &Node, lab: &Node) -> Checked {
    for node in root.get("steps").map_or(&[][..], Node::items) {
        step_syntax::step(&node.typed()?, node)?;
    }
    let own = root.get("checks").map_or(&[][..], Node::entries);
    let of_lab = lab.get("checks").map_or(&[][..], Node::entries);
    // In a scenario, null switches a lab's check off.
    for entry in own.iter().filter(|entry| !entry.value.is_null()).chain(of_lab) {
        require(
            entry.value.get("added").is_none(),
            entry.value.near("added"),
            "`added` has been removed",
            "delete it: every check of a lab now acts so. In a scenario, name the check under \
             `may_fail`",
        )?;
        check_syntax::check(&entry.value.typed()?, &entry.value)?;
    }
    Ok(())
}

/// Checks a plan that still has the steps and checks of every variant.
pub fn plan(plan: &Plan, written: &Written, variants: &[String]) -> Checked {
    if let Some(name) = plan.unset.first().filter(|_| plan.lab.needs.is_empty()) {
        return Err(written
            .root
            .error(format!("the variable `{name}` has no value"))
            .hint(format!("pass --set {name}=…")));
    }
    require(
        plan.flaky.is_none_or(|rate| (1e-5..=1.0).contains(&rate)),
        written.root.near("flaky"),
        "`flaky` is a share of trials, above 0 and at most 1",
        "write 0.2 for one trial in five",
    )?;
    engine::validate(plan, written)?;
    steps::validate(plan, written, variants)?;
    checks::validate(plan, written, variants)
}

pub fn across_variants(scenario: &Scenario, written: &[Written]) -> Checked {
    let (mut names, siblings) = (HashSet::new(), scenario.siblings());
    for (plan, written) in scenario.variants.iter().zip(written) {
        let twice = format!("the variant `{}` comes twice", plan.name);
        require(
            names.insert(&plan.name),
            &written.variant,
            &twice,
            "remove the repeated matrix value",
        )?;
        for (name, check) in plan.all_checks() {
            for other in check.leaves().into_iter().flat_map(|leaf| leaf.other_variants()) {
                require(
                    siblings.find(&plan.cell, other).is_some(),
                    written.check(name),
                    &format!(
                        "`{other}` is not exactly one variant in the matrix cell of `{}`",
                        plan.name
                    ),
                    "give both variants the same matrix",
                )?;
            }
        }
    }
    Ok(())
}

fn require(holds: bool, node: &Node, message: &str, hint: &str) -> Checked {
    if holds { Ok(()) } else { Err(node.error(message).hint(hint)) }
}

fn require_known<S: AsRef<str>>(what: &str, name: &str, known: &[S], node: &Node) -> Checked {
    if known.iter().any(|known| known.as_ref() == name) {
        return Ok(());
    }
    Err(node.error(format!("unknown {what} `{name}`")).hint(suggest(name, known)))
}

fn require_variants(names: &[String], known: &[String], node: &Node) -> Checked {
    names.iter().try_for_each(|name| require_known("variant", name, known, node.near("variants")))
}

/// Of `keys`, the one that is written.
fn exactly_one<'k>(node: &Node, what: &str, keys: &[&'k str]) -> Result<&'k str, InputError> {
    let present =
        |key: &&str| node.get(key).is_some_and(|value| !value.is_null() || *key == "restart");
    match keys.iter().copied().filter(present).collect::<Vec<_>>()[..] {
        [key] => Ok(key),
        [] => Err(node
            .error(format!("{what} is empty"))
            .hint(format!("add one of: {}", keys.join(", ")))),
        [first, second, ..] => Err(node
            .near(second)
            .error(format!("{what} can't have both `{first}` and `{second}`"))
            .hint("keep one, or make two of it")),
    }
}

/// Refuses keys that would be silently ignored beside `kind`.
fn only_with(node: &Node, kind: &str, rules: &[(&str, &[&str])]) -> Checked {
    for (key, kinds) in rules {
        if let Some(entry) =
            node.entries().iter().find(|entry| entry.key == *key && !kinds.contains(&kind))
        {
            return Err(entry
                .key_place
                .error(format!("`{key}` means nothing with `{kind}`"))
                .hint(format!("it goes with: {}", kinds.join(", "))));
        }
    }
    Ok(())
}

fn require_commands<'a>(
    commands: impl IntoIterator<Item = &'a Vec<String>>,
    node: &Node,
) -> Checked {
    let runnable =
        commands.into_iter().all(|argv| !argv.is_empty() && !argv.concat().contains('\0'));
    require(
        runnable,
        node,
        "a command is empty, or has a NUL character",
        "write it as [program, argument]",
    )
}

fn require_env(env: &super::Env, node: &Node) -> Checked {
    env.iter().try_for_each(|(name, value)| {
        let valid = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        require(
            valid,
            node.near("env").near(name),
            &format!("`{name}` can't be an environment variable"),
            "write it as NAME: value",
        )
    })
}

fn require_schema(schema: &serde_json::Value, node: &Node) -> Checked {
    jsonschema::validator_for(schema).map(drop).map_err(|error| {
        node.error(format!("invalid JSON Schema: {error}")).hint(
            "remote `$ref`s are not followed; to send a broken schema on purpose, put it in `body`",
        )
    })
}
