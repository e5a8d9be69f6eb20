//! Giving a script its signal once its runs have stopped, as if the host had sent it to whole process groups.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::cancel::held::HoldList;
use crate::cancel::leftovers::Leftovers;
use crate::cancel::round::{Arrival, Round};
use crate::cancel::times::WATCH;
use crate::cancel::{Action, Census, GuestStage, Member, StepContext};

/// How often the script is looked at while it comes to rest.
pub const GLANCE: Duration = Duration::from_millis(2);
/// How long readers get for the last output.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);
/// A process may never come to rest: it computes, or it waits for the `exec` of a held child, as after `vfork`.
const LONGEST_WAIT_FOR_REST: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Delivery {
    /// The script's process group, and those of its runs and their callers. `timeout` and `su` make their own.
    groups: BTreeSet<Pid>,
    callers: BTreeSet<Pid>,
    readers: BTreeSet<Pid>,
    /// The runs that are no guests, and whose output is kept open.
    kept_open: BTreeSet<Pid>,
    last_resumed: Option<Duration>,
}

impl Delivery {
    pub fn new(script: Pid) -> Self {
        Self { groups: [script].into(), ..Self::default() }
    }

    /// For while the runs are stopping: keeps the script from getting past them.
    ///
    /// A guest does most of that by staying alive. But its caller may not be waiting for it, as after `&` or in
    /// `make -j`, and an engine that was called by its path does not stay. So callers are held, and such an engine's
    /// readers see no end of its output.
    pub fn follow_runs(&mut self, round: &Round, held: &mut HoldList, context: &mut StepContext) {
        const REASON: &str = "the script must not get past this run before its signal";
        let census = context.census;
        let groups_of = |run| census.ancestors(run).chain([run]).map(|member| member.process.group);
        let is_unsignalled = !round.cancels.iter().any(Arrival::went_past_tfleash);
        for run in census.runs().filter(|run| round.told.contains(&run.pid())) {
            self.groups.extend(groups_of(run));
            self.callers.extend(census.ancestors(run).map(Member::pid));
            let is_guest = census.guest(run.pid()).is_some();
            if !is_guest && self.kept_open.insert(run.pid()) {
                context.decisions.add(Action::KeepOutputsOpen(run.process.clone()), REASON);
            }
            if !is_guest || is_unsignalled {
                census
                    .ancestors(run)
                    .filter(|caller| can_be_held(caller))
                    .for_each(|caller| held.hold(caller, REASON, context));
            }
        }
        // What waits to start was begun before the script's signal, unless the host has sent that itself.
        for guest in census.guests.iter().filter(|guest| guest.stage == GuestStage::Waiting && is_unsignalled) {
            self.groups
                .extend(census.get(guest.pid).filter(|run| run.is_outside_runs()).into_iter().flat_map(groups_of));
        }
        self.readers.extend(census.members.iter().filter(|member| member.reads_output).map(Member::pid));
        // `su --pty` stops itself when its child is held, and would then block the engine's output.
        for reader in census.members.iter().filter(|member| member.reads_output && member.process.is_stopped) {
            if !held.contains(reader.pid()) {
                context.decisions.signal(reader, Signal::SIGCONT, "an engine needs it to read");
            }
        }
    }

    /// What is to get any of `signals`, because the host or the terminal has not sent it that.
    pub fn parts<'a>(&self, signals: &[Signal], round: &Round, census: &'a Census) -> Vec<&'a Member> {
        let lacks_one = |part: &&Member| signals.iter().any(|&signal| !round.was_sent(part.process.group, signal));
        self.members(census).filter(lacks_one).collect()
    }

    fn members<'a>(&self, census: &'a Census) -> impl Iterator<Item = &'a Member> {
        census.members.iter().filter(|member| member.is_outside_runs() && self.groups.contains(&member.process.group))
    }

    /// A reader that has output to pass on has more waiting in its input, or it or a child of its own is awake.
    pub fn is_flushed(&self, parts: &[&Member], since: Duration, now: Duration) -> bool {
        let is_busy = |Member { process, has_unread_input, .. }: &&Member| match self.readers.contains(&process.pid) {
            true => !process.is_asleep || (*has_unread_input && !process.is_stopped),
            false => !process.is_asleep && self.readers.contains(&process.parent),
        };
        // Output can slip from one reader to the next during a census, so the first does not count.
        parts.is_empty() || (now > since && !parts.iter().any(is_busy)) || now >= since + LONGEST_FLUSH
    }

    pub fn signal(&self, signals: &[Signal], round: &Round, leftovers: &mut Leftovers, context: &mut StepContext) {
        for &signal in signals {
            for part in self.members(context.census) {
                if !round.was_sent(part.process.group, signal) {
                    context.decisions.signal(part, signal, "the runs have stopped");
                }
                // One has a trap to run, and the other goes on to whatever it would start next.
                let is_a_deaf_caller = part.process.ignores.has(signal) && self.callers.contains(&part.pid());
                if part.process.catches.has(signal) || is_a_deaf_caller {
                    leftovers.wait_for(part);
                }
            }
        }
    }

    /// Releases the script from the top down, a level at a time.
    ///
    /// A parent such as `make` forwards its signal. While its child is still held, that merges with the one that the
    /// child has waiting. As a second SIGTERM it would end the child's trap for EXIT.
    pub fn resume(&mut self, held: &mut HoldList, context: &mut StepContext) {
        held.forget_the_dead(context);
        let is_forwarding =
            self.members(context.census).any(|part| !held.contains(part.pid()) && !part.process.is_asleep);
        let pause = if is_forwarding { LONGEST_WAIT_FOR_REST } else { WATCH };
        if !held.is_empty() && self.last_resumed.is_none_or(|last| context.now >= last + pause) {
            held.release_top_level(context);
            self.last_resumed = Some(context.now);
        }
        if held.is_empty() && !std::mem::take(&mut self.kept_open).is_empty() {
            context.decisions.add(Action::CloseOutputs, "the script has had its signal");
        }
    }
}

/// Any other program may be something that the engine needs, such as a proxy or a server of credentials.
fn can_be_held(caller: &Member) -> bool {
    (caller.is_shell || matches!(caller.process.name.as_str(), "make" | "gmake")) && !caller.reads_output
}

/// Holds `parts`. Returns whether they were all held and at rest already, or the wait for that is over.
pub fn freeze(parts: &[&Member], since: Duration, held: &mut HoldList, context: &mut StepContext) -> bool {
    let is_frozen = parts.iter().all(|part| held.contains(part.pid()) && part.process.is_asleep);
    for part in parts {
        held.hold(part, "it must start nothing before it has its signal", context);
    }
    is_frozen || context.now >= since + LONGEST_WAIT_FOR_REST
}
