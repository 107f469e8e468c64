use proptest::prelude::*;
use serde_json::json;

use super::*;

#[test]
fn a_scenario_reads_as_if_written_by_hand() {
    let scenario = json!({
        "about": "One request, one crash.",
        "source": {"conda": "llama.cpp=7423"},
        "args": ["-c", 512, "-fa", "on", "{{ n }}"],
        "variants": {"crashes": {"expect": {"fails": {"survives": "SIGSEGV"}}}},
        "steps": [{"wait": "2s"}, {"send": {"year": {
            "prompt": "Name a year.\nAny year.",
            "schema": {"properties": {"year": {"type": "string", "pattern": r"^\d{4}$"}}},
        }}}],
    });
    let expected = r#"about: One request, one crash.
source: {conda: llama.cpp=7423}
args: [-c, 512, -fa, "on", "{{ n }}"]
variants:
  crashes: {expect: {fails: {survives: SIGSEGV}}}
steps:
  - {wait: 2s}
  - send:
      year:
        prompt: |-
          Name a year.
          Any year.
        schema: {properties: {year: {type: string, pattern: '^\d{4}$'}}}
"#;
    assert_eq!(to_yaml(&scenario), expected);
}

fn strings() -> impl Strategy<Value = String> {
    let traps = [
        "", "null", "~", "true", "930e2", "1e999", "0x1f", "007", "1_000", ".inf", ".nan", "<<",
        "---", "...", "--- a", "- a", "-", "a: b", "a #b", "a -",
    ];
    prop_oneof![
        4 => prop::sample::select(traps.to_vec()).prop_map(str::to_owned),
        4 => "[-a1e.:#'\"\\\\ ,?\n]{0,8}",
        4 => "[a-z \n]{0,30}",
        4 => any::<Vec<char>>().prop_map(|chars| chars.into_iter().take(12).collect()),
        1 => Just("k".repeat(1100)),
    ]
}

fn values() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
        6 => strings().prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 60, 8, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..12).prop_map(Value::from),
            prop::collection::vec((strings(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::util::seeded(256))]

    #[test]
    fn what_is_written_reads_back(value in values()) {
        let written = to_yaml(&value);
        let text = crate::util::text::decode(written.as_bytes()).unwrap();
        let read = yaml::parse(Path::new("s.yaml"), text).and_then(|node| node.typed::<Value>());
        prop_assert_eq!(read.map_err(|error| error.to_string()), Ok(value), "{}", written);
    }
}
