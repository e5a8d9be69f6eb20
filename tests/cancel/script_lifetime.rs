//! `tfleash -- CMD` as a whole: which engine it runs, how long it stays, and how it ends.

use std::time::Duration;

use crate::cancel::bare_and_wrapped::Way::Wrapped;
use crate::cancel::bare_and_wrapped::{afresh, both_ways, by_path_and_by_name, output};
use crate::cancel::signals::mid_apply;
use crate::support::*;

cases! {
    One: a_cancelled_terragrunt_run_all_fails_and_names_its_runs, a_job_that_a_cancel_cut_short_never_exits_0,
        a_job_inside_a_job_stays_for_the_upload_as_pid_1, tfleash_waits_for_a_run_that_the_script_left_behind,
        the_jobs_deadline_stops_a_retry_loop_in_order, a_script_that_outlasts_the_jobs_deadline_is_forced,
        a_company_wrapper_runs_once, a_company_wrapper_that_sets_a_variable_runs_once,
        a_company_wrapper_that_adds_an_argument_runs_once, a_company_wrapper_ahead_of_the_links_runs_once,
        a_company_wrapper_on_both_sides_of_the_links_runs_once, the_real_path_of_a_link_runs_the_engine_of_its_name;
}

const CUT_SHORT: &str = "tfleash: the cancel cut short: ";

/// What the job names as cut short, such as `apply in DIR`.
fn cut_short(done: &Done) -> Vec<&str> {
    let mut runs: Vec<&str> = done.err.lines().filter_map(|line| line.strip_prefix(CUT_SHORT)).collect();
    runs.sort_unstable();
    runs
}

fn a_cancelled_terragrunt_run_all_fails_and_names_its_runs(lab: &Lab) {
    let units = ["work/one", "work/two"];
    let backends = units.map(|unit| {
        let backend = Backend::start();
        lab.module("slow", unit);
        lab.write(format!("{unit}/backend.tf"), backend.config());
        lab.write(format!("{unit}/terragrunt.hcl"), "");
        backend
    });
    // Terragrunt works on a copy of the module, somewhere under the unit.
    let is_waiting =
        |unit: &&str| walkdir::WalkDir::new(lab.path(unit)).into_iter().flatten().any(|it| it.file_name() == "waiting");
    let run = Wrapped
        .script(lab, &format!("exec {:?} run --all --parallelism 2 apply", tool("terragrunt")))
        .envs("TG_NON_INTERACTIVE=true TG_NO_AUTO_PROVIDER_CACHE_DIR=true")
        .unset("TF_CLI_ARGS")
        .spawn()
        .wait_until("both applies", |_| units.iter().all(is_waiting));
    run.signal(SIGTERM);
    let done = run.wait();
    assert!(!done.status.success(), "{done:?}");
    assert_eq!(cut_short(&done).len(), 2, "{done:?}");
    for (named, unit) in cut_short(&done).into_iter().zip(units) {
        assert_has(named, &format!("apply in {}", lab.path(unit).display()));
    }
    backends.iter().for_each(Backend::assert_saved_and_unlocked);
    assert_lacks(&output(&done), "Two interrupts");
    lab.assert_nothing_left();
}

fn a_job_that_a_cancel_cut_short_never_exits_0(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        let backend = lab.prepare("slow");
        let script = format!("trap 'exit 0' TERM; {engine} validate; {engine} apply -auto-approve; exit 0");
        let run = mid_apply(Wrapped.script(lab, &script));
        run.signal(SIGTERM);
        let done = run.wait().expect(143);
        assert_eq!(cut_short(&done), [format!("apply in {}", lab.path("work").display())], "{done:?}");
        Wrapped.assert_in_order(lab, &backend, &output(&done));
    });
}

/// When PID 1 ends, the kernel kills all the rest.
fn a_job_inside_a_job_stays_for_the_upload_as_pid_1(lab: &Lab) {
    by_path_and_by_name(lab, |lab, engine| {
        let backend = lab.prepare("slow");
        backend.set_uploads(Uploads::Held);
        let script = format!("$TFLEASH -- sh -c '{engine} apply -auto-approve; true'; true");
        let run = mid_apply(Wrapped.script(lab, &script).in_namespace());
        let pid_1 = run.top.children().remove(0);
        pid_1.signal(SIGTERM);
        let run = run.wait_until("the upload", |_| backend.is_holding_an_upload());
        // No event shows that it stays: give it time to leave.
        std::thread::sleep(Duration::from_secs(1));
        assert!(pid_1.is_alive(), "it left during the upload:\n{}", run.text());
        backend.set_uploads(Uploads::Accepted);
        Wrapped.assert_in_order(lab, &backend, &output(&run.wait().expect(143)));
    });
}

/// The script ends before the run has even started, which is a race: hence the repeats.
fn tfleash_waits_for_a_run_that_the_script_left_behind(lab: &Lab) {
    let backend = lab.prepare("quick");
    let apply = format!("{} apply -auto-approve &", lab.engine.name());
    for script in [format!("exec sh -c '{apply}'"), apply].iter().cycle().take(10) {
        backend.forget_state();
        assert_has(&Wrapped.script(lab, script).ok().out(), "Apply complete");
        backend.assert_saved_and_unlocked();
        lab.assert_nothing_left();
    }
}

