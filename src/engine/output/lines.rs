//! Picks the lines that may tell of progress out of a stream of arbitrary chunks, in constant memory.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr, memrchr};

use super::parser::INTERRUPTED;

/// A longer line is no progress line.
const LONGEST: usize = 16 << 10;

/// Once the engine is at work, each line of interest holds one of these. Most output holds none, and is passed
/// over a chunk at a time.
static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let plan = ["Refreshing state", " be created", " be replaced", " to add, ", "\"planned_change\""];
    let progress = ["ing...", " complete", "\"type\":\"a", "Action ", "test.hcl", INTERRUPTED];
    let errors = ["state lock", "Failed to save state", "Failed to persist state"];
    let marks = [&plan[..], &progress, &errors].concat();
    // Which mark matches does not matter. This kind lets the crate use its vectorised search, and the default does not.
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(marks).expect("a few short patterns")
});

/// How much is read line by line at the start, where a refused lock is told of, and after a cancel.
const CLOSELY: usize = 256 << 10;

pub struct Lines {
    /// The start of a line whose end has not come yet, cut just past the longest.
    partial: Vec<u8>,
    closely: usize,
}

impl Lines {
    pub fn new() -> Self {
        Self { partial: Vec::new(), closely: CLOSELY }
    }

    /// Whether the output ends in the engine's question, colours and all.
    pub fn is_at_prompt(&self) -> bool {
        self.partial.len() < 64 && memchr::memmem::find(&self.partial, b"Enter a value:").is_some()
    }

    pub fn look_closely(&mut self) {
        self.closely = CLOSELY;
    }

    /// Passes on every line that has a mark, and may pass on others.
    pub fn feed(&mut self, chunk: &[u8], mut on_line: impl FnMut(&[u8])) {
        let (Some(first), Some(last)) = (memchr(b'\n', chunk), memrchr(b'\n', chunk)) else {
            return self.hold(chunk);
        };
        self.hold(&chunk[..first]);
        let whole = chunk.get(first + 1..last).filter(|whole| self.closely > 0 || MARKS.is_match(whole));
        let lines =
            [&self.partial[..]].into_iter().chain(whole.into_iter().flat_map(|text| text.split(|&byte| byte == b'\n')));
        lines.filter(|line| line.len() <= LONGEST).for_each(&mut on_line);
        self.closely = self.closely.saturating_sub(chunk.len());
        self.partial.clear();
        self.hold(&chunk[last + 1..]);
    }

    fn hold(&mut self, bytes: &[u8]) {
        let room = LONGEST + 1 - self.partial.len();
        self.partial.extend(&bytes[..bytes.len().min(room)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::output::parser::Parser;

    #[test]
    fn any_bytes_in_any_chunks_give_the_same_lines() {
        let pieces: [&[u8]; 12] = [
            b"\n",
            b"\r\n",
            b"a.b: Creating...",
            b"a.b: Creation complete after 1s",
            b"\x1b[1m",
            b"\x1b[",
            b"a.b[\"",
            b"\\",
            b"ing.",
            b"..",
            b"{\"type\":\"apply_start\"",
            &[b'x'; LONGEST - 16],
        ];
        for seed in 0..1_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = Vec::new();
            for _ in 0..rng.usize(..60) {
                match rng.u8(..5) {
                    0 => bytes.extend((0..rng.u8(..9)).map(|_| rng.u8(..))),
                    _ => bytes.extend(rng.choice(pieces).unwrap()),
                }
            }
            let is_marked = |line: &[u8]| MARKS.is_match(line);
            let mut expected: Vec<&[u8]> = bytes.split(|&byte| byte == b'\n').collect();
            expected.pop();
            expected.retain(|line| line.len() <= LONGEST && is_marked(line));

            let mut lines = Lines::new();
            let mut seen = Vec::new();
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let most = rng.choice([3, 100, 70_000]).unwrap();
                let chunk;
                (chunk, rest) = rest.split_at(rng.usize(..=rest.len().min(most)));
                lines.feed(chunk, |line| {
                    Parser::default().parse(line);
                    seen.extend(is_marked(line).then(|| line.to_vec()));
                });
                assert!(lines.partial.len() <= LONGEST + 1, "seed {seed}");
            }
            assert_eq!(seen, expected, "seed {seed}");
        }
    }
}
