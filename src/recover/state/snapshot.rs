//! A state file in memory. What is not edited is written back exactly as it was read.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::recover::address::without_keys;
use crate::recover::engine::runner::json_in;

/// A JSON object whose values stay text, so that no number is rounded.
type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Clone, Default)]
pub struct Snapshot {
    /// All but the resources: the serial, the lineage, the outputs and so on.
    header: Fields,
    /// By address: its current object, and any deposed ones.
    entries: BTreeMap<String, Vec<Entry>>,
}

/// One object in a state.
#[derive(Clone)]
pub struct Entry {
    /// Its resource type.
    pub kind: String,
    /// As the engine logs it: the attribute `id`, or else `name`.
    pub id: Option<String>,
    /// The key of an object that has been replaced, and that the next apply deletes.
    pub deposed: Option<String>,
    /// What it shares with the other instances of its resource: the module, type, name and provider.
    resource: Fields,
    instance: Fields,
}

/// The parts of an address.
pub struct Location<'a> {
    pub module: Option<&'a str>,
    pub name: &'a str,
    pub key: &'a Value,
}

fn get<T: DeserializeOwned>(fields: &Fields, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

/// Null takes the field out.
fn set(fields: &mut Fields, name: &str, value: impl serde::Serialize) {
    match to_raw_value(&value) {
        Ok(value) if value.get() != "null" => fields.insert(name.to_owned(), value),
        _ => fields.remove(name),
    };
}

impl Snapshot {
    /// No JSON at all is an empty state, which is what `state pull` prints for one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let Some(mut header) = json_in::<Fields>(bytes)? else { return Ok(Self::default()) };
        let resources: Option<Vec<Fields>> = get(&header, "resources");
        ensure!(get(&header, "version") == Some(4) && resources.is_some(), "the state is not in a known format");
        header.remove("resources");
        let mut snapshot = Self { header, entries: BTreeMap::new() };
        for mut resource in resources.unwrap_or_default() {
            let instances: Vec<Fields> = get(&resource, "instances").unwrap_or_default();
            resource.remove("instances");
            for instance in instances {
                snapshot.insert(Entry::new(resource.clone(), instance));
            }
        }
        Ok(snapshot)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut by_resource: BTreeMap<String, Vec<&Entry>> = BTreeMap::new();
        for (_, entry) in self.entries() {
            by_resource.entry(entry.resource_address()).or_default().push(entry);
        }
        let to_fields = |entries: &Vec<&Entry>| {
            let mut resource = entries[0].resource.clone();
            set(&mut resource, "instances", entries.iter().map(|entry| &entry.instance).collect::<Vec<_>>());
            resource
        };
        let mut file = self.header.clone();
        set(&mut file, "version", 4);
        set(&mut file, "resources", by_resource.values().map(to_fields).collect::<Vec<_>>());
        serde_json::to_vec(&file).unwrap_or_default()
    }

    /// Makes this the next version of `stored`. The engine then refuses to push it over anything written since.
    ///
    /// It makes no such check if a lineage is empty, so the first version of a state gets a new one.
    pub fn succeed(&mut self, stored: &Self, engine_version: &str) {
        let lineage = get::<String>(&stored.header, "lineage").filter(|lineage| !lineage.is_empty());
        set(&mut self.header, "lineage", lineage.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()));
        set(&mut self.header, "serial", get::<u64>(&stored.header, "serial").unwrap_or(0) + 1);
        set(&mut self.header, "terraform_version", engine_version);
    }

    /// By the serials, as the engine judges a push.
    pub fn is_later_than(&self, stored: &Self) -> bool {
        let serial = |state: &Self| get::<u64>(&state.header, "serial");
        serial(self) > serial(stored)
    }

    /// Whether the backend has no state at all. For that, `state pull` prints nothing or a state with no lineage.
    pub fn is_absent(&self) -> bool {
        self.entries.is_empty() && get::<String>(&self.header, "lineage").is_none_or(|lineage| lineage.is_empty())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.entries.iter().flat_map(|(address, entries)| entries.iter().map(|entry| (address.as_str(), entry)))
    }

    /// The current object and any deposed ones.
    pub fn at(&self, address: &str) -> &[Entry] {
        self.entries.get(address).map_or(&[], Vec::as_slice)
    }

    pub fn current(&self, address: &str) -> Option<&Entry> {
        self.at(address).iter().find(|entry| entry.deposed.is_none())
    }

    /// The addresses of the objects that depend on the one at `address`.
    pub fn users_of(&self, address: &str) -> Vec<String> {
        let used = without_keys(address);
        self.entries()
            .filter(|(_, entry)| entry.dependencies().contains(&used))
            .map(|(user, _)| user.to_owned())
            .collect()
    }

    /// None, if that type is used with several providers: two clusters can each have an object with this ID.
    pub fn with_id<'a>(&'a self, kind: &str, id: &str) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        let mut alike: Vec<_> =
            self.entries().filter(|(_, entry)| entry.kind == kind && !entry.is_data_source()).collect();
        let provider = alike.first().map(|(_, entry)| entry.provider());
        let has_one_provider = alike.iter().all(|(_, entry)| Some(entry.provider()) == provider);
        alike.retain(|(_, entry)| has_one_provider && entry.id.as_deref() == Some(id));
        alike.into_iter()
    }

    pub fn insert(&mut self, entry: Entry) {
        self.entries.entry(entry.address()).or_default().push(entry);
    }

    /// The instances of a resource must name one provider, and in one way.
    pub fn insert_beside_its_kin(&mut self, mut entry: Entry) {
        if let Some(kin) = self.instances_mut(&entry.resource_address()).next() {
            entry.take_provider_of(kin);
        }
        self.insert(entry);
    }

    /// Inserts the entry that `refreshed` has at `address`. Its kin take their providers from there too: OpenTofu names
    /// that for each instance once a provider has `for_each`, and refuses a mixture.
    pub fn insert_from(&mut self, refreshed: &Self, address: &str) {
        let Some(entry) = refreshed.current(address) else { return };
        for kin in self.instances_mut(&entry.resource_address()) {
            if kin.resource.get("provider").map(|it| it.get()) != entry.resource.get("provider").map(|it| it.get()) {
                kin.take_provider_of(refreshed.current(&kin.address()).unwrap_or(entry));
            }
        }
        self.insert(entry.clone());
    }

    fn instances_mut(&mut self, resource: &str) -> impl Iterator<Item = &mut Entry> + use<'_> {
        let is_its = {
            let resource = resource.to_owned();
            move |address: &str| {
                address.strip_prefix(&resource).is_some_and(|key| key.is_empty() || key.starts_with('['))
            }
        };
        let around = self.entries.range_mut(resource.to_owned()..format!("{resource}]"));
        around.filter(move |(address, _)| is_its(address)).flat_map(|(_, entries)| entries)
    }

    pub fn take(&mut self, address: &str) -> Vec<Entry> {
        self.entries.remove(address).unwrap_or_default()
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&str, &Entry) -> bool) {
        for (address, entries) in &mut self.entries {
            entries.retain(|entry| stays(address, entry));
        }
    }

    /// Turns the current object at `address` into a deposed one, as `create_before_destroy` does.
    pub fn depose(&mut self, address: &str) {
        let current = self.entries.get_mut(address).into_iter().flatten().find(|entry| entry.deposed.is_none());
        if let Some(entry) = current {
            entry.deposed = Some(format!("{:08x}", uuid::Uuid::new_v4().as_fields().0));
            set(&mut entry.instance, "deposed", &entry.deposed);
        }
    }
}

