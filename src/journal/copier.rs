//! `TFLEASH_JOURNAL_COPY`: the user's own command takes journals off the machine, so that they outlive it.
//!
//! The command is run by a process of its own, the copier, so that a slow upload holds up no output and no cancel.
//! tfleash sends it the path of each journal that has changed, ended by a NUL, and it answers with a line for each
//! failure. When tfleash closes its end, or is killed, the copier does what is left and exits.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Note;
use super::file::{self, Reader};

use crate::message::say;
use crate::sys::io::{STDERR, STDOUT, release, wait_for_input};
use crate::sys::process::{self, Exit, Role};
use crate::sys::{os, signals};

/// The most that copying adds to a run's exit.
const AT_EXIT: Duration = Duration::from_secs(10);
/// Of that, a copy that is under way at the end gets this much. It is out of date, and the last one has to follow it.
const FOR_AN_OUTDATED_COPY: Duration = Duration::from_secs(4);
/// And the copier stops this much early, to say why.
const TO_ANSWER: Duration = Duration::from_millis(300);
/// While the run goes on, a copy that hangs is killed after this long, so that later ones can be made.
const LONGEST_COPY: Duration = Duration::from_secs(30);
/// From the start of one copy to that of the next, and after a failure.
const SPACING: Duration = Duration::from_secs(1);
const SPACING_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// tfleash's end. By default it copies nothing.
#[derive(Default)]
pub struct Copier {
    socket: Option<UnixStream>,
    has_warned: bool,
}

impl Copier {
    /// This forks, so it comes before tfleash opens anything that the copier must not keep open.
    pub fn start(command: Option<&OsStr>) -> Self {
        let start = |command: &OsStr| -> io::Result<UnixStream> {
            let (own_end, copiers_end) = UnixStream::pair()?;
            own_end.set_nonblocking(true)?;
            copiers_end.set_nonblocking(true)?;
            if process::fork()?.is_none() {
                drop(own_end);
                Worker {
                    command,
                    socket: copiers_end,
                    received: Vec::new(),
                    changed: BTreeSet::new(),
                    closed_at: None,
                }
                .serve();
            }
            Ok(own_end)
        };
        let socket = command.and_then(|command| start(command).inspect_err(|error| warn(&error.to_string())).ok());
        Self { socket, has_warned: false }
    }

    pub fn is_on(&self) -> bool {
        self.socket.is_some()
    }

    /// Asks for a copy of the journal at `path`, and does not wait for it.
    pub fn request(&mut self, path: &Path) {
        let Some(mut socket) = self.socket.as_ref() else { return };
        if socket.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat()).is_err() {
            self.warn_once("the process that runs it has gone");
        }
        self.read_failures();
    }

    /// A dead run needs no more thought. Where journals are copied, its copy has to say so too, or the next job would
    /// download it as it was. The file is then left for pruning.
    pub fn settle(&mut self, journal: &Reader) {
        if self.is_on() {
            journal.amend(&[Note::Settled]);
            self.request(&journal.path);
        } else {
            journal.remove();
        }
    }

    /// Waits for the copies that are owed.
    pub fn finish(&mut self) {
        let give_up = Instant::now() + AT_EXIT;
        let _ = self.socket.as_ref().map(|socket| socket.shutdown(Shutdown::Write));
        while self.read_failures()
            && let Some(socket) = &self.socket
        {
            let Some(left) = give_up.checked_duration_since(Instant::now()) else {
                return self.warn_once("it did not end in time");
            };
            wait_for_input(socket.as_fd(), Some(left));
        }
    }

    /// False once the copier has gone.
    fn read_failures(&mut self) -> bool {
        let Some(mut socket) = self.socket.as_ref() else { return false };
        let mut answer = Vec::new();
        let is_open = socket.read_to_end(&mut answer).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if let Some(failure) = String::from_utf8_lossy(&answer).lines().next() {
            self.warn_once(failure);
        }
        is_open
    }

    fn warn_once(&mut self, failure: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn(failure);
        }
    }
}

