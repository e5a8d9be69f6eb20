//! A job's log, as people download or paste it, split into the engine's runs.

pub mod choose;
mod flaws;
mod lines;
pub mod masks;
mod prefix;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem::{self, Finder};

use crate::job::{Event, Operation, Progress, Verb};
use crate::recover::evidence::history::{Create, History};
use flaws::{Direction, Flaw};
use lines::{Line, PrefixedLine};

const LONGEST_LINE: u64 = 64 << 10;
/// These bound the memory, counting each line that is kept as its length and 100 bytes.
const MOST_BYTES: usize = 128 << 20;
const MOST_RUNS: usize = 5_000;

/// Each line of interest holds one of these.
static MARKS: LazyLock<[Finder; 10]> = LazyLock::new(|| {
    [
        "...",
        " complete",
        " will ",
        " be replaced",
        "No changes",
        " to add, ",
        "Error: ",
        "\"type",
        "[id=",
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
    /// The line of the first create or delete whose address is masked. Its history has none of those.
    pub first_masked_change: Option<u64>,
    /// Of the whole log, which then reads as this one run, with no history.
    pub flaw: Option<Flaw>,
    /// It has begun to show a plan, as the apply of a saved one does not.
    has_planned: bool,
    has_applied: bool,
    has_failed: bool,
    /// It has shown the start of a create, and then its end.
    has_run_forwards: bool,
    /// What it is counted as against [`MOST_BYTES`].
    bytes: usize,
}

impl LoggedRun {
    /// False only if its plan is seen to create nothing.
    pub fn may_have_created(&self) -> bool {
        self.history.announced != Some(0)
    }

    pub fn has_changes(&self) -> bool {
        self.history.has_changes() || self.first_masked_change.is_some()
    }

    fn last_create(&self, address: &str) -> Option<&Create> {
        self.history.creates.get(address)?.last()
    }

    /// Counts what `line`, coming next, shows of the way in which the log runs.
    fn note_direction(&mut self, line: &Line, direction: &mut Direction) {
        match line {
            Line::Event(Event::Operation(Operation { address, action: Verb::Create, stage, .. })) => {
                match (self.last_create(address), stage) {
                    (Some(Create::Begun), Progress::Completed) => {
                        self.has_run_forwards = true;
                        direction.forwards += 1;
                    }
                    (Some(Create::Finished(_)), Progress::Started) if !self.has_run_forwards => {
                        direction.backwards += 1
                    }
                    _ => {}
                }
            }
            // A plan's sum comes after its resources.
            Line::Event(Event::Planned { .. })
                if self.history.planned.is_empty() && self.history.announced > Some(0) =>
            {
                direction.backwards += 1;
            }
            _ => {}
        }
    }

    /// Whether `line` can only be the next run's.
    fn has_ended_before(&self, line: &Line) -> bool {
        let has_whole_plan = self.history.announced.is_some();
        match line {
            Line::NewStep | Line::Opening => true,
            Line::Error => false,
            Line::MaskedChange => self.has_finished,
            Line::PlanHeading | Line::Event(Event::Found { .. }) => self.has_applied || self.has_planned,
            Line::Event(Event::Announced(_)) => self.has_applied || has_whole_plan,
            Line::Event(Event::Planned { address, .. }) => {
                self.has_applied || has_whole_plan || self.history.planned.contains_key(address)
            }
            // Errors come last.
            Line::Event(Event::Operation(Operation { stage: Progress::Started, .. })) if self.has_failed => true,
            // Nothing is created twice in one run.
            Line::Event(Event::Operation(Operation { address, action: Verb::Create, stage, .. })) => {
                let earlier = self.last_create(address);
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
            Line::MaskedChange => {
                self.has_applied = true;
                self.first_masked_change.get_or_insert(number);
            }
            Line::NewStep | Line::Opening => {}
            Line::PlanHeading => self.has_planned = true,
            Line::Error => self.has_failed = true,
            Line::Event(event) => {
                match &event {
                    Event::Announced(_) => self.has_planned = true,
                    Event::Operation(operation) => self.has_applied |= operation.action != Verb::Read,
                    Event::Finished => (self.has_applied, self.has_finished) = (true, true),
                    _ => {}
                }
                self.history.note(event);
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.history == History::default() && !self.has_planned && !self.has_applied
    }
}

#[derive(Default)]
struct Log {
    /// By their stream: the prefix of their lines, which tells parallel jobs and units apart.
    open: BTreeMap<String, LoggedRun>,
    closed: Vec<LoggedRun>,
    direction: Direction,
    has_json_output: bool,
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
    let mut previous = Vec::new();
    let mut was_previous_marked = false;
    while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        let is_marked = MARKS.iter().any(|mark| mark.find(&line).is_some());
        if (is_marked || was_previous_marked)
            && previous.ends_with(b"\n")
            && flaws::is_one_wrapped_line(&previous, &line)
        {
            return Ok(unfit(Flaw::Wrapped(number)));
        }
        if is_marked {
            log.has_json_output |= memmem::find(&line, br#""@level":"info","@message":"#).is_some();
            lines::find("", &String::from_utf8_lossy(&line)).into_iter().for_each(|found| log.note(found, number));
            let too_many = log.bytes > MOST_BYTES || log.closed.len() + log.open.len() > MOST_RUNS;
            if too_many && log.is_newest_first() {
                break;
            }
            ensure!(!too_many, "it holds over {MOST_RUNS} runs or 300,000 resources; cut it down to the run that died");
        }
        number += u64::from(line.ends_with(b"\n"));
        was_previous_marked = is_marked;
        std::mem::swap(&mut line, &mut previous);
        line.clear();
    }
    Ok(log.into_runs())
}

fn unfit(flaw: Flaw) -> Vec<LoggedRun> {
    vec![LoggedRun { flaw: Some(flaw), ..LoggedRun::default() }]
}

impl Log {
    fn is_newest_first(&self) -> bool {
        self.direction.backwards > self.direction.forwards
    }

    fn into_runs(mut self) -> Vec<LoggedRun> {
        while let Some(stream) = self.open.keys().next().cloned() {
            self.close(&stream);
        }
        if self.is_newest_first() {
            return unfit(Flaw::NewestFirst);
        }
        if self.closed.is_empty() && self.has_json_output {
            return unfit(Flaw::BrokenJson);
        }
        self.closed.sort_by_key(|run| run.first_line);
        self.closed
    }

    fn note(&mut self, PrefixedLine { prefix, line, length }: PrefixedLine, number: u64) {
        let stream = prefix::stream(&prefix);
        if let Some(run) = self.open.get_mut(&stream) {
            run.note_direction(&line, &mut self.direction);
            if run.has_ended_before(&line) {
                self.close(&stream);
            }
        }
        // Neither begins a run: any program may print them.
        if matches!(line, Line::NewStep | Line::Error) && !self.open.contains_key(&stream) {
            return;
        }
        let begin = || LoggedRun { first_line: number, unit: prefix::unit(&prefix), ..LoggedRun::default() };
        let run = self.open.entry(stream).or_insert_with(begin);
        let is_kept = match &line {
            Line::Event(Event::Operation(operation)) => match operation.action {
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
        let mut spares_first = run.history.created_ids().all(|(_, id)| masks::is_masked(id));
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
