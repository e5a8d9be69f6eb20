//! The keeper: the parent of the job, and its one loop.
//!
//! It has a group of its own, so a SIGKILL to the caller's group reaches it only as the end of the link.
//!
//! The loop is [`Keeper::see_out`]. Its sleep is in `wait.rs`, what it hears in `inputs.rs`, and what follows the
//! job in `finish.rs`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal::*;
use nix::unistd::{Pid, getpid};

use super::census;
use super::child::Child;
use super::clock::Clock;
use super::executor::Executor;
use super::gear::{Gear, Terms};
use super::guests::LinkToScript;
use super::link::LinkToFront;
use super::messages::{ToFront, ToKeeper};
use super::output::{Output, Pace};
use super::path_links::PathLinks;
use crate::engine::Cancelled;
use crate::failure::Failure;
use crate::job::{Ban, Cause, Census, Event, Job, Kind, Label, Member, STOP_SIGNAL};
use crate::journal::{Journal, Outcome};
use crate::message::{self, debug, say};
use crate::provider;
use crate::sys::os;
use crate::sys::process::{self, Group, Handle, Process, Role};
use crate::sys::signals::{self, SignalReceiver};
use crate::sys::terminal::Terminal;
use crate::sys::tripwire::Tripwire;

/// Is shown the job's processes at this interval while it runs.
pub type Observer<'a> = &'a mut dyn FnMut(&[Process]);
const OBSERVING_INTERVAL: Duration = Duration::from_millis(200);

pub struct Keeper {
    pub journal: Journal,
    pub(super) link: LinkToFront,
    pub(super) receiver: SignalReceiver,
    pub(super) child: Option<Child>,
    pub(super) ancestors: Vec<Handle>,
    /// Each one that a census has found.
    pub(super) engines: Vec<Process>,
    pub(super) job: Option<Job>,
    /// What the job has ended with.
    pub(super) ban: Ban,
    pub(super) terms: Terms,
    pub(super) clock: Clock,
    pub(super) output: Output,
    front: Pid,
    /// The child takes this over.
    pub(super) terminal: Option<Terminal>,
    pub(super) links: Option<PathLinks>,
    pub(super) script: Option<LinkToScript>,
    backstop: Option<Arc<Tripwire>>,
    /// The processes whose end calls for a new census.
    pub(super) watched: Vec<Handle>,
    /// From when on a reader that has stopped reading no longer holds up the exit.
    pub(super) leave_by: Option<Duration>,
    /// A cancel that came after the job. It goes on record only if it cuts the output short.
    pub(super) late_cancel: Option<Event>,
    /// When a prompt that is still unanswered is to be pointed out.
    pub(super) prompt_due: Option<Duration>,
    /// Those that a census has found an engine downloading. One that is forced leaves its own behind.
    pub(super) archives: BTreeSet<PathBuf>,
}

impl Keeper {
    pub(super) fn new(gear: Gear, receiver: SignalReceiver, link: LinkToFront, front: Pid) -> Self {
        let Gear { journal, terms, clock, output, terminal, ancestors, links, script, backstop } = gear;
        message::start_queueing();
        Self {
            journal,
            link,
            receiver,
            child: None,
            ancestors,
            engines: Vec::new(),
            job: None,
            ban: Ban::Nothing,
            terms,
            clock,
            output,
            front,
            terminal: Some(terminal),
            links,
            script,
            backstop: backstop.map(Arc::new),
            watched: Vec::new(),
            leave_by: None,
            late_cancel: None,
            prompt_due: None,
            archives: BTreeSet::new(),
        }
    }

    /// The real keeper has died, and the front has taken over.
    pub(super) fn is_front(&self) -> bool {
        self.front == getpid()
    }

    /// Everything that happens passes through here.
    pub fn note(&mut self, event: Event) {
        let now = self.clock.now();
        if let Event::Cancelled(cancel) = event {
            if let Some(child) = &mut self.child {
                child.take_keyboard();
                if cancel.cause != Cause::Keyboard {
                    child.leave_unattended();
                }
            }
            self.output.look_closely();
            if cancel.cause == Cause::Keyboard {
                self.output.answer_on_terminal();
            }
            if self.job.is_none() && cancel.cause != Cause::ReaderGone {
                self.leave_by = Some(now);
            }
            // An apply that has finished is not reported as cancelled because its reader was slow.
            if self.job.is_none() && self.journal.record.outcome() != Outcome::NotStarted {
                return self.late_cancel = Some(event);
            }
        }
        if let Some(job) = &mut self.job {
            job.note(now, &event);
        }
        self.journal.note(now, event);
    }

    pub(super) fn cancel(&mut self, cause: Cause) {
        self.note(Event::Cancelled(cause.into()));
    }

    /// Sleeps before the engine has started. Fails if the run is cancelled meanwhile.
    pub fn pause(&mut self, length: Duration) -> Result<(), Cancelled> {
        self.wait(Some(self.clock.now() + length));
        self.journal.record.cause().map_or(Ok(()), |_| Err(Cancelled))
    }

    /// Starts `command`, sees the job to its end, and sweeps up.
    pub fn run(&mut self, command: Command, observer: Option<Observer>) -> Result<(), Failure> {
        self.start(command)?;
        self.see_out(observer);
        Ok(())
    }

