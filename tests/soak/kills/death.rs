//! Kills every process of an apply as it prints a chosen line of progress.

use std::io::{BufRead, BufReader, Read};

use super::evidence::{Evidence, created_id};
use super::plan::KillPlan;
use super::site::Site;
use crate::support::*;

/// A line of `-json` has the plain one as its message.
const PROGRESS: [&str; 4] = [": Creating...", ": Creation complete", ": Destroying...", ": Destruction complete"];

pub struct Death {
    /// An apply that fails by itself may never print the fatal line.
    pub was_cut_short: bool,
    /// As much of its output as the evidence has.
    known_output: String,
    /// As it was on the dead run's machine.
    pub journal: String,
}

impl Death {
    pub fn has_announced(&self, id: &str) -> bool {
        self.known_output.lines().any(|line| created_id(line) == Some(id))
    }
}

pub fn says_it_is_behind(journal: &str) -> bool {
    journal.lines().rfind(|line| line.contains("\"behind\"")).is_some_and(|line| line.contains("true"))
}

pub fn kill_apply(site: &Site, args: &str, plan: &KillPlan) -> Death {
    let fatal_line = plan.fatal_line;
    let (reader, run) = start(plan.evidence.prepare(site, site.wrapped(args)), plan.evidence);
    let mut reader = BufReader::new(reader);
    let mut output = String::new();
    let mut processes = Vec::new();
    let mut progress_lines = 0;
    while progress_lines < fatal_line {
        let line_start = output.len();
        // A terminal ends with an error.
        if reader.read_line(&mut output).unwrap_or(0) == 0 {
            break;
        }
        // Reading the process table is slow, so it is done ahead, as soon as the engine is known to run.
        if processes.is_empty() {
            processes = site.lab.processes();
        }
        progress_lines += usize::from(PROGRESS.iter().any(|phrase| output[line_start..].contains(phrase)));
    }
    if progress_lines == fatal_line {
        if plan.is_sudden {
            processes.iter().for_each(|process| process.signal(SIGKILL));
        } else {
            // A provider that started later only finishes the calls that it has.
            let (wrappers, rest): (Vec<Proc>, Vec<Proc>) =
                processes.into_iter().partition(|process| process.runs(&tfleash()));
            rest.iter().for_each(|process| process.signal(SIGSTOP));
            eventually("the engine to stop", || rest.iter().all(|process| process.is_stopped() || !process.is_alive()));
            eventually("tfleash to rest", || wrappers.iter().all(|process| process.is_asleep() || !process.is_alive()));
            eventually("the journal to say so", || !says_it_is_behind(&site.journals()));
        }
        site.lab.kill_everything();
    }
    let _ = reader.read_to_string(&mut output);
    let done = run.wait();
    site.note(&format!("tfleash {args}, to be killed"), &format!("{output}{}{}", done.err, done.status));
    let journal = site.journals();
    Death { was_cut_short: done.status.code().is_none(), known_output: plan.evidence.keep(site, &output), journal }
}

/// Operations take milliseconds, so polling a file would miss most lines.
fn start(apply: Cmd, evidence: Evidence) -> (Box<dyn Read>, Run) {
    if evidence == Evidence::Terminal {
        let (pty, run) = Pty::start(apply);
        return (Box::new(pty.into_reader()), run);
    }
    let (reader, writer) = std::io::pipe().unwrap();
    (Box::new(reader), apply.stream(1, writer).spawn())
}
