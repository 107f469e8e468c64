//! Imports go one way, as docs/architecture.md says.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::support::repository;

const ORDER: &str = "util error stats progress dialect scenario record runtime stacks build engine workload \
    judge trace explore report bundle import doctor local remote run cause hunt compare cli fuzzing";
const ENGINE_FREE: [&str; 3] = ["judge", "report", "bundle"];
const ENGINE: [&str; 6] = ["trace", "runtime", "stacks", "build", "engine", "workload"];

/// The Rust files of every module, by their paths below src.
fn sources() -> BTreeMap<String, String> {
    let root = repository("src");
    let files = walkdir::WalkDir::new(&root).into_iter().flatten();
    let read = |file: walkdir::DirEntry| {
        let name = file.path().strip_prefix(&root).ok()?.to_str()?.strip_suffix(".rs")?;
        Some((name.to_owned(), std::fs::read_to_string(file.path()).unwrap()))
    };
    files.filter_map(read).filter(|(name, _)| name != "lib" && name != "main").collect()
}

/// The names that follow `root::`, as in `root::a::b` and in `root::{a, b::c}`.
fn named_under(root: &str, text: &str) -> BTreeSet<String> {
    let paths = Regex::new(&format!(r"(?:^|[^:\w]){root}::(?:(\w+)|\{{([^;]*)\}};)")).unwrap();
    let nested = Regex::new(r"\{[^{}]*\}").unwrap();
    let mut names = BTreeSet::new();
    for found in paths.captures_iter(text) {
        let list = nested.replace_all(found.get(1).or(found.get(2)).unwrap().as_str(), "");
        names.extend(list.split(',').map(|item| item.split(':').next().unwrap().trim().to_owned()));
    }
    names.remove("");
    names
}

#[test]
fn every_form_of_import_is_seen() {
    let text = "use crate::{a, b::{c, d}};\nuse crate::e::f;\nlet x = crate::g();";
    assert_eq!(Vec::from_iter(named_under("crate", text)), ["a", "b", "e", "g"]);
}

#[test]
fn each_stage_imports_only_from_earlier_ones_and_only_the_cli_prints() {
    let print = Regex::new(r"\be?print(ln)?!").unwrap();
    let rank = |module: &str| {
        let place = ORDER.split_whitespace().position(|known| known == module);
        place.unwrap_or_else(|| panic!("{module} has no place in the order"))
    };
    for (name, text) in sources() {
        let module = name.split('/').next().unwrap();
        for used in named_under("crate", &text) {
            let needs_engine = ENGINE.contains(&&*used);
            assert!(
                rank(&used) <= rank(module) && !(ENGINE_FREE.contains(&module) && needs_engine),
                "{name} imports {used}"
            );
        }
        assert!(module == "cli" || !print.is_match(&text), "{name} prints");
    }
}

/// Files that only add methods to one type share it through their parent, and don't count.
#[test]
fn the_files_of_a_module_import_each_other_without_a_cycle() {
    let sources = sources();
    let mut imports: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for (name, text) in &sources {
        let name = name.strip_suffix("/mod").unwrap_or(name);
        let Some((parent, _)) = name.rsplit_once('/') else { continue };
        let siblings = named_under("super", text).into_iter().map(|it| format!("{parent}/{it}"));
        imports.insert(name, siblings.collect());
    }
    // A file that imports none of the files that are left is in no cycle.
    loop {
        let is_free = |used: &BTreeSet<String>| used.iter().all(|it| !imports.contains_key(&**it));
        let Some(free) = imports.iter().find(|(_, used)| is_free(used)).map(|(name, _)| *name)
        else {
            break;
        };
        imports.remove(free);
    }
    assert_eq!(Vec::from_iter(imports.into_keys()), [""; 0]);
}
