//! Where engines and build jobs run: as processes or in containers, each in a cgroup of its own.

mod capture;
pub mod cgroup;
mod descendants;
pub mod devices;
mod dialogue;
pub mod docker;
pub(crate) mod docker_api;
mod job;
mod kill;
pub mod lease;
mod memory_watch;
mod pipes;
mod pod;
mod port;
mod process;
mod sampler;
mod sandbox;
mod select;

pub use capture::Capture;
pub use descendants::{Descendants, EndedProcess};
pub use dialogue::Dialogue;
pub use job::{FailedCommand, Job};
pub use pod::Pod;
pub use process::ProcessRuntime;
pub use sampler::Sampler;
pub use sandbox::{Child, Command, Mount, Runtime, Sandbox, Spec};
pub use select::{Preferences, choose};
