//! The fewest patches of a stack that still fix the bug.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use super::Shrinker;
use super::edit::child;
use crate::cause::Subject;
use crate::scenario::InputError;

/// Each subset is a build. Past this many, the stack is only shown to have no patch to spare.
const MAX_SUBSETS: usize = 64;

impl Shrinker<'_> {
    /// Returns whether the search came to its end.
    pub(super) async fn shrink_patches(&mut self, fixed: &str) -> Result<bool> {
        let place = child(&child("/variants", fixed), "patches");
        let Some(Value::Array(stack)) = self.best.pointer(&place).cloned() else {
            return Err(InputError::new(format!("`{fixed}` lists no patches of its own"))
                .hint("move the stack into that variant's `patches`")
                .into());
        };
        let mut kept: Vec<usize> = (0..stack.len()).collect();
        let mut tried = HashSet::new();
        loop {
            // Last first, since a later patch may build on an earlier one.
            let less_one = (0..kept.len()).rev().map(|at| [&kept[..at], &kept[at + 1..]].concat());
            // A patch may undo the harm of another, so that only both can go.
            let smaller = subsets(stack.len(), kept.len());
            self.is_fewest = smaller.is_some();
            let mut untried = less_one.chain(smaller.into_iter().flatten());
            let Some(subset) = untried.find(|subset| !tried.contains(subset)) else {
                return Ok(true);
            };
            if self.is_out_of_time() {
                self.is_fewest = false;
                return Ok(false);
            }
            tried.insert(subset.clone());
            let mut document = self.best.clone();
            let patches: Value = subset.iter().map(|index| stack[*index].clone()).collect();
            document.pointer_mut(&place).into_iter().for_each(|old| *old = patches.clone());
            let control = Subject::named(&self.desk.load(&document)??, fixed);
            let names: Vec<_> = control.plan().patches.iter().map(|patch| patch.name()).collect();
            let label = if names.is_empty() { "no patch".into() } else { names.join(", ") };
            match self.trials.objection(&control).await? {
                Some(why) => self.note(format!("with {label}: {why}")),
                None => {
                    self.note(format!("with {label}: fixed"));
                    self.save(self.desk.tidy(document.clone())?)?;
                    (self.best, kept) = (document, subset);
                }
            }
        }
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
