//! What the engine's output showed, and how much of it tfleash saw.

use crate::engine::output::StateLock;

#[derive(Default)]
pub struct Observed {
    /// The engine's stderr passes through tfleash. Otherwise none of its errors below can have been seen.
    pub reads_errors: bool,
    /// Another run's lock kept the engine out.
    pub blocked_by: Option<StateLock>,
    pub unlock_failed: bool,
    pub upload_failed: bool,
    /// The engine has written `errored.tfstate`.
    pub errored_state: bool,
    /// An error said "too many open files", as a provider does that has been disconnected.
    pub too_many_files: bool,
    /// There was at least one progress line.
    pub has_operations: bool,
    /// The reader is slow, and the engine's latest lines wait unread in a pipe.
    pub is_behind: bool,
    /// Some events are missing from the journal.
    pub has_gap: bool,
}
