//! The one check of a repair: the next plan must be the first plan, less what the dead runs finished. Nothing here does
//! I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::message::{command, list};
use crate::recover::address::Nature;
use crate::recover::engine::plan::{Plan, Planned, has_mark, is_empty};
use crate::recover::evidence::Evidence;
use crate::recover::state::snapshot::Snapshot;

pub struct Comparison<'a> {
    /// Of the state as it was.
    pub first: &'a Plan,
    /// Of the repaired state.
    pub next: &'a Plan,
    pub restored: &'a BTreeSet<String>,
    pub evidence: &'a Evidence,
}

impl Comparison<'_> {
    /// The damage that the next apply would do because of the repair, by address. The edit behind it is left out.
    pub fn harms(&self) -> BTreeMap<&str, String> {
        let harm_to = |next: &Planned| {
            let first = self.first.get(&next.address);
            let was_doomed = first.is_none_or(Planned::discards) && !self.restored.contains(&next.address);
            if next.discards() && !was_doomed {
                let deed = if next.does("create") { "replace" } else { "delete" };
                return Some(format!("{deed} {}, for its {}", next.address, next.replacing_attributes()));
            }
            let is_blanked = |name: &&str| {
                let was_to_come = first.is_some_and(|first| has_mark(&first.change.after_unknown[name]));
                was_to_come && is_empty(&next.change.after[name]) && !has_mark(&next.change.after_unknown[name])
            };
            let blanked = next.updated_attributes().into_iter().find(is_blanked)?;
            Some(format!("overwrite the {blanked} of {} with an empty value", next.address))
        };
        self.next.current_changes().filter_map(|next| Some((next.address.as_str(), harm_to(next)?))).collect()
    }

    /// Every other difference, as a line for a person. `engine` is its name.
    pub fn differences(&self, engine: &str) -> Vec<String> {
        let updates = self.next.current_changes().filter_map(|next| self.new_update(next));
        let replacements = self.next.current_changes().filter(|next| self.lacks_its_replacement(next)).map(|next| {
            let command = command([engine, "apply", &format!("-replace={}", next.address)]);
            format!("{}: was to be replaced, and the next apply would not do that; `{command}` does", next.address)
        });
        let actions = self.actions_left_undone().into_iter().map(|address| {
            let command = command([engine, "apply", &format!("-invoke={address}")]);
            format!("{address}: is not seen to have finished, and the next apply would not run it; `{command}` does")
        });
        updates.chain(replacements).chain(actions).collect()
    }

    /// The objects in `state` that a secret was given to, and that would not get the one which is made in its place. A
    /// write-only attribute does that, and so does `ignore_changes`.
    pub fn users_of_lost_secrets(&self, state: &Snapshot) -> Vec<String> {
        let is_lost = |address: &&str| {
            Nature::of(address) == Nature::Secret && self.next.get(address).is_some_and(|it| it.does("create"))
        };
        let lines = self.evidence.finished().filter(is_lost).filter_map(|secret| {
            let mut users = state.users_of(secret);
            users.retain(|user| self.next.get(user).is_some_and(|planned| planned.does("no-op")));
            (!users.is_empty())
                .then(|| format!("{secret}: is made anew, and the next apply would not give that to {}", list(&users)))
        });
        lines.collect()
    }

    fn new_update(&self, next: &Planned) -> Option<String> {
        let mut attributes = next.updated_attributes();
        if let Some(first) = self.first.get(&next.address).filter(|_| !self.restored.contains(&next.address)) {
            let planned = first.updated_attributes();
            attributes.retain(|name| !planned.contains(name) && !first.discards());
        }
        (!attributes.is_empty())
            .then(|| format!("{}: the next apply would change its {}", next.address, attributes.join(", ")))
    }

    /// A trigger does its work once. If the run had replaced that and not yet its dependent, nothing now would.
    fn lacks_its_replacement(&self, next: &Planned) -> bool {
        let address = &next.address;
        let is_in_first_plan = self.first.get(address).is_some_and(|first| first.discards() && first.does("create"));
        let is_owed = is_in_first_plan || self.evidence.was_to_replace(address, next.id());
        is_owed && !next.does("create") && !next.discards() && !self.restored.contains(address)
    }

    fn actions_left_undone(&self) -> BTreeSet<&String> {
        let is_undone = |address: &&String| {
            let seen = self.evidence.actions.get(*address).copied().unwrap_or_default();
            seen.finished + self.next.invocations_of(address) < seen.begun.max(self.first.invocations_of(address))
        };
        self.first.actions().chain(self.evidence.actions.keys()).filter(is_undone).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::recover::engine::plan::Shown;

    /// `change` is the whole change of `a.b`.
    fn plan(change: &Value) -> Plan {
        serde_json::from_value::<Shown>(json!({"resource_changes": [{"address": "a.b", "change": change}]}))
            .unwrap()
            .into()
    }

    #[test]
    fn a_new_deletion_or_blank_is_a_harm_and_any_other_new_change_a_difference() {
        let update = |after: Value| json!({"actions": ["update"], "before": {"v": "old"}, "after": {"v": after}});
        let awaited = json!({"actions": ["update"], "before": {"v": "old"}, "after": {}, "after_unknown": {"v": true}});
        let [same, replaced, forgotten] =
            [json!(["no-op"]), json!(["delete", "create"]), json!(["forget"])].map(|it| json!({"actions": it}));
        for (first, next, harms, differences) in [
            (&same, &replaced, 1, 0),
            (&same, &forgotten, 1, 0),
            (&replaced, &replaced, 0, 0),
            (&replaced, &same, 0, 1),
            (&awaited, &update(json!(null)), 1, 0),
            (&awaited, &update(json!("new")), 0, 0),
            (&awaited, &same, 0, 0),
            (&same, &update(json!("new")), 0, 1),
            (&same, &update(json!("old")), 0, 0),
        ] {
            let (restored, evidence) = (&BTreeSet::new(), &Evidence::default());
            let comparison = Comparison { first: &plan(first), next: &plan(next), restored, evidence };
            assert_eq!(
                (comparison.harms().len(), comparison.differences("tofu").len()),
                (harms, differences),
                "{first} {next}"
            );
        }
    }
}
