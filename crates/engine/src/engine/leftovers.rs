//! What is taken from a sandbox after its last step: the engine's version, and files to keep.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use reprolab_core::record::{Entry, Exit, KeptFile, LogWriter};
use reprolab_core::scenario::Env;
use reprolab_core::util::text::clip;

use super::{Kind, LiveEngine, Role};
use crate::runtime::Capture;

const MAX_FILES: usize = 64;
const MAX_FILE_BYTES: u64 = 1 << 20;
const VERSION_LIMIT: Duration = Duration::from_secs(10);

impl LiveEngine {
    pub async fn note_leftovers(&self) -> Result<()> {
        let (Role::Subject { repeat }, Kind::Managed) = (self.role, &self.installation.kind) else {
            return Ok(());
        };
        if repeat == 0
            && let Some(version) = self.ask_version().await
        {
            self.record.write(Entry::Version(version))?;
        }
        self.keep_service_logs(repeat)?;
        self.keep_files(repeat)
    }

    /// A draft is still of use without it, so a failure is none of the run's.
    async fn ask_version(&self) -> Option<String> {
        let command = self.command(self.plan().lab.print_version.as_ref()?, &Env::new());
        let output = Capture::before(LogWriter::discarding().ok()?.attach());
        let mut child = self.spawn(&command, None, output.clone()).await.ok()?;
        let (exit, _) = child.wait_up_to(VERSION_LIMIT).await.ok()??;
        child.drain().await;
        let output = output.take();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        (exit == Exit::Code(0)).then(|| clip(text.trim(), 2000))
    }

    fn keep_files(&self, repeat: u32) -> Result<()> {
        let state = self.installation.state.of(self.role);
        let wanted: Vec<_> = (self.plan().lab.keep_on_failure.iter())
            .map(|name| state.join(self.values.fill(name)))
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        // The walk follows no link, so it finds nothing outside the folder.
        let files = walkdir::WalkDir::new(state).sort_by_file_name().into_iter().flatten();
        let files = files.filter(|entry| {
            entry.file_type().is_file() && wanted.iter().any(|it| entry.path().starts_with(it))
        });
        for entry in files.take(MAX_FILES) {
            let name = entry.path().strip_prefix(state)?.to_string_lossy().into_owned();
            match end_of(entry.path()) {
                Ok(bytes) => {
                    let content = self.record.store(&bytes)?;
                    self.record.write(Entry::Kept(KeptFile {
                        repeat,
                        name,
                        content,
                        is_cut: bytes.len() as u64 == MAX_FILE_BYTES,
                    }))?;
                }
                Err(error) => self.progress.note(format!("can't keep {name}: {error}")),
            }
        }
        Ok(())
    }
}

fn end_of(path: &Path) -> std::io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_FILE_BYTES)))?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
