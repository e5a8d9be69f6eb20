//! Receiving signals in a `poll` loop, and acting on one as an unhandled process would.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

static CALLER_MASK: OnceLock<SigSet> = OnceLock::new();

/// The signal mask from before [`hold`], which the engine gets back.
pub(super) fn caller_mask() -> SigSet {
    CALLER_MASK.get().copied().unwrap_or_else(SigSet::empty)
}

/// Blocks every signal until an [`SignalReceiver`] takes it.
///
/// Dispositions stay the caller's, for the engine to inherit. What no inbox takes stays blocked: so a
/// failed write is an error and not SIGPIPE, and the keeper may use the terminal from the background.
pub fn hold() {
    if let Ok(before) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK) {
        let _ = CALLER_MASK.set(before);
    }
    super::real_time::block();
    // With SIGCHLD ignored, the kernel reaps children itself and `wait` loses their status.
    set_default(Signal::SIGCHLD);
}

pub fn block(signals: &[Signal]) {
    let _ = signals.iter().copied().collect::<SigSet>().thread_block();
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: with no new action, `sigaction` only fills `old`, for which all zeroes is a valid value.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut old);
        old.sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn set_default(signal: Signal) {
    // SAFETY: the default action runs no code of ours.
    let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
}

pub(super) fn ignore(signal: Signal) {
    // SAFETY: ignoring runs no code of ours.
    let _ = unsafe { signal::signal(signal, SigHandler::SigIgn) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    /// The kernel, as a rule on behalf of the terminal: a key, a resize, a hang-up.
    Terminal,
    Process(Pid),
    /// A process that has used [`send_marked`], as only tfleash does.
    Marked(Pid),
}

/// Whether [`send_marked`] differs from a plain `kill`. macOS has no `sigqueue`.
pub const HAS_MARKS: bool = cfg!(target_os = "linux");

/// The value that goes with a marked signal: "tfle" in ASCII.
#[cfg(target_os = "linux")]
const MARK: usize = 0x7466_6c65;

/// Sends `signal` so that its receiver can tell it from the same signal sent by `kill` or by the kernel.
#[cfg(target_os = "linux")]
pub(super) fn send_marked(pid: Pid, signal: Signal) -> nix::Result<()> {
    let value = libc::sigval { sival_ptr: std::ptr::without_provenance_mut(MARK) };
    // SAFETY: the call takes integers, and a pointer that is only a number to both sides.
    nix::errno::Errno::result(unsafe { libc::sigqueue(pid.as_raw(), signal as i32, value) }).map(drop)
}

#[cfg(target_os = "macos")]
pub(super) fn send_marked(pid: Pid, signal: Signal) -> nix::Result<()> {
    signal::kill(pid, signal)
}

#[cfg(target_os = "linux")]
fn is_marked(info: &libc::siginfo_t) -> bool {
    // SAFETY: with this code, the kernel has filled in the value.
    info.si_code == libc::SI_QUEUE && unsafe { info.si_value() }.sival_ptr.addr() == MARK
}

#[cfg(target_os = "macos")]
fn is_marked(_: &libc::siginfo_t) -> bool {
    false
}

/// Signals as messages on a descriptor.
pub struct SignalReceiver(SignalDelivery<UnixStream, WithRawSiginfo>);

impl SignalReceiver {
    pub fn new() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        SignalDelivery::with_pipe(read, write, WithRawSiginfo, [0; 0]).map(Self)
    }

    /// Starts taking `signals`, those pending included. SIGHUP and SIGTSTP stay ignored if the caller
    /// ignored them (`nohup`). SIGINT does not, because the engine listens for it regardless.
    pub fn subscribe(&self, signals: &[Signal]) {
        let mut taken = SigSet::empty();
        for &signal in signals {
            let declined = matches!(signal, Signal::SIGHUP | Signal::SIGTSTP) && is_ignored(signal);
            if !declined && self.0.handle().add_signal(signal as i32).is_ok() {
                taken.add(signal);
            }
        }
        let _ = taken.thread_unblock();
    }

    pub fn take(&mut self) -> Vec<(Signal, Sender)> {
        let read = |info: libc::siginfo_t| {
            // SAFETY: the field is a plain integer in every variant of the union.
            let pid = Pid::from_raw(unsafe { info.si_pid() });
            let sender = if sent_by_kernel(&info) {
                Sender::Terminal
            } else if is_marked(&info) {
                Sender::Marked(pid)
            } else {
                Sender::Process(pid)
            };
            Some((Signal::try_from(info.si_signo).ok()?, sender))
        };
        self.0.pending().filter_map(read).collect()
    }
}

impl AsFd for SignalReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

/// Stops this process, by having `send` signal it or its group, and returns once it runs again.
///
/// Returns false if it never stopped: the kernel spares PID 1, and any group that no shell could continue.
pub fn stop_self(signal: Signal, send: impl FnOnce()) -> bool {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    let resume = SigSet::from(Signal::SIGCONT);
    let _ = resume.thread_block();
    // SAFETY: the default action runs no code of ours.
    let Ok(handler) = (unsafe { signal::sigaction(signal, &default) }) else { return false };
    send();
    // SAFETY: this puts back the action that was installed a moment ago, and `sigpending` fills a set for
    // which all zeroes is a valid value. SIGCONT is blocked, and sending a stop signal discards a pending
    // one: so one that is pending now is what ended the stop.
    let stopped = unsafe {
        let _ = signal::sigaction(signal, &handler);
        let mut pending: libc::sigset_t = std::mem::zeroed();
        libc::sigpending(&mut pending);
        libc::sigismember(&pending, libc::SIGCONT) == 1
    };
    // The caller answers this SIGCONT, so no inbox is to see it.
    if stopped {
        let _ = resume.wait();
    }
    let _ = resume.thread_unblock();
    stopped
}

/// Dies of signal `number`. Returns only in PID 1, which the kernel shields from its own signals.
pub fn die_of(number: i32) {
    // A core of tfleash would be noise, and could overwrite the engine's.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: the default action runs no code of ours, and the set is initialised before it is used.
    // These are the raw calls because `Signal` cannot name a real-time signal.
    unsafe {
        let mut only: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, number);
        libc::signal(number, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(number);
    }
}

/// Also for a real-time signal, which has only a number.
pub fn name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.to_string())
}

#[cfg(target_os = "linux")]
fn sent_by_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

#[cfg(target_os = "macos")]
fn sent_by_kernel(info: &libc::siginfo_t) -> bool {
    info.si_pid == 0
}

/// For `#[serde(with)]`: a signal as its name.
pub mod by_name {
    use nix::sys::signal::Signal;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(signal: &Signal, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(signal.as_str())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Signal, D::Error> {
        String::deserialize(input)?.parse().map_err(D::Error::custom)
    }
}
