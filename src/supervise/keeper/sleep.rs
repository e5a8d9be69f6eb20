//! The keeper's sleep, and what ends it.

use std::time::Duration;

use nix::poll::PollFd;
use nix::sys::signal::{SigSet, Signal};

use crate::sys::io::wait_for;

/// Why a sleep ended. Several of these can hold at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Wakeup {
    /// One of the watched processes has ended.
    WatchedEnded,
    /// There is a signal or a message from another process of tfleash, or a process above tfleash has died.
    Input,
    /// The engine has written something, or its reader has room for more.
    Output,
    /// No descriptor is ready: the time has come, or a signal broke the sleep.
    TimeOrSignal,
}

/// Each descriptor comes with what it means when it is ready. `is_listening` says that the keeper has joined the child's
/// group.
pub fn sleep<'a>(
    descriptors: impl Iterator<Item = (Wakeup, PollFd<'a>)>,
    limit: Option<Duration>,
    is_listening: bool,
) -> Vec<Wakeup> {
    let (meanings, mut fds): (Vec<Wakeup>, Vec<PollFd>) = descriptors.unzip();

    // When a member of the child's group writes to the terminal from the background, the kernel sends the group
    // SIGTTOU, and a keeper that has joined the group must hear that. Anywhere but in this sleep the signal stays
    // blocked, or the keeper's own use of the terminal would raise it.
    let sigttou = SigSet::from(Signal::SIGTTOU);
    if is_listening {
        let _ = sigttou.thread_unblock();
    }
    let is_any_ready = wait_for(&mut fds, limit);
    if is_listening {
        let _ = sigttou.thread_block();
    }

    if !is_any_ready {
        return vec![Wakeup::TimeOrSignal];
    }
    meanings.into_iter().zip(fds).filter(|(_, fd)| fd.any() != Some(false)).map(|(meaning, _)| meaning).collect()
}
