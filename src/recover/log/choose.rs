//! Which run in a log is the dead one of this stack. A log does not say, and another stack's object must never be
//! imported. So runs that cannot be it are left out, and if several remain, a person chooses.

use std::path::{Component, Path, PathBuf};

use super::LoggedRun;
use super::masks::{is_masked, may_be};
use crate::recover::engine::plan::Plan;
use crate::recover::evidence::history::{Create, History};
use crate::recover::state::snapshot::Snapshot;

pub enum Choice {
    Run(Box<LoggedRun>),
    /// The log shows that nothing is to be recovered here, for this reason.
    Nothing(String),
    /// Why no run can be used, and then a line for each.
    Unclear(Vec<String>),
}

/// What the runs are compared with.
pub struct Stack<'a> {
    pub dir: &'a Path,
    pub state: &'a Snapshot,
    pub plan: &'a Plan,
    pub is_targeted: bool,
    /// The dead runs that journals tie to other states.
    pub elsewhere: &'a [History],
}

#[derive(PartialEq)]
enum Standing {
    Candidate,
    /// It said so, and so has saved its state.
    Finished,
    OnlyPlanned,
    OtherUnit,
    /// It may be any Terragrunt unit's.
    MaskedUnit,
    /// With what shows that.
    OtherStack(String),
}

/// A run's number is its place in the log, from 1.
pub fn by_number(mut runs: Vec<LoggedRun>, number: &str) -> Option<LoggedRun> {
    let index = number.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < runs.len())?;
    Some(runs.swap_remove(index))
}

pub fn choose(mut runs: Vec<LoggedRun>, stack: &Stack) -> Choice {
    let own_unit = runs.iter().filter_map(|run| depth_as_unit(stack.dir, run.unit.as_ref()?)).max();
    let standings: Vec<Standing> = runs.iter().map(|run| stack.standing(run, own_unit)).collect();
    let having =
        |wanted: Standing| -> Vec<usize> { (0..runs.len()).filter(|&index| standings[index] == wanted).collect() };
    let last = standings.iter().rposition(|standing| *standing != Standing::OtherUnit);

    let mut candidates = having(Standing::Candidate);
    // A log that ends with a plan may have been cut off before the apply's first line.
    if candidates.is_empty() {
        candidates
            .extend(last.filter(|&index| standings[index] == Standing::OnlyPlanned && runs[index].may_have_created()));
    }
    let has_left_one_out = standings.iter().zip(&runs).any(|(standing, run)| {
        matches!(standing, Standing::OtherStack(_))
            && !run.has_finished
            && (run.has_changes() || run.may_have_created())
    });
    let is_shown_whole = |&index: &usize| {
        let history = &runs[index].history;
        history.creates.is_empty() || stack.has_an_object_of(history)
    };
    let problem = match candidates[..] {
        _ if standings.contains(&Standing::MaskedUnit) => "the log masks the name of a Terragrunt unit",
        [only] if !stack.may_have_applied_another_plan(&runs[only], &runs, &standings) => {
            return Choice::Run(Box::new(runs.swap_remove(only)));
        }
        [_, ..] => "it is ambiguous which run in the log is this stack's",
        [] if last.is_none() => return Choice::Nothing("the log has no run of this Terragrunt unit".to_owned()),
        [] if !has_left_one_out && having(Standing::Finished).last().is_none_or(is_shown_whole) => {
            return Choice::Nothing("no run in the log was cut short while it changed this stack".to_owned());
        }
        [] => "the log shows no run of this stack that was cut short",
    };
    let mut lines =
        vec![format!("{problem}, so nothing is taken from it; if you know which, give its number with --run")];
    let listed = runs.iter().zip(&standings).enumerate().filter(|(_, (_, standing))| **standing != Standing::OtherUnit);
    lines.extend(
        listed.rev().take(20).collect::<Vec<_>>().into_iter().rev().map(|(index, (run, it))| describe(index, run, it)),
    );
    Choice::Unclear(lines)
}

fn describe(index: usize, run: &LoggedRun, standing: &Standing) -> String {
    let what = match standing {
        Standing::Candidate => "did not finish",
        Standing::Finished => "finished, and so saved its state",
        Standing::OnlyPlanned => "changed nothing, as far as the log goes",
        Standing::OtherUnit => "is another Terragrunt unit's",
        Standing::MaskedUnit => "did not finish, and its unit is masked",
        Standing::OtherStack(why) => why,
    };
    let unread = run.first_unread.map(|line| format!("; line {line} cannot be read")).unwrap_or_default();
    format!("  run {} (lines {} to {}) {what}{unread}", index + 1, run.first_line, run.last_line)
}

