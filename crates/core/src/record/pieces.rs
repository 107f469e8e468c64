//! Edits text that JSON holds in pieces, as a stream's deltas and a reply's tokens do.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;

/// A part of a text, and what takes its place.
pub type Edit = (Range<usize>, Vec<u8>);

/// The strings of one field, in the order in which they came.
#[derive(Default)]
pub struct Joined {
    pub text: Vec<u8>,
    /// Where each piece ends.
    ends: Vec<usize>,
    is_edited: bool,
}

impl Joined {
    /// `edits` are in order. A replacement goes whole into the piece in which its range begins.
    pub fn replace(&mut self, edits: &[Edit]) {
        if edits.is_empty() {
            return;
        }
        let (mut passed, mut old_end, mut new_end) = (edits.iter().peekable(), 0, 0);
        for end in &mut self.ends {
            while let Some((range, new)) = passed.next_if(|(range, _)| range.start < *end) {
                (old_end, new_end) = (range.end, new_end + range.start - old_end + new.len());
            }
            *end = new_end + end.saturating_sub(old_end);
        }
        (self.text, self.is_edited) = (apply(&self.text, edits), true);
    }

    fn piece(&self, index: usize) -> &[u8] {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

/// `edits` are in order, and don't overlap.
pub fn apply(text: &[u8], edits: &[Edit]) -> Vec<u8> {
    let (mut out, mut done) = (Vec::with_capacity(text.len()), 0);
    for (range, new) in edits {
        out.extend_from_slice(&text[done..range.start]);
        out.extend_from_slice(new);
        done = range.end;
    }
    out.extend_from_slice(&text[done..]);
    out
}

/// For one JSON document, or a stream with one on each line. Only those that change are written
/// anew, and None means that none did.
pub fn edit_reply(bytes: &[u8], edit: impl FnMut(&mut Joined)) -> Option<Vec<u8>> {
    let parse = |at: Range<usize>| Some((at.clone(), serde_json::from_slice(&bytes[at]).ok()?));
    let mut start = 0;
    let lines = memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]).filter_map(|end| {
        let line = std::mem::replace(&mut start, end + 1);
        parse(line + memchr::memchr(b'{', &bytes[line..end])?..end)
    });
    let (places, mut frames): (Vec<_>, Vec<Value>) = match parse(0..bytes.len()) {
        Some((place, whole)) => (vec![place], vec![whole]),
        None => lines.unzip(),
    };
    let changed = edit_frames(&mut frames, edit);
    let rewrite = |at: usize| (places[at].clone(), frames[at].to_string().into_bytes());
    let edits = Vec::from_iter(changed.into_iter().map(rewrite));
    (!edits.is_empty()).then(|| apply(bytes, &edits))
}

/// Returns the indexes of the frames that changed.
pub fn edit_frames(frames: &mut [Value], mut edit: impl FnMut(&mut Joined)) -> Vec<usize> {
    let mut fields = IndexMap::<u64, Joined>::new();
    for frame in &mut *frames {
        each_piece(frame, 0, &mut |field, piece| {
            let joined = fields.entry(field).or_default();
            match piece {
                Value::Array(bytes) => {
                    joined.text.extend(bytes.iter().filter_map(|it| Some(it.as_u64()? as u8)))
                }
                text => joined.text.extend(text.as_str().unwrap_or_default().bytes()),
            }
            joined.ends.push(joined.text.len());
        });
    }
    fields.values_mut().for_each(&mut edit);
    fields.retain(|_, joined| joined.is_edited);
    let (mut counts, mut changed) = (HashMap::<u64, usize>::new(), Vec::new());
    for (index, frame) in frames.iter_mut().enumerate().filter(|_| !fields.is_empty()) {
        let old = frame.clone();
        each_piece(frame, 0, &mut |field, piece| {
            let Some(joined) = fields.get(&field) else { return };
            let count = counts.entry(field).or_default();
            let new = joined.piece(*count);
            *piece =
                if piece.is_array() { new.into() } else { String::from_utf8_lossy(new).into() };
            *count += 1;
        });
        if *frame != old {
            follow_in_alternatives(&old, frame);
            changed.push(index);
        }
    }
    changed
}

/// Visits strings and lists of `bytes`. A field is known by the keys above it, and by the `index`
/// that tells one choice or tool call from another.
fn each_piece(json: &mut Value, field: u64, visit: &mut impl FnMut(u64, &mut Value)) {
    match json {
        Value::String(_) => visit(field, json),
        Value::Array(items) => items.iter_mut().for_each(|it| each_piece(it, field, visit)),
        Value::Object(map) => {
            let index = map.get("index").and_then(Value::as_u64).unwrap_or(0);
            for (key, item) in map {
                let field =
                    BuildHasherDefault::<DefaultHasher>::new().hash_one((field, index, key));
                match key == "bytes" && item.is_array() {
                    true => visit(field, item),
                    false => each_piece(item, field, visit),
                }
            }
        }
        _ => {}
    }
}

/// A chosen token is listed again among the likeliest ones, and must change there too.
fn follow_in_alternatives(old: &Value, new: &mut Value) {
    for key in ["token", "bytes"] {
        let Some(now) = new.get(key).filter(|now| **now != old[key]).cloned() else { continue };
        for list in ["top_logprobs", "top_probs"] {
            let others = new.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            let same = others.filter_map(|it| it.get_mut(key)).filter(|it| **it == old[key]);
            same.for_each(|it| *it = now.clone());
        }
    }
    for (at, was) in old["tokens"].as_array().into_iter().flatten().enumerate() {
        if let (Some(was), Value::String(now)) = (was.as_str(), new["tokens"][at].clone())
            && was != now
            && let Some(Value::Object(others)) = new.pointer_mut(&format!("/top_logprobs/{at}"))
            && let Some(likelihood) = others.shift_remove(was)
        {
            others.insert(now, likelihood);
        }
    }
    match new {
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, it)| follow_in_alternatives(&old[at], it))
        }
        Value::Object(map) => {
            map.iter_mut().for_each(|(key, it)| follow_in_alternatives(&old[key], it))
        }
        _ => {}
    }
}
