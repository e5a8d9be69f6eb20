//! All that the dead runs on a state did, taken together, and what to do about each object. Nothing here does I/O.

pub mod dead_run;
pub mod gaps;
pub mod history;
pub mod inputs;
pub mod sources;

use std::collections::{BTreeMap, BTreeSet};

use super::address::{Nature, resource_type};
use super::engine::plan::{Plan, Planned};
use super::state::snapshot::{Entry, Snapshot};
use dead_run::DeadRun;
use history::{Create, Intent, Invocations};

/// An object that a dead run created, or may have.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub address: String,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    /// With its ID, if its type has one.
    Created(Option<String>),
    /// Its create has no end.
    Begun,
    /// The record is incomplete, and does not cover it.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Deletion {
    Begun,
    Finished,
}

#[derive(Default)]
pub struct Evidence {
    /// By address. The one with the best claim to the address comes first: finished, and by the latest run.
    objects: BTreeMap<String, Vec<Seen>>,
    /// By address and ID.
    deletions: BTreeMap<(String, Option<String>), Deletion>,
    /// The address and ID of each object that a run began with.
    found: BTreeSet<(String, String)>,
    /// The addresses at which a run's plan replaces an object.
    replaced: BTreeSet<String>,
    pub actions: BTreeMap<String, Invocations>,
}

/// What comes next for an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Treatment {
    Restore,
    /// Another object has its address. All that can be done is to see whether its name leads to that, or to anything.
    Probe,
    Done(Resolution),
}

/// What has become of an object, once the repaired state is written.
#[derive(Clone, Debug, PartialEq)]
pub enum Resolution {
    /// At this address.
    InState(String),
    Restored,
    /// It lived only in the state, and the next apply makes it again.
    MadeAnew,
    /// It was not finished, and nothing has its name.
    Gone,
    /// It was finished, and another object has its address.
    Leaked,
    /// It is not in state, for this reason, and may exist.
    Missing(String),
    /// Its ID is not known, and nobody has asked for it to be looked for by name.
    InDoubt,
    /// The plan does not have its address.
    NotPlanned,
    /// It is a secret, and the state may have the one that it replaced. These objects use that.
    LostSecret(Vec<String>),
}

impl Resolution {
    /// Whether it needs no more thought.
    pub fn closes_the_case(&self) -> bool {
        matches!(self, Self::InState(_) | Self::Restored | Self::MadeAnew | Self::Gone)
    }
}

impl Object {
    pub fn id(&self) -> Option<&str> {
        match &self.seen {
            Seen::Created(id) => id.as_deref(),
            Seen::Begun | Seen::Nothing => None,
        }
    }

    pub fn was_created(&self) -> bool {
        matches!(self.seen, Seen::Created(_))
    }
}

impl Evidence {
    /// `runs` are in the order in which they ran.
    pub fn of(runs: &[DeadRun], plan: &Plan) -> Self {
        let mut evidence = Self::default();
        for run in runs {
            for (address, deletes) in run.history.deletes.iter().filter(|(_, deletes)| deletes.are_finished()) {
                let is_deleted = |seen: &Seen| matches!(seen, Seen::Created(id) if deletes.ids.contains(id));
                evidence.objects.entry(address.clone()).and_modify(|earlier| earlier.retain(|seen| !is_deleted(seen)));
            }
            for (address, create) in run.open_creates() {
                match create {
                    Create::Finished(id) => evidence.add(address, Seen::Created(id.clone())),
                    Create::Begun => evidence.add(address, Seen::Begun),
                }
            }
            for address in uncovered(run, plan) {
                evidence.add(address, Seen::Nothing);
            }
            for (address, deletes) in &run.history.deletes {
                let deletion = if deletes.are_finished() { Deletion::Finished } else { Deletion::Begun };
                evidence.deletions.extend(deletes.ids.iter().map(|id| ((address.clone(), id.clone()), deletion)));
            }
            evidence.found.extend(run.history.found.clone());
            let replaced = run.history.planned.iter().filter(|(_, intent)| **intent == Intent::Replace);
            let is_open = |address: &&String| !run.history.accounted.contains(*address);
            evidence.replaced.extend(replaced.map(|(address, _)| address).filter(is_open).cloned());
            evidence.actions.extend(run.history.actions.clone());
        }
        evidence
    }

