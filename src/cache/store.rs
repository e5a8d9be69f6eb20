//! The shared cache, and tfleash's own files under `.tfleash/` in it. `docs/reference/formats.md` gives their format.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::hash::Contents;
use super::package::{Package, crosses_a_link};
use super::scratch::Scratch;
use super::sharing::{Rights, Sharing};
use crate::sys::fs::{Access, open_beneath};
use crate::sys::os;

const OWN: &str = ".tfleash";
const HASHES: &str = "hashes";
const USED: &str = "used";
const ENGINES: &str = "engines";
const DOWNLOADS: &str = "downloads";
const TMP: &str = "tmp";
/// The pin of an init that may use any package.
const EVERYTHING: &str = "all";
/// `prune` excludes inits only for an instant, unless it is stopped just then.
const LONGEST_WAIT_FOR_A_PIN: Duration = Duration::from_secs(2);

pub struct Store {
    /// With every link resolved, as in the process table.
    pub root: PathBuf,
    sharing: Sharing,
    /// The hashes that this run has worked out, by identity: a read-only cache takes no note of them.
    hashed: RefCell<BTreeMap<String, String>>,
}

/// A file in `hashes/`.
#[derive(Serialize, Deserialize)]
struct HashNote {
    version: u32,
    /// `h1` holds for as long as the files have this identity.
    identity: String,
    h1: String,
    /// The `h1:` that the package had when it was freshly installed.
    published: Option<String>,
}

/// That the files with this stamp have this hash, and are those of a fresh install.
pub struct Proof {
    pub h1: String,
    pub stamp: String,
}

