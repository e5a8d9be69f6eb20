//! Cancels as they arrive, and the round of stopping that they begin.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::times::{ONE_CANCEL, PROBE};
use super::{Cancel, Cause, Member, Reach};

/// A cancel, and when it came.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Duration,
    pub cause: Cause,
    pub reach: Reach,
}

impl Arrival {
    /// One that the job has found out by itself, and that nobody else has had.
    pub fn own(at: Duration, cause: Cause) -> Self {
        Self { at, cause, reach: Reach::Nobody }
    }

    /// Whether its signal has also gone straight to processes of the job, past tfleash.
    pub fn went_past_tfleash(&self) -> bool {
        self.reach != Reach::Nobody
    }
}

#[derive(Default)]
pub struct Arrivals {
    waiting: Vec<Arrival>,
    /// The last second's signals that the keeper had itself.
    heard: Vec<Arrival>,
}

impl Arrivals {
    /// Returns whether it is news.
    ///
    /// When a host signals every process, the keeper hears of it twice: by its own signal, and from the front. The
    /// front's copy says that nobody else has had it, and would be passed on to an engine as its second interrupt.
    pub fn note(&mut self, now: Duration, Cancel { cause, reach }: Cancel) -> bool {
        let arrival = Arrival { at: now, cause, reach };
        self.heard.retain(|heard| now < heard.at + ONE_CANCEL);
        if arrival.went_past_tfleash() {
            self.heard.push(arrival);
        } else if self.heard.iter().any(|heard| heard.cause == cause) {
            return false;
        }
        self.waiting.push(arrival);
        true
    }

    pub fn waiting(&self) -> &[Arrival] {
        &self.waiting
    }

    pub fn take(&mut self) -> Vec<Arrival> {
        std::mem::take(&mut self.waiting)
    }
}

/// One stop of a job: a first cancel, and those that come while it is being answered. A script that carries on can be
/// cancelled anew, and then has another round.
pub struct Round {
    /// Never empty.
    pub cancels: Vec<Arrival>,
    /// The live runs that know of it.
    pub told: BTreeSet<Pid>,
    /// Whether any run has been told, live or not.
    pub had_runs: bool,
    /// The child's process group.
    group: Pid,
}

impl Round {
    /// `None` if there are no cancels.
    pub fn of(cancels: &[Arrival], group: Pid) -> Option<Self> {
        (!cancels.is_empty()).then(|| Self { cancels: cancels.to_vec(), told: BTreeSet::new(), had_runs: false, group })
    }

    pub fn first(&self) -> Arrival {
        self.cancels[0]
    }

    /// Until when to wait and see whether the host is signalling every process. `None` if there is no need.
    ///
    /// Hosts such as Jenkins signal one process at a time, so the front can hear before the engine. If tfleash passed
    /// that signal on at once, the host's own would be the engine's second, at which it abandons its state.
    pub fn probe_until(&self) -> Option<Duration> {
        let leaves_no_doubt = |cancel: &Arrival| {
            // Engines are started with SIGHUP ignored, so one that has reached them has told them nothing.
            let has_reached_engines = cancel.went_past_tfleash() && cancel.cause.signal() != Signal::SIGHUP;
            cancel.cause == Cause::Keyboard || cancel.cause.is_deadline() || has_reached_engines
        };
        (!self.cancels.iter().any(leaves_no_doubt)).then(|| self.first().at + PROBE)
    }

    /// Whether the host or the terminal has sent `signal` to the members of `group`.
    pub fn was_sent(&self, group: Pid, signal: Signal) -> bool {
        self.cancels.iter().filter(|cancel| cancel.cause.signal() == signal).any(|cancel| match cancel.reach {
            Reach::Nobody => false,
            Reach::Group => group == self.group,
            Reach::Everyone => true,
        })
    }

    /// The same for `member`, unless it ignores that signal, and so has lost it.
    pub fn has_had(&self, member: &Member, signal: Signal) -> bool {
        self.was_sent(member.process.group, signal) && !member.process.ignores.has(signal)
    }

    /// To an engine, SIGINT and SIGTERM are the same.
    pub fn has_interrupted(&self, member: &Member) -> bool {
        self.has_had(member, Signal::SIGINT) || self.has_had(member, Signal::SIGTERM)
    }
}
