//! `recover` works with the flags, the engine and the rights that the job had, and writes only when it is meant to.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::stack::*;
use crate::support::*;

cases! {
    Modern, Slow: a_dry_run_changes_nothing, at_a_terminal_it_asks_before_it_writes,
        a_state_file_that_a_flag_names_is_the_one_repaired, compact_warnings_change_no_verdict,
        recover_uses_the_engine_that_the_journal_names, a_job_that_had_variables_needs_them_again,
        a_backend_that_forbids_locking_is_not_taken_for_a_held_lock;
    Tofu, Slow: a_state_encrypted_with_a_variable_is_repaired_and_stays_encrypted;
}

fn a_dry_run_changes_nothing(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    stack.kill(APPLY);
    let files = || lab.shell("find . ../home ../tmp -type f -exec md5sum {} + -o -print | sort").ok().out();
    let files_before = files();
    let state = backend.state();
    let lock = backend.lock();

    let previewed = stack.recover("--dry-run --unlock").run().expect(1);
    assert_verdict(&previewed, NAMED, "will_import");
    assert_verdict(&previewed, GENERATED, "will_import");
    assert_eq!(previewed.json()["lock"]["state"], "dead");
    stack.recover(&format!("--dry-run --unlock={}", lock["ID"].as_str().unwrap())).run().expect(1);
    stack.recover("--dry-run --forget").run();
    assert_eq!(files(), files_before);
    assert_eq!(backend.lock(), lock);
    assert!(backend.state() == state, "a dry run wrote the state");

    let backup = stack.recover("--unlock").ok().json()["backup"].take();
    let backup = Path::new(backup.as_str().unwrap());
    assert!(backup.starts_with(lab.path(JOURNALS).join("backups")), "{backup:?}");
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(uids_in(lab.read(backup).as_bytes()), uids_in(&state));
}

fn at_a_terminal_it_asks_before_it_writes(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    let made = stack.kill(APPLY);
    let old_state = backend.state();
    let answer = |keys: &str| {
        let (mut terminal, run) = Pty::start(stack.wrapped("self recover --unlock"));
        terminal.wait_for(GENERATED);
        terminal.wait_for("[y/N] ");
        assert!(backend.state() == old_state, "it wrote before it asked");
        terminal.press(keys);
        run.wait()
    };

    answer("\n").expect(1);
    assert!(backend.state() == old_state, "it wrote without a yes");
    answer("y\n").expect(0);
    assert!(uids_in(&backend.state()).is_superset(&made));
}

fn a_state_file_that_a_flag_names_is_the_one_repaired(lab: &Lab) {
    let stack = Stack::new(lab).init("");
    let apply = format!("{APPLY} -state=custom.tfstate");
    stack.bare(&apply).args(["-var", "release=1"]).ok();
    let old_state = lab.read_existing("work/custom.tfstate");
    stack.kill(&apply);
    // Terraform saves a local state at each update, and OpenTofu does not.
    lab.write("work/custom.tfstate", old_state);
    let in_cluster = stack.in_cluster();

    let recovered = stack.recover("-- -state=custom.tfstate").ok();
    assert_verdict(&recovered, NAMED, "imported");
    assert_verdict(&recovered, GENERATED, "imported");
    assert_lacks(&recovered.out(), "force-unlock");
    assert!(!lab.path("work/terraform.tfstate").exists());
    stack.wrapped(&apply).ok();
    assert_eq!(stack.in_cluster(), in_cluster);
    assert_eq!(uids_in(lab.read("work/custom.tfstate").as_bytes()), in_cluster);
}

fn compact_warnings_change_no_verdict(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    let made = stack.kill(APPLY);

    // The engine tells of a narrowed plan in a warning.
    let narrowed = |flag: &str| stack.recover(&format!("--dry-run -- -target={NAMED} {flag}")).run().expect(1);
    assert_eq!(narrowed("-compact-warnings").json()["resources"], narrowed("").json()["resources"]);
    assert_verdict(&stack.recover("--unlock -- -compact-warnings").ok(), GENERATED, "imported");
    stack.assert_whole(&made);
}

