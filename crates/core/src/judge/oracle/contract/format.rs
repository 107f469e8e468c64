//! Structured output besides a schema: JSON mode, a regex, a choice or a grammar.

use regex_automata::hybrid::dfa::DFA;
use regex_automata::{Anchored, Input, MatchKind};

use super::grammar::{Fit, Grammar};
use super::{CheckOutcome, Pair, breach, quoted};
use crate::dialect::{Choice, Format};

pub enum FormatJudge {
    Regex(Box<DFA>),
    Choice(Vec<String>),
    Grammar(Grammar),
}

impl FormatJudge {
    pub fn new(format: &Format) -> Result<Self, String> {
        match format {
            Format::Choice(choices) => Ok(Self::Choice(choices.clone())),
            Format::Grammar(text) => Grammar::parse(text)
                .map(Self::Grammar)
                .ok_or("the grammar is not plain GBNF".into()),
            Format::Regex(pattern) => {
                let config = DFA::config().match_kind(MatchKind::All);
                let built = DFA::builder().configure(config).build(&format!("(?:{pattern})$"));
                built
                    .map(|dfa| Self::Regex(dfa.into()))
                    .map_err(|_| "the regex can't be read".into())
            }
        }
    }

    pub(super) fn judge(&self, pair: Pair, choice: &Choice) -> Option<CheckOutcome> {
        if pair.asked.echoes || (choice.text.is_empty() && !choice.has_only_text()) {
            return None;
        }
        let may_be_cut = pair.was_cut_off(choice) || !pair.asked.stops.is_empty();
        // A character that the token limit cut in half is shown as a replacement mark.
        let text = if may_be_cut { choice.text.trim_end_matches('\u{fffd}') } else { &choice.text };
        // Chat templates trim white space at both ends of a reply.
        let paddings = [("", ""), (" ", ""), ("\n", ""), ("", " "), ("", "\n"), (" ", "\n")];
        for (before, after) in paddings {
            match self.fit(&[before, text, after].concat()) {
                None => {
                    return Some(CheckOutcome::Unobserved(
                        "the format is too costly to match".into(),
                    ));
                }
                Some(Fit::Whole) => return Some(CheckOutcome::Passed),
                Some(Fit::Beginning) if may_be_cut => return Some(CheckOutcome::Passed),
                Some(_) => {}
            }
        }
        let what = match self {
            Self::Regex(_) => "doesn't match the regex",
            Self::Choice(_) => "is none of the choices",
            Self::Grammar(_) => "doesn't follow the grammar",
        };
        Some(breach(what, format!("the reply {what}: {}", quoted(&choice.text))))
    }

    fn fit(&self, text: &str) -> Option<Fit> {
        match self {
            Self::Regex(dfa) => fit_regex(dfa, text),
            Self::Grammar(grammar) => grammar.fit(text),
            Self::Choice(choices) if choices.iter().any(|it| it == text) => Some(Fit::Whole),
            Self::Choice(choices) if choices.iter().any(|it| it.starts_with(text)) => {
                Some(Fit::Beginning)
            }
            Self::Choice(_) => Some(Fit::Neither),
        }
    }
}

fn fit_regex(dfa: &DFA, text: &str) -> Option<Fit> {
    let cache = &mut dfa.create_cache();
    let mut state =
        dfa.start_state_forward(cache, &Input::new(text).anchored(Anchored::Yes)).ok()?;
    for byte in text.bytes() {
        state = dfa.next_state(cache, state, byte).ok()?;
        if state.is_dead() {
            return Some(Fit::Neither);
        }
    }
    Some(if dfa.next_eoi_state(cache, state).ok()?.is_match() {
        Fit::Whole
    } else {
        Fit::Beginning
    })
}

/// What a schema alone lets through: a scalar in JSON mode, and white space without end.
pub(super) fn json_mode(pair: Pair) -> Option<CheckOutcome> {
    const MAX_BLANKS: usize = 100;
    pair.in_choices(|choice| {
        let text = &choice.text;
        let blanks = text.len() - text.trim_end().len();
        if pair.was_cut_off(choice) && blanks > MAX_BLANKS {
            let before = quoted(text.trim_end());
            let evidence = format!("{blanks} blanks ran into the token limit, after {before}");
            return Some(breach("endless white space", evidence));
        }
        // llama.cpp's and Ollama's JSON modes allow a list.
        let is_scalar = text.trim_start().starts_with(|first| !matches!(first, '{' | '['));
        (pair.asked.wants_object && is_scalar)
            .then(|| breach("no object", format!("JSON mode gave no object: {}", quoted(text))))
    })
}
