//! Replaces private text with plain words, which mean the same in JSON, YAML, regexes and the
//! shell.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use indexmap::IndexSet;
use regex::bytes::{Regex, RegexSet};
use reprolab_core::record::pieces::{self, Edit};
use reprolab_core::record::written_keys::name_for;
use reprolab_core::scenario::template::WRITTEN;
use reprolab_core::util::json::map_strings;
use reprolab_core::util::keys::SHAPES;
use serde_json::Value;

use super::manifest::Removal;
use super::private::Private;

/// `replay` and repro.sh read this as the home folder of whoever runs them.
pub const HOME: &str = "/redacted-home";
const USER: &str = "redacted-user";
pub const HOST: &str = "redacted-host";

/// What comes before a word. In JSON, that may be an escape that ends in a letter.
const BEFORE: &str = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\[[0-9;]+m|%2[0F])";
const AFTER: &str = r"(?:$|[^A-Za-z0-9])";

/// Names that tell nothing of anyone, and that records are full of as ordinary words.
const COMMON_NAMES: [&str; 36] = [
    "admin", "build", "builder", "client", "cuda", "debian", "default", "dev", "docker", "engine",
    "fedora", "gaudi", "git", "gpu", "guest", "home", "host", "intel", "lab", "linux", "llama",
    "local", "model", "nobody", "nvidia", "python", "reprolab", "root", "runner", "server",
    "system", "test", "ubuntu", "user", "vllm", "worker",
];

struct Rule {
    what: &'static str,
    /// Its one group is the private text.
    pattern: Regex,
    /// None for a key. Those are numbered, so that a client's and a server's still match or differ.
    stand_in: Option<&'static str>,
}

pub struct Redactor {
    rules: Vec<Rule>,
    any: RegexSet,
    keep: Vec<String>,
    keys: IndexSet<Vec<u8>>,
    file: String,
    removed: BTreeMap<&'static str, (u64, BTreeSet<String>)>,
    /// Whether a private key began on an earlier line.
    in_key: bool,
}

/// A pattern for the text, as it is and as JSON spells it.
fn literal(text: &str) -> String {
    let json = Value::from(text).to_string();
    format!("((?u:{}|{}))", regex::escape(&json[1..json.len() - 1]), regex::escape(text))
}

