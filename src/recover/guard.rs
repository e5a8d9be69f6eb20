//! Keeps an apply from making an object again that a dead run has made. A run with no dead run before it pays nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::address::{Nature, names, resource_type};
use super::engine::plan::{Plan, Planned};
use super::engine::runner::{Runner, Workplace};
use super::engine::sandbox::Sandbox;
use super::evidence::dead_run::DeadRun;
use super::evidence::history::{Create, History, Intent};
use super::lock;
use super::site::Site;
use super::state::snapshot::Snapshot;
use crate::cancel::Change;
use crate::failure::{Failure, Pause};
use crate::invocation::{Invocation, Subcommand};
use crate::journal::Note;
use crate::journal::file::Reader;
use crate::journal::{Record, Run};
use crate::message::{debug, list, say};
use crate::supervise::Outcome;

/// The dead runs on the state of a run that is about to start.
pub struct Guard {
    dead: Vec<DeadRun>,
    /// Runs on other machines, which may be dead or still at work.
    distant: Vec<DeadRun>,
}

/// How a state stands to one create of a dead run.
#[derive(Debug, PartialEq)]
enum RunStanding {
    Accounted,
    /// The object was finished, and an apply would make it again.
    WouldBeRepeated,
    /// The object may exist outside the state, but this apply cannot make that worse, or nobody knows.
    InDoubt,
}

impl Guard {
    pub fn new(journals: Vec<Reader>) -> Self {
        let (distant, dead) = journals.into_iter().filter_map(DeadRun::read).partition(DeadRun::may_be_running);
        Self { dead, distant }
    }

    /// Compares the state with what the dead runs made, and tells of what is left. Fails if `run` must not start.
    pub fn check(&mut self, run: &Run, invoked: &Path, invocation: &Invocation, pause: Pause) -> Result<(), Failure> {
        if !works_on_objects(run) {
            return Ok(());
        }
        let recover = run.recover_command(&[]);
        if run.errored_state().is_some() {
            say!("errored.tfstate is here: it holds a state that the backend refused; run `{recover}` first");
        }
        if self.dead.is_empty() && self.distant.is_empty() {
            return Ok(());
        }
        let site = Site::of(run.dir.clone().into(), invocation.clone());
        let runner = Runner::new(invoked, &run.engine, invocation, &mut *pause);
        let danger = self.danger(&runner, run, &site).unwrap_or_else(|error| {
            debug!("cannot compare the state with the dead runs: {error:#}");
            None
        });
        runner.pause(Duration::ZERO).map_err(|_| Failure::Cancelled)?;
        let open: Vec<&DeadRun> = self.dead.iter().filter(|dead| !is_settled(dead)).collect();
        open.iter().rev().take(3).copied().for_each(warn);
        let forget = format!("`{}` if you have dealt with it", run.recover_command(&["--forget"]));
        if let Some(danger) = danger {
            let command = &run.command;
            let refusal = format!(
                "{command} was not started, because {danger}; run `{recover}` to repair the state, or {forget}"
            );
            return Err(Failure::own(refusal));
        }
        if !open.is_empty() {
            say!("run `{recover}` here before the next apply, or {forget}");
        }
        Ok(())
    }

    /// Why `run` must not start.
    fn danger<'a>(&mut self, runner: &'a Runner<'a>, run: &Run, site: &Site) -> Result<Option<String>> {
        let place = Workplace { dir: Some(site.invocation.dir.clone()), env: Vec::new() };
        // While the lock is held, this run is the engine's to keep waiting or to refuse, as it would be bare.
        self.distant.retain(|other| run.takes_lock && other.would_hold_the_lock(&site.state));
        if !self.distant.is_empty() && lock::read(runner, &place).is_ok_and(|lock| lock.is_none()) {
            // One of them may have ended in order since it was read.
            self.dead.extend(self.distant.drain(..).filter_map(DeadRun::read_again));
            self.dead.iter_mut().for_each(DeadRun::learn_that_the_lock_was_free);
        }
        if let Some(backup) =
            DeadRun::first_start(&self.dead).and_then(|began| site.backup_of_emptied_state(Some(began)))
        {
            let danger =
                format!("an earlier run left the state file empty, and only {} has its objects", backup.display());
            return Ok((run.command != Subcommand::Plan).then_some(danger));
        }
        if self.dead.iter().all(|dead| dead.open_creates().next().is_none()) {
            return Ok(None);
        }
        let state = pull(runner, &place, site)?;
        let mut missing: Vec<Missing> = self.dead.iter_mut().flat_map(|dead| compare(dead, &state)).collect();
        if missing.is_empty() || !run.changes_objects() || site.invocation.is_on("refresh-only") {
            return Ok(None);
        }
        // Without a plan, it is taken to be an apply of everything.
        match plan_of(runner, &place, site, &state, &missing) {
            Ok(plan) => missing.retain(|object| object.is_endangered_by(&plan, site)),
            Err(error) => debug!("cannot see what this run would do: {error:#}"),
        }
        let addresses: Vec<String> = missing.into_iter().map(|object| object.address).collect();
        Ok((!addresses.is_empty())
            .then(|| format!("an earlier run created {}, which the state lacks", list(&addresses))))
    }

    /// Returns the dead runs that need no more thought, now that the run of `record` is over.
    pub fn finish(mut self, record: &Record) -> Vec<DeadRun> {
        // A run that has had the lock shows that no dead run holds it. Others, such as `workspace select`, can
        // succeed without it.
        if works_on_objects(&record.run)
            && record.run.takes_lock
            && (record.status.has_succeeded() || record.working_at.is_some())
        {
            self.dead.iter_mut().for_each(DeadRun::learn_that_the_lock_was_free);
        }
        // Until the next apply, `recover` may still have something to say, such as that a replacement has vanished.
        let has_applied = record.run.changes_objects() && record.status.has_succeeded();
        self.dead
            .into_iter()
            .filter(|dead| is_settled(dead) && (has_applied || !dead.record.may_have_lost_work()))
            .collect()
    }
}

