//! A line of a journal. Its serialised form is the journal's format, which is stable: add, and never rename.

use serde::{Deserialize, Serialize};

use crate::engine::output::Observation;
use crate::supervise::Event;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The engine has written `errored.tfstate`.
    ErroredState,
    /// Some events are missing from the journal.
    Gap,
    /// While this is true, the engine's latest lines may be waiting unread in a pipe.
    Behind(bool),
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
    #[serde(untagged)]
    Event(Event),
}

impl From<Observation> for Note {
    fn from(seen: Observation) -> Self {
        Self::Event(Event::Output(seen))
    }
}
