use serde_json::json;

use super::*;

fn stack(cause: Option<&str>, functions: &[&str]) -> Stack {
    let frames = Vec::from_iter(functions.iter().map(|it| json!({"function": it, "place": ""})));
    serde_json::from_value(json!({"cause": cause, "threads": [{"title": "", "frames": frames}]}))
        .unwrap()
}

#[test]
fn a_crash_without_its_logged_cause_is_known_by_all_its_frames() {
    let folder = tempfile::tempdir().unwrap();
    let mut findings = Findings::create(folder.path(), &Secrets::default()).unwrap();
    let found = json!({
        "signature": "crash: full", "check": SURVIVES, "title": "", "args": [],
        "failure": {"evidence": "", "place": "", "stack": stack(Some("full"), &["add", "main"])},
        "setup": {"flags": []}, "case": {"steps": []}, "scenario": null, "expect": null,
    });
    findings.add(serde_json::from_value(found).unwrap()).unwrap();
    assert!(findings.has_crash_at(&stack(None, &["add", "main"])));
    assert!(!findings.has_crash_at(&stack(None, &["add", "load", "main"])));
    assert!(!findings.has_crash_at(&stack(Some("empty"), &["add", "main"])));
    assert!(!findings.has_crash_at(&stack(None, &[])));
}
