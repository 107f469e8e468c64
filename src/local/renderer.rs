//! The Python process that renders chat templates for a search.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use reprolab_core::scenario::{Plan, Tools, library};
use reprolab_engine::build::{JobRunner, cache, tools};
use reprolab_search::Renderer;

const JINJA: &str = "jinja2==3.1.6";

/// It also ends by itself when its input does, so a kill of this process leaves none behind.
struct Running {
    child: Child,
    answers: BufReader<ChildStdout>,
    _jinja: cache::Entry,
}

impl Running {
    fn ask(&mut self, question: &str) -> std::io::Result<String> {
        self.child.stdin.iter_mut().try_for_each(|it| writeln!(it, "{question}"))?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer).map(|_| answer)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.stdin.take();
        self.child.wait().ok();
    }
}

pub async fn start(jobs: &JobRunner, plan: &Plan) -> Result<Renderer> {
    let wanted = Tools { pip: vec![JINJA.into()], ..Tools::default() };
    let jinja = tools::obtain(jobs, plan, &wanted, None).await?;
    let mut child = Command::new("python3")
        .arg("-B")
        .arg(library::embedded()?.join("labs/models/tiny-chat/turns.py"))
        .env("PYTHONPATH", jinja.dir.join("pip"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("can't start python3 to render chat templates")?;
    let answers = BufReader::new(child.stdout.take().context("its output is piped")?);
    let running = RefCell::new(Running { child, answers, _jinja: jinja });
    Ok(Box::new(move |question| running.borrow_mut().ask(question)))
}
