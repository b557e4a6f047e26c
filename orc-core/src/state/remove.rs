//! Trackers, and taking symbols and dylibs away.

use std::mem::take;
use std::sync::Arc;

use super::{DylibKey, Effect, Stage, State, Status, TrackerKey, TrackerState};
use crate::dylib::Face;
use crate::error::contain;
use crate::{Error, Flags, Name, Result, TrackerId};

impl State {
    /// A tracker of a dylib that has been removed is valid, and refuses every definition.
    pub(crate) fn create_tracker(&mut self, face: &Face) -> TrackerKey {
        let Some(dylib) = self.dylibs.get_mut(face.key) else { return TrackerKey::default() };
        let position = dylib.trackers.len();
        let key = self.trackers.insert(TrackerState { position, ..TrackerState::default() });
        dylib.trackers.push(key);
        key
    }

    pub(crate) fn default_tracker(&mut self, face: &Face) -> Result<TrackerKey> {
        Ok(self.dylib(face)?.tracker)
    }

    /// Moves all that `from` tracks to `to`, which is of the same dylib.
    pub(crate) fn transfer(&mut self, dylib: DylibKey, from: TrackerKey, to: TrackerKey) {
        let Some([source, target]) = self.trackers.get_disjoint_mut([from, to]) else { return };
        for name in take(&mut source.names) {
            if let Some(entry) = self.dylibs[dylib].symbols.get_mut(&name) {
                (entry.tracker, entry.position) = (to, target.names.len() as u32);
                entry.node().into_iter().for_each(|node| self.nodes[node].tracker = to);
            }
            target.names.push(name);
        }
        for manager in &self.managers {
            contain(|| manager.transferred(TrackerId(from), TrackerId(to)));
        }
    }

    /// Removes all that the tracker tracks.
    pub(crate) fn clear_tracker(&mut self, dylib: DylibKey, key: TrackerKey) {
        while let Some(name) = self.trackers.get(key).and_then(|t| t.names.last().cloned()) {
            self.remove_symbol(dylib, &name);
        }
        if self.trackers.contains_key(key) {
            let managers = self.managers.iter().rev().map(Arc::clone);
            self.effects.extend(managers.map(|manager| Effect::TrackerRemoved(manager, key)));
        }
    }

    /// Forgets a tracker that tracks nothing.
    pub(crate) fn delete_tracker(&mut self, dylib: DylibKey, key: TrackerKey) {
        let Some(TrackerState { position, .. }) = self.trackers.remove(key) else { return };
        let trackers = &mut self.dylibs[dylib].trackers;
        trackers.swap_remove(position);
        if let Some(&moved) = trackers.get(position) {
            self.trackers[moved].position = position;
        }
    }

    /// Removes `names`, all or none.
    pub(crate) fn remove_symbols(&mut self, face: &Face, names: &[Name]) -> Result<()> {
        let symbols = &self.dylib(face)?.symbols;
        let missing = names.iter().filter(|name| !symbols.contains_key(name));
        let missing: Arc<[Name]> = missing.cloned().collect();
        if !missing.is_empty() {
            return Err(Error::Missing { names: missing, needed_by: None });
        }
        names.iter().for_each(|name| self.remove_symbol(face.key, name));
        Ok(())
    }

    pub(super) fn remove_symbol(&mut self, key: DylibKey, name: &Name) {
        let dylib = &mut self.dylibs[key];
        let Some(entry) = dylib.symbols.remove(name) else { return };
        dylib.by_address.remove(name, &entry);
        if entry.flags.contains(Flags::SIDE_EFFECTS_ONLY) {
            dylib.leave_set(name);
        }
        let names = &mut self.trackers[entry.tracker].names;
        names.swap_remove(entry.position as usize);
        if let Some(moved) =
            names.get(entry.position as usize).and_then(|n| dylib.symbols.get_mut(n))
        {
            moved.position = entry.position;
        }
        match entry.status {
            Status::Ready { code, .. } => {
                dylib.face.addresses.remove(name);
                self.released.extend(code);
            }
            Status::Failed(error) => self.drop_later(error),
            Status::Pending(pending) => {
                pending.waiters.into_iter().for_each(|waiter| self.withdraw(waiter, name));
                let node = &mut self.nodes[pending.node];
                node.owned -= 1;
                if matches!(node.stage, Stage::Lazy(_)) {
                    node.forget_names_if_none_owned();
                    self.discard(pending.node, name.clone());
                } else if node.owned == 0 {
                    // Its other names say more than one that was made up for a set.
                    let name = node.names.first().unwrap_or(name).clone();
                    self.fail_node(pending.node, &Error::Removed { name });
                }
            }
        }
    }

    pub(crate) fn remove_dylib(&mut self, key: DylibKey) {
        let Some(dylib) = self.dylibs.get_mut(key) else { return };
        let error = Error::DylibRemoved { dylib: dylib.face.name.clone() };
        let mut trackers = take(&mut dylib.trackers);
        trackers.push(dylib.tracker);
        let mut nodes: Vec<_> = dylib.symbols.values().filter_map(|entry| entry.node()).collect();
        nodes.sort_unstable();
        for node in nodes {
            self.fail_node(node, &error);
        }
        for tracker in trackers {
            self.clear_tracker(key, tracker);
            self.trackers.remove(tracker);
        }
        if let Some(dylib) = self.dylibs.remove(key) {
            self.end_generations_of(&dylib, &error);
            self.drop_later(dylib);
        }
    }
}
