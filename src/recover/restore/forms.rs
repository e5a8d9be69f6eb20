//! The IDs by which an object is looked up when none was printed, or when its provider does not find it by that alone.
//! Where an ID from [`FORMS`] or [`NAMED`] finds nothing, an object that was not finished is called gone. So a form that
//! is only likely belongs in [`GUESSES`].
//!
//! A row has a type, or its start and `*`, and a form of its ID. In a form:
//!
//! | | |
//! |---|---|
//! | `{a}`, `{a.0.b}` | a planned value |
//! | `{/a}` | what follows its last slash |
//! | `{+a b}` | `_` and each value of these lists, at least one; for a true one, its name |
//! | `{#}`, `{#-a}` | the logged ID; the same without `a` and a dash at its start |
//! | `{partition}`, `{account}`, `{domain}` | of the AWS account |
//! | `{region}` | the planned one, or else the AWS provider's |

use std::collections::BTreeMap;

use serde_json::Value;

use super::account::Account;
use crate::recover::engine::blocks::Selector;
use crate::recover::engine::schema::Schema;

type Forms = &'static [(&'static str, &'static str)];

/// The types that are not imported by the ID that the engine logs.
#[rustfmt::skip]
const FORMS: Forms = &[
    ("aws_api_gateway_integration", "{rest_api_id}/{resource_id}/{http_method}"),
    ("aws_api_gateway_integration_response", "{rest_api_id}/{resource_id}/{http_method}/{status_code}"),
    ("aws_api_gateway_method", "{rest_api_id}/{resource_id}/{http_method}"),
    ("aws_api_gateway_method_response", "{rest_api_id}/{resource_id}/{http_method}/{status_code}"),
    ("aws_api_gateway_stage", "{rest_api_id}/{stage_name}"),
    ("aws_appautoscaling_target", "{service_namespace}/{resource_id}/{scalable_dimension}"),
    ("aws_autoscaling_policy", "{autoscaling_group_name}/{name}"),
    ("aws_cloudwatch_event_target", "{event_bus_name}/{rule}/{target_id}"),
    ("aws_cloudwatch_event_target", "{event_bus_name}/{rule}/{#-rule}"),
    ("aws_cloudwatch_log_metric_filter", "{log_group_name}:{name}"),
    ("aws_cloudwatch_log_stream", "{log_group_name}:{name}"),
    ("aws_cloudwatch_log_subscription_filter", "{log_group_name}|{name}"),
    ("aws_db_instance", "{identifier}"),
    ("aws_ecs_cluster", "{name}"),
    ("aws_ecs_service", "{/cluster}/{name}"),
    ("aws_iam_group_policy_attachment", "{group}/{policy_arn}"),
    ("aws_iam_role_policy_attachment", "{role}/{policy_arn}"),
    ("aws_iam_user_policy_attachment", "{user}/{policy_arn}"),
    ("aws_kinesis_stream", "{name}"),
    ("aws_lambda_alias", "{function_name}/{name}"),
    ("aws_network_acl_rule", "{network_acl_id}:{rule_number}:{protocol}:{egress}"),
    ("aws_route", "{route_table_id}{+destination_cidr_block destination_ipv6_cidr_block destination_prefix_list_id}"),
    ("aws_route_table_association", "{subnet_id}/{route_table_id}"),
    ("aws_route_table_association", "{gateway_id}/{route_table_id}"),
    ("aws_s3_object", "{bucket}/{key}"),
    ("aws_security_group_rule", "{security_group_id}_{type}_{protocol}_{from_port}_{to_port}\
                                 {+cidr_blocks ipv6_cidr_blocks prefix_list_ids source_security_group_id self}"),
    ("aws_volume_attachment", "{device_name}:{volume_id}:{instance_id}"),
    ("aws_vpc_endpoint_route_table_association", "{vpc_endpoint_id}/{route_table_id}"),
    ("google_project_iam_member", "{project} {role} {member}"),
    ("google_service_account_iam_member", "{service_account_id} {role} {member}"),
    ("google_storage_bucket_iam_member", "{bucket} {role} {member}"),
    ("helm_release", "{namespace}/{name}"),
    ("random_id", "{prefix},{#}"),
    ("random_integer", "{#},{min},{max}"),
];

