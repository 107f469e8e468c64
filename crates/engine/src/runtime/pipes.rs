//! Passes on what a process writes to its stdout and stderr.

use std::io::{ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use reprolab_core::record::{Output, Stream};
use reprolab_core::util::lock;

/// As much as a pipe holds.
const BUFFER_BYTES: usize = 1 << 16;
/// After more than this, the writer might fill the pipe during a pause.
const MOST_BEFORE_A_PAUSE: usize = BUFFER_BYTES / 8;

pub struct Pipes {
    readers: [(Stream, PipeReader); 2],
    output: Arc<dyn Output>,
    /// Held from a read until its bytes are passed on, so that they stay in order.
    reading: Mutex<Reading>,
}

struct Reading {
    buffer: Vec<u8>,
    is_open: [bool; 2],
}

impl Pipes {
    pub fn new(stdout: OwnedFd, stderr: OwnedFd, output: Arc<dyn Output>) -> nix::Result<Self> {
        for pipe in [&stdout, &stderr] {
            fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self {
            readers: [(Stream::Stdout, stdout.into()), (Stream::Stderr, stderr.into())],
            output,
            reading: Mutex::new(Reading { buffer: vec![0; BUFFER_BYTES], is_open: [true; 2] }),
        })
    }

    /// Blocks until both are closed. With a `pause` between reads, one read takes many lines.
    pub fn pass_on_all(&self, pause: Duration) {
        let pause = PollTimeout::try_from(pause).unwrap_or(PollTimeout::ZERO);
        while self.wait_for(PollFlags::POLLIN, PollTimeout::NONE) {
            if self.catch_up() <= MOST_BEFORE_A_PAUSE && pause != PollTimeout::ZERO {
                // A pipe that closes ends the wait, whatever is asked for.
                self.wait_for(PollFlags::empty(), pause);
            }
        }
    }

    /// Passes on what has been written so far, and returns its length.
    pub fn catch_up(&self) -> usize {
        let Reading { buffer, is_open } = &mut *lock(&self.reading);
        let mut total = 0;
        for ((stream, reader), is_open) in self.readers.iter().zip(is_open).filter(|it| *it.1) {
            let length = match (&*reader).read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                read => read.unwrap_or(0),
            };
            self.output.write(*stream, &buffer[..length]);
            *is_open = length > 0;
            total += length;
        }
        total
    }

    /// Returns whether either was still open.
    fn wait_for(&self, events: PollFlags, limit: PollTimeout) -> bool {
        let is_open = lock(&self.reading).is_open;
        let open = self.readers.iter().zip(is_open).filter(|(_, is_open)| *is_open);
        let mut waited: Vec<_> =
            open.map(|((_, reader), _)| PollFd::new(reader.as_fd(), events)).collect();
        if !waited.is_empty() {
            poll(&mut waited, limit).ok();
        }
        !waited.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use reprolab_core::record::LogWriter;

    use std::io::Write;

    use super::*;
    use crate::runtime::Capture;

    /// No test waits this out.
    const LONG_PAUSE: Duration = Duration::from_secs(3600);

    #[test]
    fn a_pause_delays_neither_catching_up_nor_the_end() {
        let [(stdout, mut out), (stderr, mut err)] = [(); 2].map(|()| std::io::pipe().unwrap());
        let output = Capture::before(LogWriter::discarding().unwrap().attach());
        let pipes = Pipes::new(stdout.into(), stderr.into(), output.clone()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| pipes.pass_on_all(LONG_PAUSE));
            for line in [&b"one\n"[..], b"two\n"] {
                out.write_all(line).unwrap();
                pipes.catch_up();
                assert_eq!(output.take().stdout, line);
            }
            err.write_all(b"last words").unwrap();
            drop((out, err));
        });
        assert_eq!(output.take().stderr, b"last words");
    }
}
