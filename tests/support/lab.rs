//! A test's own corner of the machine: a folder, a clean environment, and the processes started in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::*;

pub struct Lab {
    /// Its commands get [`THRIFT`](super::THRIFT).
    pub is_thrifty: bool,
    pub engine: Engine,
    root: TempDir,
}

impl Lab {
    /// Commands start in `work`. The CLI config names only a mirror, so nothing calls out.
    pub fn new(engine: Engine) -> Self {
        let root =
            tempfile::Builder::new().prefix("lab").tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let lab = Self { engine, root, is_thrifty: false };
        for dir in ["work", "home", "tmp"] {
            lab.mkdir(dir);
        }
        lab.use_mirror("unpacked");
        lab
    }

    /// From `unpacked`, `init` makes links and is quick. From `packed` it makes copies, as from a registry.
    pub fn use_mirror(&self, kind: &str) {
        self.write("config.tfrc", Self::mirror_config(&tools().join(kind)));
    }

    pub fn mirror_config(mirror: &Path) -> String {
        format!("provider_installation {{\n  filesystem_mirror {{\n    path = {mirror:?}\n  }}\n}}\n")
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn mkdir(&self, relative: impl AsRef<Path>) -> PathBuf {
        let dir = self.path(relative);
        fs::create_dir_all(&dir).unwrap();
        dir
    }

    pub fn write(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let file = self.path(relative);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, bytes).unwrap();
        file
    }

