//! Finds keys that are written out where `{{ secret.NAME }}` should stand, and makes them secrets.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::Secrets;
use crate::error::{InputError, Place, SourceFile};
use crate::scenario::template::{self, WRITTEN};
use crate::scenario::{Body, Plan, Scenario, copied_files};
use crate::util::keys::{self, IN_JSON, SHAPES};
use crate::util::{files, text};

const MAX_FILE_BYTES: u64 = 1 << 20;
const SCHEMES: [&str; 6] = ["bearer", "basic", "token", "key", "apikey", "api-key"];
/// What documentation tells people to send to a server that checks no key.
const NO_KEYS: [&str; 4] = ["no-key", "sk-no-key-required", "ollama", "not-needed"];

/// Each value that may be a key, after the name that it stands under.
#[derive(Default)]
pub struct Found(pub Vec<(String, String)>);

impl Found {
    pub fn add_command(&mut self, words: &[String]) {
        let words = Vec::from_iter(words.iter().map(|word| without_templates(word)));
        let pairs = keys::pairs_in(&Vec::from_iter(words.iter().map(String::as_str)));
        // These flags of reprolab's take a name.
        self.add_pairs(
            pairs.into_iter().filter(|it| !["--secret", "--k8s-secret"].contains(&it.0)),
        );
    }

    pub fn add_plan(&mut self, plan: &Plan) {
        let headers = plan.requests().flat_map(|(_, request)| &request.headers);
        let build = plan.lab.build.iter();
        let variables = plan
            .env
            .iter()
            .chain(plan.probes().flat_map(|probe| &probe.env))
            .chain(plan.services.values().flat_map(|it| &it.env));
        for (name, value) in headers.chain(variables).chain(build.clone().flat_map(|it| &it.env)) {
            self.add_pairs([(&**name, &**value)]);
            self.add_text(value);
        }
        self.add_pairs(plan.vars.iter().filter_map(|(name, it)| Some((&**name, it.as_str()?))));

        let serve = plan.start_commands();
        let probes =
            plan.probes().map(|probe| &probe.argv).chain(plan.services.values().map(|it| &it.run));
        let others = plan.setup.iter().chain(probes).chain(build.flat_map(|it| &it.run));
        serve.iter().chain(others).for_each(|argv| self.add_command(argv));
        for text in plan.files.values() {
            self.add_text(text);
            self.add_json(text);
        }
        let model_urls =
            plan.model.iter().chain(plan.models.values()).filter_map(|it| it.url.clone());
        let urls = model_urls.chain(plan.source.as_ref().map(ToString::to_string));
        urls.for_each(|url| self.add_text(&url));
        for (_, request) in plan.requests() {
            self.add_text(request.path());
            self.add_json(&match &request.body {
                Body::File(file) => read_small(file),
                Body::Text(text) => text.clone(),
                Body::Json(json) => json.to_string(),
                Body::Form(fields) => serde_json::json!(fields).to_string(),
                Body::Composed(composed) => serde_json::json!(composed.fields).to_string(),
            });
        }
    }

    /// Code is full of names like `key`, so here the value must look like one too.
    pub fn add_code(&mut self, file: &Path) {
        let looks_random = |value: &str| {
            value.len() >= 12
                && value.contains(|c: char| c.is_ascii_digit())
                && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/=".contains(c))
        };
        if file.extension().is_none_or(|kind| kind != "patch" && kind != "diff") {
            let text = as_words(&read_small(file));
            self.add_pairs(keys::pairs_in_text(&text).into_iter().filter(|it| looks_random(it.1)));
        }
    }

    fn add_text(&mut self, text: &str) {
        self.add_pairs(keys::pairs_in_text(&without_templates(text)));
    }

    fn add_json(&mut self, text: &str) {
        IN_JSON.captures_iter(text).for_each(|found| self.add(&found[2], &found[3]));
    }

    fn add_shapes(&mut self, text: &str) {
        static ALL: LazyLock<Regex> = LazyLock::new(|| {
            let shapes = SHAPES.map(|(_, shape)| shape).join("|");
            Regex::new(&format!(r"(?-u:\b{{start-half}})(?:{shapes})")).expect("valid")
        });
        for found in ALL.captures_iter(text) {
            for ((what, _), key) in SHAPES.iter().zip(found.iter().skip(1)) {
                self.0.extend(key.map(|key| (what.to_string(), key.as_str().trim().to_owned())));
            }
        }
    }