fn retry_until_the_deadline(lab: &Lab, first_line: &str) -> (Backend, Done) {
    let backend = lab.prepare("slow");
    let script = format!("{first_line}\nuntil {} apply -auto-approve; do sleep 0.1; done", lab.engine.name());
    let cmd = Wrapped.script(lab, &script).envs("TFLEASH_JOB_TIMEOUT=6s TFLEASH_KILL_AFTER=2s TFLEASH_GRACE=2s");
    let done = mid_apply(cmd).wait().expect(124);
    assert_has(&done.err, "TFLEASH_JOB_TIMEOUT");
    (backend, done)
}

fn the_jobs_deadline_stops_a_retry_loop_in_order(lab: &Lab) {
    let (backend, done) = retry_until_the_deadline(lab, "");
    assert_lacks(&done.out(), "Refreshing state");
    Wrapped.assert_in_order(lab, &backend, &output(&done));
}

/// It starts another try, which must save and unlock before the script is killed.
fn a_script_that_outlasts_the_jobs_deadline_is_forced(lab: &Lab) {
    let (backend, done) = retry_until_the_deadline(lab, "trap 'touch trapped' TERM INT HUP");
    assert!(lab.path("work/trapped").exists(), "it was forced without being asked");
    assert_lacks(&output(&done), "Two interrupts");
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

/// The usual ways in which a wrapper named like the engine sets `$next` to the one that it calls.
const WAYS_TO_THE_NEXT: [&str; 3] = [
    r#"for next in $(type -ap "${0##*/}"); do [ "$next" -ef "$0" ] || break; done"#,
    r#"PATH=${PATH//"${0%/*}:"/}; next=${0##*/}"#,
    r#"next=$(type -ap "${0##*/}" | awk '!seen[$0]++' | sed -n 2p)"#,
];

/// Who puts the wrapper's folder at the head of `PATH`. The script does so after tfleash has added its links.
#[derive(Clone, Copy, PartialEq)]
enum AddedBy {
    Host,
    Script,
    Both,
}

/// The wrapper ends in `call`.
fn the_wrapper_runs_once(lab: &Lab, added_by: AddedBy, call: &str) {
    for find_next in WAYS_TO_THE_NEXT {
        afresh(lab, find_next, |lab| {
            both_ways(lab, |lab, way| {
                let (backend, name) = (lab.prepare("quick"), lab.engine.name());
                let count = r#"echo "$*" >>calls; [ $(wc -l <calls) -lt 3 ] || { echo "the wrapper loops"; exit 1; }"#;
                lab.script(&format!("company/{name}"), &format!("{count}\n{find_next}\n{call}"));
                let engines = lab.engine.path.parent().unwrap();
                let company = format!("{}:", lab.path("company").display());
                let [by_host, by_script] = [AddedBy::Host, AddedBy::Script]
                    .map(|by| if [by, AddedBy::Both].contains(&added_by) { &company } else { "" });
                let path = format!("{by_host}{}:/usr/bin:/bin", engines.display());
                let done = way
                    .script(lab, &format!("PATH={by_script}$PATH; {name} apply -auto-approve"))
                    .env("PATH", path)
                    .ok();
                assert_eq!(lab.read("work/calls"), "apply -auto-approve\n");
                assert_eq!((done.out().matches("Apply complete").count(), &*done.err), (1, ""));
                backend.assert_saved_and_unlocked();
            });
        });
    }
}

fn a_company_wrapper_runs_once(lab: &Lab) {
    the_wrapper_runs_once(lab, AddedBy::Host, r#"exec "$next" "$@""#);
}

fn a_company_wrapper_that_sets_a_variable_runs_once(lab: &Lab) {
    the_wrapper_runs_once(lab, AddedBy::Host, r#"TF_VAR_run_id=$$ "$next" "$@"; exit $?"#);
}

fn a_company_wrapper_that_adds_an_argument_runs_once(lab: &Lab) {
    the_wrapper_runs_once(lab, AddedBy::Host, r#"exec "$next" "$@" -lock-timeout=5m"#);
}

fn a_company_wrapper_ahead_of_the_links_runs_once(lab: &Lab) {
    the_wrapper_runs_once(lab, AddedBy::Script, r#"exec "$next" "$@""#);
}

fn a_company_wrapper_on_both_sides_of_the_links_runs_once(lab: &Lab) {
    the_wrapper_runs_once(lab, AddedBy::Both, r#"exec "$next" "$@""#);
}

fn the_real_path_of_a_link_runs_the_engine_of_its_name(lab: &Lab) {
    let engines: Vec<Engine> = Engine::labels(Engines::Modern).iter().map(|label| Engine::real(label)).collect();
    if engines.len() < 2 {
        skip("it needs both Terraform and OpenTofu");
    }
    let dirs = engines.iter().map(|engine| engine.path.parent().unwrap());
    let path = std::env::join_paths(dirs.chain(["/usr/bin".as_ref(), "/bin".as_ref()])).unwrap();
    for (name, product) in [("tofu", "OpenTofu"), ("terraform", "Terraform")] {
        both_ways(lab, |lab, way| {
            let backend = Backend::start();
            lab.module("quick", "work");
            lab.write("work/backend.tf", backend.config());
            let script = format!("real=$(realpath $(command -v {name})); $real init && $real apply -auto-approve");
            let out = way.script(lab, &script).env("PATH", &path).ok().out();
            assert_has(&out, &format!("{product} has been successfully initialized"));
            assert_has(&out, &format!("{product} will perform the following actions"));
            backend.assert_saved_and_unlocked();
        });
    }
}
