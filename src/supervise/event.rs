//! What happens to a run, and who is told of it.

use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::narrate::narrate;
use super::status::RunStatus;
use crate::cancel::{Cancel, Input, Notice};
use crate::engine::output::Observation;
use crate::message::debug;
use crate::provider::Named;
use crate::sys::process::Exit;

/// Its serialised form is kept in users' files, with that of all that it holds: add, and never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started {
        /// The engine's stderr passes through tfleash.
        reads_errors: bool,
    },
    Cancelled(Cancel),
    /// A SIGQUIT or SIGABRT was passed on, at which an engine aborts.
    ToldToQuit,
    /// The keeper's child has ended.
    ChildEnded(Exit),
    /// So has an engine that outlived its shim.
    EngineEnded(Exit),
    /// Providers that had outlived their engine were killed.
    Swept(Vec<Named>),
    /// The keeper died before the engine had started, or after it had ended.
    KeeperDied(Exit),
    /// Some of the engine's output had no reader.
    LostOutput,
    /// How tfleash exits.
    Ended(Exit),
    #[serde(untagged)]
    Stopping(Notice),
    #[serde(untagged)]
    Output(Observation),
}

impl Event {
    /// What it is to the rules of a cancel.
    pub(super) fn as_input(&self) -> Option<Input> {
        Some(match self {
            Self::Cancelled(cancel) => Input::Cancelled(*cancel),
            Self::ChildEnded(exit) => Input::ChildEnded(*exit),
            Self::Output(Observation::Finished) => Input::Finished,
            Self::Output(Observation::HeardInterrupt) => Input::HeardInterrupt,
            Self::Output(Observation::Teardown(has_begun)) => Input::Teardown(*has_begun),
            Self::Output(seen) if *seen == Observation::Working || seen.is_about_a_resource() => Input::Working,
            _ => return None,
        })
    }

    pub fn is_about_a_resource(&self) -> bool {
        matches!(self, Self::Output(seen) if seen.is_about_a_resource())
    }
}

/// Whatever keeps a record of a run. It is told all that happens, and has no say in any of it.
pub trait Listener {
    fn note(&mut self, now: Duration, event: &Event);

    /// The output behind the latest events is about to be passed on.
    fn flush(&mut self);

    /// The sleep may be long, and the keeper may be killed in it. `has_slow_reader` means that output is left unread.
    fn before_sleep(&mut self, now: Duration, has_slow_reader: bool) -> Wishes;

    /// In the front: starts work that may block, in a process of its own. A child of the keeper's would count as a part
    /// of the job.
    fn start_errand(&self) -> Option<Pid>;

    /// In the front, once the keeper has died: the events that the keeper had noted, or else the `known` ones.
    fn take_over(&mut self, known: Vec<(Duration, Event)>) -> Vec<(Duration, Event)>;
}

pub struct Wishes {
    pub wake_at: Option<Duration>,
    pub wants_errand: bool,
}

/// Every event ends up here.
pub struct EventLog<L> {
    pub status: RunStatus,
    pub listener: L,
    /// What messages call the engine.
    pub(super) engine: String,
}

impl<L: Listener> EventLog<L> {
    pub(super) fn note(&mut self, now: Duration, event: &Event) {
        narrate(&self.status, &self.engine, now, event);
        if !event.is_about_a_resource() {
            debug!("{event:?}");
        }
        self.listener.note(now, event);
        self.status.note(now, event);
    }
}
