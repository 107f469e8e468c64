//! Finds the names and keys that a run may have recorded.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::{User, getuid};
use reprolab_core::record::{FILES_DIR, Host, Record};
use reprolab_core::scenario::{Body, Plan};
use reprolab_core::util::keys::{self, IN_JSON};
use reprolab_core::util::{files, text};
use reqwest::Url;

use super::Options;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Private {
    pub keys: BTreeSet<String>,
    pub homes: BTreeSet<String>,
    pub users: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    /// From `--redact`.
    pub asked: BTreeSet<String>,
}

pub fn find(record: &Record, options: &Options) -> Private {
    let variable = |name: &str| std::env::var(name).ok();
    let mut private =
        Private { asked: options.redact.iter().cloned().collect(), ..Private::default() };
    if let Ok(Some(user)) = User::from_uid(getuid()) {
        private.users.insert(user.name);
        private.add_home(&user.dir.to_string_lossy());
    }
    private.users.extend(["USER", "LOGNAME", "SUDO_USER"].into_iter().filter_map(variable));
    variable("HOME").iter().for_each(|home| private.add_home(home));
    private.add_host(&Host::this().name);
    variable("HF_TOKEN").iter().for_each(|token| private.add_key(token));

    let command: Vec<&str> = record.info.command.iter().map(String::as_str).collect();
    private.add_pairs(keys::pairs_in(&command));

    // The run may have been made by another user, or on another host.
    for word in &record.info.command {
        let remote = word.find("ssh://").and_then(|start| Url::parse(&word[start..]).ok());
        remote.iter().for_each(|url| private.add_url(url));
    }
    for recorded in &record.scenarios {
        let scenario = recorded.runnable().unwrap_or_else(|_| recorded.scenario.clone());
        scenario.variants.iter().for_each(|plan| private.add_keys_of(plan));
        private.add_keys_in_files(&recorded.dir.join(FILES_DIR));
        for variant in recorded.variants() {
            if let Some(placement) = &variant.placement {
                private.add_host(&placement.host.name);
                let server = placement.url.as_ref().and_then(|url| Url::parse(url).ok());
                server.iter().for_each(|url| private.add_url(url));
            }
            for path in variant.scopes.iter().flat_map(|scope| scope.values.0.values()) {
                home_in(path).into_iter().for_each(|home| private.add_home(home));
            }
        }
    }
    private
}

/// Empty unless it is a small text file.
fn read_small(path: &Path) -> String {
    let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    let bytes = is_small.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    text::decode(&bytes).unwrap_or_default()
}

fn home_in(path: &str) -> Option<&str> {
    let below_home = || {
        let name = path.strip_prefix("/home/")?.split('/').next()?;
        Some(&path[.."/home/".len() + name.len()])
    };
    path.split_once("/.cache/reprolab/").map(|(home, _)| home).or_else(below_home)
}

impl Private {
    fn add_home(&mut self, home: &str) {
        let home = home.trim_end_matches('/');
        if home.starts_with('/') && !["/tmp", "/home", "/nonexistent"].contains(&home) {
            self.homes.insert(home.to_owned());
            if let Some(name) = Path::new(home).file_name().filter(|_| home.starts_with("/home/")) {
                self.users.insert(name.to_string_lossy().into_owned());
            }
        }
    }

    fn add_host(&mut self, name: &str) {
        let is_loopback =
            ["localhost", "127.", "0.0.0.0", "[::1]"].iter().any(|own| name.starts_with(own));
        if !is_loopback {
            let short = name.split('.').next().filter(|short| short.parse::<u8>().is_err());
            self.hosts.extend(short.into_iter().chain([name]).map(str::to_owned));
        }
    }

    fn add_url(&mut self, url: &Url) {
        self.users.insert(url.username().to_owned());
        self.add_host(url.host_str().unwrap_or_default());
    }

