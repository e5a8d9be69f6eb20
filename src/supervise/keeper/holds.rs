//! Holding processes with SIGSTOP, in such a way that they go on even if tfleash is killed.

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::send;
use crate::message::debug;
use crate::sys::process::{Group, Process};
use crate::sys::tripwire::Tripwire;

#[derive(Default)]
pub struct Stopper {
    held: Vec<Process>,
    /// One for each group that has a held member.
    wires: Vec<(Pid, Tripwire)>,
}

impl Stopper {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Does nothing where its release could not be made sure of.
    pub fn hold(&mut self, process: &Process) {
        if self.wires.iter().all(|(group, _)| *group != process.group) {
            let Some(group) = Group::new(process.group) else { return };
            match Tripwire::new().and_then(|wire| wire.arm(group, Signal::SIGCONT).map(|()| wire)) {
                Ok(wire) => self.wires.push((process.group, wire)),
                Err(error) => return debug!("not holding {process}: {error}"),
            }
        }
        send::signal(process, Signal::SIGSTOP);
        self.held.push(process.clone());
    }

    /// For after a SIGCONT to a whole group.
    pub fn renew(&self) {
        self.held.iter().for_each(|process| send::signal(process, Signal::SIGSTOP));
    }

    pub fn release(&mut self, pid: Pid) {
        self.held
            .extract_if(.., |process| process.pid == pid)
            .for_each(|process| send::signal(&process, Signal::SIGCONT));
        for (_, wire) in self.wires.extract_if(.., |(group, _)| self.held.iter().all(|held| held.group != *group)) {
            wire.disarm();
        }
    }
}
