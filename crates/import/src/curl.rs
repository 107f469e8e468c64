//! curl command lines.

use std::time::Duration;

use reprolab_core::error::InputError;
use reprolab_core::scenario::template::escape;
use reprolab_core::scenario::{Time, Values};
use reprolab_core::util::text::{clip, suggest};

use super::paste::read_nearby;
use super::request::{Body, Content, Field, Loop, Request, Step, basic_authorization};
use super::shell::{Command, Input, program};
use super::{Notes, Problem};

/// Options that shape the request and take a value, each with its letter if it has one.
const SHAPING: &str = "data:d data-ascii data-binary data-raw json header:H request:X url user:u \
    cookie:b oauth2-bearer user-agent:A referer:e form:F form-string";
const SHAPING_FLAGS: &str = "get:G head:I";
/// Options that say only how curl connects, or what it prints.
const IGNORED: &str = "output:o write-out:w max-time:m connect-timeout retry retry-delay \
    retry-max-time proxy:x proxy-user:U noproxy resolve cacert capath cert:E key dump-header:D \
    cookie-jar:c trace trace-ascii stderr max-redirs limit-rate unix-socket keepalive-time";
const IGNORED_FLAGS: &str = "silent:s show-error:S verbose:v include:i show-headers no-buffer:N \
    location:L insecure:k fail:f fail-with-body globoff:g compressed progress-bar:# \
    no-progress-meter http1.0:0 http1.1 http2 ipv4:4 ipv6:6 remote-name:O raw trace-time \
    no-keepalive tcp-nodelay path-as-is basic disable:q";
const UNSUPPORTED: &str = "upload-file:T data-urlencode config:K next::";

/// The long name of an option that is written as `--name` or as `-n`.
fn find(table: &'static str, written: &str) -> Option<&'static str> {
    table.split_whitespace().find_map(|entry| {
        let (name, letter) = entry.split_once(':').unwrap_or((entry, ""));
        let fits = written.strip_prefix("--").map_or(written[1..] == *letter, |long| long == name);
        fits.then_some(name)
    })
}

/// Each curl is a step. Those that end with `&` share one with the next.
pub fn steps(commands: &[Command], notes: &mut Notes, problems: &mut Vec<Problem>) -> Vec<Step> {
    let (mut steps, mut together, mut delay) = (Vec::new(), false, Duration::ZERO);
    for command in commands.iter().filter(|command| !command.words.is_empty()) {
        let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
        let start = words.iter().position(|word| program(word) == "curl").unwrap_or(0);
        let mut in_loop = command.in_loop;
        match words[..start].iter().find(|word| !["time", "sudo", "command"].contains(word)) {
            Some(&("xargs" | "parallel" | "watch")) => {
                let is_concurrent = words[..start].iter().any(|it| *it == "parallel" || it.starts_with("-P"));
                in_loop = Some(Loop { line: command.line, is_concurrent });
            }
            Some(word) => drop(notes.insert(format!("line {}: `{}` before curl was left out, so the request is sent once and to its end", command.line, clip(word, 30)))),
            None => {}
        }
        match (program(words[start]), &words[start + 1..]) {
            ("curl", options) if downloads(options) => {
                notes.insert(format!("line {}: this download was left out", command.line));
            }
            ("curl", options) => {
                let requests = requests(options, command, notes)
                    .map_err(|error| problems.push((command.line, error)));
                delay *= u32::from(together);
                for mut request in requests.unwrap_or_default() {
                    request.in_loop = in_loop;
                    request.after = (!delay.is_zero()).then_some(Time(delay));
                    match steps.last_mut() {
                        Some(Step::Send(running)) if together => running.push(request),
                        _ => steps.push(Step::Send(vec![request])),
                    }
                }
                together = command.in_background;
            }
            ("sleep", [seconds]) if pause(seconds).is_some() => {
                if together {
                    delay += pause(seconds).unwrap_or_default();
                } else {
                    steps.extend(pause(seconds).map(Step::Wait));
                }
            }
            ("wait", _) => together = false,
            _ if super::server::is_one(command) => {
                together = false;
                // A pause before the server starts is none of its concern.
                if steps.iter().all(|step| step.requests().is_empty()) {
                    steps.clear();
                }
            }
            (name, _) => {
                // `curl … | jq &` puts the curl in the background too.
                together |= command.in_background && !steps.is_empty();
                if !["echo", "printf", "jq", "tee", "head", "grep", "cd", "break"].contains(&name) {
                    notes.insert(format!("line {}: this command was left out", command.line));
                }
            }
        }
    }
    steps
}

/// Whether curl fetches a model or an installer from the web, and asks no engine.
fn downloads(words: &[&str]) -> bool {
    let Ok(options) = options(words) else { return false };
    let is_of_engine = |url: &str| {
        ["localhost", "/v1/", "/api/", "/health", "/props", "/slots", "/metrics"]
            .iter()
            .any(|it| url.contains(it))
    };
    options
        .iter()
        .all(|(name, _)| !name.starts_with("data") && !["json", "form", "request"].contains(name))
        && options
            .iter()
            .any(|(name, url)| *name == "url" && url.starts_with("https://") && !is_of_engine(url))
}

fn pause(seconds: &str) -> Option<Duration> {
    format!("{}s", seconds.trim_end_matches('s')).parse().ok().map(|Time(pause)| pause)
}

/// Options by their long names, in order. A URL is the option `url`.
fn options<'a>(words: &[&'a str]) -> Result<Vec<(&'static str, &'a str)>, InputError> {
    let (mut options, mut words) = (Vec::new(), words.iter().copied());
    while let Some(word) = words.next() {
        // What is written, with the value that is attached to it.
        let written: Vec<(String, Option<&str>)> = match word.strip_prefix('-') {
            None | Some("") => vec![("--url".into(), Some(word))],
            Some("-") => continue,
            Some(long) if long.starts_with('-') => match word.split_once('=') {
                Some((name, value)) => vec![(name.into(), Some(value))],
                None => vec![(word.into(), None)],
            },
            Some(letters) => {
                let rest = |at: usize| Some(&letters[at..]).filter(|rest| !rest.is_empty());
                let each = letters.char_indices().take(32);
                each.map(|(at, c)| (format!("-{c}"), rest(at + c.len_utf8()))).collect()
            }
        };
        for (name, attached) in written {
            if let Some(long) = find(SHAPING, &name).or(find(IGNORED, &name)) {
                let value = attached.or_else(|| words.next()).ok_or_else(|| {
                    InputError::new(format!("{name} has no value")).hint("paste the whole command")
                })?;
                options.push((long, value));
                break;
            }
            let flag = find(SHAPING_FLAGS, &name).or(find(IGNORED_FLAGS, &name));
            options.push((flag.ok_or_else(|| unknown_option(&name))?, ""));
        }
    }
    Ok(options)
}

