//! Recovery where the dead run's machine is gone, with a journal on a volume, a copy of it, a log, or nothing.

mod blocked;
mod copied;
mod existing;
mod machine;
mod shared_volume;
mod unrecorded;

use crate::support::*;

/// The IDs that the engine's `output` gives for what it created.
pub fn created_ids(output: &str) -> Vec<String> {
    let creations = output.lines().filter(|line| line.contains(": Creation complete after "));
    creations.filter_map(|line| Some(line.split_once("[id=")?.1.split_once(']')?.0.to_owned())).collect()
}

/// The state has the three objects that a run of the module `killed` printed in `output`, and its lock is free.
#[track_caller]
pub fn assert_recovered(backend: &Backend, output: &str) {
    let ids = created_ids(output);
    assert_eq!(ids.len(), 3, "{output}");
    let state = String::from_utf8(backend.state()).unwrap();
    ids.iter().for_each(|id| assert_has(&state, id));
    assert!(!backend.is_locked(), "the state lock is still held");
}

fn lock_id(backend: &Backend) -> String {
    backend.lock()["ID"].as_str().expect("a lock").to_owned()
}

/// What `text` has between backticks after `lead`.
#[track_caller]
fn quoted_after<'a>(text: &'a str, lead: &str) -> &'a str {
    assert_has(text, lead);
    text.split_once(lead).unwrap().1.split('`').nth(1).unwrap()
}