impl Store {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let root = dir.canonicalize()?;
        let sharing = Sharing::as_in(&root.metadata()?);
        Ok(Self { root, sharing, hashed: RefCell::default() })
    }

    pub fn entry(&self, package: &Package) -> PathBuf {
        self.root.join(package.path())
    }

    /// Lets the cache's other users at `path`, unless a link is on the way to it.
    pub fn share(&self, path: &Path, rights: Rights) {
        let Ok(relative) = path.strip_prefix(&self.root) else { return };
        if let Ok(file) = open_beneath(&self.root, relative, Access::Read) {
            self.sharing.apply(&file, rights);
        }
    }

    /// Creates the folders of `relative`. Refuses to go through a link, which could lead out of the cache.
    pub fn make_dirs(&self, relative: &Path) -> io::Result<PathBuf> {
        let mut dir = self.root.clone();
        for part in relative {
            dir.push(part);
            match DirBuilder::new().mode(0o755).create(&dir) {
                Ok(()) => self.share(&dir, Rights::Change),
                Err(_) if dir.is_symlink() => return Err(io::Error::other("a folder in it is a link")),
                Err(_) if dir.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(dir)
    }

    /// Creates it if it is missing.
    fn own_file(&self, folder: &str, key: &str) -> io::Result<File> {
        let folder = Path::new(OWN).join(folder);
        self.make_dirs(&folder)?;
        let file = open_beneath(&self.root, &folder.join(key), Access::ReadAndWrite)?;
        // It may be any file on the disk, which another user has linked here for root to write to.
        if file.metadata()?.nlink() > 1 {
            return Err(io::Error::other("a file in it has a second name"));
        }
        self.sharing.apply(&file, Rights::Change);
        Ok(file)
    }

    fn read_own_file(&self, folder: &str, key: &str) -> io::Result<File> {
        open_beneath(&self.root, &Path::new(OWN).join(folder).join(key), Access::Read)
    }

    pub fn clear_abandoned_stages(&self) {
        if let Ok(parent) = self.make_dirs(&Path::new(OWN).join(TMP)) {
            Scratch::clear_abandoned(&parent);
        }
    }

    /// A private folder on the cache's filesystem.
    pub fn scratch(&self) -> io::Result<Scratch> {
        self.clear_abandoned_stages();
        let scratch = Scratch::create(&self.make_dirs(&Path::new(OWN).join(TMP))?)?;
        self.share(scratch.path(), Rights::Change);
        self.share(&scratch.lock_path(), Rights::Change);
        Ok(scratch)
    }

    fn note(&self, package: &Package) -> Option<HashNote> {
        let mut text = Vec::new();
        self.read_own_file(HASHES, &package.key()).ok()?.take(4096).read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok()
    }

    /// Written in place: a torn note does not parse, which costs only reading the package again.
    fn write_note(&self, package: &Package, identity: String, h1: String, published: Option<String>) {
        let note = HashNote { version: 1, identity, h1, published };
        let _ = self.own_file(HASHES, &package.key()).and_then(|mut file| {
            file.set_len(0)?;
            file.write_all(&serde_json::to_vec(&note)?)
        });
    }

    /// The entry's `h1:`, read from its files only if they have changed. `None` if it cannot be run.
    pub fn hash(&self, package: &Package) -> Option<String> {
        let contents = self.runnable(package)?;
        let identity = contents.identity();
        let note = self.note(package);
        if let Some(note) = note.as_ref().filter(|note| note.identity == identity) {
            return Some(note.h1.clone());
        }
        let known = self.hashed.borrow().get(&identity).cloned();
        let h1 = known.or_else(|| contents.h1().ok())?;
        self.hashed.borrow_mut().insert(identity.clone(), h1.clone());
        self.write_note(package, identity, h1.clone(), note.and_then(|note| note.published));
        Some(h1)
    }

    fn runnable(&self, package: &Package) -> Option<Contents> {
        let contents = Contents::of(&self.entry(package)).ok()?;
        contents.binary().is_some_and(|(_, binary)| binary.len() > 0).then_some(contents)
    }

    /// Does nothing if other files have taken the place of those that `proof` is about.
    pub fn note_published(&self, package: &Package, proof: &Proof) {
        if let Some(contents) = self.runnable(package).filter(|contents| contents.stamp() == proof.stamp) {
            self.write_note(package, contents.identity(), proof.h1.clone(), Some(proof.h1.clone()));
        }
    }

    /// If the entry equals a fresh install whose hash is `h1`.
    pub fn prove_equal(&self, package: &Package, h1: &str) -> Option<Proof> {
        let stamp = self.runnable(package)?.stamp();
        self.hash(package).filter(|cached| cached == h1).map(|h1| Proof { h1, stamp })
    }

    /// A quick check of an entry that no lock file vouches for: a killed bare `init` leaves a cut binary.
    pub fn seems_whole(&self, package: &Package) -> bool {
        self.runnable(package)
            .is_some_and(|contents| contents.binary().is_some_and(|(path, _)| !os::is_cut_short(&path)))
    }

    /// A thorough one, for which the entry may have to be read.
    pub fn has_changed_since_published(&self, package: &Package) -> bool {
        let published = self.note(package).and_then(|note| note.published);
        published.is_some() && self.hash(package) != published
    }

    /// The file for the version of the engine whose binary is `program`.
    pub fn engine_note(&self, program: &fs::Metadata) -> io::Result<File> {
        self.own_file(ENGINES, &format!("{}-{}", program.len(), program.mtime()))
    }

    /// The file whose lock is the turn to download `package`.
    pub fn download_turn(&self, package: &Package) -> io::Result<File> {
        self.own_file(DOWNLOADS, &package.key())
    }

    /// The file whose lock is the turn to unpack, while the disk is short.
    pub fn unpacking_turn(&self) -> io::Result<File> {
        self.own_file(DOWNLOADS, "turn")
    }

    /// Keeps `prune` from `package`, or from every package, for as long as the result is open.
    pub fn pin(&self, package: Option<&Package>) -> Option<File> {
        let key = package.map_or(EVERYTHING.to_owned(), Package::key);
        let began = Instant::now();
        loop {
            let file = self.own_file(USED, &key).ok()?;
            // `prune` removes this file with its package.
            let is_pinned = !is_refused(file.try_lock_shared()) && file.metadata().ok()?.nlink() > 0;
            if is_pinned || began.elapsed() >= LONGEST_WAIT_FOR_A_PIN {
                return Some(file);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Keeps inits from pinning `packages` for as long as the result is open. `None` if one is pinned.
    pub fn exclude_inits(&self, packages: &[Package], is_dry_run: bool) -> Option<Vec<File>> {
        let mut locks = Vec::new();
        for key in [EVERYTHING.to_owned()].into_iter().chain(packages.iter().map(Package::key)) {
            let opened = if is_dry_run { self.read_own_file(USED, &key) } else { self.own_file(USED, &key) };
            let Ok(file) = opened else { continue };
            if is_refused(file.try_lock()) {
                return None;
            }
            locks.push(file);
        }
        Some(locks)
    }

    /// By a write, since only a file's owner may set its times.
    pub fn note_use(&self, package: &Package) {
        let _ = self.own_file(USED, &package.key()).and_then(|file| file.write_at(b"\n", 0));
    }

    pub fn last_noted_use(&self, package: &Package) -> Option<SystemTime> {
        let file = self.read_own_file(USED, &package.key()).ok()?.metadata().ok()?;
        file.modified().ok().filter(|_| file.len() > 0)
    }

    /// Removes the stages that had to stay, once they lead to no package.
    pub fn clear_dead_stages(&self) {
        let Ok(entries) = self.make_dirs(&Path::new(OWN).join(TMP)).and_then(fs::read_dir) else { return };
        for stage in entries.flatten().map(|entry| entry.path()).filter(|stage| Scratch::is_kept(stage)) {
            if Package::list(&stage.join("cache"), "").iter().all(|package| !self.entry(package).exists()) {
                let _ = fs::remove_dir_all(stage);
            }
        }
    }

    /// Takes the entry out of the cache, with its notes. With `aside` that is one rename, and the caller deletes it there.
    pub fn withdraw(&self, package: &Package, aside: Option<&Path>) -> io::Result<()> {
        match aside {
            Some(aside) => fs::rename(self.entry(package), aside)?,
            None => fs::remove_dir_all(self.entry(package))?,
        }
        for folder in [HASHES, USED, DOWNLOADS].map(|folder| Path::new(OWN).join(folder)) {
            if !crosses_a_link(&self.root, &folder) {
                let _ = fs::remove_file(self.root.join(folder).join(package.key()));
            }
        }
        // Only those that are empty go.
        for parent in Path::new(package.release()).ancestors().filter(|parent| !parent.as_os_str().is_empty()) {
            let _ = fs::remove_dir(self.root.join(parent));
        }
        Ok(())
    }
}

/// Where locks do not work, nobody is in the way.
pub fn is_refused(attempt: Result<(), TryLockError>) -> bool {
    matches!(attempt, Err(TryLockError::WouldBlock))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn sharing_reaches_no_file_outside_the_cache() {
        let dir = tempfile::tempdir().unwrap();
        let [cache, outside] = ["cache", "outside"].map(|name| dir.path().canonicalize().unwrap().join(name));
        for (folder, mode) in [(&cache, 0o777), (&outside, 0o700)] {
            fs::create_dir(folder).unwrap();
            fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
            fs::write(folder.join("file"), "").unwrap();
            fs::set_permissions(folder.join("file"), fs::Permissions::from_mode(0o600)).unwrap();
        }
        symlink(outside.join("file"), cache.join("link")).unwrap();
        symlink(&outside, cache.join("folder")).unwrap();
        fs::hard_link(outside.join("file"), cache.join("second-name")).unwrap();

        let store = Store::open(&cache).unwrap();
        for name in ["file", "link", "folder", "folder/file", "second-name"] {
            store.share(&cache.join(name), Rights::Change);
        }
        let mode = |path: PathBuf| path.metadata().unwrap().mode() & 0o777;
        assert_eq!([cache.join("file"), outside.join("file"), outside].map(mode), [0o666, 0o600, 0o700]);
    }

    #[test]
    fn no_note_is_written_through_a_hard_link() {
        let dir = tempfile::tempdir().unwrap();
        let outside = dir.path().join("outside");
        fs::write(&outside, "precious").unwrap();
        let store = Store::open(dir.path()).unwrap();
        let package = Package::native("example.com/acme/tool/1.0.0").unwrap();
        for folder in [HASHES, USED, DOWNLOADS] {
            let folder = store.make_dirs(&Path::new(OWN).join(folder)).unwrap();
            fs::hard_link(&outside, folder.join(package.key())).unwrap();
        }

        store.write_note(&package, String::new(), String::new(), None);
        store.note_use(&package);
        assert!(store.download_turn(&package).is_err());
        assert_eq!(fs::read_to_string(outside).unwrap(), "precious");
    }
}
