//! The keeper's child and its process group, with job control: prompts, Ctrl-Z and `fg`.

use std::fs::File;

use nix::sys::signal::Signal::{self, *};
use nix::unistd::{Pid, getppid};

use super::holds::Stopper;
use super::{census, send};
use crate::cancel::{Cause, Kind};
use crate::message::debug;
use crate::supervise::link::LinkToFront;
use crate::supervise::messages::{ToFront, ToKeeper};
use crate::sys::process::{self, Exit, Group, Process};
use crate::sys::signals;
use crate::sys::terminal::Terminal;

#[derive(Clone, Copy, PartialEq)]
enum Suspension {
    Running,
    /// Told to stop, along with the front.
    Suspending,
    Suspended(Signal),
}

pub struct Child {
    pub kind: Kind,
    pub terminal: Terminal,
    pub holds: Stopper,
    /// The writing ends of pipes whose readers must not end yet.
    pub open_outputs: Vec<File>,
    group: Group,
    /// Once it has one it has been reaped, and its pid and its group's id may be another's.
    exit: Option<Exit>,
    front: Pid,
    state: Suspension,
    /// The run is being stopped with nobody at the keyboard, so it must not wait for `fg`.
    unattended: bool,
    /// It gets the terminal whenever that is the caller's to give, and not only when it asks.
    lends_unasked: bool,
    gave_up_terminal: bool,
}

impl Child {
    pub fn new(group: Group, kind: Kind, terminal: Terminal, lends_unasked: bool, front: Pid) -> Self {
        let holds = Stopper::default();
        let mut child = Self {
            kind,
            terminal,
            holds,
            open_outputs: Vec::new(),
            group,
            exit: None,
            front,
            state: Suspension::Running,
            unattended: false,
            lends_unasked,
            gave_up_terminal: false,
        };
        if !matches!(kind, Kind::Direct(_)) && child.terminal.listen_in(group) {
            // It may have asked for the terminal already, and then does so again.
            child.resume(true);
        } else {
            child.offer_terminal();
        }
        child
    }

    pub fn group(&self) -> Group {
        self.group
    }

    pub fn is_alive(&self) -> bool {
        self.exit.is_none()
    }

    pub fn is_running(&self) -> bool {
        self.state == Suspension::Running
    }

    pub fn signal_group(&mut self, signal: Signal) {
        debug!("{signal} to process group {}", self.group.id());
        if signal == SIGKILL {
            self.terminal.leave(self.group);
        }
        if self.is_alive() {
            self.group.signal(signal);
        } else {
            let members = census::descendants(self.group);
            members
                .iter()
                .filter(|member| member.group == self.group.id())
                .for_each(|member| send::signal(member, signal));
        }
    }

    /// Gives the group a signal that means nothing to tfleash.
    fn signal_group_by_number(&self, number: i32) {
        debug!("passing {} on to process group {}", signals::name(number), self.group.id());
        // Once the child has been reaped, the id is this group's only for as long as it has a member.
        let has_member = || census::descendants(self.group).iter().any(|member| member.group == self.group.id());
        if self.is_alive() || has_member() {
            self.group.signal_by_number(number);
        }
    }

    /// Does what the front has heard of, where that is no cancel.
    pub fn obey(&mut self, message: ToKeeper, link: &LinkToFront) {
        let is_for_terminal = |signal: Signal| matches!(signal, SIGTTIN | SIGTTOU);
        match message {
            ToKeeper::Sent(SIGCHLD | SIGCONT) | ToKeeper::Typed(SIGCHLD | SIGCONT) => {}
            ToKeeper::Sent(SIGTSTP) | ToKeeper::Typed(SIGTSTP) => self.suspend(),
            ToKeeper::Sent(signal) | ToKeeper::Typed(signal) if is_for_terminal(signal) => {
                self.yield_terminal(signal, link)
            }
            ToKeeper::Sent(signal) if self.kind != Kind::Script => self.signal(signal),
            ToKeeper::Sent(signal) | ToKeeper::Typed(signal) => self.signal_group(signal),
            ToKeeper::Foreign(number) if self.kind == Kind::Script => self.signal_group_by_number(number),
            // An engine ignores these, and a shim would die of them.
            ToKeeper::Foreign(_) => {}
            ToKeeper::Continued => self.resume(true),
            ToKeeper::CannotStop => self.resume(false),
        }
    }

    /// Sends a signal that is no cancel to the child alone, as its sender meant.
    fn signal(&self, signal: Signal) {
        if self.is_alive() {
            debug!("{signal} to pid {}", self.group.id());
            process::signal_relative(self.group.id(), signal);
        }
    }

