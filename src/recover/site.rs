//! Where `recover` or an apply was called, and so which state it is about.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::invocation::{Invocation, data_dir};
use crate::journal::state::{self, Backend, State};

/// Only Terragrunt knows a unit's working directory, backend and inputs, and it gives them to a hook.
const TERRAGRUNT_RECIPE: &str = "Terragrunt runs the engine in a copy of the module, so have it run \
    `tfleash self recover --unlock` as a `before_hook` of `apply`; see \"Terragrunt\" in docs/recovery.md";

pub struct Site {
    pub dir: PathBuf,
    pub data_dir: PathBuf,
    pub workspace: String,
    pub state: State,
    /// A plan with the flags after `--` and those of the environment.
    pub invocation: Invocation,
    /// Those after `--` alone.
    pub typed_flags: Vec<String>,
}

impl Site {
    pub fn here(plan_flags: &[OsString]) -> Result<Self> {
        let dir = std::env::current_dir().context("cannot find the current directory")?;
        let is_config = |name: &str| [".tf", ".tf.json", ".tofu", ".tofu.json"].iter().any(|end| name.ends_with(end));
        let mut names = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let is_terragrunts = ["terragrunt.hcl", "root.hcl"].iter().any(|name| dir.join(name).exists());
        let advice = if is_terragrunts { TERRAGRUNT_RECIPE } else { "run this in the module's directory" };
        ensure!(names.any(|name| is_config(&name.to_string_lossy())), "there is no configuration here: {advice}");
        let variable = |name: &str| std::env::var_os(name);
        let args = [&["plan".into()], plan_flags].concat();
        let invocation =
            Invocation::parse(&args, Path::new(""), variable).context("give only a plan's flags after `--`")?;
        let typed_flags = Invocation::parse(&args, Path::new(""), |_| None).map(|typed| typed.flags().to_vec());
        Ok(Self { typed_flags: typed_flags.unwrap_or_default(), ..Self::of(dir, invocation) })
    }

    /// `dir` is absolute.
    pub fn of(dir: PathBuf, invocation: Invocation) -> Self {
        let variable = |name: &str| std::env::var_os(name);
        let workspace = state::workspace(&dir, &variable);
        Self {
            state: State::of(&dir, &workspace, invocation.flag("state"), &variable),
            data_dir: data_dir(&dir, &variable),
            dir,
            workspace,
            invocation,
            typed_flags: Vec::new(),
        }
    }

    /// Under `-target` or `-exclude`, a plan says nothing of the rest.
    pub fn is_targeted(&self) -> bool {
        ["target", "target-file", "exclude", "exclude-file"].iter().any(|name| self.invocation.flag(name).is_some())
    }

    /// The file of `-state=FILE`, which only the local backend heeds.
    pub fn state_file(&self) -> Option<PathBuf> {
        let file = self.invocation.flag("state").filter(|_| self.state.backend == Backend::Local)?;
        Some(self.dir.join(file))
    }

    /// Terraform empties a local state file before each write. If it was killed just then, this is its copy of the state
    /// from before that run. An older copy is of another state, since a run with none to begin with makes no copy.
    pub fn backup_of_emptied_state(&self, run_began: Option<SystemTime>) -> Option<PathBuf> {
        let file = self.state.local_file.as_ref().filter(|file| file.metadata().is_ok_and(|file| file.len() == 0))?;
        let backup = file.with_added_extension("backup");
        let written = backup.metadata().ok().filter(|backup| backup.len() > 0)?.modified().ok()?;
        // A file's time is coarser than the clock.
        run_began.is_none_or(|began| written + Duration::from_secs(1) >= began).then_some(backup)
    }
}