/// Its journal is also what ties an `errored.tfstate` to this state.
fn is_settled(dead: &DeadRun) -> bool {
    dead.is_accounted_for() && !dead.wrote_errored_state_in(Path::new(&dead.record.run.dir))
}

fn works_on_objects(run: &Run) -> bool {
    matches!(run.command, Subcommand::Plan | Subcommand::Apply | Subcommand::Destroy | Subcommand::Refresh)
}

fn pull(runner: &Runner, place: &Workplace, site: &Site) -> Result<Snapshot> {
    let bytes = match site.state_file() {
        Some(file) if file.exists() => std::fs::read(file)?,
        Some(_) => Vec::new(),
        None => runner.stdout(place, "state pull", &[])?,
    };
    Snapshot::parse(&bytes)
}

/// For a destroy this is the plan that creates the `missing` objects, which has all that they depend on.
fn plan_of<'a>(
    runner: &'a Runner<'a>,
    place: &Workplace,
    site: &Site,
    state: &Snapshot,
    missing: &[Missing],
) -> Result<Plan> {
    if let Some(file) = &site.invocation.saved_plan {
        return runner.show(place, Path::new(file));
    }
    let mut sandbox = Sandbox::new(runner, site)?;
    if site.invocation.change() == Some(Change::Destroy) {
        sandbox.target(missing.iter().map(|object| object.address.clone()));
    }
    sandbox.load(state)?;
    let (reply, plan) = sandbox.plan_with("", "seeing what this run would do about a dead run's objects")?;
    ensure!(reply.has_succeeded, "the plan has failed");
    Ok(plan)
}

/// An object that a dead run finished, and that the state lacks.
struct Missing {
    address: String,
    id: Option<String>,
}

impl Missing {
    /// Whether the run of `plan` would create it again, or leave it behind.
    fn is_endangered_by(&self, plan: &Plan, site: &Site) -> bool {
        let invocation = &site.invocation;
        if invocation.change() == Some(Change::Destroy) && invocation.saved_plan.is_none() {
            // It takes its targets, and all that depends on them.
            let is_needed = |target| plan.changes().any(|planned| names(&planned.address).starts_with(&names(target)));
            return invocation.flag("target").is_none() || invocation.values_of("target").any(is_needed);
        }
        let imports_it = |planned: &Planned| {
            planned.is_imported() && planned.kind == resource_type(&self.address) && planned.id() == self.id.as_deref()
        };
        match plan.get(&self.address) {
            _ if plan.changes().any(imports_it) => false,
            // Whatever the state has there is an older object.
            Some(_) => true,
            // A saved plan does not say whether it was narrowed. It was, if it passes over a part of its configuration.
            None if invocation.saved_plan.is_some() => {
                let only_deletes = plan.changes().next().is_some() && plan.changes().all(|it| !it.is_configured());
                plan.block_of(&self.address).is_none() || only_deletes
            }
            None => !site.is_targeted(),
        }
    }
}

/// Notes what `state` accounts for, and returns the finished objects that it lacks.
fn compare(dead: &mut DeadRun, state: &Snapshot) -> Vec<Missing> {
    let mut accounted: BTreeSet<&String> = dead.open_creates().map(|(address, _)| address).collect();
    let mut missing = Vec::new();
    for (address, create) in dead.open_creates() {
        match (standing(address, create, &dead.history, state), create) {
            (RunStanding::Accounted, _) => continue,
            (RunStanding::WouldBeRepeated, Create::Finished(id)) => {
                missing.push(Missing { address: address.clone(), id: id.clone() })
            }
            _ => {}
        }
        accounted.remove(address);
    }
    dead.learn(accounted.into_iter().cloned().map(Note::Accounted).collect());
    missing
}

