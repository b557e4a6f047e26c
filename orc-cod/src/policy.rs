//! The decisions that users can take over: what is compiled together, and what is compiled again.

use orc_core::Name;
use orc_layers::extract::{Contents, GlobalId};

use crate::lazy::LazyModule;
use crate::lease::Lease;

/// A piece has a fixed cost of about twenty instructions, so only functions of up to this many are
/// worth a gamble.
pub(crate) const TINY: usize = 30;
/// How many the default policy adds to a piece.
pub(crate) const MOST_ADDED: usize = 8;

/// A function that a lazy module defines behind a stub.
#[derive(Clone, Copy)]
pub struct LazyFunction<'a> {
    pub(crate) module: &'a LazyModule,
    pub(crate) lease: &'a Lease<'a>,
    pub(crate) id: GlobalId,
}

impl<'a> LazyFunction<'a> {
    /// Its name in the module, as a linker would see it. That of a local function may not be unique
    /// among modules, and may be empty.
    pub fn name(&self) -> &'a Name {
        &self.lease.source.outline[self.id].symbol
    }

    /// Its size. Asking parses its body.
    pub fn instructions(&self) -> usize {
        self.contents().map_or(0, |contents| contents.instructions)
    }

    /// The lazy functions that it calls by name, each with a guess, from 0 to 1, at how likely a
    /// run of it is to do so. Asking parses its body.
    pub fn callees(&self) -> impl Iterator<Item = (LazyFunction<'a>, f32)> + use<'a> {
        let this = *self;
        let calls = self.contents().into_iter().flat_map(|contents| &contents.calls);
        calls.filter_map(move |call| {
            Some((Self { id: this.module.function_behind(call.callee)?, ..this }, call.chance))
        })
    }

    /// The lazy functions after it in the module.
    pub fn following(&self) -> impl Iterator<Item = LazyFunction<'a>> + use<'a> {
        let (this, all) = (*self, self.module.functions());
        all[all.partition_point(|&id| id <= this.id)..].iter().map(move |&id| Self { id, ..this })
    }

    /// Whether it has been compiled, or is about to be.
    pub fn is_taken(&self) -> bool {
        self.module.is_taken(self.id)
    }

    fn is_tiny(&self) -> bool {
        !self.lease.source.is_giant(self.id) && self.instructions() <= TINY
    }

    /// A body that cannot be read fails when it is compiled.
    fn contents(&self) -> Option<&'a Contents> {
        self.lease.contents(self.id).ok()
    }
}

impl std::fmt::Debug for LazyFunction<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LazyFunction").field(self.name()).finish()
    }
}

/// A function that is about to be compiled for the first time.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The function.
    pub function: LazyFunction<'a>,
    /// Whether it is only expected to be called.
    pub is_speculative: bool,
    /// Whether that is because the functions before it in the module are being called in a row.
    pub is_ahead: bool,
}

impl<'a> Request<'a> {
    /// Every lazy function of the module.
    pub fn module(&self) -> impl Iterator<Item = LazyFunction<'a>> + use<'a> {
        let function = self.function;
        function.module.functions().iter().map(move |&id| LazyFunction { id, ..function })
    }
}

/// What to compile for a [`Request`].
///
/// It grows to what cannot be separated, and loses the functions that are taken. If it fails to
/// compile, each function is tried by itself when it is called.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Partition<'a> {
    /// The function that was requested, and these.
    With(Vec<LazyFunction<'a>>),
    /// Nothing yet. A function that has been called cannot wait, and is compiled alone.
    Nothing,
}

/// Chooses what is compiled together. Any closure of the same shape is one.
pub trait Partitioner: Send + Sync + 'static {
    /// Called on the thread that will compile the piece.
    fn partition<'a>(&self, request: &Request<'a>) -> Partition<'a>;
}

impl<F: for<'a> Fn(&Request<'a>) -> Partition<'a> + Send + Sync + 'static> Partitioner for F {
    fn partition<'a>(&self, request: &Request<'a>) -> Partition<'a> {
        self(request)
    }
}

/// Compiles each function by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alone;

impl Partitioner for Alone {
    fn partition<'a>(&self, _: &Request<'a>) -> Partition<'a> {
        Partition::With(Vec::new())
    }
}

/// Compiles the whole module when any of its functions is needed.
#[derive(Clone, Copy, Debug, Default)]
pub struct WholeModule;

impl Partitioner for WholeModule {
    fn partition<'a>(&self, request: &Request<'a>) -> Partition<'a> {
        Partition::With(request.module().collect())
    }
}

/// Compiles a function with the small ones that it will probably call or, if it is
/// [ahead](Request::is_ahead) of a row of calls, with those that follow it. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct LikelyCallees;

impl Partitioner for LikelyCallees {
    fn partition<'a>(&self, request: &Request<'a>) -> Partition<'a> {
        const LIKELY: f32 = 0.5;
        if request.is_ahead {
            let next = request.function.following().take(MOST_ADDED);
            return Partition::With(next.take_while(LazyFunction::is_tiny).collect());
        }
        let mut chosen: Vec<LazyFunction<'a>> = Vec::new();
        let mut callers = vec![(request.function, 1.0)];
        while let Some((caller, reached)) = callers.pop() {
            for (callee, chance) in caller.callees() {
                let is_new = !callee.is_taken() && chosen.iter().all(|other| other.id != callee.id);
                let chance = chance * reached;
                if is_new && chosen.len() < MOST_ADDED && chance >= LIKELY && callee.is_tiny() {
                    chosen.push(callee);
                    callers.push((callee, chance));
                }
            }
        }
        Partition::With(chosen)
    }
}

/// When a function leaves the first tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MoveUp {
    /// It never enters it.
    AtOnce,
    /// After this many calls and loop iterations, or on request.
    After(u64),
    /// Only on [request](crate::LazyLayer::move_up). Nothing is counted.
    OnRequest,
}

/// Chooses when each function moves up. Any closure of the same shape is one.
pub trait TierPolicy: Send + Sync + 'static {
    /// Called when the function is first compiled.
    fn move_up(&self, function: &LazyFunction<'_>) -> MoveUp;
}

impl<F: Fn(&LazyFunction<'_>) -> MoveUp + Send + Sync + 'static> TierPolicy for F {
    fn move_up(&self, function: &LazyFunction<'_>) -> MoveUp {
        self(function)
    }
}

/// Moves a function up after a count in proportion to the cost of doing so. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct BreakEven;

impl TierPolicy for BreakEven {
    fn move_up(&self, function: &LazyFunction<'_>) -> MoveUp {
        const FOR_A_PIECE: u64 = 5000;
        const FOR_AN_INSTRUCTION: u64 = 20;
        MoveUp::After(FOR_A_PIECE + FOR_AN_INSTRUCTION * function.instructions() as u64)
    }
}
