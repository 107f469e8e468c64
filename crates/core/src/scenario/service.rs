//! Services: programs that run beside the engine, such as an RPC server or a proxy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Argv, Env, is_default};

/// It starts before the engine, in the same scope, and ends with it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// If it or `env` names `{{ services.NAME.port }}`, the engine waits until that port is open.
    pub run: Argv,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Env,
}

/// The template that stands for a service's port.
pub fn port_name(service: &str) -> String {
    format!("services.{service}.port")
}

/// The name under which the record keeps a service's output.
pub fn log_name(service: &str) -> String {
    format!("{service}.service.log")
}
