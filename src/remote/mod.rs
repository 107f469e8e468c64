//! Runs variants on the hosts that have the hardware.
//!
//! One mechanism serves SSH, Slurm and Kubernetes: `ssh`, `srun` or `kubectl exec` starts this same
//! binary as an agent, and the two talk over that command's stdin and stdout. The client hands over
//! one variant at a time, and the agent streams events and the record back. Judging happens at home.

mod agent;
mod allocation;
mod array;
mod client;
mod connection;
mod dispatch;
mod incoming_record;
mod kubernetes;
mod link;
mod manifest;
mod protocol;
mod receiving;
mod sending;
mod slurm;
mod ssh;
mod target;
mod transport;

pub use agent::Agent;
pub use connection::output_of;
pub use dispatch::Run;
pub use kubernetes::{Kubernetes, Namespace, Toleration};
pub use slurm::{Gres, Slurm};
pub use ssh::Ssh;
pub use target::{Address, Target};
