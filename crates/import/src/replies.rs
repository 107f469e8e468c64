//! A part of a reply that a script puts into a later request, as a scenario's `save`.

use std::collections::HashMap;

use reprolab_core::scenario::template::{lone_name, names_in};
use reprolab_core::util::json::map_strings;
use serde_json::Value;

use super::blanks;

/// What stands for the reply to the request with this id, until `Saved::resolve` names it.
pub fn whole(id: usize) -> Value {
    format!("{{{{ reply {id} $ }}}}").into()
}

/// None if `of` is no part of a reply, or `key` no plain name or index.
pub fn part(of: &Value, key: &Value) -> Option<Value> {
    let name =
        lone_name(of.as_str()?).filter(|name| name.starts_with("reply ") && !name.contains('}'))?;
    let step = match key {
        Value::String(key) if key.chars().all(|c| c.is_ascii_lowercase() || c == '_') => {
            format!(".{key}")
        }
        _ => format!("[{}]", key.as_i64()?),
    };
    Some(format!("{{{{ {name}{step} }}}}").into())
}

#[derive(Default)]
pub struct Saved {
    /// By its id, each request's step and name.
    pub requests: HashMap<usize, (usize, String)>,
    names: HashMap<String, String>,
}

impl Saved {
    /// Has the `earlier` steps save what `request` uses of their replies.
    pub fn resolve(&mut self, request: &mut Value, line: usize, earlier: &mut [Value]) {
        for (number, used) in (100..).zip(names_in(request)) {
            let Some((id, path)) = used.strip_prefix("reply ").and_then(|it| it.split_once(' '))
            else {
                continue;
            };
            let sender = id.parse().ok().and_then(|id| self.requests.get(&id));
            let new = match sender
                .and_then(|(step, name)| earlier.get_mut(*step)?["send"].get_mut(name))
            {
                Some(sender) if sender.is_object() => {
                    let next = format!("reply_{}", self.names.len() + 1);
                    let name = self.names.entry(used.clone()).or_insert(next);
                    sender["save"][&**name] = path.into();
                    format!("{{{{ {name} }}}}")
                }
                _ => blanks::value(line, number),
            };
            map_strings(request, &mut |text| text.replace(&format!("{{{{ {used} }}}}"), &new));
        }
    }
}
