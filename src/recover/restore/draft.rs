//! An entry for an object, made of what its create was given. The provider's refresh fills in the rest. Nothing here
//! does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::recover::engine::plan::{Planned, has_mark, is_empty};
use crate::recover::engine::schema::{Attribute, Schema, Shape, fields};
use crate::recover::state::snapshot::Entry;

#[derive(Clone)]
pub struct Draft {
    pub values: Value,
    /// The attributes that wait for a value of another object's.
    pub lacking: BTreeSet<String>,
    /// Those that only the provider can give.
    pub computed: BTreeSet<String>,
    /// As the plan has them, in the shape of the values.
    sensitive: Value,
    /// The write-only attributes that the configuration sets.
    write_only: Vec<String>,
}

impl Draft {
    /// `expressions` are those of the resource's block.
    pub fn of(planned: &Planned, schema: &Schema, expressions: &Value) -> Self {
        let unknown = &planned.change.after_unknown;
        let is_waiting = |name: &String| waits(&schema.attributes[name], &unknown[name], &expressions[name]);
        let (lacking, computed) =
            schema.attributes.keys().filter(|name| has_mark(&unknown[name])).cloned().partition(is_waiting);
        let write_only = schema.attributes.iter().filter(|(name, it)| it.is_write_only && !expressions[name].is_null());
        Self {
            values: planned.change.after.clone(),
            lacking,
            computed,
            sensitive: planned.change.after_sensitive.clone(),
            write_only: write_only.map(|(name, _)| name.clone()).collect(),
        }
    }

    /// Takes the values that it has lacked from a `later` draft. Returns whether there were any.
    pub fn learn(&mut self, later: &Self) -> bool {
        let learnt: Vec<String> = self.lacking.extract_if(.., |name| !later.lacking.contains(name)).collect();
        for name in &learnt {
            self.values[name] = later.values[name].clone();
            self.sensitive[name] = later.sensitive[name].clone();
        }
        !learnt.is_empty()
    }

    /// The engine logs the attribute `id`, or else `name`. Returns false if the plan has another value there.
    pub fn take_logged_id(&mut self, id: &str) -> bool {
        let name = if self.computed.contains("id") || self.values["id"].is_string() { "id" } else { "name" };
        if self.values[name].is_null() {
            self.values[name] = id.into();
            self.computed.remove(name);
        }
        self.values[name] == id
    }

    /// Takes what an import has found and the plan does not know. An import reads back secrets, so only plain values are.
    pub fn take_imported(&mut self, imported: &Value, schema: &Schema) {
        for name in &self.computed {
            let attribute = &schema.attributes[name];
            if matches!(attribute.shape, Shape::Scalar) && !attribute.is_sensitive {
                self.values[name] = imported[name].clone();
            }
        }
    }

    pub fn entry(&self, planned: &Planned, schema: &Schema) -> Entry {
        let mut attributes = Map::new();
        let mut paths = Vec::new();
        for (name, attribute) in &schema.attributes {
            attributes.insert(name.clone(), stored(&attribute.shape, &self.values[name]));
            let step = json!({"type": "get_attr", "value": name});
            collect_paths(&attribute.shape, &self.sensitive[name], vec![step], &mut paths);
        }
        // A provider may note in `has_value_wo` that `value_wo` was given, and otherwise reads it back as `value`.
        for name in &self.write_only {
            let has_plain_value = name.strip_suffix("_wo").is_some_and(|plain| !self.values[plain].is_null());
            if let Some(note) = attributes.get_mut(&format!("has_{name}")).filter(|_| !has_plain_value) {
                *note = true.into();
            }
        }
        let instance =
            json!({"schema_version": schema.version, "attributes": attributes, "sensitive_attributes": paths});
        Entry::of_resource(&planned.kind, &planned.provider_name, &planned.location(), &instance)
    }

