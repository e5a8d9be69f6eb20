//! Starting a command in a lab, and watching it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::killpg;
use nix::unistd::Pid;

use super::*;

pub struct Cmd<'a> {
    lab: &'a Lab,
    argv: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    dir: PathBuf,
    streams: [Option<Stdio>; 3],
    leads_group: bool,
}

impl<'a> Cmd<'a> {
    pub(super) fn new(lab: &'a Lab, program: &OsStr) -> Self {
        let (argv, dir) = (vec![program.to_owned()], lab.path("work"));
        Self { lab, argv, env: BTreeMap::new(), dir, streams: [None, None, None], leads_group: true }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Puts a program such as `nohup` in front.
    pub fn under(mut self, prefix: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.splice(..0, prefix.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Under tini as a subreaper. It is set up through variables, as some builds take no options.
    pub fn under_tini(self) -> Self {
        self.envs("TINI_SUBREAPER=1 POSIXLY_CORRECT=1").under([tool("tini")])
    }

    /// As PID 1 of a new PID namespace, with mounts of its own.
    pub fn in_namespace(self) -> Self {
        let mut unshare = vec!["unshare", "--pid", "--fork", "--mount-proc"];
        unshare.extend((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
        if !Command::new("env").args(&unshare).arg("true").output().is_ok_and(|it| it.status.success()) {
            skip("this user may not create a PID namespace");
        }
        self.under(unshare)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// `NAME=value`, split at spaces.
    pub fn envs(self, pairs: &str) -> Self {
        pairs
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap())
            .fold(self, |cmd, (name, value)| cmd.env(name, value))
    }

    pub fn unset(mut self, name: &str) -> Self {
        self.env.remove(OsStr::new(name));
        self
    }

    pub fn dir(mut self, relative: impl AsRef<Path>) -> Self {
        self.dir = self.lab.mkdir(relative);
        self
    }

    /// Descriptor 0, 1 or 2. By default stdin is empty and the output goes to two files.
    pub fn stream(mut self, fd: usize, stream: impl Into<Stdio>) -> Self {
        self.streams[fd] = Some(stream.into());
        self
    }

    /// With all three streams on `tty`. It leads no group, or it could not start a session.
    pub fn on_terminal(mut self, tty: &File) -> Self {
        self.streams = [(); 3].map(|()| Some(tty.try_clone().unwrap().into()));
        self.leads_group = false;
        self
    }

    /// The command itself, for timing it without anything around it.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).env_clear().envs(&self.env).current_dir(&self.dir);
        command
    }

    pub fn spawn(self) -> Run {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let [out, err] = ["out", "err"].map(|name| self.lab.path(format!("{number}.{name}")));
        // Whatever started the tests may have left signals ignored.
        let cmd = self.under(["env", "--default-signal"]);
        let mut command = cmd.command();
        let [stdin, stdout, stderr] = cmd.streams;
        command.stdin(stdin.unwrap_or_else(Stdio::null));
        command.stdout(stdout.unwrap_or(File::create(&out).unwrap().into()));
        command.stderr(stderr.unwrap_or(File::create(&err).unwrap().into()));
        if cmd.leads_group {
            command.process_group(0);
        }
        let child = command.spawn().unwrap();
        Run { top: Proc::of(child.id() as i32).unwrap(), child: Some(child), out, err }
    }

    /// Starts it, and waits for it to create `file` in its directory.
    #[track_caller]
    pub fn spawn_until(self, file: &str) -> Run {
        let path = self.dir.join(file);
        let _ = fs::remove_file(&path);
        self.spawn().wait_until(file, |_| path.exists())
    }

    pub fn run(self) -> Done {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn ok(self) -> Done {
        self.run().expect(0)
    }
}

pub struct Run {
    /// The process that was started, which leads a group of its own.
    pub top: Proc,
    child: Option<Child>,
    out: PathBuf,
    err: PathBuf,
}

impl Run {
    /// Stdout and then stderr, so far.
    pub fn text(&self) -> String {
        [&self.out, &self.err].map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()).concat()
    }

    #[track_caller]
    pub fn wait_for(self, part: &str) -> Self {
        self.wait_until(part, |run| run.text().contains(part))
    }

    /// Fails at once if the command ends first.
    #[track_caller]
    pub fn wait_until(self, what: &str, mut has_happened: impl FnMut(&Self) -> bool) -> Self {
        eventually(what, || {
            let was_alive = self.top.is_alive();
            let happened = has_happened(&self);
            assert!(happened || was_alive, "ended before {what}:\n{}", self.text());
            happened
        });
        self
    }

    pub fn signal(&self, signal: Signal) {
        self.top.signal(signal);
    }

    /// The group's id stays taken while its leader is unreaped, which it is until `wait`.
    pub fn signal_group(&self, signal: Signal) {
        assert!(self.top.pid > 1);
        let _ = killpg(Pid::from_raw(self.top.pid), signal);
    }

    /// If the top process is the front.
    pub fn keeper(&self) -> Proc {
        // A child that syncs the journal stays in the front's group.
        self.top.children().into_iter().find(|child| child.group != self.top.group).unwrap()
    }

    /// For a long run: each line of its output has the patience of one wait.
    pub fn wait_while_it_prints(self) -> Done {
        while self.top.is_alive() {
            let printed = self.text().len();
            eventually("more output", || self.text().len() > printed || !self.top.is_alive());
        }
        self.wait()
    }

    /// The keeper's child. A stand-in can be ready before its keeper has run again, and a keeper takes a signal that
    /// was already waiting as one that came too early for its child. So this waits until the keeper listens.
    pub fn engine(&self) -> Proc {
        let keeper = self.keeper();
        eventually("the keeper to listen", || keeper.catches(SIGTERM) && keeper.is_asleep());
        keeper.children().remove(0)
    }

    #[track_caller]
    pub fn wait(mut self) -> Done {
        let began = Instant::now();
        let status = loop {
            match self.child.as_mut().unwrap().try_wait().unwrap() {
                Some(status) => break status,
                None => assert!(began.elapsed() < PATIENCE, "it did not end:\n{}", self.text()),
            }
            std::thread::sleep(Duration::from_millis(3));
        };
        let err = String::from_utf8_lossy(&fs::read(&self.err).unwrap()).into_owned();
        Done { status, stdout: fs::read(&self.out).unwrap(), err }
    }
}

/// One that nobody waits for runs on until its lab ends it, and must not stay a zombie then.
impl Drop for Run {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            std::thread::spawn(move || child.wait());
        }
    }
}

#[derive(PartialEq)]
pub struct Done {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub err: String,
}

impl Done {
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// tfleash's own lines.
    pub fn messages(&self) -> Vec<&str> {
        self.err.lines().filter(|line| line.starts_with("tfleash: ")).collect()
    }

    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn expect_signal(self, signal: Signal) -> Self {
        assert_eq!(self.status.signal(), Some(signal as i32), "{self:?}");
        self
    }
}

impl std::fmt::Debug for Done {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let stdout: String = self.out().chars().take(8000).collect();
        write!(out, "{}\n--- stdout\n{stdout}\n--- stderr\n{}", self.status, self.err)
    }
}
