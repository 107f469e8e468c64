//! `run --patches-only`.

pub fn main(
    _scenarios: &[crate::scenario::Scenario],
    _options: &crate::run::Options,
    _json: bool,
) -> super::Outcome {
    anyhow::bail!("not written yet")
}
