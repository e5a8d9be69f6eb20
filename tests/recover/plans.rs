//! The plans that `recover` runs: where they run, what a failed one costs, and what an interrupted one leaves.

use std::fs;

use crate::support::*;

cases! {
    One: a_bad_entry_costs_no_other_its_recovery, an_interrupted_plan_leaves_nothing,
        an_import_block_of_the_modules_own_is_used, a_move_that_was_not_saved_costs_no_object,
        what_was_moved_or_not_targeted_is_not_called_missing;
    One, Slow: an_error_shows_no_other_objects_id;
    Modern: a_plan_sees_what_the_module_sees;
}

/// The log of an apply that was killed just before it saved its state.
fn unfinished(apply: Done) -> String {
    apply.out().split_once("Apply complete!").unwrap().0.to_owned()
}

fn names_in(lab: &Lab, dir: &str) -> Vec<String> {
    let entries = walkdir::WalkDir::new(lab.path(dir)).min_depth(1).sort_by_file_name();
    entries.into_iter().map(|entry| entry.unwrap().path().display().to_string()).collect()
}

fn a_bad_entry_costs_no_other_its_recovery(lab: &Lab) {
    // The precondition fails once `bad` is restored, with an error that names no object.
    let module = r#"
        resource "random_pet" "good" { count = 5 }
        resource "random_id" "bad" { byte_length = 4 }
        variable "refused" { default = "" }
        output "checked" {
          value = 1
          precondition {
            condition     = random_id.bad.hex != var.refused
            error_message = "Not this one."
          }
        }
        resource "random_password" "secret" { length = 8 }
        resource "random_pet" "user" { keepers = { secret = random_password.secret.result } }
    "#;
    lab.write("work/main.tf", providers(&["random"]) + module);
    lab.bare("init").ok();
    lab.write("job.log", unfinished(lab.bare("apply -auto-approve").ok()));
    let state: Value = serde_json::from_str(&lab.read("work/terraform.tfstate")).unwrap();
    let bad = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == "bad").unwrap();
    let refused = bad["instances"][0]["attributes"]["hex"].as_str().unwrap();
    fs::remove_file(lab.path("work/terraform.tfstate")).unwrap();

    let out = lab.wrapped("self recover --log ../job.log").env("TF_VAR_refused", refused).ok().out();
    for address in ["random_id.bad", "random_password.secret", "random_pet.user"] {
        assert_has(&out, &format!("{address}: lived only in the state"));
    }
    assert_has(&lab.bare("apply -auto-approve").ok().out(), "Resources: 3 added, 0 changed, 0 destroyed");
}

fn a_plan_sees_what_the_module_sees(lab: &Lab) {
    // Any other value of `min` or `max` would replace it.
    let child = r#"
        variable "max" {}
        resource "random_integer" "main" {
          min = tonumber(file("${path.module}/min"))
          max = var.max
        }
    "#;
    let root = r#"
        variable "max" {}
        module "x" {
          source = "../modules/x"
          max    = sum([
            templatefile("${path.module}/max.tpl", { max = var.max }), file("../shared/more"), file("${path.cwd}/files/a/b"),
            length(fileset(path.module, "files/**")), length(fileset(path.module, "**/b")), length(fileset(path.module, "*.tpl")),
          ])
        }
    "#;
    lab.write("repo/modules/x/main.tf", providers(&["random"]) + child);
    // OpenTofu looks for the provider of an import in the root module.
    lab.write("repo/live/providers.tf", providers(&["random"]));
    for (file, text) in [
        ("live/main.tf", root),
        ("live/max.tpl", "${max}0"),
        ("live/files/a/b", "3"),
        ("modules/x/min", "1"),
        ("shared/more", "7"),
        ("shared/prod.tfvars", "max = 5"),
    ] {
        lab.write(format!("repo/{file}"), text);
    }
    let [engine, recover] = [Lab::bare, Lab::wrapped]
        .map(|program| move |args: &str| program(lab, args).dir("repo/live").env("TF_DATA_DIR", "../data").ok());
    engine("init");
    lab.write("job.log", unfinished(engine("apply -auto-approve -var-file=../shared/prod.tfvars")));
    fs::remove_file(lab.path("repo/live/terraform.tfstate")).unwrap();

    let before = names_in(lab, "repo");
    recover("self recover --log ../../job.log -- -var-file=../shared/prod.tfvars");
    let mut after = names_in(lab, "repo");
    after.retain(|name| !name.ends_with("live/terraform.tfstate"));
    assert_eq!(after, before);
    let applied = engine("apply -auto-approve -var-file=../shared/prod.tfvars").out();
    assert_has(&applied, "Resources: 0 added, 0 changed, 0 destroyed");
}

