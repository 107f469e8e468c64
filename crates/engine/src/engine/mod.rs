//! A live engine: it takes requests, returns observations, and records both as it goes.
//!
//! Steps, reference phases and `shrink` are its clients. It is either started and watched by the
//! tool, or a server that is running already, and clients need not know which.

mod cpu_waits;
mod ending;
mod http;
mod installation;
mod leftovers;
mod live;
mod post_mortem;
mod process;
mod request;
mod rounds;
mod services;
mod time_limit;
mod worker_log;

pub use cpu_waits::{CpuUse, CpuWaits};
pub use installation::{Installation, Kind, Role, StateFolders};
pub use live::LiveEngine;
pub use request::{HttpRequest, Outgoing, Timeouts};
