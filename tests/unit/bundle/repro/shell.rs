use super::*;

#[test]
fn the_shell_reads_back_what_was_written() {
    let texts = [
        "", "a b", "$(echo no) `echo no` $HOME", "it's \"so\"\\", "a\nb; c", "*", "~", "#",
        "{{ other }}",
    ];
    for text in texts {
        let script =
            format!("prefix='/a b'; printf %s {}", word(&format!("{text}{{{{ prefix }}}}{text}")));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{text}/a b{text}"));
    }
}
