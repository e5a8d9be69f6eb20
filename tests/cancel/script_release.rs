//! Keeping a script from going on must leave nothing stopped, and keep no engine from stopping.

use crate::support::*;

cases! {
    One: a_driver_that_reads_the_engines_log_does_not_block_it, a_shell_that_reads_the_engines_log_does_not_block_it;
    StandIn: su_ends_as_it_does_bare, su_with_a_terminal_of_its_own_goes_on_relaying,
        a_caller_that_the_engine_needs_in_an_unseen_way_is_let_go;
}

fn needs_root() {
    if !nix::unistd::geteuid().is_root() {
        skip("only root can use `su` without a password");
    }
}

fn su_ends_as_it_does_bare(lab: &Lab) {
    needs_root();
    for engine in ["terraform".into(), lab.install_stand_in_engine()] {
        lab.write("work/apply", std::fs::read(&lab.engine.path).unwrap());
        let script = lab.script("deploy", &format!("{} apply; touch next", engine.display()));
        for signal in [SIGINT, SIGTERM] {
            let run = lab.wrapped("-- su -m root -c").args([format!("bash {}", script.display())]).spawn_until("ready");
            run.signal(signal);
            assert!(!run.wait().status.success());
            // Bash carries on after a SIGINT that its child has not died of, and an engine never does.
            assert!(!lab.path("work/next").exists() || (signal == SIGINT && engine.is_absolute()));
            let _ = std::fs::remove_file(lab.path("work/next"));
            lab.wait_until_empty();
        }
    }
    assert_eq!(lab.read("work/signals"), "INT\n".repeat(4));
}

fn su_with_a_terminal_of_its_own_goes_on_relaying(lab: &Lab) {
    needs_root();
    // As it stops, it writes far more than a terminal holds.
    lab.write("work/apply", "trap 'seq 200000; touch saved; exit 1' INT; touch ready; while sleep 0.05; do :; done");
    let engine = lab.install_stand_in_engine();
    for call in ["terraform".as_ref(), engine.as_path()] {
        let script = lab.script("deploy", &format!("{} apply; touch next", call.display()));
        let su = lab.wrapped("-- su --pty -m root -c").args([format!("bash {}", script.display())]);
        let su = su.env("TFLEASH_BINARY", &engine).envs("TFLEASH_GRACE=never TFLEASH_KILL_AFTER=1h");
        let run = su.spawn_until("ready");
        run.signal(SIGTERM);
        run.wait();
        std::fs::remove_file(lab.path("work/saved")).unwrap();
    }
}

/// Trace logging fills a pipe many times over while the engine stops.
fn stops_with_its_log_read_by(lab: &Lab, driver: Cmd) {
    let backend = lab.prepare("slow");
    lab.shell("mkfifo log").ok();
    let run = driver.envs("TF_LOG=trace TF_LOG_PATH=log TFLEASH_GRACE=never").spawn_until("waiting");
    run.signal(SIGTERM);
    run.wait();
    backend.assert_saved_and_unlocked();
}

fn a_driver_that_reads_the_engines_log_does_not_block_it(lab: &Lab) {
    const DRIVER: &str = "
import fcntl, os, subprocess
log = os.open('log', os.O_RDWR)
fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
subprocess.Popen(['terraform', 'apply', '-auto-approve'])
while os.read(log, 4096):
    pass
";
    stops_with_its_log_read_by(lab, lab.wrapped("--").args([tool("python3")]).args(["-c", DRIVER]));
}

fn a_shell_that_reads_the_engines_log_does_not_block_it(lab: &Lab) {
    let shrink = format!("{} -c 'import fcntl; fcntl.fcntl(3, fcntl.F_SETPIPE_SZ, 4096)'", tool("python3").display());
    let driver = format!("exec 3<>log; {shrink}; terraform apply -auto-approve 3<&- & while read -r _ <&3; do :; done");
    stops_with_its_log_read_by(lab, lab.wrapped("-- bash -c").args([driver]));
}

/// The engine can stop only once its caller has answered a question that it leaves in a file.
fn a_caller_that_the_engine_needs_in_an_unseen_way_is_let_go(lab: &Lab) {
    const DRIVER: &str = "
import os, subprocess, time
subprocess.Popen(['terraform', 'apply'])
while not os.path.exists('question'):
    time.sleep(0.01)
open('answer', 'w').close()
time.sleep(300)
";
    let engine = "trap 'touch question' INT TERM; touch ready; until [ -e answer ]; do sleep 0.02; done; exit 1";
    let driver = lab.wrapped("--").args([tool("python3")]).args(["-c", DRIVER]);
    let driver = driver.env("TFLEASH_BINARY", lab.script("bin/terraform", engine));
    let run = driver.env("TFLEASH_GRACE", "never").spawn_until("ready");
    run.signal(SIGTERM);
    run.wait().expect_signal(SIGTERM);
    assert_eq!(lab.report()["outcome"], "interrupted");
}
