//! issue.md: recorded facts under the headings of the upstream project's own issue form.
//!
//! The description is left to the reporter: llama.cpp takes no generated prose.

mod commands;
mod expectations;
mod log;
mod versions;

use std::path::Path;

use indexmap::IndexMap;
use reprolab_core::dialect::Api;
use reprolab_core::judge::CheckResult;
use reprolab_core::judge::location::Location;
use reprolab_core::record::{Ending, KEPT_DIR, LOG_FILE, ModelFacts, Record, Stack};
use reprolab_core::scenario::built_in::{self, RESPONSIVE, STARTS, STATUS_OK, STREAM_INTACT};
use reprolab_core::scenario::{Model, Source};
use reprolab_core::util::text::{self, plural, shell_line};
use serde_json::Value;

pub use self::commands::Commands;
use super::manifest::Cut;
use super::markdown::{block, cell, span};
use super::variant::BundledVariant;
use crate::report::{self, summary};
use reprolab_core::record::BISECT_FILE;

/// GitHub takes 65,536 characters. The rest is for the reporter's description.
const MAX_BYTES: usize = 56_000;
const DESCRIBE: &str =
    "<!-- Describe the problem here, in your own words, and attach the zip file. -->";

struct Issue<'a> {
    root: &'a Path,
    run: &'a Record,
    all: &'a [BundledVariant<'a>],
    subject: &'a BundledVariant<'a>,
    cuts: &'a [Cut],
    location: Option<&'a Location>,
    commands: Commands<'a>,
    /// Divides the room that each quotation gets.
    squeeze: usize,
}

