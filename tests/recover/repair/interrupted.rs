//! If `recover` is killed, or another run writes while it works, the state is the old one, that run's or the repaired one.

use std::path::PathBuf;

use super::changes::REPLACEMENTS;
use super::stack::*;
use crate::support::*;

cases! {
    Modern, Full: a_recover_that_is_killed_at_each_step_leaves_the_old_state_or_the_repaired_one;
    Modern, Slow: a_recover_that_is_killed_in_its_upload_can_be_run_again,
        a_write_between_the_pull_and_the_push_is_kept, a_first_write_between_the_pull_and_the_push_is_kept;
}

/// An engine that runs `body`, in which `$step` is its command, such as `plan` or `state-push`.
fn shim(lab: &Lab, body: &str) -> PathBuf {
    let name = lab.engine.name();
    let script = format!(
        r#"engine={:?}
        words=()
        for word; do [[ $word = -* ]] || words+=("$word"); done
        step=${{words[0]}}
        [[ $step = state ]] && step=state-${{words[1]}}
        {body}"#,
        lab.engine.path
    );
    lab.script(&format!("shim/{name}"), &script)
}

fn a_recover_that_is_killed_at_each_step_leaves_the_old_state_or_the_repaired_one(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(REPLACEMENTS);
    stack.go_live();
    let made = stack.kill(APPLY);
    let old_state = backend.state();
    let in_cluster = stack.in_cluster();

    // It hangs after a step that no earlier `recover` got to, such as a second plan. So each gets one step further.
    let engine = shim(
        lab,
        r#""$engine" "$@"
        status=$?
        echo $step >>$LAB/steps
        reached=$LAB/reached/$step-$(grep -cx $step $LAB/steps)
        [[ -e $reached ]] || { touch $reached $LAB/hanging; sleep 300; }
        exit $status"#,
    );
    lab.mkdir("reached");
    let mut states_after_a_kill = Vec::new();
    loop {
        lab.write("steps", "");
        let run = stack.recover("--unlock").env("TFLEASH_BINARY", &engine).spawn();
        eventually("the next step, or the end", || lab.path("hanging").exists() || !run.top.is_alive());
        if std::fs::remove_file(lab.path("hanging")).is_err() {
            run.wait().expect(0);
            break;
        }
        lab.kill_everything();
        states_after_a_kill.push(backend.state());
    }

    let repaired_state = backend.state();
    states_after_a_kill.dedup();
    assert!(states_after_a_kill == [old_state, repaired_state], "the state did not go from old to repaired at once");
    assert_eq!(stack.in_cluster(), in_cluster);
    stack.assert_whole(&made);
}

/// The push holds the lock, so this leaves one that no journal explains.
fn a_recover_that_is_killed_in_its_upload_can_be_run_again(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    let made = stack.kill(APPLY);
    let old_state = backend.state();

    backend.set_uploads(Uploads::Held);
    stack.recover("--unlock").spawn().wait_until("its upload", |_| backend.is_holding_an_upload());
    lab.kill_everything();
    backend.set_uploads(Uploads::Refused);
    backend.set_uploads(Uploads::Accepted);
    assert!(backend.state() == old_state);

    let lock = backend.lock();
    let under_the_lock = stack.recover("--unlock").run().expect(1);
    assert_verdict(&under_the_lock, GENERATED, "will_import");
    assert_eq!(backend.lock(), lock);
    stack.recover(&format!("--unlock={}", lock["ID"].as_str().unwrap())).ok();
    stack.assert_whole(&made);
}

fn a_write_between_the_pull_and_the_push_is_kept(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    write_just_before_the_push(lab, &stack, &backend);
}

/// An empty state has no lineage, and `state push` overwrites anything with a state that has none.
fn a_first_write_between_the_pull_and_the_push_is_kept(lab: &Lab) {
    let backend = Backend::start();
    write_just_before_the_push(lab, &Stack::on_http(lab, &backend), &backend);
}

fn write_just_before_the_push(lab: &Lab, stack: &Stack, backend: &Backend) {
    let made = stack.kill(APPLY);
    // A push under `-chdir` is to the private copy.
    let engine = shim(
        lab,
        r#"if [[ $step = state-push && $1 != -chdir=* ]]; then
            touch $LAB/pushing
            until [[ -e $LAB/written ]]; do sleep 0.05; done
        fi
        exec "$engine" "$@""#,
    );
    let recover = stack.recover("--unlock").env("TFLEASH_BINARY", engine).spawn_until("../pushing");
    lab.write("work/more.tf", r#"resource "terraform_data" "of_the_other_run" {}"#);
    stack.bare(APPLY).args(["-target=terraform_data.of_the_other_run"]).ok();
    std::fs::remove_file(lab.path("work/more.tf")).unwrap();
    let other_runs_state = backend.state();
    lab.write("written", "");

    let overtaken = recover.wait();
    assert!(backend.has("terraform_data.of_the_other_run"), "the other run's write is lost: {overtaken:?}");
    if !overtaken.status.success() {
        assert!(backend.state() == other_runs_state, "{overtaken:?}");
        assert_lacks(&overtaken.out(), "\"imported\"");
        stack.recover("").ok();
    }
    assert!(uids_in(&backend.state()).is_superset(&made));
    stack.assert_whole(&made);
}
