//! The one model of a cancel: an [`Input`] and a [`Census`] go in, and decisions come out. It has no I/O and no clock.
//!
//! A job is everything below the keeper. Each kind has a file that tells its phases: [`direct`], [`shim`] and
//! [`script`]. In all three the engines stop first, in the same way ([`engine_stop`]), and only then is it the turn of
//! whatever called them.

mod ban;
mod cause;
mod census;
mod decision;
mod direct;
mod engine_stop;
mod hearing;
mod held;
mod ladder;
mod leftovers;
mod round;
mod runs;
mod script;
mod shim;
#[cfg(test)]
mod tests;
mod times;
mod urgency;

use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub use ban::{Ban, Change};
pub use cause::{Cancel, Cause, Reach, STOP_SIGNAL};
pub use census::{Census, Guest, GuestStage, Label, Member, RunCommand};
pub use decision::{Action, Attempt, Decision, Next, Notice, ToGuest};
pub use ladder::{Class, Ladder, Step};
pub use runs::Reached;
pub use times::{DEFAULT_GRACE, Times};

use crate::provider::Named;
use crate::sys::process::Exit;
use decision::Decisions;
use direct::DirectJob;
use round::{Arrivals, Round};
use runs::Runs;
use script::ScriptJob;
use shim::ShimJob;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The keeper's child is the engine.
    Direct(Class),
    /// It starts the engine in its turn. The two are one run.
    Shim(Class),
    /// `tfleash -- CMD`, which may start any number of runs.
    #[default]
    Script,
}

impl Kind {
    /// Of the command, unless it is a script.
    pub fn class(self) -> Option<Class> {
        match self {
            Self::Direct(class) | Self::Shim(class) => Some(class),
            Self::Script => None,
        }
    }
}

/// All that the rules are told, apart from the census.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Cancelled(Cancel),
    ChildEnded(Exit),
    /// The engine's output shows that it is at work.
    Working,
    /// It has said that its apply is complete.
    Finished,
    /// It has said that it has had an interrupt.
    HeardInterrupt,
    /// `test` has begun the teardown of a file, or has gone on to the next.
    Teardown(bool),
}

pub struct Job {
    /// The cancels that have come since the last step.
    arrivals: Arrivals,
    /// The engines and inner runs that are being stopped.
    runs: Runs,
    child: ByKind,
    next_wake: NextWake,
}

/// What becomes of the keeper's child, and of all else that is no run.
enum ByKind {
    Direct(DirectJob),
    Shim(ShimJob),
    Script(ScriptJob),
}

/// When a job needs its next step, apart from what its ladders need.
#[derive(Clone, Copy, Debug, PartialEq)]
enum NextWake {
    /// Only once something happens.
    Idle,
    StepAt(Duration),
    Over,
}

impl NextWake {
    fn at_the_latest(self, time: Option<Duration>) -> Self {
        match (self, time) {
            (Self::Idle, Some(time)) => Self::StepAt(time),
            (Self::StepAt(own), Some(time)) => Self::StepAt(own.min(time)),
            (Self::Over, _) | (_, None) => self,
        }
    }

    /// For a phase that has to run its course, even if all that it was about has ended.
    fn not_over_before(self, time: Duration) -> Self {
        if self == Self::Over { Self::StepAt(time) } else { self.at_the_latest(Some(time)) }
    }
}

/// What one step of a job works with.
struct StepContext<'a> {
    now: Duration,
    census: &'a Census,
    runs: &'a mut Runs,
    decisions: Decisions,
}

impl Job {
    /// `child` is the keeper's child, whose pid is also its group's id. `reached` is what a keeper that has since
    /// died had done already.
    pub fn new(kind: Kind, times: Times, child: Pid, reached: Vec<Reached>) -> Self {
        Self {
            arrivals: Arrivals::default(),
            runs: Runs::new(kind, times, child, reached),
            child: match kind {
                Kind::Direct(_) => ByKind::Direct(DirectJob::new(child)),
                Kind::Shim(class) => ByKind::Shim(ShimJob::new(child, class, times)),
                Kind::Script => ByKind::Script(ScriptJob::new(child, times)),
            },
            next_wake: NextWake::Idle,
        }
    }

