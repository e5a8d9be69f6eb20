//! A stop goes on after the host has killed its step, so that Pending pods end up in state.

use std::time::{Duration, Instant};

use crate::packaging::action::Job;
use crate::support::*;

cases! {
    One, Timed: ten_pods_survive_a_cancelled_shell_step, ten_pods_survive_the_shell_recipe,
        ten_pods_survive_a_container_job, a_programs_own_interrupt_starts_no_budget;
}

/// Providers are disconnected after 4 s and killed after 16 s, which spans their 10 s between polls.
const OVERTIME: &str = "20s";
/// With a second command, bash stays above the first.
const SCRIPT: &str = "\"$ENGINE\" apply -auto-approve -no-color; echo done";

fn ten_pods_survive_a_cancelled_shell_step(lab: &Lab) {
    ten_pods_survive(lab, |cmd| cmd, "a parent process died (TFLEASH_FOLLOW_PARENT)");
}

fn ten_pods_survive_the_shell_recipe(lab: &Lab) {
    ten_pods_survive(lab, |cmd| cmd.under(["tfleash", "--"]), "SIGINT");
}

/// The runner's cancel, and its end of the step.
fn ten_pods_survive(lab: &Lab, shell: fn(Cmd) -> Cmd, cause: &str) {
    let pods = Pods::prepare(lab);
    let (reader, writer) = std::io::pipe().unwrap();
    let log = lab.cmd("cat").stream(0, reader).spawn();
    let step = shell(pods.step()).stream(1, writer.try_clone().unwrap()).stream(2, writer).spawn();
    let log = pods.wait_for_all(log);

    cancel(&step);
    wait_for_exit(&log, Duration::from_secs(5));
    log.signal(SIGKILL);
    let log = log.wait().out();
    pods.assert_saved_by(pods.job.post(), cause);
    assert_lacks(&log, "forced stop");
}

/// Steps enter the container from outside, as with `docker exec`, and the cancel ends only that client.
fn ten_pods_survive_a_container_job(lab: &Lab) {
    let pods = Pods::prepare(lab);
    let container = lab.shell("touch started; exec tail -f /dev/null").in_namespace().spawn_until("started");
    let (nsenter, target) = (tool("nsenter"), format!("--target={}", container.top.children()[0].pid));
    let mut enter = vec![nsenter.to_str().unwrap(), &target, "--pid", "--mount", "--wd=."];
    if !nix::unistd::geteuid().is_root() {
        enter.extend(["--user", "--preserve-credentials"]);
    }
    let step = pods.wait_for_all(pods.step().under(&enter).spawn());

    cancel(&step);
    pods.assert_saved_by(pods.job.post().under(&enter), "`tfleash self stop`");
}

/// INT, TERM at 7.5 s and KILL at 10 s, each to the top process alone.
fn cancel(step: &Run) {
    for (signal, millis) in [(SIGINT, 7500), (SIGTERM, 2500), (SIGKILL, 0)] {
        step.signal(signal);
        wait_for_exit(step, Duration::from_millis(millis));
    }
}

fn wait_for_exit(run: &Run, at_most: Duration) {
    let began = Instant::now();
    eventually("the runner to go on", || !run.top.is_alive() || began.elapsed() >= at_most);
}

/// A job that has used the action, and whose next step makes ten pods.
struct Pods<'a> {
    lab: &'a Lab,
    job: Job<'a>,
    api: std::sync::Arc<Api>,
    name: String,
    env: String,
    backend: Backend,
}

impl<'a> Pods<'a> {
    fn prepare(lab: &'a Lab) -> Self {
        let api = Api::shared();
        let (name, env) = api.connect(lab, "pods");
        lab.module("late-pod", "late-pod");
        let (backend, job) = (lab.prepare("pods"), Job::with_engine(lab));
        job.main().env("INPUT_OVERTIME", OVERTIME).ok();
        Self { lab, job, api, name, env, backend }
    }

    fn step(&self) -> Cmd<'a> {
        self.job
            .step("bash")
            .args(["-eo", "pipefail", "-c", SCRIPT])
            .env("ENGINE", self.lab.engine.name())
            .envs(&self.env)
    }

    fn names(&self) -> Vec<String> {
        (0..10).map(|index| format!("{}-{index}", self.name)).collect()
    }

    fn wait_for_all(&self, log: Run) -> Run {
        let creating = |index: usize| format!("module.late_{index}.kubernetes_pod.main: Creating...");
        let log = log.wait_for(&creating(9));
        let text = log.text();
        let (before_the_last_delay, _) = text.split_once("late_9.time_sleep.delay: Creation complete").unwrap();
        assert!(before_the_last_delay.contains(&creating(0)), "the pods are not staggered:\n{text}");
        self.names().iter().fold(log, |log, name| log.wait_until(name, |_| self.api.has_pod(name)))
    }

    /// The post step, and then the runner's sweep.
    fn assert_saved_by(&self, post: Cmd, cause: &str) {
        let done = post.ok();
        let summary = done.out() + &done.err;
        self.lab.kill_everything();
        let state = String::from_utf8(self.backend.state()).unwrap();
        let saved = self.names().iter().filter(|name| state.contains(&format!("\"default/{name}\""))).count();
        assert_eq!((saved, self.backend.is_locked()), (10, false), "{summary}");
        for said in
            [cause, "ended after disconnecting the providers", "in flight: module.late_", "::error title=tfleash::"]
        {
            assert_has(&summary, said);
        }
        assert_lacks(&summary, "::warning");
    }
}

/// The program waits for as long as it takes. The provider gives up by itself, well after the runner's 10 s.
fn a_programs_own_interrupt_starts_no_budget(lab: &Lab) {
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    lab.bare("init").ok();
    let runs = [("bare", lab.bare("apply")), ("wrapped", lab.wrapped("apply"))].map(|(way, apply)| {
        let pod = format!("{name}-{way}");
        let apply = apply.args(["-auto-approve", "-var=patience=25s", &format!("-state={way}.tfstate")]);
        let run = apply.envs(&env).envs("GITHUB_ACTIONS=true").env("TF_VAR_name", &pod).spawn();
        let run = run.wait_until("the pod", |_| api.has_pod(&pod));
        run.signal(SIGINT);
        (way, run)
    });
    for (way, run) in runs {
        let done = run.wait().expect(1);
        assert!(lab.read(format!("work/{way}.tfstate")).contains(&format!("default/{name}-{way}")), "{done:?}");
    }
    assert_eq!(lab.steps(), ["interrupt"]);
}
