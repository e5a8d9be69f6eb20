//! What `recover` has found, as it is printed. The keys of the JSON are stable: see `docs/reference/recover.md`.

mod next_step;
mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

pub use next_step::NextStep;

use super::address::Nature;
use super::evidence::{Deletion, Evidence, Object, Resolution, Seen};
use super::lock::{LockFinding, LockState};
use super::log::may_be;
use super::restore::Repair;
use super::state::snapshot::Entry;
use crate::message::{command, list};

#[derive(Default, Serialize)]
pub struct Findings {
    pub engine: &'static str,
    /// The dead runs on this state.
    pub runs: Vec<String>,
    pub lock: LockFinding,
    pub resources: Vec<Resource>,
    /// Whether the repaired state was pushed.
    pub written: bool,
    /// Where the state is as it was before that.
    pub backup: Option<PathBuf>,
    /// For an engine that has no import blocks.
    pub commands: Vec<String>,
    /// What stands in the way, apart from the lock and the resources.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub plans: usize,
    /// The job had variables that these plans lack.
    #[serde(skip)]
    pub lacks_variables: bool,
    #[serde(skip)]
    pub next_step: Option<NextStep>,
}

#[derive(Serialize)]
pub struct Resource {
    pub address: String,
    pub verdict: Verdict,
    /// What is known of it, and then what to do.
    detail: String,
    #[serde(skip)]
    what: String,
    #[serde(skip)]
    advice: Option<Advice>,
    /// Only of an object that a person has to find.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    InState,
    Tainted,
    Imported,
    /// It would have been imported, had the state been written.
    WillImport,
    Gone,
    Leaked,
    Missing,
    InFlight,
    /// The record or a targeted plan does not cover it.
    Unknown,
    NotDeleted,
    Deleted,
}

/// What a person is to do about an object.
#[derive(Clone, Copy, PartialEq)]
enum Advice {
    DeleteIfUnused,
    FindByHand,
    ReplaceSecret,
    WidenTargets,
    LookByName,
}

impl Advice {
    const ALL: [Self; 5] =
        [Self::DeleteIfUnused, Self::FindByHand, Self::ReplaceSecret, Self::WidenTargets, Self::LookByName];

    fn text(self) -> &'static str {
        match self {
            Self::DeleteIfUnused => "if nothing uses it, delete it by hand",
            Self::FindByHand => "look for it, and delete it or import it by hand",
            Self::ReplaceSecret => "give its users a value that the state has",
            Self::WidenTargets => "run this again with wider targets, or none",
            Self::LookByName => "--in-flight looks for it by name, and takes what it finds",
        }
    }
}

impl Resource {
    fn new(address: &str, verdict: Verdict, what: String, advice: Option<Advice>) -> Self {
        let detail = advice.map_or(what.clone(), |advice| format!("{what}; {}", advice.text()));
        Self { address: address.to_owned(), verdict, detail, what, advice, id: None }
    }
}

impl Findings {
    pub fn needs_a_person(&self) -> bool {
        matches!(self.lock.state, LockState::Dead | LockState::Held)
            || !self.problems.is_empty()
            || self
                .resources
                .iter()
                .any(|resource| resource.advice.is_some() || resource.verdict == Verdict::WillImport)
    }
}

/// Puts the resolutions of a repair into words.
pub struct Wording<'a> {
    pub repair: &'a Repair,
    pub engine: &'a str,
    pub is_written: bool,
    pub is_targeted: bool,
}

