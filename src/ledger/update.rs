//! What one hunt changes in the ledger.

use reprolab_search::{Failing, Signature};

use super::{Bug, Ledger, Sighting, State};
use crate::search::ReportedFinding;

pub struct Outcome<'a> {
    pub engine: String,
    pub setup: String,
    pub sighting: Sighting,
    /// Each with its own case.
    pub findings: Vec<(&'a ReportedFinding, &'a Failing)>,
    /// Those whose own case was tried, and passed.
    pub passed: Vec<Signature>,
    /// Each that was tried and failed, with the signature that it has now.
    pub renamed: Vec<(Signature, Signature)>,
}

impl Ledger {
    pub fn add(&mut self, outcome: &Outcome) {
        let mut seen = Vec::new();
        for (finding, failing) in &outcome.findings {
            let signatures = finding.with_others().map(|it| Signature::from(it.signature.clone()));
            let signatures = Vec::from_iter(signatures);
            let is_same = |bug: &Bug| {
                let renamed = outcome.renamed.iter().filter(|it| bug.signatures.contains(&it.0));
                let mut names = bug.signatures.iter().chain(renamed.map(|it| &it.1));
                bug.engine == outcome.engine
                    && (names
                        .any(|own| signatures.iter().any(|it| own.covers(it) || it.covers(own)))
                        || (bug.cause.is_some() && bug.cause == finding.cause))
            };
            let mut now = self.bug_of(finding, failing, signatures.clone(), outcome);
            match self.bugs.iter().position(is_same) {
                Some(at) if seen.contains(&at) => self.bugs[at].add_signatures(now.signatures),
                Some(at) => {
                    let earlier = self.bugs[at].clone();
                    let is_back = earlier.state() == State::Fixed;
                    (now.id, now.first, now.history) = (earlier.id, earlier.first, earlier.history);
                    now.history.extend(is_back.then(|| (State::Back, outcome.sighting.clone())));
                    now.add_signatures(earlier.signatures);
                    self.bugs[at] = now;
                    seen.push(at);
                }
                None => {
                    seen.push(self.bugs.len());
                    self.bugs.push(now);
                }
            }
        }
        for (at, bug) in self.bugs.iter_mut().enumerate() {
            let has_passed = bug.signatures.first().is_some_and(|it| outcome.passed.contains(it));
            if has_passed
                && !seen.contains(&at)
                && bug.setup == outcome.setup
                && bug.state() != State::Fixed
                && outcome.sighting.may_fix(&bug.last)
            {
                bug.history.push((State::Fixed, outcome.sighting.clone()));
            }
        }
    }

    fn bug_of(
        &self,
        finding: &ReportedFinding,
        failing: &Failing,
        signatures: Vec<Signature>,
        outcome: &Outcome,
    ) -> Bug {
        // Two engines may have the same symptom.
        let ids = (2..).map(|number| format!("{}-{number}", finding.id));
        let mut ids = [finding.id.clone()].into_iter().chain(ids);
        Bug {
            id: ids.find(|id| self.bugs.iter().all(|it| it.id != *id)).unwrap_or_default(),
            engine: outcome.engine.clone(),
            title: finding.marked_title(),
            severity: finding.severity,
            affects: finding.affects.clone(),
            cause: finding.cause.clone(),
            link: finding.link.clone(),
            signatures,
            first: outcome.sighting.clone(),
            last: outcome.sighting.clone(),
            history: vec![(State::New, outcome.sighting.clone())],
            scenario: self.stored_path(&finding.scenario),
            setup: outcome.setup.clone(),
            failing: failing.clone(),
        }
    }
}

impl Bug {
    fn add_signatures(&mut self, more: Vec<Signature>) {
        for signature in more {
            if !self.signatures.contains(&signature) {
                self.signatures.push(signature);
            }
        }
    }
}

impl Sighting {
    /// A pass on the very build that failed shows only that the bug is rare, and one on an older
    /// release that it came later.
    fn may_fix(&self, failed: &Self) -> bool {
        let split = |build: &str| {
            let numbers =
                build.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
            (build.replace(|it: char| it.is_ascii_digit(), ""), Vec::<u64>::from_iter(numbers))
        };
        let (ours, theirs) = (split(&self.build), split(&failed.build));
        let is_same = self.digest.is_some() && self.digest == failed.digest;
        let is_older = ours.0 == theirs.0 && ours.1 < theirs.1;
        !is_same && !is_older
    }
}
