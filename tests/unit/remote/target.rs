use super::*;

#[test]
fn addresses_keep_their_parts() {
    for (text, host, partition) in [
        ("local", None, None),
        ("ssh://lab_1/", Some("lab_1"), None),
        ("ssh://me@corp@lab:2222", Some("me@corp@lab:2222"), None),
        ("ssh://[::1]:22", Some("[::1]:22"), None),
        ("slurm://a,b", None, Some("a,b")),
        ("slurm://me@login/gaudi", Some("me@login"), Some("gaudi")),
    ] {
        let address: Address = text.parse().unwrap();
        assert_eq!(address.host.map(|host| host.to_string()).as_deref(), host);
        assert_eq!(address.partition.as_deref(), partition);
    }
}

#[test]
fn what_is_no_address_is_refused() {
    let hosts = ["", "-v", "a b", "a;b", "a/b", "a:0", "a:x", "me:word@a", "@a", "[::1"];
    let others = ["lab", "http://lab", "slurm://", "slurm:///a", "slurm://a/b/c"];
    let hosts = hosts.map(|host| format!("ssh://{host}"));
    for text in hosts.iter().map(String::as_str).chain(others) {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}

#[test]
fn a_context_may_hold_slashes_and_a_namespace_is_needed() {
    let address: Address = "k8s://arn:aws:eks:eu:1:cluster/prod/tests".parse().unwrap();
    let Namespace { context, name } = address.namespace.unwrap();
    assert_eq!((&*context, &*name), ("arn:aws:eks:eu:1:cluster/prod", "tests"));
    for text in ["k8s://", "k8s://prod", "k8s://prod/", "k8s:///tests", "k8s://prod/Tests"] {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}
