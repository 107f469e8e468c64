//! Simpler cases on a generated model. Each keeps what makes its logprobs comparable.

use super::case::less;
use super::chunks;
use crate::assess::Failing;
use crate::case::{Case, CaseRequest, Relation, Setup};
use crate::generate::tokens::read_afresh;
use crate::generated::{Generated, Likeness, Way};

/// With None for the `plainest` architecture, the setup stays as it is.
pub fn cuts(failing: &Failing, plainest: Option<&str>) -> Vec<Case> {
    let (case, mut all) = (&failing.case, Vec::new());
    if let Some(plainest) = plainest {
        all.extend(of_setup(failing, plainest).iter().map(|it| case.started_like(it)));
    }
    all.extend(
        chunks(case.calls.len())
            .map(|gone| Case { calls: less(&case.calls, gone), ..case.clone() }),
    );
    all.retain(|it| it.calls.is_empty() == case.calls.is_empty());
    all.push(Case { restarts: false, ..case.clone() });
    let Some((request, likeness)) = failing.request().zip(failing.likeness()) else {
        let some = chunks(case.steps.len()).filter(|it| it.len() < case.steps.len());
        all.extend(some.map(|gone| case.with_steps(less(&case.steps, gone))));
        all.push(case.comparing_only(None));
        return all;
    };
    // A fault that the plainest way shows too is one of them all.
    let mut plain = read_afresh(request, likeness);
    plain.body.get_mut("max_tokens").into_iter().for_each(|it| *it = 3.into());
    let relation =
        Likeness { within: likeness.within, is_across: likeness.is_across, ..Likeness::default() };
    let plain = CaseRequest { relation: Some(Relation::Logprobs(relation)), ..plain };
    all.extend((likeness.way != Way::Plain).then(|| Case::of(plain).on(&case.setups)));
    all
}

fn of_setup(failing: &Failing, plainest: &str) -> Vec<Setup> {
    let (setup, needed) = (failing.case.subject(), failing.needed_flags());
    let own = Generated { needed_flags: needed, ..setup.generated.clone().unwrap_or_default() };
    let with = |generated: Generated| Setup { generated: Some(generated), ..setup.clone() };
    // Every architecture has at least four layers.
    let plain = Generated {
        traits: Vec::new(),
        only_layer: own.only_layer.map(|it| it % 4),
        ..own.clone()
    };
    let mut all = vec![Setup { model: Some(plainest.into()), ..with(plain) }];
    for gone in chunks(own.variations.len()) {
        all.push(with(Generated { variations: less(&own.variations, gone), ..own.clone() }));
    }
    for gone in chunks(setup.flags.len() - needed) {
        let flags = less(&setup.flags, gone.start + needed..gone.end + needed);
        all.push(Setup { flags, ..with(own.clone()) });
    }
    all.extend(
        (needed == 0 && failing.likeness().is_none())
            .then(|| with(Generated { only_layer: None, ..own })),
    );
    all
}
