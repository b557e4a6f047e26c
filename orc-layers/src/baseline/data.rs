//! Variables and constants, as bytes and relocations.

use llvm_sys::LLVMOpcode::{LLVMSub, LLVMTrunc};
use object::write::{Relocation, StandardSection, SymbolId};
use object::{RelocationEncoding, RelocationFlags, RelocationKind, SectionKind};

use super::constants::Output;
use super::lanes::{Scalar, member_count};
use super::ops::{Base, Operand};
use super::{Declined, Result};
use crate::llvm::{Global, Initial, Operation, Origin, Value};

struct Image {
    symbol: SymbolId,
    bytes: Vec<u8>,
    relocations: Vec<Relocation>,
}

impl<'a> Output<'a> {
    pub(super) fn add_variable(&mut self, global: Global<'a>, initial: Initial<'a>) -> Result<()> {
        let (symbol, size, alignment) =
            (self.symbol(global)?, global.size(), global.preferred_alignment());
        self.reserve(size, alignment)?;
        if !initial.is_constant && matches!(initial.value.origin(), Origin::Zero) {
            let section = self.object.section_id(StandardSection::UninitializedData);
            self.object.add_symbol_bss(symbol, section, size, alignment);
            return Ok(());
        }
        let mut image = Image { symbol, bytes: vec![0; size as usize], relocations: Vec::new() };
        let mut pending = vec![(initial.value, 0)];
        while let Some((value, offset)) = pending.pop() {
            self.write(&mut image, value, offset, &mut pending)?;
        }
        let is_string =
            image.bytes.split_last().is_some_and(|(&end, text)| end == 0 && !text.contains(&0));
        if initial.is_constant && initial.is_anonymous && is_string && image.relocations.is_empty()
        {
            let section = *self.strings.entry(alignment).or_insert_with(|| {
                let name = format!(".rodata.str1.{alignment}").into();
                self.object.add_section(Vec::new(), name, SectionKind::ReadOnlyString)
            });
            self.object.add_symbol_data(symbol, section, &image.bytes, alignment);
            return Ok(());
        }
        let section = self.object.section_id(match initial.is_constant {
            true if image.relocations.is_empty() => StandardSection::ReadOnlyData,
            true => StandardSection::ReadOnlyDataWithRel,
            false => StandardSection::Data,
        });
        let start = self.object.add_symbol_data(symbol, section, &image.bytes, alignment);
        image.relocations.into_iter().try_for_each(|relocation| {
            let relocation = Relocation { offset: start + relocation.offset, ..relocation };
            Ok(self.object.add_relocation(section, relocation)?)
        })
    }

    /// Writes a constant, or leaves its members `pending`.
    fn write(
        &mut self,
        image: &mut Image,
        value: Value<'a>,
        offset: u64,
        pending: &mut Vec<(Value<'a>, u64)>,
    ) -> Result<()> {
        const INTRICATE: Declined = Declined("an initializer");
        let mut put = |bytes: &[u8]| {
            image.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        };
        let (kind, size, symbol, addend) = match (value.origin(), member_count(value.value_type()))
        {
            (Origin::Zero, _) => return Ok(()),
            (Origin::Bytes(bytes), _) => return put(bytes),
            (_, Some(count)) => {
                for index in (0..count).rev() {
                    let (_, within) =
                        self.layout.member(value.value_type(), index).ok_or(INTRICATE)?;
                    pending.push((value.member(index).ok_or(INTRICATE)?, offset + within));
                }
                return Ok(());
            }
            (Origin::Expression(operation), _) if operation.opcode() == LLVMTrunc => {
                match self.difference(operation)? {
                    [Operand { base: Base::Near(symbol), offset: to }, from]
                        if from.base == Base::Near(image.symbol) =>
                    {
                        (RelocationKind::Relative, 32, symbol, to + offset as i64 - from.offset)
                    }
                    _ => return Err(INTRICATE),
                }
            }
            _ => match self.constant(value)? {
                Operand { base: Base::Near(symbol) | Base::Far(symbol), offset } => {
                    (RelocationKind::Absolute, 64, symbol, offset)
                }
                Operand { offset: bits, .. } => {
                    let length = Scalar::of(value.value_type())?.bytes() as usize;
                    return put(&bits.to_le_bytes()[..length]);
                }
            },
        };
        let flags = RelocationFlags::Generic { kind, encoding: RelocationEncoding::Generic, size };
        image.relocations.push(Relocation { offset, symbol, addend, flags });
        Ok(())
    }

    /// The two addresses of an entry in a relative table, which is their difference cut to 32 bits.
    fn difference(&mut self, cut: Operation<'a>) -> Result<[Operand; 2]> {
        let bits = Scalar::of(cut.value().value_type())?.bits;
        match cut.operand(0).origin() {
            Origin::Expression(inner) if inner.opcode() == LLVMSub && bits == 32 => {
                Ok([self.constant(inner.operand(0))?, self.constant(inner.operand(1))?])
            }
            _ => Err(Declined("an initializer")),
        }
    }
}
