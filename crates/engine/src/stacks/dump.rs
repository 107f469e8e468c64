//! Reads the files that handler.c writes.

use reprolab_core::record::Frame;

use super::logged::python_frame;

/// A place in a program or library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// As the sandbox names it. Empty for code that no file holds.
    pub file: String,
    pub offset: u64,
    /// A signal struck here. The frames above it are a handler's.
    pub is_interrupted: bool,
}

pub struct PythonThread {
    pub is_current: bool,
    pub frames: Vec<Frame>,
}

#[derive(Default)]
pub struct Dump {
    pub signal: i32,
    pub process: String,
    /// Another process sent the signal, so the frames show no fault.
    pub was_sent: bool,
    pub threads: Vec<Vec<Address>>,
    pub silent_threads: usize,
    pub python: Vec<PythonThread>,
}

struct Mapping<'a> {
    range: std::ops::Range<u64>,
    offset: u64,
    file: &'a str,
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [range, _, offset, _, _, file] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        Some(Self { range: hex(start)?..hex(end)?, offset: hex(offset)?, file: file.trim_start() })
    }
}

impl Dump {
    pub fn parse(text: &str) -> Self {
        let (text, maps) = text.split_once("\nmaps\n").unwrap_or((text, ""));
        let (native, python) = text.split_once("\npython\n").unwrap_or((text, ""));
        let maps: Vec<Mapping> = maps.lines().filter_map(Mapping::parse).collect();
        let mut dump = Self::default();
        for line in native.lines() {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("signal", number) => dump.signal = hex(number).unwrap_or(0) as i32,
                ("process", name) => dump.process = name.into(),
                ("sent", _) => dump.was_sent = true,
                ("silent", _) => dump.silent_threads += 1,
                ("thread", _) => dump.threads.push(Vec::new()),
                (kind @ ("interrupted" | "returns"), number) => {
                    if let Some(thread) = dump.threads.last_mut() {
                        thread.extend(locate(&maps, number, kind == "interrupted"));
                    }
                }
                _ => {}
            }
        }
        for thread in python.split("\n\n").filter(|text| !text.trim().is_empty()) {
            dump.python.push(PythonThread {
                is_current: thread.starts_with("Current thread"),
                frames: thread.lines().filter_map(python_frame).collect(),
            });
        }
        dump
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.threads.iter().flatten()
    }
}

fn locate(maps: &[Mapping], number: &str, is_interrupted: bool) -> Option<Address> {
    // A return address is just past its call, and may be in the next line or function.
    let address = hex(number)?.checked_sub(u64::from(!is_interrupted))?;
    let (file, offset) = match maps.iter().find(|mapping| mapping.range.contains(&address)) {
        Some(it) => (it.file, (address - it.range.start).saturating_add(it.offset)),
        None => ("", address),
    };
    Some(Address { file: file.into(), offset, is_interrupted })
}
