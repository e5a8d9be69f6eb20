//! The `TFLEASH_*` settings, read as people type them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::failure::Failure;
use crate::message::{Level, say};

/// Name, default and meaning of each setting.
#[rustfmt::skip]
pub const SETTINGS: [(&str, &str, &str); 16] = [
    ("TFLEASH_BINARY",        "found",   "the engine (terraform or tofu), by path or name"),
    ("TFLEASH_GRACE",         "6m",      "how long a cancelled run may take to stop (3m if it writes no state), or `never`"),
    ("TFLEASH_KILL_AFTER",    "10s",     "how long a forced run gets after its second interrupt, before it is killed"),
    ("TFLEASH_BUDGET",        "by host", "how long your CI or container waits between its cancel and its kill"),
    ("TFLEASH_TIMEOUT",       "none",    "cancel a run that takes longer than this"),
    ("TFLEASH_JOB_TIMEOUT",   "none",    "the same for all of `tfleash -- CMD`"),
    ("TFLEASH_OVERTIME",      "none",    "how long a stop may outlast its CI step, if a later step runs `self stop`"),
    ("TFLEASH_JOB",           "none",    "a name for the runs of one CI job, by which `self stop` finds them"),
    ("TFLEASH_JOURNAL",       "found",   "where runs are recorded for recovery (~/.local/state/tfleash), or `off`"),
    ("TFLEASH_JOURNAL_COPY",  "none",    "a shell command that copies such a record, the file $1, off the machine"),
    ("TFLEASH_FOLLOW_PARENT", "by host", "cancel the run if the process that started it dies"),
    ("TFLEASH_DISCONNECT",    "on",      "cut a stuck provider off from the network before killing it"),
    ("TFLEASH_CACHE",         "protect", "`protect` the plugin cache, only `warn` of conflicts in it, or `off`"),
    ("TFLEASH_REPORT",        "none",    "a file to which each run appends one line of JSON"),
    ("TFLEASH_LOG",           "normal",  "`quiet`, `normal` or `debug`"),
    ("TFLEASH_OFF",           "off",     "do nothing but start the engine"),
];

const PREFIX: &str = "TFLEASH_";
/// Under `--`: the misspelt names that have had their line.
pub const WARNED_VARIABLE: &str = "TFLEASH_WARNED";
/// Under `--`: names the keeper's socket, in the folder of links that is at the head of `PATH`.
pub const SCRIPT_VARIABLE: &str = "TFLEASH_SCRIPT_SOCKET";
/// Behind a shim: the programs that have been started so far. See `engine/trail.rs`.
pub const TRAIL_VARIABLE: &str = "TFLEASH_TRAIL";
const LONGEST_JOB: usize = 1000;
/// Keeps all arithmetic on times far from overflow. As a kill-after time, it stands for none.
pub const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Never,
    After(Duration),
}

impl Limit {
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::After(duration) => Some(duration),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheMode {
    Protect,
    Warn,
    Off,
}

/// `None` is a setting that was left to its default.
#[derive(Debug)]
pub struct Settings {
    pub binary: Option<PathBuf>,
    pub grace: Option<Limit>,
    pub kill_after: Option<Duration>,
    pub budget: Option<Limit>,
    pub timeout: Option<Duration>,
    pub job_timeout: Option<Duration>,
    pub overtime: Option<Duration>,
    pub job: Option<String>,
    pub journal: Option<PathBuf>,
    pub journal_copy: Option<OsString>,
    pub follow_parent: Option<bool>,
    pub disconnect: bool,
    pub cache: CacheMode,
    pub report: Option<PathBuf>,
    pub log: Level,
    pub off: bool,
}

impl Settings {
    /// Fails on the first bad value, unless `TFLEASH_OFF` is on: the way out must always work.
    pub fn from_env() -> Result<Self, Failure> {
        let (settings, mut problems) = Self::read();
        match problems.pop() {
            Some(problem) if !settings.off => Err(Failure::own(problem)),
            _ => Ok(settings),
        }
    }

