//! Programs that the tests need, and that Debian doesn't have.

use std::path::PathBuf;
use std::process::Command;

use crate::support::Ran;

pub const BASE_IMAGE: &str = "reprolab-base:bookworm";

pub fn user_cache() -> PathBuf {
    let home = || PathBuf::from(std::env::var_os("HOME").unwrap()).join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from)
}

/// Installs packages from conda-forge, once, and returns the folder of their programs.
pub fn conda_programs(name: &str, packages: &[&str]) -> PathBuf {
    let prefix = user_cache().join("reprolab-tests").join(name);
    std::fs::create_dir_all(prefix.parent().unwrap()).unwrap();
    let lock = std::fs::File::create(prefix.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !prefix.join("installed").exists() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args("create --yes --quiet --override-channels -c conda-forge -p".split(' '));
        let output = micromamba.arg(&prefix).args(packages).output();
        Ran::from(output.expect("this test needs micromamba")).exits(0);
        std::fs::write(prefix.join("installed"), "").unwrap();
    }
    prefix.join("bin")
}
