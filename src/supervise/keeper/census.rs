//! Taking a census from the process table.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid};

use crate::cancel::{Class, Guest, GuestStage, Kind, Label, Member, RunCommand};
use crate::engine::{is_engine_name, runs_real_engine, runs_tfleash};
use crate::invocation::{Invocation, Mode};
use crate::provider::Provider;
use crate::sys::os;
use crate::sys::process::{Group, Process};

/// An engine needs longer than this to listen for an interrupt.
const ENGINE_START_UP: Duration = Duration::from_millis(40);

/// This process's descendants, each after its parent. Where orphans are not adopted, `group` stands in for those.
pub fn descendants(group: Group) -> Vec<Process> {
    let own = getpid();
    let mut rest = Process::all();
    rest.retain(|other| other.pid != own);
    let is_orphan = |other: &Process| !os::ADOPTS_ORPHANS && other.group == group.id() && other.parent.as_raw() == 1;
    let mut found: Vec<Process> = rest.extract_if(.., |other| other.parent == own || is_orphan(other)).collect();
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|other| other.pid) {
        found.extend(rest.extract_if(.., |other| other.parent == parent));
        next += 1;
    }
    found
}

/// Labels `processes`. The keeper's child leads `group`.
pub fn label(processes: &[Process], guests: &[Guest], kind: Kind, group: Group) -> Vec<Member> {
    let mut members: Vec<Member> = Vec::new();
    for process in processes {
        let parent = members.iter().find(|member| member.pid() == process.parent);
        // A tfleash that a provisioner runs answers for its own providers.
        let below = parent.and_then(|parent| {
            (parent.is_run() || runs_tfleash(&parent.process)).then_some(parent.pid()).or(parent.below)
        });
        let children: Vec<&Process> = processes.iter().filter(|child| child.parent == process.pid).collect();
        let guest = guests.iter().find(|guest| guest.pid == process.pid && guest.stage != GuestStage::Waiting);
        let label = match (kind, Provider::of(process), guest) {
            (_, Some(provider), _) => Label::Provider(provider),
            _ if below.is_some() => Label::Other,
            (Kind::Direct(_), ..) if process.pid == group.id() => engine(process, kind, group),
            (Kind::Direct(_), ..) => Label::Other,
            (.., Some(guest)) => Label::Inner(guest.command.clone()),
            // It has started nothing yet, or it is the copier that a finished run has left for a daemon.
            _ if runs_tfleash(process) && children.is_empty() => Label::Other,
            _ if runs_tfleash(process) => Label::Inner(read_command(process, Class::Writes)),
            _ if is_engine(process, &children, kind) => engine(process, kind, group),
            _ => Label::Other,
        };
        let is_outside_runs = below.is_none() && matches!(label, Label::Other);
        members.push(Member {
            process: process.clone(),
            label,
            below,
            reads_output: false,
            is_shell: is_outside_runs && process.is_shell(),
            has_unread_input: is_outside_runs && kind == Kind::Script && os::has_unread_input(process.pid),
        });
    }
    for index in (0..members.len()).rev() {
        let pid = members[index].pid();
        if members.iter().any(|child| child.process.parent == pid && (child.is_caller() || child.is_run())) {
            members[index].label = Label::Caller;
        }
    }
    if !matches!(kind, Kind::Direct(_)) {
        mark_readers(&mut members);
    }
    members
}

/// An engine is known by its file, or by having a provider. One that may not be signalled, as under `sudo`, is
/// left to whatever started it.
fn is_engine(process: &Process, children: &[&Process], kind: Kind) -> bool {
    let looks_like_one = match os::executable(process.pid) {
        // Engines before 1.0 run a copy of themselves, which does the work.
        Some(_) => {
            let is_copy = |child: &&Process| {
                !child.is_forked && child.name == process.name && os::arguments(child.pid) == os::arguments(process.pid)
            };
            runs_real_engine(process) && !children.iter().any(is_copy)
        }
        // Another user's, in a container that may not look at those.
        None => is_engine_name(&process.name) && !children.iter().any(|child| is_engine_name(&child.name)),
    };
    // A provider's developer starts one from a script, beside the engine.
    let calls_a_run =
        || kind == Kind::Script || children.iter().any(|child| runs_real_engine(child) || runs_tfleash(child));
    let is_its_provider = |child: &&Process| {
        Provider::of(child).is_some()
            && (os::variable(child.pid, "PLUGIN_PROTOCOL_VERSIONS").is_some() || !calls_a_run())
    };
    (looks_like_one || children.iter().any(is_its_provider)) && process.may_be_signalled()
}

