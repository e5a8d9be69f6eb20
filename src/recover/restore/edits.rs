//! Editing a state. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::Basis;
use super::forms::Known;
use crate::recover::address::{Nature, root};
use crate::recover::engine::plan::Plan;
use crate::recover::evidence::inputs::Likeness;
use crate::recover::evidence::{Deletion, Evidence, Object, Resolution};
use crate::recover::state::snapshot::{Entry, Snapshot};

/// The edits that are still to be made.
pub struct Edits<'a> {
    basis: &'a Basis<'a>,
    refreshed: &'a Snapshot,
    /// By address, each with its entry in `refreshed`.
    incoming: BTreeMap<&'a str, (&'a Object, &'a Entry)>,
    /// What becomes of the others, by address.
    pub left_out: BTreeMap<String, Resolution>,
    /// The addresses at which nothing is removed.
    spared: BTreeSet<String>,
}

#[derive(Default)]
pub struct Edited {
    pub state: Snapshot,
    pub restored: BTreeSet<String>,
    /// The addresses that have lost an entry.
    pub removed: BTreeSet<String>,
    /// Those whose object has made way for a restored one, and is left for the next apply to delete.
    pub deposed: BTreeSet<String>,
}

/// Carries out the plan's `moved` blocks, if the dead runs worked on what they lead to. Returns how many objects moved.
///
/// The dead run had done so too. Without it, a restored object could take a move's destination. The engine would then skip
/// the move, and destroy the object at the old address.
pub fn carry_out_moves(state: &mut Snapshot, plan: &Plan, evidence: &Evidence) -> usize {
    let touched: BTreeSet<Vec<String>> = evidence.addresses().map(root).collect();
    let moves: BTreeMap<&String, _> =
        plan.changes().filter_map(|to| Some((to.previous_address.as_ref()?, to))).collect();
    if !moves.values().any(|to| touched.contains(&root(&to.address))) {
        return 0;
    }
    let mut moved = Vec::new();
    for (from, to) in moves {
        // Only the provider can turn one type into another.
        if state.at(from).iter().all(|entry| entry.kind == to.kind) {
            moved.extend(state.take(from).into_iter().map(|entry| entry.moved_to(&to.location())));
        }
    }
    let count = moved.len();
    moved.into_iter().for_each(|entry| state.insert(entry));
    count
}

