//! The keeper's own timers: the run's deadline, and a question that nobody is there to answer.

use std::time::Duration;

use crate::cancel::Cause;
use crate::message::say;
use crate::supervise::setup::{Deadline, Limits};

/// A script that answers a prompt does so sooner.
const PROMPT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Alarms {
    deadline: Option<Deadline>,
    watches_for_prompt: bool,
    /// When a prompt that is still unanswered is to be pointed out.
    prompt_due: Option<Duration>,
}

impl Alarms {
    pub fn new(limits: &Limits) -> Self {
        Self { deadline: limits.deadline, watches_for_prompt: limits.is_unattended, prompt_due: None }
    }

    pub fn next(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.at).into_iter().chain(self.prompt_due).min()
    }

    /// In CI, an `apply` without `-auto-approve` whose input is an open pipe waits for ever, and says nothing more.
    pub fn note_output(&mut self, now: Duration, is_at_prompt: bool) {
        self.prompt_due = (self.watches_for_prompt && is_at_prompt).then_some(now + PROMPT_PATIENCE);
    }

    /// Returns the cancel that is due.
    pub fn check(&mut self, now: Duration) -> Option<Cause> {
        if self.prompt_due.take_if(|at| *at <= now).is_some() {
            // Once is enough.
            self.watches_for_prompt = false;
            say!(
                "the engine is waiting for an answer to that question, and its input is no terminal; cancel the job, \
                 and add -input=false, with -auto-approve or a saved plan for an apply or a destroy"
            );
        }
        self.deadline.take_if(|deadline| deadline.at <= now).map(|deadline| deadline.cause)
    }
}
