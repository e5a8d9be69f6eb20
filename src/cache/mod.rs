//! The plugin cache: what tfleash does before and after a command that installs providers.
//!
//! An engine installs a provider in place, over a file that other jobs may be running or hashing. So it is given a
//! private cache, the stage ([`protect`]), and what it has installed is moved to the shared one afterwards ([`collect`]).

mod collect;
mod growth;
pub mod hash;
mod hcl;
pub mod holders;
pub mod locate;
mod lock_file;
pub mod package;
mod place;
mod protect;
mod publish;
pub mod scratch;
mod seed;
mod sharing;
mod stage;
pub mod store;
mod turns;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;

use crate::config::CacheMode;
use crate::engine::Engine;
use crate::failure::{Cancelled, Failure, Pause};
use crate::invocation::{Invocation, Subcommand, data_dir};
use crate::message::{debug, say};
use crate::provider::{Named, Provider};
use crate::supervise::{Outcome, RunStatus};
use crate::sys::process::Process;
use growth::Growth;
use holders::FileUser;
use locate::CliConfig;
use lock_file::LockFile;
use package::Package;
use place::Place;
use protect::{Preparation, Protection};
use turns::{Sign, Turns};

/// Where the engine is about to install, and what it has been told.
struct Workspace {
    dir: PathBuf,
    data_dir: PathBuf,
    config: CliConfig,
    lock_file: LockFile,
}

/// What an install did with the plugin cache, by package.
#[derive(Default, Serialize)]
pub struct CacheUse {
    pub mode: &'static str,
    pub reused: Vec<String>,
    pub published: Vec<String>,
    pub unshared: Vec<String>,
}

/// What happened, for the report.
#[derive(Default)]
struct Notes {
    has_warned: bool,
    orphans: Vec<Named>,
    cache: CacheUse,
}

impl Notes {
    /// A troubled cache gets one warning in a run: the later ones mostly have the same cause.
    fn warn(&mut self, text: &str) {
        if self.has_warned {
            debug!("{text}")
        } else {
            say!("{text}")
        }
        self.has_warned = true;
    }
}

pub struct CacheGuard {
    workspace: Workspace,
    protection: Protection,
    turns: Turns,
    growth: Growth,
    notes: Notes,
}

impl CacheGuard {
    /// `None` if there is nothing to guard. Fails only if the run is cancelled during a wait.
    pub fn prepare(
        mode: CacheMode,
        invocation: &Invocation,
        engine: &Engine,
        pause: Pause,
    ) -> Result<Option<Self>, Cancelled> {
        // With a bad `-chdir` the engine fails, and tfleash must not create the directory for it.
        if mode == CacheMode::Off || !invocation.installs_providers() || !invocation.dir.is_dir() {
            return Ok(None);
        }
        let workspace = Workspace::read(&invocation.dir, engine);
        let mut notes = Notes::default();
        if let Some(why) = workspace.config.unread.as_ref().or(workspace.lock_file.unread.as_ref()) {
            notes.warn(&format!("{why}, so tfleash has not read it; the engine decides what it means"));
        }
        let holders = kill_orphans_among(workspace.holders(), &mut notes);

        let mut turns = Turns::default();
        let mut protection = Protection::NONE;
        if mode == CacheMode::Protect {
            if invocation.command == Subcommand::Init {
                stage::remove_stale_links(&workspace.data_dir);
            }
            let pause = &mut |length| pause(length);
            protection =
                Preparation { workspace: &workspace, invocation, engine, pause, turns: &mut turns, notes: &mut notes }
                    .protect()?;
        }
        let may_want_any = invocation.is_on("upgrade") || workspace.lock_file.is_empty();
        if protection.staging().is_none()
            && let Some(holders) = workspace.in_the_way(holders, may_want_any)
        {
            notes.warn(&format!(
                "in use by another run: {holders}; if this command installs it again, it fails with \"text file busy\""
            ));
        }
        Ok(Some(Self { workspace, protection, turns, growth: Growth::new(), notes }))
    }

