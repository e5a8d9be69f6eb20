//! The real state: one pull, a backup, and one push.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::journal::file::create_dir;
use crate::message::say;
use crate::recover::engine::runner::{Reply, Runner, Workplace};
use crate::recover::engine::sandbox::Sandbox;
use crate::recover::site::Site;
use crate::recover::state::snapshot::Snapshot;

pub struct StateStore<'a> {
    runner: &'a Runner<'a>,
    /// `state pull` and `state push` take no `-state=FILE`, so they reach that file through a sandbox.
    way_to_file: Option<Sandbox<'a>>,
    /// As it was pulled.
    pub state: Snapshot,
}

impl<'a> StateStore<'a> {
    pub fn pull(runner: &'a Runner<'a>, site: &Site) -> Result<Self> {
        let mut store = Self { runner, way_to_file: None, state: Snapshot::default() };
        if let Some(file) = site.state_file() {
            let sandbox = Sandbox::new(runner, site)?;
            sandbox.link_state_to(&file)?;
            store.way_to_file = Some(sandbox);
        }
        let output = runner.run(&store.place(), "state pull", &[])?;
        ensure_initialised(&output, runner.engine)?;
        ensure!(
            output.has_succeeded,
            "cannot read the state; if that needs the job's -var flags, give them after `--`. {} says: {}",
            runner.engine,
            output.first_error()
        );
        store.state = Snapshot::parse(&output.stdout)?;
        Ok(store)
    }

    fn place(&self) -> Workplace {
        self.way_to_file.as_ref().map(|sandbox| sandbox.place.clone()).unwrap_or_default()
    }

    /// Saves the state as it was pulled, for its owner alone and encrypted if it was. `None` if there is none.
    pub fn back_up(&self, sandbox: &Sandbox, journals: Option<&Path>) -> Result<Option<PathBuf>> {
        if self.state.is_absent() {
            return Ok(None);
        }
        let bytes = sandbox.stored_form(&self.state)?;
        let folder = journals.map(|dir| dir.join("backups")).filter(|dir| create_dir(dir).is_ok());
        let folder = std::path::absolute(folder.unwrap_or_else(std::env::temp_dir))?;
        let prefix =
            format!("tfleash-{}-", humantime::format_rfc3339_seconds(std::time::SystemTime::now())).replace(':', "");
        let save = || -> Result<PathBuf> {
            let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".tfstate").tempfile_in(&folder)?;
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            Ok(file.keep()?.1)
        };
        let path =
            save().with_context(|| format!("cannot save a backup in {}, so nothing was written", folder.display()))?;

        let quoted = shell_words::quote(&path.to_string_lossy()).into_owned();
        if Snapshot::parse(&bytes).is_err() {
            say!(
                "saved the state in {quoted}, encrypted as it was; to restore it, put that file in the state's place in the backend"
            );
        } else if self.way_to_file.is_some() {
            say!("saved the state in {quoted}; to restore it, copy it over the file that -state names");
        } else {
            say!("saved the state in {quoted}; to restore it, run `{} state push -force {quoted}`", self.runner.engine);
        }
        Ok(Some(path))
    }

    /// `next` has to be the successor of what was pulled. Returns the engine's refusal, if any.
    pub fn push(&self, next: &Snapshot) -> Result<Option<String>> {
        let output = self.runner.run_with_input(&self.place(), "state push", &["-"], &next.to_bytes())?;
        let engine = self.runner.engine;
        let error = output.first_error();
        Ok((!output.has_succeeded).then(|| {
            format!("the push failed; if another run has written it since, run this again. {engine} says: {error}")
        }))
    }
}

pub fn ensure_initialised(output: &Reply, engine: &str) -> Result<()> {
    let error = output.first_error() + " ";
    ensure!(
        output.has_succeeded || ![" init\"", " init ", " init`"].iter().any(|words| error.contains(words)),
        "this directory is not initialised: run `{engine} init` as the job did, and try again"
    );
    Ok(())
}