fn an_interrupted_plan_leaves_nothing(lab: &Lab) {
    // It is read only once its query is known, which is in a plan that restores.
    let module = r#"
        resource "random_pet" "main" {}
        data "external" "slow" {
          program = ["sh", "-c", "touch $LAB/reading; sleep 600"]
          query   = { id = random_pet.main.id }
        }
    "#;
    lab.write("work/main.tf", providers(&["external", "random"]) + module);
    lab.bare("init").ok();
    lab.write("job.log", "random_pet.main: Creating...\nrandom_pet.main: Creation complete after 0s [id=a]\n");
    let before = names_in(lab, "work");
    for (signal, send) in [(SIGTERM, Run::signal as fn(&Run, Signal)), (SIGINT, Run::signal_group)] {
        let run = lab.wrapped("self recover --log ../job.log").spawn_until("../reading");
        send(&run, signal);
        run.wait().expect_signal(signal);
        lab.assert_nothing_left();
        assert_eq!(names_in(lab, "work"), before);
        assert_eq!(names_in(lab, "tmp"), [""; 0]);
    }
}

fn log_of(lab: &Lab, objects: &[(&str, &str)]) {
    let lines = objects
        .iter()
        .map(|(address, id)| format!("{address}: Creating...\n{address}: Creation complete after 0s [id={id}]\n"));
    lab.write("job.log", lines.collect::<String>());
}

fn an_import_block_of_the_modules_own_is_used(lab: &Lab) {
    let module = "resource \"random_id\" \"a\" { byte_length = 3 }\nimport {\n to = random_id.a\n id = \"AAAB\"\n}\n";
    lab.write("work/main.tf", providers(&["random"]) + module);
    lab.bare("init").ok();
    log_of(lab, &[("random_id.a", "AAAB")]);
    lab.wrapped("self recover --log ../job.log").ok();
    assert_has(&lab.read("work/terraform.tfstate"), "\"000001\"");
}

/// An entry at `new[1]` alone would block the move, and the next apply would destroy `old[0]`.
fn a_move_that_was_not_saved_costs_no_object(lab: &Lab) {
    lab.write("work/providers.tf", providers(&["random"]));
    lab.write("work/main.tf", r#"resource "random_pet" "old" { count = 1 }"#);
    lab.bare("init").ok();
    lab.bare("apply -auto-approve").ok();
    let saved = lab.read("work/terraform.tfstate");
    let moved = "moved {\n from = random_pet.old\n to = random_pet.new\n}\n";
    lab.write("work/main.tf", format!("{moved}resource \"random_pet\" \"new\" {{ count = 2 }}"));
    lab.write("job.log", unfinished(lab.bare("apply -auto-approve").ok()));
    lab.write("work/terraform.tfstate", saved);
    lab.wrapped("self recover --log ../job.log").ok();
    assert_has(&lab.bare("apply -auto-approve").ok().out(), "Resources: 0 added, 0 changed, 0 destroyed");
}

fn what_was_moved_or_not_targeted_is_not_called_missing(lab: &Lab) {
    let resources =
        |names: &[&str]| String::from_iter(names.iter().map(|it| format!("resource \"random_pet\" \"{it}\" {{}}\n")));
    lab.write("work/providers.tf", providers(&["random"]));
    lab.write("work/main.tf", resources(&["old"]));
    lab.bare("init").ok();
    lab.bare("apply -auto-approve").ok();
    let state: Value = serde_json::from_str(&lab.read("work/terraform.tfstate")).unwrap();
    let id = state["resources"][0]["instances"][0]["attributes"]["id"].as_str().unwrap();
    log_of(lab, &[("random_pet.old", id), ("random_pet.a", "id-a"), ("random_pet.b", "id-b")]);
    let moved = "moved {\n from = random_pet.old\n to = random_pet.new\n}\n";
    lab.write("work/main.tf", resources(&["new", "a", "b"]) + moved);

    let targets = "-compact-warnings -target=random_pet.a -target=random_pet.old -target random_pet.new";
    let said = lab.wrapped("self recover --log ../job.log").env("TF_CLI_ARGS_plan", targets).run().expect(1).out();
    assert_has(&said, "random_pet.old: in state");
    assert_has(&said, "random_pet.b: outside this targeted plan");
    assert_has(&lab.wrapped("self recover").ok().out(), "random_pet.b: imported");
    assert_has(&lab.bare("apply -auto-approve").ok().out(), "Resources: 0 added, 0 changed, 0 destroyed");
}

fn an_error_shows_no_other_objects_id(lab: &Lab) {
    let module = r#"
        variable "is_refused" { default = false }
        resource "random_pet" "a" {}
        resource "kubernetes_config_map" "b" {
          metadata { name = "b" }
          data = { a = random_pet.a.id }
          lifecycle {
            postcondition {
              condition     = self.id == "" || !var.is_refused
              error_message = "Not ${random_pet.a.id}."
            }
          }
        }
    "#;
    let api = Api::shared();
    let (name, env) = api.connect(lab, "providers-only");
    lab.write("work/main.tf", module.replace("\"b\" }", "var.name }"));
    let env = format!("{env} TF_VAR_stage=a");
    lab.bare("init").ok();
    lab.bare("apply -auto-approve").envs(&env).ok();
    fs::remove_file(lab.path("work/terraform.tfstate")).unwrap();
    log_of(lab, &[("random_pet.a", "hunter2"), ("kubernetes_config_map.b", &format!("default/{name}"))]);
    let said =
        lab.wrapped("self recover --log ../job.log").envs(&env).env("TF_VAR_is_refused", "true").run().expect(1).out();
    assert_has(&said, "Not …");
    assert_lacks(&said, "hunter2");
}