    pub fn redirect(&self, command: &mut Command) {
        if let Some(staging) = self.protection.staging() {
            staging.redirect(command);
        }
    }

    /// If so, [`Self::show_progress`] is to be called several times a second while the engine runs.
    pub fn may_be_waited_for(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn show_progress(&mut self, processes: &[Process]) {
        let stage = self.protection.staging().map(|staging| &staging.stage);
        if let Some(sign) = self.growth.sign(processes, stage) {
            self.turns.show(sign);
        }
    }

    /// The providers of earlier runs that it has killed.
    pub fn take_orphans(&mut self) -> Vec<Named> {
        std::mem::take(&mut self.notes.orphans)
    }

    /// Also returns what was done, if there is a cache.
    pub fn finish(mut self, status: &RunStatus) -> (Option<CacheUse>, Result<(), Failure>) {
        self.turns.show(Sign::Downloading);
        let mut result = Ok(());
        if let Protection::Staged(staging) = self.protection {
            self.notes.cache.mode = "protect";
            if let Ok(store) = &staging.store
                && Place::Cache.is_short(store)
                && staging.stage.has_unpacked()
            {
                self.turns.for_copying(store);
            }
            result = staging.collect(&self.workspace, status.has_succeeded(), &mut self.notes);
        } else {
            self.notes.cache.mode = "warn";
            if status.outcome() == Outcome::Completed && !status.has_succeeded() {
                self.workspace.explain_failure();
            }
        }
        (self.workspace.config.cache.is_some().then_some(self.notes.cache), result)
    }
}

/// Returns the others.
fn kill_orphans_among(holders: Vec<FileUser>, notes: &mut Notes) -> Vec<FileUser> {
    let mut others = Vec::new();
    for holder in holders {
        match holder.as_orphan().filter(Provider::kill_and_wait) {
            Some(orphan) => {
                say!("killed the orphaned {}: its engine has gone, and it still held its binary", orphan.named());
                notes.orphans.push(orphan.named());
            }
            None => others.push(holder),
        }
    }
    others
}

impl Workspace {
    fn read(dir: &Path, engine: &Engine) -> Self {
        Self {
            dir: dir.to_owned(),
            data_dir: data_dir(dir, &|name| std::env::var_os(name)),
            config: CliConfig::load(engine.is_opentofu()),
            lock_file: LockFile::load(dir),
        }
    }

    fn cache(&self) -> Option<PathBuf> {
        self.config.cache.as_ref().map(|(given, _)| self.dir.join(given))
    }

    fn holders(&self) -> Vec<FileUser> {
        let folders = self.cache().into_iter().chain([self.data_dir.clone()]);
        let roots: Vec<PathBuf> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
        FileUser::under(&roots.iter().map(PathBuf::as_path).collect::<Vec<_>>())
    }

    /// Names those of `holders` whose file an engine with no stage may write over. It `may_want_any` package if the lock
    /// file does not say all that it will install.
    fn in_the_way(&self, holders: Vec<FileUser>, may_want_any: bool) -> Option<String> {
        let root = self.cache().unwrap_or_else(|| self.data_dir.join("providers")).canonicalize().ok()?;
        let is_installed_again = |package: Package| match self.lock_file.names(&package) {
            true => !self.lock_file.accepts(&package, || hash::h1_of(&root.join(package.path())).ok()),
            false => may_want_any,
        };
        let is_in_the_way =
            |holder: &&FileUser| Package::containing(&root, &holder.file).is_some_and(is_installed_again);
        let names: Vec<String> = holders.iter().filter(is_in_the_way).map(FileUser::to_string).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    fn explain_failure(&self) {
        if let Some(holders) = self.in_the_way(self.holders(), true) {
            say!("if that failed with \"text file busy\", the file is held by {holders}");
            say!(
                "wait for that run to end or cancel it, then try again; with a plugin cache, TFLEASH_CACHE=protect \
                 avoids the conflict"
            );
        }
    }
}
