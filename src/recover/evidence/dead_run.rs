//! A run that ended badly, and that nobody has dealt with.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::cancel::{Class, Kind};
use crate::engine::output::{StateLock, Verb};
use crate::invocation::Subcommand;
use crate::journal::Note;
use crate::journal::file::{Reader, Writer};
use crate::journal::state::{State, digest};
use crate::journal::{Copier, Record, Run};
use crate::message::{say, span};
use crate::recover::evidence::history::{Create, History};
use crate::supervise::{Event, Outcome};

pub struct DeadRun {
    /// `None` for a run from a log that has not been saved.
    journal: Option<Reader>,
    pub record: Record,
    /// Empty if it can only have left the lock.
    pub history: History,
    /// Whether it began no create but those in its history.
    pub is_complete: bool,
}

impl DeadRun {
    /// `None` if the run is live, or has left nothing to deal with.
    pub fn read(journal: Reader) -> Option<Self> {
        let (record, is_live) = journal.record();
        if is_live || !record.is_unsettled() {
            return None;
        }
        let mut history = History::default();
        if record.may_have_lost_work() {
            journal.events().for_each(|(_, event)| history.note(event));
        }
        let mut run = Self::new(record, history);
        run.journal = Some(journal);
        if !run.record.upload_was_refused() {
            run.trust_its_last_state();
        }
        Some(run)
    }

    /// `None` if it has ended in order meanwhile.
    pub fn read_again(self) -> Option<Self> {
        Self::read(Reader::open(self.journal?.path)?)
    }

    fn new(record: Record, history: History) -> Self {
        let has_gaps = record.may_have_lost_work() && record.may_have_missed_progress();
        Self { journal: None, is_complete: !has_gaps || history.covers_its_plan(), record, history }
    }

    /// For a run whose last state is the one at hand. If it ended in order, that state has all that it finished, and
    /// only the creates that its stop cut short are in doubt.
    pub fn trust_its_last_state(&mut self) {
        if self.record.status.ended_abruptly() {
            return;
        }
        let in_flight = self.record.in_flight().into_iter();
        let cut: BTreeSet<String> =
            in_flight.filter(|open| open.action == Verb::Create).map(|open| open.address).collect();
        self.history.creates.retain(|address, _| cut.contains(address));
        self.history.deletes.clear();
        self.history.actions.clear();
        self.history.found.clear();
        self.history.planned.retain(|address, _| cut.contains(address));
        self.history.announced = None;
        self.is_complete |= self.record.status.outcome() == Outcome::Completed;
    }

    /// A run from a log. A log can be cut off anywhere, so it has a gap, and it proves nothing about a lock.
    pub fn from_log(history: History, engine: &str, state: &State, workspace: &str) -> Self {
        let run = Run {
            kind: Kind::Direct(Class::Writes),
            command: Subcommand::Apply,
            engine: engine.to_owned(),
            workspace: Some(workspace.to_owned()),
            state: Some(state.clone()),
            log: Some(digest(&serde_json::to_string(&history.to_events()).unwrap_or_default())),
            ..Run::of_script(None)
        };
        let mut record = Record::new(run, false);
        for event in events_of_log(&history).chain([Note::Vanished]) {
            record.note(Duration::ZERO, event);
        }
        Self::new(record, history)
    }

    /// An apply of which nothing is known but that it left its lock.
    pub fn from_lock(lock: &StateLock, engine: &str, state: &State, workspace: &str) -> Self {
        let mut run = Self::from_log(History::default(), engine, state, workspace);
        run.record.run.log = Some(digest(&lock.id));
        run
    }

    /// Makes a run from a log into a journal, so that the next apply on this machine is protected too.
    pub fn save(&mut self, folder: &Path) {
        if self.journal.is_some() {
            return;
        }
        match Writer::create(folder, &self.record.run) {
            Ok(mut writer) => {
                let path = writer.path.clone();
                writer.begin(self.record.run.clone());
                events_of_log(&self.history).for_each(|event| writer.append(Duration::ZERO, &event));
                writer.close(true);
                self.journal = Reader::open(path);
            }
            Err(error) => say!("cannot keep what the log shows as a journal: {error}"),
        }
    }

    pub fn is_known_only_by_its_lock(&self) -> bool {
        self.record.run.log.is_some() && self.record.working_at.is_none()
    }

