//! Sections that are collected across objects, between the two symbols of a [`TableBound`].
//!
//! Objects are linked one by one, but these sections must lie side by side, in the order in which
//! the objects were defined. So, if anything in the dylib refers to the bounds, each contributor
//! waits for the one before it and appends to the same reserved memory. A reader waits for the
//! last. A contribution stays between the bounds for as long as a later one or a reader lives.

use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{
    Address, Allocation, Dylib, Extent, Lookup, Name, Resolved, Responsibility, Scope, Segment,
    Segments, Set, TableBound, Write,
};

use super::Link;
use super::layout::Part;
use super::placement::around;
use crate::LinkError;
use crate::error::Result;
use crate::input::{Binding, Input, LinkerSymbol, Role, SectionKind, Usage};
use crate::linker::Program;

/// The least address space that a collection reserves. Only what is used takes memory.
const ROOM: u64 = 16 << 20;

/// A unit as a member of a set.
type Member = (Dylib, Name);

/// Where every linked object has put its sections.
#[derive(Default)]
pub(crate) struct Collections(Lock<HashMap<Member, Weak<Slot>>>);

struct Collection {
    memory: Box<dyn Allocation>,
    end: Address,
    free: Address,
}

/// Where one object's sections of one name are.
struct Slot {
    program: Arc<Program>,
    member: Member,
    /// What holds them and those of all earlier members, and nothing else, if anything does.
    so_far: Option<Range<Address>>,
    collection: Option<Arc<Lock<Collection>>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _entry = self.program.collections.0.lock().remove_entry(&self.member);
    }
}

impl Collections {
    fn slot(&self, dylib: &Dylib, member: &Name) -> Option<Arc<Slot>> {
        self.0.lock().get(&(dylib.clone(), member.clone()))?.upgrade()
    }
}

/// A search, backwards through a set, for the nearest member that has a slot.
struct Search {
    set: Set,
    /// The member to wait for next, until the search is over.
    awaited: Option<Name>,
    found: Option<Arc<Slot>>,
}

impl Search {
    fn new(dylib: &Dylib, set: Set, before: Option<&Name>) -> Self {
        Self { awaited: dylib.last_member(&set, before), set, found: None }
    }

    /// Goes on, now that the awaited member has been resolved.
    fn step(&mut self, dylib: &Dylib, collections: &Collections) {
        let Some(member) = self.awaited.take() else { return };
        self.found = collections.slot(dylib, &member);
        if self.found.is_none() {
            // Its section was optimised away, or lost to another copy.
            self.awaited = dylib.last_member(&self.set, Some(&member));
        }
    }
}

/// A reference to the start or the end of a section.
pub(super) struct Bound {
    symbol: usize,
    section: Name,
    is_start: bool,
    last: Search,
}

/// The sections of one name in the object being linked.
pub(super) struct Contribution {
    /// Absent if the unit's interface did not foresee the sections.
    member: Option<Member>,
    name: Name,
    sections: Vec<u32>,
    /// Whether they go to the collection, and not with the object's other sections.
    shared: bool,
    previous: Search,
    collection: Option<Arc<Lock<Collection>>>,
    pub(super) part: Part,
    pub(super) address: Address,
}

