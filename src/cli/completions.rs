//! `reprolab completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Outcome, output};

#[derive(clap::Args)]
#[command(after_help = "In ~/.bashrc: source <(reprolab completions bash)")]
pub struct Args {
    #[arg(value_enum)]
    shell: Shell,
}

pub fn main(args: Args) -> Outcome {
    // clap_complete would offer hidden commands too.
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("reprolab").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "reprolab", &mut script);
    output::print(&String::from_utf8_lossy(&script));
    Ok(0)
}
