//! `reprolab replay`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use reprolab_core::error::InputError;
use reprolab_core::judge::Verdicts;
use reprolab_core::scenario::{RuntimeKind, Scenario};
use reprolab_core::util::text::printable;
use reprolab_evidence::bundle::{self, Bundle, Claim, Substitutes};
use reprolab_evidence::report;
use reqwest::Url;
use serde_json::json;

use super::flags::{Execution, Reporting};
use super::{Outcome, output, session};
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// A bundle
    #[arg(value_name = "FILE.zip")]
    file: PathBuf,
    /// Run its commands without asking
    #[arg(long)]
    trust: bool,
    /// Hand it this environment variable (repeatable)
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// Run only this variant, and any that its checks compare with (repeatable)
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// Use this model in place of the recorded one
    #[arg(long, value_name = "PATH")]
    model: Option<PathBuf>,
    /// Build this checkout in place of the recorded source
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Use a server that is already running; nothing is built or started
    #[arg(long, value_parser = super::run::server_url, conflicts_with_all = ["model", "source"])]
    url: Option<Url>,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    reporting: Reporting,
}

pub fn main(args: Args) -> Outcome {
    let bundle = Bundle::open(&args.file)?;
    let scenarios =
        bundle.scenarios(&args.variant, &Substitutes { model: args.model, source: args.source })?;
    let mut executor = args.execution.executor()?;
    let options = &mut executor.options;
    options.seed = args.execution.seed.unwrap_or(bundle.record.info.seed);
    options.url = args.url;
    if options.preferences.runtime.is_none() && bundle.ran_as_processes() {
        options.preferences.runtime = Some(RuntimeKind::Process);
    }

    let runtime = options.preferences.runtime.map_or("auto".into(), |kind| kind.to_string());
    output::note(&format!(
        "{} would run as you, and a process can reach all that you can. Runtime: {runtime}.\n\n{}",
        args.file.display(),
        bundle::disclose(&scenarios)
    ));
    if bundle.is_external() && options.url.is_none() {
        return Err(InputError::new("the bundle's run used a server that its author had started")
            .hint("start one like it, and pass --url")
            .into());
    }
    if options.url.is_none() && executor.target.is_none() {
        Substitutes::require_for(&scenarios)?;
    }
    require_named(&scenarios, &args.secret)?;
    if !args.trust {
        ask()?;
    }
    withhold_variables(&args.secret, executor.target.is_some());

    let record = session::with_progress(async |progress| executor.run(&scenarios, progress).await)?;
    let verdicts = run::conclude(&record)?;
    let changes = changed_verdicts(&bundle.verdicts, &verdicts);
    let differences = report::diff::between(&bundle.record, &record);
    if args.reporting.json {
        output::json(&json!({
            "run_dir": verdicts.run_dir,
            "results": verdicts.results,
            "recorded": bundle.manifest.verdicts,
            "same_verdicts": changes.is_empty(),
            "differences": differences,
        }))?;
    } else {
        output::note("");
        output::verdicts(&verdicts, false)?;
        // The folder that it was unpacked in is about to go.
        let (unpacked, name) = (bundle.record.dir.to_string_lossy(), args.file.to_string_lossy());
        let differences = differences.render().replace(&*unpacked, &printable(&name));
        output::print(&format!("\nFrom the bundle's run to this one:\n{differences}\n"));
        output::print(&printable(&match changes.is_empty() {
            true => "The verdicts are the same as in the bundle.\n".into(),
            false => format!("The verdicts differ from the bundle's:\n{}", changes.concat()),
        }));
    }
    let Reporting { junit, allow_skips, .. } = &args.reporting;
    junit.iter().for_each(|file| super::output::write_junit(file, &record, &verdicts));
    Ok(session::interrupted_code().unwrap_or(verdicts.exit_code(*allow_skips)))
}

fn require_named(scenarios: &[Scenario], named: &[String]) -> Result<(), InputError> {
    let plans = scenarios.iter().flat_map(|scenario| &scenario.variants);
    let wanted: BTreeSet<String> = plans.flat_map(|plan| plan.secrets()).collect();
    match wanted.iter().find(|name| !named.contains(name)) {
        Some(name) => {
            Err(InputError::new(format!("the bundle reads the secret {name}, so nothing was run"))
                .hint(format!("to hand it that variable, pass --secret {name}")))
        }
        None => Ok(()),
    }
}

fn ask() -> Result<(), InputError> {
    write!(std::io::stderr(), "Run it? [y/N] ").ok();
    let mut answer = String::new();
    if !std::io::stdin().read_line(&mut answer).is_ok_and(|length| length > 0) {
        output::note("");
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(InputError::new("nothing was run").hint("answer yes, or pass --trust")),
    }
}

/// Installers, converters and fix scripts inherit this process's environment.
fn withhold_variables(named: &[String], is_remote: bool) {
    for (name, value) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_kept = named.iter().any(|secret| *secret == text)
            || (is_remote && text == "SSH_AUTH_SOCK")
            || bundle::is_harmless_variable(&text, &value.to_string_lossy());
        if !is_kept && !text.is_empty() && !text.contains('=') {
            // SAFETY: no other thread has been started yet.
            unsafe { std::env::remove_var(&name) };
        }
    }
}

fn changed_verdicts(recorded: &Verdicts, now: &Verdicts) -> Vec<String> {
    let change = |now: Claim| {
        let mut claims = recorded.results.iter().map(Claim::of);
        let then =
            claims.find(|then| (&then.scenario, &then.variant) == (&now.scenario, &now.variant))?;
        (!then.agrees_with(&now))
            .then(|| format!("  {} / {}: was {then}, is {now}\n", now.scenario, now.variant))
    };
    now.results.iter().map(Claim::of).filter_map(change).collect()
}
