//! A job whose child is a shim: a version manager or a credentials wrapper, which starts the engine in its turn.
//!
//! A cancel stops the engine and spares the shim, which may have to revoke a token or pass on the engine's status.

mod parts;

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal::{self, *};
use nix::unistd::Pid;

use super::engine_stop::{Aim, Interrupter};
use super::held::Held;
use super::leftovers::Leftovers;
use super::round::{Arrival, Round};
use super::times::{ONE_CANCEL, WATCH};
use super::{Cause, Class, Event, Member, Outlook, Times, Turn};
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
    held: Held,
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
            held: Held::default(),
            leftovers: Leftovers::new(times.kill_after()),
            stop: None,
        }
    }

    pub fn round(&self) -> Option<&Round> {
        self.stop.as_ref().map(|stop| &stop.round)
    }

    pub fn note_output(&mut self, event: &Event) {
        if *event == Event::Finished {
            self.has_applied = true;
        } else if *event == Event::Working || event.is_about_a_resource() {
            self.has_applied = false;
        }
    }

    pub fn step(&mut self, mut cancels: Vec<Arrival>, turn: &mut Turn) -> Outlook {
        self.take_stock(turn);
        // A host that kills only the top process of a run may have hit the shim, and nothing else would tell.
        let was_killed = matches!(self.exit, Some(Exit::Signal(_)));
        if was_killed && self.stop.is_none() && cancels.is_empty() && turn.census.runs().next().is_some() {
            cancels.push(Arrival::own(turn.now, Cause::ShimDied));
            turn.decisions.note(Event::Cancelled(Cause::ShimDied.into()));
        }
        let mut stop = match (self.stop.take(), Round::of(&cancels, self.shim)) {
            (None, None) => {
                return self.leftovers.outlook(self.exit.is_none(), |member| self.parts.is_reader(member), turn);
            }
            (None, Some(round)) => {
                let is_near = |member: &Member| member.is_caller() || member.process.group == self.shim;
                let until = self.held.begin_probe(&round, |member| member.is_outside_runs() && is_near(member), turn);
                ShimStop { round, phase: ShimPhase::Probing { until } }
            }
            (Some(mut stop), _) => {
                stop.round.cancels.extend(&cancels);
                self.hurry_last_steps(&mut stop, turn);
                stop
            }
        };
        turn.tell_runs(&cancels, &mut stop.round);
        let outlook = self.advance(&mut stop, turn);
        self.stop = Some(stop);
        outlook
    }

    fn take_stock(&mut self, turn: &mut Turn) {
        self.parts.remember(turn.census);
        self.leftovers.forget_the_dead(turn.census);
        if self.exit.is_some() && !self.leftovers.awaits_any() {
            turn.runs.drop_the_shims_ladder();
        }
        turn.forget_ended_runs(self.stop.as_mut().map(|stop| &mut stop.round));
        if let Some(ShimStop { phase: ShimPhase::StoppingEngines { waiting_for }, .. }) = &mut self.stop {
            turn.keep_the_live(waiting_for);
        }
    }

    fn advance(&mut self, stop: &mut ShimStop, turn: &mut Turn) -> Outlook {
        if let ShimPhase::Probing { until } = stop.phase {
            if turn.now < until {
                let is_at_work = self.exit.is_none() || !self.held.is_empty();
                return self
                    .leftovers
                    .outlook(is_at_work, |member| self.parts.is_reader(member), turn)
                    .not_over_before(until);
            }
            let mut waiting_for = turn.stop_all_runs(&mut stop.round);
            waiting_for.extend(self.stop_in_place_of_an_engine(&stop.round, turn));
            stop.phase = ShimPhase::StoppingEngines { waiting_for };
        }
        self.stop_latecomers(stop, turn);
        if matches!(&stop.phase, ShimPhase::StoppingEngines { waiting_for } if waiting_for.is_empty()) {
            stop.phase = ShimPhase::LastSteps { since: turn.now, was_signalled: false };
        }
        turn.climb_ladders();
        self.held.release_all(turn);
        self.held.wake_parents(turn);
        self.leftovers
            .outlook(self.exit.is_none(), |member| self.parts.is_reader(member), turn)
            .at_the_latest(Some(turn.now + WATCH))
    }

    /// With no engine in sight the shim climbs the ladder itself: it may be fetching a token, or be an engine under
    /// another name. Returns its pid if so.
    fn stop_in_place_of_an_engine(&mut self, round: &Round, turn: &mut Turn) -> Option<Pid> {
        let shim = turn.census.get(self.shim).filter(|_| !round.had_runs && !self.has_applied)?;
        // Bash catches SIGINT whenever it waits for a child, so that shows no trap.
        let is_waiting = shim.is_shell && turn.census.members.iter().any(|member| member.process.parent == self.shim);
        let handles_sigint = shim.process.catches.has(SIGINT) && !is_waiting;
        let signal = match round.first().cause.signal() {
            _ if handles_sigint => SIGINT,
            // It was started with that one ignored.
            SIGHUP => SIGTERM,
            signal => signal,
        };
        for part in self.parts.among(turn.census).into_iter().filter(|part| part.process.catches.has(signal)) {
            self.leftovers.wait_for(part);
        }
        let interrupter = if round.has_interrupted(shim) { Interrupter::Host } else { Interrupter::Tfleash };
        turn.begin_ladder(self.shim, self.class, Aim::Shim(signal), None, interrupter, round);
        Some(self.shim)
    }

    /// A shim that retries would start one engine after another. So it is ended, and the new engine is stopped.
    fn stop_latecomers(&mut self, stop: &mut ShimStop, turn: &mut Turn) {
        for run in turn.census.runs() {
            // Its last steps may read state, as `terraform output` does.
            let is_a_last_step =
                run.command().is_some_and(|command| command.class == Class::Deaf) && !turn.runs.is_climbing();
            if turn.is_a_latecomer(run, &stop.round) && !is_a_last_step {
                turn.runs.drop_the_shims_ladder();
                self.end(stop, SIGTERM, "the shim has started an engine after the cancel", turn);
                turn.stop_run(run, Interrupter::Tfleash, &mut stop.round);
            }
        }
    }

    fn hurry_last_steps(&mut self, stop: &mut ShimStop, turn: &mut Turn) {
        let ShimPhase::LastSteps { since, was_signalled } = stop.phase else { return };
        if turn.runs.is_climbing() {
            // Its time counts from the end of its last engine.
            stop.phase = ShimPhase::LastSteps { since: turn.now, was_signalled };
        } else if self.exit.is_none() && self.is_out_of_time(since, was_signalled, &stop.round, turn.now) {
            for run in turn.census.runs() {
                turn.stop_run(run, Interrupter::Tfleash, &mut stop.round);
            }
            self.end(stop, SIGINT, "the shim has had its time for last steps", turn);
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
    fn end(&self, stop: &mut ShimStop, gentle: Signal, reason: &'static str, turn: &mut Turn) {
        let signal =
            if matches!(stop.phase, ShimPhase::LastSteps { was_signalled: true, .. }) { SIGKILL } else { gentle };
        for part in self.parts.among(turn.census) {
            turn.decisions.signal(part, signal, reason);
            if part.pid() == self.shim {
                turn.decisions.note(Event::EndedCaller(signal));
            }
        }
        stop.phase = ShimPhase::LastSteps { since: turn.now, was_signalled: true };
    }
}
