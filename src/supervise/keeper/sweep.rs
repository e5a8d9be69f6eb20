//! Killing what a job leaves behind.

use std::time::{Instant, SystemTime};

use nix::sys::signal::Signal;
use nix::unistd::getpid;

use super::census;
use crate::cancel::Kind;
use crate::provider::{self, Named, Provider, TIME_TO_DIE};
use crate::supervise::status::{Outcome, RunStatus};
use crate::sys::os;
use crate::sys::process::{self, Group, Process};

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// After a run that went well: the providers that have lost their engine.
    Providers,
    /// After an error or an orderly cancel: also the programs that a dead provider was waiting for. A daemon
    /// that was started on purpose lives on.
    ProvidersAndTheirWork,
    /// After a forced stop or a crash: also the child's whole group.
    Everything,
}

impl Scope {
    fn after(status: &RunStatus) -> Self {
        match status.outcome() {
            Outcome::Completed if status.has_succeeded() => Self::Providers,
            Outcome::Crashed if status.kind == Kind::Script => Self::ProvidersAndTheirWork,
            Outcome::Forced | Outcome::Crashed => Self::Everything,
            _ => Self::ProvidersAndTheirWork,
        }
    }

    /// For a member of the child's group, or of an engine's.
    fn takes(self, process: &Process) -> bool {
        self == Self::Everything || (self == Self::ProvidersAndTheirWork && os::has_lost_its_provider(process))
    }
}

/// Kills what the job's ending calls for, and waits for it to go. Returns the providers among it.
pub fn sweep(group: Group, engines: &[Process], status: &RunStatus, started_at: SystemTime) -> (Vec<Named>, Scope) {
    let scope = Scope::after(status);
    let began = Instant::now();
    let mut swept = Vec::new();
    // Whatever is left of the job descends from a subreaper's children. With none, the table need not be read.
    while (process::reap_all() || !os::ADOPTS_ORPHANS) && began.elapsed() < TIME_TO_DIE {
        let mut dying = Vec::new();
        for process in census::descendants(group) {
            // A provider that still has a parent belongs to another engine, which a provisioner started.
            let is_adopted = process.parent == getpid() || process.parent.as_raw() == 1;
            let in_group = process.group == group.id() || engines.iter().any(|engine| engine.group == process.group);
            match Provider::of(&process) {
                Some(provider) if is_adopted || (in_group && scope == Scope::Everything) => {
                    dying.extend(provider.kill().inspect(|_| swept.push(provider.named())));
                }
                None if in_group && scope.takes(&process) => {
                    dying.extend(process.handle().filter(|handle| handle.signal(Signal::SIGKILL).is_ok()));
                }
                _ => {}
            }
        }
        if dying.is_empty() {
            process::reap_all();
            break;
        }
        for handle in dying {
            handle.exits_within(TIME_TO_DIE.saturating_sub(began.elapsed()));
        }
    }
    if scope != Scope::Providers {
        provider::remove_dead_sockets(started_at);
    }
    (swept, scope)
}
