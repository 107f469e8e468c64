//! Reports and bundles, from a record and its verdicts.

pub mod bundle;
pub mod report;
