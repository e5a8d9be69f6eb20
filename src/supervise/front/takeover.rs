//! The front as the keeper, once the real one has been killed or has panicked.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGTSTP, SIGTTIN, SIGTTOU};
use nix::unistd::{Pid, getpid};

use crate::cancel::{Cause, Job, Kind, Notice, Reached, Step};
use crate::supervise::event::{Event, EventLog, Listener};
use crate::supervise::keeper::Keeper;
use crate::supervise::link::LinkToFront;
use crate::supervise::setup::Setup;
use crate::sys::process::{Exit, Group};
use crate::sys::signals::{self, SignalReceiver};

/// What the front has been told. The listener may have more.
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
    fn as_events(&self, kind: Kind) -> Vec<(Duration, Event)> {
        let cancels = self.cancels.iter().map(|&(at, cause)| (at, Event::Cancelled(cause.into())));
        let steps = self.reached.iter().filter(|_| kind != Kind::Script);
        cancels
            .chain(
                steps.map(|&(_, step, at)| {
                    (at, Event::Stopping(Notice::Took { step, run: None, providers: Vec::new() }))
                }),
            )
            .collect()
    }
}

/// The job's processes are now the front's children, and it has kept the reading ends of their output. Their keeper's
/// death is a cancel, since nothing would be left to guard them from the next fault.
pub fn take_over<L: Listener>(
    mut setup: Setup,
    mut events: EventLog<L>,
    receiver: SignalReceiver,
    reported: Reported,
    keeper_exit: Exit,
) -> Box<Keeper<L>> {
    // The front goes on hearing cancels. Job control has ended, and its signals must not stop it.
    signals::block(&[SIGTSTP, SIGTTIN, SIGTTOU]);
    let kind = events.status.kind;
    let earlier = events.listener.take_over(reported.as_events(kind));
    earlier.iter().for_each(|(at, event)| events.status.note(*at, event));
    let (times, started) = (setup.limits.times, setup.output.started());
    setup.limits.lends_terminal = false;
    reported.group.into_iter().for_each(|group| setup.terminal.reclaim(group));
    let mut keeper = Box::new(Keeper::new(setup, events, receiver, LinkToFront::closed(), getpid()));
    if keeper.events.status.ended.is_some() {
        return keeper;
    }
    if reported.group.is_none() || (reported.child_exit.is_some() && kind != Kind::Script) {
        keeper.note(Event::KeeperDied(keeper_exit));
    }
    let Some(group) = reported.group else { return keeper };

    let reached = reported.reached.into_iter().map(|(run, step, at)| Reached { run, step, at }).collect();
    let mut rules = Job::new(kind, times, group.id(), reached);
    // A script's earlier cancels may be long over.
    for (at, event) in earlier.iter().filter(|(_, event)| kind != Kind::Script && matches!(event, Event::Cancelled(_)))
    {
        event.as_input().iter().for_each(|cancel| rules.note(*at, cancel));
    }
    keeper.adopt(group, rules);
    if !keeper.events.status.has_started {
        keeper.note(started);
    }
    reported.child_exit.into_iter().for_each(|exit| keeper.reap_child(exit));
    keeper.read_children();
    keeper.cancel(Cause::KeeperDied);
    keeper.run_for(None);
    keeper
}
