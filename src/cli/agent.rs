//! `reprolab agent`: the far side of `--on`. Its stdin and stdout are the link to the client.

use std::fs::File;
use std::os::fd::AsFd;

use reprolab_core::scenario::Time;

use super::{Outcome, session};
use crate::remote::Agent;

#[derive(clap::Args)]
pub struct Args {
    /// Clean up and end when the client has been silent for this long
    #[arg(long, value_name = "TIME")]
    lost_after: Time,
    /// This process is a batch job or a pod, and must stay inside its allocation
    #[arg(long)]
    in_job: bool,
}

pub fn main(args: Args) -> Outcome {
    let input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let agent = Agent::new(input, output, args.lost_after.0, args.in_job);
    session::with_observer(agent.observer(), async |progress| agent.serve(progress).await)?;
    Ok(0)
}
