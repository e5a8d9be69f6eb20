//! The next plan is the first plan, less what the dead run finished. Any other difference is named.

use super::stack::*;
use crate::support::*;

cases! {
    Modern: a_new_trigger_does_not_replace_a_live_object, a_sensitive_variable_stays_hidden,
        a_replaced_password_is_named_with_its_user, a_destroy_that_lacks_its_variables_removes_nothing;
    Modern, Slow: a_pinned_value_is_made_anew_and_is_not_null, a_replacement_that_lost_its_trigger_is_named,
        a_replaced_trigger_costs_its_finished_dependent_nothing, a_user_that_would_keep_a_lost_password_is_named,
        an_object_that_the_next_apply_would_replace_is_left_out, a_saved_plan_is_not_recovered_without_its_variables,
        a_finished_object_that_is_not_found_is_named, an_older_state_is_not_written_to;
    One, Slow: an_action_that_was_cut_is_named, a_changed_file_that_the_code_names_is_noticed;
    One: an_emptied_local_state_is_repaired_from_its_backup;
    Tofu, Slow: a_resource_may_move_to_a_provider_with_for_each;
}

/// A config map at `kubernetes_config_map.LABEL`, with `more` in its block.
pub fn map(label: &str, more: &str) -> String {
    format!(
        "resource \"kubernetes_config_map\" \"{label}\" {{\n metadata {{ name = \"${{local.prefix}}-{label}\" }}\n {more}\n}}\n"
    )
}

pub fn gate_after(addresses: &str) -> String {
    format!(
        "data \"external\" \"gate\" {{\n program = local.gate\n depends_on = [terraform_data.release, {addresses}]\n}}\n"
    )
}

fn problems(recovered: &Done) -> String {
    recovered.json()["problems"].to_string()
}

const TRIGGER: &str = "resource \"terraform_data\" \"trigger\" { triggers_replace = var.release }\n";
const TRIGGERED: &str = "lifecycle { replace_triggered_by = [terraform_data.trigger] }";

fn a_new_trigger_does_not_replace_a_live_object(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(&map("live", ""));
    stack.go_live();
    stack.configure(
        &[
            TRIGGER,
            &map("live", TRIGGERED),
            &map("new", ""),
            &gate_after("terraform_data.trigger, kubernetes_config_map.new"),
        ]
        .concat(),
    );
    stack.kill(APPLY);
    let all = stack.in_cluster();
    assert_verdict(&stack.recover("--unlock").ok(), "terraform_data.trigger", "gone");
    stack.assert_whole(&all);
}

fn a_pinned_value_is_made_anew_and_is_not_null(lab: &Lab) {
    let pin = "resource \"terraform_data\" \"pin\" {\n input = uuid()\n lifecycle { ignore_changes = [input] }\n}\n\
               output \"pin\" { value = terraform_data.pin.output }\n";
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(&[pin, &map("new", ""), &gate_after("terraform_data.pin, kubernetes_config_map.new")].concat());
    let made = stack.kill(APPLY);
    stack.recover("--unlock").ok();
    stack.assert_whole(&made);
    assert_eq!(stack.bare("output -raw pin").ok().out().len(), 36);
}

fn a_sensitive_variable_stays_hidden(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let token = "variable \"token\" {\n default = \"hunter2\"\n sensitive = true\n}\n";
    stack.configure(
        &[token, &map("new", "data = { token = var.token }"), &gate_after("kubernetes_config_map.new")].concat(),
    );
    stack.kill(APPLY);
    let recovered = stack.recover("--unlock").ok();
    let (plan, destroy) = (stack.bare("plan -no-color").ok().out(), stack.bare("plan -destroy").ok().out());
    assert_has(&plan, " 0 to change");
    assert_lacks(&format!("{recovered:?}{plan}{destroy}"), "hunter2");
}

/// The old dependent goes last, so the run is killed with the trigger replaced and the dependent untouched.
fn a_replacement_that_lost_its_trigger_is_named(lab: &Lab) {
    const DEPENDENT: &str = r#"
        resource "kubernetes_config_map" "dependent" {
          metadata { generate_name = "${local.prefix}-dependent-" }
          depends_on = [data.external.gate]
          lifecycle {
            create_before_destroy = true
            replace_triggered_by  = [terraform_data.trigger]
          }
        }
    "#;
    let stack = Stack::new(lab).init("");
    stack.configure(&[TRIGGER, DEPENDENT, &gate_after("terraform_data.trigger")].concat());
    stack.go_live();
    let old = stack.in_cluster();
    stack.bare("plan -out=saved.plan").ok();
    crate::recover::dead_run::kill_at_the_gate(lab, stack.wrapped("apply saved.plan"));
    stack.wrapped("plan").ok();

    // Terraform has saved the new trigger in its local state, and OpenTofu has not.
    let recovered = stack.recover("").run();
    let mut apply = stack.bare(APPLY);
    if !recovered.status.success() {
        assert_has(&problems(&recovered), "apply -replace=kubernetes_config_map.dependent`");
        assert_eq!(problems(&stack.recover("").run().expect(1)), problems(&recovered));
        apply = apply.args(["-replace=kubernetes_config_map.dependent"]);
    }
    apply.ok();
    assert!(stack.in_cluster().is_disjoint(&old), "{recovered:?}");
}

