//! What is known of a run: its events, kept in a file and folded into a record. The messages, the report and
//! `tfleash self status` are views of that record.

mod copier;
pub mod file;
pub mod folder;
pub mod inputs;
pub mod lines;
mod neighbour;
pub mod operations;
pub mod plan_file;
pub mod progress;
mod record;
pub mod report;
mod run;
pub mod state;
pub mod summary;

use std::path::Path;
use std::time::Duration;

use nix::unistd::{Pid, getpid};

pub use copier::Copier;
pub use record::{CacheUse, Caller, Outcome, Record};
pub use run::{Birth, Run};

use crate::job::{Event, Operation, Progress, Verb};
use crate::message::{debug, say};
use crate::sys::os;
use crate::sys::process::{self, Exit};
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
    pub sync_at: Option<Duration>,
    /// Until when the engine is taken to be in a [`BURST`].
    pub burst_until: Option<Duration>,
    /// What a saved plan says. It is noted with the first progress line, since it would pass for a sign of the lock.
    pub saved_plan: Vec<Event>,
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
    pub fn new(run: Run, dir: Option<&Path>, copier: Copier) -> Self {
        let dir = dir.filter(|_| run.keeps_journal());
        let file =
            dir.and_then(|dir| Writer::create(dir, &run).inspect_err(|error| debug!("no journal: {error}")).ok());
        if copier.is_on() && file.is_none() && run.changes_objects() {
            say!("TFLEASH_JOURNAL_COPY has nothing to copy, as no journal can be kept; `tfleash self doctor` says why");
        }
        let mut record = Record::new(run, file.is_some());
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

    pub fn note(&mut self, now: Duration, event: Event) {
        // Only recovery reads what a run found and planned, and only of a run that changes objects.
        if matches!(event, Event::Found { .. } | Event::Planned { .. }) && !self.record.run.changes_objects() {
            if self.record.working_at.is_none() {
                self.note(now, Event::Working);
            }
            return;
        }
        let is_progress = matches!(&event, Event::Operation(operation) if operation.stage != Progress::Heartbeat);
        if (is_progress || matches!(event, Event::Announced(_))) && self.record.run.changes_objects() {
            self.burst_until = Some(now + BURST);
            if !self.record.is_behind() {
                self.note(now, Event::Behind(true));
            }
        }
        if is_progress {
            std::mem::take(&mut self.saved_plan).into_iter().for_each(|event| self.note(now, event));
        }
        summary::narrate(&self.record, now, &event);
        if !event.is_about_a_resource() {
            debug!("{event:?}");
        }
        if is_worth_keeping(&event) {
            self.sync_at = self.sync_at.or(self.file.as_ref().map(|_| now + SYNC_WITHIN));
            self.copy = CopyStatus::Owed;
        }
        if let Some(file) = self.file.as_mut().filter(|_| event.is_for_the_journal()) {
            file.append(now, &event);
        }
        self.record.note(now, event);
    }

    pub fn flush(&mut self) {
        if let Some(file) = &mut self.file {
            file.flush();
            if self.copy == CopyStatus::Owed {
                self.copier.request(&file.path);
                self.copy = CopyStatus::Requested;
            }
        }
    }

    /// In a process of its own that holds nothing else, so that a slow disk holds up no output, cancel or exit.
    pub fn begin_sync(&self) -> Option<Pid> {
        let path = &self.file.as_ref()?.path;
        process::detach("tfleash-sync", || _ = std::fs::File::open(path).and_then(|file| file.sync_data()))
    }

    /// For the front, when the keeper has died: learns what that had noted, or makes do with `known`. Returns the
    /// cancels among it.
    pub fn take_over(&mut self, known: Vec<(Duration, Event)>) -> Vec<(Duration, Event)> {
        let reader = self.file.as_mut().and_then(Writer::take_over);
        let events = match reader {
            Some(reader) => reader.events().collect(),
            None => [known, vec![(Duration::ZERO, Event::Gap)]].concat(),
        };
        let mut cancels = Vec::new();
        for (at, event) in events {
            if matches!(event, Event::Cancelled(_)) {
                cancels.push((at, event.clone()));
            }
            if is_worth_keeping(&event) {
                self.copy = CopyStatus::Owed;
            }
            self.record.note(at, event);
        }
        cancels
    }

    /// The file stays only if there is something to recover, or for `self stop` to say what nobody was left to read.
    pub fn close(&mut self, now: Duration, exit: Exit) {
        self.note(now, Event::Ended(exit));
        // Without its end, the copy of a run that went well would look like a dead run's.
        if self.copy != CopyStatus::NotNeeded || self.record.may_have_lost_work() {
            self.copy = CopyStatus::Owed;
        }
        self.flush();
        self.copier.finish();
        if let Some(file) = self.file.take() {
            file.close(self.record.is_unsettled() || (self.record.run.job.is_some() && self.record.was_abandoned));
        }
    }
}

/// Whether recovery needs it, so that it has to outlive the machine.
fn is_worth_keeping(event: &Event) -> bool {
    matches!(event, Event::Operation(Operation { action: Verb::Create | Verb::Delete, stage, .. }) if *stage != Progress::Heartbeat)
}