fn recover_uses_the_engine_that_the_journal_names(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = stack.kill(APPLY);
    let other_engine = if lab.engine.name() == "tofu" { "terraform" } else { "tofu" };
    lab.script(&format!("first/{other_engine}"), "touch $LAB/other-engine-ran; exit 1");
    lab.link(&lab.engine.path, format!("second/{}", lab.engine.name()));
    let path = format!("{}:{}:/usr/bin:/bin", lab.path("first").display(), lab.path("second").display());

    stack.recover("--unlock").unset("TFLEASH_BINARY").env("PATH", path).ok();
    assert!(!lab.path("other-engine-ran").exists());
    assert_eq!(stack.in_state(), made);
}

fn a_job_that_had_variables_needs_them_again(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = stack.kill(&format!("{APPLY} -var release=3"));

    // With the default release, `named` has another name, and the next apply would replace it.
    let without_them = stack.recover("--unlock").run().expect(1);
    assert_verdict(&without_them, NAMED, "missing");
    assert_has(&without_them.out(), "-var");
    assert!(!backend.has("kubernetes_config_map.named"));

    assert_verdict(&stack.recover("--unlock -- -var release=3").ok(), NAMED, "imported");
    stack.with_env("TF_VAR_release=3").assert_whole(&made);
}

fn a_backend_that_forbids_locking_is_not_taken_for_a_held_lock(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let made = stack.kill(APPLY);
    backend.set_lock(&Value::Null);

    backend.forbid_locking(true);
    let forbidden = stack.wrapped("self recover --unlock").run();
    assert!(!forbidden.status.success(), "{forbidden:?}");
    let said = forbidden.out() + &forbidden.err;
    assert_has(&said, "invalid auth");
    for about_a_holder in ["is held", "force-unlock", "--unlock="] {
        assert_lacks(&said, about_a_holder);
    }
    assert_eq!(uids_in(&backend.state()), Uids::new());

    backend.forbid_locking(false);
    stack.recover("").ok();
    assert_eq!(stack.in_state(), made);
}

const ENCRYPTION: &str = r#"
variable "passphrase" {
  sensitive = true
}

terraform {
  encryption {
    key_provider "pbkdf2" "main" {
      passphrase = var.passphrase
      iterations = 200000
    }
    method "aes_gcm" "main" {
      keys = key_provider.pbkdf2.main
    }
    state {
      method   = method.aes_gcm.main
      enforced = true
    }
    plan {
      method   = method.aes_gcm.main
      enforced = true
    }
  }
}
"#;

fn a_state_encrypted_with_a_variable_is_repaired_and_stays_encrypted(lab: &Lab) {
    const PASSPHRASE: &str = "passphrase=correct-horse-battery-staple";
    let backend = Backend::start();
    lab.write("work/encryption.tf", ENCRYPTION);
    let stack = Stack::new(lab);
    // Only the test's own commands get it from the environment.
    let with_passphrase = stack.with_env(&format!("TF_VAR_{PASSPHRASE}")).init(&backend.config());
    with_passphrase.go_live();
    let made = stack.kill(&format!("{APPLY} -var {PASSPHRASE}"));

    let recovered = stack.recover(&format!("--unlock -- -var {PASSPHRASE}")).ok();
    assert_verdict(&recovered, GENERATED, "imported");
    assert_lacks(&(recovered.out() + &recovered.err), PASSPHRASE);
    assert_has(&String::from_utf8(backend.state()).unwrap(), "encrypted_data");
    assert_has(&lab.read_existing(recovered.json()["backup"].as_str().unwrap()), "encrypted_data");
    // A uid is in any plain state, and in no journal.
    let uids = stack.in_cluster().into_iter().flat_map(|uid| ["-e".to_owned(), uid]);
    lab.cmd("grep").args(["-rlF"]).args(uids).args([".", "../home", "../tmp"]).run().expect(1);
    with_passphrase.assert_whole(&made);
}
