//! Compiling all of a module at once, on several threads.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use orc_core::process::{Thread, spawn_deaf};
use orc_core::{Cost, Layer, Responsibility, Result, fork};
use orc_layers::Module;
use orc_layers::cache::CacheLayer;
use orc_layers::extract::{Contents, DebugInfo, Form, GlobalId, GlobalKind, Linkage, Recipe};
use orc_layers::process::dispensable;

use crate::anatomy::{Anatomy, is_defined, is_indivisible};
use crate::groups::Groups;
use crate::handlers;
use crate::layout::Layout;
use crate::lease::Lease;
use crate::names::Tag;
use crate::piece::{Piece, SMALL_CALLEE};
use crate::recording::Recording;
use crate::source::Source;

/// A thread must open the bitcode for itself, which pays only if it reads this many instructions.
const WORTH_A_READER: usize = 25_000;
/// Nor does it for fewer functions than this, in bitcode that is mostly data.
const FUNCTIONS_WORTH_A_READER: usize = 16;

/// A thread holds all of a piece's IR and code, so this bounds its memory. One function may be larger.
const LARGEST_PIECE: usize = 4000;

/// The settings of a [`SplitLayer`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SplitOptions {
    /// How many pieces the session's dispatcher can compile at once. With one, nothing is split.
    pub threads: NonZeroUsize,
    /// The fewest instructions that are worth a piece. A module needs four times as many.
    pub smallest_piece: usize,
    /// Whether the layer below inlines, and so should be shown small callees in other pieces.
    /// For a module that has [a level](Module::with_level), that decides.
    pub inlining: bool,
    /// What becomes of the debug information of a module that is split.
    pub debug_info: DebugInfo,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self {
            threads: NonZeroUsize::MIN,
            smallest_piece: 2000,
            inlining: true,
            debug_info: DebugInfo::Keep,
        }
    }
}

/// The layer that cuts a large module into pieces, each a task for the session's dispatcher.
///
/// The pieces become ready, fail and are freed together. A small module is passed on as it is.
pub struct SplitLayer {
    next: Arc<dyn Layer<Module>>,
    /// The same, if it has a cache.
    cached: Option<Arc<CacheLayer>>,
    options: SplitOptions,
}

impl SplitLayer {
    /// A layer over `next`.
    pub fn new(next: Arc<dyn Layer<Module>>, options: SplitOptions) -> Self {
        Self { cached: CacheLayer::of(&next), next, options }
    }

    fn plan(&self, all: &mut Responsibility, module: &mut Module) -> Result<Option<Plan>> {
        let SplitOptions { threads, smallest_piece, inlining, debug_info } = self.options;
        let smallest_module = smallest_piece.saturating_mul(4);
        if threads == NonZeroUsize::MIN || module.estimate_size()? < smallest_module {
            return Ok(None);
        }
        let source = Arc::new(Source::new(module, debug_info)?);
        if is_indivisible(&source.outline, all.symbols()) {
            source.return_to(module);
            return Ok(None);
        }
        let lease = source.lease();
        // Takes the reader that is open, before a helper can.
        lease.reader()?;
        read_ahead(&source, threads.get().min(module.estimate_size()? / WORTH_A_READER));
        let anatomy = study(&lease)?;
        let mut clusters = clusters(&lease, &anatomy, &self.options)?;
        let sizes = clusters.iter().map(|cluster| cluster.0);
        let (total, largest) = (sizes.clone().sum::<usize>(), sizes.max().unwrap_or(0));
        if total < smallest_module || total - largest < smallest_piece.max(1) {
            drop(lease);
            source.return_to(module);
            return Ok(None);
        }
        let principal = source.outline.ids().filter(|&id| anatomy.is_principal(id)).collect();
        let limit: &dyn Fn(GlobalId) -> usize = &|_| SMALL_CALLEE;
        let inlining = source.inlines(inlining);
        let pieces = [principal].into_iter().chain(deal(&mut clusters, &self.options));
        let pieces = pieces.map(|members| Piece::new(&lease, members, inlining.then_some(limit)));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let shared = shared_locals(&lease, &pieces)?;
        drop(lease);

        let tag = Tag::reserve(&source, all)?;
        let outline = &source.outline;
        let promoted = outline.ids().filter(|id| shared.contains(id));
        let promoted = promoted.map(|id| tag.declaration(outline, id));
        let promoted: Vec<_> = promoted.chain(handlers::declarations(outline, &tag)).collect();
        all.claim(promoted.iter().cloned())?;
        let symbols = |it: &Piece| it.members.iter().map(|&id| tag.symbol(outline, id)).collect();
        let layout = Layout { symbols: pieces[1..].iter().map(symbols).collect(), promoted, tag };
        Ok(Some(Plan { source, anatomy, layout, pieces, shared }))
    }

