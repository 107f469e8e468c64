//! Real engines, kernels and schedulers. Builds go to the user's cache.

mod architectures;
mod bundle;
mod cause;
mod cgroup_v2;
mod compare;
mod founding;
mod hunt;
mod install;
mod llama;
mod locate;
mod ollama;
mod parts;
mod podman;
mod remote;
mod reports;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
