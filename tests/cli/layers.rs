//! Imports go one way, as docs/architecture.md says.

use regex::Regex;

use crate::support::repository;

const ORDER: [&str; 17] = [
    "util", "progress", "scenario", "record", "dialect", "build", "runtime", "workload", "judge",
    "report", "bundle", "import", "doctor", "run", "remote", "cause", "cli",
];
const ENGINE_FREE: [&str; 3] = ["judge", "report", "bundle"];

#[test]
fn each_stage_imports_only_from_earlier_ones_and_only_the_cli_prints() {
    let (import, print) =
        (Regex::new(r"crate::(\w+)").unwrap(), Regex::new(r"\be?print(ln)?!").unwrap());
    let rank = |module: &str| {
        ORDER
            .iter()
            .position(|known| *known == module)
            .unwrap_or_else(|| panic!("{module} has no place in the order"))
    };
    let root = repository("src");
    for file in walkdir::WalkDir::new(&root)
        .min_depth(2)
        .into_iter()
        .flatten()
        .filter(|file| file.file_type().is_file())
    {
        let name = file.path().strip_prefix(&root).unwrap().to_str().unwrap();
        let (module, text) =
            (name.split('/').next().unwrap(), std::fs::read_to_string(file.path()).unwrap());
        for used in import.captures_iter(&text).map(|found| found.extract::<1>().1[0]) {
            let needs_engine = ["build", "runtime", "workload"].contains(&used);
            assert!(
                rank(used) <= rank(module) && !(ENGINE_FREE.contains(&module) && needs_engine),
                "{name} imports {used}"
            );
        }
        let shipped = text.split("#[cfg(test)]").next().unwrap();
        assert!(
            module == "cli" || name.contains("tests") || !print.is_match(shipped),
            "{name} prints"
        );
    }
}
