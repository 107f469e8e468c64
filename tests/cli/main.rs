//! The tool's own behaviour, against a scripted server and tiny builds.

mod action;
mod building;
mod bundle;
mod cause;
mod checks;
mod cleanup;
mod compare;
mod conversations;
mod devices;
mod diff;
mod docs;
mod ending;
mod faults;
mod gate;
mod hub;
mod hunt;
mod input;
mod keys;
mod limits;
mod new;
mod other_servers;
mod outputs;
mod pastes;
mod patch_stacks;
mod recording;
mod records;
mod remote;
mod report;
mod search_store;
mod snapshots;
mod stacks;
mod steps;
#[path = "../support/mod.rs"]
mod support;
mod tooling;
mod verdicts;
