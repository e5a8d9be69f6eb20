//! A forced stop keeps the state whole.

use crate::support::*;

cases! {
    Every: repeated_forced_stops_never_cut_a_local_state_file, a_refused_upload_is_pointed_out, an_init_that_migrates_after_a_prompt_gets_its_time;
    Modern: a_cancelled_test_finishes_its_teardown;
}

fn repeated_forced_stops_never_cut_a_local_state_file(lab: &Lab) {
    lab.prepare_local("stuck");
    lab.write("work/many.tf", "resource \"time_static\" \"many\" { count = 60 }");
    for _ in 0..if is_full() { 8 } else { 2 } {
        let _ = std::fs::remove_file(lab.path("work/terraform.tfstate"));
        let run = lab
            .wrapped("apply -auto-approve -no-color")
            .envs("TFLEASH_GRACE=0 TFLEASH_DISCONNECT=off")
            .spawn_until("stuck");
        run.signal(SIGTERM);
        let finished = run.wait().expect(124).out().matches("Creation complete").count();
        let state: Value = serde_json::from_str(&lab.read("work/terraform.tfstate")).unwrap();
        let saved: usize = state["resources"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["type"] == "time_static")
            .map(|it| it["instances"].as_array().unwrap().len())
            .sum();
        assert!(finished >= 1 && saved >= finished, "{saved} saved of {finished} finished");
        assert!(!lab.path("work/.terraform.tfstate.lock.info").exists());
    }
}

fn a_refused_upload_is_pointed_out(lab: &Lab) {
    let backend = lab.prepare("stuck");
    backend.set_uploads(Uploads::Refused);
    let forced_stop = || {
        let run = lab
            .wrapped("-chdir=work apply -auto-approve")
            .dir("")
            .envs("TFLEASH_GRACE=0 TFLEASH_DISCONNECT=off")
            .spawn_until("work/stuck");
        run.signal(SIGTERM);
        run.wait().expect(124).messages().concat()
    };
    assert_has(&forced_stop(), "wrote its state to errored.tfstate");
    assert_eq!(Backend::resources_in(lab.read("work/errored.tfstate").as_bytes()), ["time_static.done"]);
    assert!(!backend.is_locked());
    backend.set_uploads(Uploads::Accepted);
    let said = forced_stop();
    assert_has(&said, "errored.tfstate is here");
    assert_lacks(&said, "wrote its state to errored.tfstate");
}

fn a_cancelled_test_finishes_its_teardown(lab: &Lab) {
    lab.prepare_local("teardown");
    let run = lab.wrapped("test").envs("TFLEASH_BUDGET=1s").spawn_until("waiting");
    assert!(lab.path("work/made").exists());
    run.signal(SIGTERM);
    assert_has(&run.wait().err, "the test's teardown has as long as it needs");
    assert_eq!(lab.steps(), ["interrupt"]);
    assert!(!lab.path("work/made").exists());
}

fn an_init_that_migrates_after_a_prompt_gets_its_time(lab: &Lab) {
    lab.prepare_local("quick");
    lab.bare("apply -auto-approve").ok();
    let backend = Backend::start();
    backend.set_uploads(Uploads::Held);
    lab.write("work/backend.tf", backend.config());
    let yes = std::fs::File::open(lab.write("answer", "yes\n")).unwrap();
    let run = lab
        .wrapped("init")
        .envs("TFLEASH_GRACE=0")
        .stream(0, yes)
        .spawn()
        .wait_until("the upload", |_| backend.is_holding_an_upload());
    run.signal(SIGTERM);
    let run = run.wait_for("time to save its state");
    backend.set_uploads(Uploads::Accepted);
    run.wait();
    backend.assert_saved_and_unlocked();
}
