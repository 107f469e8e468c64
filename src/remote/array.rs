//! The parts of one hunt, as one Slurm array or one indexed Job.

use std::cell::Cell;

use anyhow::Result;
use tokio::sync::OnceCell;

pub struct Array {
    /// Makes its name unique.
    pub suffix: u64,
    pub size: usize,
    /// What the scheduler calls it, once it has been asked for.
    id: OnceCell<String>,
    members: Cell<usize>,
}

impl Array {
    pub fn new(size: usize) -> Self {
        Self { suffix: fastrand::u64(..1 << 48), size, id: OnceCell::new(), members: Cell::new(0) }
    }

    /// The first member to come makes it, and the others wait for that.
    pub async fn make(&self, make: impl Future<Output = Result<String>>) -> Result<&String> {
        self.id.get_or_try_init(|| make).await
    }

    pub fn id(&self) -> Option<&String> {
        self.id.get()
    }

    pub fn join(&self) {
        self.members.update(|count| count + 1);
    }

    /// Returns whether it was the last, which must remove the array.
    pub fn leave(&self) -> bool {
        self.members.update(|count| count.saturating_sub(1));
        self.members.get() == 0
    }
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub array: &'a Array,
    pub index: usize,
}

impl Member<'_> {
    /// For a job that is in no array, a new one.
    pub fn suffix(member: Option<Self>) -> u64 {
        member.map_or_else(|| fastrand::u64(..1 << 48), |it| it.array.suffix)
    }
}
