//! With no journal and no log, `--existing` imports what has its planned name, and names the rest.

use crate::support::*;

cases! {
    Modern, Slow: what_has_its_planned_name_comes_back_and_the_rest_is_named;
}

/// Its name is known only once the other object is in state.
const DEPENDENT: &str = r#"
resource "kubernetes_config_map" "dependent" {
  metadata {
    name = "${var.name}-of-${kubernetes_config_map.named.metadata[0].uid}"
  }
}
"#;

const NEVER_MADE: &str = r#"
resource "kubernetes_config_map" "never_made" {
  metadata {
    name = "${var.name}-never-made"
  }
}
"#;

fn what_has_its_planned_name_comes_back_and_the_rest_is_named(lab: &Lab) {
    const KINDS: &str = "configmaps,clusterroles";
    let api = Api::shared();
    let (name, env) = api.connect(lab, "objects");
    lab.module("object", "object");
    lab.write("work/dependent.tf", DEPENDENT);
    lab.write("work/go", "");
    let backend = lab.prepare("objects");
    lab.bare("apply -auto-approve").envs(&env).ok();
    backend.forget_state();
    lab.write("work/never_made.tf", NEVER_MADE);
    let made = api.uids(KINDS, &name);
    assert_eq!(made.len(), 7);

    let recover = |args: &str| lab.wrapped(&format!("self recover {args}")).envs(&env);
    assert_has(&recover("--in-flight").ok().out(), "look by name with --existing");
    assert_eq!(backend.state(), b"");

    let found = recover("--existing --json").run().expect(1).json();
    let with_verdict = |verdict: &str| -> Vec<&str> {
        let resources = found["resources"].as_array().unwrap().iter();
        resources.filter(|it| it["verdict"] == verdict).map(|it| it["address"].as_str().unwrap()).collect()
    };
    assert_eq!(with_verdict("gone"), ["kubernetes_config_map.never_made"], "{found:#}");
    assert_has(&found["notes"].to_string(), "come from a plan with no -var or -var-file flags");
    let generated = with_verdict("missing");
    assert_eq!(generated.len(), 4, "{found:#}");
    assert!(generated.iter().all(|address| address.contains(".generated[") || address.contains(".inner[")));

    let named = ["kubernetes_cluster_role.odd", "kubernetes_config_map.dependent", "kubernetes_config_map.named"];
    assert_eq!(Backend::resources_in(&backend.state()), named);
    let state = String::from_utf8(backend.state()).unwrap();
    assert_eq!(made.iter().filter(|uid| state.contains(*uid)).count(), 3);
    assert_eq!(api.uids(KINDS, &name), made);
    assert_has(&lab.wrapped("plan -no-color").envs(&env).ok().out(), "5 to add, 0 to change, 0 to destroy");
}
