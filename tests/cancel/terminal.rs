//! Prompts, keys and job control on a real pseudo-terminal.

use std::time::Duration;

use crate::cancel::forcing::step_times;
use crate::cancel::signals::assert_one_graceful_stop;
use crate::recover::dead_run::kill_at;
use crate::recover::lost_runner::assert_recovered;
use crate::support::*;

cases! {
    Every: a_prompt_is_answered_across_ctrl_z_and_fg, one_ctrl_c_is_one_interrupt, one_ctrl_c_after_a_prompt_is_one_interrupt,
        a_terminal_that_closes_is_an_orderly_stop, console_reads_the_terminal,
        the_screen_is_a_bare_engines_at_any_width;
    One: a_provisioners_password_prompt_works;
    Modern: an_apply_that_is_killed_after_yes_is_recovered, hidden_input_and_a_new_width_work_as_they_do_bare;
    StandIn: a_new_width_reaches_an_engine_that_never_asked_anything, much_output_arrives_whole_and_in_order,
        ctrl_c_stops_a_calling_script_too, each_further_ctrl_c_climbs_a_step, the_clock_stands_still_while_suspended,
        a_background_job_stops_at_a_prompt, a_session_leader_shrugs_off_ctrl_z, echo_comes_back_after_a_kill,
        a_prompt_works_in_a_command_substitution, a_prompt_that_nobody_can_answer_fails, a_pager_gets_the_terminal_back,
        a_prompt_works_inside_a_script, a_prompt_works_as_pid_1, ctrl_z_works_after_a_script_has_ended,
        ctrl_c_after_a_prompt_ends_the_script,
        ctrl_c_reaches_a_run_that_left_the_scripts_group, a_run_in_a_scripts_background_leaves_it_the_terminal,
        a_pager_in_a_script_keeps_the_terminal_during_a_plan, ctrl_c_after_bg_and_fg_starts_no_clock,
        ctrl_c_starts_no_clock_for_a_run_beside_the_one_with_the_terminal;
}

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const ASKS: &str = "echo asking; read -r answer || exit 9; echo \"got $answer\"";

fn shell_with(lab: &Lab, engine: &str, line: &str) -> (Pty, Run) {
    let (mut pty, run) = Pty::shell(lab);
    pty.press(&format!("export TFLEASH_BINARY={:?}; {line}\n", lab.script("engine", engine)));
    (pty, run)
}

/// The front, the keeper and the engine of the job that an interactive shell runs.
fn family(shell: &Run) -> [Proc; 3] {
    let front = shell.top.children().remove(0);
    let keeper = front.children().remove(0);
    let engine = keeper.children().remove(0);
    [front, keeper, engine]
}

fn a_prompt_is_answered_across_ctrl_z_and_fg(lab: &Lab) {
    let backend = lab.prepare("slow");
    let (mut pty, shell) = Pty::shell(lab);
    pty.press("$TFLEASH apply -no-color -var seconds=1\n");
    pty.wait_for("Enter a value:");
    let [front, _, engine] = family(&shell);
    eventually("the terminal to be lent", || pty.foreground() == engine.pid && !engine.is_stopped());
    pty.press(CTRL_Z);
    pty.wait_for("Stopped");
    assert!(front.is_stopped() && engine.is_stopped());
    pty.press("fg; echo status=$?\n");
    pty.press("yes\n");
    pty.wait_for("Apply complete");
    pty.wait_for("status=0");
    backend.assert_saved_and_unlocked();
    assert_lacks(&pty.screen(), "tfleash: ");
}

fn ctrl_c_mid_apply(lab: &Lab, args: &str, typed: &str) {
    let backend = lab.prepare("slow");
    let (mut pty, run) = Pty::start(lab.wrapped(args));
    pty.press(typed);
    lab.wait_for_file("work/waiting");
    pty.press(CTRL_C);
    run.wait().expect(1);
    assert_one_graceful_stop(lab, &backend, &pty.screen());
    assert_eq!(lab.report()["cause"], "keyboard");
}

fn one_ctrl_c_is_one_interrupt(lab: &Lab) {
    ctrl_c_mid_apply(lab, "apply -auto-approve", "");
}

fn one_ctrl_c_after_a_prompt_is_one_interrupt(lab: &Lab) {
    ctrl_c_mid_apply(lab, "apply", "yes\n");
}

