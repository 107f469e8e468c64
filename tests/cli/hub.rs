//! Models from Hugging Face, against a stand-in.

use crate::support::{Project, Ran, Server};

fn hub(project: &Project) -> Server {
    project.serve_script(
        include_str!("../support/hub.py"),
        &[&project.path("asked").to_string_lossy()],
    )
}

/// Its probe prints the files of the model's folder, each of which holds its own name.
fn run(project: &Project, hub: &Server, model: &str, cache: &str) -> (Ran, String) {
    let list = r#"[ -d "$0" ] || set -- "$(dirname "$0")"; find "${1:-$0}" -type f | sort | xargs -I {} sh -c 'cat {}; echo'"#;
    let out = project.path("listed");
    let step = serde_json::json!(["sh", "-c", format!("{list} >{}", out.display()), "{{ model }}"]);
    let endpoint = hub.url.trim_end_matches("/v1");
    project.write(
        "s.yaml",
        format!(
            "lab: scripted\nmodel: {}\nsteps: [{{exec: {step}}}]",
            model.replace("HUB", endpoint)
        ),
    );
    let mut command = project.command(&["run", "s.yaml", "--json"]);
    command
        .env("HF_ENDPOINT", endpoint)
        .env("HF_TOKEN", "")
        .env("REPROLAB_CACHE", project.path(cache))
        .env("LC_ALL", "C");
    for name in ["HF_HUB_CACHE", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN"] {
        command.env_remove(name);
    }
    (command.output().unwrap().into(), project.read("listed").replace('\n', " "))
}

#[test]
fn a_repository_is_pinned_resumed_and_shared_with_the_hubs_own_cache() {
    let (project, commit) = (Project::new(), "c0".repeat(20));
    let hub = hub(&project);
    project.write(".hub/token", "hf_login\n");
    let (ran, files) = run(&project, &hub, "{hf: a/b}", "one");
    ran.verdicts(&["clean"]);
    assert_eq!(files, "1_Pooling/config.json config.json model.safetensors modeling.py ");
    assert_eq!(project.journal("model")[0]["commit"], commit);
    let asked = project.read("asked");
    assert!(asked.contains("model.safetensors Bearer hf_login bytes=4-"), "{asked}");

    let stored = format!(".hub/hub/models--a--b/snapshots/{commit}/1_Pooling/config.json");
    assert!(project.path(&stored).is_symlink() && project.read(&stored) == "1_Pooling/config.json");
    assert_eq!(project.read(".hub/hub/models--a--b/refs/main"), commit);
    project.write("asked", "");
    run(&project, &hub, "{hf: a/b}", "two").0.verdicts(&["clean"]);
    assert!(!project.read("asked").contains("resolve"));
}

#[test]
fn a_gguf_is_found_by_its_quantisation_or_by_a_browsers_link() {
    let project = Project::new();
    let hub = hub(&project);
    for (model, wanted) in [
        ("{hf: a/b, quant: default}", "m-Q4_K_M.gguf "),
        ("{hf: a/b, quant: F16}", "model-F16.gguf "),
        ("{hf: a/b, quant: ud-q4_k_m}", "m-UD-Q4_K_M.gguf "),
        (
            "{hf: a/b, quant: Q8_0}",
            "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf ",
        ),
        ("{url: 'HUB/a/b/blob/main/m-Q4_K_M.gguf'}", "m-Q4_K_M.gguf "),
    ] {
        let (ran, files) = run(&project, &hub, model, "one");
        ran.verdicts(&["clean"]);
        assert_eq!(files, wanted);
    }
    assert!(!project.read("asked").contains("Bearer"));
    run(&project, &hub, "{hf: a/b, quant: Q2_K}", "one")
        .0
        .verdicts(&["error"])
        .says("it has: m-UD-Q4_K_M.gguf");
}
