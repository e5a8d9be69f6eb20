//! Each host's way to cancel, replayed against a real engine whose provider is stuck mid-apply.

use std::time::{Duration, Instant};

use crate::support::*;
use To::*;

cases! {
    One, Timed: github_actions, github_actions_with_the_shell_recipe, azure_pipelines, azure_pipelines_with_the_recipe,
        gitlab_shell, gitlab_docker, gitlab_kubernetes, gitlab_kubernetes_with_the_recipe, jenkins, buildkite_3,
        buildkite_4, systemd, docker, kubernetes_and_ecs, terragrunt, terraform_exec, old_terraform_exec, coder, tenv;
    StandIn, Timed: the_parent_is_followed_only_where_that_is_meant, a_hosts_budget_does_not_count_from_a_deadline;
}

#[derive(Clone, Copy, PartialEq)]
enum To {
    Top,
    Group,
    Children,
    Everyone,
    HighestPidFirst,
    /// Each process after its children, with a wait for it to end, of 5 s for the whole tree.
    ChildrenFirst,
    /// Everyone, once the recipe's last step has run `tfleash self stop`.
    WhatTheLastStepLeaves,
}

struct Host {
    /// Variables that the host sets, and those of its recipe.
    env: &'static str,
    /// The host's top process.
    step: &'static str,
    /// Seconds from the cancel, signal and target. Long times are shortened, along with the settings.
    signals: &'static [(f32, Signal, To)],
}

const IN_A_SHELL: &str = "$TFLEASH apply -auto-approve; echo done";
const ALONE: &str = "exec $TFLEASH apply -auto-approve";
const UNDER_TFLEASH: &str = "exec $TFLEASH -- bash -ec 'terraform apply -auto-approve; echo done'";
const AS_PID_1: &str = "exec $TFLEASH -- sh -c 'terraform apply -auto-approve; echo done'";
const IN_A_SUBSHELL: &str = "($TFLEASH apply -auto-approve; echo done); echo done";
/// The job ends 5 s after the top process has died, here of the TERM.
const RUNNER: &[(f32, Signal, To)] = &[(0.0, SIGINT, Top), (7.5, SIGTERM, Top), (12.5, SIGKILL, Everyone)];
const RUNNER_TO_THE_KILL: &[(f32, Signal, To)] =
    &[(0.0, SIGINT, Top), (7.5, SIGTERM, Top), (10.0, SIGKILL, Top), (15.0, SIGKILL, Everyone)];
/// Azure's Bash task. It answers SIGINT by terminating its shell, and ends when the shell's output does.
const TASK: &str = r#"
    const shell = require("node:child_process").spawn(process.argv[1], process.argv.slice(2));
    shell.stdout.pipe(process.stdout);
    shell.stderr.pipe(process.stderr);
    process.on("SIGINT", () => shell.kill("SIGTERM"));
"#;

macro_rules! hosts {
    ($($name:ident: $env:expr, $step:expr, $signals:expr;)*) => {
        $(fn $name(lab: &Lab) { replay(lab, &Host { env: $env, step: $step, signals: $signals }) })*
    };
}

hosts! {
    github_actions: "GITHUB_ACTIONS=true", IN_A_SHELL, RUNNER;
    github_actions_with_the_shell_recipe: "GITHUB_ACTIONS=true", UNDER_TFLEASH, RUNNER_TO_THE_KILL;
    azure_pipelines: "TF_BUILD=True", IN_A_SHELL, RUNNER;
    azure_pipelines_with_the_recipe: "TF_BUILD=True TFLEASH_JOB=7 TFLEASH_OVERTIME=10s", UNDER_TFLEASH, &[(0.0, SIGINT, Top), (7.5, SIGTERM, Top), (10.0, SIGKILL, WhatTheLastStepLeaves)];
    gitlab_shell: "GITLAB_CI=true TFLEASH_GRACE=1s", IN_A_SHELL, &[(0.0, SIGTERM, Group), (30.0, SIGKILL, Everyone)];
    gitlab_docker: "GITLAB_CI=true TFLEASH_BUDGET=10s", IN_A_SHELL, &[(0.0, SIGTERM, HighestPidFirst), (10.0, SIGKILL, Everyone)];
    gitlab_kubernetes: "GITLAB_CI=true KUBERNETES_SERVICE_HOST=x TFLEASH_BUDGET=10s", IN_A_SUBSHELL, &[(0.0, SIGTERM, Children), (10.0, SIGKILL, Everyone)];
    gitlab_kubernetes_with_the_recipe: "GITLAB_CI=true KUBERNETES_SERVICE_HOST=x TFLEASH_JOB=7 TFLEASH_OVERTIME=5s", IN_A_SUBSHELL, &[(0.0, SIGTERM, Children), (0.0, SIGKILL, WhatTheLastStepLeaves)];
    jenkins: "JENKINS_URL=x TFLEASH_GRACE=1s", "trap '' INT HUP; $TFLEASH apply -auto-approve; echo done", &[(0.0, SIGTERM, ChildrenFirst)];
    buildkite_3: "BUILDKITE=true BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS=9", IN_A_SHELL, &[(0.0, SIGTERM, Group), (9.0, SIGKILL, Everyone)];
    buildkite_4: "BUILDKITE=true BUILDKITE_CANCEL_SIGNAL_TIMEOUT=10s", IN_A_SHELL, &[(0.0, SIGTERM, Group), (10.0, SIGKILL, Everyone)];
    systemd: "TFLEASH_BUDGET=9s", ALONE, &[(0.0, SIGTERM, Everyone), (9.0, SIGKILL, Everyone)];
    docker: "TFLEASH_BUDGET=10s", AS_PID_1, &[(0.0, SIGTERM, Children), (10.0, SIGKILL, Everyone)];
    kubernetes_and_ecs: "TFLEASH_BUDGET=12s", AS_PID_1, &[(0.0, SIGTERM, Children), (12.0, SIGKILL, Everyone)];
    terragrunt: "TFLEASH_BUDGET=10s", ALONE, &[(0.0, SIGINT, Group), (5.0, SIGINT, Top), (10.0, SIGKILL, Top)];
    terraform_exec: "TFLEASH_BUDGET=6s", ALONE, &[(0.0, SIGINT, Top), (6.0, SIGKILL, Top)];
    old_terraform_exec: "", ALONE, &[(0.0, SIGKILL, Top)];
    coder: "TFLEASH_BUDGET=12s", ALONE, &[(0.0, SIGINT, Top), (12.0, SIGKILL, Top)];
    tenv: "TFLEASH_GRACE=1s", "TFLEASH_BINARY=../tenv exec $TFLEASH apply -auto-approve", &[(0.0, SIGINT, Top)];
}

