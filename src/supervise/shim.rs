//! Interrupting an engine that runs behind a shim.
//!
//! The shim is spared at first: it, or a `tee` in it, would die of SIGINT, and the engine then of SIGPIPE with
//! the lock held. But it must not carry on, say with a retry. So whatever is left after the engine is next.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::job::Job;
use super::members;
use crate::sys::process::{Handle, Process};

/// For a shim to pass on its engine's last output and status.
const TIME_TO_FINISH: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Shim {
    interrupted: Vec<Handle>,
    /// When to interrupt what is left.
    pub due: Option<Duration>,
}

impl Shim {
    pub fn interrupt(&mut self, job: &mut Job) {
        self.due = None;
        self.interrupted = members::engines(job.group).iter().filter_map(Process::handle).collect();
        if self.interrupted.is_empty() {
            return job.signal_group(Signal::SIGINT);
        }
        job.terminal.take_back(job.group);
        self.interrupted.iter().for_each(|engine| drop(engine.signal(Signal::SIGINT)));
        job.group.signal(Signal::SIGCONT);
    }

    /// Becomes readable when [`Self::follow_up`] has something to do.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.interrupted.first()?.fd()
    }

    pub fn follow_up(&mut self, job: &mut Job, now: Duration) {
        let was_waiting = !self.interrupted.is_empty();
        self.interrupted.retain(|engine| !engine.has_exited());
        if was_waiting && self.interrupted.is_empty() {
            self.due = Some(now + TIME_TO_FINISH);
        } else if self.due.is_some_and(|due| due <= now) {
            self.interrupt(job);
        }
    }
}
