//! A CI host masks its secrets wherever they appear in a log, also in an ID: an account's number, a namespace, a name.

const MASKS: [&str; 4] = ["***", "[MASKED]", "[REDACTED]", "[secure]"];

pub fn is_masked(text: &str) -> bool {
    MASKS.iter().any(|mask| text.contains(mask))
}

/// Whether `id` begins and ends as `logged` does, outside its masks.
pub fn may_be(logged: &str, id: &str) -> bool {
    let Some(mask) = MASKS.iter().find(|mask| logged.contains(*mask)) else { return logged == id };
    let (start, end) = (logged.split(mask).next(), logged.rsplit(mask).next());
    id.starts_with(start.unwrap_or_default()) && id.ends_with(end.unwrap_or_default().trim_start_matches('*'))
}
