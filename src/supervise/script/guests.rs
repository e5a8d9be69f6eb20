//! The connection from each run inside `tfleash -- CMD`, a guest, to the keeper of the script.
//!
//! A guest asks before it starts its engine and before it exits, and hears of the job's cancel in between. So the
//! keeper can keep a script from going on, for as long as that is waiting for its `terraform`.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::unistd::{Pid, geteuid, getpid};
use serde::{Deserialize, Serialize};

use crate::cancel::{Ban, Guest, GuestStage, RunCommand, ToGuest};
use crate::config::SCRIPT_VARIABLE;
use crate::failure::Failure;
use crate::message::debug;
use crate::supervise::link::Link;
use crate::sys::os;
use crate::sys::process::Process;

/// Beside the socket, once the keeper has gone: what the processes that a cancelled script has left may not start.
const BAN_FILE: &str = ".ban";

#[derive(Serialize, Deserialize)]
pub enum FromGuest {
    MayIStart(RunCommand),
    MayIExit(Ban),
}

/// A guest's end.
pub type LinkToScript = Link<FromGuest, ToGuest>;

/// Waits until `command` may start. `None` if it is in no script whose keeper will hear of it.
pub fn check_in(command: RunCommand) -> Result<Option<LinkToScript>, Failure> {
    let Some(socket) = std::env::var_os(SCRIPT_VARIABLE).map(PathBuf::from) else { return Ok(None) };
    let mut link = UnixStream::connect(&socket).and_then(Link::over).unwrap_or_else(|_| Link::closed());
    let answer = link.send(FromGuest::MayIStart(command.clone())).ok().and_then(|()| link.wait());
    let last_ban = || serde_json::from_slice::<Ban>(&fs::read(socket.with_file_name(BAN_FILE)).ok()?).ok();
    match answer {
        Some(ToGuest::Start) => Ok(Some(link)),
        None if !last_ban().is_some_and(|ban| ban.forbids(command.change)) => Ok(None),
        _ => Err(Failure::own(format!(
            "the job is cancelled, so {} was not started; a trap that has to run it can put `tfleash --` in front",
            command.name
        ))),
    }
}

/// Waits until the guest may exit.
pub fn check_out(mut link: LinkToScript, ban: Ban) {
    if link.send(FromGuest::MayIExit(ban)).is_ok() {
        while link.wait().is_some_and(|message| message != ToGuest::Dismiss) {}
    }
    link.shut_down();
}

/// The keeper's side.
pub struct Guests {
    socket: PathBuf,
    listener: UnixListener,
    connections: Vec<Connection>,
}

struct Connection {
    link: Link<ToGuest, FromGuest>,
    pid: Pid,
    /// `None` until it has said what it is.
    guest: Option<Guest>,
}

impl Guests {
    pub fn listen(socket: &Path) -> io::Result<Self> {
        let listener = UnixListener::bind(socket)?;
        listener.set_nonblocking(true)?;
        // An entrypoint often drops to another user before it calls the engine.
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        Ok(Self { socket: socket.to_owned(), listener, connections: Vec::new() })
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.connections.iter().filter_map(|connection| connection.link.fd()).chain([self.listener.as_fd()])
    }

    pub fn list(&self) -> Vec<Guest> {
        self.connections.iter().filter_map(|connection| connection.guest.clone()).collect()
    }

    /// Returns whether a guest has asked something, or has gone.
    pub fn read(&mut self) -> bool {
        while let Ok((socket, _)) = self.listener.accept() {
            if let (Some(pid), Ok(link)) = (descendant_behind(&socket), Link::over(socket)) {
                self.connections.push(Connection { link, pid, guest: None });
            }
        }
        let mut has_news = false;
        for Connection { link, pid, guest } in &mut self.connections {
            while let Some(message) = link.receive() {
                has_news = true;
                match (message, guest.as_mut()) {
                    (FromGuest::MayIStart(command), _) => {
                        *guest = Some(Guest { pid: *pid, command, stage: GuestStage::Waiting, ban: Ban::Nothing });
                    }
                    (FromGuest::MayIExit(ban), Some(guest)) => (guest.stage, guest.ban) = (GuestStage::Ended, ban),
                    (FromGuest::MayIExit(_), None) => link.shut_down(),
                }
            }
        }
        self.connections.extract_if(.., |connection| connection.link.fd().is_none()).count() > 0 || has_news
    }

    pub fn tell(&mut self, pid: Pid, message: ToGuest) {
        let Some(connection) = self.connections.iter_mut().find(|connection| connection.pid == pid) else { return };
        if let Err(error) = connection.link.send(message) {
            debug!("the run of pid {pid} was not told {message:?}: {error}");
        }
        match (message, &mut connection.guest) {
            (ToGuest::Start, Some(guest)) => guest.stage = GuestStage::Working,
            (ToGuest::Refuse | ToGuest::Dismiss, guest) => *guest = None,
            _ => {}
        }
    }

    /// Says yes to all that has been asked.
    pub fn allow_all(&mut self) {
        for guest in self.list() {
            match guest.stage {
                GuestStage::Waiting => self.tell(guest.pid, ToGuest::Start),
                GuestStage::Ended => self.tell(guest.pid, ToGuest::Dismiss),
                GuestStage::Working => {}
            }
        }
    }

    /// For when the keeper is about to go, and the script has left something running.
    pub fn close(self, ban: Ban) -> io::Result<()> {
        fs::write(self.socket.with_file_name(BAN_FILE), serde_json::to_vec(&ban)?)?;
        fs::remove_file(&self.socket)
    }
}

/// Any user can reach the socket, so only the keeper's descendants are heard. Where that cannot be seen, or an orphan
/// gets another parent, the processes of its own user are.
fn descendant_behind(socket: &UnixStream) -> Option<Pid> {
    let (pid, user) = os::peer(socket)?;
    let knows_descendants = os::can_see_processes() && os::ADOPTS_ORPHANS;
    let is_descendant = || Process::lineage(pid).any(|process| process.parent == getpid());
    (if knows_descendants { is_descendant() } else { user == geteuid() }).then_some(pid)
}
