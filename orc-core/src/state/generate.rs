//! Asking generators for names that a dylib lacks, each name once at a time.

use std::sync::Arc;

use super::query::Need;
use super::{DylibKey, GenerationKey, QueryKey, State};
use crate::dispatch::scheduler::Job;
use crate::dylib::Face;
use crate::generator::Request;
use crate::{Cost, Error, Generator, GeneratorId, Name, Result};

/// A generator at work on some names.
pub(super) struct InFlight {
    dylib: DylibKey,
    pub(super) origin: Name,
    pub(super) names: Vec<Name>,
    /// The query that asked, and then those that need one of the same names.
    pub(super) waiting: Vec<QueryKey>,
    pub(super) suspended_on: Option<QueryKey>,
}

impl State {
    pub(crate) fn add_generator(
        &mut self,
        face: &Face,
        generator: &Arc<dyn Generator>,
        cost: Cost,
    ) -> Result<GeneratorId> {
        let id = GeneratorId(self.next_sequence());
        self.dylib(face)?.generators.push((id, Arc::clone(generator), cost));
        Ok(id)
    }

    pub(crate) fn remove_generator(
        &mut self,
        face: &Face,
        id: GeneratorId,
    ) -> Option<Arc<dyn Generator>> {
        let generators = &mut self.dylibs.get_mut(face.key)?.generators;
        let position = generators.iter().position(|(other, ..)| *other == id)?;
        Some(generators.remove(position).1)
    }

    pub(crate) fn is_defined(&self, face: &Face, name: &Name) -> bool {
        self.dylibs.get(face.key).is_some_and(|dylib| dylib.symbols.contains_key(name))
    }

    /// Has the query wait for the next generator of the dylib at `position` in its order, and says
    /// whether there was one to wait for.
    pub(super) fn ask_generator(&mut self, key: QueryKey, position: usize) -> bool {
        let query = &self.queries[key];
        let home = query.order[position].0;
        let dylib = &self.dylibs[home];
        let next = dylib.generators.iter().find(|(id, ..)| Some((position, *id)) > query.asked);
        let Some((id, generator, cost)) = next.cloned() else { return false };
        let busy = (query.wanted.iter().filter(|wanted| wanted.home.is_none()))
            .find_map(|wanted| Some(dylib.generating.get(&wanted.name)?.0));
        if busy.is_some_and(|generation| self.join(key, generation)) {
            return true;
        }

        let origin = self.dylibs[home].face.name.clone();
        let (names, waiting) = (Vec::new(), vec![key]);
        let flight = InFlight { dylib: home, origin, names, waiting, suspended_on: None };
        let generation = self.generations.insert(flight);
        let (query, dylib) = (&mut self.queries[key], &mut self.dylibs[home]);
        let (mut names, mut required) = (Vec::new(), Vec::new());
        for wanted in &query.wanted {
            if wanted.home.is_some() || dylib.symbols.contains_key(&wanted.name) {
                continue;
            }
            let claim = dylib.generating.entry(wanted.name.clone()).or_insert_with(|| {
                names.push(wanted.name.clone());
                required.push(false);
                (generation, names.len() - 1)
            });
            if claim.0 == generation {
                required[claim.1] |= wanted.need == Need::Required;
            }
        }
        if names.is_empty() {
            self.generations.remove(generation);
            return false;
        }
        query.asked = Some((position, id));
        query.generation = Some(generation);
        self.generations[generation].names.clone_from(&names);
        let request = Request { face: Arc::clone(&dylib.face), key: generation, names, required };
        self.jobs.push(Job::generate(request, generator, cost, query.urgency));
        true
    }

    /// Waits for another query's generator, unless that is itself waiting for this query: two
    /// dylibs may well re-export from each other.
    fn join(&mut self, key: QueryKey, generation: GenerationKey) -> bool {
        self.queries[key].generation = Some(generation);
        self.generations[generation].waiting.push(key);
        let joined = !self.waits_for_itself(key);
        if joined {
            self.promote_generation(key, generation);
        } else {
            self.queries[key].generation = None;
            self.generations[generation].waiting.pop();
        }
        joined
    }

    fn promote_generation(&mut self, key: QueryKey, generation: GenerationKey) {
        if self.queries[key].urgency == crate::Urgency::Urgent {
            self.effects.push(super::Effect::Promote(super::Actor::Generation(generation)));
        }
    }

    /// Lets the waiting queries search on. A failure goes only to the one that asked: the others
    /// may need different names, and will ask for themselves.
    pub(crate) fn end_generation(&mut self, key: GenerationKey, failure: Option<&Error>) {
        let Some(flight) = self.generations.remove(key) else { return };
        if let Some(dylib) = self.dylibs.get_mut(flight.dylib) {
            flight.names.iter().for_each(|name| _ = dylib.generating.remove(name));
        }
        if let Some(query) = flight.suspended_on {
            self.disown_query(query);
        }
        if let Some(error) = failure {
            self.finish_query(flight.waiting[0], Err(error.clone()));
        }
        for key in flight.waiting {
            if let Some(query) = self.queries.get_mut(key).filter(|query| !query.has_ended()) {
                query.generation = None;
                self.search(key);
            }
        }
    }

    /// Stops waiting for the generators of a dylib that has been removed.
    pub(super) fn end_generations_of(&mut self, dylib: DylibKey, error: &Error) {
        let flights = self.generations.iter().filter(|(_, flight)| flight.dylib == dylib);
        for key in flights.map(|(key, _)| key).collect::<Vec<_>>() {
            self.end_generation(key, Some(error));
        }
    }
}
