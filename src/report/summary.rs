//! What the user is told after an eventful run: what happened, and then what to do.

use super::{End, Outcome, Record, signal_name};
use crate::engine::Engine;
use crate::host::Host;
use crate::invocation::Invocation;
use crate::ladder::{Class, Step};
use crate::message::{self, say, span};
use crate::provider;

/// The report lists them all.
const MOST_LISTED: usize = 20;

pub fn summarise(record: &Record, invocation: &Invocation, engine: &Engine, host: &Host) {
    let outcome = record.outcome();
    if outcome == Outcome::Completed && record.reaped.is_empty() {
        return;
    }
    let engine = engine.label();
    let is_abrupt = matches!(outcome, Outcome::Forced | Outcome::Crashed)
        || (record.deadline_passed && outcome != Outcome::NotStarted);
    let mut lines = Vec::new();
    lines.extend(headline(record, engine));
    if is_abrupt {
        lines.extend(in_flight(record, invocation));
        lines.extend(advice(record, invocation.class, engine));
    }
    if record.lock_may_be_held() && outcome != Outcome::Completed {
        lines.push(format!(
            "the state lock may still be held: `{engine} plan` then fails and shows its ID; \
             once no other run is active, release it with `{engine} force-unlock ID`"
        ));
    } else if is_abrupt && record.takes_lock && matches!(record.end, End::Exited { .. }) {
        lines.push(format!("{engine} shut down in order, so the state lock should be free"));
    }
    let rescue_file = invocation.dir.join("errored.tfstate").metadata().and_then(|file| file.modified());
    if outcome != Outcome::Completed && rescue_file.is_ok_and(|written| written >= record.started_at) {
        lines.push(format!(
            "{engine} wrote its state to errored.tfstate in its working directory, as the backend did not take it: \
             keep that file, and run `{engine} state push errored.tfstate` before the next apply"
        ));
    }
    lines.iter().for_each(|line| say!("{line}"));
    if host.annotates && is_abrupt {
        message::annotate(&lines);
    }
}

fn headline(record: &Record, engine: &str) -> Option<String> {
    let cause = record.cause.map_or("", |cause| cause.text());
    let swept = match &record.reaped[..] {
        [] => String::new(),
        reaped => format!("; killed the leftover {}", provider::list(reaped)),
    };
    let last_force = record.steps.iter().rev().map(|&(step, _)| step).find(|step| step.is_force());
    Some(match (record.outcome(), record.end) {
        (Outcome::Forced, _) => {
            let step = match last_force? {
                Step::Disconnect => "disconnecting the providers",
                Step::KillProviders => "killing the providers",
                Step::SecondInterrupt => "a second interrupt",
                _ => "killing the process group",
            };
            format!("forced stop (exit 124): {cause}, and {engine} ended after {step}")
        }
        (Outcome::NotStarted, _) => format!("{cause}: {engine} was not started"),
        (_, End::KeeperDied { engine_was_running: true, .. }) => {
            format!("tfleash's keeper process died, so {engine} and its process group were killed")
        }
        (_, End::KeeperDied { .. }) => format!("tfleash's keeper process died while {engine} was not running"),
        (Outcome::Crashed, _) if record.aborted => format!("{engine} aborted{swept}"),
        (Outcome::Crashed, End::Exited { engine: exit, .. }) => {
            format!("{engine} died of {}{swept}", signal_name(exit.status() - 128))
        }
        _ if record.deadline_passed => {
            format!("stopped (exit 124): {cause}, and {engine} ended at the first interrupt{swept}")
        }
        // Orphans that were killed before an `init` have been named already.
        _ if swept.is_empty() || record.command == "init" => return None,
        _ => format!("{engine} has ended{swept}"),
    })
}

fn in_flight(record: &Record, invocation: &Invocation) -> Vec<String> {
    if !record.reads_progress {
        let is_of_interest = invocation.class == Class::Writes && record.engine_ran();
        return Vec::from_iter(
            is_of_interest.then(|| "for what was in flight, see the last progress lines above".to_owned()),
        );
    }
    let listed = record.in_flight.iter().take(MOST_LISTED);
    let mut lines: Vec<String> =
        listed.map(|it| format!("in flight: {} ({}, {})", it.address, it.action, span(it.elapsed))).collect();
    match record.in_flight.len() {
        0 => lines.push("the output showed no resource in flight".to_owned()),
        count if count > MOST_LISTED => lines.push(format!("in flight: {} more", count - MOST_LISTED)),
        _ => {}
    }
    lines
}

fn advice(record: &Record, class: Class, engine: &str) -> Vec<String> {
    let may_have = |action: &str| !record.reads_progress || record.in_flight.iter().any(|it| it.action == action);
    let lost_providers =
        record.took(Step::KillProviders) || record.took(Step::SecondInterrupt) || record.engine_crashed();
    let mut lines = Vec::new();
    if record.took(Step::Disconnect) {
        lines.push(
            "if the provider's error above says \"too many open files\", that is the disconnect, and no limit of this machine"
                .to_owned(),
        );
    }
    match class {
        Class::Test if record.was_forced() || record.engine_crashed() => {
            lines.push("the teardown was cut short: look for resources that the test made, and delete them".to_owned());
        }
        Class::Writes if record.engine_ran() => {
            if may_have("create") && lost_providers {
                lines.push(format!(
                    "a resource that was being created may exist and be missing from state: \
                     look for it, then `{engine} import` it or delete it"
                ));
            } else if may_have("create") && record.took(Step::Disconnect) {
                lines.push(
                    "a resource whose provider returned its ID with that error is in state as tainted, \
                     and will be replaced by the next apply; `state list` shows whether it is there"
                        .to_owned(),
                );
            }
            if record.was_cut_short() {
                lines.push(format!(
                    "{engine} may not have saved its state, so even changes that it finished may be missing from it"
                ));
            }
            if record.was_cut_short() || ["create", "update", "delete"].into_iter().any(may_have) {
                lines.push(format!("run `{engine} plan` and check these before the next apply"));
            }
        }
        _ => {}
    }
    lines
}
