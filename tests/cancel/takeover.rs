//! When the keeper dies, the front carries on in its place.

use crate::cancel::bare_and_wrapped::Way::Wrapped;
use crate::cancel::bare_and_wrapped::{by_path_and_by_name, output_of_failure};
use crate::cancel::signals::{assert_one_graceful_stop, mid_apply};
use crate::support::*;

cases! {
    Every: a_killed_keeper_costs_nothing;
    One: a_dead_keeper_is_taken_over_with_no_journal, the_engine_gets_no_second_interrupt,
        a_stuck_run_still_climbs_its_ladder, a_script_is_still_stopped_engines_first;
    StandIn: the_backstop_is_no_second_interrupt, the_front_still_hears_the_host, the_ladder_goes_on_where_it_was,
        an_inner_run_is_not_hurried;
}

fn costs_nothing(lab: &Lab, env: &str) {
    let backend = lab.prepare("slow");
    let run = mid_apply(lab.wrapped("apply -auto-approve").envs(env));
    run.keeper().signal(SIGKILL);
    let done = run.wait().expect(1);
    assert_one_graceful_stop(lab, &backend, &done.out());
    assert_has(&done.err, "tfleash: one of tfleash's two processes died: asked ");
    let [report] = lab.reports().try_into().unwrap();
    assert_eq!([&report["outcome"], &report["cause"]], ["interrupted", "keeper_died"]);
    assert_eq!(report["lock_may_be_held"], false);
}

fn a_killed_keeper_costs_nothing(lab: &Lab) {
    costs_nothing(lab, "");
    assert_eq!(lab.report()["in_flight"][0]["address"], "data.external.slow");
    assert_eq!(crate::cancel::status_and_stop::journals(lab).len(), 0);
}

fn a_dead_keeper_is_taken_over_with_no_journal(lab: &Lab) {
    costs_nothing(lab, "TFLEASH_JOURNAL=off");
    assert_eq!(lab.report()["saw_progress"], false);
}

fn the_engine_gets_no_second_interrupt(lab: &Lab) {
    for env in ["", "TFLEASH_JOURNAL=off"] {
        let lab = &Lab::new(lab.engine.clone());
        let backend = lab.prepare("slow");
        backend.set_uploads(Uploads::Held);
        let run = mid_apply(lab.wrapped("apply -auto-approve").envs(env));
        run.signal(SIGTERM);
        eventually("the upload", || backend.is_holding_an_upload());
        run.keeper().signal(SIGKILL);
        let run = run.wait_for("two processes died; carrying on");
        backend.set_uploads(Uploads::Accepted);
        assert_one_graceful_stop(lab, &backend, &run.wait().expect(1).out());
        assert_eq!(lab.report()["cause"], "SIGTERM");
    }
}

fn a_stuck_run_still_climbs_its_ladder(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let run = lab.wrapped("apply -auto-approve").envs("TFLEASH_GRACE=500ms").spawn_until("stuck");
    run.keeper().signal(SIGKILL);
    assert_has(&run.wait().expect(124).err, "in flight: data.external.at_apply[0]");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

fn a_script_is_still_stopped_engines_first(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        let backend = lab.prepare("slow");
        let run = mid_apply(
            Wrapped.script(lab, &format!("trap ': >trapped' EXIT; {engine} apply -auto-approve; : >went-on")),
        );
        run.keeper().signal(SIGKILL);
        Wrapped.assert_in_order(lab, &backend, &output_of_failure(run));
        assert_eq!(["trapped", "went-on"].map(|name| lab.path("work").join(name).exists()), [true, false]);
        assert_eq!(tree(&lab.path("tmp")), [""; 0], "the links are gone");
    });
}

fn the_backstop_is_no_second_interrupt(lab: &Lab) {
    let run = lab.wrapped("apply").envs("STOPS_AT=2").spawn_until("ready");
    let (keeper, engine) = (run.keeper(), run.engine());
    run.signal(SIGTERM);
    lab.wait_for_file("work/signals");
    for signal in [SIGSTOP, SIGKILL] {
        [&run.top, &keeper].iter().for_each(|process| process.signal(signal));
    }
    eventually("both to die", || !run.top.is_alive() && !keeper.is_alive());
    engine.signal(SIGTERM);
    lab.wait_until_empty();
    assert_eq!(lab.read("work/signals"), "INT\nTERM\n");
}

fn the_front_still_hears_the_host(lab: &Lab) {
    let run = lab.wrapped("plan").envs("STOPS_AT=3 TFLEASH_GRACE=1h TFLEASH_BUDGET=1s").spawn_until("ready");
    run.keeper().signal(SIGKILL);
    let run = run.wait_for("forcing in 1h");
    run.signal(SIGTERM);
    run.wait().expect(124);
    assert_eq!(lab.steps(), ["interrupt", "second_interrupt", "kill_group"]);
}

fn the_ladder_goes_on_where_it_was(lab: &Lab) {
    let run = lab
        .wrapped("plan")
        .envs("STOPS_AT=3 TFLEASH_GRACE=0 TFLEASH_KILL_AFTER=2s TFLEASH_JOURNAL=off")
        .spawn_until("ready");
    run.signal(SIGTERM);
    let run = run.wait_for("a second interrupt");
    run.keeper().signal(SIGKILL);
    run.wait().expect(124);
    assert_eq!(lab.steps(), ["interrupt", "second_interrupt", "kill_group"]);
    assert!(lab.read("work/signals").lines().count() <= 2);
}

fn an_inner_run_is_not_hurried(lab: &Lab) {
    let script = lab.wrapped("-- bash -c").args(["terraform apply; true"]).envs("STOPS_AT=2 TFLEASH_LOG=debug");
    let run = script.spawn_until("ready");
    run.signal(SIGTERM);
    lab.wait_for_file("work/signals");
    run.keeper().signal(SIGKILL);
    let run = run.wait_for("two processes died; carrying on");
    Proc::of(lab.read("work/ready").trim().parse().unwrap()).unwrap().signal(SIGINT);
    let said = run.wait().err;
    let is_a_decision_to_signal =
        |line: &&str| line.contains("SIGTERM") && line.contains("it is a tfleash") && line.contains("because");
    assert_eq!(said.lines().filter(is_a_decision_to_signal).count(), 1, "{said}");
    assert_eq!(said.matches("the cancel cut short").count(), 1, "{said}");
}
