use std::collections::HashSet;

use serde_json::json;

use super::*;

const HELP: &str = "
----- options -----
-w,    --width N                        how many tokens fit (default: 512)
--ratio R                               a share of the tokens
                                        (default: 0.25)
-q,    --quick, -nq, --no-quick         skip some tokens
--kind TYPE                             of the token cache
                                        allowed values: small, large,
                                        vast
--mode {a,b}
                        Chooses how tokens are read.
--fetch-default                         can download tokens
--colour [on|off]                       paints the terminal
--name TEXT                             of a token
";

fn learnt(is_sandboxed: bool) -> Surface {
    let lab = serde_json::from_value(json!({"never": "download", "harmless": "token"})).unwrap();
    let mut surface = Surface::default();
    surface.add_help(HELP, &lab, is_sandboxed);
    surface.add_defaults(&json!({"quick": false, "depth": 4, "stream": false, "note": ""}), &lab);
    surface
}

#[test]
fn flags_get_the_values_that_their_help_names() {
    let spelt =
        |flag: &Flag| Vec::from_iter(flag.settings.iter().map(|it| it.join(" "))).join(", ");
    assert_eq!(
        Vec::from_iter(learnt(false).flags.iter().map(spelt)),
        [
            "--width 1, --width 2, --width 3, --width 8, --width 64",
            "--ratio 0.1, --ratio 0.5, --ratio 0.9, --ratio 1",
            "--quick, --no-quick",
            "--kind small, --kind large, --kind vast",
            "--mode a, --mode b",
        ]
    );
}

#[test]
fn an_unsafe_flag_is_never_tried_and_an_unknown_one_only_in_a_sandbox() {
    let left_out = |is_sandboxed| Vec::from_iter(learnt(is_sandboxed).left_out.into_keys());
    assert_eq!(left_out(false), ["--colour", "--fetch-default", "--name", "note"]);
    assert_eq!(left_out(true), ["--fetch-default", "--name", "note"]);
}

#[test]
fn a_flag_has_the_key_of_its_name() {
    let surface = learnt(false);
    assert_eq!(surface.key_for(&vec!["-q".into()]), Some(("quick".into(), true.into())));
    assert_eq!(surface.key_for(&vec!["-w".into(), "1".into()]), None);
}

#[test]
fn every_pair_of_flags_meets() {
    let help = String::from_iter((0..40).map(|it| format!("--flag{it}  a token\n")));
    let mut surface = Surface::default();
    surface.add_help(&help, &Learning::default(), true);
    let mut pairs = HashSet::new();
    for flags in (0..7 * 8).map(|number| surface.flags_for(3, number, &[])) {
        pairs.extend(flags.iter().flat_map(|a| flags.iter().map(move |b| (a.clone(), b.clone()))));
    }
    assert_eq!(pairs.len(), 40 * 40);
}

#[test]
fn an_openapi_document_gives_keys_and_routes() {
    let post = |schema| json!({"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}});
    let document = json!({
        "paths": {
            "/v1/chat/completions": post(json!({"$ref": "#/chat"})),
            "/count": post(json!({"type": "object", "required": ["ids"], "properties": {"ids": {"type": "array", "items": {"type": "integer"}}}})),
            "/loop": post(json!({"$ref": "#/loop"})),
        },
        "chat": {"properties": {"effort": {"anyOf": [{"enum": ["low", "high"]}, {"type": "null"}], "default": "low"}}},
        "loop": {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#/loop"}}},
    });
    let mut surface = Surface::default();
    surface.add_openapi(&document, &["/v1/chat/completions"], &Learning::default());
    assert_eq!(surface.keys, [Key { name: "effort".into(), values: vec!["high".into()] }]);
    assert_eq!(surface.requests, [CaseRequest::new("/count", json!({"ids": [1]}))]);
    assert!(surface.left_out.contains_key("/loop"));
}

#[test]
fn only_free_flags_that_take_a_number_get_extremes() {
    let all = learnt(false).extreme_flags(1, &["-w".into()]);
    assert_eq!(all, [["--ratio", "0"], ["--ratio", "-2"]]);
}
