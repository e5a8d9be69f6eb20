//! The line for `TFLEASH_REPORT`. Its format is stable: see `docs/reference/formats.md`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::operations::InFlight;
use super::{Record, Run};
use crate::cancel::{Cause, Step};
use crate::engine::output::StateLock;
use crate::invocation::Subcommand;
use crate::message::{json_text, say};
use crate::provider::Named;
use crate::sys::process::Exit;
use crate::sys::signals;

const VERSION: u32 = 1;

/// Adds the run's line to `path` in one write, so that parallel jobs can share the file.
pub fn append(path: &Path, record: &Record, cache: Option<impl Serialize>, exit: Exit) {
    let line = format!("{}{}\n", if ends_mid_line(path) { "\n" } else { "" }, json_text(&to_json(record, cache, exit)));
    // Non-blocking, in case it is a FIFO that nobody reads.
    let file = File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
        say!("cannot write to the file that TFLEASH_REPORT names: {error}");
    }
}

/// As a full disk leaves it.
fn ends_mid_line(path: &Path) -> bool {
    // Reading a FIFO would take a line from whoever collects them.
    let Some(length) = path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len()) else { return false };
    let mut last = [b'\n'];
    let _ = File::open(path).and_then(|file| file.read_exact_at(&mut last, length.saturating_sub(1)));
    last != *b"\n"
}

pub fn started_at(run: &Run) -> String {
    humantime::format_rfc3339_millis(run.started_at()).to_string()
}

#[derive(Serialize)]
struct ReportLine<'a> {
    version: u32,
    tfleash: &'a str,
    run: &'a str,
    job: &'a Option<String>,
    hostname: &'a str,
    dir: &'a str,
    workspace: &'a Option<String>,
    engine: &'a str,
    command: &'a Subcommand,
    started_at: String,
    duration_ms: u64,
    outcome: &'a str,
    cause: Option<&'a str>,
    exit_code: Option<i32>,
    signal: Option<String>,
    steps: Vec<Taken>,
    in_flight: Vec<InFlight>,
    saw_progress: bool,
    lock_may_be_held: bool,
    errored_state: bool,
    blocked_by: &'a Option<StateLock>,
    reaped: &'a [Named],
    cache: serde_json::Value,
}

#[derive(Serialize)]
pub struct Taken {
    step: Step,
    at_ms: u64,
}

impl From<&(Step, Duration)> for Taken {
    fn from(&(step, at): &(Step, Duration)) -> Self {
        Self { step, at_ms: at.as_millis() as u64 }
    }
}

fn to_json(record: &Record, cache: Option<impl Serialize>, exit: Exit) -> String {
    let run = &record.run;
    let (exit_code, signal) = match exit {
        Exit::Code(code) => (Some(code), None),
        Exit::Signal(number) => (None, Some(signals::name(number))),
    };
    let line = ReportLine {
        version: VERSION,
        tfleash: env!("CARGO_PKG_VERSION"),
        run: &run.id,
        job: &run.job,
        hostname: &run.hostname,
        dir: &run.dir,
        workspace: &run.workspace,
        engine: &run.engine,
        command: &run.command,
        started_at: started_at(run),
        duration_ms: run.started_at().elapsed().unwrap_or_default().as_millis() as u64,
        outcome: record.status.outcome().key(),
        cause: record.status.cause().map(Cause::key),
        exit_code,
        signal,
        steps: record.status.stopping.steps.iter().map(|taken| Taken::from(&(taken.step, taken.at))).collect(),
        in_flight: record.in_flight(),
        saw_progress: record.saw_progress(),
        lock_may_be_held: record.lock_may_be_held(),
        errored_state: record.observed.errored_state,
        blocked_by: &record.observed.blocked_by,
        reaped: &record.status.ending.reaped,
        cache: serde_json::json!(cache),
    };
    // By way of a value, whose keys are sorted.
    serde_json::to_value(line).unwrap_or_default().to_string()
}
