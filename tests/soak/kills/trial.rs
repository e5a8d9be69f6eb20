//! Plays one seed: the live stack, the killed apply and what follows it. It gathers facts, and judges none.

use super::death::{Death, kill_apply};
use super::plan::{KillPlan, NextCommand, Reaction};
use super::recovery::Recovery;
use super::site::{Entry, Object, Site, Stage};
use super::stack::{Change, Version};
use super::twin::{Summary, summarise};
use crate::support::*;

const APPLY: &str = "apply -auto-approve -no-color";
const REFUSED: i32 = 125;

/// The cluster and the states at one moment.
pub struct Snapshot {
    pub objects: Vec<Object>,
    pub entries: serde_json::Result<Vec<Entry>>,
}

pub struct Recovered {
    pub recovery: Recovery,
    pub before: Snapshot,
    pub entries_after: serde_json::Result<Vec<Entry>>,
    pub is_still_locked: bool,
}

pub struct AppliedElsewhere {
    pub has_succeeded: bool,
    pub objects_before: Vec<Object>,
    pub objects_after: Vec<Object>,
}

/// What followed the kill.
#[derive(Default)]
pub struct Aftermath {
    pub recovered: Option<Recovered>,
    pub elsewhere: Option<AppliedElsewhere>,
    /// tfleash's warnings and refusals on the killed state, since `recover` if that ran.
    pub warnings: String,
    pub was_refused: bool,
    /// The last apply or destroy succeeded.
    pub has_converged: bool,
}

pub struct Facts {
    /// The state before the change, which an undisturbed apply wrote.
    pub live: Vec<Entry>,
    pub death: Death,
    pub after_kill: Snapshot,
    pub aftermath: Aftermath,
    pub at_end: Snapshot,
    /// The kill has left a local state file empty.
    pub was_emptied: bool,
    /// Prod's and the undisturbed run's, if `recover` gave the all-clear and an apply followed.
    pub summaries: Option<[Summary; 2]>,
}

pub fn play(site: &Site, plan: &KillPlan) -> Facts {
    let live_state = go_live(site, plan, Stage::Prod);
    let live = site.entries().unwrap();
    let death = kill_apply(site, &prepare_fatal_apply(site, plan), plan);
    let after_kill = Snapshot::take(site, "after the kill");
    let was_emptied = site.state(Stage::Prod).is_empty();

    let mut operator = Operator { site, plan, aftermath: Aftermath::default() };
    operator.react();
    operator.carry_on();
    let (aftermath, at_end) = (operator.aftermath, Snapshot::take(site, "at the end"));

    let is_all_clear = aftermath.recovered.as_ref().is_some_and(|recovered| recovered.recovery.is_all_clear());
    let is_comparable = is_all_clear && aftermath.has_converged && plan.next != NextCommand::Destroy;
    let summaries = is_comparable
        .then(|| [summarise(&live_state, &site.state(Stage::Prod), Some(&at_end.objects)), undisturbed(site, plan)]);
    site.note("prod and the undisturbed run", &json!(summaries).to_string());
    Facts { live, death, after_kill, aftermath, at_end, was_emptied, summaries }
}

/// Applies the live stack, and then puts the changed one in its place. Returns the state.
fn go_live(site: &Site, plan: &KillPlan, stage: Stage) -> Vec<u8> {
    site.switch_to(stage);
    site.lab.write("work/main.tf", plan.stack.config(Version::Live));
    site.bare(APPLY).ok();
    for address in plan.stack.addresses_with(Change::ReplaceTainted) {
        site.bare(&format!("taint {address}")).ok();
    }
    site.lab.write("work/main.tf", plan.stack.config(Version::Changed));
    site.state(stage)
}

fn undisturbed(site: &Site, plan: &KillPlan) -> Summary {
    let live_state = go_live(site, plan, Stage::Twin);
    if !site.bare(&format!("{APPLY} {}", replace_flags(plan))).run().status.success() {
        assert!(plan.stack.hands_over_a_name());
        site.bare(APPLY).ok();
    }
    summarise(&live_state, &site.state(Stage::Twin), None)
}

fn replace_flags(plan: &KillPlan) -> String {
    plan.stack.requested().iter().map(|address| format!(" -replace={address}")).collect()
}

