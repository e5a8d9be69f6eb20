//! Which processes of the table belong to this run, and what they are.

use nix::unistd::getpid;

use crate::engine::{is_engine_name, is_real_engine, is_tfleash};
use crate::provider::Provider;
use crate::sys::os;
use crate::sys::process::{Group, Process};

/// The run's providers: those in the engine's group, and those that left it.
pub fn providers(group: Group) -> Vec<Provider> {
    let table = Process::all();
    let has_parent_in_group = |child: &Process| table.iter().any(|it| it.pid == child.parent && it.group == group.id());
    let is_ours = |it: &Process| it.group == group.id() || it.parent == getpid() || has_parent_in_group(it);
    table.iter().filter_map(Provider::of).filter(|provider| is_ours(&provider.process)).collect()
}

/// Returns those that it killed.
pub fn kill_providers(group: Group) -> Vec<Provider> {
    providers(group).into_iter().filter(|provider| provider.kill().is_some()).collect()
}

/// The real engines in `group`, known by their file or by having a provider.
pub fn engines(group: Group) -> Vec<Process> {
    find_engines(group, |process| {
        os::executable(process.pid).is_some_and(|file| file.metadata().is_ok_and(|it| is_real_engine(&file, it.len())))
    })
}

/// What has to end after a shim has died: those engines, and whatever has an engine's name.
pub fn heirs(group: Group) -> Vec<Process> {
    find_engines(group, |process| is_engine_name(&process.name))
}

fn find_engines(group: Group, looks_like_one: fn(&Process) -> bool) -> Vec<Process> {
    let members: Vec<Process> =
        Process::all().into_iter().filter(|it| it.group == group.id() && it.pid != getpid()).collect();
    let has_provider =
        |parent: &Process| members.iter().any(|it| it.parent == parent.pid && Provider::of(it).is_some());
    members
        .iter()
        .filter(|it| Provider::of(it).is_none() && (looks_like_one(it) || has_provider(it)))
        .cloned()
        .collect()
}

/// The fronts of the runs inside a script that are not in its `group`, as under `timeout` or `set -m`.
pub fn fronts_outside(group: Group) -> Vec<Process> {
    let table = Process::all();
    let children = |parent| table.iter().filter(move |it| it.parent == parent);
    let is_own = |process: &Process| os::executable(process.pid).is_some_and(|file| is_tfleash(&file));
    let (mut fronts, mut to_visit) = (Vec::new(), Vec::from_iter(children(getpid())));
    // What lies below a front is that run's business. A keeper whose front has died needs no telling.
    while let Some(process) = to_visit.pop() {
        if !is_own(process) {
            to_visit.extend(children(process.pid));
        } else if process.group != group.id() && children(process.pid).any(is_own) {
            fronts.push(process.clone());
        }
    }
    fronts
}
