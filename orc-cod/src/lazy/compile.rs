//! The unit that compiles some functions of a lazy module.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Declaration, Error, Flags, Interface, Name, Responsibility, Result};
use orc_layers::Module;
use orc_layers::extract::{Form, GlobalId, GlobalKind, Linkage, Recipe, Strength};

use super::LazyModule;
use super::calls::Route;
use crate::anatomy::is_function;
use crate::lease::Lease;
use crate::names::with_suffix;
use crate::piece::{Piece, SMALL_CALLEE};
use crate::{LazyFunction, MoveUp, Partition, Request};

/// A callee that has been hot itself is shown to the inliner up to this size.
const HOT_CALLEE: usize = 4 * SMALL_CALLEE;

/// A body of more instructions is not kept in memory in the hope of a call.
const LARGE_CALLEE: usize = 500;

/// Why a function is compiled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    Called,
    /// It was called, and its piece has failed.
    CalledAgain,
    /// It may be called, with this chance.
    Likely(f32),
    /// It follows a row of functions that have been called.
    Ahead,
    Hinted,
    /// The partitioner put it with another.
    Grouped,
    /// It cannot be separated from something else that is needed.
    Required,
    Hot,
    /// A user has asked for it to move up.
    Asked,
}

impl Reason {
    pub(super) fn is_move_up(self) -> bool {
        matches!(self, Self::Hot | Self::Asked)
    }

