//! What the user is told after an eventful run: what happened, and then what to do.

use nix::sys::signal::Signal;

use super::Record;
use super::operations::InFlight;
use crate::cancel::{Cause, Class, Step};
use crate::engine::output::{StateLock, Verb};
use crate::host::Host;
use crate::invocation::Subcommand;
use crate::message::{self, say, span};
use crate::provider;
use crate::supervise::{Crash, Outcome};
use crate::sys::signals;

const LOG: [&str; 2] = ["--log", "FILE"];
/// The report lists them all.
const MOST_LISTED: usize = 20;

pub fn summarise(record: &Record, host: &Host) {
    let lines = lines(record);
    lines.iter().for_each(|line| say!("{line}"));
    if host.annotates && record.status.is_abrupt() {
        annotate(&lines);
    }
}

/// The host cuts an annotation short, so the advice goes ahead of the list.
pub fn annotate(lines: &[String]) {
    let (list, advice): (Vec<String>, _) = lines.iter().cloned().partition(|line| line.starts_with("in flight: "));
    if !advice.is_empty() {
        message::annotate(&[advice, list].concat());
    }
}

/// Empty after a run that went well.
pub fn lines(record: &Record) -> Vec<String> {
    match record.run.class() {
        Some(class) => of_run(record, class),
        None => of_script(record),
    }
}

/// An inner run speaks for itself, so this only names them.
fn of_script(record: &Record) -> Vec<String> {
    let status = forced_status(record);
    let mut lines = Vec::new();
    match record.status.stopping.deadline.map(Cause::text) {
        Some(cause) if record.status.stopping.substitute_signal == Some(Signal::SIGKILL) => {
            lines.push(format!("forced stop{status}: {cause}, and the script was killed as it would not end"));
        }
        _ if record.status.was_forced() => lines.extend(headline(record)),
        Some(cause) => lines.push(format!("stopped{status}: {cause}")),
        None => {}
    }
    lines.extend(list_runs("the cancel cut short", &record.status.stopping.cut_short));
    lines.extend(list_runs("refused after the cancel", &record.status.stopping.refused));
    lines.extend(list_runs("started after the cancel", &record.status.stopping.started_after));
    if !record.status.stopping.forced.is_empty() || record.status.stopping.last_force().is_some() {
        lines.push(
            "an engine had to be forced: what it was creating may be missing from state; \
                    run `tfleash self recover --log FILE` in its directory, with this output"
                .to_owned(),
        );
    }
    lines
}

fn list_runs(heading: &str, runs: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = runs.iter().take(MOST_LISTED).map(|run| format!("{heading}: {run}")).collect();
    if runs.len() > MOST_LISTED {
        lines.push(format!("{heading}: {} more", runs.len() - MOST_LISTED));
    }
    lines
}

fn of_run(record: &Record, class: Class) -> Vec<String> {
    let engine = &record.run.engine;
    let is_eventful = record.status.outcome() != Outcome::Completed;
    let mut lines = Vec::from_iter(headline(record));
    let cut_a_create = record.saw_progress() && record.may_have_cut(Verb::Create);
    if record.status.has_started && record.observed.blocked_by.is_none() && (record.status.is_abrupt() || cut_a_create)
    {
        lines.extend(in_flight(record, class));
        lines.extend(advice(record, class, engine));
    }
    match &record.observed.blocked_by {
        Some(lock) if is_eventful || !lock.id.is_empty() => lines.extend(of_refused_lock(record, lock)),
        _ if record.lock_may_be_held() && !record.run.lock_outlives_it() => {}
        _ if record.lock_may_be_held() && (is_eventful || record.observed.errored_state) => {
            let release = match record.run.changes_objects() {
                true => record.run.recover_command(&["--unlock=ID"]),
                false => format!("{engine} force-unlock ID"),
            };
            lines.push(format!(
                "the state lock may still be held: the next run then fails and shows its ID; \
                 once no other run is active, release it with `{release}`"
            ));
        }
        _ if record.status.is_abrupt() && record.run.takes_lock && would_see_a_refused_unlock(record) => {
            lines.push(format!("{engine} shut down in order, so the state lock should be free"));
        }
        _ => {}
    }
    if record.observed.errored_state {
        lines.push(format!(
            "{engine} wrote its state to errored.tfstate in its working directory, as the backend did not take it: \
             keep that file, and run `{}` or `{engine} state push errored.tfstate` before the next apply",
            record.run.recover_command(&[])
        ));
    }
    if record.run.command == Subcommand::ForceUnlock && record.status.has_succeeded() {
        lines.push(format!(
            "if that lock's run was an apply, what it created may be missing from state: \
             run `{}` before the next apply",
            record.run.recover_command(&[])
        ));
    }
    lines
}

/// Whoever meets a dead run's lock is the first to learn of that run, so this is where the way back begins.
fn of_refused_lock(record: &Record, lock: &StateLock) -> Vec<String> {
    let engine = &record.run.engine;
    let mut holder = match lock.who.is_empty() {
        true => "another run holds it".to_owned(),
        false => format!("{} has held it since {}", lock.who, lock.created),
    };
    holder.extend(lock.purpose().map(|purpose| format!(", for {purpose}")));
    holder.extend((!lock.id.is_empty()).then(|| format!(" (ID {})", lock.id)));
    let advice = match lock.is_of_a_plan() {
        // Such a lock goes with its holder, so that is alive.
        _ if lock.id.is_empty() || !record.run.lock_outlives_it() => None,
        true => Some(format!(
            "a plan needs no recovery: if that job is dead, run `{}`",
            shell_words::join([engine, "force-unlock", &lock.id])
        )),
        false => Some(format!(
            "if that job is dead, run `{}` to release the lock and repair the state",
            record.run.recover_command(&[&format!("--unlock={}", lock.id)])
        )),
    };
    [format!("{engine} never had the state lock: {holder}")].into_iter().chain(advice).collect()
}

