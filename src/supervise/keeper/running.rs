//! A job while it runs: the rules of a cancel, the census that they are shown, and the carrying out of what they decide.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};

use super::child::Child;
use super::{census, disconnect, send};
use crate::cancel::{Action, Attempt, Census, Job, Kind, Label, Member};
use crate::message::debug;
use crate::provider::{self, Named, Provider};
use crate::supervise::event::{Event, EventLog, Listener};
use crate::supervise::link::LinkToFront;
use crate::supervise::messages::ToFront;
use crate::supervise::script::guests::Guests;
use crate::sys::os;
use crate::sys::process::{self, ChildChange, Exit, Handle, Process};
use crate::sys::tripwire::Tripwire;

pub struct RunningJob {
    pub rules: Job,
    pub child: Child,
    /// Each one that a census has found.
    pub engines: Vec<Process>,
    /// Those that a census has found an engine downloading. One that is forced leaves its own behind.
    pub archives: BTreeSet<PathBuf>,
    /// The processes whose end calls for a new census.
    pub watched: Vec<Handle>,
    backstop: Option<Arc<Tripwire>>,
    may_disconnect: bool,
}

/// Those whom a step tells what it has done.
pub struct Audience<'a, L> {
    pub guests: Option<&'a mut Guests>,
    pub front: &'a LinkToFront,
    pub events: &'a mut EventLog<L>,
}

impl RunningJob {
    pub fn new(rules: Job, child: Child, backstop: Option<Arc<Tripwire>>, may_disconnect: bool) -> Self {
        Self {
            rules,
            child,
            engines: Vec::new(),
            archives: BTreeSet::new(),
            watched: Vec::new(),
            backstop,
            may_disconnect,
        }
    }

    pub fn processes(&self) -> Vec<Process> {
        // Whatever is left of the job descends from the keeper's children. With none, the table need not be read.
        let is_empty = os::ADOPTS_ORPHANS && !process::has_children();
        if is_empty { Vec::new() } else { census::descendants(self.child.group()) }
    }

    /// Labels `processes`, and carries out what the rules make of that.
    pub fn step(&mut self, now: Duration, mut processes: Vec<Process>, audience: Audience<impl Listener>) {
        if !os::can_see_processes() {
            processes.extend(self.child.unseen());
        }
        let guests = audience.guests.as_ref().map(|guests| guests.list()).unwrap_or_default();
        let census =
            Census { members: census::label(&processes, &guests, self.child.kind, self.child.group()), guests };
        for engine in census.members.iter().filter(|member| matches!(member.label, Label::Engine { .. })) {
            self.archives.extend(provider::archives_of(&engine.process));
            self.engines.retain(|known| known.pid != engine.pid());
            self.engines.push(engine.process.clone());
        }
        self.carry_out(now, &census, audience);
        self.child.guard_terminal(self.rules.is_climbing());

        let watched: Vec<&Member> = census.members.iter().filter(|member| self.rules.waits_for(member)).collect();
        self.watched = watched.iter().filter_map(|member| member.process.handle()).collect();
        // One has gone already, or this kernel has no descriptor to wait on.
        if self.watched.iter().filter_map(Handle::fd).count() < watched.len() {
            self.rules.step_soon(now);
        }
    }

    fn carry_out(&mut self, now: Duration, census: &Census, mut audience: Audience<impl Listener>) {
        let mut decisions = VecDeque::from(self.rules.step(now, census));
        while let Some(decision) = decisions.pop_front() {
            if decision.concerns_a_process() {
                debug!("{decision}");
            }
            match decision.action {
                Action::Hold(process) => self.child.holds.hold(&process),
                Action::Release(pid) => self.child.holds.release(pid),
                Action::Signal(process, signal) => send::signal(&process, signal),
                Action::SignalGroup(signal) => self.child.signal_group(signal),
                Action::KeepOutputsOpen(process) => self.child.open_outputs.extend(os::reopen_outputs(process.pid)),
                Action::CloseOutputs => self.child.open_outputs.clear(),
                Action::Tell(pid, message) => audience.guests.iter_mut().for_each(|guests| guests.tell(pid, message)),
                Action::Spare(_) => {}
                Action::Attempt { engine, attempt, providers } => {
                    let providers = self.attempt(attempt, &providers);
                    let next = self.rules.attempted(now, census, engine, providers);
                    decisions = next.into_iter().chain(decisions).collect();
                }
                Action::Reached(run, step) => {
                    audience.front.inform(ToFront::Reached(run.as_raw(), step));
                    // Its SIGINT would now be the engine's second.
                    if let Some(backstop) = &self.backstop {
                        backstop.disarm();
                    }
                }
                Action::NoteCancel(cause) => audience.events.note(now, &Event::Cancelled(cause.into())),
                Action::Note(notice) => audience.events.note(now, &Event::Stopping(notice)),
            }
        }
    }

    /// Returns the providers on which it has worked.
    fn attempt(&self, attempt: Attempt, providers: &[Provider]) -> Vec<Named> {
        match attempt {
            Attempt::Disconnect if self.may_disconnect => disconnect::cut_off(providers),
            Attempt::Disconnect => Vec::new(),
            Attempt::Kill => {
                providers.iter().filter(|provider| provider.kill().is_some()).map(Provider::named).collect()
            }
        }
    }

    /// Deals with the changes of the keeper's children, up to the next end that matters.
    pub fn next_end(&mut self, front: &LinkToFront) -> Option<Event> {
        let child = &mut self.child;
        loop {
            let (pid, change) = process::next_change()?;
            let is_child = pid == child.group().id() && child.is_alive();
            match change {
                ChildChange::Ended(exit) if is_child => {
                    // With no process table, this is the last moment at which its group can be found.
                    if !os::can_see_processes() && matches!((child.kind, exit), (Kind::Direct(_), Exit::Signal(_))) {
                        child.signal_group(SIGKILL);
                    }
                    front.inform(ToFront::ChildEnded(exit));
                    child.reap(exit);
                    return Some(Event::ChildEnded(exit));
                }
                ChildChange::Ended(exit) => {
                    process::reap(pid);
                    if matches!(child.kind, Kind::Shim(_)) && self.engines.iter().any(|engine| engine.pid == pid) {
                        return Some(Event::EngineEnded(exit));
                    }
                }
                // SIGSTOP is a hold, a debugger or a freezer. The front stays awake to hear a cancel.
                ChildChange::Stopped(signal) if is_child && signal != SIGSTOP => child.on_stop(signal, front),
                ChildChange::Continued if is_child => child.on_continue(),
                ChildChange::Stopped(_) | ChildChange::Continued => {}
            }
        }
    }
}
