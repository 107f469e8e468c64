use proptest::prelude::*;

use super::*;

/// A record stores the printed form, so that must mean the same.
fn reads_back<T: FromStr<Err = String> + fmt::Display + fmt::Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse(), Ok(value), "{text}"),
        Err(message) => assert!(message.contains("; "), "no hint in {message}"),
    }
}

proptest! {
    #![proptest_config(crate::util::seeded(5000))]

    #[test]
    fn any_text_is_refused_or_reads_back(
        text in "( ?([0-9]{1,4}|[0-9]{15,22}|18446744073709551615)(\\.[0-9]{0,12})? ?(|[kKmMgGtT]i?B?|b|[nuµm]?s|h|d|w|y|%|/s|/min|-|,)){1,3}|.{0,6}",
    ) {
        reads_back::<Size>(&text);
        reads_back::<Time>(&text);
        reads_back::<Percent>(&text);
        reads_back::<Cpus>(&text);
        reads_back::<Rate>(&text);
    }

    #[test]
    fn every_spelling_of_a_unit_means_the_same(count in 0..100_000u64, giga in " ?[gG](|[bB]|i|iB|ib)", milli in " ?(ms|msec|millis)") {
        prop_assert_eq!(format!("{count}{giga}").parse(), Ok(Size(count << 30)));
        prop_assert_eq!(format!("{count}{milli}").parse(), Ok(Time(Duration::from_millis(count))));
    }
}
