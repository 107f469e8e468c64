//! What the driver reads: one variant's steps as they were recorded, and the symptom to look for.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use reprolab_core::dialect::VARYING_FIELDS;
use reprolab_core::record::{
    Ending, Exchange, Exec, Micros, REPLIES_FILE, Round, VariantRecord, seconds,
};
use reprolab_core::scenario::service::Service;
use reprolab_core::scenario::template::names_in;
use reprolab_core::scenario::{After, Limits, Plan, Request, Step, Time, syntax};
use serde_json::{Value, json};

use super::rules;
use crate::bundle::variant::BundledVariant;

pub fn plan(
    root: &Path,
    subject: &BundledVariant,
    index: usize,
    peers: &IndexSet<usize>,
) -> Result<Value> {
    let BundledVariant { plan, record, result, .. } = subject;
    let mut sent: BTreeMap<u32, Vec<Exchange>> = BTreeMap::new();
    record
        .each_exchange(|round, exchange| sent.entry(round.id).or_default().push(exchange.clone()));
    let probe = |exec: &Exec| {
        let status = exec.exit.map(|exit| exit.code());
        (exec.round, json!({"status": status, "stdout": exec.stdout, "stderr": exec.stderr}))
    };
    let probes: BTreeMap<_, _> = record.execs.iter().map(|exec| probe(&exec)).collect();
    let stops: BTreeMap<_, _> =
        record.stops.iter().filter(|stop| stop.is_step).map(|it| (it.round, it.at)).collect();
    let round = |round: &Round| {
        let step = round.step.as_ref().and_then(|name| plan.step(name));
        let sends = step.zip(sent.get(&round.id)).map(|(step, sent)| sends(step, sent, record));
        let name = round.step.as_deref().unwrap_or_default();
        let probe = probes.get(&round.id);
        let stop = stops.get(&round.id).map(|at| {
            let first = sent.get(&round.id).and_then(|all| all.iter().map(|it| it.sent).min());
            let planned = step.and_then(Step::shutdown).map(|stop| stop.delay().as_secs_f64());
            first.map_or(planned, |first| Some(seconds(at.saturating_sub(first))))
        });
        json!({
            "step": name, "index": round.index, "sends": sends.unwrap_or_default(),
            "probe": probe, "stop_after": stop,
            "died": record.deaths.iter().any(|death| death.round == round.id),
        })
    };
    let rounds: Vec<_> = record.rounds.iter().collect();
    let repeats = rounds.chunk_by(|a, b| a.repeat == b.repeat);
    let repeats: Vec<Vec<Value>> =
        repeats.map(|rounds| rounds.iter().map(|it| round(it)).collect()).collect();
    let just_start = [Step::just_start()];
    let steps = if plan.steps.is_empty() { &just_start } else { &plan.steps[..] };
    let steps: IndexMap<_, _> = steps.iter().map(|one| (&one.name, step(subject, one))).collect();
    Ok(json!({
        "name": subject.name(),
        "number": index + 1,
        "verdict": result.verdict,
        "rules": rules::of(subject),
        "varying": VARYING_FIELDS,
        "bodies": record.dir.strip_prefix(root)?.join(REPLIES_FILE),
        "served_model": record.served_model(),
        "serve": plan.serve_command(),
        "after_start": plan.lab.after_start,
        "env": plan.env,
        "setup": plan.setup,
        "files": plan.files,
        "services": services(plan),
        "limits": unit_properties(&plan.limits),
        "start_timeout": plan.timeouts.start().as_secs_f64(),
        "stall_timeout": plan.timeouts.stall().as_secs_f64(),
        "steps": steps,
        "ready": plan.lab.ready_path(),
        "settle": plan.timeouts.settle().as_secs_f64(),
        "peers": peers.iter().map(|peer| peer + 1).collect::<Vec<_>>(),
        "repeats": repeats,
    }))
}

fn services(plan: &Plan) -> Vec<Value> {
    let one = |(name, service): (&String, &Service)| json!({"name": name, "run": service.run, "env": service.env, "listens": plan.service_listens(name)});
    plan.services.iter().map(one).collect()
}

