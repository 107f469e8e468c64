use proptest::prelude::*;

use super::*;
use crate::scenario::syntax::ScenarioFile;
use crate::util::text::decode;

const SAMPLE: &str = include_str!("../../../../scenarios/mixed-load/scenario.yaml");

fn marks() -> impl Strategy<Value = String> {
    let known = "\n|\n  |\t|: |- |? |[|]|{|}|,|#|&a |*a|<<: |!!int |!x |'|\"|\\|---\n|>\n|%|é|\u{a0}|“|1e999|~";
    let known: Vec<_> = known.split('|').chain(["|\n"]).collect();
    prop_oneof![4 => prop::sample::select(known).prop_map(String::from), 1 => "[0-9]{1,45}|.{0,3}"]
}

/// A mistake must have a place and a hint, and print.
fn load(bytes: &[u8]) {
    let Ok(text) = decode(bytes) else { return };
    if let Err(error) =
        parse(Path::new("s.yaml"), text).and_then(|node| node.typed::<ScenarioFile>())
    {
        assert!(error.to_string().contains("s.yaml:") && error.hint.is_some(), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::util::seeded(1000))]

    #[test]
    fn an_edited_scenario_loads_or_gets_a_hint(
        edits in prop::collection::vec((0..SAMPLE.len(), 0..8usize, marks()), 1..4),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, length, mark) in edits {
            bytes.splice(at.min(bytes.len())..(at + length).min(bytes.len()), mark.bytes());
        }
        load(&bytes);
    }

    #[test]
    fn any_text_loads_or_gets_a_hint(marks in prop::collection::vec(marks(), 0..16), bytes: Vec<u8>) {
        load(format!("args: {}", marks.concat()).as_bytes());
        load(marks.concat().as_bytes());
        load(&bytes);
    }
}
