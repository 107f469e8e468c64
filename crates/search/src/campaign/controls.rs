//! The plainest scripted requests. They show what an engine with a scripted model can be judged on.
//!
//! Where one is not read back, the template may need another parser, or the script may not fit the
//! prompt. That is no finding: it is named as not judged.

use anyhow::Result;
use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::dialect::translate::{GENERATING, MESSAGES_PATH, RESPONSES_PATH};
use reprolab_core::judge::oracle::known_reply;
use reprolab_core::scenario::built_in::RIGHT_REPLY;
use reprolab_core::util::text::clip;

use super::Campaign;
use super::sightings::Pending;
use crate::case::{Case, CaseRequest, Setup};
use crate::coverage::{self, Coverage};
use crate::generate::turns::{self, Mode};
use crate::generate::{Capabilities, adapter_control, load_control};
use crate::runner::{Isolation, Runner, Session};

impl Campaign<'_> {
    pub(super) async fn try_controls<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        setup: &Setup,
        counts: &mut Coverage,
        pending: &mut Vec<Pending>,
    ) -> Result<Capabilities> {
        let lab = &self.engines.plans[0].lab;
        let mut found = Capabilities {
            focus: setup.focus,
            ignored_keys: lab.ignored_keys.clone(),
            ..session.describe(std::slice::from_ref(setup)).await
        };
        let (routes, mut reason) = (lab.hunt.routes_or_standard(), None::<String>);
        let mut passes = async |request: CaseRequest, what: Option<&str>| {
            // The one before has killed it, and each further one would cost a slow start.
            if self.engines.start_slowly() && reason.is_some() && session.running().is_empty() {
                return Ok(false);
            }
            let why = self.why_not(session, setup, request, pending).await?;
            reason = reason
                .take()
                .or(what.zip(why.as_ref()).map(|(what, why)| format!("{what}: {why}")));
            anyhow::Ok(why.is_none())
        };
        let Some(template) = setup.template() else {
            let names_adapter = !setup.companions().is_empty();
            for route in GENERATING.iter().filter(|it| routes.contains(it)) {
                let mut control = load_control(route);
                control.body.extend(
                    lab.hunt.load.without_adapter.clone().into_iter().filter(|_| names_adapter),
                );
                if control.can_be_sent() && passes(control, Some(route)).await? {
                    found.routes.push((*route).into());
                }
            }
            found.has_adapter = names_adapter && passes(adapter_control(&lab.hunt), None).await?;
            if found.routes.is_empty() {
                coverage::count(&mut counts.not_loaded, &reason.unwrap_or_default(), 1);
            }
            return Ok(found);
        };
        let [text, call, reasoned] = turns::controls();
        let modes =
            [(CHAT_PATH, true), (CHAT_PATH, false), (MESSAGES_PATH, true), (RESPONSES_PATH, true)];
        for (route, thinks) in modes.into_iter().filter(|it| routes.contains(&it.0)) {
            let mut mode = Mode { route: route.into(), thinks, ..Mode::default() };
            // Other routes are tried only in what the chat route could do.
            let chat = found.modes.first().filter(|it| it.thinks);
            let may = |can: fn(&Mode) -> bool| route == CHAT_PATH || chat.is_some_and(can);
            if !may(|_| true)
                || !passes(mode.request(text.clone(), false), Some("plain text")).await?
            {
                continue;
            }
            mode.has_calls = may(|it| it.has_calls)
                && passes(mode.request(call.clone(), true), Some("a plain call")).await?;
            mode.has_reasoning = thinks
                && may(|it| it.has_reasoning)
                && passes(mode.request(reasoned.clone(), false), None).await?;
            found.modes.push(mode);
        }
        let used = counts.templates.entry(template.into()).or_default();
        used.with_calls = found.modes.iter().any(|it| it.has_calls);
        used.reason = reason.filter(|_| !used.with_calls);
        Ok(found)
    }

    /// Why the request does not get its known reply, if it doesn't.
    async fn why_not<R: Runner>(
        &self,
        session: &mut Session<'_, R>,
        setup: &Setup,
        request: CaseRequest,
        pending: &mut Vec<Pending>,
    ) -> Result<Option<String>> {
        if let Some(Err(why)) = request.turn().map(|_| self.engines.write_turn(setup, &request)) {
            return Ok(Some(clip(&why, 160)));
        }
        let case = Case::of(request).on(std::slice::from_ref(setup));
        let trial = session.run(&case, Isolation::Shared).await?;
        let side = &trial.assessed[0];
        if side.has_passed(RIGHT_REPLY, Some(0)) {
            return Ok(None);
        }
        let failures = side.failures.iter().filter(|it| !side.remarks.contains(&it.check));
        let failure = failures.max_by_key(|it| it.check == RIGHT_REPLY);
        let why = failure.map_or("it was not judged", |it| {
            it.failure.evidence.lines().next().unwrap_or_default()
        });
        let (why, is_of_engine) = (clip(why, 160), failure.is_some_and(|it| it.request.is_none()));
        // A request that failed before it had a script fails whatever the model says.
        let (record, mut has_script) = (trial.recorded[0].files.open(), false);
        record.each_exchange(|_, it| {
            has_script |=
                record.bytes(it.body).and_then(|body| known_reply::script_tokens(&body)).is_some()
        });
        if is_of_engine || !has_script {
            pending.extend(self.sight(&case, trial)?);
        }
        Ok(Some(why))
    }
}
