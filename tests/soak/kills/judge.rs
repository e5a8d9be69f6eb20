//! Judges a kill by what the cluster and the backends hold. tfleash's words count only as the naming of a leak.

use std::collections::BTreeSet;

use super::evidence::Evidence;
use super::plan::{KillPlan, NextCommand, Reaction};
use super::recovery::Recovery;
use super::site::{Entry, Object, Stage};
use super::stack::Change;
use super::trial::Facts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Destroyed,
    MadeAgain,
    TwoOwners,
    UnnamedLeak,
    NotRecovered,
    DamagedState,
    RecoverFailed,
    LockHeld,
    Stuck,
    Unequal,
}

impl Violation {
    pub fn text(self) -> &'static str {
        match self {
            Self::Destroyed => "an object that should live was destroyed",
            Self::MadeAgain => "an object was made again after `recover` exited 0",
            Self::TwoOwners => "two states or addresses own one object",
            Self::UnnamedLeak => "an object leaked without being named",
            Self::NotRecovered => "a finished object leaked although `recover` ran first",
            Self::DamagedState => "a state does not parse",
            Self::RecoverFailed => "`recover` could not do its work",
            Self::LockHeld => "the lock is held after `recover`",
            Self::Stuck => "a later command failed with nothing named to explain it",
            Self::Unequal => "after `recover` exited 0, the end is not that of an undisturbed run",
        }
    }
}

/// How a kill ended. Where a person helped twice, it is the later variant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Whole,
    WholeAfterLockId,
    WholeAfterInFlight,
    /// Something leaked and was named, or `recover` could not rule that out and said so.
    Named,
    Violated,
}

pub struct Judge<'a> {
    pub plan: &'a KillPlan,
    pub facts: &'a Facts,
}

