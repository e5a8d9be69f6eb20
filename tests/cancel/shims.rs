//! A shim as `TFLEASH_BINARY`.

use crate::cancel::bare_and_wrapped::Way::{self, Wrapped};
use crate::cancel::bare_and_wrapped::{CTRL_C, both_ways, output, output_of_failure};
use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    One: a_cancel_during_a_token_helper_applies_nothing, a_retry_loop_does_no_work_after_a_cancel,
        an_engine_in_a_new_session_stops_in_order, a_shim_that_forwards_to_a_new_session_adds_no_interrupt,
        an_exit_trap_finishes_after_ctrl_c, an_exit_trap_finishes_after_sigterm, a_prompt_is_answered_behind_timeout,
        a_shim_that_asks_for_a_code_runs_once_for_init, a_broken_pipe_in_a_shim_is_no_crash;
}

/// In `body`, `$ENGINE` is the engine's full path.
fn shimmed<'a>(lab: &'a Lab, way: Way, body: &str, args: &str) -> Cmd<'a> {
    way.engine(lab, &lab.script("shim/terraform", body), args)
}

fn a_cancel_during_a_token_helper_applies_nothing(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let backend = lab.prepare("quick");
        lab.script("work/get-token", "trap '' INT TERM; touch fetching; sleep 2; echo token");
        let shim = r#"./get-token >token; exec $ENGINE "$@""#;
        let run = shimmed(lab, way, shim, "apply -auto-approve").spawn_until("fetching");
        run.signal(SIGTERM);
        let text = output_of_failure(run);
        lab.wait_until_empty();
        assert!(!backend.has("time_static.done") && !backend.is_locked(), "{text}");
        assert_lacks(&text, "Creating...");
    });
}

fn a_retry_loop_does_no_work_after_a_cancel(lab: &Lab) {
    let backend = lab.prepare("slow");
    let run = mid_apply(shimmed(lab, Wrapped, r#"until $ENGINE "$@"; do sleep 0.1; done"#, "apply -auto-approve"));
    run.signal(SIGTERM);
    let text = output_of_failure(run);
    // That is how a second try would begin.
    assert_lacks(&text, "Refreshing state");
    Wrapped.assert_in_order(lab, &backend, &text);
}

fn sigterm_stops_it_in_order(lab: &Lab, way: Way, shim: &str) {
    let backend = lab.prepare("slow");
    let run = mid_apply(shimmed(lab, way, shim, "apply -auto-approve"));
    run.signal(SIGTERM);
    way.assert_in_order(lab, &backend, &output_of_failure(run));
}

fn an_engine_in_a_new_session_stops_in_order(lab: &Lab) {
    sigterm_stops_it_in_order(lab, Wrapped, r#"setsid --wait $ENGINE "$@"; exit $?"#);
}

fn a_shim_that_forwards_to_a_new_session_adds_no_interrupt(lab: &Lab) {
    let shim = r#"trap 'kill -TERM $!' INT TERM; setsid $ENGINE "$@" & wait $! || wait $!"#;
    both_ways(lab, |lab, way| sigterm_stops_it_in_order(lab, way, shim));
}

/// The state is local here, so that there is a file to copy.
fn with_a_slow_exit_trap(lab: &Lab, way: Way) -> Cmd<'_> {
    lab.prepare_local("slow");
    shimmed(lab, way, r#"trap 'sleep 1.5 && cp terraform.tfstate copy' EXIT; $ENGINE "$@""#, "apply -auto-approve")
}

#[track_caller]
fn assert_the_copy_is_made(lab: &Lab) {
    assert_has(&lab.read("work/copy"), "time_static");
    assert_eq!(lab.read("work/copy"), lab.read("work/terraform.tfstate"));
    assert!(!lab.path("work/.terraform.tfstate.lock.info").exists());
}

fn an_exit_trap_finishes_after_ctrl_c(lab: &Lab) {
    both_ways(lab, |lab, way| {
        // At a keyboard no clock runs, however short.
        let (mut pty, run) = Pty::start(with_a_slow_exit_trap(lab, way).envs("TFLEASH_KILL_AFTER=200ms"));
        lab.wait_for_file("work/waiting");
        pty.press(CTRL_C);
        assert!(!run.wait().status.success());
        assert_the_copy_is_made(lab);
    });
}

fn an_exit_trap_finishes_after_sigterm(lab: &Lab) {
    let run = mid_apply(with_a_slow_exit_trap(lab, Wrapped).envs("TFLEASH_KILL_AFTER=1m"));
    run.signal(SIGTERM);
    run.wait().expect(1);
    assert_the_copy_is_made(lab);
}

fn a_prompt_is_answered_behind_timeout(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let backend = lab.prepare("quick");
        let (mut pty, run) = Pty::start(shimmed(lab, way, r#"exec timeout --foreground 1h $ENGINE "$@""#, "apply"));
        pty.wait_for("Enter a value:");
        pty.press("yes\n");
        pty.wait_for("Apply complete");
        run.wait().expect(0);
        backend.assert_saved_and_unlocked();
    });
}

fn a_shim_that_asks_for_a_code_runs_once_for_init(lab: &Lab) {
    let shim = r#"echo "$*" >>calls; printf 'code: ' >/dev/tty; read -r code </dev/tty
        [ "$code" = 123456 ] && exec $ENGINE "$@""#;
    both_ways(lab, |lab, way| {
        // With a cached package and no lock file, what `init` does depends on the engine's version.
        lab.use_cache();
        lab.job("earlier", "");
        lab.wrapped("init").dir("earlier").ok();
        let backend = Backend::start();
        lab.job("work", "");
        lab.write("work/backend.tf", backend.config());

        let (mut pty, run) = Pty::start(shimmed(lab, way, shim, "init"));
        pty.wait_for("code: ");
        assert_eq!(lab.read("work/calls"), "init\n");
        pty.press("123456\n");
        pty.wait_for("successfully initialized");
        run.wait().expect(0);
        assert_eq!(lab.read("work/calls"), "init\n");
        lab.assert_usable("work");
    });
}

fn a_broken_pipe_in_a_shim_is_no_crash(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let backend = lab.prepare("quick");
        // The status is that of `yes`, which dies of SIGPIPE.
        let done = shimmed(lab, way, r#"set -o pipefail; yes yes | $ENGINE "$@""#, "apply").run().expect(141);
        assert_has(&output(&done), "Apply complete");
        assert_eq!(done.err, "");
        backend.assert_saved_and_unlocked();
        if way == Wrapped {
            let report = lab.report();
            assert_eq!((&report["outcome"], &report["lock_may_be_held"]), (&json!("completed"), &json!(false)));
        }
    });
}
