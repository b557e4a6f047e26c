//! A lazy module in a cache.
//!
//! One entry holds what it takes to make the stubs, one the principal piece, and one each further
//! piece. Which functions share a piece differs from run to run, with the timing of speculation. So
//! a piece is not found by what is in it, but through any of its functions, and is then taken as it
//! is, whatever the partitioner would say. Entries are never merged, so writers need not agree.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Error, Object, Responsibility, Result};
use orc_layers::Module;
use orc_layers::cache::{Cache, CacheLayer, Compiled, Entry, Key};
use orc_layers::extract::{Contents, DebugInfo, GlobalId, Outline};
use serde::{Deserialize, Serialize};

use super::calls::Route;
use super::compile::{Extract, Job, Reason, Tier};
use super::{LazyModule, Shared};
use crate::lease::Lease;
use crate::recording::SOURCE_DIGEST;
use crate::source::Source;
use crate::{MoveUp, plausible};

/// A module's place in a cache.
pub(super) struct Shelf {
    pub(super) last_tier: Arc<CacheLayer>,
    first_tier: Option<Arc<CacheLayer>>,
    key: Key,
    /// Whether the entry for the stubs is there.
    is_known: bool,
}

/// What is kept under the key of a function. A change to it is one to the format of caches.
#[derive(Serialize, Deserialize)]
enum Note {
    /// The entry's object is the function's piece.
    Piece(Description),
    /// The function shares the piece that is under this key.
    Shares(Key),
}

#[derive(Serialize, Deserialize)]
struct Description {
    members: Vec<(GlobalId, Contents)>,
    tier: Tier,
    counted: Vec<GlobalId>,
    routes: Vec<Route>,
}

impl Description {
    fn fits(&self, outline: &Outline) -> bool {
        let callees = self.routes.iter().map(|&(Route::Direct(id) | Route::ThroughSlot(id))| id);
        plausible::has_all(outline, self.members.iter().map(|member| member.0).chain(callees))
            && self.members.iter().all(|(_, contents)| plausible::fits(outline, contents))
    }
}

impl Shelf {
    /// Opens `module`, without parsing it if the cache has seen it. It has no shelf unless every
    /// tier is a [`CacheLayer`] that can say what its code depends on.
    pub(super) fn open(layer: &Shared, module: &mut Module) -> Result<(Source, Option<Self>)> {
        let debug_info = layer.options.debug_info;
        let Some(mut shelf) = Self::of(layer, module)? else {
            return Ok((Source::new(module, debug_info)?, None));
        };
        let knowledge = shelf.cache().get(&shelf.key).map(|entry| entry.note);
        let source = match knowledge.filter(plausible::is_coherent) {
            Some(knowledge) => {
                shelf.is_known = true;
                // Live IR is not kept for pieces that may never be needed: bitcode is far smaller.
                let input =
                    module.unparsed_bytes().cloned().map_or_else(|| module.to_bitcode(), Ok)?;
                Source::recalled(module, input, debug_info, knowledge)
            }
            None => Source::new(module, debug_info)?,
        };
        Ok((source, Some(shelf)))
    }

    fn of(layer: &Shared, module: &mut Module) -> Result<Option<Self>> {
        let options = &layer.options;
        let first_tier = options.tiers.as_ref().and_then(|tiers| CacheLayer::of(&tiers.first));
        let first_scope = first_tier.as_ref().and_then(|layer| layer.scope());
        let last_tier = CacheLayer::of(&layer.next).filter(|layer| layer.scope().is_some());
        let Some(last_tier) =
            last_tier.filter(|_| first_scope.is_some() == options.tiers.is_some())
        else {
            return Ok(None);
        };
        let (input, keeps_debug_info) =
            (last_tier.key_for(module)?, options.debug_info == DebugInfo::Keep);
        let settings = (first_scope, options.inlining, keeps_debug_info);
        let key = Key::of(&("lazy", SOURCE_DIGEST, input, settings));
        Ok(Some(Self { last_tier, first_tier, key, is_known: false }))
    }

    fn cache(&self) -> &Cache {
        self.last_tier.cache()
    }

    /// Keeps what has been read of `source` in order to make its stubs.
    pub(super) fn remember(&self, source: &Source) {
        if !self.is_known {
            self.cache().put(&self.key, &source.knowledge(), &[]);
        }
    }

    /// The key of something that `module` has compiled.
    pub(super) fn key_of(&self, module: &LazyModule, what: impl Serialize) -> Key {
        Key::of(&(self.key, &module.tag, what))
    }
}

