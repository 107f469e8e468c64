//! Cases for an engine that has one feature on: the lab's samples of its use, among ordinary cases.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reprolab_core::dialect::CHAT_PATH;
use reprolab_core::scenario::hunt::{Feature, Sample};
use reprolab_core::util::json::map_strings;
use serde_json::{Value, json};

use super::{Generator, grammars};
use crate::case::{Case, CaseRequest, Relation};

pub const SAMPLE: &str = "samples of a feature";
/// So often a sample is sent, to see whether its feature still works.
const REPEATS: usize = 4;
/// An engine gets so many samples first, unless they wait.
const LEAST_SAMPLES: u64 = 6;
/// These are new in each sample, so more samples try more.
const GENERATED: [&str; 3] = ["$IMAGE", "$AUDIO", "$GRAMMAR"];

/// Whether any of these takes seconds.
pub fn waits(samples: &[Sample]) -> bool {
    samples.iter().any(|it| it.after.is_some() || it.disconnect.is_some())
}

pub fn has_generated_parts(feature: &Feature) -> bool {
    let text = json!(feature.samples).to_string();
    GENERATED.iter().any(|it| text.contains(it))
}

pub fn case(
    generator: &mut Generator,
    feature: &Feature,
    place: u64,
) -> Option<(&'static str, Case)> {
    let count = feature.samples.len() as u64;
    let is_sample = match feature.samples.iter().any(|all| waits(all)) {
        true => place < count,
        false => place < LEAST_SAMPLES || (has_generated_parts(feature) && generator.chance(0.6)),
    };
    if let Some(all) = feature.samples.get((place % count.max(1)) as usize).filter(|_| is_sample) {
        return Some((SAMPLE, of_samples(generator, all, feature.work.as_ref())));
    }
    (0..20).find_map(|_| {
        let (kind, mut case) = generator.case()?;
        for request in case.steps.iter_mut().flatten().filter(|_| !feature.keys.is_empty()) {
            request.body.extend(generator.pick(&feature.keys));
        }
        let fits = case.requests().all(CaseRequest::can_be_sent);
        fits.then_some((kind, case))
    })
}

fn of_samples(generator: &mut Generator, all: &[Sample], work: Option<&String>) -> Case {
    let mut case = Case::default();
    for sample in all {
        let request = request_of(generator, sample);
        match case.steps.last_mut().filter(|_| sample.is_beside) {
            Some(step) => step.push(request),
            None => case.steps.push(vec![request]),
        }
    }
    if let Some(path) = work {
        case.steps = std::iter::repeat_n(case.steps, REPEATS).flatten().collect();
        let last = case.steps.iter_mut().flatten().last();
        last.into_iter().for_each(|it| it.relation = Some(Relation::StillWorks(path.clone())));
    }
    case
}

pub fn request_of(generator: &mut Generator, sample: &Sample) -> CaseRequest {
    let mut body = Value::from(sample.body.clone());
    map_strings(&mut body, &mut |text| {
        let length = generator.rng.u64(4..9);
        let mut text = text.replace("$TEXT", &generator.words(length));
        let makers: [fn(&mut Generator) -> String; 3] =
            [image, audio, |generator| grammars::grammar(&mut generator.rng)];
        for (name, make) in GENERATED.into_iter().zip(makers) {
            if text.contains(name) {
                text = text.replace(name, &make(generator));
            }
        }
        text
    });
    let milliseconds = |time: reprolab_core::scenario::Time| time.0.as_millis() as u64;
    CaseRequest {
        after_ms: sample.after.map_or(0, milliseconds),
        hang_up_ms: sample.disconnect.map(milliseconds),
        ..CaseRequest::new(sample.path.as_deref().unwrap_or(CHAT_PATH), body)
    }
}

/// As a portable pixmap, which every image library reads.
fn image(generator: &mut Generator) -> String {
    let [width, height] = [(); 2].map(|()| generator.pick(&[1usize, 2, 5, 12]));
    let pixels = (0..3 * width * height).map(|_| generator.rng.u8(..));
    BASE64_STANDARD
        .encode(Vec::from_iter(format!("P6 {width} {height} 255\n").bytes().chain(pixels)))
}

/// As a WAV with one channel of 8 bits.
fn audio(generator: &mut Generator) -> String {
    let (count, rate) = (generator.pick(&[2u32, 160, 400]), generator.pick(&[8000u32, 16000]));
    let [riff, format, data] = [&b"RIFF"[..], b"WAVEfmt ", b"data"];
    let [whole, sixteen, mono, rate, eight_bits, length] =
        [36 + count, 16, 0x1_0001, rate, 0x8_0001, count].map(u32::to_le_bytes);
    let head =
        [riff, &whole, format, &sixteen, &mono, &rate, &rate, &eight_bits, data, &length].concat();
    let sound = (0..count).map(|_| generator.rng.u8(..));
    BASE64_STANDARD.encode(Vec::from_iter(head.into_iter().chain(sound)))
}