fn a_replaced_trigger_costs_its_finished_dependent_nothing(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(&[TRIGGER, &map("dependent", TRIGGERED), &gate_after("kubernetes_config_map.dependent")].concat());
    stack.go_live();
    let made = stack.kill(APPLY);
    stack.recover("--unlock").ok();
    stack.assert_whole(&made);
}

const PASSWORD: &str = "resource \"random_password\" \"main\" { length = 20 }\n";

fn a_replaced_password_is_named_with_its_user(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let user = map("user", "data = { password = random_password.main.result }");
    stack.configure(&[PASSWORD, &user, &gate_after("kubernetes_config_map.user")].concat());
    stack.go_live();
    crate::recover::dead_run::kill_at_the_gate(lab, stack.wrapped(APPLY).args(["-replace=random_password.main"]));
    let recovered = stack.recover("--unlock").run().expect(1);
    assert_verdict(&recovered, "random_password.main", "unknown");
    assert_has(&recovered.out(), "while kubernetes_config_map.user may have the new");
    assert!(backend.has("random_password.main"));
}

fn an_object_that_the_next_apply_would_replace_is_left_out(lab: &Lab) {
    const NAMED_AFTER_IT: &str = r#"
        resource "kubernetes_config_map" "doomed" {
          metadata { name = "${local.prefix}-${md5(random_password.main.result)}" }
        }
    "#;
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let user = map("user", "data = { password = random_password.main.result }");
    stack.configure(
        &[PASSWORD, NAMED_AFTER_IT, &user, &gate_after("kubernetes_config_map.user, kubernetes_config_map.doomed")]
            .concat(),
    );
    stack.kill(APPLY);
    let recovered = stack.recover("--unlock").run().expect(1);
    assert_verdict(&recovered, "random_password.main", "gone");
    assert_verdict(&recovered, "kubernetes_config_map.doomed", "missing");
    assert_verdict(&recovered, "kubernetes_config_map.user", "imported");
    assert_has(&problems(&recovered), "kubernetes_config_map.user: the next apply would change its data");
    assert_has(&stack.bare("plan -no-color").ok().out(), " 0 to destroy");
}

fn a_saved_plan_is_not_recovered_without_its_variables(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    lab.write("work/prod vars", "release = 3\n");
    stack.bare("plan -out=saved.plan").args(["-var-file=prod vars"]).ok();
    let made = stack.kill("apply saved.plan");
    for args in ["--unlock", "--unlock --in-flight"] {
        assert_verdict(&stack.recover(args).run().expect(1), NAMED, "missing");
        assert_eq!(backend.state(), b"");
    }
    stack.recover("--unlock --").args(["-var-file=prod vars"]).ok();
    stack.with_env("TF_VAR_release=3").assert_whole(&made);
}

/// Without its variable, the provider is pointed at a server that has none of the objects.
fn a_destroy_that_lacks_its_variables_removes_nothing(lab: &Lab) {
    const PROVIDER: &str =
        "variable \"config\" { default = \"../elsewhere\" }\nprovider \"kubernetes\" { config_path = var.config }\n";
    let (backend, nothing) = (Backend::start(), Backend::start());
    let stack = Stack::on_http(lab, &backend);
    let cluster = json!({"name": "c", "cluster": {"server": nothing.url()}});
    let context = json!({"name": "c", "context": {"cluster": "c"}});
    lab.write("elsewhere", json!({"current-context": "c", "clusters": [cluster], "contexts": [context]}).to_string());
    lab.write("work/prod.tfvars", "config = \"../kubeconfig\"\n");
    let slow =
        map("slow", "provisioner \"local-exec\" {\n when = destroy\n command = \"touch waiting; sleep 300\"\n }");
    stack.configure(&[PROVIDER, &slow].concat());
    stack.bare(APPLY).args(["-var-file=prod.tfvars"]).ok();
    let destroy = stack.wrapped("destroy -auto-approve -var-file=prod.tfvars").spawn_until("waiting");
    crate::recover::dead_run::kill_at(lab, destroy, "kubernetes_config_map.slow");

    let said = stack.wrapped("self recover --unlock").run().expect(1).out();
    assert!(said.ends_with("next:\n  tfleash self recover --unlock -- -var-file=prod.tfvars\n"), "{said}");
    // Even with some other variable, a delete that has not finished removes nothing.
    stack.recover("--unlock -- -var release=2").run();
    assert_eq!(uids_in(&backend.state()), stack.in_cluster());
}