/// Neither the command nor its output is shown, since either can hold a secret.
fn warn(failure: &str) {
    say!("TFLEASH_JOURNAL_COPY failed ({failure}), so the journal's copy may be missing or out of date");
}

/// The copier's end.
struct Worker<'a> {
    command: &'a OsStr,
    socket: UnixStream,
    /// The start of a path whose end has not come yet.
    received: Vec<u8>,
    changed: BTreeSet<PathBuf>,
    /// When tfleash closed its end.
    closed_at: Option<Instant>,
}

impl Worker<'_> {
    fn serve(mut self) -> ! {
        // A cancel is when the copy matters most, so it must not end the copier. Nor may this hold the job's log open.
        signals::hold();
        process::lead_own_group();
        os::set_name("tfleash-copy".as_ref());
        [STDOUT, STDERR].into_iter().for_each(release);

        let mut next_at = Instant::now();
        while self.closed_at.is_none() {
            self.listen((!self.changed.is_empty()).then(|| next_at.saturating_duration_since(Instant::now())));
            if Instant::now() >= next_at
                && self.closed_at.is_none()
                && let Some(path) = self.changed.pop_first()
            {
                next_at = Instant::now() + SPACING;
                if !self.copy(&path, FOR_AN_OUTDATED_COPY) {
                    next_at = Instant::now() + SPACING_AFTER_FAILURE;
                    self.changed.insert(path);
                }
            }
        }
        // The latest journal, which is the run's own, goes first.
        while let Some(path) = self.changed.pop_last() {
            self.copy(&path, AT_EXIT - TO_ANSWER);
        }
        Exit::Code(0).leave()
    }

    /// Waits for requests, for `limit` at most.
    fn listen(&mut self, limit: Option<Duration>) {
        if self.closed_at.is_some() {
            return std::thread::sleep(limit.unwrap_or_default());
        }
        wait_for_input(self.socket.as_fd(), limit);
        if !self.socket.read_to_end(&mut self.received).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.closed_at = Some(Instant::now());
        }
        let whole = self.received.iter().rposition(|&byte| byte == 0).map_or(0, |end| end + 1);
        let paths: Vec<u8> = self.received.drain(..whole).collect();
        self.changed.extend(
            paths.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(|path| OsStr::from_bytes(path).into()),
        );
    }

    /// Reports a failure. The command is killed once tfleash has been waiting for `after_close`.
    fn copy(&mut self, path: &Path, after_close: Duration) -> bool {
        let failure = match self.run_command(path, after_close) {
            Ok(Some(Exit::Code(0))) => return true,
            Ok(Some(exit)) => format!("status {}", exit.status()),
            // The last copy takes its place.
            Ok(None) if self.closed_at.is_some() && after_close == FOR_AN_OUTDATED_COPY => return false,
            Ok(None) => "it did not end in time".to_owned(),
            Err(error) => error.to_string(),
        };
        let _ = self.socket.write_all(format!("{failure}\n").as_bytes());
        false
    }

    /// `None` if it had to be killed.
    fn run_command(&mut self, path: &Path, after_close: Duration) -> io::Result<Option<Exit>> {
        // The command gets a file that holds still, under the journal's own name.
        let folder = tempfile::Builder::new().prefix("tfleash-copy-").tempdir()?;
        let snapshot = folder.path().join(path.file_name().unwrap_or_default());
        file::write_copy(path, &snapshot)?;

        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(self.command).arg("tfleash-copy").arg(&snapshot).stdin(Stdio::null());
        let group = process::spawn(command, Role::Script, |_| {})?;
        let began = Instant::now();
        loop {
            if let Some(exit) = process::try_reap(group.id())? {
                return Ok(Some(exit));
            }
            if began.elapsed() > LONGEST_COPY || self.closed_at.is_some_and(|at| at.elapsed() > after_close) {
                group.signal(Signal::SIGKILL);
                return Ok(None);
            }
            self.listen(Some(Duration::from_millis(10)));
        }
    }
}
