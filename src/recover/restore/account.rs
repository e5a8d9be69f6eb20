//! The AWS account, which is a part of the ID of a policy, a topic or a queue.

use anyhow::Result;

use crate::recover::engine::plan::Plan;
use crate::recover::engine::sandbox::Sandbox;

const OUTPUT: &str = "zzzz_tfleash_account";

/// The attribute `name` of a region is deprecated from version 6 of the provider, which has `region` instead.
const QUESTION: &str = r#"
data "aws_caller_identity" "zzzz_tfleash" {}
data "aws_region" "zzzz_tfleash" {}
output "zzzz_tfleash_account" {
  value = [
    data.aws_caller_identity.zzzz_tfleash.arn,
    try(data.aws_region.zzzz_tfleash.region, data.aws_region.zzzz_tfleash.name),
  ]
}
"#;

pub struct Account {
    /// Such as `aws` or `aws-cn`.
    pub partition: String,
    pub id: String,
    /// The provider's. Before its version 6 a resource does not say.
    pub region: Option<String>,
    /// Whether every AWS resource of the module is known to be in it.
    pub is_certain: bool,
}

impl Account {
    fn of_arn(arn: &str) -> Option<Self> {
        let ["arn", partition, _, _, id, ..] = arn.split(':').collect::<Vec<_>>()[..] else { return None };
        (!id.is_empty()).then(|| Self {
            partition: partition.to_owned(),
            id: id.to_owned(),
            region: None,
            is_certain: false,
        })
    }

    /// From any ARN in `plan` that has one.
    pub fn seen_in(plan: &Plan) -> Option<Self> {
        plan.changes().find_map(|planned| Self::of_arn(planned.change.after["arn"].as_str()?))
    }

    /// Asks the module's default provider, by a plan.
    pub fn ask(sandbox: &mut Sandbox) -> Result<Option<Self>> {
        let (_, plan) = sandbox.plan_with(QUESTION, "asking for the AWS account")?;
        let answer = plan.output(OUTPUT);
        let account = answer[0].as_str().and_then(Self::of_arn);
        let region = answer[1].as_str().map(str::to_owned);
        let is_certain = plan.has_only_the_default_provider("aws");
        Ok(account.map(|account| Self { region, is_certain, ..account }))
    }

    pub fn domain(&self) -> &'static str {
        if self.partition == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" }
    }
}
