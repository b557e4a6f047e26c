//! Binding the names of a lookup to definitions.

use std::mem::take;

use super::query::{Need, Wanted};
use super::{Entry, QueryKey, State, Status};
use crate::dylib::Face;
use crate::{Error, Flags, Name, Scope, Set, Symbol};

impl Entry {
    pub(super) fn symbol(&self) -> Symbol {
        let (value, code) = match &self.status {
            Status::Ready { value, code } => (*value, code.clone()),
            Status::Pending(pending) => (pending.value, None),
            Status::Failed(_) => (None, None),
        };
        Symbol { flags: self.flags, value, signature: self.signature.clone(), code }
    }

    fn is_visible(&self, scope: Scope) -> bool {
        scope == Scope::All || self.flags.contains(Flags::EXPORTED)
    }
}

impl State {
    pub(crate) fn exported_names(&self, face: &Face) -> Vec<Name> {
        let symbols = self.dylibs.get(face.key).into_iter().flat_map(|dylib| &dylib.symbols);
        let exported = symbols.filter(|(_, entry)| entry.is_visible(Scope::Exported));
        exported.map(|(name, _)| name.clone()).collect()
    }

    /// The dylib's own definition of `name`, if a lookup would find it and have nothing to do.
    pub(crate) fn ready_symbol(&mut self, face: &Face, name: &Name) -> Option<Symbol> {
        let dylib = self.dylibs.get_mut(face.key)?;
        let &(_, scope) = dylib.order.first().filter(|(first, _)| *first == face.key)?;
        let entry = dylib.symbols.get_mut(name).filter(|entry| entry.is_visible(scope))?;
        let Status::Ready { code, .. } = &entry.status else { return None };
        code.as_ref().is_none_or(crate::Code::is_started).then(|| {
            entry.requested = true;
            entry.symbol()
        })
    }

    /// Binds every name, from the beginning: things may have changed while a generator ran.
    pub(super) fn search(&mut self, key: QueryKey) {
        let query = &mut self.queries[key];
        query.wanted.iter_mut().for_each(|wanted| wanted.home = None);
        let mut unbound = query.wanted.len();
        for position in 0..query.order.len() {
            let query = &mut self.queries[key];
            let (home, scope) = query.order[position];
            let Some(dylib) = self.dylibs.get(home) else { continue };
            if dylib.symbols.is_empty() && dylib.generators.is_empty() {
                continue;
            }
            for wanted in query.wanted.iter_mut().filter(|wanted| wanted.home.is_none()) {
                if dylib.symbols.get(&wanted.name).is_some_and(|entry| entry.is_visible(scope)) {
                    wanted.home = Some(home);
                    unbound -= 1;
                }
            }
            if unbound == 0 {
                break;
            }
            if self.ask_generator(key, position) {
                return;
            }
        }
        self.add_members(key);
        match self.obstacle(key) {
            Some(error) => self.finish_query(key, Err(error)),
            None => self.attach(key),
        }
    }

    fn add_members(&mut self, key: QueryKey) {
        let query = &mut self.queries[key];
        for set in take(&mut query.members_of) {
            for &(home, _) in query.order.iter() {
                let Some(dylib) = self.dylibs.get_mut(home) else { continue };
                let members = dylib.sets.get(&set).into_iter().flat_map(|set| set.values());
                for name in members.cloned().collect::<Vec<_>>() {
                    let started = matches!(&dylib.symbols[&name].status,
                        Status::Ready { code, .. } if code.as_ref().is_none_or(|c| c.is_started()));
                    if set == Set::Initializers && started {
                        dylib.leave_set(&name);
                    } else {
                        query.wanted.push(Wanted {
                            name,
                            need: Need::Member,
                            home: Some(home),
                            asked: None,
                        });
                    }
                }
            }
        }
    }

    /// Why the query must fail before it has anything materialized.
    fn obstacle(&self, key: QueryKey) -> Option<Error> {
        let query = &self.queries[key];
        let missing = query.wanted.iter().filter(|w| w.home.is_none() && w.is_required());
        let missing: Vec<_> = missing.map(|wanted| wanted.name.clone()).collect();
        if !missing.is_empty() {
            let needed_by = query.dependent.map(|node| self.nodes[node].origin.clone());
            return Some(Error::Missing { names: missing.into(), needed_by });
        }
        query.wanted.iter().find_map(|wanted| {
            match &self.dylibs[wanted.home?].symbols[&wanted.name].status {
                Status::Failed(error) => Some(Error::clone(error)),
                _ => None,
            }
        })
    }
}
