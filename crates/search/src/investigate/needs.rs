//! Tries a minimised case with other flags, models and backends, to learn whom it hits.

use std::collections::BTreeMap;

use anyhow::Result;
use reprolab_core::record::VariantRecord;

use super::Investigation;
use crate::assess::{Failing, ReplayResult};
use crate::case::Setup;
use crate::generated::Way;
use crate::impact::Needs;
use crate::runner::{Isolation, Runner};
use crate::signature::error_class;
use crate::title::flags_of;

const MOST_ERROR_LINES: usize = 4;

impl<R: Runner> Investigation<'_, '_, R> {
    /// A comparison has no time for it, and asks only the user's setup.
    pub(super) async fn needs_of(&mut self, failing: &Failing, is_minimal: bool) -> Result<Needs> {
        let (campaign, case, setup) = (self.campaign, &failing.case, failing.case.subject());
        let mut needs = Needs { flags: flags_of(failing), ..Needs::default() };
        if failing.likeness().is_some_and(|it| it.way == Way::Shifted) {
            needs
                .flags
                .extend(campaign.engines.plans[0].lab.hunt.architectures.shift.first().cloned());
        }
        let has_own = campaign.order.has_own_model;
        needs.your_setup = (has_own && campaign.is_own(setup)).then_some(true);
        let is_costly = self.is_slow() || !case.is_short() || failing.runs_to_a_limit();
        if campaign.is_comparison() || campaign.is_external || is_costly {
            return Ok(needs);
        }
        if !is_minimal && !needs.flags.is_empty() {
            let plain =
                Setup { flags: setup.flags[..failing.needed_flags()].into(), ..setup.clone() };
            if self.shows_with(failing, &plain).await? {
                needs.flags.clear();
            }
        }
        // Another model would write another text, and miss the fault only for that.
        if setup.is_ordinary() && setup.companions().is_empty() && !failing.needs_certain_text() {
            needs.models = self.on_each_model(failing).await?;
        }
        if has_own && needs.your_setup.is_none() && setup.is_ordinary() {
            needs.your_setup = self.on_own_setup(failing).await?;
        }
        if !campaign.engines.plans[0].lab.backend.on_cpu.is_empty() {
            needs.on_cpu = match &case.setups[..] {
                [_] => {
                    let case = case.clone().on(&[Setup { on_cpu: true, ..setup.clone() }]);
                    let trial = self.session.run(&case, Isolation::Shared).await?;
                    trial.assessed[0].result_for(failing).map(ReplayResult::is_failure)
                }
                _ => Some(false),
            };
        }
        Ok(needs)
    }

    async fn on_each_model(&mut self, failing: &Failing) -> Result<BTreeMap<String, bool>> {
        let (setup, mut all) = (failing.case.subject(), BTreeMap::new());
        for name in &self.campaign.order.models {
            let other = Setup { model: Some(name.clone()), ..setup.clone() };
            if other == *setup {
                all.insert(name.clone(), true);
                continue;
            }
            let case = failing.case.started_like(&other);
            let trial = self.session.run(&case, Isolation::Shared).await?;
            let shows = match trial.assessed[0].result_for(failing) {
                Some(ReplayResult::Fails) => true,
                Some(ReplayResult::Passes) => {
                    case.needs_tries() && self.shows_with(failing, &other).await?
                }
                // A model that fails the case in another way says nothing of this fault.
                _ => continue,
            };
            all.insert(name.clone(), shows);
        }
        Ok(all)
    }

    async fn shows_with(&mut self, failing: &Failing, setup: &Setup) -> Result<bool> {
        let case = failing.case.started_like(setup);
        Ok(self.shows_somehow(failing, &case, Isolation::Shared).await?.is_some())
    }

    /// What the engine logged as errors while it had the case, without echoes of its reply.
    pub(super) fn error_lines(&self, failing: &Failing, record: &VariantRecord) -> Vec<String> {
        let Some(pattern) = &self.campaign.engines.plans[0].lab.hunt.error_lines else {
            return Vec::new();
        };
        let ready = record.starts.iter().find_map(|it| it.ready).unwrap_or(0);
        let (echo, mut all) = (error_class(&failing.seen.failure.evidence), Vec::new());
        record.each_log_line(|line| {
            let text = String::from_utf8_lossy(line.text);
            let message = pattern.capture(&text).map(|it| it.trim().to_owned());
            let is_echo =
                |it: &String| !echo.is_empty() && crate::signature::masked(it).contains(&echo);
            let is_new = |it: &String| !it.is_empty() && !all.contains(it) && !is_echo(it);
            // In a long history, most errors are those of other requests.
            let is_wanted =
                line.at >= ready && all.len() < MOST_ERROR_LINES && failing.case.is_short();
            all.extend(message.filter(is_new).filter(|_| is_wanted));
        });
        all
    }
}
