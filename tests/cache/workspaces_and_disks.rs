//! Whatever the workspace and the disk are like, a protected `init` works where a bare one does.

use std::fs;

use crate::cache::holders::live_plan;
use crate::support::*;

cases! {
    Modern, Slow: twelve_inits_take_turns_on_a_small_disk;
    One: a_workspace_that_refuses_or_ignores_chmod, a_workspace_with_less_room_than_a_provider,
        a_full_warm_cache_with_a_little_more_room_elsewhere, a_provider_that_no_lock_file_names_needs_no_second_copy,
        an_unread_module_may_want_any_package_that_is_running, a_stage_leaves_the_temporary_folder_to_the_download,
        a_live_stage_is_kept_where_each_mount_has_its_own_locks, an_init_whose_stage_is_deleted_fails_and_says_why,
        a_full_disk_is_protected_from_room_elsewhere, with_no_room_for_a_copy_it_goes_bare_only_while_nothing_runs,
        another_platforms_link_is_kept, a_killed_inits_stage_is_neither_used_nor_in_the_way,
        a_mistyped_cache_is_shown_with_the_cause, without_home_the_cache_is_found_as_the_engine_finds_it;
}

/// Starts the cached provider, as an engine would.
const SERVE: &str = "TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2 \
                     $CACHE/*/*/time/*/*/terraform-provider-* >serving 2>&1 & until [ -s serving ]; do sleep 0.02; done";

/// Runs `script` with mounts of its own, on the `quick` module and with the cache in `$CACHE`.
fn with_mounts(lab: &Lab, script: &str) -> Done {
    lab.job("source", "");
    let config = lab.write("config.tfrc", Lab::mirror_config(&tools().join("packed")));
    let no_spare = "mount -t tmpfs -o size=1m none /dev/shm";
    let script = format!("set -e; {no_spare}; cd $LAB; export TF_PLUGIN_CACHE_DIR=$CACHE; {script}");
    lab.shell(&script).env("CACHE", lab.mkdir("disk/cache")).env("TF_CLI_CONFIG_FILE", config).in_namespace().ok()
}

fn a_workspace_that_refuses_or_ignores_chmod(lab: &Lab) {
    if fs::File::options().write(true).open("/dev/fuse").is_err() {
        skip("this user may not use FUSE");
    }
    let bindfs = tool("bindfs");
    for options in ["--chmod-deny", "--chmod-ignore --perms=0644,a+X --create-with-perms=0644,a+X"] {
        let left_by = |program: &str| {
            let lab = &Lab::new(lab.engine.clone());
            // The engine cannot write its lock file there either.
            lab.write("share/.terraform.lock.hcl", lab.lock_file_of("quick"));
            let script = format!(
                "cp source/* share; {bindfs:?} {options} share work; cd work; {program} init; $ENGINE validate"
            );
            assert_eq!(with_mounts(lab, &script).err, "", "{options}");
            tree(&lab.path("disk/cache"))
        };
        assert_eq!(left_by("$TFLEASH"), left_by("$ENGINE"), "{options}");
    }
}

fn a_workspace_with_less_room_than_a_provider(lab: &Lab) {
    let mounts = "mount -t tmpfs -o size=20m none work; mount -t tmpfs -o size=39m none $CACHE; mount -t tmpfs -o size=1m none tmp";
    let done = with_mounts(lab, &format!("{mounts}; cp source/* work; cd work; $TFLEASH init; $ENGINE validate"));
    assert_eq!((&*done.err, lab.report()["cache"]["published"].as_array().unwrap().len()), ("", 1));
}

/// The cache, the workspaces and the temporary folder share `size`, and the cache has the provider.
fn one_warm_disk(size: &str) -> String {
    format!(
        "mount -t tmpfs -o size={size} none disk; mkdir $CACHE disk/tmp; export TMPDIR=$LAB/disk/tmp
         cp -r source disk/first; $ENGINE -chdir=disk/first init >/dev/null"
    )
}

fn twelve_inits_take_turns_on_a_small_disk(lab: &Lab) {
    // What a Mac leaves: the archive's hash, and that of another platform's files.
    let zip = tools().join("packed/registry.terraform.io/hashicorp/time").read_dir().unwrap().next().unwrap().unwrap();
    let sum = lab.cmd("sha256sum").args([zip.path()]).ok().out();
    let mut macs = lab.lock_file_of("quick");
    let start = macs.find("h1:").unwrap();
    macs.replace_range(start..start + 47, &format!("h1:{}=\",\n\"zh:{}", "A".repeat(43), &sum[..64]));
    lab.write("macs", macs);
    let jobs = "for n in {1..12}; do cp -r source disk/$n; ((n % 2)) || cp macs disk/$n/.terraform.lock.hcl; done
                for n in {1..12}; do $TFLEASH -chdir=disk/$n init & pids+=($!); done; for pid in ${pids[@]}; do wait $pid; done
                $ENGINE -chdir=disk/12 validate";
    let done = with_mounts(lab, &format!("{}; {jobs}", one_warm_disk("100m")));
    assert_has(&done.err, "so jobs take turns");
    assert!(lab.reports().iter().all(|line| line["cache"]["reused"][0].is_string()), "{done:?}");
}

