//! After a run was killed outright, the next one is told, and `recover` writes nothing but the state.

use std::path::PathBuf;

use crate::cancel::status_and_stop::{journals, runs};
use crate::support::*;

cases! {
    One: the_next_run_on_that_state_is_told_until_it_is_settled, the_module_is_left_as_it_was,
        a_directory_that_cannot_be_planned_is_an_error, a_delete_that_was_cut_short_is_still_in_state,
        the_journals_of_earlier_releases_are_recovered, a_kill_on_the_heels_of_a_line_gives_no_all_clear;
}

/// Kills every process once the journal has `address` in flight.
pub fn kill_at(lab: &Lab, run: Run, address: &str) {
    let is_there = |run: &Value| run["in_flight"].as_array().unwrap().iter().any(|it| it["address"] == address);
    run.wait_until(address, |_| runs(lab).iter().any(is_there));
    wait_for_quiet(lab);
    lab.kill_everything();
}

/// Until no live journal says that it may be behind its engine's output.
pub fn wait_for_quiet(lab: &Lab) {
    let is_quiet = |journal: &PathBuf| {
        lab.read(journal).lines().rfind(|line| line.contains("\"behind\"")).is_none_or(|line| line.contains("false"))
    };
    eventually("the journals to catch up", || journals(lab).iter().all(is_quiet));
}

/// For a module that waits at a gate, which is open afterwards.
pub fn kill_at_the_gate(lab: &Lab, apply: Cmd) {
    let _ = std::fs::remove_file(lab.path("work/go"));
    kill_at(lab, apply.spawn_until("waiting"), "data.external.gate");
    lab.write("work/go", "");
}

/// The module `killed`, with all its state lost and its lock held.
pub fn killed(lab: &Lab) -> Backend {
    let backend = lab.prepare("killed");
    kill_at_the_gate(lab, lab.wrapped("apply -auto-approve"));
    // On a busy machine the engine may have had time to save some.
    backend.forget_state();
    backend
}

fn the_next_run_on_that_state_is_told_until_it_is_settled(lab: &Lab) {
    let backend = killed(lab);
    let other = Backend::start();
    for (dir, backend) in [("checkout", &backend), ("other", &other)] {
        lab.module("killed", dir);
        lab.write(format!("{dir}/go"), "");
        lab.write(format!("{dir}/backend.tf"), backend.config());
        lab.bare("init").dir(dir).ok();
    }
    let plan = |dir: &str| lab.wrapped("plan -lock=false").dir(dir).ok();
    let told = plan("checkout");
    let [what, advice] = told.messages().try_into().unwrap();
    assert_has(what, "an earlier apply on this state died");
    assert_has(what, "state may be missing random_pet.server[0], random_pet.server[1], ");
    assert_has(what, "it may still hold the lock");
    assert_has(advice, "run `tfleash self recover`");
    assert_has(&told.out(), "3 to add");
    assert_eq!(plan("other").err, "");

    lab.wrapped("self recover --unlock").ok();
    assert_has(&plan("checkout").out(), "No changes.");
    assert_eq!(lab.wrapped("apply -auto-approve").ok().err, "");
    assert_eq!((plan("checkout").err, runs(lab)), (String::new(), vec![]));
}

fn the_module_is_left_as_it_was(lab: &Lab) {
    let backend = killed(lab);
    let recover = || lab.wrapped("self recover --unlock");
    let files = || lab.shell("find . ../tmp -type f -exec md5sum {} + | sort").ok().out();
    let before = files();
    let slow = lab.script("slow", "touch $LAB/planning; exec sleep 300");
    let run = recover().env("TFLEASH_BINARY", slow).spawn_until("../planning");
    run.signal(SIGTERM);
    run.wait().expect_signal(SIGTERM);
    assert_eq!((files(), lab.processes()), (before.clone(), vec![]));

    assert_eq!(recover().ok().out().matches(": imported").count(), 3);
    let repaired = backend.state();
    assert_has(&recover().ok().out(), "nothing is known to be missing");
    assert_eq!((files(), backend.state()), (before, repaired));
}

