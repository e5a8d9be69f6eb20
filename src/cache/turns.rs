//! Taking turns: so that a package is downloaded once, and so that a short disk holds one stage at a time.
//!
//! A turn is a `flock` on a file in the cache. Its holder writes a heartbeat there while it gets on, and those
//! who wait go on without it once that stops. So safety never rests on a turn, and nobody can be held up for good.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant, SystemTime};

use super::package::Package;
use super::store::{Store, is_refused};
use crate::failure::{Cancelled, Pause};
use crate::message::say;

/// How long a download may stand still.
const STALLED: Duration = Duration::from_secs(8);
/// How long a holder may be idle outside one. It may be waiting for its backend, which could just as well be answering
/// the others meanwhile.
const IDLE: Duration = Duration::from_millis(1400);
/// A download that is over by then needs no message.
const WORTH_MENTIONING: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// The turns that this job holds, until it is dropped.
#[derive(Default)]
pub struct Turns {
    downloads: Vec<File>,
    unpacking: Option<File>,
    /// The job that has stalled holds its other turns too, and each would cost the same wait again.
    has_met_a_stall: bool,
}

/// How the wait for another job's download has ended.
enum OtherJob {
    HasEnded,
    IsIdle,
    HasStalled,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    /// The engine is starting, unpacking or hashing.
    Working,
    /// Its archive has grown, or its packages are being published.
    Downloading,
}

/// A number that differs each time that it is written. It is odd for [`Sign::Downloading`].
#[derive(Clone, Copy, PartialEq)]
struct Heartbeat(u64);

impl Heartbeat {
    /// Where it stands in the file, in format 1.
    const OFFSET: u64 = 16;

    fn now(sign: Sign) -> Self {
        let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self(nanos << 1 | u64::from(sign == Sign::Downloading))
    }

    fn read(turn: &File) -> Self {
        let mut bytes = [0; 8];
        let _ = turn.read_at(&mut bytes, Self::OFFSET);
        Self(u64::from_le_bytes(bytes))
    }

    fn write(self, turn: &File) {
        let _ = turn.write_at(&self.0.to_le_bytes(), Self::OFFSET);
    }

    fn is_of_a_download(self) -> bool {
        self.0 % 2 == 1
    }
}

/// A heartbeat, and for how long it has stayed the same.
struct Watch {
    latest: Heartbeat,
    since: Instant,
}

impl Watch {
    fn begin(turn: &File) -> Self {
        Self { latest: Heartbeat::read(turn), since: Instant::now() }
    }

    fn silence(&mut self, turn: &File) -> Duration {
        if Heartbeat::read(turn) != self.latest {
            *self = Self::begin(turn);
        }
        self.since.elapsed()
    }
}

impl Turns {
    /// Takes the turn to download each of `packages`, or waits for the job that has it. They are sorted, so two jobs
    /// never wait for each other.
    pub fn for_downloads(&mut self, store: &Store, packages: &[Package], pause: Pause) -> Result<(), Cancelled> {
        for package in packages.iter().filter(|package| !store.entry(package).exists()) {
            let Ok(turn) = store.download_turn(package) else { continue };
            if !is_refused(turn.try_lock()) {
                Heartbeat::now(Sign::Working).write(&turn);
                self.downloads.push(turn);
                continue;
            }
            match wait_for_download(&turn, package, pause)? {
                OtherJob::HasEnded => {}
                // It has the other packages' turns too.
                OtherJob::IsIdle => break,
                OtherJob::HasStalled => {
                    self.has_met_a_stall = true;
                    break;
                }
            }
        }
        Ok(())
    }

    /// Waits until no other job is unpacking.
    pub fn for_room(&mut self, store: &Store, pause: Pause) -> Result<(), Cancelled> {
        let Some(turn) = store.unpacking_turn().ok().filter(|_| !self.has_met_a_stall) else { return Ok(()) };
        let mut watch = Watch::begin(&turn);
        if is_refused(turn.try_lock()) {
            say!("the plugin cache's disk is short of room, so jobs take turns; waiting");
        }
        while is_refused(turn.try_lock()) {
            if watch.silence(&turn) >= STALLED {
                self.has_met_a_stall = true;
                return Ok(());
            }
            pause(POLL)?;
        }
        self.unpacking = Some(turn);
        Ok(())
    }

    /// The same for a job that has unpacked elsewhere, and is about to copy into a cache that is short of room. Two
    /// copies at once could both fail where one fits.
    pub fn for_copying(&mut self, store: &Store) {
        let began = Instant::now();
        while self.unpacking.is_none() && !self.has_met_a_stall && began.elapsed() < STALLED {
            let Ok(turn) = store.unpacking_turn() else { return };
            if is_refused(turn.try_lock()) {
                std::thread::sleep(POLL);
            } else {
                self.unpacking = Some(turn);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.downloads.is_empty() && self.unpacking.is_none()
    }

    pub fn show(&self, sign: Sign) {
        self.downloads.iter().chain(&self.unpacking).for_each(|turn| Heartbeat::now(sign).write(turn));
    }
}

/// Those who have waited go on together and take no turn: if the package is still missing, it is not needed or cannot
/// be had, and nobody should queue for it.
fn wait_for_download(turn: &File, package: &Package, pause: Pause) -> Result<OtherJob, Cancelled> {
    let began = Instant::now();
    let mut watch = Watch::begin(turn);
    let mut was_mentioned = false;
    while is_refused(turn.try_lock_shared()) {
        let silence = watch.silence(turn);
        if watch.latest.is_of_a_download() && silence >= STALLED {
            say!("the other job is making no progress with {package}; going on without it");
            return Ok(OtherJob::HasStalled);
        }
        if !watch.latest.is_of_a_download() && silence >= IDLE {
            return Ok(OtherJob::IsIdle);
        }
        if !was_mentioned && began.elapsed() >= WORTH_MENTIONING {
            say!("another job is first in line to download {package}; waiting for it");
            was_mentioned = true;
        }
        pause(POLL)?;
    }
    Ok(OtherJob::HasEnded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_job_is_waited_for_only_once() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let packages = [Package::native("example.com/acme/tool/1.0.0").unwrap()];
        let must_not_wait: Pause = &mut |_| Err(Cancelled);
        let mut stalled = Turns::default();
        assert!(stalled.for_downloads(&store, &packages, must_not_wait).is_ok());
        assert!(stalled.for_room(&store, must_not_wait).is_ok());
        stalled.show(Sign::Downloading);

        let mut waiter = Turns::default();
        let sleep: Pause = &mut |length| {
            std::thread::sleep(length);
            Ok(())
        };
        assert!(waiter.for_downloads(&store, &packages, sleep).is_ok());
        assert!(waiter.for_room(&store, must_not_wait).is_ok());
        assert!(Turns::default().for_room(&store, must_not_wait).is_err());
    }
}
