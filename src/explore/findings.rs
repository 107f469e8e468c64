//! What a hunt has found so far. It goes to a file as it comes, so that an interrupt loses nothing.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use reprolab_core::record::{Secrets, Stack};
use reprolab_core::scenario::built_in::SURVIVES;
use serde::{Deserialize, Serialize};

use super::case::Case;
use super::confirm::Found;
use super::coverage::Coverage;
use super::signature::Signature;

const FILE: &str = "hunt.jsonl";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Found(Box<Found>),
    Retried(Signature, Fate),
    /// Each replaces the one before.
    Coverage(Box<Coverage>),
}

/// What came of trying another hunt's finding on this engine.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Passes,
    /// The engine lacks its flags, model or route, or its check could not decide.
    CannotBeAsked,
    FailsOtherwise,
    Fails,
}

#[derive(Default)]
pub struct Outcome {
    /// None covers another.
    pub found: Vec<Found>,
    pub retried: Vec<(Signature, Fate)>,
    pub coverage: Coverage,
}

impl Outcome {
    /// From the folder of the variant that hunted.
    pub fn read(dir: &Path) -> Self {
        let (mut outcome, bytes) =
            (Self::default(), std::fs::read(dir.join(FILE)).unwrap_or_default());
        for line in bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice) {
            outcome.add(line);
        }
        outcome
    }

    /// Adds what another host found in the same hunt.
    pub fn join(&mut self, other: Self) {
        other.found.into_iter().for_each(|found| self.add(Line::Found(Box::new(found))));
        self.retried.extend(other.retried);
        self.coverage.add(other.coverage);
    }

    fn add(&mut self, line: Line) {
        match line {
            Line::Found(found)
                if self.found.iter().any(|it| it.signature.covers(&found.signature)) => {}
            Line::Found(found) => {
                self.found.retain(|it| !found.signature.covers(&it.signature));
                self.found.push(*found);
            }
            Line::Retried(signature, fate) => self.retried.push((signature, fate)),
            Line::Coverage(coverage) => self.coverage = *coverage,
        }
    }
}

pub struct Findings {
    pub outcome: Outcome,
    file: File,
    secrets: Secrets,
    /// By symptom: how often it has come unexplained, and how many looks in a row gave nothing new.
    looks: HashMap<String, (u64, u32)>,
    /// The symptoms that a job is looking into.
    pub in_hand: HashSet<String>,
}

impl Findings {
    pub fn create(dir: &Path, secrets: &Secrets) -> Result<Self> {
        let file = File::create(dir.join(FILE))?;
        Ok(Self {
            outcome: Outcome::default(),
            file,
            secrets: secrets.clone(),
            looks: HashMap::new(),
            in_hand: HashSet::new(),
        })
    }

    fn write(&mut self, line: Line) -> Result<()> {
        let text = self.secrets.scrub_text(&serde_json::to_string(&line)?);
        self.file.write_all((text + "\n").as_bytes())?;
        self.outcome.add(line);
        Ok(())
    }

    pub fn add(&mut self, found: Found) -> Result<()> {
        self.write(Line::Found(Box::new(found)))
    }

    pub fn add_retried(&mut self, signature: Signature, fate: Fate) -> Result<()> {
        self.write(Line::Retried(signature, fate))
    }

    pub fn save_coverage(&mut self) -> Result<()> {
        self.write(Line::Coverage(Box::new(self.outcome.coverage.clone())))
    }

    pub fn explains(&self, signature: &Signature) -> bool {
        self.outcome.found.iter().any(|found| found.signature.covers(signature))
    }

    /// Whether a crash lacks only the logged cause of one that was found. Another thread's output
    /// can break that line up.
    pub fn has_crash_at(&self, stack: &Stack) -> bool {
        let frames = stack.top(usize::MAX);
        let mut found = self.outcome.found.iter().filter(|it| it.check == SURVIVES);
        stack.cause.is_none()
            && !frames.is_empty()
            && found
                .any(|it| it.failure.stack.as_ref().is_some_and(|it| it.top(usize::MAX) == frames))
    }

    /// Whether a request of the case has all the options of one that killed an engine by itself.
    pub fn may_crash_again(&self, case: &Case) -> bool {
        let is_basic = |key: &&String| {
            ["messages", "prompt", "max_tokens", "temperature"].contains(&key.as_str())
        };
        let crashes = self
            .outcome
            .found
            .iter()
            .filter(|it| it.check == SURVIVES && it.case.asks().count() == 1);
        crashes.flat_map(|found| found.case.asks()).any(|deadly| {
            let options: Vec<_> = deadly.body.keys().filter(|key| !is_basic(key)).collect();
            !options.is_empty()
                && case.asks().any(|ask| options.iter().all(|key| ask.body.contains_key(*key)))
        })
    }

    /// A symptom that keeps giving nothing new is looked into more and more rarely.
    pub fn is_worth_a_look(&mut self, symptom: &str) -> bool {
        let (times, fruitless) = self.looks.entry(symptom.into()).or_default();
        *times += 1;
        times.is_multiple_of(1 << (*fruitless / 3).min(6))
    }

    pub fn note_look(&mut self, symptom: &str, gave_news: bool) {
        self.in_hand.remove(symptom);
        let (_, fruitless) = self.looks.entry(symptom.into()).or_default();
        *fruitless = if gave_news { 0 } else { *fruitless + 1 };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stack(cause: Option<&str>, functions: &[&str]) -> Stack {
        let frames =
            Vec::from_iter(functions.iter().map(|it| json!({"function": it, "place": ""})));
        serde_json::from_value(
            json!({"cause": cause, "threads": [{"title": "", "frames": frames}]}),
        )
        .unwrap()
    }

    #[test]
    fn a_crash_without_its_logged_cause_is_known_by_all_its_frames() {
        let folder = tempfile::tempdir().unwrap();
        let mut findings = Findings::create(folder.path(), &Secrets::default()).unwrap();
        let found = json!({
            "signature": "crash: full", "check": SURVIVES, "title": "", "args": [],
            "failure": {"evidence": "", "place": "", "stack": stack(Some("full"), &["add", "main"])},
            "setup": {"flags": []}, "case": {"steps": []}, "scenario": null, "expect": null,
        });
        findings.add(serde_json::from_value(found).unwrap()).unwrap();
        assert!(findings.has_crash_at(&stack(None, &["add", "main"])));
        assert!(!findings.has_crash_at(&stack(None, &["add", "load", "main"])));
        assert!(!findings.has_crash_at(&stack(Some("empty"), &["add", "main"])));
        assert!(!findings.has_crash_at(&stack(None, &[])));
    }
}
