//! Stacks of patches as folders, globs and commit ranges, and how each patch fits.

use serde_json::Value;

use crate::support::{Project, Ran, succeeds};

/// A repository whose branch `ours` has four commits on `base`. Upstream, `main`, has since taken
/// the second, changed a line near the third, and rewritten the line of the fourth.
fn with_fork() -> Project {
    let project = Project::new();
    let script = r#"cd "$0"; git init -q -b main repo; cd repo
git config user.name t; git config user.email t@example.org
for name in a b c d; do seq 20 >$name; done; git add .; git commit -qm base; git tag base
git checkout -qb ours
for name in a b c d; do sed -i s/^10$/ten/ $name; git commit -qam "Change $name"; done
git format-patch -q --cover-letter -o ../stack base
git checkout -q main
sed -i s/^10$/ten/ b; sed -i s/^8$/eight/ c; sed -i s/^10$/X/ d; git commit -qam upstream"#;
    assert!(succeeds("sh", &["-ec", script, project.path("").to_str().unwrap()]));
    project
}

fn scenario(rev: &str, patches: &str) -> String {
    format!(
        "lab: scripted\nsource: git:repo#{rev}\npatches: [{patches}]
steps: [{{name: look, exec: [sh, -c, 'cat $0/[abcd] | grep -c ten', '{{{{ prefix }}}}']}}]
checks: {{all: {{exec: look, equals: 4}}}}"
    )
}

fn results(ran: &Ran) -> Vec<String> {
    let result = |each: &Value| each["result"].as_str().unwrap().to_owned();
    ran.result(0)["each"].as_array().unwrap().iter().map(result).collect()
}

#[test]
fn a_folder_a_glob_and_a_range_are_the_same_stack() {
    let project = with_fork();
    for stack in ["stack", "'stack/000[1-4]*.patch'", "'repo#base..ours'"] {
        let ran = project.run_with(&scenario("base", stack), &["--runtime", "process"]);
        ran.verdicts(&["clean"]);
        assert_eq!(project.journal("built")[0]["patches"].as_array().unwrap().len(), 4);
    }
    project.write("stack/series", "# ours\r\n0003-Change-c.patch -p1\r\n0001-Change-a.patch\r\n");
    let ran = project.run_with(&scenario("base", "stack"), &["--patches-only"]);
    assert_eq!(
        ran.result(0)["patches"],
        serde_json::json!(["0003-Change-c.patch", "0001-Change-a.patch"])
    );
    for (stack, cause) in
        [("labs", "names 0 patches"), ("'repo#base..none'", "can't read repo#base..none")]
    {
        project.run_with(&scenario("base", stack), &[]).exits(2).says(cause).says("s.yaml:3");
    }
}

#[test]
fn every_patch_is_reported_and_a_merge_is_only_offered() {
    let project = with_fork();
    let ran = project.run_with(&scenario("main", "'repo#base..ours'"), &["--patches-only"]);
    assert_eq!(results(ran.exits(3)), ["applies", "already-upstream", "three-way", "conflicts"]);
    ran.says("hunk 1 (@@ -7,7 +7,7 @@) of d");
    let offered = ran.result(0)["each"][2]["offered"].as_str().unwrap().to_owned();
    project.run_with(&scenario("main", &offered), &["--patches-only"]).exits(0);
    project.run_with(&scenario("main", "stack/0003-Change-c.patch"), &[]).verdicts(&["error"]);

    let compare =
        ["compare", "git:repo#base", "git:repo#main", "--lab", "scripted", "--patches-only"];
    let ran = project.reprolab(&[&compare[..], &["--patch", "stack"]].concat());
    ran.exits(3).says("already upstream").says("applies by a three-way merge; read and take");
}

#[test]
fn without_history_a_patch_may_still_fit_with_less_context() {
    let project = with_fork();
    std::fs::remove_dir_all(project.path("repo/.git")).unwrap();
    let ran = project
        .run_with(&scenario("", "stack").replace("git:repo#", "path:repo"), &["--patches-only"]);
    assert_eq!(results(&ran), ["applies", "already-upstream", "less-context", "conflicts"]);
}
