//! `tfleash self status` and `tfleash self stop`

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::signal::Signal;
use nix::unistd::getpid;
use serde::Serialize;

use super::{print, print_json};
use crate::cancel::STOP_SIGNAL;
use crate::config::Settings;
use crate::host::Host;
use crate::invocation::Subcommand;
use crate::journal::file::Reader;
use crate::journal::operations::InFlight;
use crate::journal::{Run, folder, report, summary};
use crate::message::{say, span};
use crate::supervise::send;

#[derive(Serialize)]
struct Status {
    runs: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    run: String,
    state: &'static str,
    command: Subcommand,
    dir: String,
    workspace: Option<String>,
    job: Option<String>,
    pid: i32,
    started_at: String,
    in_flight: Vec<InFlight>,
}

pub fn status(settings: &Settings, as_json: bool) -> bool {
    let mut runs = Vec::new();
    let mut lines = Vec::new();
    for journal in settings.journal.iter().flat_map(|dir| folder::all(dir)) {
        let (record, is_live) = journal.record();
        let run = &journal.run;
        let state = match is_live {
            true if record.is_stopping() => "stopping",
            true => "running",
            false if record.is_unsettled() => "dead",
            false => continue,
        };
        let now = if is_live { run.started_at().elapsed().unwrap_or_default() } else { record.last_at };
        let in_flight = record.operations.in_flight(now);
        let job = run.job.as_ref().map(|job| format!(", job {job}")).unwrap_or_default();
        let since = humantime::format_rfc3339_seconds(run.started_at());
        lines.push(format!(
            "{}  {state:<8}  {} in {} (pid {}, since {since}{job})",
            run.id,
            run.command,
            run.dir,
            run.front.pid()
        ));
        lines.extend(summary::list_in_flight(&in_flight).iter().map(|line| format!("  {line}")));
        let Run { id, command, dir, workspace, job, front, .. } = run.clone();
        runs.push(Listed {
            run: id,
            state,
            command,
            dir,
            workspace,
            job,
            pid: front.pid().as_raw(),
            started_at: report::started_at(run),
            in_flight,
        });
    }
    if as_json {
        return print_json(&Status { runs });
    }
    if lines.is_empty() { print("no runs") } else { lines.iter().all(|line| print(line)) }
}

/// Returns whether each run was found and has ended.
pub fn stop(settings: &Settings, names: &[String]) -> Result<bool> {
    if names.is_empty() && settings.job.is_none() {
        bail!("name the runs to stop, as `tfleash self status` lists them, or set TFLEASH_JOB");
    }
    let Some(dir) = &settings.journal else {
        say!("no run keeps a journal here, so none can be found: set TFLEASH_JOURNAL to a folder");
        return Ok(names.is_empty());
    };
    // A job that this command is a step of would never end while it waits.
    let is_meant = |run: &Run| match names {
        [] => run.job == settings.job && !run.is_above(getpid()),
        _ => names.contains(&run.id),
    };
    let give_up = Host::detect().times(settings).longest_stop().map(|limit| Instant::now() + limit);
    let mut seen = Vec::new();
    let mut all_ended = true;
    // A run may start while others are being stopped, as from a trap.
    loop {
        let mut journals = folder::all(dir);
        journals.retain(|journal| is_meant(&journal.run) && !seen.contains(&journal.run.id));
        if journals.is_empty() {
            break;
        }
        let told: Vec<bool> =
            journals.iter().map(|journal| !journal.is_live() || tell(&journal.run, &journals)).collect();
        for (journal, is_told) in journals.iter().zip(told) {
            while is_told && journal.is_live() && give_up.is_none_or(|at| Instant::now() < at) {
                std::thread::sleep(Duration::from_millis(20));
            }
            all_ended &= show_end(journal);
            seen.push(journal.run.id.clone());
        }
    }
    for name in names.iter().filter(|name| !seen.contains(name)) {
        say!("there is no run {name}: it may have ended in order; `tfleash self status` lists the others");
        all_ended = false;
    }
    if all_ended && seen.is_empty() {
        return Ok(print("no runs to stop"));
    }
    Ok(all_ended)
}

/// Returns whether the run is now stopping.
fn tell(run: &Run, all: &[Reader]) -> bool {
    if run.is_above(getpid()) {
        say!("{run} cannot be stopped from inside itself");
        return false;
    }
    let Some(supervisor) = run.keeper.process().or(run.front.process()) else {
        say!("{run} cannot be reached from here: it is in another container, or /proc is missing");
        return false;
    };
    // A run inside a script that is being stopped too is left to that script, which first holds its callers.
    let is_inner = all.iter().any(|other| other.run.id != run.id && other.run.is_above(run.keeper.pid()));
    if !is_inner {
        send::signal(&supervisor, STOP_SIGNAL);
        send::signal(&supervisor, Signal::SIGCONT);
    }
    say!("waiting for {run} to stop");
    true
}

fn show_end(journal: &Reader) -> bool {
    let (record, is_live) = journal.record();
    let run = &journal.run;
    if is_live {
        print(&format!("{run}: still running after {}", span(run.started_at().elapsed().unwrap_or_default())));
        return false;
    }
    let status = record.status.ended.map(|exit| format!(", status {}", exit.status())).unwrap_or_default();
    let cause = record.status.cause().map(|cause| format!(" ({})", cause.text())).unwrap_or_default();
    print(&format!("{run}: {}{cause}{status}", record.status.outcome().key().replace('_', " ")));
    let lines = summary::lines(&record);
    lines.iter().for_each(|line| _ = print(&format!("  {line}")));
    if Host::detect().annotates && record.status.is_abrupt() && record.status.was_abandoned {
        summary::annotate(&lines);
    }
    if !record.is_unsettled() {
        journal.remove();
    }
    true
}
