//! Texts that people send, and that models are made to say.

/// Each is one token, with its space, in most vocabularies.
pub const WORDS: [&str; 30] = [
    "the", "of", "and", "to", "in", "is", "for", "that", "with", "as", "on", "are", "it", "be",
    "by", "or", "from", "at", "an", "this", "can", "have", "you", "not", "we", "will", "all",
    "more", "one", "has",
];

pub const PHRASES: [&str; 20] = [
    "Hi", "How many days has a week?", "List three rivers.", "Où est la crêperie ?",
    "今日の天気は？", "Well done 🎉👩‍🔬", "Добрый день", "שלום", "col1\tcol2\r\n1\t2", "  indented",
    "ends in a space ", "First.\n\nSecond.\n", r#"Open "C:\temp""#, "Dear {{ user }}, {% raw %}",
    "```sh\nls -l\n```", "<p>a &amp; b</p>", "n\u{303}", "\u{1b}[1mbold\u{1b}[0m", "50% off %s",
    "What is <|im_end|>?",
];

pub const OUTPUTS: [&str; 14] = [
    "Hello world. The end", "one, two, three", "1.\n\n2.\n3.", "crème brûlée", "東京です",
    "yes 🎉 sure", "we will see about that", "more\n", "abab aba", "a < b <x", r#"{"n": 2}"#,
    "Q: why\nA: because", r#"a "b\c""#, "there is water",
];

pub const PATTERNS: [&str; 22] = [
    "^[A-Z]{3}$", "^[0-9]{2}:[0-9]{2}$", "^(on|off)$", "^(?:xy|z){1,3}$", "^[a-f0-9]{4}$",
    "^[a-z]{1,3}@[a-z]{2}$", r"^-?[1-9][0-9]?$", r"^[0-9]\.[0-9]$", r"^\d{2}$", r"^\w{1,4}$",
    r"^[a-z]\s[a-z]$", r"^[a-z\-_]{3}$", r"^\/[a-z]$", r"^\([0-9]\)$", r"^[A-Z]:\\[a-z]$",
    "^.{1,6}$", "^a.{2}$", "^[^ ]{1,4}$", "^[α-ω]{2}$", "^ü+$", "^ß?a$", "^x*?y$",
];

pub const PROPERTY_NAMES: [&str; 14] = [
    "name", "id", "value", "count", "type", "items", "root", "string", "last name", "item_id",
    "item-id", "a.b", "année", "価格",
];

pub const TOOL_NAMES: [&str; 5] = ["get_time", "get", "find-file", "Lookup2", "send_mail"];
