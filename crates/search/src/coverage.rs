//! What a search looked at, so that finding nothing has a meaning.

use std::collections::{BTreeMap, BTreeSet};

use reprolab_core::judge::Status;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::util::text::clip;
use serde::{Deserialize, Serialize};

use crate::assess::{Assessment, Class};
use crate::case::{Case, Setup};
use crate::generate::features;
use crate::grid::{ArchitectureUse, Cell};
use crate::signature::error_class;
use crate::surface::SurfaceUse;

/// Messages beyond this many are counted together.
const MAX_MESSAGES: usize = 40;

type Counts = BTreeMap<String, u64>;

/// Of the engine under test. The field names are those of `--json`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Coverage {
    pub cases: u64,
    /// Those of them that ran with the user's own model and flags.
    pub own_cases: u64,
    /// Of those cases. Confirming and minimising send more.
    pub requests: u64,
    pub engines: u64,
    pub routes: BTreeSet<String>,
    /// Cases by their kind. A kind that the engine could be given, and was not, has 0.
    pub kinds: Counts,
    /// Cases by the focus of their engine.
    pub focus: BTreeMap<Focus, u64>,
    /// By focus: how many requests were sent, and how many of them were refused.
    pub sent_and_refused: BTreeMap<Focus, [u64; 2]>,
    /// By name.
    pub templates: BTreeMap<String, TemplateUse>,
    /// By name.
    pub architectures: BTreeMap<String, ArchitectureUse>,
    /// By name.
    pub features: BTreeMap<String, FeatureUse>,
    /// The flags, keys and routes that the engine has named itself.
    pub surface: SurfaceUse,
    /// Why an engine with a scripted model could not be put under load, each with how often.
    pub not_loaded: Counts,
    /// By check.
    pub oracles: BTreeMap<String, Judged>,
    /// The same on a comparison's baseline.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub baseline_oracles: BTreeMap<String, Judged>,
    /// Requests that got a clear 4xx, by its message.
    pub refused: Counts,
    /// Those that got 401, 403 or 429.
    pub denied: Counts,
    /// Server errors that the lab lists as documented limits.
    pub documented: Counts,
    /// Replies that were odd, which may be the model's doing.
    pub remarks: Counts,
    /// Flags that an engine would not start with, each with how often.
    pub refused_flags: Counts,
    /// Of the search itself, without fetching and building.
    pub seconds: f64,
    pub own_cpu_seconds: f64,
    /// None without a cgroup.
    pub engine_cpu_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Judged {
    pub passed: u64,
    pub failed: u64,
    /// It applied, and could not decide.
    pub undecided: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct TemplateUse {
    pub cases: u64,
    pub with_calls: bool,
    /// Why it was not judged with calls, or not at all.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct FeatureUse {
    pub cases: u64,
    /// The samples in which it did its work.
    pub worked: u64,
}

impl Judged {
    pub fn decided(&self) -> u64 {
        self.passed + self.failed
    }
}

impl Coverage {
    /// Adds what later cases gave, or another host at the same time.
    pub fn add(&mut self, other: Self) {
        self.cases += other.cases;
        self.own_cases += other.own_cases;
        self.requests += other.requests;
        self.engines += other.engines;
        self.routes.extend(other.routes);
        other.focus.iter().for_each(|(focus, more)| *self.focus.entry(*focus).or_default() += more);
        for (focus, [sent, refused]) in other.sent_and_refused {
            let known = self.sent_and_refused.entry(focus).or_default();
            *known = [known[0] + sent, known[1] + refused];
        }
        for (name, more) in other.templates {
            let known = self.templates.entry(name).or_default();
            (known.cases, known.with_calls) =
                (known.cases + more.cases, known.with_calls || more.with_calls);
            known.reason = known.reason.take().or(more.reason).filter(|_| !known.with_calls);
        }
        for (name, more) in other.architectures {
            self.architectures.entry(name).or_default().add(more);
        }
        for (name, more) in other.features {
            let known = self.features.entry(name).or_default();
            (known.cases, known.worked) = (known.cases + more.cases, known.worked + more.worked);
        }
        self.surface.add(other.surface);
        self.seconds = self.seconds.max(other.seconds);
        self.own_cpu_seconds += other.own_cpu_seconds;
        let of_engines = self.engine_cpu_seconds.into_iter().chain(other.engine_cpu_seconds);
        self.engine_cpu_seconds = of_engines.reduce(|a, b| a + b);
        for (all, more) in [
            (&mut self.oracles, other.oracles),
            (&mut self.baseline_oracles, other.baseline_oracles),
        ] {
            for (check, more) in more {
                let judged = all.entry(check).or_default();
                judged.passed += more.passed;
                judged.failed += more.failed;
                judged.undecided += more.undecided;
            }
        }
        for (all, more) in [
            (&mut self.kinds, other.kinds),
            (&mut self.refused, other.refused),
            (&mut self.denied, other.denied),
            (&mut self.documented, other.documented),
            (&mut self.not_loaded, other.not_loaded),
            (&mut self.remarks, other.remarks),
            (&mut self.refused_flags, other.refused_flags),
        ] {
            more.iter().for_each(|(message, times)| count(all, message, *times));
        }
    }

    /// For what comes before an architecture's cases.
    pub(crate) fn add_failures(&mut self, architecture: &str, feature: &str, side: &Assessment) {
        let used = self.architectures.entry(architecture.into()).or_default();
        Some(Cell::of(side)).filter(|it| *it >= Cell::Wrong).inspect(|it| used.note(feature, *it));
    }

    /// The engine would not start on the scripted or generated model of this setup.
    pub(crate) fn note_unusable(&mut self, setup: &Setup, evidence: &str) {
        let mut lines = evidence.lines();
        let first = lines.next().unwrap_or_default();
        let cause = lines.rfind(|it| it.contains("rror")).map(|it| format!(": {}", it.trim()));
        let why = clip(&format!("the engine {first}{}", cause.unwrap_or_default()), 200);
        match (setup.template(), setup.architecture()) {
            (Some(name), _) => self.templates.entry(name.into()).or_default().reason = Some(why),
            (_, Some(name)) => {
                self.architectures.entry(name.into()).or_default().reason = Some(why)
            }
            _ => count(&mut self.not_loaded, &why, 1),
        }
    }

    /// Counts a case, by what each of its setups did. A burst counts as its requests.
    pub(crate) fn add_case(
        &mut self,
        focus: Focus,
        kind: &str,
        case: &Case,
        assessed: &[Assessment],
    ) {
        let weight = case.weight(focus);
        self.cases += weight;
        self.requests += assessed[0].requests;
        count(&mut self.kinds, kind, weight);
        *self.focus.entry(focus).or_default() += weight;
        let [sent, refused] = self.sent_and_refused.entry(focus).or_default();
        *sent += assessed[0].requests;
        *refused +=
            assessed[0].failures.iter().filter(|it| it.class == Class::Refusal).count() as u64;
        if let Some(name) = case.subject().feature.as_ref().filter(|_| focus == Focus::Features) {
            let (used, side) = (self.features.entry(name.clone()).or_default(), &assessed[0]);
            let is_open =
                side.statuses.iter().any(|it| it.0 == "still-works" && it.2 != Status::Passed);
            used.cases += 1;
            used.worked += u64::from(
                kind == features::SAMPLE
                    && side.failures.iter().all(|it| it.class == Class::Remark)
                    && !is_open,
            );
        }
        if let Some(template) = case.subject().template() {
            self.templates.entry(template.into()).or_default().cases += 1;
        }
        if let Some(name) = case.subject().architecture() {
            let is_varied =
                case.subject().generated.as_ref().is_some_and(|it| !it.variations.is_empty());
            let used = self.architectures.entry(name.into()).or_default();
            used.note(if is_varied { "variations" } else { kind }, Cell::of(&assessed[0]));
        }
        for seen in &assessed[0].failures {
            let message = || error_class(&seen.failure.evidence);
            match seen.class {
                Class::Fault => {}
                Class::Refusal => count(&mut self.refused, &message(), 1),
                Class::Denial => count(&mut self.denied, &message(), 1),
                Class::Documented => count(&mut self.documented, &message(), 1),
                Class::Remark => count(&mut self.remarks, &seen.check, 1),
            }
        }
        for (oracles, side) in
            [&mut self.oracles, &mut self.baseline_oracles].into_iter().zip(assessed)
        {
            let faults = side.failures.iter().filter(|it| it.class == Class::Fault);
            faults.for_each(|it| oracles.entry(it.check.clone()).or_default().failed += 1);
            for (check, _, status) in
                side.statuses.iter().filter(|it| !side.remarks.contains(&it.0))
            {
                let judged = oracles.entry(check.clone()).or_default();
                judged.passed += u64::from(*status == Status::Passed);
                judged.undecided += u64::from(*status == Status::Unobserved);
            }
        }
    }
}

pub(crate) fn count(counts: &mut Counts, message: &str, times: u64) {
    let has_room = counts.len() < MAX_MESSAGES || counts.contains_key(message);
    *counts.entry(if has_room { message } else { "others" }.into()).or_default() += times;
}
