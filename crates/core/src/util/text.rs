//! Text for messages.

/// At most `limit` characters, with an ellipsis where it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Spells out control characters, so that an engine's text can't drive the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\n' && c != '\t') || reorders {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Printable, and with a space for each line break.
pub fn printable_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// A name that is safe as a file's name.
pub fn slug(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "._=".contains(c) { c } else { '-' };
    let slug: String = name.chars().map(safe).take(80).collect();
    match slug.trim_matches(['-', '.']) {
        "" => "unnamed".into(),
        trimmed => trimmed.into(),
    }
}

/// Suggests the closest of the `known` names, or lists them.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known.into_iter().map(|k| k.as_ref().to_owned()).collect();
    let lower = name.to_lowercase();
    let likeness = |other: &String| strsim::normalized_damerau_levenshtein(&lower, other);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) >= 0.55 => format!("did you mean `{best}`?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there is none to choose from".into(),
    }
}

/// A command as one would type it.
pub fn shell_line(argv: &[String]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.join(argv.iter().map(String::as_str)).expect("only a NUL is ever refused")
}

pub fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

pub fn plural(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text as editors save it: UTF-8 unless a byte-order mark says UTF-16, with any line ends.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if text.chars().take(2).any(|c| c == '\0') {
        return Err("it starts with zero bytes, as UTF-16 with no byte-order mark does".into());
    } else if is_damaged {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(format!("line {} is not {}", before.split('\n').count(), encoding.name()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
