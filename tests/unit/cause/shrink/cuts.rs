use super::*;

/// Cuts for as long as `fails` holds.
fn least(mut document: Value, stage: Stage, fails: impl Fn(&Value) -> bool) -> Value {
    loop {
        let cuts = Cuts { document: &document, variant: "v", protected: &BTreeSet::new() };
        match cuts.of(stage).iter().map(|cut| cut.apply(&document)).find(&fails) {
            Some(smaller) => document = smaller,
            None => return document,
        }
    }
}

fn sending(request: Value) -> Value {
    json!({"steps": [{"send": {"a": request}}]})
}

#[test]
fn what_refers_to_a_dropped_request_goes_with_it() {
    let document = json!({
        "variants": {"v": {"expect": {"may_fail": ["of-a", "survives"]}}},
        "steps": [
            {"wait": "1s"},
            {"send": {"a": {}, "b": {"after": {"first_token": "a"}, "count": 40}}},
            {"send": {"c": {}}},
        ],
        "checks": {"of-a": {"request": "a"}, "any": {"any_of": [{"request": "c"}, {"request": "b"}]}},
    });
    let needs_five_copies = |document: &Value| {
        let steps = document["steps"].as_array().unwrap();
        steps.iter().any(|step| step["send"]["b"]["count"].as_u64() >= Some(5))
    };
    let expected = json!({
        "variants": {"v": {"expect": {"may_fail": ["survives"]}}},
        "steps": [{"send": {"b": {"count": 5}}}],
        "checks": {"any": {"any_of": [{"request": "b"}]}},
    });
    assert_eq!(least(document, Stage::Load, needs_five_copies), expected);
}

#[test]
fn a_schema_loses_all_but_the_part_that_matters() {
    let mut properties = json!({"id": {"type": "string", "pattern": "^x$"}});
    (0..12).for_each(|index| properties[format!("p{index}")] = json!({"enum": [1, 2]}));
    let required: Vec<_> = keys(&properties).collect();
    let schema = json!({"type": "object", "properties": properties, "required": required});
    let fails = |document: &Value| {
        let schema = &document["steps"][0]["send"]["a"]["schema"];
        schema["required"][0] == "id" && schema["properties"]["id"]["pattern"].is_string()
    };
    let expected = json!({"properties": {"id": {"pattern": "^x$"}}, "required": ["id"]});
    assert_eq!(
        least(sending(json!({"schema": schema})), Stage::Content, fails),
        sending(json!({"schema": expected}))
    );
}

#[test]
fn a_prompt_is_cut_between_words_and_templates() {
    let long = format!("{} at {{{{ port }}}} {}", "很".repeat(300), "word ".repeat(300));
    let fails = |document: &Value| document.to_string().contains("port");
    assert_eq!(
        least(sending(json!({"prompt": long})), Stage::Content, fails),
        sending(json!({"prompt": "{{ port }}"}))
    );
}

#[test]
fn a_flag_goes_with_its_values() {
    let document = json!({"args": ["-t", 1, "--seed", -1, "-fa"], "env": {"A": 1, "B": 2}});
    let fails = |document: &Value| {
        document["args"].to_string().contains("--seed") && document["env"]["B"] == 2
    };
    let expected = json!({"args": ["--seed", -1], "env": {"B": 2}});
    assert_eq!(least(document, Stage::Engine, fails), expected);
}
