//! Unpacks source archives.

use super::JobRunner;
use crate::runtime::Job;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Makes `to` the archive's `subdir`. A single folder around everything is dropped.
pub async fn unpack(
    jobs: &JobRunner,
    archive: &Path,
    subdir: Option<&str>,
    to: &Path,
) -> Result<()> {
    let all = archive.with_extension("unpacked");
    fs::create_dir_all(&all)?;
    let mut magic = Vec::new();
    File::open(archive)?.take(262).read_to_end(&mut magic)?;
    let file = BufReader::new(File::open(archive)?);
    match magic[..] {
        [0x1f, 0x8b, ..] => tar::Archive::new(flate2::bufread::MultiGzDecoder::new(file))
            .unpack(&all)
            .map_err(Into::into),
        [b'P', b'K', ..] => {
            zip::ZipArchive::new(file).and_then(|mut zip| zip.extract(&all)).map_err(Into::into)
        }
        _ if magic.ends_with(b"ustar") => tar::Archive::new(file).unpack(&all).map_err(Into::into),
        // xz, bzip2 and zstd.
        _ => jobs
            .run(&Job::of([Path::new("tar"), Path::new("-xf"), archive]).within(&all))
            .await
            .map(drop),
    }
    .context("can't unpack the archive")?;

    let top: Vec<_> = fs::read_dir(&all)?.flatten().map(|entry| entry.path()).collect();
    let inner = match &top[..] {
        [only] if only.is_dir() => only,
        _ => &all,
    };
    let subdir = subdir.unwrap_or_default();
    let root = [inner.join(subdir), all.join(subdir)].into_iter().find(|root| root.is_dir());
    let root =
        root.with_context(|| format!("the archive has no folder `{subdir}`"))?.canonicalize()?;
    ensure!(root.starts_with(all.canonicalize()?), "`{subdir}` is a link that leaves the archive");
    Ok(fs::rename(root, to)?)
}
