use proptest::prelude::*;
use serde_json::{Value, json};

use super::framing::{Frame, Framing, Parser};
use super::{CHAT_PATH, Reply, StreamWatch};

fn stream(events: impl IntoIterator<Item = Value>, newline: &str) -> String {
    let events = events.into_iter().map(|event| event.to_string()).chain(["[DONE]".to_owned()]);
    events.map(|data| format!("data: {data}{newline}{newline}")).collect()
}

fn delta(delta: Value) -> Value {
    json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn end(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

fn parse(path: &str, text: &str) -> Reply {
    Reply::parse(path, Some("text/event-stream"), text.to_owned())
}

fn frames(pieces: &[&[u8]]) -> (Vec<String>, bool) {
    let (mut parser, mut frames) = (Parser::new(Framing::ServerSentEvents), Vec::new());
    let mut keep = |frame: Frame| frames.push(format!("{frame:?}"));
    pieces.iter().for_each(|piece| parser.feed(piece, &mut keep));
    let whole = parser.finish(&mut keep);
    (frames, whole)
}

proptest! {
    #![proptest_config(crate::util::seeded(64))]

    #[test]
    fn a_stream_split_at_any_byte_reassembles_the_same(
        pieces in prop::collection::vec("[a-c é猫🐱\"\\\\\n\r:]{0,4}", 0..4),
        newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
    ) {
        let text = stream(pieces.iter().map(|piece| delta(json!({"content": piece}))).chain([end("stop")]), newline);
        let (bytes, whole) = (text.as_bytes(), frames(&[text.as_bytes()]));
        for at in 0..=bytes.len() {
            prop_assert_eq!(&frames(&[&bytes[..at], &bytes[at..]]), &whole);
        }
        prop_assert_eq!(frames(&bytes.chunks(1).collect::<Vec<_>>()), whole);
        let reply = parse(CHAT_PATH, &text);
        prop_assert_eq!((&reply.choices[0].text, &reply.faults.defect), (&pieces.concat(), &None));
    }

    #[test]
    fn a_stream_that_is_cut_before_its_end_is_never_intact(pieces in prop::collection::vec("[a-c猫]{1,3}", 1..3)) {
        let text = stream(pieces.iter().map(|piece| delta(json!({"content": piece}))).chain([end("stop")]), "\n");
        for at in 0..text.trim_end().len() {
            prop_assert!(Reply::parse(CHAT_PATH, Some("text/event-stream"), text.as_bytes()[..at].to_vec()).faults.defect.is_some());
        }
    }
}

#[test]
fn damaged_streams_never_panic_and_split_alike() {
    let calls = delta(
        json!({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{"}}], "content": "é"}),
    );
    let sound =
        stream([calls.clone(), calls, json!({"content": "x", "stop": true}), end("stop")], "\n")
            .into_bytes();
    let parts: [&[u8]; 12] = [
        b"\n", b"\r", b"data:", b"error: ", b"null", b"[", b"{", b"\"", b"\xff", b"99999999999",
        b"-1", b"",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut bytes = sound.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes.splice(
                at..(at + rng.usize(..6)).min(bytes.len()),
                parts[rng.usize(..parts.len())].iter().copied(),
            );
        }
        let (head, tail) = bytes.split_at(rng.usize(..bytes.len()));
        assert_eq!(frames(&[head, tail]), frames(&[&bytes]));
        for path in
            [CHAT_PATH, "/completion", "/v1/messages", "/v1/responses", "/api/chat", "/other"]
        {
            Reply::parse(path, None, bytes.clone()).generated();
        }
    }
}

#[test]
fn tool_calls_and_reasoning_come_together_as_in_a_whole_reply() {
    let call = |index: u32, call: Value| {
        let mut call = call;
        call["index"] = index.into();
        delta(json!({"tool_calls": [call]}))
    };
    let events = [
        delta(json!({"role": "assistant", "content": null})),
        delta(json!({"reasoning_content": "Let me "})),
        delta(json!({"reasoning_content": "look."})),
        call(
            0,
            json!({"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{\"ci"}}),
        ),
        call(
            1,
            json!({"id": "b", "type": "function", "function": {"name": "time", "arguments": "{}"}}),
        ),
        call(0, json!({"id": "", "function": {"name": null, "arguments": "ty\":1}"}})),
        end("tool_calls"),
        json!({"choices": [], "usage": {"completion_tokens": 9}}),
    ];
    let reply = parse(CHAT_PATH, &stream(events, "\n"));
    let message = json!({"role": "assistant", "content": null, "reasoning_content": "Let me look.", "tool_calls": [
        {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{\"city\":1}"}},
        {"id": "b", "type": "function", "function": {"name": "time", "arguments": "{}"}},
    ]});
    let choices = json!([{"index": 0, "finish_reason": "tool_calls", "message": message}]);
    let whole =
        json!({"object": "chat.completion", "choices": choices, "usage": {"completion_tokens": 9}});
    assert_eq!(
        (reply.json(), reply.tokens(), &reply.faults.defect),
        (Some(&whole), Some(9), &None)
    );
    assert_eq!(
        reply.generated(),
        Reply::parse(CHAT_PATH, None, whole.to_string().into_bytes()).generated()
    );
}

#[test]
fn native_streams_end_with_stop_and_need_no_done() {
    let text = "data: {\"content\":\"a\",\"stop\":false}\n\n: ping\n\ndata: {\"content\":\"b\",\"stop\":true,\"stop_type\":\"limit\"}\n\n";
    let reply = parse("/completion", text);
    assert!(reply.faults.defect.is_none() && reply.choices[0].was_cut_off());
    assert_eq!(reply.json().unwrap()["content"], "ab");
}

#[test]
fn both_spellings_of_an_error_frame_are_known() {
    for text in
        ["data: {\"error\": {\"code\": 500}}\n\ndata: [DONE]\n\n", "error: {\"code\": 500}\n\n"]
    {
        assert_eq!(parse(CHAT_PATH, text).faults.error.unwrap().excerpt, "{\"code\": 500}");
    }
    let marks = |event: Value| {
        StreamWatch::new(CHAT_PATH, None)
            .read(format!("data: {event}\n\n").as_bytes())
            .has_first_token
    };
    assert!(!marks(delta(json!({"role": "assistant", "content": ""}))));
    assert!(marks(delta(json!({"reasoning": "a"}))) && marks(json!({"error": {}})));
}