impl Judge<'_> {
    pub fn violations(&self) -> BTreeSet<Violation> {
        let Ok(entries) = &self.facts.at_end.entries else {
            return BTreeSet::from([Violation::DamagedState]);
        };
        let mut violations = BTreeSet::new();
        let mut check = |violation, has_happened: bool| violations.extend(has_happened.then_some(violation));
        check(Violation::DamagedState, self.facts.after_kill.entries.is_err());
        check(Violation::Destroyed, self.has_lost_a_kept_object() || self.lacks_a_wanted_object(entries));
        check(Violation::MadeAgain, self.has_undone_recovered_work());
        check(Violation::Unequal, self.differs_from_the_undisturbed_run());
        check(Violation::TwoOwners, has_two_owners(entries));
        check(
            Violation::UnnamedLeak,
            self.leaks().any(|object| !self.is_named(object) && !self.was_lost_by_the_retry(object)),
        );
        check(Violation::NotRecovered, self.has_given_up_on_a_finished_object());
        check(Violation::Stuck, !self.facts.aftermath.has_converged && !self.is_left_to_a_person());
        if let Some(recovered) = &self.facts.aftermath.recovered {
            check(Violation::RecoverFailed, !matches!(recovered.recovery.status, Some(0 | 1)));
            check(Violation::LockHeld, recovered.is_still_locked);
            check(Violation::DamagedState, recovered.entries_after.is_err());
            check(Violation::TwoOwners, recovered.entries_after.as_deref().is_ok_and(has_two_owners));
        }
        if let Some(elsewhere) = &self.facts.aftermath.elsewhere {
            let is_gone = |object| !elsewhere.objects_after.contains(object);
            check(Violation::Destroyed, elsewhere.objects_before.iter().any(is_gone));
            check(Violation::Stuck, !elsewhere.has_succeeded);
        }
        violations
    }

    pub fn ending(&self) -> Ending {
        match self.recovery() {
            _ if !self.violations().is_empty() => Ending::Violated,
            _ if self.is_left_to_a_person() => Ending::Named,
            Some(recovery) if recovery.needed_in_flight => Ending::WholeAfterInFlight,
            Some(recovery) if recovery.needed_lock_id => Ending::WholeAfterLockId,
            _ => Ending::Whole,
        }
    }

    /// How many objects the dead run made and did not save.
    pub fn unsaved(&self) -> usize {
        let after_kill = &self.facts.after_kill;
        let is_saved = |object: &&Object| after_kill.entries.iter().flatten().any(|entry| entry.uid == object.uid);
        after_kill.objects.iter().filter(|object| !is_saved(object)).count()
    }

    /// The objects that no state holds in the end. An engine knows an object by its ID, whatever its uid is by now.
    pub fn leaks(&self) -> impl Iterator<Item = &Object> {
        let at_end = &self.facts.at_end;
        at_end.objects.iter().filter(|object| !at_end.entries.iter().flatten().any(|entry| entry.id == object.id))
    }

    fn recovery(&self) -> Option<&Recovery> {
        self.facts.aftermath.recovered.as_ref().map(|recovered| &recovered.recovery)
    }

    fn is_left_to_a_person(&self) -> bool {
        let has_named_something = |recovery: &Recovery| !recovery.is_all_clear() && !recovery.named.is_empty();
        self.leaks().next().is_some() || self.recovery().is_some_and(has_named_something)
    }

    /// Exit 0 from `recover` takes back all that was said before it.
    fn is_named(&self, object: &Object) -> bool {
        let is_in = |text: &str| text.contains(&object.address) || text.contains(&object.id);
        match self.recovery() {
            Some(recovery) if recovery.is_all_clear() => false,
            Some(recovery) => is_in(&recovery.named) || is_in(&self.facts.aftermath.warnings),
            None => is_in(&self.facts.aftermath.warnings),
        }
    }

    /// Naming it is not enough: its ID was printed, and nothing had taken its address.
    fn has_given_up_on_a_finished_object(&self) -> bool {
        self.plan.reaction == Reaction::Recover && self.leaks().any(|object| self.facts.death.has_announced(&object.id))
    }

    /// A bare apply on an emptied state forgets the live objects, and overwrites the only copy that had them.
    fn was_lost_by_the_retry(&self, object: &Object) -> bool {
        let was_live = self.facts.live.iter().any(|entry| entry.uid == object.uid);
        self.facts.was_emptied && self.plan.reaction == Reaction::BareRetry && was_live
    }

    fn differs_from_the_undisturbed_run(&self) -> bool {
        let Some([prod, undisturbed]) = &self.facts.summaries else { return false };
        // Only the dead run's own plan shows a `-replace`, or a trigger that a local state has saved. A bare retry drops
        // them before `recover` is asked.
        let is_plan_on_record = self.plan.reaction == Reaction::Recover
            && !matches!(self.plan.evidence, Evidence::Copy | Evidence::Nothing);
        let mut may_be_old = self.plan.stack.requested();
        if self.plan.has_local_state {
            may_be_old.extend(self.plan.stack.addresses_with(Change::ReplaceByTrigger));
        }
        let mut prod = prod.clone();
        for address in may_be_old.iter().filter(|_| !is_plan_on_record) {
            prod.entry(address.clone()).and_modify(|entry| entry["is_new"] = true.into());
        }
        prod != *undisturbed
    }

    /// Whether the dead run made an object of whose create its journal has no line.
    pub fn has_outrun_its_journal(&self) -> bool {
        let is_new = |object: &&Object| !self.facts.live.iter().any(|entry| entry.uid == object.uid);
        let is_noted =
            |object: &Object| self.facts.death.journal.contains(&format!(r#""{}","action":"create""#, object.address));
        self.facts.after_kill.objects.iter().filter(is_new).any(|object| !is_noted(object))
    }

    fn survives(&self, uid: &str) -> bool {
        self.facts.at_end.objects.iter().any(|object| object.uid == uid)
    }

    fn has_lost_a_kept_object(&self) -> bool {
        let kept = self.plan.stack.addresses_with(Change::Keep);
        let is_lost = |entry: &Entry| kept.contains(&entry.address) && !self.survives(&entry.uid);
        self.plan.next != NextCommand::Destroy && self.facts.live.iter().any(is_lost)
    }

    /// An apply succeeded, and yet an address of the configuration has no object.
    fn lacks_a_wanted_object(&self, entries: &[Entry]) -> bool {
        let exists = |entry: &Entry| self.facts.at_end.objects.iter().any(|object| object.id == entry.id);
        let has_object = |address: &String| {
            entries.iter().any(|entry| entry.stage == Stage::Prod && entry.address == *address && exists(entry))
        };
        self.plan.next != NextCommand::Destroy
            && self.facts.aftermath.has_converged
            && !self.plan.stack.wanted_addresses().iter().all(has_object)
    }

    /// Whatever was made since the live stack is what the configuration wants, so after an all-clear it must stay.
    fn has_undone_recovered_work(&self) -> bool {
        let Some(recovered) = &self.facts.aftermath.recovered else { return false };
        let asked_for_again = match self.plan.next {
            NextCommand::Destroy => return false,
            // The saved plan still holds its `-replace`.
            NextCommand::SavedPlan => self.plan.stack.addresses_with(Change::ReplaceOnRequest),
            NextCommand::Apply | NextCommand::ApplyElsewhere => Vec::new(),
        };
        let is_new = |object: &&Object| !self.facts.live.iter().any(|entry| entry.uid == object.uid);
        let is_undone = |object: &Object| !self.survives(&object.uid) && !asked_for_again.contains(&object.address);
        recovered.recovery.is_all_clear() && recovered.before.objects.iter().filter(is_new).any(is_undone)
    }
}

fn has_two_owners(entries: &[Entry]) -> bool {
    entries.iter().map(|entry| &entry.id).collect::<BTreeSet<_>>().len() < entries.len()
}
