//! `reprolab diff`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use reprolab_core::error::InputError;
use reprolab_core::judge;
use reprolab_core::record::Record;
use reprolab_core::util::text::suggest;
use reprolab_evidence::report::diff::{DEFAULT_LIMIT, Diff, Variant};

use super::flags::Artifacts;
use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder, or `latest`
    #[arg(value_name = "RUN")]
    before: PathBuf,
    /// The run to compare it with; without one, the first run's variants are compared
    #[arg(value_name = "RUN")]
    after: Option<PathBuf>,
    /// Compare only this variant; given twice, compare the first with the second
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// Compare only this scenario
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// Show at most this many entries of each list
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LIMIT as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Exit 1 if a verdict, or which checks failed, differs
    #[arg(long)]
    exit_code: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    artifacts: Artifacts,
}

pub fn main(args: Args) -> Outcome {
    if args.variant.len() > 2 {
        return Err(InputError::new("a diff has two sides")
            .hint("give --variant once or twice")
            .into());
    }
    let before = args.artifacts.find(&args.before)?;
    let after = args.after.as_ref().map(|run| args.artifacts.find(run)).transpose()?;
    let diff = compare(&args, &before, after.as_ref())?;
    if args.json {
        output::json(&diff)?;
    } else {
        output::print(&diff.render());
    }
    Ok((args.exit_code && diff.outcome_changed()).into())
}

fn compare(args: &Args, before: &Record, after: Option<&Record>) -> Result<Diff, InputError> {
    let (runs, limit) = ((before, after.unwrap_or(before)), args.limit.into());
    let verdicts = (judge::judge(before), after.map(judge::judge));
    let old = in_scenario(Variant::all(before, &verdicts.0), args)?;
    let new = in_scenario(Variant::all(runs.1, verdicts.1.as_ref().unwrap_or(&verdicts.0)), args)?;
    let name = args.variant.first();

    if let [first, second] = &args.variant[..] {
        let pairs = across(&named(&old, Some(first))?, &named(&new, Some(second))?);
        if pairs.is_empty() {
            return Err(InputError::new(format!(
                "`{first}` and `{second}` share no scenario and matrix cell"
            ))
            .hint("name one of each in full, like `stock[n=2]`, or pass --scenario"));
        }
        return Ok(Diff::of_pairs(runs, &pairs, limit));
    }
    if after.is_some() {
        let diff = Diff::of_namesakes(runs, &named(&old, name)?, &named(&new, name)?, limit);
        if diff.pairs.is_empty() {
            return Err(InputError::new("the two runs have no variant in common")
                .hint("name one of each: --variant FIRST --variant SECOND"));
        }
        return Ok(diff);
    }
    let with_baseline = |variant| Some((Variant::baseline(&variant, &old)?, variant));
    let pairs: Vec<_> = named(&old, name)?.into_iter().filter_map(with_baseline).collect();
    if pairs.is_empty() {
        return Err(InputError::new("there is nothing to compare it with")
            .hint("name a second run, or two variants: --variant FIRST --variant SECOND"));
    }
    Ok(Diff::of_pairs(runs, &pairs, limit))
}

/// Two variants as they are; else each with those of its own scenario and matrix cell.
fn across<'a>(old: &[Variant<'a>], new: &[Variant<'a>]) -> Vec<(Variant<'a>, Variant<'a>)> {
    let pairs = old.iter().flat_map(|old| new.iter().map(move |new| (*old, *new)));
    let belong = |(a, b): &(Variant, Variant)| {
        a.result.scenario == b.result.scenario && a.plan().shares_cell(b.plan())
    };
    pairs.filter(|pair| (old.len(), new.len()) == (1, 1) || belong(pair)).collect()
}

fn in_scenario<'a>(all: Vec<Variant<'a>>, args: &Args) -> Result<Vec<Variant<'a>>, InputError> {
    let Some(name) = &args.scenario else { return Ok(all) };
    let kept: Vec<_> = all.iter().filter(|one| one.result.scenario == *name).copied().collect();
    if kept.is_empty() {
        return Err(unknown("scenario", name, &all, |one| &one.result.scenario));
    }
    Ok(kept)
}

fn named<'a>(all: &[Variant<'a>], name: Option<&String>) -> Result<Vec<Variant<'a>>, InputError> {
    let Some(name) = name else { return Ok(all.to_vec()) };
    let kept: Vec<_> = all.iter().filter(|one| one.plan().is_named(name)).copied().collect();
    if kept.is_empty() {
        return Err(unknown("variant", name, all, |one| &one.result.variant));
    }
    Ok(kept)
}

fn unknown<'a>(
    what: &str,
    name: &str,
    all: &[Variant<'a>],
    name_of: impl Fn(&Variant<'a>) -> &'a String,
) -> InputError {
    let run = all.first().map_or("the run".into(), |one| one.run.dir.to_string_lossy());
    InputError::new(format!("{run} has no {what} `{name}`"))
        .hint(suggest(name, all.iter().map(name_of).collect::<BTreeSet<_>>()))
}
