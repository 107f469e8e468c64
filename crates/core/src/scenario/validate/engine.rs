//! Rules for the lab, the source, the patches and the model.

use std::path::Path;

use super::{Checked, Written, exactly_one, only_with, require, require_commands, require_env};
use crate::scenario::yaml::Node;
use crate::scenario::{Model, Plan, Tools, syntax, template};
use crate::util::files::stays_inside;

pub fn validate(plan: &Plan, written: &Written) -> Checked {
    let lab = &plan.lab;
    require_commands([&lab.serve], written.lab.near("serve"))?;
    require(
        lab.ready_path().starts_with('/'),
        written.lab.near("ready"),
        "`ready` must start with `/`",
        "write it like /v1/models",
    )?;
    require_commands([&plan.serve_command()], written.root.near("args"))?;
    require_commands(lab.build.iter().flat_map(|build| &build.run), written.lab.near("build"))?;
    require_commands(&lab.after_start, written.lab.near("after_start"))?;
    require_commands(&plan.setup, written.root.near("setup"))?;
    require_env(&plan.env, &written.root)?;
    tools(&lab.tools, written.lab.near("tools"))?;
    tools(&plan.tools, written.root.near("tools"))?;
    if let Some((found, node)) = plan.model.as_ref().zip(written.model.as_ref()) {
        model(found, node)?;
    }
    plan.models.values().zip(&written.models).try_for_each(|(found, node)| model(found, node))?;
    for (name, service) in &plan.services {
        let node = written.root.near("services").near(name);
        require_commands([&service.run], node.near("run"))?;
        require_env(&service.env, node)?;
    }
    for name in plan.files.keys() {
        let node = written.root.near("files").near(name);
        require(
            stays_inside(Path::new(name)) && !name.is_empty(),
            node,
            "the file leaves {{ state }}",
            "use a plain name",
        )?;
    }
    patches(plan, written)?;

    let serve = plan.serves().then(|| plan.start_commands());
    let used = template::names_in(&(
        serve, &plan.env, &plan.setup, &plan.steps, &plan.files, &plan.services,
    ));
    let prebuilt = plan.is_prebuilt();
    let available = [
        (
            "model",
            plan.model.is_some(),
            "add `model:` to the scenario; `model: none` starts a server without one",
        ),
        ("prefix", plan.source.is_some(), "add `source:` to the scenario or its lab"),
        (
            "tools",
            lab.tools.as_ref().is_some_and(|tools| !prebuilt || tools.inputs.is_empty()),
            "the lab needs `tools:`, and a source to build if they have `inputs`",
        ),
        ("probe_tools", plan.tools.is_some(), "add `tools:` to the scenario"),
    ];
    for (name, has_value, hint) in available {
        require(
            has_value || !used.contains(name),
            &written.root,
            &format!("`{{{{ {name} }}}}` is used, and has no value"),
            hint,
        )?;
    }
    Ok(())
}

fn tools(tools: &Option<Tools>, node: &Node) -> Checked {
    let Some(tools) = tools else { return Ok(()) };
    let inside = tools.inputs.iter().all(|input| stays_inside(Path::new(input)));
    require(
        inside,
        node.near("inputs"),
        "an input leaves the source tree",
        "name it relative to the tree's root",
    )?;
    require_commands(&tools.run, node.near("run"))
}

