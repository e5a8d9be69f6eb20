//! The keeper: the parent of the job, and its one loop.
//!
//! It has a group of its own, so a SIGKILL to the caller's group reaches it only as the end of the link.
//!
//! Each turn of the loop sleeps, reads the [`Inbox`] and the engine's output, and notes each [`Event`]. When the rules
//! of a cancel ask for it, the [`RunningJob`] takes a step.

mod alarms;
pub mod ancestors;
pub mod census;
mod child;
mod departure;
pub mod disconnect;
mod holds;
mod inbox;
mod running;
pub mod send;
mod sleep;
mod sweep;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal::*;
use nix::unistd::Pid;

use super::clock::Clock;
use super::event::{Event, EventLog, Listener};
use super::link::LinkToFront;
use super::messages::{ToFront, ToKeeper};
use super::relay::{CHUNK, Output, Pace};
use super::script::guests;
use super::script::path_links::PathLinks;
use super::setup::{BUDGET_NOTE, Limits, Setup};
use super::status::Outcome;
use crate::cancel::{Cancel, Cause, Job, Kind, Reach};
use crate::failure::{Cancelled, Failure};
use crate::message::{self, debug, say};
use crate::sys::process::{self, Exit, Group, Handle, Process, Role};
use crate::sys::signals::{self, SignalReceiver};
use crate::sys::terminal::Terminal;
use crate::sys::tripwire::Tripwire;
use alarms::Alarms;
use child::Child;
use departure::Departure;
use inbox::{Heard, Inbox};
use running::{Audience, RunningJob};
use sleep::{Wakeup, sleep};
use sweep::Scope;

const LARGEST_PIPE: usize = 1 << 20;

pub struct Keeper<L> {
    pub events: EventLog<L>,
    limits: Limits,
    clock: Clock,
    inbox: Inbox,
    alarms: Alarms,
    output: Output,
    /// The child takes this over.
    terminal: Option<Terminal>,
    backstop: Option<Arc<Tripwire>>,
    links: Option<PathLinks>,
    job: Option<RunningJob>,
    departure: Departure,
}

/// The stages of a run, in order.
impl<L: Listener> Keeper<L> {
    pub(super) fn new(
        setup: Setup,
        events: EventLog<L>,
        receiver: SignalReceiver,
        link: LinkToFront,
        front: Pid,
    ) -> Self {
        let Setup { limits, clock, output, terminal, ancestors, links, script, backstop, .. } = setup;
        message::start_queueing();
        Self {
            events,
            limits,
            clock,
            inbox: Inbox { receiver, front, link, script, ancestors },
            alarms: Alarms::new(&limits),
            output,
            terminal: Some(terminal),
            backstop: backstop.map(Arc::new),
            links,
            job: None,
            departure: Departure::default(),
        }
    }

    /// Sleeps before the engine has started. Fails if the run is cancelled meanwhile.
    pub fn pause(&mut self, length: Duration) -> Result<(), Cancelled> {
        self.wait(Some(self.clock.now() + length));
        self.events.status.cause().map_or(Ok(()), |_| Err(Cancelled))
    }

    pub fn start(&mut self, command: Command) -> Result<(), Failure> {
        let kind = self.events.status.kind;
        let group = self.spawn(command, kind)?;
        self.note(self.output.started());
        // Only now, so that the child has inherited the caller's dispositions and not the keeper's handlers.
        self.inbox.receiver.subscribe(&[SIGCHLD, SIGINT, SIGTERM, SIGHUP]);
        let early_cancels = self.inbox.early_cancels();
        if self.output.has_terminal() {
            // While the terminal is lent, the front does not hear of a new size.
            self.inbox.receiver.subscribe(&[SIGWINCH]);
        }
        self.adopt(group, Job::new(kind, self.limits.times, group.id(), Vec::new()));
        if self.is_listening() {
            self.inbox.receiver.subscribe(&[SIGTSTP, SIGTTIN, SIGTTOU]);
            signals::block(&[SIGTTOU]);
        }
        early_cancels.into_iter().for_each(|cause| self.cancel(cause));
        self.read_children();
        Ok(())
    }