fn a_terminal_that_closes_is_an_orderly_stop(lab: &Lab) {
    // Under a login shell, and under a script that passes nothing on while the terminal is lent.
    for is_interactive in [true, false] {
        let lab = &Lab::new(lab.engine.clone());
        let backend = lab.prepare("slow");
        let line = "$TFLEASH apply; true";
        let (mut pty, _run) = if is_interactive { Pty::shell(lab) } else { Pty::start(lab.shell(line)) };
        pty.press(&if is_interactive { format!("{line}\nyes\n") } else { "yes\n".to_owned() });
        lab.wait_for_file("work/waiting");
        drop(pty);
        lab.wait_until_empty();
        backend.assert_saved_and_unlocked();
        assert_eq!((&lab.report()["cause"], lab.steps()), (&json!("SIGHUP"), vec!["interrupt".to_owned()]));
    }
}

fn console_reads_the_terminal(lab: &Lab) {
    let (mut pty, run) = Pty::start(lab.wrapped("console"));
    pty.wait_for("> ");
    pty.press("6 * 7\r");
    pty.wait_for("42");
    pty.wait_for("> ");
    pty.press("exit\r");
    run.wait().expect(0);
}

fn an_apply_that_is_killed_after_yes_is_recovered(lab: &Lab) {
    for kills_only_the_engine in [false, true] {
        let lab = &Lab::new(lab.engine.clone());
        let backend = lab.prepare("killed");
        let (mut pty, run) = Pty::start(lab.wrapped("apply"));
        pty.wait_for("Enter a value:");
        pty.press("yes\n");
        pty.wait_for("gate: Reading");
        if kills_only_the_engine {
            run.engine().signal(SIGKILL);
            pty.wait_for("run `tfleash self recover` here");
            run.wait();
        } else {
            kill_at(lab, run, "data.external.gate");
        }
        lab.write("work/go", "");
        // On a busy machine the engine may have had time to save some.
        backend.forget_state();
        assert!(backend.is_locked());

        let (mut next, recover) = Pty::start(lab.wrapped("self recover --unlock"));
        next.wait_for("[y/N] ");
        next.press("y\n");
        recover.wait().expect(0);
        assert_recovered(&backend, &pty.screen());
    }
}

/// Starts `$TFLEASH apply` or `$ENGINE apply` on a terminal that is `columns` wide.
fn apply_at_width(lab: &Lab, program: &str, columns: u32) -> (Pty, Run) {
    Pty::start(lab.shell(&format!("stty rows 24 cols {columns}; exec {program} apply")))
}

/// Answers no, and returns all that the terminal has shown.
fn decline(mut pty: Pty, run: Run) -> String {
    pty.wait_for("to approve.");
    pty.wait_for("Enter a value:\x1b[0m ");
    pty.press("no\n");
    run.wait().expect(1);
    pty.screen()
}

fn the_screen_is_a_bare_engines_at_any_width(lab: &Lab) {
    lab.prepare_local("quick");
    let screen = |program, columns| {
        let (pty, run) = apply_at_width(lab, program, columns);
        decline(pty, run)
    };
    let mut screens = std::collections::BTreeSet::new();
    // A terminal that nobody has given a size has no columns, as under `docker run -t` at first.
    for columns in [0, 40, 100] {
        let bare = screen("$ENGINE", columns);
        assert_eq!(screen("$TFLEASH", columns), bare, "at {columns} columns");
        screens.insert(bare);
    }
    assert_eq!(screens.len(), 3, "the width made no difference");
}

fn hidden_input_and_a_new_width_work_as_they_do_bare(lab: &Lab) {
    let check = "output \"is_right\" {\n value = nonsensitive(var.password == \"swordfish\")\n}\n";
    lab.write("work/password.tf", format!("variable \"password\" {{\n sensitive = true\n}}\n{check}"));
    lab.prepare_local("quick");
    let stty = |process: &Proc, fd: u32, args: &str| {
        lab.shell(&format!("stty -F /proc/{}/fd/{fd} {args}", process.pid)).ok().out()
    };
    let [bare, wrapped] = ["$ENGINE", "$TFLEASH"].map(|program| {
        let (mut pty, run) = apply_at_width(lab, program, 200);
        pty.wait_for("Enter a value:");
        eventually("the echo to be off", || !pty.echoes());
        let engine = if program == "$ENGINE" { run.top.clone() } else { run.engine() };
        stty(&run.top, 0, "cols 40");
        eventually("the engine's output to have the new size", || stty(&engine, 1, "size") == "24 40\n");
        pty.press("swordfish\n");
        decline(pty, run)
    });
    assert_eq!(wrapped, bare);
    assert_has(&wrapped, "= true");
    assert_lacks(&wrapped, "swordfish");
    assert_lacks(&wrapped, "used the selected providers to generate");
}