/// Each saved value with its JSON pointer, so that the driver can put the live one in its place.
fn saves(request: &Request, exchange: &Exchange, record: &VariantRecord) -> Vec<Value> {
    let saved = request.save.iter().filter(|_| exchange.copy == 0);
    let one = |(name, path): (&String, &String)| {
        let observation = record.observation(exchange)?;
        let (path, json) =
            (serde_json_path::JsonPath::parse(path).ok()?, observation.reply().json()?);
        let found = path.query_located(json).exactly_one().ok();
        let pointer = found.as_ref().map(|it| it.location().to_json_pointer());
        Some(json!({"name": name, "pointer": pointer, "value": found.map(|it| it.node())}))
    };
    saved.filter_map(one).collect()
}

fn in_seconds(time: Option<Time>) -> Option<f64> {
    time.map(|time| time.0.as_secs_f64())
}

fn step(subject: &BundledVariant, step: &Step) -> Value {
    let plan = subject.plan;
    let written = syntax::Step::from(step.clone());
    let request = |(name, request): (&String, &Request)| {
        let statuses = request
            .status
            .as_ref()
            .map(|_| (100..600).filter(|status| request.accepts(*status)).collect::<Vec<u16>>());
        let after = match &request.after {
            Some(After::Event(event)) => Some(&event.first_token),
            _ => None,
        };
        let settings = json!({
            "statuses": statuses,
            "after_first_token": after,
            "concurrency": request.concurrency,
            "disconnect": in_seconds(request.disconnect),
        });
        (name.clone(), settings)
    };
    json!({
        "needs_engine": plan.needs_engine(step),
        "restart": step.restarts(),
        "uses_saved": names_in(step).iter().any(|name| plan.requests().any(|(_, it)| it.save.contains_key(name))),
        "exec": written.exec,
        "env": written.env,
        "wait": in_seconds(written.wait),
        "signal": written.signal,
        "stop": step.shutdown().map(|stop| json!({
            "signal": stop.signal().as_str(), "during_start": stop.during_start,
            "within": stop.grace().as_secs_f64(), "statuses": stop.wanted_codes(),
        })),
        "timeout": in_seconds(written.timeout).unwrap_or(plan.timeouts.request().as_secs_f64()),
        "requests": step.requests().map(request).collect::<IndexMap<_, _>>(),
    })
}

/// Each request with the time that it left at. What waited for the engine waits for it again.
fn sends(step: &Step, sent: &[Exchange], record: &VariantRecord) -> Vec<Value> {
    let mut sent: Vec<&Exchange> = sent.iter().collect();
    sent.sort_by_key(|exchange| exchange.sent);
    let mut firsts: IndexMap<&str, Micros> = IndexMap::new();
    for exchange in &sent {
        firsts.entry(&exchange.name).or_insert(exchange.sent);
    }
    let Some((earliest, began)) = firsts.first() else { return Vec::new() };
    let lead = match step.request(earliest).and_then(|request| request.after.as_ref()) {
        Some(After::Delay(delay)) => delay.0.as_secs_f64(),
        _ => 0.0,
    };
    let send = |exchange: &&Exchange| {
        let (request, first) = (step.request(&exchange.name)?, firsts[&*exchange.name]);
        let due = if request.concurrency.is_some() && request.rate.is_none() {
            first
        } else {
            exchange.sent
        };
        let at = match request.after {
            Some(After::Event(_)) => seconds(due - first),
            _ => lead + seconds(due - began),
        };
        Some(json!({
            "name": exchange.name,
            "copy": exchange.copy,
            "at": at,
            "method": exchange.method,
            "path": exchange.path,
            "headers": exchange.headers,
            "body": exchange.body,
            "status": exchange.status,
            "is_complete": exchange.ending == Ending::Complete,
            "reply": exchange.reply,
            "via": request.via,
            "saves": saves(request, exchange, record),
        }))
    };
    sent.iter().filter_map(send).collect()
}

/// The limits, as `systemd-run --property` takes them.
fn unit_properties(limits: &Limits) -> Vec<String> {
    let properties = [
        limits.memory_high.map(|size| format!("MemoryHigh={}", size.0)),
        limits.memory_max.map(|size| format!("MemoryMax={}", size.0)),
        limits.swap_max.map(|size| format!("MemorySwapMax={}", size.0)),
        limits.cpu_quota.map(|percent| format!("CPUQuota={}%", percent.0)),
        limits.cpus.as_ref().map(|cpus| format!("AllowedCPUs={cpus}")),
        limits.pids.map(|pids| format!("TasksMax={pids}")),
    ];
    properties.into_iter().flatten().collect()
}
