//! How a job was cancelled, and what it took to stop it.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::cancel::{Cancel, Cause, Reach, Step};

#[derive(Clone, Copy)]
pub struct FirstCancel {
    pub at: Duration,
    pub cause: Cause,
}

#[derive(Clone, Copy)]
pub struct StepTaken {
    pub step: Step,
    pub at: Duration,
}

#[derive(Default)]
pub struct Stopping {
    pub first_cancel: Option<FirstCancel>,
    pub last_cancel_at: Option<Duration>,
    /// The first deadline that passed, whether or not that was the first cancel.
    pub deadline: Option<Cause>,
    /// The keeper died while the job ran, and the front stopped it.
    pub lost_keeper: bool,
    /// When someone else last sent the engine an interrupt.
    pub signalled_at: Option<Duration>,
    /// The providers got SIGTERM along with the engine, and die of that in the middle of their calls.
    pub host_hit_providers: bool,
    /// The ladder of the engine that the job stands for, each step once.
    pub steps: Vec<StepTaken>,
    /// The runs inside a script that a cancel found at work.
    pub cut_short: Vec<String>,
    /// Those of them that had to be forced.
    pub forced: Vec<String>,
    /// The runs that a script started after the cancel, and that were left to run.
    pub started_after: Vec<String>,
    /// Those that were refused.
    pub refused: Vec<String>,
    /// What a shim that carried on was sent, or a script that outstayed its deadline.
    pub substitute_signal: Option<Signal>,
}

impl Stopping {
    pub(super) fn note_cancel(&mut self, now: Duration, Cancel { cause, reach }: Cancel) {
        self.first_cancel.get_or_insert(FirstCancel { at: now, cause });
        self.last_cancel_at = Some(now);
        self.lost_keeper |= cause == Cause::KeeperDied;
        if cause.is_deadline() {
            self.deadline.get_or_insert(cause);
        }
        // The engine and its providers are started with SIGHUP ignored, so a hang-up does not reach them.
        if reach != Reach::Nobody && cause.signal() != Signal::SIGHUP {
            self.signalled_at = Some(now);
            self.host_hit_providers |= cause == Cause::Signal(Signal::SIGTERM);
        }
    }

    pub(super) fn note_step(&mut self, now: Duration, step: Step) {
        if self.time_of(step).is_none() {
            self.steps.push(StepTaken { step, at: now });
        }
    }

    pub(super) fn time_of(&self, step: Step) -> Option<Duration> {
        self.steps.iter().find(|taken| taken.step == step).map(|taken| taken.at)
    }

    pub fn last_force(&self) -> Option<Step> {
        self.steps.iter().rev().map(|taken| taken.step).find(|step| step.is_force())
    }

    /// Whether an engine that ended at `end` may have given up on its operation.
    ///
    /// After a second interrupt, from tfleash or from the host, the engine gives its operation 5 s to end, and then
    /// exits regardless. So only an exit that comes sooner shows that it got as far as unlocking.
    pub(super) fn engine_may_have_given_up(&self, end: Duration) -> bool {
        const SURELY_IN_TIME: Duration = Duration::from_secs(4);
        let first = self.time_of(Step::Interrupt);
        let second_by_host = self.signalled_at.filter(|&at| first.is_some_and(|first| first < at));
        let second_by_tfleash = self.time_of(Step::SecondInterrupt);
        [second_by_host, second_by_tfleash].into_iter().flatten().any(|second| end >= second + SURELY_IN_TIME)
    }
}
