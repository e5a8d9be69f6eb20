//! The engine's plain or `-json` lines, as observations.

use serde_json::Value;

use super::{Observation, Operation, Progress, StateLock, Verb};

/// How plain output tells of an operation, after its address.
struct Phrases {
    action: Verb,
    start: &'static str,
    heartbeat: &'static str,
    end: &'static str,
}

#[rustfmt::skip]
const PHRASES: [Phrases; 4] = [
    Phrases { action: Verb::Create, start: "Creating...", heartbeat: "Still creating...", end: "Creation complete after " },
    Phrases { action: Verb::Update, start: "Modifying...", heartbeat: "Still modifying...", end: "Modifications complete after " },
    Phrases { action: Verb::Delete, start: "Destroying...", heartbeat: "Still destroying...", end: "Destruction complete after " },
    Phrases { action: Verb::Read, start: "Reading...", heartbeat: "Still reading...", end: "Read complete after " },
];

/// The start of a plain line about an `action` block.
const OF_ACTIONS: [(&str, Progress); 3] = [
    ("Action started: ", Progress::Started),
    ("Action complete: ", Progress::Completed),
    ("Action failed: ", Progress::Failed),
];

/// How an engine that is at work answers its first SIGINT or SIGTERM.
pub(super) const INTERRUPTED: &str = "Interrupt received.";

/// An error is spread over lines, so this remembers a little of those before.
#[derive(Default)]
pub struct Parser {
    /// Whose lock refused the run, while that is being told.
    lock: Option<StateLock>,
    /// The end of the line before.
    tail: String,
    is_working: bool,
}

impl Parser {
    pub fn parse(&mut self, line: &[u8]) -> Option<Observation> {
        let line = without_escapes(&String::from_utf8_lossy(line));
        let line = line.trim_end_matches('\r');
        if line.starts_with('{') { self.parse_json(&serde_json::from_str(line).ok()?) } else { self.parse_plain(line) }
    }

    fn parse_json(&mut self, line: &Value) -> Option<Observation> {
        let kind = line["type"].as_str()?;
        let hook = &line["hook"];
        if let Some(operation) = parse_json_operation(kind, hook) {
            return Some(operation);
        }
        match kind {
            "change_summary" if line["changes"]["operation"] != "plan" => Some(Observation::Finished),
            "change_summary" => Some(Observation::Announced(line["changes"]["add"].as_u64()? as usize)),
            "refresh_start" => self.found(hook["resource"]["addr"].as_str()?, hook["id_value"].as_str()),
            "planned_change" => match line["change"]["action"].as_str()? {
                action @ ("create" | "replace") => Some(Observation::Planned {
                    address: line["change"]["resource"]["addr"].as_str()?.to_owned(),
                    replaces: action == "replace",
                }),
                _ => self.working(),
            },
            "log" if line["@message"].as_str()?.trim_start().starts_with(INTERRUPTED) => {
                Some(Observation::HeardInterrupt)
            }
            "test_file" => Some(Observation::Teardown(line["test_file"]["progress"] == "teardown")),
            "diagnostic" => {
                let text = |key: &str| line["diagnostic"][key].as_str().unwrap_or_default();
                let whole = format!("Error: {}\n{}", text("summary"), text("detail"));
                whole.lines().filter_map(|line| self.parse_error(line)).last()
            }
            _ => None,
        }
    }