    /// The settings with each bad value left at its default, and what was wrong with those.
    pub fn read() -> (Self, Vec<String>) {
        const LIMIT: &str = "`never`, or a duration of up to a year, such as 90s or 1m30s";
        const SWITCH: &str = "on or off";
        let mut env = Environment(Vec::new());
        let settings = Self {
            binary: path("TFLEASH_BINARY"),
            grace: env.get("TFLEASH_GRACE", LIMIT, limit),
            kill_after: env.get("TFLEASH_KILL_AFTER", LIMIT, limit).map(|limit| limit.duration().unwrap_or(LONGEST)),
            budget: env.get("TFLEASH_BUDGET", LIMIT, limit_unless_zero),
            timeout: env.get("TFLEASH_TIMEOUT", LIMIT, limit_unless_zero).and_then(Limit::duration),
            job_timeout: env.get("TFLEASH_JOB_TIMEOUT", LIMIT, limit_unless_zero).and_then(Limit::duration),
            overtime: env.get("TFLEASH_OVERTIME", LIMIT, limit_unless_zero).and_then(Limit::duration),
            job: value("TFLEASH_JOB")
                .filter(|_| !word("TFLEASH_JOB").is_some_and(|word| means_none(&word)))
                .map(|name| name.to_string_lossy().chars().take(LONGEST_JOB).collect()),
            journal: journal(),
            journal_copy: shell_command("TFLEASH_JOURNAL_COPY"),
            follow_parent: env.get("TFLEASH_FOLLOW_PARENT", SWITCH, switch),
            disconnect: env.get("TFLEASH_DISCONNECT", SWITCH, switch).unwrap_or(true),
            cache: env.get("TFLEASH_CACHE", "protect, warn or off", cache_mode).unwrap_or(CacheMode::Protect),
            report: path("TFLEASH_REPORT").filter(|path| path != "0"),
            log: env.get("TFLEASH_LOG", "quiet, normal or debug", level).unwrap_or(Level::Normal),
            off: env.get("TFLEASH_OFF", SWITCH, switch).unwrap_or(false),
        };
        (settings, env.0)
    }
}

/// The variables that are set and look like settings, but are none. Each comes with the setting that it is nearly.
pub fn unknown_names() -> Vec<(String, Option<&'static str>)> {
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let own = [TRAIL_VARIABLE, SCRIPT_VARIABLE, WARNED_VARIABLE];
    let is_unknown = |name: &String| {
        name.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
            && SETTINGS.iter().map(|row| row.0).chain(own).all(|known| known != name)
    };
    names.filter(is_unknown).map(|name| (name.clone(), meant_by(&name.to_uppercase()))).collect()
}

/// The setting that `name` has a slip in, or a word more than, or is the start of.
fn meant_by(name: &str) -> Option<&'static str> {
    let is_near = |&(distance, known): &(usize, &str)| {
        distance <= ((known.len() - PREFIX.len()) / 3).clamp(1, 2)
            || name.strip_prefix(known).is_some_and(|rest| rest.starts_with('_'))
            || (known.starts_with(name) && name.len() >= PREFIX.len() + 3)
    };
    SETTINGS.iter().map(|row| (strsim::osa_distance(name, row.0), row.0)).filter(is_near).min().map(|row| row.1)
}

/// Gives each misspelt setting one line, unless a tfleash around this one has. Returns the names.
pub fn warn_of_misspelt() -> Vec<String> {
    let warned = std::env::var(WARNED_VARIABLE).unwrap_or_default();
    let mut names = Vec::new();
    for (name, meant) in unknown_names() {
        let Some(meant) = meant else { continue };
        if !warned.split(' ').any(|known| known == name) {
            say!("{name} is not a setting, and has no effect; did you mean {meant}?");
        }
        names.push(name);
    }
    names
}

/// Collects problems. They never repeat the value, which may be a secret pasted in the wrong place.
struct Environment(Vec<String>);

impl Environment {
    fn get<T>(&mut self, name: &str, form: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(&word(name)?);
        if parsed.is_none() {
            self.0.push(format!("{name} is not valid: use {form}"));
        }
        parsed
    }
}

/// A variable without the spaces, quotes and CR that an env file leaves around it. Empty means unset.
fn value(name: &str) -> Option<OsString> {
    let raw = std::env::var_os(name)?;
    let mut bytes = raw.as_bytes().trim_ascii();
    while let [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] = bytes {
        bytes = inner.trim_ascii();
    }
    (!bytes.is_empty()).then(|| OsStr::from_bytes(bytes).to_owned())
}

/// A variable as lower-case text.
pub fn word(name: &str) -> Option<String> {
    Some(value(name)?.to_string_lossy().trim().to_lowercase()).filter(|word| !word.is_empty())
}

/// No shell expands `~` in an env file or a CI host's settings page.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(value(name).filter(|_| !word(name).is_some_and(|word| means_none(&word)))?);
    match (path.strip_prefix("~"), std::env::var_os("HOME")) {
        (Ok(rest), Some(home)) => Some(Path::new(&home).join(rest)),
        _ => Some(path),
    }
}