impl Entry {
    fn new(resource: Fields, instance: Fields) -> Self {
        let attributes: Fields = get(&instance, "attributes").unwrap_or_default();
        Self {
            kind: get(&resource, "type").unwrap_or_default(),
            id: get(&attributes, "id").or_else(|| get(&attributes, "name")),
            deposed: get(&instance, "deposed"),
            resource,
            instance,
        }
    }

    /// `provider` is its source address. The engine adds any alias when it refreshes the entry.
    pub fn of_resource(kind: &str, provider: &str, location: &Location, instance: &Value) -> Self {
        let fields = |value: &Value| serde_json::from_str(&value.to_string()).unwrap_or_default();
        let resource = json!({"mode": "managed", "type": kind, "provider": format!("provider[\"{provider}\"]")});
        Self::new(fields(&resource), fields(instance)).moved_to(location)
    }

    fn take_provider_of(&mut self, other: &Self) {
        set(&mut self.resource, "provider", other.resource.get("provider"));
        set(&mut self.instance, "provider", other.instance.get("provider"));
    }

    /// Their addresses, without keys.
    pub fn dependencies(&self) -> Vec<String> {
        get(&self.instance, "dependencies").unwrap_or_default()
    }

    pub fn attributes(&self) -> Value {
        get(&self.instance, "attributes").unwrap_or_default()
    }