    /// `ADDRESS: Creating...`, or `ADDRESS: Creation complete after 1s [id=ID]`.
    fn parse_plain(&mut self, line: &str) -> Option<Observation> {
        if let Some((stage, rest)) =
            OF_ACTIONS.iter().find_map(|&(start, stage)| Some((stage, line.strip_prefix(start)?)))
        {
            return Some(operation(
                &rest[..address_length(rest).unwrap_or(rest.len())],
                Verb::Invoke,
                stage,
                None,
                false,
            ));
        }
        if ["Apply complete! Resources: ", "Destroy complete! Resources: "].iter().any(|words| line.starts_with(words))
        {
            return Some(Observation::Finished);
        }
        if line.starts_with(INTERRUPTED) {
            return Some(Observation::HeardInterrupt);
        }
        if let Some(event) = parse_plan(line) {
            return Some(event);
        }
        let Some((address, rest)) = split_address(line) else {
            return if is_plan_heading(line) { self.working() } else { self.parse_error(line) };
        };
        if address.contains(".tftest.") || address.contains(".tofutest.") {
            return Some(Observation::Teardown(rest == " tearing down"));
        }
        let words = match rest.strip_prefix(" (deposed object ") {
            Some(rest) => rest.split_once("): ")?.1,
            None => rest.strip_prefix(": ")?,
        };
        if words.starts_with("Refreshing state...") {
            let is_current = rest.starts_with(':');
            return self.found(address, logged_id(words).filter(|_| is_current));
        }
        PHRASES.into_iter().find_map(|Phrases { action, start, heartbeat, end }| {
            let stages = [(start, Progress::Started), (heartbeat, Progress::Heartbeat), (end, Progress::Completed)];
            let (_, stage) = stages.into_iter().find(|(text, _)| words.starts_with(text))?;
            Some(operation(address, action, stage, logged_id(words), false))
        })
    }

    fn found(&mut self, address: &str, id: Option<&str>) -> Option<Observation> {
        match id {
            Some(id) => Some(Observation::Found { address: address.to_owned(), id: id.to_owned() }),
            None => self.working(),
        }
    }

    fn working(&mut self) -> Option<Observation> {
        (!std::mem::replace(&mut self.is_working, true)).then_some(Observation::Working)
    }

    /// Only the start of a line counts as a heading, since a key or a value may hold the same words.
    fn parse_error(&mut self, line: &str) -> Option<Observation> {
        let line = line.strip_prefix("│ ").unwrap_or(line);
        // The second is how engines before 0.15 put it.
        if line.starts_with("Error: Error releasing the state lock") || line == "Error releasing the state lock!" {
            return Some(Observation::UnlockFailed);
        }
        if line.starts_with("Error: Failed to save state") || line.starts_with("Error: Failed to persist state") {
            return Some(Observation::UploadFailed);
        }
        let heading = line.strip_prefix("Error: ").unwrap_or(line);
        if heading.starts_with("Error acquiring the state lock") || heading.starts_with("Error locking state") {
            self.lock = Some(StateLock::default());
        }
        if let Some(lock) = self.parse_lock(line) {
            return Some(Observation::BlockedBy(lock));
        }
        // The engine wraps its errors, anywhere between words.
        let joined = format!("{} {}", self.tail, line.trim());
        self.tail = joined[joined.ceil_char_boundary(joined.len().saturating_sub(16))..].to_owned();
        joined.contains("too many open files").then_some(Observation::TooManyFiles)
    }

    /// Returns the lock once all that is known of it has been read.
    fn parse_lock(&mut self, line: &str) -> Option<StateLock> {
        let lock = self.lock.as_mut()?;
        let (name, value) = line.split_once(':').map_or((line, ""), |(name, value)| (name, value.trim()));
        match name {
            // An older http backend names the holder's ID in its message, and then shows the caller's own record.
            "  ID" if !lock.id.is_empty() && lock.id != value => return self.lock.take(),
            "  ID" => lock.id = value.to_owned(),
            "  Operation" => lock.operation = value.to_owned(),
            "  Who" => lock.who = value.to_owned(),
            "  Created" => {
                lock.created = value.replace(" +0000 UTC", "Z").replacen(' ', "T", 1);
                return self.lock.take();
            }
            _ if lock.id.is_empty() => lock.id.extend(line.split(' ').find_map(|word| word.strip_prefix("ID="))),
            _ => {}
        }
        None
    }
}

