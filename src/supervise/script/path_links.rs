//! For `tfleash -- CMD`: a temporary folder at the head of `PATH`, whose `terraform` and `tofu` are tfleash.
//! It also holds the socket for those runs.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::guests::Guests;
use crate::cancel::Ban;
use crate::config::{SCRIPT_VARIABLE, Settings};
use crate::engine;
use crate::message::{debug, say};
use crate::sys::fs::is_executable;

pub struct PathLinks {
    pub guests: Guests,
    dir: TempDir,
}

impl PathLinks {
    pub fn create(settings: &Settings, command: &mut Command) -> Option<Self> {
        // The runs inside may be called anywhere.
        for (name, path) in [("TFLEASH_REPORT", &settings.report), ("TFLEASH_JOURNAL", &settings.journal)] {
            let relative = path.as_ref().filter(|path| path.is_relative());
            command.envs(relative.and_then(|path| std::path::absolute(path).ok()).map(|path| (name, path)));
        }
        let names = &engine::installed_names(settings.binary.as_deref());
        // With a read-only root filesystem, a container still has /dev/shm. Links work on a noexec mount.
        let named =
            ["TMPDIR", "XDG_RUNTIME_DIR"].into_iter().filter_map(std::env::var_os).filter(|dir| !dir.is_empty());
        let places: Vec<PathBuf> =
            named.chain(["/tmp", "/dev/shm", "/run", "/var/tmp"].map(OsString::from)).map(Into::into).collect();
        let links =
            std::env::current_exe().or(Err("mount /proc, by which tfleash finds its own file")).and_then(|own| {
                let links = places.iter().find_map(|place| Self::create_in(place, own.clone(), names, command).ok());
                links.ok_or("point TMPDIR at a writable folder")
            });
        if let Err(advice) = links {
            say!(
                "cannot make the terraform and tofu links, so the script calls the engine directly; {advice}, or run \
                 `tfleash self install` when the image is built"
            );
        }
        links.ok()
    }

    fn create_in(place: &Path, mut own: PathBuf, names: &[&str], command: &mut Command) -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("tfleash-").tempdir_in(place)?;
        for name in names {
            own = stand_in(own, dir.path().join(name))?;
        }
        let socket = dir.path().join(".runs");
        let guests = Guests::listen(&socket)?;
        fs::set_permissions(dir.path(), Permissions::from_mode(0o755))?;
        let path = std::env::join_paths([dir.path().to_owned()].into_iter().chain(engine::search_path()));
        command.env("PATH", path.map_err(io::Error::other)?).env(SCRIPT_VARIABLE, socket);
        Ok(Self { guests, dir })
    }

    pub fn keep(self, ban: Ban) {
        let closed = self.guests.close(ban);
        let dir = self.dir.keep();
        debug!("leaving {} for what the script has left running: {closed:?}", dir.display());
    }
}

/// Puts `own` at `path`, as a file of that name: a script that resolves a symbolic link would lose the name, and
/// get the wrong engine. Only a noexec mount gets one. Returns the best source for the next name.
fn stand_in(own: PathBuf, path: PathBuf) -> io::Result<PathBuf> {
    let made = fs::hard_link(&own, &path).or_else(|_| fs::copy(&own, &path).map(drop));
    if made.is_ok() && is_executable(&path) {
        return Ok(path);
    }
    debug!("{} has to be a symbolic link: {made:?}", path.display());
    let _ = fs::remove_file(&path);
    symlink(&own, &path).map(|()| own)
}