    /// Empty if it is missing.
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap_or_default()).into_owned()
    }

    /// For showing that it lacks something, which a missing file would too.
    #[track_caller]
    pub fn read_existing(&self, relative: impl AsRef<Path>) -> String {
        assert!(self.path(&relative).is_file(), "{} is missing", relative.as_ref().display());
        self.read(relative)
    }

    /// Another process writes the file: one that this process had open could be inherited by a parallel
    /// test's child, and then be too busy to run.
    pub fn install(&self, from: &Path, relative: impl AsRef<Path>) -> PathBuf {
        let file = self.path(relative);
        assert!(Command::new("install").arg("-Dm755").arg(from).arg(&file).status().unwrap().success());
        file
    }

    /// What tfleash takes for a real engine, by its name and its size. It is bash, so `apply` names a script for it.
    pub fn install_stand_in_engine(&self) -> PathBuf {
        let engine = self.install(&tool("bash"), "bin/terraform");
        self.cmd("truncate").args(["--size=40M"]).args([&engine]).ok();
        engine
    }

    /// A bash script.
    pub fn script(&self, relative: &str, body: &str) -> PathBuf {
        self.install(&self.write("script.new", format!("#!/bin/bash\n{body}\n")), relative)
    }

    pub fn link(&self, target: impl AsRef<Path>, relative: impl AsRef<Path>) -> PathBuf {
        let link = self.path(relative);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, &link).unwrap();
        link
    }

    /// Copies a module from `fixtures/modules` into `dir`.
    pub fn module(&self, name: &str, dir: &str) {
        let module = repo().join("fixtures/modules").join(name);
        for file in walkdir::WalkDir::new(&module).into_iter().map(Result::unwrap).filter(|it| it.path().is_file()) {
            self.write(Path::new(dir).join(file.path().strip_prefix(&module).unwrap()), fs::read(file.path()).unwrap());
        }
    }

    /// An initialised module in `work`, with local state.
    pub fn prepare_local(&self, module: &str) {
        self.module(module, "work");
        self.bare("init").ok();
    }

    /// An initialised module in `work`, with its state and lock in a backend that the test can see.
    pub fn prepare(&self, module: &str) -> Backend {
        let backend = Backend::start();
        self.write("work/backend.tf", backend.config());
        self.prepare_local(module);
        backend
    }

    pub fn cmd(&self, program: impl AsRef<OsStr>) -> Cmd<'_> {
        Cmd::new(self, program.as_ref())
            .env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.path("tmp"))
            .env("LAB", self.root.path())
            .env("CHECKPOINT_DISABLE", "1")
            .envs(if self.is_thrifty { super::THRIFT } else { "" })
            .env("TF_CLI_CONFIG_FILE", self.path("config.tfrc"))
            .env("TFLEASH_BINARY", &self.engine.path)
            .env("TFLEASH_REPORT", self.path("report.jsonl"))
    }

    /// The engine, with arguments split at spaces.
    pub fn bare(&self, args: &str) -> Cmd<'_> {
        self.cmd(&self.engine.path).args(args.split_whitespace())
    }

    pub fn wrapped(&self, args: &str) -> Cmd<'_> {
        self.cmd(tfleash()).args(args.split_whitespace())
    }

    /// tfleash around a scripted engine.
    pub fn scripted(&self, body: &str, args: &str) -> Cmd<'_> {
        self.wrapped(args).env("TFLEASH_BINARY", self.script("bin/scripted", body))
    }

    /// A bash command line, in which `$TFLEASH` and `$ENGINE` are the two programs.
    pub fn shell(&self, line: &str) -> Cmd<'_> {
        self.cmd("bash").args(["-c", line]).env("TFLEASH", tfleash()).env("ENGINE", &self.engine.path)
    }

    pub fn wait_for_file(&self, relative: &str) {
        eventually(relative, || self.path(relative).exists());
    }

    pub fn reports(&self) -> Vec<Value> {
        self.read("report.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The latest line of the report.
    pub fn report(&self) -> Value {
        self.reports().pop().expect("a report line")
    }

    pub fn steps(&self) -> Vec<String> {
        self.report()["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["step"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Every live process that this test started, known by the `LAB` in its environment.
    pub fn processes(&self) -> Vec<Proc> {
        let mut all = Proc::with_variable(&format!("LAB={}", self.root.path().display()));
        // This one holds nothing, and ends by itself when the disk lets it.
        all.retain(|process| process.name != "tfleash-sync");
        all
    }

    pub fn providers(&self) -> Vec<Proc> {
        self.processes().into_iter().filter(Proc::is_provider).collect()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.processes(), [], "processes are left");
        let sockets = self.path("tmp").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(
            sockets.filter(|name| name.as_encoded_bytes().starts_with(b"plugin")).count(),
            0,
            "sockets are left"
        );
    }

    /// As a host does that is quicker than any of them, however busy this machine is.
    pub fn signal_every_process_at_once(&self, signal: Signal) {
        let all = self.processes();
        all.iter().for_each(|process| process.signal(SIGSTOP));
        all.iter().for_each(|process| process.signal(signal));
        all.iter().rev().for_each(|process| process.signal(SIGCONT));
    }

    pub fn wait_until_empty(&self) {
        self.empty_by(&[]);
    }

    pub fn kill_everything(&self) {
        // Stopped first, so that none can act on another's death.
        self.empty_by(&[SIGSTOP, SIGKILL]);
    }

    /// A dying process loses its environment before its files and their locks, so each one that was seen is waited for.
    fn empty_by(&self, signals: &[Signal]) {
        let mut left: Vec<Proc> = Vec::new();
        eventually("the last process to end", || {
            left.retain(Proc::is_alive);
            left.extend(self.processes());
            left.sort_by_key(Proc::identity);
            left.dedup_by_key(|process| process.identity());
            signals.iter().for_each(|&signal| left.iter().for_each(|process| process.signal(signal)));
            left.is_empty()
        });
    }

    /// Lets other users read and write all that is in the lab so far, and gives them their own copies of
    /// the programs and of `provider`, since the checkout may be closed to them.
    pub fn open_to_others(&self, provider: &str) {
        self.install(&tfleash(), "public/tfleash");
        self.install(&self.engine.path, Path::new("public").join(self.engine.name()));
        let source = Path::new("registry.terraform.io/hashicorp").join(provider);
        for zip in tools().join("packed").join(&source).read_dir().unwrap().map(Result::unwrap) {
            self.install(&zip.path(), Path::new("public/mirror").join(&source).join(zip.file_name()));
        }
        self.write("config.tfrc", Self::mirror_config(&self.path("public/mirror")));
        for entry in walkdir::WalkDir::new(self.root.path()).into_iter().flatten().filter(|it| it.file_type().is_dir())
        {
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o777)).unwrap();
        }
    }

    /// tfleash as user `id`, in a lab that is open to others. Without root, that is the current user.
    pub fn wrapped_as(&self, id: u32, args: &str) -> Cmd<'_> {
        let engine = self.path("public").join(self.engine.name());
        let cmd = self.cmd(self.path("public/tfleash")).args(args.split_whitespace()).env("TFLEASH_BINARY", engine);
        let cmd = cmd.env("TFLEASH_REPORT", self.path(format!("report-{id}.jsonl")));
        if nix::unistd::geteuid().is_root() {
            cmd.under(["setpriv", &format!("--reuid={id}"), &format!("--regid={id}"), "--groups=60100"])
        } else {
            cmd
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // A second panic would abort every other test.
        let killed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.kill_everything()));
        assert!(killed.is_ok() || std::thread::panicking(), "a process outlived the lab");
    }
}
