//! `reprolab record`.

use std::net::SocketAddr;
use std::path::PathBuf;

use reprolab_core::error::InputError;
use reprolab_core::util::text::plural;
use reprolab_import::proxy::{self, Recording};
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
    target.try_with(&Recording::default().into_draft(&options, target.folder.clone())?)?;
    options.fails = fails;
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
            "listening at http://{own}; point the client there, and press Ctrl-C when it is done"
        ));
        proxy::record(listener, &args.to, progress).await
    })?;
    if recording.left_out > 0 {
        output::note(&format!(
            "note: {} came past the limit of 5000 or 256 MiB, and were left out",
            plural(recording.left_out, "request")
        ));
    }
    if recording.count() == 0 {
        output::note("no request came, so nothing was written");
        return Ok(4);
    }
    let draft = recording.clone().into_draft(&options, target.folder.clone())?;
    if let Err(error) = target.try_with(&draft) {
        output::note(&format!("note: --fails was left out: {error:#}"));
        options.fails.clear();
        return target.write(&recording.into_draft(&options, target.folder.clone())?);
    }
    target.write(&draft)
}
