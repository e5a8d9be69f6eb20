//! What a killed apply made on a real Kubernetes API comes back, once and unchanged.

use crate::cancel::status_and_stop::runs;
use crate::recover::dead_run::{kill_at, kill_at_the_gate};
use crate::support::*;

cases! {
    Every, Slow: nothing_is_duplicated_or_replaced, a_pending_pod_is_named_and_imported_on_request;
}

const KINDS: &str = "configmaps,clusterroles,pods";

fn nothing_is_duplicated_or_replaced(lab: &Lab) {
    let api = Api::shared();
    let backend = Backend::start();
    lab.write("work/backend.tf", backend.config());
    lab.module("object", "object");
    for format in if lab.engine.is_old() { &[""][..] } else { &["", "-json"] } {
        let (name, env) = api.connect(lab, "objects");
        let wrapped = |args: &str| lab.wrapped(args).envs(&env);
        lab.bare("init").ok();
        backend.forget_state();
        kill_at_the_gate(lab, wrapped(&format!("apply -auto-approve {format}")));
        // On a busy machine the engine may have had time to save some.
        backend.forget_state();
        let made = api.uids(KINDS, &name);
        assert_eq!(made.len(), 6);

        // An old engine does not show whose the lock is.
        let id =
            if lab.engine.is_old() { format!("={}", backend.lock()["ID"].as_str().unwrap()) } else { String::new() };
        assert_eq!(wrapped(&format!("self recover --unlock{id}")).ok().out().matches(": imported").count(), 6);
        assert_has(&wrapped("apply -auto-approve -no-color").ok().out(), "0 added, 0 changed, 0 destroyed");
        assert_eq!(api.uids(KINDS, &name), made);
        let state = String::from_utf8(backend.state()).unwrap();
        made.iter().for_each(|uid| assert_has(&state, uid));
        assert!(runs(lab).is_empty() && !lab.path("work/ran").exists());
    }
}

fn a_pending_pod_is_named_and_imported_on_request(lab: &Lab) {
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    let wrapped = |args: &str| lab.wrapped(args).envs(&env);
    lab.bare("init").ok();
    let run = wrapped("apply -auto-approve").spawn().wait_until("the pod", |_| api.has_pod(&name));
    kill_at(lab, run, "kubernetes_pod.main");
    let made = api.uids(KINDS, &name);
    assert_has(&wrapped("plan").ok().err, "state may be missing kubernetes_pod.main (in flight)");

    let said = wrapped("self recover").run().expect(1).out();
    assert_has(&said, "kubernetes_pod.main: was being created, so it may exist");
    assert_has(&said, "--in-flight");
    assert_lacks(&lab.read("work/terraform.tfstate"), &made[0]);
    if lab.engine.is_old() {
        let said = wrapped("self recover --in-flight").run().expect(1).out();
        let import = said.lines().find_map(|line| line.strip_prefix("  terraform import ")).unwrap();
        lab.shell(&format!("$ENGINE import {import}")).envs(&env).ok();
    } else {
        assert_has(&wrapped("self recover --in-flight").ok().out(), "it may not be healthy");
    }
    let applied = wrapped("apply -auto-approve -no-color").ok().out();
    assert_has(&applied, "Resources: 0 added");
    assert_eq!((api.uids(KINDS, &name), made.len()), (made.clone(), 1));
    assert_has(&lab.read("work/terraform.tfstate"), &made[0]);
}
