//! `recover` takes nothing that is another's: not an object, and not a lock.

use super::stack::*;
use crate::recover::dead_run::kill_at;
use crate::support::*;

cases! {
    Modern, Slow: a_repair_in_one_workspace_does_not_reach_another;
    Modern: the_log_of_another_stacks_finished_apply_imports_nothing,
        a_live_lock_stays_though_its_holder_is_in_another_pid_namespace;
}

fn a_repair_in_one_workspace_does_not_reach_another(lab: &Lab) {
    let moto = Moto::start();
    let stack = Stack::on_s3(lab, &moto);
    stack.bare("workspace new staging").ok();
    stack.bare("workspace new prod").ok();
    let made_in_prod = stack.kill(APPLY);

    let staging = stack.with_env("TF_WORKSPACE=staging");
    let in_the_wrong_workspace = staging.recover("--unlock").run();
    assert_has(&in_the_wrong_workspace.json()["notes"].to_string(), "prod");
    assert_eq!(staging.in_state(), Uids::new());

    assert_eq!(stack.recover("--unlock").ok().json()["lock"]["state"], "released");
    staging.wrapped(APPLY).ok();
    let in_staging = staging.in_state();
    assert!(in_staging.is_disjoint(&made_in_prod));

    stack.wrapped(APPLY).ok();
    assert_eq!(stack.in_state(), made_in_prod);
    assert_eq!(stack.in_cluster(), &made_in_prod | &in_staging);
}

/// Both stacks have the same configuration, so staging's objects would fit prod's addresses.
fn the_log_of_another_stacks_finished_apply_imports_nothing(lab: &Lab) {
    let prod_backend = Backend::start();
    let staging_backend = Backend::start();
    let prod = Stack::on_http(lab, &prod_backend);
    let staging = prod.checkout("staging", &staging_backend);
    staging.bare("plan -out=saved.plan").ok();
    let log = staging.bare("apply saved.plan").ok().out();
    assert_has(&log, "Apply complete!");
    lab.write("job.log", log);

    let recovered = prod.recover("--log ../job.log").run();
    assert_eq!(recovered.json()["resources"], json!([]), "{recovered:?}");
    assert_eq!(prod.in_state(), Uids::new());
    assert_has(&prod.wrapped("plan -no-color").ok().out(), "Plan: 4 to add");
}

/// A run makes its lock's record as it begins to wait, so the second job's is just like the dead run's.
fn a_live_lock_stays_though_its_holder_is_in_another_pid_namespace(lab: &Lab) {
    let backend = lab.prepare("killed");
    let second_lab = Lab::new(lab.engine.clone());
    second_lab.module("killed", "work");
    second_lab.write("work/backend.tf", backend.config());
    second_lab.bare("init").ok();

    backend.set_lock(&json!({"ID": "first"}));
    let apply = "apply -auto-approve -lock-timeout=5m";
    let doomed = lab.wrapped(apply).spawn().wait_until("its wait", |_| backend.runs_refused() == 1);
    let second_job = second_lab.wrapped(apply).env("TFLEASH_JOURNAL", lab.path(JOURNALS)).spawn();
    let second_job = second_job.wait_until("its wait", |_| backend.runs_refused() == 2);
    // tfleash would resume its engine, so they are all held, parents first.
    let held = [second_job.top.clone(), second_job.keeper(), second_job.engine()];
    for process in &held {
        process.signal(SIGSTOP);
        eventually("the second job to be held", || process.is_stopped());
    }
    backend.set_lock(&Value::Null);
    kill_at(lab, doomed, "data.external.gate");
    lab.write("work/go", "");
    backend.set_lock(&Value::Null);
    held.iter().rev().for_each(|process| process.signal(SIGCONT));
    second_lab.wait_for_file("work/waiting");

    let live_lock = backend.lock();
    let state = backend.state();
    let recovered = lab.wrapped("self recover --unlock --json").in_namespace().run().expect(1);
    assert_eq!(recovered.json()["lock"]["state"], "held");
    assert_eq!(recovered.json()["lock"]["id"], live_lock["ID"]);
    assert_eq!(backend.lock(), live_lock);
    assert!(backend.state() == state, "the state was written under another run's lock");
}