fn replay(lab: &Lab, host: &Host) {
    let backend = lab.prepare("stuck");
    lab.script("tenv", "trap : INT; \"$ENGINE\" \"$@\"; exit $?");
    let step = lab.shell(host.step).envs(host.env);
    let step = match host.step {
        AS_PID_1 => step.in_namespace(),
        _ if host.env.contains("TF_BUILD") => step.under(["-e", TASK, "--"]).under([tool("node")]),
        _ => step,
    };
    let (_terminal, run) = match host.env.contains("BUILDKITE") {
        true => {
            let (pty, run) = Pty::start(step);
            (Some(pty), run)
        }
        false => (None, step.spawn()),
    };
    lab.wait_for_file("work/stuck");

    let began = Instant::now();
    for &(seconds, signal, to) in host.signals {
        while began.elapsed() < Duration::from_secs_f32(seconds) && !lab.processes().is_empty() {
            std::thread::sleep(Duration::from_millis(50));
        }
        let targets = match to {
            Top => vec![run.top.clone()],
            Group => lab.processes().into_iter().filter(|process| process.group == run.top.pid).collect(),
            Children => run.top.children(),
            Everyone => lab.processes(),
            HighestPidFirst => {
                let mut processes = lab.processes();
                processes.sort_by_key(|process| -process.pid);
                processes
            }
            ChildrenFirst => children_first(&run.top),
            WhatTheLastStepLeaves => {
                assert_has(&lab.wrapped("self stop").envs(host.env).ok().out(), "forced stop");
                lab.processes()
            }
        };
        for process in targets {
            process.signal(signal);
            if to == ChildrenFirst {
                eventually("Jenkins to go on", || !process.is_alive() || began.elapsed() > Duration::from_secs(5));
            }
        }
    }
    lab.wait_until_empty();
    backend.assert_saved_and_unlocked();
    assert_eq!(lab.report()["lock_may_be_held"], false, "{}", run.text());
    // An engine whose provider the host has killed may have ended before tfleash takes a step.
    let kills_providers = matches!(host.signals[0].2, Everyone | HighestPidFirst | ChildrenFirst);
    let first = lab.steps().into_iter().next();
    assert!(first.map_or(kills_providers, |step| step == "interrupt"), "{}", run.text());
    assert_lacks(&run.text(), "Two interrupts");
    assert_eq!(run.text().contains("::error title=tfleash::"), host.env.contains("GITHUB"));
}

fn children_first(process: &Proc) -> Vec<Proc> {
    process.children().iter().flat_map(children_first).chain([process.clone()]).collect()
}

fn the_parent_is_followed_only_where_that_is_meant(lab: &Lab) {
    let (github, plain) = ("GITHUB_ACTIONS=true", "$TFLEASH apply; true");
    for (env, line, follows) in [
        (github, "sh -c '$TFLEASH apply; true'; true", true),
        (github, "nohup $TFLEASH apply; true", false),
        (github, "$TFLEASH apply & wait", false),
        ("GITHUB_ACTIONS=true TFLEASH_FOLLOW_PARENT=off", plain, false),
        ("", plain, false),
        ("TFLEASH_FOLLOW_PARENT=on", "$TFLEASH apply & wait", true),
    ] {
        let run = lab.shell(line).envs(env).spawn_until("ready");
        let front = lab.processes().into_iter().find(|process| process.name == "tfleash").unwrap();
        run.signal(SIGKILL);
        run.wait();
        if !follows {
            front.signal(SIGTERM);
        }
        lab.wait_until_empty();
        assert_eq!(lab.report()["cause"], if follows { "parent_died" } else { "SIGTERM" }, "{env} {line}");
    }
}

fn a_hosts_budget_does_not_count_from_a_deadline(lab: &Lab) {
    // A deadline that passes before the engine has started keeps it from starting.
    let run = lab.scripted("exec sleep 300", "apply").envs("GITHUB_ACTIONS=true TFLEASH_TIMEOUT=2s");
    assert_has(&run.run().expect(124).err, "forcing in 6m");
}
