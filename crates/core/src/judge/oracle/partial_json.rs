//! Parses the beginning of a JSON text.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 128;

/// A value as far as it was written.
#[derive(Debug, PartialEq)]
pub enum Partial {
    Nothing,
    Whole(Value),
    /// The characters of a string that has not closed.
    Text(String),
    /// Digits that may go on.
    Number(String),
    List {
        items: Vec<Value>,
        open: Option<Box<Partial>>,
    },
    Object {
        members: Map<String, Value>,
        open: Member,
    },
}

#[derive(Debug, PartialEq)]
pub enum Member {
    /// Another may follow, or not.
    Undecided,
    /// Another has begun, with this much of its key.
    Key(String),
    Value(String, Box<Partial>),
}

/// None if no JSON text begins so.
pub fn parse(text: &str) -> Option<Partial> {
    let mut parser = Parser { rest: text };
    let value = parser.value(0)?;
    parser.peek().is_none().then_some(value)
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest.chars().next()
    }

    fn eat(&mut self, wanted: char) -> bool {
        let found = self.peek() == Some(wanted);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    fn value(&mut self, depth: usize) -> Option<Partial> {
        match self.peek() {
            None => Some(Partial::Nothing),
            _ if depth > MAX_DEPTH => None,
            Some('{') => self.object(depth),
            Some('[') => self.list(depth),
            Some('"') => self.string(),
            Some('-' | '0'..='9') => self.number(),
            Some(_) => self.literal(),
        }
    }

    /// Its first letter says which it is.
    fn literal(&mut self) -> Option<Partial> {
        let words =
            [("true", Value::Bool(true)), ("false", Value::Bool(false)), ("null", Value::Null)];
        let (word, value) = words
            .into_iter()
            .find(|(word, _)| self.rest.starts_with(word) || word.starts_with(self.rest))?;
        self.rest = self.rest.get(word.len()..).unwrap_or_default();
        Some(Partial::Whole(value))
    }

    fn number(&mut self) -> Option<Partial> {
        let length = self
            .rest
            .find(|c: char| !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'))
            .unwrap_or(self.rest.len());
        let digits;
        (digits, self.rest) = self.rest.split_at(length);
        let is_number = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        if !self.rest.is_empty() {
            // JSON allows numbers that no float can hold.
            let largest = if digits.starts_with('-') { f64::MIN } else { f64::MAX };
            let value = serde_json::from_str(digits).unwrap_or(largest.into());
            return is_number(digits).then_some(Partial::Whole(value));
        }
        (is_number(digits) || is_number(&format!("{digits}0")))
            .then(|| Partial::Number(digits.into()))
    }

    fn string(&mut self) -> Option<Partial> {
        let (bytes, mut at) = (self.rest.as_bytes(), 1);
        while at < bytes.len() && bytes[at] != b'"' {
            at += if bytes[at] == b'\\' { 2 } else { 1 };
        }
        let written;
        (written, self.rest) = self.rest.split_at_checked(bytes.len().min(at + 1))?;
        if at < bytes.len() {
            return serde_json::from_str(written).ok().map(Partial::Whole);
        }
        if let Ok(text) = serde_json::from_str(&format!("{written}\"")) {
            return Some(Partial::Text(text));
        }
        // It stops inside an escape, or a pair of them. Finish that, and drop the character it
        // makes.
        const ENDINGS: [&str; 2] = [r"\ud800\udc00", r"\u0000"];
        let endings =
            ENDINGS.iter().flat_map(|ending| (1..ending.len()).map(|start| &ending[start..]));
        let mut finished = endings.filter_map(|ending| {
            serde_json::from_str::<String>(&format!("{written}{ending}\"")).ok()
        });
        let shortest =
            finished.next().into_iter().chain(finished).min_by_key(|text| text.chars().count());
        shortest.map(|mut text| {
            text.pop();
            Partial::Text(text)
        })
    }

    fn list(&mut self, depth: usize) -> Option<Partial> {
        self.eat('[');
        let mut items = Vec::new();
        loop {
            if self.peek().is_none() {
                return Some(Partial::List { items, open: None });
            }
            if self.eat(']') {
                return Some(Partial::Whole(items.into()));
            }
            if !items.is_empty() && !self.eat(',') {
                return None;
            }
            match self.value(depth + 1)? {
                Partial::Whole(item) => items.push(item),
                open => return Some(Partial::List { items, open: Some(Box::new(open)) }),
            }
        }
    }

    fn object(&mut self, depth: usize) -> Option<Partial> {
        self.eat('{');
        let mut members = Map::new();
        let open = loop {
            if self.peek().is_none() {
                break Member::Undecided;
            }
            if self.eat('}') {
                return Some(Partial::Whole(members.into()));
            }
            if (!members.is_empty() && !self.eat(','))
                || self.peek().is_some_and(|next| next != '"')
            {
                return None;
            }
            let key = match self.value(depth + 1)? {
                Partial::Whole(Value::String(key)) => key,
                Partial::Text(begun) => break Member::Key(begun),
                _ => break Member::Key(String::new()),
            };
            if !self.eat(':') && self.peek().is_some() {
                return None;
            }
            match self.value(depth + 1)? {
                Partial::Whole(value) => drop(members.insert(key, value)),
                open => break Member::Value(key, Box::new(open)),
            }
        };
        Some(Partial::Object { members, open })
    }
}
