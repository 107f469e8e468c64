//! What a comparison times, and what the recorded times mean.

use reprolab_core::judge::Status;
use reprolab_core::record::{Timed, TimingMethod, seconds};
use reprolab_core::scenario::Plan;
use reprolab_core::stats::mean_ratio;
use serde::Serialize;
use serde_json::{Value, json};

/// Two starts of one build differ by a few per cent, so fewer pairs decide nothing.
pub const LEAST_PAIRS: usize = 4;
const LONG_WORDS: usize = 48;

/// Each is the name of a step.
pub const MEASURES: [&str; 4] = ["prefill", "decode", "first token", "mixed load"];

#[derive(Serialize)]
pub struct Speed {
    /// The most time that the candidate may take, as a multiple.
    pub limit: f64,
    pub method: Option<TimingMethod>,
    /// How often each side was started and timed.
    pub pairs: usize,
    pub measures: Vec<Timing>,
}

#[derive(Serialize)]
pub struct Timing {
    pub name: &'static str,
    pub status: Status,
    /// Geometric means over the pairs, so their quotient is the ratio.
    pub baseline_seconds: f64,
    pub candidate_seconds: f64,
    /// Whether those are for one token, and not for the whole step.
    pub per_token: bool,
    /// The candidate's time over the baseline's.
    pub ratio: f64,
    /// At 99%.
    pub interval: [f64; 2],
    pub ratios: Vec<f64>,
}

/// A streamed chat request that runs to its limit.
fn cached_request(plan: &Plan, prompt: &str, tokens: u32) -> Value {
    let mut body = json!({"max_tokens": tokens, "stream_options": {"include_usage": true}});
    if plan.lab.hunt.options.contains_key("ignore_eos") {
        body["ignore_eos"] = true.into();
    }
    let headers = plan.requests().next().map(|(_, request)| &request.headers);
    json!({"prompt": prompt, "stream": true, "body": body, "headers": headers})
}

/// The same, leaving the prompt cache aside.
pub fn request(plan: &Plan, prompt: &str, tokens: u32) -> Value {
    let mut request = cached_request(plan, prompt, tokens);
    plan.lab.hunt.uncached.iter().for_each(|(key, value)| request["body"][key] = value.clone());
    request
}

/// One step for each measure. No two long prompts begin alike, so that no cache helps them.
pub fn steps(plan: &Plan, round: usize) -> [Value; 4] {
    let words = "The river runs past the old mill and on to the sea".split(' ').cycle();
    let text = Vec::from_iter(words.take(LONG_WORDS)).join(" ");
    let long = |mark: char| request(plan, &format!("{mark}{round}. {text}"), 1);
    // A cache may serve its prompt, which leaves the decoding.
    let story = |tokens| cached_request(plan, "Tell a long story.", tokens);
    let mut late = long('B');
    late["after"] = json!({"first_token": "beside"});
    let [prefill, decode, first_token, mixed] = MEASURES;
    [
        json!({"name": prefill, "send": {"long": long('A')}}),
        json!({"name": decode, "send": {"story": story(12)}}),
        json!({"name": first_token, "send": {"short": request(plan, &format!("{round}. Hi"), 1)}}),
        json!({"name": mixed, "send": {"beside": story(6), "late": late}}),
    ]
}

impl Speed {
    pub fn judge(all: &[Timed], limit: f64) -> Self {
        let pairs = Vec::from_iter(all.chunk_by(|a, b| a.pair == b.pair));
        let measures = MEASURES.into_iter().filter_map(|name| Timing::judge(name, &pairs, limit));
        let measures = Vec::from_iter(measures);
        let most = measures.iter().map(|it| it.ratios.len()).max();
        let pairs = most.unwrap_or(pairs.len());
        Self { limit, method: all.first().map(|it| it.method), pairs, measures }
    }

    pub fn statuses(&self) -> [Status; 4] {
        MEASURES.map(|name| {
            let found = self.measures.iter().find(|it| it.name == name);
            found.map_or(Status::Unobserved, |it| it.status)
        })
    }

    pub fn is_decided(&self) -> bool {
        self.statuses().contains(&Status::Failed) || self.statuses() == [Status::Passed; 4]
    }
}

