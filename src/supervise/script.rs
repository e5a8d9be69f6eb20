//! `tfleash -- CMD`: a script or entrypoint whose `terraform` and `tofu` go through tfleash.
//!
//! A temporary folder at the head of `PATH` holds the links. It also holds a FIFO, which each inner run
//! keeps open for writing: when the FIFO reads as closed, none is left.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use tempfile::TempDir;

use super::keeper::Keeper;
use super::members;
use super::sweep::Scope;
use crate::config::Settings;
use crate::engine;
use crate::failure::Failure;
use crate::ladder::{Cancel, Cause, HOLD, ONE_CANCEL};
use crate::message::say;
use crate::sys::process::{Exit, Process, Role};

pub const VARIABLE: &str = "TFLEASH_SCRIPT_FIFO";

/// For an inner run: makes the tfleash around the script stay for as long as the result is open.
pub fn check_in() -> Option<File> {
    let fifo = std::env::var_os(VARIABLE).filter(|path| fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo()))?;
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(fifo).ok()
}

/// Runs `command`, passes signals to its group as they are, and outlasts the runs inside it.
pub fn run(keeper: &mut Keeper, mut command: Command, settings: &Settings) -> Result<Exit, Failure> {
    let links = Links::create(&engine::installed_names(settings.binary.as_deref()), &mut command);
    keeper.start(command, Role::Script)?;

    let (mut exit, mut signals) = (None, Forwarder::default());
    let exit = loop {
        if let Some(ended) = keeper.poll_job() {
            let exit = *exit.get_or_insert(ended);
            // An engine that was called by its full path has had the signal too, and needs its time.
            let is_untimely = signals.has_had_one || matches!(ended, Exit::Signal(_));
            if is_untimely && keeper.job().follow_heir() {
                continue;
            }
            break exit;
        }
        signals.listen(keeper, None);
    };
    keeper.job().retire();
    while let Some(links) = links.as_ref().filter(|links| links.has_inner_runs()) {
        signals.listen(keeper, Some(links));
    }
    keeper.sweep(Scope::Providers);
    Ok(exit)
}

/// Passes each signal on once: a host that signals every process has told the script already.
#[derive(Default)]
struct Forwarder {
    /// Signals from the front, and when each is due.
    held: Vec<(Signal, Duration)>,
    /// The latest that the keeper got itself, and when.
    everywhere: Option<(Signal, Duration)>,
    has_had_one: bool,
}

impl Forwarder {
    /// Waits for one event.
    fn listen(&mut self, keeper: &mut Keeper, links: Option<&Links>) {
        let due = self.held.iter().map(|&(_, due)| due).min();
        for Cancel { cause, reached_engine } in keeper.listen(due, links.map(|links| links.fifo.as_fd())) {
            let now = keeper.clock.now();
            self.has_had_one = true;
            match cause {
                Cause::Signal(signal) if reached_engine => self.everywhere = Some((signal, now)),
                Cause::Signal(signal) => self.held.push((signal, now + HOLD)),
                Cause::Keyboard if reached_engine => signal_runs_elsewhere(keeper, Signal::SIGINT),
                Cause::Keyboard => signal_all(keeper, Signal::SIGINT),
                Cause::FrontDied | Cause::ParentDied => self.held.push((Signal::SIGTERM, now + HOLD)),
                // Each inner run has a deadline and a relay of its own.
                Cause::Deadline | Cause::ReaderGone => {}
            }
        }
        let now = keeper.clock.now();
        for (signal, _) in self.held.extract_if(.., |&mut (_, due)| due <= now) {
            if !self.everywhere.is_some_and(|(same, at)| same == signal && now < at + ONE_CANCEL) {
                signal_all(keeper, signal);
            }
        }
    }
}

fn signal_all(keeper: &mut Keeper, signal: Signal) {
    // These first, while the script is still there to find them through.
    signal_runs_elsewhere(keeper, signal);
    keeper.job().signal_group(signal);
}

fn signal_runs_elsewhere(keeper: &mut Keeper, signal: Signal) {
    let fronts = members::fronts_outside(keeper.job().group);
    fronts.iter().filter_map(Process::handle).for_each(|front| drop(front.signal(signal)));
}

struct Links {
    fifo: File,
    _dir: TempDir,
}

impl Links {
    fn create(names: &[&str], command: &mut Command) -> Option<Self> {
        // With a read-only root filesystem, a container still has /dev/shm. Links work on a noexec mount.
        let named =
            ["TMPDIR", "XDG_RUNTIME_DIR"].into_iter().filter_map(std::env::var_os).filter(|dir| !dir.is_empty());
        let places: Vec<PathBuf> =
            named.chain(["/tmp", "/dev/shm", "/run", "/var/tmp"].map(OsString::from)).map(Into::into).collect();
        let links = places.iter().find_map(|place| Self::create_in(place, names, command).ok());
        if links.is_none() {
            say!(
                "there is nowhere to put the terraform and tofu links, so the script's runs are not supervised; \
                 point TMPDIR at a writable folder, or run `tfleash self install` when the image is built"
            );
        }
        links
    }

    fn create_in(place: &Path, names: &[&str], command: &mut Command) -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("tfleash-").tempdir_in(place)?;
        let own = std::env::current_exe()?;
        for name in names {
            symlink(&own, dir.path().join(name))?;
        }
        let fifo_path = dir.path().join(".runs");
        nix::unistd::mkfifo(&fifo_path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // An entrypoint often drops to another user before it calls the engine.
        fs::set_permissions(&fifo_path, Permissions::from_mode(0o622))?;
        fs::set_permissions(dir.path(), Permissions::from_mode(0o755))?;
        let fifo = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&fifo_path)?;
        let path = std::env::join_paths([dir.path().to_owned()].into_iter().chain(engine::search_path()));
        command.env("PATH", path.map_err(io::Error::other)?).env(VARIABLE, fifo_path);
        Ok(Self { fifo, _dir: dir })
    }

    fn has_inner_runs(&self) -> bool {
        !matches!((&self.fifo).read(&mut [0; 512]), Ok(0))
    }
}
