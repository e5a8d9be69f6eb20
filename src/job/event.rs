//! What can happen to a job. Its state, its record and its messages all follow from these.
//!
//! Their serialised form is the journal's format, which is stable: add, and never rename.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::provider::Named;
use crate::sys::process::Exit;
use crate::sys::signals::by_name;

/// How `tfleash self stop` tells a run. No host sends it, and engines ignore it.
pub const STOP_SIGNAL: Signal = Signal::SIGPROF;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started {
        reads_errors: bool,
    },
    Cancelled(Cancel),
    /// A step of a ladder. `run` names the engine, unless it is the one that the job stands for.
    Took {
        step: Step,
        run: Option<String>,
        providers: Vec<Named>,
    },
    /// An engine has had its interrupt, and this is what comes next.
    #[serde(skip)]
    Asked {
        run: Option<String>,
        by_host: bool,
        next: Next,
    },
    /// The engine has said that it has had an interrupt.
    #[serde(skip)]
    HeardInterrupt,
    /// It has not said so, although it was taken to have had one, and so is sent one.
    #[serde(skip)]
    MissedInterrupt,
    /// A run inside a script or behind a shim was at work when the cancel came.
    CutShort(String),
    /// A script carried on after the cancel, and started this run.
    StartedAfterCancel(String),
    /// It tried to start this one, which was not let.
    RefusedAfterCancel(String),
    /// A shim that carried on got this signal, or a script that outstayed its deadline.
    EndedCaller(#[serde(with = "by_name")] Signal),
    /// A SIGQUIT or SIGABRT was passed on, at which an engine aborts.
    ToldToQuit,
    /// The keeper's child has ended.
    ChildEnded(Exit),
    /// So has an engine that outlived its shim.
    EngineEnded(Exit),
    /// Providers that had outlived their engine were killed.
    Swept(Vec<Named>),
    /// It died before the engine had started, or after it had ended.
    KeeperDied(Exit),
    /// The output shows that the engine is past taking its lock.
    Working,
    /// The run began with this object in its state. The ID can be a secret.
    Found {
        address: String,
        id: String,
    },
    /// Its plan creates an object at this address, in place of an old one if it `replaces`.
    Planned {
        address: String,
        replaces: bool,
    },
    /// The last line of its plan says that it creates this many objects.
    Announced(usize),
    /// It has said that its apply is complete.
    Finished,
    /// A progress line.
    Operation(Operation),
    UnlockFailed,
    /// Another run's lock has kept the engine out.
    BlockedBy(StateLock),
    /// An error has said "too many open files".
    TooManyFiles,
    /// The engine has said that the backend did not take its state.
    UploadFailed,
    /// The engine has written `errored.tfstate`.
    ErroredState,
    /// `test` has begun the teardown of a file, or has gone on to the next.
    Teardown(bool),
    /// Some of the engine's output had no reader.
    LostOutput,
    /// Some events are missing from the journal.
    Gap,
    /// While this is true, the engine's latest lines may be waiting unread in a pipe.
    Behind(bool),
    /// How tfleash exits.
    Ended(Exit),
    /// The journal has no end, and nothing holds its lock.
    Vanished,
    /// Added after the run's death: what it created at this address has been seen in state, or shown to be gone.
    Accounted(String),
    /// Added after the run's death: `recover` has named this difference between its next plan and its first.
    Differs(String),
    /// Added after the run's death: the lock with this ID was proven to be its own, so no other can be.
    LockProven(String),
    /// Added after the run's death: the state's lock has been free since.
    LockFreed,
    /// Added after the run's death, where its journal has a copy: nothing more is to be done about it.
    Settled,
}

impl Event {
    /// The others matter only while the run is alive.
    pub fn is_for_the_journal(&self) -> bool {
        !matches!(self, Self::Asked { .. } | Self::HeardInterrupt | Self::MissedInterrupt)
    }

    /// Whether a run has one of these for each resource. They can hold IDs, and so are never logged.
    pub fn is_about_a_resource(&self) -> bool {
        matches!(self, Self::Operation(_) | Self::Found { .. } | Self::Planned { .. })
    }
}

/// A state lock, as an engine tells of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateLock {
    pub id: String,
    pub who: String,
    pub created: String,
    /// Such as `OperationTypeApply`.
    #[serde(default)]
    pub operation: String,
}

