//! The two processes around the engine.
//!
//! ```text
//! caller ── front ──link── keeper ── engine ── providers, provisioners
//!           caller's group  own group  own group
//! ```
//!
//! A [`Setup`] forks into the two. The [`front`] is the pid that the caller knows, and the [`keeper`] does the work. There
//! are three places to attach to a keeper: before [`Keeper::start`], as its [`Listener`], and before [`Keeper::finish`].

mod clock;
mod event;
mod front;
mod keeper;
mod link;
mod messages;
mod narrate;
mod relay;
mod script;
mod setup;
mod status;

pub use event::{Event, Listener, Wishes};
pub use keeper::census::{of_invocation, of_script};
pub use keeper::{Keeper, disconnect, send};
pub use script::guests::check_in;
pub use setup::{BUDGET_NOTE, Setup, Side, Task, lacks_budget};
pub use status::{Caller, Crash, Outcome, RunStatus};
