//! The record of a run. It listens to the core's events, keeps them in a file, and folds them into a [`Record`]. The
//! summary, the report and `tfleash self status` are views of that.

mod copier;
pub mod file;
pub mod folder;
pub mod inputs;
mod neighbour;
mod note;
pub mod operations;
pub mod plan_file;
mod record;
pub mod report;
mod run;
pub mod state;
pub mod summary;

use std::path::Path;
use std::time::Duration;

use nix::unistd::{Pid, getpid};

pub use copier::Copier;
pub use note::Note;
pub use record::Record;
pub use run::{Birth, Run};

use crate::cancel::Notice;
use crate::engine::output::{Observation, Operation, Progress, Verb};
use crate::invocation::Subcommand;
use crate::message::{debug, say};
use crate::supervise::{Caller, Event, Listener, Wishes};
use crate::sys::{os, process};
use file::Writer;

/// How long a create may stay in memory alone. A quick run thus never waits for the disk.
const SYNC_WITHIN: Duration = Duration::from_secs(1);

/// One line of progress often has others on its heels. Those that tfleash has not read when it is killed are in no
/// journal, so for this long after each line the journal says that it may be behind.
const BURST: Duration = Duration::from_millis(250);

pub struct Journal {
    pub record: Record,
    /// `None` for a command that neither locks nor makes anything, and where no file can be had.
    file: Option<Writer>,
    /// When it holds something that recovery needs: by when that is to be on the disk.
    sync_at: Option<Duration>,
    /// Until when the engine is taken to be in a [`BURST`].
    burst_until: Option<Duration>,
    /// What a saved plan says. It is noted with the first progress line, since it would pass for a sign of the lock.
    pub saved_plan: Vec<Observation>,
    pub copier: Copier,
    copy: CopyStatus,
}

/// How the journal's copy stands to its file.
#[derive(PartialEq)]
enum CopyStatus {
    /// The run has created and deleted nothing.
    NotNeeded,
    Owed,
    Requested,
}

impl Journal {
    pub fn new(run: Run, caller: Caller, dir: Option<&Path>, copier: Copier) -> Self {
        let dir = dir.filter(|_| run.keeps_journal());
        let file =
            dir.and_then(|dir| Writer::create(dir, &run).inspect_err(|error| debug!("no journal: {error}")).ok());
        if copier.is_on() && file.is_none() && run.changes_objects() {
            say!("TFLEASH_JOURNAL_COPY has nothing to copy, as no journal can be kept; `tfleash self doctor` says why");
        }
        let mut record = Record::new(run, file.is_some());
        record.status.caller = caller;
        record.is_copied = copier.is_on() && file.is_some();
        Self {
            record,
            file,
            sync_at: None,
            burst_until: None,
            saved_plan: Vec::new(),
            copier,
            copy: CopyStatus::NotNeeded,
        }
    }

    /// For the keeper, which alone knows both processes.
    pub fn begin(&mut self) {
        if let Some(file) = &mut self.file {
            let run = &mut self.record.run;
            run.keeper = Birth::of(getpid());
            run.boot = os::boot_id();
            file.begin(run.clone());
        }
    }

    /// Once the engine has gone. `console_may_lock` asks it for its version, and so is called only if that matters.
    pub fn look_around(&mut self, console_may_lock: impl FnOnce() -> bool) {
        let Record { run, status, last_at, .. } = &self.record;
        if status.has_started
            && run.state.is_some()
            && run.errored_state().is_some_and(|written| written >= run.started_at())
        {
            self.keep(*last_at, Note::ErroredState);
        }
        if self.record.run.command == Subcommand::Console && self.record.lock_may_be_held() {
            self.record.run.takes_lock = console_may_lock();
        }
    }

    fn keep(&mut self, now: Duration, note: Note) {
        if is_worth_keeping(&note) {
            self.sync_at = self.sync_at.or(self.file.as_ref().map(|_| now + SYNC_WITHIN));
            self.copy = CopyStatus::Owed;
        }
        if let Some(file) = &mut self.file {
            file.append(now, &note);
        }
        self.record.note(now, note);
    }

