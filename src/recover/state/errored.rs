//! `errored.tfstate`, which the engine writes when the backend refuses its state.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::recover::engine::sandbox::Sandbox;
use crate::recover::evidence::dead_run::DeadRun;
use crate::recover::state::snapshot::{Entry, Snapshot};

pub enum Errored {
    NotThere,
    /// Nothing ties it to this state, so it may be another workspace's.
    Unexplained,
    /// The backend's state has been written since, and pushing this would undo that.
    Outdated(ErroredFile),
    /// The repair starts from this state.
    Usable(ErroredFile, Snapshot),
}

pub struct ErroredFile {
    path: PathBuf,
    run: String,
}

impl Errored {
    /// `stored` is the backend's state.
    pub fn examine(dir: &Path, dead: &mut [DeadRun], stored: &Snapshot, sandbox: &Sandbox) -> Result<Self> {
        let path = dir.join("errored.tfstate");
        if !path.exists() {
            return Ok(Self::NotThere);
        }
        let Some(run) = dead.iter_mut().rfind(|run| run.wrote_errored_state_in(dir)) else {
            return Ok(Self::Unexplained);
        };
        let state = sandbox.read_file(&path)?;
        let file = ErroredFile { path, run: run.id().to_owned() };
        if !state.is_later_than(stored) || !differ_only_by(run, &state, stored) {
            return Ok(Self::Outdated(file));
        }
        run.trust_its_last_state();
        Ok(Self::Usable(file, state))
    }
}

/// Whether the two states have the same objects, apart from what `run` created and deleted. The serials alone do not
/// show that nobody else has written, because the engine counts each upload that failed.
fn differ_only_by(run: &DeadRun, errored: &Snapshot, stored: &Snapshot) -> bool {
    let history = &run.history;
    let is_its_work = |address: &str| {
        history.creates.contains_key(address)
            || history.deletes.contains_key(address)
            || history.planned.contains_key(address)
    };
    // Not by address, since the run may have moved an object. Every password has the same ID.
    let others = |state: &Snapshot| -> BTreeSet<(String, Option<String>, Option<String>)> {
        let entries = state.entries().filter(|(address, entry)| !entry.is_data_source() && !is_its_work(address));
        let secret =
            |entry: &Entry| (entry.id.as_deref() == Some("none")).then(|| entry.attributes()["result"].to_string());
        entries.map(|(_, entry)| (entry.kind.clone(), entry.id.clone(), secret(entry))).collect()
    };
    let is_known_to_it = |(address, entry): (&str, &Entry)| {
        let was_deleted = history.deletes.get(address).is_some_and(|deletes| deletes.ids.contains(&entry.id));
        !is_its_work(address) || was_deleted || errored.at(address).iter().any(|its| its.id == entry.id)
    };
    let in_errored = others(errored);
    let in_stored = others(stored);
    // An empty state has not been written at all. The run may have imported objects, or not shown what it created.
    stored.is_absent() || (in_errored == in_stored && stored.entries().all(is_known_to_it))
}

impl ErroredFile {
    /// So that nobody pushes it later. Returns the new name.
    pub fn put_aside(&self) -> Result<String> {
        let name = format!("errored.tfstate.{}", self.run.replace('/', "_"));
        std::fs::rename(&self.path, self.path.with_file_name(&name))?;
        Ok(name)
    }
}
