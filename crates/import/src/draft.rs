//! Puts what was pasted and what was asked for together, as a scenario's text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use reprolab_core::dialect::Api;
use reprolab_core::error::InputError;
use reprolab_core::scenario::template::{attachments_in, escape, names_in};
use reprolab_core::scenario::write::to_yaml;
use reprolab_core::scenario::{Setting, Time, Values};
use reprolab_core::util::text;
use serde_json::{Map, Value, json};

use super::engine::{self, Clues};
use super::keys::Keys;
use super::paste::read_nearby;
use super::replies::Saved;
use super::report::Report;
use super::request::{Request, Step, Store, store_body, store_file};
use super::server::Server;
use super::shorthand::{self, Folder};
use super::{Notes, Paste, blanks, jsonl};

/// A longer body goes to a file of its own, as all do once this much stands in the scenario.
const LONGEST_BODY: usize = 64 << 10;
const ROOM_FOR_BODIES: usize = 256 << 10;
const LOG_CHECK: &str = "log-is-clean";

#[derive(Default)]
pub struct ImportOptions {
    /// It may hold anything, or lack anything.
    pub report: Option<Paste>,
    pub curl: Option<Paste>,
    pub jsonl: Option<Paste>,
    pub server: Option<Paste>,
    pub lab: Option<String>,
    pub source: Option<String>,
    pub model: Option<String>,
    pub fails: Vec<String>,
    pub fails_with_log: Option<String>,
}

#[derive(Default)]
pub struct Draft {
    pub yaml: String,
    /// Bodies, by their names in the scenario's folder.
    pub files: Store,
    /// The environment variables that a run needs.
    pub secrets: BTreeSet<String>,
    /// The variables that a run needs, each with a value that only serves to validate the rest.
    pub blanks: Vec<Setting>,
    pub notes: Notes,
    /// The notes also stand at the top of the file.
    keeps_notes: bool,
}

impl Draft {
    pub fn starter() -> Self {
        Self { yaml: include_str!("starter.yaml").into(), ..Self::default() }
    }

    /// For a scenario in the absolute `folder`.
    pub fn new(options: &ImportOptions, folder: PathBuf) -> Result<Self, InputError> {
        let (mut draft, mut keys, folder) = (Self::default(), Keys::default(), Folder(folder));
        let server = match options.server.as_ref().or(options.report.as_ref()) {
            Some(paste) => draft.read_server(paste, options, &folder, &mut keys)?,
            None => None,
        };
        let steps =
            match options.curl.as_ref().or(options.jsonl.as_ref()).or(options.report.as_ref()) {
                Some(paste) => draft.read_steps(paste, options, server.is_some(), &mut keys)?,
                None => Vec::new(),
            };
        draft.finish(options, server, steps, &folder, keys)
    }

    /// For requests that were seen as they were sent.
    pub(super) fn of_steps(
        options: &ImportOptions,
        steps: Vec<Step>,
        folder: PathBuf,
    ) -> Result<Self, InputError> {
        let (mut draft, mut keys, folder) = (Self::default(), Keys::default(), Folder(folder));
        let server =
            options.server.as_ref().map(|it| draft.read_server(it, options, &folder, &mut keys));
        let steps = draft.convert(steps, &mut keys, &mut Vec::new());
        draft.finish(options, server.transpose()?.flatten(), steps, &folder, keys)
    }

    fn read_server(
        &mut self,
        paste: &Paste,
        options: &ImportOptions,
        folder: &Folder,
        keys: &mut Keys,
    ) -> Result<Option<Server>, InputError> {
        let mut report = Report::read(paste, &mut self.notes);
        let api = engine::spoken_of(&paste.text, true);
        let server = report.server(api, folder, keys, &mut self.notes);
        if server.is_none() && options.server.is_some() {
            return Err(report.failure(
                InputError::new(format!("{} starts no server that is known", paste.origin)).hint(
                    "paste a `llama-server …`, `vllm serve …` or `ollama serve` command, or name a lab with --lab",
                ),
            ));
        }
        self.notes.extend(
            server
                .is_none()
                .then(|| "no server command was found, so the lab's own is used".to_owned()),
        );
        if let Some(server) = &server {
            report.note_other_flags(server, &mut self.notes);
        }
        self.note_problems(&report);
        Ok(server)
    }

