//! What `cargo fuzz` feeds: the parsers that are this project's own. Each must take any bytes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use reprolab_core::dialect::{Reply, StreamWatch, translate};
use reprolab_core::judge::judge_variants;
use reprolab_core::judge::oracle::partial_json;
use reprolab_core::record::{JOURNAL_FILE, REPLIES_FILE, Record, VariantRecord};
use reprolab_core::scenario::{Plan, Scenario};
use reprolab_import::{Draft, ImportOptions, Paste};

/// The first byte chooses the route and the framing, and the second the size of the chunks.
pub fn streams(input: &[u8]) {
    let [choice, size, bytes @ ..] = input else { return };
    let others = [translate::EMBEDDINGS_PATH, translate::RERANK_PATH, "/api/generate", "/unknown"];
    let paths = [&translate::GENERATING[..], &others].concat();
    let path = paths[usize::from(*choice) % paths.len()];
    let kinds = ["text/event-stream", "application/x-ndjson", "application/json"];
    let kind = Some(kinds[usize::from(*choice) / paths.len() % kinds.len()]);
    let mut watch = StreamWatch::new(path, kind);
    for chunk in bytes.chunks(usize::from(*size) + 1) {
        watch.read(chunk);
    }
    let reply = Reply::parse(path, kind, bytes.to_vec());
    std::hint::black_box((reply.events(), reply.generated(), reply.tokens(), reply.excerpt()));
}

/// Whatever is made of a paste must be YAML.
pub fn pastes(input: &[u8]) {
    let Ok(paste) = Paste::decode("paste".into(), input) else { return };
    let options = ImportOptions { report: Some(paste), ..ImportOptions::default() };
    if let Ok(draft) = Draft::new(&options, "/nowhere".into()) {
        let read = reprolab_core::scenario::yaml::parse(Path::new("draft"), draft.yaml);
        read.map(drop).unwrap_or_else(|error| panic!("{error}"));
    }
}

/// Every beginning of a JSON text must be taken as one.
pub fn partial_json(input: &[u8]) {
    let Ok(text) = std::str::from_utf8(input) else { return };
    partial_json::parse(text);
    if serde_json::from_str::<serde_json::Value>(text).is_ok() {
        for end in text.char_indices().map(|(at, _)| at).chain([text.len()]) {
            assert!(partial_json::parse(&text[..end]).is_some(), "{}", &text[..end]);
        }
    }
}

/// The first byte chooses variants of a stored run. Then come a journal, a zero byte and the
/// replies.
pub fn records(input: &[u8]) {
    // Two at a time keep it quick, and a check may still read a sibling.
    static SCENARIOS: LazyLock<Vec<Scenario>> = LazyLock::new(|| {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/record-1");
        let record = Record::open(Path::new(fixture)).expect("a test reads it");
        let mut pairs = Vec::new();
        for scenario in record.scenarios.iter().map(|it| &it.scenario) {
            let with = |plans: &[Plan]| Scenario { variants: plans.to_vec(), ..scenario.clone() };
            pairs.extend(scenario.variants.chunks(2).map(with));
        }
        pairs
    });
    let [choice, bytes @ ..] = input else { return };
    let scenario = &SCENARIOS[usize::from(*choice) % SCENARIOS.len()];
    let mut parts = bytes.splitn(2, |byte| *byte == 0).map(<[u8]>::to_vec);
    let files = [JOURNAL_FILE, REPLIES_FILE].map(|name| (name, parts.next().unwrap_or_default()));
    let record = |_| VariantRecord::in_memory(HashMap::from(files.clone()));
    let records: Vec<_> = scenario.variants.iter().map(record).collect();
    judge_variants(scenario, &records);
}

#[cfg(test)]
mod tests {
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
}
