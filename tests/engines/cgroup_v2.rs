//! cgroup_v2
