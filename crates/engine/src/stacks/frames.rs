//! From dumps to stacks: the handler's own frames go, and threads that are alike become one.

use reprolab_core::record::{Frame, Stack, Thread};
use reprolab_core::util::text::plural;

use super::dump::{Address, Dump};
use super::symbols::Symbols;

const NO_UNWINDER: &str = "libgcc_s.so.1 could not be loaded to unwind it";

pub fn of_crash(dump: &Dump, symbols: &Symbols) -> Stack {
    if dump.was_sent {
        return Stack::missing("another process sent the signal");
    }
    let native = dump.threads.first().map(|it| below_handlers(it, symbols)).unwrap_or_default();
    let python = dump.python.iter().find(|thread| thread.is_current);
    let titled = [
        (format!("the thread of `{}` that crashed", dump.process), native),
        ("its Python frames".into(), python.map(|it| it.frames.clone()).unwrap_or_default()),
    ];
    let missing = titled[0].1.is_empty().then(|| NO_UNWINDER.into());
    let found = titled.into_iter().filter(|(_, frames)| !frames.is_empty());
    let threads = found.map(|(title, frames)| Thread { title, frames }).collect();
    Stack { threads, missing, ..Stack::default() }
}

pub fn of_threads(dumps: &[Dump], symbols: &Symbols) -> Stack {
    let mut threads = Vec::new();
    for dump in dumps {
        let python = dump.python.iter().map(|thread| thread.frames.clone());
        threads.extend(merged(python, "Python thread", &dump.process));
        let native = dump.threads.iter().map(|thread| below_handlers(thread, symbols));
        threads.extend(merged(native, "thread", &dump.process));
    }
    let missing = match dumps.iter().map(|dump| dump.silent_threads).sum::<usize>() {
        _ if threads.is_empty() => Some(NO_UNWINDER.into()),
        0 => None,
        silent => Some(format!("{} did not answer", plural(silent, "thread"))),
    };
    Stack { threads, missing, ..Stack::default() }
}

fn merged(all: impl Iterator<Item = Vec<Frame>>, noun: &str, process: &str) -> Vec<Thread> {
    let mut counted: Vec<(Vec<Frame>, usize)> = Vec::new();
    for frames in all.filter(|frames| !frames.is_empty()) {
        match counted.iter_mut().find(|(other, _)| *other == frames) {
            Some((_, count)) => *count += 1,
            None => counted.push((frames, 1)),
        }
    }
    let thread = |(frames, count)| Thread {
        title: format!("{} of `{process}`", plural(count, noun)),
        frames,
    };
    counted.into_iter().map(thread).collect()
}

fn below_handlers(addresses: &[Address], symbols: &Symbols) -> Vec<Frame> {
    let frames = |addresses: &[Address]| -> Vec<Frame> {
        addresses.iter().flat_map(|address| symbols.frames(address)).collect()
    };
    let mut interruptions = (0..addresses.len()).filter(|at| addresses[*at].is_interrupted);
    let Some(mut start) = interruptions.next() else { return Vec::new() };
    for next in interruptions {
        // The program's own handler, such as Python's faulthandler, raised the signal again.
        if frames(&addresses[start..next]).iter().filter(|frame| !frame.is_system).count() <= 1 {
            start = next;
        }
    }
    frames(&addresses[start..])
}
