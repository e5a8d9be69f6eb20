//! Whether the configuration here is the one that the dead runs had. A value that a provider does not read back is
//! taken from today's plan, and so is only as right as that.

use super::dead_run::DeadRun;
use crate::journal::inputs::{self, Inputs};
use crate::recover::engine::sandbox::Sandbox;
use crate::recover::site::Site;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Same,
    /// A log has no digest, and nor has a journal of release 0.2.
    Unknown,
    Differs,
    /// The job had flags with variables, and `recover` lacks them. Its plans would be of other objects.
    LacksVariables,
}

/// `sandbox` has made the first plan.
pub fn compare(dead: &[DeadRun], site: &Site, sandbox: &Sandbox) -> Likeness {
    let here = Inputs::of(&site.dir, &site.invocation);
    let planned_variables = inputs::variables_of_plan(&sandbox.last_plan());
    let likeness = |dead: &DeadRun| {
        let run = &dead.record.run;
        let has_its_variables = run.inputs.as_ref().and_then(|its| {
            let own = if its.is_of_saved_plan { &planned_variables } else { &here.variables };
            Some(its.variables.as_ref()? == own.as_ref()?)
        });
        let lacks = |flag| site.invocation.flag(flag).is_none();
        let lacks_flags = match &run.inputs {
            Some(its) if its.is_of_saved_plan => !site.invocation.has_variables(),
            Some(its) => (its.has_values && lacks("var")) || (run.has_var_files() && lacks("var-file")),
            None => run.has_variables && !site.invocation.has_variables(),
        };
        match (has_its_variables, &run.inputs) {
            (Some(false), _) if lacks_flags => Likeness::LacksVariables,
            (None, _) if lacks_flags && run.has_variables => Likeness::LacksVariables,
            (Some(false), _) => Likeness::Differs,
            (_, Some(its)) if its.files != here.files => Likeness::Differs,
            (Some(true), _) => Likeness::Same,
            (None, _) => Likeness::Unknown,
        }
    };
    dead.iter().filter(|dead| dead.has_open_work()).map(likeness).max().unwrap_or(Likeness::Same)
}