fn with_no_room_for_a_copy_it_goes_bare_only_while_nothing_runs(lab: &Lab) {
    let script = format!(
        "cp -r source disk/idle; $TFLEASH -chdir=disk/idle init; $ENGINE -chdir=disk/idle validate; {SERVE}
         cp -r source disk/busy; if $TFLEASH -chdir=disk/busy init 2>busy; then exit 9; fi; $ENGINE -chdir=disk/idle validate"
    );
    let done = with_mounts(lab, &format!("{}; {script}", one_warm_disk("39m")));
    assert_eq!(done.messages().len(), 1, "{done:?}");
    assert_has(&done.err, "nothing is running them; the engine uses the plugin cache directly");
    assert_eq!(lab.report()["cache"]["mode"], "protect");
}

fn another_platforms_link_is_kept(lab: &Lab) {
    lab.use_cache();
    lab.job("work", "");
    let link = lab.link("/Users/someone/cache/time", format!("work/.terraform/providers/{TIME}/darwin_arm64"));
    lab.wrapped("init").ok();
    assert!(link.is_symlink());
    lab.assert_usable("work");
}

fn a_mistyped_cache_is_shown_with_the_cause(lab: &Lab) {
    lab.job("work", "");
    for (value, said) in [
        ("~/cache", "\"~/cache\" did not exist, since the engine does not expand ~"),
        ("../cache\r", "\\r\" did not exist, since its name has a CR"),
    ] {
        let done = lab.wrapped("init").env("TF_PLUGIN_CACHE_DIR", value).ok();
        assert_has(&done.messages().concat(), said);
        assert_has(&done.err, lab.path("").to_str().unwrap());
    }
}

fn without_home_the_cache_is_found_as_the_engine_finds_it(lab: &Lab) {
    lab.use_cache();
    let (_plan, _provider) = live_plan(lab, lab.bare(""));
    lab.module("stuck", "next");
    lab.write("home/.terraformrc", lab.read("config.tfrc"));
    lab.write("passwd", format!("root:x:0:0::{}:/bin/sh\n", lab.path("home").display()));
    let init =
        lab.shell("mount --bind $LAB/passwd /etc/passwd && $TFLEASH init").unset("HOME").unset("TF_CLI_CONFIG_FILE");
    init.dir("next").in_namespace().ok();
    assert_eq!(lab.report()["cache"]["reused"].as_array().unwrap().len(), 2);
}

fn a_full_warm_cache_with_a_little_more_room_elsewhere(lab: &Lab) {
    let script = "mount -t tmpfs -o size=45m none tmp; cp source/* work; cd work; TMPDIR=$LAB/tmp $TFLEASH init";
    assert_eq!(with_mounts(lab, &format!("{}; {script}", one_warm_disk("48m"))).err, "");
}

