//! The front: the pid that the caller knows. It passes signals to the keeper and mirrors the outcome.

mod takeover;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::raise;
use nix::unistd::Pid;

use super::event::{EventLog, Listener};
use super::keeper::Keeper;
use super::link::LinkToKeeper;
use super::messages::{FOREIGN, ToFront, ToKeeper};
use super::setup::Setup;
use crate::cancel::{Kind, STOP_SIGNAL};
use crate::sys::io::wait_for;
use crate::sys::process::{self, ChildChange, Exit, Group};
use crate::sys::real_time::RealTimeReceiver;
use crate::sys::signals::{self, Sender, SignalReceiver};
use takeover::{Reported, take_over};

/// Around an engine any other signal stays blocked: engines ignore those, or take them for a fault of their own.
#[rustfmt::skip]
const HEARD: [Signal; 14] = [
    SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGQUIT, SIGABRT, SIGWINCH, SIGUSR1, SIGUSR2,
    STOP_SIGNAL,
];

pub struct Front<L> {
    setup: Setup,
    events: EventLog<L>,
    keeper: Pid,
    link: LinkToKeeper,
    receiver: SignalReceiver,
    /// What the link has had no room for yet.
    unsent: VecDeque<ToKeeper>,
    reported: Reported,
    outcome: Option<Exit>,
    /// The process that is on the listener's errand, and whether that has to be done again afterwards.
    errand: Option<Pid>,
    owes_errand: bool,
}

impl<L: Listener> Front<L> {
    pub(super) fn new(
        setup: Setup,
        events: EventLog<L>,
        keeper: Pid,
        link: LinkToKeeper,
        receiver: SignalReceiver,
    ) -> Self {
        Self {
            setup,
            events,
            keeper,
            link,
            receiver,
            unsent: VecDeque::new(),
            reported: Reported::default(),
            outcome: None,
            errand: None,
            owes_errand: false,
        }
    }

    /// Runs until the keeper has gone, and returns the way to exit. If that died before the job was over, the
    /// front sees the job out, and returns as its keeper.
    pub fn mirror(mut self) -> Result<Exit, Box<Keeper<L>>> {
        self.receiver.subscribe(&HEARD);
        // `tfleash -- CMD` takes the place of tini in a container, whose CMD may give any signal a meaning.
        let mut real_time = None;
        if self.events.status.kind == Kind::Script {
            self.receiver.subscribe(FOREIGN);
            real_time = RealTimeReceiver::open();
        }
        let keeper_exit = 'life: loop {
            for (signal, sender) in self.receiver.take() {
                self.pass_on(signal, sender);
            }
            while let Some(number) = real_time.as_ref().and_then(RealTimeReceiver::take) {
                self.tell_keeper(ToKeeper::Foreign(number));
            }
            // This also reaps the strays that PID 1 inherits.
            while let Some((pid, change)) = process::next_change() {
                match change {
                    ChildChange::Ended(exit) if pid == self.keeper => break 'life exit,
                    ChildChange::Ended(_) => {
                        process::reap(pid);
                        self.errand.take_if(|errand| *errand == pid);
                    }
                    _ => {}
                }
            }
            self.read_link(true);
            if self.errand.is_none() && std::mem::take(&mut self.owes_errand) {
                self.errand = self.events.listener.start_errand();
            }
            self.send_unsent();
            self.sleep(real_time.as_ref());
        };
        self.read_link(false);
        process::reap(self.keeper);
        let Some(exit) = self.outcome else {
            return Err(take_over(self.setup, self.events, self.receiver, self.reported, keeper_exit));
        };
        // The keeper has dealt with all of it, and may have left the links in place.
        std::mem::forget(self.setup);
        Ok(exit)
    }

    fn pass_on(&mut self, signal: Signal, sender: Sender) {
        let message = match sender {
            _ if signal == SIGCHLD => None,
            // The keeper repeats a key for the rest of the caller's group.
            Sender::Process(pid) if pid == self.keeper => None,
            _ if signal == SIGCONT => Some(ToKeeper::Continued),
            _ => ToKeeper::about(signal, sender),
        };
        let Some(message) = message else { return };
        self.tell_keeper(message);
        self.reported.cancels.extend(message.cause().map(|cause| (self.setup.clock.now(), cause)));
        // Whoever stopped the engine by its name has stopped the keeper too. It is an unreaped child, so this works.
        process::signal_relative(self.keeper, SIGCONT);
        if signal == SIGTSTP {
            self.stop(signal, None);
        }
    }

    fn tell_keeper(&mut self, message: ToKeeper) {
        self.unsent.push_back(message);
        self.send_unsent();
    }

    fn send_unsent(&mut self) {
        while let Some(&message) = self.unsent.front() {
            match self.link.send(message) {
                // A burst of signals has filled the link. What follows may be a cancel, and must not be lost.
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // The keeper has died. The front is about to take over, and has kept each cancel for that.
                Err(_) => self.unsent.clear(),
                Ok(()) => _ = self.unsent.pop_front(),
            }
        }
    }

    /// Until there is a signal, a message from the keeper, or room for one that is waiting to be sent.
    fn sleep(&self, real_time: Option<&RealTimeReceiver>) {
        let signals = [self.receiver.as_fd()].into_iter().chain(real_time.map(RealTimeReceiver::fd));
        let mut fds: Vec<PollFd> = signals.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let room = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        fds.extend(self.link.fd().map(|fd| PollFd::new(fd, PollFlags::POLLIN | room)));
        wait_for(&mut fds, None);
    }

    fn read_link(&mut self, may_stop: bool) {
        while let Some(message) = self.link.receive() {
            match message {
                ToFront::Started(group) => self.reported.group = Some(group),
                ToFront::Reached(pid, step) => {
                    self.reported.reached.push((Pid::from_raw(pid), step, self.setup.clock.now()));
                }
                ToFront::ChildEnded(exit) => self.reported.child_exit = Some(exit),
                ToFront::Stop(signal) if may_stop => self.stop(signal, None),
                ToFront::StopGroup(signal) if may_stop => self.stop(signal, self.setup.terminal.caller()),
                ToFront::Errand => self.owes_errand = true,
                ToFront::Swept => self.reported.group = None,
                ToFront::Ended(exit) => self.outcome = Some(exit),
                // The keeper has died since, and nothing would continue the front.
                ToFront::Stop(_) | ToFront::StopGroup(_) => {}
            }
        }
    }

    fn stop(&mut self, signal: Signal, group: Option<Group>) {
        let stopped =
            signals::stop_self(signal, || group.map_or_else(|| _ = raise(signal), |group| group.signal(signal)));
        self.tell_keeper(if stopped { ToKeeper::Continued } else { ToKeeper::CannotStop });
    }
}
