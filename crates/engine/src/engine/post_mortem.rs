//! The stack that explains an end or a hang.

use nix::sys::signal::Signal;
use reprolab_core::record::{Exit, Stack};

use super::LiveEngine;
use crate::runtime::Child;
use crate::stacks::{Dump, Owner, logged};

impl LiveEngine {
    pub(super) fn take_crashes(&self, owner: Owner) -> Vec<Dump> {
        self.installation
            .state
            .stacks
            .iter()
            .flat_map(|stacks| stacks.take_crashes(owner))
            .collect()
    }

    /// `crashes` are of the process or its children, and `log` is what they last said. None for an
    /// end that has no stack by its nature, such as a plain exit.
    pub(super) async fn stack_of_end(
        &self,
        exit: Option<Exit>,
        crashes: &[&Dump],
        log: &str,
    ) -> Option<Stack> {
        let signal = exit.and_then(Exit::crash_signal);
        let dump = match signal {
            Some(signal) => crashes.iter().rfind(|dump| dump.signal == signal as i32),
            // A parent that exits because its worker crashed has nothing of its own to show.
            None => crashes.first(),
        };
        if let Some((dump, stacks)) = dump.zip(self.installation.state.stacks.as_ref().ok()) {
            let stack = stacks.of_crash(dump, &*self.sandbox).await;
            if dump.signal != Signal::SIGABRT as i32 || dump.was_sent {
                return Some(stack);
            }
            return Some(match logged::assertion(log) {
                None => logged::sanitizer_report(log).unwrap_or(stack),
                cause => Stack { cause, ..stack },
            });
        }
        if signal.is_none() && matches!(exit, Some(Exit::Signal(_))) {
            return None;
        }
        let reported = logged::sanitizer_report(log);
        let Some(signal) = signal else {
            return reported.or_else(|| logged::traceback(log)).or_else(|| logged::go_trace(log));
        };
        let why = self.installation.state.stacks.as_ref().err().cloned().unwrap_or(
            "the handler did not run; the program may be linked statically, have a handler of \
             its own, or have been started without its environment"
                .into(),
        );
        let cause = logged::assertion(log).filter(|_| signal == Signal::SIGABRT);
        reported.or(Some(Stack { cause, ..Stack::missing(why) }))
    }

    /// For the server's own process.
    pub(super) async fn stack_of_engine(&self, exit: Exit, log: &str) -> Option<Stack> {
        let new = self.take_crashes(Owner::Engine);
        let earlier = self.crashes.take();
        self.stack_of_end(Some(exit), &earlier.iter().chain(&new).collect::<Vec<_>>(), log).await
    }

    pub(super) async fn stack_of_hang(&self, child: &Child, owner: Owner) -> Stack {
        match &self.installation.state.stacks {
            Ok(stacks) => stacks.of_threads(child, owner, &*self.sandbox).await,
            Err(why) => Stack::missing(why),
        }
    }

    pub fn log_of_round(&self) -> String {
        self.record.log.text_since(self.watch.log_at_round)
    }
}
