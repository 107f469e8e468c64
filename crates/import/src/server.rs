//! The command that started a server, as a lab, a model and arguments.

use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::secrets_in;
use reprolab_core::util::keys::names_a_key;
use reprolab_core::util::text::clip;
use serde_json::{Map, Value, json};

use super::Notes;
use super::keys::Keys;
use super::launcher::Launcher;
use super::server_paths::{Paths, missing, names_a_path};
use super::shell::{Command, UNREAD, program, starts_with_flag};
use super::shorthand::{self, Folder};

/// They describe the reporter's machine, or would load code from it.
const FOREIGN_VARIABLES: [&str; 10] = [
    "PATH", "HOME", "OLLAMA_MODELS", "OLLAMA_NO_CLOUD", "LD_PRELOAD", "LD_LIBRARY_PATH",
    "PYTHONPATH", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HOME",
];
/// With one of these, the program prints something and ends.
const NOT_SERVING: [&str; 5] = ["--version", "--help", "-h", "--list-devices", "--usage"];
/// Flags that name a second model, with its name in `models` and the flag for a file.
type OtherModel = (&'static [&'static str], &'static str, &'static str);
const OTHER_MODELS: [OtherModel; 3] = [
    (
        &["-md", "--model-draft", "--spec-draft-model", "-hfd", "-hfrd", "--hf-repo-draft"],
        "draft",
        "-md",
    ),
    (&["-mm", "--mmproj"], "projector", "--mmproj"),
    (&["--lora"], "adapter", "--lora"),
];

/// The model, as the command names it.
#[derive(Default)]
pub struct NamedModel {
    pub model: Option<String>,
    repository: Option<String>,
    file: Option<String>,
}

impl NamedModel {
    fn fill_from(&mut self, other: Self) {
        self.model = self.model.take().or(other.model);
        self.repository = self.repository.take().or(other.repository);
        self.file = self.file.take().or(other.file);
    }
}

pub struct Server {
    pub api: Api,
    pub named: NamedModel,
    pub models: Map<String, Value>,
    pub files: Map<String, Value>,
    pub args: Vec<String>,
    pub env: Map<String, Value>,
    pub launcher: Launcher,
}

/// The kind of server that `words` start, where its launcher ends, and where its arguments begin.
fn recognise(words: &[String]) -> Option<(Api, usize, usize)> {
    let in_container = words.iter().any(|word| ["docker", "podman"].contains(&program(word)));
    let is_value = |at: usize| {
        at > 0 && ["--name", "--entrypoint", "-v", "-e"].contains(&words[at - 1].as_str())
    };
    let candidates = || words.iter().enumerate().filter(|(at, _)| !is_value(*at));
    let of_program = candidates().find_map(|(at, word)| {
        match (program(word), words.get(at + 1).map(String::as_str)) {
            ("llama-server", _) => Some((Api::LlamaCpp, at, at + 1)),
            ("server", _) if at == 0 || word.starts_with('.') => Some((Api::LlamaCpp, at, at + 1)),
            ("llama", Some("serve" | "server")) => Some((Api::LlamaCpp, at, at + 2)),
            ("vllm" | "vllm.entrypoints.cli.main", Some("serve")) => Some((Api::Vllm, at, at + 2)),
            ("ollama", Some("serve" | "start")) if !word.contains("ollama/") => {
                Some((Api::Ollama, at, words.len()))
            }
            ("vllm.entrypoints.openai.api_server", _) => Some((Api::Vllm, at, at + 1)),
            _ => None,
        }
    });
    let of_image = || {
        candidates().filter(|_| in_container).find_map(|(at, word)| {
            let next = words.get(at + 1).map(String::as_str);
            let skipped = at + 1 + usize::from(matches!(next, Some("--server" | "-s" | "serve")));
            match program(word) {
                _ if word.contains("ollama/ollama") => Some((Api::Ollama, at + 1, words.len())),
                image if image.starts_with("llama.cpp:") => Some((Api::LlamaCpp, at + 1, skipped)),
                image
                    if image.starts_with("vllm")
                        && (image.contains(':') || image.starts_with("vllm-openai")) =>
                {
                    Some((Api::Vllm, at + 1, skipped))
                }
                _ => None,
            }
        })
    };
    of_program.or_else(of_image)
}

pub fn is_one(command: &Command) -> bool {
    recognise(&command.words).is_some() || is_only_flags(command)
}

fn is_only_flags(command: &Command) -> bool {
    command.words.first().is_some_and(|word| starts_with_flag(word))
}

