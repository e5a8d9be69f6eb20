//! Journals, and getting back from a run that died.

pub mod aws;
pub mod dead_run;
pub mod journal;
pub mod kubernetes;
pub mod lock;
pub mod logs;
pub mod lost_runner;
pub mod plans;
pub mod repair;
pub mod state_names;
pub mod terragrunt;
pub mod undisturbed;