impl Link {
    /// Finds the object's contributions, and its references to bounds.
    pub(super) fn find_collections(&mut self, responsibility: &Responsibility) -> Result<()> {
        let (dylib, input) = (responsibility.dylib(), &mut self.input);
        let mut numbers = HashMap::default();
        for (index, section) in (0..).zip(&input.sections) {
            if section.role != Role::Collected || !section.is_loaded() {
                continue;
            }
            let name = input.name(&section.name);
            let number = *numbers.entry(name.clone()).or_insert(self.contributions.len());
            if number == self.contributions.len() {
                self.contributions.push(Contribution::new(responsibility, name)?);
            }
            self.contributions[number].shared &= section.kind != SectionKind::Code;
            self.contributions[number].sections.push(index);
        }
        for (number, contribution) in (0..).zip(&self.contributions).filter(|(_, c)| c.shared) {
            for &section in &contribution.sections {
                input.sections[section as usize].role = Role::Contribution(number);
            }
        }

        for index in 0..input.symbols.len() {
            let symbol = &input.symbols[index];
            if symbol.binding != Binding::Import || symbol.usage == Usage::None {
                continue;
            }
            let Some(TableBound { table: section, is_start, always_exists, .. }) =
                TableBound::of(input.text(&symbol.name))
            else {
                continue;
            };
            let last = Search::new(dylib, Set::Named(section.clone()), None);
            if always_exists || last.awaited.is_some() || numbers.contains_key(&section) {
                input.symbols[index].binding = Binding::Linker(LinkerSymbol::SectionBound);
                self.bounds.push(Bound { symbol: index, section, is_start, last });
            }
        }
        Ok(())
    }

    /// Waits until each contribution knows which slot it follows.
    pub(super) fn await_predecessors(
        self: Box<Self>,
        responsibility: Responsibility,
        then: fn(Box<Self>, Responsibility),
    ) {
        self.search(responsibility, then, |link| {
            link.contributions.iter_mut().filter(|c| c.shared).map(|c| &mut c.previous).collect()
        });
    }

    /// Waits for the last contributor to each section whose bounds the object refers to.
    pub(super) fn await_bounds(
        self: Box<Self>,
        responsibility: Responsibility<Resolved>,
        then: fn(Box<Self>, Responsibility<Resolved>),
    ) {
        self.search(responsibility, then, |link| {
            link.bounds.iter_mut().map(|b| &mut b.last).collect()
        });
    }

    fn search<Stage: Send + 'static>(
        mut self: Box<Self>,
        responsibility: Responsibility<Stage>,
        then: fn(Box<Self>, Responsibility<Stage>),
        searches: fn(&mut Self) -> Vec<&mut Search>,
    ) {
        let awaited: Vec<_> =
            searches(&mut self).iter().filter_map(|s| s.awaited.clone()).collect();
        if awaited.is_empty() {
            return then(self, responsibility);
        }
        let lookup = awaited.into_iter().fold(Lookup::new(), Lookup::weak);
        let lookup = lookup.within([(responsibility.dylib().clone(), Scope::All)]);
        responsibility.lookup(lookup, move |responsibility, _| {
            let program = Arc::clone(&self.settings.program);
            for search in searches(&mut self) {
                search.step(responsibility.dylib(), &program.collections);
            }
            self.search(responsibility, then, searches);
        });
    }

    /// Appends each contribution to its predecessor's collection, or else begins a new one.
    pub(super) fn place_contributions(&mut self) -> Result<()> {
        for index in 0..self.contributions.len() {
            let Contribution { shared: true, previous, part, .. } = &self.contributions[index]
            else {
                continue;
            };
            let appended = previous.found.as_ref().and_then(|previous| {
                let (collection, so_far) =
                    previous.collection.as_ref().zip(previous.so_far.as_ref())?;
                let address = collection.lock().append(so_far.end, part.extent)?;
                Some((Arc::clone(collection), address))
            });
            let (collection, address) =
                appended.map_or_else(|| self.begin_collection(part.extent), Ok)?;
            let contribution = &mut self.contributions[index];
            (contribution.collection, contribution.address) = (Some(collection), address);
        }
        Ok(())
    }

    /// The memory is writable, since it is if any one contribution is, and later ones are unknown.
    fn begin_collection(&self, first: Extent) -> Result<(Arc<Lock<Collection>>, Address)> {
        let room = Extent { size: ROOM + 4 * first.size, align: first.align.max(64) };
        let segments =
            Segments::from_fn(|s| if s == Segment::Data { room } else { Extent::default() });
        let memory = self.allocate(segments, 0, around(self.code))?;
        let start = memory.address(Segment::Data);
        let collection = Collection { memory, end: start + room.size, free: start + first.size };
        Ok((Arc::new(Lock::new(collection)), start))
    }

    /// Records the slots, for later contributors and for readers.
    pub(super) fn publish_contributions(&mut self) {
        for contribution in &self.contributions {
            let Some(member) = &contribution.member else { continue };
            let slot = Arc::new(Slot {
                program: Arc::clone(&self.settings.program),
                member: member.clone(),
                so_far: contribution.so_far(&self.input),
                collection: contribution.collection.clone(),
            });
            self.settings
                .program
                .collections
                .0
                .lock()
                .insert(member.clone(), Arc::downgrade(&slot));
            self.loaded.registrations.push(Box::new(slot));
        }
    }

    pub(super) fn bind_bounds(&mut self) -> Result<()> {
        for Bound { symbol, section, is_start, last } in self.bounds.drain(..) {
            let unforeseen =
                self.contributions.iter().find(|c| c.name == section && c.member.is_none());
            let range = match (last.found, unforeseen) {
                (Some(last), None) => last.so_far.clone(),
                (None, Some(own)) => own.so_far(&self.input),
                // Empty, and within reach.
                (None, None) => Some(self.code..self.code),
                (Some(_), Some(_)) => None,
            };
            let range = range.ok_or(LinkError::ScatteredSection { section })?;
            let address = if is_start { range.start } else { range.end };
            self.input.symbols[symbol].binding = Binding::Bound(address.into());
        }
        Ok(())
    }

    pub(super) fn write_contributions(&self) -> Result<()> {
        for Contribution { collection, part, address, .. } in &self.contributions {
            let Some(mut collection) = collection.as_ref().map(|c| c.lock()) else { continue };
            let offset = address.get() - collection.memory.address(Segment::Data).get();
            let bytes = &self.image[part.staged.clone()];
            collection.memory.write(&[Write { segment: Segment::Data, offset, bytes }])?;
        }
        Ok(())
    }
}

