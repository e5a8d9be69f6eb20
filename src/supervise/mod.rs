//! The two processes around the engine.
//!
//! ```text
//! caller ── front ──link── keeper ── engine ── providers, provisioners
//!           caller's group  own group  own group
//! ```

mod ancestors;
mod census;
mod child;
mod clock;
pub mod disconnect;
mod executor;
mod finish;
mod front;
mod gear;
mod guests;
mod holds;
mod inputs;
mod keeper;
mod link;
mod messages;
mod output;
mod path_links;
pub mod send;
mod sweep;
mod takeover;
mod wait;

use std::ffi::OsStr;
use std::fs;
use std::io::IsTerminal;
use std::os::unix::fs::FileTypeExt;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

pub use census::{of_invocation, of_script};
pub use front::Front;
pub use keeper::Keeper;

use crate::config::Settings;
use crate::engine::runs_tfleash;
use crate::failure::Failure;
use crate::host::Host;
use crate::invocation::Relay;
use crate::job::{Cause, Class, Kind, RunCommand, STOP_SIGNAL};
use crate::journal::{Birth, Caller, Copier, Journal, Run};
use crate::message::{debug, say};
use crate::sys::signals::SignalReceiver;
use crate::sys::terminal::Terminal;
use crate::sys::tripwire::Tripwire;
use crate::sys::{entry, os, process, signals};
use clock::Clock;
use gear::{Deadline, Gear, Terms};
use output::Output;
use path_links::PathLinks;

pub const BUDGET_NOTE: &str = "the container may be killed before the run has stopped, usually after 10 or 30s; \
                               set TFLEASH_BUDGET to its stop timeout";

pub fn lacks_budget(settings: &Settings, host: &Host) -> bool {
    getpid().as_raw() == 1 && settings.budget.is_none() && (host.budget)().is_none()
}

/// What is to be supervised.
pub struct Task<'a> {
    pub run: Run,
    pub command: Command,
    /// The keeper takes the engine's, so that a kill by name reaches both or neither. It takes nothing of a
    /// script's, for the same reason.
    pub name: &'a OsStr,
    pub relay: Relay,
    /// For the tfleash around it, if it is in a script.
    pub description: RunCommand,
}

pub enum Side {
    Front(Box<Front>),
    Keeper(Box<Keeper>, Box<Command>),
}

/// Forks into the front and the keeper.
pub fn split(task: Task, settings: &Settings, host: &Host) -> Result<Side, Failure> {
    let Task { mut run, mut command, name, relay, description } = task;
    let lends_terminal = is_given_the_terminal(description.class);
    let script = guests::check_in(description)?;
    let is_inner = script.is_some();
    let copier = Copier::start(settings.journal_copy.as_deref().filter(|_| run.state.is_some()));
    let front = getpid();
    let is_script = run.kind == Kind::Script;
    let cannot = |error: std::io::Error| Failure::own(format!("cannot start tfleash's second process: {error}"));
    let ancestors =
        if host.follows_parent(settings) { ancestors::watch(host.job_bounds(settings)) } else { Vec::new() };
    run.followed = ancestors.iter().map(|ancestor| Birth::from(ancestor.process())).collect();
    signals::hold();
    let (front_end, keeper_end) = link::pair().map_err(cannot)?;
    let mut output = Output::new();
    if let Err(error) = output.relay(&mut command, relay) {
        say!(
            "cannot read the engine's output ({error}), so its progress is not recorded, and a broken pipe can kill it"
        );
    }
    run.shows_progress &= output.reads_stdout();
    let deadline = match is_script {
        true => settings.job_timeout.map(|at| Deadline { at, cause: Cause::JobDeadline }),
        false => settings.timeout.map(|at| Deadline { at, cause: Cause::Deadline }),
    };
    let times = host.times(settings);
    let lacks_budget = lacks_budget(settings, host);
    let is_unattended = relay != Relay::Nothing && host.is_ci() && !std::io::stdin().is_terminal();
    let mut gear = Gear {
        journal: Journal::new(run, settings.journal.as_deref(), copier),
        terms: Terms {
            times,
            deadline,
            may_disconnect: settings.disconnect,
            lacks_budget,
            lends_terminal,
            is_unattended,
        },
        clock: Clock::start(),
        output,
        terminal: Terminal::open(),
        ancestors,
        links: is_script.then(|| PathLinks::create(settings, &mut command)).flatten(),
        script,
        backstop: (!is_script).then(Tripwire::new).and_then(Result::ok),
    };
    gear.journal.record.caller = caller(is_inner);
    // `self stop` finds a run by its own journal, or by its script's.
    gear.terms.times.overtime.take_if(|_| !gear.journal.record.has_journal && !is_inner);
    // Should the keeper be killed, the engine becomes the front's child.
    adopt_orphans();
    if let Some(keeper) = process::fork().map_err(cannot)? {
        drop((keeper_end, command));
        return Ok(Side::Front(Box::new(Front::new(gear, keeper, front_end, SignalReceiver::new().map_err(cannot)?))));
    }
    drop(front_end);
    process::lead_own_group();
    adopt_orphans();
    os::set_name(name);
    entry::retitle(name);
    if is_script {
        entry::hide_arguments();
    }
    // Should the front be killed while the keeper is stopped, nobody else would wake it.
    os::on_parent_death(Signal::SIGCONT);
    let receiver = SignalReceiver::new().map_err(cannot)?;
    receiver.subscribe(&[STOP_SIGNAL]);
    gear.journal.begin();
    Ok(Side::Keeper(Box::new(Keeper::new(gear, receiver, keeper_end, front)), Box::new(command)))
}

/// Whether the child is to have the terminal from its start. A password prompt, such as a provisioner's `sudo`, fails
/// if its group gets the terminal only once it has asked.
///
/// But whoever uses the terminal while it is lent is stopped, and its script with it. So it stays with a caller that
/// goes on beside the run, and with the pager of `plan | less`.
fn is_given_the_terminal(class: Class) -> bool {
    // A script's `&` gives a command /dev/null to read, unless it reads a pipe, and in most shells ignores SIGQUIT.
    let reads_nothing = !std::io::stdin().is_terminal()
        && fs::metadata("/dev/stdin").is_ok_and(|input| input.file_type().is_char_device());
    let is_in_background = reads_nothing || signals::is_ignored(Signal::SIGQUIT);
    let may_run_provisioners = matches!(class, Class::Writes | Class::Test);
    // A program that keeps the run off the terminal may be drawing on it. A shell has only redirected it.
    let is_on_terminal = || std::io::stdin().is_terminal() || std::io::stderr().is_terminal() || is_called_by_a_shell();
    !is_in_background && (std::io::stdout().is_terminal() || (may_run_provisioners && is_on_terminal()))
}

fn caller(is_inner: bool) -> Caller {
    match is_inner {
        false => Caller::Outside,
        true if is_called_by_a_shell() => Caller::ShellInScript,
        true => Caller::ProgramInScript,
    }
}

fn is_called_by_a_shell() -> bool {
    // Under `tfleash -- terraform apply` the status goes on unchanged to whoever called that.
    let mut line = process::Process::lineage(getppid());
    // One that cannot be seen is taken for a shell, which might otherwise go on to the next stack.
    line.find(|process| !runs_tfleash(process)).is_none_or(|caller| caller.is_shell())
}

fn adopt_orphans() {
    if let Err(error) = os::adopt_orphans() {
        debug!("cannot adopt orphans: {error}");
    }
}
