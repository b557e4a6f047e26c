//! Asking generators for names that a dylib lacks, each name once at a time.

use std::sync::Arc;

use super::query::Need;
use super::{Actor, DylibKey, DylibState, Effect, GenerationKey, QueryKey, Seen, State};
use crate::dispatch::scheduler::Job;
use crate::dylib::Face;
use crate::generator::Request;
use crate::{Cost, Error, Generator, GeneratorId, Name, Result, Urgency};

/// A generator at work on some names.
pub(super) struct InFlight {
    pub(super) dylib: DylibKey,
    generator: GeneratorId,
    sequence: u64,
    pub(super) origin: Name,
    pub(super) names: Vec<Name>,
    required: Vec<bool>,
    /// The query that asked, and then those that need one of the same names.
    pub(super) waiting: Vec<(QueryKey, Stake)>,
    pub(super) suspended_on: Option<QueryKey>,
}

/// How much of a generation a query would have asked for itself.
#[derive(Clone, Copy)]
pub(super) enum Stake {
    Whole,
    Part,
}

/// One name of one generation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    generation: GenerationKey,
    index: usize,
}

/// A generator's place in a search, where `position` is that of its dylib.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    position: usize,
    generator: GeneratorId,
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
        let home = self.queries[key].order[position].0;
        (0..self.dylibs[home].generators.len()).any(|index| {
            let (query, dylib) = (&self.queries[key], &self.dylibs[home]);
            let turn = Turn { position, generator: dylib.generators[index].0 };
            let open = query.wanted.iter().enumerate().filter(|(_, wanted)| {
                wanted.home.is_none()
                    && wanted.asked < Some(turn)
                    && !dylib.symbols.contains_key(&wanted.name)
            });
            let open: Vec<_> = open.map(|(index, _)| index).collect();
            self.join_any(key, turn, &open) || self.begin_generation(key, turn, index, &open)
        })
    }

    /// Waits for a generation that has one of the `open` names already, unless that is itself
    /// waiting for this query: two dylibs may well re-export from each other.
    fn join_any(&mut self, key: QueryKey, turn: Turn, open: &[usize]) -> bool {
        let query = &self.queries[key];
        let generating = &self.dylibs[query.order[turn.position].0].generating;
        let busy = open.iter().filter_map(|&index| {
            let claim = generating.get(&(turn.generator, query.wanted[index].name.clone()))?;
            Some((*claim, index))
        });
        let mut busy: Vec<_> = busy.collect();
        busy.sort_unstable();
        busy.chunk_by(|(a, _), (b, _)| a.generation == b.generation)
            .any(|shared| self.join(key, turn, shared))
    }

    /// `shared` pairs names of one generation with their places in the query.
    fn join(&mut self, key: QueryKey, turn: Turn, shared: &[(Claim, usize)]) -> bool {
        let generation = shared[0].0.generation;
        self.queries[key].generation = Some(generation);
        self.generations[generation].waiting.push((key, Stake::Part));
        let is_cycle = self.waits_for_itself(key);
        let (query, flight) = (&mut self.queries[key], &mut self.generations[generation]);
        flight.waiting.pop();
        if is_cycle {
            query.generation = None;
            return false;
        }
        // An answer that is no older than the query will do for it too. If each asked for itself,
        // n queries for a name that does not exist would wait for each other n² times.
        let mut answered = Seen::default();
        for &(claim, index) in shared.iter().filter(|_| flight.sequence > query.sequence) {
            let wanted = &mut query.wanted[index];
            if flight.required[claim.index] || wanted.need != Need::Required {
                wanted.asked = Some(turn);
                answered.insert(claim.index);
            }
        }
        let stake = if answered.len() == flight.names.len() { Stake::Whole } else { Stake::Part };
        flight.waiting.push((key, stake));
        if query.urgency == Urgency::Urgent {
            self.effects.push(Effect::Promote(Actor::Generation(generation)));
        }
        true
    }

    /// Asks the dylib's generator at `index` for those of the `open` names that it is not busy with.
    fn begin_generation(
        &mut self,
        key: QueryKey,
        turn: Turn,
        index: usize,
        open: &[usize],
    ) -> bool {
        if open.is_empty() {
            return false;
        }
        let sequence = self.next_sequence();
        let query = &mut self.queries[key];
        let home = query.order[turn.position].0;
        let dylib = &mut self.dylibs[home];
        let generation = self.generations.insert(InFlight {
            dylib: home,
            generator: turn.generator,
            sequence,
            origin: dylib.face.name.clone(),
            names: Vec::new(),
            required: Vec::new(),
            waiting: vec![(key, Stake::Whole)],
            suspended_on: None,
        });
        let InFlight { names, required, .. } = &mut self.generations[generation];
        for &index in open {
            let wanted = &mut query.wanted[index];
            wanted.asked = Some(turn);
            let claim = dylib.generating.entry((turn.generator, wanted.name.clone()));
            let claim = claim.or_insert_with(|| {
                names.push(wanted.name.clone());
                required.push(false);
                Claim { generation, index: names.len() - 1 }
            });
            if claim.generation == generation {
                required[claim.index] |= wanted.need == Need::Required;
            }
        }
        if names.is_empty() {
            self.generations.remove(generation);
            return false;
        }
        query.generation = Some(generation);
        let (names, required) = (names.clone(), required.clone());
        let request = Request { face: Arc::clone(&dylib.face), key: generation, names, required };
        let (_, generator, cost) = &dylib.generators[index];
        self.jobs.push(Job::generate(request, Arc::clone(generator), *cost, query.urgency));
        true
    }

    /// Lets the waiting queries search on. A failure goes only to those that need all the names:
    /// the others may not need the one at fault, and will ask for themselves.
    pub(crate) fn end_generation(&mut self, key: GenerationKey, failure: Option<&Error>) {
        let Some(flight) = self.generations.remove(key) else { return };
        if let Some(dylib) = self.dylibs.get_mut(flight.dylib) {
            for name in flight.names {
                dylib.generating.remove(&(flight.generator, name));
            }
        }
        if let Some(query) = flight.suspended_on {
            self.disown_query(query);
        }
        // All at once, so that no search finds another query waiting for what has ended.
        for &(key, _) in &flight.waiting {
            self.queries.get_mut(key).into_iter().for_each(|query| query.generation = None);
        }
        let is_removed = !self.dylibs.contains_key(flight.dylib);
        for (key, stake) in flight.waiting {
            // An annex outlives the dylibs that it searches, and has others to turn to.
            let first = self.queries.get(key).and_then(|query| query.order.first());
            let moves_on = is_removed && first.is_some_and(|it| self.estate(it.0).is_some());
            let Some(query) = self.queries.get_mut(key).filter(|q| !q.has_ended()) else {
                continue;
            };
            match (failure.filter(|_| !moves_on), stake) {
                (Some(error), Stake::Whole) => self.finish_query(key, Err(error.clone())),
                (Some(_), Stake::Part) => {
                    query.wanted.iter_mut().for_each(|wanted| wanted.asked = None);
                    self.search(key);
                }
                (None, _) => self.search(key),
            }
        }
    }

    /// Stops waiting for the generators of a dylib that has been removed.
    pub(super) fn end_generations_of(&mut self, dylib: &DylibState, error: &Error) {
        let mut generations: Vec<_> = dylib.generating.values().map(|c| c.generation).collect();
        generations.sort_unstable();
        for generation in generations {
            self.end_generation(generation, Some(error));
        }
    }
}
