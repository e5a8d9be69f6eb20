//! A census: one snapshot of the keeper's descendants, whatever their group or session, each labelled once.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Ban, Change, Class};
use crate::provider::Provider;
use crate::sys::process::Process;

#[derive(Default)]
pub struct Census {
    /// Each comes after its parent.
    pub members: Vec<Member>,
    /// These show even where processes cannot be listed.
    pub guests: Vec<Guest>,
}

/// A tfleash inside a script that has connected to the keeper.
#[derive(Clone, Debug)]
pub struct Guest {
    /// Of its front.
    pub pid: Pid,
    pub command: RunCommand,
    pub stage: GuestStage,
    /// What it has ended with, if it is a script's tfleash itself.
    pub ban: Ban,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GuestStage {
    /// It has asked whether it may start its engine.
    Waiting,
    Working,
    /// Its engine has gone and it has reported. It stays alive until it is dismissed.
    Ended,
}

/// What a run was asked to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunCommand {
    /// Such as `apply in /srv/network`.
    pub name: String,
    pub class: Class,
    pub change: Option<Change>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub process: Process,
    pub label: Label,
    /// The engine or inner run that it descends from.
    pub below: Option<Pid>,
    /// It reads a run's output, at first hand or further down a pipeline. Held or killed, it would block the
    /// engine or take it along.
    pub reads_output: bool,
    pub is_shell: bool,
    /// Its standard input is a pipe in which something waits.
    pub has_unread_input: bool,
}

#[derive(Clone, Debug)]
pub enum Label {
    Engine {
        command: RunCommand,
        /// A SIGINT or SIGTERM is waiting for it, which shows while it is held.
        is_signalled: bool,
        /// It is too young to be listening, so a signal that had reached it would have killed it.
        is_new: bool,
        /// It is known by its file, and not only by having a provider.
        is_real: bool,
    },
    Provider(Provider),
    /// A tfleash with a ladder of its own.
    Inner(RunCommand),
    /// Stands above an engine or an inner run.
    Caller,
    Other,
}

impl Member {
    pub fn pid(&self) -> Pid {
        self.process.pid
    }

    /// For an engine or an inner run.
    pub fn command(&self) -> Option<&RunCommand> {
        match &self.label {
            Label::Engine { command, .. } | Label::Inner(command) => Some(command),
            _ => None,
        }
    }

    pub fn is_run(&self) -> bool {
        self.command().is_some()
    }

    pub fn is_caller(&self) -> bool {
        matches!(self.label, Label::Caller)
    }

    /// Neither a run nor below one.
    pub fn is_outside_runs(&self) -> bool {
        self.below.is_none() && matches!(self.label, Label::Caller | Label::Other)
    }
}

impl Census {
    pub fn get(&self, pid: Pid) -> Option<&Member> {
        self.members.iter().find(|member| member.pid() == pid)
    }

    pub fn guest(&self, pid: Pid) -> Option<&Guest> {
        self.guests.iter().find(|guest| guest.pid == pid)
    }

    /// From its parent up.
    pub fn ancestors(&self, member: &Member) -> impl Iterator<Item = &Member> {
        std::iter::successors(self.get(member.process.parent), |child| self.get(child.process.parent))
    }

    /// The engines and inner runs.
    pub fn runs(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_run())
    }

    /// Those of `engine`, and those that belong to no engine.
    pub fn providers(&self, engine: Pid) -> impl Iterator<Item = &Provider> {
        self.members.iter().filter_map(move |member| match &member.label {
            Label::Provider(provider) if member.below.is_none_or(|run| run == engine) => Some(provider),
            _ => None,
        })
    }
}
