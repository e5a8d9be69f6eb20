//! Making entries for objects in the sandbox, a level of dependencies at a time.
//!
//! Take a subnet in a VPC, both finished and neither in state. The first plan knows all that the VPC was given, so its
//! [`Draft`] goes into the copy. The second plan refreshes that entry, and now knows the subnet's `vpc_id`. The third
//! refreshes the subnet's. An object that waits for a value which cannot come back is written last, without it.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::account::Account;
use super::blame::{Redactor, error_about};
use super::draft::Draft;
use super::forms::Known;
use super::lookup::{Lookup, Search, look_up};
use super::{Basis, MOST_PLANS};
use crate::message::count;
use crate::recover::address::Nature;
use crate::recover::engine::plan::{Plan, Planned};
use crate::recover::engine::sandbox::Sandbox;
use crate::recover::engine::schema::{Schema, Schemas};
use crate::recover::evidence::{Object, Resolution};
use crate::recover::state::snapshot::{Entry, Snapshot};

#[derive(Default)]
pub struct Rebuilt {
    /// The copy as its last plan has refreshed it. It has an entry for each object that is not left out.
    pub refreshed: Snapshot,
    /// By address.
    pub left_out: BTreeMap<String, Resolution>,
    /// For an engine before 1.5, which has no import blocks to search with.
    pub commands: Vec<String>,
}

struct Candidate<'a> {
    object: &'a Object,
    /// Its create.
    planned: Planned,
    schema: Rc<Schema>,
    draft: Draft,
    has_been_looked_up: bool,
    stage: Phase,
}

enum Phase {
    Waiting,
    /// With its logged ID alone, the provider did not find it.
    NeedsLookup,
    Written(Entry),
    LeftOut(Resolution),
}

struct Rebuilder<'a, 's> {
    sandbox: &'a mut Sandbox<'s>,
    basis: &'a Basis<'a>,
    /// What the copy holds around the candidates.
    others: Snapshot,
    candidates: BTreeMap<&'a str, Candidate<'a>>,
    /// Whether the latest plan is of the entries as they are now.
    is_planned: bool,
    account: Option<Account>,
    has_asked_for_account: bool,
    commands: Vec<String>,
}

/// `objects` have an address each, and whatever `state` has there makes way for them.
pub fn rebuild<'a>(
    sandbox: &'a mut Sandbox,
    basis: &'a Basis,
    state: &Snapshot,
    objects: &[&'a Object],
) -> Result<Rebuilt> {
    if objects.is_empty() {
        return Ok(Rebuilt::default());
    }
    let mut others = state.clone();
    objects.iter().for_each(|object| _ = others.take(&object.address));
    let mut rebuilder = Rebuilder {
        sandbox,
        basis,
        others,
        candidates: BTreeMap::new(),
        is_planned: true,
        account: Account::seen_in(basis.plan),
        has_asked_for_account: false,
        commands: Vec::new(),
    };
    rebuilder.draft(objects)?;
    rebuilder.run()?;
    rebuilder.finish()
}

