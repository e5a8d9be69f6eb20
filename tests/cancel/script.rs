//! `tfleash -- CMD` with a real engine: what a script sees of it, and how it is stopped.

use crate::cancel::signals::{assert_one_graceful_stop, mid_apply};
use crate::support::*;

cases! {
    StandIn: without_proc_it_does_not_blame_tmpdir;
    Every: an_engine_called_through_make_is_supervised;
    One: tfleash_stays_for_an_inner_ladder_after_the_shell_has_died, tfleash_works_as_pid_1_on_a_read_only_root,
        with_nowhere_for_links_it_says_so_and_still_waits;
    StandIn: only_installed_engines_appear, the_signal_goes_to_the_group_as_it_is, the_status_is_the_commands,
        tfleash_waits_for_a_background_run_and_not_for_a_daemon, tfleashs_death_stops_the_script, a_run_in_another_group_hears_the_signal,
        a_signal_to_every_process_is_not_doubled;
}

/// With the engine on `PATH`, as on a user's machine.
fn script<'a>(lab: &'a Lab, line: &str) -> Cmd<'a> {
    let path = format!("{}:/usr/bin:/bin", lab.engine.path.parent().unwrap().display());
    lab.wrapped("-- sh -c").args([line]).unset("TFLEASH_BINARY").env("PATH", path)
}

fn an_engine_called_through_make_is_supervised(lab: &Lab) {
    let backend = lab.prepare("slow");
    lab.write("work/Makefile", format!("all:\n\t{} apply -auto-approve\n", lab.engine.name()));
    let run = mid_apply(script(lab, &format!("{:?}; echo went on", tool("make"))));
    run.signal(SIGTERM);
    assert_one_graceful_stop(lab, &backend, &run.wait().expect_signal(SIGTERM).out());
    assert_eq!(tree(&lab.path("tmp")), [""; 0], "the links are gone");
}

fn tfleash_stays_for_an_inner_ladder_after_the_shell_has_died(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let line = format!("trap 'exit 9' TERM; {} apply -auto-approve & wait", lab.engine.name());
    let run = script(lab, &line).envs("TFLEASH_GRACE=1s").spawn_until("stuck");
    run.signal(SIGTERM);
    assert_has(&run.wait().expect(9).err, "forced stop");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

/// Stops an apply under PID 1, where all but the lab's own folders is read-only.
fn on_a_read_only_root(lab: &Lab, mounts: &str) -> Done {
    let backend = lab.prepare("slow");
    let line = format!("TMPDIR=$LAB/tmp {} apply -auto-approve; echo went on", lab.engine.name());
    let lock_down = format!(
        "set -e; mount --bind $LAB $LAB; cd $PWD; for dir in / /tmp /run /var/tmp /dev/shm; do ! mountpoint -q $dir || mount -o remount,bind,ro $dir; done; {mounts}; exec \"$@\""
    );
    let run = mid_apply(script(lab, &line).unset("TMPDIR").under(["sh", "-c", &lock_down, "sh"]).in_namespace());
    run.top.children()[0].signal(SIGTERM);
    let done = run.wait().expect(143);
    backend.assert_saved_and_unlocked();
    done
}

fn tfleash_works_as_pid_1_on_a_read_only_root(lab: &Lab) {
    assert_lacks(&on_a_read_only_root(lab, "mount -t tmpfs -o noexec none /dev/shm").err, "links");
    assert_eq!(lab.steps(), ["interrupt"]);
}

fn with_nowhere_for_links_it_says_so_and_still_waits(lab: &Lab) {
    assert_has(&on_a_read_only_root(lab, "true").err, "engine directly; point TMPDIR at a writable folder");
}

fn without_proc_it_does_not_blame_tmpdir(lab: &Lab) {
    let hide = ["unshare", "--mount", "sh", "-c", "mount -t tmpfs none /proc && exec \"$@\"", "sh"];
    let done = lab.wrapped("-- sh -c").args(["exit 7"]).under(hide).in_namespace().run().expect(7);
    assert_has(&done.err, "engine directly; mount /proc");
    assert_lacks(&done.err, "TMPDIR");
}

fn only_installed_engines_appear(lab: &Lab) {
    lab.script("engines/tofu", "true");
    lab.link(tfleash(), "links/terraform");
    let found = |dirs: &[&str]| {
        let path = std::env::join_paths(dirs.iter().map(|dir| lab.path(dir))).unwrap();
        lab.wrapped("-- /bin/sh -c")
            .args(["/bin/ls ${PATH%%:*}"])
            .under(["env".into(), format!("PATH={}", path.display())])
            .unset("TFLEASH_BINARY")
            .ok()
            .out()
    };
    assert_eq!(found(&["links", "engines"]), "tofu\n");
    assert_eq!(found(&["links"]), "");
}

fn the_signal_goes_to_the_group_as_it_is(lab: &Lab) {
    let child = lab.script("child", "for name in INT TERM HUP USR1; do trap \"echo $name; exit 5\" $name; done; touch ready; while :; do sleep 0.02; done");
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGUSR1] {
        let run = script(lab, &format!("trap : INT TERM HUP USR1; {child:?}; exit $?")).spawn_until("ready");
        run.signal(signal);
        assert_eq!(format!("SIG{}", run.wait().expect(5).out()), format!("{signal}\n"));
    }
}

