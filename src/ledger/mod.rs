//! Every bug that the hunts of one store have found, and what became of it.

pub mod accepted;
mod hunts;
#[cfg(test)]
mod tests;
mod update;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use reprolab_core::error::InputError;
use reprolab_core::record::Secrets;
use reprolab_core::util::formats::Format;
use reprolab_core::util::locks::open_lock;
use reprolab_core::util::text::suggest;
use reprolab_search::known::Known;
use reprolab_search::{Cell, Failing, Severity, Signature};
use serde::{Deserialize, Serialize};

pub use self::hunts::PastHunt;
pub use self::update::Outcome;

const FORMAT: Format = Format { name: "ledger", current: 1 };
const FILE: &str = "ledger.json";
const LOCK_FILE: &str = ".ledger.lock";

#[derive(Default, Deserialize, Serialize)]
pub struct Ledger {
    pub bugs: Vec<Bug>,
    /// The oldest first. Those whose folders were pruned stay listed.
    pub hunts: Vec<PastHunt>,
    /// By lab, and then by architecture: the worst that its last hunt saw.
    pub architectures: BTreeMap<String, BTreeMap<String, Cell>>,
    #[serde(skip)]
    store: PathBuf,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Bug {
    /// That of its first finding.
    pub id: String,
    /// The API of the engine that has it.
    pub engine: String,
    pub title: String,
    pub severity: Severity,
    pub affects: String,
    pub cause: Option<String>,
    pub link: Option<String>,
    /// All that it has had. The first is that of `failing`.
    pub signatures: Vec<Signature>,
    pub first: Sighting,
    pub last: Sighting,
    /// When it was found, fixed and back again, the oldest first.
    pub history: Vec<(State, Sighting)>,
    /// Relative to the store, if it lies inside.
    scenario: PathBuf,
    /// A digest of the lab, the model and the arguments that `failing` ran with.
    setup: String,
    failing: Failing,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sighting {
    pub build: String,
    pub digest: Option<String>,
    pub at: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Back,
    New,
    Accepted,
    Fixed,
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::Back { out.write_str("back again") } else { self.serialize(out) }
    }
}

/// A bug as it is shown. The field names are those of `--json`.
#[derive(Serialize)]
pub struct Row {
    pub id: String,
    pub state: State,
    pub severity: Severity,
    pub title: String,
    pub affects: String,
    pub signatures: Vec<Signature>,
    pub first: Sighting,
    pub last: Sighting,
    pub history: Vec<Change>,
    pub reason: Option<String>,
    pub link: Option<String>,
    pub scenario: PathBuf,
}

#[derive(Serialize)]
pub struct Change {
    pub state: State,
    #[serde(flatten)]
    pub sighting: Sighting,
}

impl Bug {
    /// Whether it is accepted is not the ledger's to say, since that file is shared and this is not.
    fn state(&self) -> State {
        self.history.last().map_or(State::New, |it| it.0)
    }

    fn accepted_by<'a>(&self, known: &'a [Known]) -> Option<&'a Known> {
        known.iter().filter(|it| it.reason.is_some()).find(|it| {
            self.signatures.first().is_some_and(|own| it.signature.covers(own))
                || it.has_cause(self.cause.as_deref(), self.severity)
        })
    }
}

impl Ledger {
    /// Empty if the store has none.
    pub fn read(store: &Path) -> Result<Self, InputError> {
        let (path, store) = (store.join(FILE), store.to_owned());
        if !path.exists() {
            return Ok(Self { store, ..Self::default() });
        }
        let damaged = |error| {
            InputError::new(format!("{} is damaged: {error}", path.display()))
                .hint("move it aside, and the next hunt begins a new one")
        };
        Ok(Self { store, ..serde_json::from_value(FORMAT.read(&path)?.1).map_err(damaged)? })
    }

    /// Hunts that share a store take turns here.
    pub fn change(store: &Path, change: impl FnOnce(&mut Self)) -> Result<Self> {
        let unwritable = || format!("can't write the ledger in {}", store.display());
        let lock = open_lock(&store.join(LOCK_FILE)).with_context(unwritable)?;
        // A file system without locks is no reason to lose a hunt's results.
        lock.lock().ok();
        let mut ledger = Self::read(store)?;
        change(&mut ledger);
        let scrubbed = Secrets::known().scrubbed(&ledger)?;
        FORMAT.write(&store.join(FILE), &scrubbed).with_context(unwritable)?;
        Ok(ledger)
    }

    /// By its own id, or that of its latest finding.
    pub fn find(&self, id: &str) -> Result<&Bug, InputError> {
        let is_latest = |it: &&Bug| it.scenario.file_stem().is_some_and(|it| it == id);
        let found = self.bugs.iter().find(|it| it.id == id).or(self.bugs.iter().find(is_latest));
        found.ok_or_else(|| {
            InputError::new(format!("the ledger in {} has no `{id}`", self.store.display()))
                .hint(suggest(id, self.bugs.iter().map(|it| &it.id)))
        })
    }

    pub fn scenario_of(&self, bug: &Bug) -> PathBuf {
        self.store.join(&bug.scenario)
    }

    /// Those that need a decision come first, and among them the worst.
    pub fn rows(&self, known: &[Known]) -> Vec<Row> {
        let row = |bug: &Bug| {
            let accepted = bug.accepted_by(known);
            let change = |(state, sighting)| Change { state, sighting };
            Row {
                id: bug.id.clone(),
                state: match bug.state() {
                    State::New | State::Back if accepted.is_some() => State::Accepted,
                    state => state,
                },
                severity: bug.severity,
                title: bug.title.clone(),
                affects: bug.affects.clone(),
                signatures: bug.signatures.clone(),
                first: bug.first.clone(),
                last: bug.last.clone(),
                history: bug.history.iter().cloned().map(change).collect(),
                reason: accepted.and_then(|it| it.reason.clone()),
                link: accepted.and_then(|it| it.link.clone()).or(bug.link.clone()),
                scenario: self.scenario_of(bug),
            }
        };
        let mut rows = Vec::from_iter(self.bugs.iter().map(row));
        rows.sort_by_key(|it| (it.state.max(State::New), it.severity));
        rows
    }

    /// The cases of the bugs that came with this setup. The fixed ones are last.
    pub fn cases(&self, setup: &str) -> Vec<Known> {
        let mut bugs = Vec::from_iter(self.bugs.iter().filter(|it| it.setup == setup));
        // A short budget then gets through all of them over some hunts.
        bugs.sort_by_key(|it| (it.state() == State::Fixed, it.last.at, it.severity));
        let case =
            |it: &Bug| Some(Known::of_case(it.signatures.first()?.clone(), it.failing.clone()));
        bugs.into_iter().filter_map(case).collect()
    }

    /// A store can then be moved, or restored from a cache in another place.
    fn stored_path(&self, path: &Path) -> PathBuf {
        let [path, store] = [path, &self.store].map(|it| it.canonicalize().unwrap_or(it.into()));
        path.strip_prefix(store).unwrap_or(&path).to_owned()
    }
}
