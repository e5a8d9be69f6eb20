//! Where the engine is looked for, and in which order.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::trail::Trail;
use crate::config::SCRIPT_VARIABLE;
use crate::failure::{Failure, NOT_EXECUTABLE, NOT_FOUND};
use crate::sys::fs::is_executable;

pub const NAMES: [&str; 2] = ["terraform", "tofu"];

/// The engine's path and size: `binary`, else `<invoked>.real`, else the first on `PATH`.
pub fn find(invoked: &Path, binary: Option<&Path>, trail: &Trail) -> Result<(PathBuf, u64), Failure> {
    let links = links_dir();
    let is_link =
        |dir: &&Path| invoked.parent() == Some(dir) || std::env::current_exe().is_ok_and(|own| own.starts_with(dir));
    let mut search = EngineSearch {
        called_in: links.as_deref().filter(is_link).filter(|_| binary.is_none()),
        ..EngineSearch::new(trail)
    };
    if let Some(binary) = binary {
        let found = if has_slash(binary) { search.at(binary) } else { search.on_path(binary.as_os_str()) };
        // Only a loop moves on. Any other engine than the one asked for could upgrade the state.
        if found.is_some() || (search.looping.is_none() && search.last_resort.is_none()) {
            let place = if has_slash(binary) { String::new() } else { format!(" {}", on_path_text()) };
            return found.ok_or_else(|| search.failure(&format!("TFLEASH_BINARY ({}){place}", binary.display())));
        }
    }
    let names = stands_in_for(invoked).map_or_else(|| NAMES.map(OsStr::new).to_vec(), |name| vec![name]);
    let own_path = match has_slash(invoked) {
        true => Some(invoked.to_owned()),
        false => all_on_path(invoked.as_os_str()).into_iter().find(|path| is_tfleash(path)),
    };
    let beside = own_path.as_deref().map(real_beside);
    let found = beside.as_ref().and_then(|path| search.at(path));
    let found = found.or_else(|| names.iter().find_map(|name| search.on_path(name)));
    found.or(search.last_resort.take()).ok_or_else(|| {
        let beside = beside.map(|path| format!("{}, then ", path.display())).unwrap_or_default();
        search.failure(&format!("{beside}{} {}", names.join(" and ".as_ref()).display(), on_path_text()))
    })
}

/// Which of `terraform` and `tofu` a link of that name would have an engine for.
pub fn installed_names(binary: Option<&Path>) -> Vec<&'static str> {
    let trail = Trail::inherited(&[]);
    let chosen = binary.and_then(|binary| super::Engine::find(Path::new("tfleash"), &[], Some(binary)).ok());
    let exists = |name: &&str| {
        chosen.as_ref().is_some_and(|engine| engine.label() == *name)
            || EngineSearch::new(&trail).on_path(name.as_ref()).is_some()
    };
    NAMES.into_iter().filter(exists).collect()
}

/// The names such as `terraform1.3.9`, which Atlantis looks for, that have an engine on `PATH`.
pub fn versioned_names() -> BTreeSet<String> {
    let files = search_path().into_iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
    let is_versioned = |name: &String| super::is_engine_name(name) && name.ends_with(|c: char| c.is_ascii_digit());
    let names = files.filter_map(|file| file.file_name().into_string().ok()).filter(is_versioned);
    names.filter(|name| all_on_path(name.as_ref()).iter().any(|program| !is_tfleash(program))).collect()
}

/// The name of the link or copy through which tfleash was called, unless that is a name of its own.
pub fn stands_in_for(invoked: &Path) -> Option<&OsStr> {
    invoked.file_name().filter(|name| !name.to_string_lossy().contains("tfleash"))
}

/// The folder of links that `tfleash -- CMD` has put on `PATH`.
fn links_dir() -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os(SCRIPT_VARIABLE)?).parent()?.to_owned())
}

/// `PATH` with a script's links moved behind `shim`, which may count on being the first of its name there.
pub fn path_for(shim: &Path) -> Option<OsString> {
    let links = links_dir()?;
    let mut dirs = search_path();
    let from = dirs.iter().position(|dir| *dir == links)?;
    let to = dirs.iter().position(|dir| Some(&**dir) == shim.parent())?;
    dirs.get_mut(from..=to)?.rotate_left(usize::from(from < to));
    std::env::join_paths(dirs).ok()
}

/// Every program of that name on `PATH`, in order.
pub fn all_on_path(name: &OsStr) -> Vec<PathBuf> {
    programs_in(&search_path(), name).collect()
}

