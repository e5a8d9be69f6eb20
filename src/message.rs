//! tfleash's own lines on stderr.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Quiet,
    Normal,
    Debug,
}

/// GitHub cuts a longer one.
const LONGEST_ANNOTATION: usize = 4096;

thread_local! {
    static LEVEL: Cell<Level> = const { Cell::new(Level::Normal) };
    static QUEUE: RefCell<Option<String>> = const { RefCell::new(None) };
}

macro_rules! say {
    ($($text:tt)*) => {
        if $crate::message::enabled($crate::message::Level::Normal) {
            $crate::message::always(&format!($($text)*))
        }
    };
}

macro_rules! debug {
    ($($text:tt)*) => {
        if $crate::message::enabled($crate::message::Level::Debug) {
            $crate::message::always(&format!("debug: {}", format_args!($($text)*)))
        }
    };
}
pub(crate) use {debug, say};

pub fn set_level(level: Level) {
    LEVEL.set(level);
}

pub fn enabled(level: Level) -> bool {
    LEVEL.get() >= level
}

pub fn always(text: &str) {
    emit(&format!("tfleash: {}\n", escape(text)));
}

/// A GitHub Actions error annotation. The runner reads these from stderr as it does from stdout.
pub fn annotate(lines: &[String]) {
    let lines: Vec<String> = lines.iter().map(|line| escape(line).replace('%', "%25")).collect();
    let mut room = LONGEST_ANNOTATION;
    let fits = |line: &String| room.checked_sub(line.len() + 3).map(|left| room = left).is_some();
    let lines: Vec<String> = lines.into_iter().take_while(fits).collect();
    if enabled(Level::Normal) {
        emit(&format!("::error title=tfleash::{}\n", lines.join("%0A")));
    }
}

fn emit(line: &str) {
    QUEUE.with_borrow_mut(|queue| match queue {
        Some(queue) => queue.push_str(line),
        None => drop(std::io::stderr().write_all(line.as_bytes())),
    });
}

/// From now on lines wait for [`take_queued`], because a write to stderr can block for ever.
pub fn start_queueing() {
    QUEUE.set(Some(String::new()));
}

pub fn take_queued() -> String {
    QUEUE.with_borrow_mut(|queue| queue.as_mut().map(std::mem::take).unwrap_or_default())
}

/// Makes `text` one line that neither a terminal nor a CI host takes for a command.
pub fn escape(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        let breaks_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || breaks_or_reorders {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    // GitHub Actions and Azure Pipelines obey these anywhere in a line.
    line.replace("##[", "#\\u{23}[").replace("##vso[", "#\\u{23}vso[")
}

/// JSON lets some control characters stand unescaped in a string, and terminals obey them. CI hosts obey `##[`.
pub fn json_text(json: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    json.chars().map(escape).collect::<String>().replace("##[", "#\\u0023[").replace("##vso[", "#\\u0023vso[")
}

/// A duration as people write it: `3m`, `1m30s`, `7.5s`.
pub fn span(duration: Duration) -> String {
    let tenths = (duration.as_millis() + 50) / 100;
    if tenths < 600 {
        return format!("{}s", tenths as f64 / 10.0);
    }
    let whole = Duration::from_secs(((tenths + 5) / 10) as u64);
    humantime::format_duration(whole).to_string().replace(' ', "")
}

/// `1 import`, `2 imports`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `words` as a shell reads them. Of a flag, only the value is quoted.
pub fn command(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| match word.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') && shell_words::quote(flag) == flag => {
            format!("{flag}={}", shell_words::quote(value))
        }
        _ => shell_words::quote(word).into_owned(),
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// The first few of `items`, and how many more there are.
pub fn list(items: &[String]) -> String {
    const SHOWN: usize = 5;
    match items.split_at_checked(SHOWN) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_text() {
        assert_eq!(escape("a\n::error::\x1b[2J\u{9b}\u{202e}é"), r"a\n::error::\u{1b}[2J\u{9b}\u{202e}é");
        assert_eq!(escape("##[error]x ##vso[task.y]"), r"#\u{23}[error]x #\u{23}vso[task.y]");
    }

    #[test]
    fn spans_read_as_people_write_them() {
        for (millis, text) in [(0, "0s"), (7_500, "7.5s"), (1_990, "2s"), (90_000, "1m30s"), (179_900, "3m")] {
            assert_eq!(span(Duration::from_millis(millis)), text);
        }
    }
}
