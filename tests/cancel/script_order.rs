//! A cancel under `tfleash -- CMD`: the engines stop first, and then their callers hear of it.

use std::time::{Duration, Instant};

use crate::cancel::bare_and_wrapped::Way::{self, Bare, Wrapped};
use crate::cancel::bare_and_wrapped::{
    CTRL_C, abridged, afresh, both_ways, by_path_and_by_name, output, output_of_failure, stuck_call,
};
use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    One: the_engines_last_words_reach_a_tee, a_trap_that_forwards_the_signal_adds_no_interrupt,
        an_engine_called_by_its_path_keeps_its_providers, an_engine_called_by_its_path_gets_the_full_ladder,
        a_destroy_in_a_nested_trap_runs_after_the_apply, a_destroy_in_a_nested_trap_runs_after_a_background_apply,
        sigint_ends_a_loop_over_stacks,
        sigint_ends_a_loop_that_calls_the_engine_by_its_path, a_trap_on_sigint_alone_still_runs,
        an_inner_run_that_sigint_cut_short_dies_of_sigint, a_caller_that_reads_the_output_is_not_deadlocked,
        a_held_caller_is_released_when_tfleash_is_killed, a_forced_stop_behind_tee_is_told_in_the_jobs_log,
        ctrl_c_on_a_pipeline_is_answered_on_the_terminal, a_nested_trap_that_outlasts_the_kill_after_still_finds_the_engine;
}

fn the_engines_last_words_reach_a_tee(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        both_ways(lab, |lab, way| {
            let backend = lab.prepare("wordy");
            let run = mid_apply(way.script(lab, &format!("exec > >(tee log) 2>&1; exec {engine} apply -auto-approve")));
            run.signal(SIGTERM);
            output_of_failure(run);
            // Nothing waits for this `tee`.
            lab.wait_until_empty();
            way.assert_in_order(lab, &backend, &lab.read("work/log"));
            assert_has(&abridged(&lab.read("work/log")), "last words");
        });
    });
}

fn a_trap_that_forwards_the_signal_adds_no_interrupt(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        both_ways(lab, |lab, way| {
            let backend = lab.prepare("slow");
            let script =
                format!("trap 'touch trapped; kill -TERM $!' TERM; {engine} apply -auto-approve & wait $! || wait $!");
            let run = mid_apply(way.script(lab, &script));
            run.signal(SIGTERM);
            way.assert_in_order(lab, &backend, &output_of_failure(run));
            assert!(lab.path("work/trapped").exists());
        });
    });
}

fn an_engine_called_by_its_path_keeps_its_providers(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let backend = lab.prepare("stuck");
        let run = way.script(lab, "exec $ENGINE apply -auto-approve").spawn_until("stuck");
        let (provider, sleep) = stuck_call(lab);
        run.signal(SIGTERM);
        let run = run.wait_for("Interrupt received");
        assert!(provider.is_alive() && sleep.is_alive(), "{}", run.text());
        // The call returns.
        sleep.signal(SIGKILL);
        let text = output_of_failure(run);
        assert_lacks(&text, "Plugin did not respond");
        way.assert_in_order(lab, &backend, &text);
    });
}

