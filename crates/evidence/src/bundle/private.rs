//! Finds the names and keys that a run may have recorded.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::{User, getuid};
use reprolab_core::record::written_keys::Found;
use reprolab_core::record::{FILES_DIR, Host, Record};
use reprolab_core::util::files;
use reqwest::Url;

use super::Options;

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
    private.keys.extend(variable("HF_TOKEN").filter(|token| token.len() >= 6));

    // A run leaves in what is not plainly a key, and a run of an earlier release left in all.
    let mut found = Found::default();
    found.add_command(&record.info.command);

    // The run may have been made by another user, or on another host.
    for word in &record.info.command {
        let remote = word.find("ssh://").and_then(|start| Url::parse(&word[start..]).ok());
        remote.iter().for_each(|url| private.add_url(url));
    }
    for recorded in &record.scenarios {
        let scenario = recorded.runnable().unwrap_or_else(|_| recorded.scenario.clone());
        scenario.variants.iter().for_each(|plan| found.add_plan(plan));
        let folder = recorded.dir.join(FILES_DIR);
        files::list(&folder).iter().flatten().for_each(|name| found.add_code(&folder.join(name)));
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
    private.keys.extend(found.0.into_iter().map(|(_, key)| key));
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
}
