//! tfleash's own exit statuses, which are those of `timeout(1)`.

use std::io;
use std::path::Path;

use crate::message;
use crate::sys::process::Exit;

/// The run had to be forced, or its deadline passed.
pub const FORCED: i32 = 124;
pub const OWN_ERROR: i32 = 125;
pub const NOT_EXECUTABLE: i32 = 126;
pub const NOT_FOUND: i32 = 127;

/// A reason why the engine was never started.
#[derive(Debug)]
pub struct Failure {
    pub status: i32,
    pub text: String,
}

impl Failure {
    pub fn own(text: impl Into<String>) -> Self {
        Self { status: OWN_ERROR, text: text.into() }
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
        Self { status, text: format!("cannot run {}: {error}{hint}", program.display()) }
    }

    /// Prints the reason, at any log level.
    pub fn announce(self) -> Exit {
        message::always(&self.text);
        Exit::Code(self.status)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::own(format!("{error:#}"))
    }
}
