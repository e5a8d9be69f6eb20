//! The record of a job: a fold of its events, from which come its outcome and exit status.

mod ending;
mod observed;
mod stopping;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use serde::Serialize;

use super::Run;
use super::operations::{InFlight, Operations};
use crate::failure::{FORCED, OWN_ERROR};
use crate::job::{Cause, Class, Event, Kind, StateLock, Step, Verb};
use crate::provider::Named;
use crate::sys::process::Exit;
use ending::Ending;
use observed::Observed;
pub(super) use stopping::FirstCancel;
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
pub(super) enum Crash {
    Signal(i32),
    /// Of a fault of its own.
    Aborted,
    /// Nothing was left to see how.
    Unseen,
}

/// Who waits for tfleash's exit status.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Caller {
    /// The record was read from a journal, which does not say.
    #[default]
    Unknown,
    /// A person or a host, with no `tfleash -- CMD` in between.
    Outside,
    /// A shell inside `tfleash -- CMD`.
    ShellInScript,
    /// Any other program inside `tfleash -- CMD`.
    ProgramInScript,
}

/// What an install did with the plugin cache, by package.
#[derive(Default, Serialize)]
pub struct CacheUse {
    pub mode: &'static str,
    pub reused: Vec<String>,
    pub published: Vec<String>,
    pub unshared: Vec<String>,
}

#[derive(Default)]
pub struct Record {
    pub run: Run,
    pub cache: Option<CacheUse>,
    pub caller: Caller,
    pub has_journal: bool,
    /// `TFLEASH_JOURNAL_COPY` takes its journal off the machine.
    pub(super) is_copied: bool,

    pub has_started: bool,
    /// When the output first showed that the engine was past taking its lock.
    pub working_at: Option<Duration>,
    pub operations: Operations,
    pub(super) observed: Observed,
    pub(super) stopping: Stopping,
    pub(super) ending: Ending,
    /// Its caller had gone before it ended, so its last words may have had no reader.
    pub was_abandoned: bool,
    /// How tfleash exited.
    pub ended: Option<Exit>,
    /// The time of its latest event.
    pub last_at: Duration,

    /// Learnt since its death: the lock with this ID was its own, so no other can be.
    pub proven_lock: Option<String>,
    /// Learnt since its death: the state's lock has been free.
    lock_was_freed: bool,
    /// Learnt since its death: nothing more is to be done about it.
    pub is_settled: bool,
}

impl Record {
    pub fn new(run: Run, has_journal: bool) -> Self {
        Self { run, has_journal, ..Self::default() }
    }

    pub fn note(&mut self, now: Duration, event: Event) {
        self.last_at = self.last_at.max(now);
        match event {
            Event::Started { reads_errors } => {
                self.has_started = true;
                self.observed.reads_errors = reads_errors;
            }

            Event::Working | Event::Found { .. } | Event::Planned { .. } | Event::Announced(_) => {
                self.working_at.get_or_insert(now);
            }
            Event::Operation(operation) => {
                self.working_at.get_or_insert(now);
                self.observed.has_operations = true;
                self.operations.note(now, operation, self.cause().is_some());
            }
            Event::BlockedBy(lock) => {
                let is_hidden = self.run.state.as_ref().is_some_and(|state| state.hides_its_holder());
                self.observed.blocked_by = Some(if is_hidden { StateLock::default() } else { lock });
            }
            Event::UnlockFailed => self.observed.unlock_failed = true,
            Event::UploadFailed => self.observed.upload_failed = true,
            Event::TooManyFiles => self.observed.too_many_files = true,
            Event::Behind(is_behind) => self.observed.is_behind = is_behind,
            Event::Gap => self.observed.has_gap = true,

            Event::Cancelled(cancel) => {
                self.stopping.note_cancel(now, cancel);
                self.was_abandoned |= matches!(cancel.cause, Cause::FrontDied | Cause::ParentDied | Cause::Stop);
            }
            Event::Took { step, run: None, providers } => {
                self.stopping.note_step(now, step);
                if step != Step::Disconnect {
                    self.add_reaped(providers);
                }
            }
            Event::Took { step, run: Some(run), .. } if step.is_force() => self.stopping.forced.push(run),
            Event::CutShort(run) => self.stopping.cut_short.push(run),
            Event::StartedAfterCancel(run) => self.stopping.started_after.push(run),
            Event::RefusedAfterCancel(run) if self.stopping.refused.contains(&run) => {}
            Event::RefusedAfterCancel(run) => self.stopping.refused.push(run),
            Event::EndedCaller(signal) => self.stopping.substitute_signal = Some(signal),

            Event::ChildEnded(exit) => {
                self.ending.child = Some(exit);
                self.ending.at = now;
            }
            Event::EngineEnded(exit) => {
                self.ending.engine = Some(exit);
                self.ending.at = now;
            }
            Event::Vanished => {
                self.ending.has_vanished = true;
                self.ending.at = now;
            }
            Event::Swept(providers) => {
                // Those that are swept before an `init` are an earlier run's.
                self.ending.left_providers |= self.has_started && !providers.is_empty();
                self.add_reaped(providers);
            }
            Event::LostOutput => {
                self.ending.lost_output = true;
                self.was_abandoned = true;
            }
            Event::KeeperDied(exit) => self.ending.keeper = Some(exit),
            Event::ToldToQuit => self.ending.was_told_to_quit = true,
            Event::ErroredState => self.ending.errored_state = true,
            Event::Ended(exit) => self.ended = Some(exit),

            Event::LockProven(id) => self.proven_lock = Some(id),
            Event::LockFreed => self.lock_was_freed = true,
            Event::Settled => self.is_settled = true,

            Event::Took { .. }
            | Event::Asked { .. }
            | Event::HeardInterrupt
            | Event::MissedInterrupt
            | Event::Teardown(_)
            | Event::Finished
            | Event::Accounted(_)
            | Event::Differs(_) => {}
        }
    }

