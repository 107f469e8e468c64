//! Small GBNF grammars. None is left-recursive, and each has sentences of a few characters.

use fastrand::Rng;

use super::pick;

const LITERALS: [&str; 12] = [
    r#""a""#, r#""ab""#, r#""the end""#, r#""0""#, r#""\"""#, r#""\\""#, r#""\x41""#,
    r#""\u00e9""#, r#""語""#, r##""#""##, r#""|""#, r#""{1}""#,
];
const CLASSES: [&str; 10] = [
    "[a-c]",
    "[0-9]",
    "[abx-z]",
    "[a-]",
    r"[\]\[]",
    r"[\x30-\x39]",
    "[à-ü]",
    "[一-龥]",
    "[#|*]",
    r"[^\x00-\x60\x7b-\U0010ffff]",
];
const COUNTS: [&str; 10] =
    ["?", "*", "+", "{2}", "{0}", "{0,1}", "{1,3}", "{2,}", "{3,3}", "{0,2}"];
const MOST_DEPTH: u32 = 2;

pub fn grammar(rng: &mut Rng) -> String {
    // A reply that is empty, or that begins or ends with a blank, would show nothing.
    let mut root = format!("root ::= {} {}", terminal(rng), sequence(rng, 0));
    let other = match rng.u32(0..4) {
        0 => format!("{} other-1?", terminal(rng)),
        1 => format!(r#""(" other-1 ")" | {}"#, terminal(rng)),
        2 => choices(rng, 0),
        _ => return root,
    };
    root += " other-1";
    let between = pick(rng, &["\n", "\n\n", " # a comment\n", "\r\n"]);
    let mut rules = [root, format!("other-1 ::= {other}")];
    rng.shuffle(&mut rules);
    rules.join(between)
}

fn terminal(rng: &mut Rng) -> &'static str {
    if rng.bool() { pick(rng, &LITERALS) } else { pick(rng, &CLASSES) }
}

fn choices(rng: &mut Rng, depth: u32) -> String {
    Vec::from_iter((0..rng.u32(1..4)).map(|_| sequence(rng, depth))).join(" | ")
}

fn sequence(rng: &mut Rng, depth: u32) -> String {
    let item = |rng: &mut Rng| {
        let atom = match rng.u32(0..4) {
            0 if depth < MOST_DEPTH => format!("({})", choices(rng, depth + 1)),
            _ => terminal(rng).into(),
        };
        atom + if rng.bool() { pick(rng, &COUNTS) } else { "" }
    };
    Vec::from_iter((0..rng.u32(1..3)).map(|_| item(rng))).join(" ")
}

#[cfg(test)]
mod tests {
    use reprolab_core::judge::oracle::contract::{Fit, Grammar};

    #[test]
    fn the_judge_reads_each_and_none_allows_an_empty_reply() {
        for seed in 0..300 {
            let text = super::grammar(&mut fastrand::Rng::with_seed(seed));
            assert_eq!(
                Grammar::parse(&text).and_then(|it| it.fit("")),
                Some(Fit::Beginning),
                "{text}"
            );
        }
    }
}
