//! Findings that are not news: those of an earlier search, and those that a file accepts.

use std::path::Path;

use chrono::{NaiveDate, Utc};
use reprolab_core::error::InputError;
use reprolab_core::scenario::yaml;
use reprolab_core::util::formats::Format;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::assess::Failing;
use crate::impact::Severity;
use crate::signature::Signature;
use crate::store::State;

/// Of a known-findings file. A bare list is format 1.
pub const FORMAT: Format = Format { name: "known-findings", current: 1 };

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Known {
    pub signature: Signature,
    /// Why it is accepted. An earlier search gives none.
    pub reason: Option<String>,
    /// An earlier search has the case that showed it.
    pub failing: Option<Failing>,
    #[serde(default)]
    pub link: Option<String>,
    /// A finding with this cause is the same bug, unless it is more severe.
    #[serde(default)]
    pub cause: Option<(String, Severity)>,
}

/// An entry of a known-findings file.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    /// For the reader.
    pub title: Option<String>,
    pub signature: String,
    pub cause: Option<String>,
    pub severity: Option<Severity>,
    pub reason: String,
    pub link: Option<String>,
    /// The last day on which it is accepted.
    pub until: Option<NaiveDate>,
}

impl Known {
    pub fn of_case(signature: Signature, failing: Failing) -> Self {
        Self { signature, reason: None, failing: Some(failing), link: None, cause: None }
    }

    pub fn has_cause(&self, cause: Option<&str>, severity: Severity) -> bool {
        self.cause.as_ref().is_some_and(|own| Some(&*own.0) == cause && severity >= own.1)
    }

    /// Whether a finding of the search with this `state` is this one.
    pub fn covers(&self, found: &Signature, state: &State) -> bool {
        let own = &self.signature;
        let replays = state.replayed.iter().filter(|it| it.known == *own);
        let mut names = [own].into_iter().chain(replays.filter_map(|it| it.now.as_ref()));
        // While the known message still comes, another one is another fault.
        let is_reworded = own.symptom.is_but_for_wording(&found.symptom)
            && own.conditions == found.conditions
            && !state.findings.iter().any(|it| own.covers(&it.signature));
        names.any(|it| it.covers(found)) || is_reworded
    }
}

/// Entries that have expired are left out.
pub fn read_file(path: &Path) -> Result<Vec<Known>, InputError> {
    let root = yaml::read(path)?;
    if let Some(format) = root.get("format") {
        FORMAT.number(path, &json!({"format": format.typed::<Value>()?}))?;
    }
    let list = root.get("findings").unwrap_or(&root);
    if !list.is_null() && !matches!(list.kind, yaml::NodeKind::List(_)) {
        return Err(list
            .error("this is no list of accepted findings")
            .hint("write entries like `- {signature: …, reason: …}`"));
    }
    let known = |node: &yaml::Node| {
        let Accepted { signature, reason, link, cause, severity, until, .. } = node.typed()?;
        if reason.trim().is_empty() {
            return Err(node
                .near("reason")
                .error("the reason is empty")
                .hint("say why this finding is accepted"));
        }
        let cause = cause.map(|it| (it, severity.unwrap_or(Severity::Low)));
        let known =
            Known { signature: signature.into(), reason: Some(reason), failing: None, link, cause };
        Ok(until.is_none_or(|day| Utc::now().date_naive() <= day).then_some(known))
    };
    list.items().iter().map(known).filter_map(Result::transpose).collect()
}

/// From `cases.json`, which a hunt's folder of format 1 has in place of a log of events.
pub fn migrate_cases(bytes: &[u8]) -> serde_json::Result<Vec<Known>> {
    let migrate = |mut old: Value| {
        let (mut case, check) = (old["case"].take(), old["check"].take());
        let steps = case["steps"].as_array_mut().into_iter().flatten();
        let mut count = 0usize;
        for request in steps.filter_map(Value::as_array_mut).flatten() {
            request["relation"] = request["twin"].take();
            count += 1;
        }
        old["setup"]["engine"] = 0.into();
        (case["setups"], case["stops"]) = (json!([old["setup"]]), false.into());
        // The request was not stored. A failure of one was placed at a name like `ask-2-twin`.
        let name = old["failure"]["place"].as_str().and_then(|it| it.split_once("request ask"));
        let request = name.map(|(_, rest)| {
            let number = rest.split('-').nth(1).and_then(|it| it.parse().ok());
            number.unwrap_or(count).saturating_sub(1)
        });
        let seen = json!({"check": check, "failure": old["failure"], "request": request});
        serde_json::from_value(
            json!({"signature": old["signature"], "failing": {"case": case, "seen": seen}}),
        )
    };
    let all: Vec<serde_json::Map<String, Value>> = serde_json::from_slice(bytes)?;
    let is_whole = |old: &serde_json::Map<_, _>| {
        ["case", "setup"].iter().all(|key| old.get(*key).is_some_and(Value::is_object))
    };
    if !all.iter().all(is_whole) {
        return Err(serde::de::Error::missing_field("case"));
    }
    all.into_iter().map(Value::from).map(migrate).collect()
}