/// The terminal is not lent then, so it is the front that hears of it.
fn a_new_width_reaches_an_engine_that_never_asked_anything(lab: &Lab) {
    let engine = "echo waiting; until [ \"$(stty size <&2)\" = '24 40' ]; do sleep 0.02; done";
    let (mut pty, run) = Pty::start(lab.scripted(engine, "apply"));
    pty.wait_for("waiting");
    lab.shell(&format!("stty -F /proc/{}/fd/0 rows 24 cols 40", run.top.pid)).ok();
    run.wait().expect(0);
}

fn much_output_arrives_whole_and_in_order(lab: &Lab) {
    let engine = "for n in {1..20000}; do printf 'out\\t%s\\n' $n; printf 'err %s\\r' $n >&2; done; printf end";
    let (mut pty, run) = Pty::start(lab.scripted(engine, "apply"));
    pty.wait_for("end");
    run.wait().expect(0);
    let lines: String = (1..=20000).map(|n| format!("out\t{n}\r\nerr {n}\r")).collect();
    assert!(pty.screen() == lines + "end", "the screen differs");
}

fn ctrl_c_stops_a_calling_script_too(lab: &Lab) {
    let engine = lab.script("engine", &format!("{ASKS}; exec {:?}", lab.engine.path));
    let (mut pty, run) =
        Pty::start(lab.shell("trap 'exit 42' INT; $TFLEASH apply; echo went on").env("TFLEASH_BINARY", engine));
    pty.press("yes\n");
    lab.wait_for_file("work/ready");
    pty.press(CTRL_C);
    run.wait().expect(42);
    assert_eq!(lab.read("work/signals"), "INT\n");
}

fn each_further_ctrl_c_climbs_a_step(lab: &Lab) {
    let (mut pty, run) = Pty::start(lab.wrapped("plan").envs("STOPS_AT=never TFLEASH_KILL_AFTER=0"));
    lab.wait_for_file("work/ready");
    pty.press(CTRL_C);
    pty.wait_for("press Ctrl-C again to force it");
    // Presses within a second are one cancel.
    std::thread::sleep(Duration::from_millis(1100));
    pty.press(CTRL_C);
    eventually("the second interrupt", || lab.read("work/signals") == "INT\nINT\n");
    pty.press(CTRL_C);
    run.wait().expect(124);
    assert_eq!(lab.steps(), ["interrupt", "second_interrupt", "kill_group"]);
}

fn the_clock_stands_still_while_suspended(lab: &Lab) {
    let (mut pty, shell) = Pty::shell(lab);
    pty.press("STOPS_AT=2 TFLEASH_GRACE=4s $TFLEASH plan\n");
    lab.wait_for_file("work/ready");
    let [.., engine] = family(&shell);
    pty.press(CTRL_C);
    pty.wait_for("forcing in 4s");
    pty.press(CTRL_Z);
    pty.wait_for("Stopped");
    eventually("the engine to stop", || engine.is_stopped());
    std::thread::sleep(Duration::from_secs(5));
    assert_lacks(&pty.screen(), "second interrupt");
    pty.press("fg; echo status=$?\n");
    pty.wait_for("status=124");
    assert!(lab.report()["duration_ms"].as_u64().unwrap() >= step_times(lab)[1] + 4900);
}

fn a_background_job_stops_at_a_prompt(lab: &Lab) {
    let (mut pty, _shell) = shell_with(lab, ASKS, "$TFLEASH apply &");
    pty.wait_for("Stopped");
    pty.press("fg; echo status=$?\nyes\n");
    pty.wait_for("got yes");
    pty.wait_for("status=0");

    pty.press("$TFLEASH apply &\n");
    pty.wait_for("Stopped");
    pty.press("kill %%\n");
    eventually("the second report", || lab.reports().len() == 2);
    assert_eq!(lab.report()["cause"], "SIGTERM");
}

/// As under `ssh -t`, where no shell could continue it.
fn a_session_leader_shrugs_off_ctrl_z(lab: &Lab) {
    let (mut pty, run) = Pty::start(lab.scripted(&format!("{ASKS}; {ASKS}"), "apply"));
    pty.press("one\n");
    pty.wait_for("got one");
    pty.wait_for("asking");
    pty.press(CTRL_Z);
    pty.press("two\n");
    pty.wait_for("got two");
    run.wait().expect(0);
}

