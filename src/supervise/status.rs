//! How a run stands: a fold of its events, from which come its outcome and tfleash's exit status.

mod ending;
mod stopping;

use std::time::Duration;

use nix::sys::signal::Signal;

use super::event::Event;
use crate::cancel::{Cause, Class, Kind, Notice, Step};
use crate::failure::FORCED;
use crate::provider::Named;
use crate::sys::process::Exit;
use ending::Ending;
pub use stopping::FirstCancel;
use stopping::Stopping;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The engine ended by itself, with any status.
    Completed,
    /// It was cancelled, and the first interrupt was enough.
    Interrupted,
    Forced,
    /// Something else killed the engine, or all of tfleash.
    Crashed,
    NotStarted,
}

impl Outcome {
    /// Its name in the report.
    pub fn key(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Interrupted => "interrupted",
            Self::Forced => "forced",
            Self::Crashed => "crashed",
            Self::NotStarted => "not_started",
        }
    }
}

/// How an engine ended without shutting down.
#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    Signal(i32),
    /// Of a fault of its own.
    Aborted,
    /// Nothing was left to see how.
    Unseen,
}

/// Who waits for tfleash's exit status.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Caller {
    /// The status was made again from its events, which do not say.
    #[default]
    Unknown,
    /// A person or a host, with no `tfleash -- CMD` in between.
    Outside,
    /// A shell inside `tfleash -- CMD`.
    ShellInScript,
    /// Any other program inside `tfleash -- CMD`.
    ProgramInScript,
}

#[derive(Default)]
pub struct RunStatus {
    pub kind: Kind,
    pub caller: Caller,
    pub has_started: bool,
    pub stopping: Stopping,
    pub ending: Ending,
    /// Its caller had gone before it ended, so its last words may have had no reader.
    pub was_abandoned: bool,
    /// How tfleash exited.
    pub ended: Option<Exit>,
}

impl RunStatus {
    pub fn new(kind: Kind, caller: Caller) -> Self {
        Self { kind, caller, ..Self::default() }
    }

    pub fn note(&mut self, now: Duration, event: &Event) {
        match *event {
            Event::Started { .. } => self.has_started = true,
            Event::Cancelled(cancel) => {
                self.stopping.note_cancel(now, cancel);
                self.was_abandoned |= matches!(cancel.cause, Cause::FrontDied | Cause::ParentDied | Cause::Stop);
            }
            Event::Stopping(ref notice) => self.note_notice(now, notice.clone()),
            Event::ChildEnded(exit) => (self.ending.child, self.ending.at) = (Some(exit), now),
            Event::EngineEnded(exit) => (self.ending.engine, self.ending.at) = (Some(exit), now),
            Event::Swept(ref providers) => {
                // Those that are swept before an `init` are an earlier run's.
                self.ending.left_providers |= self.has_started && !providers.is_empty();
                self.add_reaped(providers.clone());
            }
            Event::LostOutput => (self.ending.lost_output, self.was_abandoned) = (true, true),
            Event::KeeperDied(exit) => self.ending.keeper = Some(exit),
            Event::ToldToQuit => self.ending.was_told_to_quit = true,
            Event::Ended(exit) => self.ended = Some(exit),
            Event::Output(_) => {}
        }
    }

    fn note_notice(&mut self, now: Duration, notice: Notice) {
        match notice {
            Notice::Took { step, run: None, providers } => {
                self.stopping.note_step(now, step);
                if step != Step::Disconnect {
                    self.add_reaped(providers);
                }
            }
            Notice::Took { step, run: Some(run), .. } if step.is_force() => self.stopping.forced.push(run),
            Notice::CutShort(run) => self.stopping.cut_short.push(run),
            Notice::StartedAfterCancel(run) => self.stopping.started_after.push(run),
            Notice::RefusedAfterCancel(run) if !self.stopping.refused.contains(&run) => self.stopping.refused.push(run),
            Notice::EndedCaller(signal) => self.stopping.substitute_signal = Some(signal),
            Notice::Took { .. } | Notice::RefusedAfterCancel(_) | Notice::Asked { .. } | Notice::MissedInterrupt => {}
        }
    }

