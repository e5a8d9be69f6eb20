//! Sending one process a signal, with a line for `TFLEASH_LOG=debug`.

use nix::sys::signal::Signal;

use crate::cancel::STOP_SIGNAL;
use crate::message::debug;
use crate::sys::process::Process;

/// A process that has gone, or may not be signalled, goes without.
pub fn signal(process: &Process, signal: Signal) {
    // A user's program may have its own use for that signal, so tfleash marks its own.
    let sent = if signal == STOP_SIGNAL { process.signal_marked(signal) } else { process.signal(signal) };
    match sent {
        Ok(()) => debug!("{signal} to {process}"),
        Err(error) => debug!("{signal} to {process}: {error}"),
    }
}