/// Quotes around it are taken off only if they are a pair, which those of `"$HOME/upload" "$1"` are not.
fn shell_command(name: &str) -> Option<OsString> {
    word(name).filter(|word| switch(word) != Some(false))?;
    let raw = std::env::var_os(name)?;
    let command = match raw.as_bytes().trim_ascii() {
        [first @ (b'"' | b'\''), inner @ .., last] if first == last && !inner.contains(first) => inner,
        command => command,
    };
    Some(OsStr::from_bytes(command).to_owned())
}

fn journal() -> Option<PathBuf> {
    let folder = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
    match word("TFLEASH_JOURNAL") {
        Some(word) if switch(&word) == Some(false) => None,
        Some(word) if switch(&word).is_none() => path("TFLEASH_JOURNAL"),
        _ => Some(folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?.join("tfleash")),
    }
}

/// In any setting. YAML turns a bare `off` into `false`.
fn means_none(word: &str) -> bool {
    matches!(word, "never" | "none" | "off" | "false" | "no" | "-")
}

/// A number alone is seconds.
pub fn duration(text: &str) -> Option<Duration> {
    let zero = if text.starts_with('.') { "0" } else { "" };
    let unit = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') { "s" } else { "" };
    // humantime would read "1 30s" as 130 seconds.
    let words: Vec<&str> = text.split_whitespace().collect();
    let split_number =
        |pair: &[&str]| !pair[0].ends_with(char::is_alphabetic) && !pair[1].starts_with(char::is_alphabetic);
    let parsed = humantime::parse_duration(&format!("{zero}{text}{unit}")).ok();
    parsed.filter(|&duration| duration <= LONGEST && !words.windows(2).any(split_number))
}

fn limit(text: &str) -> Option<Limit> {
    match text {
        _ if means_none(text) => Some(Limit::Never),
        _ => duration(text).map(Limit::After),
    }
}

/// As for `timeout(1)`, zero is no limit.
fn limit_unless_zero(text: &str) -> Option<Limit> {
    limit(text).map(|limit| if limit == Limit::After(Duration::ZERO) { Limit::Never } else { limit })
}

pub fn switch(text: &str) -> Option<bool> {
    match text {
        "on" | "1" | "true" | "yes" => Some(true),
        _ if text == "0" || means_none(text) => Some(false),
        _ => None,
    }
}

fn cache_mode(text: &str) -> Option<CacheMode> {
    match text {
        "protect" => Some(CacheMode::Protect),
        "warn" => Some(CacheMode::Warn),
        _ => switch(text).map(|on| if on { CacheMode::Protect } else { CacheMode::Off }),
    }
}

fn level(text: &str) -> Option<Level> {
    match text {
        _ if text == "quiet" || means_none(text) => Some(Level::Quiet),
        "normal" => Some(Level::Normal),
        "debug" => Some(Level::Debug),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["90", "90s", "90.0", "1m30s", "1m 30s", "1.5m", "1.5 min", "90 seconds", "90000ms"] {
            assert_eq!(duration(text), Some(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(duration(".5"), Some(Duration::from_millis(500)));
        assert_eq!(duration("0"), Some(Duration::ZERO));
    }

    #[test]
    fn a_name_that_is_nearly_a_settings_is_taken_for_it() {
        let rows = [
            ("TIMOUT", Some("TIMEOUT")),
            ("GRAEC", Some("GRACE")),
            ("KILLAFTER", Some("KILL_AFTER")),
            ("TIMEOUT_SECONDS", Some("TIMEOUT")),
            ("JOB_TIMEOUT_S", Some("JOB_TIMEOUT")),
            ("GRACE_PERIOD", Some("GRACE")),
            ("BIN", Some("BINARY")),
            ("TAG", None),
            ("OS", None),
            ("VERSION", None),
            ("", None),
        ];
        for (name, meant) in rows {
            assert_eq!(meant_by(&format!("{PREFIX}{name}")).map(|setting| &setting[PREFIX.len()..]), meant, "{name}");
        }
    }

    #[test]
    fn doubtful_durations_are_refused() {
        for text in ["soon", "-5", "1,5m", "1:30", "1m30", "1 30s", "1e9", "nan", ".", "2years", &"9".repeat(400)] {
            assert_eq!(duration(text), None, "{text}");
        }
    }
}
