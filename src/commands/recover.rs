//! `tfleash self recover`: its signals, its question, and printing what it found.

use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::Signal;

use super::{print, print_json};
use crate::config::Settings;
use crate::failure::{Cancelled, Failure};
use crate::host::Host;
use crate::message;
use crate::recover::{self, Args, Findings};
use crate::sys::io::wait_for_input;
use crate::sys::process::Exit;
use crate::sys::signals;

pub fn run(invoked: &Path, args: &Args) -> Result<Exit, Failure> {
    let settings = Settings::from_env()?;
    message::set_level(settings.log);
    let interruption = Interruption::listen().context("cannot listen for signals")?;
    let pause = &mut |length| {
        std::thread::sleep(length);
        interruption.signal().map_or(Ok(()), |_| Err(Cancelled))
    };
    let found = recover::run(invoked, &settings, args, pause, &|proposed| confirm(proposed, &interruption));
    // By now what was running has been stopped and cleared away.
    if let Some(signal) = interruption.signal() {
        return Ok(Exit::Signal(signal));
    }
    let found = found?;
    let is_printed = if args.json { print_json(&found) } else { found.lines().iter().all(|line| print(line)) };
    Ok(Exit::Code(i32::from(found.needs_a_person() || !is_printed)))
}

/// The signal that has asked `recover` to end.
struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    fn listen() -> std::io::Result<Self> {
        let number = Arc::<AtomicUsize>::default();
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            if signal != Signal::SIGHUP || !signals::is_ignored(signal) {
                signal_hook::flag::register_usize(signal as i32, number.clone(), signal as usize)?;
            }
        }
        Ok(Self(number))
    }

    fn signal(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Relaxed) as i32).filter(|&number| number != 0)
    }
}

/// Asks only where a person is there to answer.
fn confirm(proposed: &Findings, interruption: &Interruption) -> bool {
    let stdin = std::io::stdin();
    let mut stderr = std::io::stderr();
    if !stdin.is_terminal() || !stderr.is_terminal() || Host::detect().is_ci() {
        return true;
    }
    for line in proposed.resource_lines() {
        let _ = writeln!(stderr, "{}", message::escape(&line));
    }
    let _ = write!(stderr, "Write the repaired state? No infrastructure is changed. [y/N] ");
    // A read would go on through a signal.
    loop {
        let has_answered = wait_for_input(stdin.as_fd(), Some(Duration::from_millis(100)));
        if interruption.signal().is_some() {
            return false;
        }
        if has_answered {
            let mut answer = String::new();
            return stdin.read_line(&mut answer).is_ok() && matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        }
    }
}
