//! Frames as text, and what a program logs about its own end: assertions, tracebacks and
//! sanitizers' reports.

use std::sync::LazyLock;

use regex::Regex;
use reprolab_core::record::{Frame, Stack, Thread};
use reprolab_core::util::text::clip;

const MAX_REPORT_LINES: usize = 120;

macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("valid"));
        &*REGEX
    }};
}

/// Only the file's folder is kept, since the rest is where it happened to be built.
pub fn source_place(file: &str, line: impl std::fmt::Display) -> String {
    let start = file.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);
    format!("{}:{line}", &file[start..])
}

pub fn native_frame(name: Option<&str>, place: Option<String>, file: &str, offset: u64) -> Frame {
    let system_file = regex!(
        r"^(ld-|lib(c|m|dl|pthread|gcc_s|stdc\+\+|c\+\+(abi)?|[atl]san|ubsan|ffi)[.-]|(lib)?python|_ctypes\.|reprolab-stacks|\[vdso)"
    );
    // The last few only carry an abort out.
    let system_function = regex!(
        r"^(std::|__gnu_cxx::|__(asan|ubsan|sanitizer|interceptor|cxa)|_start$)|(^|_)(abort|assert_fail|uncaught_exception)$"
    );
    let file = file.rsplit('/').next().unwrap_or_default();
    let function = name.map(without_parameters);
    Frame {
        is_system: system_file.is_match(file)
            || function.as_ref().is_some_and(|name| system_function.is_match(name)),
        place: place.unwrap_or_else(|| format!("{file}+{offset:#x}")),
        function,
    }
}

/// A demangled name without its types, which are long and change from one release to the next.
fn without_parameters(name: &str) -> String {
    let noise = regex!(
        r"\(anonymous namespace\)::|\[(abi:|clone )[^\]]*\]|\.(cold|isra|part|constprop)[.0-9a-z]*"
    );
    let name = noise.replace_all(name, "");
    let name = regex!(r"operator ?(\(\)|[<>=!-]+|[a-z]+)").replace_all(&name, "operator");
    let (mut depth, mut plain) = (0u32, String::new());
    for c in name.chars() {
        match c {
            '(' | '<' => depth += 1,
            ')' | '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(c),
            _ => {}
        }
    }
    // What is left before a space is the type that it returns.
    let plain = regex!(r" (const|volatile|&+)").replace_all(&plain, "");
    clip(plain.split_whitespace().last().unwrap_or(&name), 200)
}

