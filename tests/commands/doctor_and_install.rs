//! `tfleash self doctor` and `install`.

use crate::support::*;

cases! {
    Every: doctor_describes_a_healthy_set_up;
    One: doctor_gives_each_problem_its_fix;
    StandIn: install_links_the_engines_that_exist, install_never_overwrites_an_engine, doctor_sees_an_engine_ahead_of_the_links;
}

/// In a namespace, where other tests' orphans are out of sight.
fn doctor<'a>(lab: &'a Lab, flags: &str) -> Cmd<'a> {
    lab.wrapped(&format!("self doctor {flags}")).in_namespace()
}

fn doctor_describes_a_healthy_set_up(lab: &Lab) {
    let cache = lab.use_cache();
    let found = doctor(lab, "--json").envs("GITHUB_ACTIONS=true").ok().json();
    assert_eq!(found["engine"]["version"], lab.bare("version").ok().out().lines().next().unwrap());
    assert_eq!((&found["cache"]["path"], &found["cache"]["from"]), (&json!(cache), &json!(lab.path("config.tfrc"))));
    assert_eq!(
        found["host"],
        json!({"name": "GitHub Actions", "budget_ms": 10_000, "overtime_ms": null, "follow_parent": true})
    );
    assert_eq!(found["ladder"]["apply"][2], json!({"step": "kill_providers", "at_ms": 11_500}));
    assert_eq!((&found["disconnect"]["permitted"], &found["problems"]), (&json!(true), &json!([])));
    assert_eq!(found["settings"]["TFLEASH_FOLLOW_PARENT"], "on");
    let help = lab.wrapped("self --help").ok().out();
    found["settings"].as_object().unwrap().keys().for_each(|name| assert_has(&help, &format!(" {name} ")));
    assert_eq!(doctor(lab, "--json").envs("TFLEASH_GRACE=2s").ok().json()["settings"]["TFLEASH_KILL_AFTER"], "2s");
    assert_has(&doctor(lab, "").ok().out(), "apply     interrupt 0.1s, disconnect providers 6m, kill providers 6m12s");
}

fn doctor_gives_each_problem_its_fix(lab: &Lab) {
    let cases = [
        ("TFLEASH_GRAEC=1", "TFLEASH_GRAEC is not a setting"),
        ("TFLEASH_GRACE=soon", "TFLEASH_GRACE is not valid"),
        ("TFLEASH_BINARY=missing", "found no engine"),
        ("TFLEASH_BINARY=/bin/false", "did not give its version"),
        ("TFLEASH_REPORT=missing/report", "TFLEASH_REPORT"),
        ("TF_PLUGIN_CACHE_DIR=missing", "not a folder"),
        ("TF_PLUGIN_CACHE_DIR=~/cache", "does not expand ~"),
    ];
    for (env, said) in cases {
        let problems = doctor(lab, "--json").envs(env).run().expect(1).json()["problems"].take();
        assert_has(problems[0]["problem"].as_str().unwrap(), said);
        assert!(problems[0]["fix"].is_string() && problems[1].is_null(), "{problems}");
    }
    let denied =
        refusing(&[libc::SYS_pidfd_getfd, libc::SYS_ptrace], libc::EPERM, || doctor(lab, "").run()).expect(1).out();
    assert_has(&denied, "--cap-add SYS_PTRACE");
    assert_has(&denied, "apply     interrupt 0.1s, kill providers 6m");
}

fn install(lab: &Lab, dir: &str, path: [&str; 2]) -> Done {
    let path = std::env::join_paths(path.map(|dir| lab.path(dir))).unwrap();
    lab.wrapped("self install")
        .args([lab.path(dir)])
        .unset("TFLEASH_BINARY")
        .under(["env".into(), format!("PATH={}", path.display())])
        .run()
}

fn install_links_the_engines_that_exist(lab: &Lab) {
    assert_has(&install(lab, "my links", ["my links", "engines"]).expect(127).err, "neither terraform nor tofu");
    lab.script("engines/tofu", "echo real");
    lab.script("engines/terraform1.3.9", "echo old");
    lab.script("engines/terraform-docs2", "");
    lab.link("/gone/tfleash-0.0.1", "my links/tofu");
    assert_eq!(install(lab, "my links", ["my links", "engines"]).expect(0).err, "");
    assert_eq!(lab.path("my links/tofu").canonicalize().unwrap(), tfleash().canonicalize().unwrap());
    let is_linked = |name: &str| lab.path("my links").join(name).is_symlink();
    assert_eq!(["terraform1.3.9", "terraform", "terraform-docs2"].map(is_linked), [true, false, false]);
    assert_has(
        &install(lab, "my links", ["engines", "my links"]).expect(0).err,
        "my links is not ahead of terraform1.3.9, tofu on PATH",
    );
    std::fs::rename(lab.path("engines/terraform1.3.9"), lab.path("engines/terraform1.3.9.real")).unwrap();
    std::fs::remove_file(lab.path("engines/tofu")).unwrap();
    install(lab, "engines", ["engines", "other"]).expect(0);
    assert_eq!(
        lab.cmd(lab.path("engines/terraform1.3.9")).args(["version"]).unset("TFLEASH_BINARY").ok().out(),
        "old\n"
    );
}

fn install_never_overwrites_an_engine(lab: &Lab) {
    lab.script("engines/terraform", "echo real");
    lab.link(lab.script("tfleash-wrapper.sh", "echo real"), "engines/tofu");
    assert_eq!(install(lab, "engines", ["engines", "other"]).expect(1).messages().len(), 2);
    assert_has(&lab.read("engines/tofu"), "echo real");
}

fn doctor_sees_an_engine_ahead_of_the_links(lab: &Lab) {
    lab.script("engines/terraform", "echo Terraform v1.5.7");
    lab.link(tfleash(), "links/terraform");
    let with = |dirs: &str| {
        lab.shell(&format!("PATH={dirs} $TFLEASH self doctor"))
            .unset("TFLEASH_BINARY")
            .envs("TFLEASH_GRACE=90")
            .in_namespace()
            .run()
    };
    assert_has(
        &with("$LAB/engines:$LAB/links").expect(1).out(),
        "is ahead of tfleash's link on PATH, so `terraform` runs without tfleash",
    );
    let linked = with("$LAB/links:$LAB/engines").expect(0).out();
    assert_has(&linked, "  TFLEASH_GRACE          1m30s\n");
    assert_has(&linked, "`terraform` is tfleash");
    assert_has(&with("$LAB/engines").expect(0).out(), "does not go through tfleash here");
    // As for `exec`, that is no folder of the home.
    lab.script("home/bin/terraform", "echo Terraform v0.0.1");
    let quoted = with("'~/bin':$LAB/engines").expect(0).out();
    assert!(quoted.contains("v1.5.7") && quoted.contains("only bash expands a ~"), "{quoted}");

    lab.script("engines/terraform1.3.9", "");
    lab.link(tfleash(), "late/terraform1.3.9");
    assert_has(&with("$LAB/links:$LAB/engines:$LAB/late").expect(1).out(), "so `terraform1.3.9` runs without tfleash");
}
