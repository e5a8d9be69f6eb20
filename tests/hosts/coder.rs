//! The shutdown of a Coder provisioner's pod, replayed under the documented recipe.

use std::time::{Duration, Instant};

use crate::support::*;

cases! {
    One, Timed: a_builds_state_is_saved_before_the_pod_is_killed;
}

/// As Coder does, it reads the engine's output, and answers SIGTERM only by waiting for its build. The state is a local
/// file, which lasts only if the provisioner lives to store it.
const PROVISIONER: &str = r#"
import shutil, signal, subprocess, threading
draining = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: draining.set())
subprocess.run(["terraform", "apply", "-auto-approve", "-json"], capture_output=True)
shutil.move("terraform.tfstate", "../database")
draining.wait()
"#;

/// The recipe's 45 s and the chart's 60 s, each cut to a fifth.
const BUDGET: &str = "TFLEASH_BUDGET=9s";
const POD_IS_KILLED_AFTER: Duration = Duration::from_secs(12);

fn a_builds_state_is_saved_before_the_pod_is_killed(lab: &Lab) {
    lab.prepare_local("stuck");
    let command = lab.wrapped("--").args([tool("python3")]).args(["-c", PROVISIONER]).envs(BUDGET);
    let pod = command.in_namespace().spawn_until("stuck");

    let began = Instant::now();
    pod.top.children()[0].signal(SIGTERM);
    eventually("the pod to end", || lab.processes().is_empty() || began.elapsed() > POD_IS_KILLED_AFTER);
    lab.kill_everything();

    let stored: Value = serde_json::from_str(&lab.read_existing("database")).unwrap();
    let resources = stored["resources"].as_array().unwrap();
    assert!(resources.iter().any(|resource| resource["type"] == "time_static"), "{stored}");
    assert_eq!(lab.report()["outcome"], "forced");
    pod.wait().expect(128 + SIGTERM as i32);
}
