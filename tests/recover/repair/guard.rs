//! Only a command that would create a dead run's object again, or leave it behind, is refused.

use super::next_plan::{gate_after, map};
use super::stack::*;
use crate::support::*;

cases! {
    Modern, Slow: a_narrowed_apply_goes_ahead_unless_it_makes_the_object_again;
    Modern: an_apply_that_imports_the_object_goes_ahead, an_object_that_was_imported_and_moved_is_accounted_for,
        a_finished_replacement_is_not_made_again;
    One: a_lost_local_file_is_no_reason_to_refuse, a_variable_from_the_environment_stays_there,
        a_report_ends_with_what_is_left_and_the_next_command;
    One, Slow: the_command_in_a_refusal_works_after_chdir, selecting_a_workspace_does_not_free_the_lock;
}

const LOST: &str = "kubernetes_config_map.lost";

/// Its lock is free, and its state lacks [`LOST`].
fn lose_one<'a>(lab: &'a Lab, backend: &Backend, flags: &str) -> (Stack<'a>, Uids) {
    let stack = Stack::on_http(lab, backend);
    stack.configure(&(map("lost", "") + &gate_after(LOST)));
    let made = stack.kill(&format!("{APPLY} {flags}"));
    backend.set_lock(&Value::Null);
    (stack, made)
}

fn a_narrowed_apply_goes_ahead_unless_it_makes_the_object_again(lab: &Lab) {
    let backend = Backend::start();
    let (stack, made) = lose_one(lab, &backend, "");
    stack.configure(&(map("lost", "depends_on = [terraform_data.release]") + &map("other", "") + &gate_after(LOST)));
    let other = "-target=kubernetes_config_map.other";
    stack.bare(&format!("plan -out=narrow.plan {other}")).ok();
    for args in
        ["apply narrow.plan".to_owned(), format!("{APPLY} -refresh-only"), format!("destroy -auto-approve {other}")]
    {
        assert_has(&stack.wrapped(&args).ok().err, LOST);
    }
    stack.wrapped(APPLY).args([other]).ok();
    stack.bare("plan -destroy -out=destroy.plan").ok();
    for args in [
        format!("{APPLY} -target=data.external.gate"),
        format!("{APPLY} -destroy"),
        "destroy -target=terraform_data.release".to_owned(),
        "apply destroy.plan".to_owned(),
    ] {
        stack.wrapped(&args).run().expect(125);
    }
    assert!(stack.in_cluster().is_superset(&made) && stack.in_cluster().len() == 2);
}

fn an_apply_that_imports_the_object_goes_ahead(lab: &Lab) {
    let backend = Backend::start();
    let (stack, made) = lose_one(lab, &backend, "");
    lab.write("work/import.tf", format!("import {{\n to = {LOST}\n id = {:?}\n}}\n", stack.id_of("lost")));
    stack.wrapped(APPLY).ok();
    stack.assert_whole(&made);
}

fn an_object_that_was_imported_and_moved_is_accounted_for(lab: &Lab) {
    let backend = Backend::start();
    let (stack, made) = lose_one(lab, &backend, "");
    stack.bare("import").args([LOST, &stack.id_of("lost")]).ok();
    stack.bare(&format!("state mv {LOST} kubernetes_config_map.found")).ok();
    stack.configure(&map("lost", "").replace("\"lost\"", "\"found\""));
    stack.wrapped(APPLY).ok();
    stack.assert_whole(&made);
}

fn a_lost_local_file_is_no_reason_to_refuse(lab: &Lab) {
    require_provider("local", "servers");
    let backend = Backend::start();
    let stack = Stack::new(lab);
    stack.configure(
        &("resource \"local_file\" \"f\" {\n filename = \"f\"\n content = \"x\"\n}\n".to_owned()
            + &gate_after("local_file.f")),
    );
    let stack = stack.init(&backend.config());
    crate::recover::dead_run::kill_at_the_gate(lab, stack.wrapped(APPLY));
    backend.set_lock(&Value::Null);
    stack.wrapped(APPLY).ok();
    stack.assert_whole(&Uids::new());
}

