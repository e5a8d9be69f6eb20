//! Carrying out what a job decides.

use std::collections::VecDeque;
use std::time::Duration;

use super::child::Child;
use super::guests::Guests;
use super::link::LinkToFront;
use super::messages::ToFront;
use super::{disconnect, send};
use crate::job::{Action, Attempt, Census, Job};
use crate::journal::Journal;
use crate::message::debug;
use crate::provider::{Named, Provider};
use crate::sys::os;
use crate::sys::tripwire::Tripwire;

/// The parts of the keeper that a job's decisions work on.
pub struct Executor<'a> {
    pub child: &'a mut Child,
    pub guests: Option<&'a mut Guests>,
    pub link: &'a LinkToFront,
    pub backstop: Option<&'a Tripwire>,
    pub journal: &'a mut Journal,
    pub may_disconnect: bool,
}

impl Executor<'_> {
    pub fn step(&mut self, job: &mut Job, now: Duration, census: &Census) {
        let mut decisions = VecDeque::from(job.step(now, census));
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
                Action::Tell(pid, message) => self.guests.iter_mut().for_each(|guests| guests.tell(pid, message)),
                Action::Spare(_) => {}
                Action::Attempt { engine, attempt, providers } => {
                    let next = job.attempted(now, census, engine, self.attempt(attempt, &providers));
                    decisions = next.into_iter().chain(decisions).collect();
                }
                Action::Reached(run, step) => {
                    self.link.inform(ToFront::Reached(run.as_raw(), step));
                    // Its SIGINT would now be the engine's second.
                    if let Some(backstop) = self.backstop {
                        backstop.disarm();
                    }
                }
                Action::Note(event) => self.journal.note(now, event),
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
}
