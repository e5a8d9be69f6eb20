//! `tfleash self install DIR`

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::print;
use crate::config::Settings;
use crate::engine::{self, is_tfleash, stands_in_for};
use crate::failure::{Failure, NOT_FOUND};
use crate::message::say;

/// The engines on `PATH`, and those in `dir` that have been renamed to make way for a link.
fn names_to_link(dir: &Path) -> BTreeSet<String> {
    let mut names = engine::versioned_names();
    let (settings, _) = Settings::read();
    names.extend(engine::installed_names(settings.binary.as_deref()).into_iter().map(Into::into));
    let files = dir.read_dir().into_iter().flatten().flatten().filter_map(|file| file.file_name().into_string().ok());
    let renamed = files.filter_map(|file| file.strip_suffix(".real").map(str::to_owned));
    names.extend(renamed.filter(|name| engine::is_engine_name(name)));
    names
}

/// Returns whether every link was made.
pub fn run(dir: &Path) -> Result<bool, Failure> {
    let names = names_to_link(dir);
    if names.is_empty() {
        let text = "found neither terraform nor tofu on PATH, so made no link; install an engine first".to_owned();
        return Err(Failure::Error { status: NOT_FOUND, text });
    }
    let own = std::env::current_exe().context("cannot find tfleash's own path")?;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;

    let mut all_made = true;
    let mut not_first = Vec::new();
    for name in &names {
        let link = dir.join(name);
        // A link to a tfleash that has since been moved or upgraded is tfleash's to replace.
        let is_stale =
            |target: PathBuf| target.ends_with("tfleash") || (stands_in_for(&target).is_none() && !link.exists());
        if link.read_link().is_ok_and(is_stale) && !is_tfleash(&link) {
            fs::remove_file(&link).with_context(|| format!("cannot replace {}", link.display()))?;
        }
        if link.symlink_metadata().is_err() {
            symlink(&own, &link).with_context(|| format!("cannot create {}", link.display()))?;
        }
        if is_tfleash(&link) {
            print(&format!("{} -> {}", link.display(), own.display()));
            if !engine::all_on_path(name.as_ref()).first().is_some_and(|path| is_tfleash(path)) {
                not_first.push(name.as_str());
            }
        } else {
            say!(
                "{} exists and is not tfleash, so it was left alone; choose another folder, or rename it to {name}.real",
                link.display()
            );
            all_made = false;
        }
    }
    if !not_first.is_empty() {
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        let not_first = not_first.join(", ");
        let command = put_first(&dir);
        say!("{} is not ahead of {not_first} on PATH, so that has no effect yet; run: {command}", dir.display());
    }
    Ok(all_made)
}

/// The shell command that puts `dir` first on PATH.
pub fn put_first(dir: &Path) -> String {
    format!("export PATH={}:\"$PATH\"", shell_words::quote(&dir.to_string_lossy()))
}
