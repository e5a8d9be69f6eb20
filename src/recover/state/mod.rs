//! The state: as a file in memory, in its backend, and in the files that a dead run has left beside it.

pub mod errored;
pub mod snapshot;
pub mod store;
