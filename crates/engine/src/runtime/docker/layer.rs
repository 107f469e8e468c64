//! Makes an engine's image by loading one layer over its base.
//!
//! A Dockerfile's COPY compares the whole file system with the base's, which takes many seconds on
//! some storage drivers. Loading takes none, since Docker doesn't read the layers that it has.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use bollard::query_parameters::ImportImageOptions;
use futures_util::{Stream, TryStreamExt};
use reprolab_core::util::{digest, files};
use serde_json::json;

use super::{Daemon, LABEL, PREFIX};

/// In a loaded image's history, marks the layers that are the base's.
pub const OF_THE_BASE: &str = "base image";

impl Daemon {
    /// Fails on an engine that wants the base's layers too, as one with containerd's store does.
    pub(super) async fn load_over(&self, base: &str, engine: &Path, tag: &str) -> Result<String> {
        let base = self.api.inspect_image(base).await?;
        let mut layers = base.root_fs.and_then(|root| root.layers).unwrap_or_default();
        let mut history =
            vec![json!({"created": base.created, "comment": OF_THE_BASE}); layers.len()];
        let mut names: Vec<String> = (0..layers.len()).map(|at| format!("base-{at}.tar")).collect();

        let mut packed = archive()?;
        packed.append_dir_all(PREFIX.trim_start_matches('/'), engine)?;
        let mut layer = packed.into_inner()?;
        layer.rewind()?;
        layers.push(format!("sha256:{}", digest::of_reader(&layer)?));
        history.push(json!({"created": base.created, "created_by": format!("COPY . {PREFIX}")}));
        names.push("engine.tar".into());

        let mut settings = base.config.unwrap_or_default();
        settings.labels.get_or_insert_default().insert(LABEL.into(), "image".into());
        let mut config = json!({
            "architecture": base.architecture, "variant": base.variant, "os": base.os,
            "created": base.created, "config": settings, "history": history,
            "rootfs": {"type": "layers", "diff_ids": layers},
        });
        // The image's id is this text's digest, and labels come in no fixed order.
        config.sort_all_objects();
        let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": names}]);
        let mut image = archive()?;
        append_text(&mut image, "manifest.json", &manifest.to_string())?;
        append_text(&mut image, "config.json", &config.to_string())?;
        layer.rewind()?;
        image.append_file("engine.tar", &mut layer)?;

        let body = bollard::body_try_stream(upload(image)?);
        let updates = self.api.import_image(ImportImageOptions::default(), body, None);
        updates.try_collect::<Vec<_>>().await?;
        self.find_image(tag).await?.context("the image is missing after its load")
    }
}

/// A temporary tar archive that depends on names and contents alone.
pub fn archive() -> io::Result<tar::Builder<File>> {
    std::fs::create_dir_all(files::cache_dir())?;
    let mut archive = tar::Builder::new(tempfile::tempfile_in(files::cache_dir())?);
    archive.follow_symlinks(false);
    archive.sparse(false);
    archive.mode(tar::HeaderMode::Deterministic);
    Ok(archive)
}

pub fn append_text(archive: &mut tar::Builder<File>, name: &str, text: &str) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, name, text.as_bytes())
}

/// Ends the archive, and reads it back a piece at a time.
pub fn upload(
    archive: tar::Builder<File>,
) -> io::Result<impl Stream<Item = io::Result<bytes::Bytes>> + use<>> {
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok(futures_util::stream::iter(std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let read = (&mut file).take(1 << 20).read_to_end(&mut chunk);
        read.map(|length| (length > 0).then(|| chunk.into())).transpose()
    })))
}
