//! Holding a script, and what a census makes of unusual ones.

use std::time::Duration;

use crate::cancel::bare_and_wrapped::Way::Wrapped;
use crate::cancel::bare_and_wrapped::{CTRL_C, both_ways, by_path_and_by_name, output_of_failure};
use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    One: a_shell_that_captures_the_output_starts_nothing_more, ctrl_c_leaves_a_capturing_shell_its_exit_trap,
        a_caller_that_serves_the_engine_is_not_held, a_provider_started_by_the_script_does_not_make_it_an_engine,
        a_second_delivery_does_not_stop_the_traps_run,
        a_second_ctrl_c_is_no_second_interrupt, a_held_script_gets_no_hang_up_when_the_front_dies,
        a_shim_that_swallows_the_status_does_not_exit_0, a_shims_last_step_may_read_state_through_tfleash;
    StandIn: a_kill_by_the_scripts_name_misses_the_keeper;
}

fn a_shell_that_captures_the_output_starts_nothing_more(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        let backend = lab.prepare("slow");
        let run = mid_apply(Wrapped.script(lab, &format!("x=$({engine} apply -auto-approve); : >went-on")));
        run.signal(SIGTERM);
        run.wait().expect_signal(SIGTERM);
        backend.assert_saved_and_unlocked();
        assert!(!lab.path("work/went-on").exists());
    });
}

fn ctrl_c_leaves_a_capturing_shell_its_exit_trap(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let _backend = lab.prepare("slow");
        let script = "trap 'sleep 1 && touch cleaned' EXIT; x=$(terraform apply -auto-approve)";
        let (mut pty, run) = Pty::start(way.script(lab, script));
        lab.wait_for_file("work/waiting");
        pty.press(CTRL_C);
        run.wait();
        assert!(lab.path("work/cleaned").exists(), "{}", pty.screen());
    });
}

/// As a program does that serves the engine its backend or its credentials.
fn a_caller_that_serves_the_engine_is_not_held(lab: &Lab) {
    let backend = lab.prepare("slow");
    backend.set_uploads(Uploads::Held);
    let server = "use IO::Socket; my $s = IO::Socket::INET->new(Listen => 1, LocalAddr => '127.0.0.1') or die; \
                  system qw(terraform apply -auto-approve)";
    let run = mid_apply(Wrapped.script(lab, "perl -e \"$SERVER\"; true").env("SERVER", server));
    run.signal(SIGTERM);
    let run = run.wait_until("the upload", |_| backend.is_holding_an_upload());
    let find = |name: &str| lab.processes().into_iter().find(|process| process.name == name).unwrap();
    assert!(!find("perl").is_stopped());
    backend.set_uploads(Uploads::Accepted);
    Wrapped.assert_in_order(lab, &backend, &output_of_failure(run));
}

fn a_provider_started_by_the_script_does_not_make_it_an_engine(lab: &Lab) {
    let backend = lab.prepare("slow");
    lab.install(&tool("sleep"), "work/terraform-provider-mine");
    let run =
        mid_apply(Wrapped.script(lab, "./terraform-provider-mine 300 & terraform apply -auto-approve; : >went-on"));
    run.signal(SIGTERM);
    Wrapped.assert_in_order(lab, &backend, &output_of_failure(run));
    assert!(!lab.path("work/went-on").exists());
}

fn a_second_delivery_does_not_stop_the_traps_run(lab: &Lab) {
    // The trap itself delivers it, as soon as it has begun.
    let script = "trap 'trap : TERM; kill -TERM $(<front); sleep 0.5 && touch cleaned; exit 1' TERM; terraform apply";
    let run = Wrapped.script(lab, script).env("TFLEASH_BINARY", Engine::stand_in().path).spawn_until("ready");
    lab.write("work/front", run.top.pid.to_string());
    run.signal(SIGTERM);
    run.wait().expect(1);
    assert!(lab.path("work/cleaned").exists());
}

fn a_second_ctrl_c_is_no_second_interrupt(lab: &Lab) {
    let _backend = lab.prepare("stuck");
    let (mut pty, _run) = Pty::start(Wrapped.script(lab, "$ENGINE apply -auto-approve; true"));
    lab.wait_for_file("work/stuck");
    pty.press(CTRL_C);
    pty.wait_for("press Ctrl-C again");
    // Presses within a second are one cancel.
    std::thread::sleep(Duration::from_millis(1100));
    pty.press(CTRL_C);
    pty.wait_for("a third Ctrl-C");
    pty.press(CTRL_C);
    pty.wait_for("the cancel cut short");
    assert_lacks(&pty.screen(), "Two interrupts");
}

fn a_held_script_gets_no_hang_up_when_the_front_dies(lab: &Lab) {
    let backend = lab.prepare("slow");
    backend.set_uploads(Uploads::Held);
    lab.script("work/script", "trap 'touch trapped' TERM; $ENGINE apply -auto-approve");
    let (mut pty, shell) = Pty::shell(lab);
    pty.press("ENGINE=$TFLEASH_BINARY $TFLEASH -- ./script\n");
    lab.wait_for_file("work/waiting");
    let front = shell.top.children().remove(0);
    front.signal(SIGTERM);
    eventually("the upload", || backend.is_holding_an_upload());
    front.signal(SIGKILL);
    pty.wait_for("prompt> ");
    backend.set_uploads(Uploads::Accepted);
    lab.wait_for_file("work/trapped");
    backend.assert_saved_and_unlocked();
}

fn a_shim_that_swallows_the_status_does_not_exit_0(lab: &Lab) {
    let _backend = lab.prepare("slow");
    let run = mid_apply(Wrapped.engine(lab, &lab.script("shim", "$ENGINE \"$@\" | cat"), "apply -auto-approve"));
    run.signal(SIGTERM);
    run.wait().expect(143);
}

fn a_shims_last_step_may_read_state_through_tfleash(lab: &Lab) {
    let _backend = lab.prepare("slow");
    let shim = format!("$ENGINE \"$@\"; TFLEASH_BINARY=$ENGINE {:?} state pull >copy; exit 1", tfleash());
    let run = mid_apply(Wrapped.engine(lab, &lab.script("shim", &shim), "apply -auto-approve"));
    run.signal(SIGTERM);
    run.wait().expect(1);
    assert_has(&lab.read("work/copy"), "time_static");
}

fn a_kill_by_the_scripts_name_misses_the_keeper(lab: &Lab) {
    let run = lab.wrapped("--").args([lab.script("deploy.sh", "touch ready; sleep 300")]).spawn_until("ready");
    let title = std::fs::read_to_string(format!("/proc/{}/cmdline", run.keeper().pid)).unwrap();
    assert_eq!((&*run.keeper().name, title.replace('\0', "").trim()), ("keeper", "keeper"));
}
