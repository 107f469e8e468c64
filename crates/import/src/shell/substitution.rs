//! What a few commands would print, which is known without running them.

use super::{Command, Input};

pub fn printed_by(command: &Command) -> Option<Input> {
    let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
    let text = |text: String| Some(Input::Text(text));
    match words[..] {
        ["echo", "-n", line] | ["printf", "%s", line] => text(line.into()),
        ["echo", line] | ["printf", "%s\\n", line] => text(format!("{line}\n")),
        ["printf", line] if !line.contains(['%', '\\']) => text(line.into()),
        ["cat", file] => {
            Some(command.files.get(file).cloned().map_or(Input::File(file.into()), Input::Text))
        }
        ["cat"] | ["tee", _] | ["tr", "-d", "\\n"] => command.stdin.clone(),
        ["seq", last] => text(format!("{{1..{last}}}")),
        ["seq", first, last] => text(format!("{{{first}..{last}}}")),
        ["seq", first, step, last] => text(format!("{{{first}..{last}..{step}}}")),
        ["base64", ref options @ ..] => {
            let is_option = |word: &&str| ["-w0", "-w", "0", "--wrap=0", "-i", "-b"].contains(word);
            let file = match (
                &Vec::from_iter(options.iter().copied().filter(|it| !is_option(it)))[..],
                &command.stdin,
            ) {
                ([file], _) if !file.starts_with('-') => *file,
                ([], Some(Input::File(file))) => file,
                _ => return None,
            };
            text(format!("{{{{ base64:{file} }}}}"))
        }
        _ => None,
    }
}
