//! Downloads, checked against their sums.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reprolab_core::error::LabError;
use reprolab_core::progress::Event;
use reprolab_core::progress::Progress;
use reprolab_core::util::{digest, files};
use reqwest::header::RANGE;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};

/// In a row, without a byte of progress.
const ATTEMPTS: u32 = 3;
const ATTEMPTS_WHEN_LIMITED: u32 = 6;
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub struct Download<'a> {
    pub url: &'a str,
    pub sha256: Option<&'a str>,
    pub bearer: Option<&'a str>,
}

fn request(method: Method, url: &str, bearer: Option<&str>) -> reqwest::Result<RequestBuilder> {
    let client = Client::builder()
        .user_agent(concat!("reprolab/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(300))
        .redirect(if method == Method::HEAD { Policy::none() } else { Policy::default() })
        .build()?;
    let request = client.request(method, url);
    Ok(if let Some(token) = bearer { request.bearer_auth(token) } else { request })
}

pub async fn get(url: &str, bearer: Option<&str>) -> reqwest::Result<Response> {
    request(Method::GET, url, bearer)?.send().await?.error_for_status()
}

/// What a server calls this version of a file, before it sends the client on to its storage.
pub async fn tag_of(download: &Download<'_>) -> Option<String> {
    let response = request(Method::HEAD, download.url, download.bearer).ok()?.send().await.ok()?;
    let own = response.headers().get("etag").filter(|_| response.status().is_success());
    let tag = response.headers().get("x-linked-etag").or(own)?.to_str().ok()?;
    Some(tag.trim_start_matches("W/").trim_matches('"').into())
}

pub async fn to_memory(url: &str, bearer: Option<&str>) -> Result<Vec<u8>> {
    let once = async || {
        Ok(checked(request(Method::GET, url, bearer)?.send().await?)?.bytes().await?.into())
    };
    persistently(once, || 0).await
}

/// No more than the first `most` bytes, even from a server that knows no ranges.
pub async fn beginning(url: &str, bearer: Option<&str>, most: usize) -> Result<Vec<u8>> {
    let asked = request(Method::GET, url, bearer)?.header(RANGE, format!("bytes=0-{}", most - 1));
    let (mut response, mut bytes) = (checked(asked.send().await?)?, Vec::new());
    while bytes.len() < most
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    Ok(bytes)
}

/// It goes on from what `to` has already. A file with the wrong sum is removed.
pub async fn to_file(progress: &Progress, download: Download<'_>, to: &Path) -> Result<()> {
    let name = files::name_in_url(download.url);
    progress.activity(format!("downloading {name}"));
    std::fs::create_dir_all(to.parent().unwrap_or(to))?;
    let local = Url::parse(download.url).ok().filter(|url| url.scheme() == "file");
    let fetch = async {
        match local.and_then(|url| url.to_file_path().ok()) {
            Some(path) => {
                Ok(std::io::copy(&mut File::open(path)?, &mut File::create(to)?).map(drop)?)
            }
            None => {
                persistently(async || fetch_rest(progress, &download, to).await, || length(to))
                    .await
            }
        }
    };
    progress.unless_stopped(fetch).await.with_context(|| format!("can't download {name}"))?;
    check_sum(name, to, download.sha256).inspect_err(|_| drop(std::fs::remove_file(to)))
}

pub fn require_sum(file: &Path, sha256: Option<&str>) -> Result<()> {
    check_sum(&file.to_string_lossy(), file, sha256)
}

fn check_sum(name: &str, file: &Path, sha256: Option<&str>) -> Result<()> {
    let Some(expected) = sha256 else { return Ok(()) };
    let actual = digest::of_file(file)?;
    ensure!(
        expected.eq_ignore_ascii_case(&actual),
        LabError::new(
            format!("{name} has the wrong checksum: its sha256 is {actual}, not {expected}"),
            "if the file changed on purpose, update `sha256`"
        )
    );
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("the server limits the rate of requests (HTTP 429)")]
struct RateLimited(Option<Duration>);

fn checked(response: Response) -> Result<Response> {
    if response.status() != StatusCode::TOO_MANY_REQUESTS {
        return Ok(response.error_for_status()?);
    }
    let header = |name| response.headers().get(name)?.to_str().ok();
    // Hugging Face says it as `RateLimit: "api";r=0;t=55`.
    let seconds = header("retry-after").or_else(|| Some(header("ratelimit")?.rsplit_once("t=")?.1));
    Err(RateLimited(seconds.and_then(|it| it.parse().ok()).map(Duration::from_secs)).into())
}

/// Tries again after what may pass. `done` says how far the work has come.
async fn persistently<T>(once: impl AsyncFn() -> Result<T>, done: impl Fn() -> u64) -> Result<T> {
    let (mut attempt, mut most) = (1, done());
    loop {
        let error = match once().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if done() > most {
            (attempt, most) = (1, done());
        }
        let http = error.downcast_ref::<reqwest::Error>();
        let status = http.and_then(reqwest::Error::status);
        let may_pass =
            http.is_some_and(|it| !it.is_builder()) && status.is_none_or(|it| it.is_server_error());
        let pause = match (error.downcast_ref(), status) {
            (Some(RateLimited(wait)), _) if attempt < ATTEMPTS_WHEN_LIMITED => {
                wait.unwrap_or(Duration::from_secs(1 << attempt)).min(LONGEST_WAIT)
            }
            _ if may_pass && attempt < ATTEMPTS => Duration::from_millis(500) * attempt,
            (_, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                let remedy =
                    "check the name; a private or gated model needs `hf auth login` or HF_TOKEN";
                return Err(anyhow!(LabError::new(format!("{error}"), remedy)));
            }
            _ => return Err(error),
        };
        tokio::time::sleep(pause).await;
        attempt += 1;
    }
}

fn length(file: &Path) -> u64 {
    file.metadata().map_or(0, |it| it.len())
}

async fn fetch_rest(progress: &Progress, download: &Download<'_>, to: &Path) -> Result<()> {
    let ask = || request(Method::GET, download.url, download.bearer);
    let mut response = match length(to) {
        0 => ask()?.send().await?,
        have => ask()?.header(RANGE, format!("bytes={have}-")).send().await?,
    };
    if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
        response = ask()?.send().await?;
    }
    let mut response = checked(response)?;
    let mut done = if response.status() == StatusCode::PARTIAL_CONTENT { length(to) } else { 0 };
    let mut file = File::options().create(true).append(true).open(to)?;
    file.set_len(done)?;
    let total = response.content_length().map(|rest| done + rest);
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
        done += chunk.len() as u64;
        progress.emit(Event::Advanced { done, total, bytes: true });
    }
    Ok(())
}
