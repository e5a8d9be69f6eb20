//! Every object that a dead run may have created ends up in state, shown to be gone, or named to a person.
//!
//! The objects are on a real Kubernetes API, and are known by their uids. A stack is *whole* if, after one more apply,
//! the cluster and the state hold the same objects, and nothing that the dead run made has been made again.

mod afterwards;
mod changes;
mod flags_and_rights;
mod guard;
mod incomplete_records;
mod interrupted;
mod next_plan;
mod other_stacks;
mod stack;
