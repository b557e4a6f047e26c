//! What a piece is shown of the others, so that cutting a module costs its code no speed.

use std::collections::VecDeque;

use foldhash::HashSet;
use orc_core::Result;
use orc_layers::extract::{Form, GlobalId, GlobalKind, Inlining, Linkage};

use crate::source::Lease;

/// LLVM inlines up to some fifty instructions, and unoptimised IR has three times as many.
pub(crate) const SMALL_CALLEE: usize = 150;
/// Templates are optimised too, so a piece gets this many instructions and twice its own.
const BUDGET: usize = 2000;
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

/// How large a callee may be and still be shown. Without one, only those that insist are.
pub(crate) type Limit<'a> = Option<&'a dyn Fn(GlobalId) -> usize>;

impl Piece {
    pub(crate) fn new(lease: &Lease<'_>, members: Vec<GlobalId>, limit: Limit<'_>) -> Result<Self> {
        let outline = &lease.source.outline;
        let defined: HashSet<_> = members.iter().copied().collect();
        let mut templates = HashSet::default();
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
                let entry = &outline[id];
                let insists = entry.inlining == Inlining::Always;
                let is_candidate = (insists
                    || limit.is_some() && entry.inlining != Inlining::Never)
                    && matches!(entry.linkage, Linkage::Local | Linkage::Exact | Linkage::Template);
                if !is_candidate || defined.contains(&id) || templates.contains(&id) {
                    continue;
                }
                let shown = lease.contents(id)?;
                // Assembly may name a symbol that is local to the piece that defines the function.
                let fits = limit.is_some_and(|limit| shown.instructions <= limit(id).min(budget))
                    && shown.references.len() <= MAX_REFERENCES
                    && (!shown.has_assembly || entry.linkage == Linkage::Template);
                if shown.ties.is_empty() && (insists || fits) {
                    budget = budget.saturating_sub(shown.instructions);
                    templates.insert(id);
                    callers.extend((entry.kind == GlobalKind::Function).then_some(id));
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