impl<'a> Rebuilder<'a, '_> {
    fn draft(&mut self, objects: &[&'a Object]) -> Result<()> {
        // Where the first plan keeps an object, its values are that object's, generated names and all.
        let first = self.basis.plan;
        let is_kept = |object: &&Object| first.get(&object.address).is_some_and(Planned::keeps_its_object);
        let vacated = objects.iter().any(is_kept).then(|| self.plan_as_it_is()).transpose()?;
        let plan = vacated.as_ref().unwrap_or(first);

        let listed = Schemas::read(self.sandbox)?;
        let mut schemas = BTreeMap::new();
        for object in objects {
            let address = object.address.as_str();
            let planned = plan.get(address).with_context(|| format!("the plan no longer has {address}"))?.clone();
            let kind = (planned.provider_name.clone(), planned.kind.clone());
            let schema =
                schemas.entry(kind).or_insert_with_key(|(provider, kind)| listed.of(provider, kind).map(Rc::new));
            let schema = schema.clone().with_context(|| format!("the engine shows no schema for {address}"))?;
            let mut draft = Draft::of(&planned, &schema, plan.expressions(address));
            let stage = match object.id().is_none_or(|id| draft.take_logged_id(id)) {
                true => Phase::Waiting,
                false => left_out("the configuration now names another object"),
            };
            self.candidates
                .insert(address, Candidate { object, planned, schema, draft, has_been_looked_up: false, stage });
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        loop {
            if !self.is_planned {
                self.plan_as_it_is()?;
            }
            let is_open = |it: &Candidate| matches!(it.stage, Phase::Waiting | Phase::NeedsLookup);
            let mut due = self.addresses(|it| is_open(it) && it.draft.lacking.is_empty());
            if due.is_empty() {
                due = self.addresses(is_open);
            }
            if due.is_empty() {
                return Ok(());
            }
            self.look_up(&due)?;
            due.retain(|address| is_open(&self.candidates[address]));
            self.write(&due)?;
        }
    }

    fn addresses(&self, is_wanted: impl Fn(&Candidate) -> bool) -> Vec<&'a str> {
        self.candidates.iter().filter(|(_, it)| is_wanted(it)).map(|(address, _)| *address).collect()
    }

    fn each(&mut self, addresses: &[&str], mut change: impl FnMut(&mut Candidate)) {
        for address in addresses {
            self.candidates.get_mut(*address).into_iter().for_each(&mut change);
        }
    }

    fn has_written(&self) -> bool {
        self.candidates.values().any(|it| matches!(it.stage, Phase::Written(_)))
    }

    fn load(&self) -> Result<()> {
        let mut state = self.others.clone();
        for candidate in self.candidates.values() {
            if let Phase::Written(entry) = &candidate.stage {
                state.insert_beside_its_kin(entry.clone());
            }
        }
        self.sandbox.load(&state)
    }

    fn plan_as_it_is(&mut self) -> Result<Plan> {
        self.load()?;
        let (reply, plan) = self.sandbox.plan("reading the planned values")?;
        ensure!(
            reply.has_succeeded,
            "a plan has failed, so nothing was written: {}",
            self.redact(&reply.first_error())
        );
        self.is_planned = true;
        self.learn(&plan);
        Ok(plan)
    }

    fn redact(&self, error: &str) -> String {
        Redactor::of(self.candidates.values().filter_map(|it| it.draft.values["id"].as_str())).redact(error)
    }

    /// An object that was tried without a value is tried again once a plan knows that.
    fn learn(&mut self, plan: &Plan) {
        self.account = self.account.take().or_else(|| Account::seen_in(plan));
        for (address, it) in self.candidates.iter_mut().filter(|(_, it)| !it.draft.lacking.is_empty()) {
            let later = plan.get(address).map(|planned| Draft::of(planned, &it.schema, plan.expressions(address)));
            if later.is_some_and(|later| it.draft.learn(&later)) {
                (it.stage, it.has_been_looked_up) = (Phase::Waiting, false);
            }
        }
    }

    fn look_up(&mut self, due: &[&str]) -> Result<()> {
        let wanted: Vec<&str> = due.iter().copied().filter(|address| self.candidates[address].needs_lookup()).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        self.load()?;
        // A lookup refreshes nothing, and other objects need what the providers have filled in.
        if self.has_written() {
            self.sandbox.load(&self.sandbox.refreshed_state()?)?;
        }
        let needs_account = wanted.iter().any(|address| self.candidates[address].known(None).needs_the_account());
        if needs_account && !std::mem::replace(&mut self.has_asked_for_account, true) {
            self.account = Account::ask(self.sandbox)?.or(self.account.take());
        }
        let search = |it: &Candidate| Search::new(&it.known(self.account.as_ref()), &it.schema);
        let searches = wanted.iter().map(|address| (address.to_string(), search(&self.candidates[address])));
        let searches: BTreeMap<String, Search> = searches.collect();
        if !self.basis.plan.is_at_least(1, 5) {
            for (address, search) in searches.iter().filter(|(address, _)| Nature::of(address) == Nature::Real) {
                let engine = self.sandbox.runner.engine;
                self.commands.extend(search.best_id().map(|id| shell_words::join([engine, "import", address, id])));
            }
            self.each(&wanted, |it| it.stage = left_out("this engine has no import blocks to search for it with"));
            return Ok(());
        }
        for (address, lookup) in look_up(self.sandbox, searches)? {
            self.each(&[&address], |it| it.take(&lookup));
        }
        Ok(())
    }

    /// Puts the drafts of `batch` into the copy, and keeps those that a plan bears out. One bad entry fails the whole
    /// plan. If the error does not say which that is, they are tried by halves.
    fn write(&mut self, batch: &[&str]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.each(batch, |it| it.stage = Phase::Written(it.draft.entry(&it.planned, &it.schema)));
        self.load()?;
        let (reply, plan) = self.sandbox.plan(&format!("restoring {}", count(batch.len(), "object")))?;
        self.is_planned = reply.has_succeeded;
        if reply.has_succeeded {
            self.judge(batch, &plan);
            return Ok(());
        }

        self.each(batch, |it| it.stage = Phase::Waiting);
        let errors = reply.errors();
        let is_last_try = batch.len() == 1 || self.sandbox.plans >= MOST_PLANS;
        let mut rest = Vec::new();
        for &address in batch {
            match error_about(address, &errors).or(errors.first().filter(|_| is_last_try)) {
                Some(error) => {
                    let reason = format!("the plan fails with it: {}", self.redact(error));
                    self.each(&[address], |it| it.stage = it.after_failure(&reason));
                }
                None => rest.push(address),
            }
        }
        let (first, second) = rest.split_at(if rest.len() == batch.len() { rest.len() / 2 } else { 0 });
        self.write(first)?;
        self.write(second)
    }

    fn judge(&mut self, batch: &[&str], plan: &Plan) {
        let first = self.basis.plan;
        let mut has_dropped_one = false;
        self.each(batch, |it| {
            let address = &it.object.address;
            let refreshed = plan.get(address).filter(|planned| !planned.is_imported()).map(|it| &it.change.before);
            let Some(refreshed) = refreshed.filter(|values| !values.is_null()) else {
                return it.stage = it.after_failure(NOT_FOUND);
            };
            if let Some(flaw) = it.draft.flaw(refreshed, &it.schema, |attribute| first.uses(address, attribute)) {
                it.stage = left_out(&flaw);
                has_dropped_one = true;
            }
        });
        // What this plan knows may have come from an entry that is now left out.
        self.is_planned = !has_dropped_one;
        if self.is_planned {
            self.learn(plan);
        }
    }

    fn finish(self) -> Result<Rebuilt> {
        let mut rebuilt = Rebuilt::default();
        if self.has_written() {
            rebuilt.refreshed = self.sandbox.refreshed_state()?;
        }
        for (address, candidate) in self.candidates {
            let resolution = match candidate.stage {
                Phase::LeftOut(resolution) => resolution,
                _ if rebuilt.refreshed.current(address).is_some() => continue,
                _ => Resolution::Missing(NOT_FOUND.to_owned()),
            };
            rebuilt.left_out.insert(address.to_owned(), resolution);
        }
        Ok(Rebuilt { commands: self.commands, ..rebuilt })
    }
}

