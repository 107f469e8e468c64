//! What the tests' own clusters and container engines are made of.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::Ran;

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

/// Writes the base image's files as a tar, without the compiler, which is most of it.
pub fn export_base_image(file: &Path) {
    let unused =
        ["usr/lib/gcc", "usr/include", "usr/lib/debug", "usr/share/[dlm]*", "*.a", "var/lib"];
    let mut docker = Command::new("docker");
    docker.args("run --rm --network=none --log-driver=none reprolab-base:bookworm".split(' '));
    docker.args(["tar", "-cf", "-", "--one-file-system"]);
    docker.args(unused.map(|it| format!("--exclude={it}"))).args(["-C", "/", "."]);
    Ran::from(docker.stdout(std::fs::File::create(file).unwrap()).output().unwrap()).exits(0);
}

pub fn unshare(what: libc::c_int) -> std::io::Result<()> {
    // SAFETY: it takes no pointer, and changes only the calling thread.
    Ok(nix::errno::Errno::result(unsafe { libc::unshare(what) }).map(drop)?)
}
