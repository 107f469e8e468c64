//! `reprolab hunt`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprolab_core::error::InputError;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::{Scenario, Setting, Time};
use reqwest::Url;

use super::bisect::scenario_to_search;
use super::flags::{Execution, Searching, Selection};
use super::run::server_url;
use super::{Outcome, output, session};
use crate::hunt;
use crate::ledger::accepted;
use crate::search::Choice;

const DEFAULT_BUDGET: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Gives the lab, source, patches, model, args and limits; its steps are not used
    scenario: Option<PathBuf>,
    /// The scenario's variant [default: the first]
    #[arg(long, value_name = "NAME", requires = "scenario")]
    variant: Option<String>,
    /// Override a variable of the scenario (repeatable)
    #[arg(long, value_name = "NAME=VALUE", requires = "scenario")]
    set: Vec<Setting>,
    /// A lab's name or file [default: llama-cpp-cpu]
    #[arg(long)]
    lab: Option<String>,
    /// As KIND:WHAT, like conda:llama.cpp=9222 or git:URL#REV [default: the lab's]
    #[arg(long)]
    source: Option<String>,
    /// A diff, a folder or glob of them, or REPOSITORY#A..B (repeatable)
    #[arg(long)]
    patch: Vec<PathBuf>,
    /// A name, a file, or hf:OWNER/REPO/FILE [default: tiny generated ones]
    #[arg(long)]
    model: Option<String>,
    /// Use a server that is already running. The hunt may crash it
    #[arg(long, value_parser = server_url, conflicts_with_all = ["source", "patch", "model"])]
    url: Option<Url>,
    /// Agree that the server at --url, which is not on loopback, may be crashed
    #[arg(long, requires = "url")]
    may_crash_server: bool,
    /// Send this with every request, like 'Authorization: Bearer {{ secret.KEY }}'
    #[arg(long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// A chat template, or a folder of them (repeatable) [default: your model's, or the source's]
    #[arg(long, value_name = "FILE|DIR")]
    template: Vec<PathBuf>,
    /// Only these architectures [default: your model's, or all that the build knows]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    arch: Vec<String>,
    /// Stop after this many cases
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    cases: Option<u64>,
    /// Stop after this long, not counting builds [default: 2m, without --cases]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// How many engines run at once [default: three for two cores, or four pods]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// With --on slurm:// or k8s://: share the hunt among so many jobs, as one array or indexed Job
    #[arg(long, value_name = "N", requires = "on", conflicts_with = "url", value_parser = clap::value_parser!(u32).range(1..=256))]
    nodes: Option<u32>,
    /// Remove the store's hunts after this long, but for the last ten and those that the ledger needs
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = humantime::parse_duration)]
    keep_for: Duration,
    /// Print one JSON object in place of the table
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    pub searching: Searching,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as 'NAME: VALUE'")?;
    Ok((name.trim().into(), value.trim().into()))
}

pub fn main(mut args: Args) -> Outcome {
    args.url.iter().try_for_each(|url| require_consent(url, args.may_crash_server))?;
    let scenario = args.scenario.as_ref().map(|path| one_variant(path, &args)).transpose()?;
    let mut executor = args.execution.executor()?;
    executor.options.url = args.url;
    if args.nodes.is_some() && !executor.target.as_ref().is_some_and(|it| it.is_scheduled()) {
        return Err(InputError::new("--nodes needs a scheduler")
            .hint("pass --on slurm://PARTITION or --on k8s://CONTEXT/NAMESPACE")
            .into());
    }
    args.searching.known.extend(accepted::usual_file());
    let mut named = args.searching.focus.clone();
    let implied =
        [(Focus::Templates, args.template.len()), (Focus::Architectures, args.arch.len())];
    named.extend(
        implied
            .iter()
            .filter(|it| it.1 > 0 && !args.searching.focus.contains(&it.0))
            .map(|it| it.0),
    );
    let options = hunt::Options {
        focus: named.clone(),
        templates: args.template,
        cases: args.cases,
        budget: args.budget.or(args.cases.is_none().then_some(DEFAULT_BUDGET)).map(Time),
        jobs: args.jobs.and_then(NonZeroU32::new),
        known: args.searching.known()?,
        known_paths: args.searching.known.clone(),
        has_chosen_folder: args.searching.output.is_some(),
        seed: args.execution.seed,
        nodes: args.nodes.and_then(NonZeroU32::new),
        store: args.execution.artifacts.artifacts.clone(),
        keep_for: args.keep_for,
        output: args.searching.output(&args.execution.artifacts, "hunt"),
    };
    // Nothing caps the memory of someone else's server.
    let unasked = Focus::ALL
        .into_iter()
        .filter(|it| *it != Focus::Limits || executor.options.url.is_none())
        .collect();
    let choice = Choice {
        scenario,
        lab: args.lab,
        source: args.source,
        patches: args.patch,
        model: args.model,
        args: args.searching.args,
        headers: args.header.into_iter().collect(),
        focus: if args.searching.focus.is_empty() && args.arch.is_empty() {
            unasked
        } else {
            named
        },
        memory_max: args.searching.memory_max,
        architectures: args.arch,
        has_fixed_args: args.searching.fixed_args,
        is_external: executor.options.url.is_some(),
        ..Choice::default()
    };
    let result = session::with_progress(async |progress| {
        hunt::hunt(&choice, &options, &executor, progress).await
    })?;
    match args.json {
        true => output::json(&result)?,
        false => output::print(&super::hunt_summary::render(&result)),
    }
    result.error.iter().for_each(|error| output::error(error));
    Ok(session::interrupted_code().unwrap_or(result.exit_code()))
}

fn require_consent(url: &Url, is_given: bool) -> Result<(), InputError> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback());
    if !is_loopback && !is_given {
        return Err(InputError::new(format!(
            "a hunt may crash the server at {url}, which is not on loopback"
        ))
        .hint("if it is yours and nobody relies on it, pass --may-crash-server"));
    }
    output::note(&format!("warning: a hunt may crash the server at {url}"));
    Ok(())
}

fn one_variant(path: &Path, args: &Args) -> Result<Scenario, InputError> {
    let variant = Vec::from_iter(args.variant.clone());
    let mut scenario =
        scenario_to_search(&Selection { variant, tag: Vec::new(), set: args.set.clone() }, path)?;
    scenario.variants.retain(|plan| args.variant.as_ref().is_none_or(|name| plan.is_named(name)));
    if let [first, _, ..] = &scenario.variants[..] {
        output::note(&format!(
            "hunting on the variant `{}`; --variant chooses another",
            first.name
        ));
    }
    scenario.variants.truncate(1);
    Ok(scenario)
}