const NOT_FOUND: &str =
    "the provider does not find it: it may be gone, or the credentials or variables are not the job's";

fn left_out(reason: &str) -> Phase {
    Phase::LeftOut(Resolution::Missing(reason.to_owned()))
}

impl Candidate<'_> {
    fn known<'k>(&'k self, account: Option<&'k Account>) -> Known<'k> {
        Known { kind: &self.planned.kind, logged: self.object.id(), values: &self.draft.values, account }
    }

    /// The provider of a value such as a `random_id` reads nothing, so only an import gives its other attributes. An
    /// import block of the module's own has been a lookup already.
    fn needs_lookup(&self) -> bool {
        let lacks_something = match Nature::of(&self.object.address) {
            Nature::Real => !self.object.was_created() || self.draft.computed.contains("id"),
            _ => !self.draft.computed.is_empty(),
        };
        (lacks_something || matches!(self.stage, Phase::NeedsLookup)) && self.may_be_looked_up()
    }

    fn may_be_looked_up(&self) -> bool {
        !self.has_been_looked_up && !self.planned.is_imported()
    }

    fn take(&mut self, lookup: &Lookup) {
        self.has_been_looked_up = true;
        match lookup {
            Lookup::Found(imported) => self.draft.take_imported(imported, &self.schema),
            Lookup::Absent if !self.object.was_created() => self.stage = Phase::LeftOut(Resolution::Gone),
            Lookup::Absent => self.stage = left_out(NOT_FOUND),
            Lookup::Failed(reason) => self.stage = left_out(reason),
        }
    }

    /// The provider's read may need a computed value that an import can find.
    fn after_failure(&self, reason: &str) -> Phase {
        if reason == NOT_FOUND && self.may_be_looked_up() { Phase::NeedsLookup } else { left_out(reason) }
    }
}
