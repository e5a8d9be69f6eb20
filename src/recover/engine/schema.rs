//! What the providers say of their resource types, from `providers schema -json`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::runner::json_in;
use super::sandbox::Sandbox;

pub struct Schema {
    pub version: u64,
    /// Its blocks too.
    pub attributes: BTreeMap<String, Attribute>,
    /// The attributes by which an object can be imported, and whether each is required.
    pub identity: BTreeMap<String, bool>,
}

#[derive(Default)]
pub struct Attribute {
    pub shape: Shape,
    pub is_computed: bool,
    pub is_configurable: bool,
    pub is_sensitive: bool,
    pub is_write_only: bool,
}

#[derive(Default)]
pub enum Shape {
    #[default]
    Scalar,
    /// Of any type.
    Dynamic,
    Object(BTreeMap<String, Attribute>),
    Map(Box<Shape>),
    /// Or a set.
    List(Box<Shape>),
}

/// A large provider lists tens of megabytes, so a type stays text until it is asked for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schemas {
    provider_schemas: BTreeMap<String, ProviderSchemas>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderSchemas {
    resource_schemas: BTreeMap<String, Box<RawValue>>,
    resource_identity_schemas: BTreeMap<String, Value>,
}

impl Schemas {
    pub fn read(sandbox: &Sandbox) -> Result<Self> {
        let json = sandbox.runner.stdout(&sandbox.place, "providers schema", &["-json"])?;
        Ok(json_in(&json)?.unwrap_or_default())
    }

    pub fn of(&self, provider: &str, kind: &str) -> Option<Schema> {
        let provider = self.provider_schemas.get(provider)?;
        let listed: Value = serde_json::from_str(provider.resource_schemas.get(kind)?.get()).ok()?;
        let identity =
            provider.resource_identity_schemas.get(kind).into_iter().flat_map(|it| fields(&it["attributes"]));
        Some(Schema {
            version: listed["version"].as_u64().unwrap_or(0),
            attributes: attributes_of(&listed["block"]),
            identity: identity.map(|(name, it)| (name.clone(), it["required_for_import"] == true)).collect(),
        })
    }
}

/// None, unless it is a JSON object.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn attributes_of(block: &Value) -> BTreeMap<String, Attribute> {
    let attributes = fields(&block["attributes"]).map(|(name, listed)| {
        let attribute = Attribute {
            shape: listed
                .get("nested_type")
                .map_or_else(|| Shape::of_type(&listed["type"]), |it| Shape::nested(it, it)),
            is_computed: listed["computed"] == true,
            is_configurable: listed["required"] == true || listed["optional"] == true,
            is_sensitive: listed["sensitive"] == true,
            is_write_only: listed["write_only"] == true,
        };
        (name.clone(), attribute)
    });
    let blocks = fields(&block["block_types"]).map(|(name, listed)| {
        let shape = Shape::nested(listed, &listed["block"]);
        // The old SDK lets a provider fill in a block, and does not say so.
        (name.clone(), Attribute { shape, is_computed: true, is_configurable: true, ..Attribute::default() })
    });
    attributes.chain(blocks).collect()
}

impl Shape {
    fn nested(listed: &Value, block: &Value) -> Self {
        let object = Self::Object(attributes_of(block));
        match listed["nesting_mode"].as_str() {
            Some("list" | "set") => Self::List(object.into()),
            Some("map") => Self::Map(object.into()),
            _ => object,
        }
    }

    /// Of a type such as `"string"` or `["list", ["object", {"port": "number"}]]`.
    fn of_type(kind: &Value) -> Self {
        let attribute = |kind| Attribute { shape: Self::of_type(kind), is_computed: true, ..Attribute::default() };
        match kind[0].as_str().or(kind.as_str()) {
            Some("dynamic") => Self::Dynamic,
            Some("list" | "set") => Self::List(Self::of_type(&kind[1]).into()),
            Some("map") => Self::Map(Self::of_type(&kind[1]).into()),
            Some("object") => {
                Self::Object(fields(&kind[1]).map(|(name, kind)| (name.clone(), attribute(kind))).collect())
            }
            _ => Self::Scalar,
        }
    }

    /// Of the field `name`, or of an element.
    pub fn inside(&self, name: &str) -> &Self {
        match self {
            Self::Object(attributes) => attributes.get(name).map_or(&Self::Scalar, |attribute| &attribute.shape),
            Self::Map(element) | Self::List(element) => element,
            Self::Scalar | Self::Dynamic => self,
        }
    }
}
