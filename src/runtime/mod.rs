//! Where engines run: as processes or in containers, each in a cgroup of its own.

pub mod cgroup;
pub mod devices;
pub mod docker;
pub mod lease;
mod port;
mod process;
mod sampler;
mod sandbox;
mod select;
mod shell;

pub use process::ProcessRuntime;
pub use sampler::Sampler;
pub use sandbox::{Child, Command, Runtime, Sandbox, Spec};
pub use select::{Preferences, choose};
pub use shell::RuntimeShell;
