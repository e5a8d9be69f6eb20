//! An apply that was killed while it renamed or replaced objects of a live stack.

use super::stack::*;
use crate::support::*;

cases! {
    Modern, Slow: a_rename_with_no_moved_block_comes_out_whole, replacements_come_out_whole_on_s3;
    Modern: replacements_come_out_whole;
}

/// Release 2 replaces all but `user`, and waits at the gate with the old `overlapping` still there.
pub const REPLACEMENTS: &str = r#"
resource "kubernetes_config_map" "generated" {
  metadata {
    generate_name = "${local.prefix}-generated-${var.release}-"
  }
}

resource "kubernetes_secret" "same_id" {
  metadata {
    name = "${local.prefix}-same-id"
  }
  type = "example.com/release-${var.release}"
}

resource "kubernetes_config_map" "overlapping" {
  metadata {
    generate_name = "${local.prefix}-overlapping-${var.release}-"
  }
  lifecycle {
    create_before_destroy = true
  }
}

data "external" "gate" {
  program    = local.gate
  depends_on = [kubernetes_config_map.generated, kubernetes_secret.same_id, kubernetes_config_map.overlapping]
}

# The old `overlapping` is deleted only after this is updated.
resource "kubernetes_config_map" "user" {
  metadata {
    name = "${local.prefix}-user"
  }
  data       = { uses = kubernetes_config_map.overlapping.id }
  depends_on = [data.external.gate]
}
"#;

fn a_rename_with_no_moved_block_comes_out_whole(lab: &Lab) {
    // The engine deletes the old address, then updates `release`, and then creates the new one.
    let object_at = |label: &str| {
        format!(
            r#"
            resource "kubernetes_config_map" "{label}" {{
              metadata {{
                name = "${{local.prefix}}-settings"
              }}
              depends_on = [terraform_data.release]
            }}

            data "external" "gate" {{
              program    = local.gate
              depends_on = [kubernetes_config_map.{label}]
            }}
            "#
        )
    };
    let backend = Backend::start();
    let stack = Stack::on_http(lab, &backend);
    stack.configure(&object_at("old"));
    stack.go_live();
    stack.configure(&object_at("new"));
    let made = stack.kill(APPLY);

    assert_verdict(&stack.recover("--unlock").ok(), "kubernetes_config_map.new", "imported");
    assert!(!backend.has("kubernetes_config_map.old"));
    stack.assert_whole(&made);
}

fn replacements_come_out_whole(lab: &Lab) {
    let backend = Backend::start();
    replace_kill_and_recover(&Stack::on_http(lab, &backend));
}

fn replacements_come_out_whole_on_s3(lab: &Lab) {
    let moto = Moto::start();
    replace_kill_and_recover(&Stack::on_s3(lab, &moto));
}

fn replace_kill_and_recover(stack: &Stack) {
    stack.configure(REPLACEMENTS);
    stack.go_live();
    let made = stack.kill(APPLY);
    let after_the_kill = stack.in_cluster();
    assert_eq!(made.len(), 3);
    assert_eq!(after_the_kill.len(), 5, "the old `overlapping` is to be still there");

    let recovered = stack.recover("--unlock").ok();
    assert_eq!(recovered.json()["lock"]["state"], "released");
    assert_eq!(stack.in_cluster(), after_the_kill, "recover changed the cluster");
    stack.assert_whole(&made);
    assert_eq!(stack.in_cluster().len(), 4, "the old `overlapping` was not deleted");
}
