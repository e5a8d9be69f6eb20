//! Why a run fails, and tfleash's own exit statuses, which are those of `timeout(1)`.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use crate::message;
use crate::sys::process::Exit;

/// The run had to be forced, or its deadline passed.
pub const FORCED: i32 = 124;
pub const OWN_ERROR: i32 = 125;
pub const NOT_EXECUTABLE: i32 = 126;
pub const NOT_FOUND: i32 = 127;

/// A reason why the engine was never started.
#[derive(Debug)]
pub enum Failure {
    /// The run was cancelled while it waited to start. Its exit status follows from that cancel.
    Cancelled,
    Error {
        status: i32,
        text: String,
    },
}

/// A wait was cut short by a cancel.
pub struct Cancelled;

/// Sleeps for this long at most, and fails if the run is cancelled.
pub type Pause<'a> = &'a mut dyn FnMut(Duration) -> Result<(), Cancelled>;

impl Failure {
    pub fn own(text: impl Into<String>) -> Self {
        Self::Error { status: OWN_ERROR, text: text.into() }
    }

    pub fn cannot_run(program: &Path, error: &io::Error) -> Self {
        let (status, hint) = match error.raw_os_error() {
            Some(libc::ENOENT) if program.is_absolute() && program.exists() => {
                (NOT_EXECUTABLE, "; the file is there, so its interpreter is missing, or its #! line ends in a CR")
            }
            Some(libc::ENOENT) => (NOT_FOUND, ""),
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => (OWN_ERROR, ""),
            _ => (NOT_EXECUTABLE, ""),
        };
        Self::Error { status, text: format!("cannot run {}: {error}{hint}", program.display()) }
    }

    /// Prints the reason, at any log level, and returns the way to exit. `None` for a cancel.
    pub fn announce(self) -> Option<Exit> {
        let Self::Error { status, text } = self else { return None };
        message::always(&text);
        Some(Exit::Code(status))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if let Self::Error { text, .. } = self { text } else { "cancelled" })
    }
}

impl From<Cancelled> for Failure {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::own(format!("{error:#}"))
    }
}
