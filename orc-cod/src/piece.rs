//! What a piece is shown of the others, so that cutting a module costs its code no speed.
//!
//! Whatever is shown is optimised again with each piece, so it pays to show only what the inliner
//! will take. That works from the leaves up, and a callee counts with all that goes into it.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use orc_core::Result;
use orc_layers::extract::{Form, GlobalId, GlobalKind, Inlining, Linkage};

use crate::lease::Lease;

/// LLVM inlines up to some fifty operations, and simplifies a callee first.
pub(crate) const SMALL_CALLEE: usize = 70;
/// What LLVM's inliner charges for a call that stays, in operations.
const CALL: usize = 6;
/// A piece is shown this many instructions, and twice its own.
const BUDGET: usize = 2000;
/// How far a chain of small callees is followed.
const MAX_DEPTH: usize = 32;
/// A constant that mentions more globals is a table that no optimiser sees through.
const MAX_REFERENCES: usize = 64;

/// The globals of one piece.
pub(crate) struct Piece {
    /// Those that it defines.
    pub(crate) members: Vec<GlobalId>,
    defined: HashSet<GlobalId>,
    /// Those that the optimiser may look into.
    pub(crate) templates: HashSet<GlobalId>,
}

/// How many operations a callee may have and still be shown. Without one, only those that insist are.
pub(crate) type Limit<'a> = Option<&'a dyn Fn(GlobalId) -> usize>;

impl Piece {
    pub(crate) fn new(lease: &Lease<'_>, members: Vec<GlobalId>, limit: Limit<'_>) -> Result<Self> {
        let outline = &lease.source.outline;
        let defined: HashSet<_> = members.iter().copied().collect();
        let mut templates = HashSet::default();
        let mut inliner = Inliner { lease, limit, sizes: HashMap::default() };
        let mut budget = BUDGET;
        for &member in &members {
            budget += 2 * lease.contents(member)?.instructions;
        }
        // Breadth first, so that the budget goes to the nearest callees.
        let mut callers: VecDeque<_> = members.iter().copied().collect();
        while let Some(caller) = callers.pop_front() {
            let contents = lease.contents(caller)?;
            let callees = contents.calls.iter().map(|call| call.callee);
            let callees = callees.filter(|&id| outline[id].kind == GlobalKind::Function);
            let constants = contents.references.iter().copied();
            let constants = constants.filter(|&id| outline[id].kind == GlobalKind::Constant);
            for id in callees.chain(constants) {
                if defined.contains(&id)
                    || templates.contains(&id)
                    || inliner.size(id, 0)?.is_none()
                {
                    continue;
                }
                let instructions = lease.contents(id)?.instructions;
                if instructions <= budget || outline[id].inlining == Inlining::Always {
                    budget = budget.saturating_sub(instructions);
                    templates.insert(id);
                    callers.extend((outline[id].kind == GlobalKind::Function).then_some(id));
                }
            }
        }
        Ok(Self { members, defined, templates })
    }

    pub(crate) fn defines(&self, id: GlobalId) -> bool {
        self.defined.contains(&id)
    }

    /// The form of a global that the piece mentions and is not to define.
    pub(crate) fn form_of_stranger(&self, lease: &Lease<'_>, id: GlobalId) -> Form {
        match lease.source.outline[id].linkage {
            // It has no symbol to be declared by.
            Linkage::Reserved => Form::Definition,
            _ if self.templates.contains(&id) => Form::Template,
            _ => Form::Declaration,
        }
    }
}

/// A guess at what LLVM's inliner will do.
struct Inliner<'a> {
    lease: &'a Lease<'a>,
    limit: Limit<'a>,
    sizes: HashMap<GlobalId, Option<usize>>,
}

impl Inliner<'_> {
    /// How many operations a call of `id` will become, unless there is no use in showing it.
    fn size(&mut self, id: GlobalId, depth: usize) -> Result<Option<usize>> {
        let (source, outline) = (self.lease.source, &self.lease.source.outline);
        let entry = &outline[id];
        let limit = match (entry.inlining, self.limit) {
            (Inlining::Always, _) => None,
            (Inlining::Allowed | Inlining::Expected, Some(limit)) if !source.is_giant(id) => {
                Some(limit(id))
            }
            _ => return Ok(None),
        };
        if !matches!(entry.linkage, Linkage::Local | Linkage::Exact | Linkage::Template) {
            return Ok(None);
        } else if let Some(&known) = self.sizes.get(&id) {
            return Ok(known);
        }
        // This is also the answer to a call that comes round to it again.
        self.sizes.insert(id, None);
        let contents = self.lease.contents(id)?;
        // Assembly may name a symbol that is local to the piece that defines the function.
        let is_plain = contents.references.len() <= MAX_REFERENCES
            && (!contents.has_assembly || entry.linkage == Linkage::Template);
        let fits = |size| limit.is_none_or(|limit| is_plain && size <= limit);
        let mut size = contents.operations;
        // Most of what generic code calls folds away, and a sum would make it seem far too large.
        let is_summed = entry.inlining == Inlining::Allowed && depth < MAX_DEPTH;
        for callee in contents.calls.iter().map(|call| call.callee) {
            if !is_summed || !fits(size) {
                break;
            } else if outline[callee].kind == GlobalKind::Function
                && !outline[callee].name.starts_with(b"llvm.")
            {
                let inlined = self.size(callee, depth + 1)?;
                // The call itself has been counted.
                size = (size + inlined.unwrap_or(CALL)).saturating_sub(1);
            }
        }
        let size = (contents.ties.is_empty() && fits(size)).then_some(size);
        self.sizes.insert(id, size);
        Ok(size)
    }
}
