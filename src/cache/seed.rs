//! Choosing the cached packages that the engine may see, and letting parallel jobs download only once.
//!
//! Only a package that the engine will take as it is may be linked into the stage. A wrong link fails the
//! init or is written through, and a missing one costs only a download.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use super::lock_file::LockFile;
use super::package::Package;
use super::store::Store;
use crate::engine::Pause;
use crate::ladder::Cause;
use crate::message::{say, span};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(2);

/// Which versions that the lock file does not name the engine takes from a cache unchecked.
#[derive(Clone, Copy, PartialEq)]
pub enum Unchecked {
    None,
    /// The lock file fixes the version of the providers that it names.
    OfOtherProviders,
    All,
}

/// Takes the download lock of each package that the lock file names and the cache lacks, in sorted order.
/// Whoever holds one first is waited for. Safety never rests on these locks.
pub fn claim_downloads(store: &Store, lock_file: &LockFile, pause: Pause) -> Result<Vec<File>, Cause> {
    let began = Instant::now();
    let mut claims = Vec::new();
    for package in lock_file.releases_with_hashes().filter_map(Package::native) {
        let is_cached = || store.entry(&package).exists();
        let Some(lock) = (!is_cached()).then(|| store.download_lock(&package).ok()).flatten() else { continue };
        let mut is_announced = false;
        while !is_cached() && matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            if began.elapsed() >= LONGEST_WAIT {
                say!("the other job has not delivered {package}; downloading it too");
                break;
            }
            if began.elapsed() >= ANNOUNCE_AFTER && !std::mem::replace(&mut is_announced, true) {
                say!("another job is downloading {package}; waiting for it, for up to {}", span(LONGEST_WAIT));
            }
            pause(Duration::from_millis(20))?;
        }
        claims.push((package, lock));
    }
    Ok(claims.into_iter().filter(|(package, _)| !store.entry(package).exists()).map(|(_, lock)| lock).collect())
}

/// The packages to link, and the pins that keep `prune` from them.
pub fn choose(store: &Store, lock_file: &LockFile, unchecked: Unchecked) -> (Vec<Package>, Vec<File>) {
    let (mut seeds, mut pins) = (Vec::new(), Vec::new());
    for package in lock_file.releases_with_hashes().flat_map(|release| Package::list(&store.root, release)) {
        let pin = store.pin(Some(&package));
        if lock_file.accepts(&package, || store.hash(&package)) {
            seeds.push(package);
            pins.extend(pin);
        }
    }
    if unchecked != Unchecked::None {
        pins.extend(store.pin(None));
        let is_fixed = |package: &Package| match unchecked {
            Unchecked::All => lock_file.names(package),
            _ => lock_file.names_any_version_of(package),
        };
        seeds.extend(
            Package::list(&store.root, "")
                .into_iter()
                .filter(|package| !is_fixed(package) && store.seems_whole(package)),
        );
    }
    (seeds, pins)
}
