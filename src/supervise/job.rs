//! The keeper's child and its process group, with job control: prompts, Ctrl-Z and `fg`.

use std::os::fd::BorrowedFd;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use super::link::{Link, Message};
use super::members;
use super::terminal::Terminal;
use crate::sys::process::{self, Change, Exit, Group, Handle, Role};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// Told to stop, along with the front.
    Suspending,
    Suspended(Signal),
}

pub struct Job {
    pub group: Group,
    pub role: Role,
    pub terminal: Terminal,
    front: Pid,
    /// The child, or the engine that outlived it.
    pid: Pid,
    heir: Option<Handle>,
    state: State,
    /// The run is being stopped with nobody at the keyboard, so it must not wait for `fg`.
    unattended: bool,
    keeps_terminal: bool,
}

impl Job {
    pub fn new(group: Group, role: Role, terminal: Terminal, front: Pid) -> Self {
        let mut job = Self {
            group,
            role,
            terminal,
            front,
            pid: group.id(),
            heir: None,
            state: State::Running,
            unattended: false,
            keeps_terminal: role == Role::Script,
        };
        job.lend_to_script();
        job
    }

    /// A script gets the terminal unasked, so that the runs inside it can tell Ctrl-C from a host's SIGINT.
    fn lend_to_script(&mut self) {
        if self.keeps_terminal {
            self.terminal.lend(self.group);
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub fn heir_fd(&self) -> Option<BorrowedFd<'_>> {
        self.heir.as_ref()?.fd()
    }

    /// For a script that has ended while runs inside it go on. No stop of theirs would be noticed, so the
    /// keys have to come by way of the front again.
    pub fn retire(&mut self) {
        (self.heir, self.keeps_terminal) = (None, false);
        self.terminal.take_back(self.group);
    }

    /// Sends a signal that asks the group to end. A stopped process would not act on it, hence SIGCONT.
    pub fn signal_group(&mut self, signal: Signal) {
        if self.role == Role::Engine {
            self.terminal.take_back(self.group);
        }
        self.group.signal(signal);
        self.group.signal(Signal::SIGCONT);
    }

    /// Sends a signal that is no cancel to the child alone, as its sender meant.
    pub fn signal_child(&self, signal: Signal) {
        let _ = kill(self.pid, signal);
    }

    /// Acts on each stop of the child. Returns its exit once it has one, and leaves it unreaped.
    pub fn poll(&mut self, link: &Link) -> Option<Exit> {
        // Asked first: if the heir is the keeper's child, its real status is then ready below.
        let heir_has_exited = self.heir.as_ref().is_some_and(Handle::has_exited);
        while let Some(change) = process::next_change(self.pid) {
            match change {
                Change::Ended(exit) => {
                    self.wake_front();
                    return Some(exit);
                }
                // SIGSTOP is a debugger or a freezer. The front stays awake to hear a cancel.
                Change::Stopped(Signal::SIGSTOP) => {}
                Change::Stopped(signal) => self.on_stop(signal, link),
                Change::Continued if matches!(self.state, State::Suspended(_)) => self.wake_front(),
                Change::Continued => {}
            }
        }
        heir_has_exited.then_some(Exit::Code(1))
    }

    fn on_stop(&mut self, signal: Signal, link: &Link) {
        let wants_terminal = signal != Signal::SIGTSTP;
        if self.state != State::Running {
            self.state = State::Suspended(signal);
        } else if wants_terminal && self.terminal.lend(self.group) {
            self.group.signal(Signal::SIGCONT);
        } else if self.unattended && (wants_terminal || link.fd().is_none()) {
            self.state = State::Suspended(signal);
            self.resume(false);
        } else {
            // What the terminal did to this group, it would have done to all of the caller's.
            let by_terminal = wants_terminal || self.terminal.is_lent();
            self.terminal.take_back(self.group);
            self.state = State::Suspended(signal);
            link.send(if by_terminal { Message::StopGroup(signal) } else { Message::Stop(signal) });
        }
    }

    /// The front has been told to stop, and does.
    pub fn suspend(&mut self) {
        self.terminal.take_back(self.group);
        self.state = State::Suspending;
        self.group.signal(Signal::SIGTSTP);
    }

    /// Another member of the caller's group, such as a pager, has been stopped for using the terminal.
    pub fn yield_terminal(&mut self, signal: Signal, link: &Link) {
        if self.terminal.is_lent() {
            self.terminal.take_back(self.group);
            self.terminal.signal_caller(Signal::SIGCONT);
        } else if self.terminal.is_with_caller() {
            self.terminal.signal_caller(Signal::SIGCONT);
        } else if self.is_running() {
            self.suspend();
            link.send(Message::Stop(signal));
        }
    }

    /// `by_shell` is false where no shell can bring the job to the foreground.
    pub fn resume(&mut self, by_shell: bool) {
        if !by_shell && matches!(self.state, State::Suspended(Signal::SIGTTIN | Signal::SIGTTOU)) {
            self.terminal.abandon(self.group);
        }
        self.state = State::Running;
        self.lend_to_script();
        self.group.signal(Signal::SIGCONT);
    }

    /// A cancel that did not come from the keyboard ends a suspension.
    pub fn leave_unattended(&mut self) {
        self.unattended = true;
        if !self.is_running() {
            self.wake_front();
            self.group.signal(Signal::SIGCONT);
        }
    }

    fn wake_front(&mut self) {
        if !self.is_running() && getppid() == self.front {
            let _ = kill(self.front, Signal::SIGCONT);
        }
        self.state = State::Running;
    }

    /// After the child has ended: if it was a shim and its engine lives on, makes that the job.
    pub fn follow_heir(&mut self) -> bool {
        let Some((pid, handle)) = members::heirs(self.group).iter().find_map(|it| Some((it.pid, it.handle()?))) else {
            return false;
        };
        process::reap(self.pid);
        (self.pid, self.heir) = (pid, Some(handle));
        true
    }
}