    /// For `--existing`: whatever the plan creates may be there already.
    pub fn doubt_every_create(&mut self, plan: &Plan) {
        for planned in plan.changes().filter(|planned| planned.does("create")) {
            self.objects.entry(planned.address.clone()).or_insert_with(|| vec![Seen::Nothing]);
        }
    }

    /// Those with no ID would all be looked for by the same name, so an address has one of them at most.
    fn add(&mut self, address: &str, seen: Seen) {
        let known = self.objects.entry(address.to_owned()).or_default();
        match seen {
            Seen::Created(_) => {
                known.retain(|other| *other != seen);
                known.insert(0, seen);
            }
            Seen::Nothing if known.contains(&Seen::Begun) => {}
            Seen::Begun | Seen::Nothing => {
                known.retain(|other| matches!(other, Seen::Created(_)));
                known.push(seen);
            }
        }
    }

    /// Every address at which a run did something, or may have.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.objects.keys().chain(self.deletions.keys().map(|(address, _)| address)).map(String::as_str)
    }

    /// Those at which a run finished a create.
    pub fn finished(&self) -> impl Iterator<Item = &str> {
        let is_finished = |seen: &Seen| matches!(seen, Seen::Created(_));
        self.objects.iter().filter(move |(_, all)| all.iter().any(is_finished)).map(|(address, _)| address.as_str())
    }

    /// The address, ID and progress of each delete.
    pub fn deletions(&self) -> impl Iterator<Item = (&str, &Option<String>, Deletion)> {
        self.deletions.iter().map(|((address, id), deletion)| (address.as_str(), id, *deletion))
    }

    pub fn deletion_of(&self, address: &str, entry: &Entry) -> Option<Deletion> {
        self.deletions.get(&(address.to_owned(), entry.id.clone())).copied()
    }

    /// Whether a run created an object with this entry's ID at its address.
    pub fn has_created(&self, address: &str, entry: &Entry) -> bool {
        self.objects.get(address).is_some_and(|all| all.contains(&Seen::Created(entry.id.clone())))
    }

    /// Whether this entry is what a `create_before_destroy` was replacing, and so is to be deleted once its
    /// successor is in state. The plan shows that, unless the run was given `-replace`.
    pub fn is_superseded(&self, address: &str, entry: &Entry, plan: &Plan) -> bool {
        let is_old = self.began_with(address, entry.id.as_deref()) || self.deletion_of(address, entry).is_some();
        match plan.get(address) {
            Some(planned) if planned.discards() => planned.creates_before_destroying(),
            _ => is_old && entry.is_created_before_destroy(),
        }
    }

    fn began_with(&self, address: &str, id: Option<&str>) -> bool {
        id.is_some_and(|id| self.found.contains(&(address.to_owned(), id.to_owned())))
    }

    /// Whether a run was to replace the object with this ID, and had not begun to.
    pub fn was_to_replace(&self, address: &str, id: Option<&str>) -> bool {
        let is_begun = self.objects.get(address).is_some_and(|all| all.iter().any(|seen| *seen != Seen::Nothing));
        self.replaced.contains(address) && self.began_with(address, id) && !is_begun
    }

    /// The real objects that the runs began with and left alone, and that `plan` would make again.
    pub fn lost_from(&self, plan: &Plan) -> Vec<String> {
        let touched: BTreeSet<&str> = self.addresses().collect();
        let is_lost = |address: &&String| {
            let is_created = plan.get(address).is_some_and(|planned| planned.does("create") && !planned.discards());
            is_created && !touched.contains(address.as_str()) && Nature::of(address) == Nature::Real
        };
        self.found.iter().map(|(address, _)| address).filter(is_lost).cloned().collect()
    }

    /// `looks_by_name` is for objects whose ID is not known. Under `is_targeted`, a plan says nothing of the rest.
    pub fn triage(
        &self,
        state: &Snapshot,
        plan: &Plan,
        looks_by_name: bool,
        is_targeted: bool,
    ) -> Vec<(Object, Treatment)> {
        let mut steps = Vec::new();
        for (address, all) in &self.objects {
            let is_real = Nature::of(address) == Nature::Real;
            let mut is_taken = false;
            for seen in all {
                let object = Object { address: address.clone(), seen: seen.clone() };
                let step = match self.step(&object, state, plan, looks_by_name) {
                    Treatment::Restore if is_taken => Treatment::Probe,
                    step => step,
                };
                is_taken |= matches!(step, Treatment::Restore | Treatment::Done(Resolution::InState(_)));
                let has_no_place = matches!(step, Treatment::Probe | Treatment::Done(Resolution::NotPlanned));
                let step = match has_no_place.then(|| self.moved_to(&object, state, plan)) {
                    Some(Some(other)) => Treatment::Done(Resolution::InState(other.to_owned())),
                    Some(None) if !is_real && (step == Treatment::Probe || !is_targeted) => {
                        Treatment::Done(Resolution::MadeAnew)
                    }
                    Some(None) if step == Treatment::Probe && object.id().is_some() => {
                        Treatment::Done(Resolution::Leaked)
                    }
                    _ => step,
                };
                steps.push((object, step));
            }
        }
        steps
    }

    fn step(&self, object: &Object, state: &Snapshot, plan: &Plan, looks_by_name: bool) -> Treatment {
        let address = &object.address;
        let nature = Nature::of(address);
        let is_stored =
            |entry: &Entry| object.seen == Seen::Created(entry.id.clone()) && !self.is_outdated(address, entry, plan);
        let gives_way = |entry: &Entry| {
            self.deletion_of(address, entry).is_some()
                || plan.has_lost(address, entry)
                || self.is_superseded(address, entry, plan)
        };
        Treatment::Done(match nature {
            Nature::Secret if object.was_created() && self.may_keep_old_secret(address, state, plan) => {
                Resolution::LostSecret(state.users_of(address))
            }
            _ if state.at(address).iter().any(is_stored) => Resolution::InState(address.clone()),
            Nature::Secret | Nature::Step => Resolution::MadeAnew,
            Nature::Value if !object.was_created() => Resolution::MadeAnew,
            _ if !object.was_created() && !looks_by_name => Resolution::InDoubt,
            _ if !plan.get(address).is_some_and(Planned::is_configured) => Resolution::NotPlanned,
            _ if state.current(address).is_none_or(gives_way) => return Treatment::Restore,
            _ => return Treatment::Probe,
        })
    }

    /// Every password has the same ID, so its entry cannot be told from the one that it replaced. It is never removed,
    /// since it may be the only copy of the new one.
    fn may_keep_old_secret(&self, address: &str, state: &Snapshot, plan: &Plan) -> bool {
        state.current(address).is_some_and(|entry| {
            let may_be_old = self.began_with(address, entry.id.as_deref())
                || self.deletion_of(address, entry).is_some()
                || entry.is_created_before_destroy();
            may_be_old && !plan.discards(address, entry)
        })
    }

    /// Where someone has put `object` since. An ID can be unique only within a parent or a cluster, so an entry that the
    /// runs knew at that address is another object.
    fn moved_to<'a>(&self, object: &Object, state: &'a Snapshot, plan: &Plan) -> Option<&'a str> {
        let mut alike = state.with_id(&resource_type(&object.address), object.id()?);
        let is_new_there = |(address, entry): &(&str, &Entry)| {
            !self.began_with(address, object.id())
                && !self.has_created(address, entry)
                && self.deletion_of(address, entry).is_none()
                && !plan.has_lost(address, entry)
        };
        alike.find(is_new_there).map(|(address, _)| address)
    }

    /// A replacement can have the ID of what it replaced, as a name is. The entry then looks like the new object, but
    /// if it describes the old one, the next apply would replace the new one too.
    fn is_outdated(&self, address: &str, entry: &Entry, plan: &Plan) -> bool {
        let may_be_old = self.deletion_of(address, entry).is_some() || entry.id.is_none();
        may_be_old && entry.deposed.is_none() && (plan.discards(address, entry) || plan.has_lost(address, entry))
    }
}

/// The addresses at which a run with an incomplete record may have created a real object that the record does not show.
pub fn uncovered<'a>(run: &'a DeadRun, plan: &'a Plan) -> BTreeSet<&'a String> {
    if run.is_complete {
        return BTreeSet::new();
    }
    let history = &run.history;
    let planned_now = plan.changes().filter(|planned| planned.does("create")).map(|planned| &planned.address);
    let is_open = |address: &&String| {
        !history.creates.contains_key(*address)
            && !history.accounted.contains(*address)
            && Nature::of(address) == Nature::Real
    };
    history.planned.keys().chain(planned_now).filter(is_open).collect()
}
