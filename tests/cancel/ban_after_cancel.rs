//! A script that carries on after a cancel starts no apply, and its summary names each run that it tried.

use crate::cancel::bare_and_wrapped::CTRL_C;
use crate::support::*;

cases! {
    StandIn: each_later_run_is_named_and_no_earlier_one, a_later_run_that_was_cut_short_is_named_once,
        a_later_runs_name_stays_text, a_destroy_that_was_cut_short_is_not_followed_by_another,
        a_nested_job_that_starts_after_the_cancel_may_apply, a_job_whose_apply_was_refused_does_not_exit_0,
        a_sighup_bans_no_apply, a_ctrl_c_that_found_no_run_bans_no_apply,
        a_script_that_outlives_its_cancelled_job_starts_no_apply, a_run_that_an_engine_calls_while_it_stops_does_not_wait,
        a_script_that_is_not_waiting_for_its_run_gets_no_further, a_run_that_was_waiting_to_start_gets_the_signal,
        a_stranger_at_the_socket_is_neither_awaited_nor_refused;
}

/// A run that ends at once.
const QUICK: &str = "TFLEASH_BINARY=/bin/true terraform";

fn cancel_during_its_slow_run(lab: &Lab, script: &str) -> Run {
    let run = lab.wrapped("-- bash -c").args([script]).spawn_until("ready");
    run.signal(SIGINT);
    run
}

fn named_runs<'a>(done: &'a Done, heading: &str) -> Vec<&'a str> {
    let prefix = format!("tfleash: {heading}: ");
    done.err.lines().filter_map(|line| line.strip_prefix(&prefix)).collect()
}

fn each_later_run_is_named_and_no_earlier_one(lab: &Lab) {
    let (work, prod) = (lab.path("work"), lab.mkdir("work/prod"));
    let script = format!(
        "trap : INT; {QUICK} plan; terraform apply; {QUICK} apply; echo $?; {QUICK} -chdir=prod destroy; {QUICK} apply -destroy"
    );
    let done = cancel_during_its_slow_run(lab, &script).wait();
    let (apply, destroy) = (format!("apply in {}", work.display()), format!("destroy in {}", prod.display()));
    assert_eq!(named_runs(&done, "the cancel cut short"), [&apply], "{done:?}");
    assert_eq!((named_runs(&done, "refused after the cancel"), &*done.out()), (vec![&*apply], "125\n"), "{done:?}");
    assert_eq!(named_runs(&done, "started after the cancel"), [&destroy, &apply], "{done:?}");
}

fn a_later_run_that_was_cut_short_is_named_once(lab: &Lab) {
    let prod = lab.mkdir("work/prod");
    let script = "trap : INT TERM; terraform apply; cd prod; terraform destroy";
    let run = cancel_during_its_slow_run(lab, script);
    lab.wait_for_file("work/prod/ready");
    // Signals within a second of the first are the same cancel.
    eventually("a second cancel to count", || {
        run.signal(SIGTERM);
        lab.path("work/prod/signals").exists()
    });
    let done = run.wait();
    assert_has(&done.err, &format!("the cancel cut short: destroy in {}", prod.display()));
    assert_lacks(&done.err, "started after the cancel");
}

fn a_later_runs_name_stays_text(lab: &Lab) {
    lab.mkdir("work/a\n::error::\x1b[2J");
    let done = cancel_during_its_slow_run(lab, &format!("trap : INT; terraform apply; cd a*; {QUICK} plan")).wait();
    let name = format!(r"plan in {}/a\n::error::\u{{1b}}[2J", lab.path("work").display());
    assert_eq!(named_runs(&done, "started after the cancel"), [name], "{done:?}");
}

fn a_destroy_that_was_cut_short_is_not_followed_by_another(lab: &Lab) {
    let later = ["destroy", "apply -destroy", "output"].map(|args| format!("{QUICK} {args}; echo $?")).join("; ");
    for first in ["terraform destroy".into(), format!("{:?} -- terraform destroy", tfleash())] {
        let done = cancel_during_its_slow_run(lab, &format!("rm -f signals; trap : INT; {first}; {later}")).wait();
        assert_eq!(done.out(), "125\n125\n0\n", "{first}");
        std::fs::remove_file(lab.path("work/ready")).unwrap();
    }
}

fn a_nested_job_that_starts_after_the_cancel_may_apply(lab: &Lab) {
    let nested = format!("TFLEASH_BINARY=/bin/true {:?} -- terraform apply; echo $?", tfleash());
    assert_eq!(cancel_during_its_slow_run(lab, &format!("trap : INT; terraform apply; {nested}")).wait().out(), "0\n");
}

/// It survives any signal, and hides the status of the apply that follows.
fn between_runs() -> String {
    format!("trap : INT HUP; sh -c 'touch ready; exec sleep 300'; {QUICK} apply; echo status=$?")
}

