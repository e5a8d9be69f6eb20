//! The front as the keeper, once the real one has been killed or has panicked.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGTSTP, SIGTTIN, SIGTTOU};
use nix::unistd::{Pid, getpid};

use super::child::Child;
use super::gear::Gear;
use super::keeper::Keeper;
use super::link::LinkToFront;
use crate::job::{Cause, Event, Job, Kind, Reached, Step};
use crate::sys::process::{Exit, Group};
use crate::sys::signals::{self, SignalReceiver};

/// What the front has been told. Unlike the journal, it has this for every run.
#[derive(Default)]
pub struct Reported {
    /// The child's group, until that has been swept.
    pub group: Option<Group>,
    pub child_exit: Option<Exit>,
    pub reached: Vec<(Pid, Step, Duration)>,
    /// Those that it has passed on.
    pub cancels: Vec<(Duration, Cause)>,
}

impl Reported {
    /// What stands in for a journal.
    fn as_events(&self, kind: Kind) -> Vec<(Duration, Event)> {
        let cancels = self.cancels.iter().map(|&(at, cause)| (at, Event::Cancelled(cause.into())));
        let steps = self.reached.iter().filter(|_| kind != Kind::Script);
        cancels
            .chain(steps.map(|&(_, step, at)| (at, Event::Took { step, run: None, providers: Vec::new() })))
            .collect()
    }
}

impl Keeper {
    /// The job's processes are now the front's children, and it has kept the reading ends of their output. Their
    /// keeper's death is a cancel, since nothing would be left to guard them from the next fault.
    pub(super) fn take_over(
        mut gear: Gear,
        receiver: SignalReceiver,
        reported: Reported,
        keeper_exit: Exit,
    ) -> Box<Self> {
        // The front goes on hearing cancels. Job control has ended, and its signals must not stop it.
        signals::block(&[SIGTSTP, SIGTTIN, SIGTTOU]);
        let cancels = gear.journal.take_over(reported.as_events(gear.journal.record.run.kind));
        let mut keeper = Box::new(Self::new(gear, receiver, LinkToFront::closed(), getpid()));
        if keeper.journal.record.ended.is_some() {
            return keeper;
        }
        let kind = keeper.journal.record.run.kind;
        if reported.group.is_none() || (reported.child_exit.is_some() && kind != Kind::Script) {
            keeper.note(Event::KeeperDied(keeper_exit));
        }
        let (Some(group), Some(mut terminal)) = (reported.group, keeper.terminal.take()) else { return keeper };
        terminal.recover(group);
        keeper.child = Some(Child::new(group, kind, terminal, false, getpid()));
        let reached = reported.reached.into_iter().map(|(run, step, at)| Reached { run, step, at }).collect();
        let mut job = Job::new(kind, keeper.terms.times, group.id(), reached);
        // A script's earlier cancels may be long over.
        for (at, cancel) in cancels.iter().filter(|_| kind != Kind::Script) {
            job.note(*at, cancel);
        }
        keeper.job = Some(job);
        if !keeper.journal.record.has_started {
            keeper.note(keeper.output.started());
        }
        if let (Some(exit), Some(child)) = (reported.child_exit, &mut keeper.child) {
            child.reap(exit);
            keeper.note(Event::ChildEnded(exit));
        }
        keeper.read_children();
        keeper.cancel(Cause::KeeperDied);
        keeper.see_out(None);
        keeper
    }
}
