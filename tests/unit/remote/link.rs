use super::*;

fn frames(mut input: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    std::iter::from_fn(|| read_frame(&mut input).transpose()).collect()
}

#[test]
fn a_stream_that_is_cut_anywhere_gives_only_whole_frames() {
    let mut random = fastrand::Rng::with_seed(7);
    let sent: Vec<(String, Vec<u8>)> = (0..8)
        .map(|n| (format!("a\n{n}"), (0..n * 9).map(|_| random.u8(..16)).collect()))
        .collect();
    let mut stream = Vec::new();
    for (message, bytes) in &sent {
        write_frame(&mut stream, &serde_json::to_string(message).unwrap(), bytes).unwrap();
        stream.extend(b"\n\n");
    }
    assert_eq!(frames(&stream).unwrap(), sent);
    for end in 0..stream.len() {
        assert!(sent.starts_with(&frames(&stream[..end]).unwrap()), "cut at {end}");
    }
}

#[test]
fn stray_text_and_huge_lengths_are_errors() {
    assert!(frames(b"Welcome to the lab\n").is_err());
    assert!(frames(b"99999999999 \"a\"\n").is_err());
}
