//! The relay: the same bytes as bare, and no reader can break a run or hold up the ladder.

use std::io::{PipeReader, PipeWriter, Read, Write};

use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    Every: a_reader_that_is_gone_costs_neither_state_nor_lock, a_reader_that_has_stopped_holds_up_nothing;
    StandIn: bytes_pass_unchanged, a_prompt_shows_before_its_line_ends, a_daemon_with_the_pipe_neither_holds_up_the_exit_nor_dies,
        a_slow_reader_slows_the_engine_and_loses_nothing, a_full_disk_is_no_cancel, a_message_starts_on_a_line_of_its_own,
        a_flood_during_a_cancel_does_not_block_the_engine, parallel_runs_do_not_tear_each_others_lines,
        a_deadline_that_drops_output_says_so;
}

/// A pipe that has no room left.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = nix::fcntl::fcntl(&writer, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    (reader, writer)
}

fn a_reader_that_is_gone_costs_neither_state_nor_lock(lab: &Lab) {
    let backend = lab.prepare("slow");
    for fds in [&[1][..], &[2], &[1, 2]] {
        for is_during in [false, true] {
            backend.forget_state();
            let (reader, writer) = std::io::pipe().unwrap();
            let run = mid_apply(
                fds.iter()
                    .fold(lab.wrapped("apply -auto-approve"), |cmd, &fd| cmd.stream(fd, writer.try_clone().unwrap())),
            );
            let reader = is_during.then_some(reader);
            run.signal(SIGTERM);
            drop(reader);
            let status = run.wait().status;
            // A parallel test's child may hold the reading end for an instant, and then nothing is lost.
            assert!(status.code() == Some(1) || lab.report()["signal"] == "SIGPIPE", "{status}");
            backend.assert_saved_and_unlocked();
            lab.assert_nothing_left();
        }
    }
    // With no signal at all, the failed write is the cancel.
    let done =
        lab.shell("$TFLEASH apply -auto-approve -replace=time_static.done > >(exit)").envs("TFLEASH_GRACE=1s").run();
    assert!(!backend.is_locked() && !done.status.success());
    assert_eq!(lab.report()["cause"], "reader_gone");
}

fn a_reader_that_has_stopped_holds_up_nothing(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let (_reader, writer) = full_pipe();
    let cmd = lab
        .wrapped("apply -auto-approve")
        .envs("TFLEASH_GRACE=1s")
        .stream(1, writer.try_clone().unwrap())
        .stream(2, writer);
    let run = cmd.spawn_until("stuck");
    run.signal(SIGTERM);
    run.wait().expect(124);
    backend.assert_saved_and_unlocked();
    assert_eq!(lab.steps(), ["interrupt", "disconnect", "kill_providers", "save"]);
    lab.assert_nothing_left();
}

fn bytes_pass_unchanged(lab: &Lab) {
    let mut rng = fastrand::Rng::with_seed(1);
    lab.write("work/noise", (0..300_000).map(|_| rng.u8(..)).collect::<Vec<_>>());
    let engine = lab.script(
        "engine",
        "cat noise; for i in {1..2000}; do echo $i; echo e$i >&2; done; head -c $2 /dev/zero; printf end",
    );
    for line in [
        "$RUN apply 0 >a 2>b; cksum a b",
        "$RUN apply 0 2>&1 | cksum",
        "$RUN apply 0 &>a; cksum a",
        "$RUN apply 100000000 2>/dev/null | cksum",
    ] {
        let wrapped = lab.shell(line).env("RUN", tfleash()).env("TFLEASH_BINARY", &engine).ok();
        assert_eq!(wrapped, lab.shell(line).env("RUN", &engine).ok(), "{line}");
    }
}

fn a_prompt_shows_before_its_line_ends(lab: &Lab) {
    let (reader, mut keyboard) = std::io::pipe().unwrap();
    let run =
        lab.scripted("printf 'value: '; read -r x; printf $x", "apply").stream(0, reader).spawn().wait_for("value: ");
    keyboard.write_all(b"yes\n").unwrap();
    assert_eq!(run.wait().expect(0).out(), "value: yes");
}

fn a_daemon_with_the_pipe_neither_holds_up_the_exit_nor_dies(lab: &Lab) {
    let engine = lab.script("engine", "(until [ -e go ]; do sleep 0.02; done; echo late) & echo early");
    lab.shell("$TFLEASH apply >log").env("TFLEASH_BINARY", engine).ok();
    assert_eq!(lab.read("work/log"), "early\n");
    lab.write("work/go", "");
    lab.wait_until_empty();
    assert_eq!(lab.read("work/log"), "early\nlate\n");

    let keeps_only_stderr = lab.script("engine", "sleep 300 >/dev/null & echo value");
    assert_eq!(
        lab.shell("echo \"[$($TFLEASH apply)]\"").env("TFLEASH_BINARY", keeps_only_stderr).ok().out(),
        "[value]\n"
    );
}

fn a_slow_reader_slows_the_engine_and_loses_nothing(lab: &Lab) {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let run = lab
        .scripted("touch ready; head -c 50000000 /dev/zero; touch written", "apply")
        .stream(1, writer)
        .spawn_until("ready");
    reader.read_exact(&mut vec![0; 40_000_000]).unwrap();
    assert!(!lab.path("work/written").exists());
    assert!(run.keeper().figure("status", "RssAnon") < 2000, "the relay does not pile output up");
    assert_eq!(std::io::copy(&mut reader, &mut std::io::sink()).unwrap(), 10_000_000);
    run.wait().expect(0);
}

fn a_full_disk_is_no_cancel(lab: &Lab) {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(lab.scripted("echo one; sleep 0.3; echo two; exit 2", "plan").stream(1, full).run().expect(2).err, "");
}

fn a_message_starts_on_a_line_of_its_own(lab: &Lab) {
    let run = lab.scripted("printf half >&2; exec sleep 300", "apply").spawn().wait_for("half");
    run.signal(SIGTERM);
    assert!(run.wait().err.starts_with("half\ntfleash: SIGTERM"));
}

fn a_flood_during_a_cancel_does_not_block_the_engine(lab: &Lab) {
    let engine =
        "trap 'head -c 30000000 /dev/zero; touch saved; exit 1' INT TERM; touch ready; while :; do sleep 0.02; done";
    let (_reader, writer) = full_pipe();
    let run = lab.scripted(engine, "apply").envs("TFLEASH_GRACE=500ms").stream(1, writer).spawn_until("ready");
    run.signal(SIGTERM);
    run.wait().expect_signal(SIGPIPE);
    assert!(lab.path("work/saved").exists());
}

fn parallel_runs_do_not_tear_each_others_lines(lab: &Lab) {
    let engine = lab.script("engine", "line=$(printf \"$2%.0s\" {1..300}); for _ in {1..1000}; do echo $line; done");
    let line = "{ for letter in a b c; do $TFLEASH plan $letter & done; wait; } | while read -r line; do echo $line; done | sort -u | wc -l";
    assert_eq!(lab.shell(line).env("TFLEASH_BINARY", engine).ok().out(), "3\n");
}

fn a_deadline_that_drops_output_says_so(lab: &Lab) {
    let (_reader, writer) = full_pipe();
    let done = lab.scripted("echo unread", "plan").envs("TFLEASH_TIMEOUT=2s").stream(1, writer).run().expect(124);
    assert_has(&done.err, "nothing is reading its output");
    assert_eq!(lab.report()["cause"], "deadline");
}
