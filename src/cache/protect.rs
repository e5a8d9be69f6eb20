//! `TFLEASH_CACHE=protect`: the engine installs into a stage, and tfleash publishes what came out whole.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::hash::Contents;
use super::lock_file::LockFile;
use super::package::Package;
use super::publish::{Published, publish};
use super::seed::{self, Unchecked};
use super::stage::{self, Link, Stage};
use super::store::Store;
use super::{Notes, Site};
use crate::engine::{Engine, Pause};
use crate::invocation::Invocation;
use crate::ladder::Cause;

pub struct Protection {
    stage: Stage,
    store: io::Result<Store>,
    /// The cache as the user wrote it.
    given: PathBuf,
    is_init: bool,
    /// Download locks and pins.
    held: Vec<File>,
}

impl Protection {
    /// `None` leaves the cache to the engine.
    pub fn begin(
        site: &Site,
        invocation: &Invocation,
        engine: &Engine,
        pause: Pause,
        notes: &mut Notes,
    ) -> Result<Option<Self>, Cause> {
        let Some((given, _)) = &site.config.cache else { return Ok(None) };
        let (is_init, is_upgrade) = (invocation.command == "init", invocation.is_on("upgrade"));
        let lock_file = &site.lock_file;

        // Asking takes time, so only where the answer is likely to matter.
        let must_ask = is_init && (!lock_file.exists || is_upgrade) && !engine.is_opentofu();
        let version = if must_ask { engine.version(pause)?.map(|version| version.number) } else { None };
        if version.is_some_and(|version| version < (0, 13)) {
            // Those engines lay the cache out in another way.
            return Ok(None);
        }
        let takes_any = site.config.may_break || version.is_some_and(|version| version < (1, 4));
        let unchecked = match takes_any && lock_file.is_understood && invocation.flag("from-module").is_none() {
            false => Unchecked::None,
            true if is_upgrade => Unchecked::All,
            true => Unchecked::OfOtherProviders,
        };

        let cache = site.dir.join(given);
        if !cache.exists() && fs::create_dir_all(&cache).is_ok() {
            notes.warn("the plugin cache did not exist, and has been created");
        }
        let store = Store::open(&cache);
        let mut held = match &store {
            Ok(store) if is_init => seed::claim_downloads(store, lock_file, pause)?,
            _ => Vec::new(),
        };
        // `-from-module` wants an empty directory, and overlooks only this name.
        let is_in_the_way = invocation.flag("from-module").is_some() && is_inside(&site.data_dir, &site.dir);
        let stage =
            match Stage::create(&if is_in_the_way { site.dir.join(".terraform") } else { site.data_dir.clone() }) {
                Ok(stage) => stage,
                Err(error) => {
                    notes.warn(&format!(
                        "cannot make a stage in the data directory ({error}); the engine uses the plugin cache directly"
                    ));
                    return Ok(None);
                }
            };
        if let Ok(store) = &store {
            let (seeds, pins) = seed::choose(store, lock_file, unchecked);
            held.extend(pins);
            for package in seeds {
                let _ = stage.seed(&package, &store.entry(&package));
            }
        }
        Ok(Some(Self { stage, store, given: given.clone(), is_init, held }))
    }

    pub fn stage_path(&self) -> PathBuf {
        self.stage.door()
    }