pub fn write(
    root: &Path,
    run: &Record,
    all: &[BundledVariant],
    chosen: usize,
    cuts: &[Cut],
    location: Option<&Location>,
) -> std::io::Result<()> {
    let subject = &all[chosen];
    let commands = Commands::write(subject, root)?;
    let mut issue = Issue { root, run, all, subject, cuts, location, commands, squeeze: 1 };
    loop {
        let text = issue.text();
        if text.len() <= MAX_BYTES || issue.squeeze > 1000 {
            return std::fs::write(root.join("issue.md"), text);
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
            () if follows("ollama", Api::Ollama) => ("", self.ollama()),
            () if !follows("llama.cpp", Api::LlamaCpp) => ("Bug:", self.plain()),
            () if self.is_about_serving() => ("Misc. bug:", self.llama_misc()),
            () => ("Eval bug:", self.llama_eval()),
        };
        let sections = sections.iter().map(|(heading, body)| {
            format!("\n### {heading}\n\n{}\n", if body.is_empty() { "_No response_" } else { body })
        });
        let about = self.subject.scenario.scenario.about.as_deref().unwrap_or_default();
        let about = text::clip(&text::printable(about.lines().next().unwrap_or_default()), 200);
        // The title stands in a comment, which these would end.
        let title = format!("{title} {}", about.replace("-->", "->").replace("--!>", "->"));
        let title = match title.trim() {
            "" => String::new(),
            start if about.is_empty() => format!("Begin the title with \"{start}\". "),
            whole => format!("Title: {whole}\n"),
        };
        format!("<!-- {title}Each heading is a field of the issue form. -->\n")
            + &sections.collect::<String>()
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

    fn ollama(&self) -> Vec<(&'static str, String)> {
        let facts = [self.commands(), self.findings(), self.model(), self.first_bad()];
        vec![
            ("What is the issue?", paragraphs([DESCRIBE.into()].into_iter().chain(facts))),
            ("Relevant log output", self.log()),
            ("OS", self.system()),
            ("GPU", String::new()),
            ("CPU", self.hardware()),
            ("Ollama version", self.version()),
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
            if let Some(version) = &self.subject.record.version {
                return self.block("text", version);
            }
            return "<!-- The run did not build or install the engine, so add its version here. \
                -->"
            .into();
        };
        let mut lines = Vec::from_iter(self.subject.record.version.clone());
        lines.push(format!("source: {}", engine.source));
        let is_commit = matches!(self.subject.plan.source, Some(Source::Git { .. }));
        let label = if is_commit { "commit" } else { "digest" };
        lines.push(format!("{label}: {}", engine.source_digest));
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
    fn placement(&self) -> Option<&reprolab_core::record::Placement> {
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
        let describe = |(name, plan, model): (Option<&String>, Option<&Model>, &ModelFacts)| {
            let name = name.map(|it| format!("{}: ", self.span(it))).unwrap_or_default();
            let commit = model
                .commit
                .as_ref()
                .map(|it| format!(" at {}", self.span(it)))
                .unwrap_or_default();
            let (origin, sum) = (self.span(&model.origin), self.span(&model.sha256));
            let generated = plan.map(|it| self.generated(it, model)).unwrap_or_default();
            format!(
                "Model {name}{origin}{commit}, {}, sha256 {sum}{generated}",
                text::bytes(model.bytes)
            )
        };
        paragraphs(self.subject.models().map(describe))
    }

    /// A maintainer who tries another model may not see the failure.
    fn generated(&self, model: &Model, facts: &ModelFacts) -> String {
        if model.convert.is_none()
            || model.hf.is_some()
            || model.url.is_some()
            || model.path.is_some()
        {
            return String::new();
        }
        let recipe = facts.recipe.as_ref().or(model.recipe.as_ref());
        let what = match recipe.and_then(|it| it.get("architecture")?.as_str()) {
            Some(name) => {
                format!("It has the architecture {} and random weights.", self.span(name))
            }
            None => model.about.as_deref().map(|it| self.span(it)).unwrap_or_default(),
        };
        let file = super::models::place_of(model, facts).filter(|it| self.root.join(it).exists());
        let place = file.map_or("repro.sh makes it".into(), |it| {
            format!("The attachment has it as {}", self.span(&it.to_string_lossy()))
        });
        format!(
            ". This is a tiny test model, and not a trained one. {what} {place}. Other models may not show the failure."
        )
    }

    fn commands(&self) -> String {
        let script = self.commands.start();
        if script.is_empty() { script } else { block("shell", &script, 20_000 / self.squeeze) }
    }

    fn findings(&self) -> String {
        let result = self.subject.result;
        let mut parts = vec![self.requests()];
        parts.extend(expectations::paragraphs(self.subject, 4000 / self.squeeze));
        parts.extend(result.failed.iter().take(6).map(|failed| self.failure(failed)));
        parts.push(self.unanswered());
        parts.push(self.location());
        if !self.subject.record.kept.is_empty() && !result.failed.is_empty() {
            let folder = self.span(&self.inside(KEPT_DIR));
            parts.push(format!("The engine's own files are in {folder} in the attachment."));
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

    fn location(&self) -> String {
        let Some(location) = self.location else { return String::new() };
        let text = self.block("text", report::location::text(location).trim_end());
        format!("Its graph was compared node by node:\n\n{text}")
    }

    fn requests(&self) -> String {
        let Some(script) = &self.commands.steps else {
            return "Too many requests led to it to list them here; repro.sh sends them.".into();
        };
        if script.is_empty() {
            return String::new();
        }
        let when = if self.subject.plan.serves() { "When the server is ready" } else { "Then" };
        let steps = match script.len() <= 24_000 / self.squeeze {
            true => format!("{when}:\n\n{}", block("shell", script, usize::MAX)),
            false => format!("{when}, run `sh {}`.", commands::STEPS_FILE),
        };
        paragraphs([self.commands.legend(), steps])
    }

    fn failure(&self, failed: &CheckResult) -> String {
        let Some(first) = failed.examples.first() else { return String::new() };
        let place = if first.place.is_empty() {
            String::new()
        } else {
            format!(", at {}", self.span(&first.place))
        };
        let of_built_in = built_in::find(&failed.check).map(|check| check.wants);
        let wanted = first.wanted.as_deref().or(of_built_in).unwrap_or("that the check holds");
        let came = &first.evidence[..first.evidence.len() - first.frames_length];
        let cause = first.stack.as_ref().and_then(|stack| stack.cause.as_ref());
        let came = cause.map_or(came.into(), |cause| format!("{came}\n{cause}"));
        // A crash's detail is the end of the log, which has its own place.
        let diff = first.detail.as_ref().filter(|detail| detail.starts_with("--- "));
        paragraphs([
            format!(
                "The check {} failed in {} of {}{place}:",
                self.span(&failed.check),
                failed.rate.hits,
                plural(failed.rate.trials, "trial"),
            ),
            self.block(
                "text",
                &format!("wanted: {wanted}\ngot:    {}", came.replace('\n', "\n        ")),
            ),
            diff.map(|diff| self.block("diff", diff)).unwrap_or_default(),
            first.stack.as_ref().map(|stack| self.stack(stack)).unwrap_or_default(),
        ])
    }

    fn stack(&self, stack: &Stack) -> String {
        block("text", &stack.to_string(), 16_000 / self.squeeze)
    }

    /// The first failure names one request, and others may have hung behind it.
    fn unanswered(&self) -> String {
        let mut hung = IndexMap::<String, u64>::new();
        self.subject.record.each_exchange(|_, exchange| {
            if matches!(exchange.ending, Ending::TimedOut | Ending::Stalled) {
                let path = exchange.path.split('?').next().unwrap_or_default();
                *hung
                    .entry(format!("{} ({} {path})", exchange.name, exchange.method))
                    .or_default() += 1;
            }
        });
        if hung.values().sum::<u64>() < 2 {
            return String::new();
        }
        let line = |(name, count): (&String, &u64)| {
            format!("\n- {}, {}", self.span(name), plural(*count, "time"))
        };
        format!("These requests hung:\n{}", hung.iter().take(20).map(line).collect::<String>())
    }

    /// As the attachment names a file of the variant.
    fn inside(&self, file: &str) -> String {
        let record = &self.subject.record;
        let inside = record.dir.strip_prefix(self.run.dir.parent().unwrap_or(&self.run.dir));
        inside.unwrap_or(&record.dir).join(file).to_string_lossy().into_owned()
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
        paragraphs(versions::lines(&found))
    }

    fn log(&self) -> String {
        let lines = log::excerpt(self.subject, 400 / self.squeeze);
        if lines.is_empty() {
            return String::new();
        }
        let file = self.inside(LOG_FILE);
        let cut = self.cuts.iter().find(|cut| cut.file == file);
        format!(
            "<details>\n<summary>Logs</summary>\n\n{}\n\n</details>\n\nFrom {} in the \
             attachment{}.",
            block("console", &lines, 60_000 / self.squeeze),
            self.span(&file),
            cut.map(|cut| format!(", which leaves out {} of its {} lines", cut.lines, cut.of))
                .unwrap_or_default()
        )
    }
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
