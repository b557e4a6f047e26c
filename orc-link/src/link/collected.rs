//! Sections that are collected across objects, between `__start_NAME` and `__stop_NAME`.
//!
//! Objects are linked one by one, but these sections must lie side by side, in the order in which
//! the objects were defined. So, if anything in the dylib refers to the bounds, each contributor
//! waits for the one before it and appends to the same reserved memory. A reader waits for them all.

use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{
    Address, Allocation, Dylib, Extent, Lookup, Name, Resolved, Responsibility, Scope, Segment,
    Segments, Set, Write,
};

use super::Link;
use super::layout::Part;
use super::placement::around;
use crate::LinkError;
use crate::error::Result;
use crate::input::{Binding, LinkerSymbol, Role, SectionKind, Usage};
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
    /// Absent if they do not lie together.
    range: Option<Range<Address>>,
    collection: Option<Arc<Lock<Collection>>>,
    /// The member whose slot comes right before this one in the collection.
    follows: Option<Name>,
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

/// The sections of one name in the object being linked.
pub(super) struct Contribution {
    set: Set,
    member: Member,
    sections: Vec<u32>,
    /// Whether they go to the collection, and not with the object's other sections.
    shared: bool,
    /// The nearest earlier member that may have a slot and has not been waited for.
    awaited: Option<Name>,
    previous: Option<Arc<Slot>>,
    collection: Option<Arc<Lock<Collection>>>,
    pub(super) part: Part,
    pub(super) address: Address,
}

fn members_lookup(dylib: &Dylib, members: impl IntoIterator<Item = Name>) -> Lookup {
    members.into_iter().fold(Lookup::new(), Lookup::weak).within([(dylib.clone(), Scope::All)])
}

impl Link {
    /// Finds the object's contributions, and its references to bounds.
    pub(super) fn find_collections(&mut self, responsibility: &Responsibility) {
        let (dylib, input) = (responsibility.dylib(), &mut self.input);
        let mut numbers = HashMap::default();
        for (index, section) in (0..).zip(&input.sections) {
            if section.role != Role::Collected || !section.is_loaded() {
                continue;
            }
            let name = input.name(&section.name);
            let number = *numbers.entry(name.clone()).or_insert_with(|| {
                let set = Set::Named(name.clone());
                let member = responsibility.membership(&set)?;
                let shared = dylib.last_member(&Set::Readers(name), None).is_some();
                self.contributions.push(Contribution {
                    awaited: dylib.last_member(&set, Some(&member)),
                    set,
                    member: (dylib.clone(), member),
                    sections: Vec::new(),
                    shared,
                    previous: None,
                    collection: None,
                    part: Part::default(),
                    address: Address::NULL,
                });
                Some(self.contributions.len() - 1)
            });
            if let Some(contribution) = number.map(|number| &mut self.contributions[number]) {
                contribution.shared &= section.kind != SectionKind::Code;
                contribution.sections.push(index);
            }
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
            let name = input.text(&symbol.name);
            if let Some(Set::Readers(section)) = Set::readers_of_bound(name)
                && dylib.last_member(&Set::Named(section), None).is_some()
            {
                let is_start = name.starts_with(b"__start_");
                let bound =
                    if is_start { LinkerSymbol::SectionStart } else { LinkerSymbol::SectionStop };
                input.symbols[index].binding = Binding::Linker(bound);
            }
        }
    }

    /// Waits until each contribution knows which slot it follows.
    pub(super) fn await_predecessors(
        mut self: Box<Self>,
        responsibility: Responsibility,
        then: fn(Box<Self>, Responsibility),
    ) {
        let shared = self.contributions.iter().filter(|contribution| contribution.shared);
        let awaited: Vec<_> =
            shared.filter_map(|contribution| contribution.awaited.clone()).collect();
        if awaited.is_empty() {
            return then(self, responsibility);
        }
        let lookup = members_lookup(responsibility.dylib(), awaited);
        responsibility.lookup(lookup, move |responsibility, _| {
            let (dylib, collections) = (responsibility.dylib(), &self.settings.program.collections);
            for contribution in self.contributions.iter_mut().filter(|c| c.shared) {
                let Some(member) = contribution.awaited.take() else { continue };
                contribution.previous = collections.slot(dylib, &member);
                if contribution.previous.is_none() {
                    // Its section was optimised away, or lost to another copy.
                    contribution.awaited = dylib.last_member(&contribution.set, Some(&member));
                }
            }
            self.await_predecessors(responsibility, then);
        });
    }