fn a_variable_from_the_environment_stays_there(lab: &Lab) {
    const FLAGS: &str = r#"-var 'token=hunter2 "it'\''s" $HOME'"#;
    let backend = Backend::start();
    let (stack, _) = lose_one(lab, &backend, "");
    let check = r#"validation {
      condition     = var.token == "hunter2 \"it's\" $HOME"
      error_message = "Another value."
    }"#;
    lab.write("work/token.tf", format!("variable \"token\" {{\n {check}\n}}\n"));
    let engine =
        lab.script("shim/terraform", &format!("echo \"$@\" >>$LAB/arguments; exec {:?} \"$@\"", lab.engine.path));
    // It is let through only if the guard's plan has had the value.
    stack
        .wrapped(APPLY)
        .args(["-target=terraform_data.release"])
        .env("TFLEASH_BINARY", engine)
        .env("TF_CLI_ARGS_apply", FLAGS)
        .ok();
    assert_has(&lab.read("arguments"), " plan ");
    assert_lacks(&lab.read("arguments"), "hunter2");
}

fn the_command_in_a_refusal_works_after_chdir(lab: &Lab) {
    let backend = Backend::start();
    lab.write("work/prod.tfvars", "release = 3\n");
    let (stack, made) = lose_one(lab, &backend, "-var-file=prod.tfvars");
    let refused = stack.wrapped("-chdir=work apply -var-file=prod.tfvars").dir(".").run().expect(125).err;
    let command = "(cd work && tfleash self recover -- -var-file=prod.tfvars)";
    assert_has(&refused, &format!("run `{command}` to repair"));
    stack.shell(&format!("tfleash() {{ $TFLEASH \"$@\"; }}; {command}")).dir(".").ok();
    stack.assert_whole(&made);
}

fn selecting_a_workspace_does_not_free_the_lock(lab: &Lab) {
    let moto = Moto::start();
    let stack = Stack::on_s3(lab, &moto);
    let made = stack.kill(APPLY);
    stack.wrapped("workspace select default").ok();
    assert_verdict(&stack.recover("--unlock").ok(), NAMED, "imported");
    stack.assert_whole(&made);
}

fn a_report_ends_with_what_is_left_and_the_next_command(lab: &Lab) {
    const MANY: &str = "resource \"random_pet\" \"many\" { count = 11 }\n";
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let provisioner = "provisioner \"local-exec\" { command = \"touch waiting; sleep 300\" }";
    stack.configure(&[MANY, &map("cut", &format!("depends_on = [random_pet.many]\n{provisioner}"))].concat());
    lab.write("work/prod.tfvars", "");
    let flags = "-var-file=prod.tfvars -var release=31337";
    let apply = stack.wrapped(&format!("{APPLY} {flags}")).spawn_until("waiting");
    crate::recover::dead_run::kill_at(lab, apply, "kubernetes_config_map.cut");

    let said = stack.wrapped(&format!("self recover --unlock -- {flags}")).run().expect(1).out();
    let end = "--in-flight looks for it by name, and takes what it finds:\n  \
               kubernetes_config_map.cut: was being created, so it may exist\n\n\
               next, with the job's -var flags added after `--`:\n  \
               tfleash self recover --in-flight -- -var-file=prod.tfvars\n";
    assert!(said.starts_with("11 objects: imported\n") && said.ends_with(end), "{said}");
    assert_lacks(&said, "31337");
    let adopted = stack.wrapped(&format!("self recover --in-flight -- {flags}")).ok().out();
    assert_has(&adopted, "its create did not finish");
    assert_has(&adopted, "`terraform apply -replace=kubernetes_config_map.cut` makes it again");
}

/// Without its `-replace`, a plan that does not refresh has nothing to do.
fn a_finished_replacement_is_not_made_again(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.bare(APPLY).ok();
    stack.kill(&format!("{APPLY} -replace={GENERATED}"));
    backend.set_lock(&Value::Null);
    assert_has(&stack.wrapped(APPLY).run().expect(125).err, GENERATED);
}
