//! Whoever meets a dead run's lock, or reads its log, is told what to run, and that works as it is printed.

use super::machine::Machine;
use super::{lock_id, quoted_after};
use crate::recover::dead_run::killed;
use crate::support::*;

cases! {
    Modern: a_run_that_is_refused_the_lock_gives_the_command_that_recovers;
    Every: the_lock_of_a_plan_needs_no_recovery;
    One: a_forced_unlock_points_to_recover;
    One, Slow: the_advice_of_a_forced_stop_works_once_the_runner_has_gone;
    StandIn: only_a_ci_job_is_told_of_a_lost_runner_and_of_its_copy;
}

const IF_IT_IS_DEAD: &str = "if that job is dead, run ";

/// Runs `line` as a person who has installed tfleash and its links would.
fn typed<'a>(lab: &'a Lab, line: &str) -> Cmd<'a> {
    for name in ["tfleash", lab.engine.name()] {
        let link = lab.path("installed").join(name);
        if !link.exists() {
            lab.link(tfleash(), link);
        }
    }
    lab.shell(&format!("PATH=$LAB/installed:$PATH; {line}"))
}

fn a_run_that_is_refused_the_lock_gives_the_command_that_recovers(lab: &Lab) {
    let backend = killed(lab);
    let lock = backend.lock();
    let [id, who, created] = ["ID", "Who", "Created"].map(|key| lock[key].as_str().unwrap());
    let second = created.split_once('.').unwrap().0;
    let refused = |args: &str| lab.wrapped(args).envs("TFLEASH_JOURNAL=off");

    let done = refused("apply -auto-approve").run().expect(1);
    let [holder, advice] = done.messages().try_into().unwrap();
    assert_has(holder, &format!("never had the state lock: {who} has held it since {second}"));
    assert_has(holder, &format!(", for apply (ID {id})"));
    let command = quoted_after(advice, IF_IT_IS_DEAD);
    assert_eq!(command, format!("tfleash self recover --unlock={id}"));

    for args in ["plan", "plan -json", "apply -auto-approve -json"] {
        assert_eq!(refused(args).run().expect(1).messages(), [holder, advice], "{args}");
    }
    let (mut pty, run) = Pty::start(refused("apply"));
    pty.wait_for(&format!("{holder}\r\n{advice}\r\n"));
    run.wait().expect(1);
    assert_eq!(backend.lock(), lock);

    typed(lab, command).ok();
    assert_has(&lab.wrapped("apply -auto-approve").ok().out(), "0 added, 0 changed, 0 destroyed");
}

fn the_lock_of_a_plan_needs_no_recovery(lab: &Lab) {
    let backend = lab.prepare("stuck");
    let _plan = lab.bare("plan -var phase=plan").spawn_until("stuck");
    lab.kill_everything();
    let id = lock_id(&backend);

    let said = lab.wrapped("apply -auto-approve").run().expect(1).messages().join("\n");
    let command = quoted_after(&said, IF_IT_IS_DEAD);
    // This engine shows only the holder's ID, so the lock may be an apply's.
    if lab.engine.is_old() {
        return assert_eq!(command, format!("tfleash self recover --unlock={id}"));
    }
    assert_has(&said, &format!(", for plan (ID {id})"));
    assert_has(&said, "a plan needs no recovery");
    assert_lacks(&said, "self recover");
    typed(lab, &format!("echo yes | {command}")).ok();
    assert!(!backend.is_locked());
}

fn a_forced_unlock_points_to_recover(lab: &Lab) {
    let backend = lab.prepare("quick");
    backend.set_lock(&json!({"ID": "held-1"}));
    backend.refuse_unlock(true);
    assert_eq!(lab.wrapped("force-unlock -force held-1").run().expect(1).messages(), [""; 0]);
    backend.refuse_unlock(false);

    let done = lab.wrapped("force-unlock -force held-1").ok();
    let [pointer] = done.messages().try_into().unwrap();
    assert_has(pointer, "run `tfleash self recover` before the next apply");
    assert!(!backend.is_locked());
    assert_eq!(lab.wrapped("apply -auto-approve").ok().err, "");
}

fn the_advice_of_a_forced_stop_works_once_the_runner_has_gone(lab: &Lab) {
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    let backend = lab.prepare("pod");
    let apply = lab.wrapped("apply -auto-approve").envs(&env).envs("CI=true TFLEASH_GRACE=0 TFLEASH_DISCONNECT=off");
    let run = apply.spawn().wait_until("the pod", |_| api.has_pod(&name));
    run.signal(SIGTERM);
    let stopped = run.wait().expect(124);
    assert!(!backend.has("kubernetes_pod.main"));
    assert_has(&stopped.err, "once this runner has gone: check out the same commit, run `terraform init`");

    let log = lab.write("job.log", stopped.out() + &stopped.err);
    let command =
        quoted_after(&stopped.err, "download this job's log, and run ").replace("FILE", log.to_str().unwrap());
    let fresh = Machine::new(lab, "fresh", "pod", &backend.config());
    let said = fresh.host(typed(lab, &command)).envs(&env).run().expect(1).out();
    assert_has(&said, "kubernetes_pod.main: was being created, so it may exist");
    assert!(said.ends_with(" --in-flight\n"), "{said}");
    fresh.host(typed(lab, &format!("{command} --in-flight"))).envs(&env).ok();
    let [pod] = api.uids("pods", &name).try_into().unwrap();
    assert_has(&String::from_utf8(backend.state()).unwrap(), &pod);
}

fn only_a_ci_job_is_told_of_a_lost_runner_and_of_its_copy(lab: &Lab) {
    let said = |env: &str| {
        let dies = lab.scripted("echo 'aws_vpc.main: Creating...'; kill -KILL $$", "apply");
        dies.envs(env).run().expect_signal(SIGKILL).err
    };
    assert_lacks(&said(""), "once this runner has gone");
    assert_has(&said("CI=true TFLEASH_JOURNAL_COPY=:"), "download the journals, and run `tfleash self recover`");
}