    pub fn add_reaped(&mut self, providers: Vec<Named>) {
        for provider in providers {
            if !self.ending.reaped.contains(&provider) {
                self.ending.reaped.push(provider);
            }
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        self.stopping.first_cancel.map(|first| first.cause)
    }

    pub fn is_stopping(&self) -> bool {
        self.was_cancelled_since(UNIX_EPOCH)
    }

    pub fn was_cancelled_since(&self, moment: SystemTime) -> bool {
        self.stopping.last_cancel_at.is_some_and(|at| self.run.started_at() + at >= moment)
            || self.run.has_lost_a_process()
    }

    /// Whether [`Self::in_flight`] can be relied on. It cannot at a terminal, or under `tofu -concise`.
    pub fn saw_progress(&self) -> bool {
        self.observed.has_operations && !self.observed.has_gap
    }

    /// With its output read and no sign of work in it, the engine had not begun to apply.
    pub fn may_have_missed_progress(&self) -> bool {
        self.observed.has_gap
            || (self.ending.has_vanished && self.observed.is_behind)
            || (!self.observed.has_operations && !self.run.shows_progress)
    }

    pub fn is_behind(&self) -> bool {
        self.observed.is_behind
    }

    pub(super) fn took(&self, step: Step) -> bool {
        self.stopping.time_of(step).is_some()
    }

    pub fn is_past_grace(&self) -> bool {
        self.stopping.steps.len() > 1
    }

    pub(super) fn was_forced(&self) -> bool {
        let killed_script = self.run.kind == Kind::Script && self.stopping.substitute_signal == Some(Signal::SIGKILL);
        killed_script || self.stopping.last_force().is_some()
    }

    /// SIGINT and SIGTERM are no crash: they kill an engine only before it listens, and so before it locks.
    pub(super) fn crash(&self) -> Option<Crash> {
        if self.ending.has_vanished && self.has_started && self.ending.child.is_none() {
            return Some(Crash::Unseen);
        }
        // A shim's status is its own, such as a pipeline's 141. Providers that were left show that it is the engine's.
        let is_engines =
            matches!(self.run.kind, Kind::Direct(_)) || self.ending.engine.is_some() || self.ending.left_providers;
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
        self.run.class() == Some(Class::Writes) || self.ending.left_providers || self.ending.was_told_to_quit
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

    /// Empty after a run that ended by itself: what did not complete has failed, and the engine has said so.
    pub fn in_flight(&self) -> Vec<InFlight> {
        if self.outcome() == Outcome::Completed { Vec::new() } else { self.operations.in_flight(self.ending.at) }
    }

    /// Whether the engine may have ended before it had saved and unlocked.
    pub fn ended_abruptly(&self) -> bool {
        let gave_up = self.stopping.engine_may_have_given_up(self.ending.at);
        // The host killed a shim, and its engine had gone by the time that tfleash looked.
        let was_hidden = matches!((self.run.kind, self.ending.child), (Kind::Shim(_), Some(Exit::Signal(_))))
            && self.stopping.signalled_at.is_some()
            && (self.ending.engine, self.stopping.substitute_signal) == (None, None);
        self.crash().is_some() || gave_up || was_hidden || self.took(Step::KillGroup)
    }

    pub fn lock_may_be_held(&self) -> bool {
        let is_kept = self.ending.errored_state && self.run.state.as_ref().is_some_and(|state| state.is_remote());
        self.run.takes_lock
            && self.observed.blocked_by.is_none()
            && (self.ended_abruptly() || self.observed.unlock_failed || is_kept)
    }

    /// Whether such an operation was, or may have been, under way at the end.
    pub(super) fn may_have_cut(&self, action: Verb) -> bool {
        self.may_have_missed_progress() || self.in_flight().iter().any(|open| open.action == action)
    }

    /// Whether the backend refused the state that the engine ended with. An upload that fails earlier only warns.
    pub fn upload_was_refused(&self) -> bool {
        self.ending.errored_state || self.observed.upload_failed
    }

    /// Whether objects may exist that are missing from state.
    pub fn may_have_lost_work(&self) -> bool {
        if !self.run.changes_objects() || self.observed.blocked_by.is_some() {
            return false;
        }
        let had_begun = self.observed.has_operations || self.may_have_missed_progress();
        let lost_a_create = (self.was_forced() || self.stopping.host_hit_providers) && self.may_have_cut(Verb::Create);
        self.upload_was_refused() || (had_begun && (self.ended_abruptly() || lost_a_create))
    }

    /// For a lock that outlives its holder. Whether Terraform's `console` takes one depends on its version.
    pub fn may_have_left_the_lock(&self) -> bool {
        let is_doubtful = (&*self.run.command, &*self.run.engine) == ("console", "terraform");
        self.lock_may_be_held() && !is_doubtful && !self.lock_was_freed && self.run.lock_outlives_it()
    }

    /// Whether it has left something for a person to deal with.
    pub fn is_unsettled(&self) -> bool {
        !self.is_settled && (self.may_have_lost_work() || self.may_have_left_the_lock())
    }

    /// Whether the user will see [`Self::exit`]. A job exits with its script's status and not with an inner run's,
    /// and a step that was killed has had its status already.
    pub(super) fn status_reaches_the_user(&self) -> bool {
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
            // Its stage is gone with its keeper, and with that the providers that it has installed.
            Some(Exit::Code(0)) if self.stopping.lost_keeper && self.run.command == "init" => Exit::Code(OWN_ERROR),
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
