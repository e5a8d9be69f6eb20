//! The summary and the report claim only what tfleash saw.

use crate::support::*;

cases! {
    Modern: without_progress_it_does_not_know_what_was_in_flight;
    Every: a_deadline_in_the_wait_for_a_lock_names_its_holder, a_console_that_is_killed_is_said_to_hold_only_a_lock_that_it_took;
    One: a_create_that_the_first_interrupt_cuts_short_is_named, a_refused_unlock_is_never_called_free,
        a_refused_upload_is_told_of_while_its_file_is_there, a_plan_that_dies_of_sigquit_has_crashed;
    StandIn: a_move_to_or_from_cloud_writes_state, cloud_keeps_its_lock_after_a_refused_upload,
        the_advice_is_in_an_annotation_that_is_cut;
}

const AT_ONCE: &str = "TFLEASH_GRACE=0";

fn terminate(run: Run) -> Done {
    run.signal(SIGTERM);
    run.wait()
}

fn without_progress_it_does_not_know_what_was_in_flight(lab: &Lab) {
    let _backend = lab.prepare("stuck");
    let said = if lab.engine.name() == "tofu" {
        terminate(lab.wrapped("apply -auto-approve -concise").envs(AT_ONCE).spawn_until("stuck")).expect(124).err
    } else {
        // With this mode, the engine has to write to the terminal itself.
        forced_at_a_terminal(lab, "tostop")
    };
    assert_has(&said, "it is not known what was in flight");
    assert_has(&said, "run `tfleash self recover --log FILE`");
    assert_lacks(&said, "no resource in flight");
    assert_lacks(&said, "too many open files");
    assert_eq!((&lab.report()["saw_progress"], &lab.steps()[1]), (&json!(false), &"disconnect".to_owned()));
    let recovered = lab.wrapped("self recover -- -var phase=never").run().expect(1);
    assert_has(&recovered.out(), "give its output with --log");
}

/// `mode` is an argument for `stty`.
fn forced_at_a_terminal(lab: &Lab, mode: &str) -> String {
    let _ = std::fs::remove_file(lab.path("work/stuck"));
    let (mut pty, run) =
        Pty::start(lab.shell(&format!("stty {mode}; exec $TFLEASH apply -auto-approve")).envs(AT_ONCE));
    lab.wait_for_file("work/stuck");
    run.signal(SIGTERM);
    pty.wait_for("forced stop");
    run.wait().expect(124);
    pty.screen()
}

fn a_refused_unlock_is_never_called_free(lab: &Lab) {
    let backend = lab.prepare("stuck");
    backend.refuse_unlock(true);
    for mode in ["tostop", "-tostop"] {
        backend.set_lock(&Value::Null);
        let screen = forced_at_a_terminal(lab, mode);
        assert_has(&screen, "Error releasing the state lock");
        assert_lacks(&screen, "should be free");
    }
    for format in ["", "-json"] {
        backend.set_lock(&Value::Null);
        let done = terminate(lab.wrapped(&format!("apply -auto-approve {format}")).envs(AT_ONCE).spawn_until("stuck"));
        assert_has(&done.err, "the state lock may still be held");
        assert_lacks(&done.err, "should be free");
    }
}

fn a_create_that_the_first_interrupt_cuts_short_is_named(lab: &Lab) {
    const WORDS: &str = "Error releasing the state lock";
    let body = "provisioner \"local-exec\" { command = \"touch waiting; exec sleep 300\" }";
    lab.write(
        "work/main.tf",
        format!("resource \"terraform_data\" \"नाम\" {{\n for_each = toset([{WORDS:?}])\n {body}\n}}\n"),
    );
    for format in ["", "-json"] {
        let done = terminate(lab.wrapped(&format!("apply -auto-approve {format}")).spawn_until("waiting")).expect(1);
        assert_has(&done.err, &format!("tfleash: in flight: terraform_data.नाम[{WORDS:?}] (create, "));
        assert_lacks(&done.err, "force-unlock");
        assert_eq!(
            (&lab.report()["outcome"], &lab.report()["lock_may_be_held"]),
            (&json!("interrupted"), &json!(false))
        );
    }
}

