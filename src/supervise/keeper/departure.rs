//! How long the keeper stays for a slow reader once the job is over.
//!
//! A pager may take hours, and without a cancel that is its right. A cancelled job must end, so there a reader is given
//! up on once the grace is over and it has taken nothing for a while.

use std::time::Duration;

use crate::cancel::{Ban, Cancel};

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Departure {
    /// From when on a reader that has stopped reading no longer holds up the exit.
    pub leave_by: Option<Duration>,
    /// A cancel that came after the job. It counts only if it cuts the output short.
    pub late_cancel: Option<Cancel>,
    /// What the job has ended with, for the script that it is in.
    pub ban: Ban,
}

impl Departure {
    /// `last_progress` is when the reader last took something.
    pub fn give_up_at(&self, last_progress: Duration) -> Option<Duration> {
        self.leave_by.map(|moment| moment.max(last_progress + PATIENCE))
    }
}
