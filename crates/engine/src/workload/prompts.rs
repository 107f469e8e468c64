//! Seeded prompts of an exact length in tokens.

use std::collections::HashMap;

use anyhow::{Result, bail};
use reprolab_core::scenario::request::Seeded;
use reprolab_core::util::digest;

/// Common words, which most tokenizers keep whole. Changing them changes every seeded prompt.
const WORDS: &str = "\
    time year people way day man thing woman life child world school state family student group \
    country problem hand part place case week company system program question work night point \
    home water room mother area money story fact month right study book eye job word business \
    issue side kind head house service friend father power hour game line end member law car \
    city name team minute idea body back parent face level office door health person art war \
    history party result change morning reason research girl moment air teacher force music \
    river tree road light paper good new first last long great little own other old big high \
    small large next early young few public able green cold have make know take see come think \
    look want give use find tell ask seem feel try leave call keep begin help show hear play run \
    move live believe hold bring write sit stand lose pay meet learn lead watch follow stop \
    speak read grow open the and of to in for on with from about over after under between";

/// The generator for one use of the seed, the same on every machine and in every variant.
fn rng(seed: u64, purpose: &str, request: &str, ordinal: u64) -> fastrand::Rng {
    let digest = digest::of_bytes(format!("{seed}/{purpose}/{request}/{ordinal}"));
    fastrand::Rng::with_seed(u64::from_str_radix(&digest[..16], 16).expect("a digest is hex"))
}

fn words(seed: u64, request: &str, ordinal: u64, count: usize) -> String {
    let all: Vec<&str> = WORDS.split_whitespace().collect();
    let mut rng = rng(seed, "prompt", request, ordinal);
    (0..count).map(|_| all[rng.u32(..all.len() as u32) as usize]).collect::<Vec<_>>().join(" ")
}

#[derive(Default)]
pub struct Prompts {
    seed: u64,
    /// By request: how many of its prompts were measured, and those that needed fitting.
    measured: HashMap<String, (u64, HashMap<u64, String>)>,
    /// Why the engine could not measure them.
    pub failure: Option<String>,
}

impl Prompts {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// The share of its `jitter` that one copy of a request waits.
    pub fn jitter(&self, request: &str, ordinal: u64) -> f64 {
        rng(self.seed, "jitter", request, ordinal).f64()
    }

    /// Measures a request's first `count` prompts with `length`, and fits those that miss.
    pub async fn measure(
        &mut self,
        request: &str,
        seeded: &Seeded,
        count: u64,
        length: impl AsyncFn(&str) -> Result<usize>,
    ) -> Result<()> {
        let (tokens, mut fitted) = (seeded.tokens.get() as usize, HashMap::new());
        let (seed, origin) = (self.seed, seeded.from.as_deref().unwrap_or(request));
        let of_length = async |head: &str, name: &str, ordinal, usual: usize, tokens: usize| {
            let text = |count| format!("{head}{}", words(seed, name, ordinal, count));
            let is_right = length(&text(usual)).await? == tokens;
            if is_right {
                Ok(text(usual))
            } else {
                fit(&text(tokens * 2 + 8), tokens, &length).await
            }
        };
        for ordinal in 0..count {
            let text = match seeded.shared.map(|shared| shared.get() as usize) {
                None => of_length("", origin, ordinal, tokens, tokens).await?,
                Some(shared) => {
                    let which = if seeded.from.is_some() { ordinal } else { u64::MAX };
                    let head = of_length("", origin, which, shared, shared).await? + " ";
                    of_length(&head, request, ordinal, tokens - shared, tokens).await?
                }
            };
            if text != words(seed, origin, ordinal, tokens) {
                fitted.insert(ordinal, text);
            }
        }
        self.measured.insert(request.to_owned(), (count, fitted));
        Ok(())
    }

    pub fn text(&self, request: &str, seeded: &Seeded, ordinal: u64) -> Result<String> {
        let (tokens, origin) = (seeded.tokens.get(), seeded.from.as_deref().unwrap_or(request));
        let Some((count, fitted)) = self.measured.get(request) else {
            bail!(
                "can't make a prompt of exactly {tokens} tokens: {}",
                self.failure.as_deref().unwrap_or("it was not measured")
            )
        };
        // Past the measured prompts, new ones are made only if no prompt needed fitting, which
        // means that every word was one token. Otherwise the measured ones are used again.
        let ordinal = if fitted.is_empty() { ordinal } else { ordinal % count };
        Ok(fitted
            .get(&ordinal)
            .cloned()
            .unwrap_or_else(|| words(self.seed, origin, ordinal, tokens as usize)))
    }
}

/// A beginning of `text`, which is ASCII, that has exactly `tokens` tokens.
async fn fit(
    text: &str,
    tokens: usize,
    length: &impl AsyncFn(&str) -> Result<usize>,
) -> Result<String> {
    let (mut low, mut high) = (1, text.len());
    while low < high {
        let middle = low.midpoint(high);
        if length(&text[..middle]).await? < tokens { low = middle + 1 } else { high = middle }
    }
    // One more letter can merge two tokens, so the count doesn't rise steadily.
    for end in (0..24)
        .flat_map(|step| [low + step, low.saturating_sub(step + 1)])
        .filter(|end| (1..=text.len()).contains(end))
    {
        if length(&text[..end]).await? == tokens {
            return Ok(text[..end].to_owned());
        }
    }
    bail!("no text of exactly {tokens} tokens was found")
}
