//! How a job's processes ended, and what they left.

use std::time::Duration;

use crate::provider::Named;
use crate::sys::process::Exit;

#[derive(Default)]
pub struct Ending {
    /// When the engine, or else the child, ended.
    pub at: Duration,
    /// Of the keeper's child: the engine, a shim or a script.
    pub child: Option<Exit>,
    /// Of an engine that outlived its shim.
    pub engine: Option<Exit>,
    /// Of a keeper that died before the engine had started, or after it had ended.
    pub keeper: Option<Exit>,
    /// All of tfleash was killed, so nothing saw the end.
    pub has_vanished: bool,
    /// A SIGQUIT or SIGABRT was passed on, at which an engine aborts.
    pub was_told_to_quit: bool,
    /// Providers outlived the engine, which never happens when it shuts down in order.
    pub left_providers: bool,
    /// The providers that tfleash has killed.
    pub reaped: Vec<Named>,
    /// Some of the engine's output had no reader.
    pub lost_output: bool,
}

impl Ending {
    /// The child's status, or that of an engine which a shim started and did not wait for.
    pub(super) fn status(&self) -> Option<Exit> {
        match self.child? {
            Exit::Code(0) => self.engine.or(self.child),
            exit => Some(exit),
        }
    }
}
