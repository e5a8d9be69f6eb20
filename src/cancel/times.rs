//! How long each wait of the ladder lasts, and how a budget shortens it.

use std::time::Duration;

use super::{Class, Step};

/// How long a cancel waits to see whether the host is signalling the engine too.
pub const PROBE: Duration = Duration::from_millis(100);
/// Hosts and wrappers often deliver one cancel twice.
pub const ONE_CANCEL: Duration = Duration::from_secs(1);
/// How often a job that is being stopped is looked at for a new engine, which needs far longer to do any work.
pub const WATCH: Duration = Duration::from_millis(25);
pub const DEFAULT_GRACE: Duration = Duration::from_secs(180);
/// Helm's provider ignores a stop request for 5 minutes, and leaves its release pending if it is killed before then.
const DEFAULT_GRACE_FOR_WRITES: Duration = Duration::from_secs(360);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wait {
    None,
    Grace,
    Disconnect,
    Save,
    /// For a plan to act on its second interrupt.
    Brief,
    KillAfter,
}

#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// `None` turns timed escalation off.
    pub grace: Option<Duration>,
    pub grace_is_set: bool,
    pub kill_after: Option<Duration>,
    /// From the host's first signal.
    pub budget: Option<Duration>,
    /// From the death of a process above tfleash.
    pub budget_after_parent: Option<Duration>,
    /// On this host a first signal may as well be a program's in the job, and starts no budget. A second one counts
    /// as a parent's death does.
    pub needs_evidence: bool,
    /// The keeper outlives the step by this much, because a later step waits for it.
    pub overtime: Option<Duration>,
}

#[cfg(test)]
impl Default for Times {
    fn default() -> Self {
        Self {
            grace: Some(DEFAULT_GRACE),
            grace_is_set: false,
            kill_after: None,
            budget: None,
            budget_after_parent: None,
            needs_evidence: false,
            overtime: None,
        }
    }
}

impl Times {
    /// The default grace depends on the command.
    pub fn for_class(self, class: Class) -> Self {
        let is_longer = class == Class::Writes && !self.grace_is_set;
        Self { grace: self.grace.map(|grace| if is_longer { DEFAULT_GRACE_FOR_WRITES } else { grace }), ..self }
    }

    /// How long a stop in overtime can take: no budget shortens the save, or what comes after it.
    pub fn longest_stop(&self) -> Option<Duration> {
        Some(self.overtime? + self.for_class(Class::Writes).length(Wait::Save) + self.kill_after())
    }

    pub fn kill_after(&self) -> Duration {
        self.length(Wait::KillAfter)
    }

    pub(super) fn length(&self, wait: Wait) -> Duration {
        let grace = self.grace.unwrap_or(DEFAULT_GRACE);
        let up_to = |seconds: u64| grace.clamp(Duration::from_secs(1), Duration::from_secs(seconds));
        match wait {
            Wait::None => Duration::ZERO,
            Wait::Grace => grace,
            Wait::Disconnect => up_to(12),
            Wait::Save => grace.max(Duration::from_secs(60)),
            Wait::Brief => up_to(2),
            Wait::KillAfter => self.kill_after.unwrap_or(up_to(10)),
        }
    }
}

/// The time until someone else kills the run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub from: Duration,
    pub length: Duration,
}

impl Budget {
    /// The latest moment for a step. The grace keeps at least half of the budget, and the providers die
    /// in time to leave the engine a fifth. Overtime is there for the disconnect step, so the grace then keeps only 3 s.
    pub fn latest(self, (step, wait): (Step, Wait), times: &Times) -> Duration {
        let kill_providers = self.length * 4 / 5;
        let shortest_grace = match times.overtime {
            Some(_) => Duration::from_secs(3).min(self.length / 2),
            None => self.length / 2,
        };
        let offset = match step {
            Step::Interrupt => Duration::ZERO,
            Step::Disconnect | Step::SecondInterrupt => {
                kill_providers.saturating_sub(times.length(wait)).max(shortest_grace)
            }
            Step::KillProviders | Step::Save => kill_providers,
            Step::KillGroup => self.length * 19 / 20,
        };
        self.from + offset
    }
}
