//! What an engine says of itself: its flags, the keys of its requests, and its routes.

mod help;
mod keys;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use reprolab_core::scenario::Argv;
use reprolab_core::scenario::device::Pattern;
use reprolab_core::scenario::hunt::Learning;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::help::Flag;
pub use self::keys::Key;
use crate::case::CaseRequest;

/// The word that stands in a lab's flags for each value that the flag before it takes.
pub const ANY: &str = "$ANY";

#[derive(Clone, Debug, Default)]
pub struct Surface {
    /// Those that may be tried.
    pub flags: Vec<Flag>,
    pub keys: Vec<Key>,
    /// The smallest request to each route that the lab doesn't list.
    pub requests: Vec<CaseRequest>,
    /// By name: why it may not be tried.
    pub left_out: BTreeMap<String, String>,
    all_flags: Vec<Flag>,
}

/// How much of it a search tried. The field names are those of `--json`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct SurfaceUse {
    /// Flags, keys and routes.
    pub tried: BTreeSet<String>,
    /// The others, each with the reason.
    pub never_tried: BTreeMap<String, String>,
}

impl SurfaceUse {
    pub fn add(&mut self, other: Self) {
        self.tried.extend(other.tried);
        self.never_tried.extend(other.never_tried);
        self.never_tried.retain(|name, _| !self.tried.contains(name));
    }
}

impl Surface {
    pub fn add_help(&mut self, text: &str, lab: &Learning, is_sandboxed: bool) {
        self.all_flags = help::parse(text);
        for flag in &self.all_flags {
            let why = match () {
                () if Pattern::finds(&lab.never, &flag.text) => "the lab rules it out",
                () if flag.settings.is_empty() => "its help names no value",
                () if !is_sandboxed && !Pattern::finds(&lab.harmless, &flag.text) => {
                    "its effect on the host is unknown, so it needs --runtime docker"
                }
                () => {
                    self.flags.push(flag.clone());
                    continue;
                }
            };
            self.left_out.insert(flag.name.clone(), why.into());
        }
    }

    pub fn add_defaults(&mut self, defaults: &Value, lab: &Learning) {
        let all = defaults.as_object().into_iter().flatten();
        self.add_keys(all.map(|(name, it)| Key::with_default(name, it)).collect(), lab);
    }

    pub fn add_openapi(&mut self, document: &Value, known_routes: &[&str], lab: &Learning) {
        self.add_keys(keys::of_chat(document), lab);
        for (path, body) in keys::smallest_requests(document) {
            let why = match body {
                _ if known_routes.contains(&&*path) => continue,
                _ if Pattern::finds(&lab.never, &path) => "the lab rules it out",
                None => "no request to it could be made up",
                Some(body) => {
                    self.requests.push(CaseRequest::new(&path, body));
                    continue;
                }
            };
            self.left_out.insert(path, why.into());
        }
    }

    fn add_keys(&mut self, all: Vec<Key>, lab: &Learning) {
        for key in all.into_iter().filter(|it| !keys::OF_GENERATORS.contains(&&*it.name)) {
            match () {
                () if Pattern::finds(&lab.never, &key.name) => {
                    self.left_out.insert(key.name, "the lab rules it out".into())
                }
                () if key.values.is_empty() => {
                    self.left_out.insert(key.name, "its values are unknown".into())
                }
                () => {
                    self.keys.push(key);
                    None
                }
            };
        }
    }

    /// Before any case.
    pub fn untried(&self) -> SurfaceUse {
        let flags = self.flags.iter().map(|it| &it.name);
        let names = flags
            .chain(self.keys.iter().map(|it| &it.name))
            .chain(self.requests.iter().map(|it| &it.path));
        let unreached = names.map(|name| (name.clone(), "the hunt ended first".into()));
        SurfaceUse {
            never_tried: unreached.chain(self.left_out.clone()).collect(),
            ..SurfaceUse::default()
        }
    }

    /// The name under which a flag is counted, however it is spelt.
    pub fn name_of(&self, word: &str) -> Option<&String> {
        Some(&self.all_flags.iter().find(|it| it.spellings.iter().any(|own| own == word))?.name)
    }

    /// The flags lie in a square, and each engine gets those on one line of it. Any two lie on some
    /// line, so after a few more engines than there are flags, every pair has been tried.
    pub fn flags_for(&self, seed: u64, number: u64, taken: &[String]) -> Vec<Argv> {
        let is_prime = |it: &usize| (2..*it).all(|by| !it.is_multiple_of(by));
        let side = (2..).filter(is_prime).find(|it| it * it >= self.flags.len()).unwrap_or(2);
        let (pass, line) =
            (number / (side * (side + 1)) as u64, number as usize % (side * (side + 1)));
        let (slope, offset) = (line / side, line % side);
        let mut all = Vec::from_iter(&self.flags);
        Rng::with_seed(seed.wrapping_add(pass)).shuffle(&mut all);
        let on_line = (0..side).map(|x| {
            if slope == side { offset * side + x } else { x * side + (slope * x + offset) % side }
        });
        let mut rng = Rng::with_seed(seed.rotate_left(7) ^ number).fork();
        on_line
            .filter_map(|at| all.get(at))
            .filter(|it| it.is_absent_from(taken))
            .filter_map(|it| rng.choice(&it.settings).cloned())
            .collect()
    }

    /// Each flag that takes a number, with none and then with less than none.
    pub fn extreme_flags(&self, seed: u64, taken: &[String]) -> Vec<Argv> {
        let mut all = Vec::from_iter(
            self.flags.iter().filter(|it| it.is_absent_from(taken) && it.is_numeric()),
        );
        Rng::with_seed(seed).shuffle(&mut all);
        let with =
            |value: &'static str| all.iter().map(move |it| vec![it.name.clone(), value.into()]);
        ["0", "-2"].into_iter().flat_map(with).collect()
    }

    /// One for each value that `$ANY` stands for in the flag. With no such word, just the flag.
    pub fn expand(&self, flag: &Argv) -> Vec<Argv> {
        let Some(at) = flag.iter().position(|it| it == ANY).filter(|at| *at > 0) else {
            return vec![flag.clone()];
        };
        let known = self.all_flags.iter().filter(|it| it.spellings.contains(&flag[at - 1]));
        let values = known.flat_map(|it| &it.settings).filter_map(|it| it.get(1));
        values
            .map(|value| [&flag[..at], std::slice::from_ref(value), &flag[at + 1..]].concat())
            .collect()
    }

    /// The key of a request that does what this flag does, if the engine has one of its name.
    pub fn key_for(&self, flag: &Argv) -> Option<(String, Value)> {
        let name = self.name_of(flag.first()?)?.trim_start_matches('-').replace('-', "_");
        let value = match &flag[1..] {
            [] => Value::from(!flag[0].starts_with("--no-")),
            [value] => serde_json::from_str(value).unwrap_or(value.clone().into()),
            _ => return None,
        };
        self.keys.iter().any(|it| it.name == name).then_some((name, value))
    }
}

#[cfg(test)]
mod tests;