/// It shows only among the engine's errors, which `-json` sends to stdout and a shim may send anywhere.
fn would_see_a_refused_unlock(record: &Record) -> bool {
    record.observed.reads_errors && record.run.shows_progress && record.status.ending.keeper.is_none()
}

fn forced_status(record: &Record) -> &'static str {
    if record.status.status_reaches_the_user() { " (exit 124)" } else { "" }
}

fn headline(record: &Record) -> Option<String> {
    let engine = &record.run.engine;
    let cause = record.status.cause().map_or("", Cause::text);
    let swept = match &record.status.ending.reaped[..] {
        [] => String::new(),
        reaped => format!("; killed the leftover {}", provider::list(reaped)),
    };
    let status = forced_status(record);
    let last_force = record.status.stopping.last_force();
    Some(match (record.status.outcome(), record.status.crash()) {
        (Outcome::Forced, _) => {
            let step = match last_force? {
                Step::Disconnect => "disconnecting the providers",
                Step::KillProviders => "killing the providers",
                Step::SecondInterrupt => "a second interrupt",
                _ => "killing the process group",
            };
            format!("forced stop{status}: {cause}, and {engine} ended after {step}")
        }
        (Outcome::NotStarted, _) if record.status.cause().is_none() => return None,
        (Outcome::NotStarted, _) => format!("{cause}: {engine} was not started"),
        (_, Some(Crash::Unseen)) => format!("tfleash was killed outright while {engine} was running"),
        (_, Some(Crash::Aborted)) => format!("{engine} aborted{swept}"),
        (_, Some(Crash::Signal(number))) => format!("{engine} died of {}{swept}", signals::name(number)),
        (Outcome::Crashed, None) => format!("one of tfleash's two processes died while {engine} was not running"),
        _ if record.status.stopping.deadline.is_some() => {
            format!("stopped{status}: {cause}, and {engine} ended at the first interrupt{swept}")
        }
        // Orphans that were killed before an `init` have been named already.
        _ if swept.is_empty() || record.run.command == Subcommand::Init => return None,
        _ => format!("{engine} has ended{swept}"),
    })
}

fn in_flight(record: &Record, class: Class) -> Vec<String> {
    let mut lines = list_in_flight(&record.in_flight());
    if record.may_have_missed_progress() && class == Class::Writes {
        lines.push("it is not known what was in flight: see any progress lines above".to_owned());
    } else if !record.may_have_missed_progress() && lines.is_empty() {
        lines.push("the output showed no resource in flight".to_owned());
    }
    lines
}

pub fn list_in_flight(in_flight: &[InFlight]) -> Vec<String> {
    let listed = in_flight.iter().take(MOST_LISTED);
    let mut lines: Vec<String> = listed
        .map(|open| format!("in flight: {} ({}, {})", open.address, open.action.key(), span(open.elapsed)))
        .collect();
    if in_flight.len() > MOST_LISTED {
        lines.push(format!("in flight: {} more", in_flight.len() - MOST_LISTED));
    }
    lines
}

fn advice(record: &Record, class: Class, engine: &str) -> Vec<String> {
    let lost_providers = record.status.took(Step::KillProviders)
        || record.status.stopping.host_hit_providers
        || record.status.ended_abruptly();
    let mut lines = Vec::new();
    if record.status.took(Step::Disconnect) && record.observed.too_many_files {
        lines.push(
            "the provider's \"too many open files\" comes from being cut off, not from a limit of this machine"
                .to_owned(),
        );
    }
    match class {
        Class::Test if record.status.ended_abruptly() || record.status.took(Step::SecondInterrupt) => {
            lines.push("the teardown was cut short: look for resources that the test made, and delete them".to_owned());
        }
        Class::Test if record.status.took(Step::KillProviders) => {
            lines.push(
                "what the stuck call was creating is unknown to the teardown: look for it, and delete it".to_owned(),
            );
        }
        Class::Writes => {
            if record.may_have_cut(Verb::Create) && lost_providers {
                lines.push("a resource that was being created may exist and be missing from state".to_owned());
            } else if record.may_have_cut(Verb::Create) {
                lines.push(
                    "what was being created may be in state as tainted, for the next apply to replace; \
                     `state list` shows whether it is there"
                        .to_owned(),
                );
            }
            if record.status.ended_abruptly() {
                lines.push(format!(
                    "{engine} may not have saved its state, so even changes that it finished may be missing from it"
                ));
            }
            if record.may_have_lost_work() {
                let needs_log = record.may_have_missed_progress() || !record.has_journal;
                lines.push(match needs_log {
                    true => format!(
                        "run `{}` here, with this output, before the next apply",
                        record.run.recover_command(&LOG)
                    ),
                    false => format!("run `{}` here before the next apply", record.run.recover_command(&[])),
                });
                lines.extend(Host::detect().is_ci().then(|| advice_for_a_lost_runner(record)));
            } else if record.status.ended_abruptly()
                || [Verb::Update, Verb::Delete].iter().any(|&action| record.may_have_cut(action))
            {
                lines.push(format!("run `{engine} plan` and check these before the next apply"));
            }
        }
        _ => {}
    }
    lines
}

/// A CI job's machine is usually thrown away before anyone reads its log.
fn advice_for_a_lost_runner(record: &Record) -> String {
    let way = match record.is_copied {
        true => format!("download the journals, and run `{}`", record.run.recover_command(&[])),
        false => format!("download this job's log, and run `{}`", record.run.recover_command(&LOG)),
    };
    format!("once this runner has gone: check out the same commit, run `{} init`, {way}", record.run.engine)
}
