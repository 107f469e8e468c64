//! The `numerics` check, with the baseline as its reference.

use anyhow::Result;
use reprolab_core::judge::Status;
use reprolab_core::judge::oracle::CheckOutcome;
use reprolab_core::judge::oracle::numerics::{self, Figures};
use serde_json::json;

use super::result::Measured;
use super::sides::{NAMES, Sides};

pub async fn compare(sides: &Sides<'_>) -> Result<Measured<Figures>> {
    sides.announce("numerics: forcing the same tokens through both");
    // One request lets a lab's trigger show that the device does the work.
    let step = json!({"name": "one", "send": {"one": sides.request("Hi", 2)}});
    let mut scenario = sides.scenario("numerics", &[step], |lab| &lab.compare.numerics_model)?;
    let check = serde_json::from_value(json!({"numerics": {"variant": NAMES[0]}}))?;
    scenario.variants[1].checks.insert("numerics".into(), check);
    scenario.plan_scoring();
    let ran = sides.run(&[scenario]).await?;
    let figures = match numerics::measure(&ran[0].record, &ran[1].record, None) {
        Ok(figures) => figures,
        Err(why) => return Ok(Measured::unobserved(why)),
    };
    let (status, reason) = match (figures.judge(), ran.iter().find_map(|it| it.trouble())) {
        (CheckOutcome::Failed(_), _) => (Status::Failed, None),
        (CheckOutcome::Unobserved(why), _) | (_, Some(why)) => (Status::Unobserved, Some(why)),
        (CheckOutcome::Passed, None) => (Status::Passed, None),
    };
    Ok(Measured { status, reason, figures: Some(figures) })
}
