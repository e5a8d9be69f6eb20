//! A job whose child is a script: `tfleash -- CMD`, which may start any number of runs.
//!
//! The script gets the host's signal, only later. Take one that is in `terraform apply | tee log` when SIGINT comes:
//!
//! 1. **Probing**, then **stopping runs.** The script's `terraform` is a tfleash, and a guest of this one. It stops its
//!    engine, reports, and stays alive. So the script cannot get past it, and a run that starts meanwhile waits.
//! 2. **Flushing.** `tee` is given a moment to copy the last lines.
//! 3. **Freezing**, then **signalled.** The script and `tee` get SIGINT, as from a host that signals the whole group
//!    ([`delivery`]). The guest is dismissed, and tfleash waits for the script and for any trap that it runs.
//!
//! [`Ban`] says what the script may not start after that.

mod delivery;

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGKILL};
use nix::unistd::Pid;

use super::engine_stop::Interrupter;
use super::held::HoldList;
use super::leftovers::Leftovers;
use super::round::{Arrival, Round};
use super::times::{ONE_CANCEL, WATCH};
use super::{Action, Ban, Cause, GuestStage, NextWake, Notice, StepContext, Times, ToGuest};
use delivery::Delivery;

pub struct ScriptJob {
    script: Pid,
    kill_after: Duration,
    pub has_ended: bool,
    pub ban: Ban,
    deadline: ScriptDeadline,
    held: HoldList,
    pub leftovers: Leftovers,
    /// The latest round. `None` until it is cancelled.
    stop: Option<ScriptStop>,
}

struct ScriptStop {
    round: Round,
    delivery: Delivery,
    phase: ScriptPhase,
}

enum ScriptPhase {
    /// To see whether the host signals every process.
    Probing {
        until: Duration,
    },
    /// The runs that were there at the cancel are stopping.
    StoppingRuns {
        waiting_for: BTreeSet<Pid>,
    },
    /// Until their output has been read.
    Flushing {
        since: Duration,
    },
    /// Until all of the script is at a standstill, so that it starts nothing between the last census and its signal.
    Freezing {
        since: Duration,
    },
    Signalled {
        since: Duration,
    },
}

/// Only a deadline ever forces the script itself, which may be a server that drains.
#[derive(Clone, Copy, PartialEq)]
enum ScriptDeadline {
    NotPassed,
    Passed,
    /// The script has outstayed it by the kill-after time, and is to be killed.
    Outstayed,
}

impl ScriptJob {
    pub fn new(script: Pid, times: Times) -> Self {
        Self {
            script,
            kill_after: times.kill_after(),
            has_ended: false,
            ban: Ban::Nothing,
            deadline: ScriptDeadline::NotPassed,
            held: HoldList::default(),
            leftovers: Leftovers::new(times.kill_after()),
            stop: None,
        }
    }

    pub fn round(&self) -> Option<&Round> {
        self.stop.as_ref().map(|stop| &stop.round)
    }

    pub fn step(&mut self, mut cancels: Vec<Arrival>, context: &mut StepContext) -> NextWake {
        self.leftovers.forget_the_dead(context.census);
        context.forget_ended_runs(self.stop.as_mut().map(|stop| &mut stop.round));
        self.watch_the_deadline(&mut cancels, context);
        self.take_cancels(&cancels, context);

        let Some(mut stop) = self.stop.take() else {
            return self.leftovers.next_wake(!self.has_ended, |_| false, context);
        };
        // Only a nested job knows what the cancel has cut short inside it.
        if self.ban != Ban::Nothing {
            self.ban = context.census.guests.iter().map(|guest| guest.ban).fold(self.ban, Ban::max);
        }
        self.advance(&mut stop, context);
        let is_through = matches!(stop.phase, ScriptPhase::Signalled { .. }) && self.held.is_empty();
        self.answer_guests(&stop.round, is_through, context);

        let next_wake = self.leftovers.next_wake(!self.has_ended || !is_through, |_| false, context);
        let next_step = match stop.phase {
            ScriptPhase::Probing { until } => Some(until),
            ScriptPhase::Flushing { .. } | ScriptPhase::Freezing { .. } => Some(context.now + delivery::GLANCE),
            // An engine that is called by its path shows only in a census.
            ScriptPhase::Signalled { since } if is_through && self.ban == Ban::Nothing => self.time_to_kill(since),
            ScriptPhase::StoppingRuns { .. } | ScriptPhase::Signalled { .. } => Some(context.now + WATCH),
        };
        self.stop = Some(stop);
        next_wake.at_the_latest(next_step).at_the_latest(self.held.wake_parents(context))
    }

