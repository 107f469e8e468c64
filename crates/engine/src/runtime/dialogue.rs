//! A helper program that answers each line of its input with one line.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// It also ends by itself when its input does, so a kill of this process leaves none behind.
pub struct Dialogue {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Dialogue {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(Self { child, answers })
    }

    /// The answer is empty if the program has ended.
    pub fn ask(&mut self, question: &str) -> io::Result<String> {
        self.child.stdin.iter_mut().try_for_each(|it| writeln!(it, "{question}"))?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer).map(|_| answer)
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        self.child.stdin.take();
        self.child.wait().ok();
    }
}
