//! With no shim and no script, tfleash is never worse than the bare engine.

use std::time::Duration;

use crate::cancel::bare_and_wrapped::Way::{self, Wrapped};
use crate::cancel::bare_and_wrapped::{CTRL_C, afresh, both_ways, output, output_of_failure, stuck_call};
use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    One: a_cancel_just_after_the_start_creates_nothing, a_run_that_was_stopped_by_name_still_stops_in_order,
        a_providers_tunnel_is_no_orphan, a_providers_detached_tunnel_is_no_orphan,
        a_tunnel_that_serves_a_plugin_socket_is_no_orphan, a_stuck_test_has_a_grace_by_default,
        a_stuck_test_is_freed_and_its_teardown_left_alone, a_second_ctrl_c_warns_of_the_third;
}

fn engine<'a>(lab: &'a Lab, way: Way, args: &str) -> Cmd<'a> {
    way.engine(lab, &lab.engine.path, args)
}

fn a_cancel_just_after_the_start_creates_nothing(lab: &Lab) {
    both_ways(lab, |lab, way| {
        // With no provider to start, the apply is as quick as one can be.
        let backend = Backend::start();
        lab.write("work/main.tf", backend.config() + r#"resource "terraform_data" "done" {}"#);
        lab.bare("init").ok();
        for _ in 0..5 {
            let run = engine(lab, way, "apply -auto-approve").spawn();
            std::thread::sleep(Duration::from_millis(20));
            run.signal(SIGTERM);
            let text = output_of_failure(run);
            assert_lacks(&text, "Creating...");
            assert!(!backend.has("terraform_data.done") && !backend.is_locked(), "{text}");
        }
        if way == Wrapped {
            lab.assert_nothing_left();
        }
    });
}

/// The keeper bears the engine's name, so it is stopped too, and the group's SIGCONT does not reach it.
fn a_run_that_was_stopped_by_name_still_stops_in_order(lab: &Lab) {
    both_ways(lab, |lab, way| {
        let backend = lab.prepare("slow");
        let run = mid_apply(engine(lab, way, "apply -auto-approve"));
        let named: Vec<Proc> = lab.processes().into_iter().filter(|it| it.name == lab.engine.name()).collect();
        assert!(!named.is_empty());
        for process in &named {
            process.signal(SIGSTOP);
            eventually("it to stop", || process.is_stopped());
        }
        run.signal_group(SIGTERM);
        run.signal_group(SIGCONT);
        way.assert_in_order(lab, &backend, &output_of_failure(run));
    });
}

/// The fixture's tunnel is a plugin server, as its provider has no other mode. Most real ones are not.
#[derive(Clone, Copy, PartialEq)]
enum PluginSocket {
    Kept,
    Removed,
}

/// Another job runs `init` on the same cache, while an apply depends on the tunnel that `launcher` has started.
fn the_tunnel_survives_an_init(lab: &Lab, launcher: &str, socket: PluginSocket) {
    for apply in [Way::Bare, Wrapped] {
        afresh(lab, &format!("{launcher}, and a {apply:?} apply"), |lab| {
            lab.use_cache();
            let backend = lab.prepare("tunnel");
            let run = mid_apply(engine(lab, apply, "apply -auto-approve").env("TF_VAR_launcher", launcher));
            let tunnel = Proc::of(lab.read("work/tunnel.pid").trim().parse().unwrap()).unwrap();
            assert!(tunnel.is_provider());
            if socket == PluginSocket::Removed {
                std::fs::remove_file(lab.read("work/tunnel.out").split('|').nth(3).unwrap()).unwrap();
            }

            lab.module("tunnel", "next");
            lab.write("next/.terraform.lock.hcl", lab.read("work/.terraform.lock.hcl"));
            for init in [Way::Bare, Wrapped] {
                let done = engine(lab, init, "init").dir("next").ok();
                assert!(tunnel.is_alive(), "a {init:?} init killed the tunnel: {}", done.err);
            }
            lab.write("work/go", "");
            run.wait().expect(0);
            backend.assert_saved_and_unlocked();
        });
    }
}

fn a_providers_tunnel_is_no_orphan(lab: &Lab) {
    the_tunnel_survives_an_init(lab, "env", PluginSocket::Removed);
}

fn a_providers_detached_tunnel_is_no_orphan(lab: &Lab) {
    the_tunnel_survives_an_init(lab, "setsid -f", PluginSocket::Removed);
}

fn a_tunnel_that_serves_a_plugin_socket_is_no_orphan(lab: &Lab) {
    for launcher in ["env", "setsid -f"] {
        the_tunnel_survives_an_init(lab, launcher, PluginSocket::Kept);
    }
}

/// `test` keeps its state in memory. The teardown takes longer than the grace and the kill-after together.
fn a_stuck_test_is_freed_and_its_teardown_left_alone(lab: &Lab) {
    both_ways(lab, |lab, way| {
        lab.prepare_local("stuck-test");
        let run = engine(lab, way, "test").envs("TFLEASH_GRACE=1s TFLEASH_KILL_AFTER=200ms").spawn_until("stuck");
        assert!(lab.path("work/made").exists());
        run.signal_group(SIGTERM);
        let done = run.wait();
        assert!(!done.status.success() && !lab.path("work/made").exists(), "{done:?}");
        assert_lacks(&output(&done), "Two interrupts");
        if way == Wrapped {
            assert_eq!(lab.steps(), ["interrupt", "disconnect", "kill_providers", "save"]);
            assert_lacks(&done.err, "the teardown was cut short");
            lab.assert_nothing_left();
        }
    });
}

fn a_stuck_test_has_a_grace_by_default(lab: &Lab) {
    lab.prepare_local("stuck-test");
    let run = engine(lab, Wrapped, "test").spawn_until("stuck");
    run.signal_group(SIGTERM);
    let text = run.wait_for("tfleash: SIGTERM").text();
    assert_has(text.lines().find(|line| line.starts_with("tfleash: SIGTERM")).unwrap(), "3m");
}

fn a_second_ctrl_c_warns_of_the_third(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let (mut pty, run) = Pty::start(engine(lab, Wrapped, "apply -auto-approve"));
    let (provider, _) = stuck_call(lab);
    pty.press(CTRL_C);
    pty.wait_for("press Ctrl-C again");
    // Presses within a second are one cancel.
    std::thread::sleep(Duration::from_millis(1100));
    pty.press(CTRL_C);
    pty.wait_for("a third Ctrl-C");
    pty.wait_for("\n");
    assert_has(pty.screen().lines().find(|line| line.contains("a third Ctrl-C")).unwrap(), "lose");
    assert!(provider.is_alive(), "the warning came too late");
    pty.press(CTRL_C);
    run.wait().expect(124);
    backend.assert_saved_and_unlocked();
}
