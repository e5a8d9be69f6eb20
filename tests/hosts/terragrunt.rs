//! Real Terragrunt, with tfleash as its engine.

use crate::support::*;

cases! {
    Modern: run_all_shares_a_cache;
    One: a_cancel_is_an_orderly_stop, tfleash_is_supervised_inside_a_script;
}

fn terragrunt<'a>(lab: &'a Lab, args: &str) -> Cmd<'a> {
    lab.cmd(tool("terragrunt"))
        .args(args.split(' '))
        .env("TG_TF_PATH", tfleash())
        .envs("TG_NON_INTERACTIVE=true TG_NO_AUTO_PROVIDER_CACHE_DIR=true")
}

fn run_all_shares_a_cache(lab: &Lab) {
    let cache = lab.use_cache();
    for unit in 0..5 {
        lab.job(&format!("work/unit{unit}"), "");
        lab.write(format!("work/unit{unit}/terragrunt.hcl"), "");
    }
    terragrunt(lab, "run --all apply").ok();
    let ran = |command: &str| {
        lab.reports().iter().filter(|line| line["command"] == command && line["exit_code"] == 0).count()
    };
    assert_eq!((ran("init"), ran("apply")), (5, 5));
    let published = lab.reports().iter().filter(|line| line["cache"]["published"][0].is_string()).count();
    assert!(published == 1 && is_whole(&cache, &packages_in(&cache)[0]));
}

/// Terragrunt works on a copy of the module, somewhere under `work`.
fn cancel_mid_apply(lab: &Lab, cmd: Cmd, cancel: fn(&Run)) {
    let backend = Backend::start();
    lab.module("slow", "work");
    lab.write("work/backend.tf", backend.config());
    lab.write("work/terragrunt.hcl", "");
    let run = cmd.spawn().wait_until("the apply", |_| {
        walkdir::WalkDir::new(lab.path("work")).into_iter().flatten().any(|it| it.file_name() == "waiting")
    });
    cancel(&run);
    assert!(!run.wait().status.success());
    backend.assert_saved_and_unlocked();
    assert_eq!(lab.steps(), ["interrupt"]);
    lab.assert_nothing_left();
}

fn a_cancel_is_an_orderly_stop(lab: &Lab) {
    cancel_mid_apply(lab, terragrunt(lab, "apply -auto-approve"), |run| run.signal(SIGTERM));
}

fn tfleash_is_supervised_inside_a_script(lab: &Lab) {
    let cmd = terragrunt(lab, "apply -auto-approve").unset("TG_TF_PATH").unset("TFLEASH_BINARY");
    let cmd = cmd.env("PATH", format!("{}:/usr/bin:/bin", lab.engine.path.parent().unwrap().display()));
    cancel_mid_apply(lab, cmd.under([tfleash(), "--".into()]), |run| run.signal(SIGINT));
}
