//! Small helpers that every stage may use.

pub mod digest;
pub mod files;
pub mod formats;
pub mod json;
pub mod keys;
pub mod locks;
pub mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on even if a thread has panicked while it held the mutex.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Settings that make a property test the same on every run.
#[cfg(any(test, feature = "property-tests"))]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