impl Job {
    /// A function can have three bodies: its first, one by itself if that failed, and its last.
    fn key_of(&self, shelf: &Shelf, function: GlobalId) -> Key {
        let body = match self.reason {
            Reason::CalledAgain => "alone",
            reason if reason.is_move_up() => "hot",
            _ => "first",
        };
        shelf.key_of(&self.module, (body, function))
    }

    fn find(&self, shelf: &Shelf) -> Option<(Description, Object)> {
        let mut entry = shelf.cache().get(&self.key_of(shelf, self.members[0]))?;
        if let Note::Shares(key) = entry.note {
            entry = shelf.cache().get(&key)?;
        }
        let Entry { note: Note::Piece(description), mut objects, .. } = entry else { return None };
        let source = &self.module.source;
        let object = Object::new(source.name(), objects.pop()?);
        description.fits(&source.outline).then_some((description, object))
    }

    pub(super) fn recall_or_compile(
        &mut self,
        shelf: &Shelf,
        lease: &mut Lease<'_>,
        responsibility: &mut Responsibility,
    ) -> Result<Object> {
        if let Some(object) = self.recall(shelf, lease, responsibility)? {
            return Ok(object);
        }
        let extract = self.extract(lease, responsibility)?;
        lease.hand_back();
        self.compile_and_keep(shelf, lease, extract)
    }

    /// The object of a piece that has the function, if there is one. This takes on its members.
    fn recall(
        &mut self,
        shelf: &Shelf,
        lease: &Lease<'_>,
        responsibility: &mut Responsibility,
    ) -> Result<Option<Object>> {
        let Some((Description { members, tier, counted, routes }, object)) = self.find(shelf)
        else {
            return Ok(None);
        };
        let module = Arc::clone(&self.module);
        let mut functions = Vec::new();
        for (id, contents) in members {
            if let Some(function) = module.function_behind(id) {
                module.state(function).is_recalled.store(true, Relaxed);
                functions.push(function);
            }
            module.source.learn(id, contents);
        }

        // The tier policy has no identity. It is asked again, and the piece must fit its answers.
        let mut counts = Vec::new();
        for &function in &functions {
            if self.tier_of(lease, function)? != tier {
                return Ok(None);
            }
            if let (Tier::First, MoveUp::After(count)) = (tier, self.plan_for(lease, function)?) {
                counts.push((function, count));
            }
        }
        if !counts.iter().map(|(function, _)| function).eq(&counted)
            || !module.restore_routes(&routes)?
        {
            return Ok(None);
        }

        self.add_ties(lease, responsibility)?;
        let wanted = self.members.clone();
        for &function in &functions {
            if tier == Tier::First {
                module.state(function).can_move_up.store(true, Relaxed);
            }
            // One that is taken may have failed in this very object, and be about to be tried alone.
            if !wanted.contains(&function) && !module.is_taken(function) {
                match self.add(responsibility, function) {
                    // It has a body from another piece, and this one stays private to its object.
                    Ok(()) | Err(Error::Duplicate { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        counts.into_iter().try_for_each(|(id, count)| module.start_counting(id, count))?;
        Ok(Some(object))
    }

    /// Compiles a piece, and keeps its object where each of its functions will find it.
    fn compile_and_keep(
        &self,
        shelf: &Shelf,
        lease: &Lease<'_>,
        Extract { piece, tier, counted, routes }: Extract,
    ) -> Result<Object> {
        let layer = shelf.first_tier.as_ref().filter(|_| tier == Tier::First);
        let Compiled { object, can_be_kept, .. } =
            layer.unwrap_or(&shelf.last_tier).compile(piece)?;
        if !can_be_kept {
            return Ok(object);
        }
        let functions: Vec<_> = self.module.functions_among(&self.members).collect();
        let own = self.key_of(shelf, self.members[0]);
        // Under the key of a member, another writer could replace it with one that lacks the others.
        let is_shared = functions.len() > 1;
        let key = if is_shared { Key::of(&(own, &self.members, tier, &counted)) } else { own };
        let members = self.members.iter().map(|&id| Ok((id, lease.contents(id)?.clone())));
        let description =
            Description { members: members.collect::<Result<_>>()?, tier, counted, routes };
        shelf.cache().put(&key, &Note::Piece(description), std::slice::from_ref(object.bytes()));
        for function in functions.into_iter().filter(|_| is_shared) {
            shelf.cache().put(&self.key_of(shelf, function), &Note::Shares(key), &[]);
        }
        Ok(object)
    }
}
