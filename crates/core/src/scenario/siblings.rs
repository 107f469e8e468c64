//! Finds the variant that a check compares with, without a search through a large matrix.

use std::collections::HashMap;

use indexmap::IndexMap;

type Cell = IndexMap<String, String>;

/// By the variant's name as written.
pub struct Siblings(HashMap<String, Cells>);

struct Cells {
    /// The variant's matrix variables.
    names: Vec<String>,
    /// By their values: the plan's index.
    plans: HashMap<Vec<String>, usize>,
}

impl Siblings {
    /// Takes each plan's variant and cell, in order.
    pub fn new<'a>(plans: impl Iterator<Item = (&'a String, &'a Cell)>) -> Self {
        let mut all = HashMap::new();
        for (index, (variant, cell)) in plans.enumerate() {
            let new = || Cells { names: cell.keys().cloned().collect(), plans: HashMap::new() };
            let cells = all.entry(variant.clone()).or_insert_with(new);
            cells.plans.insert(cell.values().cloned().collect(), index);
        }
        Self(all)
    }

    /// The one plan of that variant in which no matrix variable differs from `cell`.
    pub fn find(&self, cell: &Cell, variant: &str) -> Option<usize> {
        let Cells { names, plans } = self.0.get(variant)?;
        let wanted: Vec<Option<String>> =
            names.iter().map(|name| cell.get(name).cloned()).collect();
        if let Some(values) = wanted.iter().cloned().collect::<Option<Vec<_>>>() {
            return plans.get(&values).copied();
        }
        let fits = |values: &[String]| {
            wanted
                .iter()
                .zip(values)
                .all(|(wanted, value)| wanted.as_ref().is_none_or(|it| it == value))
        };
        let mut found = plans.iter().filter(|(values, _)| fits(values));
        found.next().filter(|_| found.next().is_none()).map(|(_, index)| *index)
    }
}
