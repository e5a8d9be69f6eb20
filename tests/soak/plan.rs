//! What a seed stands for: an engine, a job, a fault and its instant.

use std::time::Duration;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Into a cache that lacks one of its two providers.
    Init,
    Apply,
    /// With a provider that is deaf to the interrupt.
    StuckApply,
    StuckPlan,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Pid,
    Group,
    Everyone,
}

/// With no tfleash, the front is the top process and the keeper is the engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Front,
    Keeper,
    Engine,
    Provider,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Signal(Signal, Target),
    /// Twice, this far apart.
    Repeat(Signal, Target, Duration),
    Kill(Part),
    StopAndContinue(Part),
    CloseReader,
    /// The reader stops reading, and the job is then cancelled.
    StallReader,
    OtherInits,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub engine: String,
    pub job: Job,
    pub has_local_state: bool,
    pub fault: Fault,
    /// As a share of the time that the job takes when left alone, or takes to get stuck.
    pub instant: f64,
}

impl Plan {
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let signal = rng.choice([SIGINT, SIGTERM, SIGHUP]).unwrap();
        let target = rng.choice([Target::Pid, Target::Group, Target::Everyone]).unwrap();
        let part = rng.choice([Part::Front, Part::Keeper, Part::Engine, Part::Provider]).unwrap();
        let fault = match rng.u8(..16) {
            0..5 => Fault::Signal(signal, target),
            5..7 => Fault::Repeat(signal, target, Duration::from_millis(rng.choice([1, 50, 150, 1200]).unwrap())),
            7..11 => Fault::Kill(part),
            11..13 => Fault::StopAndContinue(part),
            13 => Fault::CloseReader,
            14 => Fault::StallReader,
            _ => Fault::OtherInits,
        };
        let job = rng
            .choice([Job::Init, Job::Init, Job::Apply, Job::Apply, Job::Apply, Job::StuckApply, Job::StuckPlan])
            .unwrap();
        // One in five comes in the first moments, while the processes are still being set up.
        let instant = if rng.u8(..5) == 0 { rng.f64().powi(2) * 0.02 } else { rng.f64() * 1.1 };
        let engine = rng.choice(Engine::labels(Engines::Every)).unwrap();
        Self { seed, engine, job, has_local_state: rng.bool(), fault, instant }
    }
}