impl Server {
    /// None if no command starts a server. Flags that have no program are taken for `usual`'s.
    pub fn read(
        commands: &[Command],
        usual: Api,
        folder: &Folder,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> Result<Option<Self>, super::Problem> {
        let serves =
            |command: &Command| !command.words.iter().any(|word| NOT_SERVING.contains(&&**word));
        let all = commands.iter().enumerate().filter(|(_, command)| serves(command));
        let all: Vec<_> = all
            .filter_map(|(index, it)| {
                Some((index, recognise(&it.words).or(is_only_flags(it).then_some((usual, 0, 0)))?))
            })
            .collect();
        // An issue form has the program's bare name as an answer.
        let is_bare = |index: usize| {
            let command = &commands[index];
            command.words.len() == 1 && command.env.is_empty() && !is_only_flags(command)
        };
        let chosen =
            all.iter().min_by_key(|(index, _)| (is_bare(*index), is_only_flags(&commands[*index])));
        let Some(&(index, (api, launcher_end, start))) = chosen else { return Ok(None) };
        let command = &commands[index];
        for (other, _) in all
            .iter()
            .filter(|(other, _)| !is_bare(*other) && commands[*other].words != command.words)
        {
            notes.insert(format!(
                "line {}: another server command was left out; it could be a variant",
                commands[*other].line
            ));
        }
        let launcher = Launcher::read(&command.words[..launcher_end], command.line, notes);
        let exported = commands[..index].iter().filter(|command| command.words.is_empty());
        let assigned = exported.chain([command]).flat_map(|command| command.env.clone());
        let assigned: Vec<_> = assigned.chain(launcher.env.clone()).collect();
        let mut server = Self {
            api,
            named: NamedModel::default(),
            models: Map::new(),
            files: Map::new(),
            args: vec![],
            env: Map::new(),
            launcher,
        };
        let pasted = commands[..=index].iter().flat_map(|it| it.files.clone()).collect();
        let mut paths = Paths { folder, pasted: &pasted, files: Map::new() };
        // These come first, so that a key is named after its variable wherever else it stands.
        let of_variables = server.take_variables(assigned, &mut paths, keys, notes);
        server
            .take_args(&command.words[start..], &mut paths, keys, notes)
            .map_err(|error| (command.line, error))?;
        server.named.fill_from(of_variables);
        server.files = paths.files;
        Ok(Some(server))
    }

    /// Returns the model that they name, which a flag overrides.
    fn take_variables(
        &mut self,
        assigned: Vec<(String, String)>,
        paths: &mut Paths,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> NamedModel {
        let mut named = NamedModel::default();
        for (name, value) in assigned {
            let is_of_engine =
                ["LLAMA_", "GGML_", "VLLM_", "OLLAMA_"].iter().any(|it| name.starts_with(it));
            let value = if names_a_key(&name) { keys.hide(&name, &value) } else { value };
            match &*name {
                "LLAMA_ARG_HOST" | "LLAMA_ARG_PORT" | "OLLAMA_HOST" => {}
                "LLAMA_ARG_MODEL" | "LLAMA_ARG_MODEL_URL" => named.model = Some(value),
                "LLAMA_ARG_HF_REPO" => named.repository = Some(value),
                "LLAMA_ARG_HF_FILE" => named.file = Some(value),
                // It is a variable of the script, for its requests.
                _ if value.contains(['\n', '{']) && !value.starts_with("{{") && !is_of_engine => {}
                _ if FOREIGN_VARIABLES.contains(&&*name) || is_unknown(&value) => {
                    notes.insert(format!("the variable {name} was left out"));
                }
                _ if is_of_engine => {
                    let value = paths.resolve(&name, &value, notes);
                    self.env.insert(name, value.into());
                }
                _ => match paths.resolve(&name, &value, &mut Notes::new()) {
                    // A script's own variable has been put in where it is used.
                    value if value.contains("{{ path_of_") => {
                        notes.insert(format!("the variable {name} was left out"));
                    }
                    value => drop(self.env.insert(name, value.into())),
                },
            }
        }
        named
    }

    /// It starts with no model, and loads those that are asked for.
    pub fn is_router(&self) -> bool {
        let names =
            self.args.iter().chain(self.env.keys()).map(|it| it.to_lowercase().replace('_', "-"));
        let is_asked =
            names.into_iter().any(|it| it.contains("models-preset") || it.contains("models-dir"));
        is_asked && self.named.model.is_none() && self.named.repository.is_none()
    }

    pub fn presets_need_model(&self) -> bool {
        self.files.values().filter_map(Value::as_str).any(|text| text.contains("{{ model }}"))
    }

    /// A shipped model that can do what the command asks for.
    pub fn stand_in(&self) -> &'static str {
        let has = |starts: &str| {
            self.api == Api::LlamaCpp && self.args.iter().any(|it| it.starts_with(starts))
        };
        match () {
            () if has("--rerank") => "minilm-rank",
            () if has("--embedding") => "minilm-embed",
            () => shorthand::small_model(self.api),
        }
    }

    fn add_model(
        &mut self,
        kind: OtherModel,
        [flag, value]: [&str; 2],
        folder: &Folder,
        notes: &mut Notes,
    ) {
        let (_, stem, plain) = kind;
        let model = if flag.contains("hf") {
            Some(shorthand::of_repository(value))
        } else {
            shorthand::file_or_url(value, folder)
        };
        let model = model.unwrap_or_else(
            || json!({"path": missing(if is_unknown(value) { stem } else { value }, notes)}),
        );
        let name = if self.models.contains_key(stem) {
            format!("{stem}{}", self.models.len() + 1)
        } else {
            stem.to_string()
        };
        self.args.extend([plain.to_string(), format!("{{{{ models.{name} }}}}")]);
        self.models.insert(name, model);
    }

    fn take_args(
        &mut self,
        args: &[String],
        paths: &mut Paths,
        keys: &mut Keys,
        notes: &mut Notes,
    ) -> Result<(), InputError> {
        let mut args = args.iter().map(String::as_str).peekable();
        if self.api == Api::Vllm {
            self.named.model = args.next_if(|word| !word.starts_with('-')).map(str::to_owned);
        }
        let mut last_flag = "";
        while let Some(word) = args.next() {
            let split = word.split_once('=').filter(|_| word.starts_with("--"));
            let (flag, attached) = split.map_or((word, None), |(flag, value)| (flag, Some(value)));
            last_flag = if word.starts_with('-') { flag } else { last_flag };
            let mut value = || {
                attached.or_else(|| args.next()).map(str::to_owned).ok_or_else(|| {
                    InputError::new(format!("{flag} has no value")).hint("paste the whole command")
                })
            };
            let usual = flag.replace('_', "-");
            if let Some(kind) = OTHER_MODELS.iter().find(|(flags, ..)| flags.contains(&&*usual)) {
                self.add_model(*kind, [&usual, &value()?], paths.folder, notes);
                continue;
            }
            match usual.as_str() {
                // The lab chooses the address, and downloads read HF_TOKEN.
                "--host" | "--port" | "-hft" | "--hf-token" => drop(value()?),
                "-m" | "--model" => drop(self.named.model.get_or_insert(value()?)),
                "-mu" | "--model-url" => self.named.model = Some(value()?),
                "-hf" | "-hfr" | "--hf-repo" => self.named.repository = Some(value()?),
                "-hff" | "--hf-file" => self.named.file = Some(value()?),
                "--api-key" => {
                    self.args.extend([flag.into(), keys.hide("API_KEY", &value()?)]);
                    // vLLM takes several.
                    while let Some(key) = args.next_if(|word| !word.starts_with('-')) {
                        self.args.push(keys.hide("API_KEY", key));
                    }
                }
                _ if is_unknown(word)
                    && (names_a_path(last_flag)
                        || word.contains(".gguf")
                        || last_flag.ends_with("template")) =>
                {
                    self.args.extend(attached.map(|_| flag.to_owned()));
                    self.args.push(missing(last_flag, notes));
                }
                _ if is_unknown(word) => {
                    let flag = self.args.pop_if(|last| last.starts_with('-') && attached.is_none());
                    let flag = flag.unwrap_or_else(|| {
                        if attached.is_some() {
                            word.split('=').next().unwrap_or_default().into()
                        } else {
                            "an argument".into()
                        }
                    });
                    notes.insert(format!(
                        "{} was left out, since the paste doesn't give its value",
                        clip(&flag, 60)
                    ));
                }
                _ => self.args.push(match attached {
                    Some(value) => format!("{flag}={}", paths.resolve(flag, value, notes)),
                    None => paths.resolve(last_flag, word, notes),
                }),
            }
        }
        Ok(())
    }

    /// The scenario's `model`, if the command's can be had on this machine.
    pub fn find_model(&self, folder: &Folder) -> Result<Value, InputError> {
        let problem = match (&self.named.repository, &self.named.file, &self.named.model) {
            (Some(repository), Some(file), _) => {
                return Ok(json!({"hf": repository.split(':').next(), "file": file}));
            }
            (Some(repository), None, _) if !is_unknown(repository) => {
                return Ok(shorthand::of_repository(repository));
            }
            (Some(_), None, _) => "the server's model is a placeholder".into(),
            (None, _, Some(name)) => {
                let is_repository = self.api == Api::Vllm
                    && name.matches('/').count() == 1
                    && name.starts_with(char::is_alphanumeric)
                    && !name.ends_with(".gguf");
                match shorthand::file_or_url(name, folder) {
                    Some(model) => return Ok(model),
                    None if is_repository => return Ok(json!({"hf": name})),
                    None => {
                        format!(
                            "the server's model {} is not on this machine",
                            clip(&name.replace(UNREAD, "…"), 100)
                        )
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

/// A placeholder, or a variable or a command whose value the paste doesn't give.
fn is_unknown(word: &str) -> bool {
    let is_placeholder = ["...", "…"].contains(&word)
        || (word.starts_with('<') && word.ends_with('>') && !word.starts_with("<|"));
    is_placeholder
        || word.contains(UNREAD)
        || secrets_in(&word).iter().any(|name| !names_a_key(name))
}
