//! The order of a script's requests, among which threads and tasks send some together.

use std::time::Duration;

use reprolab_core::scenario::Time;

use crate::request::{Request, Step};

/// The first requests of tasks that run together share a step, and so do their second ones.
#[derive(Default)]
pub struct Schedule {
    pub steps: Vec<Step>,
    /// The first step of the tasks that are running, and how long ago they began.
    running: Option<(usize, Duration)>,
    /// Within a task: the step of its next request, and the pause before that.
    task: Option<(usize, Duration)>,
}

impl Schedule {
    /// False within a task, which then simply goes on.
    pub fn begin_task(&mut self) -> bool {
        let is_new = self.task.is_none();
        if is_new {
            self.task = Some(*self.running.get_or_insert((self.steps.len(), Duration::ZERO)));
        }
        is_new
    }

    pub fn end_task(&mut self) {
        self.task = None;
    }

    /// The script waits for its tasks.
    pub fn join(&mut self) {
        self.running.take_if(|_| self.task.is_none());
    }

    pub fn sleep(&mut self, pause: Duration) {
        match self.task.as_mut().or(self.running.as_mut()) {
            Some((_, delay)) => *delay += pause,
            None => self.steps.push(Step::Wait(pause)),
        }
    }

    pub fn send(&mut self, mut request: Request) {
        let Some((at, delay)) = self.task.as_mut().or(self.running.as_mut()) else {
            return self.steps.push(Step::Send(vec![request]));
        };
        request.after = Some(Time(std::mem::take(delay))).filter(|it| !it.0.is_zero());
        request.in_loop.iter_mut().for_each(|it| it.is_concurrent = true);
        match self.steps.get_mut(*at) {
            Some(Step::Send(together)) => together.push(request),
            _ => self.steps.push(Step::Send(vec![request])),
        }
        *at += 1;
    }
}