    fn note_output(&mut self, now: Duration, seen: Observation) {
        let changes_objects = self.record.run.changes_objects();
        let is_progress = matches!(&seen, Observation::Operation(operation) if operation.stage != Progress::Heartbeat);
        if changes_objects && (is_progress || matches!(seen, Observation::Announced(_))) {
            self.burst_until = Some(now + BURST);
            self.set_behind(now, true);
        }
        if is_progress {
            std::mem::take(&mut self.saved_plan).into_iter().for_each(|seen| self.keep(now, seen.into()));
        }
        match seen {
            // Only recovery reads what a run found and planned, and only of a run that changes objects.
            Observation::Found { .. } | Observation::Planned { .. } if !changes_objects => {
                if self.record.working_at.is_none() {
                    self.keep(now, Observation::Working.into());
                }
            }
            Observation::HeardInterrupt => {}
            seen => self.keep(now, seen.into()),
        }
    }

    fn set_behind(&mut self, now: Duration, is_behind: bool) {
        if is_behind != self.record.is_behind() {
            self.keep(now, Note::Behind(is_behind));
        }
    }

    /// The file stays only if there is something to recover, or for `self stop` to say what nobody was left to read.
    fn close(&mut self) {
        // Without its end, the copy of a run that went well would look like a dead run's.
        if self.copy != CopyStatus::NotNeeded || self.record.may_have_lost_work() {
            self.copy = CopyStatus::Owed;
        }
        self.flush();
        self.copier.finish();
        if let Some(file) = self.file.take() {
            file.close(
                self.record.is_unsettled() || (self.record.run.job.is_some() && self.record.status.was_abandoned),
            );
        }
    }
}

impl Listener for Journal {
    fn note(&mut self, now: Duration, event: &Event) {
        match event {
            Event::Output(seen) => self.note_output(now, seen.clone()),
            // These matter only while the run is alive.
            Event::Stopping(Notice::Asked { .. } | Notice::MissedInterrupt) => {}
            _ => self.keep(now, Note::Event(event.clone())),
        }
        if let Event::Ended(_) = event {
            self.close();
        }
    }

    fn flush(&mut self) {
        if let Some(file) = &mut self.file {
            file.flush();
            if self.copy == CopyStatus::Owed {
                self.copier.request(&file.path);
                self.copy = CopyStatus::Requested;
            }
        }
    }

    fn before_sleep(&mut self, now: Duration, has_slow_reader: bool) -> Wishes {
        self.burst_until.take_if(|until| *until <= now);
        self.set_behind(now, has_slow_reader || self.burst_until.is_some());
        self.flush();
        let wants_errand = self.sync_at.take_if(|at| *at <= now).is_some();
        Wishes { wake_at: self.sync_at.into_iter().chain(self.burst_until).min(), wants_errand }
    }

    /// Syncs the file, so that a slow disk holds up no output, cancel or exit.
    fn start_errand(&self) -> Option<Pid> {
        let path = &self.file.as_ref()?.path;
        process::detach("tfleash-sync", || _ = std::fs::File::open(path).and_then(|file| file.sync_data()))
    }

    fn take_over(&mut self, known: Vec<(Duration, Event)>) -> Vec<(Duration, Event)> {
        let notes: Vec<(Duration, Note)> = match self.file.as_mut().and_then(Writer::take_over) {
            Some(reader) => reader.events().collect(),
            None => known
                .into_iter()
                .map(|(at, event)| (at, Note::Event(event)))
                .chain([(Duration::ZERO, Note::Gap)])
                .collect(),
        };
        let mut events = Vec::new();
        for (at, note) in notes {
            if is_worth_keeping(&note) {
                self.copy = CopyStatus::Owed;
            }
            match &note {
                Note::Event(event) if !event.is_about_a_resource() => events.push((at, event.clone())),
                _ => {}
            }
            self.record.note(at, note);
        }
        events
    }
}

/// Whether recovery needs it, so that it has to outlive the machine.
fn is_worth_keeping(note: &Note) -> bool {
    let Note::Event(Event::Output(Observation::Operation(Operation { action, stage, .. }))) = note else {
        return false;
    };
    matches!(action, Verb::Create | Verb::Delete) && *stage != Progress::Heartbeat
}
