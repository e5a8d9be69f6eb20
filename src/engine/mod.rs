//! The real `terraform` or `tofu`: finding it and starting it.

pub mod output;
mod search;
mod trail;
mod version;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use search::{NAMES, all_on_path, installed_names, is_tfleash, search_path, stands_in_for, versioned_names};

use crate::config::TRAIL_VARIABLE;
use crate::failure::Failure;
use crate::sys::os;
use crate::sys::process::Process;
use trail::Trail;

/// Terraform and OpenTofu weigh 50 MB and more. Version managers' shims weigh less, or have another name.
const SMALLEST_ENGINE: u64 = 40 << 20;

pub struct Engine {
    pub path: PathBuf,
    /// False for what may be a shim, which starts the engine in its turn.
    pub is_direct: bool,
    trail: Trail,
}

impl Engine {
    /// `invoked` is the path through which tfleash was called, and `binary` is `TFLEASH_BINARY`.
    pub fn find(invoked: &Path, args: &[OsString], binary: Option<&Path>) -> Result<Self, Failure> {
        let trail = Trail::inherited(args);
        let (path, size) = search::find(invoked, binary, &trail)?;
        let is_direct = is_real_engine(&path, size);
        Ok(Self { path, is_direct, trail })
    }

    /// Whether a tfleash further up started this very command, and a shim has led back here.
    pub fn is_already_supervised(&self) -> bool {
        self.trail.has_this_command()
    }

    pub fn file_name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn is_opentofu(&self) -> bool {
        self.file_name().to_string_lossy().contains("tofu")
            || real_name(&self.path).is_some_and(|name| name.contains("tofu"))
    }

    /// What messages call it.
    pub fn label(&self) -> &'static str {
        if self.is_opentofu() { "tofu" } else { "terraform" }
    }

    pub fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(args);
        // A version manager picks its tool by the name that it is called by.
        if self.path.extension() == Some("real".as_ref()) {
            command.arg0(self.path.with_extension(""));
        }
        if !self.is_direct {
            command.env(TRAIL_VARIABLE, self.trail.extended(&self.path));
            command.envs(search::path_for(&self.path).map(|path| ("PATH", path)));
        }
        command
    }
}

pub fn runs_real_engine(process: &Process) -> bool {
    os::executable(process.pid)
        .is_some_and(|file| file.metadata().is_ok_and(|found| is_real_engine(&file, found.len())))
}

/// This release, or another under its own name.
pub fn runs_tfleash(process: &Process) -> bool {
    os::executable(process.pid).is_some_and(|file| file.ends_with("tfleash") || is_tfleash(&file))
}

fn is_real_engine(path: &Path, size: u64) -> bool {
    size >= SMALLEST_ENGINE && real_name(path).is_some_and(|name| is_engine_name(&name))
}

fn real_name(path: &Path) -> Option<String> {
    Some(path.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned())
}

/// `terraform`, `tofu.real`, `terraform1.5.7` or `terraform-bin`, but not `terraform-docs`.
pub fn is_engine_name(name: &str) -> bool {
    let suffix = ["terraform", "tofu", "opentofu"].iter().find_map(|stem| name.strip_prefix(stem));
    suffix.is_some_and(|suffix| {
        let suffix = suffix.trim_start_matches(['-', '_', '.', 'v']);
        matches!(suffix, "" | "real" | "bin") || suffix.starts_with(|c: char| c.is_ascii_digit())
    })
}
