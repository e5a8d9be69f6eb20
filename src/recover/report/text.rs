//! The findings for a person: first what went well, then what is left by what to do about it, and last the next command.

use super::{Advice, Findings, Resource, Verdict};
use crate::message::count;
use crate::recover::lock::LockState;

/// More objects than this with the same words are only counted.
const MOST_LISTED: usize = 10;

impl Findings {
    pub fn lines(&self) -> Vec<String> {
        let mut news = self.notes.clone();
        if let (LockState::Released, Some(lock)) = (self.lock.state, &self.lock.lock) {
            news.push(format!("released the dead run's state lock ({lock})"));
        }
        if self.written {
            news.push(
                "wrote the repaired state; make a new plan, since one that was saved before is now stale".to_owned(),
            );
        }
        let mut paragraphs = vec![self.successes(), news];
        for advice in Advice::ALL {
            let left = self.resources.iter().filter(|resource| resource.advice == Some(advice));
            paragraphs.push(under(advice.text(), left.map(line)));
        }
        let by_hand = "to import what has its planned name, add the -var flags that a plan needs to these";
        paragraphs.push(under(by_hand, self.commands.iter().cloned()));
        paragraphs
            .push(under("deal with this before the next apply", self.problems.iter().cloned().chain(self.lock_line())));
        paragraphs.extend(self.next_step.iter().map(|next| under(&next.when, [next.command.clone()].into_iter())));
        paragraphs.retain(|lines| !lines.is_empty());
        paragraphs.join(&String::new())
    }

    /// For the question before a write, where nothing is only counted.
    pub fn resource_lines(&self) -> impl Iterator<Item = String> {
        self.resources.iter().map(line)
    }

    fn successes(&self) -> Vec<String> {
        let mut done: Vec<&Resource> = self.resources.iter().filter(|resource| resource.advice.is_none()).collect();
        done.sort_by_key(|it| (!matches!(it.verdict, Verdict::Imported | Verdict::WillImport), &it.what));
        let lines_of = |alike: &[&Resource]| match alike.len() {
            0..=MOST_LISTED => alike.iter().copied().map(line).collect(),
            many => vec![format!("{}: {}", count(many, "object"), alike[0].what)],
        };
        done.chunk_by(|a, b| a.what == b.what).flat_map(lines_of).collect()
    }

    fn lock_line(&self) -> Option<String> {
        let lock = self.lock.lock.as_ref().filter(|_| self.lock.state != LockState::Released)?;
        Some(match &self.lock.doubt {
            None if self.lock.owner.is_some() => {
                format!("the dead run still holds the state lock ({lock}): release it with --unlock")
            }
            None => format!("the state lock is still held ({lock})"),
            Some(doubt) => format!("the state lock is held ({lock}), and is not proven dead: {doubt}"),
        })
    }
}

fn line(resource: &Resource) -> String {
    format!("{}: {}", resource.address, resource.what)
}

/// Empty if there are no `lines`.
fn under(heading: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines: Vec<String> = lines.map(|line| format!("  {line}")).collect();
    if lines.is_empty() { lines } else { [vec![format!("{heading}:")], lines].concat() }
}
