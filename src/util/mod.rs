//! Small helpers that every stage may use.

pub mod digest;
pub mod files;
pub mod json;
pub mod keys;
pub mod locks;
pub mod text;

/// Settings that make a property test the same on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