impl Timing {
    fn judge(name: &'static str, pairs: &[&[Timed]], limit: f64) -> Option<Self> {
        let tokens = |timed: &Timed| match name {
            "prefill" => timed.prompt_tokens.filter(|count| *count > 0),
            "decode" => timed.generated_tokens.filter(|count| *count > 0),
            _ => None,
        };
        let mut all = pairs.iter().copied().flatten().filter(|it| it.step == name);
        let per_token = all.all(|it| tokens(it).is_some());
        let mean_time = |steps: &[&Timed]| {
            let time: u64 =
                steps.iter().map(|it| it.elapsed.saturating_sub(it.waited).max(1)).sum();
            let units = steps.iter().map(|it| tokens(it).filter(|_| per_token).unwrap_or(1));
            seconds(time) / units.sum::<u64>() as f64
        };
        let of_pair = |pair: &&[Timed]| {
            let [baseline, candidate] = [0, 1].map(|side| {
                Vec::from_iter(pair.iter().filter(|it| it.step == name && it.side == side))
            });
            // The end of the budget may have cut a pair short.
            let count = baseline.len().min(candidate.len());
            (count > 0).then(|| [mean_time(&baseline[..count]), mean_time(&candidate[..count])])
        };
        // A reply of no tokens says nothing of decoding.
        let is_timed = per_token || name != "decode";
        let times = Vec::from_iter(pairs.iter().filter(|_| is_timed).filter_map(of_pair));
        let ratios = Vec::from_iter(times.iter().map(|[baseline, candidate]| candidate / baseline));
        let (ratio, interval) = mean_ratio(&ratios)?;
        let [baseline_seconds, candidate_seconds] = [0, 1].map(|side| {
            (times.iter().map(|it| it[side].ln()).sum::<f64>() / times.len() as f64).exp()
        });
        let status = match interval {
            _ if ratios.len() < LEAST_PAIRS => Status::Unobserved,
            [least, _] if least > limit => Status::Failed,
            [_, most] if most <= limit => Status::Passed,
            _ => Status::Unobserved,
        };
        Some(Self {
            name,
            status,
            baseline_seconds,
            candidate_seconds,
            per_token,
            ratio,
            interval,
            ratios,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(pair: usize, side: usize, step: &str, seconds: f64) -> Timed {
        Timed {
            pair,
            side,
            step: step.into(),
            method: TimingMethod::Duet,
            elapsed: (seconds * 1e6) as u64 + 700_000,
            waited: 700_000,
            prompt_tokens: Some(10),
            generated_tokens: Some(10),
        }
    }

    /// The shares of seeded comparisons that pass and that fail, with a look after each pair.
    fn shares(slowdown: f64, noise: f64) -> [f64; 2] {
        let (mut rng, mut counts) = (fastrand::Rng::with_seed(1), [0.0; 2]);
        for _ in 0..50 {
            let mut all = Vec::new();
            for pair in 0..10 {
                for step in MEASURES {
                    let chance = (noise * (rng.f64() + rng.f64() + rng.f64() - 1.5) * 2.0).exp();
                    all.extend([
                        timed(pair, 0, step, 1.0),
                        timed(pair, 1, step, slowdown * chance),
                    ]);
                }
                let speed = Speed::judge(&all, 1.1);
                if speed.is_decided() {
                    counts[usize::from(speed.statuses().contains(&Status::Failed))] += 1.0;
                    break;
                }
            }
        }
        counts.map(|count| count / 50.0)
    }

    #[test]
    fn noise_gives_no_answer_and_never_a_wrong_one() {
        assert_eq!(shares(1.0, 0.1)[1], 0.0);
        assert_eq!(shares(1.15, 0.1)[0], 0.0);
        assert_eq!(shares(1.0, 0.3)[0], 0.0);
    }

    #[test]
    fn the_noise_of_a_duet_decides() {
        assert_eq!(shares(1.0, 0.03), [1.0, 0.0]);
        assert_eq!(shares(1.15, 0.03), [0.0, 1.0]);
    }

    #[test]
    fn a_ratio_is_the_quotient_of_its_times_and_half_a_pair_is_left_out() {
        let times = [(1.0, 3.0), (2.0, 2.5), (9.0, 10.0)].into_iter().enumerate();
        let both = |(pair, (a, b))| [timed(pair, 0, "decode", a), timed(pair, 1, "decode", b)];
        let all = Vec::from_iter(times.flat_map(both).chain([timed(3, 0, "decode", 5.0)]));
        let Speed { pairs, measures, .. } = Speed::judge(&all, 1.1);
        let Timing { baseline_seconds, candidate_seconds, ratio, status, .. } = measures[0];
        assert!((candidate_seconds / baseline_seconds - ratio).abs() < 1e-9);
        assert_eq!((pairs, status), (3, Status::Unobserved));
    }
}
