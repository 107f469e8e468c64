//! Writes text into a shell script so that it stays text.

use reprolab_core::scenario::Values;
use reprolab_core::util::text::{printable_line, shell_line};

use crate::bundle::redact;

/// The templates that are shell variables of the same name.
const VARIABLES: [&str; 9] =
    ["files", "source", "build", "prefix", "tools", "probe_tools", "jobs", "input", "output"];

pub fn quote(text: &str) -> String {
    shell_line(&[text.replace('\0', "")])
}

pub fn comment(text: &str) -> String {
    format!("# {}\n", printable_line(text))
}

/// One word, in which only templates and the home folder are expanded.
pub fn word(text: &str) -> String {
    // No argument can hold a NUL, so it is free to mark where variables go.
    let marked = |name: &str| format!("\0{name}\0");
    let values =
        VARIABLES.iter().fold(Values::default(), |values, name| values.with(name, marked(name)));
    let filled = values.fill(&text.replace('\0', "")).replace(redact::HOME, &marked("HOME"));
    let parts = filled.split('\0').enumerate().filter(|(_, part)| !part.is_empty());
    let word: String = parts
        .map(|(index, part)| if index % 2 == 0 { quote(part) } else { format!("\"${{{part}}}\"") })
        .collect();
    if word.is_empty() { quote("") } else { word }
}

pub fn words<'a>(argv: impl IntoIterator<Item = &'a String>) -> String {
    argv.into_iter().map(|text| word(text)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_reads_back_what_was_written() {
        let texts = [
            "", "a b", "$(echo no) `echo no` $HOME", "it's \"so\"\\", "a\nb; c", "*", "~", "#",
            "{{ other }}",
        ];
        for text in texts {
            let script = format!(
                "prefix='/a b'; printf %s {}",
                word(&format!("{text}{{{{ prefix }}}}{text}"))
            );
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{text}/a b{text}"));
        }
    }
}
