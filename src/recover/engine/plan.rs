//! What a plan says of each object, from `show -json`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::schema::fields;
use crate::recover::address::names;
use crate::recover::state::snapshot::{Entry, Location};

/// The parts of `show -json` that are read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shown {
    terraform_version: String,
    resource_changes: Vec<Planned>,
    prior_state: PriorState,
    output_changes: BTreeMap<String, Diff>,
    configuration: Configuration,
    relevant_attributes: Vec<Use>,
    action_invocations: Vec<PlannedAction>,
}

/// An attribute of an object from which a planned change takes a value.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Use {
    resource: String,
    /// A path. It is empty or null for the whole object.
    attribute: Value,
}

#[derive(Deserialize)]
struct PlannedAction {
    /// Of the action.
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    provider_config: BTreeMap<String, ProviderConfig>,
    root_module: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderConfig {
    full_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PriorState {
    values: PriorValues,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PriorValues {
    root_module: PriorModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PriorModule {
    resources: Vec<Slot>,
    child_modules: Vec<PriorModule>,
}

/// The place of one object in a state.
#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    address: String,
    deposed_key: Option<String>,
}

impl Slot {
    fn of(address: &str, entry: &Entry) -> Self {
        Self { address: address.to_owned(), deposed_key: entry.deposed.clone() }
    }
}

/// What the plan does with one object.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Planned {
    pub address: String,
    /// Where the state has it, if the plan moves it.
    pub previous_address: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    pub provider_name: String,
    pub change: Diff,
    module_address: Option<String>,
    name: String,
    index: Value,
    deposed: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Diff {
    actions: Vec<String>,
    /// As the provider has refreshed it.
    pub before: Value,
    /// It leaves out what is not known yet.
    pub after: Value,
    /// These two have `true` wherever `after` is so.
    pub after_unknown: Value,
    pub after_sensitive: Value,
    importing: Value,
    replace_paths: Vec<Vec<Value>>,
}

#[derive(Default)]
pub struct Plan {
    /// Such as `1.15.5`.
    pub engine_version: String,
    changes: BTreeMap<Slot, Planned>,
    /// From an address in the state to that in the plan.
    moves: BTreeMap<String, String>,
    /// The objects that are left once the plan has refreshed the state, if it did.
    surviving: BTreeSet<Slot>,
    outputs: BTreeMap<String, Diff>,
    configuration: Configuration,
    uses: Vec<Use>,
    invocations: Vec<PlannedAction>,
}

impl From<Shown> for Plan {
    fn from(shown: Shown) -> Self {
        let mut plan = Self {
            engine_version: shown.terraform_version,
            outputs: shown.output_changes,
            configuration: shown.configuration,
            uses: shown.relevant_attributes,
            invocations: shown.action_invocations,
            ..Self::default()
        };
        for planned in shown.resource_changes {
            plan.moves.extend(planned.previous_address.clone().map(|from| (from, planned.address.clone())));
            let slot = Slot { address: planned.address.clone(), deposed_key: planned.deposed.clone() };
            plan.changes.insert(slot, planned);
        }
        let mut modules = vec![shown.prior_state.values.root_module];
        while let Some(module) = modules.pop() {
            plan.surviving.extend(module.resources);
            modules.extend(module.child_modules);
        }
        plan
    }
}

impl Plan {
    /// For the current object at `address`.
    pub fn get(&self, address: &str) -> Option<&Planned> {
        self.changes.get(&Slot { address: address.to_owned(), deposed_key: None })
    }

    pub fn changes(&self) -> impl Iterator<Item = &Planned> {
        self.changes.values()
    }

    /// Without those of deposed objects.
    pub fn current_changes(&self) -> impl Iterator<Item = &Planned> {
        self.changes().filter(|planned| planned.deposed.is_none())
    }

    /// The block that configures `address`, if there is one.
    pub fn block_of(&self, address: &str) -> Option<&Value> {
        let names = names(address);
        let (calls, resource) = names.split_at(names.len().checked_sub(2)?);
        let called = calls.iter().skip(1).step_by(2);
        let module =
            called.fold(&self.configuration.root_module, |module, name| &module["module_calls"][name]["module"]);
        let resource = resource.join(".");
        module["resources"].as_array()?.iter().find(|block| block["address"] == *resource)
    }

    /// By attribute.
    pub fn expressions(&self, address: &str) -> &Value {
        self.block_of(address).map_or(&Value::Null, |block| &block["expressions"])
    }

    /// Whether any change may take a value from this attribute of the object at `address`.
    pub fn uses(&self, address: &str, attribute: &str) -> bool {
        let resource = names(address);
        let mut uses = self.uses.iter().filter(|it| it.attribute[0].as_str().is_none_or(|name| name == attribute));
        uses.any(|it| names(&it.resource) == resource)
    }

    /// Once for each time that one is to run.
    pub fn actions(&self) -> impl Iterator<Item = &String> {
        self.invocations.iter().map(|invocation| &invocation.address)
    }

    pub fn invocations_of(&self, action: &str) -> usize {
        self.actions().filter(|address| *address == action).count()
    }

    /// Where the plan has what the state has at `address`.
    pub fn destination<'a>(&'a self, address: &'a str) -> &'a str {
        self.moves.get(address).map_or(address, String::as_str)
    }

    /// An entry's place before and after any move.
    fn slots(&self, address: &str, entry: &Entry) -> [Slot; 2] {
        [Slot::of(address, entry), Slot::of(self.destination(address), entry)]
    }

    /// Whether the provider was asked for this entry's object, and did not find it.
    pub fn has_lost(&self, address: &str, entry: &Entry) -> bool {
        !self.slots(address, entry).iter().any(|slot| self.surviving.contains(slot))
    }

    /// Whether it deletes, replaces or forgets this entry's object.
    pub fn discards(&self, address: &str, entry: &Entry) -> bool {
        self.slots(address, entry).iter().find_map(|slot| self.changes.get(slot)).is_some_and(Planned::discards)
    }

    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        let numbers = self.engine_version.split('.').map(|number| number.parse().unwrap_or(0));
        numbers.take(2).ge([major, minor])
    }

    /// Null if it is not known.
    pub fn output(&self, name: &str) -> &Value {
        self.outputs.get(name).map_or(&Value::Null, |change| &change.after)
    }

    /// Whether the provider with this name has no alias, and no configuration in a child module.
    pub fn has_only_the_default_provider(&self, name: &str) -> bool {
        let is_its = |config: &ProviderConfig| config.full_name.rsplit('/').next() == Some(name);
        self.configuration.provider_config.iter().all(|(key, config)| key == name || !is_its(config))
    }
}

impl Planned {
    pub fn location(&self) -> Location<'_> {
        Location { module: self.module_address.as_deref(), name: &self.name, key: &self.index }
    }

    pub fn is_imported(&self) -> bool {
        !self.change.importing.is_null()
    }

    pub fn does(&self, action: &str) -> bool {
        self.change.actions.iter().any(|planned| planned == action)
    }

    pub fn discards(&self) -> bool {
        self.does("delete") || self.does("forget")
    }

    /// Whether the configuration has its address.
    pub fn is_configured(&self) -> bool {
        !self.change.after.is_null() && (self.does("create") || !self.discards())
    }

    /// Whether it leaves an object of the state at its address.
    pub fn keeps_its_object(&self) -> bool {
        !self.does("create") && !self.is_imported()
    }

    pub fn creates_before_destroying(&self) -> bool {
        self.change.actions == ["create", "delete"]
    }

    /// Of the object that is there before the apply, as the engine logs it.
    pub fn id(&self) -> Option<&str> {
        self.change.before["id"].as_str().or(self.change.before["name"].as_str())
    }

    /// The attributes that force its replacement, for a message.
    pub fn replacing_attributes(&self) -> String {
        let names: Vec<&str> = self.change.replace_paths.iter().filter_map(|path| path.first()?.as_str()).collect();
        if names.is_empty() { "lifecycle".to_owned() } else { names.join(", ") }
    }

    /// Those to which an update gives another value. To a provider, one empty value is as good as another.
    pub fn updated_attributes(&self) -> Vec<&str> {
        let Diff { before, after, after_unknown, .. } = &self.change;
        let names = fields(before).map(|(name, _)| name.as_str()).filter(|_| self.does("update"));
        names.filter(|name| has_mark(&after_unknown[name]) || !are_alike(&before[name], &after[name])).collect()
    }
}

/// Whether `after_unknown` or `after_sensitive` has a `true` anywhere in this part.
pub fn has_mark(marks: &Value) -> bool {
    *marks == true || marks.as_array().into_iter().flatten().chain(fields(marks).map(|(_, it)| it)).any(has_mark)
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == json!([]) || *value == json!({})
}

fn are_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_alike(a, b)),
        (Value::Object(_), Value::Object(_)) => {
            fields(a).chain(fields(b)).all(|(name, _)| are_alike(&a[name], &b[name]))
        }
        _ => a == b || (is_empty(a) && is_empty(b)),
    }
}
