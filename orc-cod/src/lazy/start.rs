//! Turning a module into its principal piece and a block of stubs.

use std::sync::Arc;

use foldhash::HashSet;
use orc_core::{
    Absolute, Alias, Annex, Declaration, Flags, Lookup, Name, Responsibility, Result, Scope,
};
use orc_layers::Module;
use orc_layers::extract::{Form, GlobalId, GlobalKind, Linkage, Recipe};

use super::compile::{Reason, Tier, report};
use super::recall::Shelf;
use super::{LazyModule, Shared};
use crate::anatomy::{Anatomy, is_defined, is_function, is_indivisible};
use crate::handlers;
use crate::lease::Lease;
use crate::names::Tag;
use crate::piece::Piece;

pub(super) fn start(layer: &Arc<Shared>, mut all: Responsibility, mut module: Module) {
    match Start::prepare(layer, &mut all, &mut module) {
        Ok(None) => layer.next.emit(all, module),
        Ok(Some((start, annex))) => {
            drop(module);
            // An error means that the symbols have failed, and that their lookups have been told.
            let _ = start.finish(all, annex);
        }
        Err(error) => all.fail(error),
    }
}

struct Start {
    module: Arc<LazyModule>,
    principal: Piece,
    /// The local symbols of the principal piece that bodies can refer to.
    promoted: HashSet<GlobalId>,
    /// Those of the responsibility's symbols that are stubs.
    stubs: Vec<(Name, GlobalId)>,
}

impl Start {
    /// Does all that can fail of itself. There is nothing to do if no function can be lazy.
    fn prepare(
        layer: &Arc<Shared>,
        all: &mut Responsibility,
        module: &mut Module,
    ) -> Result<Option<(Self, Annex)>> {
        let (source, shelf) = Shelf::open(layer, module)?;
        let remember = || shelf.iter().for_each(|shelf| shelf.remember(&source));
        if is_indivisible(&source.outline, all.symbols()) {
            remember();
            source.return_to(module);
            return Ok(None);
        }
        let anatomy = Anatomy::of(&source.lease())?;
        let defined = source.outline.ids().filter(|&id| is_defined(&source.outline[id]));
        let (principal, lazy): (Vec<_>, Vec<_>) = defined.partition(|&id| anatomy.is_principal(id));
        let principal = Piece::new(&source.lease(), principal, None)?;
        remember();
        if lazy.is_empty() {
            source.return_to(module);
            return Ok(None);
        }
        let tag = Tag::reserve(&source, all)?;
        let annex = Annex::new(all, layer.executor.process())?;
        let module = LazyModule::new(layer, (source, shelf), anatomy, tag, &annex)?;
        let (outline, lease) = (&module.source.outline, module.source.lease());
        let promised: HashSet<Name> = all.symbols().iter().map(|it| it.name.clone()).collect();
        let is_local = |id: &GlobalId| outline[*id].linkage == Linkage::Local;
        let is_promised = |id: &GlobalId| !is_local(id) && promised.contains(&outline[*id].symbol);

        // A symbol that stayed would keep a COMDAT group that has lost, and its constructors.
        let losers = principal.members.iter().filter(|id| !is_local(id) && !is_promised(id));
        let lost: HashSet<_> = losers.filter_map(|&id| outline[id].leader).collect();
        let is_kept = |id: &GlobalId| outline[*id].leader.is_none_or(|it| !lost.contains(&it));
        let promoted: Vec<_> =
            principal.members.iter().copied().filter(is_local).filter(is_kept).collect();
        let mut mentioned = HashSet::default();
        for &user in principal.members.iter().chain(&principal.templates) {
            mentioned.extend(lease.contents(user)?.references.iter().copied().filter(is_local));
        }
        drop(lease);

        let functions = lazy.iter().copied().filter(|&id| is_function(&outline[id]));
        let (stubs, private): (Vec<_>, Vec<_>) =
            functions.partition(|id| is_promised(id) || mentioned.contains(id));
        let claimed = promoted.iter().chain(stubs.iter().filter(|id| is_local(id)));
        all.claim(claimed.map(|&id| module.tag.declaration(outline, id)))?;
        all.claim(handlers::declarations(outline, &module.tag))?;
        module.furnish_annex(private.into_iter().filter(is_local))?;

        let stubs = stubs.into_iter().map(|id| (module.tag.symbol(outline, id), id)).collect();
        let promoted = promoted.into_iter().collect();
        Ok(Some((Self { module, principal, promoted, stubs }, annex)))
    }

