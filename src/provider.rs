//! Provider processes: recognising one, and killing it without leaving its socket behind.

use std::fmt;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;

use crate::sys::os;
use crate::sys::process::{Handle, Process};

const PREFIX: &str = "terraform-provider-";

/// How long a killed process is waited for. Only one that is stuck in the kernel takes longer.
pub const TIME_TO_DIE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Provider {
    pub process: Process,
    /// Its binary or script.
    pub file: PathBuf,
}

impl Provider {
    /// Both engines run only a file whose name begins with `terraform-provider-`.
    pub fn of(process: &Process) -> Option<Self> {
        if process.name != PREFIX[..15] {
            return None;
        }
        let mut files = os::executable(process.pid).into_iter().chain(os::leading_arguments(process.pid));
        let file = files.find(|file| is_provider_file(file))?;
        Some(Self { process: process.clone(), file })
    }

    /// The file's name without its version.
    pub fn name(&self) -> String {
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        name.split("_v").next().unwrap_or_default().to_owned()
    }

    pub fn is_orphan(&self) -> bool {
        os::has_lost_its_engine(&self.process)
    }

    /// `None` if it had gone already, or may not be signalled.
    pub fn kill(&self) -> Option<Handle> {
        let handle = self.process.handle()?;
        let sockets = os::socket_files(self.process.pid);
        handle.signal(Signal::SIGKILL).ok()?;
        for socket in sockets.iter().filter(|socket| has_a_sockets_name(socket)) {
            let _ = std::fs::remove_file(socket);
        }
        Some(handle)
    }

    /// Returns once it no longer holds its binary.
    pub fn kill_and_wait(&self) -> bool {
        self.kill().is_some_and(|handle| handle.exits_within(TIME_TO_DIE))
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} (pid {})", self.name(), self.process.pid)
    }
}

pub fn is_provider_file(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// The plugin library names its socket `plugin` and a number.
fn has_a_sockets_name(file: &Path) -> bool {
    let number = file.file_name().and_then(|name| name.to_str()?.strip_prefix("plugin"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

/// Removes the sockets, made `since`, of providers that died before they could be looked at.
pub fn remove_dead_sockets(since: SystemTime) {
    let files = std::env::temp_dir().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for file in files.filter(|file| has_a_sockets_name(file)) {
        let is_new = file
            .symlink_metadata()
            .is_ok_and(|it| it.file_type().is_socket() && it.modified().is_ok_and(|at| at >= since));
        // A live one answers a datagram with "wrong type", and its owner notices nothing.
        let probe = || UnixDatagram::unbound()?.connect(&file);
        if is_new && probe().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            let _ = std::fs::remove_file(&file);
        }
    }
}

/// Every provider that this process can see.
pub fn all() -> Vec<Provider> {
    Process::all().iter().filter_map(Provider::of).collect()
}

pub fn list(providers: &[Provider]) -> String {
    providers.iter().map(Provider::to_string).collect::<Vec<_>>().join(", ")
}
