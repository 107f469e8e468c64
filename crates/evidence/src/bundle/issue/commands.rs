//! The shell commands that lead to a failure: all of them, whole, and with their timing.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use reprolab_core::record::{Ending, Exchange, FILES_DIR, Round, seconds};
use reprolab_core::scenario::{Action, Check, Env, Values};
use reprolab_core::util::text::{printable, printable_line, shell_line};

use crate::bundle::markdown::span;
use crate::bundle::variant::BundledVariant;

const DIR: &str = "requests";
pub const STEPS_FILE: &str = "requests/send.sh";
/// A longer body goes to a file.
const MAX_INLINE_BYTES: usize = 3000;
/// Rounds that are alike count once.
const MAX_REQUESTS: usize = 500;
const PLACEHOLDERS: [(&str, &str); 4] = [
    ("prefix", "the folder that the engine is installed in"),
    ("model", "the model's absolute path"),
    ("tools", "the folder of the lab's tools"),
    ("probe_tools", "the folder of the probes' tools"),
];

pub struct Commands<'a> {
    subject: &'a BundledVariant<'a>,
    root: &'a Path,
    values: Values,
    /// None if there are too many.
    pub steps: Option<String>,
}

/// Consecutive rounds of a step that sent the same.
struct Rounds {
    first: Round,
    sent: Vec<Exchange>,
    count: u32,
}

impl<'a> Commands<'a> {
    /// Writes the files that the commands read into the bundle at `root`.
    pub fn write(subject: &'a BundledVariant<'a>, root: &'a Path) -> io::Result<Self> {
        let files = subject.scenario.dir.join(FILES_DIR);
        let mut values = PLACEHOLDERS
            .iter()
            .fold(Values::default(), |values, (name, _)| values.with(name, name.to_uppercase()))
            .with("files", files.strip_prefix(root).unwrap_or(&files))
            .with("state", ".")
            .with("host", "127.0.0.1")
            .with("port", "8080");
        for name in subject.plan.models.keys() {
            values.set(&format!("models.{name}"), format!("MODEL_{}", name.to_uppercase()));
        }
        for (port, name) in (8081..).zip(subject.plan.services.keys()) {
            values.set(&reprolab_core::scenario::service::port_name(name), format!("{port}"));
        }
        let mut commands = Self { subject, root, values, steps: None };
        if let Some(rounds) = rounds_until_failure(subject) {
            let lines: io::Result<Vec<_>> = rounds.iter().map(|it| commands.rounds(it)).collect();
            let script = lines?.concat().join("\n");
            if script.contains("curl ") {
                commands.save(STEPS_FILE, format!("{script}\n").as_bytes())?;
            }
            commands.steps = Some(script);
        }
        Ok(commands)
    }

