//! What can be done to a job. A new fault is a variant, a row in the tables that draw it, and an arm in `inflict`.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::reader::Reader;
use super::trial::Trial;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Pid,
    Group,
    Everyone,
}

/// With no tfleash, a keeper is the engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The process that the host started: the front, unless a caller stands above it.
    Top,
    OldestKeeper,
    YoungestKeeper,
    Engine,
    Provider,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Signal(Signal, Target),
    /// Twice, this far apart.
    Repeat(Signal, Target, Duration),
    CtrlC,
    Kill(Part),
    StopAndContinue(Part),
    /// A terminal hangs up.
    CloseReader,
    /// The reader stops reading, and the job is then cancelled.
    StallReader,
    OtherInits,
}

/// Each row is a weight, and how to draw that kind of fault.
type Table = &'static [(usize, fn(&mut Rng) -> Fault)];

impl Fault {
    pub const DIRECT: Table = &[
        (5, signal),
        (2, repeat),
        (4, kill),
        (2, pause),
        (1, |_| Self::CloseReader),
        (1, |_| Self::StallReader),
        (1, |_| Self::OtherInits),
    ];
    pub const COMPOSED: Table = &[
        (26, signal),
        (5, repeat),
        (6, kill),
        (2, pause),
        (2, |_| Self::CloseReader),
        (2, |_| Self::StallReader),
        (1, |_| Self::OtherInits),
    ];
    pub const AT_A_TERMINAL: Table =
        &[(10, |_| Self::CtrlC), (4, signal), (1, repeat), (2, kill), (1, pause), (1, |_| Self::CloseReader)];

    pub fn draw(rng: &mut Rng, table: Table) -> Self {
        let lots: Vec<_> = table.iter().flat_map(|&(weight, draw)| vec![draw; weight]).collect();
        rng.choice(lots).unwrap()(rng)
    }

    /// Whether it is a host's or a user's way to say "stop".
    pub fn is_cancel(self) -> bool {
        matches!(self, Self::Signal(..) | Self::Repeat(..) | Self::CtrlC | Self::StallReader | Self::Kill(Part::Top))
    }

    /// Whether the job should succeed all the same.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::StopAndContinue(_) | Self::OtherInits)
    }

    pub fn inflict(self, trial: &Trial, run: &Run, reader: &mut Reader) -> Inflicted {
        let victim = match self {
            Self::Kill(part) | Self::StopAndContinue(part) => find(trial, run, part),
            _ => Some(run.top.clone()),
        };
        let has_landed = victim.as_ref().is_some_and(Proc::is_alive);
        let hit = |signal| victim.iter().for_each(|process| process.signal(signal));
        let send = |signal, target| match target {
            Target::Pid if !trial.is_reference_for_a_script() => run.signal(signal),
            Target::Pid | Target::Group => run.signal_group(signal),
            Target::Everyone => {
                // In the middle of its `exec` the top process shows no environment, and the lab would miss it.
                let others = trial.lab.processes().into_iter().filter(|process| process.pid != run.top.pid);
                [run.top.clone()].into_iter().chain(others).for_each(|process| process.signal(signal));
            }
        };
        let mut other_inits = Vec::new();
        match self {
            Self::Signal(signal, target) => send(signal, target),
            Self::Repeat(signal, target, gap) => {
                send(signal, target);
                reader.read_for(gap);
                send(signal, target);
            }
            Self::CtrlC => reader.press_ctrl_c(),
            Self::Kill(_) => hit(SIGKILL),
            Self::StopAndContinue(_) => {
                hit(SIGSTOP);
                reader.read_for(Duration::from_millis(300));
                hit(SIGCONT);
            }
            Self::CloseReader => reader.close(),
            Self::StallReader => {
                reader.stall_for(if trial.plan.stalls_for_good() { PATIENCE } else { Duration::from_secs(3) });
                sleep(Duration::from_millis(300));
                send(SIGTERM, Target::Pid);
            }
            Self::OtherInits => other_inits = ["one", "two"].map(|dir| trial.start_other_init(dir)).into(),
        }
        Inflicted { has_landed, other_inits }
    }
}

pub struct Inflicted {
    /// Its target was alive.
    pub has_landed: bool,
    pub other_inits: Vec<Run>,
}

fn find(trial: &Trial, run: &Run, part: Part) -> Option<Proc> {
    // In order of birth.
    let running = |program: &std::path::Path| -> Vec<Proc> {
        trial.lab.processes().into_iter().filter(|process| process.runs(program)).collect()
    };
    // Unlike the fork that syncs a journal, a keeper has left its front's group.
    let is_keeper = |it: &Proc| it.is_forked && Proc::of(it.parent).is_some_and(|front| front.group != it.group);
    let keepers = || running(&tfleash()).into_iter().filter(is_keeper);
    match part {
        Part::Top => Some(run.top.clone()),
        Part::Provider => trial.lab.providers().pop(),
        Part::OldestKeeper if trial.is_wrapped() => keepers().next(),
        Part::YoungestKeeper if trial.is_wrapped() => keepers().next_back(),
        _ => running(&trial.lab.engine.path).into_iter().next(),
    }
}

fn signal_and_target(rng: &mut Rng) -> (Signal, Target) {
    let signal = rng.choice([SIGINT, SIGINT, SIGTERM, SIGTERM, SIGHUP]).unwrap();
    (signal, rng.choice([Target::Pid, Target::Group, Target::Everyone]).unwrap())
}

fn signal(rng: &mut Rng) -> Fault {
    let (signal, target) = signal_and_target(rng);
    Fault::Signal(signal, target)
}

fn repeat(rng: &mut Rng) -> Fault {
    let (signal, target) = signal_and_target(rng);
    Fault::Repeat(signal, target, Duration::from_millis(rng.choice([1, 50, 150, 1200]).unwrap()))
}

fn part(rng: &mut Rng) -> Part {
    let keeper = rng.choice([Part::OldestKeeper, Part::YoungestKeeper]).unwrap();
    rng.choice([Part::Top, keeper, Part::Engine, Part::Provider]).unwrap()
}

fn kill(rng: &mut Rng) -> Fault {
    Fault::Kill(part(rng))
}

fn pause(rng: &mut Rng) -> Fault {
    Fault::StopAndContinue(part(rng))
}