impl Contribution {
    fn new(responsibility: &Responsibility, name: Name) -> Result<Self> {
        let (dylib, set) = (responsibility.dylib(), Set::Named(name.clone()));
        let (member, readers) = (responsibility.membership(&set), Set::Readers(name.clone()));
        let last_reader = dylib.last_member(&readers, None);
        // Assembly inside a function can make a section that the interface of its IR does not
        // tell of. Only this object's own references can then know of it.
        if member.is_none()
            && last_reader.is_some()
            && (last_reader != responsibility.membership(&readers)
                || dylib.last_member(&readers, last_reader.as_ref()).is_some())
        {
            return Err(LinkError::ScatteredSection { section: name });
        }
        Ok(Self {
            shared: member.is_some() && last_reader.is_some(),
            previous: Search::new(dylib, set, member.as_ref()),
            member: member.map(|member| (dylib.clone(), member)),
            name,
            sections: Vec::new(),
            collection: None,
            part: Part::default(),
            address: Address::NULL,
        })
    }

    /// See [`Slot::so_far`].
    fn so_far(&self, input: &Input) -> Option<Range<Address>> {
        let (start, size) = match self.sections[..] {
            _ if self.shared => (self.address, self.part.extent.size),
            [only] => (input.sections[only as usize].address, input.sections[only as usize].size),
            _ => return None,
        };
        match &self.previous.found {
            None => self.previous.awaited.is_none().then_some(start..start + size),
            Some(previous) => {
                let (theirs, ours) = previous.collection.as_ref().zip(self.collection.as_ref())?;
                Arc::ptr_eq(theirs, ours).then_some(previous.so_far.as_ref()?.start..start + size)
            }
        }
    }
}

impl Collection {
    /// Takes room for `extent`, provided that nothing has been appended since `after`.
    fn append(&mut self, after: Address, extent: Extent) -> Option<Address> {
        let start = Address::new(self.free.get().next_multiple_of(extent.align));
        (self.free == after && start + extent.size <= self.end).then(|| {
            self.free = start + extent.size;
            start
        })
    }
}
