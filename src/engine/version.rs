//! Asking the engine for its version.

use std::io::{self, PipeReader, Read};
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Engine;
use crate::failure::{Cancelled, Pause};
use crate::sys::io::set_nonblocking;
use crate::sys::process::{self, Group, Role};

/// A pause that nothing cancels.
pub fn sleep(length: Duration) -> Result<(), Cancelled> {
    std::thread::sleep(length);
    Ok(())
}

/// A version manager may have to download the engine first.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Version {
    /// Such as `Terraform v1.3.9`.
    pub line: String,
    /// Major and minor.
    pub number: (u32, u32),
}

impl Engine {
    /// `None` if the engine does not say.
    pub fn version(&self, pause: Pause) -> Result<Option<Version>, Cancelled> {
        let Ok((group, reader)) = self.ask() else { return Ok(None) };
        let began = Instant::now();
        let mut output = Vec::new();
        let mut reader = reader.take(1 << 20);
        let waited = loop {
            let has_ended = process::has_ended(group.id());
            let _ = reader.read_to_end(&mut output);
            if has_ended {
                return Ok(parse(&String::from_utf8_lossy(&output)));
            }
            let paused = pause(Duration::from_millis(2));
            if paused.is_err() || began.elapsed() > LONGEST_WAIT {
                break paused;
            }
        };
        group.signal(Signal::SIGKILL);
        waited.map(|()| None)
    }

    /// For where nothing can cancel the wait.
    pub fn version_now(&self) -> Option<Version> {
        self.version(&mut sleep).ok().flatten()
    }

    pub fn console_may_lock(&self) -> bool {
        !self.is_direct || self.is_opentofu() || self.version_now().is_none_or(|version| version.number < (1, 15))
    }

    /// With no call home, and none of the caller's input, extra arguments or logging.
    fn ask(&self) -> io::Result<(Group, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        set_nonblocking(&reader)?;
        let mut command = self.command(&["version"]);
        command.env("CHECKPOINT_DISABLE", "1").stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
        for name in ["TF_CLI_ARGS", "TF_CLI_ARGS_version", "TF_LOG", "TF_LOG_PATH"] {
            command.env_remove(name);
        }
        Ok((process::spawn(command, Role::Engine, |_| {})?, reader))
    }
}

/// A shim may print lines of its own first.
fn parse(output: &str) -> Option<Version> {
    output.lines().find_map(|line| {
        let mut parts = line.strip_prefix("Terraform v").or(line.strip_prefix("OpenTofu v"))?.split('.');
        Some(Version { line: line.to_owned(), number: (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?) })
    })
}