    fn spawn(&mut self, command: Command, kind: Kind) -> Result<Group, Failure> {
        let program = PathBuf::from(command.get_program());
        debug!("running {} ({kind:?})", program.display());
        self.output.flush();
        // The child itself tells the front and arms the backstop, so it is guarded however early the keeper is killed.
        let backstop = self.backstop.clone();
        let started = self.inbox.link.try_clone().and_then(|link| {
            let announce = move |group: Group| {
                // If the front has gone, the keeper takes that for a cancel. Nothing can be logged from here.
                let _ = link.send(ToFront::Started(group));
                let _ = backstop.as_ref().map(|wire| wire.arm_for_leader(group, SIGINT));
            };
            process::spawn(command, if kind == Kind::Script { Role::Script } else { Role::Engine }, announce)
        });
        started.map_err(|error| {
            self.inbox.link.inform(ToFront::Swept);
            Failure::cannot_run(&program, &error)
        })
    }

    /// Makes the leader of `group` the child.
    pub(super) fn adopt(&mut self, group: Group, rules: Job) {
        let Limits { lends_terminal, may_disconnect, .. } = self.limits;
        self.job = self.terminal.take().map(|terminal| {
            let child = Child::new(group, self.events.status.kind, terminal, lends_terminal, self.inbox.front);
            RunningJob::new(rules, child, self.backstop.clone(), may_disconnect)
        });
    }

    /// Turns the loop for `length`, or with `None` until the job is over, and then sweeps up. Returns the job's processes
    /// if it is still running.
    pub fn run_for(&mut self, length: Option<Duration>) -> Option<Vec<Process>> {
        let until = length.map(|length| self.clock.now() + length);
        while let Some(job) = self.job.as_ref().filter(|job| !job.rules.is_over()) {
            if until.is_some_and(|until| until <= self.clock.now()) {
                return Some(job.processes());
            }
            let watched_has_ended = self.wait(job.rules.due().into_iter().chain(until).min());
            let due = self.job.as_ref().and_then(|job| job.rules.due());
            if watched_has_ended || due.is_some_and(|at| at <= self.clock.now()) {
                self.step();
            }
        }
        self.sweep();
        None
    }

    /// Takes the terminal back, and kills what the way that the job ended calls for.
    fn sweep(&mut self) {
        let Some(RunningJob { rules, mut child, engines, archives, .. }) = self.job.take() else { return };
        child.terminal.leave(child.group());
        let (swept, scope) = sweep::sweep(child.group(), &engines, &self.events.status, self.limits.started_at);
        archives.iter().for_each(|archive| _ = std::fs::remove_file(archive));
        self.inbox.link.inform(ToFront::Swept);
        if scope == Scope::Everything || self.events.status.cause().is_some() {
            child.terminal.restore_modes();
        }
        self.departure.ban = rules.ban();
        // A script can leave a shell running, which has remembered where it found `terraform` and may yet call it.
        if let Some(links) = self.links.take().filter(|_| process::reap_all()) {
            links.keep(rules.ban());
        }
        // A daemon that inherited a pipe may write for ever, so this takes no more than a pipe can hold.
        self.output.pace = Pace::Unchecked;
        for _ in 0..=LARGEST_PIPE / CHUNK {
            if !self.relay() {
                break;
            }
        }
        if !swept.is_empty() {
            self.note(Event::Swept(swept));
        }
        self.departure.leave_by =
            if self.events.status.is_past_grace() { Some(self.clock.now()) } else { rules.end_of_grace() };
    }

    /// Waits until the reader has taken all output, or is given up on.
    pub fn wait_for_reader(&mut self) {
        self.output.pace = Pace::Closed;
        self.output.flush();
        let mut least_backlog = self.output.backlog();
        let mut last_progress = self.clock.now();
        while self.output.backlog() > 0 {
            let give_up_at = self.departure.give_up_at(last_progress);
            if give_up_at.is_some_and(|moment| moment <= self.clock.now()) {
                self.give_up_on_reader();
                break;
            }
            self.wait(give_up_at);
            if self.output.backlog() < least_backlog {
                least_backlog = self.output.backlog();
                last_progress = self.clock.now();
            }
        }
        self.note_output();
    }

