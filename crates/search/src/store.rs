//! What a search has seen, as a log of events. Each is written at once, so a kill loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use reprolab_core::record::{RecordFiles, Secrets};
use reprolab_core::scenario::Expect;
use reprolab_core::scenario::built_in::SURVIVES;
use reprolab_core::scenario::hunt::{Focus, Hunting};
use serde::{Deserialize, Serialize};

use crate::assess::{Failing, ReplayResult};
use crate::case::{Case, CaseRequest, Setup};
use crate::coverage::Coverage;
use crate::impact::Needs;
use crate::lower::Workload;
use crate::reach::ReachedLines;
use crate::signature::Signature;

pub const EVENTS_FILE: &str = "events.jsonl";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A digest of the engines and models. A search goes on only with the same.
    Began(String),
    /// So many cases of a block are done, and the new ones among them gave this.
    Progress {
        block: u64,
        done: u64,
        coverage: Box<Coverage>,
    },
    /// A failure that no finding explains yet.
    Seen(Box<Sighting>),
    /// One that a finding explains.
    SeenAgain(Box<Sighting>),
    /// The sighting with this id was a finding's, or no fault.
    Explained(String),
    /// It did not come again.
    NotRepeated(String),
    Found(Box<Finding>),
    Replayed(Replayed),
    Reached(ReachedLines),
    /// The evidence of the sighting or finding with this id.
    Record {
        id: String,
        setups: Vec<(Setup, Workload, RecordFiles)>,
    },
}

/// A failure as it first came.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sighting {
    pub id: String,
    #[serde(flatten)]
    pub failing: Failing,
    /// What a comparison's other engine did with the very same case.
    pub other_side: Option<ReplayResult>,
    /// How many requests its server had had.
    pub age: usize,
    /// Whether it came with the user's own model and flags.
    pub with_own_setup: bool,
    pub was_retried: bool,
}

/// A failure that a run of its scenario shows.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Finding {
    pub id: String,
    pub signature: Signature,
    pub title: String,
    #[serde(flatten)]
    pub failing: Failing,
    pub workload: Workload,
    pub expect: Expect,
    /// In a comparison. None there if the other engine neither passed nor failed.
    pub other_side: Option<ReplayResult>,
    /// Only one side failed, but only with the very text that its model wrote.
    pub may_be_chance: bool,
    /// For a comparison's new finding. None if the user's setup could not be asked.
    pub with_own_setup: Option<bool>,
    /// False if time ran out while it was being minimised.
    pub is_minimal: bool,
    /// False if it ended a server that the search can't start again.
    pub is_confirmed: bool,
    /// The chat templates under which it came.
    #[serde(default)]
    pub templates: BTreeSet<String>,
    #[serde(default)]
    pub architectures: BTreeSet<String>,
    /// For a generated model: whether real ones have what it needs.
    #[serde(default)]
    pub real_models: Option<String>,
    #[serde(default)]
    pub needs: Needs,
    /// The engine's own, from the run that confirmed it.
    #[serde(default)]
    pub error_lines: Vec<String>,
}

/// What came of a known finding's own case.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Replayed {
    pub known: Signature,
    pub result: Option<ReplayResult>,
    /// Its signature on this engine, which may word its messages differently.
    pub now: Option<Signature>,
}

/// All events, added up.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct State {
    pub began_with: Option<String>,
    /// By block: how many of its cases are done.
    pub done: BTreeMap<u64, u64>,
    pub coverage: Coverage,
    /// None covers another of its side.
    pub findings: Vec<Finding>,
    /// Those that nothing has explained.
    pub sightings: Vec<Sighting>,
    pub replayed: Vec<Replayed>,
    #[serde(default)]
    pub lines: ReachedLines,
}

impl Sighting {
    /// Of a failure that came with nothing before it, and with no other engine beside it.
    pub(crate) fn of(failing: Failing) -> Self {
        Self {
            id: String::new(),
            failing,
            other_side: None,
            age: 0,
            with_own_setup: false,
            was_retried: false,
        }
    }
}

impl Finding {
    pub fn engine(&self) -> usize {
        self.failing.case.subject().engine
    }

    pub fn is_shared(&self) -> bool {
        self.other_side.is_some_and(ReplayResult::is_failure)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        let side = |it: &Self| (it.engine(), it.is_shared(), it.other_side.is_some());
        side(self) == side(other)
            && self.signature.covers(&other.signature)
            && self.with_own_setup >= other.with_own_setup
            && self.may_be_chance <= other.may_be_chance
    }