    fn add_reaped(&mut self, providers: Vec<Named>) {
        for provider in providers {
            if !self.ending.reaped.contains(&provider) {
                self.ending.reaped.push(provider);
            }
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        self.stopping.first_cancel.map(|first| first.cause)
    }

    pub fn took(&self, step: Step) -> bool {
        self.stopping.time_of(step).is_some()
    }

    pub fn is_past_grace(&self) -> bool {
        self.stopping.steps.len() > 1
    }

    pub fn was_forced(&self) -> bool {
        let killed_script = self.kind == Kind::Script && self.stopping.substitute_signal == Some(Signal::SIGKILL);
        killed_script || self.stopping.last_force().is_some()
    }

    /// SIGINT and SIGTERM are no crash: they kill an engine only before it listens, and so before it locks.
    pub fn crash(&self) -> Option<Crash> {
        if self.ending.has_vanished && self.has_started && self.ending.child.is_none() {
            return Some(Crash::Unseen);
        }
        // A shim's status is its own, such as a pipeline's 141. Providers that were left show that it is the engine's.
        let is_engines =
            matches!(self.kind, Kind::Direct(_)) || self.ending.engine.is_some() || self.ending.left_providers;
        let signal =
            match self.ending.engine.or(self.ending.child.filter(|_| self.stopping.substitute_signal.is_none()))? {
                Exit::Signal(number) => number,
                Exit::Code(code @ 129..=192) if is_engines || code == 128 + libc::SIGKILL => code - 128,
                // 11 is the engine's status for a panic, and 2 is Go's for a fatal error or SIGQUIT.
                Exit::Code(11) if is_engines => return Some(Crash::Aborted),
                Exit::Code(2) if is_engines && self.two_is_no_answer() => return Some(Crash::Aborted),
                Exit::Code(_) => return None,
            };
        (!matches!(signal, libc::SIGINT | libc::SIGTERM)).then_some(Crash::Signal(signal))
    }

    /// To `plan -detailed-exitcode` it means that there are changes, and that plan leaves no provider.
    fn two_is_no_answer(&self) -> bool {
        self.kind.class() == Some(Class::Writes) || self.ending.left_providers || self.ending.was_told_to_quit
    }

    pub fn has_succeeded(&self) -> bool {
        self.ending.status() == Some(Exit::Code(0))
    }

    pub fn outcome(&self) -> Outcome {
        if self.ending.keeper.is_some() || self.ending.has_vanished {
            Outcome::Crashed
        } else if !self.has_started {
            Outcome::NotStarted
        } else if self.was_forced() {
            Outcome::Forced
        } else if self.crash().is_some() {
            Outcome::Crashed
        } else if self.cause().is_some() {
            Outcome::Interrupted
        } else {
            Outcome::Completed
        }
    }

    pub fn is_abrupt(&self) -> bool {
        matches!(self.outcome(), Outcome::Forced | Outcome::Crashed)
            || (self.stopping.deadline.is_some() && self.has_started)
    }

    /// Whether the engine may have ended before it had saved and unlocked.
    pub fn ended_abruptly(&self) -> bool {
        let gave_up = self.stopping.engine_may_have_given_up(self.ending.at);
        // The host killed a shim, and its engine had gone by the time that tfleash looked.
        let was_hidden = matches!((self.kind, self.ending.child), (Kind::Shim(_), Some(Exit::Signal(_))))
            && self.stopping.signalled_at.is_some()
            && (self.ending.engine, self.stopping.substitute_signal) == (None, None);
        self.crash().is_some() || gave_up || was_hidden || self.took(Step::KillGroup)
    }

    /// Whether the user will see [`Self::exit`]. A job exits with its script's status and not with an inner run's,
    /// and a step that was killed has had its status already.
    pub fn status_reaches_the_user(&self) -> bool {
        self.caller == Caller::Outside && !self.was_abandoned
    }

    /// How tfleash is to exit, once the output has been drained.
    pub fn exit(&self) -> Exit {
        let signal = self.cause().map(Cause::signal);
        let by_sigint = signal == Some(Signal::SIGINT);
        match self.ending.keeper.or(self.ending.status()) {
            _ if self.was_forced() || self.stopping.deadline.is_some() => Exit::Code(FORCED),
            _ if self.ending.lost_output => Exit::Signal(libc::SIGPIPE),
            Some(Exit::Code(0)) if !self.stopping.cut_short.is_empty() || !self.stopping.refused.is_empty() => {
                Exit::Code(128 + signal.map_or(0, |signal| signal as i32))
            }
            // The shim died of the SIGTERM that it got in place of a SIGINT. If a bash has started tfleash, that one
            // would carry on after its own SIGINT unless its child dies of one.
            Some(Exit::Signal(libc::SIGTERM)) if by_sigint && self.stopping.substitute_signal.is_some() => {
                Exit::Signal(libc::SIGINT)
            }
            // The same goes for a shell inside a script. Any other caller gets the engine's own status: Node
            // reports a death by signal as the code `null`, which `if (!code)` takes for success.
            Some(Exit::Code(1..)) if by_sigint && self.caller == Caller::ShellInScript => Exit::Signal(libc::SIGINT),
            Some(exit) => exit,
            // Cancelled while waiting to start, it dies as an engine does that is not listening yet.
            None => match self.cause() {
                Some(Cause::Signal(signal)) => Exit::Signal(signal as i32),
                _ => Exit::Signal(libc::SIGINT),
            },
        }
    }
}
