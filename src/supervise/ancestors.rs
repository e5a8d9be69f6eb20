//! The processes above tfleash, for `TFLEASH_FOLLOW_PARENT`.

use nix::unistd::getppid;

use crate::message::say;
use crate::sys::os;
use crate::sys::process::Handle;

/// A handle on the caller and on each process above it, short of PID 1.
pub fn watch() -> Vec<Handle> {
    let line = std::iter::successors(os::process(getppid()), |process| os::process(process.parent));
    let ancestors = line.take_while(|process| process.pid.as_raw() > 1).take(64);
    let handles: Vec<Handle> = ancestors.filter_map(|process| process.handle()).collect();
    if !os::can_see_processes() || handles.iter().any(|handle| handle.fd().is_none()) {
        say!("cannot follow the parent process here: that needs /proc and Linux 5.3; set TFLEASH_FOLLOW_PARENT=off");
        return Vec::new();
    }
    handles
}
