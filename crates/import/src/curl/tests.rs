use proptest::prelude::*;
use reprolab_core::scenario::Values;
use serde_json::{Value, json};

use super::*;
use crate::Paste;
use crate::keys::Keys;
use crate::report::Report;

fn parse(text: &str) -> Result<Vec<Step>, InputError> {
    let (paste, notes) = (Paste { origin: "paste".into(), text: text.into() }, &mut Notes::new());
    let mut report = Report::read(&paste, notes);
    let steps = report.steps(notes)?;
    if steps.iter().flat_map(Step::requests).all(|it| it.is_missing) {
        Err(report.failure(InputError::new("none").hint("paste one")))
    } else {
        Ok(steps)
    }
}

/// The first request, as it stands in a scenario.
#[track_caller]
fn converted(text: &str) -> Value {
    let steps = parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let [Step::Send(requests)] = &steps[..] else { panic!("{steps:?}\n{text}") };
    requests[0].to_value(&mut Keys::default(), &mut Notes::new(), &mut Default::default()).unwrap()
}

#[test]
fn every_way_to_write_one_request_gives_that_request() {
    let (url, json) = ("http://localhost:8080/completion", "-H 'Content-Type: application/json'");
    let body = r#"{"prompt": "é $5", "n": 1}"#;
    let escaped = body.replace('"', "\\\"");
    let pastes = [
        format!("curl {url} {json} -d '{body}'"),
        format!("$ time curl -sSNXPOST localhost:8080/completion {json} -d'{body}' | jq ."),
        format!("curl --request POST \\  \n\u{a0} --url={url} \\\n\n {json} \\\n --data '{body}'"),
        format!("curl {url} \\\n> {json} \\\n> -d '{body}' > out.json 2>&1"),
        format!("curl {url}\n  {json}\n  -d '{body}'\ncurl: (52) Empty reply from server"),
        format!("curl {url} \\ {json} \\ -d '{body}'"),
        format!("It's this:\n```shell\n# crash\ncurl {url} {json} -d '{body}'\n```\nThat's all"),
        format!("> ```\n> curl {url} {json} \\\n> -d '{body}'\n> ```"),
        format!("`curl {url} {json} -d '{body}'`"),
        format!("curl {url} -H ‘Content-Type: application/json’ -d ‘{{“prompt”: “é $5”, “n”: 1}}’"),
        format!("curl {url} {json} -d \"{escaped}\""),
        format!(
            r#"curl '{url}' {json} --data-raw $'{{"prompt": "\xe9 \0445", "n": 1}}' --compressed"#
        ),
        format!(r#"curl '{url}' {json} --data-raw $'{{"prompt": "\xc3\xa9 \u00245", "n": 1}}'"#),
        format!("curl {url} {json} -d @- <<'EOF' | jq\n{body}\nEOF"),
        format!("cat <<EOF | curl {url} {json} --data-binary @-\n{body}\nEOF\n"),
        format!("echo '{body}' | curl {url} {json} -d @-"),
        format!("export U={url}\nN=1; curl $U {json} -d '{{\"prompt\": \"é $5\", \"n\": '${{N}}}}"),
        format!("curl http://$HOST:${{PORT:-80}}/completion {json} -d '{body}'"),
        format!("curl.exe {url} `\n {json} `\n -d '{body}'"),
        format!("curl {url} ^\n -H \"Content-Type: application/json\" ^\n -d \"{escaped}\""),
    ];
    for paste in pastes {
        let expected = json!({"path": "/completion", "body": {"prompt": "é $5", "n": 1}});
        assert_eq!(converted(&paste), expected, "{paste}");
    }
}

#[test]
fn json_that_a_map_would_change_stays_text() {
    for body in [r#"{"n":1,"n":2}"#, r#"{"seed":99999999999999999999}"#, r#"{"n":1,}"#, "[1]"] {
        assert_eq!(converted(&format!("curl localhost/x --json '{body}'"))["body"], body);
    }
}

#[test]
fn background_commands_share_a_step() {
    let steps = parse("curl l/a & curl l/b | jq &\ncurl l/c &\nwait; sleep 0.5\ncurl l/d");
    let sizes = steps.unwrap().into_iter().map(|step| match step {
        Step::Send(requests) => requests.len() as u128,
        Step::Wait(pause) => pause.as_millis(),
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [3, 500, 1]);
}

/// A word as each kind of shell or browser would quote it.
fn quoted(word: &str, style: usize) -> String {
    let each = |spell: &dyn Fn(char) -> String| word.chars().map(spell).collect::<String>();
    let escaping =
        |marks: &str| each(&|c| if marks.contains(c) { format!("\\{c}") } else { c.to_string() });
    match style {
        0 => format!("'{}'", word.replace('\'', r"'\''")),
        1 => format!("\"{}\"", escaping("\"\\$`")),
        2 => format!("$'{}'", escaping("'\\").replace('\n', "\\n").replace('!', "\\u0021")),
        3 => format!("$'{}'", word.bytes().map(|b| format!("\\x{b:02x}")).collect::<String>()),
        _ => {
            let caret = |c: char| match c {
                '\n' => "^\n\n".into(),
                _ if c.is_ascii_alphanumeric() || c == ' ' => c.to_string(),
                _ => format!("^{c}"),
            };
            format!("^\"{}^\"", escaping("\"\\").chars().map(caret).collect::<String>())
        }
    }
}

fn fragments() -> impl Strategy<Value = String> {
    let known = "curl |curl | |\n|'|\"|\\|$|$'|${|}|{{|`|^|^\"|<<|<<<|EOF|<|>|&|;|#|-|-d |-H |--json \
        |-G |@-|http://h/p|a=|$a|:|\\x|\\u|\\ud83d|\\0|é|‘|```\n|sleep 1e99|echo |cat ";
    let known: Vec<_> = known.split('|').chain(["|"]).collect();
    let one = prop_oneof![9 => prop::sample::select(known).prop_map(String::from), 1 => ".{0,3}"];
    prop::collection::vec(one, 0..24).prop_map(|parts| parts.concat())
}

const SCRIPT_PARTS: &[&str] = &[
    "fetch(", "requests.post(", "curl h/p -d ", "const a = ", "a", " = ", "(", ")", "{", "}", "[",
    "]", ",", ":", ";", "\n", "\n  ", "'", "\"", "`", "${", "...", "=>", "-", "+", ".", "1", "é",
    "for ", " in ", "range(2)", "for ((", "$((", "))", "f() {", "f ", "done", "do ", "while ",
    "function ", "def f():", "lambda: ", "return ", " if ", " else ", "p.map(f, ", "python <<E\n",
    "\nE\n", "> ",
];

proptest! {
    #![proptest_config(reprolab_core::util::seeded(3000))]

    #[test]
    fn any_body_arrives_as_it_was_quoted(body in "[ -~é世😀\n]{1,40}|[{}$'\"\\\\^\n ]{1,8}", style in 0..5usize) {
        // Such a body is held back, as one that may have been garbled.
        prop_assume!(!(body.contains('{') && body.contains(':')));
        let text = format!("curl {} --data-raw {}", quoted("http://h/p", style), quoted(&body, style));
        let steps = parse(&text).map_err(|error| TestCaseError::fail(error.to_string()))?;
        let [Step::Send(requests)] = &steps[..] else { panic!("{steps:?}") };
        let Some(Body::Text(template)) = &requests[0].body else { panic!("{requests:?}") };
        prop_assert_eq!(Values::default().fill(template), body);
    }

    #[test]
    fn any_script_gives_requests_or_a_hint(language in "js|python|sh", parts in prop::collection::vec(prop::sample::select(SCRIPT_PARTS), 0..24)) {
        let result = parse(&format!("```{language}\n{}\n```", parts.concat()));
        prop_assert!(result.err().is_none_or(|error| error.hint.is_some()));
    }

    #[test]
    fn any_text_gives_requests_or_a_hint(start in "(curl h/p )?", text in fragments()) {
        let convert = |step: &Step| match step {
            Step::Send(all) if all[0].is_missing => Ok(()),
            Step::Send(all) => all[0].to_value(&mut Keys::default(), &mut Notes::new(), &mut Default::default()).map(drop),
            Step::Wait(_) => Ok(()),
        };
        let result = parse(&(start + &text)).and_then(|steps| steps.iter().try_for_each(convert));
        prop_assert!(result.err().is_none_or(|error| error.hint.is_some()));
    }
}