    /// Publishes the whole packages, and points the data directory at the shared copies.
    pub fn end(mut self, site: &Site, succeeded: bool, notes: &mut Notes) {
        let lock_file = LockFile::load(&site.dir);
        let mut whole: Vec<(Package, Option<Link>)> = Vec::new();
        for (package, path) in stage::installed(&site.data_dir) {
            match (self.stage.link_from(path), &self.store) {
                // The engine links to a package only once it has unpacked all of it.
                (Some(link), _) => whole.push((package, Some(link))),
                (None, Ok(store)) if self.is_init && store.entry(&package).exists() => store.note_use(&package),
                (None, _) => {}
            }
        }
        // `providers lock` makes no links, and a parallel init can replace them. The lock file vouches for those.
        let has_no_links = whole.is_empty();
        let unlinked: Vec<Package> = Package::list(&self.stage.root(), "")
            .into_iter()
            .filter(|it| !self.stage.entry(it).is_symlink() && !whole.iter().any(|(linked, _)| linked == it))
            .collect();
        let mut must_stay = self.is_init
            && succeeded
            && has_no_links
            && !unlinked.is_empty()
            && stage::installed(&site.data_dir).is_empty();
        if must_stay {
            notes.warn("the engine used another data directory than expected, so its providers stay in the stage; set TFLEASH_CACHE=warn");
        }
        let is_vouched_for = |package: &Package| {
            lock_file.accepts(package, || Contents::of(&self.stage.entry(package)).and_then(|it| it.h1()).ok())
        };
        whole.extend(unlinked.into_iter().filter(is_vouched_for).map(|package| (package, None)));

        let mut checked = Vec::new();
        for (package, link) in whole {
            match self.share(site, &package, link.as_ref(), &lock_file) {
                Ok(Published::Before) => notes.reused.push(package),
                Ok(Published::Same(h1)) => {
                    notes.reused.push(package.clone());
                    checked.push((package, h1));
                }
                Ok(Published::Now(h1)) => {
                    notes.published.push(package.clone());
                    checked.push((package, h1));
                }
                Err(error) => {
                    let instead = if link.is_some() { "; this directory keeps a copy of its own" } else { "" };
                    notes.warn(&format!("cannot put {package} in the plugin cache ({error}){instead}"));
                    must_stay |= link.is_some_and(|link| link.make_private().is_err());
                    notes.unshared.push(package);
                }
            }
        }
        if must_stay {
            self.stage.keep()
        } else {
            self.stage.remove()
        }
        // Only now: dropping the stage's hard links has changed the files' identity.
        if let Ok(store) = &self.store {
            checked.iter().for_each(|(package, h1)| store.note_published(package, h1));
        }
    }

    fn share(
        &mut self,
        site: &Site,
        package: &Package,
        link: Option<&Link>,
        lock_file: &LockFile,
    ) -> io::Result<Published> {
        let store = self.store.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        self.held.extend(store.pin(Some(package)));
        let published = publish(store, package, &self.stage.entry(package), lock_file)?;
        store.note_use(package);
        if let Some(link) = link {
            link.point_at(&spelling(&site.dir, &self.given, &store.root, link.is_resolved).join(package.path()))?;
        }
        Ok(published)
    }
}

fn is_inside(path: &Path, dir: &Path) -> bool {
    let real = |path: &Path| path.ancestors().find_map(|it| it.canonicalize().ok());
    real(path).zip(real(dir)).is_some_and(|(path, dir)| path.starts_with(dir))
}

/// The cache's path as a bare engine writes it into links. Go makes a relative path absolute with `$PWD`.
fn spelling(dir: &Path, given: &Path, root: &Path, is_resolved: bool) -> PathBuf {
    let real_dir = dir.canonicalize().unwrap_or_default();
    let pwd = std::env::var_os("PWD")
        .map(PathBuf::from)
        .filter(|pwd| pwd.is_absolute() && pwd.canonicalize().is_ok_and(|it| it == real_dir));
    let spelt = clean(&pwd.as_ref().unwrap_or(&real_dir).join(given));
    let crosses_a_link = clean(&real_dir.join(given)) != root;
    let is_usable = !(is_resolved && crosses_a_link) && spelt.canonicalize().is_ok_and(|it| it == root);
    if is_usable { spelt } else { root.to_owned() }
}

/// Drops `.` and `..` without looking at the disk.
fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(cleaned.pop()),
            _ => cleaned.push(part),
        }
    }
    cleaned
}
