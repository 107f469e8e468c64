//! What every command that runs things needs: signals, an executor and a progress display.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use reprolab_core::progress::{Event, Progress};
use reprolab_core::util::lock;
use reprolab_core::util::text;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::output;

/// In a pipe, a count is printed only after so long a silence.
const QUIET: Duration = Duration::from_secs(20);

static SIGNAL: AtomicU8 = AtomicU8::new(0);

/// The exit code, if a signal stopped the work.
pub fn interrupted_code() -> Option<u8> {
    Some(SIGNAL.load(Ordering::Relaxed)).filter(|signal| *signal != 0).map(|signal| 128 + signal)
}

/// Runs `work` with progress on stderr. Ctrl-C, SIGTERM and SIGHUP ask it to stop and clean up.
pub fn with_progress<T>(work: impl AsyncFnOnce(&Progress) -> Result<T>) -> Result<T> {
    let display = Arc::new(Mutex::new(Display::new()));
    let shown = display.clone();
    let result = with_observer(move |event| lock(&shown).show(event), work);
    lock(&display).clear();
    output::note_written_keys();
    result
}

pub fn with_observer<T>(
    observer: impl Fn(Event) + Send + Sync + 'static,
    work: impl AsyncFnOnce(&Progress) -> Result<T>,
) -> Result<T> {
    // Each request in flight is a connection.
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(65_536)), hard).ok();
    }
    let progress = Progress::new(observer, CancellationToken::new());
    watch_signals(progress.cancel.clone())?;
    executor()?.block_on(work(&progress))
}

fn executor() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// On a thread of its own, so that it is heard while files are being hashed or copied.
fn watch_signals(cancel: CancellationToken) -> Result<()> {
    let executor = executor()?;
    let listen = |kind| {
        let _inside = executor.enter();
        signal(kind)
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // Under nohup, a hang-up must stay ignored.
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let is_ignored = status.is_ok_and(|status| status.sigign & 1 << (libc::SIGHUP - 1) != 0);
    let mut hangup = (!is_ignored).then(|| listen(SignalKind::hangup())).transpose()?;
    std::thread::spawn(move || {
        let number = executor.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => libc::SIGINT,
                _ = terminate.recv() => libc::SIGTERM,
                Some(()) = async { hangup.as_mut()?.recv().await } => libc::SIGHUP,
            }
        });
        SIGNAL.store(number as u8, Ordering::Relaxed);
        cancel.cancel();
    });
    Ok(())
}

/// A live line on a terminal; plain lines, and few, when piped.
struct Display {
    is_terminal: bool,
    bar: Option<ProgressBar>,
    /// Whether the bar has its counter yet.
    counts: bool,
    activity: String,
    last_line: Instant,
}

impl Display {
    fn new() -> Self {
        let is_terminal = std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Self {
            is_terminal,
            bar: None,
            counts: false,
            activity: String::new(),
            last_line: Instant::now(),
        }
    }

    fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    fn line(&mut self, text: &str) {
        self.last_line = Instant::now();
        match &self.bar {
            Some(bar) => bar.suspend(|| output::note(text)),
            None => output::note(text),
        }
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::VariantStarted { scenario, variant, number, of } => {
                self.line(&format!("[{number}/{of}] {scenario} / {variant}"))
            }
            Event::Note(text) => self.line(&format!("  {text}")),
            Event::EarlyVerdict(text) => self.line(&format!("  verdict: {text}")),
            Event::Activity(_, text) => self.begin(text),
            Event::Advanced { done, total, bytes } => self.advance(done, total, bytes),
            Event::Status(text) => match &self.bar {
                Some(bar) => {
                    bar.set_message(output::shown(&format!("{}: {text} ·", self.activity)))
                }
                None if self.last_line.elapsed() > QUIET => {
                    self.line(&format!("  {}: {text}", self.activity))
                }
                None => {}
            },
            Event::VariantFinished { seconds } => {
                self.clear();
                self.activity.clear();
                self.line(&format!("  took {seconds:.1}s"));
            }
        }
    }

    fn begin(&mut self, activity: String) {
        if self.is_terminal {
            self.clear();
            let bar = ProgressBar::new_spinner()
                .with_style(style(""))
                .with_message(text::clip(&output::shown(&activity), 60));
            bar.enable_steady_tick(Duration::from_millis(120));
            (self.bar, self.counts) = (Some(bar), false);
        } else if activity != self.activity {
            self.line(&format!("  {activity}"));
        }
        self.activity = activity;
    }

    fn advance(&mut self, done: u64, total: Option<u64>, bytes: bool) {
        if let Some(bar) = &self.bar {
            if !std::mem::replace(&mut self.counts, true) {
                bar.set_style(style(match (total, bytes) {
                    (Some(_), true) => "{bar:24.cyan/dim} {bytes}/{total_bytes} ",
                    (Some(_), false) => "{bar:24.cyan/dim} {pos}/{len} ",
                    (None, true) => "{bytes} ",
                    (None, false) => "{pos} ",
                }));
            }
            if let Some(total) = total {
                bar.set_length(total);
            }
            bar.set_position(done);
        } else if self.last_line.elapsed() > QUIET {
            let show = |count: u64| if bytes { text::bytes(count) } else { count.to_string() };
            let of = total.map(|total| format!(" of {}", show(total))).unwrap_or_default();
            self.line(&format!("  {}: {}{of}", self.activity, show(done)));
        }
    }
}

fn style(counter: &str) -> ProgressStyle {
    ProgressStyle::with_template(&format!("  {{spinner:.cyan}} {{msg}} {counter}{{elapsed:.dim}}"))
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
}