/// The types whose ID follows from the configuration, for when none was logged. The first row that can be filled counts.
#[rustfmt::skip]
const NAMED: Forms = &[
    ("aws_appautoscaling_policy", "{service_namespace}/{resource_id}/{scalable_dimension}/{name}"),
    ("aws_cloudwatch_event_rule", "{event_bus_name}/{name}"),
    ("aws_cloudwatch_log_group", "{name}"),
    ("aws_dynamodb_table", "{name}"),
    ("aws_ecr_repository", "{name}"),
    ("aws_eks_cluster", "{name}"),
    ("aws_iam_group", "{name}"),
    ("aws_iam_instance_profile", "{name}"),
    ("aws_iam_policy", "arn:{partition}:iam::{account}:policy{path}{name}"),
    ("aws_iam_role", "{name}"),
    ("aws_iam_role_policy", "{role}:{name}"),
    ("aws_iam_user", "{name}"),
    ("aws_lambda_function", "{function_name}"),
    ("aws_s3_bucket", "{bucket}"),
    ("aws_s3_bucket_policy", "{bucket}"),
    ("aws_s3_bucket_public_access_block", "{bucket}"),
    ("aws_sfn_state_machine", "arn:{partition}:states:{region}:{account}:stateMachine:{name}"),
    ("aws_sns_topic", "arn:{partition}:sns:{region}:{account}:{name}"),
    ("aws_sqs_queue", "https://sqs.{region}.{domain}/{account}/{name}"),
    ("aws_ssm_parameter", "{name}"),
    ("kubernetes_*", "{metadata.0.namespace}/{metadata.0.name}"),
    ("kubernetes_*", "{metadata.0.name}"),
];

/// These are tried last.
#[rustfmt::skip]
const GUESSES: Forms = &[
    ("aws_ecs_task_definition", "arn:{partition}:ecs:{region}:{account}:task-definition/{family}:1"),
    ("*", "{#}"),
    ("*", "{name}"),
    ("*", "{bucket}"),
];

/// What is known of an object.
pub struct Known<'a> {
    pub kind: &'a str,
    pub logged: Option<&'a str>,
    pub values: &'a Value,
    pub account: Option<&'a Account>,
}

