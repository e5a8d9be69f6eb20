//! The processes that a job keeps stopped with SIGSTOP.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::round::Round;
use super::times::WATCH;
use super::{Action, Label, Member, StepContext};

/// How long the parents of released processes are watched, unless they come to rest sooner.
const LONGEST_WATCH: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct HoldList {
    pids: Vec<Pid>,
    /// The processes above those that have been held. See [`Self::wake_parents`].
    parents: BTreeSet<Pid>,
    last_release: Duration,
}

impl HoldList {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.pids.contains(&pid)
    }

    pub fn hold(&mut self, member: &Member, reason: &'static str, context: &mut StepContext) {
        if !self.contains(member.pid()) {
            self.pids.push(member.pid());
            self.parents.extend(context.census.ancestors(member).map(Member::pid));
            context.decisions.add(Action::Hold(member.process.clone()), reason);
        }
    }

    /// Continues whatever has stopped because of a hold. Returns when to look again, if that is needed.
    ///
    /// `su` stops itself when it sees that its child has stopped, and stays so when the child goes on. It can do that
    /// a moment after the release, so the parents are watched until a later census finds them all at rest.
    pub fn wake_parents(&mut self, context: &mut StepContext) -> Option<Duration> {
        if !self.is_empty() || self.parents.is_empty() {
            return None;
        }
        // This census was taken before the release.
        if context.now > self.last_release {
            let parents: Vec<&Member> = self.parents.iter().filter_map(|&pid| context.census.get(pid)).collect();
            for parent in parents.iter().filter(|parent| parent.process.is_stopped) {
                context.decisions.signal(parent, Signal::SIGCONT, "it stopped when its child was held");
            }
            let are_at_rest = parents.iter().all(|parent| parent.process.is_asleep && !parent.process.is_stopped);
            if are_at_rest || context.now >= self.last_release + LONGEST_WATCH {
                self.parents.clear();
                return None;
            }
        }
        Some(context.now + WATCH)
    }

    /// Begins the wait that shows whether the host signals every process, and returns when that ends.
    ///
    /// Engines are held, so that they do no more work meanwhile. A held engine also shows a signal that it has been
    /// sent. An inner run makes its own probe.
    pub fn begin_probe(
        &mut self,
        round: &Round,
        holds_too: impl Fn(&Member) -> bool,
        context: &mut StepContext,
    ) -> Duration {
        let Some(until) = round.probe_until() else { return context.now };
        for member in &context.census.members {
            if matches!(member.label, Label::Engine { .. }) || holds_too(member) {
                self.hold(member, "the host may be about to signal it too", context);
            }
        }
        until
    }

    pub fn forget_the_dead(&mut self, context: &mut StepContext) {
        for pid in self.pids.extract_if(.., |pid| context.census.get(*pid).is_none()) {
            self.last_release = context.now;
            context.decisions.add(Action::Release(pid), "it has gone");
        }
    }

    /// Releases all but those that `stay`. Children go first, so that no parent sees its child stopped.
    pub fn release_except(&mut self, stays: impl Fn(&Member) -> bool, reason: &'static str, context: &mut StepContext) {
        self.forget_the_dead(context);
        for member in context.census.members.iter().rev() {
            if self.contains(member.pid()) && !stays(member) {
                self.pids.retain(|&pid| pid != member.pid());
                self.last_release = context.now;
                context.decisions.add(Action::Release(member.pid()), reason);
            }
        }
    }

    pub fn release_all(&mut self, context: &mut StepContext) {
        self.release_except(|_| false, "it is known by now whom the cancel has reached", context);
    }

    /// Releases those whose parent is not held.
    pub fn release_top_level(&mut self, context: &mut StepContext) {
        let held = self.pids.clone();
        let stays = |member: &Member| held.contains(&member.process.parent);
        self.release_except(stays, "no parent is still held that could forward it a signal", context);
    }
}
