//! What a kill's seed stands for. These seeds are apart from those of the other faults.

use fastrand::Rng;

use super::evidence::Evidence;
use super::stack::Stack;
use crate::support::*;

/// What is done first about the dead run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reaction {
    Recover,
    /// Someone frees the lock, and runs `recover` only if tfleash refuses a later command.
    FreeLock,
    /// Someone frees the lock and applies without tfleash, and only then runs `recover`.
    BareRetry,
}

/// The command after that. Unless it is `destroy`, the changed stack is applied in the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextCommand {
    Apply,
    /// The plan that the dead run was applying.
    SavedPlan,
    Destroy,
    /// The same directory is applied to another state.
    ApplyElsewhere,
}

#[derive(Debug)]
pub struct KillPlan {
    pub seed: u64,
    pub engine: String,
    pub is_json: bool,
    pub has_saved_plan: bool,
    pub has_local_state: bool,
    pub parallelism: u8,
    /// Otherwise the engine is stopped first, and the kill comes once its journal is known to be whole.
    pub is_sudden: bool,
    /// Counted from 1, among the lines that begin or end a create or a delete.
    pub fatal_line: usize,
    pub evidence: Evidence,
    pub reaction: Reaction,
    pub next: NextCommand,
    pub stack: Stack,
}

impl KillPlan {
    pub fn from_seed(seed: u64) -> Self {
        use NextCommand::{Apply, ApplyElsewhere, Destroy, SavedPlan};
        use Reaction::{BareRetry, FreeLock, Recover};

        let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let stack = Stack::draw(rng);
        let evidence = rng.choice(Evidence::ALL).unwrap();
        // Only a record that is sure to be whole can still name a leak once a retry has taken its address. And only
        // one that tfleash finds by itself can warn someone who does not call `recover`.
        let reactions: &[Reaction] = match evidence {
            Evidence::Journal | Evidence::Terminal => &[Recover, Recover, FreeLock, FreeLock, BareRetry],
            Evidence::Log => &[Recover, Recover, BareRetry],
            Evidence::Copy | Evidence::Nothing => &[Recover],
        };
        let reaction = *rng.choice(reactions).unwrap();
        let next = rng.choice([Apply, Apply, Apply, SavedPlan, Destroy, ApplyElsewhere]).unwrap();
        Self {
            seed,
            is_json: rng.bool(),
            has_saved_plan: rng.u8(..5) == 0 || next == SavedPlan,
            has_local_state: rng.u8(..4) == 0,
            is_sudden: rng.u8(..3) > 0,
            parallelism: rng.choice([1, 1, 2, 10]).unwrap(),
            fatal_line: rng.usize(1..=2 * stack.operations()),
            evidence,
            reaction,
            next,
            stack,
            // Drawn last, since how many engines there are depends on the machine.
            engine: rng.choice(Engine::labels(Engines::Modern)).unwrap(),
        }
    }
}
