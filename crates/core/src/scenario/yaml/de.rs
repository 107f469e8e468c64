//! Gives a tree its types, through serde, and points errors at the value that caused them.

use std::fmt::Display;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Unexpected, Visitor};

use super::{Entry, Node, NodeKind};
use crate::error::InputError;
use crate::util::text::{clip, suggest};

/// A newtype of this name is a path, relative to the file that it is written in.
pub const PATH_MARKER: &str = "reprolab::path";

impl de::Error for InputError {
    /// By convention, `problem; hint`.
    fn custom<T: Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once("; ") {
            Some((problem, hint)) => Self::new(problem).hint(hint),
            None => Self::new(message),
        }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key `{}`", clip(key, 60))).hint(suggest(key, known))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        let mut hint = suggest(name, known);
        if name.parse::<u64>().is_ok() {
            hint += "; a number goes without quotes";
        }
        Self::new(format!("unknown value `{}`", clip(name, 60))).hint(hint)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("`{key}` is missing")).hint(format!("add `{key}: …`"))
    }

    fn invalid_type(found: Unexpected, expected: &dyn de::Expected) -> Self {
        let is_quoted = matches!(found, Unexpected::Str(text)
            if text.parse::<f64>().is_ok_and(f64::is_finite) || text.parse::<bool>().is_ok());
        let found = match found {
            Unexpected::Unit => "an empty value".into(),
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => "a map".into(),
            other => clip(&other.to_string(), 80),
        };
        let expected = expected.to_string();
        let wanted = match expected.as_str() {
            "a sequence" => "a list, like [a, b]",
            "a string" => "text (in quotes, if it has `: ` or brackets)",
            "a boolean" => "true or false",
            "u16" | "u32" | "u64" | "usize" => "a whole number, not negative and not huge",
            "f64" => "a number",
            name if name.starts_with("a nonzero") => "a whole number, 1 or more",
            name if name.starts_with("struct ") => "a map, like {key: value}",
            other => other,
        };
        let unquoted = if is_quoted { ", without quotes" } else { "" };
        Self::new(format!("{found} does not fit here")).hint(format!("write {wanted}{unquoted}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn de::Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = InputError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, InputError> {
        match &self.kind {
            NodeKind::Null => visitor.visit_unit(),
            NodeKind::Text(text) => visitor.visit_str(text),
            NodeKind::Typed { value, .. } => {
                match (value.as_bool(), value.as_u64(), value.as_i64()) {
                    (Some(boolean), ..) => visitor.visit_bool(boolean),
                    (_, Some(whole), _) => visitor.visit_u64(whole),
                    (_, _, Some(negative)) => visitor.visit_i64(negative),
                    _ => visitor.visit_f64(value.as_f64().ok_or_else(|| {
                        self.error("this number is too long to hold exactly")
                            .hint("put quotes around it; to send it as a number, use `body_file`")
                    })?),
                }
            }
            NodeKind::List(items) => visitor.visit_seq(Items(items.iter())),
            NodeKind::Map(entries) => {
                visitor.visit_map(Entries { rest: entries.iter(), value: self })
            }
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, InputError> {
        match self.spelling() {
            Some(spelling) => visitor.visit_str(spelling),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, InputError> {
        self.deserialize_str(visitor)
    }

    /// A key whose lines are all commented out is empty, and no mistake.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, InputError> {
        if self.is_null() {
            visitor.visit_seq(Items([].iter()))
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, InputError> {
        match self.kind {
            NodeKind::Null => visitor.visit_map(Entries { rest: [].iter(), value: self }),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, InputError> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, InputError> {
        let Some(written) = self.spelling().filter(|_| name == PATH_MARKER) else {
            return visitor.visit_newtype_struct(self);
        };
        let path = match written.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.place.folder().join(written),
        };
        let path = path.canonicalize().unwrap_or(path);
        visitor.visit_newtype_struct(path.to_string_lossy().into_deserializer())
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, InputError> {
        match self.kind {
            // serde would fill the fields in order.
            NodeKind::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, InputError> {
        match self.spelling().or(self.is_null().then_some("null")) {
            Some(name) => visitor.visit_enum(name.into_deserializer()),
            None => Err(self.error("this must be one word").hint(suggest("", known))),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct
        tuple tuple_struct identifier ignored_any
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = InputError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, InputError> {
        self.0
            .next()
            .map(|node| seed.deserialize(node).map_err(|e| e.or_at(&node.place)))
            .transpose()
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, Entry>,
    value: &'a Node,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = InputError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, InputError> {
        let Some(entry) = self.rest.next() else { return Ok(None) };
        self.value = &entry.value;
        let key = seed.deserialize(entry.key.as_str().into_deserializer());
        key.map(Some).map_err(|error: InputError| error.or_at(&entry.key_place))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, InputError> {
        seed.deserialize(self.value).map_err(|error| error.or_at(&self.value.place))
    }
}
