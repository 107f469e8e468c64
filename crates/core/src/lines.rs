//! The lines of an engine's source that have code, each with a number.

#[derive(Clone, Debug, Default)]
pub struct SourceLines {
    pub files: Vec<String>,
    /// By number.
    pub lines: Vec<Line>,
    /// By a patch, or against a comparison's baseline. Some may not have been built.
    pub changed_files: Vec<String>,
    /// The changed lines and those around them.
    pub changed_text: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// An index into `files`.
    pub file: usize,
    pub line: u32,
    pub is_changed: bool,
}

impl SourceLines {
    /// Returns the line's number.
    pub fn add(&mut self, file: &str, line: u32, is_changed: bool) -> u32 {
        let known = self.files.iter().rposition(|it| it == file);
        let file = known.unwrap_or_else(|| {
            self.files.push(file.into());
            self.files.len() - 1
        });
        self.lines.push(Line { file, line, is_changed });
        self.lines.len() as u32 - 1
    }
}
