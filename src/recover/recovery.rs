//! The steps of `tfleash self recover`, in order.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::Args;
use super::engine::plan::Plan;
use super::engine::runner::{Runner, Workplace};
use super::engine::sandbox::Sandbox;
use super::evidence::dead_run::DeadRun;
use super::evidence::inputs::{self, Likeness};
use super::evidence::sources::{LogUse, Sources};
use super::evidence::{Evidence, Resolution, gaps, uncovered};
use super::lock::{self, LockFinding, LockState};
use super::report::{Findings, NextStep, Wording};
use super::restore::{self, Basis, Repair, edits};
use super::site::Site;
use super::state::errored::{Errored, ErroredFile};
use super::state::snapshot::{Entry, Snapshot};
use super::state::store::{StateStore, ensure_initialised};
use crate::journal::Copier;
use crate::journal::Note;
use crate::message::{count, list};

/// Is shown what would be written, and says whether to go ahead.
pub type Confirm<'a> = &'a dyn Fn(&Findings) -> bool;

pub struct Recovery<'a> {
    pub site: &'a Site,
    pub args: &'a Args,
    pub runner: &'a Runner<'a>,
    pub sources: Sources,
    pub findings: Findings,
}

/// A repair that is ready to be written.
struct Proposal {
    repair: Repair,
    evidence: Evidence,
    plan: Plan,
    errored: Errored,
    /// A log was given, and no run could be chosen from it.
    is_log_unclear: bool,
    /// It is to be written even with no edit.
    is_due: bool,
    /// The objects that the dead runs began with, and that the state lacks.
    lost: Vec<String>,
}

impl Proposal {
    fn changes_the_state(&self) -> bool {
        self.repair.has_edits() || self.is_due || matches!(self.errored, Errored::Usable(..))
    }

    fn errored_file(&self) -> Option<&ErroredFile> {
        match &self.errored {
            Errored::Usable(file, _) | Errored::Outdated(file) => Some(file),
            Errored::NotThere | Errored::Unexplained => None,
        }
    }
}