    /// The next key is then the keeper's to answer, and not an engine's second interrupt. A script keeps the
    /// terminal, so that the runs inside it can tell Ctrl-C from a host's SIGINT.
    fn take_keyboard(&mut self) {
        if self.kind != Kind::Script || !self.is_alive() {
            self.lends_unasked = false;
            self.terminal.take_back(self.group);
        }
    }

    fn offer_terminal(&mut self) {
        if self.lends_unasked && !self.gave_up_terminal {
            self.terminal.lend(self.group);
        }
    }

    /// A script gives up the terminal while a key would be a bare engine's second interrupt. So it does while it is
    /// held with nobody there: with the keeper in its group, the front's death would bring that a SIGHUP.
    pub fn guard_terminal(&mut self, has_bare_engine: bool) {
        let must_give_up = has_bare_engine || (self.unattended && !self.holds.is_empty());
        if self.kind != Kind::Script || must_give_up == self.gave_up_terminal {
            return;
        }
        self.gave_up_terminal = must_give_up;
        if must_give_up {
            self.terminal.leave(self.group);
        } else if self.is_alive() && self.terminal.listen_in(self.group) {
            self.offer_terminal();
        }
    }

    pub fn reap(&mut self, exit: Exit) {
        self.wake_front();
        process::reap(self.group.id());
        self.exit = Some(exit);
        self.take_keyboard();
    }

    fn go_on(&mut self) {
        self.signal_group(SIGCONT);
        self.holds.renew();
    }

    /// The group has been stopped by `signal`.
    pub fn on_stop(&mut self, signal: Signal, link: &LinkToFront) {
        let wants_terminal = signal != SIGTSTP;
        if self.state != Suspension::Running {
            self.state = Suspension::Suspended(signal);
        } else if wants_terminal && self.terminal.lend(self.group) {
            self.go_on();
        } else if self.unattended && (wants_terminal || link.fd().is_none()) {
            self.state = Suspension::Suspended(signal);
            self.resume(false);
        } else {
            // What the terminal did to this group, it would have done to all of the caller's.
            let by_terminal = wants_terminal || self.terminal.is_lent();
            self.terminal.take_back(self.group);
            self.state = Suspension::Suspended(signal);
            link.inform(if by_terminal { ToFront::StopGroup(signal) } else { ToFront::Stop(signal) });
        }
    }

    pub fn on_continue(&mut self) {
        if matches!(self.state, Suspension::Suspended(_)) {
            self.wake_front();
        }
    }

    /// The front has been told to stop, and does.
    fn suspend(&mut self) {
        self.terminal.take_back(self.group);
        self.state = Suspension::Suspending;
        self.signal_group(SIGTSTP);
    }

    /// Another member of the caller's group, such as a pager, has been stopped for using the terminal.
    fn yield_terminal(&mut self, signal: Signal, link: &LinkToFront) {
        if self.terminal.is_lent() {
            self.lends_unasked = false;
            self.terminal.take_back(self.group);
            self.terminal.signal_caller(SIGCONT);
        } else if self.terminal.is_with_caller() {
            self.terminal.signal_caller(SIGCONT);
        } else if self.is_running() {
            self.suspend();
            link.inform(ToFront::Stop(signal));
        }
    }

    /// `by_shell` is false where no shell can bring the job to the foreground.
    fn resume(&mut self, by_shell: bool) {
        if !by_shell && matches!(self.state, Suspension::Suspended(SIGTTIN | SIGTTOU)) {
            self.terminal.abandon(self.group);
        }
        self.state = Suspension::Running;
        self.offer_terminal();
        self.go_on();
    }

    pub fn on_cancel(&mut self, cause: Cause) {
        self.take_keyboard();
        if cause != Cause::Keyboard {
            self.leave_unattended();
        }
    }

    /// A cancel that did not come from the keyboard ends a suspension.
    fn leave_unattended(&mut self) {
        self.unattended = true;
        if !self.is_running() {
            self.wake_front();
            self.go_on();
        }
    }

    fn wake_front(&mut self) {
        if !self.is_running() && getppid() == self.front {
            debug!("waking the front");
            process::signal_relative(self.front, SIGCONT);
        }
        self.state = Suspension::Running;
    }

    /// What stands for it in a census where processes cannot be listed.
    pub fn unseen(&self) -> Option<Process> {
        self.is_alive().then(|| Process::unseen(self.group))
    }
}
