//! Decides when a shim or a script that has exited is really finished.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::unistd::Pid;

use super::{Census, Member, NextWake, StepContext};

/// How long what an ended child left behind may stay busy before it is taken for a daemon.
const SETTLING: Duration = Duration::from_secs(2);
/// Or how much it may compute: more than a shell or `timeout` needs to start a program.
const LAUNCHER_CPU: Duration = Duration::from_millis(50);
/// How often it is looked at until then.
const GLANCE: Duration = Duration::from_millis(5);

pub struct Leftovers {
    stillness: Stillness,
    /// Those that have had the cancel's signal and handle it, and so have last steps to take.
    awaited: BTreeSet<Pid>,
    /// How long they get for those.
    patience: Duration,
}

/// A script can end with `terraform apply &`. For a few milliseconds that child is still a copy of the shell, so it
/// does not look like an engine, and to exit now would abandon the apply. So the job lasts until all that is left has
/// been asleep in two censuses in a row.
enum Stillness {
    /// The child or a run is alive, or something is held.
    Busy,
    Quiet {
        since: Duration,
        /// What the last census held, if all of that was asleep.
        asleep: Option<Vec<Pid>>,
    },
}

impl Leftovers {
    pub fn new(patience: Duration) -> Self {
        Self { stillness: Stillness::Busy, awaited: BTreeSet::new(), patience }
    }

    pub fn wait_for(&mut self, member: &Member) {
        self.awaited.insert(member.pid());
    }

    pub fn awaits(&self, member: &Member) -> bool {
        self.awaited.contains(&member.pid())
    }

    pub fn awaits_any(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn forget_the_dead(&mut self, census: &Census) {
        self.awaited.retain(|&pid| census.get(pid).is_some());
    }

    /// The job `is_at_work` while its child is alive or something is held. What `has_output` still to pass on is no
    /// daemon, however much it has computed.
    pub fn next_wake(
        &mut self,
        is_at_work: bool,
        has_output: impl Fn(&Member) -> bool,
        context: &StepContext,
    ) -> NextWake {
        let StepContext { now, census, .. } = *context;
        if is_at_work || !census.guests.is_empty() || census.runs().next().is_some() || context.runs.is_climbing() {
            self.stillness = Stillness::Busy;
            return NextWake::Idle;
        }
        let (since, asleep_before) = match std::mem::replace(&mut self.stillness, Stillness::Busy) {
            Stillness::Busy => (now, None),
            Stillness::Quiet { since, asleep } => (since, asleep),
        };
        let asleep = all_asleep(has_output, census);
        let has_settled = (asleep.is_some() && asleep == asleep_before) || now >= since + SETTLING;
        let next_glance = if asleep.is_some() { now } else { now + GLANCE };
        self.stillness = Stillness::Quiet { since, asleep };

        if !has_settled {
            NextWake::StepAt(next_glance)
        } else if self.awaits_any() && now < since + self.patience {
            NextWake::StepAt(since + self.patience)
        } else {
            NextWake::Over
        }
    }
}

/// What may yet start an engine or has output to write, unless any of that is awake.
fn all_asleep(has_output: impl Fn(&Member) -> bool, census: &Census) -> Option<Vec<Pid>> {
    let is_daemon = |member: &Member| member.process.cpu >= LAUNCHER_CPU && !has_output(member);
    let left = census.members.iter().filter(|member| member.is_outside_runs() && !is_daemon(member));
    left.map(|member| member.process.is_asleep.then(|| member.pid())).collect()
}
