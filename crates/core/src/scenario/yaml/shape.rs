//! Values that may be written in several shapes.

/// Deserializes an enum by the shape of the input. `#[serde(untagged)]` would do the same, but it
/// replaces every error inside with "did not match any variant", and loses the place.
macro_rules! by_shape {
    ($type:ident, $expecting:literal
        $(, number: $number:expr)? $(, text: $text:expr)? $(, list: $list:expr)? $(, map: $map:expr)?
    ) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use serde::de::{self, Deserialize, value};
                struct Shapes;
                impl<'de> de::Visitor<'de> for Shapes {
                    type Value = $type;
                    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                        out.write_str($expecting)
                    }
                    $(fn visit_u64<E: de::Error>(self, number: u64) -> Result<$type, E> {
                        Deserialize::deserialize(value::U64Deserializer::new(number)).map($number)
                    }
                    fn visit_i64<E: de::Error>(self, number: i64) -> Result<$type, E> {
                        Deserialize::deserialize(value::I64Deserializer::new(number)).map($number)
                    }
                    fn visit_f64<E: de::Error>(self, number: f64) -> Result<$type, E> {
                        Deserialize::deserialize(value::F64Deserializer::new(number)).map($number)
                    })?
                    $(fn visit_str<E: de::Error>(self, text: &str) -> Result<$type, E> {
                        Deserialize::deserialize(value::StrDeserializer::new(text)).map($text)
                    })?
                    $(fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<$type, A::Error> {
                        Deserialize::deserialize(value::SeqAccessDeserializer::new(list)).map($list)
                    })?
                    $(fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<$type, A::Error> {
                        Deserialize::deserialize(value::MapAccessDeserializer::new(map)).map($map)
                    })?
                }
                deserializer.deserialize_any(Shapes)
            }
        }
    };
}

pub(in crate::scenario) use by_shape;