pub fn source(source: &syntax::Source, node: &Node, complete: bool) -> Checked {
    let kind = exactly_one(node, "the source", &["git", "path", "url", "pypi", "conda", "image"])?;
    let trees: &[&str] = &["git", "path", "url", "pypi"];
    only_with(
        node,
        kind,
        &[("rev", &["git"]), ("pr", &["git"]), ("sha256", &["url", "pypi"]), ("subdir", trees)],
    )?;
    let here = node.near(kind);
    let text = here.spelling().unwrap_or_default();
    let dashed = [text, source.rev.as_deref().unwrap_or("HEAD")]
        .iter()
        .any(|word| word.is_empty() || word.starts_with('-'));
    require(!dashed, here, "a source can't be empty or start with `-`", "check its spelling")?;
    match kind {
        "git" => require(
            source.rev.is_none() || source.pr.is_none(),
            here,
            "`rev` and `pr` both name a commit",
            "keep one",
        ),
        "url" => require(
            source.sha256.is_some(),
            here,
            "a `url` source needs `sha256`",
            "`sha256sum FILE` prints it",
        ),
        "pypi" => require(
            text.contains("=="),
            here,
            "a `pypi` source needs an exact version",
            "write name==version",
        ),
        "conda" => require(
            text.contains('='),
            here,
            "a `conda` source needs a version",
            "write it like llama.cpp=9222",
        ),
        "path" if complete => {
            let path = source.path.as_deref().unwrap_or(Path::new(""));
            require(
                path.is_dir(),
                here,
                &format!("there is no folder {}", path.display()),
                "paths are relative to this file",
            )
        }
        _ => Ok(()),
    }?;
    let inside = source.subdir.as_ref().is_none_or(|subdir| stays_inside(Path::new(subdir)));
    require(inside, node.near("subdir"), "`subdir` leaves the source", "name a folder inside it")?;
    checksum(&source.sha256, node.near("sha256"))
}

fn checksum(sum: &Option<String>, node: &Node) -> Checked {
    let valid = sum
        .as_ref()
        .is_none_or(|sum| sum.len() == 64 && sum.chars().all(|c| c.is_ascii_hexdigit()));
    require(
        valid,
        node,
        "this is not a SHA-256 sum",
        "it has 64 hex digits; `sha256sum FILE` prints it",
    )
}

fn model(model: &Model, node: &Node) -> Checked {
    let has_origin = model.hf.is_some() || model.url.is_some() || model.path.is_some();
    if has_origin || model.convert.is_none() {
        let kind = exactly_one(node, "the model", &["hf", "url", "path"])?;
        only_with(
            node,
            kind,
            &[("rev", &["hf"]), ("file", &["hf"]), ("files", &["hf"]), ("quant", &["hf"])],
        )?;
    }
    require(
        [model.file.is_some(), !model.files.is_empty(), model.quant.is_some()]
            .iter()
            .filter(|it| **it)
            .count()
            < 2,
        node,
        "a model has `file`, `files` or `quant`",
        "keep one",
    )?;
    let outputs = model.convert.iter().map(|convert| &convert.output);
    for name in model.files.keys().chain(&model.file).chain(outputs) {
        require(
            stays_inside(Path::new(name)),
            node,
            &format!("`{name}` leaves the model's folder"),
            "use a plain name",
        )?;
    }
    model.files.iter().try_for_each(|(name, sum)| checksum(sum, node.near("files").near(name)))?;
    if let Some(convert) = &model.convert {
        require_commands(&convert.run, node.near("convert"))?;
        tools(&convert.tools, node.near("convert").near("tools"))?;
    }
    checksum(&model.sha256, node.near("sha256"))
}

fn patches(plan: &Plan, written: &Written) -> Checked {
    let nodes = [&written.root, &written.variant]
        .into_iter()
        .filter_map(|node| node.get("patches"))
        .flat_map(Node::items);
    for (patch, node) in plan.patches.iter().zip(nodes) {
        require(plan.source.is_some(), node, "there is no source to patch", "add `source:`")?;
        require(
            plan.conda_spec().is_none(),
            node,
            "a prebuilt conda package can't be patched",
            "use a git, path, url or pypi source",
        )?;
        require(
            plan.engine_image().is_none() || plan.lab.patch_root.is_some(),
            node,
            "the lab doesn't say where patches go in an image",
            "add `patch_root` to the lab",
        )?;
        require(
            patch.is_file() || patch.join("apply.py").is_file() || !plan.unset.is_empty(),
            node,
            &format!("there is no patch at {}", patch.display()),
            "a patch is a diff, or a folder with an apply.py; its path is relative to this file",
        )?;
    }
    Ok(())
}
