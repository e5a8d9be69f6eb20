//! Where the record of a run has no end for a create, or has holes, `recover` gives no all-clear.

use super::stack::*;
use crate::recover::dead_run::kill_at;
use crate::support::*;

cases! {
    Modern, Slow: an_object_whose_provisioner_failed_long_before_the_kill_is_not_lost,
        a_create_in_flight_is_named_though_state_has_an_old_or_tainted_object,
        a_refused_upload_is_repaired_from_the_journal;
    Modern: an_errored_state_that_is_still_there_is_pushed, a_log_that_is_cut_off_gives_no_all_clear;
    One, Slow: an_errored_state_does_not_undo_what_was_written_since;
    Tofu, Slow: a_concise_run_gives_no_all_clear;
}

fn an_object_whose_provisioner_failed_long_before_the_kill_is_not_lost(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    // The engine prints errors only at the end. Until then, a failed create just stops sending heartbeats.
    stack.configure(
        r#"
        resource "kubernetes_config_map" "failed" {
          metadata {
            generate_name = "${local.prefix}-"
          }
          provisioner "local-exec" {
            command = "false"
          }
        }

        data "external" "gate" {
          program    = local.gate
          depends_on = [terraform_data.release]
        }
        "#,
    );
    std::fs::remove_file(lab.path("work/go")).unwrap();
    let run = stack.wrapped(APPLY).spawn().wait_for("(local-exec): Executing");
    // Three heartbeats take at least 30 s. They are counted because a busy engine may print "31s" and never "30s".
    let run = run.wait_until("three heartbeats", |run| run.text().matches("gate: Still reading...").count() >= 3);
    kill_at(lab, run, "data.external.gate");
    lab.write("work/go", "");
    let made = stack.in_cluster();
    assert_eq!((&made - &stack.in_state()).len(), 1);

    let recovered = stack.recover("--unlock").run();
    if recovered.status.success() {
        assert_eq!(stack.in_state(), made, "{recovered:?}");
    } else {
        assert_in_doubt(&recovered.expect(1), "kubernetes_config_map.failed");
    }
}

fn a_create_in_flight_is_named_though_state_has_an_old_or_tainted_object(lab: &Lab) {
    const OLD: &str = "kubernetes_config_map.slow[\"old\"]";
    const TAINTED: &str = "kubernetes_config_map.slow[\"tainted\"]";
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(
        r#"
        resource "kubernetes_config_map" "slow" {
          for_each = { old = var.release, tainted = 1 }
          metadata {
            generate_name = "${local.prefix}-${each.key}-${each.value}-"
          }
          provisioner "local-exec" {
            command = "test ${var.release} = 1 || { touch ${each.key}; sleep 300; }"
          }
        }
        "#,
    );
    stack.go_live();
    stack.bare("taint").args([TAINTED]).ok();
    let run = stack.wrapped(APPLY).spawn();
    let run = run.wait_until("both creates", |_| lab.path("work/old").exists() && lab.path("work/tainted").exists());
    let run =
        run.wait_until("the journal", |_| crate::cancel::status_and_stop::runs(lab)[0]["in_flight"][1].is_object());
    kill_at(lab, run, OLD);
    assert_eq!((&stack.in_cluster() - &stack.in_state()).len(), 2);

    // The first `recover` may remove the entries of the old objects, which must not settle the matter.
    for _ in 0..2 {
        let recovered = stack.recover("--unlock").run().expect(1);
        assert_in_doubt(&recovered, OLD);
        assert_in_doubt(&recovered, TAINTED);
    }
}

/// Returns the objects that only `errored.tfstate` has.
fn apply_with_the_upload_refused(stack: &Stack, backend: &Backend) -> Uids {
    stack.go_live();
    backend.set_uploads(Uploads::Refused);
    stack.wrapped(APPLY).run().expect(1);
    backend.set_uploads(Uploads::Accepted);
    let made = &stack.in_cluster() - &uids_in(&backend.state());
    assert_eq!(made.len(), 2);
    made
}

