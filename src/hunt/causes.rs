//! Makes one entry of the findings that have one cause.

use crate::search::ReportedFinding;

/// They come worst first, so each entry is led by its worst. A known one never takes in a new one.
pub fn grouped(findings: Vec<ReportedFinding>) -> Vec<ReportedFinding> {
    let mut entries: Vec<ReportedFinding> = Vec::new();
    for finding in findings {
        let is_same = |it: &&mut ReportedFinding| {
            it.cause.is_some() && it.cause == finding.cause && it.known == finding.known
        };
        match entries.iter_mut().find(is_same) {
            Some(entry) => {
                let more = [&finding.templates, &finding.architectures];
                for (all, more) in
                    [&mut entry.templates, &mut entry.architectures].into_iter().zip(more)
                {
                    all.extend_from_slice(more);
                    all.sort();
                    all.dedup();
                }
                entry.also.push(finding);
            }
            None => entries.push(finding),
        }
    }
    entries
}
