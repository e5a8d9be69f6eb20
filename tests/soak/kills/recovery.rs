//! `self recover`, run as a person would who does what it says.

use super::evidence::Evidence;
use super::site::{Site, items};
use crate::support::*;

/// The verdicts that leave a resource to a person.
const UNDECIDED: [&str; 4] = ["leaked", "missing", "in_flight", "unknown"];

#[derive(Default)]
pub struct Recovery {
    /// The lock was not proven dead, and took `--unlock=ID`.
    pub needed_lock_id: bool,
    pub needed_in_flight: bool,
    /// Of the last call, if that printed a report.
    pub status: Option<i32>,
    /// What the last call left to a person.
    pub named: String,
}

impl Recovery {
    pub fn run(site: &Site, evidence: Evidence) -> Self {
        // With no copy in the bucket, there is nothing.
        let has_no_copy = evidence == Evidence::Copy && site.lab.path("journals").read_dir().unwrap().next().is_none();
        let mut source = if has_no_copy { Evidence::Nothing } else { evidence }.flags().to_owned();
        let mut recovery = Self::default();
        let mut report = recovery.call(site, &format!("{source} --unlock"));
        if let Some(id) = report["lock"]["id"].as_str().filter(|_| report["lock"]["state"] == "held") {
            recovery.needed_lock_id = true;
            report = recovery.call(site, &format!("{source} --unlock={id}"));
        }
        let problems = report["problems"].to_string();
        if let Some((_, rest)) = problems.split_once("if it is dead, run this again with `") {
            source = rest.split('`').next().unwrap().to_owned();
            report = recovery.call(site, &source);
        }
        let may_exist = |resource: &Value| resource["verdict"] == "in_flight" || resource["verdict"] == "unknown";
        if items(&report["resources"]).any(may_exist) {
            recovery.needed_in_flight = true;
            recovery.call(site, &format!("{source} --in-flight"));
        }
        recovery
    }

    fn call(&mut self, site: &Site, flags: &str) -> Value {
        let done = site.run(&format!("self recover --json {flags}"));
        let report: Value = serde_json::from_slice(&done.stdout).unwrap_or_default();
        let is_undecided = |resource: &&Value| UNDECIDED.iter().any(|verdict| resource["verdict"] == *verdict);
        let undecided = items(&report["resources"]).filter(is_undecided);
        self.named = undecided.chain(items(&report["problems"])).map(Value::to_string).collect();
        self.status = done.status.code().filter(|_| report.is_object());
        report
    }

    pub fn is_all_clear(&self) -> bool {
        self.status == Some(0)
    }
}
