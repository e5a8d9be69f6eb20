//! An engine that does not stop is forced, by the gentlest step that works.

use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    StandIn, Waits: an_engine_that_is_deaf_to_everything_gets_its_minute_to_save;
    Every: a_stuck_plan_ends_after_the_grace, a_stuck_apply_ends_after_the_grace, a_slow_upload_is_not_cut_off;
    StandIn: a_deadline_is_a_cancel, a_deaf_command_is_killed_with_its_group,
        a_second_signal_means_that_time_is_nearly_up, a_provider_that_left_the_group_goes_and_other_sessions_stay;
}

/// The time of each step in the report.
pub fn step_times(lab: &Lab) -> Vec<u64> {
    lab.report()["steps"].as_array().unwrap().iter().map(|step| step["at_ms"].as_u64().unwrap()).collect()
}

fn a_stuck_plan_ends_after_the_grace(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let run = lab.wrapped("plan -var phase=plan").envs("TFLEASH_GRACE=2s TFLEASH_KILL_AFTER=1m").spawn_until("stuck");
    assert!(backend.is_locked());
    run.signal(SIGTERM);
    let done = run.wait().expect(124);
    assert!(!backend.is_locked());
    lab.assert_nothing_left();
    let needed = if lab.steps().len() == 2 { "a second interrupt" } else { "killing the providers" };
    assert_has(
        &done.err,
        &format!("tfleash: forced stop (exit 124): SIGTERM, and {} ended after {needed}", lab.engine.name()),
    );
    assert_eq!(lab.steps()[..2], ["interrupt", "second_interrupt"]);
    assert!(step_times(lab)[1] - step_times(lab)[0] >= 2000);
}

fn a_stuck_apply_ends_after_the_grace(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let run = lab.wrapped("apply -auto-approve").envs("TFLEASH_GRACE=1s").spawn_until("stuck");
    run.signal(SIGTERM);
    let done = run.wait().expect(124);
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
    assert_has(&done.err, "ended after killing the providers");
    assert_has(&done.err, "tfleash: in flight: data.external.at_apply[0] (read, ");
    assert_has(&done.err, "the state lock should be free");
    assert_lacks(&done.out(), "tfleash:");
    assert_eq!(lab.steps(), ["interrupt", "disconnect", "kill_providers", "save"]);
}

fn a_slow_upload_is_not_cut_off(lab: &Lab) {
    let backend = lab.prepare("slow");
    backend.set_uploads(Uploads::Held);
    let run = mid_apply(lab.wrapped("apply -auto-approve").envs("TFLEASH_GRACE=200ms TFLEASH_BUDGET=1s"));
    run.signal(SIGTERM);
    let run = run.wait_for("time to save its state").wait_until("the upload", |_| backend.is_holding_an_upload());
    // Long enough for every wait of this ladder to pass, but for the save.
    std::thread::sleep(std::time::Duration::from_secs(3));
    backend.set_uploads(Uploads::Accepted);
    assert_lacks(&run.wait().err, "second interrupt");
    backend.assert_saved_and_unlocked();
}

fn an_engine_that_is_deaf_to_everything_gets_its_minute_to_save(lab: &Lab) {
    // A local state's lock would end with its engine.
    lab.write("work/.terraform/terraform.tfstate", r#"{"backend": {"type": "s3", "config": {"key": "a"}}}"#);
    let run = lab.wrapped("apply").envs("STOPS_AT=never TFLEASH_GRACE=100ms").spawn_until("ready");
    run.signal(SIGTERM);
    let done = run.wait().expect(124);
    assert_eq!(lab.steps(), ["interrupt", "save", "second_interrupt", "kill_group"]);
    assert!(step_times(lab)[2] - step_times(lab)[1] >= 60_000);
    assert_has(&done.err, "the state lock may still be held: the next run then fails and shows its ID");
    assert_eq!(lab.report()["lock_may_be_held"], true);
}

fn a_deadline_is_a_cancel(lab: &Lab) {
    let done = lab.scripted("exec sleep 300", "apply").envs("TFLEASH_TIMEOUT=300ms").run().expect(124);
    assert_has(&done.err, "the deadline (TFLEASH_TIMEOUT) passed, and terraform ended at the first interrupt");
    assert!(step_times(lab)[0] >= 300);
    for limit in ["1h", "0", "never"] {
        assert_eq!(lab.scripted("sleep 0.1; exit 2", "plan").env("TFLEASH_TIMEOUT", limit).run().expect(2).err, "");
    }
}

fn a_deaf_command_is_killed_with_its_group(lab: &Lab) {
    let run = lab
        .scripted("trap '' INT; sleep 300 & echo ready; wait", "show")
        .envs("TFLEASH_KILL_AFTER=200ms")
        .spawn()
        .wait_for("ready");
    run.signal(SIGINT);
    assert_lacks(&run.wait().expect(124).err, "lock");
    assert_eq!(lab.steps(), ["interrupt", "kill_group"]);
    lab.assert_nothing_left();
}

fn a_second_signal_means_that_time_is_nearly_up(lab: &Lab) {
    let run = lab.wrapped("plan").envs("STOPS_AT=2 TFLEASH_GRACE=1h").spawn_until("ready");
    run.signal(SIGINT);
    let run = run.wait_for("forcing in 1h");
    // Signals within a second are one cancel.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    run.signal(SIGINT);
    run.wait().expect(124);
    assert!(step_times(lab)[1] - step_times(lab)[0] >= 6000);
}

fn a_provider_that_left_the_group_goes_and_other_sessions_stay(lab: &Lab) {
    lab.install(&tool("sleep"), "work/terraform-provider-stray_v1");
    let engine = "trap '' INT; setsid ./terraform-provider-stray_v1 300 & setsid tail -f /dev/null & sleep 300";
    let has = |name: &str| lab.processes().iter().any(|process| process.name == name);
    let run = lab
        .scripted(engine, "show")
        .envs("TFLEASH_KILL_AFTER=0")
        .spawn()
        .wait_until("both run", |_| has("tail") && has("terraform-provi"));
    run.signal(SIGTERM);
    run.wait().expect(124);
    assert_eq!(lab.processes().iter().map(|process| &process.name).collect::<Vec<_>>(), ["tail"]);
    assert_eq!(lab.report()["reaped"][0]["name"], "terraform-provider-stray");
}
