//! Whatever people and jobs do next, with or without `recover`, no object is lost or made twice in silence.

use super::stack::*;
use crate::support::*;

cases! {
    Modern, Slow: after_a_repair_a_saved_plan_makes_no_duplicate_and_a_fresh_checkout_is_whole,
        after_a_first_apply_is_repaired_its_plan_makes_no_duplicate_and_destroy_leaves_nothing,
        a_retry_is_refused_until_the_state_is_repaired_elsewhere, a_duplicate_is_reported_until_it_is_forgotten,
        the_record_outlives_saved_partial_plans, the_record_outlives_120_other_jobs;
}

#[track_caller]
fn assert_saved_plan_is_rejected(stack: &Stack) {
    let before = stack.in_cluster();
    let retried = stack.wrapped("apply -no-color saved.plan").run().expect(1);
    assert_has(&retried.err, "Saved plan");
    assert_eq!(stack.in_cluster(), before);
}

fn after_a_repair_a_saved_plan_makes_no_duplicate_and_a_fresh_checkout_is_whole(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    stack.bare("plan -out=saved.plan").ok();
    let made = stack.kill("apply saved.plan");

    stack.recover("--unlock").ok();
    assert_saved_plan_is_rejected(&stack);
    stack.checkout("fresh", &backend).with_env("TFLEASH_JOURNAL=../another-machine").assert_whole(&made);
}

fn after_a_first_apply_is_repaired_its_plan_makes_no_duplicate_and_destroy_leaves_nothing(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.bare("plan -out=saved.plan").ok();
    stack.kill("apply saved.plan");

    let recovered = stack.recover("--unlock").ok();
    assert_eq!(recovered.json()["backup"], Value::Null);
    assert_saved_plan_is_rejected(&stack);
    stack.wrapped("destroy -auto-approve").ok();
    assert_eq!(stack.in_cluster(), Uids::new());
}

fn a_retry_is_refused_until_the_state_is_repaired_elsewhere(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    stack.bare("plan -out=saved.plan").ok();
    let made = stack.kill("apply saved.plan");
    backend.set_lock(&Value::Null);

    let in_cluster = stack.in_cluster();
    let state = backend.state();
    for retry in [APPLY, "apply saved.plan", "destroy -auto-approve"] {
        let refused = stack.wrapped(retry).run().expect(125);
        assert_has(&refused.err, "tfleash self recover");
        assert_has(&refused.err, "--forget");
    }
    assert_has(&stack.wrapped("plan").ok().err, "tfleash self recover");
    assert_eq!(stack.in_cluster(), in_cluster);
    assert!(backend.state() == state, "a refused run wrote the state");

    stack.bare("import").args([NAMED, &stack.id_of("named")]).ok();
    stack.wrapped(APPLY).run().expect(125);
    stack.bare("import").args([GENERATED, &stack.id_of("generated")]).ok();
    stack.assert_whole(&made);
}

fn a_duplicate_is_reported_until_it_is_forgotten(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.kill(APPLY);
    let leaked_id = stack.id_of("generated");
    backend.set_lock(&Value::Null);
    stack.bare("import").args(["kubernetes_config_map.kept", &stack.id_of("kept")]).ok();
    stack.bare("import").args([NAMED, &stack.id_of("named")]).ok();
    stack.bare(APPLY).ok();
    let in_cluster = stack.in_cluster();
    let in_state = stack.in_state();
    assert_eq!((&in_cluster - &in_state).len(), 1, "the bare retry is to leave one object behind");

    assert_has(&stack.wrapped("self recover").run().expect(1).out(), &leaked_id);
    // Neither that, nor an apply that succeeds, deals with it.
    stack.wrapped(APPLY).ok();
    let recovered = stack.recover("").run().expect(1);
    assert_verdict(&recovered, GENERATED, "leaked");
    assert_has(&recovered.out(), &leaked_id);
    assert!(!verdicts(&recovered, "terraform_data.release").contains(&"leaked".to_owned()), "{recovered:?}");

    stack.wrapped("self recover --forget").ok();
    assert_lacks(&stack.recover("").ok().out(), &leaked_id);
    assert_eq!(stack.in_cluster(), in_cluster);
    assert_eq!(stack.in_state(), in_state);
}

/// A create in flight is no reason to refuse a run, so these applies succeed. Their command lines look like whole ones.
fn the_record_outlives_saved_partial_plans(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(
        r#"
        resource "kubernetes_config_map" "slow" {
          metadata {
            generate_name = "${local.prefix}-"
          }
          provisioner "local-exec" {
            command = "touch waiting; sleep 300"
          }
        }
        "#,
    );
    crate::recover::dead_run::kill_at(lab, stack.wrapped(APPLY).spawn_until("waiting"), "kubernetes_config_map.slow");
    backend.set_lock(&Value::Null);

    for narrowing in ["-target=terraform_data.release", "-refresh-only"] {
        stack.bare(&format!("plan -out=partial.plan {narrowing}")).ok();
        stack.wrapped("apply partial.plan").ok();
    }
    assert_eq!((&stack.in_cluster() - &stack.in_state()).len(), 1);
    assert_in_doubt(&stack.recover("").run().expect(1), "kubernetes_config_map.slow");
}

fn the_record_outlives_120_other_jobs(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = stack.kill(APPLY);

    let engine = lab.script("bin/other", "touch started; exec sleep 300");
    for job in 0..120 {
        let apply = lab.wrapped(APPLY).env("TFLEASH_BINARY", &engine);
        apply.dir(format!("jobs/{job}")).spawn_until("started");
    }
    lab.kill_everything();
    // This one finds a folder full of dead runs.
    lab.scripted("true", APPLY).dir("jobs/last").ok();

    stack.recover("--unlock").ok();
    // Those others are still there, and each run says so.
    stack.with_env("TFLEASH_LOG=quiet").assert_whole(&made);
}
