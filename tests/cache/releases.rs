//! This build and the last release on one cache at once.

use std::path::PathBuf;

use crate::support::*;

cases! {
    Modern: eight_mixed_jobs_share_a_cold_and_a_warm_cache;
    One: prune_spares_what_the_others_init_is_using;
}

fn releases() -> [PathBuf; 2] {
    let earlier = tools().join("earlier/tfleash");
    if !earlier.exists() {
        ignore("there is no earlier release: `scripts/setup earlier` builds one, in a clone that has the history");
    }
    [tfleash(), earlier]
}

fn eight_mixed_jobs_share_a_cold_and_a_warm_cache(lab: &Lab) {
    let (cache, serial) = (lab.use_cache(), lab.lock_file_of("quick"));
    for round in ["cold", "warm"] {
        let dirs = Vec::from_iter((0..8).map(|job| format!("{round}/{job}")));
        let start = |(job, dir): (usize, &String)| {
            lab.job(dir, if job < 4 { &serial } else { "" });
            lab.shell("$TFLEASH init && $TFLEASH plan").env("TFLEASH", &releases()[job % 2]).dir(dir).spawn()
        };
        let runs: Vec<Run> = dirs.iter().enumerate().map(start).collect();
        runs.into_iter().for_each(|run| drop(run.wait().expect(0)));
        for dir in &dirs {
            assert_eq!(lab.read(format!("{dir}/.terraform.lock.hcl")), serial);
            assert!(lab.provider_home(dir).starts_with(&cache) && lab.stages(dir) == 0);
        }
        assert!(is_whole(&cache, &packages_in(&cache)[0]));
    }
}

fn prune_spares_what_the_others_init_is_using(lab: &Lab) {
    let (cache, serial, [this, other]) = (lab.use_cache(), lab.lock_file_of("quick"), releases());
    let engine = lab.script(
        "engine",
        &format!("{:?} \"$@\" || exit; touch held; until [ -e go ]; do sleep 0.02; done", lab.engine.path),
    );
    for (dir, initialiser, pruner) in [("first", &this, &other), ("second", &other, &this)] {
        let prune = || lab.cmd(pruner).args(["self", "cache", "prune", "--max-size", "0"]).ok().out();
        let held_init = |dir: &str| {
            lab.job(dir, &serial);
            lab.cmd(initialiser).args(["init"]).env("TFLEASH_BINARY", &engine).dir(dir).spawn_until("held")
        };
        // On a cold cache the package is in a stage, and on a warm one the stage links to it.
        for is_warm in [false, true] {
            let dir = format!("{dir}-{is_warm}");
            let init = held_init(&dir);
            assert_eq!(prune().contains("an init is using it"), is_warm);
            lab.write(format!("{dir}/go"), "");
            assert_eq!(init.wait().expect(0).err, "");
            lab.assert_usable(&dir);
        }
        prune();
        assert_eq!(packages_in(&cache).len(), 0);
    }
}
