//! The variables that a replayed bundle may see.

use reprolab_core::util::keys::mentions_a_key;

/// Whether a bundle's installers and converters, which run on the host, may see this variable.
pub fn is_harmless_variable(name: &str, value: &str) -> bool {
    const NAMES: [&str; 21] = [
        "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", "TERM", "NO_COLOR",
        "CLICOLOR_FORCE", "COLUMNS", "LD_LIBRARY_PATH", "HF_ENDPOINT", "DBUS_SESSION_BUS_ADDRESS",
        "GIT_SSL_CAINFO", "CONDARC", "MAMBARC", "ONEAPI_DEVICE_SELECTOR", "CUDA_DEVICE_ORDER",
        "GPU_DEVICE_ORDINAL",
    ];
    const BEGINNINGS: [&str; 13] = [
        "LC_", "XDG_", "REPROLAB_", "DOCKER_", "PIP_", "PYENV_", "CONDA_", "MAMBA_", "SSL_CERT_",
        "SLURM_", "SBATCH_", "SALLOC_", "ZE_",
    ];
    let name = name.to_uppercase();
    let is_setting = NAMES.contains(&&*name)
        || BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || ["_PROXY", "_CA_BUNDLE", "_VISIBLE_DEVICES", "_VISIBLE_MODULES"]
            .iter()
            .any(|end| name.ends_with(end));
    let has_login = value.contains('@') && (value.contains("://") || name.ends_with("_PROXY"));
    is_setting && !mentions_a_key(&name) && (!has_login || name == "DOCKER_HOST")
}