    fn take_models_of(&mut self, other: &mut Self) {
        self.templates.append(&mut other.templates);
        self.architectures.append(&mut other.architectures);
    }

    /// Whether a sighting is this fault again.
    fn explains(&self, sighting: &Sighting, signatures: &[Signature]) -> bool {
        let is_same_engine = self.engine() == sighting.failing.case.subject().engine;
        let is_same_side = match sighting.other_side {
            // A fault that both engines have never explains a case that only one of them fails.
            Some(ReplayResult::Passes) => {
                is_same_engine
                    && self.other_side == Some(ReplayResult::Passes)
                    && !(sighting.with_own_setup && self.with_own_setup == Some(false))
            }
            Some(result) if result.is_failure() => true,
            _ => is_same_engine,
        };
        // A fault of wear explains nothing that comes early in an engine's life.
        let case = &self.failing.case;
        let is_old_enough = case.is_short() || sighting.age * 2 >= case.requests().count();
        let is_covered = signatures.iter().any(|it| self.signature.covers(it));
        is_same_side && is_old_enough && (is_covered || self.has_frames_of(&sighting.failing))
    }

    /// Whether a crash lacks only this one's logged cause. Another thread can break that line up.
    fn has_frames_of(&self, other: &Failing) -> bool {
        let stacks = [&self.failing, other].map(|it| it.seen.failure.stack.as_ref());
        let [Some(own), Some(theirs)] = stacks else { return false };
        let frames = theirs.top(usize::MAX);
        [&self.failing, other].iter().all(|it| it.seen.check == SURVIVES)
            && theirs.cause.is_none()
            && !frames.is_empty()
            && own.top(usize::MAX) == frames
    }
}