fn the_status_is_the_commands(lab: &Lab) {
    let done = script(lab, "echo out; echo err >&2; exit 42").run().expect(42);
    assert_eq!((&*done.out(), &*done.err), ("out\n", "err\n"));
    assert_has(&lab.wrapped("-- no-such-command").run().expect(127).err, "no-such-command");
    lab.wrapped("-- /etc/passwd").run().expect(126);
    lab.wrapped("--").run().expect(125);
}

fn tfleash_waits_for_a_background_run_and_not_for_a_daemon(lab: &Lab) {
    let engine = lab.script(
        "engine",
        "touch began; while [ -e /proc/$SHELL_PID/exe ]; do sleep 0.02; done; sleep 0.3; touch ended",
    );
    let line = "sleep 300 & SHELL_PID=$$ terraform apply & until [ -e began ]; do sleep 0.02; done; exit 3";
    script(lab, line).env("TFLEASH_BINARY", engine).run().expect(3);
    assert!(lab.path("work/ended").exists());
    assert_eq!(lab.processes().iter().map(|process| &process.name).collect::<Vec<_>>(), ["sleep"]);
}

fn tfleashs_death_stops_the_script(lab: &Lab) {
    let run =
        script(lab, "terraform apply; touch went-on").env("TFLEASH_BINARY", &lab.engine.path).spawn_until("ready");
    run.signal_group(SIGKILL);
    lab.wait_until_empty();
    assert_eq!(lab.read("work/signals"), "INT\n");
    assert!(!lab.path("work/went-on").exists() && tree(&lab.path("tmp")).is_empty());
}

fn a_run_in_another_group_hears_the_signal(lab: &Lab) {
    for prefix in ["timeout 1h", "setsid -w"] {
        let line = format!("{prefix} terraform apply; true");
        let run = script(lab, &line).env("TFLEASH_BINARY", &lab.engine.path).spawn_until("ready");
        run.signal(SIGTERM);
        run.wait().expect_signal(SIGTERM);
        assert_eq!(lab.report()["cause"], "SIGTERM");
    }
    assert_eq!(lab.read("work/signals"), "INT\nINT\n");
}

fn a_signal_to_every_process_is_not_doubled(lab: &Lab) {
    let run = lab.wrapped("--").args([&lab.engine.path]).envs("STOPS_AT=2").spawn_until("ready");
    [run.engine(), run.keeper(), run.top.clone()].iter().for_each(|process| process.signal(SIGTERM));
    eventually("the first signal", || !lab.read("work/signals").is_empty());
    run.signal(SIGINT);
    run.wait().expect(1);
    assert_eq!(lab.read("work/signals"), "TERM\nINT\n");
}