fn echo_comes_back_after_a_kill(lab: &Lab) {
    for victim in [1, 2] {
        let engine = lab.script("engine", "stty -echo; echo password; read -r _");
        let (mut pty, run) = Pty::start(
            lab.shell("$TFLEASH apply; echo back; read -r x; echo \"read $x\"").env("TFLEASH_BINARY", engine),
        );
        pty.wait_for("password");
        assert!(!pty.echoes());
        family(&run)[victim].signal(SIGKILL);
        pty.wait_for("back");
        assert!(pty.echoes());
        pty.press("this\n");
        pty.wait_for("read this");
    }
}

fn a_prompt_works_in_a_command_substitution(lab: &Lab) {
    let (mut pty, _shell) = shell_with(lab, ASKS, "echo \"[$($TFLEASH console)]\"\nyes");
    pty.wait_for("got yes]");
}

/// Its shell has gone, so nobody can bring it to the foreground. A bare engine's read fails too.
fn a_prompt_that_nobody_can_answer_fails(lab: &Lab) {
    let (mut pty, _shell) = shell_with(
        lab,
        &format!("until [ -e go ]; do sleep 0.02; done; {ASKS}"),
        "($TFLEASH apply </dev/tty &); touch go",
    );
    pty.wait_for("asking");
    eventually("the report", || !lab.reports().is_empty());
    assert_eq!(lab.report()["exit_code"], 9);
}

fn a_pager_gets_the_terminal_back(lab: &Lab) {
    let engine = "read -r _; echo page; until [ -e paged ]; do sleep 0.02; done";
    let line = "$TFLEASH apply | bash -c 'read -r _; read -r key </dev/tty; echo \"pager $key\"; touch paged'; echo status=$?\nyes\nq";
    let (mut pty, _shell) = shell_with(lab, engine, line);
    pty.wait_for("pager q");
    pty.wait_for("status=0");
}

fn a_prompt_works_inside_a_script(lab: &Lab) {
    let engine = format!("{ASKS}; {ASKS}; exec {:?}", lab.engine.path);
    let (mut pty, _shell) = shell_with(lab, &engine, "$TFLEASH -- bash -c 'terraform apply; true'\none");
    pty.wait_for("got one");
    pty.wait_for("asking");
    pty.press(CTRL_Z);
    pty.wait_for("Stopped");
    pty.press("fg\ntwo\n");
    lab.wait_for_file("work/ready");
    pty.press(CTRL_C);
    pty.wait_for("prompt> ");
    eventually("the report", || !lab.reports().is_empty());
    assert_eq!((lab.read("work/signals"), &lab.report()["cause"]), ("INT\n".to_owned(), &json!("keyboard")));
}

/// The terminal is lent to the engine by then, so the script hears of the key only from tfleash.
fn ctrl_c_after_a_prompt_ends_the_script(lab: &Lab) {
    let engine = lab.script("engine", &format!("{ASKS}; exec {:?}", lab.engine.path));
    let job = lab.wrapped("-- bash -c").args(["terraform apply | tee log; touch next"]);
    let (mut pty, run) = Pty::start(job.env("TFLEASH_BINARY", engine));
    pty.press("yes\n");
    lab.wait_for_file("work/ready");
    pty.press(CTRL_C);
    run.wait().expect_signal(SIGINT);
    assert_eq!(lab.read("work/signals"), "INT\n");
    assert!(!lab.path("work/next").exists());
}

/// As under `docker run -it`: PID 1 leads the session and group 1.
fn a_prompt_works_as_pid_1(lab: &Lab) {
    let cmd = lab
        .scripted(&format!("{ASKS}; exec {:?}", lab.engine.path), "apply")
        .under(["setsid", "--ctty"])
        .in_namespace();
    let (mut pty, run) = Pty::start_detached(cmd);
    pty.press("yes\n");
    lab.wait_for_file("work/ready");
    pty.press(CTRL_C);
    run.wait().expect(1);
    assert_eq!((lab.read("work/signals"), &lab.report()["cause"]), ("INT\n".to_owned(), &json!("keyboard")));
}

fn ctrl_z_works_after_a_script_has_ended(lab: &Lab) {
    let (mut pty, shell) = Pty::shell(lab);
    pty.press("$TFLEASH -- sh -c 'terraform apply & until [ -e ready ]; do sleep 0.02; done'\n");
    lab.wait_for_file("work/ready");
    let front = shell.top.children().remove(0);
    eventually("the terminal to come back", || pty.foreground() == front.pid);
    pty.press(CTRL_Z);
    pty.wait_for("Stopped");
    pty.press("fg\n");
    eventually("the job to go on", || pty.foreground() == front.pid && !lab.processes().iter().any(Proc::is_stopped));
    pty.press(CTRL_C);
    eventually("the end", || !front.is_alive());
    assert_eq!(lab.read("work/signals"), "INT\n");
}

