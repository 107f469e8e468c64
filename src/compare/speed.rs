//! Speed: the sides take turns, and each pair of turns gives one ratio for each measure.

use std::time::{Duration, Instant};

use anyhow::Result;
use reprolab_core::judge::Status;
use reprolab_core::record::{Observation, VariantRecord, seconds};
use reprolab_core::scenario::Stat;
use reprolab_core::stats::mean_ratio;
use serde_json::{Value, json};

use super::result::{Measured, Speed, Timing};
use super::sides::{Ran, Sides};

/// An interval takes three. Before the sixth, a narrow one may be luck.
const LEAST_PAIRS: usize = 3;
const PAIRS_TO_STOP_EARLY: usize = 6;
/// Six measures, each looked at after every pair, would now and then fail by chance.
const PAIRS_TO_CONFIRM: usize = 3;
const MOST_PAIRS: usize = 60;
const MOST_ROUNDS: u32 = 8;
const LONG_WORDS: usize = 64;

type Seconds = fn(&Observation) -> Option<f64>;

/// Each with the request that it times.
const MEASURES: [(&str, &str, Seconds); 6] = [
    ("prefill", "long", of_a_prompt_token),
    ("decode", "short", of_a_generated_token),
    ("first token", "short", until_first_token),
    ("prefill under load", "late", of_a_prompt_token),
    ("decode under load", "beside", of_a_generated_token),
    ("first token under load", "beside", until_first_token),
];

fn until_first_token(Observation { exchange, .. }: &Observation) -> Option<f64> {
    Some(seconds(exchange.first_token?.checked_sub(exchange.sent)?))
}

fn of_a_prompt_token(observation: &Observation) -> Option<f64> {
    let tokens = observation.reply().usage.as_ref().and_then(|usage| usage.prompt);
    Some(
        until_first_token(observation)?
            / tokens.filter(|count| *count > 0.0).unwrap_or(LONG_WORDS as f64),
    )
}

fn of_a_generated_token(observation @ Observation { exchange, .. }: &Observation) -> Option<f64> {
    let later_tokens = observation.reply().tokens()?.checked_sub(1).filter(|count| *count > 0)?;
    Some(seconds(exchange.ended.checked_sub(exchange.first_token?)?) / later_tokens as f64)
}

/// One round alone and under load. No two prompts begin alike, so that no cache helps.
pub fn steps(sides: &Sides, round: u32) -> Vec<Value> {
    let words = "The river runs past the old mill and on to the sea".split(' ').cycle();
    let long = |mark: char| {
        let text = words.clone().take(LONG_WORDS).collect::<Vec<_>>().join(" ");
        sides.request(&format!("{mark}{round}. {text}"), 2)
    };
    let short = |mark: char| sides.request(&format!("{mark}{round}. Tell a long story."), 10);
    let name = |name: &str| format!("{name}-{round}");
    // The short request waits behind one long prompt, and is then decoded beside another.
    let (mut beside, mut late) = (short('C'), long('D'));
    beside["after"] = "20ms".into();
    late["after"] = json!({"first_token": name("beside")});
    vec![
        json!({"name": name("prefill"), "send": {name("long"): long('A')}}),
        json!({"name": name("decode"), "send": {name("short"): short('B')}}),
        json!({"name": name("mixed"), "send": {name("early"): long('E'), name("beside"): beside, name("late"): late}}),
    ]
}

pub async fn compare(sides: &Sides<'_>, budget: Duration, limit: f64) -> Result<Measured<Speed>> {
    let (mut pairs, mut rounds, mut spent) = (Vec::new(), 1, Duration::ZERO);
    loop {
        sides.progress.note(format!("speed: turn {}", pairs.len() + 1));
        let warm_up = json!({"name": "warm-up", "send": {"warm-up": sides.request("Hi", 2)}});
        let steps: Vec<_> =
            [warm_up].into_iter().chain((0..rounds).flat_map(|it| steps(sides, it))).collect();
        let mut scenario = sides.scenario("speed", &steps, |lab| &lab.compare.model)?;
        // Neither side is always the one that meets a warmer machine.
        let is_reversed = pairs.len() % 2 == 1;
        scenario.variants.rotate_left(is_reversed.into());
        let began = Instant::now();
        let mut ran = sides.run(&[scenario]).await?;
        ran.rotate_left(is_reversed.into());
        if let Some(why) = ran.iter().find_map(Ran::trouble) {
            return Ok(Measured::unobserved(why));
        }
        if pairs.is_empty() {
            rounds = rounds_worth_a_start(&ran[0].record);
        }
        // The first turn may have fetched the model.
        let is_first = pairs.is_empty();
        spent += if is_first {
            ran.iter().map(|it| duration(&it.record)).sum()
        } else {
            began.elapsed()
        };
        pairs.push([&ran[0], &ran[1]].map(|it| times(&it.record)));

        let timings = [0, 1, 2, 3, 4, 5].map(|index| timing(index, &pairs, limit));
        let statuses =
            timings.each_ref().map(|it| it.as_ref().map_or(Status::Unobserved, |it| it.status));
        let is_decided =
            statuses.contains(&Status::Failed) || !statuses.contains(&Status::Unobserved);
        let count = pairs.len();
        let is_suspect = timings.iter().flatten().any(|it| it.interval[0] > limit);
        let is_out_of_time = spent + spent / count as u32 > budget;
        // The budget never cuts short the turns that would confirm a slowdown.
        if (is_decided && count >= PAIRS_TO_STOP_EARLY)
            || (is_out_of_time && count >= LEAST_PAIRS && !is_suspect)
            || count == MOST_PAIRS
        {
            let why = match timings.iter().all(Option::is_some) {
                true => {
                    "an interval is too wide; a longer --budget or a quieter machine narrows it"
                }
                false => "some replies had too few tokens to time",
            };
            let speed =
                Speed { limit, pairs: count, measures: timings.into_iter().flatten().collect() };
            return Ok(Measured::by_worst(&statuses, why, speed));
        }
    }
}

