//! A private copy of the module and its state, in which entries are tried.
//!
//! Nothing that is not proven may be in the module or the real state, where another run would read it, and where it
//! would stay if `recover` were killed. So the sandbox is a temporary tree of links, with the shape of the module's own
//! path so that `../modules` still leads to the right place. An override file gives it a local backend.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::invocation::flag_name;
use crate::journal::plan_file;
use crate::message::say;
use crate::recover::engine::plan::Plan;
use crate::recover::engine::runner::{Reply, Runner, Workplace, is_variable};
use crate::recover::site::Site;
use crate::recover::state::snapshot::Snapshot;

/// Override files apply in the order of their names, and this one has to win.
const OVERRIDE_FILE: &str = "zzzz-tfleash_override.tf.json";
const BLOCKS_FILE: &str = "zzzz-tfleash-imports.tf";

/// These follow the user's flags, and so win.
#[rustfmt::skip]
const PLAN_FLAGS: [&str; 6] = [
    "-lock=false", "-input=false", "-json=false", "-destroy=false", "-refresh-only=false", "-detailed-exitcode=false",
];

/// A job's flags that a plan does not take, that would lead it out of the sandbox, or that would replace what is restored.
#[rustfmt::skip]
const LEFT_OUT: [&str; 8] = [
    "auto-approve", "state", "state-out", "backup", "generate-config-out", "replace", "concise", "no-color",
];

pub struct Sandbox<'a> {
    pub runner: &'a Runner<'a>,
    pub place: Workplace,
    /// How many it has made.
    pub plans: usize,
    plan_flags: Vec<String>,
    scratch: TempDir,
    module: PathBuf,
    state_file: PathBuf,
}

impl<'a> Sandbox<'a> {
    pub fn new(runner: &'a Runner<'a>, site: &Site) -> Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new().prefix("tfleash-").permissions(private).tempdir();
        let scratch = scratch.context("cannot make a temporary folder; point TMPDIR at a writable one")?;
        let root = std::path::absolute(scratch.path())?;
        let module = mirror(&site.dir, &root).context("cannot mirror the module")?;

        // Wherever the local backend looks for this workspace's state, it is this file.
        let workspaces = root.join("states");
        let state_file = workspaces.join(&site.workspace).join("terraform.tfstate");
        fs::create_dir_all(workspaces.join(&site.workspace))?;
        let settings = json!({"path": state_file.to_string_lossy(), "workspace_dir": workspaces.to_string_lossy()});
        fs::write(module.join(OVERRIDE_FILE), json!({"terraform": {"backend": {"local": settings}}}).to_string())?;

        // This is what an `init` would leave, which could take minutes and need the registry.
        let data = root.join("data");
        fs::create_dir(&data)?;
        for name in ["modules", "providers", "plugins", "plugin_path"] {
            if site.data_dir.join(name).exists() {
                symlink(site.data_dir.join(name), data.join(name))?;
            }
        }
        let backend = json!({"version": 3, "backend": {"type": "local", "config": settings, "hash": 0}});
        fs::write(data.join("terraform.tfstate"), backend.to_string())?;

