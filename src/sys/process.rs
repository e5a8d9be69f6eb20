//! Starting, waiting for and signalling processes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{ForkResult, Pid, getpid, setpgid};
use serde::{Deserialize, Serialize};

use super::signals;
use super::{io::wait_for, os};

/// A process group that is safe to signal. `killpg(0)` is the sender's own group and `killpg(1)` is every
/// process on the machine, so this type holds neither.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "i32", into = "i32")]
pub struct Group(Pid);

impl TryFrom<i32> for Group {
    type Error = Errno;

    fn try_from(id: i32) -> Result<Self, Errno> {
        Self::new(Pid::from_raw(id)).ok_or(Errno::EINVAL)
    }
}

impl From<Group> for i32 {
    fn from(group: Group) -> Self {
        group.0.as_raw()
    }
}

impl Group {
    pub fn new(id: Pid) -> Option<Self> {
        (id.as_raw() > 1).then_some(Self(id))
    }

    pub fn id(self) -> Pid {
        self.0
    }

    /// A group that has no member left is not an error.
    pub fn signal(self, signal: Signal) {
        let _ = killpg(self.0, signal);
    }

    /// The same by number, which is all that a real-time signal has.
    pub fn signal_by_number(self, number: i32) {
        // SAFETY: the call takes only integers.
        unsafe { libc::killpg(self.0.as_raw(), number) };
    }
}

/// One row of the process table.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    /// The kernel's name for it: the first 15 bytes of its program's file name.
    pub name: String,
    /// When it started, in the system's own unit. With the pid, this identifies it.
    pub born: u64,
    /// How much it has computed.
    pub cpu: Duration,
    /// It is waiting for something, or stopped.
    pub is_asleep: bool,
    /// By SIGSTOP or its kin.
    pub is_stopped: bool,
    /// It has not called `exec` since it was forked.
    pub is_forked: bool,
    pub catches: Signals,
    pub ignores: Signals,
}

/// A set of signals as the kernel shows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals(pub u64);

impl Signals {
    pub fn has(self, signal: Signal) -> bool {
        self.0 & 1 << (signal as i32 - 1) != 0
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} (pid {})", self.name, self.pid)
    }
}

impl Process {
    /// The leader of `group`, where nothing can be learnt about it. It may be stopped, and handle any signal.
    pub fn unseen(group: Group) -> Self {
        Self {
            pid: group.id(),
            parent: getpid(),
            group: group.id(),
            name: String::new(),
            born: 0,
            cpu: Duration::ZERO,
            is_asleep: false,
            is_stopped: true,
            is_forked: false,
            catches: Signals(u64::MAX),
            ignores: Signals(0),
        }
    }

    /// Fails if it has gone, or may not be signalled.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        self.handle().ok_or(Errno::ESRCH)?.signal(signal)
    }

    /// False for another user's, as under `sudo`.
    pub fn may_be_signalled(&self) -> bool {
        kill(self.pid, None).is_ok()
    }

    /// Sends it with the mark by which a tfleash knows that the signal comes from another.
    pub fn signal_marked(&self, signal: Signal) -> io::Result<()> {
        if !self.is_alive() {
            return Err(Errno::ESRCH.into());
        }
        Ok(signals::send_marked(self.pid, signal)?)
    }

    /// By its program's file, since a script's process has the script's name. Another user's file cannot be seen.
    pub fn is_shell(&self) -> bool {
        const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "ksh93", "mksh"];
        let program = os::executable(self.pid).unwrap_or_else(|| self.name.as_str().into());
        SHELLS.iter().any(|shell| program.ends_with(shell))
    }

    /// `pid` and each process above it.
    pub fn lineage(pid: Pid) -> impl Iterator<Item = Self> {
        std::iter::successors(os::process(pid), |child| os::process(child.parent))
    }

    /// Every live process that this one can see.
    pub fn all() -> Vec<Self> {
        os::pids().into_iter().filter_map(os::process).collect()
    }

    fn is_alive(&self) -> bool {
        os::process(self.pid).is_some_and(|now| now.born == self.born)
    }

    /// A hold on this very process, whatever later takes its pid. `None` if it has gone.
    pub fn handle(&self) -> Option<Handle> {
        let fd = os::open_process(self.pid).ok();
        self.is_alive().then(|| Handle { fd, process: self.clone() })
    }
}