    /// Waits, and takes a census when the job asks for one, until the job is over.
    pub(super) fn see_out(&mut self, mut observer: Option<Observer>) {
        let mut observe_at = observer.as_ref().map(|_| self.clock.now() + OBSERVING_INTERVAL);
        while self.job.as_ref().is_some_and(|job| !job.is_over()) {
            let watched_has_ended = self.wait(self.next_look().into_iter().chain(observe_at).min());

            if let (Some(observer), Some(child)) = (&mut observer, &self.child)
                && observe_at.is_some_and(|at| at <= self.clock.now())
            {
                observer(&census::descendants(child.group()));
                observe_at = Some(self.clock.now() + OBSERVING_INTERVAL);
            }
            if watched_has_ended || self.next_look().is_some_and(|at| at <= self.clock.now()) {
                self.look();
            }
        }
        self.sweep();
    }

    fn next_look(&self) -> Option<Duration> {
        self.job.as_ref().and_then(Job::due)
    }

    fn start(&mut self, command: Command) -> Result<(), Failure> {
        let program = PathBuf::from(command.get_program());
        let kind = self.journal.record.run.kind;
        debug!("running {} ({kind:?})", program.display());
        self.output.flush();
        // The child itself tells the front and arms the backstop, so it is guarded however early the keeper is killed.
        let backstop = self.backstop.clone();
        let started = self.link.try_clone().and_then(|link| {
            let announce = move |group: Group| {
                // If the front has gone, the keeper takes that for a cancel. Nothing can be logged from here.
                let _ = link.send(ToFront::Started(group));
                let _ = backstop.as_ref().map(|wire| wire.arm_for_leader(group, SIGINT));
            };
            process::spawn(command, if kind == Kind::Script { Role::Script } else { Role::Engine }, announce)
        });
        let group = started.map_err(|error| {
            self.link.inform(ToFront::Swept);
            Failure::cannot_run(&program, &error)
        })?;
        self.job = Some(Job::new(kind, self.terms.times, group.id(), Vec::new()));
        self.note(self.output.started());
        // Only now, so that the child has inherited the caller's dispositions and not the keeper's handlers.
        self.receiver.subscribe(&[SIGCHLD, SIGINT, SIGTERM, SIGHUP]);
        // A signal that was waiting may have come too early for the child, and a lost cancel is worse than a repeat.
        for (signal, sender) in self.receiver.take() {
            let cause = match signal {
                SIGCHLD => None,
                STOP_SIGNAL => ToKeeper::about(signal, sender).and_then(ToKeeper::cause),
                _ => Some(Cause::Signal(signal)),
            };
            if let Some(cause) = cause {
                self.cancel(cause);
            }
        }
        if self.output.has_terminal() {
            // While the terminal is lent, the front does not hear of a new size.
            self.receiver.subscribe(&[SIGWINCH]);
        }
        let lends = self.terms.lends_terminal;
        self.child = self.terminal.take().map(|terminal| Child::new(group, kind, terminal, lends, self.front));
        if self.child.as_ref().is_some_and(|child| child.terminal.is_listening()) {
            self.receiver.subscribe(&[SIGTSTP, SIGTTIN, SIGTTOU]);
            signals::block(&[SIGTTOU]);
        }
        self.read_children();
        Ok(())
    }

    /// Takes a census, and carries out what the job's state makes of it.
    fn look(&mut self) {
        let Some(group) = self.child.as_ref().map(Child::group) else { return };
        // Whatever is left of the job descends from the keeper's children. With none, the table need not be read.
        let is_empty = os::ADOPTS_ORPHANS && !process::has_children();
        let mut processes = if is_empty { Vec::new() } else { census::descendants(group) };
        // An engine that has just ended must not be counted as forced.
        self.read_children();
        let (Some(job), Some(child)) = (self.job.as_mut().filter(|job| !job.is_over()), &mut self.child) else {
            return;
        };
        if !os::can_see_processes() {
            processes.extend(child.unseen());
        }
        let guests = self.links.as_mut().map(|links| &mut links.guests);
        let listed = guests.as_ref().map(|guests| guests.list()).unwrap_or_default();
        let census = Census { members: census::label(&processes, &listed, child.kind, group), guests: listed };

        let engines = || census.members.iter().filter(|member| matches!(member.label, Label::Engine { .. }));
        self.archives.extend(engines().flat_map(|engine| provider::archives_of(&engine.process)));
        let now = self.clock.now();
        let link = &self.link;
        let backstop = self.backstop.as_deref();
        let may_disconnect = self.terms.may_disconnect;
        Executor { child, guests, link, backstop, journal: &mut self.journal, may_disconnect }.step(job, now, &census);

        child.guard_terminal(job.is_climbing());
        for engine in engines() {
            self.engines.retain(|known| known.pid != engine.pid());
            self.engines.push(engine.process.clone());
        }
        let watched: Vec<&Member> = census.members.iter().filter(|member| job.waits_for(member)).collect();
        self.watched = watched.iter().filter_map(|member| member.process.handle()).collect();
        // One has gone already, or this kernel has no descriptor to wait on.
        if self.watched.iter().filter_map(Handle::fd).count() < watched.len() {
            job.step_soon(now);
        }
        let record = &self.journal.record;
        let by_signal = matches!(record.cause(), Some(Cause::Signal(_)));
        if by_signal && (job.had_runs() || job.is_climbing()) && std::mem::take(&mut self.terms.lacks_budget) {
            say!("{}", super::BUDGET_NOTE);
        }
        if record.cause().is_some() {
            self.output.pace = if record.is_past_grace() { Pace::Unchecked } else { Pace::Ahead };
        }
    }
}