impl StateLock {
    pub fn is_of_a_plan(&self) -> bool {
        self.operation == "OperationTypePlan"
    }

    /// Or of a destroy. An old engine may not say.
    pub fn may_be_of_an_apply(&self) -> bool {
        matches!(&*self.operation, "OperationTypeApply" | "")
    }

    /// Such as `apply`.
    pub fn purpose(&self) -> Option<String> {
        Some(self.operation.trim_start_matches("OperationType").to_lowercase()).filter(|purpose| !purpose.is_empty())
    }
}

/// As much as is known of it.
impl std::fmt::Display for StateLock {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let operation = self.purpose().unwrap_or_default();
        let parts = [("ID", &self.id), ("owner", &self.who), ("since", &self.created), ("for", &operation)];
        let known = parts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name} {value}"));
        write!(out, "{}", known.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Force(Duration),
    /// For `test`: only the call that is stuck is forced.
    Free(Duration),
    Keypress,
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub address: String,
    pub action: Verb,
    pub stage: Progress,
    /// Of an object that has been created, or is to be deleted. It can be a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The output would have a line for its failure, as JSON does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tells_of_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Create,
    Update,
    Delete,
    Read,
    /// Of an action.
    Invoke,
}

impl Verb {
    /// Its name in the engine's JSON, and in the report.
    pub fn key(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Read => "read",
            Self::Invoke => "invoke",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Started,
    Heartbeat,
    Completed,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cancel {
    pub cause: Cause,
    pub reach: Reach,
}

/// Who has had a cancel's signal already. To an engine, one more would be its second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// As far as is known. The same signal may still come to the keeper, as a further cancel with a wider reach.
    Nobody,
    /// The child's process group, which had the terminal.
    Group,
    /// The keeper got it itself. That is taken for a host that signals every process, or a kill by name.
    Everyone,
}

impl From<Cause> for Cancel {
    fn from(cause: Cause) -> Self {
        Self { cause, reach: Reach::Nobody }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// SIGINT, SIGTERM or SIGHUP, other than from the keyboard.
    Signal(#[serde(with = "by_name")] Signal),
    Keyboard,
    Deadline,
    JobDeadline,
    Stop,
    FrontDied,
    KeeperDied,
    ParentDied,
    ShimDied,
    ReaderGone,
}

impl Cause {
    /// Its name in the report, and in a message.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Signal(signal) => (signal.as_str(), signal.as_str()),
            Self::Keyboard => ("keyboard", "Ctrl-C"),
            Self::Deadline => ("deadline", "the deadline (TFLEASH_TIMEOUT) passed"),
            Self::JobDeadline => ("deadline", "the job's deadline (TFLEASH_JOB_TIMEOUT) passed"),
            Self::Stop => ("stop", "`tfleash self stop`"),
            Self::KeeperDied => ("keeper_died", "one of tfleash's two processes died"),
            Self::FrontDied => ("front_died", "tfleash was killed"),
            Self::ParentDied => ("parent_died", "a parent process died (TFLEASH_FOLLOW_PARENT)"),
            Self::ShimDied => ("parent_died", "the wrapper that started the engine died"),
            Self::ReaderGone => ("reader_gone", "the reader of the output went away"),
        }
    }

    pub fn key(self) -> &'static str {
        self.names().0
    }

    pub fn text(self) -> &'static str {
        self.names().1
    }

    /// What a process other than an engine gets for it.
    pub fn signal(self) -> Signal {
        match self {
            Self::Signal(signal) => signal,
            Self::Keyboard => Signal::SIGINT,
            _ => Signal::SIGTERM,
        }
    }

    /// What it is to a run inside the job.
    pub fn for_inner_run(self) -> Vec<Self> {
        match self {
            Self::Keyboard | Self::JobDeadline | Self::Stop => vec![self],
            // On some hosts such a death also shows that the step is ending.
            Self::FrontDied | Self::ParentDied => vec![Self::Signal(self.signal()), Self::ParentDied],
            _ => vec![Self::Signal(self.signal())],
        }
    }

    pub fn is_deadline(self) -> bool {
        matches!(self, Self::Deadline | Self::JobDeadline)
    }
}