impl Wording<'_> {
    /// In order of address.
    pub fn resources(&self, evidence: &Evidence) -> Vec<Resource> {
        let mut resources: Vec<Resource> =
            self.repair.resolutions.iter().map(|(object, resolution)| self.of(object, resolution)).collect();
        let mut told: BTreeSet<&str> =
            self.repair.resolutions.iter().map(|(object, _)| object.address.as_str()).collect();
        for (address, id, deletion) in evidence.deletions() {
            if !told.contains(address)
                && let Some(resource) = self.of_deletion(address, id, deletion)
            {
                told.insert(address);
                resources.push(resource);
            }
        }
        resources.sort_by(|a, b| a.address.cmp(&b.address));
        resources
    }

    fn of(&self, object: &Object, resolution: &Resolution) -> Resource {
        let address = &object.address;
        let is_to_be_found = matches!(resolution, Resolution::Leaked | Resolution::Missing(_))
            || (*resolution == Resolution::NotPlanned && !self.is_targeted);
        let id = object.id().filter(|_| is_to_be_found && Nature::of(address) == Nature::Real);
        let created = if object.was_created() { "was created" } else { "may have been created" };
        let created = id.map_or(created.to_owned(), |id| format!("{created} (ID {id})"));
        let current = self.repair.edited.state.current(address);
        let said = |verdict, what: &str| Resource::new(address, verdict, what.to_owned(), None);
        let left = |verdict, what: &str, advice| Resource::new(address, verdict, what.to_owned(), Some(advice));
        let resource = match resolution {
            Resolution::InState(other) if other != address => said(Verdict::InState, &format!("in state, at {other}")),
            Resolution::InState(_) if current.is_some_and(Entry::is_tainted) => {
                said(Verdict::Tainted, "in state, and tainted: the next apply replaces it")
            }
            Resolution::InState(_) => said(Verdict::InState, "in state"),
            Resolution::Restored if self.is_written => {
                said(Verdict::Imported, &format!("imported{}", self.remarks(object)))
            }
            Resolution::Restored => {
                said(Verdict::WillImport, &format!("missing from state, and can be imported{}", self.remarks(object)))
            }
            Resolution::MadeAnew => said(Verdict::Gone, "lived only in the state, so an apply makes it anew"),
            Resolution::Gone => said(Verdict::Gone, "the provider finds no such object"),
            Resolution::Leaked => {
                let what = format!("leaked: it {created}, but another object has its address");
                left(Verdict::Leaked, &what, Advice::DeleteIfUnused)
            }
            Resolution::Missing(reason) => {
                left(Verdict::Missing, &format!("{created}, and was not imported ({reason})"), Advice::FindByHand)
            }
            Resolution::NotPlanned if self.is_targeted => {
                left(Verdict::Unknown, "outside this targeted plan, so it was not looked for", Advice::WidenTargets)
            }
            Resolution::NotPlanned => {
                left(Verdict::Missing, &format!("{created}, and is not in this configuration"), Advice::FindByHand)
            }
            Resolution::LostSecret(users) => {
                let users = if users.is_empty() { "whatever uses it".to_owned() } else { list(users) };
                let what = format!(
                    "was replaced, and state may have the old value while {users} may have the new; `{}` makes another",
                    self.replacing(address)
                );
                left(Verdict::Unknown, &what, Advice::ReplaceSecret)
            }
            Resolution::InDoubt => {
                let (verdict, doubt) = match object.seen {
                    Seen::Begun => (Verdict::InFlight, "was being created, so it may exist"),
                    _ => (Verdict::Unknown, "the record does not show whether it was created"),
                };
                let other = if current.is_some() { ", and the object in state may be another" } else { "" };
                left(verdict, &format!("{doubt}{other}"), Advice::LookByName)
            }
        };
        Resource { id: id.map(str::to_owned), ..resource }
    }

    fn replacing(&self, address: &str) -> String {
        command([self.engine, "apply", &format!("-replace={address}")])
    }

    /// On an object that is restored.
    fn remarks(&self, object: &Object) -> String {
        let mut remarks = String::new();
        if self.repair.edited.deposed.contains(&object.address) {
            remarks += "; the next apply deletes the object that it replaces";
        } else if self.repair.edited.removed.contains(&object.address) {
            remarks += ", in place of the object that was destroyed";
        }
        if !object.was_created() {
            let create = if object.seen == Seen::Begun { "did not finish" } else { "may not have finished" };
            remarks += &format!(
                "; it was found by name, and its create {create}, so it may not be healthy: `{}` makes it again",
                self.replacing(&object.address)
            );
        }
        remarks
    }

    /// `None` where the state agrees with the record.
    fn of_deletion(&self, address: &str, id: &Option<String>, deletion: Deletion) -> Option<Resource> {
        let is_it = |entry: &Entry| match (id, &entry.id) {
            (Some(logged), Some(stored)) => may_be(logged, stored),
            (logged, stored) => logged == stored,
        };
        let is_kept = self.repair.edited.state.at(address).iter().any(is_it);
        let (verdict, detail) = match deletion {
            Deletion::Begun if is_kept => (Verdict::NotDeleted, "its delete was cut short, and state still has it"),
            Deletion::Finished if is_kept => {
                (Verdict::NotDeleted, "was deleted, but is not shown to be gone now, so it stays in state")
            }
            _ if self.repair.edited.removed.contains(address) && self.is_written => {
                (Verdict::Deleted, "was deleted; removed from state")
            }
            _ if self.repair.edited.removed.contains(address) => {
                (Verdict::Deleted, "was deleted, and can be removed from state")
            }
            Deletion::Begun => (Verdict::Deleted, "its delete was cut short, and state no longer has it"),
            Deletion::Finished => return None,
        };
        Some(Resource::new(address, verdict, detail.to_owned(), None))
    }
}
