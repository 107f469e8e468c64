//! Sizes, durations, shares of a CPU and paths, as people write them.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::yaml::PATH_MARKER;

/// Splits `1.5 GiB` into the number and the lower-case unit.
fn split_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let number: f64 = text[..end].parse().ok()?;
    number.is_finite().then(|| (number, text[end..].trim().to_lowercase()))
}

/// A smaller number with no unit has lost one.
const SMALLEST_BARE_SIZE: u64 = 65_536;

/// Bytes. K, M, G and T are powers of 1024, however they are spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().parse().is_ok_and(|bare| (1..SMALLEST_BARE_SIZE).contains(&bare)) {
            return Err(format!("`{text}` would be bytes; add a unit, like 512M or 29G"));
        }
        let bytes = split_unit(text).and_then(|(number, unit)| {
            let power = ["", "k", "m", "g", "t"].iter().position(|prefix| {
                let suffix = unit.strip_prefix(prefix);
                matches!(suffix, Some("" | "b"))
                    || (!prefix.is_empty() && matches!(suffix, Some("i" | "ib")))
            })?;
            let bytes = number * 1024f64.powi(power as i32);
            (bytes <= (1u64 << 53) as f64 && (power > 0 || number.fract() == 0.0)).then_some(bytes)
        });
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("`{text}` is not a size; write it like 512M or 29G"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let exact = |(shift, _): &(u32, &str)| self.0 > 0 && self.0.trailing_zeros() >= *shift;
        let plain = if (1..SMALLEST_BARE_SIZE).contains(&self.0) { "B" } else { "" };
        let (shift, unit) =
            [(30, "G"), (20, "M"), (10, "K")].into_iter().find(exact).unwrap_or((0, plain));
        write!(out, "{}{unit}", self.0 >> shift)
    }
}

/// A length of time. It needs a unit: `50` could mean milliseconds as well as seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
        match humantime::parse_duration(text.trim()) {
            Ok(duration) if duration <= LONGEST && !text.contains('M') => Ok(Self(duration)),
            _ => Err(format!(
                "`{text}` is not a duration; write it with a unit, like 50ms, 2s or 5m"
            )),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

/// CPU time for each second, where 100% is one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percent(pub u32);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split_unit(text) {
            Some((number, unit)) if unit == "%" && (1.0..=1e6).contains(&number) => {
                Ok(Self(number.round() as u32))
            }
            _ => {
                Err(format!("`{text}` is not a CPU quota; write 100% for one core, 400% for four"))
            }
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}%", self.0)
    }
}

/// A set of CPUs, sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpus(pub Vec<u16>);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut cpus = std::collections::BTreeSet::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
                (Ok(first), Ok(last)) if first <= last && last < 8192 && text.len() < 4096 => {
                    cpus.extend(first..=last)
                }
                _ => {
                    return Err(format!(
                        "`{text}` is not a list of CPUs; write it like 0-3 or \"0,2\""
                    ));
                }
            }
        }
        Ok(Self(cpus.into_iter().collect()))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let range = |run: &[u16]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        out.write_str(&self.0.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(","))
    }
}

/// Requests a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = split_unit(text).and_then(|(number, unit)| match unit.as_str() {
            "" | "/s" => Some(number),
            "/m" | "/min" => Some(number / 60.0),
            _ => None,
        });
        let rate = rate.filter(|rate| (1e-4..=1e6).contains(rate));
        rate.map(Self).ok_or_else(|| format!("`{text}` is not a rate; write it like 5/s or 30/min"))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/s", self.0)
    }
}

macro_rules! stored_as_text {
    ($($type:ident),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "number"]})
            }
        }
    )*};
}

stored_as_text!(Size, Time, Percent, Cpus, Rate);

/// A path, written relative to its file and held absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct FilePath(pub PathBuf);

impl<'de> Deserialize<'de> for FilePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Resolved;
        impl<'de> de::Visitor<'de> for Resolved {
            type Value = FilePath;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a path")
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                inner: D,
            ) -> Result<FilePath, D::Error> {
                String::deserialize(inner).map(|path| FilePath(path.into()))
            }
        }
        deserializer.deserialize_newtype_struct(PATH_MARKER, Resolved)
    }
}

impl std::ops::Deref for FilePath {
    type Target = std::path::Path;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FilePath {
    pub fn name(&self) -> String {
        self.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A record stores the printed form, so that must mean the same.
    fn reads_back<T: FromStr<Err = String> + fmt::Display + fmt::Debug + PartialEq>(text: &str) {
        match text.parse::<T>() {
            Ok(value) => assert_eq!(value.to_string().parse(), Ok(value), "{text}"),
            Err(message) => assert!(message.contains("; "), "no hint in {message}"),
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded(5000))]

        #[test]
        fn any_text_is_refused_or_reads_back(
            text in "( ?([0-9]{1,4}|[0-9]{15,22}|18446744073709551615)(\\.[0-9]{0,12})? ?(|[kKmMgGtT]i?B?|b|[nuµm]?s|h|d|w|y|%|/s|/min|-|,)){1,3}|.{0,6}",
        ) {
            reads_back::<Size>(&text);
            reads_back::<Time>(&text);
            reads_back::<Percent>(&text);
            reads_back::<Cpus>(&text);
            reads_back::<Rate>(&text);
        }

        #[test]
        fn every_spelling_of_a_unit_means_the_same(count in 0..100_000u64, giga in " ?[gG](|[bB]|i|iB|ib)", milli in " ?(ms|msec|millis)") {
            prop_assert_eq!(format!("{count}{giga}").parse(), Ok(Size(count << 30)));
            prop_assert_eq!(format!("{count}{milli}").parse(), Ok(Time(Duration::from_millis(count))));
        }
    }
}