/// A process that need not be a child. Where the system has no descriptor for one (Linux before 5.3), its
/// start time is checked before each use of its pid.
pub struct Handle {
    fd: Option<OwnedFd>,
    process: Process,
}

impl Handle {
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Becomes readable when the process exits.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.fd.as_ref().map(AsFd::as_fd)
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match self.fd().and_then(|fd| os::signal_by_descriptor(fd, signal)) {
            Some(result) => result,
            None if self.process.is_alive() => Ok(kill(self.process.pid, signal)?),
            None => Err(Errno::ESRCH.into()),
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exits_within(Duration::ZERO)
    }

    pub fn exits_within(&self, limit: Duration) -> bool {
        let began = std::time::Instant::now();
        loop {
            let left = limit.saturating_sub(began.elapsed());
            let exited = match self.fd() {
                Some(fd) => wait_for(&mut [PollFd::new(fd, PollFlags::POLLIN)], Some(left)),
                None => {
                    std::thread::sleep(left.min(Duration::from_millis(5)));
                    !self.process.is_alive()
                }
            };
            if exited || left.is_zero() {
                return exited;
            }
        }
    }
}

/// A fork has only the thread that made it, so a lock that another thread held would never be released. tfleash starts
/// no thread, and every test of the debug build checks that here. A release does not, since an emulator can add
/// threads that do no harm.
fn check_that_there_is_one_thread() {
    debug_assert!(!os::has_other_threads(), "tfleash must not start a thread, because it forks");
}

/// Returns the child's pid in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    check_that_there_is_one_thread();
    // SAFETY: with no other thread, the child inherits no lock that is held.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Does `work` in a child that has no descriptor of this process, and that hears no signal.
pub fn detach(name: &str, work: impl FnOnce()) -> Option<Pid> {
    let child = fork().ok()?;
    if child.is_none() {
        signals::hold();
        os::set_name(name.as_ref());
        for fd in 0..1024 {
            // SAFETY: the child never returns to the code that owns these.
            unsafe { libc::close(fd) };
        }
        work();
        Exit::Code(0).leave();
    }
    child
}

/// For a child that has not been reaped, or a parent that is known to be alive: no other process can have its pid.
pub fn signal_relative(pid: Pid, signal: Signal) {
    let _ = kill(pid, signal);
}

/// Makes this process the leader of a new group, leaving the one it was in.
pub fn lead_own_group() {
    let _ = setpgid(getpid(), getpid());
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Starts with SIGINT at its default and SIGHUP ignored.
    Engine,
    /// Starts with the caller's dispositions.
    Script,
}

/// Starts `command` as the leader of a new group. `announce` runs in the child just before the `exec`.
pub fn spawn(mut command: Command, role: Role, announce: impl Fn(Group) + Send + Sync + 'static) -> io::Result<Group> {
    let pipe_ignored = signals::is_ignored(Signal::SIGPIPE);
    let prepare = move || {
        let mut mask = signals::caller_mask();
        lead_own_group();
        announce(Group(getpid()));
        if pipe_ignored {
            signals::ignore(Signal::SIGPIPE);
        }
        // Were these ignored, as in a shell's `$(…)`, a prompt would fail instead of asking for the terminal.
        for signal in [Signal::SIGTTIN, Signal::SIGTTOU] {
            signals::set_default(signal);
            mask.remove(signal);
        }
        if role == Role::Engine {
            signals::set_default(Signal::SIGINT);
            mask.remove(Signal::SIGINT);
            signals::ignore(Signal::SIGHUP);
        }
        Ok(mask.thread_set_mask()?)
    };
    check_that_there_is_one_thread();
    // SAFETY: with no other thread, the forked child may run any code.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Group::new(Pid::from_raw(child.id() as i32)).ok_or_else(|| Errno::ESRCH.into())
}

