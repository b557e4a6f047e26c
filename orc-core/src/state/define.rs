//! Entering definitions into a dylib, and deciding between two of one name.

use std::sync::atomic::Ordering::Release;

use super::{
    Declarations, DylibKey, Effect, Entry, Lazy, Node, NodeKey, Pending, Seen, Stage, State,
    Status, TrackerKey,
};
use crate::dylib::Face;
use crate::{
    Absolute, Code, Cost, Declaration, Error, Flags, Interface, Name, Result, Set, Unit, Urgency,
};

/// Of two definitions of one name, the greater is used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Weak,
    Common { size: u64 },
    Strong,
}

impl Strength {
    fn of(flags: Flags, size: u64) -> Self {
        if flags.contains(Flags::COMMON) {
            Self::Common { size }
        } else if flags.contains(Flags::WEAK) {
            Self::Weak
        } else {
            Self::Strong
        }
    }
}

/// Where new symbols go, and who is to be named if they clash.
struct Destination<'a> {
    dylib: DylibKey,
    tracker: TrackerKey,
    origin: &'a Name,
}

impl Pending {
    fn new(node: NodeKey) -> Self {
        Self { node, value: None, waiters: smallvec::SmallVec::new() }
    }
}

impl Lazy {
    pub(super) fn new(unit: Box<dyn Unit>, cost: Cost, declarations: Declarations) -> Box<Self> {
        Box::new(Self { unit: Some(unit), cost, declarations, untold: Vec::new(), wanted: false })
    }
}

impl State {
    /// Defines the symbols of `interface`, all or none.
    pub(crate) fn define(
        &mut self,
        face: &Face,
        tracker: Option<TrackerKey>,
        interface: Interface,
        (unit, cost): (Box<dyn Unit>, Cost),
    ) -> Result<()> {
        let Interface { origin, mut symbols, sets } = interface;
        let to = self.destination(face, tracker, &origin);
        let to = match to.and_then(|to| self.check(&to, &symbols).map(|()| to)) {
            Ok(to) => to,
            Err(error) => {
                self.drop_later(unit);
                return Err(error);
            }
        };
        symbols.extend(sets.into_iter().map(|set| self.enrol(to.dylib, set)));
        let node = self.create_node(to.dylib, to.tracker, origin.clone());
        let untold = self.enter_all(&to, node, &mut symbols);
        let mut lazy = Lazy::new(unit, cost, symbols);
        if !untold.is_empty() || lazy.declarations.is_empty() {
            lazy.untold = untold;
            self.effects.extend(lazy.unit.take().map(|unit| Effect::Discard(node, unit)));
        }
        self.nodes[node].stage = Stage::Lazy(lazy);
        Ok(())
    }

    /// Defines symbols that are ready already, all or none. They keep `code` alive.
    pub(crate) fn define_absolutes(
        &mut self,
        face: &Face,
        tracker: Option<TrackerKey>,
        origin: &Name,
        symbols: &[(Declaration, Absolute)],
        code: Option<&Code>,
    ) -> Result<()> {
        let to = self.destination(face, tracker, origin)?;
        self.check(&to, symbols.iter().map(|(declaration, _)| declaration))?;
        for (declaration, absolute) in symbols {
            let ready = || Status::Ready { value: Some(absolute.value), code: code.cloned() };
            self.enter(&to, declaration, ready);
        }
        Ok(())
    }

    /// Adds `symbols` to a node that is materializing, leaving in the list those that did not lose.
    pub(crate) fn claim(&mut self, key: NodeKey, symbols: &mut Declarations) -> Result<()> {
        let node = self.live_node(key)?;
        let (dylib, origin) = (node.dylib, node.origin.clone());
        let to = Destination { dylib, tracker: self.tracker_of(key)?, origin: &origin };
        self.check(&to, &*symbols)?;
        self.enter_all(&to, key, symbols);
        Ok(())
    }

    pub(super) fn create_node(
        &mut self,
        dylib: DylibKey,
        tracker: TrackerKey,
        origin: Name,
    ) -> NodeKey {
        let inherited = self.estate(dylib).map(|estate| estate.sequence);
        let sequence = inherited.unwrap_or_else(|| self.next_sequence());
        self.nodes.insert(Node {
            dylib,
            tracker,
            origin,
            sequence,
            urgency: Urgency::Speculative,
            stage: Stage::Materializing,
            names: smallvec::SmallVec::new(),
            owned: 0,
            suspended_on: None,
            links: super::readiness::Links::default(),
        })
    }

