//! The processes above tfleash, for `TFLEASH_FOLLOW_PARENT`.

use nix::unistd::getppid;

use crate::host::JobBounds;
use crate::message::say;
use crate::sys::os;
use crate::sys::process::{Handle, Process};

/// A handle on the caller and on each process above it, short of PID 1 and within `bounds`.
pub fn watch(bounds: Option<JobBounds>) -> Vec<Handle> {
    let line = Process::lineage(getppid());
    let mut ancestors: Vec<Process> = line.take_while(|process| process.pid.as_raw() > 1).take(64).collect();
    if let Some(bounds) = bounds {
        ancestors.truncate(count_of_the_job(&ancestors, bounds));
    }
    let handles: Vec<Handle> = ancestors.iter().filter_map(Process::handle).collect();
    if !os::can_see_processes() || handles.iter().any(|handle| handle.fd().is_none()) {
        say!("cannot follow the parent process here: that needs /proc and Linux 5.3; set TFLEASH_FOLLOW_PARENT=off");
        return Vec::new();
    }
    handles
}

/// How many of `ancestors`, from the parent up, belong to the job.
///
/// A self-hosted runner is often started from a login shell or a boot script, which may end at any time without
/// harm to a job. Those lack the host's variable, which only the steps are given.
fn count_of_the_job(ancestors: &[Process], bounds: JobBounds) -> usize {
    // The parent waits for this run, whatever it is.
    let mut count = 1;
    for (index, process) in ancestors.iter().enumerate() {
        if process.name == bounds.worker {
            return index + 1;
        }
        if os::variable(process.pid, bounds.variable).is_some() {
            count = index + 1;
        } else if os::can_read_variables(process.pid) {
            break;
        }
        // One that cannot be read, such as `sudo`, belongs to the job if a process above it does.
    }
    count
}