fn unknown_option(name: &str) -> InputError {
    if find(UNSUPPORTED, name).is_some() {
        return InputError::new(format!("curl's {name} can't be converted"))
            .hint("put the body in a file, and send it with --data-binary @FILE");
    }
    let tables = [SHAPING, SHAPING_FLAGS, IGNORED, IGNORED_FLAGS];
    let entries = tables.iter().flat_map(|table| table.split_whitespace());
    let known = entries.map(|entry| format!("--{}", entry.split(':').next().unwrap_or(entry)));
    let hint = Some(suggest(name, known)).filter(|hint| hint.ends_with('?'));
    InputError::new(format!("unknown curl option {}", clip(name, 30)))
        .hint(hint.unwrap_or("remove it, if it doesn't change the request".into()))
}

fn requests(
    words: &[&str],
    command: &Command,
    notes: &mut Notes,
) -> Result<Vec<Request>, InputError> {
    let (mut urls, mut headers, mut method) = (Vec::new(), Vec::new(), None);
    let (mut data, mut is_json, mut in_query) = (None::<Vec<u8>>, false, false);
    let (mut form, mut is_typed) = (Vec::new(), false);
    for (option, value) in options(words)? {
        match option {
            "url" => urls.push(value),
            "request" => method = Some(value.to_owned()),
            "head" => method = Some("HEAD".into()),
            "get" => in_query = true,
            "header" => headers.push(header(value)?),
            "user" => headers.push(basic_authorization(value)),
            "cookie" => headers.push(("Cookie".into(), value.into())),
            "oauth2-bearer" => headers.push(("Authorization".into(), format!("Bearer {value}"))),
            "form" | "form-string" => form.push(field(option, value, command)?),
            "max-time" if value.parse().is_ok_and(|seconds: f64| seconds < 60.0) => {
                notes.insert(format!("line {}: curl hangs up after {value}s; if that matters, give the request `disconnect`", command.line));
            }
            "data" | "data-ascii" | "data-binary" | "data-raw" | "json" => {
                is_json |= option == "json";
                is_typed |=
                    option == "data-raw" || !value.starts_with('@') || command.stdin.is_some();
                if option != "json" {
                    data.iter_mut().for_each(|earlier| earlier.push(b'&'));
                }
                data.get_or_insert_default().extend(piece(option, value, command, notes)?);
            }
            _ => {}
        }
    }
    let mut query = None;
    if in_query {
        query = data.take().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    }
    let mut default = |name: &str, value: &str| {
        if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
            headers.push((name.into(), value.into()));
        }
    };
    match (is_json, &data) {
        (true, _) => default("Accept", "application/json"),
        (false, Some(_)) => default("Content-Type", "application/x-www-form-urlencoded"),
        (false, None) => {}
    }
    // `-H 'Name:'` takes a header away.
    headers.retain(|(_, value)| !value.is_empty());

    let looks_right =
        |url: &&str| !url.contains(['"', '\n']) && (urls.len() == 1 || url.contains("://"));
    if urls.is_empty() || !urls.iter().all(looks_right) {
        let problem = if urls.is_empty() { "has no URL" } else { "has a word that is no URL" };
        return Err(InputError::new(format!("the curl command {problem}"))
            .hint("check its quotes, and that each line but the last ends with \\"));
    }
    let request = |url: &&str| Request {
        url: match &query {
            Some(query) => format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' }),
            None => (*url).to_owned(),
        },
        line: command.line,
        is_typed,
        method: method.clone(),
        headers: headers.clone(),
        body: data
            .clone()
            .map(|bytes| {
                String::from_utf8(bytes)
                    .map_or_else(|error| Body::Bytes(Content(error.into_bytes())), Body::Text)
            })
            .or((!form.is_empty()).then(|| Body::Form(form.clone()))),
        ..Request::default()
    };
    Ok(urls.iter().map(request).collect())
}

