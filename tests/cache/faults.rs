//! A cache in trouble: `init` does no worse than bare, with at most one warning.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::*;

cases! {
    Every: init_works_on_a_read_only_cache, init_works_on_a_full_cache, init_is_no_worse_than_bare_on_a_missing_cache, a_cache_on_another_filesystem, a_cache_without_flock_or_exchange,
        a_cache_shared_through_a_group;
    One: a_data_directory_with_no_room, a_data_directory_that_a_shim_chose, a_data_directory_that_is_the_cache,
        root_does_not_lock_the_owner_out,
        names_in_a_lock_file_never_lead_outside, nothing_is_written_or_deleted_through_a_link,
        an_oversized_or_absurdly_nested_file_is_left_to_the_engine, a_bare_opentofu_that_is_installing_is_not_disturbed;
}

/// Runs `init` and a bare `validate` on two providers, after `mount` has had its way with `$CACHE`.
fn with_mount(lab: &Lab, mount: &str) -> Done {
    lab.module("stuck", "work");
    let script = format!(
        "set -e; {mount}; $TFLEASH init; $ENGINE validate; ls -A .terraform; readlink -f .terraform/providers/*/*/*/*/*"
    );
    let done = lab.shell(&script).env("CACHE", lab.use_cache()).in_namespace().ok();
    assert_lacks(&done.out(), "tfleash-stage");
    done
}

fn init_works_on_a_read_only_cache(lab: &Lab) {
    lab.use_cache();
    lab.job("work", "");
    lab.bare("init").ok();
    fs::remove_dir_all(lab.path("work/.terraform")).unwrap();
    let done = with_mount(lab, "mount --bind -o ro $CACHE $CACHE");
    assert_eq!(done.messages().len(), 1, "{done:?}");
    assert_has(&done.err, "Read-only file system");
    assert_has(&done.out(), &format!("/cache/{TIME}"));
    assert_has(&done.out(), "/work/.terraform/providers/registry.terraform.io/hashicorp/external/");
}

fn init_works_on_a_full_cache(lab: &Lab) {
    let done = with_mount(lab, "mount -t tmpfs -o size=1m none $CACHE");
    assert_eq!(done.messages().len(), 1, "{done:?}");
    assert_has(&done.err, "No space left");
    assert_eq!(lab.report()["cache"]["unshared"].as_array().unwrap().len(), 2);
}

fn init_is_no_worse_than_bare_on_a_missing_cache(lab: &Lab) {
    assert_eq!(with_mount(lab, "rmdir $CACHE").messages().len(), 1);
    assert_eq!(packages_in(&lab.path("cache")).len(), 2);
}

fn a_cache_on_another_filesystem(lab: &Lab) {
    let done = with_mount(lab, "mount -t tmpfs none $CACHE");
    assert_eq!(done.err, "");
    assert_has(&done.out(), &format!("/cache/{TIME}"));
}

fn a_cache_without_flock_or_exchange(lab: &Lab) {
    let (cache, lock_file) = (lab.use_cache(), lab.lock_file_of("quick"));
    for dir in ["first", "second"] {
        lab.job(dir, &lock_file);
        let done = refusing(&[libc::SYS_flock], libc::ENOLCK, || {
            refusing(&[libc::SYS_renameat2], libc::EINVAL, || lab.wrapped("init").dir(dir).ok())
        });
        assert_eq!(done.err, "");
        lab.assert_usable(dir);
        assert!(lab.provider_home(dir).starts_with(&cache));
        // So that the second has to replace it.
        fs::write(lab.provider_home(dir).join("extra"), "").unwrap();
    }
}

fn a_cache_shared_through_a_group(lab: &Lab) {
    if !nix::unistd::geteuid().is_root() {
        skip("it takes root to be two users");
    }
    let lock_file = lab.lock_file_of("quick");
    ["a", "b", "c"].iter().for_each(|dir| lab.job(dir, &lock_file));
    lab.open_to_others("time");
    let cache = lab.mkdir("cache");
    std::os::unix::fs::chown(&cache, None, Some(60100)).unwrap();
    fs::set_permissions(&cache, fs::Permissions::from_mode(0o2770)).unwrap();
    let user = |id, dir: &str, args: &str| {
        let done = lab
            .wrapped_as(id, args)
            .dir(dir)
            .env("TF_PLUGIN_CACHE_DIR", &cache)
            .under(["sh", "-c", "umask 077; exec \"$@\"", "sh"])
            .ok();
        assert_eq!(done.err, "");
        done.out()
    };
    user(60001, "a", "init");
    assert_has(&user(60002, "b", "init"), "from the shared cache");
    user(60002, "b", "validate");
    fs::write(lab.provider_home("a").join("damage"), "").unwrap();
    user(60002, "c", "init");
    assert_eq!(lab.provider_home("a").metadata().unwrap().uid(), 60002);
    user(60001, "a", "validate");
    assert_has(&user(60001, "a", "self cache prune --max-size 0"), "removed");
}

fn a_data_directory_with_no_room(lab: &Lab) {
    assert_eq!(with_mount(lab, "mkdir .terraform; mount -t tmpfs -o size=1m none .terraform").err, "");
    assert_eq!(packages_in(&lab.path("cache")).len(), 2);
}

fn a_data_directory_that_a_shim_chose(lab: &Lab) {
    lab.use_cache();
    let shim = lab.script("shim", &format!("TF_DATA_DIR=elsewhere exec {:?} \"$@\"", lab.engine.path));
    let lock_file = lab.lock_file_of("quick");
    for dir in ["cold", "warm"] {
        lab.job(dir, &lock_file);
        assert_has(&lab.wrapped("init").env("TFLEASH_BINARY", &shim).dir(dir).ok().err, "another data directory");
        lab.cmd(&shim).args(["validate"]).dir(dir).ok();
    }
    lab.wrapped("self cache prune --max-size 0").ok();
    assert_eq!(lab.stages("cold"), 0);
}

