//! The keeper: the engine's parent, and the one place that waits for events.
//!
//! It has a group of its own, so a SIGKILL to the caller's group reaches it only as the end of the link.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal::{self, *};
use nix::unistd::{Pid, getpid};

use super::clock::Clock;
use super::job::Job;
use super::link::{Link, Message};
use super::output::{Output, Pace};
use super::sweep::{self, Scope};
use super::terminal::Terminal;
use crate::failure::Failure;
use crate::ladder::{Cancel, Cause};
use crate::message::{self, say};
use crate::provider::Provider;
use crate::sys::io::wait_for;
use crate::sys::os;
use crate::sys::process::{self, Exit, Group, Handle, Role};
use crate::sys::signals::{Inbox, Sender};

/// How long the last output waits for a reader that makes no progress, once the run must end.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Keeper {
    pub(super) clock: Clock,
    pub(super) output: Output,
    front: Pid,
    link: Link,
    inbox: Inbox,
    /// The job takes this over.
    terminal: Option<Terminal>,
    job: Option<Job>,
    ancestors: Vec<Handle>,
    deadline: Option<Duration>,
    adopts_orphans: bool,
    /// Heard, and not yet handed out by [`Self::listen`].
    cancels: Vec<Cancel>,
    /// From when on a reader that has stopped reading no longer holds up the exit.
    pub(super) leave_by: Option<Duration>,
}

impl Keeper {
    pub(super) fn new(
        front: Pid,
        link: Link,
        terminal: Terminal,
        ancestors: Vec<Handle>,
        deadline: Option<Duration>,
    ) -> std::io::Result<Self> {
        let inbox = Inbox::new()?;
        message::start_queueing();
        Ok(Self {
            clock: Clock::start(),
            output: Output::new(),
            front,
            link,
            inbox,
            terminal: Some(terminal),
            job: None,
            ancestors,
            deadline,
            adopts_orphans: os::adopt_orphans(),
            cancels: Vec::new(),
            leave_by: None,
        })
    }

    /// Sleeps before the engine has started. Fails if the run is cancelled meanwhile.
    pub fn pause(&mut self, length: Duration) -> Result<(), Cause> {
        let Some(cancel) = self.listen(Some(self.clock.now() + length), None).pop() else { return Ok(()) };
        self.leave_by = Some(self.clock.now());
        Err(cancel.cause)
    }

    pub(super) fn start(&mut self, command: Command, role: Role) -> Result<(), Failure> {
        self.output.flush();
        let program = PathBuf::from(command.get_program());
        // The child itself tells the front, which thus knows the group however early the keeper is killed.
        let started = self.link.try_clone().and_then(|link| {
            let announce =
                move |pid: Pid| Group::new(pid).into_iter().for_each(|group| link.send(Message::Started(group)));
            process::spawn(command, role, announce)
        });
        let group = started.map_err(|error| {
            self.link.send(Message::Swept);
            Failure::cannot_run(&program, &error)
        })?;
        // Only now, so that the child has inherited the caller's dispositions and not the keeper's handlers.
        self.inbox.subscribe(&[SIGCHLD, SIGINT, SIGTERM, SIGHUP]);
        // A signal that was waiting came too early for the child. Or else it has killed it already.
        let early = self.inbox.take().into_iter().filter(|(signal, _)| *signal != SIGCHLD);
        self.cancels.extend(early.map(|(signal, _)| Cancel::from(Cause::Signal(signal))));
        self.job = self.terminal.take().map(|terminal| Job::new(group, role, terminal, self.front));
        Ok(())
    }

    pub(super) fn job(&mut self) -> &mut Job {
        self.job.as_mut().expect("the job is used only between `start` and `sweep`")
    }

    /// The job's exit, once it has one.
    pub(super) fn poll_job(&mut self) -> Option<Exit> {
        self.job.as_mut()?.poll(&self.link)
    }

    /// Waits for the next event or for `until`, and returns the cancels that came. Output and job control
    /// are dealt with on the way. `also` is one more descriptor to wake for.
    pub(super) fn listen(&mut self, until: Option<Duration>, also: Option<BorrowedFd>) -> Vec<Cancel> {
        let has_news = self.wait(until, also);
        if self.output.reader_just_left() {
            self.cancels.push(Cause::ReaderGone.into());
        }
        if self.deadline.take_if(|deadline| *deadline <= self.clock.now()).is_some() {
            self.cancels.push(Cause::Deadline.into());
        }
        if has_news {
            // Signals first: `start` has seen to it that these reached the engine.
            self.read_signals();
            self.read_link();
            if self.ancestors.iter().any(Handle::has_exited) {
                self.ancestors.clear();
                self.cancels.push(Cause::ParentDied.into());
            }
        }
        if let Some(job) = &mut self.job
            && self.cancels.iter().any(|cancel| cancel.cause != Cause::Keyboard)
        {
            job.leave_unattended();
        }
        std::mem::take(&mut self.cancels)
    }