    /// Keys that were written out, where `{{ secret.NAME }}` should have been.
    fn add_keys_of(&mut self, plan: &Plan) {
        let headers = plan.requests().flat_map(|(_, request)| &request.headers);
        let build = plan.lab.build.iter();
        let variables = plan
            .env
            .iter()
            .chain(plan.probes().flat_map(|probe| &probe.env))
            .chain(plan.services.values().flat_map(|it| &it.env));
        for (name, value) in headers.chain(variables).chain(build.clone().flat_map(|it| &it.env)) {
            self.add_pairs(keys::pairs_in_text(value).into_iter().chain([(&**name, &**value)]));
        }
        self.add_pairs(plan.vars.iter().filter_map(|(name, it)| Some((&**name, it.as_str()?))));

        let serve = plan.start_commands();
        let probes =
            plan.probes().map(|probe| &probe.argv).chain(plan.services.values().map(|it| &it.run));
        for argv in
            plan.setup.iter().chain(probes).chain(&serve).chain(build.flat_map(|it| &it.run))
        {
            self.add_pairs(keys::pairs_in(&argv.iter().map(String::as_str).collect::<Vec<_>>()));
        }
        plan.files.values().for_each(|text| {
            self.add_pairs(keys::pairs_in_text(text));
            self.add_keys_in_json(text);
        });
        let model_urls =
            plan.model.iter().chain(plan.models.values()).filter_map(|it| it.url.clone());
        for url in model_urls.chain(plan.source.as_ref().map(ToString::to_string)) {
            self.add_pairs(keys::pairs_in_text(&url));
        }
        for (_, request) in plan.requests() {
            self.add_pairs(keys::pairs_in_text(request.path()));
            self.add_keys_in_json(&match &request.body {
                Body::File(file) => read_small(file),
                Body::Text(text) => text.clone(),
                Body::Json(json) => json.to_string(),
                Body::Form(fields) => serde_json::json!(fields).to_string(),
                Body::Composed(composed) => serde_json::json!(composed.fields).to_string(),
            });
        }
    }

    fn add_keys_in_json(&mut self, text: &str) {
        IN_JSON.captures_iter(text).for_each(|found| self.add_key(&found[3]));
    }

    /// Code is full of names like `key`, so here the value must look like one too.
    fn add_keys_in_files(&mut self, folder: &Path) {
        let looks_random = |value: &str| {
            value.len() >= 12
                && value.contains(|c: char| c.is_ascii_digit())
                && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/=".contains(c))
        };
        for name in files::list(folder).unwrap_or_default() {
            if name.extension().is_none_or(|kind| kind != "patch" && kind != "diff") {
                let text = read_small(&folder.join(name));
                let pairs = keys::pairs_in_text(&text).into_iter();
                let pairs =
                    pairs.map(|(name, value)| (name, value.trim_end_matches([',', '}', ']'])));
                self.add_pairs(pairs.filter(|(_, value)| looks_random(value)));
            }
        }
    }

    fn add_pairs<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) {
        for (name, value) in pairs {
            if keys::names_a_key_file(name) {
                let text = read_small(Path::new(value));
                let lines = text.lines().map(str::trim).filter(|it| !it.starts_with(['#', '-']));
                lines.for_each(|key| self.add_key(key));
            } else if keys::names_a_key(name) {
                let is_scheme =
                    |word: &str| ["bearer", "basic", "token"].contains(&&*word.to_lowercase());
                let value =
                    value.split_once(' ').filter(|it| is_scheme(it.0)).map_or(value, |it| it.1);
                // llama.cpp takes a list.
                value.split(',').chain([value]).for_each(|key| self.add_key(key.trim()));
            }
        }
    }

    fn add_key(&mut self, key: &str) {
        // A shorter one would be found in all sorts of text.
        let is_path = key.starts_with('/') && Path::new(key).exists();
        if key.len() >= 6 && !key.contains("{{") && !key.starts_with(['$', '-']) && !is_path {
            self.keys.insert(key.to_owned());
        }
    }
}
