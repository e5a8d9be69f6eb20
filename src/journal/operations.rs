//! Which resources are in flight.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::engine::output::{Operation, Progress, Verb};

/// Plain output has no line for a failure, but a live operation has a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(25);
/// Bounds the memory of the table, counting each entry as its address and 100 bytes.
const MOST_BYTES: usize = 6 << 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InFlight {
    pub address: String,
    pub action: Verb,
    #[serde(rename = "elapsed_ms", serialize_with = "in_millis")]
    pub elapsed: Duration,
}

fn in_millis<S: Serializer>(time: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u64(time.as_millis() as u64)
}

#[derive(Default)]
pub struct Operations {
    /// By address and action.
    open: BTreeMap<(String, Verb), Open>,
    bytes: usize,
    /// The last progress line before any cancel.
    last_heard: Duration,
}

/// An operation that has started, and has not been seen to end.
struct Open {
    started: Duration,
    /// `None` if its silence means nothing: it has no heartbeat, or its failure would have a line.
    last_heard: Option<Duration>,
}

impl Operations {
    pub fn note(&mut self, now: Duration, operation: Operation, is_cancelled: bool) {
        if !is_cancelled {
            self.last_heard = now;
        }
        let last_heard = (!operation.tells_of_failure && operation.action != Verb::Invoke).then_some(now);
        let cost = operation.address.len() + 100;
        let key = (operation.address, operation.action);
        match operation.stage {
            Progress::Started if self.bytes + cost > MOST_BYTES => {}
            Progress::Started => {
                if self.open.insert(key, Open { started: now, last_heard }).is_none() {
                    self.bytes += cost;
                }
            }
            Progress::Heartbeat => {
                if let Some(open) = self.open.get_mut(&key) {
                    open.last_heard = last_heard;
                }
            }
            // It stays listed, since it is the stop that has cut it short.
            Progress::Failed if is_cancelled => {}
            Progress::Completed | Progress::Failed => {
                if self.open.remove(&key).is_some() {
                    self.bytes -= cost;
                }
            }
        }
    }

    /// What was seen to start and not to finish, in order of address.
    pub fn in_flight(&self, now: Duration) -> Vec<InFlight> {
        let mut in_flight = Vec::new();
        for ((address, action), open) in &self.open {
            let has_failed_silently = open.last_heard.is_some_and(|at| at + SILENCE < self.last_heard);
            if !has_failed_silently {
                let elapsed = now.saturating_sub(open.started);
                in_flight.push(InFlight { address: address.clone(), action: *action, elapsed });
            }
        }
        in_flight
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::output::Observation;
    use crate::engine::output::parser::Parser;

    /// Each line comes at its second. `CANCEL` is the cancel.
    fn in_flight(lines: &[(u64, &str)]) -> Vec<(String, &'static str)> {
        let mut operations = Operations::default();
        let mut is_cancelled = false;
        for &(second, line) in lines {
            is_cancelled |= line == "CANCEL";
            if let Some(Observation::Operation(operation)) = Parser::default().parse(line.as_bytes()) {
                operations.note(Duration::from_secs(second), operation, is_cancelled);
            }
        }
        operations
            .in_flight(Duration::from_secs(1000))
            .into_iter()
            .map(|open| (open.address, open.action.key()))
            .collect()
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

    /// OpenTofu sends one heartbeat for each operation.
    #[test]
    fn under_json_silence_is_no_failure() {
        let json = |kind, name| {
            format!(r#"{{"hook":{{"resource":{{"addr":"pod.{name}"}},"action":"create"}},"type":"apply_{kind}"}}"#)
        };
        let lines = [
            (0, &*json("start", "of_42s")),
            (0, &json("start", "of_38s")),
            (10, &json("progress", "of_42s")),
            (10, &json("progress", "of_38s")),
            (38, &json("complete", "of_38s")),
            (40, "CANCEL"),
        ];
        assert_eq!(in_flight(&lines), [("pod.of_42s".into(), "create")]);
    }

    #[test]
    fn actions_can_be_in_flight() {
        let json =
            |kind, name| format!(r#"{{"hook":{{"action":{{"addr":"action.a.{name}"}}}},"type":"action_{kind}"}}"#);
        let lines = [
            (0, "\x1b[0m\x1b[1mAction started: action.a.plain (triggered by pod.a)\x1b[0m\x1b[0m"),
            (0, "Action started: action.a.done (triggered by CLI)"),
            (0, "Action started: action.a.failed (triggered by pod.b)"),
            (0, &json("start", "json")),
            (0, &json("start", "errored")),
            (1, &json("errored", "errored")),
            (1, "Action failed: action.a.failed (triggered by pod.b) - refused"),
            (60, "Action complete: action.a.done (triggered by CLI)"),
        ];
        assert_eq!(in_flight(&lines), [("action.a.json".into(), "invoke"), ("action.a.plain".into(), "invoke")]);
    }
}
