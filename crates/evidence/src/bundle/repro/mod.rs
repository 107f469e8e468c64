//! repro.sh, and the repro/ folder that it runs from. They need sh and Python, and no reprolab.
//!
//! The script obtains the engine and the model in plain commands. Steps go through a small driver,
//! since a shell can't send at a first token, or hang up at a set time.

mod obtain;
mod python_regex;
mod rules;
mod shell;
mod steps;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexSet;

use super::variant::BundledVariant;
use reprolab_core::record::FILES_DIR;
use reprolab_core::scenario::Check;
use reprolab_core::util::files;
use shell::{comment, quote};

const DIR: &str = "repro";
const SUPPORT: [(&str, &str); 7] = [
    ("saved.py", include_str!("saved.py")),
    ("lib.sh", include_str!("lib.sh")),
    ("fetch.py", include_str!("fetch.py")),
    ("drive.py", include_str!("drive.py")),
    ("engine.py", include_str!("engine.py")),
    ("client.py", include_str!("client.py")),
    ("judge.py", include_str!("judge.py")),
];

const USAGE: &str = r#"# Usage: sh repro.sh [VARIANT]
# It fetches and builds the engine, sends the recorded requests with their timing, and says what failed.
# Exit status: 0 as recorded, 1 not as recorded, 2 bad usage, 3 the set-up failed, 4 it can't tell.
#
#   REPRO_WORK=DIR    keep downloads and builds here (default: work, beside this file)
#   REPRO_SOURCE=DIR  build this checkout in place of the recorded source; it is not modified
#   REPRO_PREFIX=DIR  use this engine as it is, with no build and no patches
#   REPRO_MODEL=PATH  use this model
#   REPRO_URL=URL     send to this server, and start none
#   REPRO_JOBS=N      compile this many files at once
set -eu
here=$(cd "$(dirname "$0")" && pwd)
. "$here/repro/lib.sh"
"#;

pub fn write(root: &Path, subjects: &[BundledVariant], chosen: usize) -> Result<()> {
    fs::create_dir(root.join(DIR))?;
    for (name, text) in SUPPORT {
        fs::write(root.join(DIR).join(name), text)?;
    }
    let mut script = "#!/bin/sh\n# Repeats the recorded run with ordinary tools. Its variants, \
        and how they ended:\n"
        .to_owned();
    for (index, subject) in subjects.iter().enumerate() {
        let default = if index == chosen { " (the default)" } else { "" };
        script += &comment(&format!(
            "  {}{default}: {}",
            subject.name(),
            super::Claim::of(subject.result)
        ));
    }
    script += &format!("#\n{USAGE}");

    let (mut cases, mut first) = (String::new(), 0);
    for (index, subject) in subjects.iter().enumerate() {
        if !std::ptr::eq(subjects[first].scenario, subject.scenario) {
            first = index;
        }
        let others = subject.plan.leaf_checks().flat_map(Check::other_variants);
        // The variants that its checks compare with must run first.
        let peers: IndexSet<usize> = others
            .filter_map(|name| {
                Some(first + subject.scenario.siblings.find(&subject.plan.cell, name)?)
            })
            .filter(|peer| *peer != index)
            .collect();
        let plan_file = format!("{DIR}/variant-{}.json", index + 1);
        files::write_json(&root.join(&plan_file), &steps::plan(root, subject, index, &peers)?)?;
        let own_files = subject.scenario.dir.strip_prefix(root)?.join(FILES_DIR);
        script += &format!("\n{}variant_{}() (\n", comment(&subject.name()), index + 1);
        script += &format!("    files=$here/{}\n", quote(&own_files.to_string_lossy()));
        script.extend(obtain::commands(subject)?.iter().map(|line| format!("    {line}\n")));
        script += &format!("    drive \"$here/{plan_file}\" \"$@\"\n)\n");

        let before: String =
            peers.iter().map(|peer| format!("variant_{} --reference; ", peer + 1)).collect();
        cases += &format!("    {}) {before}variant_{} ;;\n", quote(&subject.name()), index + 1);
    }
    let names: Vec<String> = subjects.iter().map(|subject| quote(&subject.name())).collect();
    script += &format!(
        "\n[ $# -gt 0 ] || set -- {}\ncase $1 in\n{cases}    *) usage {} ;;\nesac\n",
        names[chosen],
        names.join(" ")
    );
    fs::write(root.join("repro.sh"), script)?;
    Ok(fs::set_permissions(root.join("repro.sh"), fs::Permissions::from_mode(0o755))?)
}
