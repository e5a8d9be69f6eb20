//! One of the engine's two streams, on its way to a reader that may be slow or gone.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};

use crate::engine::output::lines::Lines;
use crate::engine::output::parser::Parser;
use crate::invocation::Relay;
use crate::message::debug;
use crate::supervise::event::Event;
use crate::sys::io::{is_pipe, set_nonblocking, wait_for, was_closed_by_caller, write_briefly};
use crate::sys::pty;

pub const CHUNK: usize = 64 << 10;
/// The most that is held back for a slow reader, per stream.
const MOST_BACKLOG: usize = 8 << 20;

/// How far the engine may run ahead of the reader.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// By one chunk.
    Reader,
    /// By the backlog, once cancelled: an engine that is blocked in a write cannot save its state.
    Ahead,
    /// Without limit, once the grace is over. What exceeds the backlog is dropped.
    Unchecked,
    /// The engine has ended.
    Closed,
}

pub struct Stream {
    /// A pipe, or a pseudo-terminal if the sink is a terminal.
    pub source: Option<File>,
    pub is_terminal: bool,
    pub sink: BorrowedFd<'static>,
    pub is_pipe: bool,
    pub backlog: VecDeque<u8>,
    pub lines: Lines,
    pub parser: Parser,
    /// What has been read, and not yet sent on.
    pub chunk: Vec<u8>,
    pub is_mid_line: bool,
    pub has_reader: bool,
    /// Whether the backlog may hold the engine's bytes, and not only tfleash's.
    pub owes_output: bool,
    pub lost_some: bool,
}

impl Stream {
    pub fn new(sink: BorrowedFd<'static>) -> Self {
        let backlog = VecDeque::new();
        let lines = Lines::new();
        Self {
            source: None,
            is_terminal: false,
            sink,
            is_pipe: is_pipe(sink),
            backlog,
            lines,
            parser: Parser::default(),
            chunk: Vec::new(),
            is_mid_line: false,
            has_reader: true,
            owes_output: false,
            lost_some: false,
        }
    }

    /// Returns the end for the engine, or `None` if that is to have the sink itself.
    pub fn open(&mut self, relay: Relay) -> io::Result<Option<OwnedFd>> {
        if relay == Relay::Nothing || was_closed_by_caller(self.sink) {
            return Ok(None);
        }
        if !self.sink.is_terminal() {
            let (reader, writer) = io::pipe()?;
            set_nonblocking(&reader)?;
            self.source = Some(OwnedFd::from(reader).into());
            return Ok(Some(writer.into()));
        }
        if relay != Relay::AlsoTerminals {
            return Ok(None);
        }
        let pty = pty::standing_in_for(self.sink).inspect_err(|error| debug!("no pseudo-terminal: {error}"));
        let (reader, writer) = pty.ok().unzip();
        (self.source, self.is_terminal) = (reader, true);
        Ok(writer)
    }

    pub fn wants_input(&self, pace: Pace) -> bool {
        match pace {
            Pace::Reader => self.backlog.is_empty(),
            Pace::Ahead => self.backlog.len() < MOST_BACKLOG,
            Pace::Unchecked => true,
            Pace::Closed => false,
        }
    }

    /// Takes one chunk. False if there was none.
    pub fn read(&mut self, events: &mut Vec<Event>) -> bool {
        let Some(source) = self.source.as_ref() else { return false };
        // It stops short of a whole chunk with `WouldBlock`, and a pseudo-terminal ends with another error.
        let has_ended = match source.take(CHUNK as u64).read_to_end(&mut self.chunk) {
            Ok(length) => length < CHUNK,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        };
        self.source.take_if(|_| has_ended);
        self.lines.feed(&self.chunk, |line| events.extend(self.parser.parse(line).map(Event::Output)));
        !self.chunk.is_empty()
    }

    pub fn forward(&mut self) {
        let mut chunk = std::mem::take(&mut self.chunk);
        if !chunk.is_empty() && self.backlog.len() < MOST_BACKLOG {
            self.owes_output = true;
            self.send(&chunk);
        } else if !chunk.is_empty() {
            self.lost_some = true;
        }
        chunk.clear();
        self.chunk = chunk;
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.is_mid_line = !bytes.ends_with(b"\n");
        let done = if self.backlog.is_empty() { self.write(bytes) } else { 0 };
        self.backlog.extend(&bytes[done..]);
        self.owes_output &= !self.backlog.is_empty();
    }

    pub fn write_backlog(&mut self) {
        let has_room = || wait_for(&mut [PollFd::new(self.sink, PollFlags::POLLOUT)], Some(Duration::ZERO));
        if !self.backlog.is_empty() && has_room() {
            let mut backlog = std::mem::take(&mut self.backlog);
            let done = self.write(backlog.make_contiguous());
            backlog.drain(..done);
            self.owes_output &= !backlog.is_empty();
            self.backlog = backlog;
        }
    }

    /// Returns how many bytes are dealt with, written or not.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        match write_briefly(self.sink, pieces(bytes, if self.is_pipe { libc::PIPE_BUF } else { CHUNK })) {
            Ok(written) => return written,
            Err(Errno::EPIPE | Errno::ECONNRESET) if self.owes_output => {
                (self.has_reader, self.lost_some) = (false, true)
            }
            // A full disk or a closed terminal does not stop a bare engine either.
            Err(_) => {}
        }
        bytes.len()
    }
}

/// The start of `bytes`, in pieces of up to `most` that end with a line where they can. A pipe keeps a write
/// of up to `PIPE_BUF` whole, so parallel runs that share one do not tear each other's lines.
fn pieces(mut bytes: &[u8], most: usize) -> impl Iterator<Item = &[u8]> {
    let next = move || {
        let piece;
        let cut = if bytes.len() <= most {
            bytes.len()
        } else {
            memchr::memrchr(b'\n', &bytes[..most]).map_or(most, |end| end + 1)
        };
        (piece, bytes) = bytes.split_at(cut);
        (cut > 0).then_some(piece)
    };
    std::iter::from_fn(next).take(2 * CHUNK / most)
}
