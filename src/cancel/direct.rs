//! A job whose child is the engine. It is over when that ends.

use std::time::Duration;

use nix::unistd::Pid;

use super::held::HoldList;
use super::round::{Arrival, Round};
use super::{NextWake, StepContext};

pub struct DirectJob {
    engine: Pid,
    phase: DirectPhase,
    held: HoldList,
}

enum DirectPhase {
    Running,
    /// The engine is held, to see whether the host signals it too.
    Probing {
        round: Round,
        until: Duration,
    },
    /// It is on its ladder.
    Stopping {
        round: Round,
    },
}

impl DirectJob {
    pub fn new(engine: Pid) -> Self {
        Self { engine, phase: DirectPhase::Running, held: HoldList::default() }
    }

    pub fn round(&self) -> Option<&Round> {
        match &self.phase {
            DirectPhase::Running => None,
            DirectPhase::Probing { round, .. } | DirectPhase::Stopping { round } => Some(round),
        }
    }

    pub fn step(&mut self, cancels: Vec<Arrival>, context: &mut StepContext) -> NextWake {
        context.forget_ended_runs(None);
        match &mut self.phase {
            DirectPhase::Running => {
                let Some(round) = Round::of(&cancels, self.engine) else { return NextWake::Idle };
                self.phase = DirectPhase::Probing { until: self.held.begin_probe(&round, |_| false, context), round };
            }
            DirectPhase::Probing { round, .. } | DirectPhase::Stopping { round } => {
                round.cancels.extend(&cancels);
                context.tell_runs(&cancels, round);
            }
        }
        self.phase = match std::mem::replace(&mut self.phase, DirectPhase::Running) {
            DirectPhase::Probing { mut round, until } if until <= context.now => {
                context.stop_all_runs(&mut round);
                DirectPhase::Stopping { round }
            }
            phase => phase,
        };
        if let DirectPhase::Probing { until, .. } = self.phase {
            return NextWake::StepAt(until);
        }
        context.climb_ladders();
        self.held.release_all(context);
        NextWake::Idle
    }
}