impl<'a> Edits<'a> {
    pub fn new(
        basis: &'a Basis,
        refreshed: &'a Snapshot,
        objects: &[&'a Object],
        left_out: BTreeMap<String, Resolution>,
    ) -> Self {
        let incoming = (objects.iter().filter(|object| !left_out.contains_key(&object.address)))
            .filter_map(|object| Some((object.address.as_str(), (*object, refreshed.current(&object.address)?))))
            .collect();
        Self { basis, refreshed, incoming, left_out, spared: BTreeSet::new() }
    }

    /// Gives up the new entry at `address`, or else the removal there.
    pub fn leave_out(&mut self, address: &str, reason: String) {
        match self.incoming.remove(address) {
            Some(_) => _ = self.left_out.insert(address.to_owned(), Resolution::Missing(reason)),
            None => _ = self.spared.insert(address.to_owned()),
        }
    }

    /// Takes out what was destroyed, and puts in what is restored. An entry that has no place is left out, and one that
    /// had made way for it then stays.
    pub fn apply(&mut self) -> Edited {
        loop {
            let mut edited = self.without_the_obsolete();
            let refused = self.insert_into(&mut edited);
            if refused.is_empty() {
                return edited;
            }
            self.incoming.retain(|address, _| !refused.contains_key(*address));
            self.left_out.extend(refused);
        }
    }

    /// That a run destroyed an entry's object is not enough: a later run may have made it again under the same ID.
    fn without_the_obsolete(&self) -> Edited {
        let Basis { state, plan, evidence, likeness } = self.basis;
        let entries = || self.incoming.iter().map(|(address, (_, entry))| (*address, *entry));
        let ids: BTreeSet<&Option<String>> = entries().map(|(_, entry)| &entry.id).collect();
        let identities: BTreeSet<Identity> = entries().filter_map(|(address, it)| Identity::of(address, it)).collect();
        let is_obsolete = |address: &str, entry: &Entry| {
            let is_displaced = self.incoming.contains_key(address) && entry.deposed.is_none();
            let is_on_its_way_out = is_displaced || plan.discards(address, entry);
            match (evidence.deletion_of(address, entry), Nature::of(address)) {
                _ if is_displaced && plan.has_lost(address, entry) => true,
                // What the provider finds under its ID is the new object. That may have another type, as `_v1` is.
                (Some(Deletion::Finished), Nature::Real) => {
                    plan.has_lost(address, entry) || (is_on_its_way_out && ids.contains(&entry.id))
                }
                // Its provider finds whatever the state has, so only the ID shows that this is the destroyed one. A
                // short ID does not, since a random number can come up again.
                (Some(Deletion::Finished), Nature::Value | Nature::Step) => {
                    is_displaced
                        || (entry.id.as_ref().is_some_and(|id| id.len() >= 8) && !evidence.has_created(address, entry))
                }
                // The same object gets a new entry, so nothing is lost.
                (Some(Deletion::Begun), Nature::Real) => {
                    is_on_its_way_out && Identity::of(address, entry).is_some_and(|it| identities.contains(&it))
                }
                _ => false,
            }
        };
        let mut edited = Edited { state: (*state).clone(), ..Edited::default() };
        edited.state.retain(|address, entry| {
            let may_go = *likeness != Likeness::LacksVariables && !self.spared.contains(address);
            let goes = may_go && is_obsolete(address, entry);
            edited.removed.extend(goes.then(|| address.to_owned()));
            !goes
        });
        edited
    }

    /// Returns those that have no place.
    fn insert_into(&self, edited: &mut Edited) -> BTreeMap<String, Resolution> {
        let Basis { plan, evidence, .. } = self.basis;
        let mut owners: BTreeMap<Identity, (String, Entry)> = (edited.state.entries())
            .filter_map(|(address, entry)| Some((Identity::of(address, entry)?, (address.to_owned(), entry.clone()))))
            .collect();
        // Such an entry may be the same object under another type or provider, and the next apply deletes it.
        let half_deleted: BTreeMap<String, String> = (edited.state.entries())
            .filter(|(address, entry)| evidence.deletion_of(address, entry).is_some() && plan.discards(address, entry))
            .filter_map(|(address, entry)| Some((entry.id.clone()?, address.to_owned())))
            .collect();
        let mut refused = BTreeMap::new();
        for (&address, &(object, entry)) in &self.incoming {
            let identity = Identity::of(address, entry);
            // Two objects that were both made can share an ID within different parents, as two functions' permissions do.
            let owner = identity.as_ref().and_then(|identity| owners.get(identity)).filter(|(other, its)| {
                !object.was_created() || plan.discards(other, its) || its.attributes() == entry.attributes()
            });
            let owner = owner
                .map(|(other, _)| other)
                .or(identity.as_ref().and(entry.id.as_ref()).and_then(|id| half_deleted.get(id)));
            let resolution = match (owner, edited.state.current(address)) {
                (Some(other), _) if other != address => {
                    Resolution::Missing(format!("state has this object at {other}"))
                }
                (None, old) if old.is_none_or(|old| evidence.is_superseded(address, old, plan)) => {
                    edited.deposed.extend(old.map(|_| address.to_owned()));
                    edited.state.depose(address);
                    edited.state.insert_from(self.refreshed, address);
                    edited.restored.insert(address.to_owned());
                    owners.extend(identity.map(|identity| (identity, (address.to_owned(), entry.clone()))));
                    continue;
                }
                _ => resolution_beside(&edited.state, object, Some(entry)),
            };
            refused.insert(address.to_owned(), resolution);
        }
        refused
    }
}

/// For an object that has been `found`, at an address that is taken.
pub fn resolution_beside(state: &Snapshot, object: &Object, found: Option<&Entry>) -> Resolution {
    if state.at(&object.address).iter().any(|entry| found.is_some_and(|found| found.id == entry.id)) {
        Resolution::InState(object.address.clone())
    } else if object.was_created() {
        Resolution::Leaked
    } else {
        Resolution::Missing("an object of its name exists, but another has its address".to_owned())
    }
}

/// What two entries have in common if they stand for one object. An ID alone is not enough: two log streams in
/// different groups can share one, and so can a config map in two clusters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    /// Without an ending such as `_v1`.
    kind: String,
    provider: Option<String>,
    /// The ID by which it would be imported.
    import_id: String,
    region: String,
    arn: String,
}

impl Identity {
    fn of(address: &str, entry: &Entry) -> Option<Self> {
        if entry.is_data_source() || Nature::of(address) != Nature::Real {
            return None;
        }
        let values = entry.attributes();
        let known = Known { kind: &entry.kind, logged: entry.id.as_deref(), values: &values, account: None };
        let unversioned = entry.kind.rsplit_once("_v").filter(|(_, version)| version.parse::<u8>().is_ok());
        Some(Self {
            kind: unversioned.map_or(&*entry.kind, |(kind, _)| kind).to_owned(),
            provider: entry.provider(),
            import_id: known.exact_ids().into_iter().next().or(entry.id.clone())?,
            region: values["region"].to_string(),
            arn: values["arn"].to_string(),
        })
    }
}

#[cfg(test)]
mod tests;
