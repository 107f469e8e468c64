use proptest::prelude::*;

use super::*;

#[test]
fn marks_the_words_that_differ() {
    let change = Change::new("args", Some("-t 1 -c 512"), Some("-t 1 -c 1024"));
    let marked: [String; 2] = change.marked().map(|side| {
        side.unwrap().into_iter().filter(|piece| piece.differs).map(|piece| piece.text).collect()
    });
    assert_eq!(marked, ["512", "1024"].map(String::from));
}

proptest! {
    #![proptest_config(crate::util::seeded(64))]

    #[test]
    fn a_difference_survives_cutting(lead in 0..2000usize, a in ".{0,40}", b in ".{0,40}") {
        let [old, new] = [&a, &b].map(|end| "é".repeat(lead) + end);
        let change = Change::new("x", Some(&old), Some(&new));
        prop_assert_eq!(change.before == change.after, a == b);
        let joined: [Option<String>; 2] = change
            .marked()
            .map(|side| side.map(|side| side.into_iter().map(|piece| piece.text).collect()));
        prop_assert_eq!(joined, [change.before, change.after]);
    }
}
