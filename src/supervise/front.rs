//! The front: the pid that the caller knows. It passes signals to the keeper and mirrors the outcome.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal::{self, *};
use nix::unistd::Pid;

use super::link::{Link, Message};
use super::sweep::{self, Scope};
use super::terminal::Terminal;
use crate::provider::Provider;
use crate::sys::io::wait_for;
use crate::sys::process::{self, Change, Exit, Group};
use crate::sys::signals::{self, Inbox, Sender};

/// Any other signal stays blocked. The engines ignore those, or take them for a fault of their own.
const HEARD: [Signal; 12] =
    [SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGTSTP, SIGTTIN, SIGTTOU, SIGQUIT, SIGABRT, SIGWINCH, SIGUSR1, SIGUSR2];

pub struct Front {
    keeper: Pid,
    link: Link,
    inbox: Inbox,
    terminal: Terminal,
    /// The engine's group, for as long as it may have members.
    group: Option<Group>,
    outcome: Option<Exit>,
}

/// The keeper died before the run was over.
pub struct Crash {
    pub exit: Exit,
    pub engine_was_running: bool,
    pub reaped: Vec<Provider>,
}

impl Front {
    pub(super) fn new(keeper: Pid, link: Link, terminal: Terminal) -> std::io::Result<Self> {
        Ok(Self { keeper, link, inbox: Inbox::new()?, terminal, group: None, outcome: None })
    }

    /// Runs until the keeper has gone, and returns the way to exit.
    pub fn mirror(mut self) -> Result<Exit, Crash> {
        self.inbox.subscribe(&HEARD);
        let keeper_exit = loop {
            for (signal, sender) in self.inbox.take() {
                self.pass_on(signal, sender);
            }
            // This also reaps the strays that PID 1 inherits.
            if let Some(Change::Ended(exit)) = process::next_change(self.keeper) {
                break exit;
            }
            self.read_link(true);
            let fds = [Some(self.inbox.as_fd()), self.link.fd()].into_iter().flatten();
            wait_for(&mut fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect::<Vec<_>>(), None);
        };
        self.read_link(false);
        process::reap(self.keeper);
        self.outcome.ok_or_else(|| self.sweep_up(keeper_exit))
    }

    fn pass_on(&self, signal: Signal, sender: Sender) {
        match sender {
            _ if signal == SIGCHLD => return,
            // The keeper repeats a key for the rest of the caller's group.
            Sender::Process(pid) if pid == self.keeper => return,
            Sender::Process(_) => self.link.send(Message::Sent(signal)),
            Sender::Terminal => self.link.send(Message::Typed(signal)),
        }
        if signal == SIGTSTP {
            self.stop(signal, None);
        }
    }

    fn read_link(&mut self, may_stop: bool) {
        while let Some(message) = self.link.receive() {
            match message {
                Message::Started(group) => self.group = Some(group),
                Message::Stop(signal) if may_stop => self.stop(signal, None),
                Message::StopGroup(signal) if may_stop => self.stop(signal, self.terminal.caller()),
                Message::Swept => self.group = None,
                Message::Ended(exit) => self.outcome = Some(exit),
                _ => {}
            }
        }
    }

    fn stop(&self, signal: Signal, group: Option<Group>) {
        let stopped = signals::stop_self(signal, group);
        self.link.send(if stopped { Message::Continued } else { Message::CannotStop });
    }

    fn sweep_up(&mut self, exit: Exit) -> Crash {
        // Taking the terminal back from the background needs SIGTTOU blocked.
        signals::hold();
        let reaped = self.group.map(|group| {
            self.terminal.recover(group);
            sweep::sweep(group, Scope::Everything, true)
        });
        self.terminal.restore_modes();
        Crash { exit, engine_was_running: reaped.is_some(), reaped: reaped.unwrap_or_default() }
    }
}
