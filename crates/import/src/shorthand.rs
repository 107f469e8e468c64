//! Sources, models and failures as one word of a command line.

use std::path::{Path, PathBuf};

use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::escape;
use reprolab_core::scenario::{source_of_word, yaml};
use serde_json::{Map, Value, json};

/// The absolute folder that the scenario is written to.
pub struct Folder(pub PathBuf);

impl Folder {
    /// How the scenario names a path that exists: from its own folder, if it lies below that.
    pub fn name_for(&self, path: &str) -> Option<String> {
        let at_home = path.strip_prefix("~/").zip(std::env::home_dir());
        let path = at_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest));
        // Links stay: in a Hugging Face cache, their targets have no names.
        let path = std::path::absolute(path).ok().filter(|path| path.exists())?;
        let inside = path.strip_prefix(&self.0).ok().filter(|rest| *rest != Path::new(""));
        Some(escape(inside.unwrap_or(&path).to_str()?))
    }
}

/// The lab for an engine on a CPU.
pub fn usual_lab(api: Api, is_image: bool) -> &'static str {
    match (api, is_image) {
        (Api::Vllm, true) => "vllm",
        (Api::Vllm, false) => "vllm-cpu",
        (Api::Ollama, true) => "ollama-image",
        (Api::Ollama, false) => "ollama",
        (_, true) => "llama-cpp-image",
        (_, false) => "llama-cpp-cpu",
    }
}

pub fn small_model(api: Api) -> &'static str {
    if api == Api::Vllm { "smollm2-135m" } else { "smollm2-135m-q8" }
}

pub fn file_or_url(text: &str, folder: &Folder) -> Option<Value> {
    if text.starts_with("https://") || text.starts_with("http://") {
        return Some(json!({"url": text}));
    }
    folder.name_for(text).map(|path| json!({"path": path}))
}

/// llama.cpp's `-hf OWNER/REPO[:QUANT]`.
pub fn of_repository(text: &str) -> Value {
    let (repository, quant) = text.split_once(':').unwrap_or((text, "default"));
    json!({"hf": repository, "quant": quant})
}

/// A map, as it would stand in the file.
fn written_out(flag: &str, text: &str) -> Result<Value, InputError> {
    let node = yaml::parse(Path::new(flag), text.into())?;
    let value = |entry: &yaml::Entry| match entry.value.spelling() {
        // A commit like 1234e56 is no number.
        Some(spelling) if entry.key != "pr" => Ok((entry.key.clone(), Value::from(spelling))),
        _ => Ok((entry.key.clone(), entry.value.typed::<Value>()?)),
    };
    node.entries().iter().map(value).collect()
}

pub fn model(text: &str, folder: &Folder) -> Result<Value, InputError> {
    if text.starts_with('{') {
        return written_out("--model", text);
    }
    if let Some(name) = text.strip_prefix("hf:") {
        return Ok(match name.match_indices('/').nth(1) {
            Some((at, _)) => json!({"hf": name[..at], "file": name[at + 1..]}),
            None if name.contains(':') => of_repository(name),
            None => json!({"hf": name}),
        });
    }
    match file_or_url(text, folder) {
        Some(model) if reprolab_core::util::files::is_yaml(text) && model["path"].is_string() => {
            Ok(model["path"].clone())
        }
        Some(model) => Ok(model),
        None if text.contains(['/', '.']) => {
            Err(InputError::new(format!("there is no model at {text}"))
                .hint("name a file, hf:OWNER/REPO/FILE, or a model that `reprolab list` shows"))
        }
        None => Ok(text.into()),
    }
}

pub fn source(text: &str, folder: &Folder) -> Result<Value, InputError> {
    if text.starts_with('{') {
        return written_out("--source", text);
    }
    let mut source = source_of_word(text)?;
    for key in ["path", "git"] {
        if let Some(local) = source[key].as_str().and_then(|path| folder.name_for(path)) {
            source[key] = local.into();
        }
    }
    Ok(source)
}

/// The `fails` of an expectation, from words like `survives=SIGSEGV`.
pub fn failures(words: &[String]) -> Value {
    if !words.iter().any(|word| word.contains('=')) {
        return json!(words);
    }
    let entry = |word: &String| match word.split_once('=') {
        Some((check, regex)) => (check.into(), escape(regex).into()),
        None => (word.clone(), Value::Null),
    };
    words.iter().map(entry).collect::<Map<_, _>>().into()
}
