//! What a job wants the keeper to do, and why. `TFLEASH_LOG=debug` prints each decision.

use std::fmt;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Cause, Event, Member, Step};
use crate::provider::Provider;
use crate::sys::process::Process;

pub struct Decision {
    pub action: Action,
    /// It follows "because".
    pub reason: &'static str,
}

pub enum Action {
    /// Stop it with SIGSTOP, until it is released.
    Hold(Process),
    Release(Pid),
    Signal(Process, Signal),
    /// To the child's process group.
    SignalGroup(Signal),
    /// Keep the pipes that it writes to open after its end, until [`Action::CloseOutputs`].
    KeepOutputsOpen(Process),
    CloseOutputs,
    /// To the guest whose front has this pid.
    Tell(Pid, ToGuest),
    /// Nothing is done, but a reader of the log may wonder why not.
    Spare(Process),
    /// This can fail, so the keeper answers with [`super::Job::attempted`], before it does anything else.
    Attempt {
        engine: Pid,
        attempt: Attempt,
        providers: Vec<Provider>,
    },
    /// Tell the front that this run has had a step, so that it does not have it twice if the keeper dies.
    Reached(Pid, Step),
    /// For the journal, and so for the messages.
    Note(Event),
}

/// What the keeper of a script says to a run inside it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToGuest {
    Start,
    Refuse,
    Cancel(Cause),
    /// It has ended, and may now exit.
    Dismiss,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attempt {
    Disconnect,
    Kill,
}

/// The decisions of one step, in order.
#[derive(Default)]
pub struct Decisions(Vec<Decision>);

impl Decisions {
    pub fn add(&mut self, action: Action, reason: &'static str) {
        self.0.push(Decision { action, reason });
    }

    pub fn signal(&mut self, member: &Member, signal: Signal, reason: &'static str) {
        self.add(Action::Signal(member.process.clone(), signal), reason);
    }

    pub fn spare(&mut self, member: &Member, reason: &'static str) {
        self.add(Action::Spare(member.process.clone()), reason);
    }

    pub fn reached(&mut self, run: Pid, step: Step) {
        self.add(Action::Reached(run, step), "");
    }

    pub fn note(&mut self, event: Event) {
        self.add(Action::Note(event), "");
    }

    pub fn take(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.0)
    }
}

impl Decision {
    /// False for what only keeps a record.
    pub fn concerns_a_process(&self) -> bool {
        !matches!(self.action, Action::Reached(..) | Action::Note(_))
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.action {
            Action::Hold(process) => write!(out, "holding {process}"),
            Action::Release(pid) => write!(out, "releasing pid {pid}"),
            Action::Signal(process, signal) => write!(out, "{signal} to {process}"),
            Action::SignalGroup(signal) => write!(out, "{signal} to the child's process group"),
            Action::KeepOutputsOpen(process) => write!(out, "keeping the output of {process} open"),
            Action::CloseOutputs => write!(out, "letting the output of the runs end"),
            Action::Tell(pid, message) => write!(out, "{message:?} to the run of pid {pid}"),
            Action::Spare(process) => write!(out, "no signal to {process}"),
            Action::Attempt { engine, attempt, .. } => write!(out, "{attempt:?} for the providers of pid {engine}"),
            Action::Reached(..) | Action::Note(_) => return Ok(()),
        }?;
        write!(out, ", because {}", self.reason)
    }
}
