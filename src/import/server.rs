//! The command that started a server, as a lab, a model and arguments.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::keys::Keys;
use super::shell::{self, program};
use super::shorthand::{self, Folder};
use super::{Notes, Paste};
use crate::dialect::Api;
use crate::error::InputError;
use crate::util::keys::names_a_key;
use crate::util::text::clip;

/// They describe the reporter's machine, or would load code from it.
const FOREIGN_VARIABLES: [&str; 7] = [
    "PATH", "LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
    "HF_HOME",
];
const FILE_KINDS: [&str; 7] = ["gguf", "jinja", "json", "gbnf", "txt", "yaml", "yml"];

pub struct Server {
    pub api: Api,
    /// As the command names it.
    pub model: Option<String>,
    repository: Option<String>,
    file: Option<String>,
    pub args: Vec<String>,
    pub env: Map<String, Value>,
}

/// The kind of server that `words` start, and where its arguments begin.
fn recognise(words: &[String]) -> Option<(Api, usize)> {
    let in_container = words.iter().any(|word| ["docker", "podman"].contains(&program(word)));
    words.iter().enumerate().find_map(|(at, word)| {
        let serves = words.get(at + 1).is_some_and(|next| next == "serve");
        let is_value = at > 0 && ["--name", "--entrypoint"].contains(&words[at - 1].as_str());
        match program(word) {
            _ if is_value => None,
            "llama-server" => Some((Api::LlamaCpp, at + 1)),
            "server" if at == 0 => Some((Api::LlamaCpp, at + 1)),
            "vllm" | "vllm.entrypoints.cli.main" if serves => Some((Api::Vllm, at + 2)),
            "vllm.entrypoints.openai.api_server" => Some((Api::Vllm, at + 1)),
            image if in_container && image.starts_with("llama.cpp:") => {
                Some((Api::LlamaCpp, at + 1))
            }
            image if in_container && image.starts_with("vllm-openai") => Some((Api::Vllm, at + 1)),
            _ => None,
        }
    })
}

impl Server {
    pub fn read(
        paste: &Paste,
        folder: &Folder,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> Result<Self, InputError> {
        let commands = shell::commands(paste, notes)?;
        let found = commands.iter().enumerate().find_map(|(index, command)| {
            recognise(&command.words).map(|(api, start)| (index, api, start))
        });
        let (index, api, start) = found.ok_or_else(|| {
            InputError::new(format!("{} starts no server that is known", paste.origin)).hint(
                "paste a `llama-server …` or `vllm serve …` command, or name a lab with --lab",
            )
        })?;
        let mut server =
            Self { api, model: None, repository: None, file: None, args: vec![], env: Map::new() };
        let (launcher, args) = commands[index].words.split_at(start);
        if launcher.iter().any(|word| ["docker", "podman"].contains(&program(word))) {
            notes.insert(
                "the container's image and options are not used; --source image:REF names an image"
                    .into(),
            );
        }
        let exported = commands[..index].iter().filter(|command| command.words.is_empty());
        let assigned = exported.chain([&commands[index]]).flat_map(|command| &command.env);
        let passed =
            launcher.iter().filter_map(|word| word.trim_start_matches("--env=").split_once('='));
        let passed = passed.filter(|(name, _)| name.starts_with(|c: char| c.is_ascii_uppercase()));
        for (name, value) in assigned.map(|(name, value)| (&**name, &**value)).chain(passed) {
            if FOREIGN_VARIABLES.contains(&name) {
                notes.insert(format!("the variable {name} was left out"));
            } else {
                let value = if names_a_key(name) { keys.hide(name, value) } else { value.into() };
                server.env.insert(name.into(), value.into());
            }
        }
        server
            .take_args(args, folder, keys, notes)
            .map_err(|error| paste.locate(commands[index].line, error))?;
        Ok(server)
    }

    fn take_args(
        &mut self,
        args: &[String],
        folder: &Folder,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> Result<(), InputError> {
        let mut args = args.iter().map(String::as_str).peekable();
        if self.api == Api::Vllm {
            self.model = args.next_if(|word| !word.starts_with('-')).map(str::to_owned);
        }
        while let Some(word) = args.next() {
            let split = word.split_once('=').filter(|_| word.starts_with("--"));
            let (flag, attached) = split.map_or((word, None), |(flag, value)| (flag, Some(value)));
            let mut value = || {
                attached.or_else(|| args.next()).map(str::to_owned).ok_or_else(|| {
                    InputError::new(format!("{flag} has no value")).hint("paste the whole command")
                })
            };
            match flag.replace('_', "-").as_str() {
                // The lab chooses the address, and downloads read HF_TOKEN.
                "--host" | "--port" | "-hft" | "--hf-token" => drop(value()?),
                "-m" | "--model" => drop(self.model.get_or_insert(value()?)),
                "-mu" | "--model-url" => self.model = Some(value()?),
                "-hf" | "-hfr" | "--hf-repo" => self.repository = Some(value()?),
                "-hff" | "--hf-file" => self.file = Some(value()?),
                "--api-key" => {
                    self.args.extend([flag.into(), keys.hide("API_KEY", &value()?)]);
                    // vLLM takes several.
                    while let Some(key) = args.next_if(|word| !word.starts_with('-')) {
                        self.args.push(keys.hide("API_KEY", key));
                    }
                }
                _ => self.args.push(match attached {
                    Some(value) => format!("{flag}={}", anchored(value, folder, notes)),
                    None => anchored(word, folder, notes),
                }),
            }
        }
        Ok(())
    }

    /// The scenario's `model`, if the command's can be had on this machine.
    pub fn find_model(&self, folder: &Folder) -> Result<Value, InputError> {
        let problem = match (&self.repository, &self.file, &self.model) {
            (Some(repository), Some(file), _) => {
                return Ok(json!({"hf": repository.split(':').next(), "file": file}));
            }
            (Some(repository), None, _) => format!("-hf {repository} doesn't name one file"),
            (None, _, Some(name)) => {
                let is_repository = self.api == Api::Vllm
                    && name.matches('/').count() == 1
                    && name.starts_with(char::is_alphanumeric)
                    && !name.ends_with(".gguf");
                match shorthand::file_or_url(name, folder) {
                    Some(model) => return Ok(model),
                    None if is_repository => return Ok(json!({"hf": name})),
                    None => {
                        format!("the server's model {} is not on this machine", clip(name, 100))
                    }
                }
            }
            (None, _, None) => "the server command names no model".into(),
        };
        let small = shorthand::small_model(self.api);
        Err(InputError::new(problem)
            .hint(format!("add --model FILE, --model hf:OWNER/REPO/FILE or --model {small}")))
    }
}

/// An engine doesn't start in the current folder, so a file is named from the scenario's.
fn anchored(word: &str, folder: &Folder, notes: &mut Notes) -> String {
    let path = Path::new(word);
    if !path.extension().is_some_and(|kind| FILE_KINDS.iter().any(|known| kind == *known)) {
        return word.into();
    }
    match folder.name_for(word) {
        Some(name) if Path::new(&name).is_relative() => format!("{{{{ here }}}}/{name}"),
        Some(name) => name,
        None => {
            notes.insert(format!("{} in `args` is not on this machine", clip(word, 100)));
            word.into()
        }
    }
}
