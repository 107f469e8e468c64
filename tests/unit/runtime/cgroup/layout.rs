use super::*;

#[test]
fn a_hybrid_host_uses_v1_with_shared_and_partial_mounts() {
    let mounts = "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                  2 0 0:2 / /cg/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                  3 0 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n";
    let found = locate(mounts, "4:memory:/box/job\n2:cpu,cpuacct:/a\n0::/b\n").unwrap();
    assert_eq!(found.version, Version::V1);
    assert_eq!(found.dir("memory"), Some(Path::new("/cg/memory/job")));
    assert_eq!(found.dir("cpuacct"), Some(Path::new("/cg/cpu,cpuacct/a")));
    assert_eq!(found.dir("pids"), None);
}

#[test]
fn a_unified_host_has_one_folder() {
    let found =
        locate("1 0 0:1 / /cg rw - cgroup2 none rw,nsdelegate\n", "0::/user.slice/a:b.scope\n")
            .unwrap();
    assert_eq!(found.version, Version::V2);
    assert_eq!(found.dir("pids"), Some(Path::new("/cg/user.slice/a:b.scope")));
}
