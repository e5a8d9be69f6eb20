//! A socket that carries messages between two processes of tfleash. `messages.rs` has what they say.

use std::io::{self, ErrorKind, Write};
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::messages::{ToFront, ToKeeper};
use crate::message::debug;
use crate::sys::io::wait_for_input;

/// One end of it. It never blocks, and closes when the process at the other end dies.
pub struct Link<Outgoing, Incoming> {
    /// `None` once the other end has gone.
    socket: Option<UnixStream>,
    messages: PhantomData<fn(Outgoing) -> Incoming>,
}

/// The front's end.
pub type LinkToKeeper = Link<ToKeeper, ToFront>;
/// The keeper's end.
pub type LinkToFront = Link<ToFront, ToKeeper>;

pub fn pair() -> io::Result<(LinkToKeeper, LinkToFront)> {
    let (fronts, keepers) = UnixStream::pair()?;
    Ok((Link::over(fronts)?, Link::over(keepers)?))
}

impl<Outgoing: Serialize, Incoming: DeserializeOwned> Link<Outgoing, Incoming> {
    pub fn over(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: Some(socket), messages: PhantomData })
    }

    pub fn closed() -> Self {
        Self { socket: None, messages: PhantomData }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.socket.as_ref().map_or(Ok(Self::closed()), |socket| Self::over(socket.try_clone()?))
    }

    /// Ends it also for any fork that has a copy.
    pub fn shut_down(&mut self) {
        let _ = self.socket.take().map(|socket| socket.shutdown(Shutdown::Both));
    }

    /// `None` once the other end has gone.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// Fails if the other process has gone, and with `WouldBlock` if it has left some hundred messages unread.
    pub fn send(&self, message: Outgoing) -> io::Result<()> {
        let mut socket = self.socket.as_ref().ok_or(ErrorKind::NotConnected)?;
        // In one write, which is short enough for the kernel to take it whole or not at all.
        socket.write_all(&serde_json::to_vec(&message)?)
    }

    /// `None` if no message is waiting. It reads no further than the message's end, so `poll` shows the next.
    pub fn receive(&mut self) -> Option<Incoming> {
        let received = Incoming::deserialize(&mut serde_json::Deserializer::from_reader(self.socket.as_ref()?));
        if received.as_ref().is_err_and(|error| error.io_error_kind() != Some(ErrorKind::WouldBlock)) {
            self.socket = None;
        }
        received.ok()
    }

    /// Waits for the next message. `None` once the other end has gone.
    pub fn wait(&mut self) -> Option<Incoming> {
        loop {
            wait_for_input(self.fd()?, None);
            if let Some(message) = self.receive() {
                return Some(message);
            }
        }
    }
}

impl LinkToFront {
    /// For news without which the keeper can go on. A host's SIGKILL takes the front and leaves the keeper, which
    /// must still stop the engine; it learns of that death from the end of the link, and not from a failed send.
    pub fn inform(&self, message: ToFront) {
        if let Err(error) = self.send(message) {
            debug!("the front was not told of {message:?}: {error}");
        }
    }
}
