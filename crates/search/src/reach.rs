//! The lines of the engine that cases have reached, and what that says about the next cases.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use fastrand::Rng;
use reprolab_core::lines::SourceLines;
use reprolab_core::scenario::hunt::{Code, Focus};
use serde::{Deserialize, Serialize};

use crate::case::{Case, Setup};

const MOST_EXAMPLES: usize = 6;

/// What a block's generator is to favour.
#[derive(Clone, Default)]
pub struct Aim {
    /// They have reached a changed line. Each has the name of its kind.
    pub cases: Vec<(&'static str, Case)>,
    /// The changed lines, with their neighbours and their files' paths.
    words: Rc<BTreeSet<String>>,
}

impl Aim {
    /// Whether the change has the name of this flag, key or architecture in it.
    pub fn names(&self, name: &str) -> bool {
        self.words.contains(&name.trim_start_matches('-').replace(['-', '.'], "_").to_lowercase())
    }
}

/// A case, or with none a start, that reached a changed line.
#[derive(Clone)]
pub struct Example {
    pub focus: Focus,
    pub setups: Vec<Setup>,
    pub case: Option<(&'static str, Case)>,
}

#[derive(Default)]
pub struct Reach {
    source: Option<SourceLines>,
    words: Rc<BTreeSet<String>>,
    reached: BTreeSet<u32>,
    /// By changed line: how many engines have reached it, and the last few cases that did.
    examples: HashMap<u32, (u32, Vec<Example>)>,
}

/// What is stored: by file, the lines that have code and those that ran.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ReachedLines {
    pub files: BTreeMap<String, FileLines>,
    /// Some may have no line with code in this build.
    pub changed_files: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct FileLines {
    pub total: usize,
    pub reached: BTreeSet<u32>,
    pub changed: BTreeSet<u32>,
}

/// The field names are those of `--json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LineCount {
    pub total: usize,
    pub reached: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChangedLines {
    #[serde(flatten)]
    pub count: LineCount,
    /// As `FILE:LINE`, or just a file that has no changed line with code in this build.
    pub not_reached: Vec<String>,
}

impl ReachedLines {
    pub(crate) fn add(&mut self, other: Self) {
        self.changed_files.extend(other.changed_files);
        for (name, mut more) in other.files {
            let known = self.files.entry(name).or_default();
            more.reached.append(&mut known.reached);
            *known = more;
        }
    }

    pub fn by_file(&self) -> BTreeMap<String, LineCount> {
        let count = |it: &FileLines| LineCount { total: it.total, reached: it.reached.len() };
        self.files.iter().map(|(name, it)| (name.clone(), count(it))).collect()
    }

    /// None if no file that counts was changed.
    pub fn changed(&self) -> Option<ChangedLines> {
        let mut all = ChangedLines { count: LineCount::default(), not_reached: Vec::new() };
        for name in &self.changed_files {
            let FileLines { reached, changed, .. } =
                self.files.get(name).cloned().unwrap_or_default();
            all.count.total += changed.len();
            all.count.reached += changed.intersection(&reached).count();
            all.not_reached
                .extend(changed.difference(&reached).map(|line| format!("{name}:{line}")));
            all.not_reached.extend(changed.is_empty().then(|| name.clone()));
        }
        (!self.changed_files.is_empty()).then_some(all)
    }
}

impl Reach {
    pub fn new(source: SourceLines) -> Self {
        let paths = source.changed_files.iter().map(|it| it.replace('-', "_"));
        let text =
            paths.chain([source.changed_text.clone()]).collect::<Vec<_>>().join(" ").to_lowercase();
        let words = text
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .map(|it| it.trim_start_matches("llm_arch_").to_owned());
        Self { words: Rc::new(words.collect()), source: Some(source), ..Self::default() }
    }

    pub fn note(&mut self, lines: &[u32]) {
        self.reached.extend(lines);
    }

    /// For what a block has done, as opposed to the many tries of a failure.
    pub fn learn_from(&mut self, lines: &[u32], example: Example) {
        let Some(source) = &self.source else { return };
        for line in lines.iter().filter(|it| source.lines[**it as usize].is_changed) {
            let (count, examples) = self.examples.entry(*line).or_default();
            *count += 1;
            examples.insert(0, example.clone());
            examples.truncate(MOST_EXAMPLES);
        }
    }

    /// Of the changed line that the fewest engines have reached: what did so in this focus.
    fn rarest(&self, focus: Focus) -> Vec<&Example> {
        let all = self.examples.iter().filter(|(_, it)| it.1.iter().any(|it| it.focus == focus));
        let rarest =
            all.min_by_key(|(line, it)| (it.0, **line)).into_iter().flat_map(|(_, it)| &it.1);
        rarest.filter(|it| it.focus == focus).collect()
    }

    /// Half of the blocks start their engine like one that has reached the change.
    pub fn setups_for(&self, focus: Focus, rng: &mut Rng) -> Option<Vec<Setup>> {
        rng.choice(self.rarest(focus)).filter(|_| rng.bool()).map(|it| it.setups.clone())
    }

    pub fn aim(&self, focus: Focus) -> Aim {
        let cases = Vec::from_iter(self.rarest(focus).into_iter().filter_map(|it| it.case.clone()));
        Aim { cases, words: self.words.clone() }
    }

    pub fn has_change(&self) -> bool {
        self.source.as_ref().is_some_and(|it| !it.changed_files.is_empty())
    }

    /// How many times its usual share a focus gets.
    pub fn weight_of(&self, focus: Focus, lab: &Code) -> f64 {
        let files = self.source.iter().flat_map(|it| &it.changed_files);
        let is_likely = lab
            .reached_by
            .get(&focus)
            .is_some_and(|it| files.clone().any(|file| it.0.is_match(file)));
        let has_reached = !self.rarest(focus).is_empty();
        [is_likely, has_reached].map(|it| if it { 5.0 } else { 1.0 }).iter().product()
    }

    pub fn stored(&self) -> Option<ReachedLines> {
        let source = self.source.as_ref()?;
        let mut files = vec![FileLines::default(); source.files.len()];
        for (number, line) in (0..).zip(&source.lines) {
            let file = &mut files[line.file];
            file.total += 1;
            file.reached.extend(self.reached.contains(&number).then_some(line.line));
            file.changed.extend(line.is_changed.then_some(line.line));
        }
        let changed_files = source.changed_files.iter().cloned().collect();
        Some(ReachedLines {
            files: source.files.iter().cloned().zip(files).collect(),
            changed_files,
        })
    }
}
