//! What a failure on a generated model needs. Its words are fixed identifiers, like the others.

use std::collections::BTreeSet;

use super::{Condition, MODEL, model_name};
use crate::assess::Failing;
use crate::generated::{Aspect, Way};

/// For a shift, which is tried one layer at a time.
pub const IN_LAYERS: [&str; 2] = ["in some layers", "in every layer"];

pub fn conditions(failing: &Failing) -> BTreeSet<Condition> {
    let (case, mut words) = (&failing.case, Vec::new());
    let generated = case.subject().generated.clone().unwrap_or_default();
    let way = failing.likeness().map(|it| it.way).filter(|it| *it != Way::Plain);
    words.extend(way.map(Way::name));
    words.extend(
        (generated.aspect == Aspect::Embeddings && case.calls.is_empty()).then_some("embeddings"),
    );
    // The length of a batch only steers a fault to where it shows.
    words.extend(
        case.calls.iter().flat_map(|it| it.split('+')).filter_map(|it| it.split(':').next()),
    );
    words.extend(generated.variations.iter().chain(&generated.traits).map(String::as_str));
    // Numbers that differ in one architecture say nothing of their cause in another.
    let is_its_own = failing.likeness().is_some() && !generated.traits.is_empty();
    let model = is_its_own.then(|| Condition::key(MODEL, [model_name(case.subject())]));
    words.into_iter().map(Condition::from).chain(model).collect()
}
