//! Which processes of a job are the shim itself, as opposed to its engine and the readers of that.

use std::collections::BTreeSet;

use nix::unistd::Pid;

use crate::cancel::{Census, Member};

/// A census knows a caller by the run below it, and a reader by the run whose output it reads. Once that run has
/// ended nothing shows either any more, and that is just when it matters. So they are remembered.
pub struct Parts {
    /// The keeper's child, which leads the job's group.
    shim: Pid,
    callers: BTreeSet<Pid>,
    readers: BTreeSet<Pid>,
}

impl Parts {
    pub fn new(shim: Pid) -> Self {
        Self { shim, callers: BTreeSet::new(), readers: BTreeSet::new() }
    }

    pub fn remember(&mut self, census: &Census) {
        self.callers.retain(|&pid| census.get(pid).is_some());
        self.readers.retain(|&pid| census.get(pid).is_some());
        self.callers.extend(census.members.iter().filter(|member| member.is_caller()).map(Member::pid));
        self.readers.extend(census.members.iter().filter(|member| member.reads_output).map(Member::pid));
    }

    pub fn is_reader(&self, member: &Member) -> bool {
        self.readers.contains(&member.pid())
    }

    /// The shim, the callers of its engine, and anything else in its group. The `tee` of `terraform "$@" | tee log`
    /// is left out: a signal would cost the log its last lines.
    pub fn among<'a>(&self, census: &'a Census) -> Vec<&'a Member> {
        let is_a_part = |member: &&Member| {
            let is_in_its_group = member.process.group == self.shim && !self.is_reader(member);
            member.pid() == self.shim || self.callers.contains(&member.pid()) || is_in_its_group
        };
        census.members.iter().filter(|member| member.is_outside_runs()).filter(is_a_part).collect()
    }
}
