//! Working out, in the sandbox, the state that the dead runs would have saved. The real state is not touched here.
//!
//! [`rebuild`] makes an entry for each object, [`edits`] puts those into the state, and [`check`] compares its plan
//! with the first.

mod account;
mod blame;
mod check;
mod draft;
pub mod edits;
pub mod forms;
mod lookup;
mod rebuild;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::address::{Nature, without_keys};
use super::engine::plan::Plan;
use super::engine::sandbox::Sandbox;
use super::evidence::inputs::Likeness;
use super::evidence::{Evidence, Object, Resolution, Treatment};
use super::state::snapshot::Snapshot;
use crate::message::list;
use blame::Redactor;
use check::Comparison;
use edits::{Edited, Edits};
use rebuild::{Rebuilt, rebuild};

/// After this many plans nothing more is looked for, and an error that names no object is no longer tracked down.
const MOST_PLANS: usize = 40;

pub struct Repair {
    pub edited: Edited,
    pub resolutions: Vec<(Object, Resolution)>,
    /// Where the next apply would not carry on as the dead runs would have.
    pub differences: Vec<String>,
    /// For an engine before 1.5.
    pub commands: Vec<String>,
}

/// What a repair starts from.
pub struct Basis<'a> {
    pub state: &'a Snapshot,
    /// The first plan, which is of that state.
    pub plan: &'a Plan,
    pub evidence: &'a Evidence,
    pub likeness: Likeness,
}

impl Repair {
    pub fn has_edits(&self) -> bool {
        !self.edited.removed.is_empty() || !self.edited.restored.is_empty()
    }
}

pub fn work_out(sandbox: &mut Sandbox, basis: &Basis, steps: Vec<(Object, Treatment)>) -> Result<Repair> {
    let objects_to = |wanted: Treatment| -> Vec<&Object> {
        let is_wanted = |step: &Treatment| *step == wanted && basis.likeness != Likeness::LacksVariables;
        steps.iter().filter(|(_, step)| is_wanted(step)).map(|(object, _)| object).collect()
    };
    let to_restore = objects_to(Treatment::Restore);
    let Rebuilt { refreshed, left_out, commands } = rebuild(sandbox, basis, basis.state, &to_restore)?;
    let mut edits = Edits::new(basis, &refreshed, &to_restore, left_out);
    let (edited, mut differences) = edit_until_harmless(sandbox, basis, &mut edits)?;
    let probed = rebuild(sandbox, basis, &edited.state, &objects_to(Treatment::Probe))?;

    if basis.likeness == Likeness::Differs && !edited.restored.is_empty() {
        differences.push(format!(
            "the files or variables here are not those that the run had, so state may show values that were never \
             applied; compare {} with the configuration",
            list(&Vec::from_iter(edited.restored.clone()))
        ));
    }
    let resolution_of = |object: &Object, step: Treatment| match step {
        Treatment::Done(resolution) => resolution,
        _ if basis.likeness == Likeness::LacksVariables => Resolution::Missing(
            "the job had other variables, so give its -var and -var-file flags after `--`".to_owned(),
        ),
        Treatment::Restore => {
            qualify(object, edits.left_out.get(&object.address).cloned().unwrap_or(Resolution::Restored), basis)
        }
        Treatment::Probe => {
            let found = || edits::resolution_beside(&edited.state, object, probed.refreshed.current(&object.address));
            qualify(object, probed.left_out.get(&object.address).cloned().unwrap_or_else(found), basis)
        }
    };
    let resolutions =
        steps.iter().map(|(object, step)| (object.clone(), resolution_of(object, step.clone()))).collect();
    Ok(Repair { edited, resolutions, differences, commands })
}

fn qualify(object: &Object, resolution: Resolution, basis: &Basis) -> Resolution {
    match resolution {
        Resolution::Missing(_) if Nature::of(&object.address) != Nature::Real => Resolution::MadeAnew,
        Resolution::Gone if basis.likeness == Likeness::Differs => Resolution::Missing(
            "nothing has its planned name, but the files or variables here are not those that the run had".to_owned(),
        ),
        resolution => resolution,
    }
}

/// Leaves out each edit that would make the next apply do harm. Also returns the differences that remain.
fn edit_until_harmless(sandbox: &mut Sandbox, basis: &Basis, edits: &mut Edits) -> Result<(Edited, Vec<String>)> {
    loop {
        let edited = edits.apply();
        let changed: BTreeSet<&String> = edited.restored.union(&edited.removed).collect();
        let mut next = None;
        if !changed.is_empty() {
            sandbox.load(&edited.state)?;
            let (reply, plan) = sandbox.plan("checking the repaired state")?;
            if !reply.has_succeeded {
                let ids = edited.state.entries().filter_map(|(_, entry)| entry.id.as_deref());
                let error = Redactor::of(ids).redact(&reply.first_error());
                changed
                    .iter()
                    .for_each(|address| edits.leave_out(address, format!("the next plan would fail: {error}")));
                continue;
            }
            next = Some(plan);
        }
        let next = next.as_ref().unwrap_or(basis.plan);
        let comparison = Comparison { first: basis.plan, next, restored: &edited.restored, evidence: basis.evidence };
        let culprits = culprits(&comparison.harms(), &changed, &edited);
        if culprits.is_empty() {
            let differences =
                [comparison.differences(sandbox.runner.engine), comparison.users_of_lost_secrets(&edited.state)]
                    .concat();
            return Ok((edited, differences));
        }
        for (address, harm) in culprits {
            edits.leave_out(&address, format!("the next apply would {harm}"));
        }
    }
}

/// The edits to leave out, each with its harm: the restored objects that are harmed themselves. If there are none, the
/// `changed` addresses that the first victim depends on, or else all of them.
fn culprits(harms: &BTreeMap<&str, String>, changed: &BTreeSet<&String>, edited: &Edited) -> BTreeMap<String, String> {
    let own = harms.iter().filter(|(victim, _)| edited.restored.contains(**victim));
    let mut culprits: BTreeMap<String, String> = own.map(|(victim, harm)| (victim.to_string(), harm.clone())).collect();
    if let Some((victim, harm)) = harms.first_key_value().filter(|_| culprits.is_empty()) {
        let needed = edited.state.current(victim).map(|entry| entry.dependencies()).unwrap_or_default();
        let is_needed = |address: &str| needed.contains(&without_keys(address));
        let is_narrowed = changed.iter().any(|address| is_needed(address));
        let guilty = changed.iter().filter(|address| !is_narrowed || is_needed(address));
        culprits.extend(guilty.map(|address| (address.to_string(), harm.clone())));
    }
    culprits
}