/// A name that could be an ordinary word is removed only where it is plainly a name.
fn name_patterns(name: &str, labels: &str, places: &[(&str, &str)]) -> Vec<String> {
    let (word, is_common) = (literal(name), COMMON_NAMES.contains(&&*name.to_lowercase()));
    if name.len() >= 5 && !is_common {
        return vec![format!("{BEFORE}(?i:{word}){AFTER}")];
    }
    let labelled = format!(r#"{BEFORE}(?:{labels})\\?["']?(?:=|: ?)\\?["']?{word}{AFTER}"#);
    let placed = places.iter().map(|(before, after)| format!("{before}{word}{after}"));
    placed.filter(|_| !is_common).chain([labelled]).collect()
}

fn longest_first(texts: &BTreeSet<String>) -> Vec<&String> {
    let mut texts: Vec<_> = texts.iter().filter(|text| !text.is_empty()).collect();
    texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
    texts
}

impl Redactor {
    pub fn new(private: &Private, keep: &[String]) -> Result<Self> {
        let mut rules = Vec::new();
        for text in longest_first(&private.asked) {
            rules.push(("text named with --redact", literal(text), None));
        }
        // With a word in the place of a key that was written out, a bundle runs with no secret.
        // In a regex, the placeholder has escapes.
        let secret = |name| format!(r"((?:\\+\{{\\+|\{{)\{{ secret\\*\.{name}\w* \\*\}}\\*\}})");
        rules.extend(SHAPES.map(|(what, _)| (what, secret(name_for(what)), None)));
        rules.push(("a key or password", secret(WRITTEN.into()), None));
        for key in longest_first(&private.keys) {
            rules.push(("a key or password", format!("{BEFORE}{}{AFTER}", literal(key)), None));
        }
        rules.extend(SHAPES.map(|(what, shape)| (what, format!("{BEFORE}{shape}"), None)));
        for home in longest_first(&private.homes) {
            // `/root` may also be the end of another path, or follow a template.
            let is_short = home.matches('/').count() == 1;
            let before = if is_short { r"(?:^|[^A-Za-z0-9_.}#-]|\\[nrt]|-[A-Za-z])" } else { "" };
            let pattern = format!("{before}{}(?:$|[^A-Za-z0-9_-])", literal(home));
            rules.push(("the home folder", pattern, Some(HOME)));
        }
        for host in longest_first(&private.hosts) {
            let places = [("(?:@|://)", AFTER), (BEFORE, r":[0-9]{2,5}")];
            let patterns = name_patterns(host, "HOSTNAME|[Hh]ost(?:name)?", &places);
            rules.extend(patterns.into_iter().map(|pattern| ("a host name", pattern, Some(HOST))));
        }
        for user in longest_first(&private.users) {
            let places = [(BEFORE, "@"), ("[/~]", "/"), ("-of-", AFTER)];
            let patterns = name_patterns(user, "USER|LOGNAME|[Uu]ser(?:name)?", &places);
            rules.extend(patterns.into_iter().map(|pattern| ("a user name", pattern, Some(USER))));
        }
        let compile = |(what, pattern, stand_in)| {
            Ok(Rule { what, pattern: Regex::new(&format!("(?-u){pattern}"))?, stand_in })
        };
        let rules: Vec<Rule> = rules.into_iter().map(compile).collect::<Result<_>>()?;
        Ok(Self {
            any: RegexSet::new(rules.iter().map(|rule| rule.pattern.as_str()))?,
            rules,
            keep: keep.to_vec(),
            keys: IndexSet::new(),
            file: String::new(),
            removed: BTreeMap::new(),
            in_key: false,
        })
    }

    /// Names the file that what follows is removed from.
    pub fn enter(&mut self, file: &str) {
        (self.file, self.in_key) = (file.to_owned(), false);
    }

    pub fn finds_any(&self, bytes: &[u8]) -> bool {
        self.any.is_match(bytes)
    }

    pub fn bytes<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut text = Cow::Borrowed(bytes);
        if self.finds_any(bytes) {
            for rule in 0..self.rules.len() {
                let edits = self.edits(rule, &text);
                if !edits.is_empty() {
                    text = Cow::Owned(pieces::apply(&text, &edits));
                }
            }
        }
        text
    }

    /// For a body, which may hold a text in pieces that a report would join.
    pub fn body(&mut self, bytes: &[u8]) -> Vec<u8> {
        let bytes = self.bytes(bytes).into_owned();
        let edited = pieces::edit_reply(&bytes, |joined| {
            for rule in if self.finds_any(&joined.text) { 0..self.rules.len() } else { 0..0 } {
                joined.replace(&self.edits(rule, &joined.text));
            }
        });
        edited.unwrap_or(bytes)
    }

    /// One of the texts that it would remove.
    pub fn one_in(&mut self, bytes: &[u8]) -> Option<String> {
        let (range, _) = (0..self.rules.len()).find_map(|rule| self.edits(rule, bytes).pop())?;
        Some(String::from_utf8_lossy(&bytes[range]).into_owned())
    }

    /// For a log, where a private key takes many lines.
    pub fn line<'a>(&mut self, line: &'a [u8]) -> Cow<'a, [u8]> {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        if self.in_key && line.trim_ascii().iter().all(is_base64) {
            return Cow::Borrowed(b"redacted");
        }
        let end = line.trim_ascii_end();
        self.in_key =
            end.ends_with(b"PRIVATE KEY-----") && memchr::memmem::find(end, b"-----END").is_none();
        self.bytes(line)
    }

    pub fn text(&mut self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn json(&mut self, json: &mut Value) {
        map_strings(json, &mut |text| self.text(text));
    }

    /// Replaces a value that is known to be a host's name, however common a word it is.
    pub fn host_name(&mut self, name: &mut String) {
        if name != HOST && !self.keep.contains(name) {
            *name = HOST.into();
            self.count("a host name");
        }
    }

    fn edits(&mut self, rule: usize, text: &[u8]) -> Vec<Edit> {
        let (mut edits, mut from) = (Vec::new(), 0);
        // Each search starts where the group ended: one character may end a word and begin the
        // next.
        while let Some(found) =
            self.rules[rule].pattern.captures_at(text, from).and_then(|all| all.get(1))
        {
            from = found.end();
            let private = found.as_bytes();
            if private.starts_with(b"redacted-")
                || self.keep.iter().any(|kept| kept.as_bytes() == private)
            {
                continue;
            }
            let word = match self.rules[rule].stand_in {
                Some(word) => word.to_owned(),
                None => {
                    let unescaped = private.iter().copied().filter(|byte| *byte != b'\\').collect();
                    format!("redacted-{}", self.keys.insert_full(unescaped).0 + 1)
                }
            };
            edits.push((found.range(), word.into_bytes()));
            self.count(self.rules[rule].what);
        }
        edits
    }

    fn count(&mut self, what: &'static str) {
        let (times, files) = self.removed.entry(what).or_default();
        *times += 1;
        files.insert(self.file.clone());
    }

    pub fn removals(self) -> Vec<Removal> {
        let removal = |(what, (times, files)): (&str, (u64, BTreeSet<String>))| Removal {
            what: what.into(),
            times,
            files: files.into_iter().collect(),
        };
        self.removed.into_iter().map(removal).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor(user: &str, home: &str, host: &str) -> Redactor {
        let one = |text: &str| BTreeSet::from([text.to_owned()]);
        let private =
            Private { users: one(user), homes: one(home), hosts: one(host), ..Private::default() };
        Redactor::new(&private, &[]).unwrap()
    }

    #[test]
    fn a_rare_name_goes_wherever_it_is_a_word() {
        let mut redactor = redactor("someone", "/home/someone", "rack-17");
        assert_eq!(
            redactor
                .text(r"-I/home/someone/x someone someone@rack-17 a\nSomeone someones rack-170"),
            r"-I/redacted-home/x redacted-user redacted-user@redacted-host a\nredacted-user someones rack-170"
        );
    }

    #[test]
    fn a_name_that_is_an_ordinary_word_goes_only_where_it_is_a_name() {
        let words = "root ::= x; --root; #/$defs/root; {{ files }}/root/a; /rooted; the vm is up";
        let mut as_root = redactor("root", "/root", "vm");
        assert_eq!(as_root.text(words), words);
        assert_eq!(
            as_root.text("-L/root/lib USER=root http://vm:80"),
            "-L/redacted-home/lib USER=redacted-user http://redacted-host:80"
        );
        assert_eq!(
            redactor("max", "/home/max", "vm").text("--max-num-seqs max_tokens max@vm /data/max/m"),
            "--max-num-seqs max_tokens redacted-user@redacted-host /data/redacted-user/m"
        );
    }

    #[test]
    fn equal_tokens_stay_equal_and_others_stay_apart() {
        let (a, b) = (format!("hf_{}", "a".repeat(34)), format!("ghp_{}", "b".repeat(36)));
        let mut redactor = redactor("root", "/root", "vm");
        assert_eq!(redactor.text(&format!("{a} {a} {b}")), "redacted-1 redacted-1 redacted-2");
        assert_eq!(
            redactor.text("https://me:pw@example.org/x"),
            "https://redacted-3@example.org/x"
        );
        assert_eq!(redactor.removals().iter().map(|removal| removal.times).sum::<u64>(), 4);
    }

    #[test]
    fn a_written_key_is_one_word_in_a_text_and_in_a_regex() {
        let placeholder = "{{ secret.WRITTEN_PASSWORD }}";
        let text = format!("{placeholder} {} {{{{ secret.OWN }}}}", regex::escape(placeholder));
        let left = redactor("root", "/root", "vm").text(&text);
        assert_eq!(left, "redacted-1 redacted-1 {{ secret.OWN }}");
    }

    #[test]
    fn a_private_key_goes_from_every_line_of_a_log() {
        let mut redactor = redactor("root", "/root", "vm");
        let lines =
            ["-----BEGIN PRIVATE KEY-----", "c2VjcmV0", "-----END PRIVATE KEY-----", "after"];
        let left =
            lines.map(|line| String::from_utf8(redactor.line(line.as_bytes()).into()).unwrap());
        assert_eq!(left, ["redacted-1", "redacted", lines[2], "after"]);
    }
}
