//! `reprolab doctor`.

use console::style;
use reprolab_core::scenario::RuntimeKind;
use reprolab_core::util::text::{bytes, plural, printable};
use reprolab_engine::runtime::Preferences;
use reprolab_evidence::report::terminal::table;

use super::flags::RuntimeFlag;
use super::{Outcome, output, remote, session};
use crate::doctor::{self, Diagnosis, Fitness, HostCheck};

#[derive(clap::Args)]
pub struct Args {
    /// Labs or scenarios; the exit code is then 4 unless all are ready [default: every lab]
    #[arg(value_name = "LAB|PATH")]
    names: Vec<String>,
    /// The runtime that a run would be given
    #[arg(long, value_enum, default_value = "auto", env = "REPROLAB_RUNTIME")]
    runtime: RuntimeFlag,
    /// The image that Docker builds and runs in [default: reprolab-base:bookworm]
    #[arg(long, value_name = "IMAGE", env = "REPROLAB_BASE_IMAGE")]
    base_image: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: remote::Flags,
}

pub fn main(args: Args) -> Outcome {
    let runtime = match args.runtime {
        RuntimeFlag::Auto => None,
        RuntimeFlag::Docker => Some(RuntimeKind::Docker),
        RuntimeFlag::Process => Some(RuntimeKind::Process),
    };
    if let Some(target) = args.remote.target()? {
        let runtime = runtime.map(|kind| kind.to_string());
        let mut words = vec!["doctor"];
        words.extend(args.json.then_some("--json"));
        words.extend(runtime.iter().flat_map(|kind| ["--runtime", kind]));
        words.extend(args.base_image.iter().flat_map(|image| ["--base-image", image]));
        words.extend(args.names.iter().map(String::as_str));
        return remote::run_there(&target, &words);
    }
    let preferences = Preferences { runtime, base_image: args.base_image };
    let diagnosis = session::with_progress(async |progress| {
        doctor::examine(&args.names, &preferences, progress).await
    })?;
    if args.json {
        output::json(&diagnosis)?;
    } else {
        output::print(&render(&diagnosis));
    }
    let is_content = args.names.is_empty() || diagnosis.labs.iter().all(|lab| lab.ready);
    Ok(if is_content { 0 } else { 4 })
}

fn render(Diagnosis { host, findings, labs }: &Diagnosis) -> String {
    let title = format!(
        "{}: {}, Linux {}, {}, {}",
        host.name,
        host.os,
        host.kernel,
        plural(host.cores, "core"),
        bytes(host.memory)
    );
    format!(
        "{}\n\n{}\n{}",
        style(printable(&title)).bold(),
        table(&["", "host", "found"], findings.iter().flat_map(check_rows)),
        table(&["", "to run", "runtime", "lacks"], labs.iter().flat_map(lab_rows))
    )
}

fn mark(ok: bool) -> String {
    if ok { style("✓").green() } else { style("✗").yellow() }.to_string()
}

fn hint(remedy: &str) -> String {
    style(format!("→ {}", printable(remedy))).dim().to_string()
}

fn check_rows(finding: &HostCheck) -> Vec<Vec<String>> {
    let first = vec![mark(finding.ok), finding.name.clone(), printable(&finding.detail)];
    let remedy =
        finding.remedy.iter().map(|remedy| vec![String::new(), String::new(), hint(remedy)]);
    [first].into_iter().chain(remedy).collect()
}

fn lab_rows(lab: &Fitness) -> Vec<Vec<String>> {
    let mut lines: Vec<String> =
        lab.lacks.iter().flat_map(|lack| [printable(&lack.problem), hint(&lack.remedy)]).collect();
    if lab.ready {
        let pulls = lab.pulls.iter().map(|image| format!("; the first run pulls {image}"));
        lines.push(printable(&format!("nothing{}", pulls.collect::<String>())));
    }
    let runtimes: Vec<_> = lab.runtimes.iter().map(ToString::to_string).collect();
    let mut head = [mark(lab.ready), printable(&lab.name), runtimes.join(", ")];
    lines
        .into_iter()
        .map(|line| std::mem::take(&mut head).into_iter().chain([line]).collect())
        .collect()
}
