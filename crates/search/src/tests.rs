//! Whole searches on a server that exists only in memory.

use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use reprolab_core::judge::{self, Status};
use reprolab_core::progress::Progress;
use reprolab_core::record::{RecordFiles, Secrets};
use reprolab_core::scenario::{self, Plan, Scenario, Values, write, yaml};
use serde_json::{Value, json};

use crate::generate::Generator;
use crate::runner::{Engines, Session};
use crate::store::{State, Store};
use crate::*;

/// The status and the text of a reply, from a body and from how many came before it.
type Server = fn(&Value, u32) -> (u16, &'static str);

/// A server for each engine. Each answers only whole chat requests without constraints.
struct InMemory(Vec<(Server, Option<u32>)>);

impl InMemory {
    fn new(servers: &[Server]) -> Self {
        Self(servers.iter().map(|server| (*server, None)).collect())
    }
}

fn reply(server: Server, path: &str, body: &Value, number: u32) -> (u16, Value) {
    let lacks = ["stream", "tools", "response_format", "logprobs", "stop", "n"];
    let is_asked = |key: &&str| !(body[key].is_null() || body[key] == false);
    let limit = body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64());
    if path != "/v1/chat/completions" || lacks.iter().any(is_asked) || limit == Some(0) {
        return (400, json!({"error": {"message": "not implemented"}}));
    }
    match server(body, number) {
        (200, text) => {
            let message = json!({"role": "assistant", "content": text});
            let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
            let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
            (200, json!({"choices": [choice], "usage": usage}))
        }
        (status, text) => (status, json!({"error": {"message": text}})),
    }
}

impl Runner for InMemory {
    async fn run(
        &mut self,
        engine: usize,
        plan: &Plan,
        isolation: Isolation,
        stops: bool,
    ) -> anyhow::Result<RecordFiles> {
        let ((server, served), mut files) = (&mut self.0[engine], RecordFiles::default());
        let mut entries = Vec::new();
        if isolation != Isolation::Shared || served.is_none() {
            *served = Some(0);
            entries.push(
                json!({"start": {"round": 0, "command": [], "env": {}, "at": 0, "ready": 1}}),
            );
        }
        let mut store = |value: &Value| {
            let (offset, text) = (files.replies.len(), value.to_string());
            files.replies.extend(text.bytes());
            json!({"offset": offset, "length": text.len()})
        };
        let steps =
            if plan.steps.is_empty() { &[scenario::Step::just_start()][..] } else { &plan.steps };
        for (id, step) in steps.iter().enumerate() {
            for (name, request) in step.requests().filter(|(_, it)| it.disconnect.is_none()) {
                let body =
                    Values::default().fill_all(&json!(request.composed().unwrap().fields))?;
                let (status, answer) = reply(*server, request.path(), &body, served.unwrap());
                *served = served.map(|count| count + 1);
                entries.push(json!({"request": {
                    "purpose": {"round": id}, "name": name, "copy": 0, "method": "POST", "path": request.path(),
                    "headers": {}, "body": store(&body), "key": name, "sent": 1, "ended": 2, "status": status,
                    "content_type": "application/json", "reply": store(&answer), "ending": "complete",
                }}));
            }
            let name = Some(&step.name).filter(|name| !name.is_empty());
            entries.push(json!({"round": {
                "id": id, "repeat": 0, "step": name, "index": 0, "engine": 0, "began": id, "ended": id, "before": {}, "after": {},
            }}));
        }
        served.take_if(|_| stops || isolation == Isolation::Whole);
        files.journal = entries.iter().map(|entry| format!("{entry}\n")).collect();
        Ok(files)
    }

    fn is_up(&self, engine: usize) -> bool {
        self.0[engine].1.is_some()
    }

    fn served_model(&self, _: usize) -> Option<String> {
        None
    }

    async fn describe(&mut self, _: usize) -> Capabilities {
        Capabilities::default()
    }

    fn capped_memory_in_use(&self, _: usize) -> Option<u64> {
        None
    }

    fn take_reached(&mut self, _: usize) -> anyhow::Result<Vec<u32>> {
        Ok(Vec::new())
    }

    async fn learn(&self, _: &scenario::model::Recipe) -> anyhow::Result<Value> {
        Ok(json!({"refused": "it has no models"}))
    }
}

fn load(mut document: Value) -> Scenario {
    document["lab"] =
        json!({"api": "openai", "serve": ["unused"], "hunt": {"uncached": {"cache": false}}});
    let root = yaml::parse(Path::new("/s.yaml"), write::to_yaml(&document)).unwrap();
    scenario::resolve(root, vec!["/s.yaml".into()], &[]).unwrap()
}

fn wait<T>(work: impl Future<Output = anyhow::Result<T>>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(work)
        .unwrap()
}

/// The first server is under test, and a second is its baseline.
fn search(servers: &[Server], order: Order) -> State {
    let (folder, progress) =
        (tempfile::tempdir().unwrap(), Progress::new(|_| (), Default::default()));
    let store = Store::create(folder.path(), order.earlier.clone(), &Secrets::default()).unwrap();
    let plans = vec![load(json!({})).variants.remove(0); servers.len()];
    let campaign = Campaign::new(&order, plans, 0, store, &progress);
    wait(campaign.run(&mut [InMemory::new(servers)], Some(&mut InMemory::new(servers))));
    campaign.store.into_inner().state
}

