//! The fewest patches of a stack that still fix the bug.

use anyhow::Result;
use reprolab_core::error::InputError;
use reprolab_search::minimise::scenario::edit::child;
use reprolab_search::minimise::{Cut, Cuts, Minimiser, Tried};
use serde_json::Value;

use super::document::DraftLoader;
use super::trials::Trials;
use super::variants::added;
use super::{Shrinker, fix_patches};
use crate::cause::ChosenVariant;

/// Each subset is a build. Past this many, the stack is only shown to have no patch to spare.
const MAX_SUBSETS: usize = 64;

/// A control's patches, and those of the variant whose bug they are to fix.
pub struct Stack {
    failing: String,
    control: String,
    of_failing: Vec<Value>,
    of_control: Vec<Value>,
    /// Indexes of the control's patches that the failing variant lacks. Only these can go.
    fix: Vec<usize>,
}

impl Stack {
    pub fn of(document: &Value, failing: &str, control: &str) -> Result<Self, InputError> {
        let own = |name: &str| {
            document["variants"][name]["patches"].as_array().cloned().unwrap_or_default()
        };
        let (of_failing, of_control) = (own(failing), own(control));
        let fix: Vec<usize> = added(&of_control, &of_failing).iter().map(|(at, _)| *at).collect();
        if fix.is_empty() {
            return Err(InputError::new(format!("`{control}` lists no patches of its own"))
                .hint("move the stack into that variant's `patches`"));
        }
        let (failing, control) = (failing.to_owned(), control.to_owned());
        Ok(Self { failing, control, of_failing, of_control, fix })
    }

    /// The control's patches, with only these of the fix.
    fn with_only(&self, subset: &[usize]) -> impl Iterator<Item = &Value> {
        let stays = move |at: &usize| subset.contains(at) || !self.fix.contains(at);
        (0..self.of_control.len()).filter(stays).map(|at| &self.of_control[at])
    }

    /// The subsets of the fix to try once `kept` is known to be enough.
    fn smaller_than(&self, kept: &[usize]) -> Cuts<'static, Vec<usize>> {
        // Last first, since a later patch may build on an earlier one.
        let less_one = (0..kept.len()).rev().map(|at| [&kept[..at], &kept[at + 1..]].concat());
        // A patch may undo the harm of another, so that only both can go.
        let smaller = subsets(self.fix.len(), kept.len()).into_iter().flatten();
        let smaller = smaller.map(|subset| subset.iter().map(|at| self.fix[*at]).collect());
        // With no patch of the fix, the bug is known to show.
        let all: Vec<_> = less_one.chain(smaller).filter(|subset| !subset.is_empty()).collect();
        Box::new(all.into_iter().map(Cut::from))
    }

    /// The failing variant with these patches of the fix, and nothing else changed.
    fn cure(
        &self,
        drafts: &DraftLoader,
        document: &Value,
        subset: &[usize],
    ) -> Result<ChosenVariant> {
        let own = self.of_failing.iter().filter(|patch| !self.of_control.contains(patch));
        let cured = with_patches(document, &self.failing, own.chain(self.with_only(subset)));
        Ok(ChosenVariant::named(&drafts.load(&cured)??, &self.failing))
    }

    /// A control may pass for another reason than its patches, such as another model.
    pub async fn confirm(
        &self,
        drafts: &DraftLoader,
        document: &Value,
        trials: &mut Trials,
    ) -> Result<()> {
        let cured = self.cure(drafts, document, &self.fix)?;
        let Some(mut refusal) = trials.control_failure(&cured).await? else { return Ok(()) };
        refusal.message = format!(
            "even with the patches of `{}`, {}\nhint: choose another --control or --variant",
            self.control, refusal.message
        );
        refusal.code = refusal.code.max(1);
        Err(refusal.into())
    }
}

fn with_patches<'a>(
    document: &Value,
    variant: &str,
    patches: impl Iterator<Item = &'a Value>,
) -> Value {
    let mut document = document.clone();
    if let Some(Value::Object(keys)) = document.pointer_mut(&child("/variants", variant)) {
        keys.insert("patches".into(), patches.cloned().collect());
    }
    document
}

impl Shrinker<'_> {
    /// Returns whether the search came to its end.
    pub(super) async fn shrink_patches(&mut self, stack: &Stack) -> Result<bool> {
        let mut minimiser = Minimiser::new(self.deadline);
        let test = async |_: &Vec<usize>, cut: Cut<Vec<usize>>| {
            let subset = cut.candidate;
            let document = with_patches(&self.best, &stack.control, stack.with_only(&subset));
            let scenario = self.drafts.load(&document)??;
            let label = fix_patches(&scenario, self.chosen).join(", ");
            let mut control_failure = self
                .trials
                .control_failure(&ChosenVariant::named(&scenario, &stack.control))
                .await?;
            if control_failure.is_none() {
                let cured = stack.cure(&self.drafts, &document, &subset)?;
                control_failure = self.trials.control_failure(&cured).await?;
            }
            if let Some(why) = control_failure {
                self.note(format!("with {label}: {why}"));
                return Ok(Tried::Passes);
            }
            self.note(format!("with {label}: fixed"));
            self.save(self.drafts.tidy(document.clone())?)?;
            self.best = document;
            Ok(Tried::Fails(subset))
        };
        let kept = minimiser.run(stack.fix.clone(), |kept| stack.smaller_than(kept), test).await?;
        self.is_fewest = subsets(stack.fix.len(), kept.len()).is_some();
        Ok(kept.len() == 1 || !minimiser.is_out_of_time())
    }
}

/// The subsets of `0..length` with fewer than `size` items, smallest first; None if too many.
fn subsets(length: usize, size: usize) -> Option<Vec<Vec<usize>>> {
    let mut all: Vec<Vec<usize>> = if size == 0 { Vec::new() } else { vec![Vec::new()] };
    let mut grown = 0;
    while let Some(subset) = all.get(grown).filter(|subset| subset.len() + 1 < size).cloned() {
        let later = subset.last().map_or(0, |last| last + 1)..length;
        all.extend(later.map(|next| [&subset[..], &[next]].concat()));
        grown += 1;
        if all.len() > MAX_SUBSETS {
            return None;
        }
    }
    Some(all)
}