impl Stack<'_> {
    /// `own_unit` is how many parts the name has of the unit that this directory is.
    fn standing(&self, run: &LoggedRun, own_unit: Option<usize>) -> Standing {
        let is_unit_known = own_unit.is_some() || is_terragrunts(self.dir);
        let is_other_unit = |unit: &String| own_unit.is_none() || depth_as_unit(self.dir, unit) != own_unit;
        let history = &run.history;
        if !run.has_finished && run.unit.as_deref().is_some_and(is_masked) {
            Standing::MaskedUnit
        } else if is_unit_known && run.unit.as_ref().is_some_and(is_other_unit) {
            Standing::OtherUnit
        } else if run.has_finished {
            Standing::Finished
        } else if let Some(why) =
            self.other_addresses(history).or_else(|| self.other_objects(history)).or_else(|| self.other_state(history))
        {
            Standing::OtherStack(why)
        } else if run.has_changes() {
            Standing::Candidate
        } else {
            Standing::OnlyPlanned
        }
    }

    /// The configuration may have changed a little since.
    fn other_addresses(&self, history: &History) -> Option<String> {
        let aims: std::collections::BTreeSet<&String> = history.creates.keys().chain(history.planned.keys()).collect();
        let is_unknown = |address: &&&String| self.plan.get(self.plan.destination(address)).is_none();
        let unknown: Vec<&&String> = aims.iter().filter(is_unknown).collect();
        let is_foreign = !self.is_targeted && 2 * unknown.len() >= aims.len() && !self.has_an_object_of(history);
        unknown.first().filter(|_| is_foreign).map(|address| format!("has {address}, which this configuration lacks"))
    }

    /// Compares the objects that the run began with.
    fn other_objects(&self, history: &History) -> Option<String> {
        let deleted = history.deletes.iter().filter(|(_, deletes)| deletes.ids.iter().any(Option::is_some));
        let is_changed = |address: &String| {
            history.planned.contains_key(address)
                || history.creates.contains_key(address)
                || history.deletes.contains_key(address)
        };
        history.found.keys().chain(deleted.map(|(address, _)| address)).find_map(|address| {
            let planned = self.plan.get(address);
            let stored = self.id_at(address);
            match stored {
                Some(stored) if history.has_had(address, stored) => None,
                Some(stored) if ids_at(history, address).any(|logged| may_be(logged, stored)) => None,
                // A later run has made the same change.
                Some(_) if is_changed(address) && planned.is_some_and(|planned| !planned.discards()) => None,
                Some(_) => Some(format!("has another object at {address} than this state has")),
                None if is_changed(address) || planned.is_none() => None,
                None => Some(format!("began with {address}, which this state lacks")),
            }
        })
    }

    fn other_state(&self, history: &History) -> Option<String> {
        let is_tied =
            |(address, id): &(&String, &String)| self.elsewhere.iter().any(|other| other.has_created(address, id));
        let (address, _) = history.created_ids().find(is_tied)?;
        Some(format!("created the object at {address} that a journal ties to another state"))
    }

    /// The plan knows of moves, and the state of objects that have gone.
    fn id_at(&self, address: &str) -> Option<&str> {
        let planned = self.plan.get(address).filter(|planned| !planned.is_imported()).and_then(|planned| planned.id());
        planned.or(self.state.current(address).and_then(|entry| entry.id.as_deref()))
    }

    fn has_an_object_of(&self, history: &History) -> bool {
        history.found.iter().chain(history.created_ids()).any(|(address, id)| self.id_at(address) == Some(id))
    }

    /// The apply of a saved plan does not say which plan that is, and the log may have another stack's that fits.
    fn may_have_applied_another_plan(&self, run: &LoggedRun, all: &[LoggedRun], standings: &[Standing]) -> bool {
        let history = &run.history;
        let fits = |(other, standing): (&LoggedRun, &Standing)| {
            matches!(standing, Standing::OtherStack(_))
                && other.first_line < run.first_line
                && !other.history.has_changes()
                && history.creates.keys().all(|address| other.history.planned.contains_key(address))
        };
        let is_in_state = history.created_ids().any(|(address, id)| self.id_at(address) == Some(id));
        let applies = |later: &LoggedRun| later.history.has_changes() && later.first_line < run.first_line;
        let since_last_apply = all.iter().rposition(applies).map_or(0, |index| index + 1);
        !is_in_state && all.iter().zip(standings).skip(since_last_apply).any(fits)
    }
}

/// Of the objects at `address` that a run began with, deleted or created. They may be masked.
fn ids_at<'a>(history: &'a History, address: &str) -> impl Iterator<Item = &'a String> {
    let deleted = history.deletes.get(address).into_iter().flat_map(|deletes| deletes.ids.iter().flatten());
    let created = history.creates.get(address).into_iter().flatten().filter_map(|create| match create {
        Create::Finished(id) => id.as_ref(),
        Create::Begun => None,
    });
    history.found.get(address).into_iter().chain(deleted).chain(created)
}

const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";

fn is_terragrunts(dir: &Path) -> bool {
    dir.join("terragrunt.hcl").exists() || dir.iter().any(|part| part == TERRAGRUNT_CACHE)
}

/// Terragrunt names a unit by its path from where it was called, and runs the engine in a cache below that.
/// Both `app` and `prod/app` can name `dir`, and then the one with more parts does.
fn depth_as_unit(dir: &Path, unit: &str) -> Option<usize> {
    let outside_cache = |path: &Path| -> PathBuf {
        let parts = path.components().filter(|part| matches!(part, Component::Normal(_)));
        parts.take_while(|part| part.as_os_str() != TERRAGRUNT_CACHE).collect()
    };
    let unit = outside_cache(Path::new(unit));
    outside_cache(dir).ends_with(&unit).then(|| unit.iter().count())
}

#[cfg(test)]
mod tests;
