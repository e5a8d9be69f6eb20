//! What the engine's output says: [`lines`] picks out the lines of interest, and [`parser`] reads them.

pub mod lines;
pub mod parser;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// The output shows that the engine is past taking its lock.
    Working,
    /// The run began with this object in its state. The ID can be a secret.
    Found {
        address: String,
        id: String,
    },
    /// Its plan creates an object at this address, in place of an old one if it `replaces`.
    Planned {
        address: String,
        replaces: bool,
    },
    /// The last line of its plan says that it creates this many objects.
    Announced(usize),
    /// It has said that its apply is complete.
    Finished,
    /// A progress line.
    Operation(Operation),
    UnlockFailed,
    /// Another run's lock has kept the engine out.
    BlockedBy(StateLock),
    /// An error has said "too many open files".
    TooManyFiles,
    /// The engine has said that the backend did not take its state.
    UploadFailed,
    /// `test` has begun the teardown of a file, or has gone on to the next.
    Teardown(bool),
    /// The engine has said that it has had an interrupt.
    #[serde(skip)]
    HeardInterrupt,
}

impl Observation {
    /// Whether a run has one of these for each resource. They can hold IDs, and so are never logged.
    pub fn is_about_a_resource(&self) -> bool {
        matches!(self, Self::Operation(_) | Self::Found { .. } | Self::Planned { .. })
    }
}

/// A state lock, as an engine tells of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateLock {
    pub id: String,
    pub who: String,
    pub created: String,
    /// Such as `OperationTypeApply`.
    #[serde(default)]
    pub operation: String,
}

impl StateLock {
    pub fn is_of_a_plan(&self) -> bool {
        self.operation == "OperationTypePlan"
    }

    /// Or of a destroy. An old engine may not say.
    pub fn may_be_of_an_apply(&self) -> bool {
        matches!(&*self.operation, "OperationTypeApply" | "")
    }

    /// Such as `apply`.
    pub fn purpose(&self) -> Option<String> {
        Some(self.operation.trim_start_matches("OperationType").to_lowercase()).filter(|purpose| !purpose.is_empty())
    }
}

/// As much as is known of it.
impl std::fmt::Display for StateLock {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let operation = self.purpose().unwrap_or_default();
        let parts = [("ID", &self.id), ("owner", &self.who), ("since", &self.created), ("for", &operation)];
        let known = parts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name} {value}"));
        write!(out, "{}", known.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub address: String,
    pub action: Verb,
    pub stage: Progress,
    /// Of an object that has been created, or is to be deleted. It can be a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The output would have a line for its failure, as JSON does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tells_of_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Create,
    Update,
    Delete,
    Read,
    /// Of an action.
    Invoke,
}

impl Verb {
    /// Its name in the engine's JSON, and in the report.
    pub fn key(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Read => "read",
            Self::Invoke => "invoke",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Started,
    Heartbeat,
    Completed,
    Failed,
}
