//! The record of a run: its status, what its output showed, and so what it may have left for a person to deal with.

mod observed;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::operations::{InFlight, Operations};
use super::{Note, Run};
use crate::engine::output::{Observation, StateLock, Verb};
use crate::invocation::Subcommand;
use crate::supervise::{Caller, Event, Outcome, RunStatus};
use observed::Observed;

#[derive(Default)]
pub struct Record {
    pub run: Run,
    pub status: RunStatus,
    pub has_journal: bool,
    /// `TFLEASH_JOURNAL_COPY` takes its journal off the machine.
    pub(super) is_copied: bool,

    /// When the output first showed that the engine was past taking its lock.
    pub working_at: Option<Duration>,
    pub operations: Operations,
    pub(super) observed: Observed,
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
        Self { status: RunStatus::new(run.kind, Caller::Unknown), run, has_journal, ..Self::default() }
    }

    pub fn note(&mut self, now: Duration, note: Note) {
        self.last_at = self.last_at.max(now);
        match note {
            Note::Event(Event::Output(seen)) => self.note_output(now, seen),
            Note::Event(event) => {
                self.observed.reads_errors |= event == Event::Started { reads_errors: true };
                self.status.note(now, &event);
            }
            Note::ErroredState => self.observed.errored_state = true,
            Note::Behind(is_behind) => self.observed.is_behind = is_behind,
            Note::Gap => self.observed.has_gap = true,
            Note::Vanished => (self.status.ending.has_vanished, self.status.ending.at) = (true, now),
            Note::LockProven(id) => self.proven_lock = Some(id),
            Note::LockFreed => self.lock_was_freed = true,
            Note::Settled => self.is_settled = true,
            Note::Accounted(_) | Note::Differs(_) => {}
        }
    }

    fn note_output(&mut self, now: Duration, seen: Observation) {
        match seen {
            Observation::Working
            | Observation::Found { .. }
            | Observation::Planned { .. }
            | Observation::Announced(_) => {
                self.working_at.get_or_insert(now);
            }
            Observation::Operation(operation) => {
                self.working_at.get_or_insert(now);
                self.observed.has_operations = true;
                self.operations.note(now, operation, self.status.cause().is_some());
            }
            Observation::BlockedBy(lock) => {
                let is_hidden = self.run.state.as_ref().is_some_and(|state| state.hides_its_holder());
                self.observed.blocked_by = Some(if is_hidden { StateLock::default() } else { lock });
            }
            Observation::UnlockFailed => self.observed.unlock_failed = true,
            Observation::UploadFailed => self.observed.upload_failed = true,
            Observation::TooManyFiles => self.observed.too_many_files = true,
            Observation::HeardInterrupt | Observation::Teardown(_) | Observation::Finished => {}
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.was_cancelled_since(UNIX_EPOCH)
    }

    pub fn was_cancelled_since(&self, moment: SystemTime) -> bool {
        self.status.stopping.last_cancel_at.is_some_and(|at| self.run.started_at() + at >= moment)
            || self.run.has_lost_a_process()
    }

    /// Whether [`Self::in_flight`] can be relied on. It cannot at a terminal, or under `tofu -concise`.
    pub fn saw_progress(&self) -> bool {
        self.observed.has_operations && !self.observed.has_gap
    }

    /// With its output read and no sign of work in it, the engine had not begun to apply.
    pub fn may_have_missed_progress(&self) -> bool {
        self.observed.has_gap
            || (self.status.ending.has_vanished && self.observed.is_behind)
            || (!self.observed.has_operations && !self.run.shows_progress)
    }

    pub fn is_behind(&self) -> bool {
        self.observed.is_behind
    }

    /// Empty after a run that ended by itself: what did not complete has failed, and the engine has said so.
    pub fn in_flight(&self) -> Vec<InFlight> {
        if self.status.outcome() == Outcome::Completed {
            Vec::new()
        } else {
            self.operations.in_flight(self.status.ending.at)
        }
    }

    pub fn lock_may_be_held(&self) -> bool {
        let is_kept = self.observed.errored_state && self.run.state.as_ref().is_some_and(|state| state.is_remote());
        self.run.takes_lock
            && self.observed.blocked_by.is_none()
            && (self.status.ended_abruptly() || self.observed.unlock_failed || is_kept)
    }

    /// Whether such an operation was, or may have been, under way at the end.
    pub(super) fn may_have_cut(&self, action: Verb) -> bool {
        self.may_have_missed_progress() || self.in_flight().iter().any(|open| open.action == action)
    }

    /// Whether the backend refused the state that the engine ended with. An upload that fails earlier only warns.
    pub fn upload_was_refused(&self) -> bool {
        self.observed.errored_state || self.observed.upload_failed
    }

    /// Whether objects may exist that are missing from state.
    pub fn may_have_lost_work(&self) -> bool {
        if !self.run.changes_objects() || self.observed.blocked_by.is_some() {
            return false;
        }
        let had_begun = self.observed.has_operations || self.may_have_missed_progress();
        let lost_a_create =
            (self.status.was_forced() || self.status.stopping.host_hit_providers) && self.may_have_cut(Verb::Create);
        self.upload_was_refused() || (had_begun && (self.status.ended_abruptly() || lost_a_create))
    }

    /// For a lock that outlives its holder. Whether Terraform's `console` takes one depends on its version.
    pub fn may_have_left_the_lock(&self) -> bool {
        let is_doubtful = self.run.command == Subcommand::Console && self.run.engine == "terraform";
        self.lock_may_be_held() && !is_doubtful && !self.lock_was_freed && self.run.lock_outlives_it()
    }

    /// Whether it has left something for a person to deal with.
    pub fn is_unsettled(&self) -> bool {
        !self.is_settled && (self.may_have_lost_work() || self.may_have_left_the_lock())
    }
}
