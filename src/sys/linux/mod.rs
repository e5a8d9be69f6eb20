//! Linux: the process table, pidfds and `prctl`.

mod descriptors;

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, Uid, getpid};
use procfs::process::{Process as Entry, StatFlags};
use procfs::{Current, Uptime};

use super::process::{Process, Signals};
pub use descriptors::*;

/// The system's name in a provider package's `OS_ARCH`.
pub const NAME: &str = "linux";

pub const ADOPTS_ORPHANS: bool = true;

/// Makes orphaned descendants children of this process.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// Changes when the machine restarts. Its containers share it.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub fn set_name(name: &OsStr) {
    if let Ok(name) = CString::new(name.as_bytes()) {
        let _ = prctl::set_name(&name);
    }
}

pub fn on_parent_death(signal: Signal) {
    let _ = prctl::set_pdeathsig(signal);
}

/// False if `/proc` is missing, or belongs to another PID namespace, where its numbers name other processes.
pub fn can_see_processes() -> bool {
    static OURS: OnceLock<bool> = OnceLock::new();
    let own = || PathBuf::from(getpid().to_string());
    *OURS.get_or_init(|| fs::read_link("/proc/self").is_ok_and(|pid| pid == own()))
}

/// `None` also where processes cannot be seen.
fn entry(pid: Pid) -> Option<Entry> {
    Entry::new(pid.as_raw()).ok().filter(|_| can_see_processes())
}

pub fn pids() -> Vec<Pid> {
    let entries = procfs::process::all_processes().into_iter().flatten().flatten();
    entries.filter(|_| can_see_processes()).map(|entry| Pid::from_raw(entry.pid)).collect()
}

/// `None` for a process that has exited, reaped or not.
pub fn process(pid: Pid) -> Option<Process> {
    let stat = entry(pid)?.stat().ok()?;
    // The first thread turns zombie while the others still hold the process's files.
    if matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1 {
        return None;
    }
    Some(Process {
        pid,
        parent: Pid::from_raw(stat.ppid),
        group: Pid::from_raw(stat.pgrp),
        born: stat.starttime,
        cpu: of_ticks(stat.utime + stat.stime),
        is_asleep: !is_busy(stat.state),
        is_stopped: stat.state == 'T',
        is_forked: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
        ignores: Signals(stat.sigignore),
        catches: Signals(stat.sigcatch),
        name: stat.comm,
    })
}

fn of_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
}

/// Running, or waiting for a core or the disk.
fn is_busy(state: char) -> bool {
    matches!(state, 'R' | 'D')
}

pub fn has_busy_thread(pid: Pid) -> bool {
    let mut threads = entry(pid).and_then(|entry| entry.tasks().ok()).into_iter().flatten().flatten();
    threads.any(|thread| thread.stat().is_ok_and(|stat| is_busy(stat.state)))
}

/// Of this process, as far as can be seen.
pub(super) fn has_other_threads() -> bool {
    entry(getpid()).and_then(|entry| entry.stat().ok()).is_some_and(|stat| stat.num_threads > 1)
}

/// Those that were sent to `pid`, and that it has not acted on.
pub fn pending_signals(pid: Pid) -> Signals {
    Signals(entry(pid).and_then(|entry| entry.status().ok()).map_or(0, |status| status.shdpnd))
}

pub fn age(process: &Process) -> Duration {
    let uptime = Uptime::current().map_or(Duration::MAX, |uptime| uptime.uptime_duration());
    uptime.saturating_sub(of_ticks(process.born))
}

pub fn owner(pid: Pid) -> Option<Uid> {
    fs::metadata(format!("/proc/{pid}")).ok().map(|dir| Uid::from_raw(dir.uid()))
}

/// The file that `pid` runs, or ran before it was deleted.
pub fn executable(pid: Pid) -> Option<PathBuf> {
    let link = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let bytes = link.as_os_str().as_bytes();
    Some(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into())
}

/// The crate's reader drops empty arguments, and fails on those that are not UTF-8.
pub fn arguments(pid: Pid) -> Vec<OsString> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|_| can_see_processes()).unwrap_or_default();
    let words = bytes.split_inclusive(|&byte| byte == 0).map(|word| word.strip_suffix(b"\0").unwrap_or(word));
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

/// The value that a variable had when `pid` started.
pub fn variable(pid: Pid, name: &str) -> Option<OsString> {
    entry(pid)?.environ().ok()?.remove(OsStr::new(name))
}

/// False for another user's process, and for one such as `sudo` that has changed its user.
pub fn can_read_variables(pid: Pid) -> bool {
    entry(pid).is_some_and(|entry| entry.environ().is_ok())
}

pub fn working_dir(pid: Pid) -> Option<PathBuf> {
    entry(pid)?.cwd().ok()
}

/// The process that made the connection, and its user.
pub fn peer(socket: &UnixStream) -> Option<(Pid, Uid)> {
    let peer = getsockopt(socket, sockopt::PeerCredentials).ok()?;
    Some((Pid::from_raw(peer.pid()), Uid::from_raw(peer.uid())))
}

pub(super) fn open_process(pid: Pid) -> io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.as_raw()).ok_or(Errno::ESRCH)?;
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

pub(super) fn signal_by_descriptor(process: BorrowedFd, signal: Signal) -> Option<io::Result<()>> {
    let signal = rustix::process::Signal::from_named_raw(signal as i32)?;
    Some(rustix::process::pidfd_send_signal(process, signal).map_err(Into::into))
}

/// Whether `program` is a 64-bit ELF file that ends before its headers say. Reading it is no access.
pub fn is_cut_short(program: &Path) -> bool {
    let quietly = File::options().read(true).custom_flags(libc::O_NOATIME).open(program);
    let Ok(file) = quietly.or_else(|_| File::open(program)) else { return false };
    let number = |at: u64, width: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..width], at).ok().map(|()| u64::from_le_bytes(bytes))
    };
    let end_of_sections = || {
        const HOLDS_NO_BYTES: u64 = 8;
        let table = number(0x28, 8)?;
        let step = number(0x3a, 2)?;
        let count = number(0x3c, 2)?;
        // The first row is reserved.
        (1..count).try_fold(0, |end: u64, index| {
            let row = table.checked_add(index * step)?.min(i64::MAX as u64);
            let size = if number(row + 4, 4)? == HOLDS_NO_BYTES { 0 } else { number(row + 32, 8)? };
            Some(end.max(number(row + 24, 8)?.saturating_add(size)))
        })
    };
    let is_elf = number(0, 6) == Some(u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0"));
    is_elf && end_of_sections().is_none_or(|end| file.metadata().is_ok_and(|found| found.len() < end))
}