/// In a traceback, or as faulthandler writes it.
pub fn python_frame(line: &str) -> Option<Frame> {
    let found = regex!(r#"File "(.+)", line ([0-9]+),? in (\S+)"#).captures(line)?;
    let is_library = regex!(r"/lib/python[0-9.t]+/").is_match(&found[1]);
    Some(Frame {
        function: Some(found[3].into()),
        place: source_place(&found[1], &found[2]),
        is_system: found[1].starts_with("<frozen")
            || (is_library && !found[1].contains("-packages/")),
    })
}

/// The last line that says why the program aborts, without its file and line.
pub fn assertion(log: &str) -> Option<String> {
    let reason = regex!(concat!(
        r"(?m)(Assertion [`'].*' failed|\w*ASSERT\(.*\) failed)|^(?:[0-9.]+ [A-Z] )?\S+\.(?:c|cpp|cu|h|m):[0-9]+: (.+)|",
        r"^ +what\(\): +(.+)|^((?:free|malloc|realloc|munmap_chunk)\(\): .+|double free.*|corrupted .+)"
    ));
    let last = reason.captures_iter(log).last()?;
    Some(clip(last.iter().skip(1).flatten().next()?.as_str(), 300))
}

/// The first report of a sanitizer.
pub fn sanitizer_report(log: &str) -> Option<Stack> {
    let head = regex!(r"(?:ERROR|WARNING): (\w+Sanitizer: \S+)|:[0-9]+: (runtime error: .*)");
    let frame = regex!(
        r"^ *#[0-9]+ (?:0x[0-9a-f]+ +)?(?:in )?(.*?) *(?:(\S+?):([0-9]+)(?::[0-9]+)?)? *(?:\((\S+)\+0x([0-9a-f]+)\))?(?: \(BuildId.*)?$"
    );
    let mut lines: Vec<&str> =
        log.lines().skip_while(|line| !head.is_match(line)).take(MAX_REPORT_LINES).collect();
    let cause = head.captures(lines.first()?)?.iter().skip(1).flatten().next()?.as_str();
    let last_frame = lines.iter().rposition(|line| frame.is_match(line)).unwrap_or(0);
    lines.truncate(
        1 + lines.iter().position(|it| it.starts_with("SUMMARY: ")).unwrap_or(last_frame),
    );
    let parse = |line: &&str| {
        let found = frame.captures(line)?;
        let part = |group| found.get(group).map_or("", |part| part.as_str());
        let place = found.get(2).map(|file| source_place(file.as_str(), part(3)));
        let name = Some(part(1)).filter(|name| !name.is_empty());
        let offset = u64::from_str_radix(part(5), 16).unwrap_or(0);
        let mut frame = native_frame(name, place, part(4), offset);
        frame.is_system |= part(2).contains("sanitizer") || part(2).contains("/sysdeps/");
        Some(frame)
    };
    let frames = lines.iter().skip_while(|line| !frame.is_match(line)).map_while(parse).collect();
    Some(logged(cause, frames, &lines))
}

/// The first traceback, since later ones tend to be its consequences. A logger may have put a
/// prefix before each line, and other lines between them.
pub fn traceback(log: &str) -> Option<Stack> {
    const HEAD: &str = "Traceback (most recent call last):";
    let mut all = log.lines().skip_while(|line| !line.ends_with(HEAD));
    let prefix = all.next()?.strip_suffix(HEAD)?;
    let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let own = all.filter_map(|line| {
        let (start, rest) = line.split_at_checked(prefix.len())?;
        (without_digits(start) == without_digits(prefix)).then_some(rest)
    });
    let mut lines: Vec<&str> = [HEAD].into_iter().chain(own).take(4 * MAX_REPORT_LINES).collect();
    lines.truncate(2 + lines[1..].iter().position(|line| !line.starts_with(' '))?);
    let frames = lines.iter().rev().copied().filter_map(python_frame).collect();
    Some(logged(lines.last()?, frames, &lines))
}

/// The goroutine that was running when a Go program crashed. Frames of C code are not shown.
pub fn go_trace(log: &str) -> Option<Stack> {
    let head = regex!(r"^(SIG[A-Z]+: .+|panic: .+|fatal error: .+)");
    let lines = log.lines().skip_while(|line| !head.is_match(line));
    let mut lines: Vec<&str> = lines.take(MAX_REPORT_LINES).collect();
    let first = 1 + lines.iter().position(|it| regex!(r"^goroutine [1-9].*:$").is_match(it))?;
    lines.truncate(first + lines[first..].iter().take_while(|line| !line.is_empty()).count());
    let frame = |pair: &[&str]| {
        let name = pair[0].rsplit_once('(')?.0.rsplit('/').next()?;
        let place = regex!(r"^\s+(\S+):([0-9]+)").captures(pair.get(1)?)?;
        Some(Frame {
            function: Some(name.replace("._Cfunc_", ".")),
            place: source_place(&place[1], &place[2]),
            is_system: name.starts_with("runtime.") || name == "panic",
        })
    };
    let frames = lines[first..].chunks(2).map_while(frame).collect();
    let asserted = assertion(log).filter(|_| lines[0].starts_with("SIGABRT"));
    let cause = asserted.map_or(lines[0].into(), |why| format!("SIGABRT: {why}"));
    Some(logged(&cause, frames, &lines))
}

fn logged(cause: &str, frames: Vec<Frame>, lines: &[&str]) -> Stack {
    let lines: Vec<String> = lines.iter().map(|line| clip(line, 400)).collect();
    Stack {
        cause: Some(clip(cause, 300)),
        threads: vec![Thread { title: "as logged".into(), frames }],
        report: Some(lines.join("\n")),
        missing: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_types() {
        for (name, plain) in [
            ("llama_sampler_name", "llama_sampler_name"),
            ("print[abi:cxx11](sampler const*)", "print"),
            ("slot::launch(task&&, std::map<int, int>) const [clone .isra.0]", "slot::launch"),
            ("std::vector<int> (anonymous namespace)::split<int>(int)", "split"),
            ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator"),
            ("bool operator< <int>(a<int>, a<int>)", "operator"),
            ("decode.cold", "decode"),
        ] {
            assert_eq!(without_parameters(name), plain);
        }
    }

    #[test]
    fn a_traceback_is_read_through_a_loggers_prefix() {
        let log = r#"(Core pid=7) ERROR 10:00:09 Traceback (most recent call last):
(Core pid=7) ERROR 10:00:09   File "/e/lib/python3.11/threading.py", line 9, in run
(Api pid=3) INFO another process speaks between them
(Core pid=7) ERROR 10:00:10   File "/e/lib/python3.11/site-packages/v/mask.py", line 4, in apply
(Core pid=7) ERROR 10:00:10     rows[9]
(Core pid=7) ERROR 10:00:10 IndexError: index 9 is out of bounds
Traceback (most recent call last):
  File "api.py", line 1, in serve
DeadError
"#;
        let stack = traceback(log).unwrap();
        assert_eq!(stack.cause.as_deref(), Some("IndexError: index 9 is out of bounds"));
        assert_eq!(stack.top(3), ["apply"]);
        assert_eq!(stack.threads[0].frames[0].place, "v/mask.py:4");
        assert!(traceback("Traceback (most recent call last):\n  File \"cut").is_none());
    }

    #[test]
    fn the_last_assertion_is_the_cause() {
        let log = "prompt: GGML_ASSERT(x) failed\n/src/ggml.c:12: GGML_ASSERT(n < 4) failed\nbye\n";
        assert_eq!(assertion(log).as_deref(), Some("GGML_ASSERT(n < 4) failed"));
        assert_eq!(assertion("terminate called\n  what():  no slot\n").as_deref(), Some("no slot"));
        assert_eq!(assertion("all is well\n"), None);
    }

    #[test]
    fn a_go_trace_gives_the_running_goroutine() {
        let log = "loading\nSIGSEGV: segmentation violation\nPC=0x1 m=0\n\ngoroutine 7 gp=0x2 [syscall]:\n\
        runtime.cgocall(0x3, 0x4)\n\truntime/cgocall.go:167 +0x4b\n\
        example.com/x/llama._Cfunc_sample(0x5)\n\t_cgo_gotypes.go:425 +0x4a\n\
        example.com/x/runner.(*Server).run(...)\n\texample.com/x/runner/runner.go:387\n\
        created by example.com/x/runner.Execute in goroutine 1\n\tx/runner.go:9\n\n\
        goroutine 1 [IO wait]:\nmain.main()\n\tmain.go:1\n";
        let stack = go_trace(log).unwrap();
        assert_eq!(stack.cause.unwrap(), "SIGSEGV: segmentation violation");
        let own = stack.threads[0].frames.iter().filter(|frame| !frame.is_system);
        let own: Vec<_> = own.map(|it| (it.function.as_deref().unwrap(), &*it.place)).collect();
        assert_eq!(
            own,
            [
                ("llama.sample", "_cgo_gotypes.go:425"),
                ("runner.(*Server).run", "runner/runner.go:387")
            ]
        );
        assert!(go_trace("panic: a word in a log, with no trace").is_none());
    }
}
