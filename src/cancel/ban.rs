//! A cancelled job starts no new apply.
//!
//! A script can survive its signal in many ways: a trap that returns, a pipeline that hides a failure, an `&` that
//! leaves it deaf to SIGINT. None of that is predicted. What it starts next is simply judged when it starts.

use nix::sys::signal::Signal::SIGHUP;
use serde::{Deserialize, Serialize};

use super::Cause;

/// What a command does to infrastructure, if anything. `apply -destroy` is a destroy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Apply,
    Destroy,
}

/// What a job may no longer start. It is never lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ban {
    #[default]
    Nothing,
    /// A trap can still destroy what the job has made.
    Applies,
    /// The cancel has cut a destroy short, so the next would be the next stack's.
    AppliesAndDestroys,
}

impl Ban {
    /// What follows from a cancel that has found runs which make these `changes`.
    pub(super) fn after(cause: Cause, changes: &[Option<Change>]) -> Self {
        match cause {
            // A server takes it for a reload.
            Cause::Signal(SIGHUP) => Self::Nothing,
            // It may have been meant for a prompt or a `sleep`, and a person is there to press it again.
            Cause::Keyboard if changes.is_empty() => Self::Nothing,
            _ if changes.contains(&Some(Change::Destroy)) => Self::AppliesAndDestroys,
            _ => Self::Applies,
        }
    }

    pub fn forbids(self, change: Option<Change>) -> bool {
        match change {
            Some(Change::Apply) => self >= Self::Applies,
            Some(Change::Destroy) => self >= Self::AppliesAndDestroys,
            None => false,
        }
    }
}
