//! The lines of repro.sh that get one variant's engine, model and tools. lib.sh has their
//! functions.

use anyhow::Result;
use reprolab_core::record::ModelFacts;
use reprolab_core::scenario::model::parts_of;
use reprolab_core::scenario::template::names_in;
use reprolab_core::scenario::{Image, Model, Plan, Source, Tools};
use reprolab_core::util::digest;
use reprolab_core::util::files::name_in_url;

use super::shell::{quote, word, words};
use crate::bundle::variant::BundledVariant;

/// For a derived image that names no base.
const BASE_IMAGE: &str = "FROM debian:bookworm-slim\nRUN apt-get update && apt-get install -y \
    ca-certificates g++ make python3";

struct Script<'a> {
    subject: &'a BundledVariant<'a>,
    plan: &'a Plan,
    /// With real paths, so that its files can be hashed.
    unpacked: Plan,
    lines: Vec<String>,
    depth: usize,
}

pub fn commands(subject: &BundledVariant) -> Result<Vec<String>> {
    let (plan, scenario) = (subject.plan, subject.scenario.runnable()?);
    let index =
        subject.scenario.scenario.variants.iter().position(|other| std::ptr::eq(other, plan));
    let unpacked = scenario.variants[index.unwrap_or(0)].clone();
    let mut script = Script { subject, plan, unpacked, lines: Vec::new(), depth: 0 };
    if let Some(name) = plan.unset.first() {
        return Ok(vec![format!(
            "fail {}",
            quote(&format!("the run had no value for the variable {name}"))
        )]);
    }
    for name in plan.secrets() {
        script.line(format!(
            "need_variable {} 'its secret, which is not in the bundle'",
            quote(&name)
        ));
    }
    if let Some(tools) = &plan.tools {
        let key = script.key(&script.unpacked.tools);
        script.tools(tools, &key);
        script.line("probe_tools=$tools");
    }
    if subject.record.is_external() {
        script.line("need_variable REPRO_URL 'a running server, as the recorded run had'");
    } else {
        script.within("if [ -z \"${REPRO_URL:-}\" ]; then", "fi", |script| {
            script.line(":");
            script.other_models();
            plan.model.iter().for_each(|it| {
                script.model(it, script.unpacked.model.clone(), subject.record.model.as_ref())
            });
            script.engine();
        });
    }
    script.lines.dedup();
    Ok(script.lines)
}