/// Replaces this process with `command`. Returns only on failure.
pub fn exec(mut command: Command) -> io::Error {
    if signals::is_ignored(Signal::SIGPIPE) {
        let keep_ignored = || {
            signals::ignore(Signal::SIGPIPE);
            Ok(())
        };
        // SAFETY: nothing is forked. This undoes the standard library's reset of SIGPIPE.
        unsafe { command.pre_exec(keep_ignored) };
    }
    command.exec()
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// The number that a shell would show.
    pub fn status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(number) => 128 + number,
        }
    }

    /// Ends this process in the same way.
    pub fn leave(self) -> ! {
        if let Self::Signal(number) = self {
            signals::die_of(number);
        }
        // SAFETY: `_exit` is always safe. Nothing is buffered: tfleash writes whole lines.
        unsafe { libc::_exit(self.status()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildChange {
    Ended(Exit),
    Stopped(Signal),
    Continued,
}

/// The next change in any child. One that has ended stays a zombie, and comes up again, until [`reap`].
pub fn next_change() -> Option<(Pid, ChildChange)> {
    const JOB_CONTROL: i32 = libc::WSTOPPED | libc::WCONTINUED;
    loop {
        let (pid, change) = wait_id(None, libc::WEXITED | JOB_CONTROL | libc::WNOWAIT).ok()??;
        if matches!(change, ChildChange::Ended(_)) {
            return Some((pid, change));
        }
        if let Ok(Some(taken)) = wait_id(Some(pid), JOB_CONTROL) {
            return Some(taken);
        }
    }
}

pub fn has_children() -> bool {
    wait_id(None, libc::WEXITED | libc::WNOWAIT).is_ok()
}

/// Reaps the child `pid` if it has ended.
pub fn has_ended(pid: Pid) -> bool {
    !matches!(wait_id(Some(pid), libc::WEXITED), Ok(None))
}

/// Reaps the child `pid` if it has ended, and says how it did.
pub fn try_reap(pid: Pid) -> io::Result<Option<Exit>> {
    Ok(match wait_id(Some(pid), libc::WEXITED)? {
        Some((_, ChildChange::Ended(exit))) => Some(exit),
        _ => None,
    })
}

pub fn reap(pid: Pid) {
    let _ = wait_id(Some(pid), libc::WEXITED);
}

/// Reaps every dead child, and says whether a live one is left.
pub fn reap_all() -> bool {
    loop {
        match wait_id(None, libc::WEXITED) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// `waitid` without blocking. nix's is missing on macOS and rejects real-time signals.
fn wait_id(pid: Option<Pid>, flags: i32) -> nix::Result<Option<(Pid, ChildChange)>> {
    let (kind, id) = pid.map_or((libc::P_ALL, 0), |pid| (libc::P_PID, pid.as_raw() as libc::id_t));
    // SAFETY: all zeroes is a valid `siginfo_t`, which `waitid` fills as for SIGCHLD or leaves alone.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id, &mut info, flags | libc::WNOHANG))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let change = match code {
        _ if pid == 0 => return Ok(None),
        libc::CLD_EXITED => ChildChange::Ended(Exit::Code(status)),
        libc::CLD_KILLED | libc::CLD_DUMPED => ChildChange::Ended(Exit::Signal(status)),
        libc::CLD_CONTINUED => ChildChange::Continued,
        _ => ChildChange::Stopped(Signal::try_from(status).unwrap_or(Signal::SIGSTOP)),
    };
    Ok(Some((Pid::from_raw(pid), change)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_cannot_be_one_that_hits_bystanders() {
        for id in [i32::MIN, -2, -1, 0, 1] {
            assert_eq!(Group::new(Pid::from_raw(id)), None);
        }
        assert!(Group::new(Pid::from_raw(2)).is_some());
    }
}
