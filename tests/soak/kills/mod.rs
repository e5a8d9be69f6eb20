//! A total kill: every process of an apply that changes a live stack dies at once, and someone picks up after it.

mod death;
pub mod evidence;
pub mod judge;
pub mod plan;
mod recovery;
mod site;
mod stack;
mod trial;
mod twin;

use std::collections::BTreeSet;
use std::fmt;

use judge::{Ending, Judge, Violation};
use plan::KillPlan;

use site::Site;

use crate::support::Api;

pub struct Kill {
    pub plan: KillPlan,
    pub was_cut_short: bool,
    /// How many objects the dead run made and did not save.
    pub unsaved: usize,
    /// tfleash refused a later apply or destroy.
    pub was_refused: bool,
    /// How many objects no state holds in the end, named or not.
    pub leaked: usize,
    /// It made an object whose create is not in its journal.
    pub outran_its_journal: bool,
    /// Its journal said that it might be behind.
    pub was_in_a_burst: bool,
    pub was_compared: bool,
    pub ending: Ending,
    pub violations: BTreeSet<Violation>,
    log: String,
}

impl Kill {
    pub fn of_seed(api: &Api, seed: u64) -> Self {
        let plan = KillPlan::from_seed(seed);
        let site = Site::new(api, &plan.engine, plan.has_local_state);
        let facts = trial::play(&site, &plan);
        let judge = Judge { plan: &plan, facts: &facts };
        let leaked = judge.leaks().count();
        Self {
            was_cut_short: facts.death.was_cut_short,
            unsaved: judge.unsaved(),
            was_refused: facts.aftermath.was_refused,
            leaked,
            outran_its_journal: judge.has_outrun_its_journal(),
            was_in_a_burst: death::says_it_is_behind(&facts.death.journal),
            was_compared: facts.summaries.is_some(),
            ending: judge.ending(),
            violations: judge.violations(),
            log: site.log(),
            plan,
        }
    }
}

impl fmt::Display for Kill {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { plan, was_cut_short, unsaved, was_refused, leaked, ending, violations, log, .. } = self;
        let Self { outran_its_journal, was_in_a_burst, was_compared, .. } = self;
        let violations: Vec<&str> = violations.iter().map(|violation| violation.text()).collect();
        writeln!(out, "=== kill {}: {ending:?} {violations:?}\n{plan:?}\n{log}", plan.seed)?;
        writeln!(out, "--- cut short: {was_cut_short}; {unsaved} not saved; refused: {was_refused}; {leaked} leaked")?;
        writeln!(
            out,
            "--- outran its journal: {outran_its_journal}; in a burst: {was_in_a_burst}; compared: {was_compared}"
        )?;
        writeln!(out, "--- replay: make soak ARGS='--kills 1 --from {}'", plan.seed)
    }
}