    fn give_up_on_reader(&mut self) {
        if self.output.give_up() {
            say!("the run was cancelled and nothing is reading its output, so the end of that was dropped");
        }
        if let Some(cancel) = self.departure.late_cancel.take() {
            self.events.note(self.clock.now(), &Event::Cancelled(cancel));
        }
    }

    /// Tells the front how to exit. Returns how this process is to.
    pub fn finish(mut self, exit: Exit) -> Exit {
        self.note(Event::Ended(exit));
        self.wait_for_reader();
        if let Some(script) = self.inbox.script.take() {
            guests::check_out(script, self.departure.ban);
        }
        self.inbox.link.inform(ToFront::Ended(exit));
        // A real keeper's own status is of no interest to anyone.
        let own_exit = if self.inbox.is_front() { exit } else { Exit::Code(0) };
        drop(self.inbox.link);
        self.output.hand_over();
        own_exit
    }
}

/// One turn of the loop.
impl<L: Listener> Keeper<L> {
    /// Sleeps until something happens or until `until`, and notes what did. Returns whether a watched process ended.
    fn wait(&mut self, until: Option<Duration>) -> bool {
        self.output.flush();
        self.clock.set_running(self.job.as_ref().is_none_or(|job| job.child.is_running()));
        let has_slow_reader = self.job.is_some() && self.output.backlog() > 0;
        let wishes = self.events.listener.before_sleep(self.clock.now(), has_slow_reader);
        if wishes.wants_errand {
            self.inbox.link.inform(ToFront::Errand);
        }
        let wake_at = [until, wishes.wake_at, self.alarms.next()].into_iter().flatten().min();
        let wakeups = sleep(self.descriptors(), self.clock.until(wake_at), self.is_listening());

        if wakeups.contains(&Wakeup::Output) {
            self.relay();
            self.alarms.note_output(self.clock.now(), self.output.is_at_prompt());
        }
        if let Some(cause) = self.alarms.check(self.clock.now()) {
            self.cancel(cause);
        }
        // Output alone is by far the most frequent reason, and calls for nothing more.
        if wakeups.iter().any(|wakeup| *wakeup != Wakeup::Output) {
            self.read_inputs();
        }
        wakeups.contains(&Wakeup::WatchedEnded)
    }

    fn descriptors(&self) -> impl Iterator<Item = (Wakeup, PollFd<'_>)> {
        let readable = |meaning| move |fd| (meaning, PollFd::new(fd, PollFlags::POLLIN));
        let watched = self.job.iter().flat_map(|job| &job.watched).filter_map(Handle::fd);
        let inputs = self.inbox.fds().chain(self.links.iter().flat_map(|links| links.guests.fds()));
        let output = self.output.interests().map(|fd| (Wakeup::Output, fd));
        watched.map(readable(Wakeup::WatchedEnded)).chain(inputs.map(readable(Wakeup::Input))).chain(output)
    }

