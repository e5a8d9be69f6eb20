//! A job whose child is a shim: a version manager or a credentials wrapper, which starts the engine in its turn.
//!
//! A cancel stops the engine and spares the shim, which may have to revoke a token or pass on the engine's status.

mod parts;

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal::{self, *};
use nix::unistd::Pid;

use super::engine_stop::{Aim, Interrupter};
use super::held::HoldList;
use super::leftovers::Leftovers;
use super::round::{Arrival, Round};
use super::times::{ONE_CANCEL, WATCH};
use super::{Action, Cause, Class, Input, Member, NextWake, Notice, StepContext, Times};
use crate::sys::process::Exit;
use parts::Parts;

pub struct ShimJob {
    shim: Pid,
    /// Of the command that it was called with.
    class: Class,
    times: Times,
    pub exit: Option<Exit>,
    /// Its output has shown that the apply is complete, so with no engine it is at its last steps.
    has_applied: bool,
    parts: Parts,
    held: HoldList,
    pub leftovers: Leftovers,
    /// `None` until it is cancelled.
    stop: Option<ShimStop>,
}

struct ShimStop {
    round: Round,
    phase: ShimPhase,
}

enum ShimPhase {
    /// All is held, to see whether the host signals every process.
    Probing { until: Duration },
    /// The runs that were there at the cancel are stopping.
    StoppingEngines { waiting_for: BTreeSet<Pid> },
    /// The shim is left to end by itself, and is signalled if it takes too long or starts another engine.
    LastSteps { since: Duration, was_signalled: bool },
}

impl ShimJob {
    pub fn new(shim: Pid, class: Class, times: Times) -> Self {
        Self {
            shim,
            class,
            times,
            exit: None,
            has_applied: false,
            parts: Parts::new(shim),
            held: HoldList::default(),
            leftovers: Leftovers::new(times.kill_after()),
            stop: None,
        }
    }

    pub fn round(&self) -> Option<&Round> {
        self.stop.as_ref().map(|stop| &stop.round)
    }

    pub fn note_output(&mut self, input: &Input) {
        if *input == Input::Finished {
            self.has_applied = true;
        } else if *input == Input::Working {
            self.has_applied = false;
        }
    }

    pub fn step(&mut self, mut cancels: Vec<Arrival>, context: &mut StepContext) -> NextWake {
        self.take_stock(context);
        // A host that kills only the top process of a run may have hit the shim, and nothing else would tell.
        let was_killed = matches!(self.exit, Some(Exit::Signal(_)));
        if was_killed && self.stop.is_none() && cancels.is_empty() && context.census.runs().next().is_some() {
            cancels.push(Arrival::own(context.now, Cause::ShimDied));
            context.decisions.add(Action::NoteCancel(Cause::ShimDied), "");
        }
        let mut stop = match (self.stop.take(), Round::of(&cancels, self.shim)) {
            (None, None) => {
                return self.leftovers.next_wake(self.exit.is_none(), |member| self.parts.is_reader(member), context);
            }
            (None, Some(round)) => {
                let is_near = |member: &Member| member.is_caller() || member.process.group == self.shim;
                let until =
                    self.held.begin_probe(&round, |member| member.is_outside_runs() && is_near(member), context);
                ShimStop { round, phase: ShimPhase::Probing { until } }
            }
            (Some(mut stop), _) => {
                stop.round.cancels.extend(&cancels);
                self.hurry_last_steps(&mut stop, context);
                stop
            }
        };
        context.tell_runs(&cancels, &mut stop.round);
        let next_wake = self.advance(&mut stop, context);
        self.stop = Some(stop);
        next_wake
    }

    fn take_stock(&mut self, context: &mut StepContext) {
        self.parts.remember(context.census);
        self.leftovers.forget_the_dead(context.census);
        if self.exit.is_some() && !self.leftovers.awaits_any() {
            context.runs.drop_the_shims_ladder();
        }
        context.forget_ended_runs(self.stop.as_mut().map(|stop| &mut stop.round));
        if let Some(ShimStop { phase: ShimPhase::StoppingEngines { waiting_for }, .. }) = &mut self.stop {
            context.keep_the_live(waiting_for);
        }
    }

    fn advance(&mut self, stop: &mut ShimStop, context: &mut StepContext) -> NextWake {
        if let ShimPhase::Probing { until } = stop.phase {
            if context.now < until {
                let is_at_work = self.exit.is_none() || !self.held.is_empty();
                return self
                    .leftovers
                    .next_wake(is_at_work, |member| self.parts.is_reader(member), context)
                    .not_over_before(until);
            }
            let mut waiting_for = context.stop_all_runs(&mut stop.round);
            waiting_for.extend(self.stop_in_place_of_an_engine(&stop.round, context));
            stop.phase = ShimPhase::StoppingEngines { waiting_for };
        }
        self.stop_latecomers(stop, context);
        if matches!(&stop.phase, ShimPhase::StoppingEngines { waiting_for } if waiting_for.is_empty()) {
            stop.phase = ShimPhase::LastSteps { since: context.now, was_signalled: false };
        }
        context.climb_ladders();
        self.held.release_all(context);
        self.held.wake_parents(context);
        self.leftovers
            .next_wake(self.exit.is_none(), |member| self.parts.is_reader(member), context)
            .at_the_latest(Some(context.now + WATCH))
    }

