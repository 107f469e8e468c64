//! What a chat template writes for a message. Jinja itself renders that, in a process of its own.

use std::cell::RefCell;
use std::collections::HashMap;

use reprolab_core::scenario::scripting::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::case::Turn;

/// A case is lowered several times in a row, and seldom later.
const MOST_KEPT: usize = 256;

/// Answers one line of JSON with another, as `labs/models/tiny/turns.py` does.
pub type Renderer = Box<dyn Fn(&str) -> std::io::Result<String>>;

#[derive(Clone, Deserialize)]
pub struct Written {
    pub pieces: Vec<String>,
    /// With the template's own marker where the turn's has `A_MARKER`.
    pub message: Message,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Answer {
    Written(Written),
    Unwritten { why: String },
}

#[derive(Default)]
pub struct Turns {
    pub renderer: Option<Renderer>,
    answers: RefCell<HashMap<String, Answer>>,
}

impl Turns {
    /// The error says why the template in this file doesn't write the turn so that it can be read back.
    pub fn write(&self, file: &str, tools: &Value, turn: &Turn) -> Result<Written, String> {
        let Turn { message, thinks, split, .. } = turn;
        let question = json!({"template": file, "tools": tools, "message": message, "thinks": thinks, "split": split});
        let ask = |question: &String| {
            let line = self.renderer.as_ref().map(|render| render(question));
            let answer = line.and_then(|line| serde_json::from_str(&line.ok()?).ok());
            answer.unwrap_or(Answer::Unwritten { why: "Jinja gave no answer".into() })
        };
        let mut answers = self.answers.borrow_mut();
        if answers.len() > MOST_KEPT {
            answers.clear();
        }
        match answers.entry(question.to_string()).or_insert_with_key(ask).clone() {
            Answer::Written(written) => Ok(written),
            Answer::Unwritten { why } => Err(why),
        }
    }
}
