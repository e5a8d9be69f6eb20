//! How much time is left, as far as the cancels of a run tell. The first cancel says to stop; later ones say how soon
//! someone else will kill the run.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGHUP, SIGINT};

use super::Cause;
use super::times::{Budget, ONE_CANCEL, Times};

/// The budget once time is nearly up.
const LAST_CALL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Urgency {
    pub first_at: Duration,
    pub first_cause: Cause,
    /// Since when steps fall due by themselves. A person at a keyboard sets the pace, so Ctrl-C starts no clock.
    pub clock_since: Option<Duration>,
    pub unanswered_keypress: Option<Duration>,
    first_signal_at: Option<Duration>,
    /// Until the host's SIGKILL, by what is known of the host.
    host_budget: Option<Budget>,
    /// A guess, after a sign that time is nearly up.
    last_call: Option<Budget>,
}

/// What one cancel says about the time that is left.
#[derive(Clone, Copy, PartialEq)]
enum Warning {
    /// The first Ctrl-C, or something that it caused.
    FirstKeypress,
    /// A person wants the next step now.
    FurtherKeypress,
    Nothing,
    /// The host's own cancel, with which its budget begins.
    HostHasCancelled,
    /// The step's shell has died or the host has signalled again, so the step ends within seconds.
    StepIsEnding,
    /// Someone has lost patience, and may use SIGKILL next.
    TimeIsNearlyUp,
    /// That was the host's cancel and its SIGKILL at once, and the rest of the job may be next.
    FrontWasKilled,
    /// A later step has asked, and waits for as long as the overtime.
    StopWasRequested,
}

impl Urgency {
    pub fn new(first_at: Duration, first_cause: Cause) -> Self {
        Self {
            first_at,
            first_cause,
            clock_since: None,
            unanswered_keypress: None,
            first_signal_at: None,
            host_budget: None,
            last_call: None,
        }
    }

    pub fn budgets(&self) -> impl Iterator<Item = Budget> {
        [self.host_budget, self.last_call].into_iter().flatten()
    }

    /// For every cancel, the first one too. A budget that has begun is never made longer.
    pub fn note(&mut self, now: Duration, cause: Cause, times: &Times) {
        let warning = self.warning_in(now, cause, times);
        let is_by_keyboard = matches!(warning, Warning::FirstKeypress | Warning::FurtherKeypress);
        if times.grace.is_some() && (times.grace_is_set || !is_by_keyboard) {
            self.clock_since.get_or_insert(now);
        }
        if matches!(cause, Cause::Signal(_)) && !is_by_keyboard {
            self.first_signal_at.get_or_insert(now);
        }
        let begin = |budget: &mut Option<Budget>, length: Option<Duration>| {
            *budget = budget.or(length.map(|length| Budget { from: now, length }));
        };
        let whole_budget =
            times.budget.filter(|_| !times.needs_evidence).map(|budget| budget + times.overtime.unwrap_or_default());
        let last_call = Some(LAST_CALL).max(times.overtime);
        match warning {
            Warning::FirstKeypress | Warning::Nothing => {}
            Warning::FurtherKeypress => _ = self.unanswered_keypress.get_or_insert(now),
            Warning::HostHasCancelled => begin(&mut self.host_budget, whole_budget),
            Warning::StepIsEnding => begin(&mut self.host_budget, times.budget_after_parent.max(times.overtime)),
            Warning::TimeIsNearlyUp => begin(&mut self.last_call, last_call),
            Warning::FrontWasKilled => {
                begin(&mut self.host_budget, whole_budget);
                begin(&mut self.last_call, last_call);
            }
            Warning::StopWasRequested => begin(&mut self.last_call, times.overtime),
        }
    }

    fn warning_in(&self, now: Duration, cause: Cause, times: &Times) -> Warning {
        let is_a_new_cancel = now >= self.first_at + ONE_CANCEL;
        match cause {
            Cause::Keyboard if is_a_new_cancel => Warning::FurtherKeypress,
            Cause::Keyboard => Warning::FirstKeypress,
            _ if self.is_caused_by_ctrl_c(cause, is_a_new_cancel) => Warning::FirstKeypress,
            Cause::Signal(signal) => self.warning_in_signal(now, signal == SIGHUP, times),
            Cause::ParentDied | Cause::ShimDied => Warning::StepIsEnding,
            Cause::FrontDied => Warning::FrontWasKilled,
            Cause::Stop => Warning::StopWasRequested,
            Cause::Deadline | Cause::JobDeadline | Cause::ReaderGone | Cause::KeeperDied => Warning::Nothing,
        }
    }

    /// Ctrl-C reaches the whole foreground group. A wrapper then passes it on as SIGINT or dies of it, and so does a
    /// `tee`, which is noticed only at the next write.
    fn is_caused_by_ctrl_c(&self, cause: Cause, is_a_new_cancel: bool) -> bool {
        let is_an_echo =
            matches!(cause, Cause::Signal(SIGINT) | Cause::ParentDied | Cause::ShimDied) && !is_a_new_cancel;
        self.first_cause == Cause::Keyboard && (is_an_echo || cause == Cause::ReaderGone)
    }

    fn warning_in_signal(&self, now: Duration, is_hangup: bool, times: &Times) -> Warning {
        // A terminal that closes is no warning of a kill.
        let is_a_repeat_of = |first: Duration| now >= first + ONE_CANCEL && !is_hangup;
        if times.needs_evidence {
            // On GitHub a first signal may as well come from a `timeout` in the job. The runner's comes twice.
            return if self.first_signal_at.is_some_and(is_a_repeat_of) {
                Warning::StepIsEnding
            } else {
                Warning::Nothing
            };
        }
        if times.budget.is_some() && self.host_budget.is_none() {
            // Even if a deadline came before it.
            return Warning::HostHasCancelled;
        }
        if is_a_repeat_of(self.first_at) { Warning::TimeIsNearlyUp } else { Warning::Nothing }
    }
}
