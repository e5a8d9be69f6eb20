//! The shared plugin cache.

pub mod config;
pub mod faults;
pub mod holders;
pub mod init;
pub mod kills;
pub mod parallel;
pub mod prune;
pub mod releases;
pub mod workspaces_and_disks;
