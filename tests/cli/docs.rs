//! The examples in the README and the docs are valid, and their links lead somewhere.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{Project, repository};

fn pages() -> Vec<(PathBuf, String)> {
    let below = ["docs", "scenarios"]
        .into_iter()
        .flat_map(|folder| walkdir::WalkDir::new(repository(folder)))
        .flatten();
    let files = below.map(walkdir::DirEntry::into_path).chain([repository("README.md").into()]);
    let pages = files.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    pages.map(|file| (file.clone(), std::fs::read_to_string(file).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let block = Regex::new(&format!("(?ms)^```(?:{language})\n(.*?)^```")).unwrap();
    let of_page = |(file, text): &(PathBuf, String)| {
        block
            .captures_iter(text)
            .map(|found| (file.clone(), found[1].to_owned()))
            .collect::<Vec<_>>()
    };
    pages().iter().flat_map(of_page).collect()
}

#[test]
fn yaml_examples_are_valid() {
    let (project, examples) = (Project::new(), blocks("yaml"));
    let missing = Regex::new(r"there is no (patch at|file|folder) (.*)").unwrap();
    assert!(examples.len() > 5);
    for (page, example) in examples {
        let heading = example.lines().next().unwrap().strip_prefix("# ").unwrap_or_default();
        // A lab or a model names its file in its first line. A fragment, or a file for another
        // program, starts with `# …`, and need only be YAML.
        let scenario = match heading.strip_prefix("labs/") {
            Some(name) if name.starts_with("models/") => format!("lab: scripted\nmodel: {heading}"),
            Some(_) => format!("lab: {heading}\nmodel: smollm2-135m-q8"),
            None => example.clone(),
        };
        if heading.starts_with("labs/") {
            project.write(heading, &example);
        }
        project.write("work/scenario.yaml", scenario.replace(": labs/", ": ../labs/"));
        let ran = loop {
            let ran = project.reprolab(&["check", "work"]);
            let Some(found) = missing
                .captures(&ran.stderr)
                .filter(|found| Path::new(&found[2]).starts_with(project.path("")))
            else {
                break ran;
            };
            project.write(
                &if &found[1] == "folder" {
                    format!("{}/file", &found[2])
                } else {
                    found[2].to_owned()
                },
                "",
            );
        };
        let is_fine = if heading.starts_with('…') {
            !ran.stderr.contains("invalid YAML")
        } else {
            ran.code == Some(0)
        };
        assert!(is_fine, "{}\n{example}\n{ran}", page.display());
    }
}

#[test]
fn commands_have_the_flags_that_the_examples_use() {
    let (project, mut seen) = (Project::new(), 0);
    for (page, block) in blocks("sh|console|bash") {
        for line in block.replace("\\\n", " ").lines().map(|line| line.trim_start_matches("$ ")) {
            let Some(words) = ["reprolab ", "cargo run -- "]
                .iter()
                .find_map(|start| shlex::split(line.strip_prefix(start)?))
            else {
                continue;
            };
            let is_shell = |word: &&str| word.starts_with(['>', '<', '|', '&']) || *word == "--";
            let args: Vec<&str> = words
                .iter()
                .map(String::as_str)
                .take_while(|word| !is_shell(word))
                .chain(["--help"])
                .collect();
            let ran = project.reprolab(&args);
            assert_eq!(ran.code, Some(0), "{}: {line}\n{ran}", page.display());
            seen += 1;
        }
    }
    assert!(seen > 10);
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(|line| anchor(line.trim_start_matches('#'))).collect()
}

#[test]
fn links_lead_to_files_and_headings() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let place = format!("{}: {}", page.display(), &found[0]);
            assert!(target.exists(), "{place}");
            if let Some(anchor) = found.get(2) {
                let known = anchors(&std::fs::read_to_string(target).unwrap());
                assert!(known.iter().any(|it| it == anchor.as_str()), "{place}");
            }
        }
    }
}

#[test]
fn every_shipped_scenario_is_valid_and_embedded() {
    let project = Project::new();
    project.reprolab(&["check", &repository("scenarios")]).exits(0);
    project
        .reprolab(&["check", "patched-mixed-load", "workloads"])
        .exits(0)
        .says("drop-grammar.patch");
    project
        .reprolab(&["list"])
        .exits(0)
        .says("schema-pattern")
        .says("llama-cpp-cpu")
        .says("smollm2-135m-q8");
}