    fn is_listening(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.child.terminal.is_listening())
    }

    /// Moves a chunk of output. False if there was none.
    ///
    /// The listener comes first, so that it has whatever a person has seen in the log.
    fn relay(&mut self) -> bool {
        let has_read = self.output.pump();
        self.note_output();
        self.events.listener.flush();
        self.output.forward();
        self.note_output();
        has_read
    }

    fn note_output(&mut self) {
        self.output.take_events().into_iter().for_each(|event| self.note(event));
    }

    fn read_inputs(&mut self) {
        // A job in the background is not told of a new size, so any news is a reason to look.
        self.output.resize();
        // A question is answered only after all that came before it, which may be a cancel.
        let has_guest_news = self.links.as_mut().is_some_and(|links| links.guests.read());
        self.inbox.read(self.job.is_some()).into_iter().for_each(|heard| self.handle(heard));
        self.read_children();
        if let (true, Some(links), Some(job)) = (has_guest_news, &mut self.links, &mut self.job) {
            if !job.rules.was_cancelled() {
                links.guests.allow_all();
            }
            if job.rules.was_cancelled() || !job.child.is_alive() {
                job.rules.step_at(self.clock.now());
            }
        }
    }

    fn handle(&mut self, heard: Heard) {
        if let Heard::ForChild(ToKeeper::Sent(SIGQUIT | SIGABRT) | ToKeeper::Typed(SIGQUIT)) = heard {
            self.note(Event::ToldToQuit);
        }
        match (heard, self.job.as_mut().map(|job| &mut job.child)) {
            (Heard::Cancel(cancel), child) => {
                // The terminal is lent, so a calling script has not heard this.
                if let (Cancel { cause: Cause::Keyboard, reach: Reach::Group }, Some(child)) = (cancel, child) {
                    child.terminal.signal_caller(SIGINT);
                }
                self.note(Event::Cancelled(cancel));
            }
            (Heard::ForChild(message), Some(child)) => child.obey(message, &self.inbox.link),
            // The child itself may be ignoring that signal, as `timeout` does, or be held.
            (Heard::GroupStopped(signal), Some(child)) if signal != SIGTSTP || !child.holds.is_empty() => {
                child.on_stop(signal, &self.inbox.link);
            }
            (Heard::ForChild(_) | Heard::GroupStopped(_), _) => {}
        }
    }

    pub(super) fn read_children(&mut self) {
        while let Some(event) = self.job.as_mut().and_then(|job| job.next_end(&self.inbox.link)) {
            self.note(event);
        }
    }

    pub(super) fn cancel(&mut self, cause: Cause) {
        self.note(Event::Cancelled(cause.into()));
    }

    /// Everything that happens passes through here, but for what the rules do themselves.
    pub fn note(&mut self, event: Event) {
        let now = self.clock.now();
        if let Event::Cancelled(cancel) = event {
            self.output.look_closely();
            if cancel.cause == Cause::Keyboard {
                self.output.answer_on_terminal();
            }
            match &mut self.job {
                Some(job) => job.child.on_cancel(cancel.cause),
                None if cancel.cause != Cause::ReaderGone => self.departure.leave_by = Some(now),
                None => {}
            }
            // An apply that has finished is not reported as cancelled because its reader was slow.
            if self.job.is_none() && self.events.status.outcome() != Outcome::NotStarted {
                return self.departure.late_cancel = Some(cancel);
            }
        }
        if let (Some(job), Some(input)) = (&mut self.job, event.as_input()) {
            job.rules.note(now, &input);
        }
        self.events.note(now, &event);
    }

    fn step(&mut self) {
        let Some(processes) = self.job.as_ref().map(RunningJob::processes) else { return };
        // An engine that has just ended must not be counted as forced.
        self.read_children();
        let Some(job) = self.job.as_mut().filter(|job| !job.rules.is_over()) else { return };
        let guests = self.links.as_mut().map(|links| &mut links.guests);
        job.step(self.clock.now(), processes, Audience { guests, front: &self.inbox.link, events: &mut self.events });

        let status = &self.events.status;
        let is_stopping_a_run = job.rules.had_runs() || job.rules.is_climbing();
        if matches!(status.cause(), Some(Cause::Signal(_)))
            && is_stopping_a_run
            && std::mem::take(&mut self.limits.lacks_budget)
        {
            say!("{BUDGET_NOTE}");
        }
        if status.cause().is_some() {
            self.output.pace = if status.is_past_grace() { Pace::Unchecked } else { Pace::Ahead };
        }
    }

    /// For the front, which has been told that the child has ended by a keeper that has since died.
    pub(super) fn reap_child(&mut self, exit: Exit) {
        self.job.iter_mut().for_each(|job| job.child.reap(exit));
        self.note(Event::ChildEnded(exit));
    }
}
