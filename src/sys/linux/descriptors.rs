//! Linux: what another process has open.

use std::fs::{self, File, Metadata};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::unistd::Pid;
use procfs::process::{FDInfo, FDPermissions, FDTarget};

use super::{entry, variable};
use crate::sys::io::wait_for;
use crate::sys::process::Process;

fn descriptors(pid: Pid) -> impl Iterator<Item = FDInfo> {
    entry(pid).and_then(|entry| entry.fd().ok()).into_iter().flatten().flatten()
}

/// To open this is to open the same file or pipe anew.
fn link(pid: Pid, fd: RawFd) -> PathBuf {
    format!("/proc/{pid}/fd/{fd}").into()
}

/// Such as `pipe:[7]` or `/dev/pts/0`.
fn name_of(pid: Pid, fd: RawFd) -> Option<String> {
    link(pid, fd).read_link().ok()?.into_os_string().into_string().ok()
}

pub fn open_files(pid: Pid) -> Vec<PathBuf> {
    let path = |descriptor: FDInfo| if let FDTarget::Path(path) = descriptor.target { Some(path) } else { None };
    descriptors(pid).filter_map(path).collect()
}

/// The names of those of its stdout and stderr that another process has to read.
pub fn outputs(pid: Pid) -> Vec<String> {
    let needs_reader = |name: &String| ["pipe:", "socket:", "/dev/pts/"].iter().any(|kind| name.starts_with(kind));
    [1, 2].into_iter().filter_map(|fd| name_of(pid, fd)).filter(needs_reader).collect()
}

fn is_pipe(pid: Pid, fd: RawFd) -> bool {
    link(pid, fd).metadata().is_ok_and(|file| file.file_type().is_fifo())
}

/// Whether its stdin is a pipe in which something waits.
pub fn has_unread_input(pid: Pid) -> bool {
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link(pid, 0));
    is_pipe(pid, 0) && open().is_ok_and(|pipe| rustix::io::ioctl_fionread(pipe).is_ok_and(|count| count > 0))
}

/// Those of its stdout and stderr that are pipes. Their readers see no end for as long as these are open.
pub fn reopen_outputs(pid: Pid) -> Vec<File> {
    [1, 2].into_iter().filter(|&fd| is_pipe(pid, fd)).filter_map(|fd| open_for_writing(pid, fd)).collect()
}

fn open_for_writing(pid: Pid, fd: RawFd) -> Option<File> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(link(pid, fd)).ok()
}

/// The paths of the named pipes that it has open for writing.
pub fn written_fifos(pid: Pid) -> Vec<String> {
    let is_written_fifo = |descriptor: &FDInfo| {
        matches!(descriptor.target, FDTarget::Path(_))
            && descriptor.mode().contains(FDPermissions::WRITE)
            && is_pipe(pid, descriptor.fd)
    };
    descriptors(pid).filter(is_written_fifo).filter_map(|descriptor| name_of(pid, descriptor.fd)).collect()
}

/// Whether `pid` has the reading end of `pipe`.
pub fn reads(pid: Pid, pipe: &str) -> bool {
    descriptors(pid).any(|descriptor| {
        descriptor.mode().contains(FDPermissions::READ) && name_of(pid, descriptor.fd).as_deref() == Some(pipe)
    })
}

/// Whether the stderr of `provider` is a pipe with no reader. Its engine reads that for as long as it lives.
///
/// A parent pid of 1 would prove nothing, since in a container the live engine is PID 1.
pub fn has_lost_its_reader(provider: &Process) -> bool {
    let is_broken = |pipe: File| {
        let mut fds = [PollFd::new(pipe.as_fd(), PollFlags::POLLOUT)];
        wait_for(&mut fds, Some(Duration::ZERO));
        fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLERR))
    };
    name_of(provider.pid, 2).is_some_and(|name| name.starts_with("pipe:"))
        && open_for_writing(provider.pid, 2).is_some_and(is_broken)
}

/// Whether `process` descends from a provider, and still writes to it although it has gone. A daemon that
/// was started on purpose has redirected its stderr, or its provider would have waited for it.
pub fn has_lost_its_provider(process: &Process) -> bool {
    variable(process.pid, "TF_PLUGIN_MAGIC_COOKIE").is_some() && has_lost_its_reader(process)
}

pub struct Socket {
    pub fd: RawFd,
    inode: u64,
}

pub(in crate::sys) fn sockets(pid: Pid) -> Vec<Socket> {
    let socket = |descriptor: FDInfo| match descriptor.target {
        FDTarget::Socket(inode) => Some(Socket { fd: descriptor.fd, inode }),
        _ => None,
    };
    descriptors(pid).filter_map(socket).collect()
}

/// The socket files on which `pid` listens, as far as they have the same path for this process.
pub fn socket_files(pid: Pid) -> Vec<PathBuf> {
    let identity = |file: Metadata| file.file_type().is_socket().then(|| (file.dev(), file.ino()));
    let is_the_same_here = |path: &String| {
        let here = fs::symlink_metadata(path).ok().and_then(identity);
        let there = fs::symlink_metadata(format!("/proc/{pid}/root{path}")).ok().and_then(identity);
        Path::new(path).is_absolute() && here.is_some() && here == there
    };
    unix_listeners(pid, &sockets(pid)).into_iter().filter(is_the_same_here).map(PathBuf::from).collect()
}

/// The addresses of those of `sockets` that are listening Unix sockets. The crate's reader leaves out the flag that
/// shows a listener, and cuts a path at its first space.
fn unix_listeners(pid: Pid, sockets: &[Socket]) -> Vec<String> {
    const LISTENING: &str = "00010000";
    let address = |row: &str| {
        let [_, _, _, flags, _, _, rest] = row.splitn(7, ' ').collect::<Vec<_>>()[..] else { return None };
        let (inode, address) = rest.trim_start().split_once(' ')?;
        let is_own = sockets.iter().any(|socket| inode.parse() == Ok(socket.inode));
        (flags == LISTENING && is_own).then(|| address.to_owned())
    };
    let table = fs::read(format!("/proc/{pid}/net/unix")).unwrap_or_default();
    String::from_utf8_lossy(&table).lines().filter_map(address).collect()
}
