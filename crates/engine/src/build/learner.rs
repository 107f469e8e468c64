//! A lab's `learner`: the program that asks an engine what the models of its architectures hold.

use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use reprolab_core::error::LabError;
use reprolab_core::scenario::model::Recipe;
use reprolab_core::scenario::{Argv, Env, Plan, Values, template};
use serde_json::{Value, json};

use super::engine::Engine;
use crate::runtime::Dialogue;

/// It runs on the host, and starts when it is first asked.
pub struct Learner {
    command: Argv,
    env: Env,
    running: Arc<Mutex<Option<Dialogue>>>,
}

impl Learner {
    /// None if the lab has none, or if the engine is an image, whose files the host can't see.
    pub fn new(plan: &Plan, engine: &Engine) -> Option<Self> {
        let mut values = Values::default().with("prefix", &engine.prefix.as_ref()?.dir);
        engine.tools.iter().for_each(|tools| values.set("tools", &tools.dir));
        let mut env = values.fill_all(&plan.env).ok()?;
        env.retain(|_, value| template::names_in(value).is_empty());
        let command = values.fill_all(&plan.lab.learner).ok().filter(|it| !it.is_empty())?;
        Some(Self { command, env, running: Arc::default() })
    }

    /// An answer with the key `refused` says why there is no other.
    pub async fn ask(&self, question: &Recipe) -> Result<Value> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(&self.env);
        let (running, question) = (self.running.clone(), json!(question).to_string());
        let ask = move || {
            let mut running = running.lock().unwrap_or_else(|it| it.into_inner());
            let mut dialogue = running.take().map_or_else(|| Dialogue::start(&mut command), Ok)?;
            let answer = serde_json::from_str(&dialogue.ask(&question).unwrap_or_default()).ok();
            *running = answer.is_some().then_some(dialogue);
            std::io::Result::Ok(answer.unwrap_or(json!({"refused": "the lab's learner has ended"})))
        };
        tokio::task::spawn_blocking(ask).await?.context("can't start the lab's `learner`")
    }

    pub async fn complete(&self, recipe: &Recipe) -> Result<Recipe> {
        let mut answer = self.ask(recipe).await?;
        let Value::Object(whole) = answer["recipe"].take() else {
            let why = answer["refused"].as_str().unwrap_or("the recipe is empty");
            bail!(LabError::new(
                format!("no model can be made from this recipe: {why}"),
                "check its `architecture` and its `keys`"
            ));
        };
        Ok(whole)
    }
}
