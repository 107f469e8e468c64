//! Keeps a program's output in memory, up to a limit, and passes it on.

use std::sync::{Arc, Mutex};

use reprolab_core::record::{Output, Stream};
use reprolab_core::util::lock;

const MAX_BYTES: usize = 64 << 20;

pub struct Capture {
    kept: Mutex<Captured>,
    next: Arc<dyn Output>,
}

#[derive(Default)]
pub struct Captured {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether anything was dropped.
    pub overflowed: bool,
}

impl Capture {
    pub fn before(next: Arc<dyn Output>) -> Arc<Self> {
        Arc::new(Self { kept: Mutex::default(), next })
    }

    pub fn take(&self) -> Captured {
        std::mem::take(&mut lock(&self.kept))
    }
}

impl Output for Capture {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        let captured = &mut *lock(&self.kept);
        let kept =
            if stream == Stream::Stdout { &mut captured.stdout } else { &mut captured.stderr };
        let room = MAX_BYTES - kept.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
        captured.overflowed |= bytes.len() > room;
        self.next.write(stream, bytes);
    }
}
