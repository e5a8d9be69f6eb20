//! A stack of everyday AWS types comes back from its log, or by its names, on moto.

use super::undisturbed::{Stack, on_moto};
use crate::support::*;

cases! {
    One, Full: a_stack_that_lost_all_its_state_comes_back, with_no_record_what_has_a_name_comes_back,
        what_an_import_would_lose_or_expose_is_kept_or_named;
}

/// Returns the report, and says how it went.
fn recover(stack: &Stack, args: &str) -> Value {
    let found = stack.recover(args).expect(1).json();
    let imported = found["resources"].as_array().unwrap().iter().filter(|it| it["verdict"] == "imported").count();
    println!("recover {args}: {imported} objects imported, in {} plans", found["plans"]);
    found
}

fn left_by(found: &Value) -> Vec<(&str, &str)> {
    let left = found["resources"].as_array().unwrap().iter().filter(|it| it["verdict"] != "imported");
    left.map(|it| (it["address"].as_str().unwrap(), it["verdict"].as_str().unwrap())).collect()
}

fn a_stack_that_lost_all_its_state_comes_back(lab: &Lab) {
    let moto = Moto::start();
    let stack = on_moto(lab, &moto);
    lab.prepare_local("aws");
    stack.apply_and_lose_the_state();
    let found = recover(&stack, "--log ../job.log");
    assert_eq!(left_by(&found), [("random_password.main", "gone")], "{found:#}");
    assert_has(&found["problems"].to_string(), "aws_ssm_parameter.main: the next apply would change its ");

    let applied = stack.bare("apply -auto-approve -no-color").out();
    assert_has(&applied, "Apply complete! Resources: 1 added, ");
    assert_has(&applied, " changed, 0 destroyed.");
}

const WHAT_AN_IMPORT_LOSES: &str = r#"
resource "aws_iam_user" "app" { name = "app" }
resource "aws_iam_access_key" "app" { user = aws_iam_user.app.name }
resource "aws_ssm_parameter" "key" {
  name  = "key"
  type  = "SecureString"
  value = jsonencode({ id = aws_iam_access_key.app.id, secret = aws_iam_access_key.app.secret })
}
resource "aws_ssm_parameter" "write_only" {
  name             = "write-only"
  type             = "SecureString"
  value_wo         = "WRITEONLY-ssm"
  value_wo_version = 1
}
resource "aws_secretsmanager_secret" "app" { name = "app" }
resource "aws_secretsmanager_secret_version" "write_only" {
  secret_id                = aws_secretsmanager_secret.app.id
  secret_string_wo         = "WRITEONLY-secret"
  secret_string_wo_version = 1
}
resource "aws_cloudwatch_log_group" "audit" {
  name         = "audit"
  skip_destroy = true
}
"#;

fn what_an_import_would_lose_or_expose_is_kept_or_named(lab: &Lab) {
    let moto = Moto::start();
    let stack = on_moto(lab, &moto);
    lab.write("work/main.tf", lab.read(repo().join("fixtures/modules/aws/providers.tf")) + WHAT_AN_IMPORT_LOSES);
    lab.bare("init").ok();
    stack.apply_and_lose_the_state();
    let found = recover(&stack, "--log ../job.log");
    assert_eq!(left_by(&found), [("aws_iam_access_key.app", "missing")], "{found:#}");
    assert_has(&found["problems"].to_string(), "aws_ssm_parameter.key: the next apply would change its ");
    let state = lab.read("work/terraform.tfstate");
    assert_lacks(&state, "WRITEONLY");
    assert_has(&state, "\"skip_destroy\": true");

    stack.bare("apply -auto-approve");
    assert_lacks(&lab.read("work/terraform.tfstate"), r#"\"secret\":null"#);
}

const NEVER_MADE: &str = r#"
resource "aws_iam_policy" "never_made" {
  name   = "never-made"
  policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Deny", Action = "*", Resource = "*" }] })
}
resource "aws_sns_topic" "never_made" { name = "never-made" }
resource "aws_sqs_queue" "never_made" { name = "never-made" }
"#;

/// The types in the stack whose ID follows from the configuration and the account.
const FOUND_BY_NAME: [&str; 11] = [
    "aws_appautoscaling_policy",
    "aws_cloudwatch_event_rule",
    "aws_cloudwatch_log_group",
    "aws_dynamodb_table",
    "aws_ecs_task_definition",
    "aws_iam_group",
    "aws_iam_policy",
    "aws_iam_user",
    "aws_sns_topic",
    "aws_sqs_queue",
    "aws_ssm_parameter",
];

/// Of the stack's object of type `kind`.
fn arn_in(state: &str, kind: &str) -> Option<Value> {
    let state: Value = serde_json::from_str(state).unwrap();
    let resource = state["resources"].as_array().unwrap().iter().find(|it| it["type"] == kind && it["name"] == "main");
    resource.map(|resource| resource["instances"][0]["attributes"]["arn"].clone())
}

fn with_no_record_what_has_a_name_comes_back(lab: &Lab) {
    let moto = Moto::start();
    let stack = on_moto(lab, &moto);
    lab.prepare_local("aws");
    let lost = stack.apply_and_lose_the_state();
    lab.write("work/never_made.tf", NEVER_MADE);
    let found = recover(&stack, "--existing");
    println!("{found:#}");

    let repaired = lab.read("work/terraform.tfstate");
    for kind in FOUND_BY_NAME {
        assert_eq!(arn_in(&repaired, kind), arn_in(&lost, kind), "{kind}: {found:#}");
    }
    // All the others exist too, so none may be called gone. Among them is the VPC.
    for resource in found["resources"].as_array().unwrap() {
        let address = resource["address"].as_str().unwrap();
        let expected = match address.split_once('.').unwrap() {
            (_, "never_made") | ("random_id" | "random_password", _) => "gone",
            (kind, _) if arn_in(&repaired, kind).is_some() => "imported",
            _ => "missing",
        };
        assert_eq!(resource["verdict"], expected, "{resource}");
    }
    assert_eq!(found["resources"].as_array().unwrap().len(), 36 + 3);
    assert_eq!(arn_in(&repaired, "aws_vpc"), None);
}
