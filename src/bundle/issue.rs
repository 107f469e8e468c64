//! issue.md: recorded facts under the headings of the upstream project's own issue form.
//!
//! The description is left to the reporter: llama.cpp takes no generated prose.

use std::collections::VecDeque;

use serde_json::Value;

use super::BISECT_FILE;
use super::manifest::Cut;
use super::markdown::{block, cell, span};
use super::variant::BundledVariant;
use crate::dialect::Api;
use crate::record::{Exchange, LOG_FILE, Record};
use crate::report::summary;
use crate::scenario::Values;
use crate::scenario::built_in::{RESPONSIVE, STARTS, STATUS_OK, STREAM_INTACT};
use crate::util::text::{self, clip, plural, shell_line};

/// GitHub takes 65,536 characters. The rest is for the reporter's description.
const MAX_BYTES: usize = 56_000;
const LOG_LINES: usize = 60;
const DESCRIBE: &str =
    "<!-- Describe the problem here, in your own words, and attach the zip file. -->";

struct Issue<'a> {
    run: &'a Record,
    all: &'a [BundledVariant<'a>],
    subject: &'a BundledVariant<'a>,
    cuts: &'a [Cut],
    /// Divides the room that each quotation gets.
    squeeze: usize,
}

pub fn render(run: &Record, all: &[BundledVariant], chosen: usize, cuts: &[Cut]) -> String {
    let mut issue = Issue { run, all, subject: &all[chosen], cuts, squeeze: 1 };
    loop {
        let text = issue.text();
        if text.len() <= MAX_BYTES || issue.squeeze > 1000 {
            return text;
        }
        issue.squeeze *= 2;
    }
}

