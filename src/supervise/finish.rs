//! What the keeper does once the job is over: sweep up, get the last output to its reader, and tell the front.

use std::time::Duration;

use super::guests;
use super::keeper::Keeper;
use super::messages::ToFront;
use super::output::{CHUNK, Pace};
use super::sweep::{self, Scope};
use crate::job::Event;
use crate::message::say;
use crate::sys::process::{self, Exit};

/// How long the last output waits for a reader that makes no progress, once the run must end.
const PATIENCE: Duration = Duration::from_secs(1);

const LARGEST_PIPE: usize = 1 << 20;

impl Keeper {
    /// Takes the terminal back, and kills what the way that the job ended calls for.
    pub(super) fn sweep(&mut self) {
        let (Some(job), Some(mut child)) = (self.job.take(), self.child.take()) else { return };
        self.watched.clear();
        child.terminal.leave(child.group());
        let (swept, scope) = sweep::sweep(child.group(), &self.engines, &self.journal.record);
        for archive in &self.archives {
            let _ = std::fs::remove_file(archive);
        }
        self.link.inform(ToFront::Swept);
        if scope == Scope::Everything || self.journal.record.cause().is_some() {
            child.terminal.restore_modes();
        }
        self.ban = job.ban();
        self.close_links();
        self.read_last_output();
        if !swept.is_empty() {
            self.note(Event::Swept(swept));
        }
        let run = &self.journal.record.run;
        if run.state.is_some() && run.errored_state().is_some_and(|written| written >= run.started_at()) {
            self.note(Event::ErroredState);
        }
        self.leave_by = if self.journal.record.is_past_grace() { Some(self.clock.now()) } else { job.end_of_grace() };
    }

    /// A script can leave a shell running, which has remembered where it found `terraform` and may yet call it. So
    /// the folder of links is removed only if nothing is left.
    fn close_links(&mut self) {
        let Some(links) = self.links.take() else { return };
        let has_live_children = process::reap_all();
        if has_live_children {
            links.keep(self.ban);
        }
    }

    /// A daemon that inherited a pipe may write for ever, so this takes no more than a pipe can hold.
    fn read_last_output(&mut self) {
        self.output.pace = Pace::Unchecked;
        for _ in 0..=LARGEST_PIPE / CHUNK {
            if !self.relay() {
                break;
            }
        }
    }

    /// Waits until the reader has taken all output.
    ///
    /// A pager may take hours, and without a cancel that is its right. A cancelled job must end, so there a reader
    /// is given up on once the grace is over and it has taken nothing for a while.
    pub fn wait_for_reader(&mut self) {
        self.output.pace = Pace::Closed;
        self.output.flush();
        let mut least_backlog = self.output.backlog();
        let mut last_progress = self.clock.now();
        while self.output.backlog() > 0 {
            let give_up_at = self.leave_by.map(|moment| moment.max(last_progress + PATIENCE));
            if give_up_at.is_some_and(|moment| moment <= self.clock.now()) {
                self.give_up_on_reader();
                break;
            }
            self.wait(give_up_at);
            if self.output.backlog() < least_backlog {
                least_backlog = self.output.backlog();
                last_progress = self.clock.now();
            }
        }
        self.note_output();
    }

    fn give_up_on_reader(&mut self) {
        if self.output.give_up() {
            say!("the run was cancelled and nothing is reading its output, so the end of that was dropped");
        }
        if let Some(cancel) = self.late_cancel.take() {
            self.journal.note(self.clock.now(), cancel);
        }
    }

    /// Ends the journal, and tells the front how to exit.
    pub fn finish(mut self: Box<Self>, exit: Exit) -> Exit {
        self.journal.close(self.clock.now(), exit);
        self.wait_for_reader();
        if let Some(script) = self.script.take() {
            guests::check_out(script, self.ban);
        }
        self.link.inform(ToFront::Ended(exit));
        // A real keeper's own status is of no interest to anyone.
        let own_exit = if self.is_front() { exit } else { Exit::Code(0) };
        drop(self.link);
        self.output.hand_over();
        own_exit
    }
}