impl Recovery<'_> {
    pub fn run(mut self, confirm: Confirm, copier: &mut Copier) -> Result<Findings> {
        let store = StateStore::pull(self.runner, self.site)?;
        self.examine_lock()?;
        let has_work = self.args.existing
            || !self.sources.log.is_empty()
            || self.sources.dead.iter().any(|run| run.record.may_have_lost_work())
            || self.site.dir.join("errored.tfstate").exists();
        // With no data directory, only a plan can tell whether the module needs one.
        if has_work || !self.site.data_dir.exists() {
            let mut sandbox = Sandbox::new(self.runner, self.site)?;
            let proposal = self.propose(&mut sandbox, &store.state)?;
            self.findings.plans = sandbox.plans;
            self.carry_out(proposal, &store, &sandbox, confirm)?;
        } else {
            self.release_lock()?;
        }
        let named_before = self.sources.dead.iter().flat_map(|run| &run.history.differences);
        let named_before: BTreeSet<String> =
            named_before.filter(|line| !self.findings.problems.contains(line)).cloned().collect();
        self.findings.problems.extend(named_before);
        self.settle(copier);
        if self.findings.resources.is_empty()
            && !self.findings.needs_a_person()
            && self.args.log.is_none()
            && !self.args.existing
        {
            let advice =
                "for a run that left no journal here, give its log with --log, or look by name with --existing";
            self.findings.notes.push(format!("nothing is known to be missing from state; {advice}"));
        }
        self.findings.runs = self.sources.dead.iter().map(|run| run.id().to_owned()).collect();
        let job = self.sources.dead.iter().map(|dead| &dead.record.run).rfind(|run| run.log.is_none());
        self.findings.next_step = NextStep::after(&self.findings, self.args, self.site, job);
        self.findings.notes.extend(self.sources.notes);
        Ok(self.findings)
    }

    fn examine_lock(&mut self) -> Result<()> {
        let site = self.site;
        let named = self.args.named_lock();
        let lock = LockFinding::examine(self.runner, &site.state, &self.sources.dead, &self.sources.live, named)?;
        let is_free = match lock.state {
            LockState::Free | LockState::Released | LockState::Dead => true,
            LockState::Held => false,
            // Its lock goes with its holder, so only a run on another machine is a reason to look.
            LockState::NotChecked => {
                site.state.has_shared_lock
                    && !self.sources.distant.is_empty()
                    && lock::read(self.runner, &Workplace::default())?.is_none()
            }
        };
        self.findings.problems.extend(self.sources.admit_distant(site, is_free));
        if let (LockState::Dead, Some(held)) = (lock.state, &lock.lock) {
            self.sources.note_unrecorded(held, site, self.runner.engine);
        }
        self.findings.lock = lock;
        let dead = &mut self.sources.dead;
        if !self.args.dry_run {
            self.findings.lock.tell(dead);
        }
        if self.site.state.is_remote()
            && (named.is_some() || dead.iter().any(|run| run.record.may_have_left_the_lock()))
        {
            self.findings.problems.push(
                "this backend does not say whose its lock is: look at the workspace's page, unlock it there, and then \
                 use --forget"
                    .to_owned(),
            );
        }
        Ok(())
    }

    /// It comes just before the push, so that a job which is waiting for the lock has little time to get in between.
    fn release_lock(&mut self) -> Result<()> {
        if self.args.unlock.is_some() && !self.args.dry_run {
            self.findings.lock.release(self.runner)?;
            self.findings.lock.tell(&mut self.sources.dead);
        }
        Ok(())
    }

    fn propose(&mut self, sandbox: &mut Sandbox, stored: &Snapshot) -> Result<Proposal> {
        let backup = self.site.backup_of_emptied_state(DeadRun::first_start(&self.sources.dead));
        let backed_up = backup.as_ref().map(|file| sandbox.read_file(file)).transpose()?;
        self.findings.notes.extend(
            backup.map(|file| format!("the state file is empty, so the repair starts from {}", file.display())),
        );
        let stored = backed_up.as_ref().unwrap_or(stored);
        let errored = Errored::examine(&self.site.dir, &mut self.sources.dead, stored, sandbox)?;
        let mut state = match &errored {
            Errored::Usable(_, state) => state.clone(),
            _ => stored.clone(),
        };
        let plan = first_plan(sandbox, &state)?;
        let log_use = self.sources.take_from_log(self.site, self.args, self.runner.engine, &state, &plan)?;
        let is_log_unclear = matches!(log_use, LogUse::Unclear(_));
        let (LogUse::Clear(problems) | LogUse::Unclear(problems)) = log_use;
        self.findings.problems.extend(problems);
        self.findings.problems.extend(gaps::describe(&self.sources.dead, &plan, self.args.looks_by_name()));

        let mut evidence = Evidence::of(&self.sources.dead, &plan);
        let mut lost = evidence.lost_from(&plan);
        lost.retain(|address| state.at(address).is_empty());
        if self.args.existing {
            evidence.doubt_every_create(&plan);
        }
        let moved = edits::carry_out_moves(&mut state, &plan, &evidence);
        state.succeed(stored, &plan.engine_version);
        let steps = evidence.triage(&state, &plan, self.args.looks_by_name(), self.site.is_targeted());
        let likeness = inputs::compare(&self.sources.dead, self.site, sandbox);
        let repair =
            restore::work_out(sandbox, &Basis { state: &state, plan: &plan, evidence: &evidence, likeness }, steps)?;

        // A saved plan would repeat a delete that has happened, and can then hit the object that has taken its name. Any
        // write makes that plan stale.
        let is_gone = |(address, entry): (&str, &Entry)| !entry.is_data_source() && plan.has_lost(address, entry);
        let is_due = backed_up.is_some() || (evidence.addresses().next().is_some() && state.entries().any(is_gone));
        self.findings.commands = repair.commands.clone();
        self.findings.problems.extend(repair.differences.iter().cloned());
        if moved > 0 && repair.has_edits() {
            let moves = count(moved, "move");
            self.findings.notes.push(format!("the repair includes {moves} that the next apply would make"));
        }
        self.note_assumptions(&repair, &state, likeness);
        Ok(Proposal { repair, evidence, plan, errored, is_log_unclear, is_due, lost })
    }

    /// What only a person can know.
    fn note_assumptions(&mut self, repair: &Repair, state: &Snapshot, likeness: Likeness) {
        let mut note = |is_so: bool, text: &str| self.findings.notes.extend(is_so.then(|| text.to_owned()));
        note(
            likeness == Likeness::Unknown && !repair.edited.restored.is_empty(),
            "the record does not show which files and variables the run had, so they are taken to be these",
        );
        let is_unchecked = likeness == Likeness::Unknown || self.sources.dead.is_empty();
        note(
            is_unchecked
                && repair.resolutions.iter().any(|(_, resolution)| *resolution == Resolution::Gone)
                && !self.site.invocation.has_variables(),
            "the names that were looked for come from a plan with no -var or -var-file flags; if the job had any, run \
             this again with --existing, and give them after `--`",
        );
        note(
            self.args.existing && state.entries().next().is_some(),
            "--existing looks only for what the state lacks; if an apply has run since the run died, look for \
             duplicates of what that created",
        );
        self.findings.lacks_variables = likeness == Likeness::LacksVariables;
    }

    fn carry_out(&mut self, proposal: Proposal, store: &StateStore, sandbox: &Sandbox, confirm: Confirm) -> Result<()> {
        self.describe(&proposal);
        let has_changes = proposal.changes_the_state();
        // The dead run's lock is all that keeps other jobs from a state that is not repaired, so it stays too.
        if let Some(obstacle) = self.obstacle(&proposal) {
            self.findings.problems.push(format!("the state was not written: {obstacle}"));
            return Ok(());
        }
        if has_changes && !confirm(&self.findings) {
            // It may have been the wrong log, so nothing is kept of it.
            self.sources.folder = None;
            self.findings.problems.push("the state was not written: you did not answer yes".to_owned());
            return Ok(());
        }
        if has_changes {
            self.findings.backup = store.back_up(sandbox, self.sources.folder.as_deref())?;
        }
        self.release_lock()?;
        if has_changes {
            self.push(&proposal, store)?;
        }
        if (self.findings.written || !has_changes) && !self.args.dry_run {
            self.put_errored_state_aside(&proposal)?;
            self.account(&proposal);
        }
        Ok(())
    }

    fn describe(&mut self, proposal: &Proposal) {
        let is_written = self.findings.written;
        let is_targeted = self.site.is_targeted();
        self.findings.resources =
            Wording { repair: &proposal.repair, engine: self.runner.engine, is_written, is_targeted }
                .resources(&proposal.evidence);
    }

    /// What keeps the state from being repaired now.
    fn obstacle(&self, proposal: &Proposal) -> Option<String> {
        let engine = self.runner.engine;
        let keeps_its_lock = match self.findings.lock.state {
            LockState::Dead => self.args.unlock.is_none(),
            state => state == LockState::Held,
        };
        if matches!(proposal.errored, Errored::Unexplained) {
            Some(format!(
                "errored.tfstate is here, and no journal ties it to this state; if it is this state's, run `{engine} \
                 state push errored.tfstate`, and then move the file away and run this again"
            ))
        } else if proposal.is_log_unclear {
            Some("no run was chosen from the log".to_owned())
        } else if !proposal.lost.is_empty() {
            Some(format!(
                "it is not the state that the run began with, since it lacks {}; put that one back, from the backend's \
                 history or a backup, and run this again",
                list(&proposal.lost)
            ))
        } else if self.findings.lacks_variables {
            Some("the job had other variables than these plans".to_owned())
        } else if !proposal.changes_the_state() {
            None
        } else if self.args.dry_run {
            Some("this is a dry run".to_owned())
        } else if keeps_its_lock {
            Some("its lock is held".to_owned())
        } else {
            // It may be waiting for the lock, and would then get in before the push.
            let live = self.sources.live.iter().find(|run| run.changes_objects())?;
            Some(format!("{live} is using it or waiting for it; stop that, and run this again"))
        }
    }

    fn push(&mut self, proposal: &Proposal, store: &StateStore) -> Result<()> {
        let refusal = match self.findings.lock.state {
            LockState::Dead | LockState::Held => Some("its lock is held".to_owned()),
            _ => store.push(&proposal.repair.edited.state)?,
        };
        self.findings.written = refusal.is_none();
        self.findings.problems.extend(refusal.map(|why| format!("the state was not written: {why}")));
        self.describe(proposal);
        Ok(())
    }

    fn put_errored_state_aside(&mut self, proposal: &Proposal) -> Result<()> {
        let Some(file) = proposal.errored_file() else { return Ok(()) };
        let deed = match proposal.errored {
            Errored::Usable(..) => "was pushed",
            _ => "was not pushed, as the state may have changed since",
        };
        self.findings.notes.push(format!("errored.tfstate {deed}, and is kept as {}", file.put_aside()?));
        Ok(())
    }

    /// Notes in each journal the addresses that need no more thought, so that what later runs do there is not held
    /// against them.
    fn account(&mut self, Proposal { repair, plan, .. }: &Proposal) {
        let addresses = |is_closed: bool| -> BTreeSet<&String> {
            let resolutions =
                repair.resolutions.iter().filter(|(_, resolution)| resolution.closes_the_case() == is_closed);
            resolutions.map(|(object, _)| &object.address).collect()
        };
        let closed = addresses(true);
        let open = addresses(false);
        for run in &mut self.sources.dead {
            let own: BTreeSet<&String> =
                run.open_creates().map(|(address, _)| address).chain(uncovered(run, plan)).collect();
            let (done, left): (Vec<&String>, Vec<&String>) =
                own.into_iter().partition(|address| closed.contains(address) && !open.contains(address));
            let is_whole = left.is_empty();
            run.learn(done.into_iter().cloned().map(Note::Accounted).collect());
            run.is_complete |= is_whole && self.findings.problems.is_empty();
        }
        if let Some(latest) = self.sources.dead.last_mut() {
            let new = repair.differences.iter().filter(|line| !latest.history.differences.contains(*line));
            latest.learn(new.cloned().map(Note::Differs).collect());
        }
    }

    /// Settles the runs that are done with, and makes a journal of a log that is not.
    fn settle(&mut self, copier: &mut Copier) {
        let Some(folder) = self.sources.folder.as_ref().filter(|_| !self.args.dry_run) else { return };
        self.sources.superseded.iter().for_each(|run| run.settle(copier));
        for run in &mut self.sources.dead {
            if run.is_accounted_for() && self.findings.problems.is_empty() {
                run.settle(copier);
                continue;
            }
            run.save(folder);
            run.copy(copier);
        }
    }
}

fn first_plan(sandbox: &mut Sandbox, state: &Snapshot) -> Result<Plan> {
    let engine = sandbox.runner.engine;
    sandbox.load(state)?;
    let (output, plan) = sandbox.plan("comparing the state with the configuration")?;
    ensure_initialised(&output, engine)?;
    ensure!(
        output.has_succeeded,
        "`{engine} plan` fails here, before any repair; give any flags that it needs after `--`. It says: {}",
        output.first_error()
    );
    Ok(plan)
}
