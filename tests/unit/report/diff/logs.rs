use super::*;

fn profile(lines: impl IntoIterator<Item = String>) -> Profile {
    let mut profile = Profile::default();
    (1..).zip(lines).for_each(|(number, line)| profile.add(number, &line));
    profile
}

#[test]
fn numbers_and_padding_do_not_make_a_kind() {
    let kind = |line| split(line).0;
    assert_eq!(kind("took   7.5 for -1 of req-a1b2 ..."), kind("took 120 for 3 of req-77 ....."));
    assert_eq!(kind("gap -1.5e-05"), kind("gap 2"));
    assert_ne!(kind("cache hit 1"), kind("cache miss 1"));
    assert_ne!(kind("loss 0.5"), kind("loss nan"));
}

#[test]
fn one_odd_number_stands_out_beside_a_counter() {
    let log = |first: u32, odd: u32| {
        let status = move |n| if n == odd { 500 } else { 200 };
        profile((first..first + 1000).map(|n| format!("request {n}: status {}", status(n))))
    };
    assert_eq!(changed(&log(1, 0), &log(5001, 0)), Vec::<[u64; 2]>::new());
    assert_eq!(changed(&log(1, 0), &log(5001, 5700)), [[1, 700]]);
}

#[test]
fn a_log_of_endless_kinds_is_held_in_part() {
    let letters = |n: usize| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect();
    let profile = profile((0..MAX_KINDS + 10).map(letters));
    assert!(profile.overflowed);
    assert_eq!(profile.kinds.len(), MAX_KINDS);
}
