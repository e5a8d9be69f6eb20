//! Telling a loop through a shim from an engine that a provisioner runs.
//!
//! Whatever may be a shim is started with a variable that lists each program started so far, and for which
//! command. A shim that leads back to tfleash brings the same command with it. A provisioner's differs in
//! its arguments, its directory or a `TF_*` variable, or it would recurse for ever on a bare engine too.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const VARIABLE: &str = "TFLEASH_TRAIL";

/// Ends a loop through a shim that changes the command each time round.
const MOST_VISITS: usize = 8;

pub struct Trail {
    /// Space-separated `PROGRAM:COMMAND` pairs of hashes.
    visits: String,
    command: String,
}

impl Trail {
    pub fn inherited(args: &[OsString]) -> Self {
        // tfleash itself changes the cache variable.
        let counts = |name: &OsString| name.as_bytes().starts_with(b"TF_") && name != "TF_PLUGIN_CACHE_DIR";
        let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| counts(name)).collect();
        variables.sort_unstable();
        let command = digest((args, std::env::current_dir().ok(), variables));
        Self { visits: std::env::var(VARIABLE).unwrap_or_default(), command }
    }

    fn visits(&self) -> impl Iterator<Item = (&str, &str)> {
        self.visits.split(' ').filter_map(|visit| visit.split_once(':'))
    }

    pub fn has_this_command(&self) -> bool {
        self.visits().any(|(_, command)| command == self.command)
    }

    pub fn leads_back(&self, program: &Path) -> bool {
        let program = digest(program);
        let visits = || self.visits().filter(|(visited, _)| *visited == program);
        visits().any(|(_, command)| command == self.command) || visits().count() >= MOST_VISITS
    }

    pub fn extended(&self, program: &Path) -> String {
        format!("{} {}:{}", self.visits, digest(program), self.command).trim_start().to_owned()
    }
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}