    fn read_steps(
        &mut self,
        paste: &Paste,
        options: &ImportOptions,
        has_server: bool,
        keys: &mut Keys,
    ) -> Result<Vec<Value>, InputError> {
        let mut report = Report::read(paste, &mut self.notes);
        let is_json = |line: &str| serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok();
        let first = paste.text.lines().find(|line| !line.trim().is_empty());
        // A request log with a bad line must be fixed, and is not half read.
        let is_broken_log =
            options.jsonl.is_some() && first.is_some_and(is_json) && !is_json(&paste.text);
        let steps = if is_broken_log {
            jsonl::steps(paste, &mut self.notes)?
        } else {
            report.steps(&mut self.notes)?
        };
        let mut steps = self.convert(steps, keys, &mut report.problems);
        let is_report = options.curl.is_none() && options.jsonl.is_none();
        let is_usable = |request: &mut Map<String, Value>| {
            is_report
                || blanks::found_in(&json!([request.get("path"), request.get("body")])).is_empty()
        };
        let may_need_none = is_report && has_server;
        if !requests_in(&mut steps).any(is_usable) && !may_need_none {
            let none = format!("{} has no curl command, and no other request", paste.origin);
            let hint =
                "paste curl commands, Python, JavaScript, a request's body, a log or a HAR file";
            return Err(report.failure(InputError::new(none).hint(hint)));
        } else if steps.is_empty() && report.speaks_of_requests() {
            self.notes.insert(
                "no request was found, though the report speaks of one; write it, or delete the step"
                    .into(),
            );
            steps.push(json!({"send": {"request": blanks::UNKNOWN_REQUEST}}));
        } else if steps.is_empty() {
            self.notes
                .insert("no request was found, so the scenario only starts the server".into());
        }
        self.note_problems(&report);
        Ok(steps)
    }

    fn note_problems(&mut self, report: &Report) {
        let left_out = report.problems.iter().map(|it| (it, "was left out"));
        for ((line, error), state) in
            left_out.chain(report.lacks.iter().map(|it| (it, "has a blank")))
        {
            let hint = error.hint.as_deref().unwrap_or_default();
            self.notes.insert(format!("line {line} {state}: {}; {hint}", error.message));
            self.keeps_notes = true;
        }
    }

    fn finish(
        self,
        options: &ImportOptions,
        server: Option<Server>,
        mut steps: Vec<Value>,
        folder: &Folder,
        mut keys: Keys,
    ) -> Result<Self, InputError> {
        let mut draft = self;
        let mut scenario = draft.engine(options, server, &mut steps, folder)?;

        let mut fails = options.fails.clone();
        fails.extend(options.fails_with_log.iter().map(|_| LOG_CHECK.to_owned()));
        let expect = if fails.is_empty() {
            json!("pass")
        } else {
            json!({"fails": shorthand::failures(&fails)})
        };
        scenario["variants"] = json!({"reported": {"expect": expect}});
        if !steps.is_empty() {
            scenario["steps"] = steps.into();
        }
        if let Some(regex) = &options.fails_with_log {
            scenario["checks"] = json!({LOG_CHECK: {"log": escape(regex), "equals": 0}});
        }
        draft.blanks = blanks::found_in(&scenario);
        for blank in &draft.blanks {
            scenario["vars"][&blank.name] = Value::Null;
        }
        draft.secrets = keys.sweep(&mut scenario)?;
        draft.move_long_bodies(&mut scenario);
        draft.yaml = with_comments(&to_yaml(&scenario), fails.is_empty());
        if draft.keeps_notes || options.report.is_some() {
            let comment = |note: &String| format!("# Note: {}\n", text::printable_line(note));
            let mut notes = json!(draft.notes.iter().map(comment).collect::<String>());
            keys.sweep(&mut notes).ok();
            draft.yaml.insert_str(0, notes.as_str().unwrap_or_default());
        }
        Ok(draft)
    }

