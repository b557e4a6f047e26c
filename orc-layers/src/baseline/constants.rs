//! Symbols, and the constants that are a symbol or zero plus an offset.

use foldhash::HashMap;
use llvm_sys::LLVMLinkage::*;
use llvm_sys::LLVMOpcode::{LLVMBitCast, LLVMIntToPtr, LLVMPtrToInt};
use object::write::{Object, SectionId, Symbol, SymbolId, SymbolSection};
use object::{SymbolFlags, SymbolKind, SymbolScope};

use super::lanes::Scalar;
use super::ops::{Base, Operand};
use super::{Declined, Result, require};
use crate::llvm::{Action, Global, Ir, Kind, Layout, Operation, Origin, Shape, Type, Value};

/// The object that is being written, which gets a symbol for each global that is mentioned.
pub(super) struct Output<'a> {
    pub(super) object: Object<'static>,
    pub(super) layout: Layout<'a>,
    ir: Ir<'a>,
    globals: HashMap<Value<'a>, Base>,
    routines: HashMap<&'static str, Base>,
    /// The sections of mergeable strings, by their alignment.
    pub(super) strings: HashMap<u64, SectionId>,
    size: u64,
}

/// What one index of a `getelementptr` adds.
pub(super) enum Term<'a> {
    Fixed(u64),
    Scaled(Value<'a>, u64),
}

impl<'a> Output<'a> {
    pub(super) fn new(object: Object<'static>, ir: Ir<'a>) -> Self {
        let (globals, routines, strings) = Default::default();
        Self { object, layout: Layout::of(ir), ir, globals, routines, strings, size: 0 }
    }

    /// Keeps the object well within the small code model.
    pub(super) fn reserve(&mut self, size: u64, alignment: u64) -> Result<()> {
        self.size = self.size.saturating_add(size).saturating_add(alignment);
        require(self.size <= 1 << 30, "a huge object")
    }

    pub(super) fn symbol(&mut self, global: Global<'a>) -> Result<SymbolId> {
        match self.base(global)? {
            Base::Near(symbol) | Base::Far(symbol) => Ok(symbol),
            _ => unreachable!("only symbols are recorded"),
        }
    }

    fn base(&mut self, global: Global<'a>) -> Result<Base> {
        if let Some(&known) = self.globals.get(&global.value()) {
            return Ok(known);
        }
        require(!global.is_thread_local_variable(), "a thread-local variable")?;
        require(!global.is_reserved(), "the address of one of LLVM's own globals")?;
        // These give a name a meaning of its own, to LLVM or to a linker.
        require(!global.name().iter().any(|byte| b"\0\x01@".contains(byte)), "a special name")?;
        let kind =
            if global.kind() == Kind::Function { SymbolKind::Text } else { SymbolKind::Data };
        let scope = match global.is_emitted() {
            true if global.is_local() => SymbolScope::Compilation,
            true if global.is_hidden() => SymbolScope::Linkage,
            _ => SymbolScope::Dynamic,
        };
        // We write no COMDAT groups. Their members have been made weak, and give way singly.
        let is_weak = match global.linkage() {
            LLVMExternalLinkage | LLVMAvailableExternallyLinkage => false,
            _ => !global.is_local(),
        };
        let symbol = self.add_symbol(global.name(), kind, scope, is_weak);
        // A strong definition never gives way, so only that is sure to be near.
        let base = if global.is_emitted() && !is_weak { Base::Near } else { Base::Far }(symbol);
        self.globals.insert(global.value(), base);
        Ok(base)
    }

    fn add_symbol(
        &mut self,
        name: &[u8],
        kind: SymbolKind,
        scope: SymbolScope,
        weak: bool,
    ) -> SymbolId {
        let (name, section, flags) = (name.to_vec(), SymbolSection::Undefined, SymbolFlags::None);
        self.object.add_symbol(Symbol {
            name,
            value: 0,
            size: 0,
            kind,
            scope,
            weak,
            section,
            flags,
        })
    }

    /// A function of the C library, or the one of that name that the module exports.
    pub(super) fn routine(&mut self, name: &'static str) -> Result<Operand> {
        if !self.routines.contains_key(name) {
            let is_it =
                |global: &Global<'_>| global.name() == name.as_bytes() && !global.is_local();
            let base = match self.ir.globals().find(is_it) {
                Some(global) => self.base(global)?,
                None => {
                    let name = name.as_bytes();
                    Base::Far(self.add_symbol(name, SymbolKind::Text, SymbolScope::Dynamic, false))
                }
            };
            self.routines.insert(name, base);
        }
        Ok(self.routines[name].into())
    }

    /// A constant that is a scalar.
    pub(super) fn constant(&mut self, mut value: Value<'a>) -> Result<Operand> {
        const INTRICATE: Declined = Declined("a constant expression");
        let mut offset = 0_u64;
        let start = loop {
            let scalar = Scalar::of(value.value_type())?;
            let operation = match value.origin() {
                Origin::Bits(bits) => break Operand::constant(bits),
                Origin::Zero => break Operand::ZERO,
                Origin::Global(global) => break self.base(global)?.into(),
                Origin::Expression(operation) if scalar == Scalar::WORD => operation,
                _ => return Err(INTRICATE),
            };
            match operation.action() {
                Action::Plain(LLVMPtrToInt | LLVMIntToPtr | LLVMBitCast) => {}
                Action::Address(pointee) => {
                    for term in terms(self.layout, operation, pointee) {
                        let Term::Fixed(bytes) = term? else { return Err(INTRICATE) };
                        offset = offset.wrapping_add(bytes);
                    }
                }
                _ => return Err(INTRICATE),
            }
            value = operation.operand(0);
            require(!matches!(value.value_type().shape(), Shape::Vector(..)), INTRICATE.0)?;
        };
        start.displaced(offset).ok_or(INTRICATE)
    }
}

/// What a `getelementptr` adds to a pointer to `pointee`.
pub(super) fn terms<'a>(
    layout: Layout<'a>,
    operation: Operation<'a>,
    mut pointee: Type<'a>,
) -> impl Iterator<Item = Result<Term<'a>>> {
    (1..operation.operand_count()).map(move |position| {
        let index = operation.operand(position);
        let fixed = match index.origin() {
            Origin::Bits(bits) => Some(sign_extended(bits, Scalar::of(index.value_type())?.bits)),
            _ => None,
        };
        match (position, pointee.shape()) {
            (1, _) => {}
            (_, Shape::Array(element, _)) => pointee = element,
            _ => {
                let member = fixed.and_then(|index| layout.member(pointee, index));
                let offset;
                (pointee, offset) = member.ok_or(Declined("an index into a vector"))?;
                return Ok(Term::Fixed(offset));
            }
        }
        let stride = layout.stride(pointee);
        Ok(fixed
            .map_or(Term::Scaled(index, stride), |index| Term::Fixed(index.wrapping_mul(stride))))
    })
}

pub(super) fn sign_extended(value: u64, bits: u32) -> u64 {
    ((value << (64 - bits)) as i64 >> (64 - bits)) as u64
}
