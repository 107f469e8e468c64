use proptest::prelude::*;
use serde_json::{Map, Value, json};

use crate::judge::oracle::CheckOutcome;
use crate::judge::oracle::schema::SchemaJudge;
use crate::scenario::Stat;
use crate::stats::{self, trials_to_rule_out};

/// A value, with a schema that it fits and that uses many keywords.
fn described() -> impl Strategy<Value = (Value, Value)> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(|b| (json!(b), json!({"type": "boolean"}))),
        Just((Value::Null, json!({"type": ["string", "null"]}))),
        (-999i64..9999)
            .prop_map(|n| (json!(n), json!({"type": "integer", "minimum": n, "maximum": n}))),
        (-1e30..1e30).prop_map(|n: f64| (json!(n), json!({"type": "number"}))),
        "[a-c \"\\\\\n\u{1}é🐱]{0,5}".prop_flat_map(|text| {
            let length = text.chars().count();
            let schemas = vec![
                json!({"enum": ["zz", text]}),
                json!({"const": text}),
                json!({"type": "string", "minLength": length, "maxLength": length}),
            ];
            (Just(json!(text)), prop::sample::select(schemas))
        }),
        "[0-9]{4}".prop_map(|year| (json!(year), json!({"$ref": "#/$defs/year"}))),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..3).prop_map(|items| {
                let (values, schemas): (Vec<_>, Vec<_>) = items.into_iter().unzip();
                let count = values.len();
                (json!(values), json!({"type": "array", "prefixItems": schemas, "items": false, "minItems": count, "maxItems": count}))
            }),
            prop::collection::btree_map("[ab/~ %é]{1,3}", inner.clone(), 0..3).prop_map(|members| {
                let values: Map<_, _> = members.iter().map(|(key, (value, _))| (key.clone(), value.clone())).collect();
                let schemas: Map<_, _> = members.iter().map(|(key, (_, schema))| (key.clone(), schema.clone())).collect();
                let required: Vec<_> = members.keys().collect();
                (json!(values), json!({"type": "object", "properties": schemas, "required": required, "additionalProperties": false}))
            }),
            inner.prop_map(|(value, schema)| (value, json!({"anyOf": [{"type": "array", "maxItems": 0}, {"allOf": [schema]}]}))),
        ]
    })
}

fn judge_of(mut schema: Value) -> SchemaJudge {
    schema["$defs"] = json!({"year": {"type": "string", "pattern": "^[0-9]{4}$"}});
    SchemaJudge::new(&schema).unwrap()
}

fn in_ascii(text: &str) -> String {
    let escape = |unit: u16| {
        if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") }
    };
    text.encode_utf16().map(escape).collect()
}

proptest! {
    #![proptest_config(crate::util::seeded(200))]

    #[test]
    fn every_beginning_of_a_valid_reply_is_a_valid_beginning((value, schema) in described()) {
        let judge = judge_of(schema);
        for text in [value.to_string(), format!("\n{value:#}\n"), in_ascii(&value.to_string())] {
            prop_assert_eq!(judge.complaint_about_text(&text, false), None);
            for end in (0..=text.len()).filter(|end| text.is_char_boundary(*end)) {
                prop_assert_eq!(judge.complaint_about_text(&text[..end], true), None, "{}", &text[..end]);
            }
        }
    }

    #[test]
    fn prose_is_never_a_valid_beginning(
        (value, schema) in described(),
        prose in "(I'm|The|Sure,|true story|no, |1\\. |\\{ I |\\[Note|\"Hi\" she|```json)( ?[a-z]{1,6}){1,3}",
    ) {
        let judge = judge_of(schema);
        prop_assert!(judge.complaint_about_text(&prose, true).is_some());
        let after_the_value = format!("{value} {prose}");
        prop_assert!(judge.complaint_about_text(&after_the_value, true).is_some());
    }

    #[test]
    fn any_text_is_judged_without_a_panic(text in "[\\[\\]{}\",:\\\\ud8c0-9tn.eé🐱 -]{0,24}") {
        let judge = SchemaJudge::new(&json!({"properties": {"t": {"$ref": "#"}}, "items": {"$ref": "#"}})).unwrap();
        let is_json = serde_json::from_str::<Value>(&text).is_ok();
        prop_assert!(judge.complaint_about_text(&text, true).is_none() || !is_json);
    }
}

