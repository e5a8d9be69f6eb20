//! Telling a loop through a shim from an engine that a provisioner runs.
//!
//! Whatever may be a shim is started with a variable that lists each program started so far, and for which
//! command. If it leads back to tfleash with no engine in between, it wanted the next program on `PATH`. Where
//! the processes above cannot be seen, only the very same command counts: a provisioner's differs in its
//! arguments, its directory or a `TF_*` variable, or it would recurse for ever on a bare engine too.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::getppid;

use super::{runs_real_engine, runs_tfleash};
use crate::config::TRAIL_VARIABLE;
use crate::sys::os;
use crate::sys::process::Process;

/// Ends a loop through a shim that changes the command each time round.
const MOST_VISITS: usize = 8;

pub struct Trail {
    /// Space-separated `PROGRAM:COMMAND:VERB` triples of hashes. The verb is such as `apply`.
    visits: String,
    command: String,
    verb: String,
    /// A shim has called this tfleash, and not an engine that it started.
    is_from_shim: bool,
}

impl Trail {
    pub fn inherited(args: &[OsString]) -> Self {
        // tfleash itself changes the cache variable.
        let counts = |name: &OsString| name.as_bytes().starts_with(b"TF_") && name != "TF_PLUGIN_CACHE_DIR";
        let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| counts(name)).collect();
        variables.sort_unstable();
        let command = digest((args, std::env::current_dir().ok(), variables));
        let verb = digest(args.iter().find(|arg| !arg.as_bytes().starts_with(b"-")));
        let visits = std::env::var(TRAIL_VARIABLE).unwrap_or_default();
        let is_from_shim = !visits.is_empty() && {
            let mut above = Process::lineage(getppid());
            // A shim that the caller's own tfleash replaced itself with has neither above it.
            os::can_see_processes()
                && !above
                    .find(|ancestor| runs_tfleash(ancestor) || runs_real_engine(ancestor))
                    .is_some_and(|ancestor| runs_real_engine(&ancestor))
        };
        Self { visits, command, verb, is_from_shim }
    }

    /// Program, command and verb.
    fn visits(&self) -> impl DoubleEndedIterator<Item = [&str; 3]> {
        self.visits.split(' ').filter_map(|visit| visit.split(':').collect::<Vec<_>>().try_into().ok())
    }

    pub fn has_this_command(&self) -> bool {
        self.visits().any(|[_, command, _]| command == self.command)
            || (self.is_from_shim && self.visits().next_back().is_some_and(|[.., verb]| verb == self.verb))
    }

    /// Whether `program` has had its turn, so that any other candidate comes first.
    pub fn came_from(&self, program: &Path) -> bool {
        self.is_from_shim && self.visits().any(|[visited, ..]| visited == digest(program))
    }

    pub fn leads_back(&self, program: &Path) -> bool {
        let program = digest(program);
        let visits = || self.visits().filter(|[visited, ..]| *visited == program);
        visits().any(|[_, command, _]| command == self.command) || visits().count() >= MOST_VISITS
    }

    pub fn extended(&self, program: &Path) -> String {
        format!("{} {}:{}:{}", self.visits, digest(program), self.command, self.verb).trim_start().to_owned()
    }
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}