fn a_deadline_in_the_wait_for_a_lock_names_its_holder(lab: &Lab) {
    let backend = lab.prepare("quick");
    backend.set_lock(&json!({"ID": "held-1", "Who": "ci@elsewhere", "Created": "2026-01-02T03:04:05.6Z"}));
    // The keeper is stopped as it starts the engine, so the deadline is noticed only once that waits.
    let shim = lab.script("shim", &format!("kill -STOP $PPID; exec {:?} \"$@\"", lab.engine.path));
    for (earlier, format) in ["", "-json"].into_iter().enumerate() {
        let apply = lab.wrapped(&format!("apply -auto-approve -lock-timeout=5m {format}"));
        let run = apply.env("TFLEASH_BINARY", &shim).envs("TFLEASH_TIMEOUT=2s").spawn();
        let run = run.wait_until("its wait", |_| backend.runs_refused() > earlier);
        run.keeper().signal(SIGCONT);
        let said = run.wait().expect(124).messages().concat();
        assert_lacks(&said, "should be free");
        // This engine shows only the holder's ID.
        let (who, created, holder) = match lab.engine.is_old() {
            true => ("", "", "another run holds it"),
            false => {
                ("ci@elsewhere", "2026-01-02T03:04:05.6Z", "ci@elsewhere has held it since 2026-01-02T03:04:05.6Z")
            }
        };
        assert_has(&said, &format!("never had the state lock: {holder} (ID held-1)"));
        assert_eq!(
            lab.report()["blocked_by"],
            json!({"id": "held-1", "who": who, "created": created, "operation": ""})
        );
    }
}

fn a_refused_upload_is_told_of_while_its_file_is_there(lab: &Lab) {
    let backend = lab.prepare("quick");
    backend.set_uploads(Uploads::Refused);
    let said = lab.wrapped("apply -auto-approve").run().expect(1).messages().concat();
    assert_has(&said, "state push errored.tfstate");
    assert_eq!((&lab.report()["outcome"], &lab.report()["errored_state"]), (&json!("completed"), &json!(true)));
    assert_has(&lab.wrapped("plan").ok().err, "errored.tfstate is here");
    assert_eq!(lab.report()["errored_state"], false);
    let without_journal = lab.wrapped("self recover").envs("TFLEASH_JOURNAL=off").run().expect(1);
    assert_has(&without_journal.out(), "state push errored.tfstate");
    std::fs::remove_file(lab.path("work/errored.tfstate")).unwrap();
    assert_lacks(&lab.wrapped("plan").ok().err, "errored.tfstate");
}

fn a_plan_that_dies_of_sigquit_has_crashed(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let run = lab.wrapped("plan -detailed-exitcode -var phase=plan").spawn_until("stuck");
    run.engine().signal(SIGQUIT);
    assert_has(&run.wait().expect(2).messages().concat(), "the state lock may still be held");
    assert_eq!((&lab.report()["outcome"], &lab.report()["lock_may_be_held"]), (&json!("crashed"), &json!(true)));
    assert!(backend.is_locked());
}

fn a_console_that_is_killed_is_said_to_hold_only_a_lock_that_it_took(lab: &Lab) {
    let backend = lab.prepare("quick");
    let (mut pty, run) = Pty::start(lab.wrapped("console"));
    pty.wait_for("> ");
    run.engine().signal(SIGKILL);
    run.wait();
    assert_eq!(pty.screen().contains("state lock may still be held"), backend.is_locked(), "{}", pty.screen());
    assert_eq!(lab.report()["lock_may_be_held"], backend.is_locked());
}

const CLOUD: &str = "{\n  \"backend\": {\n    \"type\": \"cloud\"\n  }\n}";

fn a_move_to_or_from_cloud_writes_state(lab: &Lab) {
    for (noted, config, may_write) in
        [(CLOUD, "", true), (&CLOUD.replace("cloud", "s3"), "terraform {\n  cloud {}\n}", true), ("{}", "", false)]
    {
        lab.write("work/.terraform/terraform.tfstate", noted);
        lab.write("work/main.tf", config);
        lab.scripted("kill -KILL $$", "init").run();
        assert_eq!(lab.report()["lock_may_be_held"], may_write, "{noted} {config}");
    }
}

fn cloud_keeps_its_lock_after_a_refused_upload(lab: &Lab) {
    for (backend, is_kept) in [("cloud", true), ("remote", true), ("s3", false)] {
        lab.write("work/.terraform/terraform.tfstate", CLOUD.replace("cloud", backend));
        let said = lab.scripted("touch -d '1 second' errored.tfstate; exit 1", "apply").run().expect(1).err;
        assert_eq!((said.contains("may still be held"), &lab.report()["lock_may_be_held"]), (is_kept, &json!(is_kept)));
    }
}

fn the_advice_is_in_an_annotation_that_is_cut(lab: &Lab) {
    let engine = "for n in {1..30}; do printf 'a.b%0400d: Creating...\\n' $n; done; kill -KILL $$";
    let said = lab.scripted(engine, "apply").envs("GITHUB_ACTIONS=true").run().err;
    let annotation = said.lines().find_map(|line| line.strip_prefix("::error title=tfleash::")).unwrap();
    assert!((3000..=4096).contains(&annotation.len()), "{annotation}");
    assert_has(annotation, "tfleash self recover");
}
