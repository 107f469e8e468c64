//! What other weights and other layers say of a difference in logprobs.

use anyhow::Result;

use super::Investigation;
use crate::assess::Failing;
use crate::case::Setup;
use crate::generated::{Generated, Way};
use crate::runner::{Isolation, Runner};
use crate::signature::{Condition, IN_LAYERS};

/// Seeds far from those that blocks get.
const OTHER_SEEDS: [u32; 2] = [1001, 1002];

impl<R: Runner> Investigation<'_, '_, R> {
    /// A near tie between two experts can turn rounding into a large difference. A fault of the
    /// engine shows with other weights too.
    pub(super) async fn is_rounding(&mut self, failing: &Failing) -> Result<bool> {
        let generated = failing.case.subject().generated.as_ref();
        let Some(own) = generated.filter(|_| failing.likeness().is_some()) else {
            return Ok(false);
        };
        for seed in OTHER_SEEDS {
            let shows = self.shows_on(failing, Generated { seed, ..own.clone() }).await?;
            // Where the engine rounds much, both must show it. Elsewhere one is enough.
            if shows != own.rounds {
                return Ok(!shows);
            }
        }
        Ok(!own.rounds)
    }

    /// A shift may be wrong only for layers of one sort, which is another fault than one of all.
    pub(super) async fn layers_of(&mut self, failing: &Failing) -> Result<Option<Condition>> {
        let own = failing.case.subject().generated.clone().unwrap_or_default();
        let is_shift = failing.likeness().is_some_and(|it| it.way == Way::Shifted);
        let Some(layer) = own.only_layer.filter(|_| is_shift && !own.traits.is_empty()) else {
            return Ok(None);
        };
        let shows =
            self.shows_on(failing, Generated { only_layer: Some(layer ^ 1), ..own }).await?;
        Ok(Some(IN_LAYERS[usize::from(shows)].into()))
    }

    /// Whether real models have what the failure needs.
    pub(super) fn real_models(&self, setup: &Setup) -> Option<String> {
        let (generated, survey) = (setup.generated.as_ref()?, self.campaign.survey.get()?);
        let about = |name: &String| Some(format!("{name}: {}", survey.variations.get(name)?.about));
        let needs = Vec::from_iter(generated.variations.iter().filter_map(about)).join("; ");
        Some(match needs.is_empty() {
            true => "It needs only what every model of these architectures has.".into(),
            false => format!("It needs {needs}."),
        })
    }

    async fn shows_on(&mut self, failing: &Failing, generated: Generated) -> Result<bool> {
        let setup = Setup { generated: Some(generated), ..failing.case.subject().clone() };
        Ok(self
            .shows(failing, &failing.case.started_like(&setup), Isolation::Shared)
            .await?
            .is_some())
    }
}