    fn save(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.root.join(DIR))?;
        fs::write(self.root.join(name), bytes)
    }

    /// `setup`, and the server's command.
    pub fn start(&self) -> String {
        let plan = self.subject.plan;
        let serve =
            (plan.serves() && !self.subject.record.is_external()).then(|| plan.serve_command());
        let write = |(name, text): (&String, &String)| {
            let [name, text] = [name.clone(), self.values.fill(text)].map(|it| shell_line(&[it]));
            format!("printf %s {text} > {name}")
        };
        let line = |argv: &Vec<String>| self.line(argv, &Env::new());
        let services = plan.services.values().map(|it| self.line(&it.run, &it.env) + " &");
        let lines = plan
            .files
            .iter()
            .map(write)
            .chain(plan.setup.iter().map(line))
            .chain(services)
            .chain(serve.iter().map(line));
        let later = plan.lab.after_start.iter().filter(|_| serve.is_some()).map(line);
        let heading = later.clone().take(1).map(|_| "# When it answers, in another shell:".into());
        lines.chain(heading).chain(later).collect::<Vec<_>>().join("\n")
    }

    /// What the reader must fill in.
    pub fn legend(&self) -> String {
        let all = self.start() + self.steps.as_deref().unwrap_or_default();
        let used = PLACEHOLDERS.iter().map(|(name, meaning)| (name.to_uppercase(), meaning));
        let used = used.filter(|(name, _)| all.contains(name));
        let sentences = used.map(|(name, meaning)| format!(" {} is {meaning}.", span(&name, 20)));
        let needs_files =
            all.contains(&format!("@{DIR}/")) || all.contains(&self.values.fill("{{ files }}"));
        let place = if needs_files { "the unzipped attachment" } else { "an empty folder" };
        let saves = self.subject.plan.requests().any(|(_, request)| !request.save.is_empty());
        let saved = if saves {
            " Later requests hold values from the recorded replies; put in those that you get."
        } else {
            ""
        };
        format!("Run the commands in {place}.{}{saved}", sentences.collect::<String>())
    }

    fn line(&self, argv: &[String], env: &Env) -> String {
        let env = self.subject.plan.env.iter().chain(env);
        let env =
            env.map(|(name, value)| format!("{name}={}", shell_line(&[self.values.fill(value)])));
        let argv: Vec<String> = argv.iter().map(|word| self.values.fill(word)).collect();
        env.chain([shell_line(&argv)]).collect::<Vec<_>>().join(" ")
    }

    fn rounds(&self, Rounds { first, sent, count }: &Rounds) -> io::Result<Vec<String>> {
        let Some(step) = first.step.as_ref().and_then(|name| self.subject.plan.step(name)) else {
            return Ok(Vec::new());
        };
        let mut lines = Vec::new();
        if step.restarts() && first.id > 0 {
            lines.push("# Restart the server here.".into());
        }
        match &step.action {
            Action::Send(_) => lines.extend(self.requests(sent)?),
            Action::Exec(probe) => lines.push(self.line(&probe.argv, &probe.env)),
            Action::Wait(pause) => lines.push(format!("sleep {}", pause.0.as_secs_f64())),
            Action::Signal(signal) => lines.push(format!("# Send the server {signal} here.")),
            Action::Restart => {}
        }
        if let Some(stop) = step.shutdown() {
            let when = if stop.during_start { "while it starts" } else { "meanwhile" };
            lines.push(format!("# Send the server {} {when}.", stop.signal()));
        }
        if *count > 1 && lines.iter().any(|line| !line.starts_with('#')) {
            lines.insert(0, format!("for round in $(seq {count}); do"));
            lines.push("done".into());
        }
        Ok(lines)
    }

    fn requests(&self, sent: &[Exchange]) -> io::Result<Vec<String>> {
        let overlap = sent.windows(2).any(|pair| pair[1].sent < pair[0].ended);
        let mut lines = Vec::from_iter(overlap.then(|| "(".to_owned()));
        for (index, exchange) in sent.iter().enumerate() {
            let before = sent[..index].last().map(|it| if overlap { it.sent } else { it.ended });
            let pause = before.map_or(0.0, |before| seconds(exchange.sent.saturating_sub(before)));
            if pause >= 0.005 {
                lines.push(format!("sleep {pause:.3}"));
            }
            lines.push(format!("# {}", printable_line(&exchange.name)));
            lines.push(self.curl(exchange)? + if overlap { " &" } else { "" });
        }
        lines.extend(overlap.then(|| "wait )".into()));
        Ok(lines)
    }

    fn curl(&self, exchange: &Exchange) -> io::Result<String> {
        let record = &self.subject.record;
        let url = format!("http://127.0.0.1:8080{}", exchange.path);
        let mut argv = ["curl", "-X", &exchange.method, &url].map(str::to_owned).to_vec();
        argv.extend(url.contains(['[', '{']).then(|| "--globoff".into()));
        if matches!(exchange.ending, Ending::TimedOut | Ending::Stalled | Ending::Disconnected) {
            let waited = seconds(exchange.ended.saturating_sub(exchange.sent));
            argv.extend(["--max-time".into(), format!("{waited:.3}")]);
        }
        for (name, value) in &exchange.headers {
            argv.extend(["-H".into(), format!("{name}: {value}")]);
        }
        let mut body = record.bytes(exchange.body).unwrap_or_default();
        // vLLM names a model by its path, and takes a request that names none.
        if let Some(path) = record.served_model().filter(|name| name.starts_with('/'))
            && let Ok(text) = std::str::from_utf8(&body)
        {
            body = text.replacen(&format!("\"model\":{},", serde_json::json!(path)), "", 1).into();
        }
        let is_plain = |text: &&str| {
            text.len() <= MAX_INLINE_BYTES && !text.starts_with('@') && printable(text) == *text
        };
        match std::str::from_utf8(&body).ok().filter(is_plain) {
            Some("") => {}
            Some(text) => argv.extend(["--json".into(), text.into()]),
            None => {
                let name = format!("{DIR}/{}.json", reprolab_core::util::text::slug(&exchange.key));
                self.save(&name, &body)?;
                argv.extend(["--json".into(), format!("@{name}")]);
            }
        }
        Ok(shell_line(&argv))
    }
}

/// From the start of the repeat in which each check first failed. None if they are too many.
fn rounds_until_failure(subject: &BundledVariant) -> Option<Vec<Rounds>> {
    let record = &subject.record;
    let failed: Vec<_> =
        subject.failures().filter_map(|it| record.rounds.get(it.round? as usize)).collect();
    let repeat = failed.first().map_or(0, |round| round.repeat);
    // What a failed check compares with may come after the failure.
    let peers = Vec::from_iter(subject.failed_checks().flat_map(Check::peers));
    let has_peer = |round: &Round| {
        let step = round.step.as_ref().and_then(|name| subject.plan.step(name));
        peers.iter().filter(|it| it.variant.is_none()).any(|peer| {
            (peer.exec.is_some() && peer.exec == round.step)
                || step
                    .is_some_and(|it| it.requests().any(|it| Some(it.0) == peer.request.as_ref()))
        })
    };
    let needed = failed.iter().cloned().chain(record.rounds.iter().filter(|it| has_peer(it)));
    let last = needed.filter(|round| round.repeat == repeat).map(|round| round.id).max();
    let is_wanted =
        |round: &Round| round.repeat == repeat && last.is_none_or(|last| round.id <= last);

    let mut by_round = BTreeMap::<u32, Vec<Exchange>>::new();
    record.each_exchange(|round, exchange| {
        if is_wanted(round) {
            by_round.entry(round.id).or_default().push(exchange.clone());
        }
    });
    let keys = |sent: &[Exchange]| {
        let mut keys: Vec<String> = sent.iter().map(|exchange| exchange.key.clone()).collect();
        keys.sort();
        keys
    };
    let mut all: Vec<Rounds> = Vec::new();
    for round in record.rounds.iter().filter(|round| is_wanted(round)) {
        let mut sent = by_round.remove(&round.id).unwrap_or_default();
        sent.sort_by_key(|exchange| exchange.sent);
        match all.last_mut() {
            Some(before)
                if before.first.step == round.step && keys(&before.sent) == keys(&sent) =>
            {
                before.count += 1
            }
            _ => all.push(Rounds { first: (*round).clone(), sent, count: 1 }),
        }
    }
    (all.iter().map(|rounds| rounds.sent.len()).sum::<usize>() <= MAX_REQUESTS).then_some(all)
}
