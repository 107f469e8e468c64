//! One file of a record, read line by line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::rc::Rc;

/// No stored line or body is longer; this bounds what a damaged record can make us allocate.
pub const MAX_ITEM_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    Memory(Rc<[u8]>),
}

impl Default for Source {
    fn default() -> Self {
        Self::Memory(Rc::default())
    }
}

impl Source {
    pub fn each_line(&self, mut visit: impl FnMut(&[u8], u64)) {
        self.each_line_from(0, &mut |line, offset| {
            visit(line, offset);
            ControlFlow::Continue(())
        });
    }

    /// Visits each line with its offset. A file that is not there has no lines.
    pub fn each_line_from(
        &self,
        mut offset: u64,
        visit: &mut dyn FnMut(&[u8], u64) -> ControlFlow<()>,
    ) {
        let bytes: Box<dyn Read> = match self {
            Self::Memory(bytes) => Box::new(bytes.get(offset as usize..).unwrap_or_default()),
            Self::File(path) => {
                let Ok(mut file) = File::open(path) else { return };
                file.seek(SeekFrom::Start(offset)).ok();
                Box::new(file)
            }
        };
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 17, bytes), Vec::new());
        while let Ok(length @ 1..) = (&mut reader).take(MAX_ITEM_BYTES).read_until(b'\n', &mut line)
            && visit(&line, offset).is_continue()
        {
            offset += length as u64;
            line.clear();
        }
    }
}
