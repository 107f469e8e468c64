//! Scores a whole reply on an idle engine.
//!
//! Only the reply's text is known, since asking for tokens would have changed the request. Text can
//! be split into tokens in many ways, and the usual split is not always the one that was generated.
//! So this searches for any split in which no token lies more than the margin below the best.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use reprolab_core::dialect::Choice;
use reprolab_core::dialect::scoring::{Caller, Greedy, Position, Scorer, Token};
use reprolab_core::record::{Rescore, ScoredToken};
use serde_json::Value;

use crate::engine::HttpRequest;

/// A split of the reply's first `offset` bytes.
#[derive(Clone, Default)]
struct Split {
    ids: Vec<u64>,
    tokens: Vec<ScoredToken>,
    offset: usize,
    worst: f64,
    /// Its last token is an end token.
    ended: bool,
}

struct Search<'a> {
    text: &'a [u8],
    /// Whether an end token must follow the text.
    needs_end: bool,
    /// With `ignore_eos`, end tokens are never the best, however likely.
    ignores_end: bool,
    margin: f64,
    open: Vec<Split>,
    seen: HashSet<(usize, u64, bool)>,
    /// The split that got furthest before a token too unlikely, and where that token starts.
    furthest: Option<(usize, Split)>,
}

pub async fn rescore<C: Caller>(
    scorer: &Scorer<'_, C>,
    request: &HttpRequest,
    reply: &Choice,
    margin: f64,
    key: String,
) -> Rescore {
    match search(scorer, request, reply, margin).await {
        Ok((split, complete)) => Rescore { key, tokens: split.tokens, complete, obstacle: None },
        Err(error) => Rescore {
            key,
            tokens: Vec::new(),
            complete: false,
            obstacle: Some(format!("{error:#}")),
        },
    }
}

async fn search<C: Caller>(
    scorer: &Scorer<'_, C>,
    request: &HttpRequest,
    reply: &Choice,
    margin: f64,
) -> Result<(Split, bool)> {
    let body: Value =
        serde_json::from_slice(&request.body).context("the request's body is not JSON")?;
    let greedy = Greedy::of(&body)?;
    // A router has several models, and vLLM serves each adapter as one.
    let scorer = Scorer { model: body["model"].as_str().or(scorer.model), ..*scorer };
    let prompt = scorer.prompt_of(&request.path, &body).await?;
    // A character that the token limit cut in half is shown as a replacement mark.
    let text =
        if reply.was_cut_off() { reply.text.trim_end_matches('\u{fffd}') } else { &reply.text };
    let mut search = Search {
        text: text.as_bytes(),
        needs_end: !reply.was_cut_off() && !greedy.has_stop_strings,
        ignores_end: greedy.ignores_end,
        margin,
        open: vec![Split::default()],
        seen: HashSet::new(),
        furthest: None,
    };
    let mut calls_left = 100 + text.len();
    while let Some(split) = search.take_most_promising() {
        if search.is_complete(&split) || (!scorer.can_continue() && !split.tokens.is_empty()) {
            return Ok((split, true));
        }
        calls_left = calls_left
            .checked_sub(1)
            .context("there are too many ways to split the reply into tokens")?;
        let prefix = [&prompt[..], &split.ids].concat();
        let positions =
            scorer.positions(&request.path, &body, &prefix, &search.text[split.offset..]).await?;
        ensure!(!positions.is_empty(), "the idle engine generated nothing");
        search.walk(split, &positions, !scorer.can_continue());
    }
    search
        .furthest
        .map(|(_, split)| (split, false))
        .context("the reply can't be split into the engine's tokens")
}

