//! Messages over a pair of pipes, each with a thread of its own, so that no work waits for the
//! network.
//!
//! A frame is a line `LENGTH JSON`, then that many bytes, then a newline, since srun holds output
//! back until a line ends. An empty line is a beat: it only shows that the sender is alive.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reprolab_core::util::text::clip;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

const CHUNK_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: u64 = 256 << 20;

pub struct Link<In, Out> {
    pub outbox: Outbox<Out>,
    /// Cancelled when the other side hangs up or falls silent.
    pub ended: CancellationToken,
    inbox: tokio::sync::mpsc::Receiver<(In, Vec<u8>)>,
    /// The first thing that went wrong.
    fault: Arc<OnceLock<String>>,
    hung_up: CancellationToken,
    written: CancellationToken,
}

pub struct Outbox<Out>(mpsc::Sender<Queued>, PhantomData<fn(Out)>);

enum Queued {
    Message(String),
    /// Read only when its turn comes, so that memory doesn't grow with it.
    File(String, PathBuf, Range<u64>),
    End,
}

impl<Out> Clone for Outbox<Out> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

/// Sending doesn't fail: a link that is broken says so to whoever receives.
impl<Out: Serialize> Outbox<Out> {
    pub fn send(&self, message: &Out) {
        self.queue(message, Queued::Message);
    }

    /// Sends `message` with each chunk of that part of the file.
    pub fn send_file(&self, message: &Out, path: PathBuf, part: Range<u64>) {
        self.queue(message, |json| Queued::File(json, path, part));
    }

    fn queue(&self, message: &Out, wrap: impl FnOnce(String) -> Queued) {
        self.0.send(serde_json::to_string(message).map_or(Queued::End, wrap)).ok();
    }
}

impl<In: DeserializeOwned + Send + 'static, Out> Link<In, Out> {
    pub fn new(input: File, mut output: File, patience: Duration) -> Self {
        let (queue, queued) = mpsc::channel();
        let (deliver, inbox) = tokio::sync::mpsc::channel(16);
        let link = Self {
            outbox: Outbox(queue, PhantomData),
            ended: CancellationToken::new(),
            inbox,
            fault: Arc::default(),
            hung_up: CancellationToken::new(),
            written: CancellationToken::new(),
        };
        let (fault, ended) = (link.fault.clone(), link.ended.clone());
        std::thread::spawn(move || {
            let mut input = BufReader::with_capacity(1 << 16, Impatient { input, patience });
            loop {
                match read_frame(&mut input) {
                    // With nobody to take it, reading goes on: the sender must not be held up.
                    Ok(Some(frame)) => drop(deliver.blocking_send(frame)),
                    Ok(None) => break,
                    Err(error) => break drop(fault.set(format!("{error:#}"))),
                }
            }
            ended.cancel();
        });
        let fault = link.fault.clone();
        let hung_up = link.hung_up.clone();
        let written = link.written.clone();
        std::thread::spawn(move || {
            if let Err(error) = write_queued(&mut output, &queued, patience / 8, &hung_up)
                && error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe)
            {
                fault.set(format!("{error:#}")).ok();
            }
            written.cancel();
        });
        link
    }

    /// The next message, and the bytes that came with it.
    pub async fn receive(&mut self) -> Result<(In, Vec<u8>)> {
        let received = self.inbox.recv().await;
        received.ok_or_else(|| {
            anyhow!(self.fault.get().cloned().unwrap_or("the connection ended".into()))
        })
    }

    /// Gives what is queued some time to go out.
    pub async fn flush(&self, time: Duration) {
        self.outbox.0.send(Queued::End).ok();
        tokio::time::timeout(time, self.written.cancelled()).await.ok();
    }
}

impl<In, Out> Link<In, Out> {
    /// Sends nothing more, not even what is queued. The other side sees its input end.
    pub fn hang_up(&self) {
        self.hung_up.cancel();
        self.outbox.0.send(Queued::End).ok();
    }
}

