//! YAML as a tree that remembers where each value was written and how it was spelt.
//!
//! Templates are filled on the tree, before it is given types, so that `rounds: "{{ n }}"` works.

mod common_mistakes;
mod de;
mod parse;
mod shape;

use crate::error::{InputError, Place};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use de::PATH_MARKER;
pub use parse::{parse, read};
pub(super) use shape::by_shape;

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: NodeKind,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    Null,
    /// A number or a boolean: `1.10` is a number in a body, and that very text in `args`. An
    /// integer past 64 bits has only its spelling, and a null value.
    Typed {
        value: Value,
        spelling: String,
    },
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_place: Place,
    pub value: Node,
}

impl Entry {
    /// A null that is not spelt out, as when a comment stands in the value's place.
    pub fn is_left_blank(&self) -> bool {
        let Place { file, line, column } = &self.key_place;
        let line = file.text.lines().nth(line - 1).unwrap_or_default();
        let from_key: String = line.chars().skip(column - 1).collect();
        let rest = from_key.split_once(':').map_or("", |(_, rest)| rest.trim_start());
        self.value.is_null() && (rest.is_empty() || rest.starts_with(['#', ',', '}']))
    }
}

impl Node {
    pub fn null(place: &Place) -> Self {
        Self { kind: NodeKind::Null, place: place.clone() }
    }

    pub fn typed<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        T::deserialize(self).map_err(|error| error.or_at(&self.place))
    }

    pub fn spelling(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Typed { spelling, .. } | NodeKind::Text(spelling) => Some(spelling),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, NodeKind::Null)
    }

    pub fn entries(&self) -> &[Entry] {
        if let NodeKind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let NodeKind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let NodeKind::Map(entries) = &mut self.kind else { return None };
        entries.iter_mut().find(|entry| entry.key == key).map(|entry| &mut entry.value)
    }

    /// The value under `key`, or else this node: the nearest place to point an error at.
    pub fn near(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(self)
    }

    pub fn near_item(&self, index: usize) -> &Node {
        self.items().get(index).unwrap_or(self)
    }

    /// Removes a key. One that is set to null counts as absent.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let NodeKind::Map(entries) = &mut self.kind else { return None };
        let index = entries.iter().position(|entry| entry.key == key)?;
        Some(entries.remove(index).value).filter(|node| !node.is_null())
    }

    pub fn error(&self, message: impl Into<String>) -> InputError {
        self.place.error(message)
    }

    pub fn require_map(&self, what: &str) -> Result<(), InputError> {
        match self.kind {
            NodeKind::Map(_) => Ok(()),
            _ => Err(self
                .error(format!("{what} must be a map"))
                .hint("write it as `key: value` lines")),
        }
    }
}