        let env = vec![("TF_DATA_DIR", data.into()), ("TF_WORKSPACE", site.workspace.clone().into())];
        let is_kept = |flag: &&String| !is_variable(flag) && !LEFT_OUT.contains(&flag_name(flag));
        Ok(Self {
            runner,
            place: Workplace { dir: Some(module.clone()), env },
            plans: 0,
            plan_flags: site.invocation.flags().iter().filter(is_kept).cloned().collect(),
            scratch,
            module,
            state_file,
        })
    }

    /// In place of the job's own targets.
    pub fn target(&mut self, addresses: impl Iterator<Item = String>) {
        self.plan_flags.retain(|flag| flag_name(flag) != "target");
        self.plan_flags.extend(addresses.map(|address| format!("-target={address}")));
    }

    /// Makes commands here work on `file`. That is how `state pull` and `state push` reach the file of `-state=FILE`.
    pub fn link_state_to(&self, file: &Path) -> Result<()> {
        Ok(symlink(file, &self.state_file)?)
    }

    pub fn load(&self, state: &Snapshot) -> Result<()> {
        let _ = fs::remove_file(&self.state_file);
        if state.is_absent() {
            return Ok(());
        }
        // OpenTofu refuses a plain state where the module asks for encryption, and only it can encrypt one.
        if self.runner.engine == "tofu" {
            let pushed = self.runner.run_with_input(&self.place, "state push", &["-force", "-"], &state.to_bytes())?;
            ensure!(pushed.has_succeeded, "cannot make a private copy of the state: {}", pushed.first_error());
            return Ok(());
        }
        Ok(fs::write(&self.state_file, state.to_bytes())?)
    }

    /// `state` as the backend would store it: encrypted, if the module asks for that.
    pub fn stored_form(&self, state: &Snapshot) -> Result<Vec<u8>> {
        self.load(state)?;
        Ok(fs::read(&self.state_file)?)
    }

    /// Reads a state file that may be encrypted.
    pub fn read_file(&self, file: &Path) -> Result<Snapshot> {
        fs::write(&self.state_file, fs::read(file)?)?;
        self.pull()
    }

    fn pull(&self) -> Result<Snapshot> {
        Snapshot::parse(&self.runner.stdout(&self.place, "state pull", &[])?)
    }

    /// Refreshes every object. The plan is empty if it fails. `purpose` is for the person who is waiting.
    pub fn plan(&mut self, purpose: &str) -> Result<(Reply, Plan)> {
        let reply = self.run_plan("-refresh=true", &self.last_plan(), purpose)?;
        let plan =
            if reply.has_succeeded { self.runner.show(&self.place, &self.last_plan())? } else { Plan::default() };
        Ok((reply, plan))
    }

    /// A plan of the module with `extra` configuration, as far as the engine gets with it. It refreshes nothing.
    pub fn plan_with(&mut self, extra: &str, purpose: &str) -> Result<(Reply, Plan)> {
        let file = self.scratch.path().join("extra.tfplan");
        fs::write(self.module.join(BLOCKS_FILE), extra)?;
        let reply = self.run_plan("-refresh=false", &file, purpose)?;
        let shown = file.exists().then(|| self.runner.show(&self.place, &file)).transpose();
        let plan = if reply.has_succeeded { shown? } else { shown.unwrap_or_default() };
        fs::remove_file(self.module.join(BLOCKS_FILE))?;
        Ok((reply, plan.unwrap_or_default()))
    }

    fn run_plan(&mut self, refresh: &str, file: &Path, purpose: &str) -> Result<Reply> {
        self.plans += 1;
        say!("plan {}: {purpose}", self.plans);
        let out = format!("-out={}", file.display());
        let flags: Vec<&str> =
            self.plan_flags.iter().map(String::as_str).chain(PLAN_FLAGS).chain([refresh, &out]).collect();
        let _ = fs::remove_file(file);
        self.runner.run(&self.place, "plan", &flags)
    }

    /// The file of the last [`Self::plan`].
    pub fn last_plan(&self) -> PathBuf {
        self.scratch.path().join("last.tfplan")
    }

    /// The state as the last [`Self::plan`] has refreshed it.
    ///
    /// A saved plan has this, with each object's dependencies. OpenTofu can encrypt a plan,
    /// and then the copy itself is refreshed.
    pub fn refreshed_state(&self) -> Result<Snapshot> {
        let Some(state) = plan_file::entry(&self.last_plan(), "tfstate") else {
            self.runner.stdout(&self.place, "refresh", &["-input=false", "-lock=false"])?;
            return self.pull();
        };
        Snapshot::parse(&state)
    }
}

/// Makes each folder on the way to `dir` below `scratch`, with links to all else in them. Returns the mirror of `dir`.
fn mirror(dir: &Path, scratch: &Path) -> Result<PathBuf> {
    let in_mirror = |real: &Path| scratch.join("root").join(real.strip_prefix("/").unwrap_or(real));
    fs::create_dir_all(in_mirror(dir))?;
    for folder in dir.ancestors() {
        for entry in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_own_name = [OVERRIDE_FILE, BLOCKS_FILE].iter().any(|name| entry.ends_with(name));
            if !dir.starts_with(&entry) && entry != scratch && !is_own_name {
                symlink(&entry, in_mirror(&entry))?;
            }
        }
    }
    Ok(in_mirror(dir))
}
