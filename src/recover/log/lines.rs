//! Finding the engine's lines in a line of a log: behind a prefix, or inside JSON.

use serde_json::Value;

use super::is_masked;
use super::prefix;
use crate::engine::output::parser::{Parser, is_plan_heading, without_escapes};
use crate::engine::output::{Observation, Operation, Verb};

pub enum Line {
    /// The start of a step on GitHub.
    NewStep,
    /// An `init`, or the first line under `-json`.
    Opening,
    /// Plain output has this before a plan's resources.
    PlanHeading,
    Error,
    Event(Observation),
    /// It tells of a create or a delete, and is cut, wrapped or masked.
    Unreadable,
    /// The end of a wrapped line, which may be any run's.
    StrayId,
}

pub struct PrefixedLine {
    pub prefix: String,
    pub line: Line,
    /// Of the engine's text, in bytes.
    pub length: usize,
}

/// What follows the address in a line about a create or a delete.
const CHANGES: [&str; 4] = ["Creating...", "Creation complete", "Destroying...", "Destruction complete"];

/// `outer` is the prefix of the line whose JSON holds `text`, if there is one.
pub fn find(outer: &str, text: &str) -> Vec<PrefixedLine> {
    let text = without_escapes(text);
    text.split(['\r', '\n']).flat_map(|line| behind_prefix(outer, line)).collect()
}

/// The engine's text begins at the first word from which it can be read.
fn behind_prefix(outer: &str, line: &str) -> Vec<PrefixedLine> {
    for (prefix, text) in prefix::possible_ends(line).into_iter().map(|end| line.split_at(end)) {
        if text.starts_with('{')
            && let Ok(json) = serde_json::from_str(text)
        {
            return in_json(&format!("{outer}{prefix}"), &json);
        }
        // A field in quotes, as in `msg="…"` or in JSON that is spread over lines.
        if (prefix.ends_with('=') || prefix.trim_end().ends_with("\":"))
            && text.starts_with('"')
            && let Some(Ok(field)) = serde_json::Deserializer::from_str(text).into_iter::<String>().next()
        {
            let lines = find(&format!("{outer}{prefix}"), &field);
            if !lines.is_empty() {
                return lines;
            }
        }
        // The end of a prefix such as `[deploy]` would pass for a part of an address.
        let begins_with_a_mark =
            text.starts_with(['[', ']', '.', '-']) || text.starts_with(|c: char| c.is_ascii_digit());
        let found = parse_plain(text).filter(|_| !begins_with_a_mark).map(|line| (prefix, line));
        if let Some((prefix, line)) = found.or_else(|| piece(prefix, text)) {
            return vec![PrefixedLine { prefix: format!("{outer}{prefix}"), line, length: text.len() }];
        }
    }
    Vec::new()
}

/// What is left of a line about a create or a delete, when nothing could be read from `before` on. With its prefix.
fn piece<'a>(before: &'a str, text: &str) -> Option<(&'a str, Line)> {
    if CHANGES.iter().any(|words| text.starts_with(words)) {
        let with_address = before.strip_suffix(": ")?;
        return Some((with_address.trim_end_matches(|c: char| !c.is_whitespace()), Line::Unreadable));
    }
    // The lines of an import have an ID too.
    if text.starts_with("[id=") && !before.ends_with("... ") && !before.ends_with("Import complete ") {
        return Some((before, Line::StrayId));
    }
    text.starts_with(r#"{"@level":"#).then_some((before, Line::Unreadable))
}

/// A log collector keeps the line in a field of its own choosing, as text or, under `-json`, as an object.
fn in_json(prefix: &str, json: &Value) -> Vec<PrefixedLine> {
    match json {
        Value::String(text) => find(prefix, text),
        Value::Array(items) => items.iter().flat_map(|item| in_json(prefix, item)).collect(),
        Value::Object(_) if is_the_engines(json) => {
            let text = json.to_string();
            let with_prefix = |line| PrefixedLine { prefix: prefix.to_owned(), line, length: text.len() };
            parse_json(&text, json).map(with_prefix).into_iter().collect()
        }
        Value::Object(fields) => {
            let terragrunt_unit = json["working-dir"].as_str().map(|unit| format!("[{unit}] tofu: "));
            let prefix = format!("{prefix}{}", terragrunt_unit.unwrap_or_default());
            // Some collectors keep the line twice, as it came and as they show it.
            fields.values().map(|field| in_json(&prefix, field)).find(|lines| !lines.is_empty()).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// Output of `-json`, of `show -json` or of `state pull`. Its strings are values and provisioners' output, not lines.
fn is_the_engines(json: &Value) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| json.get(key).is_some());
    has_any(&["@module", "terraform_version"])
        || (has_any(&["type"]) && has_any(&["hook", "change", "changes", "diagnostic", "ui", "sensitive"]))
}

fn parse_json(text: &str, json: &Value) -> Option<Line> {
    match json["type"].as_str()? {
        "version" if json["ui"].is_string() => Some(Line::Opening),
        "diagnostic" if json["diagnostic"]["severity"] == "error" => Some(Line::Error),
        _ => parse_event(text),
    }
}

fn parse_plain(text: &str) -> Option<Line> {
    match text {
        _ if text.starts_with("Initializing the backend...") => Some(Line::Opening),
        _ if text.starts_with("##[group]Run") => Some(Line::NewStep),
        _ if is_plan_heading(text) => Some(Line::PlanHeading),
        _ if text.starts_with("No changes. ") => Some(Line::Event(Observation::Announced(0))),
        _ if text.starts_with("Error: ") || text.starts_with("│ Error: ") => Some(Line::Error),
        // Without the end of its ID, it would pass for the create of a type that has none.
        _ if has_cut_id(text) => parse_event(text).map(|_| Line::Unreadable),
        _ => parse_event(text),
    }
}

fn parse_event(text: &str) -> Option<Line> {
    match Parser::default().parse(text.as_bytes())? {
        Observation::Operation(Operation { address, action, .. }) if is_masked(&address) => {
            matches!(action, Verb::Create | Verb::Delete).then_some(Line::Unreadable)
        }
        Observation::Found { address, .. } | Observation::Planned { address, .. } if is_masked(&address) => None,
        event @ (Observation::Announced(_) | Observation::Finished) => Some(Line::Event(event)),
        event => event.is_about_a_resource().then_some(Line::Event(event)),
    }
}

fn has_cut_id(text: &str) -> bool {
    let after_words = text.rsplit_once(": Creation complete after ").map(|(_, rest)| rest.trim_end());
    after_words.is_some_and(|rest| rest.contains('[') && !rest.ends_with(']'))
}
