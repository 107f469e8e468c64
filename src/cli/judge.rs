//! `reprolab judge`.

use std::path::PathBuf;

use anyhow::Context;
use reprolab_core::error::InputError;
use reprolab_core::judge;
use reprolab_core::record::{ScenarioRecord, written_keys};
use reprolab_core::scenario::{self, Setting, library};
use reprolab_core::util::text::suggest;

use super::flags::{Artifacts, Reporting};
use super::{Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder, or `latest`
    run: PathBuf,
    /// Judge by this file's checks and expectations, in place of the recorded ones
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// With --scenario: override a variable, on top of what the run was given
    #[arg(long, value_name = "NAME=VALUE", requires = "scenario")]
    set: Vec<Setting>,
    /// With --scenario: rewrite its golden files from this record
    #[arg(long, requires = "scenario")]
    bless: bool,
    #[command(flatten)]
    artifacts: Artifacts,
    #[command(flatten)]
    reporting: Reporting,
}

pub fn main(args: Args) -> Outcome {
    let mut record = args.artifacts.find(&args.run)?;
    if let Some(path) = &args.scenario {
        let only_one = record.scenarios.len() == 1;
        let names: Vec<String> =
            record.scenarios.iter().map(|recorded| recorded.scenario.name.clone()).collect();
        let recorded_settings = record
            .scenarios
            .first()
            .map(|first| first.scenario.settings.clone())
            .unwrap_or_default();
        for file in library::find_scenarios(path)? {
            let edited = scenario::load(&file, &[&recorded_settings[..], &args.set].concat())?;
            let edited = written_keys::hide_in(edited)?;
            let recorded = record
                .scenarios
                .iter_mut()
                .find(|recorded| only_one || recorded.scenario.name == edited.name);
            let recorded = recorded.ok_or_else(|| {
                InputError::new(format!("the run has no scenario `{}`", edited.name))
                    .hint(suggest(&edited.name, &names))
            })?;
            recorded.scenario = scenario::with_edited_checks(&recorded.scenario, &edited)?;
            if args.bless {
                bless(recorded)?;
            }
        }
    }
    args.reporting.give(&record, &judge::judge(&record))
}

/// Writes the goldens of a scenario whose paths are the user's own, and judges by them from now on.
pub fn bless(recorded: &mut ScenarioRecord) -> anyhow::Result<()> {
    for (file, text) in judge::blessed_goldens(recorded) {
        std::fs::create_dir_all(file.parent().unwrap_or(&file))
            .and_then(|()| reprolab_core::util::files::write_atomically(&file, text.as_bytes()))
            .with_context(|| format!("can't write {}", file.display()))?;
        output::note(&format!("blessed {}", file.display()));
        recorded
            .scenario
            .variants
            .iter_mut()
            .for_each(|plan| drop(plan.goldens.insert(file.clone(), text.clone())));
    }
    Ok(())
}
