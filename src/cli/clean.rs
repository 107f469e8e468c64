//! `reprolab clean`.

use super::{Outcome, output, session};
use crate::runtime::lease::{self, Resource};
use crate::util::text::plural;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Outcome {
    let reaped = session::with_progress(async |_| Ok(lease::reap().await))?;
    let count = |wanted: fn(&Resource) -> bool| {
        reaped.removed.iter().filter(|resource| wanted(resource)).count()
    };
    let containers = count(|resource| matches!(resource, Resource::Container { .. }));
    let scopes = count(|resource| matches!(resource, Resource::Processes(_)));
    output::print(&match reaped.removed.len() {
        0 => "nothing was left behind\n".into(),
        _ => format!(
            "removed {} and {} of killed runs\n",
            plural(containers, "container"),
            plural(scopes, "process scope")
        ),
    });
    reaped.failures.iter().for_each(|error| output::error(&format!("{error:#}")));
    Ok(if reaped.failures.is_empty() { 0 } else { 3 })
}