fn a_provider_that_no_lock_file_names_needs_no_second_copy(lab: &Lab) {
    let other = "provider \"registry.terraform.io/hashicorp/other\" {\n version = \"1.0.0\"\n}\n";
    lab.write("child/main.tf", "module \"child\" { source = \"../source\" }");
    lab.write("json/cdk.tf.json", r#"{"resource": {"time_static": {"a": {}}}}"#);
    lab.job("added", other);
    let jobs = "for dir in child json added; do $TFLEASH -chdir=$dir init; $ENGINE -chdir=$dir validate; done";
    let done = with_mounts(lab, &format!("{}; {jobs}", one_warm_disk("39m")));
    assert_eq!(done.err.matches("the engine uses the plugin cache directly").count(), 3, "{done:?}");
}

fn an_unread_module_may_want_any_package_that_is_running(lab: &Lab) {
    lab.write("work/main.tf", format!("module \"child\" {{ source = {:?} }}", lab.path("source")));
    // There is room for a copy of the provider, and none for one of the largest package.
    let script = format!(
        "large=$CACHE/registry.terraform.io/acme/large/1.0.0/$(basename $CACHE/*/*/time/*/*_*); mkdir -p $large
         truncate -s 1G $large/terraform-provider-large; {SERVE}; cd work; $TFLEASH init; $ENGINE validate"
    );
    assert_eq!(with_mounts(lab, &format!("{}; {script}", one_warm_disk("70m"))).err, "");
}

fn a_stage_leaves_the_temporary_folder_to_the_download(lab: &Lab) {
    let mounts = "mount -t tmpfs -o size=36m none $CACHE; mount -t tmpfs -o size=38m none tmp";
    let shim =
        lab.script("shim", &format!("head -c 13M /dev/zero >$TMPDIR/archive; exec {:?} \"$@\"", lab.engine.path));
    with_mounts(lab, &format!("{mounts}; cp source/* work; cd work; TFLEASH_BINARY={shim:?} $TFLEASH init"));
}

fn a_full_disk_is_protected_from_room_elsewhere(lab: &Lab) {
    let script = format!(
        "mount -o remount,size=64m /dev/shm; {SERVE}; cp source/* work; cd work; $TFLEASH init; $ENGINE validate
         [ -z \"$(ls /dev/shm)\" ]"
    );
    assert_eq!(with_mounts(lab, &format!("{}; {script}", one_warm_disk("39m"))).err, "");
}

/// A shim that waits for the file `go` once its engine has ended.
fn slow_to_end(lab: &Lab) -> std::path::PathBuf {
    let engine = &lab.engine.path;
    lab.script(
        "slow",
        &format!("{engine:?} \"$@\" || exit; touch $LAB/held; until [ -e $LAB/go ]; do sleep 0.02; done"),
    )
}

fn a_live_stage_is_kept_where_each_mount_has_its_own_locks(lab: &Lab) {
    if fs::File::options().write(true).open("/dev/fuse").is_err() {
        skip("this user may not use FUSE");
    }
    lab.module("stuck", "other");
    let (bindfs, slow) = (tool("bindfs"), slow_to_end(lab));
    // With no room in the temporary folder, both stages go in the cache.
    let script = format!(
        "mount -t tmpfs -o size=20m none tmp; mkdir a b; {bindfs:?} $CACHE a; {bindfs:?} $CACHE b
         TF_PLUGIN_CACHE_DIR=$LAB/a TFLEASH_BINARY={slow:?} $TFLEASH -chdir=source init & first=$!
         until [ -e held ]; do sleep 0.02; done
         flock --nonblock b/.tfleash/tmp/*/lock true
         TF_PLUGIN_CACHE_DIR=$LAB/b $TFLEASH -chdir=other init
         touch go; wait $first; $ENGINE -chdir=source validate; $ENGINE -chdir=other validate"
    );
    assert_eq!(with_mounts(lab, &script).err, "");
}

fn an_init_whose_stage_is_deleted_fails_and_says_why(lab: &Lab) {
    lab.use_cache();
    lab.job("work", "");
    let run = lab.wrapped("init").env("TFLEASH_BINARY", slow_to_end(lab)).spawn();
    lab.wait_for_file("held");
    let stage = lab.provider_home("work").ancestors().find(|dir| dir.join("door").is_symlink()).unwrap().to_owned();
    fs::remove_dir_all(stage).unwrap();
    lab.write("go", "");
    let done = run.wait().expect(125);
    assert_has(&done.err, "was deleted while `init` ran, so this directory's link to it leads nowhere");
    assert_lacks(&done.err, "keeps a copy");
    lab.wrapped("init").ok();
    lab.assert_usable("work");
}

fn a_killed_inits_stage_is_neither_used_nor_in_the_way(lab: &Lab) {
    lab.script("slow", r#""$ENGINE" "$@"; touch installed; sleep 300"#);
    // The end of a PID namespace kills all that is in it.
    let killed = "unshare -pf --mount-proc bash -c \
                  'TFLEASH_BINARY=$LAB/slow $TFLEASH init & until [ -e installed ]; do sleep 0.02; done'";
    let short_disks = "mount -t tmpfs -o size=100m none $CACHE; mount -t tmpfs -o size=170m none tmp";
    for disks in ["true", short_disks] {
        let script = format!(
            "{disks}; rm -rf job $CACHE/*; cp -r source job; cd job; {killed}; $TFLEASH init >/dev/null
             echo link $(readlink .terraform/providers/*/*/*/*/*64)"
        );
        let done = with_mounts(lab, &format!("{script}; echo left $(find $CACHE $TMPDIR -name 'tfleash-stage-*')"));
        assert_has(&done.out(), &format!("link {}/registry.terraform.io/", lab.path("disk/cache").display()));
        assert!(disks != short_disks || done.out().ends_with("left\n"), "{}", done.out());
    }
}
