//! macOS: libproc and kqueue. It has no subreaper and no way to take another process's sockets.
//!
//! Each function does what its namesake in `linux/` describes. libproc is called directly because the
//! crates around it generate bindings at build time, which rules out checking this file from Linux.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, Uid};

use super::process::{Process, Signals};

pub const NAME: &str = "darwin";

pub const ADOPTS_ORPHANS: bool = false;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub fn boot_id() -> String {
    String::new()
}

pub fn set_name(_: &OsStr) {}

pub fn on_parent_death(_: Signal) {}

pub fn can_see_processes() -> bool {
    true
}

pub fn pids() -> Vec<Pid> {
    // Pids end at 99,999.
    let mut pids = vec![0; 100_000];
    // SAFETY: the call writes at most the given number of bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.into_iter().take(count.max(0) as usize).map(Pid::from_raw).collect()
}

fn info(pid: Pid) -> Option<libc::proc_bsdinfo> {
    let size = size_of::<libc::proc_bsdinfo>() as i32;
    // SAFETY: all zeroes is a valid value of the struct, and the call writes at most `size` bytes to it.
    unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let written = libc::proc_pidinfo(pid.as_raw(), libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size);
        (written == size && info.pbi_status != libc::SZOMB).then_some(info)
    }
}

pub fn process(pid: Pid) -> Option<Process> {
    const HAS_CALLED_EXEC: u32 = 0x4000;
    let info = info(pid)?;
    let name: Vec<u8> = info.pbi_comm.iter().take(15).map(|&c| c as u8).take_while(|&c| c != 0).collect();
    Some(Process {
        pid,
        parent: Pid::from_raw(info.pbi_ppid as i32),
        group: Pid::from_raw(info.pbi_pgid as i32),
        name: String::from_utf8_lossy(&name).into_owned(),
        born: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        // Only threads have a state here, so a process is taken to be busy for its first second.
        is_asleep: std::time::UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() > info.pbi_start_tvsec + 1),
        is_stopped: info.pbi_status == libc::SSTOP,
        cpu: std::time::Duration::ZERO,
        is_forked: info.pbi_flags & HAS_CALLED_EXEC == 0,
        catches: Signals(u64::MAX),
        ignores: Signals(0),
    })
}

pub fn pending_signals(_: Pid) -> Signals {
    Signals(0)
}

pub fn age(process: &Process) -> std::time::Duration {
    (std::time::UNIX_EPOCH + std::time::Duration::from_micros(process.born)).elapsed().unwrap_or_default()
}

pub fn owner(pid: Pid) -> Option<Uid> {
    info(pid).map(|info| Uid::from_raw(info.pbi_uid))
}

pub fn executable(pid: Pid) -> Option<PathBuf> {
    let mut path = [0u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: the call writes at most the given number of bytes.
    let length = unsafe { libc::proc_pidpath(pid.as_raw(), path.as_mut_ptr().cast(), path.len() as u32) };
    (length > 0).then(|| OsStr::from_bytes(&path[..length as usize]).into())
}

pub fn arguments(_: Pid) -> Vec<OsString> {
    Vec::new()
}

pub fn variable(_: Pid, _: &str) -> Option<OsString> {
    None
}

pub fn can_read_variables(_: Pid) -> bool {
    false
}

pub fn working_dir(_: Pid) -> Option<PathBuf> {
    None
}

/// Nothing is known of that, so it is given the benefit of the doubt.
pub fn has_busy_thread(_: Pid) -> bool {
    true
}

pub fn open_files(_: Pid) -> Vec<PathBuf> {
    Vec::new()
}

pub(super) fn has_other_threads() -> bool {
    false
}

pub fn outputs(_: Pid) -> Vec<String> {
    Vec::new()
}

pub fn has_unread_input(_: Pid) -> bool {
    false
}

pub fn reopen_outputs(_: Pid) -> Vec<std::fs::File> {
    Vec::new()
}

pub fn reads(_: Pid, _: &str) -> bool {
    false
}

pub fn peer(socket: &std::os::unix::net::UnixStream) -> Option<(Pid, Uid)> {
    let pid = nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::LocalPeerPid).ok()?;
    Some((Pid::from_raw(pid), nix::unistd::getpeereid(socket).ok()?.0))
}

pub fn written_fifos(_: Pid) -> Vec<String> {
    Vec::new()
}

/// With no PID namespaces, PID 1 is always launchd and never an engine.
pub fn has_lost_its_reader(provider: &Process) -> bool {
    provider.parent.as_raw() == 1
}

pub fn has_lost_its_provider(_: &Process) -> bool {
    false
}

pub fn socket_files(_: Pid) -> Vec<PathBuf> {
    Vec::new()
}

pub(super) fn open_process(pid: Pid) -> io::Result<OwnedFd> {
    let queue = Kqueue::new()?;
    let exit =
        KEvent::new(pid.as_raw() as usize, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    queue.kevent(&[exit], &mut [], None)?;
    queue.as_fd().try_clone_to_owned()
}

pub(super) fn signal_by_descriptor(_: BorrowedFd, _: Signal) -> Option<io::Result<()>> {
    None
}

pub fn is_cut_short(_: &Path) -> bool {
    false
}
