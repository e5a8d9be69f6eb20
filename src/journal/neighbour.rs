//! Whether another live run is stopping, even if its journal does not say so yet.
//!
//! A host cancels a step and at once starts the cleanup step, `destroy -lock=false`. The cancel is then still on its
//! way: to a script's front, its keeper, an inner run's front, that one's keeper, and only then to the journal. A
//! destroy that started now would read the state from before the apply, and leak all that this has created.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use nix::unistd::getpid;

use super::file::Reader;
use super::{Birth, Run};
use crate::cancel::Kind;
use crate::failure::{Cancelled, Pause};
use crate::sys::os;
use crate::sys::process::Process;

/// How long a process has to stay out of work to be at rest. A keeper also sleeps while it writes to a slow reader,
/// with a cancel unread, but for 20 ms at most.
const REST: Duration = Duration::from_millis(100);
/// A keeper that relays a flood of output is never at rest, but then it reads its cancels promptly.
const PATIENCE: Duration = Duration::from_secs(2);

/// `all` are this machine's journals, oldest first. Fails if the run that asks is cancelled meanwhile.
pub fn is_stopping(journal: &Reader, all: &[Reader], pause: Pause) -> Result<bool, Cancelled> {
    let run = &journal.run;
    // A script that this run is in too may be cleaning up after its cancel, and is not waited for.
    let is_its_script = |other: &&Reader| {
        other.run.kind == Kind::Script && other.run.is_above(run.keeper.pid()) && !other.run.is_above(getpid())
    };
    let scripts: Vec<&Reader> = all.iter().filter(is_its_script).collect();
    // A script may have carried on after an earlier cancel, and started this run since.
    let is_noted = || {
        journal.record().0.is_stopping()
            || scripts.iter().any(|script| script.record().0.was_cancelled_since(run.started_at()))
    };
    if is_noted() {
        return Ok(true);
    }

    let runs = scripts.iter().map(|script| &script.run).chain([run]);
    let path_of_a_cancel: Vec<Birth> = runs.flat_map(|run: &Run| [run.front, run.keeper]).collect();
    let give_up = Instant::now() + PATIENCE;
    if find_waiting_cancel(&path_of_a_cancel, give_up, pause)? {
        return Ok(true);
    }
    let rested = Instant::now() + REST;
    while Instant::now() < rested {
        pause(REST / 4)?;
    }
    Ok(find_waiting_cancel(&path_of_a_cancel, give_up, pause)? || is_noted())
}

/// Lets each process in turn finish what it is doing, so that a cancel which it holds has moved on to the next.
/// Returns whether one of them has been sent a cancel and has not taken it yet.
fn find_waiting_cancel(path: &[Birth], give_up: Instant, pause: Pause) -> Result<bool, Cancelled> {
    for birth in path {
        while let Some(process) = birth.process() {
            if has_waiting_cancel(&process) {
                return Ok(true);
            }
            // Its state is read anew, since it may have taken a signal just before that look.
            if birth.process().is_none_or(|process| process.is_asleep) || Instant::now() >= give_up {
                break;
            }
            pause(Duration::from_millis(5))?;
        }
    }
    Ok(false)
}

fn has_waiting_cancel(process: &Process) -> bool {
    let pending = os::pending_signals(process.pid);
    // Under `nohup` a SIGHUP is no cancel, and waits for ever.
    pending.has(SIGINT) || pending.has(SIGTERM) || (pending.has(SIGHUP) && !process.ignores.has(SIGHUP))
}