    /// With no engine in sight the shim climbs the ladder itself: it may be fetching a token, or be an engine under
    /// another name. Returns its pid if so.
    fn stop_in_place_of_an_engine(&mut self, round: &Round, context: &mut StepContext) -> Option<Pid> {
        let shim = context.census.get(self.shim).filter(|_| !round.had_runs && !self.has_applied)?;
        // Bash catches SIGINT whenever it waits for a child, so that shows no trap.
        let is_waiting =
            shim.is_shell && context.census.members.iter().any(|member| member.process.parent == self.shim);
        let handles_sigint = shim.process.catches.has(SIGINT) && !is_waiting;
        let signal = match round.first().cause.signal() {
            _ if handles_sigint => SIGINT,
            // It was started with that one ignored.
            SIGHUP => SIGTERM,
            signal => signal,
        };
        for part in self.parts.among(context.census).into_iter().filter(|part| part.process.catches.has(signal)) {
            self.leftovers.wait_for(part);
        }
        let interrupter = if round.has_interrupted(shim) { Interrupter::Host } else { Interrupter::Tfleash };
        context.begin_ladder(self.shim, self.class, Aim::Shim(signal), None, interrupter, round);
        Some(self.shim)
    }

    /// A shim that retries would start one engine after another. So it is ended, and the new engine is stopped.
    fn stop_latecomers(&mut self, stop: &mut ShimStop, context: &mut StepContext) {
        for run in context.census.runs() {
            // Its last steps may read state, as `terraform output` does.
            let is_a_last_step =
                run.command().is_some_and(|command| command.class == Class::Deaf) && !context.runs.is_climbing();
            if context.is_a_latecomer(run, &stop.round) && !is_a_last_step {
                context.runs.drop_the_shims_ladder();
                self.end(stop, SIGTERM, "the shim has started an engine after the cancel", context);
                context.stop_run(run, Interrupter::Tfleash, &mut stop.round);
            }
        }
    }

    fn hurry_last_steps(&mut self, stop: &mut ShimStop, context: &mut StepContext) {
        let ShimPhase::LastSteps { since, was_signalled } = stop.phase else { return };
        if context.runs.is_climbing() {
            // Its time counts from the end of its last engine.
            stop.phase = ShimPhase::LastSteps { since: context.now, was_signalled };
        } else if self.exit.is_none() && self.is_out_of_time(since, was_signalled, &stop.round, context.now) {
            for run in context.census.runs() {
                context.stop_run(run, Interrupter::Tfleash, &mut stop.round);
            }
            self.end(stop, SIGINT, "the shim has had its time for last steps", context);
        }
    }

    /// After Ctrl-C a person is there, and further presses take the clock's place.
    fn is_out_of_time(&self, since: Duration, was_signalled: bool, round: &Round, now: Duration) -> bool {
        let first = round.first();
        let is_a_further_press = |cancel: &Arrival| {
            cancel.cause == Cause::Keyboard && cancel.at > since && cancel.at >= first.at + ONE_CANCEL
        };
        let comes_with_ctrl_c = |cancel: &Arrival| cancel.cause.signal() == SIGINT || cancel.cause == Cause::ReaderGone;
        let is_attended = first.cause == Cause::Keyboard && round.cancels.iter().all(comes_with_ctrl_c);
        // `TFLEASH_GRACE=never` rules out a timed SIGKILL.
        let has_clock = !is_attended && (!was_signalled || self.times.grace.is_some());
        round.cancels.iter().any(is_a_further_press) || (has_clock && now >= since + self.times.kill_after())
    }

    /// Sends the shim `gentle` the first time, and SIGKILL after that.
    fn end(&self, stop: &mut ShimStop, gentle: Signal, reason: &'static str, context: &mut StepContext) {
        let signal =
            if matches!(stop.phase, ShimPhase::LastSteps { was_signalled: true, .. }) { SIGKILL } else { gentle };
        for part in self.parts.among(context.census) {
            context.decisions.signal(part, signal, reason);
            if part.pid() == self.shim {
                context.decisions.note(Notice::EndedCaller(signal));
            }
        }
        stop.phase = ShimPhase::LastSteps { since: context.now, was_signalled: true };
    }
}
