use super::*;

fn redactor(user: &str, home: &str, host: &str) -> Redactor {
    let one = |text: &str| BTreeSet::from([text.to_owned()]);
    let private =
        Private { users: one(user), homes: one(home), hosts: one(host), ..Private::default() };
    Redactor::new(&private, &[]).unwrap()
}

#[test]
fn a_rare_name_goes_wherever_it_is_a_word() {
    let mut redactor = redactor("someone", "/home/someone", "rack-17");
    assert_eq!(
        redactor.text(r"-I/home/someone/x someone someone@rack-17 a\nSomeone someones rack-170"),
        r"-I/redacted-home/x redacted-user redacted-user@redacted-host a\nredacted-user someones rack-170"
    );
}

#[test]
fn a_name_that_is_an_ordinary_word_goes_only_where_it_is_a_name() {
    let words = "root ::= x; --root; #/$defs/root; {{ files }}/root/a; /rooted; the vm is up";
    let mut as_root = redactor("root", "/root", "vm");
    assert_eq!(as_root.text(words), words);
    assert_eq!(
        as_root.text("-L/root/lib USER=root http://vm:80"),
        "-L/redacted-home/lib USER=redacted-user http://redacted-host:80"
    );
    assert_eq!(
        redactor("max", "/home/max", "vm").text("--max-num-seqs max_tokens max@vm /data/max/m"),
        "--max-num-seqs max_tokens redacted-user@redacted-host /data/redacted-user/m"
    );
}

#[test]
fn equal_tokens_stay_equal_and_others_stay_apart() {
    let (a, b) = (format!("hf_{}", "a".repeat(34)), format!("ghp_{}", "b".repeat(36)));
    let mut redactor = redactor("root", "/root", "vm");
    assert_eq!(redactor.text(&format!("{a} {a} {b}")), "redacted-1 redacted-1 redacted-2");
    assert_eq!(redactor.text("https://me:pw@example.org/x"), "https://redacted-3@example.org/x");
    assert_eq!(redactor.removals().iter().map(|removal| removal.times).sum::<u64>(), 4);
}

#[test]
fn a_private_key_goes_from_every_line_of_a_log() {
    let mut redactor = redactor("root", "/root", "vm");
    let lines = ["-----BEGIN PRIVATE KEY-----", "c2VjcmV0", "-----END PRIVATE KEY-----", "after"];
    let left = lines.map(|line| String::from_utf8(redactor.line(line.as_bytes()).into()).unwrap());
    assert_eq!(left, ["redacted-1", "redacted", lines[2], "after"]);
}
