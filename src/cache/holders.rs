//! Holders: the processes that run a file in the cache or in a data directory.
//!
//! They are found in the process table. Opening a binary for writing, to see whether it is busy, would make
//! other jobs' `exec` fail.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::provider::Provider;
use crate::sys::os;
use crate::sys::process::Process;

pub struct FileUser {
    pub process: Process,
    pub file: PathBuf,
}

impl FileUser {
    /// `roots` must have their links resolved.
    pub fn under(roots: &[&Path]) -> Vec<Self> {
        if roots.is_empty() {
            return Vec::new();
        }
        let holder = |pid| {
            let file = os::executable(pid).filter(|file| roots.iter().any(|root| file.starts_with(root)))?;
            Some(Self { process: os::process(pid)?, file })
        };
        os::pids().into_iter().filter_map(holder).collect()
    }

    pub fn as_orphan(&self) -> Option<Provider> {
        Provider::of(&self.process).filter(Provider::is_orphan)
    }
}

impl fmt::Display for FileUser {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (name, Process { pid, parent, .. }) = (self.file.file_name().unwrap_or_default(), &self.process);
        write!(out, "{} (pid {pid}, child of pid {parent})", name.display())
    }
}