fn cases(count: u64) -> Order {
    Order { cases: Some(count), ..Order::default() }
}

fn found(state: &State) -> Vec<(String, Option<ReplayResult>)> {
    state.findings.iter().map(|it| (it.signature.to_string(), it.other_side)).collect()
}

const HEALTHY: Server = |_, _| (200, "Hello");
const ONE_VALUE: Server = |body, _| if body["top_p"] == 0.9 { (500, "no") } else { (200, "Hello") };

#[test]
fn a_failure_is_minimised_to_the_one_value_that_it_needs() {
    let state = search(&[ONE_VALUE], cases(200));
    assert_eq!(found(&state), [("server error: no | when top_p in [0.9]".into(), None)]);
    let request = state.findings[0].failing.request().unwrap();
    assert_eq!(
        Vec::from_iter(request.body.keys()),
        ["messages", "max_tokens", "temperature", "top_p"]
    );
    assert_eq!(request.get("messages"), &json!([{"role": "user", "content": "Hi"}]));
}

#[test]
fn a_fault_of_both_engines_does_not_hide_its_spread() {
    let any_value: Server =
        |body, _| if body["top_p"].is_f64() { (500, "no") } else { (200, "Hello") };
    let all = found(&search(&[any_value, ONE_VALUE], cases(200)));
    assert!(
        all.contains(&(
            "server error: no | when top_p in [0.01]".into(),
            Some(ReplayResult::Passes)
        )),
        "{all:?}"
    );
    let all = found(&search(&[ONE_VALUE, ONE_VALUE], cases(200)));
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.1)), [Some(ReplayResult::Fails)]);
}

#[test]
fn a_fault_of_wear_is_found_with_the_history_of_the_lasting_server() {
    let wears_out: Server = |_, number| if number > 150 { (500, "worn") } else { (200, "Hello") };
    let state = search(&[wears_out, HEALTHY], cases(500));
    assert_eq!(
        found(&state),
        [("server error: worn | when after other requests".into(), Some(ReplayResult::Passes))]
    );
}

#[test]
fn a_failure_that_never_comes_again_stays_with_its_evidence() {
    static CALLS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let once: Server = |body, _| {
        let is_first =
            body["top_p"] == 0.9 && CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
        if is_first { (500, "once") } else { (200, "Hello") }
    };
    let state = search(&[once], cases(400));
    let evidence = Vec::from_iter(state.unconfirmed().map(|it| &it.failing.seen.failure.evidence));
    assert_eq!(evidence, [r#"HTTP 500: {"error":{"message":"once"}}"#]);
    assert!(state.findings.is_empty());
}

#[test]
fn a_search_that_goes_on_sends_the_cases_that_one_in_a_piece_does() {
    let earlier = search(&[HEALTHY], cases(70));
    let [resumed, whole] =
        [Order { earlier, ..cases(150) }, cases(150)].map(|it| search(&[HEALTHY], it).coverage);
    assert_eq!(
        (resumed.cases, resumed.requests, resumed.kinds),
        (150, whole.requests, whole.kinds)
    );
}

proptest! {
    #![proptest_config(reprolab_core::util::seeded(64))]

    #[test]
    fn the_live_judgement_of_a_case_is_that_of_its_scenario(seed: u64) {
        let faulty: Server = |body, _| match body.to_string().len() % 5 {
            0 => (500, "no"),
            1 => (200, "Goodbye"),
            _ => (200, "Hello"),
        };
        let engines = Engines::new(load(json!({})).variants);
        let capabilities = Capabilities { routes: vec!["/v1/chat/completions".into()], ..Capabilities::default() };
        let mut generator = Generator::new(fastrand::Rng::with_seed(seed), &engines.plans[0].lab.hunt, &capabilities, seed % 20);
        let case = generator.case().unwrap().1.on(&[Setup::default()]);
        let live = wait(Session::new(&mut InMemory::new(&[faulty]), &engines).run(&case, Isolation::Shared));

        let scenario = load(engines.workload(&case, 0, "").as_written().unwrap().into());
        let files = wait(InMemory::new(&[faulty]).run(0, &scenario.variants[0], Isolation::Whole, true));
        let result = judge::judge_variants(&scenario, &[files.open()]).remove(0);
        // The live server was started before the case, and a second check of a kind has a number.
        let name = |check: &str| check.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-').to_owned();
        let side = &live.assessed[0];
        let of_live = side.statuses.iter().filter(|it| !side.remarks.contains(&it.0)).map(|it| (name(&it.0), it.2));
        let of_run = result.checks.iter().map(|it| (name(&it.check), it.status));
        prop_assert_eq!(worst(of_live), worst(of_run));
    }
}

fn worst(all: impl Iterator<Item = (String, Status)>) -> BTreeMap<String, Status> {
    let mut all = Vec::from_iter(all.filter(|it| it.0 != "starts"));
    all.sort_by_key(|it| (it.1 == Status::Failed, it.1 == Status::Unobserved));
    all.into_iter().collect()
}