    /// The kill takes one more round, so that whatever the script has started meanwhile stops in order first.
    fn watch_the_deadline(&mut self, cancels: &mut Vec<Arrival>, context: &mut StepContext) {
        if self.deadline == ScriptDeadline::NotPassed && cancels.iter().any(|cancel| cancel.cause.is_deadline()) {
            self.deadline = ScriptDeadline::Passed;
        }
        if let Some(ScriptStop { phase: ScriptPhase::Signalled { since }, .. }) = self.stop
            && cancels.is_empty()
            && self.time_to_kill(since).is_some_and(|time| time <= context.now)
        {
            self.deadline = ScriptDeadline::Outstayed;
            cancels.push(Arrival::own(context.now, Cause::JobDeadline));
            context.decisions.add(Action::NoteCancel(Cause::JobDeadline), "");
            if !self.has_ended {
                context.decisions.note(Notice::EndedCaller(SIGKILL));
            }
        }
    }

    fn time_to_kill(&self, signalled_at: Duration) -> Option<Duration> {
        (self.deadline == ScriptDeadline::Passed).then_some(signalled_at + self.kill_after)
    }

    /// New cancels join the round that is under way. Once the script has had its signal, they begin another.
    fn take_cancels(&mut self, cancels: &[Arrival], context: &mut StepContext) {
        let Some(new_round) = Round::of(cancels, self.script) else { return };
        let stop = match &mut self.stop {
            Some(stop) if !matches!(stop.phase, ScriptPhase::Signalled { .. }) => {
                stop.round.cancels.extend(cancels);
                stop
            }
            Some(stop) if is_a_second_delivery(cancels, &stop.round, context.now) => {
                if let Some(script) = context.census.get(self.script) {
                    context.decisions.spare(script, "this is the same cancel again, and would cut its trap short");
                }
                return;
            }
            latest => {
                let phase = ScriptPhase::Probing { until: self.held.begin_probe(&new_round, |_| false, context) };
                latest.insert(ScriptStop { round: new_round, delivery: Delivery::new(self.script), phase })
            }
        };
        let changes: Vec<_> = context.census.runs().filter_map(|run| Some(run.command()?.change)).collect();
        self.ban = cancels.iter().map(|cancel| Ban::after(cancel.cause, &changes)).fold(self.ban, Ban::max);
        context.tell_runs(cancels, &mut stop.round);
    }

    /// Goes through as many phases as are over. The keeper carries decisions out in order, so the script is kept from
    /// going on before an engine is interrupted.
    fn advance(&mut self, stop: &mut ScriptStop, context: &mut StepContext) {
        if matches!(stop.phase, ScriptPhase::Probing { until } if until <= context.now) {
            stop.phase = ScriptPhase::StoppingRuns { waiting_for: context.stop_all_runs(&mut stop.round) };
        }
        self.stop_latecomers(stop, context);
        if !matches!(stop.phase, ScriptPhase::Signalled { .. }) {
            stop.delivery.follow_runs(&stop.round, &mut self.held, context);
        }
        context.climb_ladders();
        if !matches!(stop.phase, ScriptPhase::Probing { .. }) {
            self.held.release_except(
                |member| !member.is_run(),
                "it is known by now whom the cancel has reached",
                context,
            );
        }

        let signals = self.signals_of(&stop.round);
        let parts = stop.delivery.parts(&signals, &stop.round, context.census);
        if let ScriptPhase::StoppingRuns { waiting_for } = &mut stop.phase {
            context.keep_the_live(waiting_for);
            waiting_for.retain(|&run| context.census.guest(run).is_none_or(|guest| guest.stage != GuestStage::Ended));
            if waiting_for.is_empty() && stop.round.had_runs {
                stop.phase = ScriptPhase::Flushing { since: context.now };
            } else if waiting_for.is_empty() {
                self.signal_the_group(&signals, &stop.round, context);
                stop.phase = ScriptPhase::Signalled { since: context.now };
            }
        }
        if matches!(stop.phase, ScriptPhase::Flushing { since } if stop.delivery.is_flushed(&parts, since, context.now))
        {
            stop.phase = ScriptPhase::Freezing { since: context.now };
        }
        if matches!(stop.phase, ScriptPhase::Freezing { since } if delivery::freeze(&parts, since, &mut self.held, context))
        {
            stop.delivery.signal(&signals, &stop.round, &mut self.leftovers, context);
            stop.phase = ScriptPhase::Signalled { since: context.now };
        }
        if let ScriptPhase::Signalled { .. } = stop.phase {
            stop.delivery.resume(&mut self.held, context);
        }
    }