    fn compile(&self, mut all: Responsibility, mut module: Module, recording: Option<Recording>) {
        // An error from handing out means that the symbols have failed, and that their lookups have
        // been told.
        match (self.plan(&mut all, &mut module).map(|plan| plan.map(Arc::new)), recording) {
            (Err(error), _) => all.fail(error),
            (Ok(None), None) => self.next.emit(all, module),
            (Ok(None), Some(recording)) => recording.emit(None, (0, Ok(module)), Some(all)),
            (Ok(Some(plan)), None) => drop(plan.hand_out(all, Arc::clone(&self.next))),
            (Ok(Some(plan)), Some(recording)) => drop(plan.record(all, Arc::new(recording))),
        }
    }
}

impl Layer<Module> for SplitLayer {
    fn emit(&self, all: Responsibility, mut module: Module) {
        let Some(cached) = &self.cached else { return self.compile(all, module, None) };
        let recording = match Recording::new(cached, &mut module, &self.options) {
            Ok(Some(recording)) => recording,
            Ok(None) => return self.compile(all, module, None),
            Err(error) => return all.fail(error),
        };
        let Some(entry) = recording.find() else {
            return self.compile(all, module, Some(recording));
        };
        if let Some(all) = recording.replay(all, module.name(), entry) {
            self.compile(all, module, None);
        }
    }
}

impl std::fmt::Debug for SplitLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SplitLayer").field(&self.options).finish()
    }
}

fn definitions<'a>(lease: &Lease<'a>) -> impl Iterator<Item = GlobalId> + use<'a> {
    let outline = &lease.source.outline;
    outline.ids().filter(|&id| is_defined(&outline[id]))
}

/// Has `shares` of the functions read on threads of their own, each from its end until it meets what
/// is known. [`study`] reads the first share meanwhile, and whatever else is left.
///
/// With debug information, every share has a thread and is waited for. All that is read then stays
/// in memory until its reader goes, and glibc gives what a thread has freed to no other while it lives.
fn read_ahead(source: &Arc<Source>, shares: usize) {
    let outline = &source.outline;
    let has_body =
        |&id: &GlobalId| outline[id].kind == GlobalKind::Function && is_defined(&outline[id]);
    let functions: Vec<_> = outline.ids().filter(has_body).collect();
    let shares = shares.min(functions.len() / FUNCTIONS_WORTH_A_READER);
    let start = |share| {
        let (source, unread) =
            (Arc::clone(source), functions[..functions.len() * share / shares].to_vec());
        let read = move || {
            let lease = source.lease();
            let is_new = |id| source.known_contents(id).is_none() && skim(&lease, id).is_ok();
            unread.into_iter().rev().all(is_new);
            if source.outline.has_debug_info {
                lease.discard();
            }
        };
        spawn_deaf("orc-reader", move || _ = dispensable(read)).ok()
    };
    let first = if outline.has_debug_info { 1 } else { 2 };
    let threads: Vec<_> =
        (first..=shares).filter(|_| fork::may_start_threads()).filter_map(start).collect();
    threads.into_iter().filter(|_| outline.has_debug_info).for_each(Thread::join);
}

/// Reads a definition without keeping it, so that the whole module is never in memory. One that is a
/// piece by itself stays: it is among the first to be compiled.
fn skim<'a>(lease: &Lease<'a>, id: GlobalId) -> Result<&'a Contents> {
    let contents = lease.contents(id)?;
    if contents.instructions < LARGEST_PIECE {
        lease.unload(id)?;
    }
    Ok(contents)
}

/// Completes the module's anatomy by reading every function.
fn study(lease: &Lease<'_>) -> Result<Anatomy> {
    let mut anatomy = Anatomy::of(lease)?;
    let mut anchored = Vec::new();
    for id in definitions(lease).filter(|&id| !anatomy.is_principal(id)).collect::<Vec<_>>() {
        let contents = skim(lease, id)?;
        contents.ties.iter().for_each(|&other| anatomy.groups.join(id, other));
        anchored
            .extend((contents.has_assembly && !anatomy.named_in_assembly.is_empty()).then_some(id));
    }
    anatomy.anchor(lease, anchored)?;
    Ok(anatomy)
}

/// A size in instructions, and globals that are best compiled together.
type Cluster = (usize, Vec<GlobalId>);