/// Saves the plan if the seed has one, and returns the apply's arguments.
fn prepare_fatal_apply(site: &Site, plan: &KillPlan) -> String {
    let replace_flags = replace_flags(plan);
    let apply = format!("{APPLY} -parallelism={} {}", plan.parallelism, if plan.is_json { "-json" } else { "" });
    if plan.has_saved_plan {
        site.bare(&format!("plan -out=saved.tfplan {replace_flags}")).ok();
        format!("{apply} saved.tfplan")
    } else {
        format!("{apply} {replace_flags}")
    }
}

impl Snapshot {
    fn take(site: &Site, when: &str) -> Self {
        let snapshot = Self { objects: site.objects(), entries: site.entries() };
        let objects = snapshot.objects.iter().map(|object| format!("{object:?}\n"));
        let entries = snapshot.entries.iter().flatten().map(|entry| format!("{entry:?}\n"));
        site.note(&format!("the cluster and the states {when}"), &objects.chain(entries).collect::<String>());
        snapshot
    }
}

/// The person, or the pipeline, that finds the run dead.
struct Operator<'a> {
    site: &'a Site,
    plan: &'a KillPlan,
    aftermath: Aftermath,
}

impl Operator<'_> {
    fn react(&mut self) {
        match self.plan.reaction {
            Reaction::Recover => self.recover(),
            Reaction::FreeLock => self.site.prod.set_lock(&Value::Null),
            Reaction::BareRetry => {
                self.site.prod.set_lock(&Value::Null);
                self.site.note("a bare apply", &format!("{:?}", self.site.bare(APPLY).run()));
                self.recover();
            }
        }
    }

    fn carry_on(&mut self) {
        let last = match self.plan.next {
            NextCommand::Apply => self.apply(),
            NextCommand::Destroy => self.run("destroy -auto-approve -no-color"),
            NextCommand::SavedPlan => self.retry_saved_plan(),
            NextCommand::ApplyElsewhere => {
                self.apply_elsewhere();
                self.apply()
            }
        };
        self.aftermath.has_converged = last.status.success();
    }

    fn recover(&mut self) {
        let before = Snapshot::take(self.site, "before recover");
        let recovery = Recovery::run(self.site, self.plan.evidence);
        let is_still_locked = self.site.prod.is_locked();
        self.aftermath.recovered =
            Some(Recovered { recovery, before, entries_after: self.site.entries(), is_still_locked });
        self.aftermath.warnings.clear();
    }

    fn apply(&mut self) -> Done {
        let first = self.run(APPLY);
        let may_need_another = self.plan.stack.hands_over_a_name() && first.status.code() == Some(1);
        if may_need_another { self.run(APPLY) } else { first }
    }

    /// The engine rejects the plan as stale if the state has been written since.
    fn retry_saved_plan(&mut self) -> Done {
        let retried = self.run(&format!("{APPLY} saved.tfplan"));
        if retried.status.success() {
            return retried;
        }
        // On a state that nobody repaired, a delete that the dead run had done fails and keeps its entry, while the name
        // is made again at another address. The next apply deletes that object, with or without tfleash.
        if self.aftermath.recovered.is_none() && self.plan.stack.hands_over_a_name() {
            self.run(APPLY);
        }
        self.apply()
    }

    fn apply_elsewhere(&mut self) {
        let objects_before = self.site.objects();
        self.site.switch_to(Stage::Staging);
        let has_succeeded = self.site.run(APPLY).status.success();
        self.site.switch_to(Stage::Prod);
        let objects_after = self.site.objects();
        self.aftermath.elsewhere = Some(AppliedElsewhere { has_succeeded, objects_before, objects_after });
    }

    /// A refusal says to run `recover`, so the operator does that, once, and tries again.
    fn run(&mut self, args: &str) -> Done {
        let done = self.site.run(args);
        self.aftermath.warnings += &done.messages().join("\n");
        let is_refused = done.status.code() == Some(REFUSED);
        self.aftermath.was_refused |= is_refused;
        if is_refused && self.aftermath.recovered.is_none() {
            self.recover();
            return self.run(args);
        }
        done
    }
}