    fn finish(mut self, mut principal: Responsibility, annex: Annex) -> Result<()> {
        let module = Arc::clone(&self.module);
        let (stubs, knot) = (std::mem::take(&mut self.stubs), module.tag.knot());
        let owner = principal.delegate(stubs.iter().map(|stub| &stub.0).chain([&knot]))?;
        let stubs: foldhash::HashMap<_, _> = stubs.into_iter().collect();
        let mut owner = owner.resolve(|it| Some(module.stub(*stubs.get(&it.name)?)?.into()))?;
        owner.keep(super::module::Kept(Arc::clone(&module)));

        let outline = &module.source.outline;
        let foreign = outline.entries.iter().filter(|entry| {
            !matches!(entry.linkage, Linkage::Local | Linkage::Reserved)
                && !entry.name.starts_with(b"llvm.")
                && !stubs.contains_key(&entry.symbol)
        });
        let own =
            principal.symbols().iter().filter(|it| !it.flags.contains(Flags::SIDE_EFFECTS_ONLY));
        let imports = foreign.map(|entry| &entry.symbol).chain(own.map(|symbol| &symbol.name));
        annex.bind(owner, imports.fold(Lookup::new(), Lookup::weak), move |owner| {
            // First, so that whoever has looked a function up can move it up.
            module.layer.enrol(&module);
            if owner.emit().is_ok() {
                module.layer.apply_hints(&module);
            }
        });
        let knot = Lookup::new().required(knot).within([(principal.dylib().clone(), Scope::All)]);
        principal.lookup(knot, move |principal, _| self.compile(principal));
        Ok(())
    }

    fn compile(&self, responsibility: Responsibility) {
        let (module, mut lease) = (&*self.module, self.module.source.lease());
        if let Some(shelf) = &module.shelf {
            let is_promoted = |id: &&GlobalId| self.promoted.contains(id);
            let promoted: Vec<_> = self.principal.members.iter().filter(is_promoted).collect();
            let key = shelf.key_of(module, ("principal", promoted));
            let extract = || self.extract(&mut lease);
            let object = shelf.last_tier.get_or_compile(&key, module.source.name(), extract);
            shelf.last_tier.link(responsibility, object);
        } else {
            match self.extract(&mut lease) {
                Ok(piece) => module.layer.next.emit(responsibility, piece),
                Err(error) => responsibility.fail(error),
            }
        }
    }

    fn extract(&self, lease: &mut Lease<'_>) -> Result<Module> {
        let Self { module, principal, promoted, .. } = self;
        let outline = &module.source.outline;
        let form = |id| match promoted.contains(&id) {
            _ if !principal.defines(id) => principal.form_of_stranger(lease, id),
            true if module.anatomy.named_in_assembly.contains(&id) => Form::Aliased,
            true => Form::Exported,
            false => Form::Definition,
        };
        let suffix = |id| module.tag.suffix(outline, id);
        let prelude = handlers::forwarders(outline, &module.tag);
        let mut recipe = Recipe::new(&principal.members, &form);
        (recipe.suffix, recipe.is_principal, recipe.prelude) = (&suffix, true, &prelude);
        let piece = lease.copy(&recipe)?;
        lease.hand_back();
        let is_body = |id: &&GlobalId| outline[**id].kind == GlobalKind::Function;
        report(principal.members.iter().filter(is_body).count(), Tier::Last, Reason::Required);
        Ok(piece)
    }
}

impl LazyModule {
    /// Defines what bodies may refer to and the module's dylib has no name for.
    fn furnish_annex(self: &Arc<Self>, functions: impl Iterator<Item = GlobalId>) -> Result<()> {
        let outline = &self.source.outline;
        let stubs = functions.filter_map(|id| {
            Some((self.tag.symbol(outline, id), Absolute::function(self.stub(id)?)))
        });
        // SAFETY: the stubs outlive the annex, and only this module's code uses these names.
        unsafe {
            self.annex.define_absolutes(stubs, None)?;
            for &id in
                self.anatomy.named_in_assembly.iter().filter(|id| !outline[**id].name.is_empty())
            {
                let Declaration { name, flags, .. } = self.tag.declaration(outline, id);
                let alias = Alias::new(&outline[id].symbol, name, flags);
                self.annex.define(alias.interface(), alias)?;
            }
        }
        // Any function may mention a table of labels, which brings the labels' function with it.
        for &id in self.functions() {
            if self.anatomy.groups.members(id).any(|member| !is_function(&outline[member])) {
                self.define(id, Reason::Required)?;
            }
        }
        Ok(())
    }
}
