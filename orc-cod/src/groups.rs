//! Disjoint sets of globals.

use std::iter::successors;

use orc_layers::extract::{GlobalId, Outline};

#[derive(Clone)]
pub(crate) struct Groups {
    leaders: Vec<GlobalId>,
    /// The members of a group form a ring.
    next: Vec<GlobalId>,
    /// Meaningful for leaders.
    counts: Vec<u32>,
}

impl Groups {
    /// Every global by itself.
    pub(crate) fn new(outline: &Outline) -> Self {
        let ids: Vec<_> = outline.ids().collect();
        Self { counts: vec![1; ids.len()], leaders: ids.clone(), next: ids }
    }

    /// The member that stands for the group, until that is next joined to another.
    pub(crate) fn leader(&self, id: GlobalId) -> GlobalId {
        self.leaders[id.index()]
    }

    /// The group of `id`, starting with itself.
    pub(crate) fn members(&self, id: GlobalId) -> impl Iterator<Item = GlobalId> {
        successors(Some(id), move |member| Some(self.next[member.index()]).filter(|&it| it != id))
    }

    pub(crate) fn join(&mut self, one: GlobalId, other: GlobalId) {
        let mut pair = [self.leader(one), self.leader(other)];
        pair.sort_by_key(|leader| self.counts[leader.index()]);
        let [smaller, larger] = pair;
        if smaller == larger {
            return;
        }
        let mut member = smaller;
        for _ in 0..self.counts[smaller.index()] {
            self.leaders[member.index()] = larger;
            member = self.next[member.index()];
        }
        self.counts[larger.index()] += self.counts[smaller.index()];
        self.next.swap(smaller.index(), larger.index());
    }
}
