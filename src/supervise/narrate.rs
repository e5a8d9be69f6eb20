//! What the user is told while a stop goes on.

use std::time::Duration;

use super::event::Event;
use super::status::{FirstCancel, RunStatus};
use crate::cancel::{Cause, Class, Next, Notice, Step};
use crate::message::{say, span};
use crate::provider;

pub(super) fn narrate(status: &RunStatus, engine: &str, now: Duration, event: &Event) {
    let Some(FirstCancel { at: cancelled_at, cause }) = status.stopping.first_cancel else { return };
    let name = |run: &Option<String>| run.as_ref().map_or(engine.to_owned(), |run| format!("the engine ({run})"));
    match event {
        // A latecomer gets no line of its own.
        Event::Stopping(Notice::Asked { run, by_host, next })
            if run.is_some() || status.stopping.substitute_signal.is_none() =>
        {
            let asked = if *by_host { "waiting for" } else { "asked" };
            let next = match *next {
                Next::Force(grace) => format!("forcing in {}", span(grace)),
                Next::Free(grace) => {
                    format!(
                        "a provider that is still stuck in {} is forced; the test's teardown has as long as it needs",
                        span(grace)
                    )
                }
                Next::Keypress => "press Ctrl-C again to force it".to_owned(),
                Next::Nothing => "it has as long as it needs".to_owned(),
            };
            say!("{}: {asked} {} to stop; {next}", cause.text(), name(run));
        }
        Event::Stopping(Notice::MissedInterrupt) => say!("{engine} shows no sign of that signal; asking it to stop"),
        Event::Stopping(Notice::Took { step, run, providers }) => {
            let engine = name(run);
            let providers = provider::list(providers);
            let deed = match step {
                Step::Interrupt => return,
                Step::Disconnect if cause == Cause::Keyboard => format!(
                    "cutting {providers} off from the network so that it returns, which can take 10s; \
                     a third Ctrl-C kills it, and can lose the resource"
                ),
                Step::Disconnect => format!("cutting {providers} off from the network so that it returns"),
                Step::KillProviders => format!("killing {providers}"),
                Step::Save if status.kind.class() == Some(Class::Test) => format!("leaving {engine} to its teardown"),
                Step::Save if run.is_some() => format!("leaving {engine} time to finish"),
                Step::Save => format!("leaving {engine} time to save its state"),
                Step::SecondInterrupt => format!("sending {engine} a second interrupt"),
                Step::KillGroup => format!("killing {engine} and its process group"),
            };
            say!("still running after {}; {deed}", span(now.saturating_sub(cancelled_at)));
        }
        Event::Cancelled(cancel) if cancel.cause == Cause::KeeperDied => say!("{}; carrying on", cancel.cause.text()),
        Event::Stopping(Notice::EndedCaller(signal)) if status.kind.class().is_some() => {
            say!("the wrapper around {engine} is carrying on after the cancel; sending it {signal}");
        }
        _ => {}
    }
}
