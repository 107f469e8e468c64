//! `reprolab check`.

use std::path::PathBuf;

use console::style;
use reprolab_core::scenario::{Action, Plan, Step};
use reprolab_core::util::text::{clip, plural, printable, shell_line};

use super::flags::Selection;
use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// Scenario files, folders to search for scenario.yaml, or names of shipped scenarios
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Print the resolved scenarios as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Outcome {
    let scenarios = args.selection.load(&args.paths)?;
    if args.json {
        output::json(&serde_json::json!({"scenarios": scenarios}))?;
        return Ok(0);
    }
    for scenario in &scenarios {
        let about = scenario
            .about
            .as_ref()
            .map(|about| format!(": {}", printable(about)))
            .unwrap_or_default();
        output::print(&format!("{}{about}\n", style(printable(&scenario.name)).bold()));
        for plan in &scenario.variants {
            output::print(&format!("  {}\n", style(printable(&plan.name)).bold()));
            for (label, text) in describe(plan).into_iter().filter(|(_, text)| !text.is_empty()) {
                output::print(&format!(
                    "    {} {}\n",
                    style(format!("{label:8}")).dim(),
                    printable(&text)
                ));
            }
        }
    }
    let variants: usize = scenarios.iter().map(|scenario| scenario.variants.len()).sum();
    output::print(&format!(
        "\nvalid: {}, {}\n",
        plural(scenarios.len(), "scenario"),
        plural(variants, "variant")
    ));
    Ok(0)
}

fn describe(plan: &Plan) -> Vec<(&'static str, String)> {
    fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
        items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
    }
    let mut rows = vec![
        ("lab", plan.lab_name.clone().unwrap_or_else(|| "written in place".into())),
        ("needs", list(&plan.lab.needs)),
        ("to set", list(&plan.unset)),
        ("source", list(&plan.source)),
        ("patches", list(plan.patches.iter().map(|patch| patch.name()))),
        ("model", plan.model_name.clone().unwrap_or_else(|| list(&plan.model))),
        ("models", list(plan.models.iter().map(|(name, model)| format!("{name}: {model}")))),
        ("files", list(plan.files.keys())),
        (
            "services",
            list(plan.services.iter().map(|(name, it)| format!("{name}: {}", command(&it.run)))),
        ),
        ("serve", if plan.serves() { command(&plan.serve_command()) } else { String::new() }),
        ("env", list(plan.env.iter().map(|(name, value)| format!("{name}={value}")))),
        (
            "limits",
            list(plan.limits.entries().iter().map(|(name, value)| format!("{name} {value}"))),
        ),
        ("repeat", if plan.repeat > 1 { plan.repeat.to_string() } else { String::new() }),
    ];
    let after_start = plan.lab.after_start.iter().filter(|_| plan.serves());
    rows.extend(after_start.map(|argv| ("then", command(argv))));
    rows.extend(plan.setup.iter().map(|argv| ("setup", shell_line(argv))));
    rows.extend(
        plan.steps.iter().map(|step| ("step", format!("{}: {}", step.name, action(plan, step)))),
    );
    rows.push((
        "checks",
        list(plan.all_checks().map(|(name, check)| {
            format!("{name}{}", if check.trigger { " (trigger)" } else { "" })
        })),
    ));
    rows.push(("expect", plan.expect.to_string()));
    rows
}

/// With quotes only where they show that `-c 512` is one argument, and not two.
fn command(argv: &[String]) -> String {
    let word = |word: &String| match word.replace("{{ ", "").replace(" }}", "").contains(' ') {
        true => shell_line(std::slice::from_ref(word)),
        false => word.clone(),
    };
    argv.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn action(plan: &Plan, step: &Step) -> String {
    let times = step
        .duration()
        .map_or_else(|| plural(plan.rounds(step), "round"), |duration| format!("for {duration}"));
    let request =
        |(name, request): (&String, &reprolab_core::scenario::Request)| match request.copies() {
            1 => name.clone(),
            copies => format!("{name} ×{copies}"),
        };
    match &step.action {
        Action::Exec(probe) => format!("exec {} ({times})", clip(&command(&probe.argv), 100)),
        Action::Wait(pause) => format!("wait {pause}"),
        Action::Signal(signal) => format!("signal {signal}"),
        Action::Restart => "restart".into(),
        Action::Send(load) => {
            let requests = load.requests.iter().map(request).collect::<Vec<_>>().join(", ");
            let send = (!requests.is_empty()).then(|| format!("send {requests}"));
            let stop = load.stop.as_ref().map(|stop| format!("stop with {}", stop.signal()));
            format!("{} ({times})", Vec::from_iter(send.into_iter().chain(stop)).join(", and "))
        }
    }
}