fn a_job_whose_apply_was_refused_does_not_exit_0(lab: &Lab) {
    let done = cancel_during_its_slow_run(lab, &between_runs()).wait().expect(130);
    assert_eq!(done.out(), "status=125\n");
    assert_has(&done.err, "tfleash: the job is cancelled, so apply in ");
}

fn a_sighup_bans_no_apply(lab: &Lab) {
    let run = lab.wrapped("-- bash -c").args([between_runs()]).spawn_until("ready");
    run.signal(SIGHUP);
    assert_eq!(run.wait().expect(0).out(), "status=0\n");
}

/// The apply begins within milliseconds of the key, which is a race: hence the repeats.
fn a_ctrl_c_that_found_no_run_bans_no_apply(lab: &Lab) {
    for _ in 0..20 {
        let (mut pty, run) = Pty::start(lab.wrapped("-- bash -c").args([between_runs()]));
        lab.wait_for_file("work/ready");
        pty.press(CTRL_C);
        run.wait().expect(0);
        assert_eq!(pty.screen(), "^Cstatus=0\r\n");
        std::fs::remove_file(lab.path("work/ready")).unwrap();
    }
}

fn a_script_that_outlives_its_cancelled_job_starts_no_apply(lab: &Lab) {
    // `&` leaves it deaf to SIGINT.
    let script = format!("(terraform apply; read -r <go; {QUICK} apply; echo $? >status) & wait");
    lab.shell("mkfifo go").ok();
    let run = lab.wrapped("-- bash -c").args([script]).envs("TFLEASH_KILL_AFTER=0").spawn_until("ready");
    run.signal(SIGINT);
    run.wait();
    lab.write("work/go", "\n");
    lab.wait_until_empty();
    assert_eq!(lab.read("work/status"), "125\n");
}

/// As a provisioner does in the teardown of a `test`.
fn a_run_that_an_engine_calls_while_it_stops_does_not_wait(lab: &Lab) {
    let engine = format!("trap '{QUICK} output; exit 1' INT TERM; touch ready; while :; do sleep 0.02; done");
    let job =
        lab.wrapped("-- bash -c").args(["terraform test; true"]).env("TFLEASH_BINARY", lab.script("engine", &engine));
    let run = job.spawn_until("ready");
    run.signal(SIGTERM);
    run.wait().expect_signal(SIGTERM);
}

fn a_stranger_at_the_socket_is_neither_awaited_nor_refused(lab: &Lab) {
    let script = "echo $TFLEASH_SCRIPT_SOCKET >socket; trap : INT; terraform apply; touch on; until [ -e go ]; do sleep 0.02; done";
    let job = cancel_during_its_slow_run(lab, script);
    lab.wait_for_file("work/on");
    let socket = lab.read("work/socket");
    let stranger = lab.wrapped("apply").dir("other").env("TFLEASH_SCRIPT_SOCKET", socket.trim()).spawn_until("ready");
    lab.write("work/go", "");
    job.wait();
    assert!(stranger.top.is_alive() && lab.read("other/signals").is_empty());
}

/// Its engine goes on until `work/end` is written.
fn cancel_a_slow_stop(lab: &Lab, job: &str) -> Run {
    let engine = "trap 'touch told' INT TERM; touch ready; until [ -e end ]; do sleep 0.02; done";
    let run =
        lab.wrapped("-- bash -c").args([job]).env("TFLEASH_BINARY", lab.script("engine", engine)).spawn_until("ready");
    run.signal(SIGTERM);
    lab.wait_for_file("work/told");
    run
}

fn a_script_that_is_not_waiting_for_its_run_gets_no_further(lab: &Lab) {
    let step = "sh -c 'until [ -e told ]; do sleep 0.02; done; touch stepped'";
    lab.write("work/Makefile", format!("all: a c\na:\n\tterraform apply\nb:\n\t{step}\nc: b\n\ttouch deployed\n"));
    for job in [format!("terraform apply & {step}; touch deployed; wait"), "exec make -j2".into()] {
        let run = cancel_a_slow_stop(lab, &job);
        lab.wait_for_file("work/stepped");
        lab.write("work/end", "");
        run.wait();
        assert!(!lab.path("work/deployed").exists(), "{job}");
        lab.shell("rm ready told stepped end").ok();
    }
}

/// `timeout` has a process group of its own.
fn a_run_that_was_waiting_to_start_gets_the_signal(lab: &Lab) {
    let other = "until [ -e told ]; do sleep 0.02; done; TFLEASH_BINARY=./destroyer timeout 300 terraform destroy";
    lab.script("work/destroyer", "touch destroyed");
    let run = cancel_a_slow_stop(lab, &format!("({other}) & terraform apply"));
    eventually("the other run to wait", || lab.processes().iter().any(|process| process.name == "timeout"));
    lab.write("work/end", "");
    run.wait();
    lab.wait_until_empty();
    assert!(!lab.path("work/destroyed").exists());
}
