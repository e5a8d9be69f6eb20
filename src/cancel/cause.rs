//! Why a job is cancelled, and who has heard of it. A new kind of cancel begins with a [`Cause`].

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::sys::signals::by_name;

/// How `tfleash self stop` tells a run. No host sends it, and engines ignore it.
pub const STOP_SIGNAL: Signal = Signal::SIGPROF;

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
