//! Whether a signal that the keeper had itself has really reached the engine.
//!
//! Such a signal is taken for one that a host sent to every process, so the engine is not interrupted again. But `ps`
//! shows the keeper under the engine's name, and a person may pick that one pid. An engine that is at work says at once
//! that it has been interrupted. So if it stays silent, and the front has had no signal either, it has heard nothing.

use std::time::Duration;

use super::{Cancel, Cause, Input, Reach};

/// Far longer than an engine needs to answer, since a wrong guess would be its second interrupt.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Hearing {
    /// Before this the engine may have heard a signal and not yet said so, or its output may not be read at all.
    working_since: Option<Duration>,
    keeper_signalled_at: Option<Duration>,
    is_settled: bool,
}

impl Hearing {
    pub fn note(&mut self, now: Duration, input: &Input) {
        match input {
            Input::Cancelled(Cancel { reach: Reach::Everyone, .. }) => _ = self.keeper_signalled_at.get_or_insert(now),
            // The front has had it too. Or the keeper has died, perhaps just after it had sent the interrupt.
            Input::Cancelled(Cancel { cause: Cause::Signal(_) | Cause::Keyboard | Cause::KeeperDied, .. })
            | Input::HeardInterrupt => self.is_settled = true,
            Input::Working => _ = self.working_since.get_or_insert(now),
            _ => {}
        }
    }

    /// When the engine's silence will show that it has heard nothing.
    pub fn due(&self) -> Option<Duration> {
        let silent_since = self.working_since?.max(self.keeper_signalled_at?);
        (!self.is_settled).then_some(silent_since + SILENCE)
    }

    /// True once at most.
    pub fn shows_a_lost_signal(&mut self, now: Duration) -> bool {
        let is_due = self.due().is_some_and(|due| due <= now);
        self.is_settled |= is_due;
        is_due
    }
}
