//! A CI host masks its secrets wherever they appear in a log, also in an ID: an account's number, a namespace, a name.

use super::LoggedRun;
use crate::message::list;
use crate::recover::engine::plan::Plan;
use crate::recover::evidence::history::{Create, History, Intent};
use crate::recover::restore::forms::Known;
use crate::recover::state::snapshot::Snapshot;

/// Stands for whatever a host writes in place of a secret. It is a character for private use, which the parser takes
/// for a letter, so a masked address is still read as an address.
pub const MASK: char = '\u{e000}';

/// Besides three stars or more.
const SPELLINGS: [&str; 3] = ["[MASKED]", "[REDACTED]", "[secure]"];

/// Puts [`MASK`] in place of each mask.
pub fn unify(mut text: String) -> String {
    for spelling in SPELLINGS {
        if text.contains(spelling) {
            text = text.replace(spelling, "***");
        }
    }
    let mut parts = text.split("***");
    let mut unified = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        unified.push(MASK);
        unified.push_str(part.trim_start_matches('*'));
    }
    unified
}

pub fn is_masked(text: &str) -> bool {
    text.contains(MASK)
}

/// Whether `id` is `logged`, as far as that is not masked.
pub fn may_be(logged: &str, id: &str) -> bool {
    let Some((start, rest)) = logged.split_once(MASK) else { return logged == id };
    let (middle, end) = rest.rsplit_once(MASK).unwrap_or(("", rest));
    let between = id.strip_prefix(start).and_then(|id| id.strip_suffix(end));
    between.is_some_and(|between| {
        middle.split(MASK).try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}

/// A run's history with no mask left in it.
pub struct Unmasked {
    pub history: History,
    /// What the masks have cost.
    pub problems: Vec<String>,
}

pub fn unmask(run: LoggedRun, state: &Snapshot, plan: &Plan) -> Unmasked {
    let mut history = run.history;
    history.found.retain(|_, id| !is_masked(id));
    for (address, deletes) in &mut history.deletes {
        for id in &mut deletes.ids {
            let Some(masked) = id.take_if(|id| is_masked(id)) else { continue };
            let stored = state.at(address).iter().filter_map(|entry| entry.id.as_ref());
            if let [only] = stored.filter(|stored| may_be(&masked, stored)).collect::<Vec<_>>()[..] {
                *id = Some(only.clone());
            }
        }
    }
    let mut sought_by_name = Vec::new();
    let mut in_doubt = Vec::new();
    for (address, creates) in &mut history.creates {
        for create in creates {
            let Create::Finished(Some(id)) = create else { continue };
            if is_masked(id) {
                *create = unmask_create(address, id, history.planned.get(address).copied(), state, plan);
                match create {
                    Create::Finished(Some(_)) => {}
                    Create::Finished(None) => sought_by_name.push(address.clone()),
                    Create::Begun => in_doubt.push(address.clone()),
                }
            }
        }
    }

    let mut problems = Vec::new();
    if !sought_by_name.is_empty() {
        problems.push(format!(
            "the log masks the ID of {}, so only a name could be tried; what that has not found may still exist",
            list(&sought_by_name)
        ));
    }
    if !in_doubt.is_empty() {
        problems.push(format!(
            "the log masks the ID of {}, and what is left of it is not shown to be that of the object in state, or \
             of the planned name; look for what the run created by hand",
            list(&in_doubt)
        ));
    }
    problems.extend(run.first_masked_change.map(|line| {
        format!(
            "the log masks the address of what its run changed, first on line {line}; put the address back in a \
             copy of the log, or look by name with --in-flight"
        )
    }));
    Unmasked { history, problems }
}

/// What can be said of a finished create whose ID is `masked`: that it is the object in state, that it is to be looked
/// for by name as one with no ID is, or only that it may exist.
fn unmask_create(address: &str, masked: &str, intent: Option<Intent>, state: &Snapshot, plan: &Plan) -> Create {
    let by_name = ids_by_name(address, plan);
    let stays = state.current(address).filter(|entry| {
        let is_what_the_run_replaced = match intent {
            Some(intent) => intent == Intent::Replace && plan.discards(address, entry),
            // A tainted object may be the run's own, whose provisioner failed.
            None => plan.discards(address, entry) && !entry.is_tainted(),
        };
        !is_what_the_run_replaced && !plan.has_lost(address, entry)
    });
    match stays {
        Some(entry) => {
            // The generated part of an ID comes last. With that masked, a retry's duplicate would fit as well.
            let is_the_same = |id: &&String| may_be(masked, id) && (!masked.ends_with(MASK) || by_name.contains(id));
            entry.id.as_ref().filter(is_the_same).map_or(Create::Begun, |id| Create::Finished(Some(id.clone())))
        }
        None if by_name.is_empty() || by_name.iter().any(|id| may_be(masked, id)) => Create::Finished(None),
        // The name leads to another object than the run made.
        None => Create::Begun,
    }
}

/// The IDs that the engine would log for the planned name, if they follow from it.
fn ids_by_name(address: &str, plan: &Plan) -> Vec<String> {
    let Some(planned) = plan.get(address) else { return Vec::new() };
    let known = Known { kind: &planned.kind, logged: None, values: &planned.change.after, account: None };
    if known.has_form() { Vec::new() } else { known.exact_ids() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::recover::engine::plan::Shown;
    use crate::recover::log;

    #[test]
    fn what_is_not_masked_has_to_fit() {
        for mask in ["***", "****", "[MASKED]", "[REDACTED]"] {
            let logged = unify(format!("arn:{mask}:role/{mask}-a"));
            assert!(may_be(&logged, "arn:1:role/prod-a"));
            assert!(!may_be(&logged, "arn:1:user/prod-a") && !may_be(&logged, "arn:1:role/prod-b"));
        }
        assert!(may_be("a*", "a*") && !may_be("a*", "ab"));
    }

    /// `name` is the planned one, and `stored` the ID that the state has at the address.
    fn unmasked(masked: &str, name: Option<&str>, stored: Option<&str>) -> Create {
        let address = "kubernetes_secret.a";
        let instances: Vec<_> = stored.iter().map(|id| json!({"attributes": {"id": id}})).collect();
        let resource = json!({"mode": "managed", "type": "kubernetes_secret", "name": "a", "instances": instances});
        let state = json!({"version": 4, "serial": 1, "lineage": "l", "resources": [resource]});
        let change = json!({
            "actions": [if stored.is_some() { "no-op" } else { "create" }],
            "after": {"metadata": [{"namespace": "ns", "name": name}]},
        });
        let shown = json!({
            "resource_changes": [{"address": address, "type": "kubernetes_secret", "change": change}],
            "prior_state": {"values": {"root_module": {"resources": [{"address": address}]}}},
        });
        let plan = serde_json::from_value::<Shown>(shown).unwrap().into();
        let log = format!("{address}: Creation complete after 1s [id={masked}]");
        let run = log::read(log.as_bytes()).unwrap().remove(0);
        let Unmasked { history, problems } =
            unmask(run, &Snapshot::parse(state.to_string().as_bytes()).unwrap(), &plan);
        assert_eq!(problems.is_empty(), history.created_ids().count() == 1);
        history.creates[address][0].clone()
    }

    #[test]
    fn a_masked_create_is_in_state_only_if_no_duplicate_could_fit() {
        let in_state = |id: &str| Create::Finished(Some(id.to_owned()));
        for (masked, name, stored, expected) in [
            ("ns/***", Some("app"), None, Create::Finished(None)),
            ("ns/***-x7k", None, None, Create::Finished(None)),
            ("other/***", Some("app"), None, Create::Begun),
            ("ns/***", Some("app"), Some("ns/app"), in_state("ns/app")),
            ("ns/***-x7k", None, Some("ns/app-x7k"), in_state("ns/app-x7k")),
            ("ns/***-x7k", None, Some("ns/app-b2c"), Create::Begun),
            ("ns/app-***", None, Some("ns/app-b2c"), Create::Begun),
        ] {
            assert_eq!(unmasked(masked, name, stored), expected, "{masked} {stored:?}");
        }
    }
}
