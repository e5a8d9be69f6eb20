//! Reading the errors of a plan that has failed.

use aho_corasick::{AhoCorasick, MatchKind};

/// The first of `errors` that names `address`, in any of the ways in which engines do.
pub fn error_about<'a>(address: &str, errors: &'a [String]) -> Option<&'a String> {
    let spellings =
        [format!("with {address},"), format!("\"{address}\""), format!("{address:?}"), format!("to = {address} ")];
    errors.iter().find(|error| spellings.iter().any(|spelling| error.contains(spelling)))
}

/// Takes IDs out of errors. An ID can be a secret, and one object's error can name another's.
pub struct Redactor(Option<AhoCorasick>);

impl Redactor {
    pub fn of<'a>(ids: impl Iterator<Item = &'a str>) -> Self {
        let spellings = ids.filter(|id| id.len() > 3).flat_map(|id| [id.to_owned(), id.escape_debug().to_string()]);
        Self(AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings).ok())
    }

    /// Also cuts it to the length of a message.
    pub fn redact(&self, error: &str) -> String {
        let mut text = String::new();
        if let Some(finder) = &self.0 {
            finder.replace_all_with(error, &mut text, |_, _, text| {
                text.push('…');
                true
            });
        }
        text.chars().take(300).collect()
    }
}
