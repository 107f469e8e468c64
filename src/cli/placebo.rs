//! `run --placebo`.

pub fn main(
    _scenarios: Vec<crate::scenario::Scenario>,
    _executor: &crate::remote::Executor,
    _reporting: &super::flags::Reporting,
) -> super::Outcome {
    anyhow::bail!("not written yet")
}
