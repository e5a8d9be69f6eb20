//! Stopping the runs of a job. A run is an engine, which gets a ladder here, or an inner tfleash, which has its own and
//! only needs to be told.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::decision::Decisions;
use super::engine_stop::{Aim, EngineStop, Interrupter};
use super::hearing::Hearing;
use super::round::{Arrival, Round};
use super::{
    Action, Cause, Census, Class, Input, Kind, Label, Ladder, Member, Notice, Step, StepContext, Times, ToGuest,
};
use crate::provider::Named;

/// A step that a run had from a keeper that has since died.
#[derive(Clone, Copy)]
pub struct Reached {
    pub run: Pid,
    pub step: Step,
    pub at: Duration,
}

pub struct Runs {
    kind: Kind,
    times: Times,
    child: Pid,
    stops: Vec<EngineStop>,
    reached: Vec<Reached>,
    /// `test` has said that it is destroying what it made.
    is_tearing_down: bool,
    hearing: Hearing,
}

impl Runs {
    pub fn new(kind: Kind, times: Times, child: Pid, reached: Vec<Reached>) -> Self {
        Self { kind, times, child, stops: Vec::new(), reached, is_tearing_down: false, hearing: Hearing::default() }
    }

    pub fn note(&mut self, now: Duration, input: &Input) {
        self.hearing.note(now, input);
        if let Input::Teardown(has_begun) = input {
            self.is_tearing_down = *has_begun;
        }
    }

    pub fn is_climbing(&self) -> bool {
        !self.stops.is_empty()
    }

    pub fn has_ladder_for(&self, pid: Pid) -> bool {
        self.stops.iter().any(|stop| stop.pid == pid)
    }

    pub fn due(&self) -> Option<Duration> {
        let hearing = self.hearing.due().filter(|_| self.is_climbing());
        self.stops.iter().filter_map(|stop| stop.ladder.due()).chain(hearing).min()
    }

    /// For a shim that was climbing a ladder in the place of an engine.
    pub fn drop_the_shims_ladder(&mut self) {
        self.stops.retain(|stop| !matches!(stop.aim, Aim::Shim(_)));
    }

    pub fn attempted(
        &mut self,
        now: Duration,
        census: &Census,
        engine: Pid,
        providers: Vec<Named>,
        decisions: &mut Decisions,
    ) {
        if let Some(stop) = self.stops.iter_mut().find(|stop| stop.pid == engine) {
            stop.attempted(now, census, providers, decisions);
        }
    }

    /// For a job that is one run.
    pub fn end_of_grace<'a>(&self, cancels: impl Iterator<Item = &'a Arrival>) -> Option<Duration> {
        let (Kind::Direct(class) | Kind::Shim(class)) = self.kind else { return None };
        self.ladder_after(class, cancels).end_of_grace()
    }

    fn ladder_after<'a>(&self, class: Class, cancels: impl Iterator<Item = &'a Arrival>) -> Ladder {
        let mut ladder = Ladder::new(class, self.times);
        cancels.for_each(|cancel| ladder.cancel(cancel.at, cancel.cause));
        ladder
    }

    fn was_reached(&self, run: &Member) -> bool {
        self.reached.iter().any(|reached| reached.run == run.pid())
    }
}

