//! Running engine commands for recovery. Each goes through tfleash, so that a cancel stops it in order.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use serde::Deserialize;

use super::plan::{Plan, Shown};
use crate::failure::Pause;
use crate::invocation::{Invocation, flag_name};
use crate::sys::process::{self, Exit, Role};

pub struct Runner<'a> {
    /// `terraform` or `tofu`.
    pub engine: &'a str,
    /// The name under which tfleash finds that engine.
    invoked: &'a Path,
    /// The `-var` and `-var-file` flags. A backend's settings and a state's passphrase can be variables.
    variables: Vec<String>,
    pause: RefCell<Pause<'a>>,
}

/// Where a command runs.
#[derive(Clone, Default)]
pub struct Workplace {
    /// For `-chdir`, under which `path.cwd` and a version manager still see the current directory.
    pub dir: Option<PathBuf>,
    pub env: Vec<(&'static str, OsString)>,
}

pub struct Reply {
    pub has_succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl<'a> Runner<'a> {
    pub fn new(invoked: &'a Path, engine: &'a str, invocation: &Invocation, pause: Pause<'a>) -> Self {
        let variables = invocation.flags().iter().filter(|flag| is_variable(flag)).cloned().collect();
        Self { engine, invoked, variables, pause: RefCell::new(pause) }
    }

    /// `command` is such as `state pull`.
    pub fn run(&self, place: &Workplace, command: &str, args: &[&str]) -> Result<Reply> {
        self.run_with_input(place, command, args, &[])
    }

    pub fn run_with_input(&self, place: &Workplace, command: &str, args: &[&str], input: &[u8]) -> Result<Reply> {
        let run = |variables: &[String]| {
            let mut child = self.command(place);
            // On a command line, any user could read their values.
            child.env(format!("TF_CLI_ARGS_{}", command.replace([' ', '-'], "_")), shell_words::join(variables));
            child.args(command.split(' ')).arg("-no-color").args(args);
            self.output_of(child, input)
        };
        let output = run(&self.variables)?;
        // Which commands take variables differs with each engine and version. One that does not has done nothing.
        if output.stderr.contains("flag provided but not defined: -var") { run(&[]) } else { Ok(output) }
    }

    /// Returns stdout, and fails if the command does.
    pub fn stdout(&self, place: &Workplace, command: &str, args: &[&str]) -> Result<Vec<u8>> {
        let output = self.run(place, command, args)?;
        ensure!(output.has_succeeded, "`{} {command}` failed: {}", self.engine, output.first_error());
        Ok(output.stdout)
    }

    pub fn show(&self, place: &Workplace, saved_plan: &Path) -> Result<Plan> {
        let json = self.stdout(place, "show", &["-json", &saved_plan.to_string_lossy()])?;
        Ok(json_in::<Shown>(&json)?.context("`show -json` printed no plan")?.into())
    }

    /// Sleeps, and fails if recovery is cancelled meanwhile.
    pub fn pause(&self, length: Duration) -> Result<()> {
        match (self.pause.borrow_mut())(length) {
            Ok(()) => Ok(()),
            Err(_) => bail!("interrupted"),
        }
    }

    fn command(&self, place: &Workplace) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap_or_else(|_| self.invoked.to_owned()));
        command.arg0(self.invoked).envs(place.env.iter().cloned());
        command.env("TFLEASH_JOURNAL", "off").env("TFLEASH_LOG", "quiet");
        command.env_remove("TFLEASH_REPORT").env_remove("TF_LOG").env_remove("TF_LOG_PATH");
        // The flags that matter are passed on. Any other, such as a `-force`, could do harm.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TF_CLI_ARGS")) {
            command.env_remove(name);
        }
        if let Some(dir) = &place.dir {
            command.arg([OsString::from("-chdir="), dir.into()].into_iter().collect::<OsString>());
        }
        command
    }

    /// The streams can hold a state in plain text. They are files with no name, so a kill leaves nothing on the disk.
    fn output_of(&self, mut command: Command, input: &[u8]) -> Result<Reply> {
        let new_file =
            || tempfile::tempfile().context("cannot make a temporary file; point TMPDIR at a writable folder");
        let mut stdin = new_file()?;
        let stdout = new_file()?;
        let stderr = new_file()?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);

        self.pause(Duration::ZERO)?;
        let child = process::spawn(command, Role::Engine, |_| {})?.id();
        let mut outcome = Ok(());
        let exit = loop {
            if let Some(exit) = process::try_reap(child)? {
                break exit;
            }
            let paused = self.pause(Duration::from_millis(5));
            if paused.is_err() && outcome.is_ok() {
                kill(child, Signal::SIGTERM)?;
                outcome = paused;
            }
        };
        outcome?;
        Ok(Reply {
            has_succeeded: exit == Exit::Code(0),
            stdout: contents(stdout)?,
            stderr: String::from_utf8_lossy(&contents(stderr)?).into_owned(),
        })
    }
}

pub fn is_variable(flag: &str) -> bool {
    matches!(flag_name(flag), "var" | "var-file")
}

fn contents(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Reply {
    /// Each on one line, without `Error: `.
    pub fn errors(&self) -> Vec<String> {
        let on_one_line = |error: &str| {
            let (summary, detail) = error.split_once('\n').unwrap_or((error, ""));
            let detail = detail.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("{summary}: {detail}").trim_end_matches([':', ' ']).to_owned()
        };
        let mut errors: Vec<String> =
            format!("\n{}", self.stderr).split("\nError: ").skip(1).map(on_one_line).collect();
        if errors.is_empty() && !self.has_succeeded {
            errors.push(on_one_line(self.stderr.trim()));
        }
        errors
    }

    pub fn has_begun_to_import(&self, address: &str) -> bool {
        memchr::memmem::find(&self.stdout, format!("{address}: Preparing import...").as_bytes()).is_some()
    }

    pub fn first_error(&self) -> String {
        self.errors().into_iter().next().unwrap_or_default()
    }
}

/// The JSON in a command's output, if there is any. A shim may print lines of its own around it.
pub fn json_in<'a, T: Deserialize<'a>>(stdout: &'a [u8]) -> Result<Option<T>> {
    let mut line_starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', stdout).map(|end| end + 1));
    let Some(start) = line_starts.find(|&start| stdout.get(start) == Some(&b'{')) else { return Ok(None) };
    // The parser's own words would quote a value.
    T::deserialize(&mut serde_json::Deserializer::from_slice(&stdout[start..]))
        .map(Some)
        .map_err(|error| anyhow::anyhow!("the engine's JSON is not as expected, at line {}", error.line()))
}
