//! `ps` shows the keeper under the engine's name, so a person may signal that pid, or both that and the engine.

use crate::support::*;

cases! {
    Every: a_signal_to_the_keeper_alone_stops_the_run;
    One: an_engine_that_has_had_the_signal_too_gets_no_second;
}

fn a_signal_to_the_keeper_alone_stops_the_run(lab: &Lab) {
    let backend = lab.prepare("slow");
    let run = lab.wrapped("apply -auto-approve").env("TFLEASH_GRACE", "never").spawn_until("waiting");
    run.keeper().signal(SIGTERM);
    let done = run.wait().expect(1);
    assert_has(&done.err, "shows no sign of that signal");
    backend.assert_saved_and_unlocked();
}

/// The provider is stuck, so the engine is still there when its silence would count.
fn an_engine_that_has_had_the_signal_too_gets_no_second(lab: &Lab) {
    let backend = lab.prepare("stuck");
    for format in ["", "-json"] {
        let apply = lab.wrapped(&format!("apply -auto-approve {format}"));
        let run = apply.envs("TFLEASH_GRACE=6s TFLEASH_DISCONNECT=off").spawn_until("stuck");
        [run.engine(), run.keeper()].iter().for_each(|process| process.signal(SIGTERM));
        let done = run.wait().expect(124);
        assert_lacks(&done.err, "shows no sign");
        assert_lacks(&done.out(), "Two interrupts");
        backend.assert_saved_and_unlocked();
    }
}