    fn convert(
        &mut self,
        steps: Vec<Step>,
        keys: &mut Keys,
        problems: &mut Vec<super::Problem>,
    ) -> Vec<Value> {
        let (mut converted, mut uses) = (Vec::new(), BTreeMap::<String, usize>::new());
        let mut saved = Saved::default();
        for step in steps {
            let requests = match step {
                Step::Send(requests) => requests,
                Step::Wait(pause) => {
                    converted.push(json!({"wait": Time(pause)}));
                    continue;
                }
            };
            let (mut send, mut rounds) = (Map::new(), None);
            for request in requests {
                let read = (!request.is_missing).then(|| self.with_files(&request, keys));
                let read = read
                    .and_then(|it| it.map_err(|error| problems.push((request.line, error))).ok());
                let mut value = read.unwrap_or_else(|| blanks::request(request.line).into());
                saved.resolve(&mut value, request.line, &mut converted);
                // A loop around these only waits for the server, as a run does by itself.
                let polls = ["/health", "/models"].iter().any(|it| request.url.ends_with(it));
                if let Some(around) = request.in_loop.filter(|_| value.is_object() && !polls) {
                    let (line, times) = (around.line, blanks::times(around.line));
                    self.notes
                        .insert(format!("line {line}: it is not known how often this repeats"));
                    if around.is_concurrent {
                        value["count"] = times.into();
                    } else {
                        rounds = Some(times);
                    }
                }
                let stem = request.name.as_deref().map_or_else(|| name_for(&value), text::slug);
                let mut name = stem.clone();
                while uses.contains_key(&name) {
                    let count =
                        uses.entry(stem.clone()).and_modify(|count| *count += 1).or_default();
                    name = format!("{stem}-{count}");
                }
                uses.insert(name.clone(), 1);
                saved.requests.extend(request.id.map(|id| (id, (converted.len(), name.clone()))));
                send.insert(name, value);
            }
            converted.push(match rounds {
                Some(rounds) => json!({"rounds": rounds, "send": send}),
                None => json!({"send": send}),
            });
        }
        converted
    }

    /// The request's keys, with copies of the files that it sends.
    fn with_files(&mut self, request: &Request, keys: &mut Keys) -> Result<Value, InputError> {
        let mut value = request.to_value(keys, &mut self.notes, &mut self.files)?;
        for file in attachments_in(&value) {
            let name = file.to_string_lossy();
            let copy = store_file(&name, read_nearby(&name, &mut self.notes)?, &mut self.files);
            let (old, new) = (format!("base64:{name} }}}}"), format!("base64:{copy} }}}}"));
            reprolab_core::util::json::map_strings(&mut value, &mut |text| {
                text.replace(&old, &new)
            });
        }
        Ok(value)
    }

    /// The keys that say what is built and how it is started.
    fn engine(
        &mut self,
        options: &ImportOptions,
        server: Option<Server>,
        steps: &mut [Value],
        folder: &Folder,
    ) -> Result<Value, InputError> {
        let source =
            options.source.as_ref().map(|text| shorthand::source(text, folder)).transpose()?;
        let of_lab = options.lab.as_deref().filter(|lab| !reprolab_core::util::files::is_yaml(lab));
        let of_lab = of_lab.and_then(Api::named_in);
        let pastes = [&options.report, &options.server, &options.curl].into_iter().flatten();
        let text = Vec::from_iter(pastes.map(|paste| &*paste.text)).join("\n");
        let guess = of_lab.unwrap_or_else(|| engine::spoken_of(&text, options.report.is_some()));
        let api = server.as_ref().map_or(guess, |server| server.api);
        let lab = options.lab.as_ref().map(|lab| {
            folder
                .name_for(lab)
                .filter(|_| reprolab_core::util::files::is_yaml(lab))
                .unwrap_or(lab.clone())
        });
        let (lab, source) = engine::choose(
            &Clues { api, server: server.as_ref(), text: &text },
            lab,
            source,
            &mut self.notes,
        );
        let mut scenario = json!({"version": 1, "lab": lab});
        source.into_iter().for_each(|source| scenario["source"] = source);
        let small = shorthand::small_model(api);
        match (&options.model, &server) {
            (Some(text), _) => scenario["model"] = shorthand::model(text, folder)?,
            // Its requests name the model.
            (None, _) if api == Api::Ollama => {}
            (None, Some(server)) if server.is_router() && !server.presets_need_model() => {
                scenario["model"] = "none".into()
            }
            (None, Some(server)) => match server.find_model(folder) {
                Ok(model) => scenario["model"] = model,
                Err(error) if options.server.is_some() => return Err(error),
                Err(error) => {
                    let small = server.stand_in();
                    self.notes.insert(format!(
                        "{}, so {small} stands in; --model names another",
                        error.message
                    ));
                    scenario["model"] = small.into();
                }
            },
            // A lab of the user's own may need none.
            (None, None) if options.lab.is_some() && of_lab.is_none() => {}
            (None, None) => scenario["model"] = small.into(),
        }
        for (key, entries) in server.iter().flat_map(|it| {
            [("models", &it.models), ("files", &it.files), ("limits", &it.launcher.limits)]
        }) {
            if !entries.is_empty() {
                scenario[key] = entries.clone().into();
            }
        }

        let (mut args, env, pasted_model) =
            server.map(|server| (server.args, server.env, server.named.model)).unwrap_or_default();
        let asked_for = models_in(steps);
        if api == Api::Ollama {
            self.name_ollama_model(&asked_for, steps, &mut scenario);
        }
        // vLLM refuses a request that names another model, and would go by the path of ours.
        if api == Api::Vllm
            && !args.iter().any(|arg| arg.replace('_', "-").starts_with("--served-model-name"))
        {
            let pasted_model = pasted_model.filter(|name| names_in(name).is_empty());
            let names = pasted_model.map_or(asked_for, |name| BTreeSet::from([name]));
            args.extend((!names.is_empty()).then(|| "--served-model-name".to_owned()));
            args.extend(names);
        }
        if !args.is_empty() {
            scenario["args"] = args.into_iter().map(as_typed).collect();
        }
        if !env.is_empty() {
            scenario["env"] = env.into();
        }
        Ok(scenario)
    }

