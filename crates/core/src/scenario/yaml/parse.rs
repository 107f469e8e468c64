//! From a file's bytes to a tree.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::{Entry, Node, NodeKind, common_mistakes};
use crate::error::SourceFile;
use crate::error::{InputError, Place};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 500_000;
const MAX_ALIASES: usize = 1000;
const MAX_EXPANDED_BYTES: usize = 16 << 20;

pub fn read(path: &Path) -> Result<Node, InputError> {
    let unreadable = |error| InputError::new(format!("can't read {}: {error}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(InputError::new(format!(
            "{} is larger than the limit of 16 MiB",
            path.display()
        ))
        .hint("put a long request in a file of its own, and name it with `body_file`"));
    }
    let text = crate::util::text::decode(&bytes).map_err(|problem| {
        InputError::new(format!("{}: {problem}", path.display())).hint("save the file as UTF-8")
    })?;
    let absolute = std::path::absolute(path).map_err(unreadable)?;
    let tidy = absolute.parent().and_then(|dir| dir.canonicalize().ok()).zip(absolute.file_name());
    parse(&tidy.map_or(absolute.clone(), |(dir, name)| dir.join(name)), text)
}

pub fn parse(path: &Path, text: String) -> Result<Node, InputError> {
    let file = Arc::new(SourceFile { path: path.to_owned(), text });
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_aliases: MAX_ALIASES,
            max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_with_options(&file.text, options) {
        Ok(raw) => build(raw, &file),
        Err(error) => {
            let place = place(&file, error.location().unwrap_or(Location::UNKNOWN));
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            Err(common_mistakes::syntax_error(&message, &place))
        }
    }
}

fn place(file: &Arc<SourceFile>, location: Location) -> Place {
    Place {
        file: file.clone(),
        line: location.line().max(1) as usize,
        column: location.column().max(1) as usize,
    }
}

fn span(location: Location) -> Option<std::ops::Range<usize>> {
    let start = location.span().byte_offset()? as usize;
    Some(start..start + location.span().byte_len()? as usize)
}

/// Whether the scalar stands on a line of its own below a `|` or a `>`, where anything is text.
fn is_block_text(location: Location, file: &SourceFile) -> bool {
    let before = span(location).and_then(|span| file.text.get(..span.start)).unwrap_or_default();
    before.trim_end_matches([' ', '\n', '-', '+']).ends_with(['|', '>'])
}

fn build(raw: Spanned<Raw>, file: &Arc<SourceFile>) -> Result<Node, InputError> {
    let place = place(file, raw.defined);
    let written = span(raw.defined).and_then(|span| file.text.get(span));
    let kind = match raw.value {
        Raw::Scalar(Value::Null) => NodeKind::Null,
        // A number too large for a float, such as the commit 1234e567, arrives respelt.
        Raw::Scalar(Value::String(text)) if [".inf", "-.inf", ".nan"].contains(&text.as_str()) => {
            NodeKind::Text(written.filter(|w| !w.contains(['"', '\''])).map_or(text, str::to_owned))
        }
        Raw::Scalar(Value::String(text)) => {
            if written == Some(&text) && !is_block_text(raw.defined, file) {
                common_mistakes::check_scalar(&text, &place)?;
            }
            NodeKind::Text(text)
        }
        Raw::Huge(digits) => {
            NodeKind::Typed { value: Value::Null, spelling: written.map_or(digits, str::to_owned) }
        }
        Raw::Scalar(value) => NodeKind::Typed {
            spelling: written.map_or_else(|| value.to_string(), str::to_owned),
            value,
        },
        Raw::List(items) => NodeKind::List(
            items.into_iter().map(|item| build(item, file)).collect::<Result<_, _>>()?,
        ),
        Raw::Map(pairs) => {
            let mut entries = Vec::with_capacity(pairs.len());
            for (key, value) in pairs {
                let after = span(key.defined).and_then(|span| file.text.get(span.end..));
                let is_bare = after.is_some_and(|rest| rest.trim_start().starts_with([',', '}']));
                let key = build(key, file)?;
                let name = key.spelling().or(key.is_null().then_some("null")).ok_or_else(|| {
                    key.error("a key must be text").hint(
                        "put quotes around a value that starts with a template: \"{{ name }}\"",
                    )
                })?;
                if is_bare {
                    common_mistakes::check_bare_key(name, &key.place, entries.last())?;
                }
                entries.push(Entry {
                    key: name.into(),
                    value: build(value, file)?,
                    key_place: key.place,
                });
            }
            NodeKind::Map(entries)
        }
    };
    Ok(Node { kind, place })
}

enum Raw {
    Scalar(Value),
    Huge(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a YAML value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_u128<E>(self, number: u128) -> Result<Raw, E> {
        Ok(Raw::Huge(number.to_string()))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Raw, E> {
        Ok(Raw::Huge(number.to_string()))
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| pairs.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scenario::syntax::ScenarioFile;
    use crate::util::text::decode;

    const SAMPLE: &str = include_str!("../../../../../scenarios/mixed-load/scenario.yaml");

    fn marks() -> impl Strategy<Value = String> {
        let known = "\n|\n  |\t|: |- |? |[|]|{|}|,|#|&a |*a|<<: |!!int |!x |'|\"|\\|---\n|>\n|%|é|\u{a0}|“|1e999|~";
        let known: Vec<_> = known.split('|').chain(["|\n"]).collect();
        prop_oneof![4 => prop::sample::select(known).prop_map(String::from), 1 => "[0-9]{1,45}|.{0,3}"]
    }

    /// A mistake must have a place and a hint, and print.
    fn load(bytes: &[u8]) {
        let Ok(text) = decode(bytes) else { return };
        if let Err(error) =
            parse(Path::new("s.yaml"), text).and_then(|node| node.typed::<ScenarioFile>())
        {
            assert!(error.to_string().contains("s.yaml:") && error.hint.is_some(), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded(1000))]

        #[test]
        fn an_edited_scenario_loads_or_gets_a_hint(
            edits in prop::collection::vec((0..SAMPLE.len(), 0..8usize, marks()), 1..4),
        ) {
            let mut bytes = SAMPLE.as_bytes().to_vec();
            for (at, length, mark) in edits {
                bytes.splice(at.min(bytes.len())..(at + length).min(bytes.len()), mark.bytes());
            }
            load(&bytes);
        }

        #[test]
        fn any_text_loads_or_gets_a_hint(marks in prop::collection::vec(marks(), 0..16), bytes: Vec<u8>) {
            load(format!("args: {}", marks.concat()).as_bytes());
            load(marks.concat().as_bytes());
            load(&bytes);
        }
    }
}