fn an_engine_called_by_its_path_gets_the_full_ladder(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let run = Wrapped.script(lab, "exec $ENGINE apply -auto-approve").envs("TFLEASH_GRACE=1s").spawn_until("stuck");
    let (provider, _) = stuck_call(lab);
    let cancelled = Instant::now();
    run.signal(SIGTERM);
    eventually("the provider to be killed", || !provider.is_alive());
    assert!(cancelled.elapsed() >= Duration::from_secs(1), "it had no grace:\n{}", run.text());
    let text = output_of_failure(run);
    assert_has(&text, "killing the providers");
    assert_lacks(&text, "Two interrupts");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

/// The nested script ends in `apply`, and its trap has a step before the destroy.
fn cancel_a_nested_script(lab: &Lab, way: Way, engine: &str, apply: &str) {
    let backend = lab.prepare("slow");
    let destroy = format!("{engine} destroy -auto-approve -var seconds=0 >destroy.log 2>&1; echo $? >status");
    lab.script("work/deploy", &format!("trap 'touch trapped; sleep 0.2; {destroy}' TERM; {engine} {apply}"));
    backend.set_uploads(Uploads::Held);
    let run = mid_apply(way.script(lab, "./deploy; touch went-on"));
    run.signal_group(SIGTERM);
    eventually("the upload", || backend.is_holding_an_upload());
    assert!(!lab.path("work/trapped").exists(), "the trap began while the apply was saving");
    backend.set_uploads(Uploads::Accepted);
    output_of_failure(run);
    lab.wait_until_empty();
    assert_has(&lab.read("work/destroy.log"), "Destroy complete! Resources: 1 destroyed");
    assert_eq!(lab.read("work/status"), "0\n");
    assert!(!backend.has("time_static.done") && !backend.is_locked());
    assert!(!lab.path("work/went-on").exists());
}

fn a_destroy_in_a_nested_trap_runs_after_the_apply(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        both_ways(lab, |lab, way| cancel_a_nested_script(lab, way, engine, "apply -auto-approve"));
    });
}

/// Bash leaves a `wait` at once to run its trap, so a bare destroy would meet the apply's lock.
fn a_destroy_in_a_nested_trap_runs_after_a_background_apply(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| cancel_a_nested_script(lab, Wrapped, engine, "apply -auto-approve & wait"));
}

/// By then the outer script has died, and no run is active.
fn a_nested_trap_that_outlasts_the_kill_after_still_finds_the_engine(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let (backend, engine) = (lab.prepare("slow"), lab.engine.name());
        let trap = format!("sleep 1.5; {engine} destroy -auto-approve -var seconds=0 >destroy.log 2>&1");
        lab.script("work/deploy", &format!("trap '{trap}' TERM; {engine} apply -auto-approve"));
        let run = mid_apply(way.script(lab, "./deploy; true").envs("TFLEASH_KILL_AFTER=500ms"));
        run.signal_group(SIGTERM);
        output_of_failure(run);
        lab.wait_until_empty();
        assert_has(&lab.read("work/destroy.log"), "Destroy complete! Resources: 1 destroyed");
        assert!(!backend.is_locked());
    });
}

fn sigint_ends_a_loop(lab: &Lab, engine: &str) {
    let (first, later) = (lab.prepare("slow"), Backend::start());
    lab.module("quick", "later");
    lab.write("later/backend.tf", later.config());
    lab.bare("init").dir("later").ok();
    let script = format!(
        "for stack in work later; do cd $LAB/$stack; touch begun; {engine} apply -auto-approve || failed=1; done
        exit ${{failed:-0}}"
    );
    let run = mid_apply(Wrapped.script(lab, &script));
    run.signal(SIGINT);
    let text = output_of_failure(run);
    assert!(later.state().is_empty() && !later.is_locked(), "the later stack was touched:\n{text}");
    first.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

fn sigint_ends_a_loop_over_stacks(lab: &Lab) {
    sigint_ends_a_loop(lab, lab.engine.name());
    assert!(!lab.path("later/begun").exists());
}

/// Bash carries on, as it does without tfleash, since the engine has not died of the signal.
fn sigint_ends_a_loop_that_calls_the_engine_by_its_path(lab: &Lab) {
    sigint_ends_a_loop(lab, "$ENGINE");
}

fn a_trap_on_sigint_alone_still_runs(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let backend = lab.prepare("slow");
        let run = mid_apply(way.script(lab, "trap 'exit 42' INT; $ENGINE apply -auto-approve; touch went-on"));
        // A bare bash passes nothing on.
        if way == Bare {
            run.signal_group(SIGINT)
        } else {
            run.signal(SIGINT)
        }
        way.assert_in_order(lab, &backend, &output(&run.wait().expect(42)));
        assert!(!lab.path("work/went-on").exists());
    });
}

