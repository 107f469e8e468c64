//! Downloads, checked against their sums.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, Response, StatusCode, Url};

use crate::error::LabError;
use crate::progress::Event;
use crate::progress::Progress;
use crate::util::{digest, files};

const ATTEMPTS: u32 = 3;

pub struct Download<'a> {
    pub url: &'a str,
    pub sha256: Option<&'a str>,
    pub bearer: Option<&'a str>,
}

pub async fn get(url: &str, bearer: Option<&str>) -> reqwest::Result<Response> {
    let client = Client::builder()
        .user_agent(concat!("reprolab/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(300))
        .build()?;
    let request = client.get(url);
    let request = if let Some(token) = bearer { request.bearer_auth(token) } else { request };
    request.send().await?.error_for_status()
}

pub async fn to_file(progress: &Progress, download: Download<'_>, to: &Path) -> Result<()> {
    let name = files::name_in_url(download.url);
    progress.activity(format!("downloading {name}"));
    std::fs::create_dir_all(to.parent().unwrap_or(to))?;
    progress
        .unless_stopped(fetch(progress, &download, to))
        .await
        .with_context(|| format!("can't download {name}"))?;
    let actual = digest::of_file(to)?;
    let expected = download.sha256.unwrap_or(&actual);
    ensure!(
        expected.eq_ignore_ascii_case(&actual),
        LabError::new(
            format!("{name} has the wrong checksum: its sha256 is {actual}, not {expected}"),
            "if the file changed on purpose, update `sha256`"
        )
    );
    Ok(())
}

async fn fetch(progress: &Progress, download: &Download<'_>, to: &Path) -> Result<()> {
    if let Some(path) = Url::parse(download.url)
        .ok()
        .filter(|url| url.scheme() == "file")
        .and_then(|url| url.to_file_path().ok())
    {
        std::io::copy(&mut File::open(path)?, &mut File::create(to)?)?;
        return Ok(());
    }
    let mut attempt = 1;
    loop {
        let Err(error) = fetch_once(progress, download, to).await else { return Ok(()) };
        let passing = error.downcast_ref::<reqwest::Error>().is_some_and(|error| {
            !error.is_builder() && error.status().is_none_or(|status| status.is_server_error())
        });
        if !passing || attempt == ATTEMPTS {
            let status = error.downcast_ref::<reqwest::Error>().and_then(reqwest::Error::status);
            return Err(match status {
                Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    anyhow!(LabError::new(
                        format!("{error}"),
                        "check the name; a private or gated model needs HF_TOKEN"
                    ))
                }
                _ => error,
            });
        }
        tokio::time::sleep(Duration::from_millis(500) * attempt).await;
        attempt += 1;
    }
}

async fn fetch_once(progress: &Progress, download: &Download<'_>, to: &Path) -> Result<()> {
    let mut response = get(download.url, download.bearer).await?;
    let (mut file, total, mut done) = (File::create(to)?, response.content_length(), 0);
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
        done += chunk.len() as u64;
        progress.emit(Event::Advanced { done, total, bytes: true });
    }
    Ok(())
}