fn duration(record: &VariantRecord) -> Duration {
    let (first, last) = (record.rounds.get(0), record.rounds.last());
    Duration::from_micros(
        first.zip(last).map_or(0, |(first, last)| last.ended.saturating_sub(first.began)),
    )
}

/// Where starting takes longer than a round, each start is used for several.
fn rounds_worth_a_start(record: &VariantRecord) -> u32 {
    // The engine starts in the first round, and takes a moment to stop.
    let start = record.rounds.get(0).map_or(0.0, |it| seconds(it.ended.saturating_sub(it.began)));
    let work = duration(record).as_secs_f64() - start;
    (((start + 1.0) / work) as u32).clamp(1, MOST_ROUNDS)
}

/// For each measure, its median over the rounds.
fn times(record: &VariantRecord) -> [Option<f64>; 6] {
    let mut all: [Vec<f64>; 6] = Default::default();
    record.each_exchange(|_, exchange| {
        let Some(observation) = record.observation(exchange) else { return };
        for ((_, request, measure), times) in MEASURES.iter().zip(&mut all) {
            if exchange.name.split('-').next() == Some(request) {
                times.extend(measure(&observation).filter(|time| *time > 0.0));
            }
        }
    });
    all.map(|mut times| Stat::Median.fold(&mut times))
}

fn timing(index: usize, pairs: &[[[Option<f64>; 6]; 2]], limit: f64) -> Option<Timing> {
    let both =
        pairs.iter().filter_map(|[baseline, candidate]| baseline[index].zip(candidate[index]));
    let ratios: Vec<f64> = both.clone().map(|(baseline, candidate)| candidate / baseline).collect();
    let (mut baseline, mut candidate): (Vec<f64>, Vec<f64>) = both.unzip();
    let (ratio, interval) = mean_ratio(&ratios)?;
    let was_too_slow = |ago: usize| {
        let count = ratios.len().saturating_sub(ago);
        mean_ratio(&ratios[..count]).is_some_and(|(_, [least, _])| least > limit)
    };
    Some(Timing {
        name: MEASURES[index].0,
        status: match interval {
            _ if (0..=PAIRS_TO_CONFIRM).all(was_too_slow) => Status::Failed,
            [_, most] if most <= limit => Status::Passed,
            _ => Status::Unobserved,
        },
        baseline_seconds: Stat::Median.fold(&mut baseline)?,
        candidate_seconds: Stat::Median.fold(&mut candidate)?,
        ratio,
        interval,
        ratios,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of seeded comparisons that end so, with a look after each pair as `compare` takes it.
    fn share(wanted: Status, slowdown: f64, noise: f64) -> f64 {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut time = |usual: f64| {
            [Some(usual * (noise * (rng.f64() + rng.f64() + rng.f64() - 1.5) * 2.0).exp()); 6]
        };
        let mut ends_so = || {
            let pairs: Vec<_> = (0..12).map(|_| [time(1.0), time(slowdown)]).collect();
            let mut looks = (PAIRS_TO_STOP_EARLY..=12)
                .map(|count| timing(0, &pairs[..count], 1.1).unwrap().status);
            looks.find(|status| *status != Status::Unobserved).unwrap_or(Status::Unobserved)
                == wanted
        };
        (0..200).filter(|_| ends_so()).count() as f64 / 200.0
    }

    #[test]
    fn noise_gives_no_answer_and_never_a_wrong_one() {
        assert_eq!(share(Status::Failed, 1.0, 0.1), 0.0);
        assert_eq!(share(Status::Passed, 1.25, 0.1), 0.0);
        assert!(share(Status::Unobserved, 1.0, 0.3) > 0.9);
    }

    #[test]
    fn a_quiet_machine_decides() {
        assert_eq!(share(Status::Passed, 1.0, 0.02), 1.0);
        assert_eq!(share(Status::Failed, 1.25, 0.03), 1.0);
    }

    #[test]
    fn three_pairs_that_agree_by_chance_fail_nothing() {
        let pair = |ratio: f64| [[Some(1.0); 6], [Some(ratio); 6]];
        let status = |ratios: &[f64]| {
            timing(0, &Vec::from_iter(ratios.iter().copied().map(pair)), 1.1).unwrap().status
        };
        assert_eq!(status(&[1.5, 1.51, 1.52]), Status::Unobserved);
        assert_eq!(status(&[1.5, 1.51, 1.52, 0.9, 1.1, 1.0]), Status::Unobserved);
        assert_eq!(status(&[1.5, 1.51, 1.52, 1.48, 1.5, 1.53]), Status::Failed);
    }
}
