//! The undisturbed run: the same change applied to another state, with which the end of a recovery is compared.

use std::collections::BTreeMap;

use super::site::{Object, items, text};
use crate::support::*;

/// By address: what an entry holds, and whether the change has made its object.
pub type Summary = BTreeMap<String, Value>;

/// `before` and `after` are states of one stage. What is generated is put as where it comes from, so that two stages
/// can be compared. With a `cluster`, an object's data is the real one and not the state's.
pub fn summarise(before: &[u8], after: &[u8], cluster: Option<&[Object]>) -> Summary {
    let (before, after) = (instances(before), instances(after));
    let generated = |instance: &Value| {
        let attributes = &instance["attributes"];
        text(&attributes["metadata"][0]["uid"]) + &text(&attributes["result"])
    };
    let origin =
        |value: &Value| after.iter().find(|(_, it)| *value == generated(it)).map_or(value.clone(), |(at, _)| json!(at));
    let summary = |instance: &Value| {
        let real = cluster.into_iter().flatten().find(|object| object.uid == generated(instance));
        let data =
            real.map_or(&instance["attributes"]["data"], |object| &object.data).as_object().into_iter().flatten();
        json!({
            "data": Value::from_iter(data.map(|(key, value)| (key.clone(), origin(value)))),
            "is_new": before.values().all(|old| generated(old) != generated(instance)),
            "marks": instance["sensitive_attributes"].to_string().contains("secret"),
            "dependencies": instance["dependencies"],
            "status": [instance["status"], instance["deposed"]],
        })
    };
    after
        .iter()
        .filter(|(_, it)| !generated(it).is_empty())
        .map(|(address, it)| (address.clone(), summary(it)))
        .collect()
}

fn instances(state: &[u8]) -> BTreeMap<String, Value> {
    let state: Value = serde_json::from_slice(state).unwrap_or_default();
    let mut instances = BTreeMap::new();
    for resource in items(&state["resources"]) {
        for instance in items(&resource["instances"]) {
            let key = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
            instances.insert(format!("{}.{}{key}", text(&resource["type"]), text(&resource["name"])), instance.clone());
        }
    }
    instances
}