fn programs_in<'a>(dirs: &[PathBuf], name: &'a OsStr) -> impl Iterator<Item = PathBuf> + use<'a> {
    // `which` would expand a `~`, which `exec` takes for a name.
    let dirs = dirs.iter().map(|dir| if dir.starts_with("~") { Path::new(".").join(dir) } else { dir.clone() });
    which::which_in_all(name, std::env::join_paths(dirs).ok(), ".").into_iter().flatten()
}

/// The folders of `PATH`, in which an empty entry is the current one.
pub fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path).map(|dir| if dir.as_os_str().is_empty() { ".".into() } else { dir }).collect()
}

/// Whether `path` is this program, by a link or as a copy.
pub fn is_tfleash(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| is_same_program(path, &file))
}

fn is_same_program(path: &Path, file: &Metadata) -> bool {
    let Ok(own_path) = std::env::current_exe() else { return false };
    let Ok(own) = fs::metadata(&own_path) else { return false };
    let has_same_bytes = || fs::read(path).is_ok_and(|copy| fs::read(&own_path).is_ok_and(|own| own == copy));
    (file.dev(), file.ino()) == (own.dev(), own.ino()) || (file.len() == own.len() && has_same_bytes())
}

struct EngineSearch<'a> {
    trail: &'a Trail,
    /// The folder of a script's links, if tfleash was called through one.
    called_in: Option<&'a Path>,
    looping: Option<PathBuf>,
    /// A shim that has had its turn, but with another command.
    last_resort: Option<(PathBuf, u64)>,
    not_executable: Option<PathBuf>,
    skipped_self: bool,
}

impl<'a> EngineSearch<'a> {
    fn new(trail: &'a Trail) -> Self {
        Self { trail, called_in: None, looping: None, last_resort: None, not_executable: None, skipped_self: false }
    }

    fn at(&mut self, path: &Path) -> Option<(PathBuf, u64)> {
        let file = fs::metadata(path).ok()?;
        if !file.is_file() || !is_executable(path) {
            self.not_executable.get_or_insert_with(|| path.to_owned());
        } else if is_same_program(path, &file) {
            self.skipped_self = true;
            return self.at(&real_beside(path));
        } else if self.trail.leads_back(path) {
            self.looping = Some(path.to_owned());
        } else if self.trail.came_from(path) {
            self.last_resort.get_or_insert((path.to_owned(), file.len()));
        } else {
            return Some((path.to_owned(), file.len()));
        }
        None
    }

    /// A wrapper that a script has put ahead of its links has run already, and called the next on `PATH`.
    fn on_path(&mut self, name: &OsStr) -> Option<(PathBuf, u64)> {
        let dirs = search_path();
        let (ahead, behind) = dirs.split_at(dirs.iter().position(|dir| Some(&**dir) == self.called_in).unwrap_or(0));
        let dirs: Vec<PathBuf> = behind.iter().filter(|dir| !ahead.contains(dir)).chain(ahead).cloned().collect();
        let found = programs_in(&dirs, name).find_map(|program| self.at(&program));
        // `which` passes over what cannot be run, which decides between 126 and 127.
        if found.is_none() && self.not_executable.is_none() {
            let is_unusable = |file: &PathBuf| file.exists() && (!file.is_file() || !is_executable(file));
            self.not_executable = dirs.iter().map(|dir| dir.join(name)).find(is_unusable);
        }
        found
    }

    fn failure(&self, places: &str) -> Failure {
        let (status, what) = match (&self.looping, &self.not_executable) {
            (Some(shim), _) => {
                (NOT_FOUND, format!("{} leads back to tfleash in a loop, and there is no other engine", shim.display()))
            }
            (None, Some(file)) => (NOT_EXECUTABLE, format!("{} is not an executable file", file.display())),
            (None, None) if self.skipped_self => (NOT_FOUND, "found no engine, only tfleash itself".to_owned()),
            (None, None) => (NOT_FOUND, "found no engine".to_owned()),
        };
        Failure::Error {
            status,
            text: format!("{what}; looked for {places}. Install one, or set TFLEASH_BINARY to its path"),
        }
    }
}

fn has_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().contains(&b'/')
}

fn real_beside(path: &Path) -> PathBuf {
    path.with_added_extension("real")
}

fn on_path_text() -> String {
    let dirs: Vec<String> = search_path().iter().map(|dir| dir.display().to_string()).collect();
    format!("on PATH ({})", dirs.join(", "))
}
