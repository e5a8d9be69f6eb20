//! What the standard library lacks for files.

use std::fs::File;
use std::io;
use std::path::Path;

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, openat, renameat_with};

/// How many bytes this user can still write in `dir`: none if it is read-only or missing.
pub fn free_room(dir: &Path) -> u64 {
    if !is_writable(dir) {
        return 0;
    }
    #[allow(clippy::useless_conversion, reason = "the types differ on macOS")]
    statvfs(dir).map_or(u64::MAX, |disk| u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into()))
}

pub fn is_writable(path: &Path) -> bool {
    access(path, AccessFlags::W_OK).is_ok()
}

/// False also on a `noexec` mount.
pub fn is_executable(file: &Path) -> bool {
    access(file, AccessFlags::X_OK).is_ok()
}

/// Swaps the two in one step. Network filesystems cannot.
pub fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}

#[derive(Clone, Copy)]
pub enum Access {
    /// Of a file or a folder.
    Read,
    /// Of a file, which is created if it is missing.
    ReadAndWrite,
}

/// Opens `relative` in `root`, and follows no link on the way, not even one that is put there meanwhile.
pub fn open_beneath(root: &Path, relative: &Path, access: Access) -> io::Result<File> {
    // Without `NONBLOCK`, a FIFO in the file's place would block for ever.
    let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut folder = File::open(root)?;
    for part in relative.parent().into_iter().flatten() {
        folder = openat(&folder, part, always | OFlags::DIRECTORY, Mode::empty())?.into();
    }
    let flags = match access {
        Access::Read => OFlags::RDONLY,
        Access::ReadAndWrite => OFlags::RDWR | OFlags::CREATE,
    };
    let name = relative.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    Ok(openat(&folder, name, always | flags, Mode::from_raw_mode(0o666))?.into())
}
