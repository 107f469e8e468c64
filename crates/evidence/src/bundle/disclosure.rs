//! All that replaying would run, fetch, read and be given, for a person to agree to.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use reprolab_core::scenario::Source;
use reprolab_core::scenario::{Argv, Env, Image, Plan, Scenario, Tools};
use reprolab_core::util::text::{printable, shell_line};

const ON_HOST: &str = "Commands, always on the host";
const IN_RUNTIME: &str = "Commands, in the container if the runtime is Docker";
const URLS: &str = "URLs and packages";
const MOUNTS: &str = "Mounts, and files that it reads";
const DEVICES: &str = "Devices";
const REQUESTS: &str = "Requests to the engine";
const SECRETS: &str = "Secrets";

struct Disclosure(IndexMap<&'static str, IndexSet<String>>);

/// Nothing is clipped, since the end of a command matters as much as its start.
pub fn disclose(scenarios: &[Scenario]) -> String {
    let headings = [ON_HOST, IN_RUNTIME, URLS, MOUNTS, DEVICES, REQUESTS, SECRETS];
    let mut all = Disclosure(headings.map(|heading| (heading, IndexSet::new())).into());
    let plans = || scenarios.iter().flat_map(|scenario| &scenario.variants);
    plans().for_each(|plan| all.plan(plan));
    // Only the folders of a plan that can run are known to be the bundle's own.
    let runnable = plans().filter(|plan| plan.unset.is_empty());
    let folders: BTreeSet<_> = runnable.flat_map(|plan| &plan.folders).collect();
    let mut text = String::new();
    for (heading, lines) in &all.0 {
        text += &format!("{heading}:{}\n", if lines.is_empty() { " none" } else { "" });
        for line in lines {
            let short = |line: String, folder: &&std::path::PathBuf| {
                line.replace(&*folder.to_string_lossy(), "{{ bundle }}")
            };
            // A line break must not pass the rest of a command off as another entry.
            text += &format!(
                "  {}\n",
                printable(&folders.iter().fold(line.clone(), short)).replace('\n', "\\n")
            );
        }
    }
    text
}

impl Disclosure {
    fn add(&mut self, heading: &'static str, lines: impl IntoIterator<Item = String>) {
        self.0[heading].extend(lines);
    }

    fn commands<'a>(
        &mut self,
        heading: &'static str,
        env: &Env,
        commands: impl IntoIterator<Item = &'a Argv>,
    ) {
        let settings: Vec<String> =
            env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        self.add(
            heading,
            commands.into_iter().map(|argv| shell_line(&[&settings[..], argv].concat())),
        );
    }

    fn tools(&mut self, tools: Option<&Tools>) {
        let Some(tools) = tools else { return };
        for (kind, packages) in [("conda", &tools.conda), ("pip", &tools.pip)] {
            self.add(
                URLS,
                (!packages.is_empty()).then(|| format!("{kind} {}", shell_line(packages))),
            );
        }
        self.commands(ON_HOST, &Env::new(), &tools.run);
    }

    fn plan(&mut self, plan: &Plan) {
        self.engine(plan);
        for model in plan.model.iter().chain(plan.models.values()) {
            self.add(URLS, model.hf.iter().map(|repository| format!("Hugging Face {repository}")));
            self.add(URLS, model.url.clone());
            self.add(
                MOUNTS,
                model.path.iter().map(|path| format!("{} (the model, read-only)", path.display())),
            );
            if let Some(convert) = &model.convert {
                self.tools(convert.tools.as_ref());
                self.commands(ON_HOST, &Env::new(), &convert.run);
            }
        }
        self.tools(plan.tools.as_ref());
        self.commands(IN_RUNTIME, &plan.env, &plan.setup);
        self.commands(
            IN_RUNTIME,
            &plan.env,
            plan.start_commands().iter().filter(|_| plan.serves()),
        );
        self.commands(IN_RUNTIME, &plan.env, &plan.lab.print_version);
        for service in plan.services.values() {
            let env = plan.env.clone().into_iter().chain(service.env.clone()).collect();
            self.commands(IN_RUNTIME, &env, [&service.run]);
        }
        self.add(IN_RUNTIME, plan.files.iter().map(|(name, text)| format!("write {name}: {text}")));
        let attached = reprolab_core::scenario::template::attachments_in(&plan.steps);
        self.add(
            MOUNTS,
            attached.iter().map(|file| format!("{} (attached in a step)", file.display())),
        );
        for probe in plan.probes() {
            let env = plan.env.clone().into_iter().chain(probe.env.clone()).collect();
            self.commands(IN_RUNTIME, &env, [&probe.argv]);
        }
        for (_, request) in plan.requests() {
            self.add(REQUESTS, [request.path().to_owned()]);
            self.add(
                MOUNTS,
                request.files().iter().map(|file| format!("{} (a request's body)", file.display())),
            );
        }
        self.add(
            MOUNTS,
            plan.folders
                .iter()
                .map(|folder| format!("{} (the bundle's own files, read-only)", folder.display())),
        );
        self.add(
            MOUNTS,
            ["{{ prefix }}, {{ tools }} and {{ model }} (from the cache, read-only); \
            {{ state }} (new, writable)"
                .into()],
        );
        for need in plan.needs() {
            let (profile, docker) = (&need.profile, &need.profile.docker);
            let nodes = profile.nodes.iter().chain(&profile.optional_nodes);
            let mut grants: Vec<String> = nodes.map(|node| format!("/dev/{node}")).collect();
            grants.extend(docker.runtime.iter().map(|it| format!("the {} runtime", it.name)));
            grants.extend(docker.requests.iter().map(|it| format!("{} from {}", it.id, it.driver)));
            grants.extend(docker.capabilities.iter().map(|name| format!("CAP_{name}")));
            grants.extend(docker.host_ipc.then(|| "the host's IPC".into()));
            grants.extend(profile.inherit.iter().map(|name| format!("your ${name}")));
            let env = profile.env.iter().chain(&profile.process.env);
            grants.extend(env.map(|(name, value)| format!("{name}={value}")));
            self.add(DEVICES, [format!("{}: {}", need.kind, grants.join(", "))]);
            let read = profile
                .facts
                .values()
                .map(|it| &it.file)
                .chain(profile.status.iter().map(|it| &it.file));
            self.add(MOUNTS, read.map(|file| format!("{file} (a fact of a {})", need.kind)));
            self.commands(ON_HOST, &Env::new(), profile.query.iter().map(|query| &query.run));
        }
        self.add(SECRETS, plan.secrets());
    }

    fn engine(&mut self, plan: &Plan) {
        let (lab, source) = (&plan.lab, plan.source.as_ref());
        if let Some(source) = source {
            match source {
                Source::Path { .. } => self.add(MOUNTS, [format!("{source} (the source, copied)")]),
                _ => self.add(URLS, [source.to_string()]),
            }
        }
        match &lab.image {
            Some(Image::Named(name)) => self.add(URLS, [format!("image {name}")]),
            Some(Image::Derived(image)) => {
                self.add(URLS, image.from.iter().map(|name| format!("image {name}")));
                self.add(IN_RUNTIME, image.run.iter().map(|line| format!("RUN {line}")));
            }
            None => {}
        }
        let is_compiled = source.is_some_and(|source| !source.is_prebuilt());
        let commands = (plan.start_commands(), &plan.env, &plan.setup, &plan.steps);
        if is_compiled || reprolab_core::scenario::template::names_in(&commands).contains("tools") {
            self.tools(lab.tools.as_ref());
        }
        self.commands(
            IN_RUNTIME,
            &Env::new(),
            lab.patch_root.iter().filter(|_| !plan.patches.is_empty()),
        );
        self.add(
            ON_HOST,
            plan.patches.iter().map(|patch| match patch.is_dir() {
                true => format!("python3 {}/apply.py", patch.display()),
                false => format!("git apply {}", patch.display()),
            }),
        );
        if let Some(build) = lab.build.as_ref().filter(|_| is_compiled) {
            self.add(
                IN_RUNTIME,
                (!build.path.is_empty())
                    .then(|| format!("PATH={}:$PATH (for the build)", build.path.join(":"))),
            );
            self.commands(IN_RUNTIME, &build.env, &build.run);
        }
    }
}
