use super::*;

#[test]
fn hides_times_addresses_and_ids() {
    for (text, masked) in [
        ("INFO 12-25 10:58:31 ready", "INFO <time> ready"),
        ("created 1766660001 1766660001.25", "created <time> <time>"),
        ("0.01.372.105 I took 0.04 ms", "<time> I took <time>"),
        ("at 0x7f3a9c001230 on 127.0.0.1:41233", "at <address> on <address>"),
        ("(EngineCore pid=412) chatcmpl-9f8e7d6c5b4a", "(EngineCore pid=<id>) <id>"),
    ] {
        assert_eq!(mask(text), masked);
        assert_eq!(mask(masked), masked);
    }
}

#[test]
fn keeps_what_a_bug_could_change() {
    for text in [
        "n_ctx = 4096", "HTTP 500", "shape=[1,2,8,1]", "0.1766660001", "1073741824 bytes",
        "task 2 of 3",
    ] {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn names_the_innermost_folder() {
    let values = Values::default().with("build", "/c/e").with("model", "/c/e/m.gguf");
    assert_eq!(mask_with("/c/e/m.gguf in /c/e", Some(&values)), "<model> in <build>");
}

#[test]
fn log_lines_lose_their_counters_and_colours() {
    assert_eq!(
        mask_log_line("\x1b[31mslot: id  3 | task -1 | n_tokens = 34\x1b[0m", None),
        "slot: id <id> | task <id> | n_tokens = 34"
    );
}