    /// Sleeps, and moves output. Returns whether anything but output is ready.
    fn wait(&mut self, until: Option<Duration>, also: Option<BorrowedFd>) -> bool {
        self.output.flush();
        self.clock.set_running(self.job.as_ref().is_none_or(Job::is_running));
        let until = until.into_iter().chain(self.deadline).min();
        let limit = if self.cancels.is_empty() { self.clock.until(until) } else { Some(Duration::ZERO) };

        let heir = self.job.as_ref().and_then(Job::heir_fd);
        let watched = [Some(self.inbox.as_fd()), self.link.fd(), heir, also].into_iter().flatten();
        let watched = watched.chain(self.ancestors.iter().filter_map(Handle::fd));
        let mut fds: Vec<PollFd> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let events = fds.len();
        fds.extend(self.output.interests());
        let was_interrupted = !wait_for(&mut fds, limit);
        let has_news = was_interrupted || fds[..events].iter().any(|fd| fd.any() != Some(false));
        if fds[events..].iter().any(|fd| fd.any() != Some(false)) {
            self.output.pump(self.clock.now());
        }
        has_news
    }

    fn read_signals(&mut self) {
        for (signal, sender) in self.inbox.take() {
            let cause = match (signal, sender) {
                (SIGCHLD, _) => continue,
                (_, Sender::Process(pid)) if pid == getpid() => continue,
                (SIGINT, Sender::Terminal) => Cause::Keyboard,
                _ => Cause::Signal(signal),
            };
            if let (Cause::Keyboard, Some(job)) = (cause, &mut self.job) {
                // The terminal is lent, so a calling script has not heard this.
                job.terminal.signal_caller(SIGINT);
                if job.role == Role::Engine {
                    job.terminal.take_back(job.group);
                }
            }
            // This is taken for a kill by name, or a host signalling every process. The engine ignores SIGHUP.
            let ignored = signal == SIGHUP && self.job.as_ref().is_some_and(|job| job.role == Role::Engine);
            self.cancels.push(Cancel { cause, reached_engine: !ignored });
        }
    }

    fn read_link(&mut self) {
        let was_open = self.link.fd().is_some();
        while let Some(message) = self.link.receive() {
            match message {
                Message::Typed(SIGINT) => self.cancels.push(Cause::Keyboard.into()),
                Message::Sent(signal @ (SIGINT | SIGTERM | SIGHUP)) | Message::Typed(signal @ SIGHUP) => {
                    self.cancels.push(Cause::Signal(signal).into());
                }
                other => self.control_job(other),
            }
        }
        if was_open && self.link.fd().is_none() {
            self.cancels.push(Cause::FrontDied.into());
        }
    }

    fn control_job(&mut self, message: Message) {
        let Some(job) = &mut self.job else { return };
        let is_for_terminal = |signal: Signal| matches!(signal, SIGTTIN | SIGTTOU);
        match message {
            Message::Sent(SIGTSTP) | Message::Typed(SIGTSTP) => job.suspend(),
            Message::Sent(signal) | Message::Typed(signal) if is_for_terminal(signal) => {
                job.yield_terminal(signal, &self.link)
            }
            Message::Sent(signal) if job.role == Role::Engine => job.signal_child(signal),
            Message::Sent(signal) | Message::Typed(signal) => job.group.signal(signal),
            Message::Continued => job.resume(true),
            Message::CannotStop => job.resume(false),
            _ => {}
        }
    }

    /// Ends the job: takes the terminal back, reaps the child and kills what `scope` names.
    pub(super) fn sweep(&mut self, scope: Scope) -> Vec<Provider> {
        let Some(mut job) = self.job.take() else { return Vec::new() };
        job.terminal.take_back(job.group);
        let reaped = sweep::sweep(job.group, scope, self.adopts_orphans);
        self.link.send(Message::Swept);
        if scope == Scope::Everything {
            job.terminal.restore_modes();
        }
        self.output.read_the_rest(self.clock.now());
        reaped
    }

    /// Waits until the reader has taken all output. Returns the cancel that cut this wait short, if one did.
    pub fn drain(&mut self) -> Option<Cause> {
        self.output.pace = Pace::Closed;
        self.output.flush();
        let (mut progress, mut cause) = ((self.output.backlog(), self.clock.now()), None);
        while self.output.backlog() > 0 {
            let give_up = self.leave_by.map(|moment| moment.max(progress.1 + PATIENCE));
            if give_up.is_some_and(|moment| moment <= self.clock.now()) {
                if self.output.give_up() {
                    say!("the run was cancelled and nothing is reading its output, so the end of that was dropped");
                }
                return cause;
            }
            if let Some(cancel) = self.listen(give_up, None).iter().find(|cancel| cancel.cause != Cause::ReaderGone) {
                (self.leave_by, cause) = (Some(self.clock.now()), Some(cancel.cause));
            }
            if self.output.backlog() < progress.0 {
                progress = (self.output.backlog(), self.clock.now());
            }
        }
        None
    }

    pub fn lost_output(&self) -> bool {
        self.output.lost_some()
    }

    /// Tells the front how to exit. The keeper's own status is of no interest to anyone.
    pub fn finish(mut self: Box<Self>, exit: Exit) -> Exit {
        self.drain();
        self.link.send(Message::Ended(exit));
        drop(self.link);
        self.output.hand_over();
        Exit::Code(0)
    }
}