impl StepContext<'_> {
    pub fn forget_ended_runs(&mut self, round: Option<&mut Round>) {
        let is_alive = |pid: Pid| self.census.get(pid).is_some();
        // A shim's ladder is for its whole group, so the shim's job says when that has ended.
        self.runs.stops.retain(|stop| matches!(stop.aim, Aim::Shim(_)) || is_alive(stop.pid));
        if let Some(round) = round {
            round.told.retain(|&pid| is_alive(pid));
        }
    }

    /// Keeps those of `runs` that have not ended.
    pub fn keep_the_live(&self, runs: &mut BTreeSet<Pid>) {
        runs.retain(|&pid| self.census.get(pid).is_some() || self.runs.has_ladder_for(pid));
    }

    /// Gives new cancels to the ladders, and to every inner run. An inner run is told at once, because it makes its
    /// own probe, and because a later cancel tells it how much time is left.
    pub fn tell_runs(&mut self, cancels: &[Arrival], round: &mut Round) {
        for cancel in cancels {
            self.runs.stops.iter_mut().for_each(|stop| stop.ladder.cancel(cancel.at, cancel.cause));
            for run in self.census.runs().filter(|run| matches!(run.label, Label::Inner(_))) {
                self.tell_inner_run(run, cancel.cause, round);
            }
        }
    }

    /// Once the probe is over: stops the runs that are there, and returns them.
    pub fn stop_all_runs(&mut self, round: &mut Round) -> BTreeSet<Pid> {
        for run in self.census.runs() {
            let has_had_one = match run.label {
                Label::Engine { is_signalled: true, .. } => true,
                // A script that has had the signal may have gone on to its next stack before this census.
                Label::Engine { is_new: true, .. } if self.runs.kind == Kind::Script => false,
                _ => round.has_interrupted(run),
            };
            self.stop_run(run, if has_had_one { Interrupter::Host } else { Interrupter::Tfleash }, round);
        }
        self.census.runs().map(Member::pid).collect()
    }

    /// Whether `run` has started since the cancel, and so knows nothing of it.
    pub fn is_a_latecomer(&self, run: &Member, round: &Round) -> bool {
        // An engine under another name is first taken for a shim, and is known for what it is once it has a provider.
        let was_taken_for_a_shim =
            matches!(run.label, Label::Engine { is_real: false, .. }) && self.runs.has_ladder_for(run.pid());
        !round.told.contains(&run.pid()) && !was_taken_for_a_shim
    }

    /// Does nothing to a run that is being stopped already.
    pub fn stop_run(&mut self, run: &Member, interrupter: Interrupter, round: &mut Round) {
        let Label::Engine { command, .. } = &run.label else {
            if !round.told.contains(&run.pid()) {
                self.tell_inner_run(run, round.first().cause, round);
            }
            return;
        };
        self.count_as_told(run, round);
        if !self.runs.has_ladder_for(run.pid()) {
            let aim = if matches!(self.runs.kind, Kind::Direct(_)) { Aim::Group } else { Aim::Engine };
            let name = (self.runs.kind == Kind::Script && run.pid() != self.runs.child).then(|| command.name.clone());
            self.begin_ladder(run.pid(), command.class, aim, name, interrupter, round);
        }
    }

    pub fn begin_ladder(
        &mut self,
        pid: Pid,
        class: Class,
        aim: Aim,
        name: Option<String>,
        interrupter: Interrupter,
        round: &Round,
    ) {
        let runs = &mut *self.runs;
        let mut ladder = runs.ladder_after(class, round.cancels.iter());
        runs.reached
            .iter()
            .filter(|reached| reached.run == pid)
            .for_each(|reached| ladder.resume(reached.step, reached.at));
        let may_be_stuck =
            self.census.providers(pid).filter(|_| !runs.is_tearing_down).map(|provider| provider.process.pid);
        let only_providers = (class == Class::Test).then(|| may_be_stuck.collect());
        runs.stops.push(EngineStop { pid, aim, ladder, name, interrupter, only_providers });
    }

    pub fn climb_ladders(&mut self) {
        // A `grep` between the engine and tfleash may be holding its answer back.
        let was_signal_lost = self.runs.hearing.shows_a_lost_signal(self.now)
            && !self.census.members.iter().any(|member| member.reads_output);
        for stop in &mut self.runs.stops {
            stop.climb(self.now, self.census, &mut self.decisions);
            if was_signal_lost {
                stop.make_up_for_lost_signal(self.census, &mut self.decisions);
            }
        }
    }

    /// An inner run takes a repeat within a second for the same cancel.
    fn tell_inner_run(&mut self, run: &Member, cause: Cause, round: &mut Round) {
        const REASON: &str = "it is a tfleash, which stops its own engine";
        if run.process.is_forked {
            // A signal would make it think that its engine has had one too.
            self.decisions.spare(run, "it is a keeper whose front has died, and so is stopping already");
        } else if round.has_had(run, cause.signal()) {
            self.decisions.spare(run, "the host or the terminal has signalled it");
        } else if cause == Cause::KeeperDied && self.runs.was_reached(run) {
            self.decisions.spare(run, "the keeper told it before it died");
        } else if self.census.guest(run.pid()).is_some() {
            for cause in cause.for_inner_run() {
                self.decisions.add(Action::Tell(run.pid(), ToGuest::Cancel(cause)), REASON);
            }
        } else {
            self.decisions.signal(run, cause.signal(), REASON);
            self.decisions.signal(run, Signal::SIGCONT, "a stopped process acts on no signal");
        }
        self.decisions.reached(run.pid(), Step::Interrupt);
        self.count_as_told(run, round);
    }

    /// The summary names each run that was cut short, once, unless it is what the job stands for.
    fn count_as_told(&mut self, run: &Member, round: &mut Round) {
        round.had_runs = true;
        let is_news = round.told.insert(run.pid()) && run.pid() != self.runs.child && !self.runs.was_reached(run);
        if let Some(command) = run.command().filter(|_| is_news) {
            self.decisions.note(Notice::CutShort(command.name.clone()));
        }
    }
}
