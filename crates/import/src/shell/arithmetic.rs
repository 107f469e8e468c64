//! `$((…))` and `$RANDOM`, which get their values once the loops are written out.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Command, UNREAD, regex};

/// What stands for `$((expression))` until then.
pub fn deferred(expression: &str) -> String {
    format!("{{{{ arithmetic }}}}({expression})")
}

pub fn finish(commands: &mut [Command]) {
    static RANDOM: LazyLock<Regex> = LazyLock::new(|| regex(r"\{\{ secret\.RANDOM \}\}"));
    // Any number will do, as long as it differs from the last.
    let mut random = 0;
    for command in commands {
        let mut env = std::mem::take(&mut command.env);
        for text in command.texts().chain(env.iter_mut().map(|(_, value)| value)) {
            let drawn = RANDOM.replace_all(text, |_: &Captures| {
                random = (random + 12_347) % 32_768;
                random.to_string()
            });
            *text = worked_out(&drawn, |_| UNREAD.into());
        }
        command.env = env;
    }
}

/// `otherwise` gives what stands for an expression whose value is not known.
pub fn worked_out(text: &str, otherwise: impl Fn(&str) -> String) -> String {
    static DEFERRED: LazyLock<Regex> = LazyLock::new(|| regex(r"\{\{ arithmetic \}\}\(([^()]*)\)"));
    let number = |found: &Captures| {
        value(&found[1]).map_or_else(|| otherwise(&found[0]), |it| it.to_string())
    };
    DEFERRED.replace_all(text, number).into_owned()
}

fn value(expression: &str) -> Option<i64> {
    let weakest = expression.rfind(['+', '-']).or(expression.rfind(['*', '/', '%']));
    let Some(at) = weakest.filter(|_| expression.len() < 200) else {
        return expression.trim().parse().ok();
    };
    let (left, right) = (value(&expression[..at])?, value(&expression[at + 1..])?);
    match &expression[at..=at] {
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        _ => left.checked_rem(right),
    }
}
