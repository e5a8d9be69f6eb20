//! The relay: the engine's stdout and stderr pass through the keeper, and tfleash's lines join them.
//!
//! A reader that dies then cannot kill the engine with SIGPIPE while it holds the state lock. No write
//! blocks for long, so a slow reader slows the engine and never the ladder.

mod stream;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::Command;

use nix::poll::{PollFd, PollFlags};

pub use stream::{CHUNK, Pace};

use super::event::Event;
use crate::cancel::Cause;
use crate::invocation::Relay;
use crate::message;
use crate::sys::io::{STDERR, STDOUT, are_one_file, release, wait_for, was_closed_by_caller, write_briefly};
use crate::sys::{process, pty};
use stream::Stream;

pub struct Output {
    /// Stdout, then stderr. If both are one file, the second carries both, which keeps their order.
    streams: [Stream; 2],
    reads_stdout: bool,
    told_of_reader: bool,
    told_of_loss: bool,
    pub pace: Pace,
    events: Vec<Event>,
    /// Where tfleash's lines are repeated.
    terminal: Option<File>,
}

impl Output {
    pub fn new() -> Self {
        let streams = [Stream::new(STDOUT), Stream::new(STDERR)];
        Self {
            streams,
            reads_stdout: false,
            told_of_reader: false,
            told_of_loss: false,
            pace: Pace::Reader,
            events: Vec::new(),
            terminal: None,
        }
    }

    /// Routes `command`'s streams through here.
    pub fn relay(&mut self, command: &mut Command, relay: Relay) -> io::Result<()> {
        let [stdout, stderr] = &mut self.streams;
        let for_stderr = stderr.open(relay)?;
        let for_stdout = match &for_stderr {
            Some(shared) if are_one_file(STDOUT, STDERR) && !was_closed_by_caller(STDOUT) => Some(shared.try_clone()?),
            _ => stdout.open(relay)?,
        };
        self.reads_stdout = for_stdout.is_some();
        if let Some(writer) = for_stdout {
            command.stdout(writer);
        }
        if let Some(writer) = for_stderr {
            command.stderr(writer);
        }
        Ok(())
    }

    pub fn reads_stdout(&self) -> bool {
        self.reads_stdout
    }

    pub fn has_terminal(&self) -> bool {
        self.streams.iter().any(|stream| stream.is_terminal)
    }

    /// Gives each pseudo-terminal the size of the terminal that it stands in for.
    pub fn resize(&self) {
        for stream in self.streams.iter().filter(|stream| stream.is_terminal) {
            let _ = stream.source.as_ref().map(|pty| pty::copy_size(stream.sink, pty.as_fd()));
        }
    }

    pub fn started(&self) -> Event {
        Event::Started { reads_errors: self.streams[1].source.is_some() }
    }

    pub fn is_at_prompt(&self) -> bool {
        self.streams.iter().any(|stream| stream.lines.is_at_prompt())
    }

    /// What follows a cancel is mostly errors.
    pub fn look_closely(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.lines.look_closely());
    }

    /// What [`Self::pump`] is waiting for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.streams.iter().flat_map(|stream| {
            let source = stream.source.as_ref().filter(|_| stream.wants_input(self.pace));
            let room = (!stream.backlog.is_empty()).then(|| PollFd::new(stream.sink, PollFlags::POLLOUT));
            source.map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN)).into_iter().chain(room)
        })
    }

    /// Takes a chunk from each stream, for [`Self::forward`]. In between, its events are noted. False if there was none.
    pub fn pump(&mut self) -> bool {
        let mut has_read = false;
        for stream in &mut self.streams {
            stream.write_backlog();
            has_read |= stream.wants_input(self.pace) && stream.read(&mut self.events);
        }
        has_read
    }

    pub fn forward(&mut self) {
        self.streams.iter_mut().for_each(Stream::forward);
    }

    /// Sends tfleash's queued lines, each from the start of a line.
    pub fn flush(&mut self) {
        let text = message::take_queued();
        let stderr = &mut self.streams[1];
        if !text.is_empty() {
            let line_break = if stderr.is_mid_line { "\n" } else { "" };
            stderr.send(format!("{line_break}{text}").as_bytes());
            if let Some(terminal) = &self.terminal {
                // A terminal that has closed or stalled goes without.
                let _ = write_briefly(terminal.as_fd(), [text.as_bytes()].into_iter());
            }
        }
    }

    /// Ctrl-C has also killed any `tee` that stderr goes to, and whoever pressed it needs an answer.
    pub fn answer_on_terminal(&mut self) {
        if self.terminal.is_none() && !STDERR.is_terminal() {
            self.terminal = File::options().write(true).open("/dev/tty").ok();
        }
    }

    pub fn backlog(&self) -> usize {
        self.streams.iter().map(|stream| stream.backlog.len()).sum()
    }

    /// Drops the backlog. True if stderr can still be told.
    pub fn give_up(&mut self) -> bool {
        let is_stderr_read = self.streams[1].backlog.is_empty();
        for stream in self.streams.iter_mut().filter(|stream| !stream.backlog.is_empty()) {
            stream.lost_some |= stream.owes_output;
            stream.backlog.clear();
            stream.source = None;
        }
        is_stderr_read
    }

    /// What the output has shown since the last call, and what has become of it.
    pub fn take_events(&mut self) -> Vec<Event> {
        if self.streams.iter().any(|stream| !stream.has_reader) && !std::mem::replace(&mut self.told_of_reader, true) {
            self.events.push(Event::Cancelled(Cause::ReaderGone.into()));
        }
        if self.streams.iter().any(|stream| stream.lost_some) && !std::mem::replace(&mut self.told_of_loss, true) {
            self.events.push(Event::LostOutput);
        }
        std::mem::take(&mut self.events)
    }

    /// Leaves a copier behind for a daemon that still holds a pipe, and would otherwise die of SIGPIPE. It
    /// ends when the daemon closes the pipe, and nobody waits for it.
    pub fn hand_over(mut self) {
        let is_open = |stream: &Stream| stream.source.is_some() && stream.has_reader;
        if !self.streams.iter().any(is_open) || !matches!(process::fork(), Ok(None)) {
            return;
        }
        self.pace = Pace::Reader;
        while self.streams.iter().any(is_open) || self.backlog() > 0 {
            // Whoever reads a stream that the daemon does not have must see it end.
            for stream in self.streams.iter().filter(|stream| stream.source.is_none() && stream.backlog.is_empty()) {
                release(stream.sink);
            }
            wait_for(&mut self.interests().collect::<Vec<_>>(), None);
            self.pump();
            self.forward();
            self.events.clear();
        }
    }
}
