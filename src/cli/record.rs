//! `reprolab record`.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use reprolab_core::error::InputError;
use reprolab_core::util::text::shell_line;
use reprolab_import::recording::Recording;
use reprolab_import::{ImportOptions, proxy};
use reqwest::Url;

use super::new::{EngineFlags, Target};
use super::{Outcome, output, session};

#[derive(clap::Args)]
pub struct Args {
    /// The server that requests are passed on to
    #[arg(long, value_name = "URL", value_parser = server_url)]
    to: Url,
    /// Where the client connects: ADDRESS:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// The scenario to write on Ctrl-C: a .yaml file, or a folder
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    engine: EngineFlags,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

fn server_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("write it like http://127.0.0.1:8080")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    let on_loopback = port.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback.or(text.parse()).map_err(|_| "write it like 127.0.0.1:8081")
}

pub fn main(args: Args) -> Outcome {
    let (target, mut options) = (Target::new(&args.output, args.force)?, args.engine.options()?);
    // A mistake in the flags must not cost the conversation.
    let fails = std::mem::take(&mut options.fails);
    target.try_with(&Recording::default().draft(&options, target.folder.clone())?)?;
    options.fails = fails;
    let (log, file) = Log::beside(&target.file)?;
    let recording = session::with_progress(async |progress| {
        let listener = tokio::net::TcpListener::bind(args.listen).await.map_err(|error| {
            InputError::new(format!("can't listen at {}: {error}", args.listen))
                .hint("choose another with --listen")
        })?;
        let own = listener.local_addr()?;
        if args.to.socket_addrs(|| None).is_ok_and(|all| all.contains(&own)) {
            return Err(InputError::new("--to is the proxy's own address")
                .hint("choose another with --listen")
                .into());
        }
        if !own.ip().is_loopback() {
            output::note(
                "warning: anyone who can reach this address can use the server through it",
            );
        }
        output::note(&format!(
            "each request is kept in {} until the scenario is written",
            log.path.display()
        ));
        output::note(&format!(
            "listening at http://{own}; point the client there, and press Ctrl-C when it is done"
        ));
        proxy::record(listener, &args.to, Recording::logged_to(file), progress).await
    })?;
    if recording.count == 0 {
        output::note("no request came, so nothing was written");
        return Ok(4);
    }
    let Err(error) = write(&recording, options, target) else {
        fs::remove_file(&log.path).ok();
        return Ok(0);
    };
    // Ctrl-C is how a recording ends, so this is no interruption.
    output::error(&format!("{error:#}"));
    if !recording.unlogged.is_empty() {
        output::note("the requests that the log could not take follow on stdout; add them to it");
        output::print(&recording.unlogged);
    }
    let log = shell_line(&[log.path.display().to_string()]);
    output::note(&format!("`reprolab new --from-jsonl {log}` makes a scenario of the recording"));
    Ok(3)
}

fn write(recording: &Recording, mut options: ImportOptions, mut target: Target) -> Outcome {
    let mut draft = recording.draft(&options, target.folder.clone())?;
    if !options.fails.is_empty()
        && let Err(error) = target.try_with(&draft)
    {
        options.fails.clear();
        draft = recording.draft(&options, target.folder.clone())?;
        target.try_with(&draft)?;
        output::note(&format!("note: --fails was left out: {error:#}"));
    }
    if target.is_taken() {
        let free = unused(&target.file, "yaml");
        output::note(&format!("note: {} has appeared meanwhile, and stays", target.file.display()));
        target = Target::new(&free, false)?;
    }
    target.write(&draft)
}

/// A name like that of `file`, which nothing has yet.
fn unused(file: &Path, extension: &str) -> PathBuf {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let (mut path, mut number) = (file.with_extension(extension), 1);
    while path.symlink_metadata().is_ok() {
        number += 1;
        path = file.with_file_name(format!("{stem}-{number}.{extension}"));
    }
    path
}

/// The request log. If it stays empty it is removed, with the folders that were made for it.
struct Log {
    path: PathBuf,
    folders: Vec<PathBuf>,
}

impl Log {
    fn beside(scenario: &Path) -> anyhow::Result<(Self, fs::File)> {
        let path = unused(scenario, "requests.jsonl");
        let missing = path.ancestors().skip(1).take_while(|it| !it.exists());
        let folders = missing.map(Path::to_owned).collect();
        let file = fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| fs::File::options().append(true).create_new(true).open(&path))
            .with_context(|| format!("can't write {}", path.display()))?;
        Ok((Self { path, folders }, file))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|it| it.len() == 0) {
            fs::remove_file(&self.path).ok();
            self.folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
        }
    }
}