    /// Remembers what has happened. Nothing is decided before the next [`Self::step`], which is then due.
    pub fn note(&mut self, now: Duration, input: &Input) {
        let needs_a_step = match (input, &mut self.child) {
            (Input::Cancelled(cancel), _) => self.arrivals.note(now, *cancel),
            (Input::ChildEnded(_), ByKind::Direct(_)) => return self.next_wake = NextWake::Over,
            (Input::ChildEnded(exit), ByKind::Shim(shim)) => {
                shim.exit = Some(*exit);
                true
            }
            (Input::ChildEnded(_), ByKind::Script(script)) => {
                script.has_ended = true;
                true
            }
            (_, ByKind::Shim(shim)) => {
                shim.note_output(input);
                false
            }
            _ => false,
        };
        self.runs.note(now, input);
        self.next_wake = self.next_wake.at_the_latest(needs_a_step.then_some(now));
    }

    /// Decides all that is due, given a fresh census.
    pub fn step(&mut self, now: Duration, census: &Census) -> Vec<Decision> {
        let context = &mut StepContext { now, census, runs: &mut self.runs, decisions: Decisions::default() };
        let cancels = self.arrivals.take();
        self.next_wake = match &mut self.child {
            ByKind::Direct(job) => job.step(cancels, context),
            ByKind::Shim(job) => job.step(cancels, context),
            ByKind::Script(job) => job.step(cancels, context),
        };
        context.decisions.take()
    }

    /// Goes on with an engine's ladder, now that an [`Action::Attempt`] has worked on these providers.
    pub fn attempted(&mut self, now: Duration, census: &Census, engine: Pid, providers: Vec<Named>) -> Vec<Decision> {
        let mut decisions = Decisions::default();
        self.runs.attempted(now, census, engine, providers, &mut decisions);
        decisions.take()
    }

    pub fn is_over(&self) -> bool {
        self.next_wake == NextWake::Over
    }

    /// When the next step is due, unless a process that it [waits for](Self::waits_for) ends sooner. Never, while all
    /// goes well.
    pub fn due(&self) -> Option<Duration> {
        match self.next_wake.at_the_latest(self.runs.due()) {
            NextWake::StepAt(time) => Some(time),
            NextWake::Idle | NextWake::Over => None,
        }
    }

    /// For when a guest has said something, or has gone.
    pub fn step_at(&mut self, now: Duration) {
        self.next_wake = self.next_wake.at_the_latest(Some(now));
    }

    /// For when the end of a process cannot be waited for.
    pub fn step_soon(&mut self, now: Duration) {
        self.next_wake = self.next_wake.at_the_latest(Some(now + times::WATCH));
    }

    /// Whether the end of `member` calls for a step.
    pub fn waits_for(&self, member: &Member) -> bool {
        member.is_run()
            || match &self.child {
                ByKind::Direct(_) => false,
                ByKind::Shim(job) => job.leftovers.awaits(member),
                ByKind::Script(job) => job.leftovers.awaits(member),
            }
    }

    fn round(&self) -> Option<&Round> {
        match &self.child {
            ByKind::Direct(job) => job.round(),
            ByKind::Shim(job) => job.round(),
            ByKind::Script(job) => job.round(),
        }
    }

    /// Until it has been, every guest may start and exit as it likes.
    pub fn was_cancelled(&self) -> bool {
        self.round().is_some() || !self.arrivals.waiting().is_empty()
    }

    pub fn ban(&self) -> Ban {
        match &self.child {
            ByKind::Script(job) => job.ban,
            ByKind::Direct(_) | ByKind::Shim(_) => Ban::Nothing,
        }
    }

    /// Whether the latest cancel found a run.
    pub fn had_runs(&self) -> bool {
        self.round().is_some_and(|round| round.had_runs)
    }

    /// Whether an engine is on its ladder.
    pub fn is_climbing(&self) -> bool {
        self.runs.is_climbing()
    }

    /// When the grace ends, and with it the patience for a reader that has stopped reading.
    pub fn end_of_grace(&self) -> Option<Duration> {
        let answered = self.round().into_iter().flat_map(|round| &round.cancels);
        self.runs.end_of_grace(answered.chain(self.arrivals.waiting()))
    }
}