    fn destination<'a>(
        &mut self,
        face: &Face,
        tracker: Option<TrackerKey>,
        origin: &'a Name,
    ) -> Result<Destination<'a>> {
        let default = self.dylib(face)?.tracker;
        Ok(Destination { dylib: face.key, tracker: tracker.unwrap_or(default), origin })
    }

    fn check<'a>(
        &self,
        to: &Destination<'_>,
        symbols: impl IntoIterator<Item = &'a Declaration, IntoIter: ExactSizeIterator>,
    ) -> Result<()> {
        let symbols = symbols.into_iter();
        let mut seen = (symbols.len() > 1)
            .then(|| Seen::with_capacity_and_hasher(symbols.len(), Default::default()));
        for new in symbols {
            let old = self.dylibs[to.dylib].symbols.get(&new.name);
            let first = if seen.as_mut().is_some_and(|seen| !seen.insert(&new.name)) {
                Some(to.origin)
            } else {
                old.filter(|old| self.wins(new, old).is_none()).map(|old| &old.origin)
            };
            if let Some(first) = first.cloned() {
                let (name, second) = (new.name.clone(), to.origin.clone());
                return Err(Error::Duplicate { name, first, second });
            }
        }
        Ok(())
    }

    /// Whether `new` displaces `old` or gives way to it, unless neither can.
    fn wins(&self, new: &Declaration, old: &Entry) -> Option<bool> {
        let in_use = match &old.status {
            Status::Failed(_) => return Some(true),
            Status::Pending(pending) => {
                old.requested || !matches!(self.nodes[pending.node].stage, Stage::Lazy(_))
            }
            Status::Ready { .. } => old.requested,
        };
        let (new, old) = (Strength::of(new.flags, new.size), Strength::of(old.flags, old.size));
        if new != Strength::Strong && new <= old {
            Some(false)
        } else {
            (old != Strength::Strong && !in_use).then_some(true)
        }
    }

    /// Enters `symbols` as pending in `node`, and moves those that lose out of the list.
    fn enter_all(
        &mut self,
        to: &Destination<'_>,
        node: NodeKey,
        symbols: &mut Declarations,
    ) -> Vec<Name> {
        let mut lost = Vec::new();
        self.dylibs[to.dylib].symbols.reserve(symbols.len());
        symbols.retain(|symbol| {
            let won = self.enter(to, symbol, || Status::Pending(Pending::new(node)));
            lost.extend((!won).then(|| symbol.name.clone()));
            won
        });
        let node = &mut self.nodes[node];
        node.names.extend(symbols.iter().map(|symbol| symbol.name.clone()));
        node.owned += symbols.len();
        lost
    }

    fn enter(
        &mut self,
        to: &Destination<'_>,
        symbol: &Declaration,
        status: impl FnOnce() -> Status,
    ) -> bool {
        if let Some(old) = self.dylibs[to.dylib].symbols.get(&symbol.name) {
            if self.wins(symbol, old) != Some(true) {
                return false;
            }
            self.remove_symbol(to.dylib, &symbol.name);
        }
        let names = &mut self.trackers[to.tracker].names;
        let entry = Entry {
            flags: symbol.flags,
            size: symbol.size,
            requested: false,
            tracker: to.tracker,
            position: names.len() as u32,
            origin: to.origin.clone(),
            signature: symbol.signature.clone(),
            status: status(),
        };
        names.push(symbol.name.clone());
        let dylib = &mut self.dylibs[to.dylib];
        dylib.by_address.insert(&symbol.name, &entry);
        dylib.symbols.insert(symbol.name.clone(), Box::new(entry));
        true
    }

    /// Makes up the symbol through which a unit is a member of `set`.
    fn enrol(&mut self, dylib: DylibKey, set: Set) -> Declaration {
        let sequence = self.next_sequence();
        // No object file can hold a name with a zero byte in it.
        let name = Name::new(format!("\0member {sequence}"));
        let dylib = &mut self.dylibs[dylib];
        if set == Set::Initializers {
            dylib.face.has_initializers.store(true, Release);
        }
        dylib.sets.entry(set.clone()).or_default().insert(sequence, name.clone());
        dylib.memberships.insert(name.clone(), (set, sequence));
        Declaration::new(name, Flags::SIDE_EFFECTS_ONLY)
    }
}

impl super::DylibState {
    /// Takes `name` out of its set, if it stands for a member of one.
    pub(super) fn leave_set(&mut self, name: &Name) {
        let Some((set, sequence)) = self.memberships.remove(name) else { return };
        let Some(members) = self.sets.get_mut(&set) else { return };
        members.remove(&sequence);
        if members.is_empty() {
            if set == Set::Initializers {
                self.face.has_initializers.store(false, Release);
            }
            self.sets.remove(&set);
        }
    }
}
