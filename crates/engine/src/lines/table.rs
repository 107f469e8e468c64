//! Where each line of a source lies in the programs and libraries that were built from it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow};
use object::{Object, ObjectSection, ReadCache};
use regex::Regex;
use reprolab_core::progress::Progress;
use reprolab_core::util::{digest, files};

use crate::build::cache;

/// By path in the source, and by line: addresses.
pub type Places = BTreeMap<String, BTreeMap<u32, Vec<u32>>>;

const NAME_BYTES: usize = 124;

/// Reading a library's line table takes seconds, and a patch leaves most libraries as they were.
pub async fn of_module(progress: &Progress, path: &Path, counts: &Regex) -> Result<Places> {
    let key = digest::of_json(&("lines", cache::remembered_digest(path)?, counts.as_str()));
    let entry = cache::entry(progress, "sources", &key, async |dir| {
        let (path, counts) = (path.to_owned(), counts.clone());
        let places = tokio::task::spawn_blocking(move || read(&path, &counts)).await??;
        std::fs::create_dir_all(dir)?;
        Ok(files::write_atomically(&dir.join("lines.json"), &serde_json::to_vec(&places)?)?)
    });
    Ok(serde_json::from_slice(&std::fs::read(entry.await?.dir.join("lines.json"))?)?)
}

fn read(path: &Path, counts: &Regex) -> Result<Places> {
    let (bytes, mut places) = (ReadCache::new(File::open(path)?), Places::new());
    let elf = object::File::parse(&bytes).ok().filter(|it| it.has_debug_symbols());
    let Some(code) = elf.as_ref().and_then(|it| it.section_by_name(".text")) else {
        return Ok(places);
    };
    let unreadable = |error| anyhow!("can't read the lines of {}: {error}", path.display());
    let debug = addr2line::Loader::new(path).map_err(unreadable)?;
    let (mut last, mut last_file, mut name) = (None, "", None);
    for (address, _, place) in debug
        .find_location_range(code.address(), code.address() + code.size())
        .map_err(unreadable)?
    {
        let Some((file, line)) = place.file.zip(place.line) else { continue };
        if file != last_file {
            (last_file, name) = (file, in_source(file).filter(|it| counts.is_match(it)));
        }
        // A line is entered where its code begins.
        if last.replace((file, line)) != Some((file, line))
            && address >= code.address()
            && let Some(name) = &name
        {
            places
                .entry(name.clone())
                .or_default()
                .entry(line)
                .or_default()
                .push(address.try_into()?);
        }
    }
    Ok(places)
}

/// Every build has its source in a folder of the cache that is named so.
fn in_source(file: &str) -> Option<String> {
    let inside = file.split_once("/workspaces/")?.1.split_once("/source/")?.1;
    let mut parts = Vec::new();
    for part in inside.split('/').filter(|it| *it != ".") {
        if part == ".." { parts.pop().map(drop)? } else { parts.push(part) }
    }
    Some(parts.join("/"))
}

/// One module as breakpoints.c reads it. Each place is an address and the number of its line.
pub fn encoded(name: &str, mut places: Vec<(u32, u32)>) -> Vec<u8> {
    places.sort_unstable();
    places.dedup_by_key(|it| it.0);
    let mut bytes = format!("/{name}").into_bytes();
    if bytes.len() >= NAME_BYTES || places.is_empty() {
        return Vec::new();
    }
    bytes.resize(NAME_BYTES, 0);
    let numbers =
        [places.len() as u32].into_iter().chain(places.into_iter().flat_map(|it| [it.0, it.1]));
    bytes.extend(numbers.flat_map(u32::to_ne_bytes));
    bytes
}
