//! What a step's templates stand for: values from earlier replies, and attached files.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use reprolab_core::record::Observation;
use reprolab_core::scenario::template::{attachment, lone_name, names_in};
use reprolab_core::scenario::{Plan, Request, Values};
use reprolab_core::util::json::select;
use serde::Serialize;
use serde_json::Value;

/// By name: the value, or None while no reply has given one.
#[derive(Clone)]
pub struct Saved(RefCell<BTreeMap<String, Option<Value>>>);

impl Saved {
    pub fn new(plan: &Plan) -> Self {
        let names = plan.requests().flat_map(|(_, request)| request.save.keys());
        Self(RefCell::new(names.map(|name| (name.clone(), None)).collect()))
    }

    /// A reply that lacks a value takes the last round's away.
    pub fn take_from(&self, request: &Request, observation: Option<&Observation>) {
        for (name, path) in &request.save {
            let whole = observation.filter(|it| it.is_whole()).and_then(|it| it.reply().json());
            self.0.borrow_mut().insert(name.clone(), whole.and_then(|json| select(path, json)));
        }
    }

    /// A name in `user` that has no value.
    pub fn lacking_in(&self, user: &impl Serialize) -> Option<String> {
        let saved = self.0.borrow();
        let names = if saved.is_empty() { Default::default() } else { names_in(user) };
        names.into_iter().find(|name| saved.get(name) == Some(&None))
    }

    /// `base`, and all else that `user` names, as text.
    pub fn values_for(&self, user: &impl Serialize, base: &Values) -> Result<Values> {
        let mut values = base.clone();
        for name in names_in(user) {
            if let Some(Some(value)) = self.0.borrow().get(&name) {
                values.set(&name, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            } else if let Some((encoding, file)) = attachment(&name) {
                let bytes = std::fs::read(file).with_context(|| format!("can't read {file}"))?;
                let kind = mime_guess::from_path(file).first_or_octet_stream();
                let head = if encoding == "data_url" {
                    format!("data:{kind};base64,")
                } else {
                    String::new()
                };
                values.set(&name, head + &base64::engine::general_purpose::STANDARD.encode(bytes));
            }
        }
        Ok(values)
    }

    /// Within a body, a string that is just one saved name takes that value's type.
    pub fn fill(&self, request: &Request, base: &Values) -> Result<Request> {
        let values = self.values_for(request, base)?;
        let mut json = serde_json::to_value(request)?;
        for (key, value) in json.as_object_mut().into_iter().flatten() {
            self.fill_json(value, &values, ["body", "messages", "schema"].contains(&&**key));
        }
        Ok(serde_json::from_value(json)?)
    }

    fn fill_json(&self, json: &mut Value, values: &Values, is_data: bool) {
        match json {
            Value::String(text) => {
                let saved = lone_name(text).and_then(|name| self.0.borrow().get(name).cloned()?);
                *json = saved.filter(|_| is_data).unwrap_or_else(|| values.fill(text).into());
            }
            Value::Array(items) => {
                items.iter_mut().for_each(|it| self.fill_json(it, values, is_data))
            }
            Value::Object(fields) => {
                for (key, mut value) in std::mem::take(fields) {
                    self.fill_json(&mut value, values, is_data);
                    fields.insert(values.fill(&key), value);
                }
            }
            _ => {}
        }
    }
}
