//! The state lock: who holds it, and whether that is provably a dead run.

use std::time::Duration;

use anyhow::{Result, bail};
use nix::unistd::geteuid;
use serde::Serialize;

use crate::engine::output::parser::Parser;
use crate::engine::output::{Observation, StateLock};
use crate::engine::{is_engine_name, runs_real_engine, runs_tfleash};
use crate::journal::Note;
use crate::journal::state::{self, State};
use crate::journal::{Record, Run};
use crate::recover::engine::runner::{Runner, Workplace};
use crate::recover::evidence::dead_run::DeadRun;
use crate::sys::os;
use crate::sys::process::Process;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LockState {
    Free,
    /// Its backend frees it by itself, or does not say whose it is.
    #[default]
    NotChecked,
    Released,
    /// Proven to be a dead run's, or said to be by `--unlock=ID`.
    Dead,
    Held,
}

#[derive(Default, Serialize)]
pub struct LockFinding {
    pub state: LockState,
    #[serde(flatten)]
    pub lock: Option<StateLock>,
    /// Why it is not proven dead.
    pub doubt: Option<String>,
    /// The run that it is proven to belong to.
    #[serde(skip)]
    pub owner: Option<String>,
}

impl LockFinding {
    fn of(state: LockState, lock: Option<StateLock>) -> Self {
        Self { state, lock, ..Self::default() }
    }

    fn held(lock: StateLock, doubt: String) -> Self {
        Self { doubt: Some(doubt), ..Self::of(LockState::Held, Some(lock)) }
    }

    /// `live` are the runs on this state that have not ended, and `named` is the ID from `--unlock=ID`.
    pub fn examine(
        runner: &Runner,
        state: &State,
        dead: &[DeadRun],
        live: &[Run],
        named: Option<&str>,
    ) -> Result<Self> {
        if state.frees_itself() || state.is_remote() {
            return Ok(Self::default());
        }
        let Some(lock) = read(runner, &Workplace::default())? else { return Ok(Self::of(LockState::Free, None)) };
        Ok(match named {
            _ if lock.id.is_empty() || lock.id.starts_with('-') => {
                Self::held(lock, "the engine shows no ID for it".to_owned())
            }
            Some(id) if id == lock.id => Self::of(LockState::Dead, Some(lock)),
            Some(_) => Self::held(lock, "it is not the lock that --unlock names".to_owned()),
            None => match prove(&lock, state, dead, live) {
                Ok(run) => Self { owner: Some(run.id().to_owned()), ..Self::of(LockState::Dead, Some(lock)) },
                Err(doubt) => Self::held(lock, doubt),
            },
        })
    }

    /// Releases a dead run's lock, and no other.
    pub fn release(&mut self, runner: &Runner) -> Result<()> {
        let Some(lock) = self.lock.clone().filter(|_| self.state == LockState::Dead) else { return Ok(()) };
        // The http backend releases whatever lock there is.
        *self = match read(runner, &Workplace::default())? {
            None => Self::of(LockState::Free, None),
            Some(now) if now != lock => Self::held(now, "another run has just taken it".to_owned()),
            Some(_) => match runner.run(&Workplace::default(), "force-unlock", &["-force", &lock.id])? {
                output if output.has_succeeded => Self::of(LockState::Released, Some(lock)),
                output => Self::held(lock, format!("the release failed: {}", output.errors().join("; "))),
            },
        };
        Ok(())
    }

    /// Keeps what has been seen in the dead runs' journals, so that none of them proves a second lock.
    pub fn tell(&self, dead: &mut [DeadRun]) {
        for run in dead {
            match (self.state, &self.lock) {
                (LockState::Free | LockState::Released, _) => run.learn_that_the_lock_was_free(),
                (_, Some(lock)) if self.owner.as_deref() == Some(run.id()) && run.record.proven_lock.is_none() => {
                    run.learn(vec![Note::LockProven(lock.id.clone())]);
                }
                _ => {}
            }
        }
    }
}

/// An engine tells of a lock only when it is refused one. This command takes a free one for a moment, starts no
/// provider and writes nothing.
pub fn read(runner: &Runner, place: &Workplace) -> Result<Option<StateLock>> {
    let output =
        runner.run(place, "untaint", &["-allow-missing", "-lock=true", "-lock-timeout=0s", "tfleash_probe.none"])?;
    let mut parser = Parser::default();
    match output.stderr.lines().find_map(|line| parser.parse(line.as_bytes())) {
        Some(Observation::BlockedBy(lock)) => Ok(Some(lock)),
        _ if output.has_succeeded => Ok(None),
        // The engine has the same heading for any failure to lock, such as a 403.
        _ => bail!("cannot look at the state lock: {}", output.errors().join("; ")),
    }
}

/// A lock names no process. But a run that went on to work did hold the lock, so one that its user made on its host
/// between its start and then is its own, unless another engine was waiting for it at the same time: a run makes its
/// record as it begins to wait. The error is the doubt that is left.
fn prove<'a>(lock: &StateLock, state: &State, dead: &'a [DeadRun], live: &[Run]) -> Result<&'a DeadRun, String> {
    let Ok(created) = humantime::parse_rfc3339(&lock.created) else {
        return Err("the engine does not say who took it, or when".to_owned());
    };
    let is_its_own = |record: &Record| {
        let start = record.run.started_at();
        record.may_have_left_the_lock()
            && record.proven_lock.as_ref().is_none_or(|proven| *proven == lock.id)
            && record.working_at.is_some_and(|at| (start..=start + at).contains(&created))
            && lock.who == format!("{}@{}", crate::user::name(), record.run.hostname)
    };
    let Some(owner) = dead.iter().find(|run| is_its_own(&run.record)) else {
        return Err("no journal here shows that a dead run took it".to_owned());
    };
    if let Some(run) = live.first() {
        return Err(format!("{run} is using this state"));
    }
    if !os::can_see_processes() {
        return Err("processes cannot be listed here".to_owned());
    }
    let lock_age = created.elapsed().unwrap_or_default().saturating_sub(Duration::from_secs(1));
    match Process::all().iter().find(|process| may_hold(process, state, lock_age)) {
        Some(engine) => Err(format!("{engine} is running, and old enough to hold it")),
        None => Ok(owner),
    }
}

fn may_hold(process: &Process, state: &State, lock_age: Duration) -> bool {
    let is_engine = runs_real_engine(process) || (is_engine_name(&process.name) && !runs_tfleash(process));
    is_engine
        && os::owner(process.pid) == Some(geteuid())
        && os::age(process) >= lock_age
        && state_of(process).is_none_or(|its| its == *state)
        // One that is exiting has no directory left to tell its state by, and no program.
        && (os::executable(process.pid).is_some() || !os::arguments(process.pid).is_empty())
}

/// The engine has changed to the directory of any `-chdir`.
fn state_of(engine: &Process) -> Option<State> {
    let dir = os::working_dir(engine.pid).filter(|dir| dir.exists())?;
    let variable = |name: &str| os::variable(engine.pid, name);
    Some(State::of(&dir, &state::workspace(&dir, &variable), None, &variable))
}
