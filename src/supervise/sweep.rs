//! Killing what a run leaves behind.

use std::time::Instant;

use nix::sys::signal::Signal;
use nix::unistd::getpid;

use super::members;
use crate::provider::{Provider, TIME_TO_DIE};
use crate::sys::os;
use crate::sys::process::{self, Group, Process};

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// After a run that went well.
    Providers,
    /// After an error or an orderly cancel: also the programs that a dead provider was waiting for. A daemon
    /// that was started on purpose lives on.
    ProvidersAndTheirWork,
    /// After a forced stop or a crash: the engine's whole group, and providers that left it.
    Everything,
}

impl Scope {
    fn takes(self, member: &Process) -> bool {
        match self {
            Self::Providers => false,
            Self::ProvidersAndTheirWork => os::has_lost_its_provider(member),
            Self::Everything => true,
        }
    }
}

/// Reaps the engine, kills what `scope` names and waits for it to go. Returns the providers among it.
///
/// The engine must still be unreaped, which keeps the group's id from being reused.
pub fn sweep(group: Group, scope: Scope, adopts_orphans: bool) -> Vec<Provider> {
    let mut reaped: Vec<Provider> = Vec::new();
    if scope == Scope::Everything {
        // One by one first, while their sockets can still be looked up.
        reaped.extend(members::kill_providers(group));
        group.signal(Signal::SIGKILL);
    }
    let began = Instant::now();
    // Whatever is left of the run descends from a subreaper's children. With none, the table need not be read.
    while (process::reap_all() || !adopts_orphans) && began.elapsed() < TIME_TO_DIE {
        let mut dying = Vec::new();
        for process in Process::all() {
            let in_group = process.group == group.id();
            // A provider that still has a parent belongs to another engine, which a provisioner started.
            let is_adopted =
                || process.parent == getpid() || (!adopts_orphans && in_group && process.parent.as_raw() == 1);
            if let Some(provider) = Provider::of(&process).filter(|_| is_adopted()) {
                let handle = provider.kill();
                if handle.is_some() && !reaped.iter().any(|known| known.process.pid == process.pid) {
                    reaped.push(provider);
                }
                dying.extend(handle);
            } else if in_group && scope.takes(&process) {
                dying.extend(process.handle().filter(|handle| handle.signal(Signal::SIGKILL).is_ok()));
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
    reaped
}
