use serde_json::json;

use super::*;

#[test]
fn a_version_takes_the_place_of_the_sources_own() {
    for (base, version, expected) in [
        (json!({"conda": "llama.cpp=7700"}), "9222", "conda llama.cpp=9222"),
        (json!({"conda": "llama.cpp==7700=cpu*"}), "9222", "conda llama.cpp=9222=cpu*"),
        (json!({"conda": "llama.cpp=7700=cpu_h1"}), "9222", "conda llama.cpp=9222"),
        (json!({"pypi": "vllm==0.1", "sha256": "00"}), "0.2", "pypi vllm==0.2"),
        (json!({"pypi": "vllm==0.1"}), "llama.cpp=1", "conda llama.cpp=1"),
        (json!({"image": "host:5000/vllm:v1@sha256:00"}), "v2", "image host:5000/vllm:v2"),
        (json!({"image": "host:5000/vllm"}), "v2", "image host:5000/vllm:v2"),
        (json!({"image": "vllm:v1"}), "other/vllm:v2", "image other/vllm:v2"),
        (json!({"git": "repo", "pr": 7}), "origin/b1", "git repo at origin/b1"),
    ] {
        let source = at_version(Some(&serde_json::from_value(base).unwrap()), version).unwrap();
        let source_sha256 = crate::scenario::syntax::Source::from(source.clone()).sha256;
        assert_eq!((source.to_string().as_str(), source_sha256), (expected, None));
    }
}
