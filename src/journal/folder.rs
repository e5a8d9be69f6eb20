//! The folder of journals, and what a run does about the earlier ones there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::getpid;

use super::file::Reader;
use super::state::State;
use super::{Run, neighbour};
use crate::cancel::Class;
use crate::failure::{Cancelled, Pause};
use crate::message::say;

/// Beyond this many, the journals of settled runs are removed, oldest first.
const MOST_JOURNALS: usize = 100;

/// Oldest first, since a name begins with its run's time.
fn paths(dir: &Path) -> Vec<PathBuf> {
    let is_journal = |path: &PathBuf| {
        let parts: Vec<&str> =
            path.file_name().and_then(|name| name.to_str()).unwrap_or("").split(['-', '.']).collect();
        matches!(parts[..], [time, pid, _, "jsonl"] if u64::from_str_radix(time, 16).is_ok() && pid.parse::<u32>().is_ok())
    };
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_journal).collect();
    paths.sort_unstable();
    paths
}

/// This user's, oldest first. Those of other machines come from a shared volume or a download.
pub fn of_all_machines(dir: &Path) -> Vec<Reader> {
    paths(dir).into_iter().filter_map(Reader::open).collect()
}

/// This user's on this machine, oldest first. Only these prove by their lock whether their run is live.
pub fn all(dir: &Path) -> Vec<Reader> {
    of_all_machines(dir).into_iter().filter(|journal| journal.run.is_of_this_machine()).collect()
}

fn of_state(dir: &Path, state: &State) -> Vec<Reader> {
    paths(dir).into_iter().filter(|path| concerns(path, state)).filter_map(Reader::open).collect()
}

fn concerns(path: &Path, state: &State) -> bool {
    state.digests().any(|digest| path.to_string_lossy().ends_with(&format!(".{digest}.jsonl")))
}

/// The journals of the other runs on the state of `run`, once none of them is still stopping. Fails if `run` is
/// cancelled meanwhile.
pub fn wait_for_earlier(dir: &Path, run: &Run, pause: Pause) -> Result<Vec<Reader>, Cancelled> {
    let mut journals = run.state.as_ref().map(|state| of_state(dir, state)).unwrap_or_default();
    journals.retain(|journal| journal.run.id != run.id);
    let would_clash = run.takes_lock || run.class() == Some(Class::Writes);
    for journal in
        journals.iter().filter(|journal| would_clash && journal.run.is_of_this_machine() && journal.is_live())
    {
        if !journal.run.is_above(getpid()) && neighbour::is_stopping(journal, &all(dir), pause)? {
            say!("waiting for {}, which is still stopping and uses the same state", journal.run);
            while journal.is_live() {
                pause(Duration::from_millis(50))?;
            }
        }
    }
    Ok(journals)
}

/// Keeps the number of journals within bounds. The folder may hold other people's files, and a dead run's journal may
/// be all that is known of its objects, so only a file that reads as a settled run's journal is removed.
pub fn prune(dir: &Path) {
    let paths = paths(dir);
    if paths.len() <= MOST_JOURNALS {
        return;
    }
    // Some room is made, so that the next runs need not do this again.
    let mut excess = paths.len() - MOST_JOURNALS * 4 / 5;
    let mut unsettled = 0;
    for journal in paths.into_iter().filter_map(Reader::open).filter(|journal| !journal.is_live()) {
        let (record, _) = journal.record();
        let is_over = journal.run.is_of_this_machine() || record.status.ended.is_some() || record.is_settled;
        if record.is_unsettled() {
            unsettled += 1;
        } else if excess > 0 && is_over {
            journal.remove();
            excess -= 1;
        }
    }
    if unsettled > MOST_JOURNALS {
        say!(
            "{} holds the journals of {unsettled} dead runs that nobody has dealt with; `tfleash self status` lists \
             them, and `tfleash self recover` in a run's directory deals with it",
            dir.display()
        );
    }
}
