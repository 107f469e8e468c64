//! Kubernetes, through the user's own `kubectl`: one Job for each variant.

mod job;
mod kubectl;
mod manifest;
mod settings;
mod status;

pub use job::Job;
pub use settings::{Kubernetes, Namespace, Toleration};
