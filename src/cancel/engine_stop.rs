//! One engine on its way up its ladder: one interrupt, and then more force for as long as it does not end.

use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::decision::Decisions;
use super::{Action, Attempt, Cause, Census, Class, Label, Ladder, Member, Next, Notice, Step};
use crate::provider::{Named, Provider};

/// Where a ladder's signals go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    /// To the engine alone: a `tee` beside it would die of them, and the engine then of SIGPIPE.
    Engine,
    /// To the child's group, which holds only the engine and what it has started.
    Group,
    /// To the child's group, in which no engine was found. This signal stands for the interrupt.
    Shim(Signal),
}

/// Who gives an engine its first interrupt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupter {
    Tfleash,
    /// The host or the terminal has done so. One more would be its second.
    Host,
}

pub struct EngineStop {
    pub pid: Pid,
    pub aim: Aim,
    pub ladder: Ladder,
    /// Its name in messages, unless it is the engine that the job stands for.
    pub name: Option<String>,
    pub interrupter: Interrupter,
    /// For `test`: the providers that may be stuck. Any others are the teardown's.
    pub only_providers: Option<Vec<Pid>>,
}

impl EngineStop {
    /// Takes the steps that are due, up to the first that has to be attempted.
    pub fn climb(&mut self, now: Duration, census: &Census, decisions: &mut Decisions) {
        while let Some(step) = self.ladder.due_step(now) {
            match step {
                Step::Interrupt => self.interrupt(now, census, decisions),
                Step::Disconnect => return self.attempt(Attempt::Disconnect, census, decisions),
                Step::KillProviders | Step::KillGroup => return self.attempt(Attempt::Kill, census, decisions),
                // With no stuck call to free, `test` is at its teardown already, and there is nothing to say.
                Step::Save
                    if self.ladder.class == Class::Test && self.ladder.latest_step() != Some(Step::KillProviders) =>
                {
                    self.ladder.skip(now);
                }
                Step::Save => {
                    self.signal(Signal::SIGCONT, "it cannot save its state while it is stopped", census, decisions);
                    self.took(step, now, Vec::new(), decisions);
                }
                Step::SecondInterrupt => {
                    self.signal(self.interrupt_signal(census), "no gentler step has ended it", census, decisions);
                    self.took(step, now, Vec::new(), decisions);
                }
            }
        }
    }

    /// A step for the providers counts only if it has worked on one.
    pub fn attempted(&mut self, now: Duration, census: &Census, providers: Vec<Named>, decisions: &mut Decisions) {
        match self.ladder.due_step(now) {
            Some(Step::KillGroup) => {
                self.kill_with_its_work(census, decisions);
                self.took(Step::KillGroup, now, providers, decisions);
            }
            Some(_) if providers.is_empty() => self.ladder.skip(now),
            Some(step) => self.took(step, now, providers, decisions),
            None => {}
        }
        self.climb(now, census, decisions);
    }

    /// For an engine that was wrongly taken to have had the host's signal.
    pub fn make_up_for_lost_signal(&self, census: &Census, decisions: &mut Decisions) {
        let has_none_waiting = |engine: &Member| matches!(engine.label, Label::Engine { is_signalled: false, .. });
        let is_in_its_grace = self.ladder.latest_step() == Some(Step::Interrupt);
        if self.interrupter == Interrupter::Host
            && is_in_its_grace
            && census.get(self.pid).is_some_and(has_none_waiting)
        {
            self.signal(self.interrupt_signal(census), "its output shows that it has had no signal", census, decisions);
            decisions.note(Notice::MissedInterrupt);
        }
    }

    fn interrupt(&mut self, now: Duration, census: &Census, decisions: &mut Decisions) {
        // The front is told first. Should the keeper die in between, no interrupt is better than two.
        decisions.reached(self.pid, Step::Interrupt);
        match self.interrupter {
            Interrupter::Tfleash => {
                self.signal(self.interrupt_signal(census), "the job is cancelled", census, decisions)
            }
            Interrupter::Host => {
                self.signal(Signal::SIGCONT, "it has had its interrupt, and must not have a second", census, decisions)
            }
        }
        self.ladder.take(now);
        decisions.note(Notice::Took { step: Step::Interrupt, run: self.name.clone(), providers: Vec::new() });

        let next = match self.ladder.due() {
            Some(due) if due <= now => return,
            Some(due) if self.ladder.class == Class::Test => Next::Free(due - now),
            Some(due) => Next::Force(due - now),
            None if self.ladder.cause() == Some(Cause::Keyboard) => Next::Keypress,
            None => Next::Nothing,
        };
        decisions.note(Notice::Asked { run: self.name.clone(), by_host: self.interrupter == Interrupter::Host, next });
    }

    fn attempt(&self, attempt: Attempt, census: &Census, decisions: &mut Decisions) {
        let may_be_stuck =
            |provider: &&Provider| self.only_providers.as_ref().is_none_or(|only| only.contains(&provider.process.pid));
        let providers = census.providers(self.pid).filter(may_be_stuck).cloned().collect();
        decisions.add(Action::Attempt { engine: self.pid, attempt, providers }, "the engine has not ended in time");
    }

    fn took(&mut self, step: Step, now: Duration, providers: Vec<Named>, decisions: &mut Decisions) {
        self.ladder.take(now);
        decisions.reached(self.pid, step);
        decisions.note(Notice::Took { step, run: self.name.clone(), providers });
    }

    fn interrupt_signal(&self, census: &Census) -> Signal {
        // A script's `&` starts an engine with SIGINT ignored, which lasts until the engine listens.
        let is_deaf = census.get(self.pid).is_some_and(|engine| {
            matches!(engine.label, Label::Engine { is_real: true, .. }) && engine.process.ignores.has(Signal::SIGINT)
        });
        match self.aim {
            Aim::Shim(signal) => signal,
            _ if is_deaf => Signal::SIGTERM,
            _ => Signal::SIGINT,
        }
    }

    fn signal(&self, signal: Signal, reason: &'static str, census: &Census, decisions: &mut Decisions) {
        match census.get(self.pid).filter(|_| self.aim == Aim::Engine) {
            Some(engine) => decisions.signal(engine, signal, reason),
            None => decisions.add(Action::SignalGroup(signal), reason),
        }
        if signal != Signal::SIGCONT {
            self.signal(Signal::SIGCONT, "a stopped process acts on no signal", census, decisions);
        }
    }

    /// Kills the engine, and what it has started in its group. In a script that group is the script's too.
    fn kill_with_its_work(&self, census: &Census, decisions: &mut Decisions) {
        const REASON: &str = "nothing else has ended the engine";
        let Some(engine) = census.get(self.pid).filter(|_| self.aim == Aim::Engine) else {
            return decisions.add(Action::SignalGroup(Signal::SIGKILL), REASON);
        };
        decisions.signal(engine, Signal::SIGKILL, REASON);
        for member in &census.members {
            if member.below == Some(self.pid) && !member.reads_output && member.process.group == engine.process.group {
                decisions.signal(member, Signal::SIGKILL, REASON);
            }
        }
    }
}