    /// Appends each contribution to its predecessor's collection, or else begins a new one.
    pub(super) fn place_contributions(&mut self) -> Result<()> {
        for index in 0..self.contributions.len() {
            let Contribution { shared: true, previous, part, .. } = &self.contributions[index]
            else {
                continue;
            };
            let extent = part.extent;
            let appended = previous.as_ref().and_then(|previous| {
                let (collection, range) =
                    previous.collection.as_ref().zip(previous.range.as_ref())?;
                let address = collection.lock().append(range.end, extent)?;
                Some((Arc::clone(collection), address))
            });
            let (collection, address) = match appended {
                Some(appended) => appended,
                None => {
                    self.contributions[index].previous = None;
                    self.begin_collection(extent)?
                }
            };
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
        for contribution in &mut self.contributions {
            let range = match contribution.sections[..] {
                _ if contribution.shared => {
                    Some((contribution.address, contribution.part.extent.size))
                }
                [only] => self.input.sections.get(only as usize).map(|s| (s.address, s.size)),
                _ => None,
            };
            let slot = Arc::new(Slot {
                program: Arc::clone(&self.settings.program),
                member: contribution.member.clone(),
                range: range.map(|(start, size)| start..start + size),
                collection: contribution.collection.clone(),
                follows: contribution.previous.take().map(|previous| previous.member.1.clone()),
            });
            let slots = &self.settings.program.collections.0;
            slots.lock().insert(contribution.member.clone(), Arc::downgrade(&slot));
            self.loaded.registrations.push(Box::new(slot));
        }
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

    /// Waits for every contributor to the sections whose bounds the object refers to, and binds those.
    pub(super) fn await_bounds(
        mut self: Box<Self>,
        responsibility: Responsibility<Resolved>,
        then: fn(Box<Self>, Responsibility<Resolved>),
    ) {
        let dylib = responsibility.dylib();
        let mut bounds = Vec::new();
        for (index, symbol) in self.input.symbols.iter().enumerate() {
            if let Binding::Linker(bound @ (LinkerSymbol::SectionStart | LinkerSymbol::SectionStop)) =
                symbol.binding
                && let Some(Set::Readers(section)) =
                    Set::readers_of_bound(self.input.text(&symbol.name))
            {
                let set = Set::Named(section.clone());
                let earlier = |member: &Name| dylib.last_member(&set, Some(member));
                let members: Vec<_> =
                    std::iter::successors(dylib.last_member(&set, None), earlier).collect();
                bounds.push((index, bound, section, members));
            }
        }
        if bounds.is_empty() {
            return then(self, responsibility);
        }
        let lookup = members_lookup(dylib, bounds.iter().flat_map(|(.., members)| members.clone()));
        responsibility.lookup(lookup, move |responsibility, _| {
            for (index, bound, section, members) in bounds {
                let collections = &self.settings.program.collections;
                let slots = members
                    .iter()
                    .rev()
                    .filter_map(|m| collections.slot(responsibility.dylib(), m));
                let Some(range) = enclose(&slots.collect::<Vec<_>>(), self.code) else {
                    return responsibility.fail(LinkError::ScatteredSection { section });
                };
                let address =
                    if bound == LinkerSymbol::SectionStart { range.start } else { range.end };
                self.input.symbols[index].binding = Binding::Bound(address.into());
            }
            then(self, responsibility);
        });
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

/// The range that holds `slots` and nothing else, if there is one. With no slots it is empty, at
/// an address that the reader can reach.
fn enclose(slots: &[Arc<Slot>], reader: Address) -> Option<Range<Address>> {
    let Some((first, last)) = slots.first().zip(slots.last()) else { return Some(reader..reader) };
    let adjacent = slots.windows(2).all(|pair| pair[1].follows.as_ref() == Some(&pair[0].member.1));
    Some(first.range.as_ref()?.start..last.range.as_ref()?.end).filter(|_| adjacent)
}
