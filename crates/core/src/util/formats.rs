//! The `format` number of a stored file. A file without one is format 1.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde_json::Value;

use super::files;
use crate::error::InputError;

/// One kind of stored file.
pub struct Format {
    /// As in "has record format 3".
    pub name: &'static str,
    /// The number that this release writes, and the highest that it reads.
    pub current: u64,
}

impl Format {
    /// The format of `json`, which came from `path`. A newer one than `current` is refused.
    pub fn number(&self, path: &Path, json: &Value) -> Result<u64, InputError> {
        let (Self { name, current }, path) = (self, path.display());
        match json.get("format").map_or(Some(1), Value::as_u64) {
            Some(number) if number > *current => Err(InputError::new(format!(
                "{path} has {name} format {number}, and this reprolab reads up to {current}"
            ))
            .hint("upgrade reprolab")),
            Some(number @ 1..) => Ok(number),
            _ => Err(InputError::new(format!("{path} is damaged: its `format` is no version"))),
        }
    }

    /// A JSON file's format and its content, which the caller migrates.
    pub fn read(&self, path: &Path) -> Result<(u64, Value), InputError> {
        let bytes = fs::read(path)
            .map_err(|error| InputError::new(format!("can't read {}: {error}", path.display())))?;
        let json = serde_json::from_slice(&bytes)
            .map_err(|error| InputError::new(format!("{} is damaged: {error}", path.display())))?;
        Ok((self.number(path, &json)?, json))
    }

    /// Writes `format`, and then the fields of `content`, which must be a struct or a map.
    pub fn write(&self, path: &Path, content: &impl Serialize) -> io::Result<()> {
        #[derive(Serialize)]
        struct Numbered<T> {
            format: u64,
            #[serde(flatten)]
            content: T,
        }
        files::write_json(path, &Numbered { format: self.current, content })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOTES: Format = Format { name: "notes", current: 2 };

    #[test]
    fn a_file_without_a_number_is_format_1_and_a_newer_one_is_refused() {
        let number = |json| NOTES.number(Path::new("n.json"), &json).map_err(|it| it.to_string());
        assert_eq!((number(json!([])), number(json!({}))), (Ok(1), Ok(1)));
        assert!(number(json!({"format": 3})).unwrap_err().contains("upgrade reprolab"));
        assert!(number(json!({"format": "2"})).unwrap_err().contains("damaged"));
    }

    #[test]
    fn what_is_written_has_the_current_number() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("n.json");
        NOTES.write(&path, &json!({"a": 1})).unwrap();
        assert_eq!(NOTES.read(&path).unwrap(), (2, json!({"format": 2, "a": 1})));
    }
}