fn a_refused_upload_is_repaired_from_the_journal(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = apply_with_the_upload_refused(&stack, &backend);
    std::fs::remove_dir_all(lab.path("work")).unwrap();

    let next_job = stack.checkout("next", &backend);
    assert_verdict(&next_job.recover("--unlock").ok(), GENERATED, "imported");
    next_job.assert_whole(&made);
}

fn an_errored_state_that_is_still_there_is_pushed(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = apply_with_the_upload_refused(&stack, &backend);
    let errored = lab.read_existing("work/errored.tfstate");

    stack.recover("--unlock").ok();
    // Restoring objects would not bring back the update of `terraform_data.release`.
    let resources = |state: &[u8]| serde_json::from_slice::<Value>(state).unwrap()["resources"].take();
    assert_eq!(resources(&backend.state()), resources(errored.as_bytes()));
    assert!(!lab.path("work/errored.tfstate").exists());
    let mut files = walkdir::WalkDir::new(lab.path("")).into_iter().flatten();
    let is_a_copy = |file: walkdir::DirEntry| file.file_type().is_file() && lab.read(file.path()) == errored;
    assert!(files.any(is_a_copy), "errored.tfstate was not kept under another name");
    stack.assert_whole(&made);
}

fn an_errored_state_does_not_undo_what_was_written_since(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = apply_with_the_upload_refused(&stack, &backend);
    stack.bare("state rm terraform_data.release").ok();
    stack.recover("--unlock").ok();
    assert!(!backend.has("terraform_data.release") && made.is_subset(&stack.in_state()));
}

/// Kills a run at its gate without looking at a journal, frees its lock, and returns its output.
fn kill_and_unlock(lab: &Lab, backend: &Backend, apply: Cmd) -> String {
    std::fs::remove_file(lab.path("work/go")).unwrap();
    let run = apply.spawn_until("waiting");
    lab.kill_everything();
    lab.write("work/go", "");
    backend.set_lock(&Value::Null);
    run.text()
}

fn a_log_that_is_cut_off_gives_no_all_clear(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    let log = kill_and_unlock(lab, &backend, stack.bare(APPLY));
    // What `recover` reads from a log becomes a journal, so each log gets a folder of its own.
    let recover_up_to = |last_line: &str, journals: &str| {
        let line_begins = log.find(last_line).expect(last_line);
        let line_ends = line_begins + log[line_begins..].find('\n').unwrap();
        lab.write("cut.log", &log[..=line_ends]);
        stack.recover("--log ../cut.log").env("TFLEASH_JOURNAL", lab.path(journals)).run().expect(1)
    };

    let after_the_plan = recover_up_to("Plan: 2 to add", "first");
    assert_verdict(&after_the_plan, NAMED, "unknown");
    assert_verdict(&after_the_plan, GENERATED, "unknown");
    assert_eq!((&stack.in_cluster() - &stack.in_state()).len(), 2);

    let halfway = recover_up_to("named[0]: Creation complete", "second");
    assert_verdict(&halfway, NAMED, "imported");
    assert_verdict(&halfway, GENERATED, "unknown");
    assert_eq!((&stack.in_cluster() - &stack.in_state()).len(), 1);
}

fn a_concise_run_gives_no_all_clear(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    let log = kill_and_unlock(lab, &backend, stack.wrapped(APPLY).args(["-concise"]));
    assert_lacks(&log, "Creation complete");
    lab.write("job.log", log);

    let from_the_log = stack.recover("--log ../job.log").env("TFLEASH_JOURNAL", lab.path("another-machine"));
    for recover in [from_the_log, stack.recover("")] {
        let recovered = recover.run().expect(1);
        assert_verdict(&recovered, NAMED, "unknown");
        assert_verdict(&recovered, GENERATED, "unknown");
    }
}
