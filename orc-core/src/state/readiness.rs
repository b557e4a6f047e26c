//! Finding out, as nodes are emitted in any order, which have become ready.
//!
//! This is a path-based search for strongly connected components that can pause. An emitted node
//! goes through its dependencies once. At the first that is not ready it stops, *blocked* by it,
//! and resumes from there when that one becomes ready. Blocked nodes thus form trees, each rooted
//! in a node that is not yet emitted. If a root, once emitted, depends on a node of its own tree,
//! the path between them is a cycle and is merged into the root. A node with no dependencies left
//! is ready, with all that were merged into it, and they become one [`Code`].

use std::mem::{replace, swap, take};

use smallvec::{Array, SmallVec, smallvec};

use super::{DylibState, Node, NodeKey, Stage, State, Status};
use crate::Code;
use crate::code::{Component, Resources};
use crate::cycles::Fate;
use crate::fork::Lock;
use crate::startup::Startup;

type Nodes = SmallVec<[NodeKey; 2]>;

#[derive(Default)]
pub(super) struct Links {
    /// Dependencies that were not ready when last seen. One that no longer exists is ready: had
    /// it failed, so would this node have.
    unready: Nodes,
    ready: SmallVec<[Code; 1]>,
    dependents: Nodes,
    blocked_by: Option<NodeKey>,
    /// A node further up the same tree. Trees lose only their roots, so it holds while it exists.
    shortcut: Option<NodeKey>,
    merged_into: Option<NodeKey>,
    /// The nodes merged into this one.
    members: Nodes,
}

impl Links {
    /// The nodes that must be emitted before this one is ready, as far as it knows directly.
    pub(super) fn unready(&self) -> impl Iterator<Item = NodeKey> {
        self.unready.iter().chain(&self.merged_into).copied()
    }

    pub(super) fn dependents(&self) -> impl Iterator<Item = NodeKey> {
        self.dependents.iter().copied()
    }

    pub(super) fn take_ready(&mut self) -> SmallVec<[Code; 1]> {
        take(&mut self.ready)
    }

    pub(super) fn keep_alive(&mut self, code: &Code) {
        if self.ready.last().is_none_or(|last| last.id() != code.id()) {
            self.ready.push(code.clone());
        }
    }
}

/// Appends the shorter list to the longer, so that no element is moved more than log n times.
fn absorb<A: Array>(into: &mut SmallVec<A>, mut other: SmallVec<A>) {
    if into.len() < other.len() {
        swap(into, &mut other);
    }
    into.extend(other);
}

impl State {
    pub(super) fn add_dependency(&mut self, dependent: NodeKey, dependency: NodeKey) {
        let dependents = &mut self.nodes[dependency].links.dependents;
        if dependent != dependency && dependents.last() != Some(&dependent) {
            dependents.push(dependent);
            self.nodes[dependent].links.unready.push(dependency);
            self.cycles.graph_grew();
        }
    }

    pub(crate) fn depend_on(&mut self, key: NodeKey, code: &Code) {
        if let Some(node) = self.nodes.get_mut(key) {
            node.links.keep_alive(code);
        }
    }

    /// Goes on from a node that has just been emitted.
    pub(super) fn advance(&mut self, emitted: NodeKey) {
        let mut unblocked: Nodes = smallvec![emitted];
        while let Some(root) = unblocked.pop() {
            if self.runs_out_of_dependencies(root) {
                self.make_ready(root, &mut unblocked);
            }
        }
    }

    fn runs_out_of_dependencies(&mut self, root: NodeKey) -> bool {
        while let Some(&dependency) = self.nodes[root].links.unready.last() {
            match self.representative(dependency) {
                Some(other) if other != root && self.root_of(other) != root => {
                    self.nodes[root].links.blocked_by = Some(dependency);
                    return false;
                }
                other => {
                    self.nodes[root].links.unready.pop();
                    self.merge_path(other, root);
                }
            }
        }
        true
    }

    /// The node that `key` has been merged into, or itself, unless it is gone.
    fn representative(&mut self, mut key: NodeKey) -> Option<NodeKey> {
        while let Some(parent) = self.nodes.get(key)?.links.merged_into {
            let next = self.nodes[parent].links.merged_into.unwrap_or(parent);
            self.nodes[key].links.merged_into = Some(next);
            key = next;
        }
        Some(key)
    }

    fn blocker(&mut self, key: NodeKey) -> Option<NodeKey> {
        self.representative(self.nodes[key].links.blocked_by?)
    }

    fn ancestor(&mut self, key: NodeKey) -> Option<NodeKey> {
        let shortcut = self.nodes[key].links.shortcut;
        shortcut.and_then(|far| self.representative(far)).or_else(|| self.blocker(key))
    }

