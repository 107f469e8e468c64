//! Models: where the weights come from.

use std::fmt;
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Argv, FilePath, Tools, is_default, template};

/// Only the generator and a lab's `learner` read it.
pub type Recipe = Map<String, Value>;

/// A model: from `hf`, `url` or `path`, or made by `convert`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    #[serde(skip_serializing_if = "is_default")]
    pub about: Option<String>,
    /// A Hugging Face repository.
    #[serde(skip_serializing_if = "is_default")]
    pub hf: Option<String>,
    /// Its revision. Default: `main`.
    #[serde(skip_serializing_if = "is_default")]
    pub rev: Option<String>,
    /// The one file of the repository that is the model.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// Picks a GGUF of the repository as llama.cpp's `-hf REPO:QUANT` does. `default` is Q4_K_M, or the first.
    #[serde(skip_serializing_if = "is_default")]
    pub quant: Option<String>,
    /// The files of the repository, each with its SHA-256. Default: its weights and settings.
    #[serde(skip_serializing_if = "is_default")]
    pub files: IndexMap<String, Option<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<FilePath>,
    #[serde(skip_serializing_if = "is_default")]
    pub convert: Option<Convert>,
    /// For a scripted model, in place of its own. It becomes the last argument of `convert`.
    #[serde(skip_serializing_if = "is_default")]
    pub chat_template: Option<FilePath>,
    /// For a generated model: its `architecture`, and any `keys`, `weights`, `seed` and `tensors`.
    #[serde(skip_serializing_if = "is_default")]
    pub recipe: Option<Recipe>,
    /// Of the resulting model.
    #[serde(skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
}

impl Model {
    /// As an argument, the template keys the cache and travels with a record like any named file.
    pub fn with_chat_template(mut self, file: &Path) -> Self {
        let last = self.convert.as_mut().and_then(|it| it.run.last_mut());
        last.into_iter().for_each(|command| command.push(file.to_string_lossy().into_owned()));
        Self { chat_template: None, ..self }
    }

    /// Its recipe, if the engine must still say which tensors that takes.
    pub fn recipe_to_learn(&self) -> Option<&Recipe> {
        self.recipe.as_ref().filter(|recipe| !recipe.contains_key("tensors"))
    }

    /// Those of `convert`. The recipe is the last argument.
    pub fn commands(&self) -> Vec<Argv> {
        let mut all = self.convert.as_ref().map(|it| it.run.clone()).unwrap_or_default();
        let recipe = self.recipe.clone().map(|it| template::escape(&Value::from(it).to_string()));
        all.last_mut().into_iter().for_each(|command| command.extend(recipe.clone()));
        all
    }

    /// The template that `with_chat_template` gave it.
    pub fn last_argument(&self) -> Option<&String> {
        self.convert.as_ref()?.run.last()?.last()
    }
}

impl fmt::Display for Model {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(name) = self.recipe.as_ref().and_then(|it| it.get("architecture")?.as_str()) {
            return write!(out, "a tiny {name} with random weights");
        }
        let path = self.path.as_ref().map(|path| path.display().to_string());
        let origin = self.hf.as_ref().or(self.url.as_ref()).or(path.as_ref());
        out.write_str(origin.map_or("generated", String::as_str))?;
        self.file.iter().try_for_each(|file| write!(out, "/{file}"))?;
        self.quant.iter().try_for_each(|quant| write!(out, ":{quant}"))?;
        self.convert.iter().try_for_each(|convert| write!(out, " as {}", convert.output))
    }
}

/// Commands that write `{{ output }}`, from `{{ input }}` if the model has an origin.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Convert {
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Option<Tools>,
    pub run: Vec<Argv>,
    /// The name of the file.
    pub output: String,
}

/// Every file of a GGUF that `first` names the first part of, or else just `first`. It may be a URL.
pub fn parts_of(first: &str) -> Vec<String> {
    let pattern = regex::Regex::new(r"^(.*)-00001-of-(00[0-9]{3})\.gguf(\?.*)?$").expect("valid");
    let Some(found) = pattern.captures(first) else { return vec![first.into()] };
    let (stem, count, query) = (&found[1], &found[2], found.get(3).map_or("", |it| it.as_str()));
    let numbers = 1..=count.parse().unwrap_or(1u32).max(1);
    numbers.map(|number| format!("{stem}-{number:05}-of-{count}.gguf{query}")).collect()
}
