//! What the keeper hears: signals, its front, the tfleash around its script, and the death of a process above it.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::Signal::{self, *};
use nix::unistd::{Pid, getpid};

use crate::cancel::{Cancel, Cause, Reach, STOP_SIGNAL, ToGuest};
use crate::message::debug;
use crate::supervise::link::{Link, LinkToFront};
use crate::supervise::messages::{ToKeeper, true_sender};
use crate::supervise::script::guests::LinkToScript;
use crate::sys::process::Handle;
use crate::sys::signals::{Sender, SignalReceiver};

pub struct Inbox {
    pub receiver: SignalReceiver,
    pub front: Pid,
    pub link: LinkToFront,
    pub script: Option<LinkToScript>,
    pub ancestors: Vec<Handle>,
}

pub enum Heard {
    Cancel(Cancel),
    /// A message or a signal that is no cancel, such as Ctrl-Z.
    ForChild(ToKeeper),
    /// The terminal has stopped the child's group, in which the keeper listens.
    GroupStopped(Signal),
}

impl Inbox {
    /// The real keeper has died, and the front has taken over.
    pub fn is_front(&self) -> bool {
        self.front == getpid()
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let links = self.link.fd().into_iter().chain(self.script.as_ref().and_then(Link::fd));
        [self.receiver.as_fd()].into_iter().chain(links).chain(self.ancestors.iter().filter_map(Handle::fd))
    }

    /// Signals come first, since they show whom the same signal from the front has reached.
    pub fn read(&mut self, has_child: bool) -> Vec<Heard> {
        let signals = self.receiver.take().into_iter();
        let mut heard: Vec<Heard> =
            signals.filter_map(|(signal, sender)| self.of_signal(signal, sender, has_child)).collect();
        let was_open = self.link.fd().is_some();
        while let Some(message) = self.link.receive() {
            debug!("from the front: {message:?}");
            heard.push(message.into());
        }
        let mut causes = Vec::new();
        if was_open && self.link.fd().is_none() {
            causes.push(Cause::FrontDied);
        }
        if self.ancestors.iter().any(Handle::has_exited) {
            self.ancestors.clear();
            causes.push(Cause::ParentDied);
        }
        while let Some(ToGuest::Cancel(cause)) = self.script.as_mut().and_then(Link::receive) {
            causes.push(cause);
        }
        heard.extend(causes.into_iter().map(|cause| Heard::Cancel(cause.into())));
        heard
    }

    fn of_signal(&self, signal: Signal, sender: Sender, has_child: bool) -> Option<Heard> {
        // `tfleash self stop` goes straight to the keeper, since the front may be dead.
        if self.is_front() || signal == STOP_SIGNAL {
            // At a terminal the keeper is in the script's group, and gets what it has passed on itself.
            let is_news = |message: &ToKeeper| self.is_front() || !matches!(message, ToKeeper::Foreign(_));
            return ToKeeper::about(signal, sender).filter(is_news).map(Heard::from);
        }
        let (cause, reach) = match (signal, true_sender(signal, sender)) {
            (SIGCHLD | SIGWINCH, _) => return None,
            _ if !has_child || sender == Sender::Process(getpid()) => return None,
            (SIGTTIN | SIGTTOU | SIGTSTP, _) => {
                return (sender == Sender::Terminal).then_some(Heard::GroupStopped(signal));
            }
            (SIGINT, Sender::Terminal) => (Cause::Keyboard, Reach::Group),
            (_, Sender::Terminal) => (Cause::Signal(signal), Reach::Group),
            _ => (Cause::Signal(signal), Reach::Everyone),
        };
        Some(Heard::Cancel(Cancel { cause, reach }))
    }

    /// The cancels among the signals that were waiting when the child started. They may have come too early for it, and a
    /// lost cancel is worse than a repeat.
    pub fn early_cancels(&mut self) -> Vec<Cause> {
        let cause_of = |(signal, sender)| match signal {
            SIGCHLD => None,
            STOP_SIGNAL => ToKeeper::about(signal, sender).and_then(ToKeeper::cause),
            _ => Some(Cause::Signal(signal)),
        };
        self.receiver.take().into_iter().filter_map(cause_of).collect()
    }
}

impl From<ToKeeper> for Heard {
    fn from(message: ToKeeper) -> Self {
        message.cause().map_or(Self::ForChild(message), |cause| Self::Cancel(cause.into()))
    }
}