impl Search<'_> {
    fn take_most_promising(&mut self) -> Option<Split> {
        let rank = |a: &Split, b: &Split| {
            (a.offset, a.ended).cmp(&(b.offset, b.ended)).then(b.worst.total_cmp(&a.worst))
        };
        let index = (0..self.open.len()).max_by(|a, b| rank(&self.open[*a], &self.open[*b]))?;
        Some(self.open.swap_remove(index))
    }

    fn is_complete(&self, split: &Split) -> bool {
        split.offset == self.text.len() && (split.ended || !self.needs_end)
    }

    /// Follows the engine's positions for as long as they agree with the text, and opens the other
    /// splits that branch off on the way.
    fn walk(&mut self, mut split: Split, positions: &[Position], only_at_difference: bool) {
        for position in positions {
            let followed = self.extend(&split, position, &position.followed, true);
            let mut fitted = followed.is_some();
            if !(only_at_difference && fitted) {
                for token in position.listed.iter().filter(|token| **token != position.followed) {
                    if let Some(branch) = self.extend(&split, position, token, false) {
                        fitted = true;
                        self.offer(split.offset, branch);
                    }
                }
            }
            match followed {
                Some(next) if next.worst <= self.margin && !self.is_complete(&next) => split = next,
                Some(next) => return self.offer(split.offset, next),
                None if fitted => return,
                None => return self.dead_end(split, position),
            }
        }
        self.offer(split.offset, split);
    }

    /// The split with one more token, if that token is what the text has next.
    fn extend(
        &self,
        split: &Split,
        position: &Position,
        token: &Token,
        is_followed: bool,
    ) -> Option<Split> {
        let rest = &self.text[split.offset..];
        // Chat templates trim white space at both ends of a reply.
        let trimmed = if split.offset == 0 { token.bytes.trim_ascii_start() } else { &token.bytes };
        let (length, ended) = match [&token.bytes[..], trimmed]
            .into_iter()
            .find(|bytes| !bytes.is_empty() && rest.starts_with(bytes))
        {
            Some(bytes) => (bytes.len(), false),
            None if rest.is_empty() && token.ends => (0, true),
            None if token.bytes.trim_ascii_end() == rest && !token.bytes.is_empty() => {
                (rest.len(), false)
            }
            None if split.offset == 0 && trimmed.is_empty() && !token.bytes.is_empty() => {
                (0, false)
            }
            // vLLM shows a token that ends inside a character as nothing.
            None if is_followed
                && token.bytes.is_empty()
                && !rest.trim_ascii_start().iter().take(4).all(u8::is_ascii) =>
            {
                (0, false)
            }
            None => return None,
        };
        // Tokens that add no text must not go on for ever.
        if length == 0 && split.tokens.len() > split.offset + 8 {
            return None;
        }
        let text = if ended {
            ScoredToken::END.into()
        } else {
            String::from_utf8_lossy(&token.bytes).into_owned()
        };
        let mut next = self.with(split.clone(), position, text, token.logprob, false);
        next.ids.push(token.id);
        (next.offset, next.ended) = (split.offset + length, ended);
        Some(next)
    }

    fn with(
        &self,
        mut split: Split,
        position: &Position,
        text: String,
        logprob: f64,
        at_least: bool,
    ) -> Split {
        let allowed = position
            .listed
            .iter()
            .filter(|token| !token.ends)
            .max_by(|a, b| a.logprob.total_cmp(&b.logprob));
        let best =
            allowed.filter(|_| self.ignores_end && position.best.ends).unwrap_or(&position.best);
        let gap = (best.logprob - logprob).max(0.0);
        let shown = |token: &Token| match &token.bytes[..] {
            [] => ScoredToken::END.into(),
            bytes => String::from_utf8_lossy(bytes).into_owned(),
        };
        let others = position.listed.iter().map(|it| (shown(it), best.logprob - it.logprob));
        let near = others.filter(|(other, gap)| *gap <= self.margin && *other != text).collect();
        split.worst = split.worst.max(gap);
        split.tokens.push(ScoredToken { text, gap, at_least, best: shown(best), near });
        split
    }

    fn offer(&mut self, token_start: usize, split: Split) {
        if split.worst > self.margin {
            self.keep_if_furthest(token_start, split);
        } else if self.seen.insert((
            split.offset,
            split.ids.last().copied().unwrap_or(0),
            split.ended,
        )) {
            self.open.push(split);
        }
    }

    /// No listed token fits, so the one that was generated is less likely than all of them.
    fn dead_end(&mut self, split: Split, position: &Position) {
        let floor =
            position.listed.iter().map(|token| token.logprob).fold(position.best.logprob, f64::min);
        let rest = String::from_utf8_lossy(&self.text[split.offset..]);
        let word: String = rest
            .chars()
            .take(1)
            .chain(rest.chars().skip(1).take_while(|c| c.is_alphanumeric()).take(15))
            .collect();
        let start = split.offset;
        let text = if word.is_empty() { ScoredToken::END.into() } else { word };
        let split = self.with(split, position, text, floor, true);
        self.keep_if_furthest(start, split);
    }

    fn keep_if_furthest(&mut self, token_start: usize, split: Split) {
        let is_better = |(start, old): &(usize, Split)| {
            token_start > *start || (token_start == *start && split.worst < old.worst)
        };
        if self.furthest.as_ref().is_none_or(is_better) {
            self.furthest = Some((token_start, split));
        }
    }
}

#[cfg(test)]
mod tests;
