//! Which lines of its source an engine runs.
//!
//! Native code gets breakpoints from its line tables, and Python its own monitoring. Both mark a
//! line in a file that has one byte for each.

mod changes;
mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use reprolab_core::lines::SourceLines;
use reprolab_core::scenario::Plan;
use reprolab_core::util::files;
use serde_json::json;

use crate::build::JobRunner;
use crate::runtime::{Command, Job, Mount};

const LIBRARY: &str = "reprolab-lines.so";
const LIBRARY_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/reprolab-lines.so"));
const PYTHON: &str = "reprolab_lines.py";
const PLACES: &str = "places";
/// What a byte says of its line. The engine writes the second.
const WATCHED: u8 = 0;
const HAS_RUN: u8 = 1;
const KNOWN: u8 = 2;

/// What all engines of one build share.
pub struct Lines {
    pub source: SourceLines,
    folder: PathBuf,
    /// For a new engine. Changed lines are always watched, to see which cases reach them.
    marks: RefCell<Vec<u8>>,
}

impl Lines {
    /// Fills the empty `folder`. None unless the engine was built from a source whose files its lab names.
    pub async fn prepare(
        jobs: &JobRunner,
        plans: (Option<&Plan>, &Plan),
        prefix: &Path,
        folder: PathBuf,
    ) -> Result<Option<Self>> {
        let Some(counts) = plans.1.lab.hunt.code.files.as_ref().filter(|_| !plans.1.is_prebuilt())
        else {
            return Ok(None);
        };
        let changes = changes::between(jobs, plans, &counts.0, &folder).await?;
        fs::write(folder.join(LIBRARY), LIBRARY_BYTES)?;
        fs::write(folder.join(PYTHON), include_bytes!("reprolab_lines.py"))?;
        let mut source = SourceLines { changed_text: changes.text, ..SourceLines::default() };
        let (mut numbers, mut places) = (BTreeMap::new(), Vec::new());
        let mut number_of = |file: &str, line: u32| {
            let is_changed = changes.lines.get(file).is_some_and(|it| it.contains(&line));
            *numbers
                .entry((file.to_owned(), line))
                .or_insert_with(|| source.add(file, line, is_changed))
        };
        let is_module = |it: &&str| {
            (it.starts_with("bin/") || it.starts_with("lib/")) && !prefix.join(it).is_symlink()
        };
        for name in files::list(prefix)?.iter().filter_map(|it| it.to_str()).filter(is_module) {
            let mut own = Vec::new();
            for (file, lines) in
                table::of_module(&jobs.progress, &prefix.join(name), &counts.0).await?
            {
                for (line, addresses) in lines {
                    let number = number_of(&file, line);
                    own.extend(addresses.into_iter().map(|it| (it, number)));
                }
            }
            places.extend(table::encoded(name, own));
        }
        // Python has far too many lines to watch them all, so only changed files count.
        let mut of_python = json!({});
        for file in
            changes.lines.keys().filter(|it| it.ends_with(".py") && prefix.join(it).exists())
        {
            let listed = jobs
                .run(&Job::of([Path::new("python3"), &folder.join(PYTHON), &prefix.join(file)]))
                .await?;
            for line in serde_json::from_str::<Vec<u32>>(&listed)? {
                of_python[format!("/{file}")][line.to_string()] = number_of(file, line).into();
            }
        }
        fs::write(folder.join(PLACES), places)?;
        files::write_json(&folder.join("python.json"), &of_python)?;
        // An image may run as any user.
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755))?;
        source.changed_files = changes.lines.into_keys().collect();
        let marks = RefCell::new(vec![WATCHED; source.lines.len()]);
        Ok(Some(Self { source, folder, marks }))
    }
}

/// The marks of one engine at a time.
pub struct LineWatch {
    lines: Rc<Lines>,
    path: PathBuf,
    file: File,
}

impl LineWatch {
    pub fn new(lines: &Rc<Lines>, path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        file.set_permissions(PermissionsExt::from_mode(0o666))?;
        Ok(Self { lines: lines.clone(), path, file })
    }

    pub fn mounts(&self) -> [Mount; 2] {
        [Mount::read_only(&self.lines.folder), Mount::writable(&self.path)]
    }

    /// For an engine that is about to start.
    pub fn reset(&self) -> Result<()> {
        Ok(self.file.write_all_at(&self.lines.marks.borrow(), 0)?)
    }

    pub fn attach(&self, command: &mut Command) {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        command.env.insert("REPROLAB_REACHED".into(), text(&self.path));
        command.env.insert("REPROLAB_PLACES".into(), text(&self.lines.folder.join(PLACES)));
        command.prepend("LD_PRELOAD", text(&self.lines.folder.join(LIBRARY)));
        command.prepend("PYTHONPATH", text(&self.lines.folder));
    }

    /// The numbers of the lines that have run since it was last asked, and were watched.
    pub fn take_reached(&self) -> Result<Vec<u32>> {
        let mut bytes = vec![0; self.lines.source.lines.len()];
        self.file.read_at(&mut bytes, 0)?;
        let (marks, mut all) = (&mut *self.lines.marks.borrow_mut(), Vec::new());
        for number in memchr::memchr_iter(HAS_RUN, &bytes) {
            self.file.write_all_at(&[KNOWN], number as u64)?;
            marks[number] =
                if self.lines.source.lines[number].is_changed { WATCHED } else { KNOWN };
            all.push(number as u32);
        }
        Ok(all)
    }
}