    /// A run that is no guest asks nobody before it starts, and so is stopped as soon as it is seen.
    fn stop_latecomers(&self, stop: &mut ScriptStop, context: &mut StepContext) {
        // A script that has had its signal may be in a trap, and what that starts is meant to run.
        let has_had_signal = match stop.phase {
            ScriptPhase::Probing { .. } => return,
            ScriptPhase::Signalled { .. } => true,
            _ => stop.round.cancels.iter().any(Arrival::went_past_tfleash),
        };
        for run in context.census.runs().filter(|run| context.census.guest(run.pid()).is_none()) {
            let is_banned = run.command().is_some_and(|command| self.ban.forbids(command.change));
            if (is_banned || !has_had_signal) && context.is_a_latecomer(run, &stop.round) {
                context.stop_run(run, Interrupter::Tfleash, &mut stop.round);
            }
        }
    }

    /// Each kind once, in the order in which they came.
    fn signals_of(&self, round: &Round) -> Vec<Signal> {
        if self.deadline == ScriptDeadline::Outstayed {
            return vec![SIGKILL];
        }
        let mut signals = Vec::new();
        for signal in round.cancels.iter().map(|cancel| cancel.cause.signal()) {
            if !signals.contains(&signal) {
                signals.push(signal);
            }
        }
        signals
    }

    /// The cancel has found no run, so tfleash is only an init that passes a signal on. Nothing is held, since a
    /// server would notice the SIGCONT that ends a hold.
    fn signal_the_group(&mut self, signals: &[Signal], round: &Round, context: &mut StepContext) {
        let group = || context.census.members.iter().filter(|member| member.process.group == self.script);
        for &signal in signals {
            group().filter(|part| part.process.catches.has(signal)).for_each(|part| self.leftovers.wait_for(part));
            if !round.was_sent(self.script, signal) {
                context.decisions.add(Action::SignalGroup(signal), "the job is cancelled, and no engine is running");
                if group().any(|part| part.process.is_stopped) {
                    context.decisions.add(Action::SignalGroup(SIGCONT), "a stopped process acts on no signal");
                }
            }
        }
    }

    /// Guests neither start nor exit until the round `is_through`, and that is what keeps the script where it is.
    fn answer_guests(&self, round: &Round, is_through: bool, context: &mut StepContext) {
        for guest in &context.census.guests {
            let member = context.census.get(guest.pid);
            // A provisioner may call `terraform`, and its own run cannot stop while that waits.
            let is_part_of_a_run = member.is_some_and(|member| member.below.is_some());
            let name = || guest.command.name.clone();
            let (answer, reason) = match guest.stage {
                GuestStage::Working => continue,
                GuestStage::Waiting if is_part_of_a_run => (ToGuest::Start, "another run needs it"),
                GuestStage::Ended if is_part_of_a_run || member.is_none() => (ToGuest::Dismiss, "it holds no script"),
                _ if !is_through => continue,
                GuestStage::Waiting if self.ban.forbids(guest.command.change) => {
                    context.decisions.note(Notice::RefusedAfterCancel(name()));
                    (ToGuest::Refuse, "the job is cancelled")
                }
                GuestStage::Waiting => (ToGuest::Start, "the script has had its signal"),
                GuestStage::Ended => {
                    if self.ban != Ban::Nothing && !round.told.contains(&guest.pid) {
                        context.decisions.note(Notice::StartedAfterCancel(name()));
                    }
                    (ToGuest::Dismiss, "the script has had its signal")
                }
            };
            context.decisions.add(Action::Tell(guest.pid, answer), reason);
        }
    }
}

/// A host and a wrapper may each deliver one cancel. If the engine stops quickly, the second finds the script in the
/// trap that the first began. A SIGHUP may be a reload, and so stands for no other signal.
fn is_a_second_delivery(cancels: &[Arrival], round: &Round, now: Duration) -> bool {
    let repeats = |cancel: &Arrival, earlier: &Arrival| {
        now < earlier.at + ONE_CANCEL && (earlier.cause.signal() != SIGHUP || earlier.cause == cancel.cause)
    };
    let is_a_repeat =
        |cancel: &Arrival| !cancel.cause.is_deadline() && round.cancels.iter().any(|earlier| repeats(cancel, earlier));
    round.had_runs && cancels.iter().all(is_a_repeat)
}
