//! Generated models and miniatures on real llama.cpp.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

fn reprolab(project: &Project, words: &str) -> Ran {
    let line = format!("{words} --source conda:llama.cpp=9222 --runtime process");
    project.reprolab(&Vec::from_iter(line.split(' ')))
}

#[test]
fn a_healthy_architecture_passes_and_a_broken_one_is_a_finding() {
    let project = Project::with_shared_cache();
    let ran = reprolab(&project, "hunt --arch qwen3moe,mamba2,plamo2 --cases 24 --seed 1 --json");
    let result = ran.exits(1).json();
    for name in ["qwen3moe", "mamba2"] {
        assert!(result["architectures"][name]["sensitivity"].as_f64() > Some(0.01), "{ran}");
    }
    let findings = result["findings"].as_array().unwrap();
    assert!(findings.iter().all(|it| !it["architectures"].to_string().contains("qwen")), "{ran}");
    let wrong =
        findings.iter().find(|it| it["check"] == "same-logprobs").expect("no wrong numbers");
    assert_eq!(wrong["architectures"], json!(["plamo2"]), "{ran}");
    let scenario = wrong["scenario"].as_str().unwrap();
    project
        .reprolab(&["run", scenario, "--runtime", "process", "--json"])
        .verdicts(&["reproduced"]);
}

/// A GGUF with these keys and no tensors.
fn header(architecture: &str, keys: &Value) -> Vec<u8> {
    let text = |it: &str| [&(it.len() as u64).to_le_bytes()[..], it.as_bytes()].concat();
    let typed = |kind: u32, bytes: &[u8]| [&kind.to_le_bytes()[..], bytes].concat();
    let keys = keys.as_object().unwrap();
    let mut all =
        [&b"GGUF\x03\0\0\0"[..], &[0; 8], &(keys.len() as u64 + 1).to_le_bytes()].concat();
    all.extend([text("general.architecture"), typed(8, &text(architecture))].concat());
    for (key, value) in keys {
        all.extend(text(&format!("{architecture}.{key}")));
        all.extend(match (value.as_u64(), value.as_f64()) {
            (Some(whole), _) => typed(4, &(whole as u32).to_le_bytes()),
            (_, Some(real)) => typed(6, &(real as f32).to_le_bytes()),
            _ => typed(8, &text(value.as_str().unwrap())),
        });
    }
    all
}

#[test]
fn miniatures_of_very_large_models_answer() {
    let latent_attention = json!({
        "block_count": 61, "context_length": 163_840, "embedding_length": 7168,
        "feed_forward_length": 18432, "leading_dense_block_count": 3,
        "attention.head_count": 128, "attention.head_count_kv": 1,
        "attention.layer_norm_rms_epsilon": 1e-6, "attention.q_lora_rank": 1536,
        "attention.kv_lora_rank": 512, "attention.key_length": 576, "attention.value_length": 512,
        "attention.key_length_mla": 192, "attention.value_length_mla": 128,
        "expert_count": 256, "expert_used_count": 8, "expert_shared_count": 1,
        "expert_group_count": 8, "expert_group_used_count": 4, "expert_gating_func": 2,
        "expert_feed_forward_length": 2048, "expert_weights_scale": 2.5,
        "rope.dimension_count": 64, "rope.scaling.type": "yarn", "rope.scaling.factor": 40.0,
        "rope.scaling.original_context_length": 4096, "rope.scaling.yarn_log_multiplier": 0.1,
    });
    let hybrid = json!({
        "block_count": 48, "context_length": 262_144, "embedding_length": 2048,
        "feed_forward_length": 5120, "full_attention_interval": 4, "rope.dimension_count": 64,
        "attention.head_count": 16, "attention.head_count_kv": 2, "attention.key_length": 256,
        "attention.value_length": 256, "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": 512, "expert_used_count": 10, "expert_feed_forward_length": 512,
        "expert_shared_feed_forward_length": 512, "ssm.conv_kernel": 4, "ssm.state_size": 128,
        "ssm.group_count": 16, "ssm.time_step_rank": 32, "ssm.inner_size": 4096,
    });
    let project = Project::with_shared_cache();
    for (name, keys) in [("deepseek2", latent_attention), ("qwen3next", hybrid)] {
        project.write("real.gguf", header(name, &keys));
        reprolab(&project, &format!("miniature real.gguf -o {name}.gguf")).exits(0).says(name);
        assert!(project.path(&format!("{name}.gguf")).metadata().unwrap().len() < 50 << 20);
        let yaml = format!(
            "lab: llama-cpp-cpu\nsource: conda:llama.cpp=9222\nmodel: {name}.yaml\nargs: [-t, 1, -c, 256]
steps: [{{send: {{ask: {{prompt: Hi, body: {{max_tokens: 2, grammar: 'root ::= [a-z]+'}}}}}}}}]"
        );
        project.run_with(&yaml, &["--runtime", "process"]).verdicts(&["clean"]);
    }
    reprolab(&project, "miniature real.gguf -o qwen3next.gguf").exits(2).says("would be replaced");
}