fn ctrl_c_reaches_a_run_that_left_the_scripts_group(lab: &Lab) {
    let (mut pty, run) = Pty::start(lab.wrapped("-- bash -c").args(["timeout 1h terraform apply; exit $?"]));
    lab.wait_for_file("work/ready");
    pty.press(CTRL_C);
    run.wait().expect(1);
    assert_eq!(lab.read("work/signals"), "INT\n");
}

/// As `sudo` and `openssl` do, it catches SIGTTOU, so its call fails unless its group has the terminal already.
fn a_provisioners_password_prompt_works(lab: &Lab) {
    lab.script("work/ask", "exec perl -MPOSIX -e \"$ASK\" </dev/tty");
    let ask = "$SIG{TTOU} = sub {}; $t = POSIX::Termios->new; $t->getattr(0); $t->setattr(0, TCSANOW) or die; \
               print qq(password\\n); close STDOUT; exit(<STDIN> ne qq(swordfish\\n))";
    let provisioner = "provisioner \"local-exec\" { command = \"./ask\" }";
    lab.write("work/main.tf", format!("resource \"terraform_data\" \"secret\" {{\n {provisioner}\n}}\n"));
    for line in [
        "$TFLEASH apply",
        "$TFLEASH -- terraform apply",
        "trap '' INT; $TFLEASH apply",
        "set -o pipefail; echo | $TFLEASH apply 2>&1 | cat",
    ] {
        let _ = std::fs::remove_file(lab.path("work/terraform.tfstate"));
        let (mut pty, run) = Pty::start(lab.shell(line).env("ASK", ask).envs("TF_CLI_ARGS_apply=-auto-approve"));
        pty.press("swordfish\n");
        assert!(run.wait().status.success(), "{line}: {}", pty.screen());
    }
}

/// Runs `body` as a script from an interactive shell, and answers its `read` once its run has started.
fn assert_script_can_read(lab: &Lab, body: &str) {
    let _ = std::fs::remove_file(lab.path("work/began"));
    let engine = "touch began; until [ -e answered ]; do sleep 0.02; done; rm answered";
    let ask = "until [ -e began ]; do sleep 0.02; done; read -r key </dev/tty; echo \"got $key\"; touch answered";
    lab.script("work/script", &format!("ask() {{ {ask}; }}; {body}; wait"));
    let (mut pty, _shell) = shell_with(lab, engine, "./script; echo status=$?\nq");
    pty.wait_for("got q");
    pty.wait_for("status=0");
    assert_lacks(&pty.screen(), "Stopped");
}

fn a_run_in_a_scripts_background_leaves_it_the_terminal(lab: &Lab) {
    assert_script_can_read(lab, "$TFLEASH -- $TFLEASH_BINARY & ask");
    assert_script_can_read(lab, "$TFLEASH apply & ask");
    assert_script_can_read(lab, "(trap : INT; $TFLEASH apply; true) & ask");
}

fn a_pager_in_a_script_keeps_the_terminal_during_a_plan(lab: &Lab) {
    assert_script_can_read(lab, "$TFLEASH plan | ask");
}

fn ctrl_c_after_bg_and_fg_starts_no_clock(lab: &Lab) {
    let (mut pty, shell) = Pty::shell(lab);
    pty.press("$TFLEASH -- bash -c 'terraform apply; true'\n");
    lab.wait_for_file("work/ready");
    let front = shell.top.children().remove(0);
    pty.press(CTRL_Z);
    pty.wait_for("Stopped");
    pty.press("bg\n");
    eventually("the job to go on", || !lab.processes().iter().any(Proc::is_stopped));
    pty.press("fg\n");
    eventually("the job to be in front", || pty.foreground() != shell.top.pid);
    pty.press(CTRL_C);
    eventually("the end", || !front.is_alive());
    assert_has(&pty.screen(), "press Ctrl-C again to force it");
    assert_eq!((lab.read("work/signals"), &lab.report()["cause"]), ("INT\n".to_owned(), &json!("keyboard")));
}

fn ctrl_c_starts_no_clock_for_a_run_beside_the_one_with_the_terminal(lab: &Lab) {
    let script = "(cd ../other; terraform apply) & terraform apply; wait";
    lab.mkdir("other");
    let (mut pty, run) = Pty::start(lab.wrapped("-- bash -c").args([script]));
    ["work/ready", "other/ready"].into_iter().for_each(|file| lab.wait_for_file(file));
    pty.press(CTRL_C);
    run.wait();
    assert_eq!(lab.reports().iter().map(|report| &report["cause"]).collect::<Vec<_>>(), ["keyboard"; 2]);
}