    /// As far as the engine tells of `lock`. An older journal must not pass for that of a run whose runner was lost.
    pub fn may_have_taken(&self, lock: &StateLock) -> bool {
        let Record { run, working_at, proven_lock, .. } = &self.record;
        // Some backends put a user name of their own there, with no host.
        let is_from_its_host = lock.who.rsplit_once('@').is_none_or(|(_, host)| host == run.hostname);
        let is_in_its_time = humantime::parse_rfc3339(&lock.created).ok().is_none_or(|created| {
            // Some backends give only whole seconds.
            let slack = Duration::from_secs(1);
            created + slack >= run.started_at() && working_at.is_none_or(|at| created <= run.started_at() + at + slack)
        });
        self.record.may_have_left_the_lock()
            && run.changes_objects()
            && proven_lock.as_ref().is_none_or(|proven| *proven == lock.id)
            && is_from_its_host
            && is_in_its_time
    }

    /// When the first of `runs` began that may have changed objects. A log does not say.
    pub fn first_start(runs: &[Self]) -> Option<SystemTime> {
        let runs = runs.iter().map(|dead| &dead.record.run).filter(|run| run.changes_objects() && run.log.is_none());
        runs.map(Run::started_at).min()
    }

    pub fn id(&self) -> &str {
        &self.record.run.id
    }

    /// The creates that have not been seen in state, or shown to be gone.
    pub fn open_creates(&self) -> impl Iterator<Item = (&String, &Create)> {
        self.history.all_creates().filter(|(address, _)| !self.history.accounted.contains(*address))
    }

    /// Whether there may be anything of its to restore.
    pub fn has_open_work(&self) -> bool {
        !self.is_complete || self.open_creates().next().is_some() || !self.history.deletes.is_empty()
    }

    /// Whether nothing can be left of it: no object, no lock, and no difference that was named.
    pub fn is_accounted_for(&self) -> bool {
        self.is_complete
            && self.open_creates().next().is_none()
            && self.history.differences.is_empty()
            && !self.record.may_have_left_the_lock()
    }

    /// Keeps `events` in its journal.
    pub fn learn(&mut self, events: Vec<Note>) {
        if let Some(journal) = &self.journal {
            journal.amend(&events);
        }
        for event in events {
            self.history.note(event.clone());
            self.record.note(Duration::ZERO, event);
        }
    }

    pub fn learn_that_the_lock_was_free(&mut self) {
        if self.record.may_have_left_the_lock() {
            self.learn(vec![Note::LockFreed]);
        }
    }

    /// Nothing more is to be done about it.
    pub fn settle(&self, copier: &mut Copier) {
        if let Some(journal) = &self.journal {
            copier.settle(journal);
        }
    }

    /// So that the next job knows what has been learnt.
    pub fn copy(&self, copier: &mut Copier) {
        if let Some(journal) = &self.journal {
            copier.request(&journal.path);
        }
    }

    /// A journal from another machine that has no end does not show whether its run is dead.
    pub fn may_be_running(&self) -> bool {
        let run = &self.record.run;
        !run.is_of_this_machine() && self.record.status.ended.is_none() && run.log.is_none()
    }

    /// Whether it would hold the lock of `state` if it were running. Otherwise a free lock says nothing about it.
    pub fn would_hold_the_lock(&self, state: &State) -> bool {
        state.has_shared_lock && self.record.run.takes_lock && self.record.working_at.is_some()
    }

    /// Whether the `errored.tfstate` in `dir` is the one that this run wrote.
    pub fn wrote_errored_state_in(&self, dir: &Path) -> bool {
        let run = &self.record.run;
        // A later run in another workspace may have written over it.
        let its_end = run.started_at() + self.record.last_at + Duration::from_secs(1);
        let is_in_time = |written| (run.started_at()..=its_end).contains(&written);
        self.record.upload_was_refused() && Path::new(&run.dir) == dir && run.errored_state().is_some_and(is_in_time)
    }
}

fn events_of_log(history: &History) -> impl Iterator<Item = Note> {
    [Note::Event(Event::Started { reads_errors: false }), Note::Gap].into_iter().chain(history.to_events())
}

impl std::fmt::Display for DeadRun {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let run = &self.record.run;
        let ago = span(run.started_at().elapsed().unwrap_or_default());
        match run.log {
            Some(_) => write!(out, "run {}, noted by `recover` {ago} ago", run.id),
            None if run.is_of_this_machine() => write!(out, "run {}, begun {ago} ago", run.id),
            None => write!(out, "run {} on {}, begun {ago} ago", run.id, run.hostname),
        }
    }
}
