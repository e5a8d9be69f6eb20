//! What is set up for a job before tfleash forks into the front and the keeper.

use std::time::Duration;

use super::clock::Clock;
use super::guests::LinkToScript;
use super::output::Output;
use super::path_links::PathLinks;
use crate::job::{Cause, Times};
use crate::journal::Journal;
use crate::sys::process::Handle;
use crate::sys::terminal::Terminal;
use crate::sys::tripwire::Tripwire;

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Duration,
    pub cause: Cause,
}

/// What the settings and the host mean for one job.
#[derive(Clone, Copy)]
pub struct Terms {
    pub times: Times,
    pub deadline: Option<Deadline>,
    pub may_disconnect: bool,
    pub lacks_budget: bool,
    /// The child gets the terminal before it asks.
    pub lends_terminal: bool,
    /// It runs in CI, and its input is no terminal.
    pub is_unattended: bool,
}

/// What a keeper works with. It is set up before the fork, so that the front has it too.
pub struct Gear {
    pub journal: Journal,
    pub terms: Terms,
    pub clock: Clock,
    pub output: Output,
    pub terminal: Terminal,
    pub ancestors: Vec<Handle>,
    pub links: Option<PathLinks>,
    /// To the tfleash around the script that this run is in.
    pub script: Option<LinkToScript>,
    /// Interrupts the engine if the front and the keeper are both killed. It cannot save one whose output they
    /// relayed: that dies of SIGPIPE at its next line.
    pub backstop: Option<Tripwire>,
}
