//! The next step waits for a cancelled run, however early it starts.
//!
//! Each test stops one process with SIGSTOP, so that the cancel stays on its way for as long as the test needs.

use crate::support::*;

cases! {
    StandIn: the_next_step_waits_when_the_steps_shell_has_died, the_next_step_waits_when_the_front_has_not_taken_its_signal,
        the_next_step_waits_when_a_scripts_front_has_not_taken_its_signal, the_next_step_waits_when_the_shell_above_a_script_has_died,
        the_next_step_waits_when_the_keeper_has_died, the_next_step_does_not_wait_for_a_healthy_run;
}

const STEP: &str = "GITHUB_ACTIONS=true";

fn freeze(process: &Proc) {
    eventually("the process to rest", || process.is_asleep());
    process.signal(SIGSTOP);
    eventually("the process to stop", || process.is_stopped());
}

fn keeper_of(front: &Proc) -> Proc {
    front.children().into_iter().find(|child| child.group != front.group).unwrap()
}

/// The destroy's engine shows which signals the first engine had had by the time that it started.
fn destroy(lab: &Lab) -> Cmd<'_> {
    lab.scripted("echo \"started after: $(cat signals)\"", "destroy -lock=false")
}

#[track_caller]
fn assert_destroy_waits(lab: &Lab, frozen: &Proc) {
    let destroy = destroy(lab).spawn().wait_for("still stopping");
    frozen.signal(SIGCONT);
    assert_eq!(destroy.wait().expect(0).out(), "started after: INT\n");
}

fn kill_the_shell_above(lab: &Lab, step: Cmd) {
    let step = step.spawn_until("ready");
    let keeper = keeper_of(&step.top.children()[0]);
    freeze(&keeper);
    step.signal(SIGKILL);
    step.wait();
    assert_destroy_waits(lab, &keeper);
}

fn the_next_step_waits_when_the_steps_shell_has_died(lab: &Lab) {
    kill_the_shell_above(lab, lab.shell("$TFLEASH apply; true").envs(STEP));
}

fn the_next_step_waits_when_the_shell_above_a_script_has_died(lab: &Lab) {
    let line = "$TFLEASH -- bash -c 'TFLEASH_FOLLOW_PARENT=off terraform apply; true'; true";
    kill_the_shell_above(lab, lab.shell(line).envs(STEP));
}

fn signal_the_frozen_front(lab: &Lab, step: Cmd) {
    let step = step.spawn_until("ready");
    freeze(&step.top);
    step.signal(SIGTERM);
    assert_destroy_waits(lab, &step.top);
}

fn the_next_step_waits_when_the_front_has_not_taken_its_signal(lab: &Lab) {
    signal_the_frozen_front(lab, lab.wrapped("apply"));
}

fn the_next_step_waits_when_a_scripts_front_has_not_taken_its_signal(lab: &Lab) {
    signal_the_frozen_front(lab, lab.wrapped("-- bash -c").args(["terraform apply; true"]));
}

fn the_next_step_waits_when_the_keeper_has_died(lab: &Lab) {
    let step = lab.wrapped("apply").spawn_until("ready");
    let keeper = step.keeper();
    freeze(&step.top);
    keeper.signal(SIGKILL);
    eventually("the keeper to die", || !keeper.is_alive());
    assert_destroy_waits(lab, &step.top);
}

fn the_next_step_does_not_wait_for_a_healthy_run(lab: &Lab) {
    let step = lab.wrapped("apply").under(["nohup"]).envs(STEP).spawn_until("ready");
    step.signal(SIGHUP);
    assert_eq!(destroy(lab).ok().messages(), [""; 0]);
    assert!(step.top.is_alive());
}
