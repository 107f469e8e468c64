//! `bisect`, `shrink` and `run --placebo`, on shell-script engines and the scripted server.

mod bisect;
mod placebo;
mod shrink;
