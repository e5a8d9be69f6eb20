//! A job's log, as people download or paste it, split into the engine's runs.
//!
//! What cannot be read is unknown: a line that is masked, wrapped or cut says nothing, and the first of them is shown.

pub mod choose;
mod lines;
mod masks;
mod prefix;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem::Finder;

use crate::engine::output::{Observation, Operation, Progress, Verb};
use crate::recover::evidence::history::{Create, History};
use lines::{Line, PrefixedLine};
use masks::is_masked;
pub use masks::may_be;

const LONGEST_LINE: u64 = 64 << 10;
/// These bound the memory, counting each line that is kept as its length and 100 bytes.
const MOST_BYTES: usize = 128 << 20;
const MOST_RUNS: usize = 5_000;

/// Each line of interest holds one of these.
static MARKS: LazyLock<[Finder; 11]> = LazyLock::new(|| {
    [
        "...",
        " complete",
        "[id=",
        " will ",
        " be replaced",
        "No changes",
        " to add, ",
        "Error: ",
        "\"type",
        "\"@level",
        "##[group]Run",
    ]
    .map(Finder::new)
});

/// One run of the engine.
#[derive(Default)]
pub struct LoggedRun {
    pub history: History,
    pub first_line: u64,
    pub last_line: u64,
    /// What Terragrunt calls its directory.
    pub unit: Option<String>,
    /// It has said that its apply is complete.
    pub has_finished: bool,
    /// The first of its lines that has a mask in an ID, or cannot be read at all.
    pub first_unread: Option<u64>,
    /// It has begun to show a plan, as the apply of a saved one does not.
    has_planned: bool,
    has_applied: bool,
    has_failed: bool,
    /// What it is counted as against [`MOST_BYTES`].
    bytes: usize,
}

impl LoggedRun {
    /// False only if its plan is seen to create nothing.
    pub fn may_have_created(&self) -> bool {
        self.history.announced != Some(0)
    }

    pub fn has_changes(&self) -> bool {
        self.history.has_changes() || self.first_unread.is_some()
    }

    /// An object whose ID is masked counts as one whose ID was not printed.
    pub fn into_history(self) -> History {
        let mut history = self.history;
        history.found.retain(|_, id| !is_masked(id));
        for create in history.creates.values_mut().flatten() {
            if let Create::Finished(id) = create {
                id.take_if(|id| is_masked(id));
            }
        }
        history
    }

    /// Whether `line` can only be the next run's.
    fn has_ended_before(&self, line: &Line) -> bool {
        let has_whole_plan = self.history.announced.is_some();
        match line {
            Line::NewStep | Line::Opening => true,
            Line::Error | Line::StrayId => false,
            Line::Unreadable => self.has_finished,
            Line::PlanHeading | Line::Event(Observation::Found { .. }) => self.has_applied || self.has_planned,
            Line::Event(Observation::Announced(_)) => self.has_applied || has_whole_plan,
            Line::Event(Observation::Planned { address, .. }) => {
                self.has_applied || has_whole_plan || self.history.planned.contains_key(address)
            }
            // Errors come last.
            Line::Event(Observation::Operation(Operation { stage: Progress::Started, .. })) if self.has_failed => true,
            // Nothing is created twice in one run.
            Line::Event(Observation::Operation(Operation { address, action: Verb::Create, stage, .. })) => {
                let earlier = self.history.creates.get(address).and_then(|creates| creates.last());
                let is_repeated = match stage {
                    Progress::Started => earlier.is_some(),
                    Progress::Completed => matches!(earlier, Some(Create::Finished(_))),
                    Progress::Heartbeat | Progress::Failed => false,
                };
                self.has_finished || is_repeated
            }
            Line::Event(_) => self.has_finished,
        }
    }