impl<In, Out> Drop for Link<In, Out> {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn write_queued(
    output: &mut File,
    queued: &mpsc::Receiver<Queued>,
    beat: Duration,
    hung_up: &CancellationToken,
) -> Result<()> {
    while !hung_up.is_cancelled() {
        match queued.recv_timeout(beat) {
            Ok(Queued::Message(json)) => write_frame(output, &json, &[])?,
            Ok(Queued::File(json, path, part)) => {
                let unreadable = || format!("can't read {}", path.display());
                let file = File::open(&path).with_context(unreadable)?;
                let offsets = part.clone().step_by(CHUNK_BYTES as usize);
                for offset in offsets.take_while(|_| !hung_up.is_cancelled()) {
                    let mut chunk = vec![0; CHUNK_BYTES.min(part.end - offset) as usize];
                    file.read_exact_at(&mut chunk, offset).with_context(unreadable)?;
                    write_frame(output, &json, &chunk)?;
                }
            }
            Err(RecvTimeoutError::Timeout) => output.write_all(b"\n")?,
            Ok(Queued::End) | Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok(())
}

fn write_frame(output: &mut impl Write, json: &str, bytes: &[u8]) -> io::Result<()> {
    output.write_all(&[format!("{} {json}\n", bytes.len()).as_bytes(), bytes, b"\n"].concat())
}

/// None where the input ends, even in mid-frame.
fn read_frame<T: DeserializeOwned>(input: &mut impl BufRead) -> Result<Option<(T, Vec<u8>)>> {
    let mut line = b"\n".to_vec();
    while line == b"\n" {
        line.clear();
        input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    }
    if !line.ends_with(b"\n") {
        return Ok(None);
    }
    let line = String::from_utf8_lossy(&line);
    let head = line.split_once(' ').and_then(|(length, json)| {
        Some((length.parse::<u64>().ok()?, serde_json::from_str(json).ok()?))
    });
    // Only the start is quoted, which is too short to reach a secret.
    let (length, message) =
        head.with_context(|| format!("`{}` is no message of this version", clip(line.trim(), 24)))?;
    ensure!(length <= CHUNK_BYTES, "a message is too long");
    let mut bytes = vec![0; length as usize];
    match input.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => Ok(read.map(|()| Some((message, bytes)))?),
    }
}

/// A dead node, or a network that is gone, closes nothing. It only falls silent.
struct Impatient {
    input: File,
    patience: Duration,
}

impl Read for Impatient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut wanted =
            libc::pollfd { fd: self.input.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let millis = self.patience.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: `wanted` is one valid entry, and its file stays open for the call.
        match unsafe { libc::poll(&mut wanted, 1, millis) } {
            -1 => Err(io::Error::last_os_error()),
            0 => Err(io::Error::other(format!(
                "nothing was heard for {}",
                humantime::format_duration(self.patience)
            ))),
            _ => self.input.read(buffer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(mut input: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
        std::iter::from_fn(|| read_frame(&mut input).transpose()).collect()
    }

    #[test]
    fn a_stream_that_is_cut_anywhere_gives_only_whole_frames() {
        let mut random = fastrand::Rng::with_seed(7);
        let sent: Vec<(String, Vec<u8>)> = (0..8)
            .map(|n| (format!("a\n{n}"), (0..n * 9).map(|_| random.u8(..16)).collect()))
            .collect();
        let mut stream = Vec::new();
        for (message, bytes) in &sent {
            write_frame(&mut stream, &serde_json::to_string(message).unwrap(), bytes).unwrap();
            stream.extend(b"\n\n");
        }
        assert_eq!(frames(&stream).unwrap(), sent);
        for end in 0..stream.len() {
            assert!(sent.starts_with(&frames(&stream[..end]).unwrap()), "cut at {end}");
        }
    }

    #[test]
    fn stray_text_and_huge_lengths_are_errors() {
        assert!(frames(b"Welcome to the lab\n").is_err());
        assert!(frames(b"99999999999 \"a\"\n").is_err());
    }
}
