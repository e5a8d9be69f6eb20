//! Import blocks, for the plans in the sandbox.

use std::collections::BTreeMap;

/// How a block names its object.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Id(String),
    /// The attributes of the provider's identity schema, by name.
    Identity(BTreeMap<String, String>),
}

/// By address.
pub type Blocks = BTreeMap<String, Selector>;

impl Selector {
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Id(id) => Some(id),
            Self::Identity(_) => None,
        }
    }
}

/// Each address is as the engine's plan has it, and so is valid HCL.
pub fn text(blocks: &Blocks) -> String {
    let block = |(address, selector): (&String, &Selector)| {
        let argument = match selector {
            Selector::Id(id) => format!("id = {}", quote(id)),
            Selector::Identity(attributes) => {
                let pairs = attributes.iter().map(|(name, value)| format!("{} = {}", quote(name), quote(value)));
                format!("identity = {{ {} }}", pairs.collect::<Vec<_>>().join(", "))
            }
        };
        format!("import {{\n  to = {address}\n  {argument}\n}}\n")
    };
    blocks.iter().map(block).collect()
}

/// An HCL string on one line, in which nothing is a template.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        // As an escape these begin no template, whatever stands around them.
        '$' | '%' if text.contains('{') => format!("\\u{:04x}", c as u32),
        c if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => format!("\\u{:04x}", c as u32),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
