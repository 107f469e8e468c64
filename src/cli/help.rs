//! The list of commands in `--help`, by the job that each serves.

use clap::Command;
use clap::builder::styling::Style;

/// A command that is in none of them is listed last.
const JOBS: [(&str, &[&str]); 3] = [
    ("Gate a release", &["compare", "hunt", "findings", "runs"]),
    (
        "Reproduce a report",
        &["new", "record", "check", "run", "shrink", "miniature", "bisect", "locate", "diff"],
    ),
    ("Hand over evidence", &["report", "bundle", "verify", "replay", "judge"]),
];

pub fn grouped(command: Command) -> Command {
    let (heading, bold) = (Style::new().bold().underline(), Style::new().bold());
    let visible = command.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name);
    let others: Vec<_> =
        visible.filter(|name| JOBS.iter().all(|job| !job.1.contains(name))).collect();
    let mut list = String::new();
    for (job, names) in JOBS.into_iter().chain([("Set up", &others[..])]) {
        list += &format!("{heading}{job}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            list += &format!("  {bold}{name:<11}{bold:#}  {}\n", about.expect("a test reads it"));
        }
        list += "\n";
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}