fn a_finished_object_that_is_not_found_is_named(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.kill(APPLY);
    let id = stack.id_of("generated");
    let kubectl = lab.cmd(tool("kubectl")).env("KUBECONFIG", lab.path("kubeconfig"));
    kubectl.args(["delete", "configmap", id.split_once('/').unwrap().1]).ok();
    let recovered = stack.recover("--unlock --in-flight").run().expect(1);
    assert_verdict(&recovered, GENERATED, "missing");
    assert_verdict(&recovered, NAMED, "imported");
}

fn an_action_that_was_cut_is_named(lab: &Lab) {
    const ACTION: &str = r#"
        action "local_command" "migrate" {
          config {
            command   = "sh"
            arguments = ["-c", "touch waiting; sleep 300"]
          }
        }
    "#;
    require_provider("local", "servers");
    let trigger =
        "lifecycle {\n action_trigger {\n events = [after_create]\n actions = [action.local_command.migrate]\n }\n }";
    let backend = Backend::start();
    let stack = Stack::new(lab);
    stack.configure(&[ACTION, &map("new", trigger)].concat());
    let stack = stack.init(&backend.config());
    crate::recover::dead_run::kill_at(lab, stack.wrapped(APPLY).spawn_until("waiting"), "action.local_command.migrate");
    let recovered = stack.recover("--unlock").run().expect(1);
    assert_verdict(&recovered, "kubernetes_config_map.new", "imported");
    assert_has(&problems(&recovered), "`terraform apply -invoke=action.local_command.migrate`");
}

fn an_emptied_local_state_is_repaired_from_its_backup(lab: &Lab) {
    let stack = Stack::new(lab).init("");
    stack.go_live();
    stack.kill(APPLY);
    // As a kill leaves it between the truncation and the write.
    lab.write("work/terraform.tfstate", "");
    let (all, backup) = (stack.in_cluster(), lab.read_existing("work/terraform.tfstate.backup"));
    stack.wrapped("plan").ok();
    assert_has(&stack.wrapped(APPLY).run().expect(125).err, "left the state file empty");
    stack.recover("").ok();
    assert_eq!((stack.in_state(), lab.read("work/terraform.tfstate.backup")), (all.clone(), backup));
    stack.assert_whole(&all);
}

fn an_older_state_is_not_written_to(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.go_live();
    stack.bare("plan -out=saved.plan").ok();
    stack.kill("apply saved.plan");
    backend.forget_state();
    let recovered = stack.recover("--unlock").run().expect(1);
    assert_has(
        &problems(&recovered),
        "not the state that the run began with, since it lacks kubernetes_config_map.kept",
    );
    assert!(backend.state().is_empty() && backend.is_locked());
}

fn a_resource_may_move_to_a_provider_with_for_each(lab: &Lab) {
    let maps = |keys: &str, more: &str| {
        let maps =
            format!("for_each = toset([{keys}])\n metadata {{ name = \"${{local.prefix}}-${{each.key}}\" }}\n {more}");
        format!(
            "resource \"kubernetes_config_map\" \"each\" {{\n {maps}\n}}\n{}",
            gate_after("kubernetes_config_map.each")
        )
    };
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(&maps("\"m\"", ""));
    stack.go_live();
    let provider = "provider \"kubernetes\" {\n alias = \"by_key\"\n for_each = { a = 1, m = 1, z = 1 }\n}\n";
    stack.configure(&[provider, &maps("\"a\", \"m\", \"z\"", "provider = kubernetes.by_key[each.key]")].concat());
    stack.kill(APPLY);
    let all = stack.in_cluster();
    stack.recover("--unlock").ok();
    stack.assert_whole(&all);
}

fn a_user_that_would_keep_a_lost_password_is_named(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    let user = map("user", "data = { password = random_password.main.result }\n lifecycle { ignore_changes = [data] }");
    stack.configure(&[PASSWORD, &user, &gate_after("kubernetes_config_map.user")].concat());
    stack.kill(APPLY);
    assert_has(
        &problems(&stack.recover("--unlock").run().expect(1)),
        "would not give that to kubernetes_config_map.user",
    );
}

fn a_changed_file_that_the_code_names_is_noticed(lab: &Lab) {
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    lab.write("work/app.json", "{}");
    stack.configure(
        &[map("new", "data = jsondecode(file(\"app.json\"))"), gate_after("kubernetes_config_map.new")].concat(),
    );
    stack.kill(APPLY);
    let is_noticed =
        || problems(&stack.recover("--dry-run").env("TF_VAR_unused", "1").run()).contains("not those that the run had");
    lab.write("work/plan.json", "{}");
    assert!(!is_noticed());
    lab.write("work/app.json", "{ }");
    assert!(is_noticed());
}
