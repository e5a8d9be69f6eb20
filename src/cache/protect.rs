//! `TFLEASH_CACHE=protect`, before the engine starts: take turns, choose the seeds, and make a stage for it to install
//! into. `collect.rs` has what follows the engine.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::holders::FileUser;
use super::locate::MAY_BREAK_VARIABLE;
use super::package::Package;
use super::place::{self, Place};
use super::seed::{self, Seeds};
use super::stage::{Stage, without_dots};
use super::store::Store;
use super::turns::Turns;
use super::{Notes, Workspace};
use crate::engine::Engine;
use crate::failure::{Cancelled, Pause};
use crate::invocation::{Invocation, Subcommand};

/// Engines before this version lay the cache out in another way.
const FIRST_WITH_THIS_LAYOUT: (u32, u32) = (0, 13);
/// Engines before this version take a cached package that no lock file names.
const FIRST_TO_CHECK_THE_CACHE: (u32, u32) = (1, 4);

pub enum Protection {
    Staged(Staging),
    /// The engine uses the cache directly.
    None {
        /// These keep other inits from the packages that it may write over.
        _exclusion: Vec<File>,
    },
}

pub struct Staging {
    pub(super) stage: Stage,
    pub(super) store: io::Result<Store>,
    /// The cache as the user wrote it.
    pub(super) given: PathBuf,
    pub(super) is_init: bool,
    pub(super) pins: Vec<File>,
    /// Some seeds are right only for an engine with may-break on.
    needs_may_break: bool,
}

impl Staging {
    pub fn redirect(&self, command: &mut Command) {
        command.env("TF_PLUGIN_CACHE_DIR", self.stage.door());
        // The seeds rest on tfleash's reading of the config files. This makes it the engine's too.
        if self.needs_may_break {
            command.env(MAY_BREAK_VARIABLE, "1");
        }
    }
}

impl Protection {
    pub const NONE: Self = Self::None { _exclusion: Vec::new() };

    pub fn staging(&self) -> Option<&Staging> {
        match self {
            Self::Staged(staging) => Some(staging),
            Self::None { .. } => None,
        }
    }
}

/// One command that is about to install providers.
pub struct Preparation<'a> {
    pub workspace: &'a Workspace,
    pub invocation: &'a Invocation,
    pub engine: &'a Engine,
    pub pause: Pause<'a>,
    pub turns: &'a mut Turns,
    pub notes: &'a mut Notes,
}