fn engine(process: &Process, kind: Kind, group: Group) -> Label {
    let is_real = runs_real_engine(process);
    let mut command = read_command(process, kind.class().unwrap_or(Class::Writes));
    if let Some(class) = kind.class().filter(|_| process.pid == group.id() || !is_real) {
        command.class = class;
    }
    let pending = os::pending_signals(process.pid);
    let is_signalled = pending.has(Signal::SIGINT) || pending.has(Signal::SIGTERM);
    Label::Engine { command, is_signalled, is_new: os::age(process) < ENGINE_START_UP, is_real }
}

/// From its command line. If that cannot be read, its class is taken to be `likely`.
fn read_command(process: &Process, likely: Class) -> RunCommand {
    let arguments = os::arguments(process.pid);
    let Some((program, arguments)) = arguments.split_first() else {
        return RunCommand { name: format!("pid {}", process.pid), class: likely, change: None };
    };
    let dir = os::working_dir(process.pid).unwrap_or_default();
    let Mode::Engine(arguments) = Mode::of(Path::new(program), arguments) else { return of_script(&dir) };
    match Invocation::parse(arguments, &dir, |name| os::variable(process.pid, name)) {
        // An engine has changed to the directory of its `-chdir`, and a tfleash has not.
        Some(invocation) if runs_tfleash(process) => of_invocation(&invocation, &invocation.dir),
        Some(invocation) => of_invocation(&invocation, &dir),
        None => RunCommand { name: name("a command", &dir), class: Class::Deaf, change: None },
    }
}

pub fn of_invocation(invocation: &Invocation, dir: &Path) -> RunCommand {
    RunCommand {
        name: name(&invocation.command.to_string(), dir),
        class: invocation.class,
        change: invocation.change(),
    }
}

pub fn of_script(dir: &Path) -> RunCommand {
    RunCommand { name: name("a script", dir), class: Class::Writes, change: None }
}

fn name(command: &str, dir: &Path) -> String {
    format!("{command} in {}", dir.components().collect::<PathBuf>().display())
}

/// A pipe, a socket or a pseudo-terminal, and a process that writes to it.
struct Channel {
    name: String,
    writer: Pid,
}

fn outputs_of(writer: Pid) -> impl Iterator<Item = Channel> {
    os::outputs(writer).into_iter().map(move |name| Channel { name, writer })
}

/// Follows each run's output from reader to reader.
fn mark_readers(members: &mut [Member]) {
    let runs = members.iter().filter(|member| member.is_run());
    let mut outputs: Vec<Channel> = runs.flat_map(|run| outputs_of(run.pid())).collect();
    // Such as `TF_LOG_PATH`, which a driver may read as it goes.
    let mut fifos = Vec::new();
    for member in members.iter().filter(|member| !member.is_outside_runs()) {
        if !matches!(member.label, Label::Provider(_)) {
            let written = os::written_fifos(member.pid());
            outputs.extend(written.iter().map(|name| Channel { name: name.clone(), writer: member.pid() }));
            fifos.extend(written);
        }
    }

    while let Some(Channel { name, writer }) = outputs.pop() {
        let is_pipe = name.starts_with("pipe:") || fifos.contains(&name);
        let above_the_writer = ancestors(writer, members);
        // A reader inside a run may write to that run's own pseudo-terminal, which no caller serves.
        for member in members.iter_mut().filter(|member| member.is_outside_runs() && !member.reads_output) {
            let pid = member.pid();
            member.reads_output = match is_pipe {
                true => os::reads(pid, &name),
                // The far end of a socket or a pseudo-terminal has another name. A caller that has made one for its
                // child reads it.
                false => member.is_caller() && above_the_writer.contains(&pid) && !os::outputs(pid).contains(&name),
            };
            if member.reads_output {
                outputs.extend(outputs_of(pid));
            }
        }
    }
}

/// Those among `members`, from the parent up.
fn ancestors(pid: Pid, members: &[Member]) -> Vec<Pid> {
    let find = |pid: Pid| members.iter().find(|member| member.pid() == pid);
    std::iter::successors(find(pid), |child| find(child.process.parent)).skip(1).map(Member::pid).collect()
}