    fn is_speculative(self) -> bool {
        matches!(self, Self::Likely(_) | Self::Ahead | Self::Hinted)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Tier {
    First,
    Last,
}

pub(super) fn report(functions: usize, tier: Tier, reason: Reason) {
    let tier = if tier == Tier::First { "first" } else { "last" };
    let reason = match reason {
        Reason::Called | Reason::CalledAgain => "called",
        Reason::Likely(_) | Reason::Ahead => "likely",
        Reason::Hinted => "hinted",
        Reason::Grouped => "grouped",
        Reason::Required => "required",
        Reason::Hot => "hot",
        Reason::Asked => "asked",
    };
    if functions > 0 {
        tracing::info!(name: "piece", functions, %tier, %reason);
    }
}

/// No call ever fails with this: a function that is called is tried again.
#[derive(Debug, thiserror::Error)]
#[error("it was put off until it is called")]
pub(super) struct PutOff;

impl LazyModule {
    pub(super) fn body_name(&self, function: GlobalId, reason: Reason) -> Name {
        with_suffix(&self.source.outline[function].symbol, &self.body_suffix(function, reason))
    }

    pub(super) fn body_name_in_ir(&self, function: GlobalId, reason: Reason) -> Vec<u8> {
        [&self.source.outline[function].name, self.body_suffix(function, reason).as_bytes()]
            .concat()
    }

    /// The number keeps it apart from any name that the module has, and from other unnamed ones.
    fn body_suffix(&self, function: GlobalId, reason: Reason) -> String {
        format!(".{}.{}", if reason.is_move_up() { "hot" } else { "body" }, function.index())
    }

    /// The functions and variables that are compiled with `id`, starting with itself. An alias has
    /// the stub of its function, and needs no code.
    fn inseparable(&self, id: GlobalId) -> impl Iterator<Item = GlobalId> {
        let members = self.anatomy.groups.members(id);
        members.filter(|&id| !matches!(self.source.outline[id].kind, GlobalKind::Alias { .. }))
    }

    fn declaration(&self, member: GlobalId, reason: Reason) -> Declaration {
        if is_function(&self.source.outline[member]) {
            Declaration::new(self.body_name(member, reason), Flags::CALLABLE)
        } else {
            self.tag.declaration(&self.source.outline, member)
        }
    }

    /// Whether a piece may count on lying near the variable `id`, as it would have in one object.
    /// Memory there can run out, so this is only for pieces that are compiled again if they fail.
    fn is_near(&self, id: GlobalId, reason: Reason) -> bool {
        let entry = &self.source.outline[id];
        (reason == Reason::Called || reason.is_speculative())
            && !self.may_lack_room.load(Relaxed)
            && (entry.linkage == Linkage::Local || entry.strength == Strength::Strong)
            && entry.section.is_empty()
            && self.anatomy.is_principal(id)
    }

    pub(super) fn functions_among(&self, members: &[GlobalId]) -> impl Iterator<Item = GlobalId> {
        members.iter().filter_map(|&id| self.function_behind(id))
    }

    fn mark_taken(&self, members: &[GlobalId]) {
        self.functions_among(members).for_each(|id| self.state(id).is_taken.store(true, Relaxed));
    }

    /// Gives the function's body a unit, unless it has one that has not failed. Tells whether it did.
    pub(super) fn define(self: &Arc<Self>, function: GlobalId, reason: Reason) -> Result<bool> {
        let members: Vec<_> =
            if reason.is_move_up() { vec![function] } else { self.inseparable(function).collect() };
        let mut interface = Interface::new(self.source.name());
        members.iter().for_each(|&id| interface.declare(self.declaration(id, reason)));
        let job = Job { module: Arc::clone(self), members: members.clone(), reason };
        // SAFETY: whoever defined the module has vouched for its code.
        let is_new = match unsafe { self.annex.define(interface, move |it| job.materialize(it)) } {
            Ok(()) => true,
            Err(Error::Duplicate { .. }) => false,
            Err(error) => return Err(error),
        };
        self.mark_taken(&members);
        Ok(is_new)
    }
}

pub(super) struct Job {
    pub(super) module: Arc<LazyModule>,
    /// The function that is wanted is first.
    pub(super) members: Vec<GlobalId>,
    pub(super) reason: Reason,
}

/// A piece that is ready to be compiled.
pub(super) struct Extract {
    pub(super) piece: Module,
    pub(super) tier: Tier,
    /// The functions that count their calls.
    pub(super) counted: Vec<GlobalId>,
    pub(super) routes: Vec<Route>,
}

impl Job {
    fn materialize(self, responsibility: Responsibility) {
        if self.reason.is_speculative() || self.reason == Reason::Hot {
            // If the process is exiting, the responsibility is dropped, and a call tries again.
            orc_layers::process::dispensable(|| self.compile(responsibility));
        } else {
            self.compile(responsibility);
        }
    }

    fn compile(mut self, mut responsibility: Responsibility) {
        let module = Arc::clone(&self.module);
        let mut lease = module.source.lease();
        if let Some(shelf) = &module.shelf {
            let object = self.recall_or_compile(shelf, &mut lease, &mut responsibility);
            return shelf.last_tier.link(responsibility, object);
        }
        let extract = self.extract(&lease, &mut responsibility);
        lease.hand_back();
        match (extract, &module.layer.options.tiers) {
            (Ok(Extract { piece, tier: Tier::First, .. }), Some(tiers)) => {
                tiers.first.emit(responsibility, piece);
            }
            (Ok(Extract { piece, .. }), _) => module.layer.next.emit(responsibility, piece),
            (Err(error), _) => responsibility.fail(error),
        }
    }

    pub(super) fn extract(
        &mut self,
        lease: &Lease<'_>,
        responsibility: &mut Responsibility,
    ) -> Result<Extract> {
        let (module, reason) = (Arc::clone(&self.module), self.reason);
        self.add_ties(lease, responsibility)?;
        let tier = self.tier_of(lease, self.members[0])?;
        let required = module.functions_among(&self.members).count();
        if matches!(reason, Reason::Called) || reason.is_speculative() {
            self.add_partition(lease, responsibility, tier)?;
        }
        let functions: Vec<_> = module.functions_among(&self.members).collect();
        if !reason.is_move_up() {
            let chance = if let Reason::Likely(chance) = reason { chance } else { 1.0 };
            functions.iter().for_each(|&function| module.speculate_after(function, chance));
        }

        let is_hot =
            |id| module.function_behind(id).is_some_and(|id| module.state(id).is_hot.load(Relaxed));
        let limit: &dyn Fn(GlobalId) -> usize =
            &|id| if is_hot(id) { HOT_CALLEE } else { SMALL_CALLEE };
        let inlines = module.source.inlines(module.layer.options.inlining);
        let limit = (tier == Tier::Last && inlines).then_some(limit);
        let piece = Piece::new(lease, self.members.clone(), limit)?;
        let outline = &module.source.outline;
        let form = |id| match is_function(&outline[id]) {
            _ if !piece.defines(id) => piece.form_of_stranger(lease, id),
            // A call in the first tier must find its callee wherever that has moved to, and
            // a name that can be replaced may stand for another module's function.
            true => Form::Body {
                suffix: module.body_suffix(id, reason),
                is_called_directly: tier == Tier::Last
                    && outline[id].linkage != Linkage::Replaceable,
            },
            false => Form::Exported,
        };
        let suffix = |id| module.tag.suffix(outline, id);
        let mut recipe = Recipe::new(&piece.members, &form);
        let is_near = |id| tier == Tier::Last && module.is_near(id, reason);
        (recipe.suffix, recipe.is_near) = (&suffix, &is_near);
        let mut extracted = lease.copy(&recipe)?;
        unload_callees(lease, &piece, tier)?;

        let (mut counted, mut routes) = (Vec::new(), Vec::new());
        if tier == Tier::First {
            for &function in &functions {
                module.state(function).can_move_up.store(true, Relaxed);
                if let MoveUp::After(count) = self.plan_for(lease, function)? {
                    module.start_counting(function, count)?;
                    module.add_counting(&mut extracted, function)?;
                    counted.push(function);
                }
            }
        } else {
            routes = module.skip_stubs(lease, &piece, &mut extracted)?;
        }
        report(1, tier, reason);
        report(required - 1, tier, Reason::Required);
        report(functions.len() - required, tier, Reason::Grouped);
        Ok(Extract { piece: extracted, tier, counted, routes })
    }

    /// Takes on `function`, and what cannot be separated from it.
    pub(super) fn add(
        &mut self,
        responsibility: &mut Responsibility,
        function: GlobalId,
    ) -> Result<()> {
        let module = &self.module;
        let group: Vec<_> = module.inseparable(function).collect();
        responsibility.claim(group.iter().map(|&id| module.declaration(id, self.reason)))?;
        module.mark_taken(&group);
        self.members.extend(group);
        Ok(())
    }

    /// Takes on the functions that share labels with the piece's.
    pub(super) fn add_ties(
        &mut self,
        lease: &Lease<'_>,
        responsibility: &mut Responsibility,
    ) -> Result<()> {
        let mut checked = 0;
        while let Some(&member) = self.members.get(checked) {
            for &tied in &lease.contents(member)?.ties {
                if !self.members.contains(&tied) {
                    self.add(responsibility, tied)?;
                }
            }
            checked += 1;
        }
        Ok(())
    }

    fn add_partition(
        &mut self,
        lease: &Lease<'_>,
        responsibility: &mut Responsibility,
        tier: Tier,
    ) -> Result<()> {
        let module = Arc::clone(&self.module);
        // Pieces from a cache can overlap, and a function that gives out labels must have one body.
        if module.shelf.is_some() && !self.members.iter().all(|&id| is_untied(lease, id)) {
            return Ok(());
        }
        let function = LazyFunction { module: &module, lease, id: self.members[0] };
        let request = Request {
            function,
            is_speculative: self.reason.is_speculative(),
            is_ahead: self.reason == Reason::Ahead,
        };
        let others = match module.layer.options.partitioner.partition(&request) {
            Partition::With(others) => others,
            Partition::Nothing if request.is_speculative => {
                return Err(Error::failed(function.name(), PutOff));
            }
            Partition::Nothing => Vec::new(),
        };
        for other in others.into_iter().filter(|other| !other.is_taken()) {
            let is_free = |id| is_untied(lease, id);
            if module.inseparable(other.id).all(is_free) && self.tier_of(lease, other.id)? == tier {
                match self.add(responsibility, other.id) {
                    // Another thread has taken it meanwhile.
                    Ok(()) | Err(Error::Duplicate { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    pub(super) fn tier_of(&self, lease: &Lease<'_>, function: GlobalId) -> Result<Tier> {
        let mut tier = Tier::First;
        for member in self.module.inseparable(function) {
            if self.plan_for(lease, member)? == MoveUp::AtOnce {
                tier = Tier::Last;
            }
        }
        Ok(tier)
    }

    pub(super) fn plan_for(&self, lease: &Lease<'_>, id: GlobalId) -> Result<MoveUp> {
        let module = &*self.module;
        let entry = &module.source.outline[id];
        // A label is an address in one body, so a function that gives any out can have no other.
        let is_movable =
            is_function(entry) && !entry.is_naked && lease.contents(id)?.ties.is_empty();
        Ok(match &module.layer.options.tiers {
            Some(tiers) if is_movable && !self.reason.is_move_up() => {
                tiers.policy.move_up(&LazyFunction { module, lease, id })
            }
            _ => MoveUp::AtOnce,
        })
    }
}

/// Frees the bodies that were read for the sake of `piece`, and may never be called, or not on this
/// thread. Only in the first tier does reading a small one again cost much beside compiling it.
fn unload_callees(lease: &Lease<'_>, piece: &Piece, tier: Tier) -> Result<()> {
    for &caller in piece.members.iter().chain(&piece.templates) {
        for call in &lease.contents(caller)?.calls {
            let known = lease.source.known_contents(call.callee);
            if known.is_some_and(|it| tier == Tier::Last || it.instructions > LARGE_CALLEE) {
                lease.unload(call.callee)?;
            }
        }
    }
    Ok(())
}

/// Whether a definition shares no labels with another.
fn is_untied(lease: &Lease<'_>, id: GlobalId) -> bool {
    lease.contents(id).is_ok_and(|contents| contents.ties.is_empty())
}
