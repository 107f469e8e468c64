//! The Python process that renders chat templates for a search.

use std::cell::RefCell;
use std::process::Command;

use anyhow::{Context, Result};
use reprolab_core::scenario::{Plan, Tools, library};
use reprolab_engine::build::{JobRunner, tools};
use reprolab_engine::runtime::Dialogue;
use reprolab_search::Renderer;

const JINJA: &str = "jinja2==3.1.6";

pub async fn start(jobs: &JobRunner, plan: &Plan) -> Result<Renderer> {
    let wanted = Tools { pip: vec![JINJA.into()], ..Tools::default() };
    let jinja = tools::obtain(jobs, plan, &wanted, None).await?;
    let mut command = Command::new("python3");
    command.arg(library::embedded()?.join("labs/models/tiny/turns.py"));
    let dialogue = Dialogue::start(command.env("PYTHONPATH", jinja.dir.join("pip")))
        .context("can't start python3 to render chat templates")?;
    // The entry of the cache stays locked for as long as the program runs.
    let running = RefCell::new((dialogue, jinja));
    Ok(Box::new(move |question| running.borrow_mut().0.ask(question)))
}
