use serde_json::{Value, json};

use super::*;
use crate::engine::output::{Observation, Operation, Progress, Verb};
use crate::journal::state::State;
use crate::recover::engine::plan::Shown;
use crate::recover::evidence::Seen;
use crate::recover::evidence::dead_run::DeadRun;
use crate::recover::evidence::history::History;

/// Each object is an address without a key, and its attributes.
fn state(objects: &[(&str, Value)]) -> Snapshot {
    let resource = |(address, attributes): &(&str, Value)| {
        let (kind, name) = address.split_once('.').unwrap();
        json!({"mode": "managed", "type": kind, "name": name, "instances": [{"attributes": attributes}]})
    };
    let resources: Vec<Value> = objects.iter().map(resource).collect();
    Snapshot::parse(json!({"version": 4, "resources": resources}).to_string().as_bytes()).unwrap()
}

/// The provider finds the object at each of these addresses, unless the plan only creates it.
fn plan(changes: &[(&str, &str)]) -> Plan {
    let change = |(address, actions): &(&str, &str)| {
        let after = if *actions == "delete" { Value::Null } else { json!({}) };
        json!({"address": address, "change": {"actions": actions.split(' ').collect::<Vec<_>>(), "after": after}})
    };
    let found =
        changes.iter().filter(|(_, actions)| *actions != "create").map(|(address, _)| json!({"address": address}));
    let shown = json!({
        "resource_changes": changes.iter().map(change).collect::<Vec<_>>(),
        "prior_state": {"values": {"root_module": {"resources": found.collect::<Vec<_>>()}}},
    });
    serde_json::from_value::<Shown>(shown).unwrap().into()
}

fn deleted(address: &str, id: &str, deletion: Deletion) -> Evidence {
    let mut history = History::default();
    let stages = [Some(Progress::Started), (deletion == Deletion::Finished).then_some(Progress::Completed)];
    for stage in stages.into_iter().flatten() {
        let address = address.to_owned();
        let id = Some(id.to_owned());
        history.note(Observation::Operation(Operation {
            address,
            action: Verb::Delete,
            stage,
            id,
            tells_of_failure: false,
        }));
    }
    let state = State::of("/".as_ref(), "default", None, &|_| None);
    Evidence::of(&[DeadRun::from_log(history, "tofu", &state, "default")], &Plan::default())
}

fn id(id: &str) -> Value {
    json!({"id": id})
}

/// What the state holds once `restored` are put into it, and what becomes of those that are left out.
fn edit(
    before: &[(&str, Value)],
    restored: &[(&str, Value)],
    evidence: &Evidence,
    plan: &Plan,
) -> (Vec<String>, Vec<Resolution>) {
    let (before, refreshed) = (state(before), state(restored));
    let object = |(address, entry): (&str, &Entry)| Object {
        address: address.to_owned(),
        seen: Seen::Created(entry.id.clone()),
    };
    let objects: Vec<Object> = refreshed.entries().map(object).collect();
    let basis = Basis { state: &before, plan, evidence, likeness: Likeness::Same };
    let mut edits = Edits::new(&basis, &refreshed, &objects.iter().collect::<Vec<_>>(), BTreeMap::new());
    let describe = |(address, entry): (&str, &Entry)| {
        format!("{address}={}{}", entry.id.as_ref().unwrap(), if entry.deposed.is_some() { " deposed" } else { "" })
    };
    (edits.apply().state.entries().map(describe).collect(), edits.left_out.into_values().collect())
}

#[test]
fn an_entry_goes_only_if_its_delete_has_finished_and_its_object_is_not_found() {
    let after = |deletion, action| {
        edit(&[("map.a", id("x"))], &[], &deleted("map.a", "x", deletion), &plan(&[("map.a", action)])).0
    };
    assert_eq!(after(Deletion::Finished, "no-op"), ["map.a=x"]);
    assert_eq!(after(Deletion::Finished, "delete"), ["map.a=x"]);
    assert_eq!(after(Deletion::Finished, "create"), [""; 0]);
    assert_eq!(after(Deletion::Begun, "create"), ["map.a=x"]);
}

#[test]
fn a_renamed_object_ends_up_at_one_address_whatever_its_new_type() {
    for new in ["map.b", "map_v1.b", "other.b"] {
        let plan = plan(&[("map.a", "delete"), (new, "create")]);
        let evidence = deleted("map.a", "x", Deletion::Finished);
        assert_eq!(edit(&[("map.a", id("x"))], &[(new, id("x"))], &evidence, &plan).0, [format!("{new}=x")]);
    }
}

#[test]
fn an_object_that_the_next_apply_could_delete_at_another_address_is_left_out() {
    for (new, evidence) in [("map_v1.b", Evidence::default()), ("other.b", deleted("map.a", "x", Deletion::Begun))] {
        let plan = plan(&[("map.a", "delete"), (new, "create")]);
        let (_, left_out) = edit(&[("map.a", id("x"))], &[(new, id("x"))], &evidence, &plan);
        assert_eq!(left_out, [Resolution::Missing("state has this object at map.a".to_owned())]);
    }
}

#[test]
fn objects_that_only_share_an_id_are_two() {
    let child = |parent| json!({"id": "s", "name": "s", "log_group_name": parent});
    for (a, b, action) in
        [("aws_cloudwatch_log_stream.a", "aws_cloudwatch_log_stream.b", "delete"), ("child.a", "child.b", "no-op")]
    {
        let plan = plan(&[(a, action), (b, "create")]);
        assert_eq!(edit(&[(a, child("one"))], &[(b, child("two"))], &Evidence::default(), &plan).0.len(), 2);
    }
}

#[test]
fn only_an_object_that_the_plan_would_delete_after_its_successor_is_deposed() {
    let after = |actions| {
        edit(&[("map.a", id("old"))], &[("map.a", id("new"))], &Evidence::default(), &plan(&[("map.a", actions)]))
    };
    assert_eq!(after("create delete").0, ["map.a=old deposed", "map.a=new"]);
    for actions in ["no-op", "delete create", "create forget", "forget create"] {
        assert_eq!(after(actions).1, [Resolution::Leaked], "{actions}");
    }
}

#[test]
fn a_password_that_a_later_run_made_is_not_taken_for_the_destroyed_one() {
    let address = "random_password.a";
    let evidence = deleted(address, "none", Deletion::Finished);
    assert_eq!(edit(&[(address, id("none"))], &[], &evidence, &plan(&[(address, "no-op")])).0.len(), 1);
}
