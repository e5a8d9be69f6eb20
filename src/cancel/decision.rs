//! What a job wants the keeper to do, and why. `TFLEASH_LOG=debug` prints each decision.

use std::fmt;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Cause, Member, Step};
use crate::provider::{Named, Provider};
use crate::sys::process::Process;
use crate::sys::signals::by_name;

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
    /// The job has found a cancel by itself, and has taken it.
    NoteCancel(Cause),
    Note(Notice),
}

/// What a job has done, for its status and its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// A step of a ladder. `run` names the engine, unless it is the one that the job stands for.
    Took { step: Step, run: Option<String>, providers: Vec<Named> },
    /// An engine has had its interrupt, and this is what comes next.
    #[serde(skip)]
    Asked { run: Option<String>, by_host: bool, next: Next },
    /// An engine shows no sign of the interrupt that it was taken to have had, and so is sent one.
    #[serde(skip)]
    MissedInterrupt,
    /// A run inside a script or behind a shim was at work when the cancel came.
    CutShort(String),
    /// A script carried on after the cancel, and started this run.
    StartedAfterCancel(String),
    /// It tried to start this one, and was refused.
    RefusedAfterCancel(String),
    /// A shim that carried on got this signal, or a script that outstayed its deadline.
    EndedCaller(#[serde(with = "by_name")] Signal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Force(Duration),
    /// For `test`: only the call that is stuck is forced.
    Free(Duration),
    Keypress,
    Nothing,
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

    pub fn note(&mut self, notice: Notice) {
        self.add(Action::Note(notice), "");
    }

    pub fn take(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.0)
    }
}

impl Decision {
    /// False for what only keeps a record.
    pub fn concerns_a_process(&self) -> bool {
        !matches!(self.action, Action::Reached(..) | Action::NoteCancel(_) | Action::Note(_))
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
            Action::Reached(..) | Action::NoteCancel(_) | Action::Note(_) => return Ok(()),
        }?;
        write!(out, ", because {}", self.reason)
    }
}
