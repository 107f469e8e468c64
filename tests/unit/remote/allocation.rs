use super::*;

#[test]
fn cpus_move_into_the_allocation_and_never_shrink() {
    for (wanted, given, expected) in
        [("0-1", "8-11", "8-9"), ("9", "8-11", "9"), ("0-3", "8-9", "0-3")]
    {
        let moved = among(&wanted.parse().unwrap(), &given.parse().unwrap());
        assert_eq!(moved.to_string(), expected);
    }
}