    fn note(&mut self, line: Line, number: u64) {
        self.last_line = number;
        match line {
            Line::Unreadable | Line::StrayId => _ = self.first_unread.get_or_insert(number),
            Line::NewStep | Line::Opening => {}
            Line::PlanHeading => self.has_planned = true,
            Line::Error => self.has_failed = true,
            Line::Event(event) => {
                match &event {
                    Observation::Announced(_) => self.has_planned = true,
                    Observation::Operation(operation) => self.has_applied |= operation.action != Verb::Read,
                    Observation::Finished => (self.has_applied, self.has_finished) = (true, true),
                    _ => {}
                }
                if let Observation::Operation(Operation { action: Verb::Create, id: Some(id), .. }) = &event
                    && is_masked(id)
                {
                    self.first_unread.get_or_insert(number);
                }
                self.history.note(event);
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.history == History::default() && !self.has_planned && !self.has_applied && self.first_unread.is_none()
    }
}

#[derive(Default)]
struct Log {
    /// By their stream: the prefix of their lines, which tells parallel jobs and units apart.
    open: BTreeMap<String, LoggedRun>,
    closed: Vec<LoggedRun>,
    bytes: usize,
}

/// Reads FILE of `--log FILE`.
pub fn read_file(path: &Path) -> Result<Vec<LoggedRun>> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
    let runs = if is_stdin { read(std::io::stdin()) } else { File::open(path).map_err(Into::into).and_then(read) };
    let runs = runs.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        !runs.is_empty(),
        "{name} holds no output of terraform or tofu that shows a plan or an apply; give the log of the apply as text, unzipped"
    );
    Ok(runs)
}

/// In the order in which they begin. Empty if the log shows no plan or apply.
pub fn read(log: impl Read) -> Result<Vec<LoggedRun>> {
    let mut reader = BufReader::with_capacity(1 << 16, DecodeReaderBytesBuilder::new().strip_bom(true).build(log));
    let mut log = Log::default();
    let mut number = 1;
    let mut line = Vec::new();
    while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        if MARKS.iter().any(|mark| mark.find(&line).is_some()) {
            lines::find("", &String::from_utf8_lossy(&line)).into_iter().for_each(|found| log.note(found, number));
            let too_many = log.bytes > MOST_BYTES || log.closed.len() + log.open.len() > MOST_RUNS;
            ensure!(!too_many, "it holds over {MOST_RUNS} runs or 300,000 resources; cut it down to the run that died");
        }
        number += u64::from(line.ends_with(b"\n"));
        line.clear();
    }
    Ok(log.into_runs())
}

impl Log {
    fn into_runs(mut self) -> Vec<LoggedRun> {
        while let Some(stream) = self.open.keys().next().cloned() {
            self.close(&stream);
        }
        self.closed.sort_by_key(|run| run.first_line);
        self.closed
    }

    fn note(&mut self, PrefixedLine { prefix, line, length }: PrefixedLine, number: u64) {
        if matches!(line, Line::StrayId) {
            return self.open.values_mut().for_each(|run| run.note(Line::StrayId, number));
        }
        let stream = prefix::stream(&prefix);
        if self.open.get(&stream).is_some_and(|run| run.has_ended_before(&line)) {
            self.close(&stream);
        }
        // Neither begins a run: any program may print them.
        if matches!(line, Line::NewStep | Line::Error) && !self.open.contains_key(&stream) {
            return;
        }
        let begin = || LoggedRun { first_line: number, unit: prefix::unit(&prefix), ..LoggedRun::default() };
        let run = self.open.entry(stream).or_insert_with(begin);
        let is_kept = match &line {
            Line::Event(Observation::Operation(operation)) => match operation.action {
                Verb::Create => !run.history.creates.contains_key(&operation.address),
                Verb::Delete => operation.stage == Progress::Started,
                _ => false,
            },
            Line::Event(event) => event.is_about_a_resource(),
            _ => false,
        };
        if is_kept {
            let bytes = length.min(1 << 10) + 100;
            run.bytes += bytes;
            self.bytes += bytes;
        }
        run.note(line, number);
    }

    /// A run that is in the log twice, as a job's and as its step's, counts once.
    fn close(&mut self, stream: &str) {
        let Some(run) = self.open.remove(stream).filter(|run| !run.is_empty()) else { return };
        // Only an ID proves a copy. Of runs that are merely alike, such as plans, the first and the last are kept.
        let mut spares_first = run.history.created_ids().all(|(_, id)| is_masked(id));
        let is_copy = |old: &mut LoggedRun| {
            let is_alike = old.history == run.history && old.unit == run.unit && old.has_finished == run.has_finished;
            is_alike && !std::mem::take(&mut spares_first)
        };
        for copy in self.closed.extract_if(.., is_copy) {
            self.bytes -= copy.bytes;
        }
        self.closed.push(run);
    }
}

#[cfg(test)]
mod tests;
