//! Letting the calls of last-tier code skip the stubs.
//!
//! A callee that will never move again is called directly. Any other is called through its slot.
//! That holds for the functions of every module of the layer.

use std::sync::atomic::Ordering::Acquire;

use foldhash::HashSet;
use orc_core::{Absolute, Address, Name, Result};
use orc_layers::Module;
use orc_layers::extract::{self, GlobalId, Linkage, Via};

use super::LazyModule;
use crate::lease::Lease;
use crate::piece::Piece;

/// A quicker way to a function than its stub.
#[derive(Clone, Copy)]
enum Shortcut {
    Body(Address),
    Slot(Address),
}

/// Which of those a piece's calls to a function have been compiled for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Route {
    Direct(GlobalId),
    ThroughSlot(GlobalId),
}

impl LazyModule {
    /// Changes the calls that `module`, which is `piece`, makes to stubs.
    pub(super) fn skip_stubs(
        &self,
        lease: &Lease<'_>,
        piece: &Piece,
        module: &mut Module,
    ) -> Result<Vec<Route>> {
        let mut callees = HashSet::default();
        for &caller in piece.members.iter().chain(&piece.templates) {
            callees.extend(lease.contents(caller)?.calls.iter().map(|call| call.callee));
        }
        // The inliner must still be able to tell which calls are to a template.
        callees.retain(|id| !piece.templates.contains(id) && !piece.defines(*id));
        let mut callees = Vec::from_iter(callees);
        callees.sort_unstable();

        let (mut changes, mut routes) = (Vec::new(), Vec::new());
        for (&id, stub) in callees.iter().zip(self.addresses_of(&callees)) {
            let Some(shortcut) = stub.and_then(|stub| self.shortcut(stub)) else { continue };
            changes.push((self.name_in_ir(id), self.define_shortcut(id, shortcut)?));
            routes.push(match shortcut {
                Shortcut::Body(_) => Route::Direct(id),
                Shortcut::Slot(_) => Route::ThroughSlot(id),
            });
        }
        if !changes.is_empty() {
            extract::reroute_calls(module, &changes)?;
        }
        Ok(routes)
    }

    /// Defines what a piece from another run calls by, and tells whether that could be done. It
    /// cannot if another module's function had a stub then, and has none now.
    pub(super) fn restore_routes(&self, routes: &[Route]) -> Result<bool> {
        // Most have been defined for an earlier piece.
        let defined = self.routes.lock();
        let routes: Vec<_> = routes.iter().copied().filter(|it| !defined.contains(it)).collect();
        drop(defined);
        if routes.is_empty() {
            return Ok(true);
        }
        let callees = routes.iter().map(|&(Route::Direct(id) | Route::ThroughSlot(id))| id);
        let callees: Vec<_> = callees.collect();
        for ((route, &id), address) in routes.iter().zip(&callees).zip(self.addresses_of(&callees))
        {
            let shortcut = address.and_then(|address| match (route, self.shortcut(address)) {
                (Route::Direct(_), Some(body @ Shortcut::Body(_))) => Some(body),
                // Its last body is yet to come, but its address can always be called.
                (Route::Direct(_), _) => Some(Shortcut::Body(address)),
                (Route::ThroughSlot(_), _) => {
                    Some(Shortcut::Slot(self.layer.module_at(address)?.function_at(address)?.1))
                }
            });
            let Some(shortcut) = shortcut else { return Ok(false) };
            self.define_shortcut(id, shortcut)?;
        }
        self.routes.lock().extend(routes);
        Ok(true)
    }

    /// What the names of `functions` stand for in this module.
    fn addresses_of(&self, functions: &[GlobalId]) -> impl Iterator<Item = Option<Address>> {
        let outline = &self.source.outline;
        let bound = self.bindings.addresses(functions.iter().map(|&id| &outline[id].symbol));
        functions.iter().zip(bound).map(|(&id, bound)| {
            if outline[id].linkage == Linkage::Local { self.stub(id) } else { bound }
        })
    }

    fn name_in_ir(&self, id: GlobalId) -> Name {
        let outline = &self.source.outline;
        Name::new([&outline[id].name, self.tag.suffix(outline, id).as_bytes()].concat())
    }

    fn shortcut(&self, stub: Address) -> Option<Shortcut> {
        let module = self.layer.module_at(stub)?;
        let (function, slot) = module.function_at(stub)?;
        Some(match module.state(function).last_body.load(Acquire) {
            0 => Shortcut::Slot(slot),
            body => Shortcut::Body(Address::new(body)),
        })
    }

    /// Gives the shortcut to a callee a name in the annex.
    fn define_shortcut(&self, callee: GlobalId, shortcut: Shortcut) -> Result<Via> {
        let (kind, value, via): (_, _, fn(Name) -> Via) = match shortcut {
            Shortcut::Body(body) => ("direct", Absolute::function(body), Via::Function),
            Shortcut::Slot(slot) => ("slot", Absolute::data(slot), Via::Slot),
        };
        let name = Name::new(self.tag.helper(&format!("{kind}.{}", callee.index())));
        // SAFETY: both live as long as the stub, which this module's code keeps alive.
        unsafe { self.define_helper(&name, value) }?;
        Ok(via(name))
    }
}
