//! Giving a script its signal once its runs have stopped, as if the host had sent it to whole process groups.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::job::held::Held;
use crate::job::leftovers::Leftovers;
use crate::job::round::Round;
use crate::job::times::WATCH;
use crate::job::{Action, Census, Member, Turn};

/// How often the script is looked at while it comes to rest.
pub const GLANCE: Duration = Duration::from_millis(2);
/// How long readers get for the last output. A busy program beside the run looks like one that is still reading.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);
/// A process may never come to rest: it computes, or it waits for the `exec` of a held child, as after `vfork`.
const LONGEST_WAIT_FOR_REST: Duration = Duration::from_millis(500);

pub struct Delivery {
    /// The script's process group, and those of its runs and their callers. `timeout` and `su` make their own.
    groups: BTreeSet<Pid>,
    callers: BTreeSet<Pid>,
    /// The runs that are no guests, and whose output is kept open.
    stood_in_for: BTreeSet<Pid>,
    last_resumed: Option<Duration>,
}

impl Delivery {
    pub fn new(script: Pid) -> Self {
        Self { groups: [script].into(), callers: BTreeSet::new(), stood_in_for: BTreeSet::new(), last_resumed: None }
    }

    /// For while the runs are stopping.
    pub fn follow_runs(&mut self, round: &Round, held: &mut Held, turn: &mut Turn) {
        let census = turn.census;
        for run in census.runs().filter(|run| round.told.contains(&run.pid())) {
            self.groups.extend(census.ancestors(run).chain([run]).map(|member| member.process.group));
            self.callers.extend(census.ancestors(run).map(Member::pid));
            if census.guest(run.pid()).is_none() && self.stood_in_for.insert(run.pid()) {
                stand_in_for(run, held, turn);
            }
        }
        // `su --pty` stops itself when its child is held, and would then block the engine's output.
        for reader in census.members.iter().filter(|member| member.reads_output && member.process.is_stopped) {
            if !held.contains(reader.pid()) {
                turn.decisions.signal(reader, Signal::SIGCONT, "an engine needs it to read");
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

    pub fn signal(&self, signals: &[Signal], round: &Round, leftovers: &mut Leftovers, turn: &mut Turn) {
        for &signal in signals {
            for part in self.members(turn.census) {
                if !round.was_sent(part.process.group, signal) {
                    turn.decisions.signal(part, signal, "the runs have stopped");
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
    pub fn resume(&mut self, held: &mut Held, turn: &mut Turn) {
        held.forget_the_dead(turn);
        let is_forwarding = self.members(turn.census).any(|part| !held.contains(part.pid()) && !part.process.is_asleep);
        let pause = if is_forwarding { LONGEST_WAIT_FOR_REST } else { WATCH };
        if !held.is_empty() && self.last_resumed.is_none_or(|last| turn.now >= last + pause) {
            held.release_top_level(turn);
            self.last_resumed = Some(turn.now);
        }
        if held.is_empty() && !std::mem::take(&mut self.stood_in_for).is_empty() {
            turn.decisions.add(Action::CloseOutputs, "the script has had its signal");
        }
    }
}

/// An engine that was called by its path does not stay alive as a guest does. Its shell would go on as soon as it had
/// stopped, perhaps into a trap for EXIT, which the signal would then cut short. So the keeper does for it what staying
/// alive would: whatever reads its output sees no end of that, and any other shell above it is held.
fn stand_in_for(run: &Member, held: &mut Held, turn: &mut Turn) {
    const REASON: &str = "the script must not get past this run before its signal";
    turn.decisions.add(Action::KeepOutputsOpen(run.process.clone()), REASON);
    for shell in turn.census.ancestors(run).filter(|caller| caller.is_shell && !caller.reads_output) {
        held.hold(shell, REASON, turn);
    }
}

/// A reader that has output to pass on is awake, or has more waiting in its input.
pub fn is_flushed(parts: &[&Member], since: Duration, now: Duration) -> bool {
    let is_idle = |part: &&Member| part.process.is_asleep && (!part.has_unread_input || part.process.is_stopped);
    // Output can slip from one reader to the next during a census, so the first does not count.
    parts.is_empty() || (now > since && parts.iter().all(is_idle)) || now >= since + LONGEST_FLUSH
}

/// Holds `parts`. Returns whether they were all held and at rest already, or the wait for that is over.
pub fn freeze(parts: &[&Member], since: Duration, held: &mut Held, turn: &mut Turn) -> bool {
    let is_frozen = parts.iter().all(|part| held.contains(part.pid()) && part.process.is_asleep);
    for part in parts {
        held.hold(part, "it must start nothing before it has its signal", turn);
    }
    is_frozen || turn.now >= since + LONGEST_WAIT_FOR_REST
}
