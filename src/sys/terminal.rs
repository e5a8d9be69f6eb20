//! The controlling terminal, which the keeper lends to its child's group.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::signal::Signal;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, getpid, setpgid, setsid, tcgetpgrp, tcsetpgrp};

use super::process::{Group, lead_own_group};

pub struct Terminal {
    tty: Option<File>,
    caller: Pid,
    /// The modes in which the caller handed it over.
    modes: Option<Termios>,
    is_lent: bool,
    was_lent: bool,
    is_listening: bool,
    can_lend: bool,
}

impl Terminal {
    /// To be called while still in the caller's group.
    pub fn open() -> Self {
        let tty = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok();
        let mut terminal = Self {
            tty,
            caller: getpgrp(),
            modes: None,
            is_lent: false,
            was_lent: false,
            is_listening: false,
            can_lend: true,
        };
        terminal.save_modes();
        terminal
    }

    /// `None` where the caller's group is PID 1's, or lies outside this PID namespace.
    pub fn caller(&self) -> Option<Group> {
        Group::new(self.caller)
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    pub fn is_with_caller(&self) -> bool {
        self.if_foreground(self.caller).is_some()
    }

    fn if_foreground(&self, group: Pid) -> Option<&File> {
        self.tty.as_ref().filter(|tty| tcgetpgrp(tty) == Ok(group))
    }

    fn save_modes(&mut self) {
        if self.modes.is_none() {
            self.modes = self.if_foreground(self.caller).and_then(|tty| tcgetattr(tty).ok());
        }
    }

    /// Gives `group` the terminal, if it is the caller's to give. The keeper joins the group first, so
    /// that it hears each Ctrl-C that the engine does.
    pub fn lend(&mut self, group: Group) -> bool {
        self.save_modes();
        let Some(tty) = self.if_foreground(self.caller).or(self.if_foreground(group.id())).filter(|_| self.can_lend)
        else {
            return false;
        };
        let _ = setpgid(getpid(), group.id());
        let lent = tcsetpgrp(tty, group.id()).is_ok();
        (self.is_lent, self.was_lent) = (true, true);
        if !lent {
            self.take_back(group);
        }
        lent
    }

    /// Undoes [`Self::lend`].
    pub fn take_back(&mut self, group: Group) {
        if std::mem::take(&mut self.is_lent) {
            self.return_to_caller(group);
            if !self.is_listening {
                lead_own_group();
            }
        }
    }

    /// Joins `group` for good, if there is a terminal. The kernel tells a whole group when any member asks for it.
    pub fn listen_in(&mut self, group: Group) -> bool {
        self.is_listening = self.can_lend && self.tty.is_some() && setpgid(getpid(), group.id()).is_ok();
        self.is_listening
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening
    }

    /// Only after this may the keeper kill `group`.
    pub fn leave(&mut self, group: Group) {
        self.take_back(group);
        if std::mem::take(&mut self.is_listening) {
            lead_own_group();
        }
    }

    /// The caller's shell may have taken the terminal for itself meanwhile, and then keeps it.
    fn return_to_caller(&self, group: Group) -> bool {
        self.if_foreground(group.id()).is_some_and(|tty| tcsetpgrp(tty, self.caller).is_ok())
    }

    /// For the front, when the keeper has died, perhaps with the terminal lent. The front has to stay in the
    /// caller's group, so it lends it no more.
    pub fn reclaim(&mut self, group: Group) {
        (self.was_lent, self.can_lend) = (self.return_to_caller(group), false);
    }

    /// An engine that is killed at a password prompt leaves echo off.
    pub fn restore_modes(&self) {
        if let (true, Some(tty), Some(modes)) = (self.was_lent, self.if_foreground(self.caller), &self.modes) {
            let _ = tcsetattr(tty, SetArg::TCSANOW, modes);
        }
    }

    /// Makes the group's reads fail instead of stopping it, for when nobody will bring it to the foreground.
    ///
    /// The kernel does that to a group with no parent in its session, so the keeper leaves the session.
    /// A group's leader may not, hence the detour through `group`.
    pub fn abandon(&mut self, group: Group) {
        self.leave(group);
        if self.can_lend && self.tty.take().is_some() && setpgid(getpid(), group.id()).is_ok() && setsid().is_err() {
            lead_own_group();
        }
    }

    pub fn signal_caller(&self, signal: Signal) {
        if let Some(caller) = self.caller() {
            caller.signal(signal);
        }
    }
}
