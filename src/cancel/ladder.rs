//! The ladder: a pure state machine that turns cancels and elapsed time into steps.
//!
//! It never reads a clock. Every time is a `Duration` since the start of the run.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Cause;
use super::times::{PROBE, Times, Wait};
use super::urgency::Urgency;

/// When the hosts that need evidence give it.
const RUNNERS_SECOND_SIGNAL: Duration = Duration::from_millis(7500);
/// What even a keypress leaves the engine for saving.
const SHORTEST_SAVE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// May write state.
    Writes,
    /// `test`, whose teardown begins once the interrupt has ended the call in progress.
    Test,
    /// Hears an interrupt, and writes no state.
    Reads,
    /// Swallows interrupts, and holds no lock.
    Deaf,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Interrupt,
    Disconnect,
    KillProviders,
    /// Only a wait, in which the engine saves its state and unlocks.
    Save,
    SecondInterrupt,
    KillGroup,
}

impl Step {
    pub fn is_force(self) -> bool {
        !matches!(self, Self::Interrupt | Self::Save)
    }
}

impl Class {
    /// Each step, and the wait that follows it.
    pub(super) fn table(self) -> &'static [(Step, Wait)] {
        match self {
            // An engine whose providers have died saves and unlocks, as after any error. A second interrupt
            // can empty a local state file or abandon an upload. So the providers go first.
            Self::Writes | Self::Test => &[
                (Step::Interrupt, Wait::Grace),
                (Step::Disconnect, Wait::Disconnect),
                (Step::KillProviders, Wait::None),
                (Step::Save, Wait::Save),
                (Step::SecondInterrupt, Wait::KillAfter),
                (Step::KillGroup, Wait::None),
            ],
            Self::Reads => &[
                (Step::Interrupt, Wait::Grace),
                (Step::SecondInterrupt, Wait::Brief),
                (Step::KillProviders, Wait::KillAfter),
                (Step::KillGroup, Wait::None),
            ],
            Self::Deaf => &[(Step::Interrupt, Wait::KillAfter), (Step::KillGroup, Wait::None)],
        }
    }
}

#[derive(Clone)]
pub struct Ladder {
    pub class: Class,
    times: Times,
    /// `None` until the first cancel.
    urgency: Option<Urgency>,
    /// The index of the next step in the class's table.
    next: usize,
    waiting: Option<Waiting>,
}

/// The wait that the latest step began.
#[derive(Clone, Copy)]
struct Waiting {
    after: Step,
    since: Duration,
    wait: Wait,
}

impl Ladder {
    pub fn new(class: Class, times: Times) -> Self {
        Self { class, times: times.for_class(class), urgency: None, next: 0, waiting: None }
    }

    pub fn cancel(&mut self, now: Duration, cause: Cause) {
        self.urgency.get_or_insert(Urgency::new(now, cause)).note(now, cause, &self.times);
    }

    /// Of the first cancel.
    pub fn cause(&self) -> Option<Cause> {
        self.urgency.as_ref().map(|urgency| urgency.first_cause)
    }

    pub fn latest_step(&self) -> Option<Step> {
        self.waiting.map(|waiting| waiting.after)
    }

    /// Before the grace is over: when it will be, if it is on a clock.
    pub fn end_of_grace(&self) -> Option<Duration> {
        let mut ladder = self.clone();
        if ladder.next == 0 {
            ladder.advance(ladder.due()?, |_| true);
        }
        ladder.due()
    }

    /// Goes on from a step that was taken at `at`.
    pub fn resume(&mut self, step: Step, at: Duration) {
        if let Some(index) = self.class.table().iter().position(|&(other, _)| other == step) {
            self.next = index + 1;
            self.waiting = Some(Waiting { after: step, since: at, wait: self.class.table()[index].1 });
        }
    }

    /// When the next step falls due, if it will without a further cancel.
    pub fn due(&self) -> Option<Duration> {
        let urgency = self.urgency.as_ref()?;
        let next = *self.class.table().get(self.next)?;
        let Some(waiting) = self.waiting else { return Some(urgency.first_at) };
        if waiting.wait == Wait::None {
            return Some(waiting.since);
        }
        let by_keypress = urgency.unanswered_keypress.map(|at| match waiting.wait {
            Wait::Save => at.max(waiting.since + SHORTEST_SAVE),
            _ => at,
        });
        self.due_by_clock(next, waiting, urgency).into_iter().chain(by_keypress).min()
    }

    fn due_by_clock(&self, next: (Step, Wait), waiting: Waiting, urgency: &Urgency) -> Option<Duration> {
        let unhurried = waiting.since.max(urgency.clock_since?) + self.times.length(waiting.wait);
        let is_saving = self.class.table()[..self.next].iter().any(|&(step, _)| step == Step::Save);
        match (is_saving, self.class) {
            // Its teardown has begun, and to end that would strand the resources that it made.
            (true, Class::Test) => None,
            // The host may kill it soon, but to cut a save short is worse than anything that the host can do.
            (true, _) => Some(unhurried),
            (false, _) => {
                Some(urgency.budgets().map(|budget| budget.latest(next, &self.times)).fold(unhurried, Duration::min))
            }
        }
    }

    /// It stays due until [`Self::take`] or [`Self::skip`].
    pub fn due_step(&self, now: Duration) -> Option<Step> {
        self.due().filter(|&due| due <= now).map(|_| self.class.table()[self.next].0)
    }

    pub fn take(&mut self, now: Duration) {
        let (step, wait) = self.class.table()[self.next];
        self.next += 1;
        self.waiting = Some(Waiting { after: step, since: now, wait });
        if let Some(urgency) = &mut self.urgency {
            urgency.unanswered_keypress = None;
        }
    }

    /// For a step that does not apply. The wait after it is skipped too.
    pub fn skip(&mut self, now: Duration) {
        let (step, wait) = self.class.table()[self.next];
        self.next += 1;
        // A plan gets its time to unlock even if it has no provider to kill.
        if wait == Wait::KillAfter {
            self.waiting = Some(Waiting { after: step, since: now, wait });
        }
    }

    /// Takes each step that is due and `applies`, and skips the others.
    fn advance(&mut self, now: Duration, mut applies: impl FnMut(Step) -> bool) {
        while let Some(step) = self.due_step(now) {
            if applies(step) { self.take(now) } else { self.skip(now) }
        }
    }

    /// The steps and their times after `cause`, for an engine that never stops.
    pub fn rehearse(mut self, cause: Cause, applies: impl Fn(Step) -> bool) -> Vec<(Step, Duration)> {
        let mut steps = Vec::new();
        self.cancel(Duration::ZERO, cause);
        if self.times.needs_evidence {
            self.cancel(RUNNERS_SECOND_SIGNAL, cause);
        }
        while let Some(now) = self.due().map(|due| due.max(PROBE)) {
            self.advance(now, |step| {
                steps.extend(applies(step).then_some((step, now)));
                applies(step)
            });
        }
        steps
    }
}
