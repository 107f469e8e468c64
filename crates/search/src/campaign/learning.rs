//! Asks the engine under test what it takes, before any block.

use anyhow::Result;
use reprolab_core::scenario::hunt::Focus;
use reprolab_core::scenario::step::{Load, Probe};
use reprolab_core::scenario::{Action, Env, Request, Step};
use serde_json::Value;

use super::Campaign;
use crate::case::{Case, Setup};
use crate::coverage::Coverage;
use crate::lower::Workload;
use crate::runner::{Isolation, Runner, Session};
use crate::surface::Surface;

impl Campaign<'_> {
    /// `running` is the setup of the session's server.
    pub(super) async fn learn_surface<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        running: &Setup,
    ) -> Result<()> {
        let plan = &self.engines.plans[0];
        let (hunt, lab, mut surface) = (&plan.lab.hunt, &plan.lab.hunt.learn, Surface::default());
        let has_any = |all: &[Focus]| all.iter().any(|it| self.order.has_focus(*it));
        let (defaults, pointer) = lab.defaults.as_deref().and_then(|it| it.split_once(' ')).unzip();
        let get = |(name, path): (&str, Option<&str>)| {
            let headers = plan.requests().flat_map(|(_, it)| it.headers.clone()).collect();
            Some((
                name.to_owned(),
                Request { path: Some(path?.into()), headers, ..Request::default() },
            ))
        };
        let mut actions = Vec::new();
        let requests = [("defaults", defaults), ("openapi", lab.openapi.as_deref())]
            .into_iter()
            .filter_map(get);
        let load = Load { requests: requests.collect(), ..Load::default() };
        if has_any(&[Focus::Api, Focus::Features, Focus::Limits]) && !load.requests.is_empty() {
            actions.push(Action::Send(load));
        }
        let names_values = has_any(&[Focus::Load])
            && hunt
                .load
                .flags
                .iter()
                .flat_map(|it| &it.one_of)
                .any(|it| surface.expand(it).is_empty());
        if (has_any(&[Focus::Api, Focus::Features, Focus::Limits]) || names_values)
            && !lab.help.is_empty()
            && !self.is_external
        {
            actions.push(Action::Exec(Probe {
                argv: [&plan.lab.serve[..], &lab.help].concat(),
                env: Env::new(),
                rounds: None,
                timeout: None,
            }));
        }
        if actions.is_empty() {
            return Ok(());
        }
        let step = |(at, action): (usize, &Action)| Step {
            name: format!("learn-{at}"),
            variants: Vec::new(),
            action: action.clone(),
        };
        let with_steps =
            |it: &mut Workload| it.steps = actions.iter().enumerate().map(step).collect();
        let case = Case::default().on(std::slice::from_ref(running));
        let record = session.record(&case, 0, Isolation::Shared, &with_steps).await?.files.open();

        record.each_exchange(|_, exchange| {
            let reply =
                record.bytes(exchange.reply).and_then(|it| serde_json::from_slice(&it).ok());
            let reply: Value = reply.unwrap_or_default();
            match pointer.filter(|_| exchange.name == "defaults") {
                Some(pointer) => {
                    surface.add_defaults(reply.pointer(pointer).unwrap_or_default(), lab)
                }
                None => surface.add_openapi(&reply, &hunt.routes_or_standard(), lab),
            }
        });
        record.each_entry(|entry| {
            if let reprolab_core::record::Entry::Exec(exec) = entry {
                let text = record.bytes(exec.stdout).unwrap_or_default();
                surface.add_help(&String::from_utf8_lossy(&text), lab, self.is_sandboxed);
            }
        });
        let mut counts = Coverage { surface: surface.untried(), ..Coverage::default() };
        self.surface.get_or_init(|| surface.into());
        self.save(0, 0, &mut counts)
    }

    /// Counts the flags, keys and route of a case that was sent.
    pub(super) fn note_tried(&self, case: &Case, counts: &mut Coverage) {
        let Some(surface) = self.surface.get() else { return };
        let args = case.subject().args(&self.engines.plans[0].lab);
        let flags = args.iter().filter_map(|word| surface.name_of(word));
        let keys = case.requests().flat_map(|it| it.body.keys());
        let keys = keys.filter(|name| {
            surface.keys.iter().any(|it| it.name == **name) || surface.left_out.contains_key(*name)
        });
        let routes = case
            .requests()
            .map(|it| &it.path)
            .filter(|path| surface.requests.iter().any(|it| it.path == **path));
        counts.surface.tried.extend(flags.chain(keys).chain(routes).cloned());
    }
}
