//! The variables that a replayed bundle may see.

/// Whether a bundle's installers and converters, which run on the host, may see this variable.
pub fn is_harmless_variable(name: &str, value: &str) -> bool {
    const NAMES: [&str; 19] = [
        "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", "TERM", "NO_COLOR",
        "CLICOLOR_FORCE", "COLUMNS", "LD_LIBRARY_PATH", "HF_ENDPOINT", "DBUS_SESSION_BUS_ADDRESS",
        "GIT_SSL_CAINFO", "CONDARC", "MAMBARC", "HABANA_VISIBLE_DEVICES",
    ];
    const BEGINNINGS: [&str; 12] = [
        "LC_", "XDG_", "REPROLAB_", "DOCKER_", "PIP_", "PYENV_", "CONDA_", "MAMBA_", "SSL_CERT_",
        "SLURM_", "SBATCH_", "SALLOC_",
    ];
    let name = name.to_uppercase();
    let is_setting = NAMES.contains(&&*name)
        || BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || ["_PROXY", "_CA_BUNDLE"].iter().any(|end| name.ends_with(end));
    let names_a_key =
        ["TOKEN", "SECRET", "PASS", "KEY", "AUTH", "JWT"].iter().any(|word| name.contains(word));
    let has_login = value.contains('@') && (value.contains("://") || name.ends_with("_PROXY"));
    is_setting && !names_a_key && (!has_login || name == "DOCKER_HOST")
}
