//! Files that could not be written once the work was done. The result is still given.

use std::sync::Mutex;

use reprolab_core::util::lock;

static FAILURES: Mutex<Vec<anyhow::Error>> = Mutex::new(Vec::new());

/// Keeps a failure for the end of the command.
pub fn note(written: anyhow::Result<()>) {
    lock(&FAILURES).extend(written.err());
}

pub fn take() -> Vec<anyhow::Error> {
    std::mem::take(&mut lock(&FAILURES))
}