fn field(option: &str, written: &str, command: &Command) -> Result<(String, Field), InputError> {
    let (name, value) = written.split_once('=').ok_or_else(|| {
        InputError::new("a form's field has no name").hint("write it as -F name=value")
    })?;
    let mut parts = value.split(';');
    let field = match parts
        .next()
        .and_then(|first| first.strip_prefix('@'))
        .filter(|_| option == "form")
    {
        Some(file) => Field::File {
            name: file.trim_matches('"').into(),
            media_type: parts.find_map(|it| it.trim().strip_prefix("type=")).map(Into::into),
            content: command.files.get(file).map(|it| Content(Values::default().fill(it).into())),
        },
        None if option == "form" && value.starts_with('<') => {
            return Err(InputError::new("a field that is read from a file can't be converted")
                .hint("write its text in its place"));
        }
        None if option == "form" => Field::Text(
            value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value).into(),
        ),
        None => Field::Text(value.into()),
    };
    Ok((name.into(), field))
}

fn header(line: &str) -> Result<(String, String), InputError> {
    let (name, value) = line.split_once(':').ok_or_else(|| {
        InputError::new("a header has no colon").hint("write it as -H 'Name: value'")
    })?;
    Ok((name.trim().into(), value.trim().into()))
}

/// What one `-d` or its like adds to the body.
fn piece(
    option: &str,
    value: &str,
    command: &Command,
    notes: &mut Notes,
) -> Result<Vec<u8>, InputError> {
    let mut bytes = match (value.strip_prefix('@').filter(|_| option != "data-raw"), &command.stdin)
    {
        (None, _) => return Ok(value.into()),
        (Some("-"), Some(Input::Text(text))) => text.clone().into_bytes(),
        (Some("-"), Some(Input::File(name))) => body_file(name, command, notes)?,
        (Some("-"), None) => {
            return Err(InputError::new("the body comes from stdin, which is not in the paste")
                .hint("put it in a file, and use -d @FILE"));
        }
        (Some(name), _) => body_file(name, command, notes)?,
    };
    if matches!(option, "data" | "data-ascii") {
        bytes.retain(|byte| !b"\r\n\0".contains(byte));
    }
    Ok(bytes)
}

fn body_file(name: &str, command: &Command, notes: &mut Notes) -> Result<Vec<u8>, InputError> {
    if let Some(written) = command.files.get(name) {
        return Ok(written.clone().into_bytes());
    }
    Ok(match String::from_utf8(read_nearby(name, notes)?) {
        Ok(text) => escape(&text).into_bytes(),
        Err(error) => error.into_bytes(),
    })
}

#[cfg(test)]
mod tests;
