//! Opens a stranger's bundle. Nothing in it is executed.

use std::path::Path;

use anyhow::{Context, Result};
use reprolab_core::judge::{self, Verdicts};
use reprolab_core::record::{Integrity, Record};
use reprolab_core::scenario::{Scenario, built_in};
use tempfile::TempDir;

use super::archive::{self, Checked, refusal};
use super::{Claim, Manifest, RUN_DIR};

/// What a packed scenario's paths begin with.
pub const FILES: &str = "{{ files }}";

/// A bundle whose sums match. If this judge gave its verdicts, they follow from its record.
pub struct Bundle {
    pub manifest: Manifest,
    /// In a folder that goes when this is dropped.
    pub record: Record,
    /// By this judge. The manifest has the stored ones, in the same order.
    pub verdicts: Verdicts,
    _unpacked: TempDir,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let mut checked = Checked::read(path)?;
        let unpacked = tempfile::Builder::new()
            .prefix("reprolab-bundle-")
            .tempdir()
            .context("can't make a temporary folder")?;
        checked.unpack(unpacked.path()).context("can't unpack the bundle")?;
        let record = Record::open(&unpacked.path().join(RUN_DIR)).map_err(|error| {
            let message = error.message.replace(&format!("{}/", unpacked.path().display()), "");
            refusal(path, &message)
        })?;
        for recorded in &record.scenarios {
            if let Some(stray) = path_outside(&recorded.scenario) {
                let reason = format!("its scenario reads {}, outside its folder", stray.display());
                return Err(refusal(path, &reason).into());
            }
            for (plan, variant) in recorded.scenario.variants.iter().zip(recorded.variants()) {
                if let Integrity::Damaged(file) = variant.integrity {
                    let reason = format!(
                        "{file} of `{}` doesn't match its seal, so it was edited",
                        plan.name
                    );
                    return Err(refusal(path, &reason).into());
                }
            }
        }
        let verdicts = judge::judge(&record);
        let stored = std::fs::read(record.dir.join(judge::VERDICTS_FILE)).unwrap_or_default();
        require_consistent(&checked.manifest, &stored, &verdicts)
            .map_err(|reason| refusal(path, &reason))?;
        Ok(Self { manifest: checked.manifest, record, verdicts, _unpacked: unpacked })
    }

    /// Whether this judge says of every variant what the bundle says.
    pub fn has_same_verdicts(&self) -> bool {
        self.verdicts
            .results
            .iter()
            .map(Claim::of)
            .zip(&self.manifest.verdicts)
            .all(|(a, b)| a == *b)
    }
}

/// `stored` is verdicts.json.
fn require_consistent(
    manifest: &Manifest,
    stored: &[u8],
    verdicts: &Verdicts,
) -> Result<(), String> {
    let claimed = manifest.verdicts.iter().map(|it| (&it.scenario, &it.variant));
    if !claimed.eq(verdicts.results.iter().map(|it| (&it.scenario, &it.variant))) {
        return Err("its manifest and its record have different variants".into());
    }
    let stored: serde_json::Value = serde_json::from_slice(stored).unwrap_or_default();
    for (index, (claim, result)) in manifest.verdicts.iter().zip(&verdicts.results).enumerate() {
        let (variant, judged) = (&claim.variant, Claim::of(result));
        let listed = stored["results"][index]["checks"].as_array();
        let is_new = |check: &str| {
            built_in::find(check).is_some()
                && listed.is_some_and(|all| all.iter().all(|it| it["check"] != check))
        };
        let had_fewer_checks = result.failed.iter().any(|it| is_new(&it.check));
        if manifest.judge == judge::REVISION && !had_fewer_checks && *claim != judged {
            return Err(format!(
                "it says that `{variant}` is {claim}, and its record gives {judged}"
            ));
        }
        if stored["results"][index]["verdict"] != claim.verdict.to_string() {
            return Err(format!(
                "{} doesn't say that `{variant}` is {claim}",
                judge::VERDICTS_FILE
            ));
        }
    }
    Ok(())
}

/// A file that the tool itself would read for this scenario, and that is not the bundle's own.
pub fn path_outside(scenario: &Scenario) -> Option<&Path> {
    // A path made from a variable with no value leads nowhere, and such a plan never runs.
    let plans = scenario.variants.iter().filter(|plan| plan.unset.is_empty());
    let of_plans = plans.flat_map(|plan| {
        let bodies = plan.requests().filter_map(|(_, request)| request.body_file());
        let keyed = plan.patches.iter().chain(bodies).map(|file| &file.0);
        keyed.chain(&plan.folders).chain(plan.goldens.keys())
    });
    let is_inside = |path: &Path| match path.to_str().and_then(|path| path.strip_prefix(FILES)) {
        Some("") => true,
        Some(rest) => rest.strip_prefix('/').is_some_and(archive::is_plain_path),
        None => false,
    };
    scenario.files.iter().chain(of_plans).map(|path| &**path).find(|path| !is_inside(path))
}