fn a_data_directory_that_is_the_cache(lab: &Lab) {
    let cache = lab.use_cache();
    ["first", "work"].iter().for_each(|dir| lab.job(dir, ""));
    lab.wrapped("init").dir("first").ok();
    lab.link(cache, "work/.terraform/providers");
    assert_eq!(lab.wrapped("init").run().status, lab.bare("init").run().status);
    lab.assert_usable("first");
}

fn root_does_not_lock_the_owner_out(lab: &Lab) {
    if !nix::unistd::geteuid().is_root() {
        skip("it takes root to be two users");
    }
    ["a", "b"].iter().for_each(|dir| lab.job(dir, ""));
    lab.open_to_others("time");
    let cache = lab.mkdir("cache");
    std::os::unix::fs::chown(&cache, Some(60001), None).unwrap();
    let init = |dir| lab.wrapped_as(60001, "init").dir(dir).env("TF_PLUGIN_CACHE_DIR", &cache);
    init("a").envs("TFLEASH_OFF=1").ok();
    lab.wrapped("self cache prune --dir ../cache --max-size 0 --dry-run").ok();
    assert!(!cache.join(".tfleash").exists());
    lab.wrapped("self cache prune --dir ../cache --max-size 0").ok();
    assert_eq!(init("b").ok().err, "");
}

fn names_in_a_lock_file_never_lead_outside(lab: &Lab) {
    lab.use_cache();
    lab.write("outside/a/b/1.0.0/linux_amd64/terraform-provider-b", "precious");
    let before = tree(&lab.path("outside"));
    let absolute = lab.path("outside/a/b").display().to_string();
    for (source, version) in [
        ("../outside/a/b", "1.0.0"),
        ("../outside/a", "b"),
        (&absolute, "1.0.0"),
        ("h/a/b", "../../../../outside/x"),
        ("h/a/b", ".."),
    ] {
        lab.job("work", &format!("provider {source:?} {{\n version = {version:?}\n hashes = [\"h1:x\"]\n}}\n"));
        assert_eq!(lab.wrapped("init").run(), lab.bare("init").run().expect(1));
    }
    assert_eq!(tree(&lab.path("outside")), before);
    assert_eq!(tree(&lab.path("cache")), [""; 0]);
}

fn nothing_is_written_or_deleted_through_a_link(lab: &Lab) {
    let cache = lab.use_cache();
    let package = packages_in(&tools().join("unpacked")).into_iter().find(|it| it.starts_with(TIME)).unwrap();
    for file in [
        "outside/precious",
        "outside/tmp/tfleash-stage-x/precious",
        "outside/hashicorp/time/0.14.0/linux_amd64/precious",
    ] {
        lab.write(file, "precious");
    }
    let before = tree(&lab.path("outside"));
    let links = [
        cache.join(&package),
        cache.join("registry.terraform.io"),
        cache.join(".tfleash"),
        cache.join(".tfleash/tmp/tfleash-stage-x"),
    ];
    for link in links {
        for dir in ["work", "cache"] {
            fs::remove_dir_all(lab.path(dir)).unwrap();
            lab.mkdir(dir);
        }
        lab.job("work", "");
        lab.link(lab.path("outside"), &link);
        assert!(lab.wrapped("init").ok().messages().len() <= 1);
        lab.bare("validate").ok();
        lab.wrapped("self cache prune --max-size 0").run();
        assert_eq!(tree(&lab.path("outside")), before, "{link:?}");
    }
}

fn an_oversized_or_absurdly_nested_file_is_left_to_the_engine(lab: &Lab) {
    lab.use_cache();
    let (config, lock_file) = (lab.read("config.tfrc"), lab.lock_file_of("quick"));
    let padding = format!("#{}\n", "x".repeat(4 << 20));
    let nesting = format!("x = {}{}\n", "[".repeat(2000), "]".repeat(2000));
    for (index, (in_config, in_lock, why)) in [
        (&*padding, "", "larger than 4 MiB"),
        (&nesting, "", "nested"),
        ("", &*padding, "larger than 4 MiB"),
        ("", &nesting, "nested"),
    ]
    .into_iter()
    .enumerate()
    {
        lab.write("config.tfrc", format!("{config}{in_config}"));
        let [wrapped, bare] = ["wrapped", "bare"].map(|name| format!("{name}{index}"));
        [&wrapped, &bare].iter().for_each(|dir| lab.job(dir, &format!("{lock_file}{in_lock}")));
        let done = lab.wrapped("init").dir(wrapped).run();
        assert_eq!(done.messages().len(), 1, "{done:?}");
        assert_has(done.messages()[0], why);
        assert_eq!(done.status, lab.bare("init").dir(bare).run().status);
    }
}

fn a_bare_opentofu_that_is_installing_is_not_disturbed(lab: &Lab) {
    let cache = lab.use_cache();
    let package = packages_in(&tools().join("unpacked")).into_iter().find(|it| it.starts_with(TIME)).unwrap();
    let partial = lab.write(cache.join(&package).join("terraform-provider-time_v0.14.0"), "so far");
    let lock = fs::File::create(cache.join(&package).with_added_extension("lock")).unwrap();
    let whole_file = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    nix::fcntl::fcntl(&lock, nix::fcntl::FcntlArg::F_SETLK(&whole_file)).unwrap();
    lab.job("work", "");
    assert_has(&lab.wrapped("init").ok().err, "a run without tfleash is installing it there");
    assert_eq!(lab.read(partial), "so far");
    lab.assert_usable("work");
}
