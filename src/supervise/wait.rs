//! One turn of the keeper's loop: put in order what must not wait, sleep, and handle what ended the sleep.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{SigSet, Signal};

use super::keeper::Keeper;
use super::messages::ToFront;
use crate::job::Event;
use crate::message::say;
use crate::sys::io::wait_for;
use crate::sys::process::Handle;

/// A script that answers a prompt does so sooner.
const PROMPT_PATIENCE: Duration = Duration::from_secs(2);

/// Why a sleep ended. Several of these can hold at once.
#[derive(Clone, Copy, PartialEq)]
enum Wakeup {
    /// One of the watched processes has ended.
    WatchedEnded,
    /// There is a signal or a message from another process of tfleash, or a process above tfleash has died.
    Input,
    /// The engine has written something, or its reader has room for more.
    Output,
    /// No descriptor is ready: the time has come, or a signal broke the sleep.
    TimeOrSignal,
}

impl Keeper {
    /// Sleeps until something happens or until `until`, and notes what did. Returns whether a watched process ended.
    pub(super) fn wait(&mut self, until: Option<Duration>) -> bool {
        self.prepare_to_sleep();
        let wakeups = self.sleep(until);

        if wakeups.contains(&Wakeup::Output) {
            self.relay();
            self.watch_for_prompt();
        }
        self.check_timers();
        // Output alone is by far the most frequent reason, and calls for nothing more.
        if wakeups.iter().any(|wakeup| *wakeup != Wakeup::Output) {
            self.read_inputs();
        }
        wakeups.contains(&Wakeup::WatchedEnded)
    }

    /// The sleep may be long, and the keeper may be killed in it, so nothing stays in a buffer.
    fn prepare_to_sleep(&mut self) {
        self.output.flush();
        self.clock.set_running(self.child.as_ref().is_none_or(|child| child.is_running()));

        // While the reader is slow, the engine's latest lines wait unread in a pipe. If the machine dies then,
        // recovery has to know that the journal may lack creates that had begun.
        self.journal.burst_until.take_if(|until| *until <= self.clock.now());
        let is_behind = self.job.is_some() && (self.output.backlog() > 0 || self.journal.burst_until.is_some());
        if is_behind != self.journal.record.is_behind() {
            self.journal.note(self.clock.now(), Event::Behind(is_behind));
        }
        self.journal.flush();
        if self.journal.sync_at.take_if(|at| *at <= self.clock.now()).is_some() {
            self.link.inform(ToFront::Sync);
        }
    }

    fn sleep(&self, until: Option<Duration>) -> Vec<Wakeup> {
        let deadline = self.terms.deadline.map(|deadline| deadline.at);
        let next_timer = [until, self.journal.sync_at, self.journal.burst_until, self.prompt_due, deadline]
            .into_iter()
            .flatten()
            .min();
        let (meanings, mut fds): (Vec<Wakeup>, Vec<PollFd>) = self.descriptors().unzip();

        // When a member of the child's group writes to the terminal from the background, the kernel sends the group
        // SIGTTOU, and a keeper that has joined the group must hear that. Anywhere but in this sleep the signal stays
        // blocked, or the keeper's own use of the terminal would raise it.
        let is_listening = self.child.as_ref().is_some_and(|child| child.terminal.is_listening());
        let sigttou = SigSet::from(Signal::SIGTTOU);
        if is_listening {
            let _ = sigttou.thread_unblock();
        }
        let is_any_ready = wait_for(&mut fds, self.clock.until(next_timer));
        if is_listening {
            let _ = sigttou.thread_block();
        }

        if !is_any_ready {
            return vec![Wakeup::TimeOrSignal];
        }
        meanings.into_iter().zip(fds).filter(|(_, fd)| fd.any() != Some(false)).map(|(meaning, _)| meaning).collect()
    }

    /// Each descriptor to sleep on, with what it means when it is ready.
    fn descriptors(&self) -> impl Iterator<Item = (Wakeup, PollFd<'_>)> {
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let watched = self.watched.iter().filter_map(Handle::fd);
        let guests = self.links.iter().flat_map(|links| links.guests.fds());
        let script = self.script.as_ref().and_then(|script| script.fd());
        let ancestors = self.ancestors.iter().filter_map(Handle::fd);
        let inputs =
            [self.receiver.as_fd()].into_iter().chain(self.link.fd()).chain(ancestors).chain(guests).chain(script);

        let watched = watched.map(move |fd| (Wakeup::WatchedEnded, readable(fd)));
        let inputs = inputs.map(move |fd| (Wakeup::Input, readable(fd)));
        let output = self.output.interests().map(|fd| (Wakeup::Output, fd));
        watched.chain(inputs).chain(output)
    }

    /// In CI, an `apply` without `-auto-approve` whose input is an open pipe waits for ever, and says nothing more.
    fn watch_for_prompt(&mut self) {
        let may_hang = self.terms.is_unattended && self.output.is_at_prompt();
        self.prompt_due = may_hang.then(|| self.clock.now() + PROMPT_PATIENCE);
    }

    fn check_timers(&mut self) {
        let now = self.clock.now();
        if self.prompt_due.take_if(|at| *at <= now).is_some() {
            // Once is enough.
            self.terms.is_unattended = false;
            say!(
                "the engine is waiting for an answer to that question, and its input is no terminal; cancel the job, \
                 and add -input=false, with -auto-approve or a saved plan for an apply or a destroy"
            );
        }
        if let Some(deadline) = self.terms.deadline.take_if(|deadline| deadline.at <= now) {
            self.cancel(deadline.cause);
        }
    }

    /// Moves a chunk of output. False if there was none.
    ///
    /// The journal comes first, so that whatever a person has seen in the log is in the journal too.
    pub(super) fn relay(&mut self) -> bool {
        let has_read = self.output.pump();
        self.note_output();
        self.journal.flush();
        self.output.forward();
        self.note_output();
        has_read
    }

    pub(super) fn note_output(&mut self) {
        for event in self.output.take_events() {
            self.note(event);
        }
    }
}