/// Keeps a local function with its only user, where it can be inlined whatever its size.
fn clusters(lease: &Lease<'_>, anatomy: &Anatomy, options: &SplitOptions) -> Result<Vec<Cluster>> {
    let outline = &lease.source.outline;
    let mut groups: Groups = anatomy.groups.clone();
    let mut sizes = vec![0; outline.entries.len()];
    let mut only_users = HashMap::default();
    for id in definitions(lease) {
        let contents = lease.contents(id)?;
        sizes[groups.leader(id).index()] += contents.instructions;
        for &used in contents.references.iter().filter(|&&used| used != id) {
            only_users.entry(used).and_modify(|user| *user = None).or_insert(Some(id));
        }
    }
    let largest = sizes.iter().sum::<usize>() / options.threads.get() / 4;
    let is_free = |&id: &GlobalId| !anatomy.is_principal(id);
    for id in definitions(lease).filter(is_free).filter(|&id| outline[id].linkage == Linkage::Local)
    {
        let Some(user) = only_users.get(&id).copied().flatten().filter(is_free) else { continue };
        let [one, other] = [id, user].map(|member| groups.leader(member));
        let size = sizes[one.index()] + sizes[other.index()];
        if one != other && size <= largest {
            groups.join(one, other);
            sizes[groups.leader(id).index()] = size;
        }
    }
    let leaders = definitions(lease).filter(is_free).filter(|&id| groups.leader(id) == id);
    Ok(leaders.map(|id| (sizes[id.index()], groups.members(id).collect())).collect())
}

/// Makes pieces that get smaller, so that the threads finish together however wrong the sizes are.
fn deal(clusters: &mut Vec<Cluster>, options: &SplitOptions) -> Vec<Vec<GlobalId>> {
    clusters.sort_by_key(|cluster| Reverse(cluster.0));
    let mut remaining: usize = clusters.iter().map(|cluster| cluster.0).sum();
    let mut pieces: Vec<Vec<GlobalId>> = Vec::new();
    let mut room = 0;
    for (size, members) in clusters.drain(..) {
        match pieces.last_mut() {
            Some(piece) if room > 0 => piece.extend(members),
            _ => {
                room = (remaining / options.threads.get() / 2)
                    .min(LARGEST_PIECE)
                    .max(options.smallest_piece);
                pieces.push(members);
            }
        }
        (room, remaining) = (room.saturating_sub(size), remaining - size);
    }
    pieces.iter_mut().for_each(|piece| piece.sort_unstable());
    pieces
}

/// The local symbols that a piece other than their own mentions. The rest stay local.
fn shared_locals(lease: &Lease<'_>, pieces: &[Piece]) -> Result<HashSet<GlobalId>> {
    let mut shared = HashSet::default();
    for piece in pieces {
        for &user in piece.members.iter().chain(&piece.templates) {
            let used = lease.contents(user)?.references.iter().filter(|&&id| !piece.defines(id));
            shared.extend(used.filter(|&&id| lease.source.outline[id].linkage == Linkage::Local));
        }
    }
    Ok(shared)
}

struct Plan {
    source: Arc<Source>,
    anatomy: Anatomy,
    layout: Layout,
    /// The principal is first.
    pieces: Vec<Piece>,
    shared: HashSet<GlobalId>,
}

impl Plan {
    fn hand_out(self: Arc<Self>, all: Responsibility, next: Arc<dyn Layer<Module>>) -> Result<()> {
        let plan = Arc::clone(&self);
        let compile = move |index, part: Responsibility| {
            let mut lease = plan.source.lease();
            match plan.extract(&mut lease, index) {
                Ok(piece) => next.emit(part, piece),
                Err(error) => part.fail(error),
            }
        };
        self.layout.hand_out(all, Cost::Heavy, compile).map(drop)
    }

    fn record(self: Arc<Self>, all: Responsibility, recording: Arc<Recording>) -> Result<()> {
        let plan = Arc::clone(&self);
        let compile = move |index, part| {
            let mut lease = plan.source.lease();
            recording.emit(Some(&plan.layout), (index, plan.extract(&mut lease, index)), part);
        };
        let wanted = compile.clone();
        let left_out =
            self.layout.hand_out(all, Cost::Heavy, move |index, part| wanted(index, Some(part)))?;
        // Their weak definitions, which have lost here, may win where the entry is used.
        left_out.into_iter().for_each(|index| compile(index, None));
        Ok(())
    }

    fn extract(&self, lease: &mut Lease<'_>, index: usize) -> Result<Module> {
        let (piece, tag) = (&self.pieces[index], &self.layout.tag);
        let form = |id| match self.shared.contains(&id) {
            _ if !piece.defines(id) => piece.form_of_stranger(lease, id),
            true if self.anatomy.named_in_assembly.contains(&id) => Form::Aliased,
            true => Form::Exported,
            false => Form::Definition,
        };
        let suffix = |id| tag.suffix(&self.source.outline, id);
        let mut recipe = Recipe::new(&piece.members, &form);
        let prelude = (index == 0).then(|| handlers::forwarders(&self.source.outline, tag));
        (recipe.suffix, recipe.is_principal) = (&suffix, index == 0);
        recipe.prelude = prelude.as_deref().unwrap_or_default();
        let extracted = lease.copy(&recipe)?;
        piece.templates.iter().try_for_each(|&id| lease.unload(id))?;
        lease.hand_back();
        Ok(extracted)
    }
}
