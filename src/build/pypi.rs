//! Finds a source distribution in the index that pip is set to use.
//!
//! `pip download` would do this too, but it runs the package's build backend to read its metadata.

use anyhow::{Context, Result};
use regex::Regex;
use reqwest::Url;

use super::{Builder, download};

impl Builder<'_> {
    /// The archive's address, and its SHA-256 if the index gives one.
    pub async fn find_sdist(&self, requirement: &str) -> Result<(String, Option<String>)> {
        let (name, version) =
            requirement.split_once("==").context("a `pypi` source is name==version")?;
        let normal = |name: &str| name.trim().to_lowercase().replace(['_', '.'], "-");
        let page = format!("{}/{}/", self.pip_index().await?.trim_end_matches('/'), normal(name));
        let fetch = async {
            let response = download::get(&page, None).await?;
            Ok((response.url().clone(), response.text().await?))
        };
        let (base, html): (Url, _) = self
            .progress
            .unless_stopped(fetch)
            .await
            .with_context(|| format!("can't look up {name} in pip's index"))?;
        let wanted = normal(&format!("{}-{}", name.trim(), version.trim()));
        let links = Regex::new(r#"href=["']([^"']+)["']"#).expect("valid");
        let url = links
            .captures_iter(&html)
            .filter_map(|link| base.join(&link[1].replace("&amp;", "&")).ok())
            .find(|url| {
                let file = download::file_name(url.as_str());
                file.strip_suffix(".tar.gz").or(file.strip_suffix(".zip")).is_some_and(|stem| normal(stem) == wanted)
            })
            .with_context(|| format!("{requirement} has no source distribution\nhint: `pip index versions {name}` lists the versions"))?;
        let sha256 =
            url.fragment().and_then(|fragment| fragment.strip_prefix("sha256=")).map(str::to_owned);
        Ok((url.into(), sha256))
    }

    async fn pip_index(&self) -> Result<String> {
        if let Ok(index) = std::env::var("PIP_INDEX_URL") {
            return Ok(index);
        }
        // The help shows the index in force, but with its password masked.
        let shown = Regex::new(r"(?s)--index-url <url>.*?\(default:?\s+(\S+?)\)").expect("valid");
        let help = self.pip(&["download", "--help"]).await?;
        let index = shown
            .captures(&help)
            .context("pip doesn't say which index it uses\nhint: set PIP_INDEX_URL")?;
        if !index[1].contains("****") {
            return Ok(index[1].to_owned());
        }
        // Not through `run`, which would write the password to the log.
        let output = std::process::Command::new("python3")
            .args(["-m", "pip", "config", "get", "global.index-url"])
            .output()?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
