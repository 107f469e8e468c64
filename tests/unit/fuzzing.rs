//! Inputs that once made a parser fail. `just fuzz` starts from them.

use super::*;

type Target = fn(&[u8]);

#[test]
fn kept_inputs_are_taken() {
    let targets: [(&str, Target); 4] = [
        ("streams", streams),
        ("pastes", pastes),
        ("partial_json", partial_json),
        ("records", records),
    ];
    for (name, target) in targets {
        let folder = format!("{}/tests/fixtures/fuzz/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let input = std::fs::read(&file).unwrap();
            assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "{}", file.display());
        }
    }
}
