//! A run has an address: `self status`, `self stop`, and a later run that waits for an earlier one.

use crate::cancel::signals::{assert_one_graceful_stop, mid_apply};
use crate::support::*;

cases! {
    One: status_shows_a_run_from_start_to_end, stop_ends_a_run_in_order_and_says_how,
        stop_shows_the_summary_that_a_killed_step_could_not, stop_lets_a_script_hold_its_next_stack,
        a_later_run_waits_for_one_that_is_stopping, a_run_on_another_state_does_not_wait;
    StandIn: stop_touches_only_the_runs_that_it_is_given, stop_needs_to_be_told_what_to_stop,
        stop_spares_the_job_that_it_is_a_step_of, a_killed_run_is_dead_until_it_is_settled,
 overtime_is_only_for_a_run_that_stop_can_find, an_inner_run_in_the_background_learns_that_the_step_is_ending,
 a_script_that_carried_on_holds_up_no_other_run;
}

pub fn runs(lab: &Lab) -> Vec<Value> {
    lab.wrapped("self status --json").ok().json()["runs"].as_array().unwrap().clone()
}

fn states(lab: &Lab) -> Vec<Value> {
    runs(lab).iter().map(|run| run["state"].clone()).collect()
}

pub fn journals(lab: &Lab) -> Vec<std::path::PathBuf> {
    lab.path("home/.local/state/tfleash").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn status_shows_a_run_from_start_to_end(lab: &Lab) {
    let backend = lab.prepare("slow");
    backend.set_uploads(Uploads::Held);
    assert_eq!(lab.wrapped("self status").ok().out(), "no runs\n");
    let run = mid_apply(lab.wrapped("apply -auto-approve").envs("TFLEASH_JOB=nightly")).wait_for("slow: Reading");
    let [mut shown] = runs(lab).try_into().unwrap();
    let (id, started_at) = (shown["run"].take(), shown["started_at"].take());
    assert!(shown["in_flight"][0]["elapsed_ms"].take().is_u64());
    let expected = json!({
        "run": null, "state": "running", "command": "apply", "dir": lab.path("work"), "workspace": "default",
        "job": "nightly", "pid": run.top.pid, "started_at": null,
        "in_flight": [{"address": "data.external.slow", "action": "read", "elapsed_ms": null}],
    });
    assert_eq!(shown, expected);
    assert_has(&lab.wrapped("self status").ok().out(), &format!("{}  running   apply in ", id.as_str().unwrap()));

    run.signal(SIGTERM);
    eventually("the upload", || backend.is_holding_an_upload());
    assert_eq!(states(lab), ["stopping"]);
    backend.set_uploads(Uploads::Accepted);
    run.wait().expect(1);
    assert_eq!((&lab.report()["run"], &lab.report()["started_at"]), (&id, &started_at));
    assert!(runs(lab).is_empty() && journals(lab).is_empty());
}

fn stop_ends_a_run_in_order_and_says_how(lab: &Lab) {
    let backend = lab.prepare("slow");
    let run = mid_apply(lab.wrapped("apply -auto-approve"));
    let id = runs(lab)[0]["run"].as_str().unwrap().to_owned();
    let said = lab.wrapped(&format!("self stop {id}")).ok().out();
    backend.assert_saved_and_unlocked();
    assert_has(&said, &format!("run {id} (apply in {}): interrupted", lab.path("work").display()));
    assert_eq!(lab.report()["cause"], "stop");
    assert_one_graceful_stop(lab, &backend, &run.wait().expect(1).out());
    assert_has(&lab.wrapped(&format!("self stop {id}")).run().expect(1).err, "there is no run");
}

fn stop_shows_the_summary_that_a_killed_step_could_not(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let job = "TFLEASH_JOB=7 TFLEASH_GRACE=0 GITHUB_ACTIONS=true";
    lab.wrapped("apply -auto-approve").envs(job).spawn_until("stuck").signal_group(SIGKILL);
    lab.wait_until_empty();
    backend.assert_saved_and_unlocked();
    let done = lab.wrapped("self stop").envs(job).ok();
    assert_has(&done.out(), "forced stop: tfleash was killed");
    assert_has(&done.out(), "in flight: data.external.at_apply[0] (read, ");
    assert_has(&done.err, "::error title=tfleash::forced stop");
    assert_eq!(lab.wrapped("self stop").envs(job).ok().out(), "no runs to stop\n");
}

fn stop_lets_a_script_hold_its_next_stack(lab: &Lab) {
    let backend = lab.prepare("slow");
    let script = lab.wrapped("-- bash -c").args(["terraform apply -auto-approve; : >went-on"]).envs("TFLEASH_JOB=7");
    let run = mid_apply(script);
    assert_eq!(runs(lab).iter().map(|run| run["command"].clone()).collect::<Vec<_>>(), ["script", "apply"]);
    assert_has(&lab.wrapped("self stop").envs("TFLEASH_JOB=7").ok().out(), "the cancel cut short: apply in ");
    assert_one_graceful_stop(lab, &backend, &run.wait().expect_signal(SIGTERM).out());
    assert!(lab.report()["cause"] == "stop" && !lab.path("work/went-on").exists());
}

/// An apply whose step has been killed, and whose upload is held.
fn stopping(lab: &Lab) -> Backend {
    let backend = lab.prepare("slow");
    backend.set_uploads(Uploads::Held);
    let run = mid_apply(lab.wrapped("apply -auto-approve"));
    run.signal_group(SIGKILL);
    run.wait();
    backend
}

fn a_later_run_waits_for_one_that_is_stopping(lab: &Lab) {
    let backend = stopping(lab);
    let destroy = |dir| {
        lab.wrapped("destroy -auto-approve -lock=false -no-color -var seconds=0")
            .dir(dir)
            .spawn()
            .wait_for("still stopping")
    };
    let impatient = destroy("work");
    impatient.signal(SIGTERM);
    assert_has(&impatient.wait().expect_signal(SIGTERM).err, "terraform was not started");

    lab.module("slow", "checkout");
    lab.write("checkout/backend.tf", backend.config());
    lab.bare("init").dir("checkout").ok();
    let patient = destroy("checkout");
    backend.set_uploads(Uploads::Accepted);
    assert_has(&patient.wait().expect(0).out(), "1 destroyed");
    assert!(!backend.has("time_static.done"));
}

fn a_run_on_another_state_does_not_wait(lab: &Lab) {
    let (_stopping, other) = (stopping(lab), Backend::start());
    lab.module("quick", "other");
    lab.write("other/backend.tf", other.config());
    lab.bare("init").dir("other").ok();
    assert_eq!(lab.wrapped("apply -auto-approve").dir("other").ok().err, "");
}

fn stop_touches_only_the_runs_that_it_is_given(lab: &Lab) {
    let start = |dir: &str, env: &str| lab.wrapped("apply").dir(dir).envs(env).spawn_until("ready");
    let (ours, others) = (start("a", "TFLEASH_JOB=1"), [start("b", "TFLEASH_JOB=12"), start("c", "")]);
    lab.wrapped("self stop").env("TFLEASH_JOB", " \"1\"\r").ok();
    ours.wait().expect(1);
    assert_eq!(states(lab), ["running", "running"]);
    let last = runs(lab)[1]["run"].as_str().unwrap().to_owned();
    lab.wrapped(&format!("self stop {last}")).envs("TFLEASH_JOB=12").ok();
    assert_eq!(["a", "b", "c"].map(|dir| lab.read(format!("{dir}/signals"))), ["INT\n", "", "INT\n"]);
    assert!(others[0].top.is_alive());
}

fn stop_needs_to_be_told_what_to_stop(lab: &Lab) {
    let run = lab.wrapped("apply").spawn_until("ready");
    assert_has(&lab.wrapped("self stop").run().expect(125).err, "TFLEASH_JOB");
    assert!(run.top.is_alive() && states(lab) == ["running"]);
}

fn stop_spares_the_job_that_it_is_a_step_of(lab: &Lab) {
    let done = lab.wrapped("--").args([tfleash()]).args(["self", "stop"]).envs("TFLEASH_JOB=1").ok();
    assert_eq!(done.out(), "no runs to stop\n");
}

fn a_killed_run_is_dead_until_it_is_settled(lab: &Lab) {
    let _run = lab.scripted("echo 'a.b: Creating...'; exec sleep 300", "apply").spawn().wait_for("Creating");
    lab.kill_everything();
    assert_eq!((states(lab), &runs(lab)[0]["in_flight"][0]["address"]), (vec![json!("dead")], &json!("a.b")));
    for (args, status) in [("plan", 0), ("apply -target=a.c", 0), ("apply", 1), ("apply", 0)] {
        lab.scripted(&format!("exit {status}"), args).run();
        assert_eq!(states(lab), ["dead"], "{args}");
    }
    lab.write("work/main.tf", "");
    lab.wrapped("self recover --forget").ok();
    assert_eq!(states(lab), [""; 0]);
}

fn overtime_is_only_for_a_run_that_stop_can_find(lab: &Lab) {
    for (args, env, is_found) in [("test", "", true), ("apply", "TFLEASH_JOURNAL=/dev/null/none", false)] {
        let job = "TFLEASH_JOB=1 TFLEASH_OVERTIME=100s";
        let run = lab.wrapped(args).envs("STOPS_AT=2").envs(job).envs(env).spawn_until("ready");
        run.signal(SIGKILL);
        eventually("the message", || run.text().contains("to stop; "));
        assert_eq!(
            (run.text().contains(" in 1m"), runs(lab).len()),
            (is_found, usize::from(is_found)),
            "{}",
            run.text()
        );
        lab.kill_everything();
    }
}

fn an_inner_run_in_the_background_learns_that_the_step_is_ending(lab: &Lab) {
    let step = lab.shell("$TFLEASH -- bash -c 'terraform plan & wait'; true").envs("GITHUB_ACTIONS=true STOPS_AT=2");
    step.spawn_until("ready").signal(SIGKILL);
    lab.wait_until_empty();
    assert_eq!(lab.steps(), ["interrupt", "second_interrupt"]);
}

fn a_script_that_carried_on_holds_up_no_other_run(lab: &Lab) {
    let script = "trap 'terraform destroy' TERM; touch began; sleep 300";
    let run = lab.wrapped("-- bash -c").args([script]).spawn_until("began");
    run.signal(SIGTERM);
    lab.wait_for_file("work/ready");
    assert_eq!(lab.scripted("true", "plan").ok().err, "");
}
