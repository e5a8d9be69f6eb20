//! What the front and the keeper say to each other. Both are forks of one process, so this can change freely.

use nix::sys::signal::Signal::{self, *};
use nix::unistd::{getpgrp, getpid};
use serde::{Deserialize, Serialize};

use crate::cancel::{Cause, STOP_SIGNAL, Step};
use crate::engine::runs_tfleash;
use crate::sys::os;
use crate::sys::process::{Exit, Group};
use crate::sys::signals::{HAS_MARKS, Sender, by_name};

/// The named signals that mean nothing to tfleash. With the real-time ones and those that the front always hears,
/// they are all that tini forwards. Faults such as SIGSEGV are about the process that gets them, and are left out.
pub const FOREIGN: &[Signal] = &[
    SIGALRM,
    SIGPIPE,
    SIGURG,
    SIGIO,
    SIGXCPU,
    SIGXFSZ,
    SIGVTALRM,
    #[cfg(target_os = "linux")]
    SIGPWR,
    #[cfg(target_os = "linux")]
    SIGSTKFLT,
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToKeeper {
    /// A program sent the front this signal.
    Sent(#[serde(with = "by_name")] Signal),
    /// The terminal sent the front's group this signal.
    Typed(#[serde(with = "by_name")] Signal),
    /// A signal that means nothing to tfleash, by its number. A script gets it as it is.
    Foreign(i32),
    /// The front was stopped, and runs again.
    Continued,
    /// The front was to stop, and the kernel spared it.
    CannotStop,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToFront {
    /// The child is about to `exec`, as the leader of this group.
    Started(Group),
    /// The child was suspended, so the front is to stop too, for its shell to see.
    Stop(#[serde(with = "by_name")] Signal),
    /// The same, with the rest of the caller's group.
    StopGroup(#[serde(with = "by_name")] Signal),
    /// The run with this pid has had a step of its ladder.
    Reached(i32, Step),
    ChildEnded(Exit),
    /// The listener has work that may block.
    Errand,
    /// The group's id is free for reuse, and no longer to be signalled.
    Swept,
    /// The front is to exit in this way.
    Ended(Exit),
}

impl ToKeeper {
    /// What a signal to the front means, if anything.
    pub fn about(signal: Signal, sender: Sender) -> Option<Self> {
        let is_request = matches!(sender, Sender::Marked(_)) || !HAS_MARKS;
        let is_foreign = FOREIGN.contains(&signal) || (signal == STOP_SIGNAL && !is_request);
        match true_sender(signal, sender) {
            // A write of tfleash's own has failed, with SIGPIPE or SIGXFSZ.
            Sender::Process(pid) if is_foreign && pid == getpid() => None,
            _ if is_foreign => Some(Self::Foreign(signal as i32)),
            Sender::Terminal => Some(Self::Typed(signal)),
            Sender::Process(_) | Sender::Marked(_) => Some(Self::Sent(signal)),
        }
    }

    /// If it is a cancel.
    pub fn cause(self) -> Option<Cause> {
        Some(match self {
            Self::Typed(SIGINT) => Cause::Keyboard,
            Self::Sent(STOP_SIGNAL) => Cause::Stop,
            Self::Sent(signal @ (SIGINT | SIGTERM | SIGHUP)) => Cause::Signal(signal),
            Self::Typed(SIGHUP) => Cause::Signal(SIGHUP),
            _ => return None,
        })
    }
}

/// Takes a Ctrl-C that another tfleash has repeated for what it is.
///
/// While a run has lent the terminal to its engine, the rest of its caller's group hears of the key only from that run's
/// keeper. Taken for a host's SIGINT, it would start the clock of every other run there.
pub fn true_sender(signal: Signal, sender: Sender) -> Sender {
    let Sender::Process(pid) = sender else { return sender };
    let keeper = os::process(pid).filter(|sender| signal == SIGINT && sender.is_forked && runs_tfleash(sender));
    let front = keeper.and_then(|keeper| os::process(keeper.parent));
    if front.is_some_and(|front| front.group == getpgrp()) { Sender::Terminal } else { sender }
}
