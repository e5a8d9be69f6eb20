//! Where the evidence comes from: this state's journals, and a log if one is given.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::engine::output::StateLock;
use crate::journal::{Run, folder};
use crate::recover::Args;
use crate::recover::engine::plan::Plan;
use crate::recover::evidence::dead_run::DeadRun;
use crate::recover::evidence::history::History;
use crate::recover::log::choose::{self, Choice, Stack};
use crate::recover::log::{self, LoggedRun};
use crate::recover::site::Site;
use crate::recover::state::snapshot::Snapshot;

#[derive(Default)]
pub struct Sources {
    pub folder: Option<PathBuf>,
    /// On this state, oldest first.
    pub dead: Vec<DeadRun>,
    pub live: Vec<Run>,
    /// Runs on other machines whose journals have no end, until the lock shows whether they are dead.
    pub distant: Vec<DeadRun>,
    /// The runs of `--log`, until one is chosen.
    pub log: Vec<LoggedRun>,
    /// Those whose place a log has taken.
    pub superseded: Vec<DeadRun>,
    pub notes: Vec<String>,
    /// What the dead runs on other states did.
    elsewhere: Vec<History>,
}

/// What came of `--log`, with a problem for whatever keeps the log from being used in full.
pub enum LogUse {
    /// There is none, it shows that nothing is to be recovered, or its run has been taken.
    Clear(Vec<String>),
    /// No run could be taken from it.
    Unclear(Vec<String>),
}

impl Sources {
    pub fn read(site: &Site, journals: Option<&Path>, args: &Args) -> Result<Self> {
        let mut sources = Self { folder: journals.map(Path::to_owned), ..Self::default() };
        if let Some(path) = &args.log {
            sources.log = log::read_file(path)?;
        }
        let chosen = args.run.as_deref().map(str::trim).filter(|_| args.log.is_none());
        for journal in journals.into_iter().flat_map(folder::of_all_machines) {
            let run = journal.run.clone();
            let is_of_this_state =
                run.state.as_ref().is_some_and(|state| site.state.digests().any(|digest| digest == state.digest));
            if journal.is_live() {
                sources.live.extend(is_of_this_state.then_some(run));
                continue;
            }
            let Some(dead) = DeadRun::read(journal) else { continue };
            match chosen {
                Some(id) if id == run.id => {
                    ensure!(
                        is_of_this_state || may_be_of(&run, site),
                        "{run} used another workspace or kind of backend, so its objects do not belong in this state"
                    );
                    sources.dead.push(dead);
                }
                None if is_of_this_state && dead.may_be_running() => sources.distant.push(dead),
                None if is_of_this_state => sources.dead.push(dead),
                _ if is_of_this_state => {}
                _ => {
                    sources.notes.extend((Path::new(&run.dir) == site.dir).then(|| mention(&run, site)));
                    sources.elsewhere.push(dead.history);
                }
            }
        }
        if let Some(id) = chosen {
            ensure!(!sources.dead.is_empty(), "there is no dead run {id}; `tfleash self status` lists them");
        }
        Ok(sources)
    }

    /// Counts the distant runs as dead if `is_lock_free`. Returns a problem for each that a lock says nothing of.
    pub fn admit_distant(&mut self, site: &Site, is_lock_free: bool) -> Vec<String> {
        let mut problems = Vec::new();
        for run in std::mem::take(&mut self.distant) {
            match run.would_hold_the_lock(&site.state) {
                true if is_lock_free => self.dead.extend(run.read_again()),
                true => self.notes.push(format!("{run}, has no end in its journal, and may be what holds the lock")),
                // It may be starting, or waiting for the lock, and has shown no work.
                false if run.record.working_at.is_none() || !run.record.run.changes_objects() => {}
                false => problems.push(format!(
                    "{run}, has no end in its journal, and there is no lock to show whether it is still running; \
                     if it is dead, run this again with `--run {}`",
                    run.id()
                )),
            }
        }
        self.dead.sort_by_key(|run| run.record.run.started_at_ms);
        problems
    }

    /// A person has said that an apply died with `lock`. Unless a journal here may be of that apply, what it did is
    /// unknown. A log that shows a dead run takes the place of this later.
    pub fn note_unrecorded(&mut self, lock: &StateLock, site: &Site, engine: &str) {
        if lock.may_be_of_an_apply() && !self.dead.iter().any(|run| run.may_have_taken(lock)) {
            self.add(DeadRun::from_lock(lock, engine, &site.state, &site.workspace));
        }
    }

    /// Unless a journal has it already.
    fn add(&mut self, new: DeadRun) {
        if !self.dead.iter().any(|run| covers(run, &new)) {
            self.dead.push(new);
        }
    }

    /// Adds the log's run to the dead ones.
    pub fn take_from_log(
        &mut self,
        site: &Site,
        args: &Args,
        engine: &str,
        state: &Snapshot,
        plan: &Plan,
    ) -> Result<LogUse> {
        let runs = std::mem::take(&mut self.log);
        let count = runs.len();
        let stack = Stack { dir: &site.dir, state, plan, is_targeted: site.is_targeted(), elsewhere: &self.elsewhere };
        let run = match &args.run {
            _ if runs.is_empty() => return Ok(LogUse::Clear(Vec::new())),
            Some(number) => choose::by_number(runs, number).with_context(|| {
                format!("with --log, --run takes the number of a run in the log, from 1 to {count}")
            })?,
            None => match choose::choose(runs, &stack) {
                Choice::Run(run) => *run,
                Choice::Unclear(lines) => return Ok(LogUse::Unclear(lines)),
                Choice::Nothing(why) => {
                    self.notes.push(why);
                    return Ok(LogUse::Clear(Vec::new()));
                }
            },
        };
        let unread = run.first_unread.map(|line| {
            format!(
                "line {line} of the log is masked, wrapped or cut, so not all that its run did is known; give the raw \
                 log, or look by name with --in-flight"
            )
        });
        // Such a run stood for one that had no log.
        self.superseded.extend(self.dead.extract_if(.., |run| run.is_known_only_by_its_lock()));
        self.add(DeadRun::from_log(run.into_history(), engine, &site.state, &site.workspace));
        Ok(LogUse::Clear(unread.into_iter().collect()))
    }
}

/// Whether `journal` is of the same run as `logged`, and knows all that this does.
fn covers(journal: &DeadRun, logged: &DeadRun) -> bool {
    let known = &journal.history;
    let shown = &logged.history;
    let mut created = shown.created_ids().peekable();
    let is_same_run = created.peek().is_some() && created.all(|(address, id)| known.has_created(address, id));
    journal.record.run.log == logged.record.run.log
        || (is_same_run && shown.creates.keys().all(|address| known.creates.contains_key(address)))
}

/// A state's name changes with the backend's settings, which can change while the state stays where it is.
fn may_be_of(run: &Run, site: &Site) -> bool {
    run.workspace.as_ref() == Some(&site.workspace)
        && run.state.as_ref().is_some_and(|state| state.backend == site.state.backend)
}

/// For a dead run of this directory on another state.
fn mention(run: &Run, site: &Site) -> String {
    let id = &run.id;
    let workspace = run.workspace.as_deref().unwrap_or_default();
    if workspace != site.workspace {
        format!("this directory also had a dead run in workspace {workspace} ({id}); select that, and run this again")
    } else {
        format!(
            "this directory also had a dead run with other backend settings or another -state ({id}); \
             run this again with those, or with `--run {id}` if it was this very state"
        )
    }
}