impl State {
    /// From the logs of each attempt and each host, in that order.
    pub fn read<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let mut state = Self::default();
        for folder in folders {
            each_event(folder, |event| {
                state.apply(event);
                Ok(())
            })?;
        }
        Ok(state)
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Began(digest) => self.began_with = Some(digest),
            Event::Progress { block, done, coverage } => {
                let known = self.done.entry(block).or_default();
                *known = done.max(*known);
                self.coverage.add(*coverage);
            }
            Event::Seen(sighting) => self.sightings.push(*sighting),
            Event::Explained(id) => {
                let explained = Vec::from_iter(self.sightings.extract_if(.., |it| it.id == id));
                explained.iter().for_each(|it| self.note_model(it));
            }
            Event::SeenAgain(sighting) => self.note_model(&sighting),
            Event::NotRepeated(id) => self
                .sightings
                .iter_mut()
                .filter(|it| it.id == id)
                .for_each(|it| it.was_retried = true),
            Event::Found(mut found) => {
                match self.findings.iter_mut().find(|it| it.covers(&found)) {
                    Some(wider) => wider.take_models_of(&mut found),
                    None => {
                        let narrower =
                            Vec::from_iter(self.findings.extract_if(.., |it| found.covers(it)));
                        narrower.into_iter().for_each(|mut it| found.take_models_of(&mut it));
                        self.findings.push(*found);
                    }
                }
            }
            Event::Replayed(replayed) => self.replayed.push(replayed),
            Event::Reached(lines) => self.lines.add(lines),
            Event::Record { .. } => {}
        }
    }

    /// Only a failure that one finding alone explains adds its template or architecture to that finding.
    fn note_model(&mut self, sighting: &Sighting) {
        let setup = sighting.failing.case.subject();
        if setup.template().or(setup.architecture()).is_none() {
            return;
        }
        let signatures = Signature::before_minimising(&sighting.failing);
        let all = self.findings.iter_mut().filter(|it| it.explains(sighting, &signatures));
        if let [only] = &mut Vec::from_iter(all)[..] {
            only.templates.extend(setup.template().map(String::from));
            only.architectures.extend(setup.architecture().map(String::from));
        }
    }

    pub fn explains(&self, sighting: &Sighting) -> bool {
        let signatures = Signature::before_minimising(&sighting.failing);
        let is_one_sided = sighting.other_side == Some(ReplayResult::Passes);
        let counts = |it: &Finding| !(is_one_sided && self.is_shared_by_chance(it));
        self.findings.iter().any(|it| it.explains(sighting, &signatures) && counts(it))
    }

    /// Whether it is a fault of both engines, which only one of them happened to run into.
    pub fn is_shared_by_chance(&self, finding: &Finding) -> bool {
        let mut shared = self.findings.iter().filter(|it| it.is_shared());
        finding.may_be_chance && shared.any(|it| it.signature.covers(&finding.signature))
    }

    /// Failures that did not come again, or that there was no time for.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &Sighting> {
        self.sightings.iter().filter(|it| !self.explains(it))
    }

    /// Takes out of a burst the requests with a key that a finding needs, so that it hides no other.
    /// Without `avoids_all`, that is done only for crashes.
    pub(crate) fn avoid_findings(&self, burst: &mut Case, lab: &Hunting, avoids_all: bool) {
        const MOST_KEYS: usize = 3;
        // An engine makes a grammar of each of these, so one stands for all.
        let constraining = lab.force_text.keys().map(String::as_str).chain(["response_format"]);
        let constraining = Vec::from_iter(constraining);
        for Failing { case, seen } in self.findings.iter().map(|it| &it.failing) {
            let is_needed = |key: &&str| match &seen.neighbour_keys[..] {
                [] => *key != "stream",
                own => own.iter().any(|it| it == key),
            };
            let keys = BTreeSet::from_iter(
                case.requests().flat_map(CaseRequest::options).filter(is_needed),
            );
            if let Some(key) = keys.first().filter(|_| keys.len() <= MOST_KEYS)
                && case.focus() == Focus::Load
                && (avoids_all || seen.request.is_none())
            {
                let avoided = if constraining.contains(key) { &constraining[..] } else { &[*key] };
                for step in &mut burst.steps {
                    step.retain(|it| !it.options().any(|own| avoided.contains(&own)));
                }
            }
        }
        burst.steps.retain(|step| !step.is_empty());
    }

    /// Whether an extreme value in the same place is a finding already. Each costs a start or a wait.
    pub(crate) fn has_extreme_like(&self, case: &Case) -> bool {
        let place = |it: &Case| it.requests().find_map(|it| Some(it.extreme.as_ref()?.place()));
        let known = self
            .findings
            .iter()
            .map(|it| &it.failing)
            .chain(self.sightings.iter().map(|it| &it.failing));
        known.into_iter().any(|it| place(&it.case).is_some_and(|own| Some(own) == place(case)))
    }

    /// Whether a request of the case has all the options of one that killed an engine by itself.
    pub(crate) fn may_crash_again(&self, case: &Case) -> bool {
        let all = self.findings.iter().map(|it| &it.failing);
        let crashes = all.filter(|it| it.seen.check == SURVIVES && it.case.requests().count() == 1);
        crashes.flat_map(|it| it.case.requests()).any(|deadly| {
            let options: Vec<_> = deadly.options().collect();
            !options.is_empty()
                && case.requests().any(|it| options.iter().all(|key| it.body.contains_key(*key)))
        })
    }
}

/// A last line without its end was being written when the search was killed, and is left out.
pub fn each_event(folder: &Path, mut visit: impl FnMut(Event) -> Result<()>) -> Result<()> {
    let path = folder.join(EVENTS_FILE);
    let mut file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => BufReader::new(file.with_context(|| format!("can't read {}", path.display()))?),
    };
    let (mut line, mut number) = (Vec::new(), 0);
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        number += 1;
        let event = serde_json::from_slice(&line);
        visit(event.with_context(|| format!("line {number} of {} is damaged", path.display()))?)?;
        line.clear();
    }
    Ok(())
}

pub struct Store {
    pub state: State,
    file: File,
    secrets: Secrets,
}

impl Store {
    /// `earlier` is what earlier attempts at the same search have stored.
    pub fn create(folder: &Path, earlier: State, secrets: &Secrets) -> Result<Self> {
        let file = File::create(folder.join(EVENTS_FILE))?;
        Ok(Self { state: earlier, file, secrets: secrets.clone() })
    }

    pub fn write(&mut self, event: Event) -> Result<()> {
        let mut line = self.secrets.to_json(&event)?;
        line.push(b'\n');
        self.file.write_all(&line).context("can't store what the search found")?;
        self.state.apply(event);
        Ok(())
    }
}
