//! Every object that a dead run may have created ends up in state, shown to be gone, or named to a person.
//!
//! The objects are on a real Kubernetes API, and are known by their uids. A stack is *whole* if, after one more apply,
//! the cluster and the state hold the same objects, and nothing that the dead run made has been made again.

mod afterwards;
mod changes;
mod evidence;
mod guard;
mod interrupted;
mod next_plan;
mod others;
mod stack;
mod usage;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let files = [
        interrupted::cases,
        evidence::cases,
        others::cases,
        changes::cases,
        afterwards::cases,
        usage::cases,
        next_plan::cases,
        guard::cases,
    ];
    files.into_iter().flat_map(|cases| cases()).collect()
}
