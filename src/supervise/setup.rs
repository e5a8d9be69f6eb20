//! What is set up for a job, and the fork into the front and the keeper.

use std::ffi::OsStr;
use std::fs;
use std::io::IsTerminal;
use std::os::unix::fs::FileTypeExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

use super::clock::Clock;
use super::event::{EventLog, Listener};
use super::front::Front;
use super::keeper::{Keeper, ancestors};
use super::link;
use super::relay::Output;
use super::script::guests::LinkToScript;
use super::script::path_links::PathLinks;
use super::status::{Caller, RunStatus};
use crate::cancel::{Cause, Class, Kind, STOP_SIGNAL, Times};
use crate::config::Settings;
use crate::engine::runs_tfleash;
use crate::failure::Failure;
use crate::host::Host;
use crate::invocation::Relay;
use crate::message::{debug, say};
use crate::sys::process::Handle;
use crate::sys::signals::SignalReceiver;
use crate::sys::terminal::Terminal;
use crate::sys::tripwire::Tripwire;
use crate::sys::{entry, os, process, signals};

pub const BUDGET_NOTE: &str = "the container may be killed before the run has stopped, usually after 10 or 30s; \
                               set TFLEASH_BUDGET to its stop timeout";

pub fn lacks_budget(settings: &Settings, host: &Host) -> bool {
    getpid().as_raw() == 1 && settings.budget.is_none() && (host.budget)().is_none()
}

/// What is to be supervised.
pub struct Task<'a> {
    pub kind: Kind,
    pub command: Command,
    /// What messages call the engine.
    pub engine: &'a str,
    /// The keeper takes the engine's, so that a kill by name reaches both or neither. It takes nothing of a
    /// script's, for the same reason.
    pub name: &'a OsStr,
    pub relay: Relay,
}

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Duration,
    pub cause: Cause,
}

/// What the settings and the host mean for one job.
#[derive(Clone, Copy)]
pub struct Limits {
    pub times: Times,
    pub deadline: Option<Deadline>,
    pub may_disconnect: bool,
    pub lacks_budget: bool,
    /// The child gets the terminal before it asks.
    pub lends_terminal: bool,
    /// It runs in CI, and its input is no terminal.
    pub is_unattended: bool,
    pub started_at: SystemTime,
}

/// What a keeper works with. It is made before the fork, so that the front has it too if the keeper dies.
pub struct Setup {
    pub caller: Caller,
    pub limits: Limits,
    /// The processes above tfleash whose death is a cancel.
    pub ancestors: Vec<Handle>,
    pub(super) clock: Clock,
    pub(super) output: Output,
    pub(super) terminal: Terminal,
    pub(super) links: Option<PathLinks>,
    /// To the tfleash around the script that this run is in.
    pub(super) script: Option<LinkToScript>,
    /// Interrupts the engine if the front and the keeper are both killed. It cannot save one whose output they
    /// relayed: that dies of SIGPIPE at its next line.
    pub(super) backstop: Option<Tripwire>,
}

pub enum Side<L> {
    Front(Box<Front<L>>),
    Keeper(Box<Keeper<L>>, Box<Command>),
}

impl Setup {
    /// From here on a signal waits until the front or the keeper reads it.
    pub fn new(task: &mut Task, script: Option<LinkToScript>, settings: &Settings, host: &Host) -> Self {
        let is_script = task.kind == Kind::Script;
        let limits = Limits {
            times: host.times(settings),
            deadline: match is_script {
                true => settings.job_timeout.map(|at| Deadline { at, cause: Cause::JobDeadline }),
                false => settings.timeout.map(|at| Deadline { at, cause: Cause::Deadline }),
            },
            may_disconnect: settings.disconnect,
            lacks_budget: lacks_budget(settings, host),
            lends_terminal: is_given_the_terminal(task.kind.class().unwrap_or(Class::Writes)),
            is_unattended: task.relay != Relay::Nothing && host.is_ci() && !std::io::stdin().is_terminal(),
            started_at: SystemTime::now(),
        };
        let ancestors =
            if host.follows_parent(settings) { ancestors::watch(host.job_bounds(settings)) } else { Vec::new() };
        signals::hold();
        let mut output = Output::new();
        if let Err(error) = output.relay(&mut task.command, task.relay) {
            say!(
                "cannot read the engine's output ({error}), so its progress is not recorded, and a broken pipe can kill it"
            );
        }
        Self {
            caller: caller(script.is_some()),
            limits,
            ancestors,
            clock: Clock::start(),
            output,
            terminal: Terminal::open(),
            links: is_script.then(|| PathLinks::create(settings, &mut task.command)).flatten(),
            script,
            backstop: (!is_script).then(Tripwire::new).and_then(Result::ok),
        }
    }

    pub fn reads_stdout(&self) -> bool {
        self.output.reads_stdout()
    }

    pub fn fork<L: Listener>(self, task: Task, listener: L) -> Result<Side<L>, Failure> {
        let cannot = |error: std::io::Error| Failure::own(format!("cannot start tfleash's second process: {error}"));
        let events =
            EventLog { status: RunStatus::new(task.kind, self.caller), listener, engine: task.engine.to_owned() };
        let (front_end, keeper_end) = link::pair().map_err(cannot)?;
        let front = getpid();
        // Should the keeper be killed, the engine becomes the front's child.
        adopt_orphans();
        if let Some(keeper) = process::fork().map_err(cannot)? {
            drop((keeper_end, task));
            let receiver = SignalReceiver::new().map_err(cannot)?;
            return Ok(Side::Front(Box::new(Front::new(self, events, keeper, front_end, receiver))));
        }
        drop(front_end);
        process::lead_own_group();
        adopt_orphans();
        os::set_name(task.name);
        entry::retitle(task.name);
        if task.kind == Kind::Script {
            entry::hide_arguments();
        }
        // Should the front be killed while the keeper is stopped, nobody else would wake it.
        os::on_parent_death(Signal::SIGCONT);
        let receiver = SignalReceiver::new().map_err(cannot)?;
        receiver.subscribe(&[STOP_SIGNAL]);
        Ok(Side::Keeper(Box::new(Keeper::new(self, events, receiver, keeper_end, front)), Box::new(task.command)))
    }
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
