//! A Compose file's services, as the `docker run` commands that they stand for.

use std::path::Path;

use reprolab_core::error::InputError;
use reprolab_core::scenario::template::escape;
use reprolab_core::scenario::yaml::{self, Node};

use super::shell::Command;
use super::{Notes, Problem};

/// Keys, each with `docker run`'s option for it.
const OPTIONS: [(&str, &str); 9] = [
    ("runtime", "--runtime"),
    ("devices", "--device"),
    ("cpus", "--cpus"),
    ("cpuset", "--cpuset-cpus"),
    ("mem_limit", "--memory"),
    ("pids_limit", "--pids-limit"),
    ("env_file", "--env-file"),
    ("memswap_limit", "--memory-swap"),
    ("ulimits", "--ulimit"),
];

pub fn commands(
    (line, text): &(usize, String),
    notes: &mut Notes,
) -> Result<Vec<Command>, Problem> {
    let unreadable = |error: InputError| {
        (
            *line,
            InputError::new(format!("the Compose file can't be read: {}", error.message))
                .hint("paste it whole, with its indents"),
        )
    };
    let root = yaml::parse(Path::new("compose"), text.clone()).map_err(unreadable)?;
    let services = root.get("services").map_or(&[][..], Node::entries);
    if services.len() > 1 {
        notes.insert(format!("line {line}: only the Compose service of the engine was read"));
    }
    let command = |service: &Node| {
        Some(Command { line: *line, words: words(service)?, ..Command::default() })
    };
    Ok(services.iter().filter_map(|entry| command(&entry.value)).collect())
}

fn text(node: &Node) -> String {
    let variable = regex::Regex::new(r"\$\{(\w+)(?::?-([^}]*))?\}").expect("valid");
    let value = |found: &regex::Captures| {
        found.get(2).map_or(format!("{{{{ secret.{} }}}}", &found[1]), |it| it.as_str().into())
    };
    variable.replace_all(&escape(node.spelling().unwrap_or_default()), value).into_owned()
}

/// A list's items, or a text's words.
fn split(node: &Node) -> Vec<String> {
    let Some(line) = node.spelling() else { return node.items().iter().map(text).collect() };
    let words = shlex::split(line).unwrap_or_else(|| vec![super::shell::UNREAD.into()]);
    let as_node = |word| Node { kind: yaml::NodeKind::Text(word), place: node.place.clone() };
    words.into_iter().map(|word| text(&as_node(word))).collect()
}

fn words(service: &Node) -> Option<Vec<String>> {
    let mut words = vec!["docker".to_owned(), "run".to_owned()];
    let mut add = |option: &str, value: String| words.extend([option.to_owned(), value]);
    if let Some(environment) = service.get("environment") {
        environment.items().iter().for_each(|item| add("-e", text(item)));
        environment
            .entries()
            .iter()
            .for_each(|it| add("-e", format!("{}={}", it.key, text(&it.value))));
    }
    for (option, node) in
        OPTIONS.iter().filter_map(|(key, option)| Some((option, service.get(key)?)))
    {
        node.items()
            .iter()
            .chain(node.items().is_empty().then_some(node))
            .for_each(|it| add(option, text(it)));
    }
    let resources =
        |kind: &str, key: &str| service.get("deploy")?.get("resources")?.get(kind)?.get(key);
    for key in ["memory", "cpus"] {
        resources("limits", key).into_iter().for_each(|node| add(&format!("--{key}"), text(node)));
    }
    if resources("reservations", "devices").or(service.get("gpus")).is_some() {
        add("--gpus", "all".into());
    }
    words.push(text(service.get("image")?));
    words.extend(
        ["entrypoint", "command"].iter().filter_map(|key| service.get(key)).flat_map(split),
    );
    Some(words)
}