fn an_inner_run_that_sigint_cut_short_dies_of_sigint(lab: &Lab) {
    let backend = lab.prepare("slow");
    let run = mid_apply(Wrapped.script(lab, &format!("{} apply -auto-approve; true", lab.engine.name())));
    run.signal(SIGINT);
    Wrapped.assert_in_order(lab, &backend, &output(&run.wait().expect_signal(SIGINT)));
    assert_eq!((&lab.report()["outcome"], &lab.report()["signal"]), (&json!("interrupted"), &json!("SIGINT")));
}

/// The engine prints more than a pipe holds as it stops, so it cannot end while its reader is held.
fn a_caller_that_reads_the_output_is_not_deadlocked(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        let backend = lab.prepare("wordy");
        let script = format!(r#"trap : TERM; out=$({engine} apply -auto-approve 2>&1); echo "$out" >log; exit 1"#);
        let run = mid_apply(Wrapped.script(lab, &script));
        run.signal(SIGTERM);
        output_of_failure(run);
        let log = lab.read("work/log");
        Wrapped.assert_in_order(lab, &backend, &log);
        assert_has(&abridged(&log), "last words");
        assert!(log.len() > 128 << 10, "only {} bytes", log.len());
    });
}

fn a_held_caller_is_released_when_tfleash_is_killed(lab: &Lab) {
    // The kernel continues a stopped group that loses its parent, but not one in another session.
    for launcher in ["exec", "setsid --wait"] {
        afresh(lab, launcher, |lab| {
            let _backend = lab.prepare("stuck");
            lab.script("work/deploy", "$ENGINE apply -auto-approve; exit $?");
            let run = Wrapped.script(lab, &format!("{launcher} ./deploy; exit $?")).spawn_until("stuck");
            let caller = lab.processes().into_iter().find(|process| process.name == "deploy").unwrap();
            let tfleash = [run.top.clone(), run.keeper()];
            run.signal(SIGTERM);
            let _run = run.wait_for("Interrupt received").wait_until("the caller is held", |_| caller.is_stopped());
            // Stopped first, so that neither can act on the other's death.
            for signal in [SIGSTOP, SIGKILL] {
                tfleash.iter().for_each(|process| process.signal(signal));
            }
            eventually("both to die", || !tfleash.iter().any(Proc::is_alive));
            eventually("every process to be released", || !lab.processes().iter().any(Proc::is_stopped));
        });
    }
}

fn a_forced_stop_behind_tee_is_told_in_the_jobs_log(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let script = format!("{} apply -auto-approve 2>&1 | tee log", lab.engine.name());
    let run = Wrapped.script(lab, &script).envs("TFLEASH_GRACE=1s").spawn_until("stuck");
    run.signal(SIGTERM);
    let text = output_of_failure(run);
    assert_has(&text, "tfleash: forced stop");
    assert_has(&text, "tfleash: in flight: data.external.at_apply[0]");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

/// The key reaches `tee` as well, which dies of it.
fn ctrl_c_on_a_pipeline_is_answered_on_the_terminal(lab: &Lab) {
    let pipeline = |engine: &str| format!("{engine} apply -auto-approve 2>&1 | tee log");
    for (way, script) in [(Wrapped, pipeline(lab.engine.name())), (Bare, pipeline("$TFLEASH"))] {
        afresh(lab, &script, |lab| {
            let backend = lab.prepare("stuck");
            let (mut pty, run) = Pty::start(way.script(lab, &script));
            let (_, sleep) = stuck_call(lab);
            pty.press(CTRL_C);
            pty.wait_for("press Ctrl-C again");
            sleep.signal(SIGKILL);
            assert!(!run.wait().status.success());
            lab.wait_until_empty();
            backend.assert_saved_and_unlocked();
        });
    }
}