    /// The lab registers one model, under the name that the requests ask for.
    fn name_ollama_model(
        &mut self,
        asked_for: &BTreeSet<String>,
        steps: &mut [Value],
        scenario: &mut Value,
    ) {
        let name = asked_for.first().map_or("model", String::as_str);
        if scenario["model"].is_null() {
            let on_hub = ["hf.co/", "huggingface.co/"].iter().find_map(|it| name.strip_prefix(it));
            let small = shorthand::small_model(Api::Ollama);
            scenario["model"] = on_hub.map_or(small.into(), shorthand::of_repository);
            self.notes.extend(on_hub.is_none().then(|| {
                format!(
                    "Ollama's library is not used, so {small} stands in; --model names a GGUF file"
                )
            }));
        }
        scenario["vars"] = json!({"name": name});
        self.notes
            .extend((asked_for.len() > 1).then(|| format!("every request now asks for {name}")));
        for request in requests_in(steps).filter(|request| request.contains_key("path")) {
            if let Some(Value::Object(body)) = request.get_mut("body") {
                body.insert("model".into(), name.into());
            }
        }
    }

    fn move_long_bodies(&mut self, scenario: &mut Value) {
        let mut room = ROOM_FOR_BODIES;
        let steps = scenario.get_mut("steps").and_then(Value::as_array_mut);
        for request in steps.into_iter().flat_map(|steps| requests_in(steps)) {
            let Some(body) = request.get("body") else { continue };
            let text = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
            // A `body_file` has no templates.
            if text.len() <= LONGEST_BODY.min(room) || !names_in(&text).is_empty() {
                room = room.saturating_sub(text.len());
                continue;
            }
            let file = store_body(Values::default().fill(&text).into_bytes(), &mut self.files);
            request.shift_remove("body");
            request.insert("body_file".into(), file.into());
        }
    }
}

fn requests_in(steps: &mut [Value]) -> impl Iterator<Item = &mut Map<String, Value>> {
    let sends = steps.iter_mut().filter_map(|step| step.get_mut("send")?.as_object_mut());
    sends.flat_map(Map::values_mut).filter_map(Value::as_object_mut)
}

/// The models that the bodies ask for. One that is a shell variable is dropped: a server that has
/// one model needs no name for it.
fn models_in(steps: &mut [Value]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for body in requests_in(steps).filter_map(|request| request.get_mut("body")?.as_object_mut()) {
        match body.get("model").and_then(Value::as_str) {
            Some(name) if names_in(&name).is_empty() => drop(names.insert(name.to_owned())),
            Some(_) => drop(body.shift_remove("model")),
            None => {}
        }
    }
    names
}

fn name_for(request: &Value) -> String {
    let path = request["path"].as_str().unwrap_or_default();
    let path = path.split('?').next().unwrap_or_default().trim_end_matches('/');
    match path.rsplit('/').next() {
        _ if path.ends_with("/chat/completions") => "chat".into(),
        Some(last) if last.starts_with(char::is_alphabetic) && last.len() < 20 => text::slug(last),
        _ => "request".into(),
    }
}

/// `512` needs no quotes in `args`, where a number keeps its spelling.
fn as_typed(word: String) -> Value {
    let number =
        word.parse::<serde_json::Number>().ok().filter(|number| number.to_string() == word);
    number.map_or(word.into(), Value::Number)
}

fn with_comments(yaml: &str, expects_pass: bool) -> String {
    let expectation = match expects_pass {
        true => {
            "# To expect the failure, write expect: {fails: {CHECK: REGEX}}, like {survives: \
             SIGSEGV}."
        }
        false => {
            "# To show a fix, add a variant with its own `source` or `patches`, and `expect: pass`."
        }
    };
    yaml.replacen("\nvariants:\n", &format!("\n\n{expectation}\nvariants:\n"), 1).replacen(
        "\nsteps:\n",
        "\n\n# Steps run in order. A request with a `path` is sent as it stands here.\nsteps:\n",
        1,
    )
}
