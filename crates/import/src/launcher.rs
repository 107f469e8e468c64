//! The words before a server's own: a container's options, and programs such as `taskset`.

use reprolab_core::util::text::clip;
use serde_json::{Map, Value};

use super::Notes;
use super::shell::program;

/// They change nothing that the engine computes or answers.
const HARMLESS_PROGRAMS: [&str; 14] = [
    "sudo", "time", "env", "exec", "nohup", "command", "start", "call", "uv", "uvx", "run",
    "poetry", "-m", "-u",
];
const DOCKER_FLAGS: [&str; 9] = [
    "--rm", "--detach", "--interactive", "--tty", "--init", "--privileged", "--read-only",
    "--publish-all", "--no-healthcheck",
];
const HARMLESS_OPTIONS: [&str; 22] = [
    "-p", "--publish", "-v", "--volume", "--mount", "--name", "--network", "--net", "--ipc",
    "--shm-size", "--restart", "--entrypoint", "-w", "--workdir", "--group-add", "--cap-add",
    "--security-opt", "-u", "--user", "--pull", "--label", "--hostname",
];

#[derive(Default)]
pub struct Launcher {
    pub image: Option<String>,
    pub env: Vec<(String, String)>,
    pub limits: Map<String, Value>,
    /// Options that hand over a device, such as `--gpus=all`.
    pub devices: Vec<String>,
}

impl Launcher {
    /// An image that is itself the server is the last of `words`.
    pub fn read(words: &[String], line: usize, notes: &mut Notes) -> Self {
        let (mut launcher, mut words) =
            (Self::default(), words.iter().map(String::as_str).peekable());
        let mut left_out =
            |what: &str| notes.extend([format!("line {line}: `{}` was left out", clip(what, 60))]);
        while let Some(word) = words.next() {
            match program(word) {
                "docker" | "podman" => {
                    words.find(|word| *word == "run");
                    launcher.read_container(&mut words, &mut left_out);
                }
                "taskset" => {
                    let is_list = words.next_if(|word| word.starts_with('-')).is_some();
                    match words
                        .next()
                        .and_then(|set| if is_list { Some(set.into()) } else { cpus_of_mask(set) })
                    {
                        Some(cpus) => launcher.limit("cpus", cpus),
                        None => left_out("taskset"),
                    }
                }
                name if HARMLESS_PROGRAMS.contains(&name) || name.starts_with("python") => {}
                _ => match word
                    .split_once('=')
                    .filter(|(name, _)| name.starts_with(|c: char| c.is_ascii_uppercase()))
                {
                    Some((name, value)) => launcher.env.push((name.into(), value.into())),
                    None => {
                        let options = std::iter::from_fn(|| {
                            words.next_if(|it| !it.starts_with(char::is_alphabetic))
                        });
                        left_out(&Vec::from_iter([word].into_iter().chain(options)).join(" "))
                    }
                },
            }
        }
        launcher
    }

    fn limit(&mut self, name: &str, value: String) {
        self.limits.insert(name.into(), value.into());
    }

    fn read_container<'a>(
        &mut self,
        words: &mut impl Iterator<Item = &'a str>,
        left_out: &mut impl FnMut(&str),
    ) {
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                self.image = Some(word.into());
                return;
            } else if DOCKER_FLAGS.contains(&word) || word[1..].chars().all(|c| "ditP".contains(c))
            {
                continue;
            }
            let attached = word.split_once('=').filter(|_| word.starts_with("--"));
            let short = word
                .split_at_checked(2)
                .filter(|(_, value)| !word.starts_with("--") && !value.is_empty());
            let (option, value) =
                attached.or(short).unwrap_or_else(|| (word, words.next().unwrap_or_default()));
            match (option, value.split_once('=')) {
                ("-e" | "--env", Some((name, value))) => self.env.push((name.into(), value.into())),
                ("--gpus" | "--runtime" | "--device", _) => {
                    self.devices.push(format!("{option}={value}"))
                }
                ("-m" | "--memory", _) => {
                    self.limit("memory_max", value.to_uppercase().trim_end_matches('B').into())
                }
                ("--cpuset-cpus", _) => self.limit("cpus", value.into()),
                ("--pids-limit", _) if value.parse::<u32>().is_ok() => {
                    drop(self.limits.insert("pids".into(), value.parse().unwrap_or_default()))
                }
                ("--cpus", _) if value.parse::<f64>().is_ok() => {
                    self.limit("cpu_quota", format!("{:.0}%", value.parse().unwrap_or(1.0) * 100.0))
                }
                _ if HARMLESS_OPTIONS.contains(&option) => {}
                _ => left_out(&format!("{option} {value}")),
            }
        }
    }
}

fn cpus_of_mask(mask: &str) -> Option<String> {
    let bits =
        u128::from_str_radix(mask.trim_start_matches("0x"), 16).ok().filter(|bits| *bits != 0)?;
    Some(
        Vec::from_iter((0..128).filter(|cpu| bits >> cpu & 1 == 1).map(|cpu| cpu.to_string()))
            .join(","),
    )
}