fn parse_json_operation(kind: &str, hook: &Value) -> Option<Observation> {
    let stage = match kind {
        "apply_start" | "action_start" => Progress::Started,
        "apply_progress" => Progress::Heartbeat,
        "apply_complete" | "action_complete" => Progress::Completed,
        "apply_errored" | "action_errored" => Progress::Failed,
        _ => return None,
    };
    if kind.starts_with("action_") {
        return Some(operation(hook["action"]["addr"].as_str()?, Verb::Invoke, stage, None, true));
    }
    let action = PHRASES.iter().map(|wording| wording.action).find(|action| hook["action"] == action.key())?;
    let id = hook["id_value"].as_str().filter(|_| hook["id_key"] == "id" || hook["id_key"] == "name");
    Some(operation(hook["resource"]["addr"].as_str()?, action, stage, id, true))
}

pub fn is_plan_heading(line: &str) -> bool {
    line.starts_with("Terraform will perform the") || line.starts_with("OpenTofu will perform the")
}

/// `# ADDRESS will be created` and its kin, or `Plan: 1 to import, 2 to add, …`.
fn parse_plan(line: &str) -> Option<Observation> {
    if let Some(counts) = line.strip_prefix("Plan: ") {
        let count = counts.split_once(" to add, ")?.0.rsplit(' ').next()?;
        return count.parse().ok().map(Observation::Announced);
    }
    let (address, words) = split_address(line.trim_start().strip_prefix("# ")?)?;
    let replaces = words.contains(" be replaced");
    (replaces || words.starts_with(" will be created"))
        .then(|| Observation::Planned { address: address.to_owned(), replaces })
}

fn split_address(line: &str) -> Option<(&str, &str)> {
    address_length(line).map(|length| line.split_at(length))
}

/// An ID can be a secret, so only those that tell an object's life are kept: its first, and its last.
fn operation(address: &str, action: Verb, stage: Progress, id: Option<&str>, is_json: bool) -> Observation {
    let id = id
        .filter(|_| matches!((action, stage), (Verb::Create, Progress::Completed) | (Verb::Delete, Progress::Started)))
        .map(str::to_owned);
    Observation::Operation(Operation { address: address.to_owned(), action, stage, id, tells_of_failure: is_json })
}

/// The ID after a progress line's words. It is not escaped, so it runs to the last bracket.
fn logged_id(words: &str) -> Option<&str> {
    let pair = words.split_once(" [")?.1;
    pair.strip_prefix("id=").or(pair.strip_prefix("name="))?.trim_end().strip_suffix(']')
}

/// Without colours and a CI host's markers. A pasted log may have lost its escape characters, or spell them out.
pub fn without_escapes(line: &str) -> String {
    let mut line = line.to_owned();
    if !line.contains('\x1b') && line.contains("[0m") && !line.contains("\\u001b") {
        let bare = ["^[[", "\u{fffd}[", "\u{241b}["].iter().fold(line, |line, spelt| line.replace(spelt, "["));
        let is_colour =
            |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit()) && after_parameters(rest).starts_with('m');
        let mut parts = bare.split('[');
        line = parts.next().unwrap_or_default().to_owned();
        line.extend(parts.flat_map(|rest| [if is_colour(rest) { "\x1b[" } else { "[" }, rest]));
    }
    let mut parts = line.split('\x1b');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let text = match part.split_at_checked(1) {
            Some(("[", rest)) => after_parameters(rest).strip_prefix(['m', 'K']),
            Some(("_" | "]", rest)) => rest.split_once('\x07').map(|(_, text)| text),
            _ => None,
        };
        plain.extend(text.map_or(["\x1b", part], |text| ["", text]));
    }
    plain
}

fn after_parameters(sequence: &str) -> &str {
    sequence.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
}

/// An address has a dot, and spaces and colons only inside a quoted key. So a provisioner's output, which
/// follows `ADDRESS (local-exec): `, cannot pass for progress.
fn address_length(line: &str) -> Option<usize> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    for (index, c) in line.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' if is_quoted => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted || c.is_ascii_alphanumeric() || !c.is_ascii() || "_-.[]".contains(c) => {}
            _ => return line[..index].contains('.').then_some(index),
        }
    }
    None
}
