//! What the keeper hears, from signals, the front and its children, turned into events and job control.

use nix::sys::signal::Signal::{self, *};
use nix::unistd::getpid;

use super::keeper::Keeper;
use super::link::Link;
use super::messages::{ToFront, ToKeeper, true_sender};
use crate::job::{Cancel, Cause, Event, Kind, Reach, STOP_SIGNAL, ToGuest};
use crate::message::debug;
use crate::sys::os;
use crate::sys::process::{self, ChildChange, Exit, Handle};
use crate::sys::signals::Sender;

impl Keeper {
    /// Signals come first, since they show whom the same signal from the front has reached.
    pub(super) fn read_inputs(&mut self) {
        // A job in the background is not told of a new size, so any news is a reason to look.
        self.output.resize();
        // A question is answered only after all that came before it, which may be a cancel.
        let has_guest_news = self.links.as_mut().is_some_and(|links| links.guests.read());
        self.read_signals();
        self.read_link();
        if self.ancestors.iter().any(Handle::has_exited) {
            self.ancestors.clear();
            self.cancel(Cause::ParentDied);
        }
        while let Some(ToGuest::Cancel(cause)) = self.script.as_mut().and_then(Link::receive) {
            self.cancel(cause);
        }
        self.read_children();
        if has_guest_news {
            self.answer_guests();
        }
    }

    fn answer_guests(&mut self) {
        let (Some(links), Some(job), Some(child)) = (&mut self.links, &mut self.job, &self.child) else { return };
        if !job.was_cancelled() {
            links.guests.allow_all();
        }
        if job.was_cancelled() || !child.is_alive() {
            job.step_at(self.clock.now());
        }
    }

    fn read_signals(&mut self) {
        for (signal, sender) in self.receiver.take() {
            // `tfleash self stop` goes straight to the keeper, since the front may be dead.
            if self.is_front() || signal == STOP_SIGNAL {
                match ToKeeper::about(signal, sender) {
                    // At a terminal the keeper is in the script's group, and gets what it has passed on itself.
                    Some(ToKeeper::Foreign(_)) if !self.is_front() => {}
                    Some(message) => self.on_message(message),
                    None => {}
                }
                continue;
            }
            let Some(child) = &mut self.child else { continue };
            let cancel = match (signal, true_sender(signal, sender)) {
                (SIGCHLD | SIGWINCH, _) => continue,
                _ if sender == Sender::Process(getpid()) => continue,
                // The child itself may be ignoring these, as `timeout` does, or be held.
                (SIGTTIN | SIGTTOU | SIGTSTP, _) => {
                    if sender == Sender::Terminal && (signal != SIGTSTP || !child.holds.is_empty()) {
                        child.on_stop(signal, &self.link);
                    }
                    continue;
                }
                (SIGINT, Sender::Terminal) => {
                    // The terminal is lent, so a calling script has not heard this.
                    child.terminal.signal_caller(SIGINT);
                    Cancel { cause: Cause::Keyboard, reach: Reach::Group }
                }
                (_, Sender::Terminal) => Cancel { cause: Cause::Signal(signal), reach: Reach::Group },
                _ => Cancel { cause: Cause::Signal(signal), reach: Reach::Everyone },
            };
            self.note(Event::Cancelled(cancel));
        }
    }

    fn read_link(&mut self) {
        let was_open = self.link.fd().is_some();
        while let Some(message) = self.link.receive() {
            debug!("from the front: {message:?}");
            self.on_message(message);
        }
        if was_open && self.link.fd().is_none() {
            self.cancel(Cause::FrontDied);
        }
    }

    fn on_message(&mut self, message: ToKeeper) {
        if let Some(cause) = message.cause() {
            return self.cancel(cause);
        }
        match message {
            ToKeeper::Sent(SIGCHLD | SIGCONT) | ToKeeper::Typed(SIGCHLD | SIGCONT) => {}
            ToKeeper::Sent(SIGQUIT | SIGABRT) | ToKeeper::Typed(SIGQUIT) => {
                self.note(Event::ToldToQuit);
                self.control_child(message);
            }
            other => self.control_child(other),
        }
    }

    fn control_child(&mut self, message: ToKeeper) {
        let Some(child) = &mut self.child else { return };
        let is_for_terminal = |signal: Signal| matches!(signal, SIGTTIN | SIGTTOU);
        match message {
            ToKeeper::Sent(SIGTSTP) | ToKeeper::Typed(SIGTSTP) => child.suspend(),
            ToKeeper::Sent(signal) | ToKeeper::Typed(signal) if is_for_terminal(signal) => {
                child.yield_terminal(signal, &self.link)
            }
            ToKeeper::Sent(signal) if child.kind != Kind::Script => child.signal(signal),
            ToKeeper::Sent(signal) | ToKeeper::Typed(signal) => child.signal_group(signal),
            ToKeeper::Foreign(number) if child.kind == Kind::Script => child.signal_group_by_number(number),
            // An engine ignores these, and a shim would die of them.
            ToKeeper::Foreign(_) => {}
            ToKeeper::Continued => child.resume(true),
            ToKeeper::CannotStop => child.resume(false),
        }
    }

    pub(super) fn read_children(&mut self) {
        while let Some((child, (pid, change))) =
            self.child.as_mut().and_then(|child| Some((child, process::next_change()?)))
        {
            let is_child = pid == child.group().id() && child.is_alive();
            match change {
                ChildChange::Ended(exit) if is_child => {
                    // With no process table, this is the last moment at which its group can be found.
                    if !os::can_see_processes() && matches!((child.kind, exit), (Kind::Direct(_), Exit::Signal(_))) {
                        child.signal_group(SIGKILL);
                    }
                    self.link.inform(ToFront::ChildEnded(exit));
                    child.reap(exit);
                    self.note(Event::ChildEnded(exit));
                }
                ChildChange::Ended(exit) => {
                    process::reap(pid);
                    if matches!(child.kind, Kind::Shim(_)) && self.engines.iter().any(|engine| engine.pid == pid) {
                        self.note(Event::EngineEnded(exit));
                    }
                }
                // SIGSTOP is a hold, a debugger or a freezer. The front stays awake to hear a cancel.
                ChildChange::Stopped(signal) if is_child && signal != SIGSTOP => child.on_stop(signal, &self.link),
                ChildChange::Continued if is_child => child.on_continue(),
                ChildChange::Stopped(_) | ChildChange::Continued => {}
            }
        }
    }
}