impl Preparation<'_> {
    pub fn protect(mut self) -> Result<Protection, Cancelled> {
        let Some((given, _)) = &self.workspace.config.cache else { return Ok(Protection::NONE) };
        let store = match self.open_cache(given) {
            Ok(store) => store,
            unusable => {
                return Ok(self.staged(place::stage_in(&std::env::temp_dir()), unusable, given, Seeds::default()));
            }
        };
        if self.is_left_to_the_engine(&store)? {
            return Ok(Protection::NONE);
        }
        self.take_download_turns(&store)?;
        let mut seeds = self.choose_seeds(&store)?;

        let will_unpack = !seeds.cover(&self.workspace.lock_file) || self.invocation.is_on("upgrade");
        // A shim may hide the temporary folder from the engine.
        let mut place = Place::with_ample_room(&store, self.engine.is_direct, will_unpack);
        if place.is_none() {
            Place::clear_all(&store);
            if will_unpack {
                // Another job can go direct only while no other init has a pin.
                drop(seeds);
                self.turns.for_room(&store, self.pause)?;
                // The job that went before may have published meanwhile.
                seeds = self.choose_seeds(&store)?;
            }
            let may_be_unpacked_again = seeds.others_in(&store);
            place = Place::with_room_for(&store, &may_be_unpacked_again);
            if place.is_none()
                && will_unpack
                && let Some(exclusion) = have_to_itself(&store, &may_be_unpacked_again)
            {
                self.notes.warn(
                    "no room for a second copy of the cached providers, and nothing is running them; \
                     the engine uses the plugin cache directly",
                );
                return Ok(Protection::None { _exclusion: exclusion });
            }
        }
        let stage = place.unwrap_or_else(|| Place::roomiest(&store)).make_stage(&store);
        Ok(self.staged(stage, Ok(store), given, seeds))
    }

    /// Creates it if it is missing, as the engine would.
    fn open_cache(&mut self, given: &Path) -> io::Result<Store> {
        let cache = self.workspace.dir.join(given);
        if !cache.exists() && fs::create_dir_all(&cache).is_ok() {
            let cause = match given.to_string_lossy() {
                name if name.starts_with('~') => ", since the engine does not expand ~ (write $HOME)",
                name if name.trim() != name => ", since its name has a CR or a space at one end",
                _ => "",
            };
            let made = without_dots(&std::path::absolute(&cache).unwrap_or_default());
            self.notes
                .warn(&format!("the plugin cache {given:?} did not exist{cause}; a new, empty one is used: {made:?}"));
        }
        Store::open(&cache)
    }

    fn is_left_to_the_engine(&mut self, store: &Store) -> Result<bool, Cancelled> {
        // The engine refuses to link a cache to itself, and a stage would hide that from it.
        let providers = self.workspace.data_dir.join("providers").canonicalize();
        if providers.is_ok_and(|providers| providers == store.root) {
            return Ok(true);
        }
        // Only a later engine writes a lock file.
        Ok(!self.workspace.lock_file.exists && self.is_older_than(FIRST_WITH_THIS_LAYOUT, store)?)
    }

    /// For the packages that the engine would take from the cache, if another job put them there.
    fn take_download_turns(&mut self, store: &Store) -> Result<(), Cancelled> {
        let Workspace { lock_file, data_dir, .. } = self.workspace;
        let wanted = lock_file.releases_with_hashes().filter_map(Package::native);
        let is_installed = |package: &Package| data_dir.join("providers").join(package.path()).exists();
        let missing: Vec<Package> = wanted.filter(|package| self.is_init() && !is_installed(package)).collect();
        self.turns.for_downloads(store, &missing, self.pause)
    }

    fn choose_seeds(&mut self, store: &Store) -> Result<Seeds, Cancelled> {
        let lock_file = &self.workspace.lock_file;
        let mut seeds = Seeds::vouched_for(store, lock_file);
        // `-from-module` brings a lock file that cannot be read beforehand.
        if !lock_file.is_understood || self.invocation.flag("from-module").is_some() {
            return Ok(seeds);
        }
        let choices = seed::open_choices(store, lock_file, self.invocation.is_on("upgrade"));
        if !choices.is_empty()
            && (self.workspace.config.may_break || self.is_older_than(FIRST_TO_CHECK_THE_CACHE, store)?)
        {
            seeds.add_unchecked(store, lock_file, &choices);
        }
        Ok(seeds)
    }

    fn staged(self, stage: io::Result<Stage>, store: io::Result<Store>, given: &Path, seeds: Seeds) -> Protection {
        let stage = match stage {
            Ok(stage) => stage,
            Err(error) => {
                self.notes.warn(&format!(
                    "cannot make a private folder to install providers in ({error}); \
                     the engine uses the plugin cache directly"
                ));
                return Protection::NONE;
            }
        };
        if let Ok(store) = &store {
            for package in &seeds.packages {
                // A link that is missing costs only a download.
                let _ = stage.seed(package, &store.entry(package));
            }
        }
        let Workspace { config, lock_file, .. } = self.workspace;
        let needs_may_break = config.may_break && seeds.packages.iter().any(|package| !lock_file.names(package));
        let is_init = self.is_init();
        Protection::Staged(Staging {
            stage,
            store,
            given: given.to_owned(),
            is_init,
            pins: seeds.pins,
            needs_may_break,
        })
    }

    fn is_init(&self) -> bool {
        self.invocation.command == Subcommand::Init
    }

    /// False where that is not known. Asking takes 50 ms, so the cache remembers the answer.
    fn is_older_than(&mut self, than: (u32, u32), store: &Store) -> Result<bool, Cancelled> {
        // A shim is never asked: it may prompt, or do other work, each time that it runs.
        if !self.is_init() || !self.engine.is_direct || self.engine.is_opentofu() {
            return Ok(false);
        }
        let note = self.engine.path.metadata().and_then(|program| store.engine_note(&program)).ok();
        let noted: Option<(u32, u32)> = note.as_ref().and_then(|note| serde_json::from_reader(note.take(64)).ok());
        if let Some(version) = noted {
            return Ok(version < than);
        }
        let Some(version) = self.engine.version(self.pause)? else { return Ok(false) };
        if let Some(note) = note {
            let (major, minor) = version.number;
            let _ = note.set_len(0).and_then(|()| note.write_all_at(format!("[{major},{minor}]").as_bytes(), 0));
        }
        Ok(version.number < than)
    }
}

/// A bare engine writes over the cached copy, and so needs no room for a second. That is safe while nothing is running
/// `packages` and no other init is using them. Returns the locks that keep it so.
fn have_to_itself(store: &Store, packages: &[Package]) -> Option<Vec<File>> {
    let runs_one = |holder: &FileUser| {
        Package::containing(&store.root, &holder.file).is_some_and(|package| packages.contains(&package))
    };
    if FileUser::under(&[&store.root]).iter().any(runs_one) {
        return None;
    }
    store.exclude_inits(packages, false)
}
