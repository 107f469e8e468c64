//! `same_as: {variant}` with a `margin`: two greedy replies may part at a near tie.

use super::show::diff;
use super::solo::by_gaps;
use super::{CheckOutcome, Kind};
use crate::record::{Rescore, ScoredToken};

/// Each reply has been scored on its own variant's idle engine. The error says why that isn't
/// enough.
pub fn judge(
    (ours, our_scores): (&str, &Rescore),
    (theirs, their_scores): (&str, &Rescore),
    margin: f64,
    other: &str,
) -> Result<CheckOutcome, String> {
    let (text, mut said) = (ours.trim_start(), String::new());
    let shared = text.bytes().zip(theirs.trim_start().bytes()).take_while(|(a, b)| a == b).count();
    let mut is_near = false;
    for token in &their_scores.tokens {
        // How far into our text it leads, if it fits there.
        let reach = |piece: &str| match piece {
            ScoredToken::END => (text.trim_end() == said.trim()).then_some(usize::MAX),
            _ => {
                let longer = said.clone() + piece;
                text.starts_with(longer.trim_start()).then(|| longer.trim_start().len())
            }
        };
        let near = token.near.iter().filter(|(_, gap)| *gap <= margin);
        let furthest = near.filter_map(|(piece, _)| reach(piece)).max();
        // Our word may begin as theirs does, and go on differently.
        is_near |= furthest > Some(shared);
        if reach(&token.text).is_some() {
            said += &token.text;
            continue;
        }
        if is_near || furthest.is_some() {
            // After that the two have other prefixes, so only our own engine can judge the rest.
            return by_gaps(our_scores, margin);
        } else if token.text.contains('\u{fffd}') || token.gap > margin {
            break;
        }
        let ours_next: String = text[said.trim_start().len()..].chars().take(20).collect();
        let evidence = format!(
            "it parts from {other} at {ours_next:?}, which there lies more than {margin} nats below {:?}",
            token.best
        );
        return Ok(CheckOutcome::failed(Kind::Differs.of("unlikely token"), evidence)
            .with(|failure| failure.detail = Some(diff(theirs, ours, other, "this"))));
    }
    let why = their_scores.obstacle.as_deref().unwrap_or("its scores don't reach that far");
    Err(format!("the reply differs from {other}, and can't be scored: {why}"))
}
