//! The record of a supervised run, from which come the exit status, the summary and the JSON line.

mod json;
mod summary;

use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

pub use json::append;
pub use summary::summarise;

use crate::failure::FORCED;
use crate::invocation::Invocation;
use crate::ladder::{Cancel, Cause, Step};
use crate::provider::Provider;
use crate::rescue::progress::{InFlight, Progress};
use crate::sys::process::Exit;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The engine ended by itself, with any status.
    Completed,
    /// It was cancelled, and the first interrupt was enough.
    Interrupted,
    Forced,
    /// Something else killed the engine or the keeper.
    Crashed,
    NotStarted,
}

/// What became of the engine.
#[derive(Clone, Copy, PartialEq)]
enum End {
    NotStarted,
    /// `child` is how the keeper's child ended. It differs from `engine` if that was a shim and died first.
    Exited {
        child: Exit,
        engine: Exit,
    },
    KeeperDied {
        exit: Exit,
        engine_was_running: bool,
    },
}

pub struct Record {
    command: &'static str,
    takes_lock: bool,
    pub started_at: SystemTime,
    started: Instant,
    cause: Option<Cause>,
    pub cancelled_at: Option<Duration>,
    deadline_passed: bool,
    /// When someone else sent the engine an interrupt that it took for its second.
    interrupted_again_at: Option<Duration>,
    ended_at: Duration,
    pub steps: Vec<(Step, Duration)>,
    end: End,
    /// The engine exited of a fault of its own, without shutting down.
    pub aborted: bool,
    /// The host killed a shim, and its engine had gone by the time that tfleash looked.
    pub end_was_hidden: bool,
    pub reads_progress: bool,
    in_flight: Vec<InFlight>,
    unlock_failed: bool,
    pub reaped: Vec<Provider>,
    pub cache: Value,
}

impl Record {
    pub fn begin(invocation: &Invocation) -> Self {
        Self {
            command: invocation.command,
            takes_lock: invocation.takes_lock(),
            started_at: SystemTime::now(),
            started: Instant::now(),
            cause: None,
            cancelled_at: None,
            deadline_passed: false,
            interrupted_again_at: None,
            ended_at: Duration::ZERO,
            steps: Vec::new(),
            end: End::NotStarted,
            aborted: false,
            end_was_hidden: false,
            reads_progress: false,
            in_flight: Vec::new(),
            unlock_failed: false,
            reaped: Vec::new(),
            cache: Value::Null,
        }
    }

    pub fn note_cancel(&mut self, now: Duration, cancel: Cancel) {
        self.cause.get_or_insert(cancel.cause);
        self.cancelled_at.get_or_insert(now);
        self.deadline_passed |= cancel.cause == Cause::Deadline;
        if cancel.reached_engine && !self.steps.is_empty() {
            self.interrupted_again_at.get_or_insert(now);
        }
    }

    pub fn note_exit(&mut self, now: Duration, engine: Exit) {
        self.ended_at = now;
        let child = if let End::Exited { child, .. } = self.end { child } else { engine };
        self.end = End::Exited { child, engine };
    }

    pub fn note_keeper_death(&mut self, exit: Exit, engine_was_running: bool) {
        self.end = End::KeeperDied { exit, engine_was_running };
    }

    pub fn note_sweep(&mut self, killed: Vec<Provider>) {
        for provider in killed {
            if !self.reaped.iter().any(|known| known.process.pid == provider.process.pid) {
                self.reaped.push(provider);
            }
        }
    }

    pub fn note_progress(&mut self, progress: &Progress, now: Duration) {
        self.unlock_failed = progress.unlock_failed;
        // After a run that ended by itself, what did not complete has failed, and the engine has said so.
        if self.outcome() != Outcome::Completed {
            self.in_flight = progress.in_flight(now);
        }
    }

    fn took(&self, step: Step) -> bool {
        self.steps.iter().any(|&(taken, _)| taken == step)
    }

    pub fn was_forced(&self) -> bool {
        self.steps.iter().any(|(step, _)| step.is_force())
    }

    /// Whether the engine died of a signal, which a shim that does not `exec` shows as 128 and its number.
    ///
    /// SIGINT and SIGTERM do not count: they kill an engine only before it listens, and so before it locks.
    pub fn engine_crashed(&self) -> bool {
        match self.end {
            End::NotStarted => false,
            End::Exited { engine, .. } => {
                let signal = engine.status() - 128;
                self.aborted || ((1..=64).contains(&signal) && !matches!(signal, libc::SIGINT | libc::SIGTERM))
            }
            End::KeeperDied { engine_was_running, .. } => engine_was_running,
        }
    }

    fn engine_ran(&self) -> bool {
        matches!(self.end, End::Exited { .. } | End::KeeperDied { engine_was_running: true, .. })
    }

    pub fn engine_succeeded(&self) -> bool {
        matches!(self.end, End::Exited { child: Exit::Code(0), .. })
    }

    pub fn outcome(&self) -> Outcome {
        match self.end {
            End::NotStarted => Outcome::NotStarted,
            End::KeeperDied { .. } => Outcome::Crashed,
            _ if self.was_forced() => Outcome::Forced,
            _ if self.engine_crashed() => Outcome::Crashed,
            _ if self.cause.is_some() => Outcome::Interrupted,
            _ => Outcome::Completed,
        }
    }

    /// After a second interrupt the engine gives its operation 5 s to end, which includes unlocking, and then
    /// exits regardless. So only an exit that comes sooner shows that it got that far.
    fn was_cut_short(&self) -> bool {
        let second = self.steps.iter().find(|(step, _)| *step == Step::SecondInterrupt).map(|&(_, at)| at);
        let gave_up =
            second.into_iter().chain(self.interrupted_again_at).any(|at| self.ended_at >= at + Duration::from_secs(4));
        self.engine_crashed() || gave_up || self.end_was_hidden
    }

    fn lock_may_be_held(&self) -> bool {
        self.takes_lock && (self.was_cut_short() || self.unlock_failed)
    }

    /// How tfleash is to exit, once the output has been drained.
    pub fn exit(&self, lost_output: bool) -> Exit {
        match (self.end, self.cause) {
            _ if self.was_forced() || self.deadline_passed => Exit::Code(FORCED),
            _ if lost_output => Exit::Signal(libc::SIGPIPE),
            (End::Exited { child: exit, .. } | End::KeeperDied { exit, .. }, _) => exit,
            // Cancelled while waiting to start, it dies as an engine does that is not listening yet.
            (End::NotStarted, Some(Cause::Signal(signal))) => Exit::Signal(signal as i32),
            (End::NotStarted, _) => Exit::Signal(libc::SIGINT),
        }
    }
}

fn signal_name(number: i32) -> String {
    nix::sys::signal::Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.to_string())
}
