//! However a cancel arrives, the engine gets one interrupt and stops in order.

use std::time::Duration;

use crate::support::*;

cases! {
    Every, Timed: sigterm_to_the_pid_is_one_interrupt, sigterm_to_the_group_is_one_interrupt, sigterm_to_every_process_is_one_interrupt, sighup_is_one_interrupt,
        sigint_and_sigterm_together_are_one_interrupt, a_group_sigterm_does_not_reach_a_provider,
        a_daemon_survives_an_apply_and_a_graceful_cancel;
    One, Timed: a_shim_does_not_get_to_retry_after_a_cancel, a_shim_that_does_not_exec_works_as_the_engine,
        an_engine_that_outlives_its_shim_is_still_stopped_in_order;
    StandIn, Timed: a_kill_by_name_reaches_keeper_and_engine_or_neither, under_nohup_a_hang_up_is_no_cancel,
        a_stopped_engine_still_hears_the_cancel, an_ignored_sigint_is_still_a_cancel;
}

pub fn mid_apply(cmd: Cmd) -> Run {
    cmd.spawn_until("waiting")
}

#[track_caller]
pub fn assert_one_graceful_stop(lab: &Lab, backend: &Backend, text: &str) {
    assert_eq!(text.matches("Interrupt received").count(), 1, "{text}");
    assert_lacks(text, "Two interrupts");
    assert_lacks(text, "Plugin did not respond");
    assert_eq!(lab.steps(), ["interrupt"], "{text}");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

fn is_one_graceful_stop(lab: &Lab, cause: &str, cancel: impl FnOnce(&Run)) {
    let backend = lab.prepare("slow");
    let run = mid_apply(lab.wrapped("apply -auto-approve"));
    assert!(backend.is_locked());
    cancel(&run);
    let done = run.wait().expect(1);
    assert_one_graceful_stop(lab, &backend, &(done.out() + &done.err));
    assert_eq!((&lab.report()["outcome"], &lab.report()["cause"]), (&json!("interrupted"), &json!(cause)));
}

fn sigterm_to_the_pid_is_one_interrupt(lab: &Lab) {
    is_one_graceful_stop(lab, "SIGTERM", |run| run.signal(SIGTERM));
}

fn sigterm_to_the_group_is_one_interrupt(lab: &Lab) {
    is_one_graceful_stop(lab, "SIGTERM", |run| run.signal_group(SIGTERM));
}

/// This host kills the providers too, so the engine may end on that error before it reads its own signal, or before
/// tfleash has taken a step.
fn sigterm_to_every_process_is_one_interrupt(lab: &Lab) {
    let backend = lab.prepare("slow");
    let run = mid_apply(lab.wrapped("apply -auto-approve"));
    assert!(backend.is_locked());
    lab.processes().iter().for_each(|process| process.signal(SIGTERM));
    let done = run.wait().expect(1);
    let text = done.out() + &done.err;
    assert!(text.matches("Interrupt received").count() <= 1, "{text}");
    assert_lacks(&text, "Two interrupts");
    let steps = lab.steps();
    assert!(steps.is_empty() || steps == ["interrupt"], "{steps:?}\n{text}");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
    assert_eq!((&lab.report()["outcome"], &lab.report()["cause"]), (&json!("interrupted"), &json!("SIGTERM")));
}

fn sighup_is_one_interrupt(lab: &Lab) {
    is_one_graceful_stop(lab, "SIGHUP", |_| lab.processes().iter().for_each(|process| process.signal(SIGHUP)));
}

fn sigint_and_sigterm_together_are_one_interrupt(lab: &Lab) {
    is_one_graceful_stop(lab, "SIGINT", |run| {
        run.signal(SIGINT);
        std::thread::sleep(Duration::from_millis(50));
        run.signal(SIGTERM);
    });
}

fn a_group_sigterm_does_not_reach_a_provider(lab: &Lab) {
    lab.prepare_local("stuck");
    let run = lab.wrapped("plan -var phase=plan").spawn_until("stuck");
    let hanging = lab.processes().into_iter().find(|process| process.name == "sh").unwrap();
    let provider = Proc::of(hanging.parent).unwrap();
    run.signal_group(SIGTERM);
    run.wait_for("Interrupt received");
    assert!(provider.is_provider() && provider.is_alive());
}

fn a_daemon_survives_an_apply_and_a_graceful_cancel(lab: &Lab) {
    let _backend = lab.prepare("daemon");
    let daemon = || Proc::of(lab.read("work/daemon.pid").trim().parse().unwrap()).unwrap();
    assert_eq!(lab.wrapped("apply -auto-approve -target=time_static.done").ok().messages(), [""; 0]);
    let first = daemon();
    let run = mid_apply(lab.wrapped("apply -auto-approve -replace=time_static.done"));
    run.signal(SIGTERM);
    run.wait().expect(1);
    assert_eq!(lab.processes().iter().map(|it| it.pid).collect::<Vec<_>>(), [first.pid, daemon().pid]);
}

fn a_shim_that_does_not_exec_works_as_the_engine(lab: &Lab) {
    let backend = lab.prepare("slow");
    // An interrupt that reached this `tee` would kill the engine with SIGPIPE.
    let shim = lab.script("shim/terraform", &format!("set -o pipefail; {:?} \"$@\" 2>&1 | tee log", lab.engine.path));
    lab.wrapped("plan -detailed-exitcode").env("TFLEASH_BINARY", &shim).run().expect(2);
    let run = mid_apply(lab.wrapped("apply -auto-approve").env("TFLEASH_BINARY", &shim));
    run.signal(SIGTERM);
    assert_one_graceful_stop(lab, &backend, &run.wait().expect(1).out());
}

fn a_shim_does_not_get_to_retry_after_a_cancel(lab: &Lab) {
    let backend = lab.prepare("slow");
    let shim = lab.script("shim/terraform", &format!("{:?} \"$@\" || {{ sleep 5; touch retried; }}", lab.engine.path));
    let run =
        mid_apply(lab.wrapped("apply -auto-approve").env("TFLEASH_BINARY", &shim).envs("TFLEASH_KILL_AFTER=200ms"));
    run.signal(SIGTERM);
    let done = run.wait();
    // A shim that was left to go on would end by itself, once it had retried.
    lab.wait_until_empty();
    assert!(!lab.path("work/retried").exists());
    assert_one_graceful_stop(lab, &backend, &done.expect_signal(SIGINT).out());
}

fn an_engine_that_outlives_its_shim_is_still_stopped_in_order(lab: &Lab) {
    let backend = lab.prepare("slow");
    let shim = lab.script(
        "shim/terraform",
        &format!("trap 'exit 130' INT; env --default-signal=INT {:?} \"$@\" & wait", lab.engine.path),
    );
    for kills_the_shim in [false, true] {
        backend.forget_state();
        let run = mid_apply(lab.wrapped("apply -auto-approve").env("TFLEASH_BINARY", &shim));
        if kills_the_shim {
            run.engine().signal(SIGKILL)
        } else {
            run.signal(SIGTERM)
        }
        assert_one_graceful_stop(lab, &backend, &run.wait().out());
        assert_eq!(lab.report()["lock_may_be_held"], false);
    }
}

fn a_kill_by_name_reaches_keeper_and_engine_or_neither(lab: &Lab) {
    let run =
        lab.wrapped("apply").env("TFLEASH_BINARY", lab.install(&lab.engine.path, "bin/terraform")).spawn_until("ready");
    assert_eq!(run.keeper().name, "terraform");
    let title = std::fs::read_to_string(format!("/proc/{}/cmdline", run.keeper().pid)).unwrap();
    assert_eq!(title.trim_start(), "terraform\0apply\0");
    [run.keeper(), run.engine()].iter().for_each(|process| process.signal(SIGTERM));
    run.wait().expect(1);
    assert_eq!(lab.read("work/signals"), "TERM\n");
}

fn under_nohup_a_hang_up_is_no_cancel(lab: &Lab) {
    let run = lab.wrapped("apply").under(["nohup"]).spawn_until("ready");
    lab.processes().iter().for_each(|process| process.signal(SIGHUP));
    run.signal(SIGTERM);
    run.wait().expect(1);
    assert_eq!(lab.report()["cause"], "SIGTERM");
}

fn a_stopped_engine_still_hears_the_cancel(lab: &Lab) {
    let run = lab.wrapped("apply").spawn_until("ready");
    let engine = run.engine();
    engine.signal(SIGSTOP);
    eventually("the engine to stop", || engine.is_stopped());
    run.signal(SIGTERM);
    run.wait().expect(1);
    assert_eq!(lab.read("work/signals"), "INT\n");
}

fn an_ignored_sigint_is_still_a_cancel(lab: &Lab) {
    let run = lab.wrapped("apply").under(["env", "--ignore-signal=INT,HUP"]).spawn_until("ready");
    run.signal(SIGINT);
    run.wait().expect(1);
    assert_eq!(lab.read("work/signals"), "INT\n");
}
