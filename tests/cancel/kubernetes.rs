//! A cancel loses nothing, on a real Kubernetes API.

use crate::support::*;

cases! {
    Every, Waits: a_pending_pod_is_in_state_where_bare_loses_it;
    Every, Slow: a_stuck_destroy_names_the_claim;
    One: without_the_right_to_disconnect_the_ladder_goes_on;
}

fn state(lab: &Lab) -> String {
    lab.read_existing("work/terraform.tfstate")
}

fn a_pending_pod_is_in_state_where_bare_loses_it(lab: &Lab) {
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    lab.open_to_others("kubernetes");
    let user = |args: &str| lab.wrapped_as(60001, args).envs(&env);
    let apply_again = |env: &str| user("apply -auto-approve -no-color -var patience=1s").envs(env).run().expect(1);
    user("init").ok();

    let run =
        user("apply -auto-approve").envs("TFLEASH_GRACE=12s").spawn().wait_until("the pod", |_| api.has_pod(&name));
    run.signal(SIGTERM);
    let done = run.wait().expect(124);
    assert!(state(lab).contains(&name) && state(lab).contains("tainted"), "{done:?}");
    for said in [
        "ended after disconnecting the providers",
        "in flight: kubernetes_pod.main (create, ",
        "\"too many open files\"",
        "tainted, for the next apply to replace",
    ] {
        assert_has(&done.messages().concat(), said);
    }
    lab.assert_nothing_left();
    let again = apply_again("");
    assert_has(&again.out(), "is tainted, so ");
    assert_lacks(&again.err, "already exists");

    std::fs::remove_file(lab.path("work/terraform.tfstate")).unwrap();
    let bare = format!("TFLEASH_OFF=1 TF_VAR_name={name}-bare");
    let run =
        user("apply -auto-approve").envs(&bare).spawn().wait_until("the pod", |_| api.has_pod(&format!("{name}-bare")));
    run.signal(SIGTERM);
    run.wait_for("Interrupt received");
    lab.kill_everything();
    assert_has(&apply_again(&bare).err, "already exists");
}

fn without_the_right_to_disconnect_the_ladder_goes_on(lab: &Lab) {
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    lab.bare("init").ok();
    let run = refusing(&[libc::SYS_pidfd_getfd, libc::SYS_ptrace], libc::EPERM, || {
        lab.wrapped("apply -auto-approve").envs(&env).envs("TFLEASH_GRACE=500ms").spawn()
    });
    let run = run.wait_until("the pod", |_| api.has_pod(&name));
    run.signal(SIGTERM);
    let done = run.wait().expect(124);
    assert_has(&done.err, "from the network is not permitted here");
    assert_has(&done.err, "may exist and be missing from state");
    assert_has(&done.err, "run `tfleash self recover` here before the next apply");
    assert_lacks(&done.err, "tainted");
    assert_eq!(lab.steps(), ["interrupt", "kill_providers", "save"]);
    assert_lacks(&state(lab), &name);
}

fn a_stuck_destroy_names_the_claim(lab: &Lab) {
    const CLAIM: &str = "kubernetes_persistent_volume_claim.data";
    let api = Api::shared();
    // However busy the machine is, the deadline is to be noticed mid-destroy. So the keeper is stopped as it
    // starts the engine, and goes on once the claim is Terminating.
    let shim = lab.script("shim", &format!("kill -STOP $PPID; exec {:?} \"$@\"", lab.engine.path));
    for format in ["-no-color", "", "-json"] {
        let (name, env) = api.connect(lab, "claim");
        let _ = std::fs::remove_file(lab.path("work/terraform.tfstate"));
        lab.bare("init").ok();
        lab.bare("apply -auto-approve").envs(&env).ok();
        let destroy = lab.wrapped(&format!("destroy -auto-approve {format}")).envs(&env).env("TFLEASH_BINARY", &shim);
        let run = destroy.envs("TFLEASH_TIMEOUT=2s TFLEASH_GRACE=1s").spawn();
        let run = run.wait_until("the delete", |_| api.get("pvc", &name).contains("deletionTimestamp"));
        run.keeper().signal(SIGCONT);

        assert_has(&run.wait().expect(124).err, &format!("tfleash: in flight: {CLAIM} (delete, "));
        let report = lab.report();
        assert_eq!(
            (&report["in_flight"][0]["address"], &report["in_flight"][0]["action"]),
            (&json!(CLAIM), &json!("delete"))
        );
        assert_eq!(report["cause"], "deadline");
        assert_has(&state(lab), &name);
    }
}