impl Script<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        // `:` only holds the place of a first command.
        self.lines.pop_if(|last| last.trim() == ":" && last.len() == 4 * self.depth + 1);
        self.lines.push("    ".repeat(self.depth) + line.as_ref());
    }

    fn within(&mut self, open: &str, close: &str, body: impl FnOnce(&mut Self)) {
        self.line(open);
        self.depth += 1;
        body(self);
        self.depth -= 1;
        if !close.is_empty() {
            self.line(close);
        }
    }

    /// Runs `body` unless an earlier run finished the folder in `variable`.
    fn once(&mut self, variable: &str, body: impl FnOnce(&mut Self)) {
        self.within(&format!("if unfinished \"${variable}\"; then"), "fi", |script| {
            body(script);
            script.line(format!("finished \"${variable}\""));
        });
    }

    /// Names a folder by what goes into it, so that bundles can share a work folder.
    fn key(&self, recipe: &impl serde::Serialize) -> String {
        digest::short(&self.unpacked.fingerprint(recipe)).to_owned()
    }

    fn tools(&mut self, tools: &Tools, key: &str) {
        match tools.inputs.is_empty() {
            true => self.line(format!("tools=$work/tools/{key}")),
            false => self.line(format!(
                "tools=$work/tools/{key}-$(checksum_in \"$source\" {})",
                words(&tools.inputs)
            )),
        }
        self.once("tools", |script| {
            if !tools.conda.is_empty() {
                script.line(format!("conda_create \"$tools\" {}", words(&tools.conda)));
            }
            if !tools.pip.is_empty() {
                script.line(format!("pip_install \"$tools/pip\" {}", words(&tools.pip)));
            }
            let folder = if tools.inputs.is_empty() { "$work" } else { "$source" };
            for argv in &tools.run {
                script.line(format!(
                    "run_in \"{folder}\" {}",
                    words(argv).replace("${probe_tools}", "${tools}")
                ));
            }
        });
    }

    /// Each borrows the variable `model`, and is passed on as one line of `models`.
    fn other_models(&mut self) {
        let (plan, record) = (self.plan, &self.subject.record);
        for (name, model) in &plan.models {
            self.line("main_model=$model model=");
            self.model(model, self.unpacked.models.get(name).cloned(), record.models.get(name));
            self.line(format!("add_model {} && model=$main_model", quote(name)));
        }
    }

    fn model(&mut self, model: &Model, unpacked: Option<Model>, facts: Option<&ModelFacts>) {
        let sum = facts.map(|facts| &facts.sha256).or(model.sha256.as_ref());
        let key = self.key(&unpacked);
        // The record says what a branch and a quantisation stood for.
        let mut model = model.clone();
        model.recipe = facts.and_then(|it| it.recipe.clone()).or(model.recipe);
        if let Some(facts) = facts.filter(|it| it.commit.is_some()) {
            model.rev.clone_from(&facts.commit);
            match model.quant {
                Some(_) => model.file = facts.files.first().cloned(),
                None if model.file.is_none() && model.files.is_empty() => {
                    model.files = facts.files.iter().map(|name| (name.clone(), None)).collect()
                }
                None => {}
            }
        }
        self.within("if [ -z \"$model\" ]; then", "fi", |script| {
            script.line(format!("download=$work/models/{key}"));
            let own_sum = quote(sum.filter(|_| model.convert.is_none()).map_or("", |sum| sum));
            let fetched = match (&model.hf, &model.url, &model.path) {
                (Some(repository), ..) => {
                    let from = format!(
                        "{} {}",
                        quote(repository),
                        quote(model.rev.as_deref().unwrap_or("main"))
                    );
                    match &model.file {
                        Some(file) => {
                            let parts = parts_of(file);
                            // The sum of several parts is no file's.
                            let sum = if parts.len() == 1 { &own_sum } else { "''" };
                            for part in parts {
                                script.line(format!("hugging_face {from} {} {sum}", quote(&part)));
                            }
                        }
                        None if model.files.is_empty() => {
                            script.line(format!("hugging_face_weights {from}"))
                        }
                        None => model.files.iter().for_each(|(file, sum)| {
                            let sum = quote(sum.as_deref().unwrap_or_default());
                            script.line(format!("hugging_face {from} {} {sum}", quote(file)));
                        }),
                    }
                    model
                        .file
                        .as_ref()
                        .map_or("$download".into(), |file| format!("$download/{}", quote(file)))
                }
                (_, Some(url), _) => {
                    let file = |url: &str| format!("\"$download\"/{}", quote(name_in_url(url)));
                    let parts = parts_of(url);
                    let sum = if parts.len() == 1 { &own_sum } else { "''" };
                    for part in parts {
                        script.line(format!("fetch {} {} {sum}", word(&part), file(&part)));
                    }
                    file(url)
                }
                (.., Some(path)) => {
                    let path = word(&path.to_string_lossy());
                    script.line(format!("need_path {path} REPRO_MODEL"));
                    path
                }
                _ => quote(""),
            };
            let Some(convert) = &model.convert else {
                return script.line(format!("model={fetched}"));
            };
            script.line(format!("input={fetched} converted=$download-converted"));
            script.line(format!("output=$converted/{}", quote(&convert.output)));
            script.once("converted", |script| {
                let key =
                    script.key(&unpacked.as_ref().and_then(|it| Some(&it.convert.as_ref()?.tools)));
                script.tools(&convert.tools.clone().unwrap_or_default(), &key);
                for argv in &model.commands() {
                    script.line(format!(
                        "run_in \"$converted\" env PYTHONPATH=\"$tools/pip\" {}",
                        words(argv)
                    ));
                }
            });
            script.line("model=$output");
        });
        if let Some(sum) = sum {
            self.line(format!("compare_model {}", quote(sum)));
        }
    }

    fn engine(&mut self) {
        let (plan, source) = (self.plan, self.plan.source.as_ref());
        self.container();
        let commands = plan.as_run();
        let runs_from_tools = names_in(&commands).contains("tools");
        let lab_tools = |script: &mut Self| {
            if let Some(tools) =
                plan.lab.tools.as_ref().filter(|tools| runs_from_tools && tools.inputs.is_empty())
            {
                script.tools(tools, &script.key(&script.unpacked.lab.tools));
            }
        };
        match source {
            Some(Source::Image(_)) => self.patch_image(),
            Some(source) => {
                self.within("if [ -z \"$prefix\" ]; then", "fi", |script| match plan.conda_spec() {
                    Some(spec) if plan.lab.build.is_some() => {
                        script.within("if [ -z \"${REPRO_SOURCE:-}\" ]; then", "", |script| {
                            script.conda(spec)
                        });
                        script.within("else", "fi", |script| script.compile(source));
                    }
                    Some(spec) => script.conda(spec),
                    None => script.compile(source),
                })
            }
            None => {}
        }
        lab_tools(self);
    }

    fn conda(&mut self, spec: &str) {
        let spec = match (self.subject.conda_package(), &self.plan.lab.conda_build) {
            (Some(exact), _) => exact.clone(),
            (None, Some(build)) if spec.replace("==", "=").matches('=').count() == 1 => {
                format!("{spec}={build}")
            }
            _ => spec.to_owned(),
        };
        self.line(format!("prefix=$work/engines/{}", self.key(&spec)));
        self.once("prefix", |script| {
            script.line(format!("conda_create \"$prefix\" {}", quote(&spec)))
        });
    }

    fn compile(&mut self, source: &Source) {
        let (plan, lab) = (self.plan, &self.unpacked.lab);
        let recipe = self.key(&(&lab.build, &lab.tools, &lab.image));
        let tools_key = self.key(&lab.tools);
        let recorded = self.subject.record.engine.as_ref().map(|engine| &engine.source_digest);
        let subdir = quote(source.subdir().unwrap_or_default());
        let sum = |stated: Option<&String>| quote(recorded.or(stated).map_or("", |sum| sum));
        let fetch = match source {
            Source::Git { url, revision, .. } => {
                let rev = recorded.cloned().unwrap_or_else(|| revision.git_name());
                Some(format!("from_git {} {} {subdir}", word(url), quote(&rev)))
            }
            Source::Path { path, .. } => {
                Some(format!("from_folder {} {subdir}", word(&path.to_string_lossy())))
            }
            Source::Pypi { requirement, sha256, .. } => {
                Some(format!("from_sdist {} {} {subdir}", quote(requirement), sum(sha256.as_ref())))
            }
            Source::Archive { url, sha256, .. } => {
                Some(format!("from_archive {} {} {subdir}", word(url), sum(Some(sha256))))
            }
            Source::Conda(_) | Source::Image(_) => None,
        };
        self.line(format!("begin_build \"$work/builds/{recipe}\""));
        let own = r#"from_folder "$REPRO_SOURCE" ''"#;
        self.line(match fetch {
            Some(fetch) => {
                format!(r#"if [ -n "${{REPRO_SOURCE:-}}" ]; then {own}; else {fetch}; fi"#)
            }
            None => own.into(),
        });
        for patch in &plan.patches {
            self.line(format!("apply_patch {}", word(&patch.to_string_lossy())));
        }
        self.line("update_source");
        plan.lab.tools.iter().for_each(|tools| self.tools(tools, &tools_key));
        let Some(build) = &plan.lab.build else { return self.line("prefix=$source") };
        let mut settings: Vec<String> =
            build.env.iter().map(|(name, value)| word(&format!("{name}={value}")) + " ").collect();
        settings.insert(
            0,
            word(&build.path.iter().map(|folder| format!("{folder}:")).collect::<String>()) + " ",
        );
        for argv in &build.run {
            self.line(format!("compile {}{}", settings.concat(), words(argv)));
        }
    }

    /// Only where the image is a part of the engine or brings its drivers.
    fn container(&mut self) {
        let (plan, limits) = (self.plan, &self.plan.limits);
        let engine_image = plan.engine_image();
        match (engine_image, &plan.lab.image) {
            _ if self.subject.record.ran_on_the_host() => return,
            (None, None) => return,
            (Some(name), None | Some(Image::Named(_))) => {
                self.line(format!("image={}", quote(name)))
            }
            (None, Some(Image::Named(name))) => self.line(format!("image={}", quote(name))),
            (name, Some(Image::Derived(image))) => {
                let from = name
                    .or(image.from.as_deref())
                    .map_or(BASE_IMAGE.into(), |name| format!("FROM {name}"));
                let runs = image
                    .run
                    .iter()
                    .map(|line| format!("\nRUN {}", serde_json::json!(["sh", "-c", line])));
                self.line(format!("build_image {}", quote(&(from + &runs.collect::<String>()))));
            }
        }
        let mut flags: Vec<String> = Vec::new();
        flags.extend(limits.memory_max.map(|size| format!("--memory={}", size.0)));
        flags.extend(limits.memory_max.map(|memory| match limits.swap_max {
            Some(swap) => format!("--memory-swap={}", memory.0.saturating_add(swap.0)),
            None => "--memory-swap=-1".into(),
        }));
        flags.extend(limits.cpu_quota.map(|percent| format!("--cpu-quota={}000", percent.0)));
        flags.extend(limits.cpus.as_ref().map(|cpus| format!("--cpuset-cpus={cpus}")));
        flags.extend(limits.pids.map(|pids| format!("--pids-limit={pids}")));
        flags.extend(plan.needs().into_iter().map(|need| need.profile.docker.shell_flags));
        self.line(format!("start_container {}", flags.join(" ")).trim_end());
    }

    fn patch_image(&mut self) {
        let Some(root) =
            self.plan.lab.patch_root.as_ref().filter(|_| !self.plan.patches.is_empty())
        else {
            return;
        };
        self.line(format!("root=$(docker exec \"$container\" {} | tail -n 1)", words(root)));
        for patch in &self.plan.patches {
            self.line(format!("patch_container \"$root\" {}", word(&patch.to_string_lossy())));
        }
    }
}
