//! Diffs and fix folders, laid over a prebuilt image in real Docker.

use std::process::Command;

use super::host::entries;
use super::patches_only::{diff, results};
use crate::support::{Project, Ran, lacks_docker};

/// Changes the word in engine/word.py, and exits as a fix folder's script must.
const APPLY: &str = r#"import pathlib, sys
file = pathlib.Path(sys.argv[sys.argv.index("--root") + 1], "engine/word.py")
if file.read_text() == "WORD = 'fixed'\n":
    sys.exit(0)
if file.read_text() != "WORD = 'patched'\n":
    print("word.py is not as expected")
    sys.exit(2)
if "--check" in sys.argv:
    sys.exit(1)
file.write_text("WORD = 'fixed'\n")
"#;

const RESHAPE: &str = "diff --git a/engine/old.txt b/engine/old.txt
deleted file mode 100644
--- a/engine/old.txt
+++ /dev/null
@@ -1 +0,0 @@
-old
diff --git a/engine/bin/tool b/engine/bin/tool
new file mode 100755
--- /dev/null
+++ b/engine/bin/tool
@@ -0,0 +1,2 @@
+#!/bin/sh
+echo new tool
";

/// An image like a vendor's: a compiled package that its own user can't change.
struct Vendor {
    project: Project,
    tag: String,
}

fn docker(args: &[&str]) -> String {
    Ran::from(Command::new("docker").args(args).output().unwrap()).exits(0).stdout.trim().to_owned()
}

impl Vendor {
    fn new() -> Self {
        let (project, tag) = (Project::new(), format!("reprolab-test-{:x}", fastrand::u64(..)));
        let install = "mkdir -p /site/engine && cd /site/engine && echo old >old.txt \
                       && echo \"WORD = 'stock'\" >word.py && python3 -m compileall -q .";
        docker(&[
            "run", "--name", &tag, "--network", "none", "reprolab-base:bookworm", "sh", "-c",
            install,
        ]);
        let label = format!("LABEL {tag}=1");
        docker(&[
            "commit", "-c", "USER nobody", "-c", "ENV PYTHONPATH=/site", "-c", &label, &tag, &tag,
        ]);
        docker(&["rm", &tag]);
        project.write("word.patch", diff("engine/word.py", "WORD = 'stock'", "WORD = 'patched'"));
        project.write("reshape.patch", RESHAPE);
        project.write("fix/apply.py", APPLY);
        project.write("idle/apply.py", "import sys\nsys.exit('--check' in sys.argv)\n");
        Self { project, tag }
    }

    fn run(&self, patch_root: &str, rest: &str, flags: &[&str]) -> Ran {
        let lab = format!(r#"{{api: openai, serve: ["false"], patch_root: [echo, {patch_root}]}}"#);
        self.project
            .run_with(&format!("lab: {lab}\nsource: {{image: {}}}\n{rest}", self.tag), flags)
    }

    /// The vendor's, and those that were made from it, the newest first.
    fn images(&self) -> Vec<String> {
        let listed = docker(&["images", "-q", "--filter", &format!("label={}", self.tag)]);
        listed.lines().map(str::to_owned).collect()
    }
}

impl Drop for Vendor {
    fn drop(&mut self) {
        let made = self.images();
        // A second pass gets an image that was listed before its child.
        for _ in 0..2 {
            Command::new("docker").arg("rmi").args(&made).output().ok();
        }
    }
}

#[test]
fn diffs_and_fixes_are_laid_over_the_image_in_order() {
    if lacks_docker() {
        return;
    }
    let vendor = Vendor::new();
    let scenario = r#"
variants:
  fixed: {patches: [word.patch, reshape.patch, fix], vars: {sees: "nobody fixed new tool"}}
  stock: {vars: {sees: "nobody stock old"}}
steps:
  - name: look
    exec: [sh, -c, "echo $(id -un; python3 -c 'import engine.word as w; print(w.WORD)'; cat /site/engine/old.txt; /site/engine/bin/tool)"]
checks:
  as-patched: {exec: look, matches: '^{{ sees }}\s*$'}
"#;
    let images = |ran: &Ran| -> Vec<_> {
        let built = entries(&vendor.project, ran, "built");
        built.iter().map(|built| built["image"].as_str().unwrap().to_owned()).collect()
    };
    let ran = vendor.run("/site", scenario, &[]);
    ran.verdicts(&["clean", "clean"]).says("patching the image");
    let first = images(&ran);
    assert_ne!(first[0], first[1]);

    let again = vendor.run("/site", scenario, &["--variant", "fixed"]);
    assert!(first.contains(&images(again.exits(0))[0]));
    assert!(!again.stderr.contains("patching the image"), "{again}");

    // An edit to a fix must never meet the image of its earlier self.
    vendor.project.write("fix/apply.py", APPLY.replace("fixed", "other"));
    vendor
        .run("/site", scenario, &["--variant", "fixed"])
        .fails(&["as-patched"])
        .says("nobody other");
}

#[test]
fn repro_sh_lays_them_over_the_image_alike() {
    if lacks_docker() {
        return;
    }
    let vendor = Vendor::new();
    let scenario = r#"
variants: {v: {patches: [word.patch, reshape.patch, fix], expect: {fails: {silent: "fixed new tool"}}}}
steps:
  - name: look
    exec: [sh, -c, "echo $(python3 -c 'import engine.word as w; print(w.WORD)'; cat /site/engine/old.txt; /site/engine/bin/tool)"]
checks:
  silent: {exec: look, equals: ""}
"#;
    vendor.run("/site", scenario, &[]).verdicts(&["reproduced"]);
    vendor.project.reprolab(&["bundle", "latest", "-o", "b.zip"]).exits(0);
    vendor.project.repro_sh(&[], &[]).exits(0).says("SYMPTOM SHOWN");
}

#[test]
fn what_does_not_apply_is_an_error_and_leaves_no_image() {
    if lacks_docker() {
        return;
    }
    let vendor = Vendor::new();
    let scenario = r#"
variants:
  drifted: {patches: [fix]}
  twice: {patches: [word.patch, word.patch]}
  idle: {patches: [idle]}
steps: [{exec: ["true"]}]
"#;
    let ran = vendor.run("/site", scenario, &[]);
    ran.exits(3).verdicts(&["error", "error", "error"]);
    ran.says("the fix fix found that the source has drifted").says("word.py is not as expected");
    ran.says("word.patch does not apply: hunk 1 (@@ -1 +1 @@) of engine/word.py");
    ran.says("the fix idle is not in place after it was applied");
    vendor.run("/nowhere", "patches: [fix]\n", &[]).exits(3).says("no folder of the image");

    let stacks = "variants: {good: {patches: [word.patch, fix]}, drifted: {patches: [fix]}}\n";
    let tried = vendor.run("/site", stacks, &["--patches-only"]);
    assert_eq!(results(tried.exits(3)), ["applies", "error"]);

    assert_eq!(vendor.images().len(), 1);
    assert_eq!(docker(&["ps", "-aq", "--filter", &format!("ancestor={}", vendor.tag)]), "");
}
