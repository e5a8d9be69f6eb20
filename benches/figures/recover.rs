//! How long `recover` takes for a large stack that has lost all its state.

use std::time::Instant;

use crate::support::*;
use crate::{ratio_row, row, time};

/// A log stream needs the generated name of its group, so there are two levels to restore.
const STACK: &str = r#"
    resource "aws_cloudwatch_log_group" "main" {
      count       = 125
      name_prefix = "group-"
    }
    resource "aws_cloudwatch_log_stream" "main" {
      count          = 125
      name           = "stream"
      log_group_name = aws_cloudwatch_log_group.main[count.index].name
    }
    resource "aws_sns_topic" "main" {
      count = 125
    }
    resource "aws_iam_user" "main" {
      count = 125
      name  = "user-${count.index}"
    }
"#;

pub fn measure() {
    let (lab, moto) = (Lab::new(Engine::real(&Engine::labels(Engines::One)[0])), Moto::start());
    let main = std::fs::read_to_string(repo().join("fixtures/modules/aws/providers.tf")).unwrap();
    lab.write("work/main.tf", main + STACK);
    lab.bare("init").ok();
    let [bare, wrapped] = [Lab::bare, Lab::wrapped]
        .map(|program| (program, &lab, moto.envs()))
        .map(|(program, lab, envs)| move |args: &str| program(lab, args).envs(&envs).command());
    let log = String::from_utf8(bare("apply -auto-approve").output().unwrap().stdout).unwrap();
    lab.write("job.log", log.split_once("Apply complete!").unwrap().0);
    let plan = time(&mut bare("plan"));
    std::fs::remove_file(lab.path("work/terraform.tfstate")).unwrap();

    let began = Instant::now();
    let output = wrapped("self recover --json --log ../job.log").output().unwrap();
    let own = began.elapsed().as_secs_f64() * 1000.0;
    let found: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let back = found["resources"].as_array().unwrap().iter().filter(|it| it["verdict"] == "imported").count();
    let plans = found["plans"].as_u64().unwrap();
    ratio_row("`recover` of 500 AWS resources", own, ("one bare plan", plan), 6.0);
    let target = Some(("all, in at most 5", back == 500 && plans <= 5));
    row("its plans", &plans.to_string(), "", &format!("{back} imported"), target);
}
