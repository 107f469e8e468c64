//! Names the graph node at which a device first differs from the CPU, for each such finding.

use anyhow::Result;
use reprolab_core::judge::location::Status;
use reprolab_core::progress::Progress;
use reprolab_core::scenario;
use reprolab_search::known::Known;
use reprolab_search::store::Finding;

use crate::cause::locate::locate;
use crate::run::Executor;
use crate::search::ReportedFinding;
use crate::search::folder::{Folder, RUNS_DIR};

pub async fn located(
    all: &[(Finding, ReportedFinding)],
    known: &[Known],
    folder: &Folder,
    executor: &Executor,
    progress: &Progress,
) -> Vec<ReportedFinding> {
    let mut executor = executor.clone();
    executor.options.artifacts = folder.path.join(RUNS_DIR);
    let mut located = Vec::new();
    for (found, finding) in all {
        let mut finding = finding.clone();
        // Graphs can be watched only on this machine.
        let can_watch = executor.target.is_none() && !progress.cancel.is_cancelled();
        if found.failing.case.setups.len() > 1 && can_watch {
            progress.note(format!("locating: {}", finding.title));
            match first_node(&finding, &executor, &progress.nested("locating")).await {
                Ok(None) => {}
                Ok(Some(node)) => {
                    // The same node of another layer has another number.
                    finding.cause = Some(node.replace(|it: char| it.is_ascii_digit(), ""));
                    let has_cause =
                        |it: &&Known| it.has_cause(finding.cause.as_deref(), finding.severity);
                    if let Some(accepted) = known.iter().find(has_cause) {
                        (finding.known, finding.reason) = (true, accepted.reason.clone());
                    }
                    finding.node = Some(node);
                }
                Err(error) => progress.note(format!("it can't be located: {error:#}")),
            }
        }
        located.push(finding);
    }
    located
}

async fn first_node(
    finding: &ReportedFinding,
    executor: &Executor,
    progress: &Progress,
) -> Result<Option<String>> {
    let (scenario, names) = (scenario::load(&finding.scenario, &[])?, ["reference", "found"]);
    let found =
        Box::pin(locate(scenario, names.map(String::from), None, executor, progress)).await?;
    let first = found.location.nodes.first().filter(|_| found.location.status == Status::Located);
    Ok(first.map(|it| format!("{} {} on {}", it.op, it.name, it.backend)))
}
