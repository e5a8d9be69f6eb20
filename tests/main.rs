//! tfleash's behaviour, through the built binary. One folder for each part, one file for each behaviour,
//! and a test's name states a promise.
//!
//! A test with `@ENGINE` in its name runs a real engine. One that cannot run here is reported as ignored,
//! with the reason, and fails if `CI=true`.
#![cfg_attr(not(target_os = "linux"), no_main)]
#![cfg(target_os = "linux")]

#[macro_use]
mod support;

mod cache;
mod cancel;
mod commands;
mod hosts;
mod layout;
mod packaging;
mod recover;
mod soak;

fn main() -> std::process::ExitCode {
    support::run_all()
}
