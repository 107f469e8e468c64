//! Finds the names and keys that a run may have recorded.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use nix::unistd::{User, getuid};
use regex::Regex;
use reqwest::Url;

use super::Options;
use crate::record::{Host, Record};
use crate::scenario::Plan;

/// The name of a variable, header or flag whose value is a key.
static HOLDS_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(^|[-_])(api[-_]?key|(access|secret)[-_]key|(hf|hub|auth|access|api|github|gh|session)[-_]token|secret|password|passwd|authorization|cookie)$|^(token|key)$")
        .expect("valid")
});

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

    // The run may have been made by another user, or on another host.
    for word in &record.info.command {
        let remote = word.find("ssh://").and_then(|start| Url::parse(&word[start..]).ok());
        remote.iter().for_each(|url| private.add_url(url));
    }
    for recorded in &record.scenarios {
        recorded.scenario.variants.iter().for_each(|plan| private.add_keys_of(plan));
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
        let variables = plan.env.iter().chain(plan.probes().flat_map(|probe| &probe.env));
        let mut pairs: Vec<(&str, &str)> =
            headers.chain(variables).map(|(name, value)| (&**name, &**value)).collect();
        pairs.extend(plan.vars.iter().filter_map(|(name, value)| Some((&**name, value.as_str()?))));
        let serve = plan.serve_command();
        let probes = plan.probes().map(|probe| &probe.argv);
        for argv in plan.setup.iter().chain(probes).chain([&serve]) {
            pairs.extend(argv.iter().filter_map(|word| word.split_once('=')));
            let flags = argv.windows(2).filter(|pair| pair[0].starts_with("--"));
            pairs.extend(flags.map(|pair| (&*pair[0], &*pair[1])));
        }
        for (_, value) in pairs.into_iter().filter(|(name, _)| HOLDS_KEY.is_match(name)) {
            let schemes = ["Bearer ", "bearer ", "Basic ", "Token "];
            self.add_key(
                schemes.iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value),
            );
        }
    }

    fn add_key(&mut self, key: &str) {
        // A shorter one would be found in all sorts of text.
        if key.len() >= 6 && !key.contains("{{") && !key.starts_with("--") {
            self.keys.insert(key.to_owned());
        }
    }
}