    /// With its alias, if it has one.
    pub fn provider(&self) -> Option<String> {
        get(&self.instance, "provider").or_else(|| get(&self.resource, "provider"))
    }

    pub fn is_data_source(&self) -> bool {
        get::<String>(&self.resource, "mode").is_some_and(|mode| mode == "data")
    }

    pub fn is_tainted(&self) -> bool {
        get::<String>(&self.instance, "status").is_some_and(|status| status == "tainted")
    }

    pub fn is_created_before_destroy(&self) -> bool {
        get(&self.instance, "create_before_destroy") == Some(true)
    }

    pub fn moved_to(mut self, location: &Location) -> Self {
        set(&mut self.resource, "module", location.module);
        set(&mut self.resource, "name", location.name);
        set(&mut self.instance, "index_key", location.key);
        self
    }

    fn resource_address(&self) -> String {
        let module = get::<String>(&self.resource, "module").map(|module| module + ".").unwrap_or_default();
        let mode = if self.is_data_source() { "data." } else { "" };
        format!("{module}{mode}{}.{}", self.kind, get::<String>(&self.resource, "name").unwrap_or_default())
    }

    fn address(&self) -> String {
        match get(&self.instance, "index_key") {
            Some(Value::String(key)) => format!("{}[{}]", self.resource_address(), quote_key(&key)),
            Some(index) => format!("{}[{index}]", self.resource_address()),
            None => self.resource_address(),
        }
    }
}

/// A `for_each` key, character for character as the engine prints it in an address.
fn quote_key(key: &str) -> String {
    let is_printable = |c: char| {
        c == ' ' || !matches!(c.general_category_group(), GeneralCategoryGroup::Other | GeneralCategoryGroup::Separator)
    };
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_printable(c) => c.to_string(),
        ..='\u{ffff}' => format!("\\u{:04x}", c as u32),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", key.chars().map(escape).collect::<String>().replace("${", "$${").replace("%{", "%%{"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATE: &str = r#"{"lineage":"l","outputs":{"n":1e400},"resources":[{"instances":[{"attributes":{"id":"x","n":123456789012345678901234567890.5},"index_key":"a\u00a0\"${b}"}],"mode":"managed","module":"module.m[0]","name":"b","type":"a"}],"serial":7,"version":4}"#;

    #[test]
    fn what_is_not_edited_is_written_back_as_it_was() {
        let snapshot = Snapshot::parse(format!("a shim's line\n{STATE}\nanother").as_bytes()).unwrap();
        assert_eq!(String::from_utf8(snapshot.to_bytes()).unwrap(), STATE);
        let entry = snapshot.current(r#"module.m[0].a.b["a\u00a0\"$${b}"]"#).unwrap();
        assert_eq!(entry.id.as_deref(), Some("x"));
    }

    #[test]
    fn the_next_version_has_the_next_serial_and_always_a_lineage() {
        let stored = Snapshot::parse(STATE.as_bytes()).unwrap();
        let mut next = Snapshot::default();
        next.succeed(&stored, "1.5.7");
        assert_eq!((get(&next.header, "serial"), get(&next.header, "lineage")), (Some(8), Some("l".to_owned())));
        next.succeed(&Snapshot::default(), "1.5.7");
        assert_eq!(get(&next.header, "serial"), Some(1));
        assert_eq!(get::<String>(&next.header, "lineage").unwrap().len(), 36);
    }
}
