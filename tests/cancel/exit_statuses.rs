//! The exit status of a run inside a script, and what messages say of it.

use crate::support::*;

cases! {
    StandIn: a_program_in_a_script_sees_the_engines_status, a_shell_in_a_script_sees_its_run_die_of_sigint,
        a_forced_run_in_a_script_names_no_status, a_run_whose_front_was_killed_names_no_status,
        a_status_that_is_named_is_the_jobs, with_the_engine_as_the_command_it_is_tfleashs_caller_that_counts;
}

fn a_program_in_a_script_sees_the_engines_status(lab: &Lab) {
    let node = r#"
        process.on("SIGINT", () => {});
        const engine = require("node:child_process").spawn("terraform", ["apply"], { stdio: "inherit" });
        engine.on("exit", (code, signal) => console.log(code, signal));
    "#;
    let python = "import signal, subprocess\n\
                  signal.signal(signal.SIGINT, lambda *_: None)\n\
                  print(subprocess.call(['terraform', 'apply']))";
    for (program, flag, source, seen) in [("node", "-e", node, "1 null\n"), ("python3", "-c", python, "1\n")] {
        let run = lab.wrapped("--").args([tool(program)]).args([flag, source]).spawn_until("ready");
        run.signal(SIGINT);
        assert_eq!(run.wait().out(), seen, "{program}");
    }
}

fn a_shell_in_a_script_sees_its_run_die_of_sigint(lab: &Lab) {
    let script = lab.script("deploy", "trap : INT; terraform apply; echo $?");
    let run = lab.wrapped("--").args([script]).spawn_until("ready");
    run.signal(SIGINT);
    assert_eq!(run.wait().out(), "130\n");
}

fn with_the_engine_as_the_command_it_is_tfleashs_caller_that_counts(lab: &Lab) {
    let from_a_program = lab.wrapped("-- terraform apply").spawn_until("ready");
    from_a_program.signal(SIGINT);
    from_a_program.wait().expect(1);

    let from_a_shell = lab.shell("$TFLEASH -- terraform apply; echo $?").spawn_until("ready");
    from_a_shell.top.children()[0].signal(SIGINT);
    assert_eq!(from_a_shell.wait().out(), "130\n");
}

/// The stand-in outlasts this grace, and ends at the second interrupt.
const STUBBORN: &str = "STOPS_AT=2 TFLEASH_GRACE=200ms TFLEASH_KILL_AFTER=1m";

fn a_forced_run_in_a_script_names_no_status(lab: &Lab) {
    let run = lab.wrapped("-- bash -c").args(["terraform plan; true"]).envs(STUBBORN).spawn_until("ready");
    run.signal(SIGTERM);
    let done = run.wait().expect_signal(SIGTERM);
    assert_has(&done.err, "forced stop: SIGTERM");
    assert_lacks(&done.err, "exit 124");
}

fn a_run_whose_front_was_killed_names_no_status(lab: &Lab) {
    let run = lab.wrapped("plan").envs(STUBBORN).spawn_until("ready");
    run.signal(SIGKILL);
    lab.wait_until_empty();
    let done = run.wait().expect_signal(SIGKILL);
    assert_has(&done.err, "forced stop: tfleash was killed");
    assert_lacks(&done.err, "exit 124");
}

fn a_status_that_is_named_is_the_jobs(lab: &Lab) {
    let script = lab.wrapped("-- bash -c").args(["terraform plan; exit 3"]);
    assert_lacks(&script.envs("TFLEASH_TIMEOUT=200ms").run().expect(3).err, "exit 124");
    let whole_job = lab.wrapped("-- sleep 300").envs("TFLEASH_JOB_TIMEOUT=200ms");
    assert_has(&whole_job.run().expect(124).err, "stopped (exit 124)");
}
