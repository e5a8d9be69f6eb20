//! Every kind of trap, with every way to call the engine and every way to cancel, in bash and in dash.

use std::fs::File;

use crate::cancel::bare_and_wrapped::{CTRL_C, afresh};
use crate::support::scripts::{Call, Trap, loop_over_stacks};
use crate::support::*;

cases! {
    StandIn: no_cancelled_bash_script_applies_its_later_stack, no_cancelled_dash_script_applies_its_later_stack;
    StandIn, Slow: no_cancelled_bash_script_applies_its_later_stack_by_the_engines_path,
        no_cancelled_dash_script_applies_its_later_stack_by_the_engines_path;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cancel {
    ToTfleash(Signal),
    ToItsGroup(Signal),
    ToEveryProcess(Signal),
    CtrlC,
}

const CANCELS: [Cancel; 7] = [
    Cancel::ToTfleash(SIGINT),
    Cancel::ToTfleash(SIGTERM),
    Cancel::ToItsGroup(SIGINT),
    Cancel::ToItsGroup(SIGTERM),
    Cancel::ToEveryProcess(SIGINT),
    Cancel::ToEveryProcess(SIGTERM),
    Cancel::CtrlC,
];

/// Like an engine, it takes a moment to start. It stops once it has had a signal and the test has written to `go`.
const FIRST_STACK: &str = r#"
trap 'echo signal >>signals' INT TERM
trap '' PIPE
exec 3<>idle
read -r -t 0.06 -u 3
: >ready
until [ -e signals ] && [ -e go ]; do read -r -t 0.01 -u 3; done
for ((line = 0; line < 200; line++)); do echo saving; done 2>&-
echo last words
: >stopped
exit 1
"#;

/// Called by its path it runs until it is interrupted, so that the test ends only if it is.
const LATER_STACK: &str = r#"
[ "$BY_PATH" ] || { : >applied; exit; }
exec 3<>../work/idle
read -r -t 60 -u 3
: >applied
"#;

fn cancel_each_script(lab: &Lab, shell: &str, by_path: bool) {
    let engine = lab.install_stand_in_engine();
    let scripts = Trap::ALL.into_iter().flat_map(|trap| Call::ALL.map(|call| (trap, call)));
    for (number, (trap, call)) in scripts.enumerate() {
        // `make test` gives each script two ways to cancel, which still crosses each with every trap and every call.
        let is_drawn = |index: usize| is_full() || [0, 3].contains(&((index + number + number / 7) % 7));
        for (_, cancel) in CANCELS.into_iter().enumerate().filter(|(index, _)| is_drawn(*index)) {
            afresh(lab, &format!("{trap:?}, {call:?}, {cancel:?}"), |lab| {
                let command = format!("{} apply", if by_path { engine.to_str().unwrap() } else { "terraform" });
                let finish = r#"finish() { sleep 0.01 && : >"$LAB/trapped"; }"#;
                let script = lab.write("deploy", format!("{finish}\n{}\n", loop_over_stacks(trap, "", call, &command)));
                let job = lab.wrapped("--").args([shell]).args([script]).env("TFLEASH_BINARY", &engine);
                let output = cancel_in_first_stack(lab, job.env("BY_PATH", if by_path { "yes" } else { "" }), cancel);

                assert!(!lab.path("later/applied").exists(), "{output}");
                assert!(lab.path("work/stopped").exists() && lab.read("work/signals") == "signal\n", "{output}");
                assert_eq!(lab.path("trapped").exists(), trap != Trap::None, "{output}");
                // What a shell has captured is shown only if it goes on.
                let is_reader_signalled =
                    call.has_reader() && matches!(cancel, Cancel::ToEveryProcess(_) | Cancel::CtrlC);
                if !is_reader_signalled && call != Call::Captured {
                    assert_has(&output, "last words");
                }
            });
        }
    }
}

/// Returns the job's output.
fn cancel_in_first_stack(lab: &Lab, job: Cmd, cancel: Cancel) -> String {
    lab.write("work/apply", FIRST_STACK);
    lab.write("later/apply", LATER_STACK);
    nix::unistd::mkfifo(&lab.path("work/idle"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let (mut pty, run) = match cancel {
        Cancel::CtrlC => {
            let (pty, run) = Pty::start(job);
            (Some(pty), run)
        }
        _ => (None, job.stream(2, File::create(lab.path("errors")).unwrap()).spawn()),
    };
    lab.wait_for_file("work/ready");
    // Until a keeper sleeps, it takes a signal for one that came too early for its child.
    let is_settled = |process: &Proc| !process.runs(&tfleash()) || (process.is_asleep() && process.catches(SIGTERM));
    eventually("tfleash to listen", || lab.processes().iter().all(is_settled));
    match cancel {
        Cancel::ToTfleash(signal) => run.signal(signal),
        Cancel::ToItsGroup(signal) => run.signal_group(signal),
        Cancel::ToEveryProcess(signal) => lab.signal_every_process_at_once(signal),
        Cancel::CtrlC => pty.as_mut().unwrap().press(CTRL_C),
    }
    let mut messages = || pty.as_mut().map_or_else(|| lab.read("errors"), Pty::screen);
    eventually("tfleash to answer", || messages().contains(" to stop; "));
    lab.write("work/go", "");
    let done = run.wait();
    assert!(!done.status.success(), "{done:?}");
    lab.wait_until_empty();
    done.out() + &messages()
}

fn no_cancelled_bash_script_applies_its_later_stack(lab: &Lab) {
    cancel_each_script(lab, "bash", false);
}

fn no_cancelled_dash_script_applies_its_later_stack(lab: &Lab) {
    cancel_each_script(lab, "dash", false);
}

fn no_cancelled_bash_script_applies_its_later_stack_by_the_engines_path(lab: &Lab) {
    cancel_each_script(lab, "bash", true);
}

fn no_cancelled_dash_script_applies_its_later_stack_by_the_engines_path(lab: &Lab) {
    cancel_each_script(lab, "dash", true);
}
