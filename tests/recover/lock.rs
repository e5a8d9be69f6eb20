//! A lock is released only when that is asked for, and it is proven to be a dead run's.

use crate::recover::dead_run::{kill_at_the_gate, killed};
use crate::support::*;

cases! {
    Modern, Slow: only_the_dead_runs_own_lock_is_released, on_s3_the_dead_runs_lock_goes_and_a_live_ones_stays;
    One: a_job_that_waits_for_the_lock_is_not_let_in_before_the_repair,
        the_lock_of_a_bare_run_that_waited_beside_the_dead_one_stays;
}

fn only_the_dead_runs_own_lock_is_released(lab: &Lab) {
    let backend = killed(lab);
    let own = backend.lock();
    let stays = |args: &str, lock: &Value, why: &str| {
        backend.set_lock(lock);
        let said = lab.wrapped(args).run().expect(1).out();
        let [id, who] = ["ID", "Who"].map(|key| lock[key].as_str().unwrap());
        [why, &format!("ID {id}, owner {who}, since "), ", for apply"].iter().for_each(|it| assert_has(&said, it));
        let command = format!("is dead:\n  tfleash self recover --unlock={}\n", shell_words::quote(id));
        assert_eq!(said.contains(&command), said.contains("not proven dead"), "{said}");
        assert_eq!(backend.lock(), *lock);
    };
    stays("self recover", &own, "release it with --unlock");
    let now = humantime::format_rfc3339_nanos(std::time::SystemTime::now()).to_string();
    for (key, value) in [("Who", "someone@elsewhere"), ("Created", &now), ("Created", "2020-01-01T00:00:00Z")] {
        let mut other = own.clone();
        (other["ID"], other[key]) = (json!("another;$(id)"), json!(value));
        stays("self recover --unlock", &other, "is not proven dead");
    }
    // It began to wait while the dead run was starting, but that run has proven its one lock.
    let mut twin = own.clone();
    twin["ID"] = json!("twin");
    stays("self recover --unlock", &twin, "is not proven dead");
    stays("self recover --unlock=another", &own, "it is not the lock that --unlock names");
    backend.refuse_unlock(true);
    stays("self recover --unlock", &own, "the release failed");
    backend.refuse_unlock(false);
    assert_eq!(lab.wrapped("self recover --unlock --json").ok().json()["lock"]["state"], "released");
    assert!(!backend.is_locked());
}

fn a_job_that_waits_for_the_lock_is_not_let_in_before_the_repair(lab: &Lab) {
    let backend = killed(lab);
    let lock = backend.lock();
    let waiting = lab.wrapped("apply -auto-approve -lock-timeout=5m").spawn();
    let _waiting = waiting.wait_until("its wait", |_| backend.runs_refused() == 1);
    let said = lab.wrapped(&format!("self recover --unlock={}", lock["ID"].as_str().unwrap())).run().expect(1).out();
    assert_has(&said, "waiting for it; stop that");
    assert_eq!((backend.lock(), backend.state()), (lock, vec![]));
}

/// A run makes its record as it begins to wait. So this one's is just like the dead run's.
fn the_lock_of_a_bare_run_that_waited_beside_the_dead_one_stays(lab: &Lab) {
    let backend = lab.prepare("killed");
    let apart = Lab::new(lab.engine.clone());
    apart.module("killed", "work");
    apart.write("work/backend.tf", backend.config());
    apart.bare("init").ok();

    backend.set_lock(&json!({"ID": "first"}));
    let apply = "apply -auto-approve -lock-timeout=5m";
    let doomed = lab.wrapped(apply).spawn().wait_until("its wait", |_| backend.runs_refused() == 1);
    let bare = apart.bare(apply).spawn().wait_until("its wait", |_| backend.runs_refused() == 2);
    bare.signal(SIGSTOP);
    eventually("the bare run to be held", || bare.top.is_stopped());
    backend.set_lock(&Value::Null);
    crate::recover::dead_run::kill_at(lab, doomed, "data.external.gate");
    lab.write("work/go", "");
    backend.set_lock(&Value::Null);
    bare.signal(SIGCONT);
    apart.wait_for_file("work/waiting");

    let lock = backend.lock();
    let said = lab.wrapped("self recover --unlock").run().expect(1).out();
    assert_has(&said, &format!("(pid {}) is running, and old enough to hold it", bare.top.pid));
    assert_eq!(backend.lock(), lock);
}

fn on_s3_the_dead_runs_lock_goes_and_a_live_ones_stays(lab: &Lab) {
    let moto = Moto::start();
    let env = moto.envs();
    let curl = |args: &str| lab.cmd(tool("curl")).args(["-sf", "--noproxy", "*"]).args(args.split(' ')).ok().out();
    curl(&format!("-X PUT {}/states", moto.url));
    let is_locked = || curl(&format!("{}/states", moto.url)).contains("stack.tflock");
    let settings = "bucket = \"states\"\n key = \"stack\"\n use_lockfile = true\n use_path_style = true\n \
                    skip_credentials_validation = true\n skip_requesting_account_id = true\n skip_metadata_api_check = true";
    lab.write("work/backend.tf", format!("terraform {{\n backend \"s3\" {{\n {settings}\n }}\n}}\n"));
    lab.module("killed", "work");
    lab.bare("init").envs(&env).ok();
    kill_at_the_gate(lab, lab.wrapped("apply -auto-approve").envs(&env));
    let recover = |args: &str| lab.wrapped(&format!("self recover --json {args}")).envs(&env).run();
    assert_eq!((&recover("").expect(1).json()["lock"]["state"], is_locked()), (&json!("dead"), true));
    assert_eq!((&recover("--unlock").expect(0).json()["lock"]["state"], is_locked()), (&json!("released"), false));

    let bare = lab.bare("destroy").envs(&env).stream(0, std::process::Stdio::piped()).spawn();
    let _bare = bare.wait_for("Enter a value");
    assert_eq!((&recover("--unlock").expect(1).json()["lock"]["state"], is_locked()), (&json!("held"), true));
}
