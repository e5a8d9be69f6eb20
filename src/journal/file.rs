//! A journal's file: a header, and then one event on each line. The format is stable: see `docs/reference/formats.md`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::run::LATEST_MS;
use super::{Note, Record, Run};
use crate::supervise::Event;

use crate::message::debug;

const VERSION: u32 = 1;
/// Past this, progress is left out. It holds about 130,000 resources.
pub const MOST_BYTES: u64 = 32 << 20;
const LONGEST_LINE: u64 = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    #[serde(flatten)]
    run: Run,
}

#[derive(Serialize, Deserialize)]
struct EventLine<E> {
    at_ms: u64,
    event: E,
}

/// The front and the keeper share it, and so its lock: that is free only when both have gone.
pub struct Writer {
    file: File,
    pub path: PathBuf,
    pending: Vec<u8>,
    written: u64,
    is_full: bool,
}

impl Writer {
    /// Its name holds its state's digest, so that a run reads only the journals that concern it.
    pub fn create(dir: &Path, run: &Run) -> io::Result<Self> {
        let path = dir.join(format!("{}.{}.jsonl", run.id, run.state.as_ref().map_or("job", |state| &state.digest)));
        let open = || File::options().read(true).append(true).create_new(true).mode(0o600).open(&path);
        let file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => create_dir(dir).and_then(|()| open()),
            opened => opened,
        }?;
        // Nobody tries the lock of a journal that has no header yet.
        file.try_lock().inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(Self { file, path, pending: Vec::new(), written: 0, is_full: false })
    }

    pub fn begin(&mut self, run: Run) {
        self.push(&Header { version: VERSION, run });
        self.flush();
    }

    pub fn append(&mut self, at: Duration, event: &Note) {
        let at_ms = at.as_millis() as u64;
        let is_progress = matches!(event, Note::Event(Event::Output(seen)) if seen.is_about_a_resource());
        if !is_progress || self.written + (self.pending.len() as u64) < MOST_BYTES {
            self.push(&EventLine { at_ms, event });
        } else if !self.is_full {
            self.is_full = true;
            self.push(&EventLine { at_ms, event: &Note::Gap });
        }
    }

    fn push(&mut self, line: &impl Serialize) {
        self.pending.extend(to_line(line));
    }

    pub fn flush(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        self.written += pending.len() as u64;
        if let Err(error) = self.file.write_all(&pending) {
            debug!("cannot write to the journal: {error}");
            // Should there be room again, this ends the line that was cut, and says that others are missing.
            self.pending.push(b'\n');
            self.push(&EventLine { at_ms: 0, event: &Note::Gap });
        }
    }

    /// For the front: what the keeper wrote, whose last line may be cut.
    pub fn take_over(&mut self) -> Option<Reader> {
        self.written = self.file.metadata().map_or(0, |file| file.len());
        self.pending.push(b'\n');
        Reader::of(self.file.try_clone().ok()?, self.path.clone())
    }

    pub fn close(mut self, is_kept: bool) {
        self.flush();
        if !is_kept && let Err(error) = fs::remove_file(&self.path) {
            debug!("cannot remove the journal: {error}");
        }
        // The front may be slow to go, and a copier may stay.
        let _ = self.file.unlock();
    }
}

fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

/// Writes the journal at `path` to `copy`, marked as a copy.
pub fn write_copy(path: &Path, copy: &Path) -> io::Result<()> {
    let bytes = fs::read(path)?;
    let (header, events) = bytes.split_at(memchr::memchr(b'\n', &bytes).map_or(0, |end| end + 1));
    let mut header: serde_json::Map<String, serde_json::Value> = serde_json::from_slice(header)?;
    header.insert("is_copy".to_owned(), true.into());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(copy)?;
    file.write_all(&[&to_line(&header), events].concat())
}

/// A home that is missing, such as `/nonexistent`, is not tfleash's to make.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    if std::env::var_os("HOME").is_some_and(|home| dir.starts_with(&home) && !Path::new(&home).exists()) {
        return Err(io::Error::new(ErrorKind::NotFound, "the home folder does not exist"));
    }
    let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    let above = missing.last().and_then(|top| top.parent()?.metadata().ok());
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // Under `sudo -E` this is another user's home, who must not be locked out of `.local`. Only root can do it.
    if let Some(above) = above {
        for made in missing {
            let _ = std::os::unix::fs::lchown(made, Some(above.uid()), Some(above.gid()));
        }
    }
    Ok(())
}

pub struct Reader {
    pub run: Run,
    pub path: PathBuf,
    file: File,
}

impl Reader {
    /// `None` for what is not a journal of this user's, in a format that this release knows.
    pub fn open(path: PathBuf) -> Option<Self> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(&path).ok()?;
        let is_own =
            file.metadata().is_ok_and(|opened| opened.is_file() && opened.uid() == nix::unistd::geteuid().as_raw());
        Self::of(file, path).filter(|_| is_own)
    }

    fn of(file: File, path: PathBuf) -> Option<Self> {
        let header: Header = serde_json::from_slice(&lines(&file).next()?).ok()?;
        (header.version == VERSION).then_some(Self { run: header.run, path, file })
    }

    pub fn is_live(&self) -> bool {
        match self.file.try_lock_shared() {
            Ok(()) => self.file.unlock().is_err(),
            Err(_) => true,
        }
    }

    /// A line that is cut, damaged or of a later release is passed over.
    pub fn events(&self) -> impl Iterator<Item = (Duration, Note)> {
        let parsed = lines(&self.file).skip(1).filter_map(|line| serde_json::from_slice::<EventLine<Note>>(&line).ok());
        parsed.map(|line| (Duration::from_millis(line.at_ms.min(LATEST_MS)), line.event))
    }

    /// Also returns whether the run is live. That is asked first, so that one which ends meanwhile is not dead.
    pub fn record(&self) -> (Record, bool) {
        let is_live = self.is_live();
        let mut record = Record::new(self.run.clone(), true);
        self.events().for_each(|(at, event)| record.note(at, event));
        if !is_live && record.status.ended.is_none() {
            record.note(record.last_at, Note::Vanished);
            if !self.run.has_whole_journal() {
                record.note(record.last_at, Note::Gap);
            }
        }
        (record, is_live)
    }

    /// Adds what has been learnt since the run's death. If that fails, it is only learnt again.
    pub fn amend(&self, events: &[Note]) {
        let lines: Vec<u8> = events.iter().flat_map(|event| to_line(&EventLine { at_ms: 0, event })).collect();
        if lines.is_empty() {
            return;
        }
        let file = File::options().append(true).custom_flags(libc::O_NOFOLLOW).open(&self.path);
        // The run's last line may have been cut.
        if let Err(error) = file.and_then(|mut file| file.write_all(&[b"\n", &lines[..]].concat())) {
            debug!("cannot add to {}: {error}", self.path.display());
        }
    }

    pub fn remove(&self) {
        if let Err(error) = fs::remove_file(&self.path) {
            debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}

fn lines(mut file: &File) -> impl Iterator<Item = Vec<u8>> {
    let _ = file.rewind();
    let mut reader = BufReader::new(file.take(2 * MOST_BYTES));
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0).then_some(line)
    })
}
