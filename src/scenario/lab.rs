//! Labs, sources and models: how an engine is obtained and started.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::yaml::by_shape;
use super::{Check, FilePath, Timeouts, is_default};

pub type Argv = Vec<String>;
pub type Env = IndexMap<String, String>;

/// How to build and start an engine.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lab {
    #[serde(default, skip_serializing_if = "is_default")]
    pub about: Option<String>,
    /// The dialect that the server speaks.
    pub api: Api,
    /// Whose issue template a bundle follows. Default: by `api`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<String>,
    /// The command that starts the server.
    pub serve: Argv,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Source>,
    /// The build string for a `conda` source that has none, such as `cpu*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conda_build: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Option<Tools>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub build: Option<Build>,
    /// The image that Docker builds and runs in. Default: the base image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<Image>,
    /// With an `image` source: a command that prints the folder that patches are laid over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patch_root: Option<Argv>,
    /// The runtimes that this lab works in. Default: both.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtimes: Vec<RuntimeKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Env,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
    /// Devices without which the variant is skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<Need>,
    /// Known fatal log lines, and a trigger that proves that the device was used.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub checks: IndexMap<String, Check>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    LlamaCpp,
    Vllm,
    Openai,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuntimeKind {
    Docker,
    Process,
}

impl fmt::Display for RuntimeKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    IntelGpu,
    IntelNpu,
    Gaudi,
    /// Lets a variable switch a need off.
    None,
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// Programs and libraries that are installed once, on the host, into the cache.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    /// conda-forge packages; the environment is `{{ tools }}`.
    #[serde(skip_serializing_if = "is_default")]
    pub conda: Vec<String>,
    /// pip packages, installed in `{{ tools }}/pip`.
    #[serde(skip_serializing_if = "is_default")]
    pub pip: Vec<String>,
    /// Files and folders of the patched source that `run` reads.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<Argv>,
}

/// Commands that turn `{{ source }}` into an engine in `{{ prefix }}`, by way of `{{ build }}`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Build {
    /// Folders to put before `PATH`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Env,
    pub run: Vec<Argv>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Image {
    Named(String),
    Derived(DerivedImage),
}
by_shape!(Image, "an image's name, or {from: …, run: […]}", text: Image::Named, map: Image::Derived);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DerivedImage {
    /// Default: the base image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
    /// Shell lines, each a Dockerfile `RUN`.
    #[serde(default)]
    pub run: Vec<String>,
}

/// Where an engine comes from: exactly one of `git`, `path`, `url`, `pypi`, `conda` and `image`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<String>,
    /// A commit, tag or branch.
    #[serde(skip_serializing_if = "is_default")]
    pub rev: Option<String>,
    /// A pull request's number.
    #[serde(skip_serializing_if = "is_default")]
    pub pr: Option<u64>,
    /// A checkout, with its uncommitted edits. It is never modified.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<FilePath>,
    /// A tar or zip archive.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// `name==version` of a source distribution.
    #[serde(skip_serializing_if = "is_default")]
    pub pypi: Option<String>,
    /// `name=version` of a prebuilt conda-forge package.
    #[serde(skip_serializing_if = "is_default")]
    pub conda: Option<String>,
    /// A prebuilt image.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// The folder that holds the engine.
    #[serde(skip_serializing_if = "is_default")]
    pub subdir: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
}

impl Source {
    pub fn is_prebuilt(&self) -> bool {
        self.conda.is_some() || self.image.is_some()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let path = self.path.as_ref().map(|path| path.display().to_string());
        let kinds = [
            ("git", &self.git),
            ("path", &path),
            ("url", &self.url),
            ("pypi", &self.pypi),
            ("conda", &self.conda),
            ("image", &self.image),
        ];
        for (kind, value) in kinds {
            value.iter().try_for_each(|value| write!(out, "{kind} {value}"))?;
        }
        self.rev.iter().try_for_each(|rev| write!(out, " at {rev}"))?;
        self.pr.iter().try_for_each(|number| write!(out, " pull request {number}"))
    }
}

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
    /// The files of the repository, each with its SHA-256. Default: its weights and settings.
    #[serde(skip_serializing_if = "is_default")]
    pub files: IndexMap<String, Option<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<FilePath>,
    #[serde(skip_serializing_if = "is_default")]
    pub convert: Option<Convert>,
    /// Of the resulting model.
    #[serde(skip_serializing_if = "is_default")]
    pub sha256: Option<String>,
}

impl fmt::Display for Model {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let path = self.path.as_ref().map(|path| path.display().to_string());
        let origin = self.hf.as_ref().or(self.url.as_ref()).or(path.as_ref());
        out.write_str(origin.map_or("generated", String::as_str))?;
        self.file.iter().try_for_each(|file| write!(out, "/{file}"))?;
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
