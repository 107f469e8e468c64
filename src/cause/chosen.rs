//! The variant whose failure is looked into, and what a run says about that failure.

use reprolab_core::error::InputError;
use reprolab_core::judge::oracle::{Kind, Signature};
use reprolab_core::judge::{VariantResult, Verdict};
use reprolab_core::scenario::{Plan, Scenario};

/// A variant, in a scenario that has besides only the variants that its checks compare with.
#[derive(Clone)]
pub struct ChosenVariant {
    pub scenario: Scenario,
    pub index: usize,
}

impl ChosenVariant {
    /// The one variant that expects a failure, among the `named` ones if there are any.
    pub fn failing(scenario: &Scenario, named: &[String]) -> Result<Self, InputError> {
        let is_named =
            |plan: &&Plan| named.is_empty() || named.iter().any(|name| plan.is_named(name));
        let failing: Vec<&str> = (scenario.variants.iter().filter(is_named))
            .filter(|plan| plan.expect.failure().is_some())
            .map(|plan| plan.name.as_str())
            .collect();
        match failing[..] {
            [name] => Ok(Self::named(scenario, name)),
            [] => Err(InputError::new(format!(
                "{}: no {}variant expects a failure, so there is none to look for",
                scenario.name,
                if named.is_empty() { "" } else { "chosen " }
            ))
            .hint("give a variant `expect: {fails: [CHECK]}`")),
            _ => Err(InputError::new(format!(
                "{}: several variants expect a failure",
                scenario.name
            ))
            .hint(format!("choose one with --variant: {}", failing.join(", ")))),
        }
    }

    /// `name` is that of one of the scenario's plans.
    pub fn named(scenario: &Scenario, name: &str) -> Self {
        let mut scenario = scenario.clone();
        scenario.select(&[name.to_owned()]);
        let index = scenario.variants.iter().position(|plan| plan.name == name).unwrap_or(0);
        Self { scenario, index }
    }

    pub fn plan(&self) -> &Plan {
        &self.scenario.variants[self.index]
    }
}

/// What one run says about the expected failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunOutcome {
    Seen,
    Absent,
    /// Nothing either way, though another run may tell: a trigger didn't hold, say.
    Unclear,
    /// The lab failed, or something else did.
    Obstructed,
}

impl RunOutcome {
    pub fn of(result: &VariantResult) -> Self {
        match result.verdict {
            Verdict::Reproduced => Self::Seen,
            Verdict::NotReproduced | Verdict::Clean => Self::Absent,
            // Too few rounds for a verdict of their own, but they add up over runs.
            Verdict::Inconclusive if result.trials_needed.is_some() => Self::Absent,
            Verdict::Inconclusive => Self::Unclear,
            Verdict::Regressed | Verdict::OtherFailure | Verdict::Error | Verdict::Skipped => {
                Self::Obstructed
            }
        }
    }
}

/// The crash that a search follows, since `expect` may fit others too.
#[derive(Default)]
pub struct FollowedCrash(Option<Signature>);

impl FollowedCrash {
    /// The first crash that it is shown is the one to follow. Returns this run's, if it is another.
    pub fn other_in(&mut self, result: &VariantResult) -> Option<String> {
        let failures =
            result.failed.iter().filter(|check| check.expected).flat_map(|it| &it.examples);
        let crashes: Vec<&Signature> = failures
            .filter(|failure| failure.stack.is_some())
            .filter_map(|failure| failure.signature.as_ref())
            .filter(|signature| matches!(signature.kind, Kind::Exit | Kind::FailedStart))
            .collect();
        let first = *crashes.first().filter(|_| result.verdict == Verdict::Reproduced)?;
        let followed = self.0.get_or_insert_with(|| first.clone());
        (!crashes.iter().any(|crash| crash.may_be(followed)))
            .then(|| format!("another crash: {}", first.detail))
    }
}

/// One line on why a variant got its verdict.
pub fn explain(result: &VariantResult) -> String {
    let failure = result.failed.first().map(|check| format!("{}: {}", check.check, check.evidence));
    let text = result.reason.clone().or(failure).unwrap_or_default();
    reprolab_core::util::text::clip(text.lines().next().unwrap_or_default(), 160)
}
