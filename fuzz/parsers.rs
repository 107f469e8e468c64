//! One program for all the parsers, so that it is linked once. `PARSER` names the one to feed.

#![no_main]

use reprolab::fuzzing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match std::env::var("PARSER").as_deref() {
        Ok("streams") => fuzzing::streams(input),
        Ok("pastes") => fuzzing::pastes(input),
        Ok("partial_json") => fuzzing::partial_json(input),
        Ok("records") => fuzzing::records(input),
        _ => panic!("set PARSER to streams, pastes, partial_json or records"),
    }
});