fn standing(address: &str, create: &Create, history: &History, state: &Snapshot) -> RunStanding {
    let nature = Nature::of(address);
    let current = state.current(address);
    if nature == Nature::Step || (nature == Nature::Secret && current.is_none()) {
        return RunStanding::Accounted;
    }
    if let Create::Finished(id) = create
        && state.at(address).iter().any(|entry| entry.id == *id)
    {
        // What it replaced may have had the same ID, or none. Only `recover` can tell the two apart.
        let has_deleted_its_like = history.deletes.get(address).is_some_and(|deletes| deletes.ids.contains(id));
        let is_told_by_id = id.is_some() && nature != Nature::Secret;
        let may_be_old =
            has_deleted_its_like || (!is_told_by_id && history.planned.get(address) == Some(&Intent::Replace));
        return if may_be_old { RunStanding::InDoubt } else { RunStanding::Accounted };
    }
    let is_from_a_later_run = current.is_some_and(|entry| is_later(address, entry.id.as_ref(), history));
    // An entry that the run knew at another address is of an older object with the same ID, as in a rename.
    let is_new_at = |other: &str, id: &str| !history.has_had(other, id) && !history.deletes.contains_key(other);
    let has_moved = |id: &String| state.with_id(&resource_type(address), id).any(|(other, _)| is_new_at(other, id));
    match create {
        Create::Finished(Some(id)) if nature == Nature::Real && has_moved(id) => RunStanding::Accounted,
        _ if nature != Nature::Real && is_from_a_later_run => RunStanding::Accounted,
        _ if nature != Nature::Real || is_from_a_later_run => RunStanding::InDoubt,
        Create::Finished(_) => RunStanding::WouldBeRepeated,
        Create::Begun => RunStanding::InDoubt,
    }
}

/// Whether the object with this ID is shown to have come after the run. Otherwise it may be the one that the run was
/// replacing: under `create_before_destroy`, the apply of a saved plan does not mention that before it deletes it.
fn is_later(address: &str, id: Option<&String>, history: &History) -> bool {
    let deleted = history.deletes.get(address).map_or(&[][..], |deletes| &deletes.ids);
    let old: Vec<&String> = history.found.get(address).into_iter().chain(deleted.iter().flatten()).collect();
    let is_old = id.is_some_and(|id| old.contains(&id));
    !is_old && (history.planned.get(address) == Some(&Intent::Add) || (!old.is_empty() && id.is_some()))
}

fn warn(dead: &DeadRun) {
    let describe = |(address, create): (&String, &Create)| match create {
        Create::Begun => format!("{address} (in flight)"),
        Create::Finished(_) => address.clone(),
    };
    let open: Vec<String> = dead.open_creates().map(describe).collect();
    let mut left = Vec::new();
    if !open.is_empty() {
        left.push(format!("state may be missing {}", list(&open)));
    }
    if !dead.is_complete {
        left.push("not all that it created is known".to_owned());
    }
    if !dead.history.differences.is_empty() {
        left.push("`recover` has named something to deal with".to_owned());
    }
    if dead.record.upload_was_refused() {
        left.push("the backend refused its state".to_owned());
    }
    if dead.record.may_have_left_the_lock() {
        left.push("it may still hold the lock".to_owned());
    }
    let end = if dead.record.status.outcome() == Outcome::Crashed { "died" } else { "ended badly" };
    let left = if left.is_empty() { String::new() } else { format!(": {}", left.join("; ")) };
    say!("an earlier {} on this state {end} ({dead}){left}", dead.record.run.command);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recover::log;

    /// How a state whose `a.b` has the ID `stored` stands to a run that printed `before` and then created `new`.
    fn standing_after(before: &str, stored: &str) -> RunStanding {
        let text = format!("{before}\na.b: Creation complete after 1s [id=new]");
        let history = log::read(text.as_bytes()).unwrap().remove(0).history;
        let entry = serde_json::json!({"type": "a", "name": "b", "instances": [{"attributes": {"id": stored}}]});
        let state = serde_json::json!({"version": 4, "resources": [entry]}).to_string();
        standing("a.b", &history.creates["a.b"][0], &history, &Snapshot::parse(state.as_bytes()).unwrap())
    }

    #[test]
    fn an_entry_counts_only_if_it_cannot_be_what_the_run_replaced() {
        assert_eq!(standing_after("", "new"), RunStanding::Accounted);
        assert_eq!(standing_after("a.b: Destroying... [id=new]", "new"), RunStanding::InDoubt);
        assert_eq!(standing_after("a.b: Destroying... [id=old]", "old"), RunStanding::WouldBeRepeated);
        assert_eq!(standing_after("", "old"), RunStanding::WouldBeRepeated);
        assert_eq!(standing_after("a.b: Refreshing state... [id=old]", "later"), RunStanding::InDoubt);
        assert_eq!(standing_after("# a.b will be created", "later"), RunStanding::InDoubt);
        let after_drift = "a.b: Refreshing state... [id=old]\n# a.b will be created";
        assert_eq!(standing_after(after_drift, "old"), RunStanding::WouldBeRepeated);
    }
}
