//! The disconnect step, for a provider that has created something and waits for it, deaf to the stop.
//!
//! Only that provider knows the new ID, so killing it loses the resource. Without a network its wait fails,
//! it returns the ID with an error, and the engine records the resource as tainted. That takes both halves:
//! after a shutdown alone it reconnects, and under the descriptor limit alone it keeps its connection.

use std::io;
use std::process::{Command, Stdio};

use nix::unistd::Pid;

use crate::message::{debug, say};
use crate::provider::{Named, Provider};
use crate::sys::{disconnect, os};

/// Returns the providers that were cut off.
pub fn cut_off(providers: &[Provider]) -> Vec<Named> {
    let mut cut = Vec::new();
    let mut refusal = None;
    for provider in providers {
        let Some(handle) = provider.process.handle() else { continue };
        match disconnect::cut_off(&provider.process, &handle) {
            Ok(()) => {
                debug!("disconnected {}", provider.named());
                cut.push(provider.named());
            }
            Err(_) if handle.has_exited() => {}
            Err(error) => {
                debug!("cannot disconnect {}: {error}", provider.named());
                refusal = Some(error);
            }
        }
    }
    if let Some(error) = refusal.filter(|_| cut.is_empty()) {
        let why = if error.kind() == io::ErrorKind::PermissionDenied { "is not permitted here" } else { "failed" };
        say!("cutting the provider off from the network {why} ({error}); going on without that");
    }
    cut
}

/// Tries the permission on a child of this process, as a provider would be. Names the way that is permitted.
pub fn way() -> io::Result<&'static str> {
    let mut command = Command::new(std::env::current_exe()?);
    std::os::unix::process::CommandExt::arg0(&mut command, "tfleash");
    let mut child = command.args(["self", "idle"]).stdin(Stdio::piped()).spawn()?;
    let pid = Pid::from_raw(child.id() as i32);
    let handle = os::process(pid).and_then(|process| process.handle());
    let handle = handle.ok_or_else(|| io::Error::other("it needs /proc"));
    let verdict = handle.and_then(|handle| disconnect::way(pid, &handle));
    child.wait()?;
    verdict
}
