//! One run of the engine under the ladder.

use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::job::Job;
use super::keeper::Keeper;
use super::members;
use super::output::Pace;
use super::shim::Shim;
use super::sweep::Scope;
use crate::config::Settings;
use crate::engine::Engine;
use crate::failure::Failure;
use crate::invocation::Invocation;
use crate::ladder::{Cause, Class, Ladder, Step};
use crate::message::{debug, say, span};
use crate::provider;
use crate::report::{Outcome, Record};
use crate::rescue::disconnect;
use crate::sys::process::{Exit, Role};

pub struct Run<'a> {
    pub keeper: &'a mut Keeper,
    pub engine: &'a Engine,
    pub invocation: &'a Invocation,
    pub settings: &'a Settings,
    pub record: &'a mut Record,
}

impl Run<'_> {
    /// Starts `command`, sees it to its end, sweeps up, and notes all of it in the record.
    pub fn supervise(mut self, mut command: Command, mut ladder: Ladder) -> Result<(), Failure> {
        if self.invocation.needs_relay() {
            match self.keeper.output.relay(&mut command) {
                Ok(reads_progress) => self.record.reads_progress = reads_progress,
                Err(error) => say!("cannot relay the output ({error}); a reader that dies can kill the engine"),
            }
        }
        debug!(
            "running {} for `{}` ({:?})",
            self.engine.path.display(),
            self.invocation.command,
            self.invocation.class
        );
        self.keeper.start(command, Role::Engine)?;

        let mut shim = Shim::default();
        while !self.has_ended(&mut ladder) {
            let now = self.keeper.clock.now();
            shim.follow_up(self.keeper.job(), now);
            for cancel in self.keeper.listen(ladder.due().into_iter().chain(shim.due).min(), shim.fd()) {
                debug!("{cancel:?}");
                self.record.note_cancel(self.keeper.clock.now(), cancel);
                ladder.cancel(self.keeper.clock.now(), cancel);
            }
            self.climb(&mut ladder, &mut shim);
        }

        let swept = self.keeper.sweep(match self.record.outcome() {
            Outcome::Completed if self.record.engine_succeeded() => Scope::Providers,
            Outcome::Forced | Outcome::Crashed => Scope::Everything,
            _ => Scope::ProvidersAndTheirWork,
        });
        self.record.note_sweep(swept);
        if !self.record.engine_succeeded() {
            provider::remove_dead_sockets(self.record.started_at);
        }
        let now = self.keeper.clock.now();
        self.record.note_progress(&self.keeper.output.progress, now);
        self.keeper.leave_by = if ladder.is_past_grace() { Some(now) } else { ladder.end_of_grace() };
        Ok(())
    }

    /// A shim that does not `exec` can die before its engine, which then is what has to end.
    fn has_ended(&mut self, ladder: &mut Ladder) -> bool {
        while let Some(exit) = self.keeper.poll_job() {
            self.record.note_exit(self.keeper.clock.now(), exit);
            if self.engine.is_direct {
                // 11 is the engine's status for a panic, and 2 is Go's for a fatal error or SIGQUIT.
                self.record.aborted =
                    exit == Exit::Code(11) || (exit == Exit::Code(2) && self.invocation.class == Class::Writes);
                return true;
            }
            let is_killed = matches!(exit, Exit::Signal(_));
            if !(is_killed || ladder.cause().is_some()) || !self.keeper.job().follow_heir() {
                self.record.end_was_hidden = is_killed && ladder.engine_knows();
                return true;
            }
            debug!("the shim has ended, and its engine has not");
            if ladder.cause().is_none() {
                let now = self.keeper.clock.now();
                self.record.note_cancel(now, Cause::ParentDied.into());
                ladder.cancel(now, Cause::ParentDied.into());
            }
        }
        false
    }

    fn climb(&mut self, ladder: &mut Ladder, shim: &mut Shim) {
        let Some(cause) = ladder.cause() else { return };
        let now = self.keeper.clock.now();
        // An engine that has just ended must not be counted as forced.
        if ladder.due().is_some_and(|due| due <= now) && self.keeper.poll_job().is_none() {
            let (is_first, engine_knows) = (self.record.steps.is_empty(), ladder.engine_knows());
            ladder.advance(now, |step| {
                let applied = self.take(step, now, engine_knows, shim);
                self.record.steps.extend(applied.then_some((step, now)));
                applied
            });
            if is_first && !ladder.is_past_grace() {
                self.announce(cause, engine_knows, ladder.due().map(|due| due - now));
            }
        }
        self.keeper.output.progress.hold_failures();
        self.keeper.output.pace = if ladder.is_past_grace() { Pace::Unchecked } else { Pace::Ahead };
    }

    fn announce(&self, cause: Cause, engine_knows: bool, grace: Option<Duration>) {
        let engine = self.engine.label();
        let asked =
            if engine_knows { format!("waiting for {engine} to stop") } else { format!("asked {engine} to stop") };
        let next = match grace {
            Some(grace) => format!("forcing in {}", span(grace)),
            None if cause == Cause::Keyboard => "press Ctrl-C again to force it".to_owned(),
            None => "it has as long as it needs".to_owned(),
        };
        say!("{}: {asked}; {next}", cause.text());
    }

    /// Carries out a step. False if it does not apply.
    fn take(&mut self, step: Step, now: Duration, engine_knows: bool, shim: &mut Shim) -> bool {
        let engine = self.engine.label();
        let still = format!("still running after {}", span(now - self.record.cancelled_at.unwrap_or(now)));
        let job = self.keeper.job();
        let mut interrupt =
            |job: &mut Job| if self.engine.is_direct { job.signal_group(Signal::SIGINT) } else { shim.interrupt(job) };
        match step {
            Step::Interrupt if engine_knows => job.group.signal(Signal::SIGCONT),
            Step::Interrupt => interrupt(job),
            Step::Disconnect if !self.settings.disconnect => return false,
            Step::Disconnect => match disconnect::cut_off(members::providers(job.group)) {
                Ok(cut) if cut.is_empty() => return false,
                Ok(cut) => say!("{still}; cutting {} off from the network so that it returns", provider::list(&cut)),
                Err(error) => {
                    say!("{still}; the disconnect step is not permitted here ({error}), and is skipped");
                    return false;
                }
            },
            Step::KillProviders => {
                let killed = members::kill_providers(job.group);
                if killed.is_empty() {
                    return false;
                }
                job.group.signal(Signal::SIGCONT);
                say!("{still}; killing {}", provider::list(&killed));
                self.record.note_sweep(killed);
            }
            Step::Save => {
                job.group.signal(Signal::SIGCONT);
                say!("{still}; leaving {engine} time to save its state");
            }
            Step::SecondInterrupt => {
                interrupt(job);
                say!("{still}; sending {engine} a second interrupt");
            }
            Step::KillGroup => {
                self.record.note_sweep(members::kill_providers(job.group));
                job.signal_group(Signal::SIGKILL);
                say!("{still}; killing {engine} and its process group");
            }
        }
        true
    }
}