#[test]
fn a_beginning_that_cannot_be_fixed_is_refused() {
    let judge = judge_of(json!({
        "type": "object", "additionalProperties": false,
        "properties": {"year": {"$ref": "#/$defs/year"}, "tags": {"type": "array", "items": {"enum": ["red"]}, "maxItems": 1}},
    }));
    for text in [
        "t", "\"Once", "[", "12", r#"{"ci"#, r#"{"year": 19"#, r#"{"year": "19", "#,
        r#"{"tags": ["b"#, r#"{"tags": ["red","#, r#"{"tags": [],}"#,
    ] {
        assert!(judge.complaint_about_text(text, true).is_some(), "{text}");
    }
}

// The expected values are SciPy's: `binomtest(k, n).proportion_ci()` and `fisher_exact(…, "greater")`.
#[test]
fn statistics_match_an_independent_implementation() {
    let close =
        |ours: f64, theirs: f64| assert!((ours - theirs).abs() < 1e-9, "{ours} is not {theirs}");
    for (hits, trials, low, high) in [
        (0, 1, 0.00000000000, 0.97500000000),
        (0, 14, 0.00000000000, 0.23163576165),
        (3, 10, 0.06673951118, 0.65245285006),
        (20, 20, 0.83156652902, 1.00000000000),
        (74, 248, 0.24214376126, 0.35952387985),
        (1, 100000, 0.00000025318, 0.00005571516),
    ] {
        let interval = stats::interval(hits, trials);
        close(interval[0], low);
        close(interval[1], high);
    }
    for (hits, trials, clean, p) in [
        (1, 5, 10, 0.33333333333),
        (3, 10, 10, 0.10526315789),
        (4, 10, 10, 0.04334365325),
        (5, 16, 16, 0.02169076752),
        (30, 200, 50, 0.00076769691),
    ] {
        close(stats::fisher_against_none(hits, trials, clean), p);
    }
    assert_eq!([0.2, 0.1, 0.01, 1.0].map(trials_to_rule_out), [14, 29, 299, 1]);
    // 1 of 2 against 0 of 38 has p = 1/20 exactly, which is not below it.
    assert_eq!(stats::clean_trials_needed(1, 2), 39);
    let fold = |stat: Stat| stat.fold(&mut (1..=20).rev().map(f64::from).collect::<Vec<_>>());
    assert_eq!(
        [Stat::Median, Stat::P95, Stat::Max].map(fold),
        [Some(10.5), Some(19.0), Some(20.0)]
    );
}

#[test]
fn a_number_too_large_for_a_float_is_json_and_a_cut_off_fence_says_nothing() {
    let judge = SchemaJudge::new(&json!({"items": {"type": "number", "minimum": 0}})).unwrap();
    assert_eq!(judge.complaint_about_text("[1e999]", false), None);
    assert!(judge.complaint_about_text("[-1e999]", false).is_some());
    let outcome = |text: &str, finish: &str| {
        let body = json!({"choices": [{"message": {"content": text}, "finish_reason": finish}]});
        let reply = crate::dialect::Reply::parse(crate::dialect::CHAT_PATH, None, body.to_string());
        judge.judge(&reply, |choice| choice.was_cut_off())
    };
    assert!(matches!(outcome("```j", "length"), CheckOutcome::Unobserved(_)));
    assert!(matches!(outcome("```j", "stop"), CheckOutcome::Failed(_)));
    assert!(matches!(outcome("```py", "length"), CheckOutcome::Failed(_)));
}
