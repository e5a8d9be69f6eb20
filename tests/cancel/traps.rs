//! What a script's traps mean for a cancel.

use crate::support::*;

cases! {
    One: a_trap_for_errors_does_not_let_the_next_stack_start, a_trap_that_returns_does_not_let_the_next_stack_start;
    StandIn: a_script_on_standard_input_keeps_its_trap, a_trap_that_ignores_the_signal_is_not_cut_short,
        makes_own_sigterm_does_not_cut_a_trap_short, a_tunnel_lives_until_the_engine_has_stopped,
        a_script_in_the_background_gets_the_signal_whatever_its_trap_mentions;
}

const APPLY: &str = "terraform apply -auto-approve";
const CLEANUP: &str = "trap 'touch cleaned' EXIT INT TERM";

fn each_stack(command: &str) -> String {
    format!("for stack in dev prod; do cd \"$LAB/$stack\"; {command} 2>&1 | tee log; done")
}

fn cancel_a_loop_after(lab: &Lab, trap: &str, command: &str) -> Done {
    cancel_during_the_first_stack(lab, &format!("set -e; {trap}; {}", each_stack(command)))
}

fn cancel_during_the_first_stack(lab: &Lab, script: &str) -> Done {
    let dev = lab.prepare("slow");
    lab.link(lab.path("work"), "dev");
    lab.module("quick", "prod");
    lab.bare("init").dir("prod").ok();
    let script = lab.script("deploy", script);
    let run = lab.wrapped("--").args([script]).spawn_until("waiting");
    run.signal(SIGINT);
    let done = run.wait();
    dev.assert_saved_and_unlocked();
    assert!(!lab.path("prod/log").exists(), "the next stack was started");
    assert_has(&lab.read("dev/log"), "State: signal: killed");
    done
}

fn a_trap_for_errors_does_not_let_the_next_stack_start(lab: &Lab) {
    cancel_a_loop_after(lab, "trap 'echo failed >&2' ERR", APPLY).expect_signal(SIGINT);
}

fn a_trap_that_returns_does_not_let_the_next_stack_start(lab: &Lab) {
    cancel_a_loop_after(lab, CLEANUP, APPLY).expect(130);
    assert!(lab.path("dev/cleaned").exists());
}

fn a_script_on_standard_input_keeps_its_trap(lab: &Lab) {
    let script = lab.write("deploy", "trap 'touch trapped; exit 3' INT\nterraform apply\n");
    let run = lab.wrapped("-- bash").stream(0, std::fs::File::open(script).unwrap()).spawn_until("ready");
    run.signal(SIGINT);
    run.wait().expect(3);
    assert!(lab.path("work/trapped").exists());
}

fn a_trap_that_ignores_the_signal_is_not_cut_short(lab: &Lab) {
    let finish = "trap '' INT TERM; touch ready; until [ -e go ]; do sleep 0.02; done; touch revoked";
    lab.script("inner", &format!("finish() {{ {finish}; }}; trap finish EXIT"));
    let top = lab.script("top", "trap 'touch heard' EXIT; ../inner; touch next");
    let run = lab.wrapped("--").args([top]).spawn_until("ready");
    run.signal(SIGTERM);
    lab.wait_for_file("work/heard");
    lab.write("work/go", "");
    run.wait().expect_signal(SIGTERM);
    lab.wait_until_empty();
    assert!(lab.path("work/revoked").exists() && !lab.path("work/next").exists());
}

fn makes_own_sigterm_does_not_cut_a_trap_short(lab: &Lab) {
    lab.script("work/deploy", "trap 'sleep 0.1 && echo done >>cleaned' EXIT; terraform apply; true");
    lab.write("work/Makefile", "all:\n\t./deploy\n");
    for _ in 0..5 {
        let run = lab.wrapped("--").args([tool("make")]).spawn_until("ready");
        run.signal(SIGTERM);
        run.wait().expect_signal(SIGTERM);
    }
    assert_eq!(lab.read("work/cleaned"), "done\n".repeat(5));
}

fn a_tunnel_lives_until_the_engine_has_stopped(lab: &Lab) {
    let job = lab.wrapped("-- bash -c").args(["sleep 300 & terraform apply; true"]).envs("STOPS_AT=2");
    let run = job.spawn_until("ready");
    run.signal(SIGTERM);
    let run = run.wait_for("to stop; ");
    let tunnel = lab.processes().into_iter().find(|process| process.name == "sleep").unwrap();
    assert!(tunnel.is_asleep());
    Proc::of(lab.read("work/ready").trim().parse().unwrap()).unwrap().signal(SIGTERM);
    run.wait().expect_signal(SIGTERM);
    eventually("the tunnel to end", || !tunnel.is_alive());
}

fn a_script_in_the_background_gets_the_signal_whatever_its_trap_mentions(lab: &Lab) {
    lab.script(
        "work/other",
        "trap '[ -e heard ] || sleep 300' USR1; trap 'touch heard' EXIT; touch armed; sleep 300; true",
    );
    let run = lab.wrapped("-- bash -c").args(["./other & terraform apply; true"]).spawn_until("ready");
    lab.wait_for_file("work/armed");
    run.signal(SIGTERM);
    run.wait().expect_signal(SIGTERM);
    lab.wait_until_empty();
    assert!(lab.path("work/heard").exists());
}
