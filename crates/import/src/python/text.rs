//! Python's string literals.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// None for an escape that names a character by its name, or half of one.
pub fn unescape(written: &str) -> Option<String> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?s)\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([0-7]{1,3})|(.))",
        )
        .expect("valid")
    });
    let mut is_known = true;
    let text = ESCAPE.replace_all(written, |found: &Captures| {
        let number = (1..=4).find_map(|at| {
            u32::from_str_radix(found.get(at)?.as_str(), if at == 4 { 8 } else { 16 }).ok()
        });
        let letter = found.get(5).map_or("", |it| it.as_str());
        match (number.map(char::from_u32), "ntrabfv\\'\"".find(letter)) {
            (Some(Some(c)), _) => c.to_string(),
            (None, Some(at)) => char::from(b"\n\t\r\x07\x08\x0c\x0b\\'\""[at]).to_string(),
            (None, None) if letter == "\n" => String::new(),
            (None, None) if letter != "N" => found[0].to_owned(),
            _ => {
                is_known = false;
                String::new()
            }
        }
    });
    is_known.then(|| text.into_owned())
}