impl Known<'_> {
    fn is(&self, pattern: &str) -> bool {
        pattern.strip_suffix('*').map_or(pattern == self.kind, |start| self.kind.starts_with(start))
    }

    fn forms_in(&self, table: Forms) -> impl Iterator<Item = &'static str> {
        table.iter().filter(|(pattern, _)| self.is(pattern)).map(|(_, form)| *form)
    }

    fn ids_from(&self, table: Forms) -> impl Iterator<Item = String> {
        self.forms_in(table).filter_map(|form| self.fill(form))
    }

    /// Whether its type is known not to take its logged ID.
    pub fn has_form(&self) -> bool {
        self.forms_in(FORMS).next().is_some()
    }

    pub fn needs_the_account(&self) -> bool {
        self.logged.is_none() && self.forms_in(NAMED).any(|form| form.contains("{account}"))
    }

    /// If the object exists, one of these finds it.
    pub fn exact_ids(&self) -> Vec<String> {
        let mut ids: Vec<String> = match self.logged {
            _ if self.has_form() => self.ids_from(FORMS).collect(),
            Some(logged) => vec![logged.to_owned()],
            None if self.needs_the_account() && !self.account.is_some_and(|account| account.is_certain) => Vec::new(),
            None => self.ids_from(NAMED).take(1).collect(),
        };
        // From version 6 of the AWS provider, a resource can be in another region than its provider.
        let home = self.account.filter(|account| account.is_certain).and_then(|account| account.region.as_ref());
        let is_elsewhere = |region: &String| self.kind.starts_with("aws_") && Some(region) != home;
        if let Some(region) = self.value("region").filter(is_elsewhere) {
            ids.extend(ids.clone().iter().map(|id| format!("{id}@{region}")));
        }
        ids
    }

    pub fn guessed_ids(&self) -> Vec<String> {
        let exact = self.exact_ids();
        let named = self.ids_from(NAMED).take(1).filter(|_| self.logged.is_none());
        named.chain(self.ids_from(GUESSES)).filter(|id| !exact.contains(id)).collect()
    }

    /// `None` unless its type has an identity, and every attribute that this requires is known.
    pub fn identity(&self, schema: &Schema) -> Option<Selector> {
        let values = schema.identity.keys().filter_map(|name| Some((name.clone(), self.value(name)?)));
        let values: BTreeMap<String, String> = values.collect();
        let mut required = schema.identity.iter().filter(|(_, is_required)| **is_required).peekable();
        (required.peek().is_some() && required.all(|(name, _)| values.contains_key(name)))
            .then_some(Selector::Identity(values))
    }

    fn fill(&self, form: &str) -> Option<String> {
        let mut parts = form.split('{');
        let mut id = parts.next()?.to_owned();
        for (field, text) in parts.filter_map(|part| part.split_once('}')) {
            id += &match field.split_at(1) {
                ("#", "") => self.logged?.to_owned(),
                ("#", name) => self.logged?.strip_prefix(&self.value(&name[1..])?)?.strip_prefix('-')?.to_owned(),
                ("/", name) => self.value(name)?.rsplit('/').next()?.to_owned(),
                ("+", names) => Some(names.split(' ').map(|name| self.each(name)).collect::<String>())
                    .filter(|text| !text.is_empty())?,
                _ if field == "account" => self.account?.id.clone(),
                _ if field == "partition" => self.account?.partition.clone(),
                _ if field == "domain" => self.account?.domain().to_owned(),
                _ if field == "region" => self.value(field).or_else(|| self.account?.region.clone())?,
                _ => self.value(field)?,
            };
            id += text;
        }
        Some(id)
    }

    fn value(&self, path: &str) -> Option<String> {
        match self.values.pointer(&format!("/{}", path.replace('.', "/")))? {
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
            _ => None,
        }
    }

    fn each(&self, name: &str) -> String {
        match &self.values[name] {
            Value::Array(values) => values.iter().filter_map(Value::as_str).map(|value| format!("_{value}")).collect(),
            Value::Bool(true) => format!("_{name}"),
            Value::Bool(false) => String::new(),
            _ => self.value(name).map(|value| format!("_{value}")).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn forms_are_filled_from_what_is_known() {
        let rule = json!({"security_group_id": "sg", "type": "ingress", "protocol": "tcp", "from_port": 1, "to_port": 2,
                          "cidr_blocks": ["a", "b"], "prefix_list_ids": null, "self": true});
        for (kind, logged, values, ids) in [
            ("aws_security_group_rule", Some("x"), rule, &["sg_ingress_tcp_1_2_a_b_self", "x"][..]),
            ("aws_route", Some("r-1"), json!({"destination_cidr_block": "0/0"}), &["r-1"]),
            (
                "aws_cloudwatch_event_target",
                Some("a-b-c"),
                json!({"event_bus_name": "d", "rule": "a-b"}),
                &["d/a-b/c", "a-b-c"],
            ),
            ("aws_ecs_service", None, json!({"cluster": "arn:x/c", "name": "s"}), &["c/s", "s"]),
            ("kubernetes_pod", None, json!({"metadata": [{"namespace": "n", "name": "p"}]}), &["n/p"]),
            ("kubernetes_pod", None, json!({"metadata": [{"generate_name": "p-"}]}), &[]),
        ] {
            let known = Known { kind, logged, values: &values, account: None };
            assert_eq!([known.exact_ids(), known.guessed_ids()].concat(), ids, "{kind}");
        }
    }

    #[test]
    fn a_name_that_is_not_the_id_is_only_a_guess() {
        let values = json!({"name": "shop", "region": "eu"});
        let exact = |kind| Known { kind, logged: None, values: &values, account: None }.exact_ids();
        assert_eq!(exact("aws_api_gateway_rest_api"), [""; 0]);
        assert_eq!(exact("aws_dynamodb_table"), ["shop", "shop@eu"]);
    }
}
