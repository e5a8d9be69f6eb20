use serde_json::json;

use super::*;
use crate::recover::engine::plan::Shown;
use crate::recover::log;

const PLAN: &str =
    "Terraform will perform the following actions:\n# a.new will be created\nPlan: 1 to add, 0 to change\n";
const FINISHED: &str = "Apply complete! Resources: 1 added\n";

fn planned(base: &str) -> String {
    format!("a.base: Refreshing state... [id={base}]\n{PLAN}")
}

fn applied(id: &str) -> String {
    format!("a.new: Creating...\na.new: Creation complete after 1s [id={id}]\n")
}

/// For a stack whose state has `a.base` with the ID `prod`, and whose configuration also has `a.new`.
fn chosen(log: &[&str], elsewhere: &[History]) -> String {
    let shown = json!({"resource_changes": [
        {"address": "a.base", "change": {"actions": ["no-op"], "before": {"id": "prod"}}},
        {"address": "a.new", "change": {"actions": ["create"]}},
    ]});
    let plan = serde_json::from_value::<Shown>(shown).unwrap().into();
    let stack = Stack { dir: "/".as_ref(), state: &Snapshot::default(), plan: &plan, is_targeted: false, elsewhere };
    match choose(log::read(log.concat().as_bytes()).unwrap(), &stack) {
        Choice::Run(run) => run.history.created_ids().next().map_or("a plan".to_owned(), |(_, id)| id.clone()),
        Choice::Nothing(_) => "nothing".to_owned(),
        Choice::Unclear(_) => "unclear".to_owned(),
    }
}

#[test]
fn only_a_run_that_can_be_no_other_stacks_is_taken() {
    let prod = &*planned("prod");
    let staging = &*planned("staging");
    let ours = &*applied("ours");
    let theirs = &*applied("theirs");
    let rows: [(&[&str], &str); 13] = [
        (&[prod, ours], "ours"),
        (&[staging, theirs, FINISHED, prod, prod, ours], "ours"),
        (&[prod, ours, staging, theirs], "ours"),
        (&[prod], "a plan"),
        (&[&planned("p***d"), ours], "ours"),
        (&[&planned("s***g"), theirs], "unclear"),
        (&["STDOUT [***/app] tofu: a.new: Creating...\n"], "unclear"),
        (&[staging, theirs], "unclear"),
        // Saved plans: the apply does not say whose it is.
        (&[staging, prod, theirs, FINISHED], "unclear"),
        (&[staging, prod, theirs], "unclear"),
        (&[theirs, ours], "unclear"),
        (&["b.other: Creating...\n"], "unclear"),
        (&["No changes. Your infrastructure matches\n", FINISHED], "nothing"),
    ];
    for (log, expected) in rows {
        assert_eq!(chosen(log, &[]), expected, "{log:#?}");
    }
}

#[test]
fn a_run_that_a_journal_ties_to_another_state_is_left_out() {
    let elsewhere = [log::read(applied("theirs").as_bytes()).unwrap().remove(0).history];
    assert_eq!(chosen(&[&applied("theirs"), &applied("ours")], &elsewhere), "ours");
}