    /// Finds the root of a tree, halving the way there for the next search.
    fn root_of(&mut self, mut key: NodeKey) -> NodeKey {
        while let Some(parent) = self.ancestor(key) {
            let next = self.ancestor(parent).unwrap_or(parent);
            self.nodes[key].links.shortcut = Some(next);
            key = next;
        }
        key
    }

    fn merge_path(&mut self, mut from: Option<NodeKey>, root: NodeKey) {
        while let Some(key) = from.filter(|&key| key != root) {
            from = self.blocker(key);
            let links = &mut self.nodes[key].links;
            links.merged_into = Some(root);
            let (unready, mut members) = (take(&mut links.unready), take(&mut links.members));
            members.push(key);
            let links = &mut self.nodes[root].links;
            absorb(&mut links.unready, unready);
            absorb(&mut links.members, members);
        }
    }

    /// In an annex, the owner holds a node's resources, and the node does not hold the owner.
    fn settle_estate(&mut self, node: &mut Node) {
        let estate = self.dylibs.get(node.dylib).and_then(|dylib| dylib.face.estate.as_ref());
        let (Some(estate), Stage::Emitted(emission)) = (estate, &mut node.stage) else { return };
        estate.inherit(&mut emission.resources);
        for code in take(&mut node.links.ready) {
            if estate.is_owned_by(&code) {
                self.released.push(code);
            } else {
                node.links.ready.push(code);
            }
        }
    }

    fn make_ready(&mut self, root: NodeKey, unblocked: &mut Nodes) {
        let mut keys = take(&mut self.nodes[root].links.members);
        keys.push(root);
        let mut members: SmallVec<[(NodeKey, Node); 1]> =
            keys.into_iter().filter_map(|key| Some((key, self.nodes.remove(key)?))).collect();
        members.sort_by_key(|(_, node)| node.sequence);
        members.iter_mut().for_each(|(_, node)| self.settle_estate(node));
        let code = assemble(members.iter_mut().map(|(_, node)| node));

        for (key, node) in &members {
            for dependent in node.links.dependents() {
                let Some(blocked) = self.representative(dependent) else { continue };
                if let Some(code) = &code {
                    self.nodes[dependent].links.keep_alive(code);
                }
                if self.nodes[blocked].links.blocked_by == Some(*key) {
                    self.nodes[blocked].links.blocked_by = None;
                    unblocked.push(blocked);
                }
            }
            // An annex must not keep its owner alive.
            let estate = self.estate(node.dylib);
            let code = code.as_ref().filter(|code| !estate.is_some_and(|it| it.is_owned_by(code)));
            for name in &node.names {
                let DylibState { symbols, by_address, .. } = &mut self.dylibs[node.dylib];
                let entry = symbols.get_mut(name).filter(|entry| entry.node() == Some(*key));
                let Some(entry) = entry else { continue };
                let value = entry.pending_in(*key).and_then(|pending| pending.value);
                let status =
                    replace(&mut entry.status, Status::Ready { value, code: code.cloned() });
                entry.requested = true;
                by_address.insert(name, entry);
                if let Status::Pending(pending) = status
                    && !pending.waiters.is_empty()
                {
                    let symbol = entry.symbol();
                    for waiter in pending.waiters {
                        self.deliver(waiter, Some(symbol.clone()), None);
                    }
                }
            }
        }
        self.released.extend(code);
    }
}

/// Puts together what the members of a cycle own, unless that is nothing at all.
fn assemble<'a>(members: impl Iterator<Item = &'a mut Node>) -> Option<Code> {
    let (mut sequence, mut resources, mut steps) = (0, Resources::new(), Vec::new());
    let mut dependencies = SmallVec::new();
    for node in members {
        sequence = node.sequence;
        absorb(&mut dependencies, node.links.take_ready());
        if let Stage::Emitted(emission) = &mut node.stage {
            resources.append(&mut emission.resources);
            steps.append(&mut emission.steps);
        }
    }
    dependencies.sort_unstable_by_key(|code: &Code| (code.0.sequence, code.id()));
    dependencies.dedup_by_key(|code| code.id());
    if resources.is_empty() && steps.is_empty() && dependencies.len() <= 1 {
        return dependencies.pop();
    }
    dependencies.shrink_to_fit();
    let needs_starting = !steps.is_empty() || !dependencies.iter().all(Code::is_started);
    let startup = needs_starting.then(|| Box::new(Startup::new(steps)));
    let (resources, fate) = (Lock::new(resources), Fate::default());
    Some(Code::from_component(Component { sequence, resources, dependencies, startup, fate }))
}
