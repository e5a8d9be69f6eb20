//! What the tests, the soak and the benchmark share.

#[macro_use]
mod case;
mod backend;
mod cache;
mod kubernetes;
mod lab;
mod moto;
mod postgres;
mod processes;
mod pty;
mod run;
pub mod scripts;
mod tools;

use std::time::{Duration, Instant};

pub use backend::{Backend, Uploads};
pub use cache::{TIME, is_whole, packages_in, tree};
pub use case::{Case, Engines, Tier, ignore, is_full, run_all, skip};
pub use kubernetes::Api;
pub use lab::Lab;
pub use moto::Moto;
pub use nix::sys::signal::Signal::{self, *};
pub use postgres::Postgres;
pub use processes::{Proc, refusing};
pub use pty::Pty;
pub use run::{Cmd, Done, Run};
pub use serde_json::{Value, json};
pub use tools::{Engine, providers, repo, require_provider, tfleash, tool, tools};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Waits for an event that has no descriptor to wait on.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_happened() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}

/// These save a third or more of the CPU time of an engine's run, most of which goes to starting the provider. A test of
/// how an engine stops goes without, since they change its timing and what a provider is given.
pub const THRIFT: &str = "TF_DISABLE_PLUGIN_TLS=1 GOGC=off GOMAXPROCS=1";