/// They are as 04feb4d and e86942d left them, apart from this machine's names.
fn the_journals_of_earlier_releases_are_recovered(lab: &Lab) {
    for file in ["journal-1-killed.jsonl", "journal-1-killed-0.2.jsonl"] {
        let lab = &Lab::new(lab.engine.clone());
        let backend = killed(lab);
        let [journal] = journals(lab).try_into().unwrap();
        let header: Value = serde_json::from_str(lab.read(&journal).lines().next().unwrap()).unwrap();
        // The first is of a type that is now made anew.
        let old = lab.read(repo().join("fixtures/journals").join(file)).replace("terraform_data", "random_pet");
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let named =
            old.replace("HOSTNAME", &text(&header["hostname"])).replace("DIGEST", &text(&header["state"]["digest"]));
        lab.write(&journal, named);
        backend.set_lock(&Value::Null);

        assert_has(&lab.wrapped("self recover").ok().out(), "they are taken to be these");
        let state = String::from_utf8(backend.state()).unwrap();
        let ids: Vec<&str> = old.split("\"id\":\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
        assert_eq!(ids.len(), 3);
        ids.iter().for_each(|id| assert_has(&state, id));
        assert_has(&lab.wrapped("apply -auto-approve").ok().out(), "0 added, 0 changed, 0 destroyed");
    }
}

/// The journal is cut where a kill would have left it: with the first create read, and the others not.
fn a_kill_on_the_heels_of_a_line_gives_no_all_clear(lab: &Lab) {
    let api = Api::shared();
    let (_, env) = api.connect(lab, "live");
    let _backend = lab.prepare("live");
    kill_at_the_gate(lab, lab.wrapped("apply -auto-approve -parallelism=1").envs(&env));
    let [journal] = journals(lab).try_into().unwrap();
    let text = lab.read(&journal);
    let first_end = text.find("\"stage\":\"completed\"").unwrap();
    lab.write(&journal, &text[..=first_end + text[first_end..].find('\n').unwrap()]);
    let said = lab.wrapped("self recover --unlock").envs(&env).run().expect(1).out();
    assert_has(&said, "kubernetes_config_map.generated[0]: the record does not show whether it was created");
}

fn a_directory_that_cannot_be_planned_is_an_error(lab: &Lab) {
    let error = || lab.wrapped("self recover").run().expect(125).err;
    assert_has(&error(), "there is no configuration here");
    lab.module("killed", "work");
    assert_has(&error(), "not initialised: run `");
    let backend = Backend::start();
    lab.write("work/backend.tf", backend.config());
    assert_has(&error(), "not initialised: run `");
    // As when a cache has brought back a part of it.
    lab.mkdir("work/.terraform/providers");
    assert_has(&error(), "not initialised: run `");
    lab.bare("init").ok();
    assert_has(&lab.wrapped("self recover").ok().out(), "nothing is known to be missing");
}

fn a_delete_that_was_cut_short_is_still_in_state(lab: &Lab) {
    let provisioner = "provisioner \"local-exec\" {\n when = destroy\n command = \"touch waiting; sleep 300\"\n }";
    lab.write("work/more.tf", format!("resource \"terraform_data\" \"old\" {{\n {provisioner}\n}}\n"));
    let backend = lab.prepare("killed");
    lab.write("work/go", "");
    lab.bare("apply -auto-approve").ok();
    kill_at(lab, lab.wrapped("destroy -auto-approve").spawn_until("waiting"), "terraform_data.old");
    let said = lab.wrapped("self recover --unlock").ok().out();
    assert_has(&said, "terraform_data.old: its delete was cut short, and state still has it");
    assert!(!backend.is_locked() && runs(lab).is_empty());
}
