//! Which run it is: the first line of its journal.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::unistd::{Pid, gethostname, getpid};
use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::state::State;
use crate::cancel::{Class, Kind};
use crate::invocation::{Invocation, Subcommand, flag_name};
use crate::message::command;
use crate::sys::os;
use crate::sys::process::Process;

/// A damaged journal must not hold a time that cannot be printed. This one is in the year 4199.
pub(super) const LATEST_MS: u64 = 1 << 46;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    #[serde(rename = "run")]
    pub id: String,
    pub job: Option<String>,
    pub kind: Kind,
    pub command: Subcommand,
    pub takes_lock: bool,
    /// It would print its progress where tfleash reads it.
    #[serde(default)]
    pub shows_progress: bool,
    /// It had `-var` or `-var-file` flags, which `recover` then needs too.
    #[serde(default)]
    pub has_variables: bool,
    /// Its `-var-file` and `-state` flags, for a command that is suggested.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub file_flags: Vec<String>,
    /// For a command that changes objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
    /// What messages call it.
    pub engine: String,
    pub dir: String,
    pub workspace: Option<String>,
    /// For a command that can lock one.
    pub state: Option<State>,
    pub hostname: String,
    pub started_at_ms: u64,
    /// For a run that `recover` has learnt of from a log or a lock: a digest of that, by which it is known again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// The file was made for `TFLEASH_JOURNAL_COPY`. Nothing holds its lock, even while the run is live.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
    /// This and `keeper` are filled in when the journal is begun.
    pub boot: String,
    pub front: Birth,
    pub keeper: Birth,
    /// The processes above it whose death is a cancel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub followed: Vec<Birth>,
}

/// A pid and the start time that tells its process from a later one. A journal has it as a pair.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i32, u64)", into = "(i32, u64)")]
pub struct Birth {
    pid: i32,
    time: u64,
}

impl Birth {
    pub fn of(pid: Pid) -> Self {
        Self { pid: pid.as_raw(), time: os::process(pid).map_or(0, |process| process.born) }
    }

    pub fn pid(self) -> Pid {
        Pid::from_raw(self.pid)
    }

    /// `None` if it has gone, or is in another PID namespace.
    pub fn process(self) -> Option<Process> {
        os::process(self.pid()).filter(|process| process.born == self.time)
    }
}

impl From<&Process> for Birth {
    fn from(process: &Process) -> Self {
        Self { pid: process.pid.as_raw(), time: process.born }
    }
}

impl From<(i32, u64)> for Birth {
    fn from((pid, time): (i32, u64)) -> Self {
        Self { pid, time }
    }
}

impl From<Birth> for (i32, u64) {
    fn from(birth: Birth) -> Self {
        (birth.pid, birth.time)
    }
}

fn hostname() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

impl Run {
    pub fn of_script(job: Option<String>) -> Self {
        let started_at_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Self {
            id: format!("{started_at_ms:x}-{}", getpid()),
            job,
            kind: Kind::Script,
            command: Subcommand::Script,
            takes_lock: false,
            shows_progress: false,
            has_variables: false,
            file_flags: Vec::new(),
            inputs: None,
            engine: "the engine".to_owned(),
            dir: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
            workspace: None,
            state: None,
            hostname: hostname(),
            started_at_ms,
            log: None,
            is_copy: false,
            boot: String::new(),
            front: Birth::of(getpid()),
            keeper: Birth::default(),
            followed: Vec::new(),
        }
    }

    pub fn of_engine(job: Option<String>, kind: Kind, invocation: &Invocation, engine: &str) -> Self {
        let run = Self::of_script(job);
        let dir = invocation.dir.canonicalize().unwrap_or_else(|_| Path::new(&run.dir).join(&invocation.dir));
        let variable = |name: &str| std::env::var_os(name);
        let workspace = super::state::workspace(&dir, &variable);
        Self {
            kind,
            command: invocation.command.clone(),
            takes_lock: invocation.takes_lock(),
            // A shim may add flags, or send the output elsewhere.
            shows_progress: matches!(kind, Kind::Direct(_)) && !invocation.is_on("concise"),
            has_variables: invocation.has_variables(),
            file_flags: invocation
                .flags()
                .iter()
                .filter(|it| matches!(flag_name(it), "var-file" | "state"))
                .cloned()
                .collect(),
            engine: engine.to_owned(),
            state: invocation.can_lock().then(|| State::of(&dir, &workspace, invocation.flag("state"), &variable)),
            dir: dir.to_string_lossy().into_owned(),
            workspace: Some(workspace),
            ..run
        }
    }

    /// `tfleash self recover` with `flags`, for this run's state, as it can be pasted in the current directory.
    pub fn recover_command(&self, flags: &[&str]) -> String {
        let plan_flags = self.file_flags.iter().map(String::as_str);
        let separator = (!self.file_flags.is_empty()).then_some("--");
        let recover =
            command(["tfleash", "self", "recover"].iter().chain(flags).copied().chain(separator).chain(plan_flags));
        let dir = Path::new(&self.dir);
        match std::env::current_dir().ok().and_then(|here| dir.strip_prefix(here).ok()).unwrap_or(dir).to_string_lossy()
        {
            dir if dir.is_empty() => recover,
            dir => format!("({} && {recover})", command(["cd", &dir])),
        }
    }

    pub fn has_var_files(&self) -> bool {
        self.file_flags.iter().any(|flag| flag_name(flag) == "var-file")
    }

    pub fn class(&self) -> Option<Class> {
        self.kind.class()
    }

    /// A command that tfleash does not know may.
    pub fn changes_objects(&self) -> bool {
        matches!(self.command, Subcommand::Apply | Subcommand::Destroy | Subcommand::Unknown)
    }

    pub fn lock_outlives_it(&self) -> bool {
        self.state.as_ref().is_some_and(|state| !state.frees_itself())
    }

    pub fn keeps_journal(&self) -> bool {
        self.state.is_some() || self.class().is_none_or(|class| class == Class::Test)
    }

    pub fn started_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.started_at_ms.min(LATEST_MS))
    }

    /// When the engine last left a state here that its backend had refused.
    pub fn errored_state(&self) -> Option<SystemTime> {
        Path::new(&self.dir).join("errored.tfstate").metadata().and_then(|file| file.modified()).ok()
    }

    /// Containers share a boot and not a name, and a machine keeps its name over a restart.
    pub fn is_of_this_machine(&self) -> bool {
        !self.is_copy && (self.hostname == hostname() || (!self.boot.is_empty() && self.boot == os::boot_id()))
    }

    /// Whether its journal has all that was written to it. A copy lags behind, and a machine that stops loses
    /// whatever has not been synced.
    pub fn has_whole_journal(&self) -> bool {
        !self.is_copy && (self.boot.is_empty() || self.boot == os::boot_id())
    }

    /// Whether a process has died whose death is a cancel. The journal says so only a moment later.
    pub fn has_lost_a_process(&self) -> bool {
        match (self.front.process(), self.keeper.process()) {
            (Some(_), Some(_)) => self.followed.iter().any(|ancestor| ancestor.process().is_none()),
            (Some(_), None) | (None, Some(_)) => true,
            // It has ended, or it is in another container, where none of its processes can be seen.
            (None, None) => false,
        }
    }

    /// Whether `process` is a part of this run, or of what the run has started.
    pub fn is_above(&self, process: Pid) -> bool {
        Process::lineage(process).any(|ancestor| [self.front, self.keeper].contains(&Birth::from(&ancestor)))
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "run {} ({} in {})", self.id, self.command, self.dir)
    }
}