impl Issue<'_> {
    fn text(&self) -> String {
        let lab = &self.subject.plan.lab;
        let follows = |project: &str, api: Api| match &lab.upstream {
            Some(upstream) => upstream.to_lowercase().replace('-', ".").contains(project),
            None => lab.api == api,
        };
        let (title, sections) = match () {
            () if follows("vllm", Api::Vllm) => ("[Bug]:", self.vllm()),
            () if !follows("llama.cpp", Api::LlamaCpp) => ("Bug:", self.plain()),
            () if self.is_about_serving() => ("Misc. bug:", self.llama_misc()),
            () => ("Eval bug:", self.llama_eval()),
        };
        let sections = sections.iter().map(|(heading, body)| {
            format!("\n### {heading}\n\n{}\n", if body.is_empty() { "_No response_" } else { body })
        });
        format!(
            "<!-- Begin the title with \"{title}\". Each heading is a field of the issue form. \
             -->\n"
        ) + &sections.collect::<String>()
    }

    /// llama.cpp's "Eval bug" is for wrong output and for crashes while a model runs.
    fn is_about_serving(&self) -> bool {
        let serving = [STARTS, STATUS_OK, STREAM_INTACT, RESPONSIVE];
        self.subject.plan.model.is_none()
            || self.subject.result.failed.iter().all(|failed| serving.contains(&&*failed.check))
    }

    fn llama_eval(&self) -> Vec<(&'static str, String)> {
        vec![
            ("Name and Version", self.version()),
            ("Operating systems", self.system()),
            ("GGML backends", self.backend()),
            ("Hardware", self.hardware()),
            ("Models", self.model()),
            (
                "Problem description & steps to reproduce",
                paragraphs([DESCRIBE.into(), self.commands(), self.findings()]),
            ),
            ("First Bad Commit", self.first_bad()),
            ("Relevant log output", self.log()),
        ]
    }

    fn llama_misc(&self) -> Vec<(&'static str, String)> {
        let module =
            if self.subject.plan.serves() { "llama-server" } else { "libllama (core library)" };
        vec![
            ("Name and Version", self.version()),
            ("Operating systems", self.system()),
            ("Which llama.cpp modules do you know to be affected?", module.into()),
            ("Command line", self.commands()),
            (
                "Problem description & steps to reproduce",
                paragraphs([DESCRIBE.into(), self.findings(), self.model(), self.hardware()]),
            ),
            ("First Bad Commit", self.first_bad()),
            ("Relevant log output", self.log()),
        ]
    }

    fn vllm(&self) -> Vec<(&'static str, String)> {
        let collect = "<!-- vLLM asks for the output of `python collect_env.py`, which the run \
            did not record. Paste it here. -->";
        vec![
            ("Your current environment", paragraphs([collect.into(), self.environment()])),
            (
                "🐛 Describe the bug",
                paragraphs([
                    DESCRIBE.into(),
                    self.commands(),
                    self.findings(),
                    self.first_bad(),
                    self.log(),
                ]),
            ),
            (
                "Before submitting a new issue...",
                "- [ ] I searched the existing issues, and asked the documentation's chatbot."
                    .into(),
            ),
        ]
    }

    fn plain(&self) -> Vec<(&'static str, String)> {
        vec![
            ("Description", DESCRIBE.into()),
            ("Environment", self.environment()),
            (
                "Steps to reproduce",
                paragraphs([self.commands(), self.findings(), self.first_bad()]),
            ),
            ("Log", self.log()),
        ]
    }

    fn environment(&self) -> String {
        paragraphs([self.version(), self.system(), self.hardware(), self.model()])
    }

    fn span(&self, text: &str) -> String {
        span(text, 400 / self.squeeze)
    }

    fn block(&self, language: &str, text: &str) -> String {
        block(language, text, 4000 / self.squeeze)
    }

    fn version(&self) -> String {
        let Some(engine) = &self.subject.record.engine else {
            return "<!-- The run did not build or install the engine, so add its version here. \
                -->"
            .into();
        };
        let mut lines =
            vec![format!("source: {}", engine.source), format!("digest: {}", engine.source_digest)];
        lines.extend(self.subject.conda_package().map(|package| format!("package: {package}")));
        lines.extend(
            engine
                .patches
                .iter()
                .map(|patch| format!("patched with: {} (sha256 {})", patch.name, patch.sha256)),
        );
        lines.extend(engine.toolchain.iter().map(|toolchain| format!("built with: {toolchain}")));
        lines.extend(engine.image.iter().map(|image| format!("image: {image}")));
        self.block("text", &lines.join("\n"))
    }

    /// Under `--url`, the recorded host is only the client's.
    fn placement(&self) -> Option<&crate::record::Placement> {
        self.subject.record.placement.as_ref().filter(|placement| placement.url.is_none())
    }

    fn system(&self) -> String {
        self.placement().map_or_else(String::new, |placed| {
            format!(
                "Linux: {}",
                self.span(&format!(
                    "{}, kernel {}, {}",
                    placed.host.os, placed.host.kernel, placed.host.arch
                ))
            )
        })
    }

    /// Only what the commands or the log show.
    fn backend(&self) -> String {
        let signs = [
            ("OPENVINO", "OpenVINO"),
            ("CUDA0", "CUDA"),
            ("Vulkan0", "Vulkan"),
            ("SYCL0", "SYCL"),
            ("ROCm0", "HIP"),
        ];
        let command = self.subject.plan.serve_command().join(" ");
        let mut seen = signs.map(|(sign, _)| command.contains(sign));
        self.subject.record.each_log_line(|line| {
            for (seen, (sign, _)) in seen.iter_mut().zip(signs).filter(|_| line.number < 2000) {
                *seen |= memchr::memmem::find(line.text, sign.as_bytes()).is_some();
            }
        });
        let names: Vec<&str> =
            signs.iter().zip(seen).filter(|(_, seen)| *seen).map(|((_, name), _)| *name).collect();
        let is_cpu_lab =
            self.subject.plan.lab_name.as_ref().is_some_and(|name| name.ends_with("-cpu"));
        if names.is_empty() && is_cpu_lab { "CPU".into() } else { names.join(", ") }
    }

    fn hardware(&self) -> String {
        let Some(placed) = self.placement() else { return String::new() };
        let host = &placed.host;
        let mut lines = vec![
            format!("cpu: {} ({})", host.cpu, plural(host.cores, "core")),
            format!("features: {}", host.cpu_features.join(" ")),
            format!("memory: {}", text::bytes(host.memory)),
        ];
        lines.extend(placed.devices.iter().map(|(name, value)| format!("{name}: {value}")));
        let limits = self.subject.record.scopes.iter().take(1).flat_map(|scope| &scope.limits);
        lines.extend(limits.map(|(name, value)| format!("limit {name}: {value}")));
        self.block("text", &lines.join("\n"))
    }

    fn model(&self) -> String {
        self.subject.record.model.as_ref().map_or_else(String::new, |model| {
            format!(
                "Model {}, {}, sha256 {}",
                self.span(&model.origin),
                text::bytes(model.bytes),
                self.span(&model.sha256)
            )
        })
    }

    /// As planned, with the folders of the reporter's machine left out.
    fn commands(&self) -> String {
        let plan = self.subject.plan;
        let names = ["prefix", "tools", "probe_tools", "state", "model", "files"];
        let values = names
            .iter()
            .fold(Values::default(), |values, name| values.with(name, name.to_uppercase()))
            .with("host", "127.0.0.1")
            .with("port", "8080");
        let line = |argv: &[String], env: &crate::scenario::Env| {
            let env = plan
                .env
                .iter()
                .chain(env)
                .map(|(name, value)| format!("{name}={}", shell_line(&[values.fill(value)])));
            let argv: Vec<String> = argv.iter().map(|word| values.fill(word)).collect();
            env.chain([shell_line(&argv)]).collect::<Vec<_>>().join(" ")
        };
        let none = Default::default();
        let mut lines: Vec<String> = plan.setup.iter().map(|argv| line(argv, &none)).collect();
        if plan.serves() && !self.subject.record.is_external() {
            lines.push(line(&plan.serve_command(), &none));
        }
        lines.extend(plan.probes().map(|probe| line(&probe.argv, &probe.env)));
        if lines.is_empty() { String::new() } else { self.block("shell", &lines.join("\n")) }
    }

    fn findings(&self) -> String {
        let result = self.subject.result;
        let mut parts = vec![self.requests()];
        for failed in result.failed.iter().take(6) {
            let wanted = failed.examples.first().and_then(|example| example.wanted.as_ref());
            parts.push(format!(
                "The check {} failed in {} of {}{}:\n\n{}",
                self.span(&failed.check),
                failed.rate.hits,
                plural(failed.rate.trials, "trial"),
                wanted.map(|wanted| format!(" (wanted {})", self.span(wanted))).unwrap_or_default(),
                self.block("text", &failed.evidence)
            ));
        }
        if result.failed.is_empty() {
            parts.push(format!(
                "No check failed in {}, whose verdict is {}.",
                self.span(&result.variant),
                result.verdict
            ));
        }
        parts.extend(summary::remarks(result).map(|remark| self.span(&remark)));
        parts.push(self.variants());
        parts.push(format!(
            "To repeat it, unzip the attachment and run {}. It holds the requests, replies and \
             logs of the run.",
            self.span(&shell_line(&["sh".into(), "repro.sh".into(), self.subject.name()]))
        ));
        let links =
            self.subject.scenario.scenario.links.iter().take(10).map(|link| self.span(link));
        parts.extend(links.map(|link| format!("See also: {link}")));
        paragraphs(parts)
    }

    /// The requests of the first round that failed, as curl lines.
    fn requests(&self) -> String {
        const SHOWN: usize = 6;
        let (record, mut sent) = (&self.subject.record, Vec::<Exchange>::new());
        let failed_in = self.subject.failures().find_map(|failure| failure.round);
        record.each_exchange(|round, exchange| {
            if Some(round.id) == failed_in {
                sent.push(exchange.clone());
            }
        });
        sent.sort_by_key(|exchange| exchange.sent);
        let Some(began) = sent.first().map(|first| first.sent) else { return String::new() };
        // vLLM names a model by its path, which the server's command line gives as MODEL.
        let model_path =
            record.served_model().filter(|name| name.starts_with('/') && !record.is_external());
        let curl = |exchange: &Exchange| {
            let mut body =
                String::from_utf8_lossy(&record.bytes(exchange.body).unwrap_or_default())
                    .into_owned();
            if let Some(path) = &model_path {
                let named = |name: &str| format!("\"model\":{}", serde_json::json!(name));
                body = body.replacen(&named(path), &named("MODEL"), 1);
            }
            let mut argv = [
                "curl",
                "-X",
                &exchange.method,
                &format!("http://127.0.0.1:8080{}", exchange.path),
            ]
            .map(str::to_owned)
            .to_vec();
            argv.extend(
                exchange
                    .headers
                    .iter()
                    .flat_map(|(name, value)| ["-H".into(), format!("{name}: {value}")]),
            );
            if !body.is_empty() {
                argv.extend(["--json".into(), clip(&body, 1200 / self.squeeze)]);
            }
            let name = exchange.name.replace('\n', " ");
            format!(
                "# {name}, sent at {} ms\n{}",
                (exchange.sent - began) / 1000,
                shell_line(&argv)
            )
        };
        let mut lines: Vec<String> = sent.iter().take(SHOWN).map(curl).collect();
        if sent.len() > SHOWN {
            lines.push(format!("# and {} more", sent.len() - SHOWN));
        }
        format!(
            "The requests of a round that failed:\n\n{}",
            block("shell", &lines.join("\n"), 10_000 / self.squeeze)
        )
    }

    fn variants(&self) -> String {
        const SHOWN: usize = 30;
        if self.all.len() == 1 {
            return String::new();
        }
        let mut table = "| variant | source | patches | verdict | failing trials | failed checks \
            |\n|---|---|---|---|---|---|"
            .to_owned();
        for other in self.all.iter().take(SHOWN) {
            let cell = |text: &str| cell(text, 160 / self.squeeze);
            let patches: Vec<String> =
                other.plan.patches.iter().map(|patch| patch.name()).collect();
            let failed: Vec<&str> =
                other.result.failed.iter().map(|failed| &*failed.check).collect();
            table += &format!(
                "\n| {} | {} | {} | {} | {} of {} | {} |",
                cell(&other.name()),
                cell(other.record.engine.as_ref().map_or("", |engine| &engine.source)),
                cell(&patches.join(", ")),
                other.result.verdict,
                other.result.rate.hits,
                other.result.rate.trials,
                cell(&failed.join(", "))
            );
        }
        if self.all.len() > SHOWN {
            table += &format!("\n\nreport.html has {} more.", self.all.len() - SHOWN);
        }
        table
    }

    fn first_bad(&self) -> String {
        let bytes = std::fs::read(self.run.dir.join(BISECT_FILE)).unwrap_or_default();
        let found: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if found["scenario"].as_str().is_some_and(|name| name != self.subject.plan.scenario) {
            return String::new();
        }
        let line = |(key, label): (&str, &str)| {
            Some(format!("{label}, by bisection: {}", self.span(found[key].as_str()?)))
        };
        paragraphs(
            [("first_bad", "First bad"), ("first_fixed", "First fixed")]
                .into_iter()
                .filter_map(line),
        )
    }

    /// The lines up to the first failure, and enough after it for a traceback.
    fn log(&self) -> String {
        let record = &self.subject.record;
        let line_number = self.subject.failures().find_map(|failure| failure.log_line);
        let round = self.subject.failures().find_map(|failure| failure.round);
        let next_round = round.and_then(|round| record.rounds.get(round as usize + 1));
        let mut lines = VecDeque::new();
        let room = if line_number.is_some() { 2 * LOG_LINES } else { LOG_LINES };
        record.each_log_line(|line| {
            let is_early_enough = match line_number {
                Some(number) => line.number <= number + (room as u64) * 3 / 4,
                None => next_round.as_ref().is_none_or(|next| line.at < next.began),
            };
            if is_early_enough {
                lines.push_back(clip(&String::from_utf8_lossy(line.text), 400 / self.squeeze));
                lines.drain(..lines.len().saturating_sub(room));
            }
        });
        if lines.is_empty() {
            return String::new();
        }
        let inside = record.dir.strip_prefix(self.run.dir.parent().unwrap_or(&self.run.dir));
        let file = inside.unwrap_or(&record.dir).join(LOG_FILE).to_string_lossy().into_owned();
        let cut = self.cuts.iter().find(|cut| cut.file == file);
        format!(
            "<details>\n<summary>Logs</summary>\n\n{}\n\n</details>\n\nFrom {} in the \
             attachment{}.",
            block("console", &Vec::from(lines).join("\n"), 60_000 / self.squeeze),
            self.span(&file),
            cut.map(|cut| format!(", which leaves out {} of its {} lines", cut.lines, cut.of))
                .unwrap_or_default()
        )
    }
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
