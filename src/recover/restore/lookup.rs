//! Finding what a draft lacks by an import in the sandbox: an ID that was never printed, or a value that the provider
//! needs in order to read the object. No import is ever written to the state.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use serde_json::Value;

use super::MOST_PLANS;
use super::blame::{Redactor, error_about};
use super::forms::Known;
use crate::message::count;
use crate::recover::engine::blocks::{self, Blocks, Selector};
use crate::recover::engine::sandbox::Sandbox;
use crate::recover::engine::schema::Schema;

pub enum Lookup {
    /// With its attributes.
    Found(Value),
    /// The provider finds nothing under the IDs that are known to be right for its type.
    Absent,
    /// Whether it exists is not known, for this reason.
    Failed(String),
}

pub struct Search {
    /// Best first.
    untried: VecDeque<Selector>,
    /// If the object exists, one of these finds it. Otherwise they are guesses, and to find nothing proves nothing.
    are_exact: bool,
    /// So far.
    result: Option<Lookup>,
}

impl Search {
    pub fn new(known: &Known, schema: &Schema) -> Self {
        let mut exact: VecDeque<Selector> = known.exact_ids().into_iter().map(Selector::Id).collect();
        if exact.is_empty() {
            exact.extend(known.identity(schema));
        }
        let are_exact = !exact.is_empty();
        let guesses = known.guessed_ids().into_iter().map(Selector::Id);
        exact.extend(guesses.filter(|_| !are_exact || known.logged.is_some()));
        Self { untried: exact, are_exact, result: None }
    }

    pub fn best_id(&self) -> Option<&str> {
        self.untried.front()?.id()
    }

    /// The first error stands, and outweighs that another ID finds nothing.
    fn note_error(&mut self, error: &str, redactor: &Redactor) {
        self.untried.pop_front();
        if error.contains("Cannot import non-existent remote object") {
            self.result = self.result.take().or(self.are_exact.then_some(Lookup::Absent));
        } else if self.are_exact && !matches!(self.result, Some(Lookup::Failed(_))) {
            self.result = Some(Lookup::Failed(format!("the search for it failed: {}", redactor.redact(error))));
        }
    }
}

/// Each plan tries the best untried ID of every object at once. Both maps are by address.
pub fn look_up(sandbox: &mut Sandbox, mut searches: BTreeMap<String, Search>) -> Result<BTreeMap<String, Lookup>> {
    let redactor = Redactor::of(searches.values().flat_map(|search| &search.untried).filter_map(Selector::id));
    loop {
        let best = |(address, search): (&String, &Search)| Some((address.clone(), search.untried.front()?.clone()));
        let blocks: Blocks = searches.iter().filter_map(best).collect();
        if blocks.is_empty() || sandbox.plans >= MOST_PLANS {
            break;
        }
        try_blocks(sandbox, blocks, &mut searches, &redactor)?;
    }
    let result_of = |search: Search| match search.result {
        _ if !search.untried.is_empty() => Lookup::Failed("the search for it was too long".to_owned()),
        Some(result) => result,
        None => Lookup::Failed("its ID is not known, and does not follow from the configuration".to_owned()),
    };
    Ok(searches.into_iter().map(|(address, search)| (address, result_of(search))).collect())
}

/// A block that fails hides all that depends on it, and those are tried again. If the plan says nothing of any, they
/// are tried by halves.
fn try_blocks(
    sandbox: &mut Sandbox,
    mut blocks: Blocks,
    searches: &mut BTreeMap<String, Search>,
    redactor: &Redactor,
) -> Result<()> {
    let purpose = format!("looking for {}", count(blocks.len(), "object"));
    let (reply, plan) = sandbox.plan_with(&blocks::text(&blocks), &purpose)?;
    let errors = reply.errors();
    let mut has_progressed = false;
    for (address, search) in searches.iter_mut().filter(|(address, _)| blocks.contains_key(*address)) {
        if let Some(imported) = plan.get(address).filter(|planned| planned.is_imported()) {
            search.untried.clear();
            search.result = Some(Lookup::Found(imported.change.before.clone()));
        } else if let Some(error) = error_about(address, &errors).or(errors.first().filter(|_| blocks.len() == 1)) {
            search.note_error(error, redactor);
        } else if reply.has_succeeded || reply.has_begun_to_import(address) {
            search.note_error("the provider did not import it", redactor);
        } else {
            continue;
        }
        has_progressed = true;
    }
    if !has_progressed && sandbox.plans < MOST_PLANS {
        let middle = blocks.keys().nth(blocks.len() / 2).cloned().unwrap_or_default();
        for half in [blocks.split_off(&middle), blocks] {
            try_blocks(sandbox, half, searches, redactor)?;
        }
    }
    Ok(())
}
