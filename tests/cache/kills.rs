//! SIGKILL to everything, at any instant of an `init`.

use std::fs;
use std::time::Instant;

use crate::support::*;

cases! {
    Every, Slow: a_kill_at_a_random_instant_breaks_nothing;
    One: a_kill_at_each_change_to_the_disk_breaks_nothing, a_half_written_package_is_never_published;
}

/// `other` uses the cache's `time` provider. `work` needs that one and `external`.
fn prepare(lab: &Lab) {
    lab.use_cache();
    lab.job("other", "");
    lab.wrapped("init").dir("other").ok();
    reset(lab);
}

fn reset(lab: &Lab) {
    for dir in ["work", "cache/registry.terraform.io/hashicorp/external"] {
        let _ = fs::remove_dir_all(lab.path(dir));
    }
    lab.module("stuck", "work");
}

#[track_caller]
fn assert_cache_is_whole(lab: &Lab, context: &str) {
    let cache = lab.path("cache");
    assert!(packages_in(&cache).iter().all(|package| is_whole(&cache, package)), "{context}");
    assert!(lab.provider_home("other").starts_with(&cache), "{context}");
}

fn a_kill_at_a_random_instant_breaks_nothing(lab: &Lab) {
    prepare(lab);
    let began = Instant::now();
    lab.wrapped("init").ok();
    let (length, mut rng) = (began.elapsed(), fastrand::Rng::with_seed(1));
    for round in 0..4 {
        reset(lab);
        let run = lab.wrapped("init").spawn();
        std::thread::sleep(length.mul_f64((f64::from(round) + rng.f64()) / 4.0));
        lab.kill_everything();
        run.wait();
        assert_cache_is_whole(lab, &format!("round {round}"));
        lab.wrapped("init").ok();
        assert_eq!(lab.stages("work"), 0);
    }
    lab.assert_usable("work");
    lab.assert_usable("other");
}

/// The instants that matter last microseconds. strace kills the keeper at the nth call of each kind.
fn a_kill_at_each_change_to_the_disk_breaks_nothing(lab: &Lab) {
    let cache = lab.use_cache();
    let package = packages_in(&tools().join("unpacked")).into_iter().find(|it| it.starts_with(TIME)).unwrap();
    // The real engine's steps, but quick and with a small package, as there are dozens of rounds.
    let engine = format!(
        "[ $1 = init ] || exit; staged=$TF_PLUGIN_CACHE_DIR/{0}; link=.terraform/providers/{0}; mkdir -p $staged ${{link%/*}}
         echo new >$staged/LICENSE; install -m755 $staged/LICENSE $staged/terraform-provider-time; ln -sfn $staged $link
         touch installed; until [ -e go ]; do sleep 0.01; done",
        package.display()
    );
    let engine = lab.script("engine", &engine);
    let contents =
        |dir: std::path::PathBuf| ["LICENSE", "terraform-provider-time"].map(|file| lab.read(dir.join(file))).concat();
    let mut kills = 0;
    for calls in ["mkdir,mkdirat", "link,linkat", "rename,renameat", "renameat2", "symlink,symlinkat", "unlinkat"] {
        for nth in 1.. {
            let _ = (fs::remove_dir_all(lab.path("work")), fs::remove_dir_all(cache.join(&package)));
            for file in ["LICENSE", "terraform-provider-time"] {
                lab.install(&lab.write("old", "old\n"), cache.join(&package).join(file));
            }
            let init = || lab.wrapped("init").dir("work").env("TFLEASH_BINARY", &engine);
            let run = init().spawn_until("installed");
            let calls = calls.split(',').map(|call| format!("?{call}")).collect::<Vec<_>>().join(",");
            let tracer = run.keeper().trace(lab, &format!("{calls}:signal=KILL:when={nth}"));
            lab.write("work/go", "");
            let was_killed = !run.wait().status.success();
            tracer.wait();
            let entry = contents(cache.join(&package));
            assert!(entry == "old\nold\n" || entry == "new\nnew\n", "{calls} {nth}: {entry:?}");
            init().ok();
            assert_eq!(
                (contents(lab.provider_home("work")), lab.stages("work")),
                ("new\nnew\n".to_owned(), 0),
                "{calls} {nth}"
            );
            kills += u32::from(was_killed);
            if !was_killed {
                break;
            }
        }
    }
    assert!(kills > 20, "only {kills} kills");
}

fn a_half_written_package_is_never_published(lab: &Lab) {
    prepare(lab);
    // The file size limit cuts the engine's unpacking short.
    lab.wrapped("init").under(["prlimit", "--fsize=1000000"]).run().expect(1);
    assert_eq!(packages_in(&lab.path("cache")).len(), 1);
    assert_cache_is_whole(lab, "");
    lab.wrapped("init").ok();
    lab.assert_usable("work");
}
