use super::*;

#[test]
fn text_cannot_close_its_own_quotes() {
    assert_eq!(span("a `b`\n# c", 99), "`` a `b` # c ``");
    assert_eq!(cell("a | b", 99), "`a ¦ b`");
    assert_eq!(block("text", "````\n<b>\x1b", 99), "`````text\n````\n<b>\\u{1b}\n`````");
}
