//! The run's clock, which stands still while the job is suspended.

use std::time::{Duration, Instant};

pub struct Clock {
    banked: Duration,
    running_since: Option<Instant>,
}

impl Clock {
    pub fn start() -> Self {
        Self { banked: Duration::ZERO, running_since: Some(Instant::now()) }
    }

    pub fn now(&self) -> Duration {
        self.banked + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn set_running(&mut self, running: bool) {
        if running != self.running_since.is_some() {
            (self.banked, self.running_since) = (self.now(), running.then(Instant::now));
        }
    }

    /// How long to sleep to reach `moment`. `None` is for ever.
    pub fn until(&self, moment: Option<Duration>) -> Option<Duration> {
        self.running_since.and(moment).map(|moment| moment.saturating_sub(self.now()))
    }
}