    fn add_pairs<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) {
        for (name, value) in pairs {
            if keys::names_a_key_file(name) {
                let text = read_small(Path::new(value));
                // A private key is one secret, which its shape finds.
                let name = if text.contains("-----BEGIN") { "" } else { name };
                let lines = text.lines().map(str::trim).filter(|it| !it.starts_with('#'));
                lines.for_each(|key| self.add(name, key));
            } else if keys::names_a_key(name) {
                self.add(name, value);
            }
        }
    }

    fn add(&mut self, name: &str, value: &str) {
        let is_scheme = |word: &str| SCHEMES.contains(&&*word.to_lowercase());
        let value = value.split_once(' ').filter(|it| is_scheme(it.0)).map_or(value, |it| it.1);
        // llama.cpp takes a list.
        let parts = Vec::from_iter(value.split(',').map(str::trim));
        // A shorter one would be found in all sorts of text.
        let is_list = parts.iter().all(|it| it.len() >= 6);
        for key in if is_list { parts } else { vec![value.trim()] } {
            let is_path = key.starts_with('/') && Path::new(key).exists();
            if key.len() >= 6
                && !is_scheme(key)
                && !key.contains("{{")
                && !key.starts_with(['$', '-'])
                && !is_path
            {
                self.0.push((name.into(), key.into()));
            }
        }
    }

    /// Scrubbing an ordinary word from replies could change a verdict, so this takes less for a
    /// key than a bundle does.
    fn make_secrets(self) {
        static PLAINLY: LazyLock<Regex> = LazyLock::new(|| {
            let names =
                r"api.?key|authorization|passw|passphrase|secret|cookie|[a-z].token$|^-hft$";
            Regex::new(&format!("(?i){names}")).expect("valid")
        });
        let is_key = |(name, key): &(String, String)| {
            let is_code =
                key.trim_end_matches(',').ends_with(['(', ')', '[', ']', '>']) || key == name;
            let is_unusual = !key.contains(' ')
                && (key.len() >= 20 || (key.len() >= 8 && key.contains(char::is_numeric)));
            let is_shape = SHAPES.iter().any(|(what, _)| what == name);
            !name.is_empty()
                && !NO_KEYS.contains(&&*key.to_lowercase())
                && (is_shape || (!is_code && (is_unusual || PLAINLY.is_match(name))))
        };
        Secrets::add_written(
            self.0.into_iter().filter(is_key).map(|(it, key)| (name_for(&it), key)),
        );
    }
}

/// The variable for a key that stood under this flag, header or name, or has this shape.
pub fn name_for(place: &str) -> String {
    let place = place.strip_prefix("a ").or(place.strip_prefix("an ")).unwrap_or(place);
    let stem = place.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    format!("{WRITTEN}{}", stem.trim_matches('_').trim_start_matches(WRITTEN))
}

pub fn learn_from_command(words: &[String]) {
    let mut found = Found::default();
    found.add_command(words);
    words.iter().for_each(|word| found.add_shapes(word));
    found.make_secrets();
}

/// An error quotes a part of a line, which could end in the middle of a key.
pub fn hide_in_quote(place: &mut Place) {
    let (mut found, text) = (Found::default(), &place.file.text);
    found.add_text(&as_words(text));
    found.add_shapes(text);
    found.make_secrets();
    let secrets = Secrets::known();
    let line = text.lines().nth(place.line.saturating_sub(1)).unwrap_or_default();
    let shown = secrets.scrub_text(line);
    let before = secrets.scrub_text(&String::from_iter(line.chars().take(place.column)));
    if shown != line {
        place.column = before.chars().count();
        let text = "\n".repeat(place.line.saturating_sub(1)) + &shown;
        place.file = SourceFile { path: place.file.path.clone(), text }.into();
    }
}

/// The scenario with a secret in the place of each key.
pub fn hide_in(scenario: Scenario) -> Result<Scenario, InputError> {
    let (mut found, mut named) = (Found::default(), BTreeSet::from_iter(scenario.files.clone()));
    for plan in &scenario.variants {
        found.add_plan(plan);
        named.extend(plan.paths_named_in(&plan.as_run()));
    }
    for file in named.iter().flat_map(|path| copied_files(path)) {
        found.add_code(&file);
        found.add_shapes(&read_small(&file));
    }
    found.make_secrets();
    let secrets = Secrets::known().written();
    if secrets.is_empty() {
        return Ok(scenario);
    }
    let hide = || {
        let mut hidden: Scenario = serde_json::from_value(secrets.scrubbed(&scenario)?)?;
        hidden.variants.iter_mut().try_for_each(|plan| secrets.restore_in_recipes(plan))?;
        serde_json::Result::Ok(hidden)
    };
    hide().map_err(|_| {
        InputError::new(format!("{}: a key is also a word that the scenario needs", scenario.name))
            .hint("choose a key that is no name of a lab, an API or a file")
    })
}

/// The secrets that stand for keys in a record's copy of a file.
pub fn named_in_copy(file: &Path) -> BTreeSet<String> {
    let mut names = template::secrets_in(&read_small(file));
    names.retain(|name| name.starts_with(WRITTEN));
    names
}

/// Puts the keys back in copies of a record's files, so that they work as the originals did.
pub fn restore_in_copies(folder: &Path, secrets: &Secrets) -> io::Result<()> {
    for file in files::list(folder)?.iter().map(|name| folder.join(name)) {
        if !named_in_copy(&file).is_empty() {
            let restored = secrets.written().restore_in_body(&std::fs::read(&file)?).into_owned();
            std::fs::write(file, restored)?;
        }
    }
    Ok(())
}

/// The name within a template is no key.
fn without_templates(text: &str) -> String {
    static TEMPLATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{ *[\w.]+ *\}\}").expect("valid"));
    TEMPLATE.replace_all(text, "{{}}").into_owned()
}

/// Lists and maps of YAML or code, as the words of commands.
fn as_words(text: &str) -> String {
    without_templates(text).replace([',', '['], " ").replace([']', '}'], "\n")
}

/// Empty unless it is a small text file.
fn read_small(path: &Path) -> String {
    let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    let bytes = is_small.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    text::decode(&bytes).unwrap_or_default()
}