    /// Why the entry must not be kept as the provider has `refreshed` it. `is_used` tells of an attribute.
    pub fn flaw(&self, refreshed: &Value, schema: &Schema, is_used: impl Fn(&str) -> bool) -> Option<String> {
        let mut secrets = schema.attributes.iter().filter(|(_, attribute)| attribute.is_sensitive);
        secrets.find_map(|(name, attribute)| {
            let is_read = !is_empty(&refreshed[name]);
            let is_given = !self.values[name].is_null() || self.lacking.contains(name);
            match attribute.is_configurable {
                true if is_read && !is_given && !self.write_only.is_empty() => {
                    Some(format!("its provider would put a write-only value into the state, as {name}"))
                }
                false if !is_read && is_used(name) => Some(format!("its {name} cannot be read back, and is in use")),
                _ => None,
            }
        })
    }
}

/// Whether something in it is `unknown` because the configuration takes it from another object. The plan does not list
/// the expressions in a `dynamic` block, so one that the provider cannot compute counts too.
fn waits(attribute: &Attribute, unknown: &Value, expression: &Value) -> bool {
    match &attribute.shape {
        _ if !has_mark(unknown) => false,
        _ if *unknown == true || !expression["references"].is_null() => {
            !attribute.is_computed || !expression["references"].is_null()
        }
        Shape::Object(inner) => any_waits(inner, unknown, expression),
        Shape::List(element) | Shape::Map(element) => match &**element {
            Shape::Object(inner) => {
                let elements = unknown.as_array().into_iter().flatten().chain(fields(unknown).map(|(_, it)| it));
                elements.enumerate().any(|(index, unknown)| any_waits(inner, unknown, &expression[index]))
            }
            _ => !attribute.is_computed,
        },
        Shape::Scalar | Shape::Dynamic => !attribute.is_computed,
    }
}

fn any_waits(attributes: &BTreeMap<String, Attribute>, unknown: &Value, expressions: &Value) -> bool {
    attributes.iter().any(|(name, attribute)| waits(attribute, &unknown[name], &expressions[name]))
}

/// `value` as a state has it, where a dynamic one comes with its type.
fn stored(shape: &Shape, value: &Value) -> Value {
    match (shape, value) {
        (_, Value::Null) => Value::Null,
        (Shape::Dynamic, _) => json!({"value": value, "type": type_of(value)}),
        (_, Value::Array(elements)) => elements.iter().map(|element| stored(shape.inside(""), element)).collect(),
        (_, Value::Object(all)) => {
            all.iter().map(|(name, it)| (name.clone(), stored(shape.inside(name), it))).collect()
        }
        _ => value.clone(),
    }
}

/// The plan does not give it. This is the type that the value has if it is written out.
fn type_of(value: &Value) -> Value {
    match value {
        Value::Null => "dynamic".into(),
        Value::Bool(_) => "bool".into(),
        Value::Number(_) => "number".into(),
        Value::String(_) => "string".into(),
        Value::Array(elements) => json!(["tuple", Value::from_iter(elements.iter().map(type_of))]),
        Value::Object(all) => {
            json!(["object", Value::from_iter(all.iter().map(|(name, it)| (name.clone(), type_of(it))))])
        }
    }
}

/// The paths below `path` that are marked, as a state lists them.
fn collect_paths(shape: &Shape, marks: &Value, path: Vec<Value>, paths: &mut Vec<Vec<Value>>) {
    let index = |key: Value| json!({"type": "index", "value": {"type": type_of(&key), "value": key}});
    let below = |step: Value| [&path[..], &[step]].concat();
    for (number, marks) in marks.as_array().into_iter().flatten().enumerate() {
        collect_paths(shape.inside(""), marks, below(index(number.into())), paths);
    }
    for (name, marks) in fields(marks) {
        let is_key = matches!(shape, Shape::Map(_));
        let step = if is_key { index(name.as_str().into()) } else { json!({"type": "get_attr", "value": name}) };
        collect_paths(shape.inside(name), marks, below(step), paths);
    }
    paths.extend((*marks == true).then_some(path));
}
