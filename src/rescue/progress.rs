//! Which resources are in flight, as told by the engine's plain or `-json` progress lines.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

/// Action, then the plain words for its start, its heartbeat and its end.
const ACTIONS: [(&str, &str, &str, &str); 4] = [
    ("create", "Creating...", "Still creating...", "Creation complete"),
    ("update", "Modifying...", "Still modifying...", "Modifications complete"),
    ("delete", "Destroying...", "Still destroying...", "Destruction complete"),
    ("read", "Reading...", "Still reading...", "Read complete"),
];

/// Plain output has no line for a failure, but a live operation has a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(25);
/// Bounds the memory of the table, counting each entry as its address and 100 bytes.
const MOST_BYTES: usize = 6 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct InFlight {
    pub address: String,
    pub action: &'static str,
    pub elapsed: Duration,
}

#[derive(Clone, Copy)]
enum Event {
    Started,
    Heartbeat,
    Completed,
    Failed,
}

#[derive(Default)]
pub struct Progress {
    /// By address and action: when it started, and when it was last heard of.
    open: BTreeMap<(String, &'static str), (Duration, Duration)>,
    bytes: usize,
    /// The last progress line before any cancel.
    last_heard: Duration,
    is_cancelled: bool,
    pub unlock_failed: bool,
}

impl Progress {
    /// From now on an operation that fails stays listed: it is the stop that cut it short.
    pub fn hold_failures(&mut self) {
        self.is_cancelled = true;
    }

    pub fn read_line(&mut self, line: &[u8], now: Duration) {
        let line = without_colours(&String::from_utf8_lossy(line));
        self.unlock_failed |= line.contains("Error releasing the state lock");
        let parsed = if line.starts_with('{') { parse_json(&line) } else { parse_plain(&line) };
        let Some((address, action, event)) = parsed else { return };
        if !self.is_cancelled {
            self.last_heard = now;
        }
        let (cost, key) = (address.len() + 100, (address, action));
        match event {
            Event::Started if self.bytes + cost <= MOST_BYTES => {
                self.bytes += self.open.insert(key, (now, now)).map_or(cost, |_| 0);
            }
            Event::Heartbeat => drop(self.open.entry(key).and_modify(|times| times.1 = now)),
            Event::Failed if self.is_cancelled => {}
            Event::Completed | Event::Failed => self.bytes -= self.open.remove(&key).map_or(0, |_| cost),
            Event::Started => {}
        }
    }

    /// What was seen to start and not to finish, in order of address.
    pub fn in_flight(&self, now: Duration) -> Vec<InFlight> {
        let live = self.open.iter().filter(|(_, (_, heard))| *heard + SILENCE >= self.last_heard);
        live.map(|((address, action), (started, _))| InFlight {
            address: address.clone(),
            action,
            elapsed: now - *started,
        })
        .collect()
    }
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(text) => plain.push_str(text),
            None => plain.extend(["\x1b[", part]),
        }
    }
    plain
}

fn parse_json(line: &str) -> Option<(String, &'static str, Event)> {
    let line: Value = serde_json::from_str(line).ok()?;
    let event = match line["type"].as_str()? {
        "apply_start" => Event::Started,
        "apply_progress" => Event::Heartbeat,
        "apply_complete" => Event::Completed,
        "apply_errored" => Event::Failed,
        _ => return None,
    };
    let (action, ..) = ACTIONS.into_iter().find(|(action, ..)| line["hook"]["action"] == *action)?;
    Some((line["hook"]["resource"]["addr"].as_str()?.to_owned(), action, event))
}

/// `ADDRESS: Creating...`. What follows the words, such as an ID, is an attribute value and is not kept.
fn parse_plain(line: &str) -> Option<(String, &'static str, Event)> {
    let (address, rest) = line.split_at(address_length(line)?);
    let words = match rest.strip_prefix(" (deposed object ") {
        Some(rest) => rest.split_once("): ")?.1,
        None => rest.strip_prefix(": ")?,
    };
    ACTIONS.into_iter().find_map(|(action, start, heartbeat, end)| {
        let events = [(start, Event::Started), (heartbeat, Event::Heartbeat), (end, Event::Completed)];
        let (_, event) = events.into_iter().find(|(text, _)| words.starts_with(text))?;
        Some((address.to_owned(), action, event))
    })
}

/// An address has a dot, and spaces and colons only inside a quoted key. So a provisioner's output, which
/// follows `ADDRESS (local-exec): `, cannot pass for progress.
fn address_length(line: &str) -> Option<usize> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    for (index, c) in line.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' if is_quoted => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted || c.is_alphanumeric() || "_-.[]".contains(c) => {}
            _ => return line[..index].contains('.').then_some(index),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line comes at its second. `CANCEL` is the cancel.
    fn in_flight(lines: &[(u64, &str)]) -> Vec<(String, &'static str)> {
        let mut progress = Progress::default();
        for &(second, line) in lines {
            match line {
                "CANCEL" => progress.hold_failures(),
                _ => progress.read_line(line.as_bytes(), Duration::from_secs(second)),
            }
        }
        progress.in_flight(Duration::from_secs(1000)).into_iter().map(|it| (it.address, it.action)).collect()
    }

    #[test]
    fn plain_lines_open_and_close_operations() {
        let lines = [
            (0, "\x1b[0m\x1b[1mmodule.a[\"x: Creating... \\\"y\"].pod.b[0]: Modifying... [id=secret]\x1b[0m\x1b[0m"),
            (0, "pod.c: Creating..."),
            (0, "pod.c (deposed object 1f2e): Destroying... [id=c]"),
            (0, "pod.c (local-exec): pod.fake: Creating..."),
            (0, "  pod.quoted: Creating..."),
            (1, "pod.c: Creation complete after 1s [id=c]"),
        ];
        assert_eq!(
            in_flight(&lines),
            [(r#"module.a["x: Creating... \"y"].pod.b[0]"#.into(), "update"), ("pod.c".into(), "delete")]
        );
    }

    #[test]
    fn what_failed_before_the_cancel_is_not_in_flight() {
        let json = |kind, name| {
            format!(r#"{{"type":"apply_{kind}","hook":{{"resource":{{"addr":"pod.{name}"}},"action":"create"}}}}"#)
        };
        let lines = [
            (0, &*json("start", "a")),
            (0, &json("start", "b")),
            (1, &json("errored", "a")),
            (2, "CANCEL"),
            (3, &json("errored", "b")),
        ];
        assert_eq!(in_flight(&lines), [("pod.b".into(), "create")]);
        let lines =
            [(0, "pod.a: Creating..."), (0, "pod.b: Creating..."), (30, "pod.b: Still creating... [30s elapsed]")];
        assert_eq!(in_flight(&lines), [("pod.b".into(), "create")]);
    }
}
