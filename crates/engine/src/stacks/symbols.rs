//! From addresses to functions, files and lines.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use reprolab_core::record::Frame;
use tokio::time::{Instant, timeout_at};

use super::dump::Address;
use super::logged::{native_frame, source_place};
use crate::runtime::Sandbox;

/// For one stack. What has no name by then is given as a library and an offset.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Remembers what it has looked up, since one crash often comes many times.
#[derive(Default)]
pub struct Symbols(RefCell<HashMap<Address, Vec<Frame>>>);

impl Symbols {
    pub async fn learn(&self, addresses: impl Iterator<Item = &Address>, sandbox: &dyn Sandbox) {
        let mut by_file = BTreeMap::<&str, Vec<Address>>::new();
        for address in addresses.filter(|address| !self.0.borrow().contains_key(address)) {
            by_file.entry(&address.file).or_default().push(address.clone());
        }
        let deadline = Instant::now() + TIME_LIMIT;
        for (file, addresses) in by_file.into_iter().filter(|(file, _)| file.starts_with('/')) {
            let found = async {
                let readable = sandbox.readable(Path::new(file)).await.ok()?;
                let (sender, receiver) = tokio::sync::oneshot::channel();
                std::thread::spawn(move || sender.send(look_up((*readable).as_ref(), addresses)));
                receiver.await.ok()?
            };
            if let Ok(Some(found)) = timeout_at(deadline, found).await {
                self.0.borrow_mut().extend(found);
            }
        }
    }

    /// Several, where calls were inlined.
    pub fn frames(&self, address: &Address) -> Vec<Frame> {
        let unnamed = || vec![native_frame(None, None, &address.file, address.offset)];
        self.0.borrow().get(address).cloned().unwrap_or_else(unnamed)
    }
}

fn look_up(path: &Path, addresses: Vec<Address>) -> Option<Vec<(Address, Vec<Frame>)>> {
    let bytes = ReadCache::new(File::open(path).ok()?);
    let elf = object::File::parse(&bytes).ok()?;
    let debug = elf.has_debug_symbols().then(|| addr2line::Loader::new(path).ok()).flatten();
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let functions: Vec<_> = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text).collect();
    let look_up = |address: Address| {
        let in_memory = elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let inside = address.offset.checked_sub(start).filter(|inside| *inside < length)?;
            segment.address().checked_add(inside)
        })?;
        // By its size too: in a stripped library, the nearest symbol is often another function's.
        let symbol = functions.iter().find(|symbol| {
            in_memory.checked_sub(symbol.address()).is_some_and(|inside| inside < symbol.size())
        });
        let mut calls = debug.as_ref().map(|debug| calls(debug, in_memory)).unwrap_or_default();
        if calls.is_empty() {
            calls.push((None, None));
        }
        // Only the symbol has the class of a function that is not exported.
        if let Some((name, outermost)) = symbol.and_then(|it| it.name().ok()).zip(calls.last_mut())
        {
            outermost.0 = Some(addr2line::demangle_auto(name.into(), None).into_owned());
        }
        let frame = |(name, place): (Option<String>, Option<String>)| {
            native_frame(name.as_deref(), place, &address.file, in_memory)
        };
        let frames = calls.into_iter().map(frame).collect();
        Some((address, frames))
    };
    Some(addresses.into_iter().filter_map(look_up).collect())
}

/// Each function's name and place, the innermost first.
fn calls(debug: &addr2line::Loader, address: u64) -> Vec<(Option<String>, Option<String>)> {
    let Ok(mut frames) = debug.find_frames(address) else { return Vec::new() };
    let next = || {
        let frame = frames.next().ok()??;
        let name = frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
        Some((name, frame.location.and_then(|at| Some(source_place(at.file?, at.line?)))))
    };
    std::iter::from_fn(next).collect()
}
