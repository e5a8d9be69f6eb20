//! The apply of a saved plan prints neither the objects that it begins with nor what it plans, so they are read from
//! its file.

use std::path::Path;

use super::state::snapshot::Snapshot;
use crate::engine::output::Observation;
use crate::journal::plan_file::{self, field, fields};

/// The numbers of the fields that are read: of a plan, of a resource's change in it, and of the change proper.
const RESOURCE_CHANGES: u64 = 3;
const ADDRESS: u64 = 13;
const CHANGE: u64 = 9;
const ACTION: u64 = 1;
/// Of the actions.
const CREATE: u8 = 1;
const REPLACEMENTS: [u8; 2] = [6, 7];

/// What the engine would have printed. Empty if the file is encrypted, or no plan.
pub fn events(file: &Path) -> Vec<Observation> {
    let state = plan_file::entry(file, "tfstate").and_then(|state| Snapshot::parse(&state).ok()).unwrap_or_default();
    let objects = state.entries().filter(|(_, entry)| !entry.is_data_source() && entry.deposed.is_none());
    let found = objects
        .filter_map(|(address, entry)| Some(Observation::Found { address: address.to_owned(), id: entry.id.clone()? }));

    let plan = plan_file::entry(file, "tfplan").unwrap_or_default();
    let planned = fields(&plan, RESOURCE_CHANGES).filter_map(|change| {
        let address = String::from_utf8_lossy(field(change, ADDRESS)?).into_owned();
        let action = *field(field(change, CHANGE)?, ACTION)?.first()?;
        let replaces = REPLACEMENTS.contains(&action);
        (replaces || action == CREATE).then_some(Observation::Planned { address, replaces })
    });
    found.chain(planned).collect()
}
