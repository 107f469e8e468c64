use std::collections::BTreeSet;

use reprolab_core::dialect::Asked;
use reprolab_core::dialect::translate::{self, SLOTS_PATH};

use super::*;
use crate::assess::Failing;
use crate::case::Setup;
use crate::minimise::case::{Simplest, cuts};
use crate::signature::schemas_of;

fn cases(seed: u64, count: usize) -> Vec<(&'static str, Case)> {
    let lab = json!({"force_text": {"grammar": "root ::= $JSON"}, "unsupported_keywords": ["number.minimum"],
        "samples": [{"path": "/tokenize", "body": {"content": "$TEXT"}}]});
    let lab: Hunting = serde_json::from_value(lab).unwrap();
    let routes = GENERATING.iter().chain(&[EMBEDDINGS_PATH, RERANK_PATH, SLOTS_PATH]);
    let mut surface = Surface::default();
    surface.keys.push(crate::surface::Key::with_default("top_k", &json!(40)));
    let capabilities = Capabilities {
        surface: surface.into(),
        routes: routes.map(|route| (*route).into()).collect(),
        tokens: STEERED.into_iter().zip(1..).map(|(text, id)| (text, vec![id])).collect(),
        has_reference: true,
        ..Capabilities::default()
    };
    let mut generator = Generator::new(Rng::with_seed(seed), &lab, &capabilities, 0);
    (0..count).map(|_| generator.case().unwrap()).collect()
}

fn assert_well_formed(request: &CaseRequest) {
    let sent = Value::from(translate::from_chat(&request.path, &request.body).unwrap());
    if GENERATING.contains(&&*request.path) {
        assert!(
            Asked::read(&request.path, &sent).max_tokens.is_some_and(|limit| limit <= 200),
            "{sent}"
        );
    }
    assert!(sent.to_string().len() < 40_000 && !sent.to_string().contains(r#""number","minimum""#));
    let body = Value::from(request.body.clone());
    for place in schemas_of(request) {
        let schema = body.pointer(&place).unwrap();
        assert!(jsonschema::validator_for(schema).is_ok(), "{schema}");
    }
}

#[test]
fn a_seed_decides_the_cases_and_a_few_hundred_have_every_kind_and_route() {
    assert_eq!(cases(1, 50), cases(1, 50));
    assert_ne!(cases(1, 50), cases(2, 50));
    let all = cases(3, 300);
    assert_eq!(BTreeSet::from_iter(all.iter().map(|(kind, _)| kind)).len(), KINDS.len());
    let paths =
        BTreeSet::from_iter(all.iter().flat_map(|(_, case)| case.requests()).map(|it| &*it.path));
    assert!(GENERATING.iter().all(|route| paths.contains(route)), "{paths:?}");
}

#[test]
fn every_request_and_every_cut_of_it_is_well_formed_and_bounded() {
    for (_, case) in cases(4, 120) {
        case.requests().for_each(assert_well_formed);
        let routes = GENERATING.map(str::to_owned);
        let failing = Failing { case: case.on(&[Setup::default()]), seen: Default::default() };
        cuts(&failing, Simplest { routes: routes.into(), ..Simplest::default() })
            .for_each(|it| it.candidate.requests().for_each(assert_well_formed));
    }
}

#[test]
fn scripted_cases_and_their_cuts_can_be_sent_and_a_burst_counts_as_its_requests() {
    let lab = Hunting::default();
    let mode =
        turns::Mode { route: CHAT_PATH.into(), thinks: true, has_calls: true, has_reasoning: true };
    for focus in [Focus::Load, Focus::Templates] {
        let routes = GENERATING.map(str::to_owned).to_vec();
        let capabilities =
            Capabilities { focus, routes, modes: vec![mode.clone()], ..Capabilities::default() };
        let all =
            Vec::from_iter(Generator::new(Rng::with_seed(1), &lab, &capabilities, 0).block(60));
        assert_eq!(all.iter().map(|it| it.case.requests().count()).sum::<usize>(), 60);
        for Drawn { case, .. } in all {
            let case = case.on(&[Setup { focus, ..Setup::default() }]);
            let failing = Failing { case, seen: Default::default() };
            for cut in cuts(&failing, Simplest::default()) {
                assert!(cut.candidate.requests().all(|it| it.can_be_sent() && it.script.is_some()));
            }
        }
    }
}

#[test]
fn a_features_own_requests_are_taken_to_extremes_but_not_those_that_wait() {
    let feature = |feature: Value| serde_json::from_value::<Feature>(feature).unwrap();
    let (lab, capabilities) = (Hunting::default(), Capabilities::default());
    let extremes_of = |feature: &Feature| {
        let generator = &mut Generator::new(Rng::with_seed(1), &lab, &capabilities, 0);
        let all = extremes::of_feature(generator, feature);
        let all = all.iter().flat_map(Case::requests).filter_map(|it| it.extreme.as_ref());
        BTreeSet::from_iter(all.map(|it| format!("{} {}", it.pointer, it.what)))
    };
    let all = extremes_of(&feature(json!({"keys": [{"lora": [{"id": 0}]}]})));
    assert!(
        ["/lora/0/id -2", "/lora [null]", "/lora 100 items"].iter().all(|it| all.contains(*it))
    );
    let image = json!({"path": "/see", "body": {"images": ["$IMAGE"]}});
    let all = extremes_of(&feature(json!({"samples": [[image]]})));
    assert!(all.contains("/images/0 null") && !all.contains("/images 100 items"), "{all:?}");
    let waiting = feature(json!({"samples": [[{"body": {"n_keep": 1}, "disconnect": "50ms"}]]}));
    assert!(!extremes::suit(&waiting) && extremes_of(&waiting).is_empty());
}
