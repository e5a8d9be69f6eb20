//! What one run did to which objects, as far as its journal or its log shows.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::output::{Observation, Operation, Progress, Verb};
use crate::journal::Note;
use crate::supervise::Event;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// The IDs of the objects that it began with, by address. The apply of a saved plan shows none.
    pub found: BTreeMap<String, String>,
    /// The addresses at which its plan creates an object.
    pub planned: BTreeMap<String, Intent>,
    /// How many objects its plan said that it would create.
    pub announced: Option<usize>,
    /// An address has several only if a shim ran the engine more than once.
    pub creates: BTreeMap<String, Vec<Create>>,
    pub deletes: BTreeMap<String, Deletes>,
    /// By the address of each action.
    pub actions: BTreeMap<String, Invocations>,
    /// The addresses whose creates have been dealt with since.
    pub accounted: BTreeSet<String>,
    /// What `recover` has named, and cannot see again once it has written the state.
    pub differences: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// The address was empty.
    Add,
    Replace,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Create {
    /// It was cut short, or it failed. Either way the object may exist, and its ID was never printed.
    Begun,
    /// Some types have no ID.
    Finished(Option<String>),
}

/// The current and the deposed objects of an address can be deleted side by side, and the line for an end does not
/// say which it is. So they count as finished only once all have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deletes {
    pub ids: Vec<Option<String>>,
    finished: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Invocations {
    pub begun: usize,
    pub finished: usize,
}

impl Deletes {
    pub fn are_finished(&self) -> bool {
        self.finished >= self.ids.len()
    }
}

impl History {
    pub fn note(&mut self, note: impl Into<Note>) {
        match note.into() {
            Note::Event(Event::Output(seen)) => self.note_output(seen),
            Note::Accounted(address) => _ = self.accounted.insert(address),
            Note::Differs(line) => _ = self.differences.insert(line),
            _ => {}
        }
    }

    fn note_output(&mut self, seen: Observation) {
        match seen {
            Observation::Found { address, id } => _ = self.found.insert(address, id),
            Observation::Planned { address, replaces } => {
                self.planned.insert(address, if replaces { Intent::Replace } else { Intent::Add });
            }
            Observation::Announced(count) => self.announced = Some(count),
            Observation::Operation(operation) => self.note_operation(operation),
            _ => {}
        }
    }

    fn note_operation(&mut self, Operation { address, action, stage, id, .. }: Operation) {
        match (action, stage) {
            (Verb::Create, Progress::Started) => self.creates.entry(address).or_default().push(Create::Begun),
            // The record may lack the start.
            (Verb::Create, Progress::Heartbeat | Progress::Failed) => {
                self.creates.entry(address).or_insert_with(|| vec![Create::Begun]);
            }
            (Verb::Create, Progress::Completed) => {
                let creates = self.creates.entry(address).or_default();
                creates.pop_if(|last| *last == Create::Begun);
                creates.push(Create::Finished(id));
            }
            (Verb::Delete, Progress::Started) => self.deletes.entry(address).or_default().ids.push(id),
            (Verb::Delete, Progress::Completed) => self.deletes.entry(address).or_default().finished += 1,
            (Verb::Invoke, Progress::Started) => self.actions.entry(address).or_default().begun += 1,
            (Verb::Invoke, Progress::Completed) => self.actions.entry(address).or_default().finished += 1,
            _ => {}
        }
    }

    /// Events from which [`Self::note`] makes this history again.
    pub fn to_events(&self) -> Vec<Note> {
        let operation = |address: &String, action, stage, id: Option<&String>| {
            let address = address.clone();
            let id = id.cloned();
            Observation::Operation(Operation { address, action, stage, id, tells_of_failure: true })
        };
        let mut events = Vec::new();
        events.extend(self.found.clone().into_iter().map(|(address, id)| Observation::Found { address, id }));
        for (address, intent) in self.planned.clone() {
            events.push(Observation::Planned { address, replaces: intent == Intent::Replace });
        }
        events.extend(self.announced.map(Observation::Announced));
        for (address, deletes) in &self.deletes {
            events
                .extend(deletes.ids.iter().map(|id| operation(address, Verb::Delete, Progress::Started, id.as_ref())));
            events.extend((0..deletes.finished).map(|_| operation(address, Verb::Delete, Progress::Completed, None)));
        }
        for (address, create) in self.all_creates() {
            events.push(operation(address, Verb::Create, Progress::Started, None));
            if let Create::Finished(id) = create {
                events.push(operation(address, Verb::Create, Progress::Completed, id.as_ref()));
            }
        }
        for (address, seen) in &self.actions {
            events.extend((0..seen.begun).map(|_| operation(address, Verb::Invoke, Progress::Started, None)));
            events.extend((0..seen.finished).map(|_| operation(address, Verb::Invoke, Progress::Completed, None)));
        }
        let later = self
            .differences
            .iter()
            .cloned()
            .map(Note::Differs)
            .chain(self.accounted.iter().cloned().map(Note::Accounted));
        events.into_iter().map(Note::from).chain(later).collect()
    }

    pub fn all_creates(&self) -> impl Iterator<Item = (&String, &Create)> {
        self.creates.iter().flat_map(|(address, creates)| creates.iter().map(move |create| (address, create)))
    }

    /// The address and ID of each object that it finished creating.
    pub fn created_ids(&self) -> impl Iterator<Item = (&String, &String)> {
        self.all_creates().filter_map(|(address, create)| match create {
            Create::Finished(id) => Some((address, id.as_ref()?)),
            Create::Begun => None,
        })
    }

    pub fn has_created(&self, address: &str, id: &str) -> bool {
        self.creates.get(address).is_some_and(|creates| creates.contains(&Create::Finished(Some(id.to_owned()))))
    }

    /// Whether it began with this object, or created it.
    pub fn has_had(&self, address: &str, id: &str) -> bool {
        self.has_created(address, id) || self.found.get(address).is_some_and(|found| found == id)
    }

    pub fn has_changes(&self) -> bool {
        !self.creates.is_empty() || !self.deletes.is_empty()
    }

    /// Whether it shows a create for each one that its plan announced.
    pub fn covers_its_plan(&self) -> bool {
        self.announced.is_some_and(|count| self.creates.len() >= count)
    }
}
