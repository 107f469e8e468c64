//! A request and what came of it, as a live engine returns it and as a record gives it back.

use std::cell::OnceCell;

use bytes::Bytes;

use super::Exchange;
use crate::dialect::{self, Reply};

pub struct Observation {
    pub exchange: Exchange,
    /// The reply's body.
    pub bytes: Bytes,
    reply: OnceCell<Reply>,
}

impl Observation {
    pub fn new(exchange: Exchange, bytes: impl Into<Bytes>) -> Self {
        Self { exchange, bytes: bytes.into(), reply: OnceCell::new() }
    }

    /// Parsed on first use: while a step runs, nothing waits for it.
    pub fn reply(&self) -> &Reply {
        let Exchange { path, content_type, .. } = &self.exchange;
        self.reply.get_or_init(|| Reply::parse(path, content_type.as_deref(), self.bytes.clone()))
    }

    pub fn is_whole(&self) -> bool {
        self.exchange.ending == super::Ending::Complete && self.ends_well()
    }

    pub fn ends_well(&self) -> bool {
        dialect::ends_well(&self.exchange.path, self.exchange.content_type.as_deref(), &self.bytes)
    }
}
